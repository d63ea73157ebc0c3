"""Full-batch gradient descent, as a stream of runs of steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.descent.subspace import for_linear_steps
from fastreg._solvers.null_space import null_vectors, off_null_space
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import descends_on_products
from fastreg._solvers.quadratic import GramQuadratic, Quadratic, RowQuadratic, minimise
from fastreg._solvers.solve import solve
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task

_LANCZOS_STEPS, _LANCZOS_TOL = 60, 1e-10
_ROUNDS = 50  # steps per column; in exact arithmetic, conjugate gradients need one
_NOISE = 64 * float(np.finfo(np.float64).eps)
_CHEAP_COLUMNS = 64  # few enough to take each step's cost from the moments, not by recurrence
_RUN_VALUES = 2**22  # kernel work between looks at the progress bar


class Descent(NamedTuple):
    """How to descend. A `rate` of None asks for scaled columns and a rate to suit them."""

    rate: float | None
    max_iter: int
    tol: float
    l1: float
    l2: float
    momentum: float
    power: float  # the rate at step t is divided by (1 + t / decay_steps) ** power
    decay_steps: float
    keep_all: bool  # whether every step's parameters are wanted


class Iterates(NamedTuple):
    """Some consecutive steps."""

    parameters: Floats  # coefficients and intercept after each step, or the last one only
    costs: Floats
    converged: bool


def prepare(problem: Problem, descent: Descent, n_passes: int) -> tuple[Quadratic, Solution | None]:
    """Return the sum of squares to descend on and, if it has cross-products, the ridge solution."""
    if not descends_on_products(problem.design, n_passes):
        return RowQuadratic(problem), None
    problem.products(precise=problem.looks_coarse(descent.l2 * problem.design.n_rows))
    exact = solve(problem, Task((descent.l2,), per_weight=True) if descent.l2 else LEAST_SQUARES)
    return GramQuadratic(problem.products(), centre=problem.centre), exact


def usable_columns(quadratic: Quadratic) -> Mask:
    """Return which columns carry information."""
    return UNIFORM.resolve(quadratic.marginals, centre=quadratic.centre).movable


def largest_curvature(
    quadratic: Quadratic, scaling: Floats | None, tol: float = _LANCZOS_TOL
) -> float:
    """Return the cost's largest second derivative, by Lanczos iteration.

    With `scaling`, that is in centred columns scaled by its roots; without, in the raw
    columns and the intercept.
    """
    p, means = len(quadratic.means), np.append(quadratic.means, float(quadratic.centre))
    roots = np.ones(p) if scaling is None else np.sqrt(scaling)
    vector = np.cos(np.arange(p + 1.0) ** 2) + 0.5  # no pattern, so not orthogonal to the answer
    vector, before = vector / np.sqrt(dot(vector, vector)), np.zeros(p + 1)
    diagonal, beside, estimate = [], [0.0], 0.0
    for _ in range(min(p + 1, _LANCZOS_STEPS)):
        image = np.append(roots * quadratic.curvature(roots * vector[:p]) / quadratic.weight, 0)
        if scaling is None:
            image += means * dot(means, vector)
        diagonal.append(dot(image, vector))
        image -= diagonal[-1] * vector + beside[-1] * before
        previous = estimate
        estimate = float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1:], -1))[-1])
        beside.append(np.sqrt(dot(image, image)))
        if min(beside[-1], estimate - previous) <= tol * estimate:
            break
        vector, before = image / beside[-1], vector
    return estimate


def slope_limits(quadratic: Quadratic, descent: Descent) -> Floats:
    """Return the slope under which each coefficient, and the intercept, has converged."""
    scale = (
        np.sqrt(quadratic.target_squares[0] / quadratic.weight)
        or abs(quadratic.target_means[0])
        or 1
    )
    deviations = np.sqrt(quadratic.squares / quadratic.weight + descent.l2)
    sizes = np.append(np.where(usable_columns(quadratic), deviations, np.finfo(float).max), 1)
    with np.errstate(over="ignore"):
        return descent.tol * scale * sizes


def with_intercept(quadratic: Quadratic, coef: Floats) -> Floats:
    """Append the best intercept to each row of coefficients."""
    intercept = quadratic.target_means - np.einsum("kj,j->k", coef, quadratic.means)
    return np.concatenate([coef, intercept[:, None]], axis=1)


def descend(
    quadratic: Quadratic, descent: Descent, start: Floats, exact: Solution | None, *, singly: bool
) -> Iterator[Iterates]:
    """Descend on the whole batch from `start`, one step at a time if `singly`.

    `exact` is the direct ridge solution, where moments gave one. It judges when to stop, and ends
    conjugate gradients that rounding has long held back.
    """
    if descent.rate is None and not descent.l1:
        return _conjugate_steps(quadratic, descent, start[:-1], exact, singly)
    return _proximal_steps(quadratic, descent, start, singly)


def _conjugate_steps(
    quadratic: Quadratic, descent: Descent, coef: Floats, exact: Solution | None, singly: bool
) -> Iterator[Iterates]:
    ridge, usable = np.full(len(coef), descent.l2 * quadratic.weight), usable_columns(quadratic)
    coef, tol, left = coef * usable, descent.tol, descent.max_iter

    def squares_at(coef: Floats) -> float:
        return quadratic.evaluate(coef)[1] + dot(ridge * coef, coef)

    def least_norm(coefs: Floats) -> Floats:
        return off_null_space(coefs, vectors)

    vectors = np.zeros((0, len(coef)))
    if (
        isinstance(quadratic, GramQuadratic)
        and not descent.l2
        and exact
        and exact.rank != usable.sum()
    ):
        vectors = null_vectors(quadratic.products, factorise(quadratic.products))
    # A small gradient proves little on ill-conditioned data, so the exact fit sets the goal.
    goal, patience = np.inf, _ROUNDS * len(coef)
    if exact is not None:
        rounding = dot(np.abs(exact.coef[0]), np.sqrt(quadratic.squares)) * _NOISE
        excess = max(tol**2, _NOISE) * quadratic.target_squares[0] + rounding**2
        goal = squares_at(exact.coef[0]) + excess
    best, least = coef, np.inf
    while left:
        before = left
        for coef, squares, converged in minimise(quadratic, ridge, usable, best, tol, left):
            left -= 1
            if exact is not None and descent.max_iter - left > patience:
                coef, least, converged = exact.coef[0], np.inf, True  # where a Newton step leads
            if exact is not None and (converged or len(coef) <= _CHEAP_COLUMNS):
                squares = squares_at(coef)
                if len(coef) > _CHEAP_COLUMNS:  # the costs so far came from the recurrence
                    least = np.inf
            if squares <= least + _NOISE * quadratic.target_squares[0]:
                best, least = coef, squares
            shown, done = best[None], converged and least <= goal
            if singly or descent.keep_all or done or not left:  # else only the cost is kept
                shown = least_norm(shown)
            cost = np.array([least / quadratic.weight / 2])
            yield Iterates(with_intercept(quadratic, shown), cost, done)
            if done:
                return
        if left == before:  # no step can be taken
            cost = np.array([squares_at(best) / quadratic.weight / 2])
            yield Iterates(with_intercept(quadratic, least_norm(best[None])), cost, True)
            return
        tol /= 1000


def _proximal_steps(
    quadratic: Quadratic, descent: Descent, start: Floats, singly: bool
) -> Iterator[Iterates]:
    p, automatic = len(start) - 1, descent.rate is None
    state = np.zeros((4, p + 1))
    state[:2] = start
    if descent.rate is None:  # the best intercept follows from the coefficients
        variances = np.where(
            usable_columns(quadratic), quadratic.squares / quadratic.weight, np.inf
        )
        curvature = 1.05 * largest_curvature(quadratic, 1 / variances, 1e-3)
        rates, means = np.append(1 / variances / (curvature or 1), 0), np.zeros(p + 1)
        state[:2, :p] *= variances < np.inf
        state[:2, p] = 0
    else:
        check_stable(
            quadratic, descent.rate, descent.momentum, quickly=isinstance(quadratic, RowQuadratic)
        )
        rates = np.append(np.full(p, descent.rate), descent.rate * quadratic.centre)
        means = np.append(quadratic.means, quadratic.target_means)
    kernel = quadratic.kernel if descent.l1 else for_linear_steps(quadratic)
    limits, done = slope_limits(quadratic, descent), 0
    size = max(_RUN_VALUES // (p + 8) ** 2, 1) if isinstance(quadratic, GramQuadratic) else 32
    least = np.inf
    certain = isinstance(quadratic, GramQuadratic)
    while done < descent.max_iter:
        count = min(1 if singly else size, descent.max_iter - done)
        steps = np.arange(done, done + count)
        schedule = (1 + steps / descent.decay_steps) ** (0.0 if automatic else -descent.power)
        costs, history = np.empty(count), np.empty((count, p + 1)) if descent.keep_all else None
        count, converged = kernels.descend(
            kernel,
            quadratic.weight,
            means,
            rates,
            limits,
            descent.l1,
            descent.l2,
            descent.momentum,
            automatic,
            state,
            schedule,
            costs,
            history,
        )
        least = min(least, costs[:count].min(initial=np.inf))
        if descent.rate and count and not costs[count - 1] <= least * (1 + 1e-6) and not certain:
            check_stable(quadratic, descent.rate, descent.momentum, quickly=False)
            certain = True
        parameters = state[:1].copy() if history is None else history[:count]
        if automatic:
            parameters = with_intercept(quadratic, parameters[:, :p])
        yield Iterates(parameters, costs[:count] if count else np.array([np.inf]), converged)
        if converged:
            return
        done += count


def check_stable(quadratic: Quadratic, rate: float, momentum: float, *, quickly: bool) -> None:
    """Refuse a rate that diverges. `quickly` accepts one that a rough estimate clears."""
    limit = 2 * (1 + momentum) / rate
    if quickly and 1.5 * largest_curvature(quadratic, None, 0.02) < limit:
        return
    curvature = largest_curvature(quadratic, None)
    if curvature >= limit:
        raise ValueError(
            f"learning_rate={rate:g} diverges on this data: the largest stable rate is "
            f"{rounded_down(2 * (1 + momentum) / curvature)}. Use less than that, or "
            'learning_rate="auto".'
        )


def rounded_down(rate: float) -> str:
    """Return a rate to four digits, never above the true one."""
    unit = 10.0 ** (np.floor(np.log10(rate)) - 3)
    return f"{(np.ceil(rate / unit) - 1) * unit:.4g}"
