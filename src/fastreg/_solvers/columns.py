"""A design seen column by column, centred and weighted, for data too wide for moments."""

from typing import Any

import numpy as np

from fastreg._backend import kernels
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._parallel import row_spans, run
from fastreg._solvers.penalty import Penalty, penalty_table
from fastreg._typing import Array, Floats, Indices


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

    def penalty_table(self, penalty: Penalty) -> Floats:
        """Return the penalty's weights and bounds for these features."""
        resolution = self.design.resolution
        return penalty_table(
            penalty, self.weight, self._means, self._spreads, resolution, centre=self.centre
        )

    def intercepts(self, coef: Floats, columns: Indices | slice = slice(None)) -> Floats:
        """Return the intercept that goes with each row of `coef`."""
        means = np.resize(self.target_means, len(coef))  # rows take the targets in turn
        return means - np.einsum("kj,j->k", coef, self.means[columns])  # type: ignore[no-any-return]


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
        if isinstance(self._transposed, Compressed):
            stored = Design.of(self._transposed).take(index)
            values: Array = stored.table().read(0, stored.n_rows)
        else:
            values = self._transposed[index]
        values, means = values[:, self.rows], self.means[index, None]
        is_copy = values.dtype == np.float64 and not isinstance(index, slice)
        block: Floats = np.subtract(values, means, out=values if is_copy else None)
        if self.design.weights is not None:
            block *= self.roots
        return block

    def block(self, index: Indices) -> "DenseBlock | SparseBlock":
        """Return some columns, stored as the design stores them."""
        if not isinstance(self._transposed, Compressed):
            return DenseBlock(np.ascontiguousarray(self.dense(index)), self.design.n_jobs)
        matrix = self._transposed.matrix()[index]
        if not isinstance(self.rows, slice):
            matrix = matrix[:, self.rows]
        counts, means = np.diff(matrix.indptr), self.means[index]
        if (full := counts == len(self.roots)).any():  # may have an offset that would cancel
            matrix.data -= np.repeat(means * full, counts)
            means = means * ~full
        if self.design.weights is not None:
            matrix.data *= self.roots[matrix.indices]
        return SparseBlock(matrix, means, self.roots, self.design.n_jobs)


class DenseBlock:
    """Centred columns, one in each row of `values`."""

    def __init__(self, values: Floats, n_jobs: int | None) -> None:
        self.values, self.n_jobs, self._room = values, n_jobs, values

    def with_columns(self, slots: Indices, new: Any) -> "DenseBlock | None":
        """Return the block with other columns in some slots, or None if it must be read anew."""
        size = max(len(self.values), slots.max() + 1)
        if size > len(self._room):
            self._room = np.empty((2 * size, self.values.shape[1]))
            self._room[: len(self.values)] = self.values
        self.values = self._room[:size]
        self.values[slots] = new.values
        return self

    def gram_limit(self) -> float:
        """Return the count of such columns past which sweeping them beats their Gram matrix."""
        return 3 * self.values.shape[1]  # type: ignore[no-any-return]

    def correlate(self, vectors: Floats) -> Floats:
        """Return the product of each column (rows) with each centred vector (columns)."""
        return product(self.values, vectors, self.n_jobs)

    def cross(self, other: Any) -> Floats:
        """Return the products of these columns (rows) with another block's (columns)."""
        return self.correlate(other.values)

    def combine(self, coefs: Floats) -> Floats:
        """Return the sum of the columns weighted by each row of `coefs`."""
        return product(self.values.T, coefs, self.n_jobs).T

    def quadratic(self, target: Floats, squares: Floats) -> "kernels.Columns":
        """Return the sum of squares left by fitting `target`."""
        return kernels.DenseColumns(self.values, target, squares)


class SparseBlock:
    """As `DenseBlock`, with each column standing for itself less `means` times `roots`."""

    def __init__(self, matrix: Any, means: Floats, roots: Floats, n_jobs: int | None) -> None:
        self.matrix, self.means, self.roots, self.n_jobs = matrix, means, roots, n_jobs

    def with_columns(self, slots: Indices, new: Any) -> "SparseBlock | None":
        """See `DenseBlock`."""
        return None

    def gram_limit(self) -> float:
        """See `DenseBlock`."""
        return float(np.sqrt(24 * self.matrix.nnz))

    def correlate(self, vectors: Floats) -> Floats:
        """See `DenseBlock`."""
        return product(Compressed.of(self.matrix), vectors, self.n_jobs)

    def cross(self, other: Any) -> Floats:
        """See `DenseBlock`."""
        products: Floats = (self.matrix @ other.matrix.T).todense()
        products -= np.outer(self.means * np.sum(self.roots**2), other.means)
        return products

    def combine(self, coefs: Floats) -> Floats:
        """See `DenseBlock`."""
        offsets = np.einsum("kj,j->k", coefs, self.means)
        combined: Floats = coefs @ self.matrix - np.outer(offsets, self.roots)
        return combined

    def quadratic(self, target: Floats, squares: Floats) -> "kernels.Columns":
        """See `DenseBlock`."""
        arrays = Compressed.of(self.matrix).arrays
        return kernels.SparseColumns(arrays, self.means, self.roots, target, squares)
