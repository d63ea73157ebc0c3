"""A quantile's exact optimum: a smooth start, and then the programme of the rows near its plane.

The signs of the other rows' residuals are taken as known, and checked (Portnoy and Koenker 1997).
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastreg._base.exceptions import warn_unconverged
from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.columns import squared_norms
from fastreg._runtime.backend import kernels
from fastreg._solvers.certificate import ACCEPTABLE
from fastreg._solvers.plan import CHOLESKY, CONJUGATE_GRADIENT, MOST_DENSE
from fastreg._solvers.reweighted.curvature import Factored, curvature_of
from fastreg._solvers.reweighted.interior_point import interior_point
from fastreg._solvers.reweighted.losses import Loss, LossSums
from fastreg._solvers.reweighted.newton import Objective, evaluate, minimise
from fastreg._solvers.reweighted.optimal_face import nearest_least_squares
from fastreg._solvers.reweighted.programme import Programme
from fastreg._solvers.reweighted.rows import Rows, gather, join
from fastreg._solvers.reweighted.simplex import solve_by_highs
from fastreg._solvers.reweighted.smooth import (
    LossFit,
    choose_among_equals,
    least_squares_start,
    sample_residuals,
)

_BANDED_ROWS, _ROWS_PER_FEATURE = 2500, 100  # with fewer, the whole programme is quicker
_BAND = 1.5  # its half-width, in standard errors of the plane
_LIKE_ROWS = 4  # a row is in the band if so few in the smoothing window are like it
_MOST_STEPS, _MOST_WINDOWS, _MOST_SHARE = 8, 40, 0.4
_SAME_PULL = 1e-12


class _Band(NamedTuple):
    """The rows whose residual is within `width` times the norm of their whitened features."""

    loss: Loss
    point: Floats
    shift: Floats | None
    origin: Floats
    basis: Floats
    constant: float  # the intercept's part in a squared norm
    width: float
    heavy: float  # a squared norm that puts a row in the band whatever its residual
    largest: float = math.inf  # a squared norm that hardly any row exceeds

    def norms(self, design: Design) -> Floats:
        """Return the squared norms."""
        offset = np.zeros(self.basis.shape[1])
        whitened = kernels.Projection(design.table(), self.origin, self.basis, offset)
        return squared_norms(whitened, design) + self.constant

    def split(self, design: Design) -> tuple[Floats, list[Design]]:
        """Return the loss's sums over all of some rows, and those that are in the band."""
        residuals = np.empty(design.n_rows)
        sums = self.loss.sum(design, self.point, self.shift, residuals=residuals)
        if self.largest < self.heavy:
            rows = np.flatnonzero(
                np.abs(residuals, residuals) <= self.width * math.sqrt(self.largest)
            )
            design, residuals = design.take(rows), residuals[rows]
        norms = self.norms(design) if design.n_rows else residuals
        is_near = ((residuals / self.width) ** 2 <= norms) | (norms > self.heavy)
        rows = np.flatnonzero(is_near & (design.row_weights() > 0))
        return sums, [gather(design, rows)] if len(rows) else []


def _sum_loss(loss: Loss, point: Floats, shift: Floats | None, design: Design) -> tuple[Floats]:
    return (loss.sum(design, point, shift),)


def _counted(design: Design) -> tuple[list[Design]]:
    is_whole = design.weights is None or design.weights.all()
    return ([design if is_whole else gather(design, np.flatnonzero(design.row_weights()))],)


class Quantiles:
    """Rows and a penalty, with what the fits at several quantiles share."""

    def __init__(self, rows: Rows, l1: Floats) -> None:
        self.rows, self.l1 = rows, l1
        self.is_tall = rows.n_features <= MOST_DENSE and rows.n_rows >= max(
            _BANDED_ROWS, _ROWS_PER_FEATURE * (rows.n_features + 1)
        )
        if self.is_tall:  # a band needs the factor of the curvature
            rows.route = CHOLESKY
        self.start = least_squares_start(rows)

    @cached_property
    def _whole(self) -> tuple[Design, Indices, bool]:
        """All the rows, the features that others can stand in for, and whether any vary."""
        rows = self.rows
        design = join(rows.total(_counted)[0])
        if rows.route == CONJUGATE_GRADIENT or not (design.codes or rows.route == CHOLESKY):
            rows.route = CONJUGATE_GRADIENT
            return design, np.zeros(0, dtype=np.intp), True
        ridge = (self.l1 > 0) * rows.weight * np.where(rows.sizes > 0, rows.sizes, 1)[:-1] ** 2
        curvature = curvature_of(rows.route, design, rows.centre, ridge)
        return design, curvature.dependent, curvature.condition == math.inf

    def fit(self, quantile: float) -> LossFit:
        """Return the optimum at one quantile."""
        rows, point = self.rows, self.start.copy()
        if rows.centre and rows.n_features <= MOST_DENSE:  # else a sample would decide any ties
            residuals = sample_residuals(rows, point)
            at = int(quantile * (len(residuals) - 1))
            point[-1] += np.partition(residuals, at)[at]
        found = self._on_band(quantile, point) if self.is_tall else None
        point, n_iter, loss, is_dependent = found or self._on_all(quantile, point)
        return LossFit(choose_among_equals(rows, point, self.l1 == 0, is_dependent), n_iter, loss)

    def _solve(self, programme: Programme, point: Floats) -> tuple[Floats, int] | None:
        if (optimum := interior_point(programme, point)) is None:
            return None
        is_settled = optimum.is_unique or self.rows.n_features > MOST_DENSE
        return optimum.point if is_settled else nearest_least_squares(
            programme, optimum
        ), optimum.n_iter

    def _on_all(self, quantile: float, start: Floats) -> tuple[Floats, int, float, bool]:
        design, held, is_dependent = self._whole
        programme = Programme(self.rows, design, quantile, self.l1, held)
        if self.rows.route != CONJUGATE_GRADIENT and (found := self._solve(programme, start)):
            point, n_iter = found
        else:
            point, gap, n_iter = solve_by_highs(programme, start * (self.l1.max() == 0))
            if gap > ACCEPTABLE:
                warn_unconverged(
                    f"Rounding leaves a gap of up to {min(gap, 1):.2g} times the loss. Replace "
                    "columns that nearly cancel by their differences, or remove huge values."
                )
        loss = programme.cost(programme.residuals(point))[: design.n_rows].sum()
        return point, n_iter, float(loss), is_dependent

    def _smooth(
        self, quantile: float, point: Floats
    ) -> tuple[Floats, Factored, float, float] | None:
        """Return a point near the optimum, its curvature, the density at zero, and the window.

        None means that too many residuals are equal for a band to help.
        """
        rows, p, variance = self.rows, len(point), quantile * (1 - quantile)
        for stage in [rows.sampled(), rows] if rows.starts_on_sample else [rows]:
            share = min(2 * math.sqrt(variance) * (p / stage.n_rows) ** 0.4, 2 * variance)
            window, ends = math.inf, np.clip([quantile - share, quantile + share], 0, 1)
            for _ in range(_MOST_WINDOWS):  # until the residuals stop shrinking
                residuals = np.sort(sample_residuals(rows, point))
                last = len(residuals) - 1
                low, high = residuals[[math.floor(ends[0] * last), math.ceil(ends[1] * last)]]
                if high - low > window / 3:
                    break
                if (window := high - low) <= 1e-9 * (np.abs(point) @ rows.sizes):
                    return None
                loss = Loss.pinball(quantile, window)._replace(
                    damping=0.3 if stage.n_rows < rows.n_rows or not rows.starts_on_sample else 0.01
                )
                widths = (
                    window
                    / np.where(rows.deviations > 0, rows.deviations, 1)
                    / math.sqrt(stage.n_rows * share)
                )
                objective = Objective(
                    loss, np.zeros(p - 1), l1=self.l1 if self.l1.any() else None, widths=widths
                )
                objective = objective.times(stage.weight / rows.weight)
                tol = math.sqrt(2 * variance * p / share / stage.n_rows)  # two standard errors
                at = evaluate(stage, objective, point, loss)
                minimum = minimise(stage, objective, at, tol, _MOST_STEPS, is_final=False)
                point = minimum.point
        assert isinstance(minimum.curvature, Factored)
        return point, minimum.curvature, 2 * share / window, window

    def _on_band(self, quantile: float, point: Floats) -> tuple[Floats, int, float, bool] | None:
        if (smooth := self._smooth(quantile, point)) is None:
            return None
        rows, (point, curvature, density, window), loss = self.rows, smooth, Loss.pinball(quantile)
        p, unit = rows.n_features, rows.weight / rows.n_rows
        band = _Band(
            loss,
            point,
            rows.shift,
            curvature.products.means[:p],
            curvature.factor.whiten(np.eye(p)[None])[0],
            1 / curvature.weight,
            _BAND * math.sqrt(quantile * (1 - quantile) * unit / density),
            window / unit / _LIKE_ROWS,
        )
        if not rows.has_rare_rows:
            band = band._replace(largest=float(band.norms(rows.sample).max()))
        n_iter = 0
        for _ in range(_MOST_STEPS):
            sums, near = rows.total(band.split)
            if sum(part.n_rows for part in near) > _MOST_SHARE * rows.n_rows:
                break
            found = None
            if near:
                design = join(near)
                pull = LossSums.of(sums - loss.sum(design, band.point, rows.shift)).score
                programme = Programme(rows, design, quantile, self.l1, curvature.dependent, pull)
                found = self._solve(programme, band.point)
            if found:
                point, n_iter = found[0], n_iter + found[1]
                (after,) = rows.total(partial(_sum_loss, loss, point, rows.shift))
                change = LossSums.of(after - loss.sum(design, point, rows.shift)).score - pull
                if (np.abs(change) <= _SAME_PULL * rows.weight * rows.sizes.clip(1e-300)).all():
                    return point, n_iter, LossSums.of(after).value, curvature.condition == math.inf
                if LossSums.of(after).value < LossSums.of(sums).value or self.l1.any():
                    band = band._replace(point=point)
            band = band._replace(width=3 * band.width, heavy=band.heavy / 3, largest=math.inf)
        return None
