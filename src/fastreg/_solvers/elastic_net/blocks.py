"""Copies of a few centred, weighted columns, each in a slot, dense or sparse as the design is."""

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._moments.columns import Columns, product
from fastreg._moments.measuring import raw_products
from fastreg._runtime.backend import kernels

_THIN_ROW, _ROWS_PER_COLUMN = 16, 4  # `Design.row_values` of five entries


def is_thin(design: Design) -> bool:
    """Whether rows are many and have a few entries each, as one-hot ones do.

    The columns' products are then sparse too, and no support can come near the number of rows.
    """
    if not design.is_sparse or design.n_rows < _ROWS_PER_COLUMN * design.n_features:
        return False
    n_full = 0  # columns of numbers, which count as they did before they were compressed
    if design.sparse and not design.sparse.by_rows:
        n_full = int((2 * np.diff(design.sparse.indptr) > design.sparse.length).sum())
    return design.row_values - 2 * n_full <= _THIN_ROW


class DenseBlock:
    """One column in each row of `values`."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.n_jobs = columns, columns.design.n_jobs
        self.values = self._room = np.empty((0, len(columns.roots)))

    @property
    def n_values(self) -> float:
        """The work of one sweep."""
        return self.values.size

    def cross_work(self) -> float:
        """Return the work of multiplying all pairs of columns, which runs in tiles."""
        return self.values.size * len(self.values) / 13

    def put(self, index: Indices, slots: Indices) -> None:
        """Hold the columns in `index`, of which only those in `slots` are new."""
        new = self.columns.dense(index[slots])
        if not len(self.values):
            self.values = self._room = new
            return
        if len(index) > len(self._room):
            self._room = np.empty((2 * len(index), new.shape[1]))
            self._room[: len(self.values)] = self.values
        self.values = self._room[: len(index)]
        self.values[slots] = new

    def cross(self, slots: Indices) -> tuple[Floats, Floats]:
        """Return the products of some columns (rows) with all of them, and with the target."""
        some = self.values[slots]
        with_target = np.einsum("ji,i->j", some, self.columns.targets[0])
        return product(self.values, some, self.n_jobs).T, with_target

    def combine(self, coefs: Floats) -> Floats:
        """Return the sum of the columns weighted by each row of `coefs`."""
        return product(self.values.T, coefs, self.n_jobs).T

    def correlate(self, residual: Floats) -> Floats:
        """Return each column's product with a residual."""
        return product(self.values, residual[None], self.n_jobs)[:, 0]

    def row_products(self, slots: Indices, weights: Floats) -> Floats:
        """Return sum(weight * x x') over some columns x."""
        return raw_products(Design.of(self.values[slots], self.n_jobs).weighted(weights))

    def quadratic(self, squares: Floats) -> kernels.Columns:
        """Return the sum of squares left by fitting the target."""
        return kernels.DenseColumns(self.values, self.columns.targets[0], squares)


class SparseBlock:
    """As `DenseBlock`, with each row of `matrix` standing for itself less its mean."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.matrix, self.means = columns.sparse(np.zeros(0, dtype=np.intp))

    @property
    def n_values(self) -> float:
        """See `DenseBlock`. An entry takes as long as ten dense values, or in `SparseGram` two."""
        return (2.0 if is_thin(self.columns.design) else 10.0) * float(self.matrix.nnz)

    def cross_work(self) -> float:
        """See `DenseBlock`."""
        return (
            30.0 * float(self.matrix.nnz) * (1 + float(self.matrix.nnz) / len(self.columns.roots))
        )

    def put(self, index: Indices, slots: Indices) -> None:
        """See `DenseBlock`."""
        self.matrix, self.means = self.columns.sparse(index)

    def cross(self, slots: Indices) -> tuple[Floats, Floats]:
        """See `DenseBlock`."""
        some = self.matrix[slots]
        products = (some @ self.matrix.T).todense()
        products -= np.outer(self.means[slots] * self.columns.weight, self.means)
        return products, some @ self.columns.targets[0]

    def combine(self, coefs: Floats) -> Floats:
        """See `DenseBlock`."""
        offsets = np.einsum("kj,j->k", coefs, self.means)
        combined: Floats = coefs @ self.matrix - np.outer(offsets, self.columns.roots)
        return combined

    def correlate(self, residual: Floats) -> Floats:
        """See `DenseBlock`."""
        return np.asarray(self.matrix @ residual - self.means * (self.columns.roots @ residual))

    def row_products(self, slots: Indices, weights: Floats) -> Floats:
        """See `DenseBlock`."""
        some, means, roots = self.matrix[slots], self.means[slots], self.columns.roots
        half = np.outer((weights * means) @ some - roots * (weights @ means**2) / 2, roots)
        return np.asarray((some.T @ some.multiply(weights[:, None])).todense() - half - half.T)

    def quadratic(self, squares: Floats) -> kernels.Columns:
        """See `DenseBlock`."""
        if is_thin(self.columns.design):
            columns, gram = self.columns, Compressed.of(self.matrix @ self.matrix.T).arrays
            products, total = self.matrix @ columns.targets[0], columns.target_squares[0]
            return kernels.SparseGram(gram, self.means, columns.weight, products, total, squares)
        arrays, roots = Compressed.of(self.matrix).arrays, self.columns.roots
        return kernels.SparseColumns(arrays, self.means, roots, self.columns.targets[0], squares)


type Block = DenseBlock | SparseBlock
