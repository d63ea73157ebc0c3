"""Generalised linear models and Huber's regression: where Newton's method starts and ends."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.exceptions import warn_unconverged
from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._data.targets import check_tweedie_range
from fastreg._moments.problem import Problem
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.plan import CHOLESKY
from fastreg._solvers.reweighted.curvature import Curvature, Factored, Scaled
from fastreg._solvers.reweighted.losses import HUBER, IDENTITY_LINK, LOG_LINK, Loss, LossSums
from fastreg._solvers.reweighted.newton import Iterate, Objective, evaluate, minimise
from fastreg._solvers.reweighted.rows import Rows, shifted, typical_size
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Task

_SAMPLE_STEPS, _MOST_HALVINGS = 30, 12
_LOOSEST = 1e-4  # tolerance, which leaves the loss within its square of the least
_NEAR = 0.03  # the damping for a start that a sample has given


class LossFit(NamedTuple):
    """One fit, whatever its loss."""

    parameters: Floats  # the coefficients, and then the intercept
    n_iter: int
    loss: float  # summed over the rows
    scale: float = 1.0
    weighted: Any = None  # see `Iterate`


def _sum_targets(power: float, design: Design) -> tuple[float]:
    y, weights = design.targets()[:, 0], None if design.weights is None else design.row_weights()
    check_tweedie_range(y, power, "y", weights)
    if not math.isfinite(total := float(y.sum()) if weights is None else dot(weights, y)):
        design.check_finite()
    return (total,)


def fit_tweedie(
    rows: Rows, power: float, link: str, l2: Floats, tol: float, max_iter: int
) -> LossFit:
    """Minimise a deviance, from the mean of y."""
    loss, mean = (
        Loss.tweedie(power, link),
        rows.total(partial(_sum_targets, power))[0] / rows.weight,
    )
    if loss.kind != HUBER and mean <= 0:
        raise ValueError(
            f"The mean of y is {mean:g}, but this model's is above zero, so no finite fit is best."
        )
    null, unit = np.zeros(rows.n_features + 1), 1.0
    if loss.kind != LOG_LINK:
        unit = float(np.abs(rows.sample.targets() - mean * rows.centre).mean() or abs(mean) or 1)
    objective = Objective(loss, l2, unit)
    if rows.centre:
        null[-1] = math.log(mean) if loss.kind == LOG_LINK else mean
    elif loss.kind != HUBER:  # come as near to that as the features can
        constant = np.full(rows.sample.n_rows, math.log(mean) if loss.kind == LOG_LINK else mean)
        null[:-1] = solve(Problem(replace(rows.sample, y=constant), False)).coef[0]
    point, ceiling, guess = null, math.inf, None
    if rows.starts_on_sample and loss.kind != HUBER and rows.centre:
        point, _, guess = _on_sample(rows, objective, null, loss)
        ceiling = null_loss(loss, mean) * rows.weight
    for _ in range(_MOST_HALVINGS):  # rows far from the sample's can have wild predictions
        at = evaluate(
            rows, objective, point, loss if point is null else loss._replace(damping=_NEAR)
        )
        if point is null or at.value <= ceiling + 1e-3 * at.sums.magnitude < math.inf:
            break
        point = (point + null) / 2
    else:
        at = evaluate(rows, objective, null, loss)
    if point is null and rows.centre and loss.kind != HUBER:  # all rows expect the same curvature
        guess = _even_curvature(rows, at)
    return _finish(rows, objective, at, tol, max_iter, guess)


def _even_curvature(rows: Rows, at: Iterate) -> Curvature | None:
    """Return the curvature if rows shared it by weight, where the cross-products are at hand."""
    if not (
        rows.route == CHOLESKY and rows.problem.has_products and 0 < at.sums.curvature < math.inf
    ):
        return None
    products = rows.problem.products()
    factor = at.sums.curvature / products.weight
    return Scaled(Factored(products, rows.centre, at.ridge / factor, rows.shift), factor)


def null_loss(loss: Loss, mean: float) -> float:
    """Return the mean of a Tweedie loss, which is linear in y, for predicting the mean of y."""
    row = Design.of(np.zeros((1, 1)))
    row.y, intercept = np.array([mean]), math.log(mean) if loss.kind == LOG_LINK else mean
    return LossSums.of(loss.sum(row, np.array([0, intercept]))).value


def fit_huber(rows: Rows, epsilon: float, l2: Floats, tol: float, max_iter: int) -> LossFit:
    """Minimise Huber's loss over the coefficients and the scale, from least squares."""
    point = least_squares_start(rows, float(l2.max()))
    scale = max(typical_size(sample_residuals(rows, point)), 1e-12 * rows.typical)
    loss = Loss(HUBER, epsilon, scale, damping=0.3)
    objective = Objective(loss, l2, typical=rows.typical)
    if rows.starts_on_sample:
        point, scale, _ = _on_sample(rows, objective, point, loss)
        loss = loss._replace(scale=scale, damping=_NEAR)
    at = evaluate(rows, objective, point, loss)
    return _finish(
        rows,
        objective,
        at,
        tol,
        max_iter,
        None if rows.starts_on_sample and rows.has_rare_rows else _even_curvature(rows, at),
    )


def sample_residuals(rows: Rows, point: Floats) -> Floats:
    """Return the residuals of the sample."""
    fitted = shifted(rows.sample, rows.shift).predict(point[:-1], 0.0)
    return np.asarray((rows.sample.targets()[:, 0] - point[-1]) - fitted)


def least_squares_start(rows: Rows, alpha: float = 0.0) -> Floats:
    """Return the point of a ridge fit to the rows, or to their sample if that is enough."""
    problem = rows.problem
    if rows.starts_on_sample and not problem.has_products:
        problem = rows.sampled().problem
    solution = solve(problem, Task((alpha,), is_final=False))
    return rows.point_of(solution.full_coef(rows.n_features)[0], solution.intercept[0])


def _on_sample(
    rows: Rows, objective: Objective, point: Floats, loss: Loss
) -> tuple[Floats, float, Curvature | None]:
    """Fit the sample to within its sampling error; return the point, scale and likely curvature."""
    sample = rows.sampled()
    objective = objective.times(sample.weight / rows.weight)
    at, tol = evaluate(sample, objective, point, loss), math.sqrt(4 * len(point) / sample.n_rows)
    found = minimise(sample, objective, at, tol, _SAMPLE_STEPS, is_final=False)
    guess = None if rows.has_rare_rows else Scaled(found.curvature, rows.weight / sample.weight)
    return found.point, found.scale, guess


def _finish(
    rows: Rows,
    objective: Objective,
    at: Iterate,
    tol: float,
    max_iter: int,
    guess: Curvature | None,
) -> LossFit:
    minimum = minimise(rows, objective, at, min(tol, _LOOSEST), max_iter, guess=guess)
    if minimum.error:
        remedy = "Raise max_iter."
        if objective.loss.kind == IDENTITY_LINK:
            remedy = "The best fit may have a mean of zero in some row. Use the log link."
        warn_unconverged(
            f"The solver stopped after {minimum.n_iter} iterations with a Newton step of "
            f"{minimum.error:.2g}, above tol={tol:g}. {remedy}"
        )
    parameters = choose_among_equals(
        rows, minimum.point, objective.l2 == 0, minimum.curvature.condition == math.inf
    )
    return LossFit(
        parameters, minimum.n_iter, minimum.last.value, minimum.scale, minimum.last.weighted
    )


def choose_among_equals(rows: Rows, point: Floats, is_free: Mask, is_dependent: bool) -> Floats:
    """Return a point's parameters, of least norm if unpenalised features may be dependent."""
    if is_free.any() and (is_dependent or rows.route != CHOLESKY or rows.problem.absorbs):
        return rows.least_norm(point, is_free)
    return rows.parameters(point)
