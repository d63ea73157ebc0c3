import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, LeaveOneOut, PredefinedSplit

import fastreg as fr
from tests.oracles import assert_same_fit, make
from tests.tables import LIBRARIES, dummies, flats

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
every_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
LENIENT = fr.Encoder(missing="impute", min_count=8, unseen="ignore")


@every_library
@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(
    ("new", "reference"),
    [
        (fr.LinearRegression, True),
        (fr.GradientDescentRegressor, True),
        (fr.Ridge, False),
        (fr.Lasso, False),
        (fr.RidgeCV, False),
        (fr.ElasticNetCV, False),
    ],
)
def test_text_is_one_hot_encoded_in_place(library, categorical, new, reference):
    frame, y = flats()
    X = library(frame.astype({"city": "category"}) if categorical else frame)
    model, expected = new().fit(X, y), new().fit(dummies(frame, reference), y)
    assert_same_fit(model, expected, 1e-7)
    assert list(model.feature_names_in_) == list(frame)
    reordered = library(frame[frame.columns[::-1]].assign(unused="?"))
    assert_allclose(model.predict(reordered), expected.predict(dummies(frame, reference)))
    assert_allclose(model.predict_one(frame.iloc[3].to_dict()), model.predict(X)[3])


@pytest.mark.parametrize("new", [fr.LinearRegression, fr.Ridge, lambda: fr.Lasso(0.003)])
def test_many_levels_give_the_dense_answer(new, rng):
    frame = pd.DataFrame(
        {"shop": [f"s{k}" for k in rng.integers(450, size=4000)], "x": rng.normal(size=4000)}
    )
    y = frame.x + frame.shop.str.len() + rng.normal(size=4000)
    assert_same_fit(new().fit(frame, y), new().fit(dummies(frame, new is fr.LinearRegression), y))


def test_the_table_counts_each_level_and_shows_the_reference():
    frame = pd.DataFrame({"<b>": list("aabbbc")})
    table = fr.LinearRegression().fit(frame, [1, 1, 3, 3, 3, 7]).coef_table()
    assert table.to_dict() == {
        "term": ["intercept", "<b>=a", "<b>=b", "<b>=c"],
        "coef": [1, 0, 2, 6],
        "rows": [None, 2, 3, 1],
    }
    assert "<b>" not in table._repr_html_()
    assert table.to_frame("polars").shape == (4, 3)
    assert_allclose(
        fr.LinearRegression(fit_intercept=False).fit(frame, [1, 1, 3, 3, 3, 7]).coef_, [1, 3, 7]
    )


@every_library
def test_nullable_and_boolean_columns_act_as_floats(library, rng):
    X, y = rng.integers(2, size=(40, 6)), rng.normal(size=40)
    types = dict(
        zip(
            "abcdef", ["Int64", "Float32", "boolean", bool, "uint8", "double[pyarrow]"], strict=True
        )
    )
    frame = pd.DataFrame(X, columns=list(types)).astype(types)
    assert_same_fit(fr.Ridge().fit(library(frame), y), fr.Ridge().fit(X, y))
    for name in "abcf":
        with pytest.raises(ValueError, match=f"1 missing .* '{name}'"):
            fr.Ridge().fit(library(frame.assign(**{name: frame[name].mask(frame.index == 3)})), y)


def test_numbers_held_as_objects_are_numbers():
    frame = pd.DataFrame(
        {"a": [decimal.Decimal(k) for k in "124"], "b": np.array([1, 0.5, True], object)}
    )
    for X in frame, pl.DataFrame({"a": list(frame.a), "b": [1, 0.5, 1]}, strict=False):
        assert_allclose(fr.LinearRegression().fit(X, [4, 4, 10]).coef_, [2, 4])


def test_numeric_frames_are_matched_by_name_and_arrays_by_position():
    X, y = make(30, 3)
    for names in list("abc"), [5, 3, 4]:
        frame = pd.DataFrame(X, columns=names)
        model = fr.Ridge().fit(frame, y)
        assert_allclose(model.predict(frame[names[::-1]]), model.predict(X))
        with pytest.raises(ValueError, match=f"lacks the column.*{names[1]}"):
            model.predict(frame.drop(columns=names[1]))
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    assert_allclose(model.predict(frame), model.predict(X))


@every_library
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "date", "zoned"])
def test_dates_are_days_since_1970(library, unit):
    days = np.array([19_000, 19_001, 19_010])
    dates = pd.Series(days.astype("M8[D]").astype("M8[s]"))
    if unit == "zoned":
        dates = dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    else:
        dates = dates.dt.date if unit == "date" else dates.astype(f"M8[{unit}]")
    model = fr.LinearRegression().fit(library(pd.DataFrame({"day": dates})), 2 * days + 1)
    assert (*model.coef_, model.intercept_) == (2, 1)
    assert model.predict_one({"day": datetime.date(1970, 1, 11)}) == 21
    assert model.predict_one({"day": dates[1]}) == 38_003


def test_shuffled_index_labels_are_refused():
    frame, y = flats()
    shuffled = pd.Series(y).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="different order"):
        fr.Ridge().fit(frame, shuffled)
    with pytest.raises(ValueError, match="different order"):
        fr.Ridge().fit(frame, y, shuffled.abs())
    with pytest.raises(ValueError, match="different order"):
        fr.metrics.r2_score(pd.Series(y), shuffled)
    assert_same_fit(
        fr.Ridge().fit(frame.set_axis(frame.index + 500), pd.Series(y)), fr.Ridge().fit(frame, y)
    )


@every_library
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25"] * 20, "'c' .* numbers as text"),
        (["$20", "$1,300.50", "$7", "n/a"] * 10, "'c' .* numbers as text"),
        ([f"user-{k}" for k in range(40)], "'c' .* looks like an id"),
    ],
)
def test_text_that_is_not_categories_is_refused_unless_declared(library, values, message):
    frame = pd.DataFrame({"c": values})
    with pytest.raises(ValueError, match=message):
        fr.Ridge().fit(library(frame), np.arange(40))
    assert fr.Ridge().fit(library(frame.astype("category")), np.arange(40)).coef_.size == len(
        set(values)
    )


@every_library
def test_missing_and_unseen_values_name_the_column_the_count_and_the_option(library):
    (frame, y), (holed, _) = flats(), flats(gaps=True)
    for name in "area", "city":
        bad = library(frame.assign(**{name: holed[name]}))
        message = f"{holed[name].isna().sum()} missing .* '{name}'.*impute"
        with pytest.raises(ValueError, match=message):
            fr.Ridge().fit(bad, y)
        with pytest.raises(ValueError, match=message):
            fr.Ridge().fit(frame, y).predict(bad)
    with pytest.raises(ValueError, match="3 row.* 'city'.*Rome.*unseen"):
        fr.Ridge().fit(frame, y).predict(library(frame[:3].assign(city="Rome")))


@every_library
def test_the_encoder_imputes_pools_and_tolerates(library):
    frame, y = flats(gaps=True)
    city = frame.city.replace(["Riga", "Suva"], "z1").fillna("z2")
    by_hand = frame.assign(area=frame.area.fillna(frame.area.mean()), city=city)
    by_hand.insert(1, "gap", frame.area.isna())
    model = fr.Ridge(encoder=LENIENT).fit(library(frame), y)
    assert_same_fit(model, fr.Ridge().fit(dummies(by_hand, False), y))
    new = frame[:1].assign(city="Rome", rooms=np.nan)
    expected = model.predict(new.assign(city="Suva", rooms=frame.rooms.mean()))
    assert_allclose(
        [*model.predict(library(new)), model.predict_one(new.iloc[0].to_dict())], expected[0]
    )


def test_arrays_can_be_imputed_too():
    X, y = make(30, 2)
    X[4, 1] = np.nan
    filled = np.column_stack([np.nan_to_num(X, nan=np.nanmean(X[:, 1])), np.isnan(X[:, 1])])
    assert_allclose(
        fr.Ridge(encoder=LENIENT).fit(X, y).predict(X), fr.Ridge().fit(filled, y).predict(filled)
    )


@pytest.mark.parametrize(
    ("validated", "single", "splitter"),
    [
        (fr.LassoCV(alphas=[0.1], cv=4), fr.Lasso(0.1), KFold(4)),
        (fr.RidgeCV([2], cv=4), fr.Ridge(2), KFold(4)),
        (
            fr.PolynomialRegressionCV([2], cv=4, alpha=0.1),
            fr.PolynomialRegression(alpha=0.1),
            PredefinedSplit(np.arange(120) % 4),
        ),
    ],
)
def test_nothing_is_learnt_from_held_out_rows(validated, single, splitter):
    frame, y = flats(gaps=True)
    single.set_params(encoder=LENIENT)
    errors = [
        np.mean((single.fit(frame.iloc[i], y[i]).predict(frame.iloc[k]) - y[k]) ** 2)
        for i, k in splitter.split(y)
    ]
    assert_allclose(
        validated.set_params(encoder=LENIENT).fit(frame, y).mse_path_.mean(), np.mean(errors)
    )


def test_leave_one_out_learns_the_encoding_once():
    frame, y = flats(gaps=True)
    model = fr.RidgeCV([2], encoder=fr.Encoder(missing="impute")).fit(frame, y)
    encoded = pd.get_dummies(frame.fillna(frame.mean(numeric_only=True)), dummy_na=True)
    gaps = frame.select_dtypes("number").isna().add_suffix(" missing")
    encoded = pd.concat([encoded, gaps], axis=1).to_numpy(float)
    errors = [
        (fr.Ridge(2).fit(encoded[i], y[i]).predict(encoded[k]) - y[k]) ** 2
        for i, k in LeaveOneOut().split(y)
    ]
    assert_allclose(model.mse_path_, np.mean(errors))


def test_penalty_factors_and_bounds_can_name_columns():
    frame, y = flats()
    model = fr.Lasso(1e3, penalty_factor={"city": 0}, bounds={"rooms": (1, None)}).fit(frame, y)
    assert_array_equal(model.coef_[[0, 6, 7, 8]], [0, 1, 0, 0])
    assert np.count_nonzero(model.coef_[1:6]) >= 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"area": 1, "rooms": 1, "lift": "no"}, "lacks the column 'city'"),
        ({"area": "1", "city": "Oslo", "rooms": 1, "lift": "no"}, "'area' held number"),
        ({"area": None, "city": "Oslo", "rooms": 1, "lift": "no"}, "missing .* 'area'"),
        ({"area": np.inf, "city": "Oslo", "rooms": 1, "lift": "no"}, "infinity .* 'area'"),
        ({"area": 1, "city": "Rome", "rooms": 1, "lift": "no"}, "Rome"),
    ],
)
def test_predict_one_names_what_is_wrong(row, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.Ridge().fit(*flats()).predict_one(row)


def test_years_as_column_names_are_names():
    X, y = make(20, 2)
    model = fr.Ridge().fit(frame := pd.DataFrame(X, columns=[2019, 2020]), y)
    assert_allclose(model.predict_one(frame.iloc[0].to_dict()), model.predict(X)[0])
    with pytest.raises(ValueError, match="lacks the column.*2019"):
        model.predict(frame.set_axis([2020, 2021], axis=1))


def test_less_common_column_types_are_read():
    levels = pl.DataFrame({"c": ["a", "b", None, "b"]}, schema={"c": pl.Categorical}).to_arrow()
    for X in levels, levels.to_pandas(types_mapper=pd.ArrowDtype):
        assert_allclose(
            fr.LinearRegression(encoder=fr.Encoder(missing="impute")).fit(X, [1, 2, 5, 2]).coef_,
            [1, 4],
        )
    days = pd.DataFrame({"d": pd.period_range("1970-01-01", periods=3)})
    dates = pa.table({"d": pa.array([0, 86_400_000, 172_800_000], pa.date64())})
    for X in days, dates, pl.DataFrame({"d": [0, 1, 2]}, schema={"d": pl.Int128}):
        assert_allclose(fr.LinearRegression().fit(X, [1, 3, 5]).coef_, 2)
    with pytest.raises(TypeError, match="held date .* duration"):
        fr.Ridge().fit(days, [1, 3, 5]).predict(pd.DataFrame({"d": pd.to_timedelta([1], "D")}))


@pytest.mark.parametrize("read", [pq.read_table, pl.read_parquet])
def test_an_unnamed_stored_index_is_neither_feature_nor_target(read, tmp_path):
    frame, y = flats()
    table = frame.assign(y=y).sample(frac=1, random_state=0)
    X, y = table[list(frame)], table.y.to_numpy()
    for name, part in {"all": table, "X": X, "y": table[["y"]]}.items():
        part.to_parquet(tmp_path / name)
    stored, expected = read(tmp_path / "X"), fr.Ridge().fit(X, y)
    batches = pq.ParquetFile(tmp_path / "all").iter_batches(50)
    assert_same_fit(fr.Ridge().fit_batches(batches, target="y"), expected)
    assert_same_fit(fr.Ridge().fit(stored, y), expected)
    assert fr.Ridge().fit(X, read(tmp_path / "y")).predict(X).shape == (120, 1)
    assert list(fr.GroupedRegressor(by="lift").fit(stored, y).feature_names_in_) == list(X)


@pytest.mark.parametrize("encoder", [None, LENIENT])
def test_a_stored_index_takes_no_position(encoder):
    X, y = make(4, 2)
    table = pa.Table.from_pandas(pd.DataFrame(X, [3, 0, 7, 1], ["a", "b"]))
    model = fr.Ridge(encoder=encoder).fit(X, y)
    assert_allclose(model.predict(table), model.predict(X))


def test_a_named_stored_index_is_a_column():
    frame, y = flats()
    model = fr.Ridge().fit(pa.Table.from_pandas(frame.set_index("area")), y)
    assert list(model.feature_names_in_) == ["city", "rooms", "lift", "area"]


@pytest.mark.parametrize("high", ["a", "z"])
@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(positive=True),
        fr.Ridge(0, positive=True),
        fr.Ridge(0, bounds=(-6, 6)),
        fr.Lasso(0, positive=True),
        fr.ElasticNet(0, bounds={"c": (None, 0)}),
    ],
    ids=repr,
)
def test_a_bounded_fit_keeps_every_level_however_it_is_spelt(model, high):
    X, y = pd.DataFrame({"c": [high, "b"] * 10}), np.array([10.0, 0.0] * 10)
    assert_allclose(model.fit(X, y).predict(X), y, atol=1e-9)
    assert model.coef_.shape == (2,)
    assert_allclose(model.fit_batches([(X[:7], y[:7]), (X[7:], y[7:])]).predict(X), y, atol=1e-9)


@pytest.mark.parametrize("names", ["abc", "cab", "bca"])
@pytest.mark.parametrize(
    ("model", "coef"),
    [
        (fr.LinearRegression(positive=True), [0, 3, 9]),
        (fr.Ridge(0, bounds=(-6, 6)), [-4, -1, 5]),
        (fr.Lasso(0, bounds=(None, 1)), [-8, -5, 1]),
    ],
    ids=repr,
)
def test_bounded_levels_take_the_coefficients_of_least_norm(model, coef, names):
    model.fit(pd.DataFrame({"c": list(names) * 4}), [1, 4, 10] * 4)
    assert_allclose(model.coef_, np.array(coef)[np.argsort(list(names))], atol=1e-9)
    assert_allclose(model.intercept_, 1 - coef[0])


HOURS = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=48, freq="h")})
TOKYO = pd.DataFrame({"t": HOURS.t.dt.tz_localize("Asia/Tokyo")})


@pytest.mark.parametrize("library", [*LIBRARIES.values(), lambda frame: frame.astype(object)])
@pytest.mark.parametrize("encoder", [None, LENIENT])
@pytest.mark.parametrize(("seen", "other"), [(HOURS, TOKYO), (TOKYO, HOURS)])
def test_timestamps_with_and_without_a_zone_do_not_mix(seen, other, encoder, library, tmp_path):
    y = np.arange(48.0)
    model = fr.LinearRegression(encoder=encoder).fit(library(seen), y)
    model.save(tmp_path / "m")
    for mix in (
        lambda: model.predict(library(other)),
        lambda: model.predict_one({"t": other.t[0]}),
        lambda: model.partial_fit(library(other), y),
        lambda: model.fit_batches([(library(seen), y), (library(other), y)]),
        lambda: model.fit(pd.concat([seen, other]), [*y, *y]),
        lambda: fr.load(tmp_path / "m").predict(library(other)),
    ):
        with pytest.raises(ValueError, match="time zone"):
            mix()
    assert_allclose(model.predict(library(seen)), y, atol=1e-6)


def test_another_zone_and_missing_timestamps_are_no_mix():
    model = fr.LinearRegression(encoder=LENIENT).fit(TOKYO, np.arange(48.0))
    assert_allclose(model.predict(pd.DataFrame({"t": TOKYO.t.dt.tz_convert("UTC")}))[5], 5)
    assert_allclose(model.predict(pd.DataFrame({"t": [pd.NaT]})), 23.5)
