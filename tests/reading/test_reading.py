"""Tables as people really hold them give the clean result, or a message that names the cause."""

import datetime
import decimal
import io

import dask
import dask.array as da
import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastreg as fr
from fastreg.model_selection import cross_validate, train_test_split
from tests.oracles import assert_same_fit, make
from tests.tables import LIBRARIES, flats

every_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
IMPUTING = fr.Encoder(missing="impute", unseen="ignore")
X3 = [[1.0], [2], [4]]
GAPS = [
    pa.array([None, 1, 2]).dictionary_encode(),
    pa.chunked_array([pa.array([None, 1, 2]).dictionary_encode()]),
    pa.table({"y": pa.array([None, 1, 2]).dictionary_encode()}),
    pd.Categorical([None, 1, 2]),
    pd.Series([None, 1, 2], dtype="category").to_frame("y"),
    pd.Series([None, 1, 2], dtype="Int64"),
    pl.Series([None, True, False]),
]


@pytest.mark.parametrize("values", GAPS, ids=range(len(GAPS)))
def test_a_gap_in_y_or_the_weights_is_named(values):
    for call in (
        lambda: fr.LinearRegression().fit(X3, values),
        lambda: fr.LinearRegression().fit(X3, [1, 2, 3], values),
        lambda: fr.DecisionTreeRegressor().fit(X3, values),
        lambda: fr.Moments().update(X3, values),
        lambda: fr.metrics.r2_score(values, [1, 2, 3]),
    ):
        with pytest.raises(ValueError, match="NaN at row 0"):
            call()


@every_library
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.to_timedelta([1, 2, 3], "D"), "duration"),
        (pd.date_range("2024", periods=3), "date"),
        (["1", "#DIV/0!", "2"], "#DIV/0!"),
    ],
)
def test_the_type_of_a_y_that_is_not_numbers_is_named(library, values, message):
    frame = library(pd.DataFrame({"a": [1, 2, 3], "b": values}))
    for arguments in [frame], [frame["b"]], [[1, 2, 3], frame["b"]]:
        with pytest.raises((TypeError, ValueError), match=message):
            fr.Ridge().fit(X3, *arguments)


@pytest.mark.parametrize(
    "y",
    [
        pa.array([3, 5, 9]).dictionary_encode(),
        pd.Series([3, 5, 9], dtype=pd.CategoricalDtype([9, 3, 5])),
        pl.Series([3, 5, 9], dtype=pl.Int128),
        pl.DataFrame({"y": [3, 5, 9]}, schema={"y": pl.Int128}),
        pa.array(map(decimal.Decimal, "359")),
        xarray.DataArray([3, 5, 9]),
        pd.Index([3, 5, 9]),
    ],
    ids=range(7),
)
def test_y_and_weights_are_numbers_in_any_type(y):
    assert_allclose(np.ravel(fr.LinearRegression().fit(X3, y, y).predict([[10]])), 21)


def test_a_missing_y_of_weight_zero_is_an_absent_row():
    (X, y), kept = make(60, 2), np.arange(60) % 4 > 0
    holed = np.where(kept, y, np.nan)
    for model in (
        fr.LinearRegression(),
        fr.Lasso(0.1),
        fr.RidgeCV([1]),
        fr.GradientDescentRegressor(),
    ):
        assert_same_fit(clone(model).fit(X, holed, kept), model.fit(X[kept], y[kept]))
    model = fr.LinearRegression().fit_batches([(X, holed, kept)])
    assert_allclose(model.score(X, holed, kept), model.score(X[kept], y[kept]))
    assert_allclose(
        model.summary(X, holed, kept, cov="HC3").stderr,
        model.summary(X[kept], y[kept], cov="HC3").stderr,
    )
    assert_array_equal(np.isnan(fr.diagnose(model, X, holed, kept).residuals), ~kept)
    assert fr.metrics.max_error([np.nan, 1], [7, 3], sample_weight=[0, 1]) == 2
    assert cross_validate(fr.DecisionTreeRegressor(), X, holed, sample_weight=kept)[
        "test_score"
    ].size


@pytest.mark.parametrize("n_gaps", [99, 100, 5000])
@pytest.mark.parametrize("new", [decimal.Decimal, lambda k: datetime.date(1970, 1, 1 + k), float])
def test_objects_are_read_by_all_their_values(n_gaps, new):
    frame = pd.DataFrame({"a": np.array([None] * n_gaps + [new(k) for k in range(9)], object)})
    model = fr.LinearRegression(encoder=IMPUTING).fit(frame, [0] * n_gaps + list(range(0, 18, 2)))
    assert_allclose(model.coef_, [2, -8])


def test_objects_that_turn_from_text_to_numbers_are_refused():
    with pytest.raises(TypeError, match="'a' and 7"):
        fr.Ridge().fit(pd.DataFrame({"c": ["a"] * 100 + [7]}), np.arange(101))


def test_date_objects_on_dask_are_dates_unless_dask_made_them_text():
    days = [None] * 100 + [datetime.date(1970, 1, 1 + k % 9) for k in range(100)]
    frame = pd.DataFrame({"d": days, "y": [0] * 100 + [k % 9 for k in range(100)]})
    model = fr.LinearRegression(encoder=IMPUTING)
    with dask.config.set({"dataframe.convert-string": False, "scheduler": "sync"}):
        lazy = dd.from_pandas(frame, 4)
        assert_allclose(model.fit(lazy[["d"]], lazy.y).coef_[0], 1)
    lazy = dd.from_pandas(frame, 4)
    with dask.config.set(scheduler="sync"), pytest.raises(ValueError, match="Dask turns date"):
        model.fit(lazy[["d"]], lazy.y)


class Subclass(pd.DataFrame):
    pass


class Proxy:
    def __init__(self, frame):
        self._frame = frame

    def __getattr__(self, name):
        return getattr(self._frame, name)


@pytest.mark.parametrize(
    "wrap", [Subclass, Proxy, lambda f: formulaic.model_matrix("0 + " + " + ".join(f), f)]
)
def test_a_subclass_or_proxy_of_a_frame_is_matched_by_name(wrap):
    X, y = make(30, 2)
    frame, Y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame({"u": y, "v": X[:, 0]})
    model = fr.LinearRegression().fit(wrap(frame), wrap(Y))
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_allclose(model.predict(wrap(frame[["b", "a"]])), model.predict(X))
    assert_allclose(model.score(frame, wrap(Y[["v", "u"]])), model.score(X, Y.to_numpy()))
    with pytest.raises(ValueError, match="different order"):
        model.fit(wrap(frame), Y[::-1])


ARMS = ["placebo", "low", "high"]
DOSES = ["high", "low", "placebo", "low"] * 5
EFFECTS = [{"placebo": 1, "low": 3, "high": 8}[dose] for dose in DOSES]
DECLARED = [
    pd.Series(pd.Categorical(DOSES, ARMS)),
    pd.Series(pd.Categorical(DOSES, ["unused", *ARMS], ordered=True)),
    pl.Series(DOSES, dtype=pl.Enum(ARMS)),
    pa.array(pd.Categorical(DOSES, ARMS, ordered=True)),
]


def as_frame(series):
    return pa.table({"arm": series}) if isinstance(series, pa.Array) else series.to_frame("arm")


@pytest.mark.parametrize("series", DECLARED, ids=range(len(DECLARED)))
def test_levels_keep_their_declared_order(series, tmp_path, rng):
    frame, y = as_frame(series), np.array(EFFECTS)
    fr.LinearRegression().fit(frame, y).save(tmp_path / "m")
    for model in (
        fr.load(tmp_path / "m"),
        fr.LinearRegression().fit_batches([(frame[k : k + 1], y[k : k + 1]) for k in range(20)]),
        fr.LinearRegression().fit(frame[:2], y[:2]).partial_fit(frame[2:], y[2:]),
    ):
        assert model.coef_table().terms == ["intercept", *(f"arm={arm}" for arm in ARMS)]
        assert_allclose([model.intercept_, *model.coef_], [1, 2, 7])
    X, y = make(20, 1)
    ordered, ranked = (
        fr.diagnose(fr.Ridge().fit(X, y), X, y, order=order)["Durbin-Watson"]
        for order in (series, EFFECTS)
    )
    assert ordered == ranked


@pytest.mark.parametrize("library", [LIBRARIES["pandas"], LIBRARIES["arrow"]])
def test_bins_keep_their_order(library):
    ages = np.array([3, 7, 50, 150] * 2)
    frame = library(pd.DataFrame({"age": pd.cut(ages, [0, 5, 10, 100, 200])}))
    assert_allclose(fr.LinearRegression().fit(frame, ages).coef_, [4, 47, 147])


def test_batches_that_disagree_about_the_order_are_sorted():
    batches = [
        (pd.DataFrame({"c": pd.Categorical(list(order), list(order))}), list(map(ord, order)))
        for order in ("cab", "bac")
    ]
    for some in batches, batches[::-1]:
        assert_allclose(fr.LinearRegression().fit_batches(some).coef_, [1, 2])


@every_library
@pytest.mark.parametrize(
    "spelling",
    [
        *[
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d-%b-%Y",
            "%d-%b-%y",
            "%Y-%m",
        ],
        *["%b %d, %Y", "%d %B %Y", "%A, %B %d, %Y", "%B %Y", "%b-%y", "%d%b%Y", "%Y%m%dT%H%M%S"],
        *[
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%SZ",
            "%m/%d/%Y %I:%M %p",
            "%Y年%m月%d日",
            "%d-%m-%Y",
        ],
    ],
)
def test_dates_left_as_text_are_refused_unless_categorical(library, spelling):
    days = pd.date_range("2024-01-03", periods=6, freq="35D").repeat(10)
    frame = pd.DataFrame({"day": [day.strftime(spelling) for day in days]})
    with pytest.raises(ValueError, match="'day' .* dates as text.*trend.*categorical"):
        fr.Ridge().fit(library(frame), np.arange(60))
    with pytest.raises(ValueError, match="dates as text"):
        fr.Ridge().fit_batches([(library(frame), np.arange(60))])
    assert fr.Ridge().fit(library(frame.astype("category")), np.arange(60)).coef_.size == 6


@pytest.mark.parametrize(
    "levels",
    [
        ["Jan", "Feb", "May"],
        ["18-24", "25-34", "65+"],
        ["market 1", "market 2", "decile 10", "Mars 12"],
        ["1st", "2nd", "3rd"],
        ["A1", "B2", "none"],
        ["2019-20", "2020-21"],
        ["none"] * 4 + ["one", "2", "many"],
    ],
)
def test_labels_with_digits_are_levels(levels):
    frame = pd.DataFrame({"c": levels * 5})
    assert fr.Ridge().fit(frame, np.arange(len(frame))).coef_.size == len(set(levels))


def test_an_order_that_would_sort_by_spelling_is_refused():
    X, y = make(12, 1)
    days, model = pd.date_range("2023-12-25", periods=12), fr.LinearRegression().fit(X, y)
    for text in days.strftime("%d/%m/%Y"), list(map(str, range(12))):
        with pytest.raises(ValueError, match="sort by spelling"):
            model.summary(X, y, cov="HAC", order=text)
    by_text, plain = (model.summary(X, y, cov="HAC", order=o) for o in (days.astype(str), None))
    assert_allclose(by_text.stderr, plain.stderr)


@every_library
@pytest.mark.parametrize(
    ("cell", "count"), [("-", 55), ("NA", 55), ("k.A.", 55), ("?", 98), ("#DIV/0!", 1)]
)
def test_numbers_left_as_text_are_refused_showing_the_bad_cell(library, cell, count):
    numbers = pd.DataFrame({"x": np.arange(100) / 2})
    frame = library(pd.DataFrame({"x": [*numbers.x.astype(str)[count:], *[cell] * count]}))
    for call in (
        lambda: fr.Ridge().fit(frame, numbers.x),
        lambda: fr.Ridge().fit(numbers, numbers.x).predict(frame),
        lambda: fr.Ridge().fit_batches([(library(numbers), numbers.x), (frame, numbers.x)]),
    ):
        with pytest.raises((ValueError, TypeError)) as error:
            call()
        assert repr(cell) in str(error.value)


@every_library
@pytest.mark.parametrize(
    "pair",
    [("Bern", "bern"), ("Bern", "Bern "), ("Z\u00fcrich", "Zu\u0308rich"), ("a b", "a\xa0b")],
)
def test_levels_that_differ_only_in_spelling_get_a_warning_unless_categorical(library, pair):
    frame, y = pd.DataFrame({"c": [*pair, "Oslo"] * 4, "x": range(12)}), np.arange(12)
    lenient = fr.Ridge(encoder=IMPUTING).fit(frame[frame.c != pair[1]], np.arange(8))
    for call in (
        lambda: fr.Ridge().fit(library(frame), y),
        lambda: fr.Ridge().fit_batches([(library(frame), y)]),
        lambda: fr.GroupedRegressor(by="c").fit(library(frame), y),
        lambda: lenient.predict(library(frame)),
    ):
        with pytest.warns(UserWarning, match="differ only in") as caught:
            call()
        assert all(repr(level) in str(caught[0].message) for level in pair)
    assert fr.Ridge().fit(library(frame.astype({"c": "category"})), y).coef_.size == 4


def slope(X, y=(1, 3, 5)):
    return fr.LinearRegression().fit(X, list(y)).coef_


@pytest.mark.parametrize(
    "dtype", [pa.decimal32(5, 2), pa.decimal64(9, 2), pa.decimal128(9, 2), pa.decimal256(50, 2)]
)
def test_arrow_decimals_of_any_width(dtype):
    table = pa.table({"a": pa.array(map(decimal.Decimal, ["0.25", "1.25", "2.25"]), dtype)})
    for X in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        assert_allclose(slope(X), 2)


def test_the_last_date_and_zones_of_dateutil():
    table = pa.table({"d": [datetime.date(9999, 12, day) for day in (29, 30, 31)]})
    zoned = pd.DataFrame({"d": pd.date_range("2024", periods=3, tz=tz.gettz("Europe/Oslo"))})
    for X in table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype), zoned:
        assert_allclose(slope(X), 2)


def test_xarray_on_numpy_and_on_dask():
    X, y = make(40, 2)
    expected = fr.Ridge().fit(X, y)
    for wrap in xarray.DataArray, lambda values: xarray.DataArray(values).chunk(9):
        with dask.config.set(scheduler="sync"):
            model = fr.Ridge().fit(wrap(X), wrap(y))
            assert_allclose(np.asarray(model.predict(wrap(X))), expected.predict(X))
        assert_same_fit(model, expected)


def test_text_held_as_views_can_be_split_and_fitted():
    frame, y = flats()
    table = pa.table({"city": pa.array(list(frame.city), pa.string_view())})
    train, _, column, _, y_train, _ = train_test_split(table, table["city"], y, random_state=0)
    expected, _ = train_test_split(frame[["city"]], random_state=0)
    assert (train.schema, column.to_pylist()) == (table.schema, list(expected.city))
    assert_same_fit(fr.Ridge().fit(train, y_train), fr.Ridge().fit(expected, y_train))


def test_periods_are_their_first_moment_in_a_row_and_through_parquet(tmp_path):
    frame = pd.DataFrame({"month": pd.period_range("1970-01", periods=3, freq="M")})
    frame.to_parquet(tmp_path / "p")
    model = fr.LinearRegression().fit(frame, [0, 31, 59])
    assert_allclose(model.predict_one({"month": pd.Period("1971-01")}), 365)
    for X in pq.read_table(tmp_path / "p"), pl.read_parquet(tmp_path / "p"), frame.astype(object):
        assert_allclose(model.predict(X), [0, 31, 59], atol=1e-12)


@every_library
def test_groups_can_be_a_frame_of_one_column(library):
    frame, y = flats()
    X, groups = frame[["area"]], library(frame[["lift"]])
    assert list(fr.GroupedRegressor().fit(X, y, groups=groups).groups_) == ["no", "yes"]
    model = fr.LinearRegression().fit(X, y)
    ours, expected = (model.summary(X, y, cov="cluster", groups=g) for g in (groups, frame.lift))
    assert_array_equal(ours.stderr, expected.stderr)


def test_each_model_gives_dask_its_own_predictions():
    X, frame = da.from_array(np.array(X3), 2), dd.from_pandas(pd.DataFrame(X3), 2)
    rising, falling = (fr.LinearRegression().fit(X3, sign * np.ravel(X3)) for sign in (1, -1))
    with dask.config.set(scheduler="sync"):
        for predict in (
            lambda model: model.predict(X),
            lambda model: model.predict(frame),
            lambda model: dask.delayed(model.predict, pure=True)(X3),
            lambda model: dask.delayed(lambda m: m.predict(X3), pure=True)(model),
        ):
            assert_allclose(
                dask.compute(predict(rising), predict(falling)), [[1, 2, 4], [-1, -2, -4]]
            )
        assert_allclose(dask.compute([X, rising])[0][1].coef_, 1)


def test_dask_takes_a_scalar_weight_and_arrays_from_one_parquet_frame(tmp_path):
    X, y = make(600, 12)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    with dask.config.set(scheduler="sync"):
        for n_files in 5, 12:
            dd.from_pandas(table, n_files).to_parquet(tmp_path / str(n_files))
            lazy = dd.read_parquet(tmp_path / str(n_files))
            features = lazy.drop(columns="y")
            for pair in (
                (features, lazy.y),
                (features.values, lazy.y.values),
                (features.values, lazy.y),
                (features, y),
                (da.from_array(X, 70), lazy.y),
            ):
                assert_same_fit(fr.Ridge().fit(*pair, 3), fr.Ridge().fit(X, y, 3))


def test_score_refuses_dask_frames_in_different_orders():
    frame, y = flats()
    model, y = fr.Ridge().fit(frame, y), pd.Series(y)
    X, same, other = (dd.from_pandas(v, 4, sort=False) for v in (frame, y, y[::-1]))
    with dask.config.set(scheduler="sync"):
        assert_allclose(model.score(X, same), model.score(frame, y))
        for arguments in [other], [y[::-1]], [same, other]:
            with pytest.raises(ValueError, match="do not pair up"):
                model.score(X, *arguments)


def test_a_polynomial_waits_for_a_second_level():
    model = fr.PolynomialRegression().partial_fit(pd.DataFrame({"c": ["a", "a"]}), [1, 1])
    assert_allclose(model.partial_fit(pd.DataFrame({"c": ["b"]}), [4]).coef_, 3)


def test_no_two_terms_have_one_name(rng):
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["intercept", "c=b", "intercept^2"])
    frame["c"] = ["a", "b"] * 30
    for model in fr.LinearRegression(), fr.PolynomialRegression():
        model.fit(frame, rng.normal(size=60))
        for terms in model.summary().terms, model.coef_table().terms:
            assert terms[:4] == ["(intercept)", "intercept", "c=b", "intercept^2"]
            assert len(set(terms)) == len(terms)


def sales():
    frame, y = flats(90, gaps=True)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(90) % 15, "D")
    return frame.assign(area=(20 * frame.area).round(2), sold=frame.rooms > 3, price=y.round(2))


SAVED = {
    "plain": ({}, None),
    "windows": ({"lineterminator": "\r\n", "encoding": "utf-8-sig"}, None),
    "with the index": ({"index": True}, "no header"),
    "decimal commas": ({"decimal": ","}, "numbers as text"),
    "dashes for gaps": ({"na_rep": "-"}, "'-'"),
    "errors for gaps": ({"na_rep": "#VALUE!"}, "'#VALUE!'"),
    "thousands": ({"float_format": "{:,.2f}".format}, "numbers as text"),
    "money": ({"float_format": "${:.2f}".format}, "numbers as text"),
    "exponents": ({"float_format": "%.10e"}, None),
}


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(("options", "message"), SAVED.values(), ids=SAVED)
def test_a_csv_file_gives_the_same_fit_or_names_the_cause(read, options, message):
    table, model = sales(), fr.LinearRegression(encoder=IMPUTING)
    y, file = table.pop("price"), io.BytesIO()
    table.to_csv(file, **{"index": False} | options)
    X = read(io.BytesIO(file.getvalue()))
    with pytest.raises(ValueError, match=message or "dates as text"):
        model.fit(X, y)
    if not message:
        days = table.day.to_numpy()
        X = X.assign(day=days) if read is pd.read_csv else X.with_columns(day=pl.Series(days))
        assert_same_fit(model.fit(X, y), clone(model).fit(table, y))
