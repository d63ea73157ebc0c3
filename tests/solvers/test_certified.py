import numpy as np
import pytest

import fastreg as fr
from tests import nist


@pytest.mark.parametrize("name", nist.NAMES)
def test_least_squares_has_the_certified_digits(name):
    data = nist.read(name)
    model = fr.LinearRegression(fit_intercept=data.has_intercept).fit(data.X, data.y)
    digits = nist.digits(nist.parameters(model, data.has_intercept), data.parameters)
    assert digits >= (7 if name == "Filip" else 12.5)
    assert model.rank_ == data.X.shape[1]


@pytest.mark.parametrize("name", nist.NAMES)
def test_many_copies_of_the_rows_keep_the_slopes_and_the_fit(name):
    """Large data may take the float64 pass, whose intercept is exact only beside the mean of y."""
    data = nist.read(name)
    model = fr.LinearRegression(fit_intercept=data.has_intercept)
    model.fit(np.tile(data.X, (3000, 1)), np.tile(data.y, 3000))
    slopes = data.parameters[data.has_intercept :]
    assert nist.digits(model.coef_, slopes) >= (7 if name == "Filip" else 12.5)
    if name != "Filip":
        intercept = data.parameters[0] * data.has_intercept
        np.testing.assert_allclose(model.intercept_, intercept, 3e-13, 3e-13 * data.y.mean())


@pytest.mark.parametrize("name", ["Filip", "Pontius", *nist.WAMPLER])
def test_polynomials_from_x_alone_have_twelve_digits(name):
    data = nist.read(name)
    model = fr.PolynomialRegression(data.X.shape[1]).fit(data.x, data.y)
    assert nist.digits(nist.parameters(model), data.parameters) >= 12


@pytest.mark.parametrize("name", nist.WAMPLER)
def test_batches_of_three_rows_lose_nothing(name):
    data = nist.read(name)
    for model, X in [(fr.LinearRegression(), data.X), (fr.PolynomialRegression(5), data.x)]:
        model.fit_batches((X[i : i + 3], data.y[i : i + 3]) for i in range(0, len(X), 3))
        assert nist.digits(nist.parameters(model), data.parameters) >= 12.5
