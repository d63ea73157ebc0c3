"""Telling kinds of container apart, and pairing their rows, without importing their libraries."""

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

# `hasattr` of a class, which those of Polars are slow to deny.
type_has: Callable[[Any, str], bool] = lru_cache(1024)(hasattr)


def unwrap(X: Any) -> Any:
    """Return the object behind a proxy, such as formulaic's `ModelMatrix` or narwhals' frame."""
    if type_has(type(X), "to_native"):
        return X.to_native()
    is_known = type_has(type(X), "iloc") or type_has(type(X), "to_physical")
    if is_known or type_has(type(X), "columns"):
        return X
    return X.iloc[:] if hasattr(X, "iloc") else getattr(X, "__wrapped__", X)


def is_frame(X: Any) -> bool:
    """Whether X has named columns."""
    return type_has(type(unwrap(X)), "columns")


def is_pandas(X: Any) -> bool:
    """Whether X is pandas' own frame, rather than an imitation or a proxy."""
    return type_has(type(X), "_iter_column_arrays")


def is_records(X: Any) -> bool:
    """Whether X is a list of dicts, one for each row. An empty list counts as one."""
    return isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping))


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection. An xarray object is one only if it has chunks."""
    is_lazy = type_has(type(X), "__dask_graph__") and getattr(X, "chunks", ()) is not None
    return is_lazy and not type_has(type(X), "data_vars")


def check_in_memory(X: Any) -> None:
    """Refuse a Dask collection, or an xarray Dataset."""
    if type_has(type(X), "data_vars"):
        raise TypeError("X is an xarray Dataset. Pass X.to_dataframe(), or one 2-D DataArray.")
    if is_dask(X):
        raise TypeError("This needs the rows in memory, not a Dask collection. Pass X.compute().")


def as_series(values: Any) -> Any:
    """Return a frame library's vector as a series that `read_column` takes; else None."""
    if type_has(type(values), "to_physical") or type_has(type(values), "dictionary_encode"):
        return None if len(getattr(getattr(values, "dtype", None), "shape", ())) else values
    if type_has(type(values), "to_flat_index"):  # a MultiIndex gives one tuple for each row
        values = values.to_flat_index()
    if hasattr(values, "factorize"):  # a pandas series, index or extension array
        return (
            values
            if type_has(type(values), "iloc")
            else sys.modules["pandas"].Series(unwrap(values))
        )
    return values.to_native() if type_has(type(values), "__narwhals_series__") else None


def _has_index(values: Any) -> bool:
    return type_has(type(unwrap(values)), "iloc") or type_has(type(values), "divisions")


def check_aligned(first: Any, first_name: str, second: Any, second_name: str) -> None:
    """Refuse two pandas or Dask objects whose rows carry the same labels in different orders."""
    if not (_has_index(first) and _has_index(second)):
        return
    ours, theirs = (
        x.index.compute() if is_dask(x) else x.index for x in map(unwrap, (first, second))
    )
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    if ours.isin(theirs).all() and theirs.isin(ours).all():
        raise ValueError(
            f"{first_name} and {second_name} have the same index labels in a different order, so "
            f"their rows do not pair up. Align them with {second_name}.loc[{first_name}.index], or "
            f"pass {second_name}.to_numpy() to pair them by position."
        )
