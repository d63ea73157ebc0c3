"""Conjugate gradients on wide sparse data, by rows, by columns and in the dual."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr
from fastreg._data.design import Design
from fastreg._data.sparse import read_sparse
from fastreg._runtime.backend import kernels
from fastreg._solvers.plan import forcing


def ridge_by_svd(X, y, alpha, weights, centre):
    means, mean = (np.average(a, axis=0, weights=weights) * centre for a in (X, y))
    roots = np.sqrt(weights)
    left, values, right = np.linalg.svd(roots[:, None] * (X - means), full_matrices=False)
    gains = np.divide(values, values**2 + alpha, np.zeros_like(values), where=values > 1e-9)
    return (gains * (roots * (y - mean) @ left)) @ right


@pytest.mark.parametrize("p", [119, 120, 600])
@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-3, 2])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_weighted_ridge_on_repeated_rows_matches_the_svd(p, alpha, centre, form, rng):
    X = rng.normal(1, size=(60, p)) * (rng.random((60, p)) < 0.15)
    X[:5], y, weights = X[5:10], rng.normal(3, size=60), rng.integers(4, size=60).astype(float)
    with forcing("conjugate gradient"):
        model = fr.Ridge(alpha, fit_intercept=centre).fit(form(X), y, weights)
    assert_allclose(model.coef_, ridge_by_svd(X, y, alpha, weights, centre), atol=1e-10)


def test_a_column_far_from_zero_keeps_its_digits(rng):
    X, y = rng.normal(size=(60, 400)) * (rng.random((60, 400)) < 0.1), rng.normal(size=60)
    X[:, 0] = rng.integers(5, size=60)
    expected = ridge_by_svd(X, y, 1, np.ones(60), True)
    X[:, 0] += 1e9
    with forcing("conjugate gradient"):
        assert_allclose(fr.Ridge().fit(sparse.csc_array(X), y).coef_, expected, atol=1e-10)


def test_threads_do_not_change_the_dual_iterations(rng):
    where = rng.integers(3000, size=400_000), rng.integers(40_000, size=400_000)
    X, y = sparse.csc_array((rng.normal(size=400_000), where)), rng.normal(size=3000)
    one, two = (fr.Ridge(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(X.T @ (y - one.predict(X)), one.coef_, atol=1e-11)


@pytest.mark.parametrize(("n", "p"), [(700, 450), (700, 451), (6000, 451)])
def test_the_products_of_sparse_columns_do_not_depend_on_the_order_of_their_sums(n, p, rng):
    """Past 450 columns the entries are sorted by column, and past 262,144 of them in batches."""
    X = rng.integers(1, 9, size=(n, p)) * (rng.random((n, p)) < 0.12) * 1.0
    X[:3], X[3], weights = 0, 1, rng.integers(4, size=n) * 1.0
    design = Design.of(read_sparse(sparse.csr_array(X))).weighted(weights).take(np.arange(n)[::-1])
    sums = kernels.Accumulator(design.table(), 0, n, True, False)
    sums.add()
    assert_array_equal(sums.moments()[1][0], X.T * weights @ X)
