"""Penalised and bounded fits on columns whose tiny difference is what predicts y."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from tests.oracles import exact, exact_lasso, exact_minimum, exact_moments, exact_ridge, make

every_seed = pytest.mark.parametrize("seed", range(4))
every_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
# Moments serve the first width, and a working set the second.
both_widths = pytest.mark.parametrize("n_faint", [0, 450])


def requests(seed, n_faint, longest=1.0):
    """Return start and end times in epoch seconds, a real column and faint ones; and a y."""
    rng = np.random.default_rng(seed)
    start, duration, real = 1.7e9 + rng.uniform(0, 3e7, 80), rng.random(80), rng.normal(size=80)
    faint = 1e-3 * rng.normal(size=(80, n_faint))
    X = np.column_stack([start, start + longest * duration, real, faint])
    return X, 10 * duration + real + rng.normal(size=80)


@every_seed
@every_form
@both_widths
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize(("l1_ratio", "longest"), [(1, 1), (0.5, 1), (1, 60)])
def test_the_elastic_net_is_exact(seed, form, n_faint, centre, l1_ratio, longest):
    X, y = requests(seed, n_faint, longest)
    model = fr.ElasticNet(0.05, l1_ratio=l1_ratio, fit_intercept=centre).fit(form(X), y)
    assert_allclose(model.coef_[:3], exact_lasso(X[:, :3], y, 0.05, l1_ratio, centre), 1e-9)
    assert not model.coef_[3:].any()


@every_seed
@both_widths
def test_a_path_is_exact_at_every_alpha(seed, n_faint):
    X, y = requests(seed, n_faint)
    alphas, coefs, _ = fr.lasso_path(X, y, alphas=np.geomspace(3, 0.01, 12))
    for alpha, coef in zip(alphas, coefs.T, strict=True):
        assert_allclose(coef[:3], exact_lasso(X[:, :3], y, alpha, centre=False), 1e-9)


@every_seed
@both_widths
def test_cross_validation_finds_the_difference(seed, n_faint):
    X, y = requests(seed, n_faint)
    model = fr.LassoCV(alphas=[10, 0.05, 0.049], cv=3, rule="1se").fit(X, y)
    assert_allclose(model.coef_[:3], exact_lasso(X[:, :3], y, 0.05), 1e-9)
    assert model.mse_path_[1:].max() < 3


@every_seed
@both_widths
@pytest.mark.parametrize("centre", [True, False])
def test_bounds_that_do_not_bind_change_nothing(seed, n_faint, centre):
    X, y = requests(seed, n_faint)
    limit = np.append([100] * 3, np.zeros(n_faint))
    model = fr.Ridge(bounds=(-limit, limit), fit_intercept=centre).fit(X, y)
    assert_allclose(model.coef_[:3], exact_ridge(X[:, :3], y, 1, centre=centre)[0], 1e-9)


@every_seed
@pytest.mark.parametrize("centre", [True, False])
def test_positive_least_squares_is_exact(seed, centre):
    X, y = requests(seed, 0)
    X[:, 0] *= -1
    model = fr.LinearRegression(positive=True, fit_intercept=centre).fit(X, y)
    assert_allclose(model.coef_, exact_ridge(X, y, centre=centre)[0], 1e-9)


def milliseconds(n, p, typical):
    rng = np.random.default_rng(0)
    X, duration = 0.1 * rng.normal(size=(n, p)), np.round(rng.exponential(typical, n))
    X[:, 0] = np.round(1.7e12 + 3e10 * rng.random(n))
    X[:, 1] = X[:, 0] + duration
    return X, duration / typical + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("shape", [(100, 4, 3), (200, 1000, 10), (40, 700, 1000)])
@pytest.mark.parametrize("centre", [True, False])
def test_a_dense_solution_equals_ridge(shape, centre):
    X, y = milliseconds(*shape)
    model = fr.ElasticNet(1, l1_ratio=0, fit_intercept=centre).fit(X, y)
    difference = np.column_stack([X[:, 0] + X[:, 1], X[:, 1] - X[:, 0]]) / np.sqrt(2)
    turned = fr.Ridge(len(y), fit_intercept=centre).fit(np.c_[difference, X[:, 2:]], y)
    assert_allclose(model.coef_[2:], turned.coef_[2:], atol=1e-6 * np.abs(turned.coef_).max())
    assert_allclose(model.coef_[1] - model.coef_[0], np.sqrt(2) * turned.coef_[1], 1e-6)


@pytest.mark.parametrize("unit", [1, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("alpha", [0, 1])
def test_wide_fits_survive_large_dependent_columns(unit, centre, alpha, rng):
    start, duration = np.round([1.7e9 + 3e7 * rng.random(8), 1e5 * rng.random(8)]) * unit
    X = np.column_stack([start, start, start + duration, duration, rng.normal(size=(8, 12))])
    y = rng.normal(size=8)
    expected = exact_ridge(X, y, alpha, centre=centre)[0]
    model = fr.Ridge(alpha, fit_intercept=centre).fit(X, y)
    assert_allclose(model.coef_ * X.std(axis=0), expected * X.std(axis=0), atol=1e-9)


def test_too_many_columns_to_certify_are_solved_with_a_warning():
    X, y = milliseconds(40, 5000, 1000)
    with pytest.warns(fr.ConvergenceWarning, match="nearly cancel"):
        model = fr.ElasticNet(1, l1_ratio=1e-12).fit(X, y)
    assert_allclose(model.predict(X), fr.Ridge(40).fit(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize("shape", [(60, 3), (9000, 3), (60, 500)])
def test_unpenalised_levels_take_their_least_norm(shape, rng):
    X, y = make(*shape)
    frame = pd.DataFrame(X).add_prefix("x").assign(c=rng.choice(list("pqr"), len(y)))
    y = y + 5 * (frame["c"] == "q").to_numpy()
    model = fr.Lasso(0.3, penalty_factor={"c": 0}).fit(frame, y)
    assert abs(model.coef_[-3:].sum()) < 1e-12
    with_reference = pd.get_dummies(frame, drop_first=True)
    expected = fr.Lasso(0.3, penalty_factor={"c_q": 0, "c_r": 0}).fit(with_reference, y)
    assert_allclose(model.predict(frame), expected.predict(with_reference), atol=1e-9)
    halves = [(frame[:30], y[:30]), (frame[30:], y[30:])]
    streamed = fr.Lasso(0.3, penalty_factor={"c": 0}).fit_batches(halves)
    assert_allclose(streamed.coef_, model.coef_, atol=1e-9)


def test_a_group_of_timestamps_is_refined_on_its_own_rows():
    (X, y), groups = milliseconds(200, 4, 1), np.arange(200) % 2
    ridge = fr.Ridge(fit_intercept=False, penalty_factor=[1, 1, 1, 1])
    model = fr.GroupedRegressor(ridge).fit(X, y, groups=groups)
    assert_allclose(model.coef_[1], exact_ridge(X[1::2], y[1::2], 1, centre=False)[0], 1e-10)


@every_seed
def test_a_path_is_exact_where_float64_leaves_the_products_indefinite(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 10))
    y = X @ rng.normal(size=10) + rng.normal(size=200)
    X = X * np.geomspace(1e-6, 1e6, 10) + 1e4  # several are all but the same constant
    alphas, coefs, _ = fr.enet_path(X, y, alphas=np.geomspace(1e-2, 1e-14, 25), l1_ratio=0.9)
    (gram, products, *_), limits = exact_moments(X, y, centre=False), np.full(10, np.inf)
    for alpha, coef in zip(alphas[::8], exact(coefs.T[::8]), strict=True):
        l1, l2 = (exact(np.full(10, 200 * alpha * share)) for share in (0.9, 0.1))
        hessian = gram + np.diag(l2)
        best = exact_minimum(hessian, products, l1, -limits, limits)
        ours, least = (w @ hessian @ w / 2 - products @ w + l1 @ np.abs(w) for w in (coef, best))
        assert ours - least <= 1e-10 * (y @ y)
