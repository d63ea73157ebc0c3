"""Moments that decay and are stored, and models that are saved to go on."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.processes import python

IMPUTE = fr.Encoder(missing="impute", unseen="ignore", min_count=3)


def day(k, n_shops, n=900):
    rng = np.random.default_rng(k)
    frame = pd.DataFrame(
        {
            "price": np.where(rng.random(n) < 0.1 * k, np.nan, rng.normal(size=n) + k),
            "shop": [f"s{x + k}" for x in rng.integers(0, n_shops, n)],
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n), ["S", "M", "L"]),
            "at": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(k + rng.random(n), "D"),
        }
    )
    return frame, pd.DataFrame(rng.normal(size=(n, 2)) + k, columns=["u", "v"])


@pytest.mark.parametrize("n_shops", [4, 300])
def test_a_daily_job_gives_the_weighted_fit(n_shops, tmp_path):
    days, path = [day(k, n_shops) for k in range(4)], tmp_path / "moments.json"
    fr.Moments(IMPUTE).save(path)
    for rows in days:
        (0.7 * fr.load(path)).update(*rows).save(path)
    (X, y), weights = (
        map(pd.concat, zip(*days, strict=True)),
        np.repeat(0.7 ** np.arange(3, -1, -1), 900),
    )
    moments, new = fr.Moments.load(path), day(9, n_shops)[0]
    assert moments.weight == pytest.approx(weights.sum())
    assert_allclose(moments.covariance[-2:, -2:], np.cov(y.T, aweights=weights, bias=True))
    for new_model in fr.LinearRegression, fr.Ridge:
        ours, theirs = new_model().fit(moments), new_model(encoder=IMPUTE).fit(X, y, weights)
        assert ours.coef_table().terms == theirs.coef_table().terms
        assert_allclose(ours.predict(new), theirs.predict(new), 1e-8)
    expected = fr.LinearRegression(encoder=IMPUTE).fit(X, y, weights).summary(target=0)
    summary = fr.LinearRegression().fit(moments).summary(target=0)
    assert_allclose([summary.aic, *summary.stderr], [expected.aic, *expected.stderr], 1e-8)


def test_arrays_come_back_bit_for_bit(rng, tmp_path):
    moments = fr.Moments().update(rng.normal(size=(50, 3)) + 1e9, rng.normal(size=50)) * np.float64(
        0.3
    )
    moments.save(tmp_path / "moments.json")
    assert_array_equal(fr.load(tmp_path / "moments.json").covariance, moments.covariance)
    assert (0 * moments).n_rows == 0
    assert (np.float64(2) * moments).weight == pytest.approx(30)
    for factor in -1, np.nan, 1e-200:
        with pytest.raises(ValueError, match="weight"):
            factor * moments


@pytest.mark.parametrize("n_shops", [2, 300])
@pytest.mark.parametrize("gone", ["a", "z"])
def test_a_level_that_has_long_been_forgotten_does_no_harm(gone, n_shops, rng):
    frame = pd.DataFrame(
        {"x": rng.normal(size=1200), "shop": [f"s{k % n_shops}" for k in range(1200)]}
    )
    y = frame.x + rng.normal(size=1200)
    moments = fr.Moments().update(frame.assign(shop=gone), y + 5)
    for _ in range(60):
        moments = (1e-6 * moments).update(frame, y)
        assert_allclose(
            fr.LinearRegression().fit(moments).coef_[0],
            fr.LinearRegression().fit(frame, y).coef_[0],
            1e-6,
        )
    assert_allclose(
        fr.LinearRegression().fit(moments).predict(frame),
        fr.LinearRegression().fit(frame, y).predict(frame),
        1e-7,
    )


@pytest.mark.parametrize("formula", [None, "u ~ poly(price, 2) + shop * size"])
@pytest.mark.parametrize("new", [fr.Ridge, fr.Lasso])
def test_a_resumable_model_goes_on_after_loading(new, formula, tmp_path):
    tables = [X.assign(u=y.u).dropna() for X, y in (day(0, 4), day(1, 3))]
    tables[1] = tables[1][tables[1].shop < "s4"]
    first, second, both = (
        (t,) if formula else (t.drop(columns="u"), t.u) for t in (*tables, pd.concat(tables))
    )
    model = new(0.01, formula=formula).fit(*first)
    model.save(tmp_path / "model.json", resumable=True)
    resumed = fr.load(tmp_path / "model.json").partial_fit(*second)
    expected = model.partial_fit(*second) if formula else new(0.01).fit(*both)
    assert_allclose(resumed.predict(both[0]), expected.predict(both[0]), 1e-7)


@pytest.mark.parametrize(
    "model",
    [fr.LassoCV(), fr.HuberRegressor(), fr.Ridge(encoder=fr.Encoder(min_count=900))],
    ids=repr,
)
def test_a_model_that_cannot_go_on_says_so_when_saved(model, tmp_path):
    X, y = day(0, 4)
    with pytest.raises(ValueError, match="partial_fit|pooled"):
        model.fit(X, y.u).save(tmp_path / "model.json", resumable=True)


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_crash_while_saving_loses_nothing(is_linked, tmp_path):
    fr.Moments().update([[0], [1]], [0, 1]).save(path := tmp_path / "moments.json")
    if is_linked:
        os.link(path, tmp_path / "link")
    crash = (  # the file size limit kills the process part of the way through
        "import resource, signal, numpy, fastreg\n"
        "moments = fastreg.Moments().update(numpy.eye(60), numpy.arange(60))\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        f"moments.save({str(path)!r})"
    )
    assert python(crash).returncode
    (kept,) = tmp_path.glob("*.previous") if is_linked else [path]
    assert fr.load(kept).n_rows == 2
