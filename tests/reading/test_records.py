"""A list of dicts reads as a frame does, and one row needs only the columns in use."""

import datetime
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastreg as fr
from tests.processes import python

RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 10**11, 120), unit="ms")
ROWS = pd.DataFrame(
    {
        "a": RNG.normal(size=120),
        "n": RNG.integers(1, 4, 120),
        "flag": RNG.random(120) < 0.5,
        "city": RNG.choice(["Bern", "Oslo", "Lima"], 120),
        "day": TIMES.date,
        "at": TIMES[::-1],
        "local": TIMES[RNG.permutation(120)].tz_localize("UTC").tz_convert("Asia/Tokyo"),
    }
)
Y = 3 + ROWS.a.to_numpy() / 2 + RNG.random(120)
MODELS = [
    fr.LinearRegression(),
    fr.LinearRegression(absorb=["n"]),
    fr.Ridge(formula="spline(a, df=3) + C(n):flag + city + day + month(at) + hour(local)"),
    fr.Ridge(formula="a + C(day) + C(at) + C(local)"),
    fr.PolynomialRegression(alpha=0.1),
    fr.PoissonRegressor(formula="a + city", exposure="n"),
    fr.DecisionTreeRegressor(),
    fr.GroupedRegressor(fr.Ridge(), by="city"),
]


def as_json(rows):
    return json.loads(json.dumps(rows.to_dict("records"), default=lambda date: date.isoformat()))


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("form", [as_json, lambda rows: rows.to_dict("records")])
def test_dicts_predict_as_a_frame_does(model, form):
    expected = model.fit(ROWS, Y).predict(ROWS)
    records = [{"note": [k], **dict(reversed(row.items()))} for k, row in enumerate(form(ROWS))]
    assert_allclose(model.predict(records), expected, 1e-12)
    assert_allclose([model.predict_one(row) for row in records], expected, 1e-10)
    assert model.score(records, Y) == pytest.approx(model.score(ROWS, Y), rel=1e-12)


@pytest.mark.parametrize("formula", [None, "a + n + flag + city + day + at + hour(local)"])
@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_none_and_an_absent_key_are_missing_values(missing, formula):
    gaps = RNG.random(ROWS.shape) < 0.05
    frame = ROWS.astype({"flag": "boolean"}).mask(gaps)
    model = fr.Ridge(formula=formula, encoder=fr.Encoder(missing=missing)).fit(frame, Y)
    each = list(zip(as_json(ROWS), gaps, strict=True))
    nones = [row | dict.fromkeys(ROWS.columns[gap]) for row, gap in each]
    absent = [{name: row[name] for name in ROWS.columns[~gap]} for row, gap in each]
    for records in nones, absent:
        assert_allclose(model.predict(records), model.predict(frame), 1e-12)
    assert_allclose([model.predict([row])[0] for row in nones], model.predict(frame), 1e-12)


@pytest.mark.parametrize(
    "change",
    [
        *({"a": None}, {"a": "1.5"}, {"a": np.inf}, {"city": "Rome"}, {"city": None}, {"city": 3}),
        *({"day": "soon"}, {"day": 5}, {"local": datetime.datetime(2021, 1, 1)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("n_good", [0, 2])
def test_dicts_are_refused_as_a_frame_is(change, n_good):
    model, records = fr.Ridge().fit(ROWS, Y), ROWS[: n_good + 1].to_dict("records")
    records[-1] |= change
    with pytest.raises((TypeError, ValueError)) as refusal:
        model.predict(pd.DataFrame(records))
    with pytest.raises(refusal.type, match=re.escape(str(refusal.value))):
        model.predict(records)


def test_lists_that_are_not_tables():
    model = fr.Ridge().fit(ROWS[["a", "city"]], Y)
    with pytest.raises(ValueError, match="lacks the column.*city.*Did you mean 'City'"):
        model.predict([{"a": 1, "City": "Oslo"}])
    with pytest.raises(TypeError, match="row 1 is list"):
        model.predict([{"a": 1, "city": "Oslo"}, [1, "Oslo"]])
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize("encoder", [None, fr.Encoder(missing="impute")])
def test_an_arrays_columns_go_by_their_default_names(encoder):
    X = ROWS[["a", "n"]].to_numpy()
    model = fr.Ridge(encoder=encoder).fit(X, Y)
    assert_allclose(model.predict([{"id": "r", "x1": n, "x0": a} for a, n in X]), model.predict(X))
    assert_allclose(model.predict(pd.DataFrame(X).to_dict("records")), model.predict(X))


def test_the_other_methods_take_dicts():
    frame = ROWS.assign(y=Y)
    model, records = fr.LinearRegression(formula="log(y) ~ a + day").fit(frame), as_json(frame)
    assert_array_equal(model.design_matrix(records), model.design_matrix(frame))
    assert_allclose(model.predict_interval(records), model.predict_interval(frame))
    assert model.score(records) == model.score(frame)
    first, second = (model.summary(X, cov="cluster", groups="city") for X in (records, frame))
    assert str(first) == str(second)
    assert str(fr.diagnose(model, records)) == str(fr.diagnose(model, frame))


def test_iso_text_keeps_the_rule_on_time_zones():
    model = fr.Ridge().fit(ROWS[["local"]], Y)
    midnight = model.predict_one({"local": "2021-05-01T09:00+09:00"})
    assert model.predict_one({"local": "2021-05-01T00:00:00Z"}) == midnight
    assert model.predict_one({"local": "2021-05-01"}) == midnight
    with pytest.raises(ValueError, match="with a time zone"):
        model.predict_one({"local": "2021-05-01T00:00"})
    with pytest.raises(TypeError, match="held date values.*2021-13-01"):
        model.predict_one({"local": "2021-13-01"})


@pytest.mark.parametrize(
    "model",
    [
        fr.Lasso(0.3),
        fr.Lasso(0.3, encoder=fr.Encoder(missing="drop")),
        fr.Lasso(0.3, formula="log(n) + city * flag + a + a:city"),
        fr.PolynomialRegression(alpha=0.5, l1_ratio=1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("y", [3 * ROWS.a, np.outer(ROWS.a, [3, 4])], ids=["one", "two"])
def test_one_row_needs_only_the_columns_in_use(model, y):
    frame = ROWS[["n", "city", "a", "flag"]]
    expected = model.fit(frame, y).predict(frame)[0]
    assert_allclose(model.predict_one({"a": frame.a[0]}), expected, 1e-12)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_one({"a": frame.a[0]}), expected)
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        model.predict_one({})
    assert_allclose(
        clone(model).set_params(alpha=100).fit(frame, y).predict_one({}), y.mean(axis=0)
    )


def test_a_coefficient_changed_in_place_brings_its_column_back():
    model = fr.Lasso(0.5).fit(ROWS[["n", "a"]].to_numpy(), 3 * ROWS.a)
    assert model.predict_one({"x1": 0}) == model.intercept_
    model.coef_[0] = 1
    with pytest.raises(ValueError, match="lacks the column 'x0'"):
        model.predict_one({"x1": 0})


def test_serving_numbers_loads_numpy_alone(tmp_path):
    fr.Lasso(0.5).fit(ROWS[["a", "n"]], 3 * ROWS.a).save(path := tmp_path / "model.json")
    done = python(
        f"import sys, fastreg; model = fastreg.load({str(path)!r});"
        "model.predict([{'a': 1, 'n': 2}]); model.predict_one({'a': 1});"
        "print({'pandas', 'narwhals', 'scipy', 'sqlglot'} & set(sys.modules))"
    )
    assert done.stdout == "set()\n", done.stderr
