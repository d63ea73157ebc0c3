"""Columns ranked once, for every tree of a forest."""

from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._runtime.parallel import run, spans

# A column is binned if it has at most this many values, or one value fills this share of it.
_FEW_VALUES, _DOMINANT = 32, 0.75
_MASK_BITS = 64
# Sorting a node's rows costs so many partitions of a list, and one more for every so many rows.
_SORTING_COST, _ROWS_PER_COST = 6, 100
_THREADED_ROWS, _BLOCK_VALUES = 20_000, 2**17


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
    masks: Array  # each row's other bins as bits, if 64 are enough; and then the rest is empty
    indptr: Indices  # each row's other bins, compressed
    entries: Array
    by_column: tuple[Indices, Array, Array]  # the same by feature: starts, rows and rising bins
    places: Array = np.zeros((0, 0), dtype=np.int32)  # of each row in `orders`, if nodes sort

    def for_trying(self, n_tried: int) -> RankedColumns:
        """Return these with `places`, if a node sorts so many sooner than it splits every list."""
        (n_listed, n_rows), share = self.orders.shape, n_tried / len(self.slots)
        if n_listed < 2 or share * (_SORTING_COST + n_rows / _ROWS_PER_COST) >= 1:
            return self
        places = np.empty_like(self.orders)
        np.put_along_axis(places, self.orders, np.arange(n_rows, dtype=np.int32), axis=1)
        return self._replace(places=places)


class _Binned(NamedTuple):
    """Some binned features. Their bins are numbered together, from zero."""

    features: Indices
    sizes: Indices  # each one's number of bins
    usual: Indices
    levels: Floats  # each bin's value
    rows: Array  # of the entries that are not a feature's usual value
    bins: Array


class _Listed(NamedTuple):
    feature: int
    values: Array
    order: Array
    ranks: Array | None = None


def _rank_tied(j: int, column: Array, values: Floats, ordered: Floats) -> _Binned | _Listed:
    """Bin or list a dense column that has ties or missing values, given it in float64 too."""
    changes = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    starts = np.flatnonzero(np.append(True, changes))
    levels, counts = ordered[starts], np.diff(starts, append=len(values))
    held = counts[~np.isnan(levels)]
    if not len(held):
        levels, held, values = np.zeros(1), counts, values[:0]
    if len(levels) <= _FEW_VALUES or held.max() >= _DOMINANT * len(values):
        rows = np.flatnonzero(values != levels[usual := held.argmax()])
        bins = np.searchsorted(levels, values[rows]).astype(np.min_scalar_type(len(levels)))
        feature, size, mode = np.array([[j], [len(levels)], [usual]])
        return _Binned(feature, size, mode, levels, rows.astype(np.int32), bins)
    order, ranks = values.argsort().astype(np.int32), np.empty(len(values), dtype=np.int32)
    ranks[order] = np.repeat(np.where(np.isnan(levels), -1, np.arange(len(levels))), counts)
    return _Listed(j, column, order, ranks)


def _rank_dense(features: Indices, columns: Array) -> list[_Binned | _Listed]:
    """Rank the columns that are the rows of a matrix."""
    values = np.ascontiguousarray(columns, np.float64)
    ordered = np.sort(values)
    is_distinct = (ordered[:, 1:] > ordered[:, :-1]).all(axis=1)
    orders = iter(values[is_distinct].argsort().astype(np.int32))
    return [
        _Listed(j, columns[k], next(orders))
        if is_distinct[k]
        else _rank_tied(j, columns[k], values[k], ordered[k])
        for k, j in enumerate(features)
    ]


def _bin_sparse(features: Indices, columns: Any) -> _Binned:
    """Bin the rows of a CSR matrix, each of which is mostly zero."""
    columns.eliminate_zeros()
    p, n_entries = len(features), np.diff(columns.indptr)
    values, ranks = np.unique(np.append(columns.data, 0), return_inverse=True)
    offsets = np.arange(p) * len(values)  # a key is a feature and the rank of a value
    keys = np.append(np.repeat(offsets, n_entries) + ranks[:-1], offsets + ranks[-1])
    keys, bins = np.unique(keys, return_inverse=True)
    sizes, levels = np.bincount(keys // len(values)), values[keys % len(values)]
    return _Binned(features, sizes, bins[-p:], levels, columns.indices, bins[:-p])


def _dense_parts(design: Design) -> list[tuple[Indices, Array]]:
    return [(at + np.arange(part.shape[1]), np.asarray(part).T) for at, part in design.parts]


def infinite_values(design: Design) -> ValueError:
    """Return the error for the first infinity. Trees route NaN, so only this is refused."""
    plain = design.plain()
    found = [
        (int(features[j]), int(row))
        for features, columns in _dense_parts(plain)
        for j, row in np.argwhere(np.isinf(columns))[:1]
    ]
    if plain.sparse is not None:
        matrix = plain.sparse.matrix().tocoo()
        is_infinite = np.isinf(matrix.data)
        found += zip(
            matrix.col[is_infinite].tolist(), matrix.row[is_infinite].tolist(), strict=True
        )
    j, row = min(found)
    return ValueError(
        f"There is an infinity in {design.name(j)}, at row {row}. Drop or correct that row."
    )


def _rank_each(design: Design) -> list[_Binned | _Listed]:
    """Rank the features, in blocks and in any order."""
    plain, n = design.plain(), design.n_rows
    dense, ranked = _dense_parts(plain), list[_Binned | _Listed]()
    if plain.sparse is not None:
        columns = plain.sparse.oriented(by_rows=False).matrix().T
        if np.isinf(columns.data).any():
            raise infinite_values(design)
        is_sparse = np.ones(design.n_features, dtype=bool)
        for features, _ in dense:
            is_sparse[features] = False
        is_full = is_sparse & (np.diff(columns.indptr) > (1 - _DOMINANT) * n)
        if len(features := np.flatnonzero(is_sparse & ~is_full)):
            ranked.append(_bin_sparse(features, columns[features]))
        dense.append((np.flatnonzero(is_full), columns[is_full].toarray()))

    def rank(block: tuple[Indices, Array]) -> list[_Binned | _Listed]:
        if np.isinf(block[1]).any():
            raise infinite_values(design)
        return _rank_dense(*block)

    blocks = [
        (features[first:last], columns[first:last])
        for features, columns in dense
        for first, last in spans(len(features), _BLOCK_VALUES / n)
    ]
    n_jobs = design.n_jobs if n > _THREADED_ROWS or len(blocks) > 2 * len(dense) else 1
    return ranked + [one for block in run(rank, blocks, n_jobs) for one in block]


def _number_bins(binned: list[_Binned], n: int, p: int) -> tuple[Any, ...]:
    """Return the fields of `RankedColumns` from `first_bin` on."""
    sizes, usual = np.zeros((2, p), dtype=np.intp)
    for one in binned:
        sizes[one.features] = one.sizes
    first_bin, nothing = np.append(0, np.cumsum(sizes)), np.zeros(0, dtype=np.int32)
    values, rows, bins = np.empty(first_bin[-1]), list[Array](), list[Array]()
    masks = np.zeros(n * (0 < len(values) <= _MASK_BITS), dtype=np.uint64)
    for one in binned:
        shifts = first_bin[one.features + 1] - np.cumsum(one.sizes)
        places = (np.arange(len(one.levels)) + np.repeat(shifts, one.sizes)).astype(np.int32)
        usual[one.features], values[places] = places[one.usual], one.levels
        if len(masks):
            np.add.at(masks, one.rows, (1 << places.astype(np.uint64))[one.bins])
        else:
            rows.append(one.rows)
            bins.append(places[one.bins])
    indptr, entries = np.zeros(n + 1, dtype=np.intp), nothing
    by_column = np.zeros(p + 1, dtype=np.intp), nothing, nothing
    if len(values) > _MASK_BITS:
        from scipy.sparse import csr_array

        at = np.concatenate(rows), np.concatenate(bins)
        by_row = csr_array((np.ones(len(at[0]), dtype=bool), at), shape=(n, len(values)))
        by_bin = by_row.tocsc()
        indptr, entries = by_row.indptr.astype(np.intp), np.asarray(by_row.indices, np.int32)
        by_column = (
            by_bin.indptr[first_bin].astype(np.intp),
            np.asarray(by_bin.indices, np.int32),
            np.repeat(np.arange(len(values), dtype=np.int32), np.diff(by_bin.indptr)),
        )
    features = np.repeat(np.arange(p, dtype=np.int32), sizes)
    return first_bin, usual, features, values, masks, indptr, entries, by_column


def rank_columns(design: Design) -> RankedColumns:
    """Rank every feature."""
    n, p, ranked = design.n_rows, design.n_features, _rank_each(design)
    listed = sorted(one for one in ranked if isinstance(one, _Listed))
    features = np.array([one.feature for one in listed], dtype=np.intp)
    has_ranks = np.array([one.ranks is not None for one in listed], dtype=bool)
    slots = np.full(p, -1, dtype=np.intp)
    slots[features] = np.arange(len(listed))
    return RankedColumns(
        [one.values for one in listed],
        features,
        np.array([one.order for one in listed], dtype=np.int32).reshape(-1, n),
        np.array([one.ranks for one in listed if one.ranks is not None], np.int32).reshape(-1, n),
        np.where(has_ranks, np.cumsum(has_ranks) - 1, -1),
        slots,
        *_number_bins([one for one in ranked if isinstance(one, _Binned)], n, p),
    )
