"""A list, or a series of pandas, Polars or Arrow, as a column: numbers in place, text as codes."""

import json
import re
from collections import Counter
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Indices, Mask
from fastreg._data.arrays import as_numbers
from fastreg._data.chunks import Chunks
from fastreg._data.codes import count_codes
from fastreg._data.containers import type_has
from fastreg._data.levels import NO_LEVELS, as_counter, factorise_integers, level_array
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
    parse_date,
)
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans

_TASK_ROWS = 2**17  # of text that one call encodes
_SAMPLE_ROWS = 4096
_FEW_CATEGORIES = 10_000  # unused ones are worth dropping only past this many


class Column(NamedTuple):
    """Numbers with NaN for missing, or codes into `levels` with -1 for missing."""

    name: str
    kind: str
    values: Any  # a vector or, for numbers, `Chunks`
    levels: Array = NO_LEVELS  # distinct, but for None at codes that no row has
    declared: bool = False  # whether its owner made it categorical
    zoned: bool | None = None  # whether timestamps have a time zone; None for anything else
    is_ordered: bool = False  # whether its type puts the levels in this order
    zone: str | None = None  # the time zone of its timestamps, by name or offset

    @property
    def is_logical(self) -> bool:
        """Whether it holds booleans."""
        stored = self.values.chunks[0] if isinstance(self.values, Chunks) else self.values
        return bool(stored.dtype == bool)

    def array(self) -> Array:
        """Return the values as one vector."""
        return np.asarray(self.values).reshape(len(self.values))

    def missing(self) -> Mask:
        """Return which rows have no value."""
        if self.kind == TEXT:
            return np.less(self.values, 0)  # type: ignore[no-any-return]
        if not isinstance(self.values, Chunks):
            return np.asarray(np.isnan(self.values))
        gaps = np.concatenate([np.isnan(chunk) for chunk in self.values.chunks])
        if self.values.gaps is not None:
            gaps[self.values.gaps] = np.isnan(self.values.fill)
        return gaps

    def counts(self) -> Counter[Level]:
        """Return the number of rows of each level."""
        return as_counter(self.levels, count_codes(self.values, len(self.levels))[0][1:])


def read_column(
    series: Any, name: str, wanted: str | None = None, n_jobs: int | None = 1
) -> Column:
    """Read one series, as text if that is `wanted` or is what it holds."""
    if type(series) is list:
        column = _read_list(series, name, wanted)
    elif type_has(type(series), "iloc"):
        column = _read_pandas(series, name, wanted, n_jobs)
    elif type_has(type(series), "to_physical"):
        column = _read_polars(series, name, wanted)
    else:
        column = _read_arrow(series, name, wanted, n_jobs)
    return as_factor(column) if wanted == TEXT else column


def as_factor(column: Column) -> Column:
    """Return a column of numbers with each distinct value as a level."""
    if column.kind == TEXT:
        return column
    values, gaps = column.values, None
    if isinstance(values, Chunks):  # without its gaps, so that large integers keep their digits
        values, gaps = np.concatenate(values.chunks), column.missing()
    elif values.dtype.kind == "f":
        gaps = column.missing()
    held = values if gaps is None or not gaps.any() else values[~gaps]
    if not len(held):
        return column
    if held.dtype.kind == "f" and np.abs(held).max() < 2**63 and (held == np.rint(held)).all():
        held = held.astype(np.int64)
    codes: Array
    if held.dtype.kind == "b":
        levels, codes = level_array([False, True]), np.ascontiguousarray(held).view(np.int8)
    elif held.dtype.kind in "iu":
        levels, codes = factorise_integers(held)
    else:
        levels, codes = np.unique(held, return_inverse=True)
        levels = level_array(list(map(as_level, levels.tolist())))
    if gaps is not None and gaps.any():
        every = np.full(len(values), -1, dtype=np.int32)
        every[~gaps], codes = codes, every
    return Column(column.name, TEXT, codes, levels, declared=True)


def _numbers(name: str, *chunks: Array, gaps: Mask | None = None) -> Column:
    return Column(
        name, NUMBER, Chunks.of([as_numbers(x, f"column {name!r}") for x in chunks], gaps)
    )


def _times(name: str, values: Array, zoned: bool | None = None, zone: Any = None) -> Column:
    """Return NumPy's dates or durations as days."""
    if values.dtype.kind == "m":
        return Column(name, DURATION, values / np.timedelta64(1, "D"))
    gaps, micros = np.isnat(values), values.astype("M8[us]", copy=False).view(np.int64)
    days = np.where(gaps, np.nan, micros / MICROSECONDS_A_DAY)
    return Column(
        name, DATE, days, zoned=None if gaps.all() else zoned, zone=str(zone) if zone else None
    )


def _text(
    name: str, codes: Array, levels: Any, *, declared: bool, is_ordered: bool = False
) -> Column:
    """Return codes into a list or an array of values, which need not be plain or distinct."""
    codes = np.require(codes, requirements=["C", "A"])
    if isinstance(levels, np.ndarray):
        is_plain = levels.dtype.kind == "i" and len(levels)
        levels = levels.astype(np.int64) if is_plain else list(levels)
    if isinstance(levels, list) and {*map(type, levels)} - {str, type(None)}:
        plain = [None if is_missing(level) else as_level(level) for level in levels]
        places: dict[Any, int] = {None: -1}
        lookup = [places.setdefault(level, len(places) - 1) for level in (None, *plain)]
        levels = list(places)[1:]
        if len(levels) < len(plain):
            codes = kernels.look_up(codes, np.array(lookup, dtype=np.int32))
    if not len(levels) or codes.max(initial=-1 if codes.dtype.kind == "i" else 0) < 0:
        return Column(name, NUMBER, np.full(len(codes), np.nan))  # no values, and so no type
    levels = level_array(levels) if isinstance(levels, list) else levels
    return Column(name, TEXT, codes, levels, declared, is_ordered=is_ordered)


def _unreadable(name: str, dtype: Any) -> TypeError:
    return TypeError(f"Column {name!r} has type {dtype}. Convert it to numbers, text or dates.")


def _read_pandas(series: Any, name: str, wanted: str | None, n_jobs: int | None = 1) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return Column(name, NUMBER, as_numbers(series.values, name))
    import pandas

    if isinstance(series.array, pandas.arrays.ArrowExtensionArray):
        return _read_arrow(series.array.__arrow_array__(), name, wanted, n_jobs)
    if isinstance(dtype, pandas.CategoricalDtype):
        if len(dtype.categories) > _FEW_CATEGORIES + len(series):
            series = series.cat.remove_unused_categories()
        categories = series.dtype.categories
        levels = categories.to_numpy() if categories.dtype == np.int64 else categories.tolist()
        return _text(name, series.array.codes, levels, declared=True, is_ordered=True)
    holds_objects = dtype == np.dtype(object) or isinstance(dtype, pandas.StringDtype)
    objects, places = (
        _distinct_objects(np.asarray(series.array)) if holds_objects else (series, None)
    )
    is_text = pandas.api.types.infer_dtype(objects) == "string"
    if is_text or (wanted == TEXT and dtype.kind not in "fiub"):
        codes, levels = pandas.factorize(objects)
        codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
        return _text(
            name,
            codes if places is None else codes.take(places),
            levels.tolist(),
            declared=not is_text,
        )
    if isinstance(dtype, pandas.PeriodDtype):
        return _times(name, series.dt.to_timestamp().to_numpy(), zoned=False)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _times(name, series.dt.tz_convert(None).to_numpy(), True, dtype.tz)
    if dtype.kind in "mM":
        return _times(name, series.to_numpy(), zoned=False)
    if hasattr(series.array, "_mask"):  # nullable; no public method gives the values uncopied
        mask = np.ascontiguousarray(series.array._mask)
        return _numbers(name, series.array._data, gaps=mask if mask.any() else None)
    if dtype.kind in "fiub":  # sparse
        return _numbers(name, series.to_numpy())
    if dtype != np.dtype(object):
        raise _unreadable(name, dtype)
    return _read_objects(series.to_numpy(), series.notna().to_numpy(), name)


def _distinct_objects(values: Array) -> tuple[Array, Indices | None]:
    """Return some objects, each once if rows share them, and then each row's place there.

    Readers make one string for each value, and its address is far quicker to hash than its text.
    """
    import pandas

    sample = values[:: len(values) // min(_SAMPLE_ROWS, len(values) // 16 + 1) + 1].tolist()
    if len(values) < _SAMPLE_ROWS // 4 or len({*map(id, sample)}) > 0.99 * len(sample):
        return values, None
    places, addresses = pandas.factorize(np.frombuffer(values.tobytes(), np.intp))
    rows = np.empty(len(addresses), dtype=np.intp)
    rows[places] = np.arange(len(places))
    return values[rows], places


def _read_list(values: list[Any], name: str, wanted: str | None) -> Column:
    """Read Python values. JSON has no dates, so where those are `wanted` they may be ISO text."""
    values = list(map(parse_date, values)) if wanted == DATE else values
    types = {*map(type, values)} - {type(None)}
    if types <= {float, int} and wanted != TEXT:
        return _numbers(name, np.array(values, dtype=np.float64))
    if types == {str} or wanted == TEXT:
        places: dict[Any, int] = {None: -1}
        levels = (None if is_missing(value) else as_level(value) for value in values)
        codes = np.array([places.setdefault(level, len(places) - 1) for level in levels], np.int32)
        is_text = all(isinstance(value, str) or is_missing(value) for value in values)
        return _text(name, codes, list(places)[1:], declared=not is_text)
    held = np.array([not is_missing(value) for value in values])
    return _read_objects(np.fromiter(values, object, len(values)), held, name)


def _read_objects(every: Array, held: Mask, name: str) -> Column:
    """Read Python objects by the types of all of them."""
    objects, values = every[held], np.full(len(held), np.nan)
    samples = {kind_of(value): value for value in {type(x): x for x in objects}.values()}
    kind, *others = samples or [NUMBER]
    if not others and kind != TEXT:
        if len(objects) and {*map(type, objects)} <= {bool, np.bool_}:
            return _numbers(
                name, np.where(held, every, False).astype(bool), gaps=None if held.all() else ~held
            )
        values[held] = objects if kind == NUMBER else list(map(as_days, objects))
        zonings = map(is_zoned, objects) if kind == DATE else ()
        zoned = reduce(partial(common_zoning, name), zonings, None)
        return Column(
            name,
            kind,
            values,
            zoned=zoned,
            zone=str(objects[0].tzinfo) if zoned and is_zoned(objects[0]) else None,
        )
    if all(isinstance(value, str) for value in objects):
        levels, codes = np.unique(objects, return_inverse=True)
        values[held] = codes
        return _text(
            name, np.nan_to_num(values, nan=-1).astype(np.int32), levels.tolist(), declared=False
        )
    raise TypeError(
        f"Column {name!r} holds {sorted({type(value).__name__ for value in objects})}, such as "
        f"{' and '.join(map(repr, samples.values()))}. Convert it to all numbers, all text or all "
        "dates."
    )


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
            return _read_pandas(series.to_pandas(), name, wanted)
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
        return _text(name, codes, levels, declared=not is_text, is_ordered=is_ordered)
    if types.is_timestamp(dtype):
        return _times(name, series.to_numpy(), dtype.tz is not None, dtype.tz)
    if types.is_date(dtype) or types.is_duration(dtype):
        return _times(name, series.to_numpy())
    if is_number and len(series):
        gaps = series.is_null().to_numpy() if series.null_count else None
        return _numbers(name, *map(_arrow_values, filter(len, series.chunks)), gaps=gaps)
    if is_number or types.is_boolean(dtype):
        gaps = series.is_null().to_numpy() if series.null_count else None
        return _numbers(
            name, (series if gaps is None else series.fill_null(False)).to_numpy(), gaps=gaps
        )
    if types.is_decimal(dtype) or types.is_null(dtype):
        return _numbers(name, series.cast("float64").to_numpy())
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
    if not pyarrow.types.is_dictionary(series.type):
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
    if not is_bins and (dictionary.null_count or len(dictionary.unique()) < len(dictionary)):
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
        return _read_pandas(pandas.Series(periods), name, wanted)
    if kind == "Object":
        return _read_objects(series.to_numpy(), series.is_not_null().to_numpy(), name)
    if kind == "Null":
        return _numbers(name, np.full(len(series), np.nan))
    if kind in ("String", "Categorical", "Enum"):
        codes, levels = _polars_codes(series)
        return _text(name, codes, levels, declared=kind != "String", is_ordered=kind == "Enum")
    if wanted == TEXT and not re.fullmatch(r"U?Int(8|16|32|64)|Float\d+", kind):
        levels = series.drop_nulls().unique()
        codes = series.replace_strict(levels, range(len(levels)), default=-1, return_dtype=int)
        values = levels.to_numpy() if kind == "Datetime" else levels.to_list()  # keeps nanoseconds
        return _text(name, codes.to_numpy(), values, declared=True)
    if kind in ("Date", "Datetime", "Duration"):
        zoned = dtype.time_zone is not None if kind == "Datetime" else None
        return _times(name, series.to_numpy(), zoned, zoned and dtype.time_zone)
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
    return _numbers(name, *values, gaps=gaps)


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
    if (
        hasattr(series.dtype, "categories")
        and (n := int(codes.max(initial=0)) + 1) <= _FEW_CATEGORIES
    ):
        return codes, series.dtype.categories.to_series()[:n].to_list()  # in Polars 1.32 and later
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
