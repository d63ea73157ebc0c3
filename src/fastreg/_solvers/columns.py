"""A design seen column by column, centred and weighted, for data too wide for moments."""

from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run, spans
from fastreg._solvers.penalty import Penalty, penalty_table

_CACHED_VALUES = 2**15  # read at a time, so that centring them needs no second trip to memory


def product(matrix: Array | Compressed, vectors: Floats, n_jobs: int | None) -> Floats:
    """Return matrix @ vectors.T on the kernels, which unlike BLAS are safe in any thread."""
    design = Design.of(matrix, n_jobs)
    if not (design.n_features and len(vectors)):
        return np.zeros((design.n_rows, len(vectors)))
    return design.predict(vectors, 0.0, (len(vectors),))


class ColumnMoments:
    """The weighted mean and centred sum of squares of each feature and target."""

    def __init__(self, design: Design, *, centre: bool) -> None:
        p, weights = design.n_features, design.row_weights()
        table = np.zeros((2, p + design.n_targets))
        if design.sparse is not None:
            columns = design.sparse.oriented(by_rows=False)
            kernels.sparse_column_moments(columns.arrays, weights, table[:, :p])
        tasks = [
            (part[:, first:last], table[:, at + first : at + last])
            for at, part in (*design.parts, (p, design.targets()))
            for first, last in row_spans(part.shape[1], design.n_rows)
        ]
        n_jobs = design.n_jobs if design.n_rows * p > 2**19 else 1
        run(lambda task: kernels.column_moments(task[0], weights, task[1]), tasks, n_jobs)
        self.design, self.centre, self.weight = design, centre, float(weights.sum())
        design.check_range(self.weight, *table)
        self._means, self._spreads = table[:, :p]
        # The fit's own origin: the means, or zero where there is no intercept.
        means = table[0] * centre
        squares = table[1] if centre else table[1] + self.weight * table[0] ** 2
        self.means, self.target_means = means[:p], means[p:]
        self.squares, self.target_squares = squares[:p], squares[p:]

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each feature."""
        return np.sqrt(self._spreads / self.weight)  # type: ignore[no-any-return]

    def penalty_table(self, penalty: Penalty) -> Floats:
        """Return the penalty's weights and bounds for these features."""
        resolution = self.design.resolution
        return penalty_table(
            penalty, self.weight, self._means, self._spreads, resolution, centre=self.centre
        )

    def intercepts(self, coef: Floats) -> Floats:
        """Return the intercept that goes with each row of `coef`."""
        means = np.resize(self.target_means, len(coef))  # rows take the targets in turn
        return means - np.einsum("kj,j->k", coef, self.means)  # type: ignore[no-any-return]


class Columns(ColumnMoments):
    """Columns as sqrt(weight) * (x - mean), on the rows of positive weight."""

    def __init__(self, design: Design, *, centre: bool) -> None:
        super().__init__(design.consolidated(), centre=centre)
        design, weights = self.design, self.design.row_weights()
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
