"""A level that training never saw gets the training rows' mean effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg import model_selection
from tests.tables import LIBRARIES, flats

E = fr.Encoder(missing="impute", unseen="ignore")
MODELS = [
    fr.LinearRegression(encoder=E),
    fr.LinearRegression(encoder=E, fit_intercept=False),
    fr.LinearRegression(encoder=E, positive=True),
    fr.Ridge(encoder=E),
    fr.Lasso(0.1, encoder=E),
    fr.RidgeCV(encoder=E),
    fr.GradientDescentRegressor(encoder=E),
    fr.PolynomialRegression(encoder=E),
    fr.DecisionTreeRegressor(encoder=E, random_state=0),
]


@pytest.mark.parametrize("names", ["abc", "cab", "bca"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_it_is_the_mean_whatever_the_coding(model, names, tmp_path):
    counts = [2, 500, 500]
    X, y = pd.DataFrame({"c": np.repeat(list(names), counts)}), np.repeat([5000, 100, 110], counts)
    clone(model).fit(X, y).save(tmp_path / "m")
    model, new = fr.load(tmp_path / "m"), pd.DataFrame({"c": ["z", None]})
    for library in LIBRARIES.values():
        assert_allclose(model.predict(library(new)), y.mean())
    assert_allclose([model.predict_one({"c": level}) for level in ("z", None)], y.mean())


@pytest.mark.parametrize(
    "model", [*MODELS, fr.RandomForestRegressor(5, encoder=E, random_state=0)], ids=repr
)
def test_it_is_the_weighted_mean_of_the_predictions_at_each_level(model, rng):
    (frame, y), weights = flats(300, gaps=True), rng.integers(4, size=300)
    model = clone(model).fit(frame, np.column_stack([y, y**2 / 100]), weights)
    rows = frame.dropna()[:4]
    cities, lifts = (
        pd.Series(weights).groupby(frame[name], dropna=False).sum() / weights.sum()
        for name in ("city", "lift")
    )
    expected = sum(
        a * b * model.predict(rows.assign(city=city, lift=lift))
        for city, a in cities.items()
        for lift, b in lifts.items()
    )
    assert_allclose(model.predict(rows.assign(city="Rome", lift=None)), expected)
    assert_allclose(model.predict_one({**rows.iloc[0], "city": "Rome", "lift": "?"}), expected[0])


def test_a_stream_and_more_rows_give_the_same_mean(rng):
    (frame, y), w = flats(), rng.random(120)
    new = frame[:3].assign(city="Rome")
    expected = (
        fr.LinearRegression(encoder=E).fit(frame, y, np.append(w[:50], np.ones(70))).predict(new)
    )
    batches = (frame[:50], y[:50], w[:50]), (frame[50:], y[50:])
    assert_allclose(fr.LinearRegression(encoder=E).fit_batches(batches).predict(new), expected)
    model = fr.LinearRegression(encoder=E).fit(*batches[0]).partial_fit(*batches[1])
    assert_allclose(model.predict(new), expected)


def test_its_confidence_interval_is_that_of_the_mean():
    frame, y = flats()
    model = fr.LinearRegression(encoder=E).fit(frame[["city"]], y)
    lower, upper = model.predict_interval(pd.DataFrame({"city": ["Rome"]}), kind="confidence")
    assert_allclose((lower + upper) / 2, y.mean())
    assert_allclose(upper - y.mean(), 1.9808 * model.summary().residual_stderr / 120**0.5, 1e-4)


def with_single_rows():
    frame, y = flats()
    frame.loc[[0, 70], "city"] = ["Aden", "Rome"]
    return frame, y


def refit_errors(model, frame, y, splitter):
    return [
        np.mean((model.fit(frame.iloc[i], y[i]).predict(frame.iloc[k]) - y[k]) ** 2)
        for i, k in splitter.split(y)
    ]


@pytest.mark.parametrize(
    "scoring", ["neg_mean_squared_error", lambda m, X, y: -np.mean((m.predict(X) - y) ** 2)]
)
@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(),
        fr.Lasso(),
        fr.PolynomialRegression(alpha=0.1),
        fr.DecisionTreeRegressor(random_state=0),
    ],
    ids=repr,
)
def test_cross_validation_accepts_a_level_of_one_row(model, scoring):
    frame, y = with_single_rows()
    expected = refit_errors(clone(model).set_params(encoder=E), frame, y, KFold())
    for estimator in model, make_pipeline(model):
        result = model_selection.cross_validate(
            estimator, frame, y, scoring=scoring, return_estimator=True
        )
        assert_allclose(-result["test_score"], expected)
        with pytest.raises(ValueError, match="Aden"):
            result["estimator"][0].predict(frame)


def test_curves_comparisons_and_resamples_accept_it_too():
    frame, y = with_single_rows()
    assert (
        model_selection.compare([fr.Ridge(), fr.GroupedRegressor(by="lift")], frame, y).mean.min()
        > 0.9
    )
    assert model_selection.learning_curve(fr.Ridge(), frame, y).test_scores[-1].min() > 0.9
    assert (
        model_selection.bias_variance(fr.Ridge(), frame, y, n_rounds=9, random_state=0).error < 99
    )


@pytest.mark.parametrize(
    ("validated", "single"),
    [
        (fr.LassoCV(alphas=[0.1]), fr.Lasso(0.1, encoder=E)),
        (fr.RidgeCV([2]), fr.Ridge(2, encoder=E)),
        (fr.PolynomialRegressionCV([1]), fr.LinearRegression(encoder=E)),
    ],
)
def test_the_folds_of_a_cv_estimator_price_it_as_a_refit_would(validated, single):
    (frame, y), splitter = with_single_rows(), PredefinedSplit(np.arange(120) % 5)
    expected = refit_errors(single, frame, y, splitter)
    assert_allclose(validated.set_params(cv=splitter).fit(frame, y).mse_path_[0], expected)
    assert_allclose(validated.set_params(cv=5).fit_batches([(frame, y)]).mse_path_[0], expected)


@pytest.mark.parametrize(
    "model",
    [fr.LinearRegression(), fr.Ridge(1e-9), fr.Lasso(1e-9), fr.Ridge(1e-9, positive=True)],
    ids=repr,
)
@pytest.mark.parametrize("lacking", "abc")
def test_a_group_takes_what_its_rows_leave_open_from_the_pooled_fit(model, lacking, rng):
    frame = pd.DataFrame(
        {"shop": np.repeat([1, 2], 60), "c": list("abc") * 40, "x": rng.random(120)}
    )
    frame["promo"] = rng.integers(2, size=120)
    y = frame.c.map({"a": 0, "b": 10, "c": 50}) + 3 * frame.x + 7 * frame.promo
    seen = (frame.shop == 1) | ((frame.c != lacking) & (frame.promo == 1))
    grouped = fr.GroupedRegressor(model, by="shop").fit(frame[seen], y[seen])
    assert not grouped.is_pooled_.any()
    assert_allclose(grouped.predict(frame), y, atol=1e-5)
