"""A regression for every row."""

import numpy as np
import pytest

import fastreg as fr
from bench import peers

N, WINDOW, HALF_LIFE, N_GROUPS = 1_000_000, 252, 60, 400
NAMES = ["a", "b", "c", "d"]


def problem():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, len(NAMES)))
    return X, X @ [1, -2, 0.5, 3] + 1 + rng.standard_normal(N)


def polars_ols(X, y, by, method, **options):
    """Return a call that gives the coefficients as a struct column, from a frame built once."""
    frames = []

    def call():
        peers.find("polars_ols.__name__")  # which adds its namespace to Polars
        import polars as pl

        if not frames:
            frames.append(pl.DataFrame(X, NAMES).with_columns(y=y, by=0 if by is None else by))
        fit = getattr(pl.col("y").least_squares, method)
        coef = fit(*NAMES, add_intercept=True, mode="coefficients", **options)
        return frames[0].select(coef if by is None else coef.over("by")).to_series()

    return call


def matches(X, y, weights_at):
    """Return a check of some rows' coefficients against lstsq on their windows."""
    rows, expected = [N // 3, N // 2 + 7, N - 1], []
    for i in rows:
        used, weights = weights_at(i)
        A = np.c_[X[used], np.ones(len(used))] * np.sqrt(weights)[:, None]
        expected.append(np.linalg.lstsq(A, y[used] * np.sqrt(weights))[0][:-1])

    def check(answer):
        is_ours = isinstance(answer, np.ndarray)
        coef = answer[rows] if is_ours else [[answer[i][name] for name in NAMES] for i in rows]
        return np.allclose(coef, expected, rtol=0, atol=1e-11 if is_ours else 1e-6)

    return check


@pytest.mark.parametrize(
    "groups",
    [
        "whole",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("400 groups", "400 interleaved")),
    ],
)
def test_window(race, groups):
    X, y = problem()
    labels = np.arange(N) % N_GROUPS if "interleaved" in groups else np.arange(N) * N_GROUPS // N
    by = None if groups == "whole" else labels

    def weights_at(i):
        own = np.arange(i + 1) if by is None else np.flatnonzero(by[: i + 1] == by[i])
        return own[-WINDOW:], np.ones(len(own[-WINDOW:]))

    race(
        f"rolling, 1,000,000 x 4, {groups}",
        lambda: fr.rolling(X, y, WINDOW, by=by).coef,
        {"polars-ols": polars_ols(X, y, by, "rolling_ols", window_size=WINDOW, min_periods=6)},
        matches(X, y, weights_at),
        {"polars-ols": 15},
    )


def test_half_life(race):
    X, y = problem()
    ages = np.arange(100 * HALF_LIFE)
    race(
        "rolling, 1,000,000 x 4, by half-life",
        lambda: fr.rolling(X, y, half_life=HALF_LIFE).coef,
        {"polars-ols": polars_ols(X, y, None, "rls", half_life=HALF_LIFE)},
        matches(X, y, lambda i: (i - ages, 0.5 ** (ages / HALF_LIFE))),
        {"polars-ols": 10},
    )
