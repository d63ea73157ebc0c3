"""What is left of the factors' equations once the largest factor is eliminated.

With that factor's diagonal block d, its block B with the others, and their own block A, this is
C = A - B' diag(1 / d) B. For two factors it is the Laplacian of a graph.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._base.checks import fits_in_memory
from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.pairs import Pairs
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import interruptible, run, spans
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.effects.sparse_factor import SparseFactor, factor_cost, iterate_columns

MOST_INVERTED = 5000  # slots; the inverse takes 200 MB and a second or two
_ALWAYS_DENSE, _MOST_DENSE = 200, 2000
_STEPS = 30  # that conjugate gradients take, for a solve and its refinement, if well connected
_MOST_STEPS, _MOST_WORK = 20_000, 1e12  # of one solve, so that none goes on for minutes
_TOL = 1e-8  # of a solve's residual; refinement doubles the digits
_MOST_LANCZOS, _ROOT_TOL = 2000, 1e-3
_ROUNDING = 1e-14  # of the diagonal, under which a pivot is lost
# Costs, in multiply-adds of the tiled product: of an entry in a sparse product, of a slot in a
# step of conjugate gradients, of Python in such a step, and of an entry in forming a sparse C.
_ENTRY, _SLOT, _STEP, _FORMING = 40, 600, 2e6, 2000


class ReducedSystem:
    """C on the `free` slots. Its solutions are zero on the others."""

    def __init__(
        self,
        gains: Floats,
        coupling: Pairs,
        diagonal: Floats,
        among: Pairs,
        free: Mask,
        factors: Indices,
        n_jobs: int | None,
        like: ReducedSystem | None = None,
    ) -> None:
        """`gains` are 1 / d, `coupling` is B, and A is `diagonal` + `among` + `among`'.

        `factors` numbers each slot's factor. If a system `like` this was factored, so is this.
        """
        self.gains, self.coupling, self.diagonal, self.among = gains, coupling, diagonal, among
        self.free, self.size, self.factors, self.n_jobs = free, len(free), factors, n_jobs
        counts = np.diff(coupling.indptr)
        self._fill, self._lock = float(counts @ counts), threading.Lock()
        self._step_cost = _ENTRY * 2.0 * (len(coupling.indices) + len(among.indices))
        self._step_cost += _SLOT * (len(gains) / 4 + self.size)
        dense_cost = _ENTRY * (self._fill + self.size**2) / 2 + float(free.sum()) ** 3 / 4
        self._dense_cost = dense_cost if self.size <= _MOST_DENSE else np.inf
        self._spent = 0.0  # on conjugate gradients, in all solves so far
        self._direct: Callable[[Floats], Floats] | None = None
        if self.size <= _ALWAYS_DENSE or self._dense_cost < _STEPS * (self._step_cost + _STEP):
            self._direct = self._dense_solver()
        elif like is not None and like._direct is not None:
            self._direct = self._factor.solve if like._is_factored else self._dense_solver()

    def without(self, slots: Indices) -> ReducedSystem:
        """Return the system with more slots held at zero."""
        free = self.free.copy()
        free[slots] = False
        return ReducedSystem(
            self.gains,
            self.coupling,
            self.diagonal,
            self.among,
            free,
            self.factors,
            self.n_jobs,
            self,
        )

    def times(self, x: Floats) -> Floats:
        """Return C @ x, for x that is zero off the free slots."""
        out = self.diagonal[None, :, None] * x
        out -= self.coupling.normal_product(self.gains, x, self.n_jobs)
        self.among.add_product(out, x[None])
        self.among.add_product(out, x[None], transposed=True)
        return np.asarray(np.multiply(out[0], self.free[:, None]))

    def solve(self, b: Floats) -> Floats:
        """Return C^-1 b to about eight digits or more, for each column of b."""
        b = b * self.free[:, None]
        with self._lock:  # the factors have working memory of their own
            if self._direct is None:
                x, has_converged = self._iterate(b)
                if has_converged:
                    return x
                if self._dense_cost < self._spent or self._dense_cost < self._factor_cost:
                    self._direct = self._dense_solver()
                elif self._factor_cost < np.inf:
                    self._direct = self._factor.solve
                else:
                    return x
            return self._direct(b)

    def affords(self, n_columns: int, budget: float) -> bool:
        """Return whether so many solves fit in a budget of work, and factor C if that helps."""
        work = n_columns * self._iterated_cost
        with self._lock:
            if self._direct is None and self._is_worth_factoring(min(work, budget)):
                self._direct = self._factor.solve
        if self._direct is not None:
            n_entries = self._factor.factor.nnz if self._is_factored else self.size**2
            work = n_columns * (_ENTRY * n_entries + _SLOT * self.size)
        return work <= budget

    @property
    def _is_factored(self) -> bool:
        return "_factor" in vars(self)

    @cached_property
    def _iterated_cost(self) -> float:
        """The work of conjugate gradients on one column."""
        before = self._spent
        self.solve(np.random.default_rng(0).normal(size=(self.size, 1)))
        return self._spent - before

    def root_times(self, columns: Floats) -> Floats:
        """Return R @ columns, for an R such that R R' is C to about three digits.

        Without a factor, R = S K^(1/2) for K = S^-1 C S^-1 and S^2 = diag(C). With Lanczos's basis
        V and tridiagonal T, K^(1/2) v is about V T^(1/2) e_1. The basis is made twice, not kept.
        """
        if self._is_factored:
            return np.asarray(self._factor.root_times(columns) * self.free[:, None])
        from scipy.linalg import eigh_tridiagonal

        columns = columns * self.free[:, None]
        scale, norm = np.sqrt(self.pivots)[:, None], float(np.linalg.norm(columns))

        def lanczos() -> Iterator[tuple[Floats, float, float]]:
            last, v, beta = np.zeros_like(columns), columns / norm, 0.0
            for _ in range(_MOST_LANCZOS):
                image = self.times(v / scale) / scale - beta * last
                image -= (alpha := dot(image.ravel(), v.ravel())) * v
                yield v, alpha, (beta := dot(image.ravel(), image.ravel()) ** 0.5)
                last, v = v, image / beta

        alphas, betas, pivot, residual = list[float](), [0.0], 1.0, 1.0
        for _, alpha, beta in lanczos():  # until conjugate gradients would have that residual
            pivot = alpha - betas[-1] ** 2 / pivot
            alphas, betas = [*alphas, alpha], [*betas, beta]
            if pivot <= 0 or (residual := residual * beta / pivot) <= _ROOT_TOL:
                break
        values, vectors = eigh_tridiagonal(alphas, betas[1:-1])
        amounts, out = vectors @ (np.sqrt(values.clip(0)) * vectors[0]), np.zeros_like(columns)
        for amount, (v, _, _) in zip(amounts, lanczos(), strict=False):
            out += amount * v
        return np.asarray(out * scale * norm)

    def _dense(self) -> Floats:
        """Return the rows and columns of C for the free slots."""
        arrays, n = self.coupling.arrays, self.coupling.n_rows
        n_tasks = np.clip(self._fill / max(4 * self.size**2, 2**20), 1, 8)  # each has a matrix
        half, *rest = run(
            lambda span: kernels.sum_row_squares(arrays, self.gains, self.size, *span),
            spans(n, n / n_tasks),
            self.n_jobs,
        )
        for part in rest:
            half += part
        rows, columns, weights = self.among.entries()
        half[rows, columns] -= weights[0]
        half[np.diag_indices(self.size)] -= self.diagonal / 2
        half = half[self.free].compress(self.free, axis=1)
        matrix = half + half.T
        return np.negative(matrix, out=matrix)

    def _dense_solver(self) -> Callable[[Floats], Floats]:
        # As a column's mean, the root of the diagonal sets the size of its rounding errors.
        matrix, free = self._dense(), np.flatnonzero(self.free)
        mean = np.zeros((2, len(free) + 1))
        mean[0] = np.append(np.sqrt(self.diagonal[free]), 1)
        factor = kernels.Factor(mean, matrix[None], len(free), 0.0, (_ROUNDING / 10) ** 0.5)

        def solve(b: Floats) -> Floats:
            x = np.zeros(b.shape)
            x[free] = factor.solve(np.ascontiguousarray(b[free].T)).T
            return x

        return solve

    @cached_property
    def pivots(self) -> Floats:
        """The diagonal of C, also off the free slots."""
        rows, columns, weights = self.coupling.entries()
        taken = np.bincount(columns, weights[0] ** 2 * self.gains[rows], self.size)
        return np.asarray(
            np.maximum(self.diagonal - taken, _ROUNDING * self.diagonal) + (self.diagonal == 0)
        )

    @cached_property
    def _sparse(self) -> Any:
        """C, with ones on the diagonal off the free slots."""
        from scipy.sparse import diags_array

        coupling, among = self.coupling.matrix(), self.among.matrix()
        coupling.data *= self.free[coupling.indices]
        mask, linked = diags_array(1.0 * self.free), np.flatnonzero(np.diff(coupling.indptr) > 1)
        coupling = coupling[linked]  # the other rows reach only the diagonal
        matrix = mask @ (among + among.T) @ mask - coupling.T @ (
            diags_array(self.gains[linked]) @ coupling
        )
        own = np.where(self.free, self.pivots, 1)
        return (matrix - diags_array(matrix.diagonal()) + diags_array(own)).tocsr()

    @cached_property
    def _factor_cost(self) -> float:
        """A bound on the work of a sparse factorisation, or infinity if it might not fit."""
        if not fits_in_memory(4 * int(min(self._fill, self.size**2))):
            return np.inf
        work = factor_cost(self._sparse)
        return work if work < _MOST_WORK else np.inf

    @cached_property
    def _factor(self) -> SparseFactor:
        from scipy.sparse import diags_array

        matrix = (self._sparse + diags_array(_ROUNDING * self.diagonal)).tocsr()  # never singular
        return SparseFactor(matrix, self._factor_cost)

    @cached_property
    def _constants(self) -> tuple[Pairs, Floats]:
        """The indicator u of each factor's free slots, as columns, and 1 / u'Cu."""
        ones = Pairs.one_per_row(self.factors, 1.0 * self.free[None], int(self.factors[-1]) + 1)
        columns = ones.dense()[0]
        squares = np.einsum("ij,ij->j", columns, self.times(columns))
        sizes = np.bincount(self.factors, self.diagonal)
        return ones, np.divide(1, squares, np.zeros(len(sizes)), where=squares > _TOL * sizes)

    def _preconditioner(self, width: int) -> Callable[[Floats], Floats]:
        """Return the product with 1 / diag(C) + sum(u u' / u'Cu), over those indicators.

        Only a held slot or a ridge resists a constant added to a factor. That gives C a tiny
        eigenvalue, on which the diagonal alone would spend half of the steps.
        """
        scaling = np.repeat(self.free / self.pivots, width).reshape(self.size, width)
        ones, gains = self._constants

        def precondition(residuals: Floats) -> Floats:
            out, totals = scaling * residuals, np.zeros((1, len(gains), width))
            ones.add_product(totals, residuals[None], transposed=True)
            ones.add_product(out[None], totals * gains[:, None])
            return out

        return precondition

    def _iterate(self, b: Floats) -> tuple[Floats, bool]:
        """Run conjugate gradients on all the columns as one, until factoring would be quicker."""
        times, cost, x = self.times, self._step_cost, np.zeros(b.shape)
        if self._fill <= 4 * len(self.coupling.indices):  # C is no larger than B
            times, cost = self._sparse.dot, 3.0 * _ENTRY * self._sparse.nnz + _SLOT * self.size
        steps = iterate_columns(times, self._preconditioner(b.shape[1]), b)
        for k, (x, squares) in enumerate(steps):
            if squares <= _TOL**2:
                break
            self._spent += cost * (2 + b.shape[1]) / 5 + _STEP  # columns share each entry
            if self._spent > self._dense_cost:
                return x, False
            if k >= _STEPS and (
                k >= _MOST_STEPS or k * cost > _MOST_WORK or self._is_worth_factoring(self._spent)
            ):
                return x, False
        return x, True

    def _is_worth_factoring(self, work: float) -> bool:
        """Return whether that much work is more than forming C, and more than factoring it."""
        return work > _FORMING * min(self._fill, self.size**2) and work > self._factor_cost

    @cached_property
    def inverse(self) -> Floats | None:
        """C^-1, or None if it is too large or too nearly singular."""
        if self.size > MOST_INVERTED:
            return None
        from scipy.linalg.lapack import dpotrf, dpotri

        matrix, inverse = self._dense(), np.zeros((self.size, self.size))
        if not (n := len(matrix)):
            return inverse
        root, failed = interruptible(lambda: dpotrf(matrix.T, overwrite_a=True), n**3 / 6)
        if failed:
            return None
        half = interruptible(lambda: dpotri(root, overwrite_c=True)[0], n**3 / 3)
        half[np.diag_indices(n)] /= 2
        inverse[np.ix_(self.free, self.free)] = half + half.T
        return inverse
