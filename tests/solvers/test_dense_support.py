"""Wide fits with a ridge, whose support outnumbers the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear

import fastreg as fr
from fastreg._solvers.elastic_net import large_support
from tests.oracles import make, relative_gap

every_form = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


@pytest.fixture(params=["converges", "gives up"], autouse=True)
def dual_is_tried(request, monkeypatch):
    calls, method = [], large_support.dual_newton

    def spy(*arguments):
        calls.append(method(*arguments))
        return calls[-1] if request.param == "converges" else None

    monkeypatch.setattr(large_support, "dual_newton", spy)
    yield
    assert calls
    assert all(coef is not None for coef in calls)


@every_form
@pytest.mark.parametrize(("centre", "upper"), [(True, np.inf), (False, 0.2)])
def test_a_bounded_ridge_matches_bounded_least_squares(form, centre, upper, rng):
    (X, y), weights = make(40, 620, 0.5, 0.4), rng.integers(4, size=40) * 1.0
    model = fr.Ridge(0.5, bounds=(0, upper), fit_intercept=centre).fit(form(X), y, weights)
    both = np.column_stack([X, y])
    both = (both - centre * np.average(both, 0, weights)) * np.sqrt(weights)[:, None]
    stacked = np.vstack([both, np.sqrt(0.5) * np.eye(620, 621)])
    expected = lsq_linear(stacked[:, :-1], stacked[:, -1], (0, upper), tol=1e-15).x
    assert_allclose(model.coef_, expected, atol=1e-8)


@every_form
def test_an_elastic_net_closes_its_duality_gap(form, rng):
    (X, y), weights = make(60, 1500, 0.5, 0.4), rng.random(60)
    X[:, 7] = 3
    model = fr.ElasticNet(0.01, l1_ratio=0.02).fit(form(X), y, weights)
    assert np.count_nonzero(model.coef_) > 2 * len(X)
    assert relative_gap(X, y, model.coef_, 0.01, 0.02, weights) < 1e-10
