import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.base import clone

import fastreg as fr
from tests.oracles import make
from tests.tables import LIBRARIES, flats


@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(),
        fr.Ridge(fit_intercept=False),
        fr.Ridge(standardize=True),
        fr.Lasso(0.1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("names", [[7, -2, 3], [10**12, 5, 0], list("cab"), [0.5, 0.1, 9]])
def test_each_group_gets_its_own_fit_and_the_pooled_one_where_that_is_open(model, form, names, rng):
    (X, y), groups, weights = make(150, 4), rng.choice(names, 150), rng.random(150)
    X[groups == names[0], 3] = X[groups == names[0], 2]  # dependent in one group
    X[groups == names[1], 1] = 4  # constant in another
    grouped = fr.GroupedRegressor(model).fit(form(X), y, weights, groups)
    assert list(grouped.groups_) == sorted(names)
    for g, name in enumerate(grouped.groups_):
        rows = groups == name
        alone = clone(model).fit(X[rows], y[rows], weights[rows])
        open_ = linalg.null_space(X[rows] - X[rows].mean(axis=0) * model.fit_intercept)
        expected = alone.coef_ + open_ @ open_.T @ (grouped.pooled_.coef_ - alone.coef_)
        assert_allclose(grouped.coef_[g], expected, atol=1e-9)
        assert_allclose(grouped.predict(form(X), groups)[rows], alone.predict(X[rows]))


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_small_and_unseen_groups_use_the_pooled_model_and_say_so(library):
    frame, y = flats()
    model = fr.GroupedRegressor(by="city", min_rows=10).fit(library(frame), y)
    assert list(model.groups_[model.is_pooled_]) == ["Riga", "Suva"]
    assert_array_equal(model.n_rows_, frame.groupby("city").size())
    new = frame[:3].assign(city=["Oslo", "Suva", "Rome"])
    predictions, pooled = model.predict(library(new), return_pooled=True)
    assert list(pooled) == [False, True, True]
    assert_allclose(
        predictions[1:], fr.LinearRegression().fit(frame.drop(columns="city"), y).predict(new)[1:]
    )
    assert_allclose([model.predict_one(row) for row in new.to_dict("records")], predictions)


def test_several_targets_keep_their_axis():
    (X, y), groups = make(60, 2), np.arange(60) % 3
    model = fr.GroupedRegressor().fit(X, np.column_stack([y, 2 * y]), groups=groups)
    assert model.coef_.shape == (3, 2, 2)
    assert_allclose(*(model.predict(X, groups) * [2, 1]).T)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (None, "one way"),
        ([1, 2], "groups has 2"),
        ([1, None, 2], "missing .* row 1"),
        ([1, 2, np.nan], "missing"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        fr.GroupedRegressor().fit(*make(3, 1), groups=groups)


DAYS = pd.Series(pd.to_datetime(["2020-01-01"] * 4 + ["2020-01-02"] * 4))


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize(
    "days", [DAYS, DAYS.dt.tz_localize("Asia/Tokyo"), DAYS.dt.date, DAYS - DAYS[0]]
)
def test_dates_name_the_same_group_in_any_form(library, days, tmp_path):
    frame, y = pd.DataFrame({"x": [1, 2, 3, 4] * 2, "day": days}), [1, 2, 3, 4, 101, 102, 103, 104]
    fr.GroupedRegressor(by="day").fit(library(frame), y).save(tmp_path / "m")
    model = fr.load(tmp_path / "m")
    assert_allclose(model.predict(frame.astype({"day": "category"})), y)
    assert_allclose([model.predict_one(row) for row in frame.to_dict("records")], y)


@pytest.mark.parametrize("form", [pd.Index, pd.Categorical, pd.array, pl.Series, pa.array, list])
@pytest.mark.parametrize("labels", [list("ab") * 5, [3, 9] * 5])
def test_groups_can_be_any_kind_of_vector(form, labels):
    assert list(fr.GroupedRegressor().fit(*make(10, 1), groups=form(labels)).groups_) == labels[:2]


def test_wide_groups_take_their_null_space_from_the_pooled_fit():
    (X, y), groups = make(60, 2600), np.arange(60) % 2
    model = fr.GroupedRegressor(fr.Ridge(), min_rows=10).fit(X, y, groups=groups)
    rows, own = X[::2] - X[::2].mean(axis=0), fr.Ridge().fit(X[::2], y[::2]).coef_
    rest = model.pooled_.coef_ - own
    assert_allclose(model.coef_[0], own + rest - np.linalg.lstsq(rows, rows @ rest)[0], atol=1e-10)
    assert len(pickle.dumps(model)) < 2 * X.nbytes


def test_an_intercept_set_by_hand_moves_predictions_and_intervals():
    (X, y), groups = make(60, 2), np.arange(60) % 2
    grouped, plain = fr.GroupedRegressor().fit(X, y, groups=groups), fr.LinearRegression().fit(X, y)
    before = np.vstack([grouped.predict(X, groups), *plain.predict_interval(X)])
    grouped.intercept_, plain.intercept_ = grouped.intercept_ + 9, plain.intercept_ + 9
    assert_allclose(np.vstack([grouped.predict(X, groups), *plain.predict_interval(X)]), before + 9)
