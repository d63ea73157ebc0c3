"""pandas frames are read block by block, in whatever order their history left the blocks."""

import copy
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg._runtime.backend import kernels

TYPES = ["f8", "i8", "f8", "i8", "f4", "i2", "u1", "?", "i8", "f8", "i4"]
HISTORIES = {
    "as built": lambda frame: frame,
    "consolidated": lambda frame: frame.copy(),
    "reversed": lambda frame: frame.copy().iloc[:, ::-1],
    "shuffled": lambda frame: frame.copy().sample(frac=1, axis=1, random_state=0),
    "overwritten": lambda frame: frame.copy().assign(x0=frame.x0 + 1, x2=frame.x2 * 2),
    "every other row": lambda frame: frame.copy().iloc[::2],
}


def numbers(n, types):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.integers(0, 5, n).astype(dtype) for j, dtype in enumerate(types)}
    return pd.DataFrame(columns, copy=False)


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize("n", [301, 20_003])
@pytest.mark.parametrize("types", [["f8"] * 5, ["i8"] * 11, ["f4"] * 9, TYPES[:4], TYPES])
@pytest.mark.parametrize("has_text", [False, True])
def test_each_coefficient_belongs_to_its_column(history, n, types, has_text):
    frame = HISTORIES[history](numbers(n, types))
    rng = np.random.default_rng(1)
    y, plain = rng.standard_normal(len(frame)), frame.to_numpy(float)
    if has_text:
        frame = frame.assign(text=pd.Series(rng.choice(["a", "b"], len(y)), frame.index, object))
        plain = np.c_[plain, frame.text == "b"]
    model = fr.LinearRegression().fit(frame, y)
    expected = np.linalg.lstsq(np.c_[plain, np.ones(len(y))], y)[0]
    assert list(model.feature_names_in_) == list(frame.columns)
    assert_allclose(model.coef_, expected[:-1], atol=1e-12)
    assert_allclose(
        model.predict(frame.iloc[:, ::-1]), plain @ expected[:-1] + expected[-1], atol=1e-12
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_of_plain_numbers_keeps_its_names_when_copied(duplicate):
    frame = numbers(30, TYPES[:4])
    model = duplicate(fr.Ridge().fit(frame, np.arange(30.0)))
    assert model.get_feature_names_out() == list(frame.columns)
    assert_allclose(model.predict_one(frame.iloc[3].to_dict()), model.predict(frame)[3])


@pytest.mark.parametrize("n_levels", [1, 127, 128, 129, 2**15, 2**15 + 1])
def test_codes_widen_with_the_levels(n_levels):
    text = np.array([*(f"v{k}" for k in range(n_levels)), None, "v0"], dtype=object)
    codes, levels = kernels.encode_text(text, pd.isna)
    assert_array_equal(codes, [*range(n_levels), -1, 0])
    assert levels == text[:n_levels].tolist()


@given(st.lists(st.one_of(st.text(max_size=2), st.sampled_from([None, np.nan, pd.NA]))))
def test_codes_give_back_the_text(values):
    codes, levels = kernels.encode_text(np.array(values, dtype=object)[::-1], pd.isna)
    assert len(set(levels)) == len(levels)
    assert [levels[k] if k >= 0 else None for k in codes[::-1]] == [
        x if isinstance(x, str) else None for x in values
    ]


@pytest.mark.parametrize("cell", [1.5, np.zeros(2), [1]])
def test_other_objects_among_text_are_refused(cell):
    frame = pd.DataFrame({"x": pd.Series(["a", "b", cell, "a"], dtype=object)})
    with pytest.raises(TypeError, match="Column 'x' holds"):
        fr.Ridge().fit(frame, np.arange(4.0))


@pytest.mark.parametrize("native", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_narwhals_is_read_as_the_one_that_it_wraps(native):
    frame = nw.from_native(native({"x": [0.0, 1, 2, 4], "text": ["a", "b", "a", "b"]}))
    y = np.array([1.0, 6, 5, 12])
    model = fr.LinearRegression().fit(frame, y)
    assert_allclose(model.coef_, [2, 3])
    assert_allclose(model.predict(frame), y)
    assert_allclose(fr.LinearRegression(formula="x + text").fit(frame, y).coef_, [2, 3])


def test_a_frame_of_narwhals_keeps_the_index_of_pandas():
    table = pd.DataFrame({"x": [0.0, 1, 2, 4]}, index=[3, 1, 2, 0])
    frame, y = nw.from_native(table), 2 * table.x
    assert fr.LinearRegression().fit(frame, y).contributions(frame).index.equals(table.index)
    with pytest.raises(ValueError, match="different order"):
        fr.LinearRegression().fit(frame, y.sort_index())
