"""Streams from tables that are read on demand."""

import duckdb
import numpy as np
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.tables import flats

SOURCES = {
    "polars": pl.scan_parquet,
    "duckdb": lambda path: duckdb.read_parquet(str(path)),
    "dataset": pyarrow.dataset.dataset,
    "scanner": lambda path: pyarrow.dataset.dataset(path).scanner(batch_size=64),
    "reader": lambda path: pyarrow.dataset.dataset(path).scanner().to_reader(),
    "table": lambda path: pyarrow.dataset.dataset(path).to_table(),
    "file": pyarrow.parquet.ParquetFile,
    "frame": pl.read_parquet,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("options", [{}, {"formula": 'y ~ log(area) + `a "b"`'}])
def test_a_lazy_table_gives_the_fit_in_memory(source, options, tmp_path, capsys):
    frame, y = flats(500)
    frame, weights = frame.rename(columns={"city": 'a "b"'}), 1.0 + np.arange(500) % 3
    frame.assign(y=y, w=weights).to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    model = fr.Ridge(**options).fit_batches(
        SOURCES[source](tmp_path / "rows.parquet"), None if options else "y", "w", verbose=True
    )
    assert_allclose(model.predict(frame), fr.Ridge(**options).fit(frame, y, weights).predict(frame))
    assert "500 rows" in capsys.readouterr().err


@pytest.mark.parametrize("source", SOURCES)
def test_a_misspelt_column_gets_a_suggestion_from_the_whole_table(source, tmp_path):
    frame, y = flats(50)
    frame.assign(y=y).to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="Did you mean 'area'"):
        fr.Ridge(formula="y ~ areas").fit_batches(SOURCES[source](path))


def test_a_path_or_a_connection_is_refused_with_what_to_pass(tmp_path):
    for path in "rows.parquet", tmp_path:
        with pytest.raises(TypeError, match="not a path"):
            fr.Ridge().fit_batches(path, "y")
    with duckdb.connect() as connection, pytest.raises(TypeError, match="DuckDB relation"):
        fr.Ridge().fit_batches(connection.execute("SELECT 1 AS x, 2 AS y"), "y")
