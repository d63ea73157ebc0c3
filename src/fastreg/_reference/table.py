"""Rows of features, targets and weights."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Array, Floats, Indices


class Table:
    """Dense parts, compressed sparse rows, codes and polynomial terms, read as float64."""

    def __init__(
        self,
        n_rows: int,
        n_features: int,
        parts: tuple[tuple[int, Any], ...],
        sparse: tuple[Array, Array, Floats] | None = None,
        targets: Array | None = None,
        weights: Floats | None = None,
        rows: Indices | None = None,
        expansion: tuple[Floats, Floats, Indices] | None = None,
        codes: tuple[Any, ...] = (),
    ) -> None:
        self.n_rows, self.n_features, self.codes = n_rows, n_features, codes
        self.parts = tuple((at, _as_array(part)) for at, part in parts)
        self.times = [None if one.times is None else _as_array(one.times) for one in codes]
        self.rows, self.expansion = np.arange(n_rows) if rows is None else rows, expansion
        self.y = np.empty((n_rows, 0)) if targets is None else np.c_[targets][self.rows]
        self.weights = np.ones(n_rows) if weights is None else weights[self.rows]
        self.n_targets, self.sparse = self.y.shape[1], None
        if sparse is not None:
            from scipy.sparse import csr_array

            indptr, indices, values = sparse
            entries = slice(indptr[0], indptr[-1])
            arrays = values[entries], indices[entries], indptr - indptr[0]
            self.sparse = csr_array(arrays, shape=(len(indptr) - 1, n_features))[self.rows]

    def blocks(self, start: int, stop: int, row_values: int) -> Iterator[slice]:
        """Cut some rows so that working arrays stay small."""
        size = max(2**17 // max(row_values, 1), 1)
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))

    def exact_features(self, rows: slice) -> DoubleDouble:
        """Return features; only polynomial terms have low parts."""
        stored = self.rows[rows]
        out = np.zeros((len(stored), self.n_features))
        if self.sparse is not None:
            out += self.sparse[rows].todense()
        for positions, values in self._entries(stored):
            out[np.arange(len(stored)), positions] += values
        for at, part in self.parts:
            out[:, at : at + part.shape[1]] = part[stored]
        features = DoubleDouble(out)
        if self.expansion is not None:
            centre, scale, runs = self.expansion
            n = len(centre)
            features[:, :n] = (features[:, :n] - DoubleDouble(centre)) * DoubleDouble(scale)
            for term, parent, length, j in runs:
                features[:, term : term + length] = (
                    features[:, parent : parent + length] * features[:, j : j + 1]
                )
        return features

    def read(self, start: int, stop: int) -> Floats:
        """Return the features of some rows."""
        return self.exact_features(slice(start, stop)).high

    def matrices(self, start: int, stop: int) -> Iterator[tuple[slice, Any]]:
        """Yield blocks of rows, which stay sparse if every feature is."""
        if self.sparse is not None and not self.parts and self.expansion is None:
            yield slice(start, stop), self.sparse[start:stop]
        elif self.codes and self.expansion is None:
            yield slice(start, stop), self._as_sparse(self.rows[start:stop])
        else:
            for rows in self.blocks(start, stop, self.n_features):
                yield rows, self.read(rows.start, rows.stop)

    def _entries(self, stored: Indices) -> Iterator[tuple[Array, Floats]]:
        """Yield each coded column's position and value in some rows; for no position, a zero."""
        for (values, lookup, *_), times in zip(self.codes, self.times, strict=True):
            positions = lookup[values[stored].astype(np.intp) + 1]
            yield positions.clip(0), (positions >= 0) * (1.0 if times is None else times[stored, 0])

    def _as_sparse(self, stored: Indices) -> Any:
        from scipy.sparse import csr_array

        columns, entries = map(list, zip(*self._entries(stored), strict=True))
        for at, part in self.parts:
            columns += [np.full(len(stored), at + j) for j in range(part.shape[1])]
            entries += list(part[stored].T)
        places = np.tile(np.arange(len(stored)), len(columns)), np.concatenate(columns)
        return csr_array((np.concatenate(entries), places), shape=(len(stored), self.n_features))


# In the order of `fastreg._data.computed.OPERATIONS`, after loading an input and a constant.
_OPERATIONS: list[Callable[..., Any]] = [
    lambda a, b, _: a + b,
    lambda a, b, _: a - b,
    lambda a, b, _: a * b,
    lambda a, b, _: a / b,
    lambda a, b, _: a**b + (a * 0 + b * 0),
    lambda a, b, c: a + c * b,
    lambda a, b, _: np.minimum(a, b) + (a * 0 + b * 0),
    lambda a, b, _: np.maximum(a, b) + (a * 0 + b * 0),
    lambda a, b, _: (a < b) + (a * 0 + b * 0),
    lambda a, b, _: (a == b) + (a * 0 + b * 0),
    lambda a, b, _: np.where(b != 0, 0, a),
    *(lambda a, *_, f=f: f(a) for f in (np.log, np.log1p, np.exp, np.sqrt, np.abs)),
]


@np.errstate(all="ignore")
def _as_array(part: Any) -> Array:
    """Return an array, chunks, or the outputs of a program, as one matrix."""
    if not hasattr(part, "program"):
        return np.asarray(part)
    (instructions, constants, outputs, *_), registers = part.program, list[Floats]()
    for (operation, a, b), c in zip(instructions, constants, strict=True):
        if operation == 0:
            registers.append(np.asarray(part.inputs[a], np.float64).ravel())
        elif operation == 1:
            registers.append(np.full(len(part), c))
        else:
            registers.append(_OPERATIONS[operation - 2](registers[a], registers[b], c))
    return np.column_stack([registers[k] for k in outputs])
