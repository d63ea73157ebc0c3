"""Text and containers in the forms that readers, writers and people leave them."""

import io
from decimal import Decimal

import dask.array
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.oracles import make

LENIENT = fr.Encoder(missing="impute", unseen="ignore")
MOMENTS = pd.date_range("2021-03-01", periods=8, freq="2203h")


def table(levels, n=80):
    X, y = make(n, 1)
    return pd.DataFrame({"x": X[:, 0], "g": np.resize(list(levels), n)}), y


@pytest.mark.parametrize(
    "form",
    [
        *["%m/%d", "%d%b%Y:%H:%M:%S", "%Y%m%d %H:%M", "%d %B %Y %I %p", "%H:%M %d/%m/%Y"],
        *["%Y_%m_%d", "%Y-W%V", "%YM%m", "%Y年%m月", "%YQ1", "%B %Y", "%b %d, %Y"],
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dates_as_text_are_refused(form, method):
    with pytest.raises(ValueError, match="dates as text"):
        getattr(fr.Ridge(), method)(*table(MOMENTS.strftime(form), 16))


@pytest.mark.parametrize("word", ["Market", "Decile", "Junior", "Novice", "Marker", "Sepal"])
def test_words_that_begin_as_months_do_are_levels(word):
    assert len(fr.Ridge().fit(*table(f"{word} {k}" for k in range(10, 15))).coef_) == 6


@pytest.mark.parametrize("level", ["", " ", "NA", "null"])
def test_a_level_that_may_be_a_gap_gets_a_warning(level):
    frame, y = table(["a", "b", level])
    with pytest.warns(UserWarning, match="count as a level"):
        model = fr.Ridge().fit(frame, y)
    assert_allclose(model.coef_, fr.Ridge().fit(frame.astype({"g": "category"}), y).coef_)


def test_levels_that_changed_type_are_refused():
    frame, y = table([1, 2, 3])
    model = fr.Ridge(encoder=LENIENT).fit(frame.astype({"g": "category"}), y)
    with pytest.raises(TypeError, match="training had as a number"):
        model.predict(frame.astype({"g": str}))
    with pytest.raises(TypeError, match="training had as a number"):
        model.predict_one({"x": 1.0, "g": "2"})


def test_every_way_to_predict_warns_of_a_misspelt_level():
    frame, y = table(["north", "south"])
    with pytest.warns(UserWarning, match="differ only in case"):
        fr.Ridge(encoder=LENIENT).fit(frame, y).predict_one({"x": 1.0, "g": "North"})
    with pytest.warns(UserWarning, match="differ only in case"):
        fr.GroupedRegressor(fr.Ridge(), by="g").fit(frame, y).predict(frame.assign(g="North"))


def test_bins_have_one_name_in_pandas_and_arrow():
    frame, y = table("a")
    frame["g"] = pd.cut(frame["x"], [-9, 0, 1, 9])
    model = fr.Ridge().fit(frame, y)
    assert_allclose(model.predict(pa.Table.from_pandas(frame)), model.predict(frame))


@pytest.mark.parametrize(
    "keys",
    [
        MOMENTS.strftime("%Y-%m-%d %I:%M %p"),
        [f"Q{1 + k % 4} {1950 + k // 4}" for k in range(8)],
        [f"Week {k}" for k in range(5, 13)],
        pl.Series(list(MOMENTS.strftime("%d/%m/%Y")), dtype=pl.Categorical),
    ],
)
def test_an_order_whose_text_sorts_otherwise_is_refused(keys):
    X, y = make(8, 1)
    with pytest.raises(ValueError, match="sort by spelling"):
        fr.LinearRegression().fit(X, y).summary(X, y, cov="HAC", order=keys)


@pytest.mark.parametrize(
    "form",
    [
        lambda keys: pd.Series([Decimal(int(k)) for k in keys]),
        lambda keys: [f"{2000 + k // 4}Q{1 + k % 4}" for k in keys],
        lambda keys: [f"Week {k:02}" for k in keys],
        lambda keys: pd.MultiIndex.from_arrays([keys // 10, keys % 10]),
    ],
)
def test_other_orders_sort_as_their_numbers_do(form, rng):
    (X, y), keys = make(40, 2), rng.permutation(40)
    model = fr.LinearRegression().fit(X, y)
    found, expected = (model.summary(X, y, cov="HAC", order=k) for k in (form(keys), keys))
    assert_allclose(found.stderr, expected.stderr)


def test_a_polars_series_of_arrays_is_several_targets():
    X, _ = make(30, 3)
    assert_allclose(
        fr.LinearRegression().fit(X, pl.Series(X[:, :2])).coef_, np.eye(2, 3), atol=1e-12
    )


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_separator_at_the_end_of_each_line_is_named(read):
    frame = read(io.BytesIO(b"a,b,\n1,2,\n3,5,\n4,4,\n"))
    with pytest.raises(ValueError, match="separator at the end"):
        fr.Ridge(encoder=LENIENT).fit(frame, [1, 2, 3])


def test_a_dask_error_says_how_it_counts_rows():
    X, y = make(40, 2)
    X[25, 1] = np.nan
    with pytest.raises(ValueError, match=r"from its start.*row 5"):
        fr.Ridge().fit(dask.array.from_array(X, 20), y)


def test_a_model_matrix_of_a_polars_frame_keeps_its_names():
    frame, y = table("ab")
    matrix = formulaic.model_matrix("0 + x + g", pl.from_pandas(frame))
    assert list(fr.Ridge().fit(matrix, y).feature_names_in_) == list(matrix.model_spec.column_names)
