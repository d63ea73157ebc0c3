"""A design seen column by column, centred and weighted, for data too wide for moments."""

from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._moments.marginals import Centred, Marginals
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run, spans

_CACHED_VALUES = 2**15  # read at a time, so that centring them needs no second trip to memory


def product(matrix: Array | Compressed, vectors: Floats, n_jobs: int | None) -> Floats:
    """Return matrix @ vectors.T on the kernels, which unlike BLAS are safe in any thread."""
    design = Design.of(matrix, n_jobs)
    if not (design.n_features and len(vectors)):
        return np.zeros((design.n_rows, len(vectors)))
    return design.predict(vectors, 0.0, (len(vectors),))


def squared_norms(rows: kernels.Projection, design: Design) -> Floats:
    """Return z'z for each projected row of a design."""
    out, rank = np.empty((design.n_rows, 1)), rows.width
    gains, nothing = np.ones((rank, 1)), np.zeros((0, rank, 1))
    run(
        lambda span: kernels.leave_one_out(rows, np.zeros(0), gains, nothing, 0.0, *span, out),
        row_spans(design.n_rows, design.row_values * (1 + rank / 16)),
        design.n_jobs,
    )
    return out[:, 0]


class Columns(Centred):
    """Columns as sqrt(weight) * (x - mean), on the rows of positive weight of one matrix."""

    def __init__(self, design: Design, marginals: Marginals, *, centre: bool) -> None:
        super().__init__(marginals, centre=centre)
        self.design, weights = design, design.row_weights()
        self.rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.roots = np.sqrt(weights[self.rows])
        self.targets = np.ascontiguousarray(
            (design.targets()[self.rows] - self.target_means).T * self.roots
        )
        self._transposed: Array | Compressed = (
            design.sparse._replace(by_rows=True) if design.sparse else design.parts[0][1].T
        )

    def correlate(self, residuals: Floats) -> Floats:
        """Return the product of every column (rows) with each residual (columns)."""
        weighted = np.zeros((len(residuals), self.design.n_rows))
        weighted[:, self.rows] = residuals * self.roots
        if self.centre:  # centred residuals need no centred columns
            shares = self.roots**2 / self.weight
            weighted[:, self.rows] -= weighted.sum(axis=1, keepdims=True) * shares
        return product(self._transposed, weighted, self.design.n_jobs)

    def dense(self, index: Indices | slice) -> Floats:
        """Return some columns, as the rows of a new matrix."""
        if not isinstance(index, slice) and np.array_equal(index, np.arange(len(index))):
            index = slice(len(index))  # neighbours are read several times faster
        stored, means = Design.of(self._transposed).take(index), self.means[index, None]
        table, block = stored.table(), np.empty((stored.n_rows, len(self.roots)))

        def fill(span: tuple[int, int]) -> None:
            for first, last in spans(span[1] - span[0], _CACHED_VALUES / stored.n_features):
                some = slice(span[0] + first, span[0] + last)
                values = table.read(some.start, some.stop)[:, self.rows]
                np.subtract(values, means[some], out=block[some])
                if self.design.weights is not None:
                    block[some] *= self.roots

        run(fill, row_spans(stored.n_rows, stored.n_features), self.design.n_jobs)
        return block

    def sparse(self, index: Indices) -> tuple[Any, Floats]:
        """Return some sparse columns as rows, and the means that they have yet to lose."""
        assert isinstance(self._transposed, Compressed)
        matrix = self._transposed.matrix()[index]
        if not isinstance(self.rows, slice):
            matrix = matrix[:, self.rows]
        counts, means = np.diff(matrix.indptr), self.means[index]
        if (full := counts == len(self.roots)).any():  # may have an offset that would cancel
            matrix.data -= np.repeat(means * full, counts)
            means = means * ~full
        if self.design.weights is not None:
            matrix.data *= self.roots[matrix.indices]
        return matrix, means
