"""Leave-one-out under bounds: the closed form, for each row that changes no bound's activity."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.columns import product
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Task
from fastreg._validation.leave_one_out.refits import LEAST_SLACK, LeaveOneOut

_MOST_CONDITION = 1e6  # of the free columns, up to which float64 leaves the leverages ten digits


class BoundedLeaveOneOut(LeaveOneOut):
    """Let H be the curvature of the free coefficients, and u = H^-1 x for a row's free columns.

    Leaving out the row moves those by -t u, for t = weight * residual / (1 - leverage). That is
    the optimum if they stay within their bounds, and the others' gradients keep their signs.
    """

    def __init__(self, problem: Problem, task: Task) -> None:
        super().__init__(problem, task)
        self.products = problem.trusted_products().about(centre=problem.centre)
        self.penalty = self.task.penalty(problem)

    def _all_residuals(self, alphas: Floats) -> Floats:
        design, means, p = self.design, self.products.means, self.design.n_features
        task = self.task._replace(alphas=alphas)
        coefs = solve(self.problem, task, warn=True).full_coef(p).reshape(len(alphas), -1, p)
        X, y = (
            design.filled().table().read(0, design.n_rows) - means[:p],
            design.targets() - means[p:],
        )
        out = np.empty((*y.shape, len(alphas)))
        for a, strength in enumerate(task.strengths(self.problem)):
            for k, coef in enumerate(coefs[a]):
                out[:, k, a] = self._closed_form(X, y[:, k], coef, strength * self.penalty.l2)
        return self._mend(out, alphas)

    def _closed_form(self, X: Floats, y: Floats, coef: Floats, ridge: Floats) -> Floats:
        """Return the residuals for centred rows, with NaN for any that needs a refit."""
        lower, upper, weights = self.penalty.lower, self.penalty.upper, self.weights
        is_free = (lower < coef) & (coef < upper)
        free, held = np.flatnonzero(is_free), np.flatnonzero(~is_free & self.penalty.movable)
        factor = factorise(self.products.select(free), ridge[free])
        if factor.rank < len(free) or factor.condition() > _MOST_CONDITION:
            return np.full(len(y), np.nan)
        moves = factor.solve(X.take(free, axis=1))
        leverages = self.problem.centre / self.products.weight + (X[:, free] * moves).sum(axis=1)
        slack, residuals = 1 - weights * leverages, y - product(X, coef[None], 1)[:, 0]
        left_out = residuals / slack.clip(LEAST_SLACK)
        amounts = (weights * left_out)[:, None]
        coefs = coef[free] - amounts * moves
        apart = X[:, held] - product(moves, self.products.scatter[0, held][:, free], 1)
        gradient = np.einsum("i,ij->j", weights * residuals, X[:, held]) - (ridge * coef)[held]
        inward = (gradient - amounts * apart) * np.where(coef == lower, 1, -1)[held]
        is_within = ((lower[free] <= coefs) & (coefs <= upper[free])).all(axis=1)
        return np.where(
            is_within & (inward <= 0).all(axis=1) & (slack > LEAST_SLACK), left_out, np.nan
        )
