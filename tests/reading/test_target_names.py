"""The columns of a frame y are matched by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastreg as fr
from tests.oracles import assert_same_fit, make
from tests.tables import LIBRARIES

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
every_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
X, y = make(60, 2)
Y = pd.DataFrame({"u": y, "v": 5 - 2 * y, "w": X[:, 0] ** 3})
TURNED = Y[["v", "w", "u"]]


@every_library
@pytest.mark.parametrize("first", [1, 30])
@pytest.mark.parametrize(
    "model", [fr.Ridge(), fr.PolynomialRegression(), fr.LassoCV(cv=3, alphas=5)], ids=repr
)
def test_batches_may_order_their_targets_differently(model, first, library):
    batches = [(X[:first], library(Y[:first])), (X[first:], library(TURNED[first:]))]
    mixed, expected = clone(model).fit_batches(batches), clone(model).fit_batches([(X, Y)])
    assert_allclose(mixed.predict(X), expected.predict(X), atol=1e-9)
    assert_allclose(getattr(mixed, "mse_path_", 0), getattr(expected, "mse_path_", 0))


@pytest.mark.parametrize("model", [fr.Ridge(), fr.GradientDescentRegressor()], ids=repr)
def test_partial_fit_follows_the_targets_of_fit(model):
    mixed = clone(model).fit(X, Y).partial_fit(X, TURNED).partial_fit(X, TURNED)
    assert_same_fit(mixed, clone(model).fit(X, Y).partial_fit(X, Y).partial_fit(X, Y))


def test_moments_add_up_by_name():
    total = fr.Moments().update(X[:30], Y[:30]) + fr.Moments().update(X[30:], TURNED[30:])
    assert_allclose(total.covariance, np.cov(np.column_stack([X, Y]).T, bias=True))


@every_library
@pytest.mark.parametrize(
    "model",
    [fr.LinearRegression(), fr.LassoCV(), fr.DecisionTreeRegressor(), fr.GroupedRegressor()],
    ids=repr,
)
def test_score_matches_by_name_even_after_loading(model, library, tmp_path):
    groups = {"groups": np.arange(60) % 2} if isinstance(model, fr.GroupedRegressor) else {}
    clone(model).fit(X, library(Y), **groups).save(tmp_path / "m")
    loaded = fr.load(tmp_path / "m")
    assert loaded.score(X, library(TURNED), **groups) == loaded.score(X, Y.to_numpy(), **groups)


@every_library
def test_targets_taken_from_batches_keep_their_names(library):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = fr.Ridge().fit_batches([library(frame.join(TURNED))], target=list(Y))
    assert_allclose(model.score(frame, TURNED), fr.Ridge().fit(X, Y).score(X, Y))


def test_robust_errors_and_the_bootstrap_match_by_name():
    model = fr.LinearRegression().fit(X, Y)
    errors = [model.summary(X, given, cov="HC1", target=0).stderr for given in (Y, TURNED)]
    assert_allclose(*errors)
    parts = [
        fr.model_selection.bias_variance(model, X, Y, X, given, n_rounds=2, random_state=0).error
        for given in (Y, TURNED)
    ]
    assert_allclose(*parts)


@every_library
def test_metrics_match_two_frames_by_name(library):
    assert fr.metrics.r2_score(library(Y), library(TURNED)) == 1
    assert_array_equal(fr.metrics.residuals(Y, library(TURNED)), 0)


def test_other_names_are_matched_by_position():
    assert fr.metrics.r2_score(Y, Y.add_prefix("predicted_")) == 1
