"""Rows of features, targets and weights."""

from collections.abc import Iterator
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
        self.parts = tuple((at, np.asarray(part)) for at, part in parts)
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
        for values, lookup, *_ in self.codes:
            positions = lookup[values[stored].astype(np.intp) + 1]
            out[positions >= 0, positions[positions >= 0]] = 1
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

    def _as_sparse(self, stored: Indices) -> Any:
        from scipy.sparse import csr_array

        ones = np.ones(len(stored))
        columns = [lookup[values[stored].astype(np.intp) + 1] for values, lookup, *_ in self.codes]
        entries = [ones * (positions >= 0) for positions in columns]
        for at, part in self.parts:
            columns += [np.full(len(stored), at + j) for j in range(part.shape[1])]
            entries += list(part[stored].T)
        places = np.tile(np.arange(len(stored)), len(columns)), np.concatenate(columns).clip(0)
        return csr_array((np.concatenate(entries), places), shape=(len(stored), self.n_features))
