"""A quantile's exact optimum: a smooth start, and then the programme of the rows near its plane.

The signs of the other rows' residuals are taken as known, and checked (Portnoy and Koenker 1997).
Where many rows lie on the plane itself, as the zeros of y can, most of those are left out too. Each
keeps its score under the smoothed loss as its dual, which is right if its residual ends at zero.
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
from fastreg._solvers.plan import CHOLESKY, CONJUGATE_GRADIENT, ELIMINATION, MOST_DENSE
from fastreg._solvers.reweighted.curvature import Factored, curvature_of
from fastreg._solvers.reweighted.interior_point import interior_point
from fastreg._solvers.reweighted.losses import Loss, LossSums, correlate
from fastreg._solvers.reweighted.newton import Minimum, Objective, evaluate, minimise
from fastreg._solvers.reweighted.optimal_face import nearest_least_squares
from fastreg._solvers.reweighted.programme import ZERO, Programme
from fastreg._solvers.reweighted.rows import Rows, gather, join, sample_rows, shifted, typical_size
from fastreg._solvers.reweighted.simplex import solve_by_highs
from fastreg._solvers.reweighted.smooth import (
    LossFit,
    choose_among_equals,
    least_squares_start,
    sample_residuals,
)
from fastreg._solvers.reweighted.wide_programme import WideProgramme

_BANDED_ROWS, _ROWS_PER_FEATURE = 2500, 100  # with fewer, the whole programme is quicker
_BAND = 1.5  # its half-width, in standard errors of the plane
_LIKE_ROWS = 4  # a row is in the band if so few in the smoothing window are like it
_MOST_STEPS, _MOST_WINDOWS, _MOST_SHARE = 8, 40, 0.4
_MOST_FACTORED = 3000  # rows or features, past which HiGHS is likely to be the quicker
_SAME_PULL = 1e-12
# Where a share of the rows is tied, another share of those joins the programme. It must far exceed
# the share of other rows in the smoothing window, for whose changes of dual it makes up.
_MANY_TIES, _KEPT_TIES, _IN_WINDOW = 0.02, 0.02, 0.002
_TIED_STEPS, _TIED_TOL = 30, 1e-3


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
    plane: Floats | None = None  # on which many rows lie
    rounding: float = 0.0  # of a residual on that plane
    kept: float = _KEPT_TIES

    def residuals(self, point: Floats, design: Design) -> Floats:
        """Return the residuals at a point."""
        self.loss.sum(design, point, self.shift, residuals=(residuals := np.empty(design.n_rows)))
        return residuals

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
        if self.plane is not None:
            exact = self.residuals(self.plane, design)
            is_near |= np.abs(residuals) <= self.loss.scale + 2 * np.abs(residuals - exact)
            is_tied = (np.abs(exact) <= self.rounding) & (norms <= self.heavy)
            is_tied[sample_rows(self.kept, design)] = False
            is_near &= ~is_tied
        rows = np.flatnonzero(is_near & (design.row_weights() > 0))
        return sums, [gather(design, rows)] if len(rows) else []

    def sum_at(self, point: Floats, design: Design) -> tuple[Floats]:
        """Return the loss's sums at a point, where a tied row that has stayed so keeps its dual."""
        pinball = self.loss._replace(scale=Loss.pinball(0.5).scale)
        if self.plane is None:
            return (pinball.sum(design, point, self.shift),)
        before, after, residuals = np.empty((3, design.n_rows))
        self.loss.sum(design, self.point, self.shift, scores=before)
        sums = pinball.sum(design, point, self.shift, scores=after, residuals=residuals)
        changes = (before - after) * (np.abs(residuals) <= self.rounding)
        sums[: len(point)] += correlate(shifted(design, self.shift), changes)
        return (sums,)


def _counted(design: Design) -> tuple[list[Design]]:
    is_whole = design.weights is None or design.weights.all()
    return ([design if is_whole else gather(design, np.flatnonzero(design.row_weights()))],)


class Quantiles:
    """Rows and a penalty, with what the fits at several quantiles share."""

    def __init__(self, rows: Rows, l1: Floats) -> None:
        self.rows, self.l1 = rows, l1
        n, p = rows.n_rows, rows.n_features
        self.is_tall = p <= MOST_DENSE and n >= max(_BANDED_ROWS, _ROWS_PER_FEATURE * (p + 1))
        can_factor = rows.route != ELIMINATION and min(n, p) <= _MOST_FACTORED
        self.is_wide = can_factor and p > max(n, MOST_DENSE) and bool(l1.all())
        is_narrow = can_factor and rows.is_in_memory and p <= min(2 * n, _MOST_FACTORED)
        if self.is_tall or (is_narrow and not self.is_wide):  # a band needs the factor too
            rows.route = CHOLESKY
        self.start = np.zeros(p + 1) if self.is_wide else least_squares_start(rows)

    @cached_property
    def _whole(self) -> tuple[Design, Indices, bool]:
        """All the rows, the features that others can stand in for, and whether any vary."""
        rows = self.rows
        design = join(rows.total(_counted)[0])
        is_iterated = rows.route == CONJUGATE_GRADIENT or self.is_wide
        if is_iterated or not (design.codes or rows.route == CHOLESKY):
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
        found = None
        if self.is_tall:
            found = self._on_band(quantile, self._smooth(quantile, point))
            found = found or self._on_band(quantile, self._smooth_ties(quantile, point))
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
        kind = WideProgramme if self.is_wide else Programme
        programme = kind(self.rows, design, quantile, self.l1, held)
        is_factored = self.is_wide or self.rows.route != CONJUGATE_GRADIENT
        if is_factored and (found := self._solve(programme, start)):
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

    def _minimise(
        self, stage: Rows, loss: Loss, point: Floats, share: float, tol: float, max_iter: int
    ) -> Minimum:
        """Minimise a smoothed loss, whose window holds about twice a share of the residuals."""
        deviations = np.where(stage.deviations > 0, stage.deviations, 1)
        objective = Objective(
            loss,
            np.zeros(stage.n_features),
            l1=self.l1 if self.l1.any() else None,
            widths=loss.scale / deviations / math.sqrt(stage.n_rows * share),
        ).times(stage.weight / self.rows.weight)
        at = evaluate(stage, objective, point, loss)
        return minimise(stage, objective, at, tol, max_iter, is_final=False)

    def _band(self, quantile: float, minimum: Minimum, density: float) -> tuple[_Band, Factored]:
        """Return the band around a smoothed optimum, given the residuals' density at zero."""
        rows, curvature, p = self.rows, minimum.curvature, self.rows.n_features
        assert isinstance(curvature, Factored)
        unit = rows.weight / rows.n_rows
        band = _Band(
            Loss.pinball(quantile),
            minimum.point,
            rows.shift,
            curvature.products.means[:p],
            curvature.factor.whiten(np.eye(p)[None])[0],
            1 / curvature.weight,
            _BAND * math.sqrt(quantile * (1 - quantile) * unit / density),
            minimum.scale / unit / _LIKE_ROWS,
        )
        return band, curvature

    def _smooth(self, quantile: float, point: Floats) -> tuple[_Band, Factored] | None:
        """Return a band near the optimum, or None if too many residuals are equal."""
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
                if (window := high - low) <= 1e-9 * (np.abs(point) @ rows.sizes + rows.typical):
                    return None
                loss = Loss.pinball(quantile, window)._replace(
                    damping=0.3 if stage.n_rows < rows.n_rows or not rows.starts_on_sample else 0.01
                )
                tol = math.sqrt(2 * variance * p / share / stage.n_rows)  # two standard errors
                minimum = self._minimise(stage, loss, point, share, tol, _MOST_STEPS)
                point = minimum.point
        band, curvature = self._band(quantile, minimum, 2 * share / window)
        if not rows.has_rare_rows:
            band = band._replace(largest=float(band.norms(rows.sample).max()))
        return band, curvature

    def _smooth_ties(self, quantile: float, point: Floats) -> tuple[_Band, Factored] | None:
        """Return a band around the sample's exact optimum, if many rows lie on that."""
        rows, sample = self.rows, self.rows.sampled()
        if not rows.starts_on_sample:
            return None
        plane = Quantiles(sample, self.l1 * sample.weight / rows.weight)._on_all(quantile, point)[0]
        rounding = ZERO * (rows.typical + 2 * np.abs(plane) @ rows.sizes)
        sizes = np.abs(sample_residuals(rows, plane))
        if len(others := sizes[sizes > rounding]) > (1 - _MANY_TIES) * len(sizes):
            return None
        others = others if len(others) else np.array([rows.typical])
        loss = Loss.pinball(quantile, float(np.quantile(others, _IN_WINDOW)) / 2)
        minimum = self._minimise(
            rows, loss._replace(damping=0.01), plane, 0.5, _TIED_TOL, _TIED_STEPS
        )
        band, curvature = self._band(quantile, minimum, 0.25 / typical_size(others))
        return band._replace(loss=loss, plane=plane, rounding=rounding), curvature

    def _on_band(
        self, quantile: float, start: tuple[_Band, Factored] | None
    ) -> tuple[Floats, int, float, bool] | None:
        if start is None:
            return None
        rows, (band, curvature), n_iter = self.rows, start, 0
        for _ in range(_MOST_STEPS):
            sums, near = rows.total(band.split)
            if sum(part.n_rows for part in near) > _MOST_SHARE * rows.n_rows:
                break
            found = None
            if near:
                design = join(near)
                pull = LossSums.of(sums - band.loss.sum(design, band.point, rows.shift)).score
                programme = Programme(rows, design, quantile, self.l1, curvature.dependent, pull)
                found = self._solve(programme, band.point)
            if found:
                point, n_iter = found[0], n_iter + found[1]
                (after,) = rows.total(partial(band.sum_at, point))
                change = LossSums.of(after - band.sum_at(point, design)[0]).score - pull
                if (np.abs(change) <= _SAME_PULL * rows.weight * rows.sizes.clip(1e-300)).all():
                    return point, n_iter, LossSums.of(after).value, curvature.condition == math.inf
                if band.plane is not None:
                    band = band._replace(plane=point)
                elif LossSums.of(after).value < LossSums.of(sums).value or self.l1.any():
                    band = band._replace(point=point)
            band = band._replace(
                width=3 * band.width, heavy=band.heavy / 3, largest=math.inf, kept=3 * band.kept
            )
        return None
