"""SciPy sparse matrices as checked, compressed rows or columns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.arrays import as_numbers

_MOST_INDEX = np.iinfo(np.int32).max


class Compressed(NamedTuple):
    """Sorted entries without duplicates, in the types that the kernels read."""

    indptr: Indices
    indices: NDArray[np.int32]
    values: Floats
    by_rows: bool
    length: int  # of a compressed row or column
    resolution: float = 0.0  # the precision that the values were given in, if coarser than float64

    @classmethod
    def of(cls, matrix: Any, resolution: float = 0.0) -> Compressed:
        """Wrap a canonical CSR or CSC matrix."""
        by_rows = matrix.format == "csr"
        return cls(
            np.require(matrix.indptr, np.intp, ["C", "A"]),
            np.require(matrix.indices, np.int32, ["C", "A"]),
            np.require(matrix.data, np.float64, ["C", "A"]),
            by_rows,
            matrix.shape[by_rows],
            resolution,
        )

    @property
    def arrays(self) -> tuple[Indices, NDArray[np.int32], Floats]:
        """What a kernel takes."""
        return self.indptr, self.indices, self.values

    @property
    def n_entries(self) -> int:
        """The number of stored values."""
        return int(self.indptr[-1] - self.indptr[0])

    def matrix(self) -> Any:
        """Return a SciPy array on the same values."""
        from scipy.sparse import csr_array

        first, last = self.indptr[0], self.indptr[-1]
        indptr = (self.indptr - first).astype(np.int32 if last <= _MOST_INDEX else np.int64)
        rows = csr_array(
            (self.values[first:last], self.indices[first:last], indptr),
            shape=(len(indptr) - 1, self.length),
        )
        return rows if self.by_rows else rows.T

    def oriented(self, *, by_rows: bool) -> Compressed:
        """Return the same matrix compressed by rows or by columns."""
        if by_rows == self.by_rows:
            return self
        return Compressed.of(self.matrix().asformat("csr" if by_rows else "csc"), self.resolution)


def as_sparse_columns(matrix: Array) -> Any:
    """Return a dense matrix as CSC, several times faster than SciPy's way through coordinates."""
    from scipy.sparse import csc_array

    n, p = matrix.shape
    values, rows = np.array(matrix.T, np.float64, order="C"), np.arange(n, dtype=np.int32)
    columns = csc_array((values.ravel(), np.tile(rows, p), n * np.arange(p + 1)), shape=(n, p))
    columns.eliminate_zeros()
    return columns


def read_sparse(X: Any) -> Compressed:
    """Check a sparse matrix of any format, and never write to it."""
    from scipy import sparse

    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, but has shape {X.shape}. Reshape your data.")
    if max(X.shape) > _MOST_INDEX:
        raise ValueError(f"A sparse X may have at most {_MOST_INDEX:,} rows and columns.")
    if X.format in ("dia", "dok", "lil"):
        X = X.tocoo()
    values = as_numbers(X.data, "X")
    resolution = float(np.finfo(np.float32).eps) if values.dtype == np.float32 else 0.0
    values = values.astype(np.float64, copy=False)  # so that summing duplicates cannot wrap
    # A new object on the same arrays has no cached claims about them, and checks them.
    try:
        if X.format == "coo":
            matrix = sparse.coo_array((values, (X.row, X.col)), shape=X.shape).tocsr()
        else:
            matrix = getattr(sparse, f"{X.format}_array")((values, X.indices, X.indptr), X.shape)
            matrix.check_format(full_check=True)
            if np.any(np.diff(matrix.indptr) < 0):
                raise ValueError("indptr must not decrease")
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}. Rebuild it.") from None
    if matrix.format == "bsr":
        matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Compressed.of(matrix, resolution)
