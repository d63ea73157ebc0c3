"""One series of pandas, Polars or Arrow as a plain column: numbers in place, text as codes."""

import json
from collections import Counter
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Mask
from fastreg._data.arrays import as_numbers
from fastreg._data.containers import type_has
from fastreg._data.values import (
    DATE,
    DURATION,
    MICROSECONDS_A_DAY,
    NUMBER,
    TEXT,
    Level,
    as_days,
    as_level,
    common_zoning,
    is_missing,
    is_zoned,
    kind_of,
)


class Column(NamedTuple):
    """Numbers with NaN for missing, or codes into `levels` with -1 for missing."""

    name: str
    kind: str
    values: Array
    levels: tuple[Level, ...] = ()
    declared: bool = False  # whether its owner made it categorical
    zoned: bool | None = None  # whether timestamps have a time zone; None for anything else
    order: tuple[Level, ...] = ()  # the categories, if its type puts them in an order

    def missing(self) -> Array:
        """Return which rows have no value."""
        return self.values < 0 if self.kind == TEXT else np.isnan(self.values)

    def counts(self) -> Counter[Level]:
        """Return the number of rows of each level."""
        counts = np.bincount(self.values + 1, minlength=len(self.levels) + 1)
        return by_level(self.levels, counts[1:])


def by_level(levels: Iterable[Any], amounts: Array) -> Counter[Any]:
    """Return the positive amounts by level. Two codes can stand for one level."""
    totals: Counter[Any] = Counter()
    for level, amount in zip(levels, amounts.tolist(), strict=True):
        totals[level] += amount
    return +totals


def read_column(series: Any, name: str, wanted: str | None = None) -> Column:
    """Read one series, as text if that is `wanted` or is what it holds."""
    if type_has(type(series), "iloc"):
        return _read_pandas(series, name, wanted)
    if type_has(type(series), "to_physical"):
        return _read_polars(series, name, wanted)
    return _read_arrow(series, name, wanted)


def _numbers(name: str, values: Array) -> Column:
    return Column(name, NUMBER, as_numbers(values, f"column {name!r}"))


def _times(name: str, values: Array, zoned: bool | None = None) -> Column:
    """Return NumPy's dates or durations as days."""
    if values.dtype.kind == "m":
        return Column(name, DURATION, values / np.timedelta64(1, "D"))
    gaps, micros = np.isnat(values), values.astype("M8[us]", copy=False).view(np.int64)
    days = np.where(gaps, np.nan, micros / MICROSECONDS_A_DAY)
    return Column(name, DATE, days, zoned=None if gaps.all() else zoned)


def _text(
    name: str, codes: Array, levels: list[Any], *, declared: bool, order: Iterable[Any] = ()
) -> Column:
    if gaps := [k for k, level in enumerate(levels) if is_missing(level)]:
        codes = np.where(np.isin(codes, gaps), -1, codes)
        levels = ["" if is_missing(level) else level for level in levels]
    if len(gaps) == len(levels):  # no values, and so no type
        return Column(name, NUMBER, np.full(len(codes), np.nan))
    categories = tuple(dict.fromkeys(as_level(x) for x in order if not is_missing(x)))
    codes = np.asarray(codes, dtype=np.intp)
    return Column(name, TEXT, codes, tuple(map(as_level, levels)), declared, order=categories)


def _unreadable(name: str, dtype: Any) -> TypeError:
    return TypeError(f"Column {name!r} has type {dtype}. Convert it to numbers, text or dates.")


def _read_pandas(series: Any, name: str, wanted: str | None) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub" and wanted != TEXT:
        return _numbers(name, series.to_numpy())
    import pandas

    if isinstance(dtype, pandas.ArrowDtype):
        return _read_arrow(series.array.__arrow_array__(), name, wanted)
    is_categorical = isinstance(dtype, pandas.CategoricalDtype)
    is_text = not is_categorical and pandas.api.types.infer_dtype(series) == "string"
    if is_text or is_categorical or wanted == TEXT:
        codes, levels = series.factorize()
        order = dtype.categories.tolist() if is_categorical else ()
        return _text(name, codes, levels.tolist(), declared=not is_text, order=order)
    if isinstance(dtype, pandas.PeriodDtype):
        return _times(name, series.dt.to_timestamp().to_numpy(), zoned=False)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _times(name, series.dt.tz_convert(None).to_numpy(), zoned=True)
    if dtype.kind in "mM":
        return _times(name, series.to_numpy(), zoned=False)
    if dtype.kind in "fiub":  # nullable or sparse
        gaps = {"dtype": np.float32 if dtype.name == "Float32" else np.float64, "na_value": np.nan}
        return _numbers(name, series.to_numpy(**gaps if series.hasnans else {}))
    if dtype != np.dtype(object):
        raise _unreadable(name, dtype)
    return _read_objects(series.to_numpy(), series.notna().to_numpy(), name)


def _read_objects(every: Array, held: Mask, name: str) -> Column:
    """Read Python objects by the types of all of them."""
    objects, values = every[held], np.full(len(held), np.nan)
    samples = {kind_of(value): value for value in {type(x): x for x in objects}.values()}
    kind, *others = samples or [NUMBER]
    if not others and kind != TEXT:
        values[held] = objects if kind == NUMBER else list(map(as_days, objects))
        zonings = map(is_zoned, objects) if kind == DATE else ()
        return Column(name, kind, values, zoned=reduce(partial(common_zoning, name), zonings, None))
    if all(isinstance(value, str) for value in objects):
        levels, codes = np.unique(objects, return_inverse=True)
        values[held] = codes
        return _text(name, np.nan_to_num(values, nan=-1), levels.tolist(), declared=False)
    raise TypeError(
        f"Column {name!r} holds {sorted({type(value).__name__ for value in objects})}, such as "
        f"{' and '.join(map(repr, samples.values()))}. Convert it to all numbers, all text or all "
        "dates."
    )


def _read_arrow(series: Any, name: str, wanted: str | None) -> Column:
    import pyarrow
    from pyarrow import types

    series = series if hasattr(series, "chunks") else pyarrow.chunked_array([series])
    dtype, is_dictionary = series.type, types.is_dictionary(series.type)
    values_type = dtype.value_type if is_dictionary else dtype
    if getattr(values_type, "extension_name", "").startswith("pandas."):  # periods and bins
        if not is_dictionary:
            return _read_pandas(series.to_pandas(), name, wanted)
    elif str(values_type) == "string_view":
        text = pyarrow.large_string()
        series = series.cast(
            pyarrow.dictionary(dtype.index_type, text, dtype.ordered) if is_dictionary else text
        )
    is_text = types.is_string(series.type) or types.is_large_string(series.type)
    if is_text or is_dictionary or (wanted == TEXT and not types.is_null(dtype)):
        encoded = series.combine_chunks().dictionary_encode()
        codes, levels = encoded.indices.cast("int64").fill_null(-1), encoded.dictionary.to_pylist()
        order = levels if is_dictionary and dtype.ordered else ()
        return _text(name, codes.to_numpy(), levels, declared=not is_text, order=order)
    if types.is_timestamp(dtype):
        return _times(name, series.to_numpy(), zoned=dtype.tz is not None)
    if types.is_date(dtype) or types.is_duration(dtype):
        return _times(name, series.to_numpy())
    if types.is_integer(dtype) or types.is_floating(dtype):
        return _numbers(name, series.to_numpy())
    if types.is_boolean(dtype) and not series.null_count:
        return _numbers(name, series.to_numpy())
    if types.is_decimal(dtype) or types.is_boolean(dtype) or types.is_null(dtype):
        return _numbers(name, series.cast("float64").to_numpy())
    raise _unreadable(name, dtype)


def _read_polars(series: Any, name: str, wanted: str | None) -> Column:
    dtype, kind = series.dtype, series.dtype.base_type().__name__
    if kind == "Extension" and dtype.ext_name() == "pandas.period":
        import pandas

        ordinals = series.ext.storage().fill_null(pandas.NaT.value).to_numpy()
        periods = pandas.PeriodIndex.from_ordinals(ordinals, **json.loads(dtype.ext_metadata()))
        return _read_pandas(pandas.Series(periods), name, wanted)
    if kind == "Object":
        return _read_objects(series.to_numpy(), series.is_not_null().to_numpy(), name)
    if kind == "Null":
        return _numbers(name, np.full(len(series), np.nan))
    if kind in ("String", "Categorical", "Enum"):
        import polars

        levels = series.drop_nulls().unique().to_list()
        codes = series.cast(polars.Enum(levels)).to_physical().cast(int).fill_null(-1).to_numpy()
        order = dtype.categories.to_list() if kind == "Enum" else ()
        return _text(name, codes, levels, declared=kind != "String", order=order)
    if wanted == TEXT:
        levels = series.drop_nulls().unique()
        codes = series.replace_strict(levels, range(len(levels)), default=-1, return_dtype=int)
        return _text(name, codes.to_numpy(), levels.to_list(), declared=True)
    if kind in ("Date", "Datetime", "Duration"):
        zoned = dtype.time_zone is not None if kind == "Datetime" else None
        return _times(name, series.to_numpy(), zoned)
    if kind in ("Decimal", "Int128", "UInt128") or (kind == "Boolean" and series.null_count()):
        series = series.cast(float)
    elif not (dtype.is_numeric() or kind == "Boolean"):
        raise _unreadable(name, dtype)
    return _numbers(name, series.to_numpy())
