"""A column of a table, whatever library holds it: numbers in place, and text as codes."""

from collections import Counter
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Mask
from fastreg._data.arrays import as_numbers
from fastreg._data.chunks import Chunks
from fastreg._data.codes import count_codes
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


def as_factor(column: Column) -> Column:
    """Return a column of numbers with each distinct value as a level."""
    if column.kind == TEXT:
        return column
    values, gaps = column.values, None
    if isinstance(values, Chunks):  # without its gaps, so that large integers keep their digits
        stored, gaps = np.concatenate(values.chunks), column.missing()
        if not np.isnan(values.fill):
            stored[values.gaps] = values.fill
        values = stored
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


def number_column(name: str, *chunks: Array, gaps: Mask | None = None) -> Column:
    """Return one or more vectors of numbers, where they lie."""
    return Column(
        name, NUMBER, Chunks.of([as_numbers(x, f"column {name!r}") for x in chunks], gaps)
    )


def time_column(name: str, values: Array, zoned: bool | None = None, zone: Any = None) -> Column:
    """Return NumPy's dates or durations as days."""
    if values.dtype.kind == "m":
        return Column(name, DURATION, values / np.timedelta64(1, "D"))
    gaps, micros = np.isnat(values), values.astype("M8[us]", copy=False).view(np.int64)
    days = np.where(gaps, np.nan, micros / MICROSECONDS_A_DAY)
    return Column(
        name, DATE, days, zoned=None if gaps.all() else zoned, zone=str(zone) if zone else None
    )


def text_column(
    name: str, codes: Array, levels: Any, *, declared: bool, is_ordered: bool = False
) -> Column:
    """Return codes into a list or an array of values, which need not be plain or distinct."""
    codes = codes if codes.flags.c_contiguous and codes.flags.aligned else codes.copy()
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


def read_list(values: list[Any], name: str, wanted: str | None) -> Column:
    """Read Python values. JSON has no dates, so where those are `wanted` they may be ISO text."""
    values = list(map(parse_date, values)) if wanted == DATE else values
    types = {*map(type, values)} - {type(None)}
    if types <= {float, int} and wanted != TEXT:
        return number_column(name, np.array(values, dtype=np.float64))
    if types == {str} or wanted == TEXT:
        places: dict[Any, int] = {None: -1}
        levels = (None if is_missing(value) else as_level(value) for value in values)
        codes = np.array([places.setdefault(level, len(places) - 1) for level in levels], np.int32)
        is_text = all(isinstance(value, str) or is_missing(value) for value in values)
        return text_column(name, codes, list(places)[1:], declared=not is_text)
    held = np.array([not is_missing(value) for value in values])
    return read_objects(np.fromiter(values, object, len(values)), held, name)


def read_objects(every: Array, held: Mask, name: str) -> Column:
    """Read Python objects by the types of all of them."""
    objects, values = every[held], np.full(len(held), np.nan)
    samples = {kind_of(value): value for value in {type(x): x for x in objects}.values()}
    kind, *others = samples or [NUMBER]
    if not others and kind != TEXT:
        if len(objects) and {*map(type, objects)} <= {bool, np.bool_}:
            return number_column(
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
        return text_column(
            name, np.nan_to_num(values, nan=-1).astype(np.int32), levels.tolist(), declared=False
        )
    raise TypeError(
        f"Column {name!r} holds {sorted({type(value).__name__ for value in objects})}, such as "
        f"{' and '.join(map(repr, samples.values()))}. Convert it to all numbers, all text or all "
        "dates."
    )
