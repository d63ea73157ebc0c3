"""Deciding whether an alpha beyond the edge of a grid could do better than those on it."""

import math
from typing import Any

import numpy as np

from fastreg._base.exceptions import warn
from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._solvers.task import Task

MATTERS = 0.01  # the share of the held-out error that is worth a longer grid
CLEARLY_WORSE = 1.05  # times the least error; a curve that has risen so far does not come back
MOST_DECADES = 24  # beyond an edge: enough for nanosecond timestamps beside dummies
TRIFLE = 1e-4  # of the variance of y; a smaller gain is worth no warning
_NOISE = 4  # standard errors by which held-out rows can flatter a change in the fit


class _Default(float):
    """Marks ridge's default grid, so that it differs from the same numbers given by the user."""


DEFAULT_ALPHAS = _Default(0.1), 1.0, 10.0


def is_default_grid(alphas: Any) -> bool:
    """Whether a parameter is `DEFAULT_ALPHAS`, or a copy of it."""
    return type(alphas) is tuple and any(type(alpha) is _Default for alpha in alphas[:1])


def past(edges: tuple[float, float], quarters: int) -> float:
    """Return the alpha so many quarter decades above a grid or, if negative, below it."""
    return edges[quarters > 0] * math.pow(10, quarters / 4)


def training_excess(
    problem: Problem, task: Task, path_errors: Floats, *, is_falling: bool
) -> tuple[Floats, Floats]:
    """Return each target's training error at a task's last alpha, and how far it could still fall.

    `path_errors` are at its last two alphas. Cross-products give the limit: least squares.
    Otherwise the excess falls as alpha squared, unless the penalty still holds back a column in
    small units: by l1^2 / variance + error * (l2 / (l2 + variance))^2.
    """
    k = problem.n_targets
    before, errors = np.maximum(path_errors[:k], 0), np.maximum(path_errors[-k:], 0)
    if (
        problem.has_products
        and task.shape.bounds is None
        and (problem.known or not problem.known_blocks)
    ):
        products, _, fit = problem.least_squares()
        return errors, np.minimum(np.maximum(errors - fit[0, :, -1] / products.weight, 0), errors)
    marginals = problem.marginals
    larger, alpha = (task.strengths(problem)[-2:] / marginals.weight)[[0, -1]]
    penalty = task.penalty(problem).times(alpha * task.l1_ratio, alpha * (1 - task.l1_ratio))
    used = marginals.varying
    l1, l2, variances = penalty.l1[used], penalty.l2[used], marginals.deviations[used] ** 2
    excess = (
        np.max(l1**2 / variances, initial=0)
        + errors * np.max(l2 / (l2 + variances), initial=0) ** 2
    )
    if is_falling and larger > alpha > 0:
        excess = np.maximum(excess, (before - errors) / ((larger / alpha) ** 2 - 1))
    return errors, np.minimum(excess, errors)


def might_gain(excess: Any, last: Any, least: Any, n_rows: float) -> Any:
    """Whether losing that much training error could lead to a new least held-out error."""
    return last - excess - _NOISE * (excess * abs(last) / n_rows) ** 0.5 < (1 - MATTERS) * least


def warn_at_edge(alpha: float, edge: float, least: float, beyond: float, variance: float) -> None:
    """Warn that a grid should go on to `alpha`, where the error is `beyond`, if that matters."""
    gain = least - beyond
    if gain > MATTERS * abs(least) and gain > TRIFLE * variance:
        end, further = ("smallest", "smaller") if alpha < edge else ("largest", "larger")
        warn(
            f"Past the edge of the grid, whose {end} alpha is {edge:.3g}, the held-out error is "
            f"{gain / (abs(least) or gain):.0%} lower at {alpha:.3g}. Add {further} alphas, or use "
            "the default grid."
        )
