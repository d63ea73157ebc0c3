"""Effects past the limits of the dense methods, against a dummy for every level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.inference import clustered


def indicators(X, names):
    return np.hstack([np.eye(X[name].max() + 1)[X[name]] for name in names])


def dense_cr2(x, hat, y, groups):
    """Return the error of one coefficient, given what the other columns' `hat` matrix explains."""
    z = x - hat @ x
    left = np.eye(len(y)) - hat - np.outer(z, z) / (z @ z)
    residuals, total = left @ y, 0
    for rows in (np.flatnonzero(groups == g) for g in np.unique(groups)):
        values, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
        gains = np.where(values > 1e-8, values.clip(1e-8) ** -0.5, 0)
        total += (z[rows] @ vectors * gains @ vectors.T @ residuals[rows]) ** 2
    return np.sqrt(total) / (z @ z)


@pytest.mark.parametrize("n_levels", [1000, 1002])
@pytest.mark.parametrize("moved", [1, 0.05])
def test_cr2_allows_for_crossed_levels_on_both_sides_of_its_limit(n_levels, moved):
    rng, f = np.random.default_rng(0), np.repeat(np.arange(n_levels), 2)
    x, y = rng.normal(size=(2, len(f)))
    groups = np.where(rng.random(len(f)) < moved, rng.integers(0, 50, len(f)), f % 50)
    X = pd.DataFrame({"x": x, "f": f})
    summary = fr.LinearRegression(absorb="f").fit(X, y).summary(X, y, cov="CR2", groups=groups)
    assert bool(summary.notes) == (n_levels > 1000)
    expected = dense_cr2(x, (f[:, None] == f) / 2, y, groups)
    assert_allclose(summary["x"].stderr, expected, 0.03 if summary.notes else 1e-8)


@pytest.mark.parametrize("n_features", [2, 20])
def test_approximate_cr2_is_close_with_weights_and_two_factors(monkeypatch, n_features):
    monkeypatch.setattr(clustered, "_MOST_CROSSED_LEVELS", 0)
    rng, n = np.random.default_rng(1), 900
    values, y, weights = rng.normal(size=(n, n_features)), rng.normal(size=n), rng.uniform(1, 3, n)
    X = pd.DataFrame(values).add_prefix("x").assign(f=np.arange(n) // 3, g=rng.integers(0, 90, n))
    groups, roots = rng.integers(0, 60, n), np.sqrt(weights)
    model = fr.LinearRegression(absorb=["f", "g"]).fit(X, y, weights)
    others = np.hstack([values[:, 1:], indicators(X, "fg")]) * roots[:, None]
    hat = others @ np.linalg.pinv(others.T @ others, 1e-10, hermitian=True) @ others.T
    assert_allclose(
        model.summary(X, y, weights, cov="CR2", groups=groups)["x0"].stderr,
        dense_cr2(values[:, 0] * roots, hat, y * roots, groups),
        0.05,
    )
