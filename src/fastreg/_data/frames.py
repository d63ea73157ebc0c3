"""Data frames of any library as lists of columns."""

from collections.abc import Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import suggestion
from fastreg._base.deferred import Deferred
from fastreg._base.types import Array, Indices, Mask
from fastreg._data.arrays import as_numbers
from fastreg._data.chunks import filled
from fastreg._data.columns import Column, as_factor
from fastreg._data.containers import (
    check_in_memory,
    is_frame,
    is_pandas,
    is_records,
    unwrap,
)
from fastreg._data.names import without_stored_index
from fastreg._data.records import Records, keys_by_name, record_keys, record_values
from fastreg._data.series import read_column
from fastreg._data.values import NUMBER, TEXT
from fastreg._runtime.parallel import run

_THREADED_ROWS = 2**16
# So few values are quicker to copy into one matrix than to read column by column.
_COPIED_ROWS, _COPIED_VALUES = 2**13, 2**20
_SERIES_COST = 20  # making a pandas series takes as long as finding so many arrays
_FLOAT = np.dtype(np.float64)
_WIDE_TYPES = {_FLOAT, np.dtype(np.int64)}


class Frame(NamedTuple):
    """Named columns, and the one matrix that they are views of if there is one."""

    columns: Sequence[Column]
    n_rows: int
    matrix: Array | None = None
    named: bool = True

    @classmethod
    def of(cls, matrix: Array, names: list[str] | None = None, named: bool = False) -> Frame:
        """Wrap a matrix, by default naming its columns x0, x1, ..."""
        own = default_names(matrix.shape[1]) if names is None else names
        columns = Deferred(own, lambda: map(Column, own, repeat(NUMBER), matrix.T))
        return cls(columns, len(matrix), matrix, named)

    @property
    def names(self) -> Sequence[str]:
        """The name of each column."""
        columns = self.columns
        return columns.names if type(columns) is Deferred else [column.name for column in columns]

    def take(self, rows: slice | Indices) -> Frame:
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
    check_present(list(names), frame.names)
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
    frame = _eager(unwrap(X))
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
    X = unwrap(X)
    if not by_name and hasattr(X, "iloc") and not X.columns.is_unique:
        X = X.set_axis(range(X.shape[1]), axis=1)
    # narwhals is slow to take a pandas frame apart, and pandas to make a series of each column.
    frame = X if is_pandas(X) and X.columns.is_unique else _eager(X)
    labels = keys_by_name(X.columns.tolist() if frame is X else frame.columns)
    kinds, named = _wanted_kinds(labels, kinds or {}, factors), _is_named(labels)
    names = list(kinds)
    is_whole = frame is X and names == list(labels)
    if is_whole and TEXT not in kinds.values() and (matrix := _as_matrix(X)) is not None:
        return Frame.of(as_numbers(matrix, "X"), names, named)
    if frame is X and len(labels) <= _SERIES_COST * len(names):
        series = _pandas_arrays(X, list(labels))
    else:
        native = X if frame is X else frame.to_native()
        series = {name: native[labels[name]] for name in names}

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
    names = list(kinds) or without_stored_index(present)
    if not (kinds or factors):
        return dict.fromkeys(names)
    check_present([*names, *factors], present)
    return {name: TEXT if name in factors else kinds.get(name) for name in names}


def _is_named(labels: Mapping[str, Any]) -> bool:
    """Whether the names are the user's. pandas numbers unnamed columns."""
    return 0 not in labels.values() or set(labels.values()) != set(range(len(labels)))


def _pandas_arrays(X: Any, names: list[str]) -> dict[str, Any]:
    """Return the array of each column. pandas holds columns of one type as the rows of blocks."""
    arrays: dict[str, Any] = {}
    for block in X._mgr.blocks:
        own = map(names.__getitem__, block.mgr_locs.as_array.tolist())
        arrays.update(
            zip(own, block.values if block.values.ndim == 2 else [block.values], strict=True)
        )
    return arrays


def _as_matrix(X: Any) -> Array | None:
    """Return a pandas frame of numbers as a matrix: a view, or a copy that is quicker than none."""
    blocks = X._mgr.blocks
    dtypes = {block.values.dtype for block in blocks}
    dtypes = {_FLOAT} if dtypes == _WIDE_TYPES else dtypes
    if (
        len(dtypes) != 1
        or not isinstance(dtype := dtypes.pop(), np.dtype)
        or dtype.kind not in "fiub"
    ):
        return None
    if len(blocks) == 1:
        return blocks[0].values.T  # type: ignore[no-any-return]
    n, p = blocks[0].values.shape[1], len(X.columns)
    if n > _COPIED_ROWS or n * p > _COPIED_VALUES:
        return None
    columns = np.empty((p, n), dtype)
    for block in blocks:
        columns[block.mgr_locs.indexer] = block.values
    return columns.T
