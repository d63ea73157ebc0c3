"""The cross-products' shortcuts, against the reference and exact integers."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import _reference as reference
from fastreg._data.design import Design
from fastreg._runtime.backend import available_backends, load_backend
from fastreg._terms.powers import Basis, Powers
from tests.kernels.test_kernels import moments


@pytest.fixture(params=available_backends()[:-1])
def kernels(request):
    return load_backend(request.param)


def assert_same_scatter(ours, expected, tolerance):
    """Each product must be right beside the norms of its own two columns."""
    errors = ours[0] - expected[0] + (ours[1] - expected[1] if len(ours) == 2 else 0)
    p = errors.shape[1] - 1
    norms = np.sqrt(np.append(expected[0].diagonal()[:p], expected[0][p:, p]))
    assert (np.abs(errors[:, :p]) <= tolerance * np.outer(norms, norms[:p])).all()


def columns(kind, n, p, rng):
    X = rng.standard_normal((n, p))
    if kind == "outliers":  # whose product is far smaller than their squares
        X[:, :2] *= 1e-4
        X[5, 0] = X[9, 1] = 30
    elif kind == "signs":  # whose square is nearly constant
        X[:, 0] = np.sign(X[:, 0]) + 1e-5 * X[:, 1]
    elif kind == "reciprocals":  # whose product is too, but small
        X[:, 0] = np.sign(X[:, 0]) * rng.uniform(0.05, 1, n)
        X[:, 1] = 0.05 / X[:, 0] * (1 + 1e-5 * X[:, 1])
    elif kind == "sparse":
        X *= rng.random((n, p)) < 0.05
    return X


@pytest.mark.parametrize("kind", ["normal", "outliers", "signs", "reciprocals", "sparse"])
@pytest.mark.parametrize(("p", "degree"), [(7, 2), (8, 2), (11, 2), (5, 3), (4, 4), (2, 8)])
def test_a_polynomials_products_are_those_of_every_pair_of_terms(kernels, kind, p, degree, rng):
    X, Y = columns(kind, 200, p, rng), rng.standard_normal((200, 2))
    basis = Basis(Powers.of(degree, False, p, None), np.full(p, 1e-9), np.ones(p))
    design = basis.expand(Design.of(X))
    for y, weights in (Y[:, 0], None), (Y, rng.integers(3, size=200) / 3):
        table = 200, design.n_features, design.parts, None, y, weights, None, design.expansion
        mean, scatter = moments(reference, table, True)
        # A nearly constant term keeps the rounding of its own values.
        loss = 1e5 if kind in ("signs", "reciprocals") else 1
        for precise, tolerance in (False, 1e-13), (True, 1e-27):
            ours = moments(kernels, table, precise, 2)
            assert_allclose(ours[0][0], mean[0], 1e-11, 1e-13)
            assert_same_scatter(ours[1], scatter, tolerance * loss)


@pytest.mark.parametrize("bits", [1, 12, 20, 21, 22, 23, 24, 26, 28, 40])
@pytest.mark.parametrize("p", [3, 13, 30])
def test_products_of_whole_numbers_are_exact_at_any_size(kernels, bits, p, rng):
    X = rng.integers(-(2**bits), 2**bits, (150, p))
    X[:, p // 2] = rng.integers(2**45, size=150)
    weights = rng.integers(1, 4, 150)
    for s in None, weights:
        table = 150, p, ((0, X / 8),), None, None, None if s is None else s + 0.0
        high, low = moments(kernels, table, True, centred=False)[1]
        exact = (X.T.astype(object) * (1 if s is None else s.astype(object))) @ X.astype(object)
        for (i, j), product in np.ndenumerate(exact):
            error = 64 * (Fraction(high[i, j]) + Fraction(low[i, j])) - product
            assert error**2 <= 1e-58 * exact[i, i] * exact[j, j]


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("steps", [(1, 1), (1, 2), (2, 1), (-1, -3), (3, -1)])
def test_marginals_and_predictions_of_any_strides(kernels, dtype, order, steps, rng):
    X = rng.integers(-99, 99, (90, 1100)).astype(dtype, order=order)[:: steps[0], :: steps[1]]
    (n, p), plain = X.shape, X.astype(float)
    weights, coef, found, out = rng.random(n), rng.random(p), np.empty((2, p)), np.empty(n)
    kernels.column_moments(X, weights, found)
    means = np.average(plain, 0, weights)
    assert_allclose(found, [means, weights @ (plain - means) ** 2], 1e-12, 1e-12)
    kernels.predict(kernels.Table(n, p, ((0, X),)), coef, 0.0, out, 0, n)
    assert_allclose(out, plain @ coef, atol=1e-10)
