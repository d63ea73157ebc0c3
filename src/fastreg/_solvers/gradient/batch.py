"""Full-batch gradient descent, as a stream of stretches of steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._moments.measuring import solve_on_moments
from fastreg._moments.products import factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.normal_equations import null_component, null_space, solve_normal_equations
from fastreg._solvers.penalty import NO_PENALTY
from fastreg._solvers.quadratic import GramProblem, Problem, RowProblem, minimise
from fastreg._solvers.solution import Solution

_LANCZOS_STEPS, _LANCZOS_TOL = 60, 1e-10
# Moments of this many columns cost one pass over the rows; past the others, too much memory.
_COLUMNS_PER_PASS, _MOST_COLUMNS, _MOST_SPARSE_COLUMNS = 32, 2000, 256
_NOISE = 64 * float(np.finfo(np.float64).eps)
_CHEAP_COLUMNS = 64  # few enough to take each step's cost from the moments, not by recurrence
_STRETCH_VALUES = 2**22  # kernel work between looks at the progress bar


class Plan(NamedTuple):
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


class Stretch(NamedTuple):
    """Some consecutive steps."""

    parameters: Floats  # coefficients and intercept after each step, or the last one only
    costs: Floats
    converged: bool


def make_problem(
    design: Design, plan: Plan, n_passes: int, *, centre: bool
) -> tuple[Problem, Solution | None]:
    """Return moments and their ridge solution, if they cost less than that many passes."""
    p = design.n_features
    limit = _MOST_SPARSE_COLUMNS if design.sparse is not None else _MOST_COLUMNS
    if p > min(limit, _COLUMNS_PER_PASS * (n_passes + 2), max(design.n_rows, _COLUMNS_PER_PASS)):
        return RowProblem(design, centre=centre), None
    exact = solve_on_moments(
        design, lambda sums: solve_normal_equations(sums, plan.l2 * sums.weight, centre=centre)
    )
    assert exact.sums is not None
    return GramProblem(exact.sums, centre=centre), exact


def usable_columns(problem: Problem) -> Mask:
    """Return which columns carry information."""
    _, _, lower, upper = problem.penalty_table(NO_PENALTY)
    return lower < upper  # type: ignore[no-any-return]


def largest_curvature(problem: Problem, scaling: Floats | None, tol: float = _LANCZOS_TOL) -> float:
    """Return the cost's largest second derivative, by Lanczos iteration.

    With `scaling`, that is in centred columns scaled by its roots; without, in the raw
    columns and the intercept.
    """
    p, means = len(problem.means), np.append(problem.means, float(problem.centre))
    roots = np.ones(p) if scaling is None else np.sqrt(scaling)
    vector = np.cos(np.arange(p + 1.0) ** 2) + 0.5  # no pattern, so not orthogonal to the answer
    vector, before = vector / np.sqrt(dot(vector, vector)), np.zeros(p + 1)
    diagonal, beside, estimate = [], [0.0], 0.0
    for _ in range(min(p + 1, _LANCZOS_STEPS)):
        bent = np.append(roots * problem.curvature(roots * vector[:p]) / problem.weight, 0)
        if scaling is None:
            bent += means * dot(means, vector)
        diagonal.append(dot(bent, vector))
        bent -= diagonal[-1] * vector + beside[-1] * before
        previous = estimate
        estimate = float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[1:], -1))[-1])
        beside.append(np.sqrt(dot(bent, bent)))
        if min(beside[-1], estimate - previous) <= tol * estimate:
            break
        vector, before = bent / beside[-1], vector
    return estimate


def slope_limits(problem: Problem, plan: Plan) -> Floats:
    """Return the slope under which each coefficient, and the intercept, has converged."""
    scale = np.sqrt(problem.target_squares[0] / problem.weight) or abs(problem.target_means[0]) or 1
    deviations = np.sqrt(problem.squares / problem.weight + plan.l2)
    sizes = np.append(np.where(usable_columns(problem), deviations, np.finfo(float).max), 1)
    with np.errstate(over="ignore"):
        return plan.tol * scale * sizes  # type: ignore[no-any-return]


def with_intercept(problem: Problem, coef: Floats) -> Floats:
    """Append the best intercept to each row of coefficients."""
    intercept = problem.target_means - np.einsum("kj,j->k", coef, problem.means)
    return np.concatenate([coef, intercept[:, None]], axis=1)


def descend(
    problem: Problem, plan: Plan, start: Floats, exact: Solution | None, *, singly: bool
) -> Iterator[Stretch]:
    """Descend on the whole batch from `start`, one step at a time if `singly`.

    `exact`, the direct ridge solution where moments gave one, only judges when to stop.
    """
    if plan.rate is None and not plan.l1:
        return _conjugate_steps(problem, plan, start[:-1], exact)
    return _proximal_steps(problem, plan, start, singly)


def _conjugate_steps(
    problem: Problem, plan: Plan, coef: Floats, exact: Solution | None
) -> Iterator[Stretch]:
    ridge, usable = np.full(len(coef), plan.l2 * problem.weight), usable_columns(problem)
    coef, tol, left = coef * usable, plan.tol, plan.max_iter

    def squares_at(coef: Floats) -> float:
        return problem.evaluate(coef)[1] + dot(ridge * coef, coef)

    null_vectors = None
    if isinstance(problem, GramProblem) and not plan.l2 and exact and exact.rank != usable.sum():
        null_vectors = null_space(problem.moments, factorise(problem.moments))
    # A small slope can hide a long, flat valley; moments show whether it does.
    goal = np.inf
    if exact is not None:
        rounding = dot(np.abs(exact.coef[0]), np.sqrt(problem.squares)) * _NOISE
        excess = max(tol**2, _NOISE) * problem.target_squares[0] + rounding**2
        goal = squares_at(exact.coef[0]) + excess
    best, least = coef, np.inf
    while left:
        before = left
        for coef, squares, converged in minimise(problem, ridge, usable, best, tol, left):
            left -= 1
            if exact is not None and (converged or len(coef) <= _CHEAP_COLUMNS):
                squares = squares_at(coef)
                if len(coef) > _CHEAP_COLUMNS:  # the costs so far came from the recurrence
                    least = np.inf
            if squares <= least + _NOISE * problem.target_squares[0]:
                best, least = coef, squares
            shown, done = best[None], converged and least <= goal
            if null_vectors is not None:
                shown = shown - null_component(shown, null_vectors)
            cost = np.array([least / problem.weight / 2])
            yield Stretch(with_intercept(problem, shown), cost, done)
            if done:
                return
        if left == before:  # no step can be taken
            cost = np.array([squares_at(best) / problem.weight / 2])
            yield Stretch(with_intercept(problem, best[None]), cost, True)
            return
        tol /= 1000


def _proximal_steps(problem: Problem, plan: Plan, start: Floats, singly: bool) -> Iterator[Stretch]:
    p, automatic = len(start) - 1, plan.rate is None
    state = np.zeros((4, p + 1))
    state[:2] = start
    if plan.rate is None:  # the best intercept follows from the coefficients
        variances = np.where(usable_columns(problem), problem.squares / problem.weight, np.inf)
        curvature = 1.05 * largest_curvature(problem, 1 / variances, 1e-3)
        rates, means = np.append(1 / variances / (curvature or 1), 0), np.zeros(p + 1)
        state[:2, :p] *= variances < np.inf
        state[:2, p] = 0
    else:
        check_stable(problem, plan.rate, plan.momentum, quickly=isinstance(problem, RowProblem))
        rates = np.append(np.full(p, plan.rate), plan.rate * problem.centre)
        means = np.append(problem.means, problem.target_means)
    quadratic, limits, done = problem.quadratic, slope_limits(problem, plan), 0
    size = max(_STRETCH_VALUES // (p + 8) ** 2, 1) if isinstance(problem, GramProblem) else 32
    least, certain = np.inf, isinstance(problem, GramProblem)  # a rising cost asks for a full check
    while done < plan.max_iter:
        count = min(1 if singly else size, plan.max_iter - done)
        steps = np.arange(done, done + count)
        schedule = (1 + steps / plan.decay_steps) ** (0.0 if automatic else -plan.power)
        costs, history = np.empty(count), np.empty((count, p + 1)) if plan.keep_all else None
        count, converged = kernels.descend(
            quadratic,
            problem.weight,
            means,
            rates,
            limits,
            plan.l1,
            plan.l2,
            plan.momentum,
            automatic,
            state,
            schedule,
            costs,
            history,
        )
        least = min(least, costs[:count].min(initial=np.inf))
        if plan.rate and count and not costs[count - 1] <= least * (1 + 1e-6) and not certain:
            check_stable(problem, plan.rate, plan.momentum, quickly=False)
            certain = True
        parameters = state[:1].copy() if history is None else history[:count]
        if automatic:
            parameters = with_intercept(problem, parameters[:, :p])
        yield Stretch(parameters, costs[:count] if count else np.array([np.inf]), converged)
        if converged:
            return
        done += count


def check_stable(problem: Problem, rate: float, momentum: float, *, quickly: bool) -> None:
    """Refuse a rate that diverges. `quickly` accepts one that a rough estimate clears."""
    limit = 2 * (1 + momentum) / rate
    if quickly and 1.5 * largest_curvature(problem, None, 0.02) < limit:
        return
    curvature = largest_curvature(problem, None)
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
