"""Dates as days since 1970, and their calendar parts on the clock of a time zone."""

import datetime
from bisect import bisect_left
from functools import cache
from itertools import pairwise

from sqlglot import exp

from fastreg._data.values import MICROSECONDS_A_DAY
from fastreg._files.sql.arithmetic import binary
from fastreg._files.sql.dialects import Dialect, Sql
from fastreg._files.sql.lookups import by_range
from fastreg._terms.formula.calendar import time_zone

# A database without time zones is given a zone's offsets for the days from 1900 until 2100.
_TABULATED = range(-2_208_988_800, 4_102_444_800 + 1, 86_400)


def _scaled(dialect: Dialect, name: str, zoned: bool | None, unit: float) -> Sql:
    """Return the time since 1970, in a unit of so many microseconds."""
    since = dialect.call(dialect.zoned if zoned else dialect.naive, x=dialect.column(name))
    double = exp.Cast(this=since, to=exp.DataType.build("double"))
    return dialect.call("x / unit", x=double, unit=dialect.constant(unit))


def days(dialect: Dialect, name: str, zoned: bool | None) -> Sql:
    """Return a column of dates or timestamps as days since 1970 in UTC."""
    return _scaled(dialect, name, zoned, MICROSECONDS_A_DAY)


def calendar_part(dialect: Dialect, part: str, name: str, zone: str | None) -> Sql:
    """Return a part of a column's times, rounded to milliseconds as `predict` rounds them."""
    seconds = dialect.call("FLOOR(x + 0.0005)", x=_scaled(dialect, name, zone is not None, 1e6))
    tzinfo = time_zone(zone or "UTC")
    place = getattr(tzinfo, "key", None)
    # PostgreSQL takes a name without a region, such as CET, for a fixed offset.
    if place and dialect.in_zone and ("/" in place or dialect.name != "postgres"):
        utc = dialect.call(dialect.clock, x=seconds)
        clock = dialect.call(dialect.in_zone, x=utc, zone=dialect.string(place))
    else:
        clock = dialect.call(dialect.clock, x=_with_offset(dialect, seconds, tzinfo))
    return dialect.call(dialect.calendar[part], x=clock)


def _with_offset(dialect: Dialect, seconds: Sql, tzinfo: datetime.tzinfo) -> Sql:
    """Return seconds since 1970 on a zone's clock; NULL outside the years that are tabulated."""
    if (fixed := tzinfo.utcoffset(None)) is not None:
        return (
            binary(exp.Add, seconds, exp.convert(int(fixed.total_seconds()))) if fixed else seconds
        )
    starts = [_TABULATED[0], *_clock_changes(tzinfo)]
    offsets = [exp.Null(), *(exp.convert(_offset(tzinfo, start)) for start in starts), exp.Null()]
    offset = by_range(dialect, exp.column("t"), [*starts, _TABULATED[-1]], offsets)
    return dialect.call("(SELECT t + y FROM (SELECT x AS t) AS utc)", x=seconds, y=offset)


def _offset(tzinfo: datetime.tzinfo, seconds: int) -> int:
    since = datetime.datetime.fromtimestamp(0, datetime.UTC) + datetime.timedelta(seconds=seconds)
    return int((since.astimezone(tzinfo).utcoffset() or datetime.timedelta()).total_seconds())


@cache
def _clock_changes(tzinfo: datetime.tzinfo) -> list[int]:
    """Return the first second of each new offset."""
    daily = [(day, _offset(tzinfo, day)) for day in _TABULATED]
    return [
        start + bisect_left(range(start, stop), True, key=lambda at: _offset(tzinfo, at) != before)
        for (start, before), (stop, after) in pairwise(daily)
        if before != after
    ]
