"""Data frames as plain columns: numbers where they lie, text as codes."""

import datetime
import decimal
from collections.abc import Collection, Mapping
from functools import partial, reduce
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastreg._data.arrays import as_numbers
from fastreg._data.names import is_stored_index
from fastreg._typing import Array, Indices

Level: TypeAlias = str | int | float | bool

NUMBER, DATE, DURATION, TEXT = "number", "date", "duration", "text"
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECONDS_A_DAY = 86_400e6


class Column(NamedTuple):
    """Numbers with NaN for missing, or codes into `levels` with -1 for missing."""

    name: str
    kind: str
    values: Array
    levels: tuple[Level, ...] = ()
    declared: bool = False  # whether its owner made it categorical
    zoned: bool | None = None  # whether timestamps have a time zone; None for anything else

    def missing(self) -> Array:
        """Return which rows have no value."""
        return self.values < 0 if self.kind == TEXT else np.isnan(self.values)


class Frame(NamedTuple):
    """Named columns, and the one matrix that they are views of if there is one."""

    columns: list[Column]
    n_rows: int
    matrix: Array | None = None
    named: bool = True

    @classmethod
    def of(cls, matrix: Array, names: list[str] | None = None, named: bool = False) -> "Frame":
        """Wrap a matrix, by default naming its columns x0, x1, ..."""
        names = default_names(matrix.shape[1]) if names is None else names
        columns = [
            Column(name, NUMBER, values) for name, values in zip(names, matrix.T, strict=True)
        ]
        return cls(columns, len(matrix), matrix, named)

    def take(self, rows: slice | Indices) -> "Frame":
        """Return some rows."""
        columns = [column._replace(values=column.values[rows]) for column in self.columns]
        matrix = self.matrix[rows] if self.matrix is not None and isinstance(rows, slice) else None
        return Frame(columns, len(columns[0].values), matrix, self.named)


def default_names(n: int) -> list[str]:
    """Return the names of an array's columns."""
    return [f"x{j}" for j in range(n)]


def is_frame(X: Any) -> bool:
    """Whether X has named columns."""
    return hasattr(type(X), "columns")


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection."""
    return hasattr(type(X), "__dask_graph__")


def as_level(value: Any) -> Level:
    """Return a category as a plain value that is equal across frame libraries."""
    if type(value) is str:
        return value
    if isinstance(value, datetime.date | np.datetime64):  # as text that sorts as dates do
        moment = np.datetime64(_microseconds(value), "us")
        return str(np.datetime_as_string(moment, unit="auto"))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = as_days(value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int, float, bool) else str(value)


def is_missing(value: Any) -> bool:
    """Whether one value is None, NaN, NaT or pandas' NA, which answers NA to any comparison."""
    differs = value is None or value != value
    return not isinstance(differs, bool | np.bool_) or bool(differs)


def _microseconds(value: Any) -> int:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(f"{value.dtype.char}8[us]").astype(np.int64))
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=None) - (value.utcoffset() or datetime.timedelta()) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    return int(value // datetime.timedelta(microseconds=1))


def as_days(value: Any) -> float:
    """Return one date as days since 1970 in UTC, or one duration as days."""
    return _microseconds(value) / _MICROSECONDS_A_DAY


def kind_of(value: Any) -> str:
    """Return the kind of column that one value belongs in."""
    if isinstance(value, datetime.date | np.datetime64):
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


def check_in_memory(X: Any) -> None:
    """Refuse a Dask collection."""
    if is_dask(X):
        raise TypeError("This needs the rows in memory, not a Dask collection. Pass X.compute().")


def _eager(X: Any) -> Any:
    import narwhals as nw

    check_in_memory(X)
    if hasattr(X, "to_struct_array") and not hasattr(X, "combine_chunks"):  # an Arrow batch
        import pyarrow

        X = pyarrow.Table.from_batches([X])
    try:
        frame = nw.from_native(X)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has columns of the same name; rename them. {error}") from None
    if not isinstance(frame, nw.DataFrame):
        raise TypeError("X is a lazy frame. Collect it, or pass its batches to fit_batches.")
    return frame


def split_columns(X: Any, names: list[str]) -> tuple[Any, list[Any]]:
    """Return a frame without some columns, and those columns."""
    if not is_frame(X):
        raise TypeError(f"To name the column {names[0]!r}, X must be a data frame.")
    frame = _eager(X)
    _check_present(names, frame.columns)
    return frame.drop(names).to_native(), [frame.get_column(name).to_native() for name in names]


def _check_present(wanted: list[str], present: Collection[str]) -> None:
    if absent := [name for name in wanted if name not in present]:
        raise ValueError(f"X lacks the column(s) {absent[:10]}; it has {list(present)[:20]}.")


def read_frame(X: Any, kinds: Mapping[str, str] | None = None) -> Frame:
    """Read a frame's columns of data, or those named in `kinds`, in that order."""
    frame = _eager(X)
    labels = {str(label): label for label in frame.columns}
    if len(labels) < len(frame.columns):
        raise ValueError("X has columns whose names differ only in type; rename them.")
    kinds = kinds or {}
    names = list(kinds) or [name for name in labels if not is_stored_index(name)]
    _check_present(names, labels)
    named = set(frame.columns) != set(range(len(labels)))  # pandas numbers unnamed columns
    as_stored = names == list(labels) and TEXT not in kinds.values()
    if as_stored and frame.implementation.is_pandas() and _is_one_block(X):
        return Frame.of(as_numbers(X.to_numpy(), "X"), names, named)
    columns = [read_column(frame.get_column(labels[name]), name, kinds.get(name)) for name in names]
    return Frame(columns, len(frame), None, named)


def _is_one_block(X: Any) -> bool:
    """Whether a pandas frame is a view of one numeric matrix."""
    if not all(isinstance(dtype, np.dtype) for dtype in X.dtypes):
        return False
    head = X.iloc[:1]
    first = head.to_numpy()
    return first.dtype.kind in "fiub" and np.may_share_memory(first, head.to_numpy())


def read_column(series: Any, name: str, wanted: str | None = None) -> Column:
    """Read one narwhals series, as text if that is `wanted` or is what it holds."""
    import narwhals as nw

    native = series.to_native()
    if series.dtype == nw.Unknown and "period" in str(getattr(native, "dtype", "")):
        series = nw.from_native(native.dt.to_timestamp(), series_only=True)
    elif series.dtype == nw.Unknown and "date64" in str(getattr(native, "type", "")):
        series = series.cast(nw.Date)
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        if wanted == TEXT:
            return Column(name, TEXT, *_factorise(series), declared=True)
        if dtype in (nw.Int128, nw.UInt128) or (dtype == nw.Boolean and series.null_count()):
            series = series.cast(nw.Float64)
        values = series.to_numpy()
        if values.dtype == object:  # decimals, or integers with gaps
            values = series.cast(nw.Float64).to_numpy()
        return Column(name, NUMBER, as_numbers(values, f"column {name!r}"))
    if dtype in (nw.Date, nw.Datetime):
        micros = series.dt.timestamp("us").cast(nw.Float64).to_numpy()
        days = np.where(series.is_null(), np.nan, micros / _MICROSECONDS_A_DAY)
        has_times = dtype == nw.Datetime and series.null_count() < len(series)
        return Column(name, DATE, days, zoned=dtype.time_zone is not None if has_times else None)
    if dtype == nw.Duration:
        return Column(name, DURATION, series.to_numpy() / np.timedelta64(1, "D"))
    if series.null_count() == len(series):
        return Column(name, NUMBER, np.full(len(series), np.nan))
    if dtype in (nw.Categorical, nw.Enum):
        return Column(name, TEXT, *_factorise(series), declared=True)
    if dtype == nw.String or (dtype == nw.Object and wanted == TEXT):
        return Column(name, TEXT, *_factorise(series))
    if dtype == nw.Object:
        return _read_objects(series, name)
    if series.implementation.is_pandas() and hasattr(series.to_native(), "sparse"):
        return Column(name, NUMBER, as_numbers(series.to_native(), f"column {name!r}"))
    raise TypeError(f"Column {name!r} of X has type {dtype}. Convert it to numbers, text or dates.")


def _read_objects(series: Any, name: str) -> Column:
    held = ~series.is_null().to_numpy()
    objects, values = series.to_numpy()[held], np.full(len(held), np.nan)
    samples = {type(value): value for value in objects}
    kind, *others = set(map(kind_of, samples.values()))
    if not others and kind != TEXT:
        values[held] = objects if kind == NUMBER else list(map(as_days, objects))
        zonings = map(is_zoned, objects) if kind == DATE else ()
        return Column(name, kind, values, zoned=reduce(partial(common_zoning, name), zonings, None))
    if all(issubclass(held_type, str) for held_type in samples):
        return Column(name, TEXT, *_factorise(series))
    raise TypeError(
        f"Column {name!r} of X holds {sorted(held_type.__name__ for held_type in samples)}. "
        "Convert it to all numbers, all text or all dates."
    )


def _factorise(series: Any) -> tuple[Array, tuple[Level, ...]]:
    """Return codes and levels by each library's own hashing, for which narwhals has no call."""
    import narwhals as nw

    native = series.to_native()
    if series.implementation.is_pandas_like():
        is_arrow = hasattr(getattr(native.dtype, "pyarrow_dtype", None), "index_type")
        codes, levels = (native.astype(object) if is_arrow else native).factorize()
        levels = levels.tolist()
    elif series.implementation.is_pyarrow():
        encoded = native.combine_chunks().dictionary_encode()
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        levels = encoded.dictionary.to_pylist()
    else:
        levels = native.drop_nulls().unique().to_list()
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            codes = native.replace_strict(levels, range(len(levels)), default=-1).to_numpy()
        else:
            codes = series.cast(nw.Enum(levels)).to_native().to_physical()
            codes = codes.cast(int).fill_null(-1).to_numpy()
    if gaps := [k for k, level in enumerate(levels) if is_missing(level)]:
        codes = np.where(np.isin(codes, gaps), -1, codes)
        levels = ["" if is_missing(level) else level for level in levels]
    return np.asarray(codes, dtype=np.intp), tuple(map(as_level, levels))
