"""Factoring a sparse positive definite matrix, whose few dense rows are a border that goes last."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from fastreg._base.checks import fits_in_memory
from fastreg._base.types import Floats, Mask
from fastreg._runtime.parallel import interruptible
from fastreg._solvers.conjugate_gradient import conjugate_gradient, diagonal_preconditioner

_DENSE_ROW = 10  # times the mean count of entries in a row
_MOST_BORDER = 1000
_SPARSE_FACTOR = 10  # the cost of a multiply-add here, in those of the tiled product
_ENTRY = 200  # and that of an entry in a step of conjugate gradients
_QUICK, _MOST_STEPS, _TOL = 1e9, 2000, 1e-15


def _border(matrix: Any) -> Mask:
    """Return which rows are dense."""
    counts = np.diff(matrix.indptr)
    least = np.sort(counts)[-_MOST_BORDER] if len(counts) > _MOST_BORDER else 0
    return np.asarray(counts > max(_DENSE_ROW * counts.mean(), least))


def _bounds(matrix: Any, n_border: int) -> tuple[float, float]:
    """Bound the multiply-adds and the entries of a factor, with some full rows after the matrix."""
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    size, ranks = matrix.shape[0], np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    widths = ranks - np.minimum.reduceat(ranks[matrix.indices], matrix.indptr[:-1]) + 1.0
    # Leaves and chains are eliminated without fill, which leaves at most two nodes per cycle.
    cycles = (matrix.nnz - size) / 2 - size + connected_components(matrix, False)[0]
    n_entries = min(widths.sum(), matrix.nnz + 2 * cycles**2)
    work = min(widths @ widths, (2 * cycles) ** 3 / 3)
    # A column of c entries takes (c + n_border)^2.
    bordering = n_border * (size + n_border)
    return work + n_border * (2 * n_entries + bordering), n_entries + bordering


def factor_cost(matrix: Any) -> float:
    """Bound the work of factoring a CSR matrix, or return infinity if it might not fit."""
    bounds = [_bounds(matrix, 0)]
    if (border := _border(matrix)).any():
        bounds.append(_bounds(matrix[~border][:, ~border], int(border.sum())))
    work, n_entries = min(bounds)
    work = _SPARSE_FACTOR * (work + 100 * matrix.nnz)
    return float(work) if fits_in_memory(4 * int(n_entries)) else np.inf


def _factorise(matrix: Any, ordering: str, work: float) -> Any:
    from scipy.sparse.linalg import splu

    options = {"permc_spec": ordering, "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return interruptible(lambda: splu(matrix.tocsc(), **options), work)


class SparseFactor:
    """L diag(d) L', for a CSR matrix in the order of minimum degree."""

    def __init__(self, matrix: Any, work: float) -> None:
        self.order = np.arange(matrix.shape[0])
        if (border := _border(matrix)).any():  # ordering takes quadratic time with dense rows
            inner = _factorise(matrix[~border][:, ~border], "MMD_AT_PLUS_A", work).perm_c
            self.order = np.append(self.order[~border][np.argsort(inner)], self.order[border])
            self.factor = _factorise(matrix[self.order][:, self.order], "NATURAL", work)
        else:
            self.factor = _factorise(matrix, "MMD_AT_PLUS_A", work)

    def solve(self, b: Floats) -> Floats:
        """Return the inverse times each column of b."""
        x = np.empty(b.shape)
        x[self.order] = self.factor.solve(b[self.order])
        return x

    def root_times(self, columns: Floats) -> Floats:
        """Return R @ columns, for an R such that R R' is the matrix."""
        out, roots = np.empty(columns.shape), np.sqrt(np.abs(self.factor.U.diagonal()))
        out[self.order] = (self.factor.L @ (roots[:, None] * columns))[self.factor.perm_r]
        return out


def iterate_columns(
    times: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], b: Floats
) -> Iterator[tuple[Floats, float]]:
    """Yield the iterates of conjugate gradients on all the columns of b as one system.

    Each column counts alike in the squared relative residual, which comes with each iterate.
    """
    norms = np.sqrt(np.einsum("ij,ij->j", b, precondition(b)))
    steps = conjugate_gradient(
        lambda d: times(d.reshape(b.shape)).ravel(),
        (b / np.where(norms > 0, norms, 1)).ravel(),
        lambda r: precondition(r.reshape(b.shape)).ravel(),
    )
    for x, _, size in steps:
        yield x.reshape(b.shape) * norms, size


def solve_sparse(matrix: Any, b: Floats) -> Floats:
    """Return matrix^-1 b to rounding: by conjugate gradients, unless factoring is quicker."""
    if (work := factor_cost(matrix)) > _QUICK:
        n_steps = int(min(work / (_ENTRY * matrix.nnz * b.shape[1]), _MOST_STEPS))
        precondition = diagonal_preconditioner(1 / matrix.diagonal()[:, None])
        for x, squares in islice(iterate_columns(matrix.dot, precondition, b), n_steps):
            if squares <= _TOL**2:
                return x
    return SparseFactor(matrix, work).solve(b)
