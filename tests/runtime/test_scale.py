"""Slow checks of size and of leaks, which run only if FASTREG_SLOW is set."""

import gc
import os

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.oracles import make

pytestmark = pytest.mark.skipif("FASTREG_SLOW" not in os.environ, reason="set FASTREG_SLOW")


@pytest.mark.parametrize("order", "CF")
def test_more_than_two_to_the_31_elements(order, rng):
    block, repeats = rng.integers(100, size=(1000, 30), dtype=np.int8), 75_000
    X = np.empty((1000 * repeats, 30), np.int8, order=order)
    for j in range(30):
        X[:, j] = np.tile(block[:, j], repeats)
    coef = np.arange(30.0)
    y = np.tile(block @ coef, repeats)
    X[-1000:], y[-1000:] = block[::-1], (block @ coef)[::-1] + 1  # the far end must be read
    model = fr.LinearRegression().fit(X, y)
    assert X.size > 2**31
    assert_allclose(model.coef_, coef, atol=1e-10)
    assert_allclose(model.intercept_, 1 / repeats, atol=1e-9)
    assert_allclose(model.predict(X)[-1000:], y[-1000:] - 1 + 1 / repeats, 1e-12)


@pytest.mark.parametrize(
    "model",
    [fr.LinearRegression(), fr.Lasso(0.1), fr.PolynomialRegression(), fr.DecisionTreeRegressor()],
    ids=repr,
)
def test_repeated_fits_leak_nothing(model):
    (X, y), sizes = make(30, 3), []
    for count in 2000, 100_000:
        for _ in range(count):
            model.fit(X, y).predict(X)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 500_000  # five bytes a fit
