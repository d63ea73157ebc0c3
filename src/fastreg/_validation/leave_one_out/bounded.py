"""Leave-one-out under bounds: the closed form, for each row that changes no bound's activity."""

from functools import cached_property

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.columns import product
from fastreg._moments.products import CrossProducts, factorise
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solve import solve
from fastreg._validation.leave_one_out.refits import LEAST_SLACK, LeaveOneOut

_MOST_CONDITION = 1e6  # of the free columns, up to which float64 leaves the leverages ten digits


class BoundedLeaveOneOut(LeaveOneOut):
    """Let H be the curvature of the free coefficients, and u = H^-1 x for a row's free columns.

    Leaving out the row moves those by -t u, for t = weight * residual / (1 - leverage). That is
    the optimum if they stay within their bounds, and the others' gradients keep their signs.
    """

    @cached_property
    def products(self) -> CrossProducts:
        """The cross-products about the fit's origin."""
        return self.problem.trusted_products().about(centre=self.problem.centre)

    @cached_property
    def _centred(self) -> tuple[Floats, Floats]:
        design, means, p = self.design.filled(), self.products.means, self.design.n_features
        return design.table().read(0, design.n_rows) - means[:p], design.targets() - means[p:]

    def _all_residuals(self, alphas: Floats) -> Floats:
        (X, y), p, task = self._centred, self.design.n_features, self.task._replace(alphas=alphas)
        coefs = solve(self.problem, task, warn=True).full_coef(p).reshape(len(alphas), -1, p)
        penalty = task.penalty(self.problem)
        out = np.empty((*y.shape, len(alphas)))
        for a, strength in enumerate(task.strengths(self.problem)):
            for k, coef in enumerate(coefs[a]):
                out[:, k, a] = self._closed_form(X, y[:, k], coef, penalty.times(0, strength))
        return self._mend(out, alphas)

    def _closed_form(self, X: Floats, y: Floats, coef: Floats, penalty: Penalty) -> Floats:
        """Return the residuals for centred rows, with NaN for any that needs a refit."""
        ridge, lower, upper, weights = penalty.l2, penalty.lower, penalty.upper, self.weights
        is_free = (lower < coef) & (coef < upper)
        free, held = np.flatnonzero(is_free), np.flatnonzero(~is_free & penalty.movable)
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
