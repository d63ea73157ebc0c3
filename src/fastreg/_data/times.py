"""Times and durations as whole numbers of ticks, so that comparing them is exact."""

import datetime
import re
from fractions import Fraction
from typing import Any

import numpy as np

from fastreg._base.types import Array, Indices
from fastreg._data.containers import as_series
from fastreg._data.series import read_column
from fastreg._data.values import DATE, MICROSECONDS_A_DAY, NUMBER, TEXT, as_days, kind_of

_SECOND = 10**9
_NANOSECONDS = {  # by NumPy's names of the units
    **{unit: Fraction(1000) ** k for k, unit in enumerate(["as", "fs", "ps", "ns"], -3)},
    **{"us": Fraction(10**3), "ms": Fraction(10**6), "s": Fraction(_SECOND)},
    **{"m": Fraction(60 * _SECOND), "h": Fraction(3600 * _SECOND)},
    **{"D": Fraction(86_400 * _SECOND), "W": Fraction(604_800 * _SECOND)},
}
# Text has no "m", which is a minute to some libraries and a month to others.
_SPELLINGS = {"min": "m", "d": "D", "w": "W"} | {u: u for u in ("ns", "us", "ms", *"shDW")}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ns|us|ms|min|[shdDwW])\s*"


def is_duration(value: Any) -> bool:
    """Whether a value is meant as a length of time."""
    return isinstance(value, str | datetime.timedelta | np.timedelta64)


def tick_of(dtype: Any) -> Fraction:
    """Return the nanoseconds in one step of a NumPy date or duration type."""
    unit, count = np.datetime_data(dtype)
    return _NANOSECONDS[unit] * count


def read_duration(value: Any, name: str) -> Fraction:
    """Return a positive timedelta, or text such as "30D" or "1h30min", in nanoseconds."""
    length: Fraction | None = None
    if isinstance(value, datetime.timedelta):  # pandas' has nanoseconds too
        length = Fraction(1000 * (value.microseconds + 10**6 * value.seconds))
        length += value.days * _NANOSECONDS["D"] + getattr(value, "nanoseconds", 0)
    elif isinstance(value, str):
        if re.fullmatch(f"(?:{_AMOUNT})+", value):
            parts = re.findall(_AMOUNT, value)
            length = Fraction(sum(Fraction(n) * _NANOSECONDS[_SPELLINGS[u]] for n, u in parts))
    elif np.datetime_data(value.dtype)[0] in _NANOSECONDS:
        length = int(value.astype(np.int64)) * tick_of(value.dtype)
    if length is None or length <= 0:
        raise ValueError(
            f'{name} must be a positive, fixed length of time such as "30D", not {value!r}. The '
            "units are W, D, h, min, s, ms, us and ns; months and years vary in length."
        )
    return length


def _series_times(series: Any) -> Array:
    column = read_column(series, "time")
    if column.kind == TEXT:
        raise TypeError("time holds text or categories. Convert it to dates or timestamps.")
    if column.kind == NUMBER:
        return column.array()
    if column.zoned and hasattr(series, "iloc") and series.dtype != object:
        series = series.dt.tz_convert(None)
    stored = np.asarray(series)  # which keeps nanoseconds, as the column's days do not
    if stored.dtype.kind in "mM":
        return stored
    return _from_days(column.array(), column.kind)


def _from_days(days: Array, kind: str) -> Array:
    durations = np.rint(days * MICROSECONDS_A_DAY).astype("m8[us]")
    return np.asarray(durations + np.datetime64(0, "us") if kind == DATE else durations)


def read_times(time: Any, n_rows: int) -> Array:
    """Return one date, duration or number for each row. Zoned times come in UTC."""
    series = as_series(time)
    values = np.asarray(time) if series is None else _series_times(series)
    if values.shape != (n_rows,):
        raise ValueError(f"time has shape {values.shape}, but there are {n_rows} rows.")
    missing = np.ma.getmaskarray(time) if np.ma.is_masked(time) else values != values
    if values.dtype == object:
        missing |= np.equal(values, np.array(None))
    if missing.any():
        raise ValueError(f"time is missing at row {missing.argmax()}. Fill it, or drop that row.")
    if values.dtype == object and {*map(kind_of, values)}.isdisjoint([TEXT, NUMBER]):
        values = _from_days(np.array([*map(as_days, values)]), kind_of(values[0]))
    if values.dtype.kind not in "mMiuf":
        raise TypeError(f"time must hold dates or timestamps, not {values[:1].tolist()[0]!r}.")
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in _NANOSECONDS:
        if values.dtype.kind == "m":
            raise TypeError(f"time has type {values.dtype}, whose unit has no fixed length.")
        values = values.astype("M8[D]")
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def check_sorted(times: Array, order: Indices | None, edges: Indices) -> None:
    """Refuse times that go back within a group. They are in the `order` of the groups."""
    goes_back = times[1:] < times[:-1]
    goes_back[edges[1:-1] - 1] = False
    if goes_back.any():
        at = np.flatnonzero(goes_back)
        rows = np.arange(len(times)) if order is None else order
        k = at[rows[at + 1].argmin()]
        within = "" if order is None else " of the same group"
        raise ValueError(
            f"time is not sorted: row {rows[k + 1]} has {times[k + 1]}, which is before the "
            f"{times[k]} of row {rows[k]}{within}. Sort the rows by time."
        )
