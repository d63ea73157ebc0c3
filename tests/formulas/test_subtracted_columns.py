import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

SOURCES = {
    "Polars": lambda table: pl.from_pandas(table).lazy(),
    "DuckDB": duckdb.from_df,
    "frames": lambda table: [table[:20], table[20:]],
}


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.uniform(1, 2, (50, 5)), columns=["a", "b", "id", "w", "y"])


def slopes(table, weights):
    rows = np.column_stack([table.a, table.b, np.ones(len(table)), table.y])
    rows *= np.sqrt(np.asarray(weights))[:, None]
    return np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0][:2]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize(
    ("formula", "target"), [("y ~ . - id", None), ("y ~ . - id - w", None), ("~ . - id - y", "y")]
)
def test_a_stream_may_take_columns_from_the_dot(formula, target, source, table):
    model = fr.LinearRegression(formula=formula).fit_batches(source(table), target, "w")
    assert_allclose(model.coef_, slopes(table, table.w))


def test_a_dask_frame_may_take_columns_from_the_dot(table):
    model = fr.LinearRegression(formula="y ~ . - id - w").fit(dask.dataframe.from_pandas(table, 2))
    assert_allclose(model.coef_, slopes(table, np.ones(50)))


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_stream_refuses_a_misspelt_one(source, table):
    with pytest.raises(ValueError, match=r"'ID', which is no column.*'id'"):
        fr.LinearRegression(formula="y ~ . - ID").fit_batches(source(table))
