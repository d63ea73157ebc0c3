"""The year, month, weekday and hour of timestamps, on the clock of their time zone."""

import datetime
import re
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.levels import factorise_integers, used_levels

_QUARTER_HOUR, _HOUR, _DAY = 900_000, 3_600_000, 86_400_000  # in milliseconds


def time_zone(name: str) -> datetime.tzinfo:
    """Return the zone that a frame library names: by its place, by a file or by an offset."""
    import zoneinfo

    if offset := re.fullmatch(r"(?:UTC)?([-+])(\d\d):?(\d\d)", name):
        minutes = 60 * int(offset[2]) + int(offset[3])
        return datetime.timezone(
            datetime.timedelta(minutes=minutes if offset[1] == "+" else -minutes)
        )
    if name in ("UTC", "tzutc()"):
        return datetime.UTC
    try:
        return zoneinfo.ZoneInfo(re.sub(r".*zoneinfo/|'\)$", "", name))
    except KeyError, ValueError, OSError:
        raise ValueError(
            f"The time zone {name!r} is unknown. Convert the column to a named one."
        ) from None


def _offsets(times: Array, tzinfo: datetime.tzinfo) -> Array:
    """Return how far a zone's clock is ahead of UTC at some times, all in milliseconds."""
    unit = datetime.timedelta(milliseconds=1)
    moments = (datetime.datetime.fromtimestamp(time / 1000, tzinfo) for time in times.tolist())
    return np.array([(one.utcoffset() or 0 * unit) // unit for one in moments], np.int64)


def calendar_part(part: str, days: Floats, zone: str | None) -> Array:
    """Return a part of some days since 1970 in UTC. Monday is weekday 1."""
    times: Any = np.rint(days * _DAY).astype(np.int64)
    if zone is not None and (tzinfo := time_zone(zone)) is not datetime.UTC:
        dates, places = used_levels(*factorise_integers(times // _DAY))
        first, last = _offsets(dates * _DAY, tzinfo), _offsets((dates + 1) * _DAY, tzinfo)
        offsets, rows = first[places], np.flatnonzero((first != last)[places])
        # Clocks change on those days, and only on a quarter hour.
        quarters, places = np.unique(times[rows] // _QUARTER_HOUR, return_inverse=True)
        offsets[rows] = _offsets(quarters * _QUARTER_HOUR, tzinfo)[places]
        times += offsets
    if part == "hour":
        return np.asarray(times // _HOUR % 24)
    if part == "weekday":
        return np.asarray((times // _DAY + 3) % 7 + 1)
    dates, places = factorise_integers(times // _DAY)
    months = dates.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return np.asarray((months % 12 + 1 if part == "month" else months // 12 + 1970)[places])
