"""Leave-one-out for wide data, from the products of its rows."""

from functools import cached_property, partial

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._runtime.parallel import interruptible, run
from fastreg._solvers.certificate import EXACT
from fastreg._solvers.least_squares.dual import DualProblem
from fastreg._solvers.least_squares.spectrum import CLEAR_CONDITION
from fastreg._solvers.plan import DUAL
from fastreg._solvers.task import Solution, Task
from fastreg._validation.leave_one_out.refits import LEAST_SLACK, LeaveOneOut

_SPILL, _TINY = 1e-8, 1e-300  # the first leaves a residual about eight digits
_FEW_ALPHAS = 12  # a factor for each takes less time than one eigendecomposition
_THREADED_ROWS = 200  # with fewer, a factor takes less time than waking a thread


class WideLeaveOneOut(LeaveOneOut):
    """With K the rows' products and a = (K + alpha)^-1 y, a residual is a_i / its diagonal."""

    def __init__(self, problem: Problem, task: Task) -> None:
        super().__init__(problem, task)
        self.dual, alphas = DualProblem(problem, task.shape), np.asarray(task.alphas)
        self._exact_shares = (self.dual.fitted_exactly**2).sum(axis=0)
        self._known: dict[float, tuple[Floats, Floats, float]] = {}
        self._learn(alphas if len(alphas) <= _FEW_ALPHAS else alphas.min(keepdims=True))
        condition = self._known[alphas.min()][2]
        self.is_clear = condition < CLEAR_CONDITION
        self._uses_factors = self.is_clear and len(alphas) <= _FEW_ALPHAS
        self.least_alpha = alphas.min() * condition / CLEAR_CONDITION if self.is_clear else 0.0
        self.round_size = 2 if self._uses_factors else 4

    def final(self, alpha: float) -> Solution | None:
        """See `LeaveOneOut`."""
        solution = self.dual.solve(alpha)
        return solution if solution.certificate.holds(self.task.tol) else None

    def path(self, alphas: Floats) -> Solution | None:
        """See `LeaveOneOut`."""
        if not self.is_clear:
            return None
        duals = self._inverses(alphas)[0].reshape(-1, self.dual.n_rows)
        return self.dual.solution(self.dual.correlate(duals), DUAL, EXACT)

    def training_errors(self, alphas: Floats) -> Floats | None:
        """See `LeaveOneOut`. The weighted residuals are alpha * a."""
        if not self.is_clear:
            return None
        squares = (self._inverses(alphas)[0] ** 2).sum(axis=2) * alphas[:, None] ** 2
        return np.ravel(squares / self.dual.columns.weight)

    def residuals(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        columns, (duals, diagonals) = self.dual.columns, self._inverses(alphas)
        least = np.maximum(LEAST_SLACK * np.sort(diagonals)[:, diagonals.shape[1] // 2], 0)
        # Dependent rows give large duals, whose rounding spills into those of the other rows.
        spill = np.linalg.norm(duals, axis=2) / (np.abs(self.dual.targets).max(axis=1) + _TINY)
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
        return (gains[:, None] * (self.dual.targets @ vectors)) @ vectors.T, gains @ vectors.T**2

    def _learn(self, alphas: Floats) -> None:
        dual, new = self.dual, list(set(alphas) - self._known.keys())
        along_exact = self._exact_shares / (dual.typical + np.array(new)[:, None])

        def invert(k: int) -> None:
            factor = dual.factorise(new[k])
            diagonal = factor.inverse_diagonal() - along_exact[k]
            self._known[new[k]] = factor.solve(dual.targets), diagonal, factor.condition()

        threaded = len(dual.system) >= _THREADED_ROWS
        run(invert, range(len(new)), self.design.n_jobs if threaded else 1)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """The eigenvalues of K, and its vectors as columns; by QR where squaring loses too much."""
        n, exact = self.dual.n_rows, self.dual.fitted_exactly
        if self.is_clear:
            values, vectors = interruptible(lambda: np.linalg.eigh(self.dual.system), 4 * n**3)
        else:
            root: Floats = np.zeros((0, n))
            for _, block in self.dual.blocks(largest_first=True):
                stacked = np.vstack([root, block])
                root = np.asarray(
                    interruptible(partial(np.linalg.qr, stacked, "r"), n * stacked.size)
                )
            square = np.pad(root, ((0, n - len(root)), (0, 0)))
            _, values, turn = interruptible(lambda: np.linalg.svd(square), 4 * n**3)
            values, vectors = values**2, turn.T
        return np.maximum(values, 0), vectors - exact.T @ (exact @ vectors)
