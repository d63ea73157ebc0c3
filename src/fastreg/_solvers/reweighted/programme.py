"""Quantile regression's linear programme, and the check that a point solves it.

Each constraint is a row or, under an L1 penalty, a coefficient, whose residual is minus itself. A
residual r costs max(upper * r, lower * r). The dual has one value for each, within those bounds,
with A'dual + pull = 0; `pull` stands for rows that were left out, as their signs are known.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.reweighted.curvature import Curvature
from fastreg._solvers.reweighted.losses import correlate
from fastreg._solvers.reweighted.rows import Rows, shifted, typical_size

_EPS = float(np.finfo(np.float64).eps)
ZERO = 32 * _EPS  # of its terms, under which a residual is rounding
_FEASIBLE = 1e-12  # of its terms, by which a dual equation may be missed
_INSIDE = 1e-6  # of a bound, within which a dual may be at it
_HELD = 1e150  # a ridge under which a coefficient does not move

# Given t and a dual, it returns the step s, A s, and the moves m = weights * (t - A s), for which
# the dual plus m is balanced.
type Newton = Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]


class Optimum(NamedTuple):
    """An optimal pair, with constraints whose residual is zero at every optimum."""

    point: Floats
    dual: Floats
    is_zero: Mask
    is_unique: bool
    n_iter: int = 0


class Programme:
    """The programme of some of the rows, which all have positive weight."""

    def __init__(
        self,
        rows: Rows,
        design: Design,
        quantile: float,
        l1: Floats,
        held: Indices,
        pull: Floats | None = None,
    ) -> None:
        """`held` are features that others can stand in for."""
        self.rows, self.centre, self.held = rows, rows.centre, held
        self.n_rows, p, weights = design.n_rows, design.n_features, design.row_weights()
        self.penalised = np.flatnonzero(l1)
        self.design = replace(shifted(design, rows.shift), y=None, first_resolution=_EPS)
        self.y = np.append(design.targets()[:, 0], np.zeros(len(self.penalised)))
        self.upper = np.append(quantile * weights, l1[self.penalised])
        self.lower = np.append((quantile - 1) * weights, -l1[self.penalised])
        self.typical = typical_size(self.y[: self.n_rows]) or rows.typical
        self.pull = np.zeros(p + 1) if pull is None else pull
        self.is_moved = np.append(np.ones(p, dtype=bool), self.centre)
        self.is_moved[held] = False
        # What each constraint weighs beside a row, in the squared units of y.
        self.norms = np.append(
            np.ones(self.n_rows), np.where(rows.sizes > 0, rows.sizes, 1)[self.penalised] ** 2
        )

    def times(self, point: Floats) -> Floats:
        """Return A @ point."""
        fitted = self.design.predict(point[:-1], point[-1])
        return np.append(fitted, point[self.penalised]) if len(self.penalised) else fitted

    def residuals(self, point: Floats) -> Floats:
        """Return y - A @ point. The intercept comes off first, so that an offset costs nothing."""
        slopes, y = point.copy(), self.y.copy()
        slopes[-1] = 0
        y[: self.n_rows] -= point[-1]
        return y - self.times(slopes)

    def imbalance(self, dual: Floats, *, is_pulled: bool = True) -> Floats:
        """Return A'dual + pull."""
        products = correlate(self.design, dual[: self.n_rows])
        if len(self.penalised):
            products[self.penalised] += dual[self.n_rows :]
        return products + self.pull if is_pulled else products

    def curvature(self, weights: Floats) -> Curvature:
        """Return the solver for A' diag(weights) A."""
        ridge, own = np.zeros(self.design.n_features), weights[: self.n_rows]
        ridge[self.penalised], ridge[self.held] = weights[self.n_rows :], _HELD
        return self.rows.curvature(replace(self.design, weights=own), ridge, None)

    def newton(self, weights: Floats) -> Newton:
        """Return the solver of Newton's equations under some weights."""
        curvature = self.curvature(weights)

        def solve(targets: Floats, dual: Floats) -> tuple[Floats, Floats, Floats]:
            moves = weights * targets
            step = curvature.solve(self.imbalance(moves + dual))
            fitted = self.times(step)
            return step, fitted, moves - weights * fitted

        return solve

    def cost(self, residuals: Floats) -> Floats:
        """Return each constraint's cost."""
        return np.maximum(self.upper * residuals, self.lower * residuals)

    def rounding(self, point: Floats) -> Floats:
        """Return how far from zero rounding alone could leave each residual."""
        terms = self.typical + dot(np.abs(point), self.rows.sizes)
        return np.asarray(ZERO * (np.abs(self.y) + terms) / np.sqrt(self.norms))

    def project(self, point: Floats, weights: Floats) -> tuple[Floats, Curvature | None]:
        """Return a nearby point that gives each constraint of positive weight no residual."""
        point, curvature, zeros = point.copy(), None, self.penalised[weights[self.n_rows :] > 0]
        point[zeros] = 0
        if weights[: self.n_rows].any():
            curvature = self.curvature(weights)
            for _ in range(2):
                point += curvature.solve(
                    self.imbalance(weights * self.residuals(point), is_pulled=False)
                )
        point[zeros] = 0
        return point, curvature

    def is_optimal(self, point: Floats, dual: Floats) -> bool:
        """Whether the dual is feasible, and at the bound that each residual's sign calls for."""
        residuals, rounding = self.residuals(point), self.rounding(point)
        dual = np.where(
            residuals > rounding, self.upper, np.where(residuals < -rounding, self.lower, dual)
        )
        misses = np.abs(self.imbalance(dual.clip(self.lower, self.upper)))
        sizes = np.where(self.rows.sizes > 0, self.rows.sizes, 1) * self.rows.weight
        return bool((misses <= _FEASIBLE * sizes)[self.is_moved].all())

    def terminate(self, point: Floats, dual: Floats, is_zero: Mask) -> Optimum | None:
        """Project a nearly optimal pair onto the face where some residuals are zero (Ye 1992)."""
        slack = np.minimum(self.upper - dual, dual - self.lower).clip(1e-9 * self.upper)
        weights = is_zero * slack * np.sqrt(self.norms)
        point, curvature = self.project(point, weights)
        dual = np.where(is_zero, dual, np.where(self.residuals(point) > 0, self.upper, self.lower))
        if curvature is not None:
            dual -= weights * self.times(curvature.solve(self.imbalance(dual)))
        if len(self.penalised):
            dual[self.n_rows :] -= is_zero[self.n_rows :] * self.imbalance(dual)[self.penalised]
        if not self.is_optimal(point, dual):
            return None
        is_inside = np.minimum(self.upper - dual, dual - self.lower) > _INSIDE * np.minimum(
            self.upper, -self.lower
        )
        is_vertex = curvature is not None and curvature.rank == self.design.n_features
        return Optimum(
            point, dual, is_zero & is_inside, is_vertex and bool(is_inside[is_zero].all())
        )
