"""Ill-conditioned wide ridge, as a tall problem on an orthonormal basis of the rows.

Householder QR with sorted rows and pivoting is accurate column by column of Z, whatever the units
(Cox and Higham 1998). The rank comes from the normalised columns.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.measuring import exact_combinations
from fastreg._moments.problem import Problem
from fastreg._runtime.parallel import interruptible
from fastreg._solvers.certificate import ACCEPTABLE, EXACT, Certificate
from fastreg._solvers.least_squares import cholesky
from fastreg._solvers.least_squares.dual import DualProblem, solve_each_alpha
from fastreg._solvers.plan import DUAL, ROW_SPACE
from fastreg._solvers.task import Solution, Task

_LARGE = 30  # times the columns that complete the rank; the rounding of such a column matters
_MOST_ROTATED = 2048  # columns; rotating them all takes cubic time
_EPS = float(np.finfo(np.float64).eps)


def solve(problem: Problem, task: Task, last: Solution | None = None) -> Solution:
    """Solve at each alpha from one QR factorisation."""
    is_tall = problem.rows is None or problem.n_rows > problem.n_features
    if last is not None and last.route != DUAL and is_tall:
        return last  # on tall data it is no surer than a factor in double-double
    reduced = cache(RowSpace)

    def solve_one(dual: DualProblem, alpha: float) -> Solution:
        space = reduced(dual, _LARGE)
        if space.error(alpha) > ACCEPTABLE and len(dual.scale) <= _MOST_ROTATED:
            space = reduced(dual, 0)  # the columns that cancel are of the usual size
        return space.solve(alpha)

    return solve_each_alpha(problem, task, solve_one)


class RowSpace:
    """Z' = Q R with pivoting, after a rotation that takes the cancellation out of large columns."""

    def __init__(self, dual: DualProblem, large: float) -> None:
        """A column is large at `large` times the norm of those that complete the rank."""
        from scipy.linalg import qr

        n, p, columns = dual.n_rows, len(dual.scale), dual.columns
        check_memory(4 * n * p, "Factoring these ill-conditioned rows", "Use a larger alpha.")
        self.dual, norms = dual, dual.norms()
        self.used = used = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        sizes = np.sqrt(columns.squares + columns.weight * columns.means**2) * dual.scale
        noise = (sizes * columns.design.resolution)[used]  # the rounding of each column's values
        rows = self._centred(np.vstack([block for _, block in dual.blocks()])[used])
        rows[np.linalg.norm(rows, axis=1) <= 8 * noise] = 0  # the unpenalised columns span them
        norms = norms[used]
        reference = norms[min(3 * n // 2, len(used) - 1)] if len(used) else 0
        self.rotation = np.eye(0)  # from the rotated columns' coefficients to the features'
        m = int(np.count_nonzero(norms > large * reference))
        if m + bool(m and len(dual.basis)) > 1:
            rows[:m], noise[:m] = self._rotate(rows[:m], noise[:m])
            norms = np.linalg.norm(rows, axis=1)
        self.order = order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        rows, work = rows[order], len(order) * n * min(n, len(order))
        values = interruptible(
            lambda: np.linalg.svd(rows / norms[order, None], compute_uv=False), work
        )
        floor = np.linalg.norm(np.minimum(noise[order] / norms[order], 1e-3))
        self.rank = rank = int(np.count_nonzero(values > floor + 16 * _EPS * np.sqrt(len(order))))
        if rank:
            basis, upper, pivots = interruptible(
                lambda: qr(rows, mode="economic", pivoting=True, overwrite_a=True), work
            )
            design = replace(Design.of(upper[:rank].T), y=dual.targets.T[pivots])
            self.basis, self.reduced = basis[:, :rank], Problem(design, False)
            self.condition, self.largest = values[0] / values[rank - 1], norms.max()

    def _centred(self, rows: Floats) -> Floats:
        """Remove what the rounding of a mean leaves of a constant."""
        exact = self.dual.fitted_exactly
        return np.asarray(rows - (rows @ exact.T) @ exact)

    def _rotate(self, rows: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Turn the large columns by their singular vectors, which keeps the coefficients' norm.

        Computed from the stored values, their differences are then exact. One that is within the
        rounding of those values becomes zero. A second turn removes what the first left in it.
        """
        dual, large, turn = self.dual, self.used[: len(rows)], np.eye(len(rows))
        features = np.append(large, dual.unpenalised)
        for _ in range(2):
            root = np.asarray(np.linalg.qr(rows.T, mode="r")).T
            turn = turn @ interruptible(partial(np.linalg.svd, root), 4 * len(rows) ** 3)[0]
            factors = turn * dual.scale[large, None]
            rows = dual.combinations(large, factors)
            if len(dual.basis):  # subtract what the unpenalised columns explain, exactly too
                free = dual.columns.design.select(dual.unpenalised)
                free.y = np.zeros((free.n_rows, len(rows)))
                free.y[dual.columns.rows] = (rows / dual.columns.roots).T
                explained = cholesky.solve(Problem(free, dual.columns.centre), Task()).coef
                rows = dual.combinations(features, np.vstack([factors, -explained.T]))
            rows = self._centred(rows)
        self.rotation, noise = factors, np.abs(turn).T @ noise
        _, upper = np.linalg.qr(rows.T)  # each one's norm apart from the larger ones
        apart = np.zeros(len(rows))
        apart[: len(upper)] = np.abs(upper.diagonal())
        norms = np.linalg.norm(rows, axis=1)
        is_noise = (norms <= 4 * noise) & (apart <= noise)
        return rows * ~is_noise[:, None], np.minimum(noise, 4 * _EPS * norms)

    def error(self, alpha: float) -> float:
        """Return the relative error that rounding the columns could leave in the coefficients."""
        if not self.rank:
            return 0.0
        return float(_EPS * min(self.condition, self.largest / alpha**0.5 if alpha else np.inf))

    def solve(self, alpha: float) -> Solution:
        """Return the fit at one alpha. Without a ridge, the data's own rounding does as much."""
        dual, certificate = self.dual, Certificate(error=self.error(alpha)) if alpha else EXACT
        turned = np.zeros((len(dual.targets), len(self.used)))
        if self.rank:
            fit = cholesky.solve(self.reduced, Task((alpha,)))
            turned[:, self.order] = fit.coef @ self.basis.T
        if m := len(self.rotation):  # its terms cancel, as the large columns did
            back = exact_combinations(self.rotation, turned[:, :m].T.copy(), centre=False)
            turned[:, :m] = back.T / dual.scale[self.used[:m]]
        coef = np.zeros((len(turned), len(dual.scale)))
        coef[:, self.used] = turned
        return dual.solution(coef, ROW_SPACE, certificate, self.rank)
