"""Codes, sums by level, and the sparse matrices of pairs of levels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Array, Floats, Indices
from fastreg._reference.moments import paired_columns
from fastreg._reference.table import Table

Pairs = tuple[Indices, Array, Floats]  # compressed rows, whose values have high and any low parts

aligned_zeros = np.zeros


def look_up(codes: Array, lookup: Array) -> Array:
    """Return `lookup[codes + 1]`."""
    return lookup[codes.astype(np.intp) + 1]


def encode_text(
    objects: Array, is_missing: Callable[[Any], bool]
) -> tuple[Array, list[str]] | None:
    """Return each string's code, with -1 for missing, and the strings; None for other objects."""
    if not all(isinstance(value, str) or is_missing(value) for value in objects):
        return None
    places: dict[str, int] = {}
    codes = [places.setdefault(x, len(places)) if isinstance(x, str) else -1 for x in objects]
    return np.array(codes, dtype=np.min_scalar_type(-max(len(places), 1))), list(places)


def count_codes(
    codes: Array, n_codes: int, weights: Floats | None = None
) -> tuple[Indices, Floats]:
    """Return the rows of positive weight that have each code from -1 on, and their weight."""
    slots, weights = codes.astype(np.intp) + 1, np.ones(len(codes)) if weights is None else weights
    totals = np.bincount(slots, weights, n_codes + 1).astype(np.float64)
    return np.bincount(slots[weights > 0], minlength=n_codes + 1), totals


def _sum_by(groups: Array, values: DoubleDouble, n_groups: int) -> DoubleDouble:
    """Return each group's sum of some rows, by adding neighbours within the groups in rounds."""
    order = np.argsort(groups, kind="stable")
    groups, values = groups[order], values[order]
    while (groups[1:] == groups[:-1]).any():
        is_second = (np.arange(len(groups)) - np.searchsorted(groups, groups)) % 2 == 1
        seconds = np.flatnonzero(is_second)
        values[seconds - 1] = values[seconds - 1] + values[seconds]
        groups, values = groups[~is_second], values[~is_second]
    totals = DoubleDouble(np.zeros((n_groups, *values.high.shape[1:])))
    totals[groups] = values
    return totals


@np.errstate(all="ignore")
def sum_by_level(table: Table, codes: Any, start: int, stop: int) -> Floats:
    """Return the sum of weight * [1, features, targets] at each position."""
    rows, (values, lookup, positions, *_) = slice(start, stop), codes
    block = np.c_[np.ones(stop - start), table.read(start, stop), table.y[rows]]
    terms = DoubleDouble(block) * DoubleDouble(table.weights[rows, None])
    return _sum_by(look_up(values[table.rows[rows]], lookup), terms, positions.stop).planes()


def find_ones(
    table: Table, searched: Floats, start: int, stop: int, most: int
) -> tuple[Indices, Array] | None:
    """Return the rows' entries in the searched columns; None if any is not 1, or past `most`."""
    with np.errstate(all="ignore"):
        block = table.read(start, stop) * searched
    rows, columns = np.nonzero(block)
    if len(rows) > most or (block[rows, columns] != 1).any():
        return None
    return np.searchsorted(rows, np.arange(stop - start + 1)), columns.astype(np.int32)


def sum_pairs(
    rows: Array, columns: Array, weights: Floats | None, n_rows: int, n_columns: int
) -> Pairs:
    """Return the matrix that adds up the weights, or ones, at (row, column), without zeros."""
    given = np.ones((1, len(rows))) if weights is None else weights
    cells, places = np.unique(rows.astype(np.intp) * n_columns + columns, return_inverse=True)
    values = _sum_by(places, DoubleDouble(*given), len(cells)).planes()
    cells, values = cells[values[0] != 0], values[: 1 + (weights is not None), values[0] != 0]
    indptr = np.searchsorted(cells // n_columns, np.arange(n_rows + 1))
    return indptr, (cells % n_columns).astype(np.int32), np.ascontiguousarray(values)


def _rows_of(matrix: Pairs) -> Indices:
    return np.repeat(np.arange(len(matrix[0]) - 1), np.diff(matrix[0]))


def _scipy(matrix: Pairs, n_columns: int) -> Any:
    from scipy.sparse import csr_array

    indptr, indices, values = matrix
    return csr_array((values[0], indices, indptr), shape=(len(indptr) - 1, n_columns), copy=True)


@np.errstate(all="ignore")
def add_sparse_product(
    out: Floats, matrix: Pairs, x: Floats, sign: float = 1, transposed: bool = False
) -> None:
    """Add sign * M @ x, or the same with the transpose of M, to `out` in its precision."""
    if len(out) == 1:
        m = _scipy(matrix, (out if transposed else x).shape[1])
        out[0] += sign * ((m.T if transposed else m) @ x[0])
        return
    targets, sources = (_rows_of(matrix), matrix[1])[:: -1 if transposed else 1]
    terms = DoubleDouble(*sign * matrix[2][:, :, None]) * DoubleDouble(*x[:, sources])
    out[:] = (DoubleDouble(*out) + _sum_by(targets, terms, out.shape[1])).planes()


def normal_product(matrix: Pairs, gains: Floats, x: Floats, start: int, stop: int) -> Floats:
    """Return M' diag(gains) M x over some rows of M."""
    rows = _scipy(matrix, len(x))[start:stop]
    return np.asarray(rows.T @ (gains[start:stop, None] * (rows @ x)))


def sum_row_squares(matrix: Pairs, gains: Floats, n_columns: int, start: int, stop: int) -> Floats:
    """Return T, with T + T' = M' diag(gains) M over some rows of M."""
    rows = _scipy(matrix, n_columns)[start:stop]
    return np.asarray(np.asarray((rows.T @ (rows * gains[start:stop, None])).todense()) / 2)


def sampled_products(matrix: Pairs, dense: Floats, rows: Array, columns: Array) -> Floats:
    """Return the entries of M @ dense.T at each (row, column)."""
    return np.asarray((_scipy(matrix, dense.shape[1]) @ dense.T)[rows, columns])


def connect(matrix: Pairs, n_columns: int) -> tuple[Array, Array]:
    """Return the connected component of each row and column, named by its first column or -1."""
    from scipy.sparse import block_array, csgraph

    m = _scipy(matrix, n_columns)
    labels = csgraph.connected_components(block_array([[None, m.T], [m, None]]))[1]
    firsts = np.unique(labels, return_index=True)[1][labels].astype(np.int32)
    return np.where(firsts < n_columns, firsts, -1)[n_columns:], firsts[:n_columns]


@np.errstate(all="ignore")
def subtract_products(scatter: Floats, left: Floats, right: Floats) -> None:
    """Subtract left' right from `scatter` in double-double, for the entries that it holds."""
    total, step = DoubleDouble(*scatter), max(2**17 // scatter[0].size, 1)
    for first in range(0, left.shape[1], step):
        x, z = (DoubleDouble(*side[:, first : first + step]) for side in (left, right))
        total = total - (x[:, :, None] * paired_columns(z, scatter.shape[2])).sum()
    scatter[:] = total.planes()
