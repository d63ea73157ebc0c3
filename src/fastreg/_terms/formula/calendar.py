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
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"The time zone {name!r} is unknown. Convert the column to a named one."
        ) from None


def calendar_part(part: str, days: Floats, zone: str | None) -> Array:
    """Return a part of some days since 1970 in UTC. Monday is weekday 1."""
    times: Any = np.rint(days * _DAY).astype(np.int64)
    if zone is not None:  # clocks change only on a quarter hour
        quarters, places = used_levels(*factorise_integers(times // _QUARTER_HOUR))
        tzinfo, unit = time_zone(zone), datetime.timedelta(milliseconds=1)
        moments = (datetime.datetime.fromtimestamp(k * 900, tzinfo) for k in quarters.tolist())
        times += np.array([(one.utcoffset() or 0 * unit) // unit for one in moments], np.int64)[
            places
        ]
    if part == "hour":
        return np.asarray(times // _HOUR % 24)
    if part == "weekday":
        return np.asarray((times // _DAY + 3) % 7 + 1)
    dates, places = factorise_integers(times // _DAY)
    months = dates.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return np.asarray((months % 12 + 1 if part == "month" else months // 12 + 1970)[places])
