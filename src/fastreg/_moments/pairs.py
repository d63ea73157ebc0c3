"""The weights that the levels of two factors share, as a sparse matrix in double-double."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans

_TASK_VECTORS, _MOST_TASKS, _ENTRIES_PER_OUTPUT = 2**16, 16, 64


class Pairs(NamedTuple):
    """Compressed rows, whose values have a first axis of high and any low parts."""

    indptr: Indices
    indices: Array
    values: Floats
    n_columns: int

    @classmethod
    def of(
        cls, rows: Array, columns: Array, weights: Floats | None, shape: tuple[int, int]
    ) -> Pairs:
        """Add up the weights, or ones, at each (row, column)."""
        rows, columns = (np.ascontiguousarray(x, np.int32) for x in (rows, columns))
        weights = None if weights is None else np.ascontiguousarray(weights)
        indptr, indices, values = kernels.sum_pairs(rows, columns, weights, *shape)
        return cls(indptr, indices, values if values[1:].any() else values[:1], shape[1])

    @classmethod
    def joined(
        cls, entries: Sequence[tuple[Array, Array, Floats]], shape: tuple[int, int]
    ) -> Pairs:
        """Add up several lists of rows, columns and weights."""
        rows, columns, weights = zip(*entries, strict=True)
        planes = max(map(len, weights))
        padded = [x if len(x) == planes else np.vstack([x, np.zeros_like(x)]) for x in weights]
        return cls.of(np.concatenate(rows), np.concatenate(columns), np.hstack(padded), shape)

    @classmethod
    def one_per_row(cls, columns: Array, values: Floats, n_columns: int) -> Pairs:
        """Return the matrix with one entry in each row."""
        indices, values = np.asarray(columns, np.int32), np.ascontiguousarray(values)
        return cls(np.arange(len(indices) + 1), indices, values, n_columns)

    @property
    def arrays(self) -> tuple[Indices, Array, Floats]:
        """What a kernel takes."""
        return self.indptr, self.indices, self.values

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    def entries(self) -> tuple[Array, Array, Floats]:
        """Return the row, the column and the weight of each entry."""
        rows = np.repeat(np.arange(self.n_rows, dtype=np.int32), np.diff(self.indptr))
        return rows, self.indices, self.values

    def transposed(self) -> Pairs:
        """Return the matrix compressed by its other factor."""
        rows, columns, weights = self.entries()
        return Pairs.of(columns, rows, weights, (self.n_columns, self.n_rows))

    def dense(self) -> Floats:
        """Return the high and low parts of the whole matrix."""
        (rows, columns, weights), out = self.entries(), np.zeros((2, self.n_rows, self.n_columns))
        out[: len(weights), rows, columns] = weights
        return out

    def matrix(self) -> Any:
        """Return a SciPy array of the high parts, which may sort its own entries."""
        from scipy.sparse import csr_array

        arrays = self.values[0], self.indices, self.indptr
        return csr_array(arrays, shape=(self.n_rows, self.n_columns), copy=True)

    def add_product(
        self,
        out: Floats,
        x: Floats,
        sign: float = 1,
        transposed: bool = False,
        n_jobs: int | None = 1,
    ) -> None:
        """Add sign * M @ x, or the same with M', to `out`. Both have high and any low parts."""
        n_tasks = len(self.indices) * len(out) * (out.shape[2] + 7) // 8 // _TASK_VECTORS
        if transposed:  # each task then needs an output of its own
            n_tasks = min(n_tasks, len(self.indices) // (_ENTRIES_PER_OUTPUT * self.n_columns))
        if n_tasks < 2:
            return kernels.add_sparse_product(out, self.arrays, x, sign, transposed)

        def multiply(span: tuple[int, int]) -> Floats:
            rows, some = (
                slice(*span),
                (self.indptr[span[0] : span[1] + 1], self.indices, self.values),
            )
            own = np.zeros(out.shape) if transposed else out[:, rows]
            kernels.add_sparse_product(own, some, x[:, rows] if transposed else x, sign, transposed)
            return own

        parts = run(multiply, spans(self.n_rows, self.n_rows / min(n_tasks, _MOST_TASKS)), n_jobs)
        for part in parts if transposed else ():
            add_rows_to(out, part)

    def normal_product(self, gains: Floats, x: Floats, n_jobs: int | None) -> Floats:
        """Return M' diag(gains) M x in float64."""
        n_entries, x = len(self.indices), np.ascontiguousarray(x)
        n_tasks = min(  # each has an output of its own
            n_entries * (x.shape[1] + 3) // 8 // _TASK_VECTORS,
            n_entries // (_ENTRIES_PER_OUTPUT // 4 * self.n_columns),
            _MOST_TASKS,
        )
        total, *rest = run(
            lambda span: kernels.normal_product(self.arrays, gains, x, *span),
            spans(self.n_rows, self.n_rows / max(n_tasks, 1)),
            n_jobs,
        )
        return sum(rest, total)


def add_rows_to(
    out: Floats, rows: Floats, places: Array | None = None, n_jobs: int | None = 1
) -> None:
    """Add each row to that of `out` at its place, by default the same, in their precision."""
    n = rows.shape[1]
    if places is None:
        Pairs.one_per_row(np.arange(n, dtype=np.int32), np.ones((1, n)), n).add_product(
            out, rows, n_jobs=n_jobs
        )
    else:
        Pairs.one_per_row(places, np.ones((1, n)), out.shape[1]).add_product(
            out, rows, transposed=True
        )
