"""The elastic net on a working set of columns, by the cheapest method that is accurate."""

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.problem import Problem
from fastreg._moments.products import CANCELLATION_LIMIT, CONDITION_LIMIT
from fastreg._runtime.backend import kernels
from fastreg._solvers.elastic_net.blocks import DenseBlock, SparseBlock, is_thin
from fastreg._solvers.elastic_net.fits import PathFits
from fastreg._solvers.elastic_net.large_support import LargeSupport
from fastreg._solvers.penalty import Penalty

# So few columns always get a Gram matrix; with the most, it and its factor take 128 MB each.
_FEW_COLUMNS, _MOST_COLUMNS = 500, 4000
_PASSES_PER_FIT, _THIN_PASSES = 80, 10  # about what sweeps need for one strength; on thin rows
_CROWDING = 5  # and how many times more for a support near or past the row count
_ROUGH_GAP = 1e-3  # of the total sum of squares: enough for an intermediate fit by sweeps
_ROUNDING = 8 * float(np.finfo(np.float64).eps)  # of a sum, relative to its terms


class Subproblem:
    """Some columns and their coefficients.

    Each column has a slot, which it keeps until it is replaced, so that the Gram matrix and the
    support's factor outlive changes to the set.
    """

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self.problem, self.penalty, columns = problem, penalty, problem.columns
        self.columns, self.total = columns, float(columns.target_squares[0])
        self.index, self.coef = np.zeros(0, dtype=np.intp), np.zeros(0)
        self._block = (DenseBlock if columns.design.sparse is None else SparseBlock)(columns)
        self._gram = np.zeros((1, 1, 1))  # the target takes the last slot
        self._stale = np.zeros(0, dtype=bool)  # slots that the Gram matrix has yet to learn
        self._factor = kernels.SupportFactor()
        self._passes_per_fit = float(_THIN_PASSES if is_thin(columns.design) else _PASSES_PER_FIT)
        self._precise = self._is_perfect = False

    @property
    def has_every_column(self) -> bool:
        """Whether the set is all of X."""
        return bool(len(self.index) == self.problem.n_features)

    def keep(self, wanted: Indices, held: Mask) -> None:
        """Bring in the wanted columns, in place of those that are neither wanted nor held."""
        marks = np.zeros(self.problem.n_features, dtype=bool)
        marks[wanted] = True
        spare = np.flatnonzero(~held & ~marks[self.index])
        marks[self.index] = False
        if not len(entering := np.flatnonzero(marks)):
            return
        old, n_new = len(self.index), max(len(entering) - len(spare), 0)
        slots = np.append(spare, np.arange(old, old + n_new))[: len(entering)]
        self.index = np.append(self.index, np.zeros(n_new, dtype=np.intp))
        self.coef = np.append(self.coef, np.zeros(n_new))
        self._stale = np.append(self._stale, np.ones(n_new, dtype=bool))
        self.index[slots], self._stale[slots] = entering, True
        self._block.put(self.index, slots)

    def in_use(self) -> Mask:
        """Return which slots hold the support."""
        used: Mask = self.coef != 0
        used[self._factor.support] = True
        return used

    def residuals(self, coefs: Floats) -> Floats:
        """Return the residuals of each row of `coefs`."""
        if not coefs.any():
            return np.tile(self.columns.targets, (len(coefs), 1))
        residuals: Floats = self.columns.targets - self._block.combine(coefs)
        return residuals

    def margin(self, coefs: Floats) -> float:
        """Return how far under its penalty a unit column's correlation must be, to be left out.

        A column within the rounding of its correlation could still gain, together with others that
        it nearly cancels. That cannot be where nothing is left to gain, or room to admit it.
        """
        rounding = _ROUNDING * float(np.sqrt(self.total + self._magnitudes(coefs).max()))
        return -8 * rounding if self._is_perfect or len(self.index) >= _MOST_COLUMNS else rounding

    def solve(
        self, l1: Floats, l2: Floats, intermediate: Mask, tol: float, max_iter: int, n_left: int
    ) -> PathFits:
        """Solve for each pair of strengths. The method is chosen to suit `n_left` such fits."""
        fits = self._solve(l1, l2, intermediate, tol, max_iter, n_left)
        self._is_perfect = not (l1[-1] or l2[-1]) and fits.squares[-1] <= tol
        return fits

    def _solve(
        self, l1: Floats, l2: Floats, intermediate: Mask, tol: float, max_iter: int, n_left: int
    ) -> PathFits:
        if not len(self.index):
            zeros, ones = np.zeros(len(l1)), np.ones(len(l1), dtype=np.intp)
            return PathFits(np.zeros((len(l1), 0)), zeros, zeros, zeros + self.total, ones)
        start, tols = self.coef.copy(), np.where(intermediate, _ROUGH_GAP * self.total, tol)
        if not self._suits_gram(l2, n_left):
            fits = self._sweep(l1, l2, tols, max_iter)
            if len(self.index) > _MOST_COLUMNS:  # no method is left, so report any rounding
                cancel = self._magnitudes(fits.coefs) > CONDITION_LIMIT * self.total
                return fits._replace(rounding=fits.rounding * cancel)
            if len(fits.gaps) == len(l1) and (fits.gaps <= tols).all() and self._trusts(fits, tols):
                return fits
        fits = self._factorise(l1, l2, tol, max_iter)
        if not (self._precise or self._trusts(fits, tols)):
            self._precise, self._stale[:] = True, True
            self.coef, self._factor = start, kernels.SupportFactor()
            fits = self._factorise(l1, l2, tol, max_iter)
        return fits._replace(rounding=fits.rounding * (not self._precise))

    def _trusts(self, fits: PathFits, tols: Floats) -> bool:
        """Whether float64 was enough for some fits."""
        modest = self._magnitudes(fits.coefs) <= CANCELLATION_LIMIT * self.total
        return bool((modest & (fits.rounding <= tols)).all())

    def _magnitudes(self, coefs: Floats) -> Floats:
        """Return the squares of the terms that sum to each fit."""
        squares: Floats = np.einsum("kj,kj,j->k", coefs, coefs, self.columns.squares[self.index])
        return squares

    def _gram_passes(self, l2: Floats, n_fits: int) -> float:
        """Return how many sweeps take as long as that many fits would with a Gram matrix."""
        size = len(self.index)
        if size > _MOST_COLUMNS:
            return np.inf
        support = (int(np.count_nonzero(self.coef)) + size) // 2  # a guess at what it will be
        factoring = max(support**3 - len(self._factor.support) ** 3, 0) / 6
        if l2[0] > l2[-1]:  # each ridge needs a factor of its own
            factoring = n_fits * support**3 / 6
        work = self._block.cross_work() * self._stale.mean() + factoring + n_fits * 10 * size**2
        return float(work / max(self._block.n_values, 1))

    def _suits_gram(self, l2: Floats, n_left: int) -> bool:
        size = len(self.index)
        if size <= _FEW_COLUMNS or self._precise:
            return size <= _MOST_COLUMNS
        passes = self._passes_per_fit * n_left
        if 2 * np.count_nonzero(self.coef) > len(self.columns.roots):
            # Only a ridge keeps so large a support from being nearly singular.
            passes *= _CROWDING if l2[-1] else np.inf
        return bool(self._gram_passes(l2, n_left) < passes)

    def _sweep(self, l1: Floats, l2: Floats, tols: Floats, max_iter: int) -> PathFits:
        """Solve without a Gram matrix, but stop short once one would have been quicker."""
        self._factor, squares = kernels.SupportFactor(), self.columns.squares[self.index]
        solver = LargeSupport(self._block, squares, self.penalty.take(self.index), self.coef)
        fits, patience = [], max(self._gram_passes(l2, len(l1)), 3 * _PASSES_PER_FIT * len(l1))
        for k, tol in enumerate(tols):
            fits.append(solver.solve(l1[k], l2[k], tol, max_iter, patience))
            if fits[-1].gaps[0] > tol and patience < np.inf:
                self._passes_per_fit = max(self._passes_per_fit, 4 * solver.n_passes / len(fits))
                break
        return PathFits.join(fits)

    def _factorise(self, l1: Floats, l2: Floats, tol: float, max_iter: int) -> PathFits:
        gram = self._current_gram()
        solver = kernels.CoordinateDescent(
            gram, self.penalty.take(self.index).table, self.coef, self._factor
        )
        return PathFits(*solver.path(l1, l2, tol, max_iter))

    def _current_gram(self) -> kernels.Gram:
        size, slots = len(self.index), np.flatnonzero(self._stale)
        if len(slots) and self._precise:
            products = self.problem.select(self.index).products(precise=True)
            self._gram = products.about(centre=self.problem.centre).scatter
        elif len(slots):
            self._make_room(size)
            rows, self._gram[0, -1, slots] = self._block.cross(slots)
            self._gram[0][slots, :size], self._gram[0][:size, slots] = rows, rows.T
        self._stale[:] = False
        return kernels.Gram(self._gram, size, self._gram.shape[1] - 1)

    def _make_room(self, size: int) -> None:
        if size >= len(old := self._gram[0]):
            held = int(np.flatnonzero(~self._stale).max(initial=-1)) + 1
            room = min(2 * size, _MOST_COLUMNS) // 16 * 16 + 24  # an odd number of cache lines
            self._gram = np.empty((1, room, room))
            self._gram[0, :held, :held] = old[:held, :held]
            self._gram[0, -1, :held], self._gram[0, -1, -1] = old[-1, :held], self.total
