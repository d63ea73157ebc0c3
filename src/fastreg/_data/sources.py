"""Lazy tables as streams of batches."""

from collections.abc import Callable, Collection, Iterable
from os import PathLike
from typing import Any

from fastreg._data.containers import is_dask, is_frame

_BATCH_ROWS = 2**18


def as_batches(source: Any, wanted: Callable[[tuple[str, ...]], Collection[str]]) -> Iterable[Any]:
    """Return the batches of a lazy table, or an iterable as it is.

    `wanted` picks from a table's columns those that are to be read.
    """
    library = type(source).__module__.partition(".")[0].lstrip("_")
    if is_dask(source):
        raise TypeError("Pass a Dask collection to fit, which reads its blocks in parallel.")
    if isinstance(source, str | PathLike):
        raise TypeError(
            "fit_batches takes a table, not a path. Open it with polars.scan_parquet, "
            "duckdb.read_parquet or pyarrow.dataset.dataset."
        )
    if library == "duckdb" and hasattr(source, "cursor"):
        raise TypeError("Pass a DuckDB relation, which sql(query) returns and execute does not.")
    if library == "pyarrow" and hasattr(source, "iter_batches"):  # a Parquet file
        return source.iter_batches(columns=_chosen(source.schema_arrow.names, wanted))  # type: ignore[no-any-return]
    if library == "pyarrow" and hasattr(source, "scanner"):  # a dataset
        return source.to_batches(columns=_chosen(source.schema.names, wanted))  # type: ignore[no-any-return]
    if library == "duckdb":
        names = (name.replace('"', '""') for name in _chosen(source.columns, wanted))
        source = source.project(", ".join(f'"{name}"' for name in names))
    elif hasattr(source, "collect_batches"):
        import narwhals

        table = narwhals.from_native(source)
        source = table.select(_chosen(table.collect_schema().names(), wanted)).to_native()
        return source.collect_batches(chunk_size=_BATCH_ROWS)  # type: ignore[no-any-return]
    elif library == "pyarrow" and hasattr(source, "to_batches"):  # a table or a scanner
        return source.to_batches()  # type: ignore[no-any-return]
    elif is_frame(source):
        return [source]
    if hasattr(source, "__arrow_c_stream__"):
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(source)  # type: ignore[no-any-return]
    return source  # type: ignore[no-any-return]


def _chosen(names: list[str], wanted: Callable[[tuple[str, ...]], Collection[str]]) -> list[str]:
    kept = wanted(tuple(names))
    if not {*kept} <= {*names}:  # so that the error can suggest any of the table's columns
        return names
    return [name for name in names if name in kept]
