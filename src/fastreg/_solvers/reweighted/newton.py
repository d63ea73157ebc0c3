"""Newton's method for every smooth loss, with Huber's scale as one more parameter."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._solvers.certificate import ACCEPTABLE
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.reweighted.curvature import Curvature
from fastreg._solvers.reweighted.losses import HUBER, LOG_LINK, Loss, LossSums
from fastreg._solvers.reweighted.rows import Rows
from fastreg._solvers.reweighted.separation import check_bounded

_EPS = float(np.finfo(np.float64).eps)
_LEAST_DAMPING, _DAMPING_RATE = 1e-6, 30  # it falls so much after a whole step
_CONTRACTION = 30  # an old curvature is kept while steps shrink at least so much
_LONG = 0.1  # a step of the log of the mean, after which the old curvature is not worth trying
_SHRINK, _GROW = 0.9, 9.0  # the most that one step takes from the scale, or adds, as a share
_CENTRED = 0.1  # the size of a step at a fixed scale, above which the scale may not shrink
_LEAST_SCALE = 128 * _EPS  # of the terms of a residual; at it, many rows are fitted exactly
_MOST_HALVINGS, _ROUNDED_SUM = 60, 1e-13
_SLOW_STEPS, _MOST_SECANTS = 6, 6  # after the first, steps are corrected by the last few
# With a fitted scale, a shortened step ends where the derivative is within this share of the first,
# so that a row has become an inlier. Stopping sooner saves passes, but zigzags at a small scale.
_FLAT = 0.05


class Objective(NamedTuple):
    """sum(weight * loss) + sum(l2 * coef^2) / 2, with any L1 penalty smoothed as Huber's loss."""

    loss: Loss
    l2: Floats
    unit: float | None = None  # of the linear predictor, in which steps are judged; else the scale
    typical: float | None = None  # a size of y, if the scale is a parameter
    l1: Floats | None = None
    widths: Floats | None = None  # within which `l1` is quadratic

    def times(self, share: float) -> Objective:
        """Return the objective for a sample that has a share of the weight."""
        return self._replace(l2=self.l2 * share, l1=None if self.l1 is None else self.l1 * share)

    def penalty(self, coef: Floats, damping: float) -> tuple[float, Floats, Floats]:
        """Return the penalty's value, gradient and curvature."""
        gradient = self.l2 * coef
        value = dot(gradient, coef) / 2
        if self.l1 is None or self.widths is None:
            return value, gradient, self.l2
        gains = self.l1 / np.maximum(np.abs(coef), self.widths)
        inner = coef.clip(-self.widths, self.widths)
        value += dot(gains * coef, coef - inner / 2)
        ridge = self.l2 + np.where(inner == coef, gains, damping * gains)
        return value, gradient + gains * coef, ridge


class Iterate(NamedTuple):
    """The objective at a point and a scale."""

    point: Floats
    loss: Loss
    sums: LossSums
    value: float
    score: Floats  # minus the gradient
    scale_score: float
    ridge: Floats
    weighted: Any  # the rows under their curvatures, or the cross-products of those


class Minimum(NamedTuple):
    """Where Newton's method ended."""

    point: Floats
    scale: float
    last: Iterate  # one step before
    curvature: Curvature
    n_iter: int
    error: float  # the size of that step, which is zero if it was within tolerance or rounding


def _sum_block(
    loss: Loss,
    point: Floats,
    shift: Floats | None,
    with_scale: bool,
    condense: Callable[[Design], Any],
    design: Design,
) -> tuple[Floats, Any]:
    curvatures = np.empty(design.n_rows)
    sums = loss.sum(design, point, shift, with_scale=with_scale, curvatures=curvatures)
    weighted = design.weighted(curvatures)
    return sums, condense(weighted if math.isfinite(sum(sums[-4:].tolist())) else design)


def evaluate(rows: Rows, objective: Objective, point: Floats, loss: Loss) -> Iterate:
    """Make one pass."""
    with_scale = objective.typical is not None
    with np.errstate(all="ignore"):
        vector, weighted = rows.total(
            partial(_sum_block, loss, point, rows.shift, with_scale, rows.condense)
        )
        sums, (value, gradient, ridge) = (
            LossSums.of(vector),
            objective.penalty(point[:-1], loss.damping),
        )
        score = sums.score.copy()
        score[:-1] -= gradient
        value += sums.value + with_scale * rows.weight * loss.scale / 2
        is_finite = math.isfinite(vector.sum())
    scale_score = with_scale * (sums.score_squares - rows.weight) / 2
    return Iterate(
        point, loss, sums, value if is_finite else math.inf, score, scale_score, ridge, weighted
    )


class _Model:
    """The objective's second derivatives at one iterate."""

    def __init__(
        self, rows: Rows, objective: Objective, at: Iterate, guess: Curvature | None = None
    ) -> None:
        self.rows, self.objective = rows, objective
        self.curvature = guess or rows.curvature(at.weighted, at.ridge, rows.shift)
        self.rough = self.curvature.rough()
        self.is_iterated = self.rough is not self.curvature
        self._first, self._drifts = at, dict[Curvature, tuple[Floats, float]]()

    def _drift(self, curvature: Curvature) -> tuple[Floats, float]:
        """Return how the best point falls with the scale, and the scale's curvature along that."""
        if curvature not in self._drifts:
            sums, scale = self._first.sums, self._first.loss.scale
            drift = curvature.solve(sums.mixed)
            schur = sums.mixed_squares * scale - dot(drift, sums.mixed)
            self._drifts[curvature] = drift, max(schur, _EPS * self.rows.weight / scale)
        return self._drifts[curvature]

    def step(self, at: Iterate, *, exactly: bool = False) -> tuple[Floats, float, float]:
        """Return the steps of the point and the scale, and their size in the objective's unit."""
        curvature = self.curvature if exactly else self.rough
        step, change, scale = curvature.solve(at.score), 0.0, at.loss.scale
        if self.objective.typical is not None:
            least, (drift, schur) = _LEAST_SCALE * self._terms(at), self._drift(curvature)
            change = (at.scale_score - dot(drift, at.score)) / schur
            # Far from the best fit at this scale, a smaller one would leave too few inliers.
            if dot(step, at.score) > _CENTRED**2 * self.rows.weight * scale:
                least = scale
            change = min(max(change, -_SHRINK * scale, min(least - scale, 0)), _GROW * scale)
            step -= change * drift
        decrement = max(dot(step, at.score) + change * at.scale_score, 0)
        total = self.rows.weight / scale if at.loss.kind == HUBER else at.sums.curvature
        return step, change, math.sqrt(decrement / total) / (self.objective.unit or scale)

    def _terms(self, at: Iterate) -> float:
        """Return the size of what a residual sums: the predictor's terms, and any y."""
        return dot(np.abs(at.point), self.rows.sizes) + (self.objective.typical or 0)

    def settles(self, at: Iterate, size: float, last: float, tol: float) -> bool:
        """Whether a step is within tolerance or rounding, or is small and has stopped shrinking."""
        noise = 2 * _EPS * self._terms(at) / (self.objective.unit or at.loss.scale)
        return size <= max(tol, noise) or last <= size <= ACCEPTABLE


def minimise(
    rows: Rows,
    objective: Objective,
    at: Iterate,
    tol: float,
    max_iter: int,
    *,
    is_final: bool = True,
    guess: Curvature | None = None,
) -> Minimum:
    """Step from an iterate until the Newton step, computed from the rows, is within `tol`.

    A `guess` at the curvature saves measuring it for the first step, and decides nothing.
    """
    if at.value == math.inf:
        raise ValueError("The loss overflows float64. Rescale y, or check X for huge values.")
    model, last, n_iter = None, math.inf, 0
    secants: list[tuple[Floats, Floats]] = []
    if guess is not None and max_iter > 1:
        step, change, size = _Model(rows, objective, at, guess).step(at)
        if size > tol and (found := _search_line(rows, objective, at, step, change, 1)):
            at, n_iter = found[0], 1
    while True:
        checkpoint()
        n_iter += 1
        step, change, size = model.step(at) if model else (at.point, 0.0, math.inf)
        is_slow = size > last / _CONTRACTION or size**3 > tol * last**2  # for two more steps
        if model is None or (size > tol and is_slow):
            model = _Model(rows, objective, at)
            step, change, size = model.step(at)
            if is_final and at.loss.kind == LOG_LINK and last / 3 < size < 1e-4:
                check_bounded(rows, step, at.ridge)
        if model.is_iterated and model.settles(at, size, last, tol):  # a rough step proves nothing
            step, change, size = model.step(at, exactly=True)
        if model.settles(at, size, last, tol):
            return Minimum(
                at.point + step, at.loss.scale + change, at, model.curvature, n_iter, 0.0
            )
        if secants:
            step = _secant_step(model.curvature, at.score, secants[-_MOST_SECANTS:])
        found = None if n_iter >= max_iter else _search_line(rows, objective, at, step, change)
        if found is None:
            return Minimum(at.point, at.loss.scale, at, model.curvature, n_iter, size)
        if n_iter >= _SLOW_STEPS and not at.loss.is_convex:
            move, rise = found[0].point - at.point, at.score - found[0].score
            secants = [*secants, (move, rise)] if dot(move, rise) > 0 else []
        at, length = found
        # Where steps are iterated, a new curvature costs less than trying the old one.
        is_stale = length < 1 or model.is_iterated or (at.loss.kind == LOG_LINK and size > _LONG)
        model = None if is_stale else model
        last = size if length == 1 else math.inf


def _secant_step(
    curvature: Curvature, score: Floats, secants: list[tuple[Floats, Floats]]
) -> Floats:
    """Return the step after BFGS updates of a curvature, by some moves and their gradients' rises.

    Rows of negative curvature count as flat, so plain steps are too short and converge linearly.
    """
    if not secants:
        return curvature.solve(score)
    move, rise = secants[-1]
    along = dot(move, score) / dot(move, rise)
    step = _secant_step(curvature, score - along * rise, secants[:-1])
    return step + move * (along - dot(rise, step) / dot(move, rise))


def _search_line(
    rows: Rows,
    objective: Objective,
    at: Iterate,
    step: Floats,
    change: float,
    n_tries: int = _MOST_HALVINGS,
) -> tuple[Iterate, float] | None:
    """Return the first point along a step that descends, and the share of the step that it took.

    The derivative decides too, as one huge residual can hide any change in the value.
    """
    descent, length = dot(step, at.score) + change * at.scale_score, 1.0
    short, long, best = (0.0, -descent), (1.0, math.inf), None  # lengths, each with its derivative
    falling, rising = (0.5, 0.9) if objective.typical is None else (_FLAT, _FLAT)
    for _ in range(n_tries):
        damping = at.loss.damping * (
            1 / _DAMPING_RATE if length == 1 else min(2 / length, _DAMPING_RATE)
        )
        kind, shape, scale, tilt = at.loss[:4]
        loss = Loss(
            kind, shape, scale + length * change, tilt, min(max(damping, _LEAST_DAMPING), 1.0)
        )
        new = evaluate(rows, objective, at.point + length * step, loss)
        ascent = (
            math.inf
            if new.value == math.inf
            else -(dot(step, new.score) + change * new.scale_score)
        )
        rounding = _ROUNDED_SUM * (at.sums.magnitude + abs(at.value))
        is_lower = new.value <= at.value + (rounding if ascent > 0 else 1e7 * rounding)
        if is_lower and ascent <= (0.9 if length == 1 else rising) * descent:
            best = new, length
            if length == 1 or ascent >= -falling * descent:
                break
            short = length, ascent
        else:
            long = length, abs(ascent)
        share = short[1] / (short[1] - long[1])  # where a straight derivative would be zero
        length = short[0] + (long[0] - short[0]) * min(max(share, 0.5 if best else 0.125), 0.5)
    return best
