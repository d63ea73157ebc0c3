"""Data frames of any library as lists of columns."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import suggestion
from fastreg._base.types import Array, Indices, Mask
from fastreg._data.arrays import as_numbers
from fastreg._data.chunks import filled
from fastreg._data.columns import Column, as_factor, read_column
from fastreg._data.containers import (
    check_in_memory,
    is_dask,
    is_frame,
    is_records,
    type_has,
    unwrap,
)
from fastreg._data.names import is_stored_index
from fastreg._data.records import Records, keys_by_name, record_keys, record_values
from fastreg._data.values import NUMBER, TEXT
from fastreg._runtime.parallel import run

_THREADED_ROWS = 2**16
# A column of so many rows takes about as long to copy as pandas takes to hand it out.
_COPIED_ROWS, _COPIED_VALUES = 2**14, 2**20
_WIDE_TYPES = {np.dtype(np.float64), np.dtype(np.int64)}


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
        columns = [
            c._replace(values=np.ascontiguousarray(c.values)) if c.kind == TEXT else c
            for c in columns
        ]
        matrix = self.matrix[rows] if self.matrix is not None and isinstance(rows, slice) else None
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        return Frame(columns, n_rows, matrix, self.named)


def with_factors(frame: Frame, names: Collection[str]) -> Frame:
    """Return a frame with some of its columns as text."""
    check_present(list(names), [column.name for column in frame.columns])
    if all(column.kind == TEXT for column in frame.columns if column.name in names):
        return frame
    columns = [as_factor(column) if column.name in names else column for column in frame.columns]
    return frame._replace(columns=columns, matrix=None)


def without_gaps(frame: Frame, unusable: Mask | None = None) -> tuple[Frame, Mask | None]:
    """Return the frame with a complete row in place of any other, and which those were."""
    incomplete = np.zeros(frame.n_rows, dtype=bool) if unusable is None else unusable.copy()
    for column in frame.columns:
        incomplete |= column.missing()
    if not incomplete.any():
        return frame, None
    if incomplete.all():
        return frame, incomplete
    row, columns = int(incomplete.argmin()), []
    for column in frame.columns:
        value = np.asarray(column.values[row : row + 1]).item()
        if column.kind == TEXT or column.is_logical:
            stored = np.concatenate(getattr(column.values, "chunks", [column.values]))
            stored[incomplete] = value
            columns.append(column._replace(values=stored))
        else:
            columns.append(column._replace(values=filled(column.values, incomplete, value)))
    return frame._replace(columns=columns, matrix=None), incomplete


def default_names(n: int) -> list[str]:
    """Return the names of an array's columns."""
    return [f"x{j}" for j in range(n)]


def _eager(X: Any) -> Any:
    import narwhals as nw

    check_in_memory(X)
    X = unwrap(X)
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
    if is_records(X):
        check_present(names, record_keys(X) if X else names)
        rest = [{key: value for key, value in row.items() if key not in names} for row in X]
        return rest, [record_values(X, name) for name in names]
    if not is_frame(X):
        raise TypeError(f"To name the column {names[0]!r}, X must be a data frame.")
    frame = _eager(X)
    check_present(names, frame.columns)
    return frame.drop(names).to_native(), [frame.get_column(name).to_native() for name in names]


def check_present(wanted: list[str], present: Collection[str]) -> None:
    """Refuse the names of columns that a frame lacks."""
    if absent := [name for name in wanted if name not in present]:
        raise ValueError(
            f"X lacks the column(s) {absent[:10]}.{suggestion(absent[0], list(map(str, present)))}"
        )


def read_frame(
    X: Any,
    kinds: Mapping[str, str | None] | None = None,
    n_jobs: int | None = 1,
    factors: Collection[str] = (),
    *,
    by_name: bool = True,
) -> Frame:
    """Read a frame's columns of data, or those named in `kinds`, in that order.

    The `factors` are read as text, whatever they hold.
    """
    if is_records(X):
        return _read_records(X, kinds or {}, factors)
    if not by_name and hasattr(X, "iloc") and not X.columns.is_unique:
        X = X.set_axis(range(X.shape[1]), axis=1)
    is_pandas = type_has(type(X), "iat") and not is_dask(X)  # which narwhals is slow to take apart
    frame = X if is_pandas and X.columns.is_unique else _eager(X)
    labels = keys_by_name(X.columns.tolist() if frame is X else frame.columns)
    kinds, named = _wanted_kinds(labels, kinds or {}, factors), _is_named(labels)
    names = list(kinds)
    if frame is not X and frame.implementation.is_pandas():
        return read_frame(frame.to_native(), kinds, n_jobs)
    if frame is not X:
        series = {name: frame.get_column(labels[name]).to_native() for name in names}
    elif names != list(labels):
        series = {name: X[labels[name]] for name in names}
    elif TEXT not in kinds.values() and (matrix := _as_matrix(X)) is not None:
        return Frame.of(as_numbers(matrix, "X"), names, named)
    else:
        series = {name: column for name, (_, column) in zip(names, X.items(), strict=True)}

    def read(name: str) -> Column:
        return read_column(series[name], name, kinds.get(name), n_jobs)

    # Threads share out the columns of Polars, whose cast takes a whole one, and pieces of Arrow's.
    is_shared = frame is not X and len(frame) > _THREADED_ROWS and frame.implementation.is_polars()
    columns = run(read, names, n_jobs if is_shared else 1)
    return Frame(columns, len(frame), None, named)


def _read_records(
    records: Records, kinds: Mapping[str, str | None], factors: Collection[str]
) -> Frame:
    labels = record_keys(records) if records else keys_by_name(list(kinds))
    columns = [
        read_column(record_values(records, labels[name]), name, kind)
        for name, kind in _wanted_kinds(labels, kinds, factors).items()
    ]
    return Frame(columns, len(records), None, _is_named(labels))


def _wanted_kinds(
    present: Collection[str], kinds: Mapping[str, str | None], factors: Collection[str]
) -> dict[str, str | None]:
    """Return the columns to read, each with any kind that it should have."""
    names = list(kinds) or [name for name in present if not is_stored_index(name)]
    if not (kinds or factors):
        return dict.fromkeys(names)
    check_present([*names, *factors], present)
    return {name: TEXT if name in factors else kinds.get(name) for name in names}


def _is_named(labels: Mapping[str, Any]) -> bool:
    """Whether the names are the user's. pandas numbers unnamed columns."""
    return 0 not in labels.values() or set(labels.values()) != set(range(len(labels)))


def _as_matrix(X: Any) -> Array | None:
    """Return a pandas frame of numbers as a matrix: a view, or a copy that is quicker than none."""
    dtypes = set(X.dtypes.tolist())
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
        return None
    if len(X) <= _COPIED_ROWS and len(X) * len(X.columns) <= _COPIED_VALUES:
        return X.to_numpy() if len(dtypes) == 1 or dtypes == _WIDE_TYPES else None
    head = X.iloc[:1]
    return X.to_numpy() if np.may_share_memory(head.to_numpy(), head.to_numpy()) else None
