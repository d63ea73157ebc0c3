"""A quantile's programme on wide data with a penalty on every feature, in n x n systems."""

from functools import cached_property

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.measuring import raw_products
from fastreg._moments.products import factor_of
from fastreg._solvers.reweighted.curvature import Curvature, Factored
from fastreg._solvers.reweighted.programme import Newton, Programme


class _OnSupport(Curvature):
    """Steps that move only some features and the intercept."""

    def __init__(self, rows: Design, centre: bool, support: Indices) -> None:
        self.moved = np.append(support, -1)
        self.curvature = Factored(rows.select(support), centre, np.zeros(len(support)), None)

    def solve(self, gradient: Floats) -> Floats:
        """See `Curvature`."""
        step = np.zeros(len(gradient))
        step[self.moved] = self.curvature.solve(gradient[self.moved])
        return step


class WideProgramme(Programme):
    """Newton's equations are solved for the rows' moves, and projections on the support alone."""

    @cached_property
    def _stored(self) -> Design:
        return self.design.consolidated()

    def curvature(self, weights: Floats) -> Curvature:
        """Return the solver for a projection, in which a coefficient of any weight stays put."""
        n = self.n_rows
        support = np.flatnonzero(weights[n:] == 0)
        return _OnSupport(self._stored.weighted(weights[:n]), self.centre, support)

    def newton(self, weights: Floats) -> Newton:
        """See `Programme`.

        Let u and v be the inverse weights of the rows and of the coefficients, and e the imbalance.
        The rows' moves m and the intercept's step c solve (X diag(v) X' + diag(u)) m + c =
        t_rows - X (t_coef + v e), with sum(m) = -e_c. The coefficients' moves are -(X'm + e).
        """
        n, gains = self.n_rows, 1 / weights[self.n_rows :]
        factor = factor_of(raw_products(self._stored.transposed().weighted(gains)), 1 / weights[:n])
        of_ones = factor.solve(np.ones((1, n)))[0]

        def solve(targets: Floats, dual: Floats) -> tuple[Floats, Floats, Floats]:
            errors, moves, intercept = self.imbalance(dual), np.zeros(len(dual)), 0.0
            left = targets[:n] - self.design.predict(targets[n:] + gains * errors[:-1], 0.0)
            moves[:n] = factor.solve(left[None])[0]
            if self.centre:
                intercept = (moves.sum() + errors[-1]) / of_ones.sum()
                moves[:n] -= intercept * of_ones
            moves[n:] = -(self.imbalance(moves, is_pulled=False) + errors)[:-1]
            step = np.append(targets[n:] - gains * moves[n:], intercept)
            return step, self.times(step), moves

        return solve
