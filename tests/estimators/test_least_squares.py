import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import linear_model

import fastreg as fr
from fastreg._solvers.plan import forcing
from tests.oracles import assert_same_fit, exact_moments, exact_ridge, make, solve_any


@given(st.data(), st.integers(1, 7), st.integers(1, 5), st.sampled_from([0, 0.5]), st.booleans())
def test_any_small_integer_problem_matches_exact_arithmetic(data, n, p, alpha, centre):
    X, y = (data.draw(arrays(np.int8, shape, elements=st.integers(-3, 3))) for shape in ((n, p), n))
    weights = data.draw(arrays(np.int8, n, elements=st.integers(0, 3)).filter(np.any))
    model = fr.Ridge(alpha, fit_intercept=centre).fit(X, y, weights)
    coef, intercept = exact_ridge(X, y, alpha, weights, centre)
    assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], atol=1e-11)
    if not alpha:
        assert model.rank_ == solve_any(*exact_moments(X, y, weights, centre)[:2])[1]


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
@pytest.mark.parametrize("shape", [(50, 4), (20_000, 30), (900, 300), (30, 100)])
@pytest.mark.parametrize("n_targets", [None, 1, 3])
def test_attributes_match_scikit_learn(name, shape, n_targets):
    X, y = make(*shape)
    y = y if n_targets is None else y[:, None] ** np.arange(1, n_targets + 1)
    ours, theirs = getattr(fr, name)().fit(X, y), getattr(linear_model, name)().fit(X, y)
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (
        theirs.coef_.shape,
        theirs.intercept_.shape,
    )
    assert_same_fit(ours, theirs)
    assert ours.predict(X).shape == y.shape
    if name == "LinearRegression":
        assert_allclose(ours.singular_, theirs.singular_, atol=1e-6)


def test_each_target_can_have_its_own_alpha():
    X, y = make(40, 3)
    Y = np.column_stack([y, y**2])
    assert_same_fit(fr.Ridge([1, 50]).fit(X, Y), linear_model.Ridge(np.array([1, 50])).fit(X, Y))


@pytest.mark.parametrize("shape", [(40, 6), (5000, 80), (900, 500)])
@pytest.mark.parametrize("alpha", [0, 5])
def test_positive_matches_non_negative_least_squares(shape, alpha):
    X, y = make(*shape, correlation=0.5)
    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(shape[1])])
    expected, _ = optimize.nnls(stacked, np.append(y - y.mean(), np.zeros(shape[1])))
    model = fr.Ridge(alpha, positive=True) if alpha else fr.LinearRegression(positive=True)
    assert_allclose(model.fit(X, y).coef_, expected, atol=1e-10)


@pytest.mark.parametrize("shape", [(30, 6), (6, 12)])
def test_ridge_penalty_factors_and_standardize_are_exact(shape):
    X, y = make(*shape)
    X, factor = X * np.arange(1, shape[1] + 1), np.arange(shape[1]) % 5
    model = fr.Ridge(2, penalty_factor=factor, standardize=True).fit(X, y)
    coef, intercept = exact_ridge(X, y, 2 * factor * X.var(axis=0))
    assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], 1e-10)


@pytest.mark.parametrize("shape", [(2000, 400), (300, 900)])
@pytest.mark.parametrize("centre", [True, False])
def test_large_sparse_ridge_matches_dense(shape, centre, rng):
    (X, y), weights = make(*shape, density=0.03), rng.random(shape[0])
    X[:, 0] = rng.normal(3e5, 1e5, shape[0])
    dense = fr.Ridge(fit_intercept=centre).fit(X, y, weights)
    with forcing("conjugate gradient"):
        model = fr.Ridge(fit_intercept=centre, max_iter=10_000).fit(sparse.csr_array(X), y, weights)
    assert model.solver_ == "conjugate_gradient"
    assert_same_fit(model, dense, 1e-8)


def test_large_sparse_least_squares_has_the_minimum_norm(rng):
    levels = np.arange(9000) % 3000
    X, y = sparse.csr_array((np.ones(9000), (np.arange(9000), levels))), rng.normal(size=9000)
    means = np.bincount(levels, y) / 3
    assert_allclose(fr.LinearRegression().fit(X, y).coef_, means - means.mean(), atol=1e-11)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(fr.backend() == "numpy", reason="the reference is not tuned")
@pytest.mark.parametrize("new", [fr.LinearRegression, fr.Lasso, fr.GradientDescentRegressor])
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        np.float32,
        lambda X: X > 1,
        lambda X: X[::2],
        pd.DataFrame,
        lambda X: pd.DataFrame(X).astype({3: np.float32}),
    ],
)
def test_a_tall_fit_allocates_under_a_tenth_of_its_input(new, form):
    X, y = make(300_000, 20)
    X = form(X)
    new().fit(X[:50], y[:50])
    assert peak_bytes(lambda: new().fit(X, y[: len(X)])) < np.asarray(X).nbytes / 10


@pytest.mark.parametrize(
    "model", [fr.LinearRegression(), fr.Ridge(), fr.Lasso(0.01), fr.GradientDescentRegressor()]
)
def test_wide_sparse_input_is_never_made_dense(model, rng):
    X = sparse.csr_array(
        (rng.random(120_000), tuple(rng.integers([[3000], [40_000]], size=(2, 120_000)))),
        (3000, 40_000),
    )
    y = X[:, :500].sum(axis=1)
    assert peak_bytes(lambda: model.fit(X, y)) < 3000 * 40_000 * 8 / 30


def test_the_coefficient_table_lists_the_intercept_first():
    table = fr.LinearRegression().fit([[1], [2], [4]], [3, 5, 9]).coef_table()
    assert table.to_dict() == {"term": ["intercept", "x0"], "coef": [1, 2]}
    assert str(table).splitlines() == ["term       coef", "intercept     1", "x0            2"]


@pytest.mark.parametrize("alpha", [1e-6, 1.0])
def test_wide_sparse_ridge_equals_dense_in_few_passes(alpha, rng):
    X = sparse.csr_array(rng.random((400, 3000)) * (rng.random((400, 3000)) < 0.03))
    y = rng.normal(size=400)
    model = fr.Ridge(alpha).fit(X, y)
    assert_allclose(model.coef_, fr.Ridge(alpha).fit(X.toarray(), y).coef_, 0, 1e-12)
    assert model.n_iter_[0] < 100
