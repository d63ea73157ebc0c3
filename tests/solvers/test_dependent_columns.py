"""Unpenalised columns that depend on each other but for the rounding of their values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from tests.oracles import exact_ridge

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
every_seed = pytest.mark.parametrize("seed", range(4))
every_form = pytest.mark.parametrize("form", ["float64", "float32", "sparse", "mixed frame"])
# Small, tall, nearly square and wide data each have their own solvers.
every_shape = pytest.mark.parametrize("shape", [(100, 5), (9000, 5), (180, 140), (40, 450)])


def mirrored(seed, shape, form):
    """Return X whose column 1 is a constant less column 0, rounded; the same unrounded; and y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape).astype(np.float32).astype(np.float64)
    if form in ("float64", "sparse"):
        X[:, 0] = rng.normal(size=len(X))
    exact = X.copy()
    exact[:, 1] = -X[:, 0]
    X[:, 1] = (1000 if form in ("float64", "sparse") else 8) - X[:, 0]
    held = {
        "float64": X,
        "float32": X.astype(np.float32),
        "sparse": sparse.csr_array(X),
        "mixed frame": pd.DataFrame(X).add_prefix("x").astype({"x0": "float32", "x1": "float32"}),
    }
    return held[form], exact, (-1) ** seed * 2 * X[:, 0] + X[:, 2] + rng.normal(size=len(X))


def free_pair(p):
    return np.append([0, 0], np.ones(p - 2))


def assert_same_fit(model, X, expected, exact):
    assert np.abs(model.coef_).max() < 10
    assert_allclose(model.predict(X), expected.predict(exact), atol=2e-5)


@every_seed
@every_form
@every_shape
@pytest.mark.parametrize("options", [{"positive": True}, {"bounds": (None, 1e20)}])
@pytest.mark.parametrize(("name", "alpha"), [("Lasso", 0.2), ("Ridge", 30.0)])
def test_bounded_fits_leave_the_rounding_alone(seed, form, shape, options, name, alpha):
    X, exact, y = mirrored(seed, shape, form)
    model = getattr(fr, name)(alpha, penalty_factor=free_pair(shape[1]), **options).fit(X, y)
    lower = np.full(shape[1] - 1, 0.0 if "positive" in options else -np.inf)
    lower[0], single = -np.inf, np.delete(exact, 1, axis=1)
    factor = free_pair(shape[1])[1:]
    expected = getattr(fr, name)(alpha, penalty_factor=factor, bounds=(lower, None)).fit(single, y)
    assert_same_fit(model, X, expected, single)
    slope = expected.coef_[0]
    least_norm = (
        np.maximum([slope, -slope], 0) if "positive" in options else [slope / 2, -slope / 2]
    )
    assert_allclose(model.coef_[:2], least_norm, atol=1e-5)


@every_seed
@every_form
@pytest.mark.parametrize("shape", [(100, 5), (9000, 5), (40, 450)])
def test_positive_least_squares_leaves_the_rounding_alone(seed, form, shape):
    X, exact, y = mirrored(seed, shape, form)
    upper = np.where(np.arange(shape[1]) < 5, np.inf, 1e-3)  # so that wide data is not interpolated
    model = fr.Ridge(0, bounds=(0, upper)).fit(X, y)
    lower, single = np.append(-np.inf, np.zeros(shape[1] - 2)), np.delete(exact, 1, axis=1)
    assert_same_fit(model, X, fr.Ridge(0, bounds=(lower, upper[1:])).fit(single, y), single)
    if shape[1] == 5:
        assert_same_fit(fr.LinearRegression(positive=True).fit(X, y), X, model, X)


@every_seed
@every_form
def test_a_lasso_without_a_penalty_is_least_squares(seed, form):
    X, exact, y = mirrored(seed, (100, 5), form)
    assert_same_fit(fr.Lasso(0).fit(X, y), X, fr.LinearRegression().fit(exact, y), exact)


@every_form
@every_shape
@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_takes_the_least_norm(form, shape, cv):
    X, exact, y = mirrored(0, shape, form)
    options = {"alphas": [3.0, 30.0], "penalty_factor": free_pair(shape[1]), "cv": cv}
    model, expected = fr.RidgeCV(**options).fit(X, y), fr.RidgeCV(**options).fit(exact, y)
    assert_same_fit(model, X, expected, exact)
    assert model.best_score_ == pytest.approx(expected.best_score_, rel=1e-5)
    assert_allclose(model.coef_path_, expected.coef_path_, atol=1e-5)
    assert model.coef_[0] == pytest.approx(-model.coef_[1], rel=1e-5)


@every_seed
@pytest.mark.parametrize("shape", [(100, 5), (40, 450)])
def test_validation_with_bounds_leaves_the_rounding_alone(seed, shape):
    X, exact, y = mirrored(seed, shape, "float64")
    options = {"alphas": 8, "eps": 0.1, "positive": True, "penalty_factor": free_pair(shape[1])}
    model, expected = fr.LassoCV(**options).fit(X, y), fr.LassoCV(**options).fit(exact, y)
    assert_allclose(model.alphas_, expected.alphas_, rtol=1e-9)
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_several_dependences_on_wide_data(seed):
    rng = np.random.default_rng(seed)
    exact = rng.integers(-1000, 1000, (60, 600)) / 512
    exact[:, 1], exact[:, 2] = -exact[:, 0], 2 * exact[:, 0]
    exact[:, 5] = -exact[:, 3] - exact[:, 4]
    X = (1.7 * exact + rng.uniform(0, 3, 600)).astype(np.float32)
    y = exact[:, :11] @ rng.normal(size=11) + rng.normal(size=60)
    factor = 1.0 * (np.arange(600) > 5)
    options = {"alpha": 0.2, "positive": True, "standardize": True, "penalty_factor": factor}
    model, expected = fr.Lasso(**options).fit(X, y), fr.Lasso(**options).fit(exact, y)
    assert_same_fit(model, X, expected, exact)


def test_large_sparse_ridge_equals_dense(rng):
    levels = rng.choice(3, 1000, p=[0.8, 0.15, 0.05])
    X = np.hstack([np.eye(3)[levels], rng.random((1000, 300)) < 0.02])
    y = 10.0 * levels + rng.normal(size=1000)
    model = fr.Ridge(penalty_factor=np.append(np.zeros(3), np.ones(300)))
    expected = np.append(model.fit(X, y).coef_, model.intercept_)
    model.fit(sparse.csr_array(X), y)
    assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-9)
    assert abs(model.coef_[:3].sum()) < 1e-9


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(10))
def test_a_few_rows_of_dependent_timestamps_take_the_least_norm(alpha, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(5, 7)), rng.normal(size=5)
    X[:, :2] = 1.7e12 + np.cumsum(rng.integers(1, 5000, (5, 2)), axis=0)
    X[:, 2] = X[:, 0] + X[:, 1]
    assert_allclose(fr.Ridge(alpha).fit(X, y).coef_, exact_ridge(X, y, alpha)[0], 1e-7)
