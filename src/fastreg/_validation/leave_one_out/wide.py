"""Leave-one-out for wide data, from the products of its rows."""

from functools import cached_property

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._runtime.parallel import run
from fastreg._solvers.dual import DualProblem, solve_dual
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solution import Solution
from fastreg._validation.leave_one_out.refits import CLEAR_CONDITION, LEAST_SLACK, LeaveOneOut

_SPILL, _TINY = 1e-8, 1e-300  # the first leaves a residual about eight digits
_FEW_ALPHAS = 12  # a factor for each takes less time than one eigendecomposition
_THREADED_ROWS = 200  # with fewer, a factor takes less time than waking a thread


class WideLeaveOneOut(LeaveOneOut):
    """With K the rows' products and a = (K + alpha)^-1 y, a residual is a_i / its diagonal."""

    def __init__(self, design: Design, penalty: Penalty, alphas: Floats, *, centre: bool) -> None:
        super().__init__(design, penalty, centre=centre)
        self.problem = DualProblem(design, penalty, centre=centre)
        self._exact_shares = (self.problem.fitted_exactly**2).sum(axis=0)
        self._known: dict[float, tuple[Floats, Floats, float]] = {}
        self._learn(alphas if len(alphas) <= _FEW_ALPHAS else alphas.min(keepdims=True))
        self.is_clear = self._known[alphas.min()][2] < CLEAR_CONDITION
        self._uses_factors = self.is_clear and len(alphas) <= _FEW_ALPHAS

    def solve(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        return super().solve(alphas) if np.ptp(alphas) else solve_dual(self.problem, alphas[0])

    def path(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        if not self.is_clear:
            return super().path(alphas)
        duals, _ = self._inverses(alphas)
        return self.problem.solution(self.problem.correlate(duals.reshape(-1, self.problem.n_rows)))

    def residuals(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        columns, (duals, diagonals) = self.problem.columns, self._inverses(alphas)
        least = np.maximum(LEAST_SLACK * np.median(diagonals, axis=1), 0)
        # Dependent rows give large duals, whose rounding spills into those of the other rows.
        spill = np.linalg.norm(duals, axis=2) / (np.abs(self.problem.targets).max(axis=1) + _TINY)
        least = np.maximum(least, _SPILL * spill.max(axis=1))
        diagonals[(diagonals <= least[:, None]) | (1 - self._exact_shares <= LEAST_SLACK)] = np.nan
        out = np.zeros((self.design.n_rows, self.design.n_targets, len(alphas)))
        out[columns.rows] = (duals / diagonals[:, None] / columns.roots).T
        return self._mend(out, alphas)

    def _inverses(self, alphas: Floats) -> tuple[Floats, Floats]:
        """Return, by alpha, the inverse times each target, and its diagonal."""
        if self._uses_factors:
            self._learn(alphas)
            duals, diagonals, _ = zip(*(self._known[alpha] for alpha in alphas), strict=True)
            return np.array(duals), np.array(diagonals)
        values, vectors = self._spectrum
        gains = 1 / (values + alphas[:, None])
        return (gains[:, None] * (self.problem.targets @ vectors)) @ vectors.T, gains @ vectors.T**2

    def _learn(self, alphas: Floats) -> None:
        problem, new = self.problem, list(set(alphas) - self._known.keys())
        along_exact = self._exact_shares / (problem.typical + np.array(new)[:, None])

        def invert(k: int) -> None:
            factor = problem.factorise(new[k])
            diagonal = factor.inverse_diagonal() - along_exact[k]
            self._known[new[k]] = factor.solve(problem.targets), diagonal, factor.condition()

        threaded = len(problem.system) >= _THREADED_ROWS
        run(invert, range(len(new)), self.design.n_jobs if threaded else 1)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """The eigenvalues of K, and its vectors as columns; by QR where squaring loses too much."""
        n, exact = self.problem.n_rows, self.problem.fitted_exactly
        if self.is_clear:
            values, vectors = np.linalg.eigh(self.problem.system)
        else:
            root: Floats = np.zeros((0, n))
            for _, block in self.problem.blocks(largest_first=True):
                root = np.asarray(np.linalg.qr(np.vstack([root, block]), mode="r"))
            _, values, turn = np.linalg.svd(np.pad(root, ((0, n - len(root)), (0, 0))))
            values, vectors = values**2, turn.T
        return np.maximum(values, 0), vectors - exact.T @ (exact @ vectors)
