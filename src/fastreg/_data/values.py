"""Single values: their kinds, and forms of them that are equal across frame libraries."""

import datetime
import decimal
from numbers import Real
from typing import Any

import numpy as np

type Level = str | int | float | bool

NUMBER, DATE, DURATION, TEXT = "number", "date", "duration", "text"
MICROSECONDS_A_DAY = 86_400e6
_EPOCH = datetime.datetime(1970, 1, 1)


def as_level(value: Any) -> Level:
    """Return a category as a plain value that is equal across frame libraries."""
    if type(value) is str:
        return value
    if isinstance(value, datetime.date | np.datetime64):  # as text that sorts as dates do
        moment = np.datetime64(as_microseconds(value), "us")
        if isinstance(value, np.datetime64) and value != moment:
            moment = value
        elif nanoseconds := getattr(value, "nanosecond", 0):
            moment += np.timedelta64(nanoseconds, "ns")
        return str(np.datetime_as_string(moment, unit="auto"))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = as_days(value)
    if isinstance(value, dict) and value.keys() == {"left", "right"}:  # a pandas bin, in Arrow
        return f"({value['left']}, {value['right']}]"
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int, float, bool) else str(value)


def parse_date(value: Any) -> Any:
    """Return ISO 8601 text as a date or a timestamp, and anything else as it is."""
    if not isinstance(value, str):
        return value
    form = datetime.datetime if len(value) > len("2020-12-31") else datetime.date
    try:
        return form.fromisoformat(value)
    except ValueError:
        return value


def is_date_level(level: Level) -> bool:
    """Whether a level is the text that `as_level` makes of a date or a timestamp."""
    return (date := parse_date(level)) is not level and as_level(date) == level


def is_missing(value: Any) -> bool:
    """Whether one value is None, NaN, NaT or pandas' NA, which answers NA to any comparison."""
    differs = value is None or value != value
    return not isinstance(differs, bool | np.bool_) or bool(differs)


def _is_period(value: Any) -> bool:
    return hasattr(value, "start_time")


def as_microseconds(value: Any) -> int:
    """Return one date as microseconds since 1970 in UTC, or one duration as microseconds."""
    if _is_period(value):
        value = value.start_time
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(f"{value.dtype.char}8[us]").astype(np.int64))
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=None) - (value.utcoffset() or datetime.timedelta()) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    return int(value // datetime.timedelta(microseconds=1))


def as_days(value: Any) -> float:
    """Return one date as days since 1970 in UTC, or one duration as days."""
    return as_microseconds(value) / MICROSECONDS_A_DAY


def kind_of(value: Any) -> str:
    """Return the kind of column that one value belongs in."""
    if isinstance(value, datetime.date | np.datetime64) or _is_period(value):
        return DATE
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return DURATION
    return NUMBER if isinstance(value, Real | decimal.Decimal | np.bool_) else TEXT


def is_zoned(value: Any) -> bool | None:
    """Whether a timestamp has a time zone. None for other values, calendar dates among them."""
    if isinstance(value, datetime.datetime):
        return value.utcoffset() is not None
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] not in "YMWD":
        return False
    return None


def common_zoning(name: str, first: bool | None, second: bool | None) -> bool | None:
    """Return whether two parts of a column have a time zone, refusing a mix."""
    if first is None or second is None or first == second:
        return second if first is None else first
    before, now = ("with", "without") if first else ("without", "with")
    raise ValueError(
        f"Column {name!r} held timestamps {before} a time zone, but now holds some {now} one. "
        "Give all of them a time zone, or none."
    )
