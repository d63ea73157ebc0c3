"""Reading a series of pandas, Polars or Arrow, or a list, as a column."""

import json
import re
from typing import Any

import numpy as np

from fastreg._base.types import Array
from fastreg._data.arrays import as_numbers
from fastreg._data.columns import (
    Column,
    as_factor,
    number_column,
    read_list,
    read_objects,
    text_column,
    time_column,
)
from fastreg._data.containers import type_has
from fastreg._data.values import (
    NUMBER,
    TEXT,
)
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans

_TASK_ROWS = 2**14  # of text that one call encodes
_FEW_CATEGORIES = 10_000  # unused ones are worth dropping only past this many


def read_column(
    series: Any, name: str, wanted: str | None = None, n_jobs: int | None = 1
) -> Column:
    """Read one series, as text if that is `wanted` or is what it holds."""
    if type(series) is list:
        column = read_list(series, name, wanted)
    elif type_has(type(series), "iloc"):
        is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
        column = _read_pandas(series.values if is_plain else series.array, name, wanted, n_jobs)
    elif type(series) is np.ndarray or type_has(type(series), "factorize"):
        column = _read_pandas(series, name, wanted, n_jobs)
    elif type_has(type(series), "to_physical"):
        column = _read_polars(series, name, wanted)
    else:
        column = _read_arrow(series, name, wanted, n_jobs)
    return as_factor(column) if wanted == TEXT else column


def _unreadable(name: str, dtype: Any) -> TypeError:
    return TypeError(f"Column {name!r} has type {dtype}. Convert it to numbers, text or dates.")


def _read_pandas(values: Any, name: str, wanted: str | None, n_jobs: int | None = 1) -> Column:
    """Read the NumPy array or extension array that pandas holds a column in."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return Column(name, NUMBER, as_numbers(values, name))
    import pandas

    holds_objects = dtype == np.dtype(object)
    if isinstance(values, pandas.arrays.ArrowExtensionArray):
        return _read_arrow(values.__arrow_array__(), name, wanted, n_jobs)
    if holds_objects or isinstance(dtype, pandas.StringDtype):
        text = kernels.encode_text(np.asarray(values), lambda value: pandas.isna(value) is True)
        if text is not None:
            return text_column(name, *text, declared=False)
    if isinstance(dtype, pandas.CategoricalDtype):
        if len(dtype.categories) > _FEW_CATEGORIES + len(values):
            values = values.remove_unused_categories()
        categories = values.categories
        levels = categories.to_numpy() if categories.dtype == np.int64 else categories.tolist()
        return text_column(name, values.codes, levels, declared=True, is_ordered=True)
    if wanted == TEXT and dtype.kind not in "fiub":
        codes, levels = pandas.factorize(values)
        codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
        return text_column(name, codes, list(levels), declared=True)
    if isinstance(dtype, pandas.PeriodDtype):
        return time_column(name, values.to_timestamp().to_numpy(), zoned=False)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return time_column(name, values.tz_convert(None).to_numpy(), True, dtype.tz)
    if dtype.kind in "mM":
        return time_column(name, np.asarray(values), zoned=False)
    if hasattr(values, "_mask"):  # nullable; no public method gives the values uncopied
        mask = np.ascontiguousarray(values._mask)
        return number_column(name, values._data, gaps=mask if mask.any() else None)
    if dtype.kind in "fiub":  # sparse
        return number_column(name, np.asarray(values))
    if not holds_objects:
        raise _unreadable(name, dtype)
    return read_objects(values, pandas.notna(values), name)


def _read_arrow(series: Any, name: str, wanted: str | None, n_jobs: int | None) -> Column:
    import pyarrow
    from pyarrow import types

    series = series if hasattr(series, "chunks") else pyarrow.chunked_array([series])
    if types.is_run_end_encoded(series.type):
        from pyarrow import compute

        series = compute.run_end_decode(series)
    dtype, is_dictionary = series.type, types.is_dictionary(series.type)
    values_type = dtype.value_type if is_dictionary else dtype
    if getattr(values_type, "extension_name", "").startswith("pandas."):  # periods and bins
        if not is_dictionary:
            return _read_pandas(series.to_pandas().array, name, wanted)
    elif str(values_type) == "string_view":
        text = pyarrow.large_string()
        series = series.cast(
            pyarrow.dictionary(dtype.index_type, text, dtype.ordered) if is_dictionary else text
        )
    is_text = types.is_string(series.type) or types.is_large_string(series.type)
    is_number = types.is_integer(dtype) or types.is_floating(dtype)
    if is_text or is_dictionary or (wanted == TEXT and not (is_number or types.is_null(dtype))):
        codes, levels = _arrow_codes(series, n_jobs)
        is_ordered = is_dictionary and dtype.ordered
        return text_column(name, codes, levels, declared=not is_text, is_ordered=is_ordered)
    if types.is_timestamp(dtype):
        return time_column(name, series.to_numpy(), dtype.tz is not None, dtype.tz)
    if types.is_date(dtype) or types.is_duration(dtype):
        return time_column(name, series.to_numpy())
    if is_number and len(series):
        gaps = series.is_null().to_numpy() if series.null_count else None
        return number_column(name, *map(_arrow_values, filter(len, series.chunks)), gaps=gaps)
    if is_number or types.is_boolean(dtype):
        gaps = series.is_null().to_numpy() if series.null_count else None
        return number_column(
            name, (series if gaps is None else series.fill_null(False)).to_numpy(), gaps=gaps
        )
    if types.is_decimal(dtype) or types.is_null(dtype):
        return number_column(name, series.cast("float64").to_numpy())
    raise _unreadable(name, dtype)


def _arrow_values(chunk: Any) -> Array:
    """Return the numbers of an Arrow array where they lie, with anything at all in its gaps."""
    stored = np.frombuffer(
        chunk.buffers()[1], chunk.type.to_pandas_dtype(), chunk.offset + len(chunk)
    )
    return stored[chunk.offset :]


def _arrow_codes(series: Any, n_jobs: int | None) -> tuple[Array, Any]:
    """Return a chunked array's codes and values: its own, or those that Arrow finds in threads."""
    import pyarrow

    if not len(series):
        return np.zeros(0, dtype=np.int8), []
    is_encoded = pyarrow.types.is_dictionary(series.type)
    if not is_encoded and len(series) < 2 * _TASK_ROWS:
        series = series.dictionary_encode()
    elif not is_encoded:
        pieces = [series[a:b] for a, b in spans(len(series), max(_TASK_ROWS, len(series) / 16))]
        encoded = run(lambda piece: piece.dictionary_encode().chunks, pieces, n_jobs)
        series = pyarrow.chunked_array([chunk for chunks in encoded for chunk in chunks])
    chunks = [chunk for chunk in series.unify_dictionaries().chunks if len(chunk)]
    dictionary = chunks[0].dictionary
    parts, narrow = (
        [_arrow_values(chunk.indices) for chunk in chunks],
        np.min_scalar_type(-len(dictionary) - 1),
    )
    if len(parts) == 1 and not series.null_count:
        codes = parts[0]
    else:
        codes = np.concatenate(parts, dtype=narrow, casting="unsafe")
        if series.null_count:
            codes[series.is_null().to_numpy()] = -1
    is_bins = isinstance(dictionary.type, pyarrow.ExtensionType)
    if (
        is_encoded
        and not is_bins
        and (dictionary.null_count or len(dictionary.unique()) < len(dictionary))
    ):
        distinct = dictionary.dictionary_encode()  # Arrow allows nulls and repeats in one
        lookup = np.append(-1, distinct.indices.fill_null(-1)).astype(np.int32)
        codes, dictionary = kernels.look_up(codes, lookup), distinct.dictionary
    dtype = dictionary.type
    is_numpy = pyarrow.types.is_signed_integer(dtype) or pyarrow.types.is_timestamp(dtype)
    return codes, dictionary.to_numpy() if is_numpy else dictionary.to_pylist()


def _read_polars(series: Any, name: str, wanted: str | None) -> Column:
    dtype, kind = series.dtype, series.dtype.base_type().__name__
    if kind == "Extension" and dtype.ext_name() == "pandas.period":
        import pandas

        ordinals = series.ext.storage().fill_null(pandas.NaT.value).to_numpy()
        periods = pandas.PeriodIndex.from_ordinals(ordinals, **json.loads(dtype.ext_metadata()))
        return _read_pandas(periods.array, name, wanted)
    if kind == "Object":
        return read_objects(series.to_numpy(), series.is_not_null().to_numpy(), name)
    if kind == "Null":
        return number_column(name, np.full(len(series), np.nan))
    if kind in ("String", "Categorical", "Enum"):
        codes, levels = _polars_codes(series)
        return text_column(
            name, codes, levels, declared=kind != "String", is_ordered=kind == "Enum"
        )
    if wanted == TEXT and not re.fullmatch(r"U?Int(8|16|32|64)|Float\d+", kind):
        levels = series.drop_nulls().unique()
        codes = series.replace_strict(levels, range(len(levels)), default=-1, return_dtype=int)
        values = levels.to_numpy() if kind == "Datetime" else levels.to_list()  # keeps nanoseconds
        return text_column(name, codes.to_numpy(), values, declared=True)
    if kind in ("Date", "Datetime", "Duration"):
        zoned = dtype.time_zone is not None if kind == "Datetime" else None
        return time_column(name, series.to_numpy(), zoned, zoned and dtype.time_zone)
    if kind in ("Decimal", "Int128", "UInt128"):
        series = series.cast(float)
    elif not (dtype.is_numeric() or kind == "Boolean"):
        raise _unreadable(name, dtype)
    gaps = series.is_null().to_numpy() if series.null_count() else None
    chunks = series.get_chunks() if series.n_chunks() > 1 else [series]
    # Polars gives NumPy no view of a chunk that has nulls, so only those are copied.
    values = [
        (chunk.fill_null(strategy="zero") if chunk.null_count() else chunk).to_numpy()
        for chunk in chunks
    ]
    return number_column(name, *values, gaps=gaps)


def _polars_codes(series: Any) -> tuple[Array, list[Any]]:
    """Return the physical codes and their values. Columns may share one set of categories."""
    import polars

    series = series.cast(polars.Categorical) if series.dtype == polars.String else series
    physical = series.to_physical()
    codes = (
        physical.cast(polars.Int32).fill_null(-1) if series.null_count() else physical
    ).to_numpy()
    if series.dtype == polars.Enum:
        return codes, series.dtype.categories.to_list()
    if (n := int(codes.max(initial=0)) + 1) <= _FEW_CATEGORIES:
        return codes, series.dtype.categories.to_series()[:n].to_list()
    distinct = series.unique().drop_nulls()
    used, names = distinct.to_physical().to_numpy(), distinct.to_list()
    if used.max(initial=0) > _FEW_CATEGORIES + len(codes):
        order = np.argsort(used)
        return np.where(codes < 0, -1, np.searchsorted(used[order], codes)), [
            names[k] for k in order
        ]
    levels = np.full(int(used.max()) + 1 if len(used) else 0, None)
    levels[used] = names
    return codes, levels.tolist()
