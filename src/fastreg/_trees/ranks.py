"""Columns ranked once, for every tree of a forest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._runtime.parallel import run

# A column is binned if it has at most this many values, or one value fills this share of it.
_FEW_VALUES, _DOMINANT = 32, 0.75
_MASK_BITS = 64
_THREADED_ROWS = 20_000


class RankedColumns(NamedTuple):
    """What `kernels.TreeBuilder` reads. Each feature is either listed or binned."""

    values: list[Array]  # of each listed feature
    listed: Indices  # those features
    orders: Array  # their rows, by increasing value and missing last
    ranks: Array  # by row and -1 if missing, for those with ties or missing values
    rank_rows: Indices  # each one's row of `ranks`, or -1
    slots: Indices  # each feature's place among the listed, or -1
    first_bin: Indices  # each feature's bins, one per value with missing last, begin here
    usual_bin: Indices  # that of its commonest value, which no entry mentions
    bin_feature: Array
    bin_value: Floats
    indptr: Indices  # each row's other bins, compressed
    entries: Array
    masks: Array  # the same with a bit for each bin, if 64 bits are enough; else empty


class _Binned(NamedTuple):
    levels: Floats
    usual: int
    rows: Array  # that have another value
    bins: Array


def _bin(levels: Floats, usual: int, values: Array, rows: Array | None) -> _Binned:
    others = np.flatnonzero(values != levels[usual])
    bins = np.searchsorted(levels, values[others]).astype(np.min_scalar_type(len(levels)))
    return _Binned(levels, usual, others.astype(np.int32) if rows is None else rows[others], bins)


def _rank(column: Array, order: Array) -> _Binned | Array | None:
    """Bin a dense column; or fill `order`, and return its ranks if it needs them."""
    values = column.astype(np.float64)
    ordered = np.sort(values)
    if len(values) > _FEW_VALUES and (ordered[1:] > ordered[:-1]).all():
        order[:] = values.argsort()
        return None
    changes = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    starts = np.flatnonzero(np.append(True, changes))
    levels, counts = ordered[starts], np.diff(starts, append=len(values))
    held = counts[~np.isnan(levels)]
    if not len(held):
        return _bin(np.zeros(1), 0, values[:0], None)
    if len(levels) <= _FEW_VALUES or held.max() >= _DOMINANT * len(values):
        return _bin(levels, int(held.argmax()), values, None)
    order[:] = values.argsort()
    ranks = np.empty(len(values), dtype=np.int32)
    ranks[order] = np.repeat(np.where(np.isnan(levels), -1, np.arange(len(levels))), counts)
    return ranks


def _column_readers(design: Design) -> Callable[[int], tuple[Array, Array | None]]:
    """Return a function from a feature to its values, and their rows unless it is dense."""
    design = design.plain()
    dense = {at + j: column for at, part in design.parts for j, column in enumerate(part.T)}
    sparse = design.sparse and design.sparse.oriented(by_rows=False)

    def read(j: int) -> tuple[Array, Array | None]:
        if sparse is None or j in dense:
            return dense[j], None
        held = slice(sparse.indptr[j], sparse.indptr[j + 1])
        if held.stop - held.start <= (1 - _DOMINANT) * design.n_rows:
            return sparse.values[held], sparse.indices[held]
        column = np.zeros(design.n_rows)
        column[sparse.indices[held]] = sparse.values[held]
        return column, None

    return read


def infinite_values(design: Design) -> ValueError:
    """Return the error for the first infinity. Trees route NaN, so only this is refused."""
    read = _column_readers(design)
    j = next(j for j in range(design.n_features) if np.isinf(read(j)[0]).any())
    values, rows = read(j)
    row = np.isinf(values).argmax() if rows is None else rows[np.isinf(values).argmax()]
    return ValueError(
        f"There is an infinity in {design.name(j)}, at row {row}. Drop or correct that row."
    )


def rank_columns(design: Design) -> RankedColumns:
    """Rank every feature."""
    n, p, read = design.n_rows, design.n_features, _column_readers(design)

    def rank(j: int) -> _Binned | tuple[Array, Array, Array | None]:
        values, rows = read(j)
        if values.dtype.kind == "f" and np.isinf(values).any():
            raise infinite_values(design)
        if rows is not None:
            levels = np.unique(np.append(values, 0))
            return _bin(levels, int(np.searchsorted(levels, 0)), values, rows)
        order = np.empty(n, dtype=np.int32)
        ranked = _rank(values, order)
        return ranked if isinstance(ranked, _Binned) else (values, order, ranked)

    columns = run(rank, range(p), design.n_jobs if n > _THREADED_ROWS else 1)
    binned = {j: column for j, column in enumerate(columns) if isinstance(column, _Binned)}
    listed = np.array([j for j in range(p) if j not in binned], dtype=np.intp)
    kept: list[Any] = [columns[j] for j in listed]
    values, orders, ranks = ([column[k] for column in kept] for k in range(3))
    has_ranks = np.array([ranked is not None for ranked in ranks], dtype=bool)
    slots, sizes, usual = np.full(p, -1, dtype=np.intp), np.zeros(p, np.intp), np.zeros(p, np.intp)
    slots[listed], indptr = np.arange(len(listed)), np.zeros(n + 1, dtype=np.intp)
    for j, column in binned.items():
        sizes[j], usual[j] = len(column.levels), column.usual
        indptr[1:][column.rows] += 1
    first_bin, indptr = np.append(0, np.cumsum(sizes)), np.cumsum(indptr)
    entries, filled = np.empty(indptr[-1], dtype=np.int32), indptr[:-1].copy()
    masks = np.zeros(n * (0 < first_bin[-1] <= _MASK_BITS), dtype=np.uint64)
    for j, column in binned.items():
        if len(masks):
            masks[column.rows] |= np.uint64(1) << (first_bin[j] + column.bins).astype(np.uint64)
        entries[filled[column.rows]] = first_bin[j] + column.bins
        filled[column.rows] += 1
    return RankedColumns(
        values,
        listed,
        np.array(orders, dtype=np.int32).reshape(-1, n),
        np.array([r for r in ranks if r is not None], dtype=np.int32).reshape(-1, n),
        np.where(has_ranks, np.cumsum(has_ranks) - 1, -1),
        slots,
        first_bin,
        first_bin[:-1] + usual,
        np.repeat(np.arange(p, dtype=np.int32), sizes),
        np.concatenate([np.zeros(0), *(column.levels for column in binned.values())]),
        indptr,
        entries,
        masks,
    )
