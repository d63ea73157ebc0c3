"""Solving the reduced problem, and going back to every feature's coefficient."""

from collections.abc import Callable

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.effects.elimination import Elimination, eliminate, to_eliminate
from fastreg._solvers.effects.sparse_factor import solve_sparse
from fastreg._solvers.effects.system import EffectsSystem
from fastreg._solvers.least_squares import cholesky
from fastreg._solvers.null_space import off_null_space
from fastreg._solvers.penalty import PenaltyShape
from fastreg._solvers.plan import ELIMINATION
from fastreg._solvers.task import Solution, Task, stack

_MOST_PRECISE = 2500  # levels beside the largest factor, which double-double can factor
_FEW_COMPONENTS = 4  # whose null vectors are quicker dense than sparse
_LEAST_METRIC = 1e-20  # so that unpenalised coefficients take the least norm


def solve(
    problem: Problem, task: Task, last: Solution | None = None, *, precise: bool = False
) -> Solution:
    """Solve least squares or ridge. If `precise`, only the largest factor is eliminated."""
    blocks, n_jobs = problem.blocks(), problem.rows.n_jobs if problem.rows else None
    sizes = [span.size for span in blocks.spans]
    eliminated = to_eliminate(blocks) if problem.absorbs else tuple(range(len(sizes)))
    if precise:
        if last is not None and (len(sizes) == 1 or sum(sizes) - max(sizes) > _MOST_PRECISE):
            return last
        eliminated = (int(np.argmax(sizes)),)
    fits = []
    for strength in task.strengths(problem):
        ridge = strength * ridge_weights(problem, task) if strength else None
        if ridge is None or not any(ridge[blocks.spans[f].features].any() for f in eliminated):
            elimination = eliminate(blocks, eliminated, problem.centre, n_jobs)
        else:
            elimination = Elimination(blocks, eliminated, problem.centre, ridge, n_jobs)
        fits.append(solve_reduced(elimination, problem, ridge))
    return stack(fits, problem.n_features)


def ridge_weights(problem: Problem, task: Task) -> Floats:
    """Return each feature's share in a ridge, which is none for absorbed effects."""
    return np.asarray(task.penalty(problem).l2 * ~_absorbed(problem))


def _absorbed(problem: Problem) -> Mask:
    mask = np.zeros(problem.n_features, dtype=bool)
    for span in problem.spans:
        mask[span.features] = span.is_absorbed
    return mask


def reduced_ridge(elimination: Elimination, ridge: Floats | None) -> float | Floats:
    """Return the ridge of the reduced features."""
    return 0.0 if ridge is None else np.append(ridge, 0)[elimination.positions]


def solve_reduced(elimination: Elimination, problem: Problem, ridge: Floats | None) -> Solution:
    """Return the fit at one ridge; among equal ones, that of least norm."""
    products, own = elimination.products, reduced_ridge(elimination, ridge)
    reduced = cholesky.solve_one(Problem(products, False), products, own, ELIMINATION)
    fits = elimination.expand(reduced.coef.T, are_fits=True)
    metric = np.ones(problem.n_features) if ridge is None else ridge / (ridge.max() or 1)
    metric = np.append(np.maximum(metric, _LEAST_METRIC) * ~_absorbed(problem), 0)
    _take_least_norm(fits, elimination, elimination.null_vectors(factorise(products)), metric)
    assert reduced.rank is not None
    rank = reduced.rank + elimination.system.rank - (problem.centre or problem.absorbs)
    certificate = Certificate.worst([reduced.certificate, elimination.certificate])
    return _solution(fits, problem, certificate)._replace(
        rank=rank + (problem.absorbs and not problem.centre)
    )


def _take_least_norm(
    fits: Floats, elimination: Elimination, vectors: Floats, metric: Floats
) -> None:
    """Remove from each column its part in the null space, under a diagonal metric."""
    system, k = elimination.system, fits.shape[1]
    is_moved = metric > 0
    is_moved[elimination.positions[elimination.explained]] = False  # which are at zero already
    vectors = vectors[:, vectors[is_moved].any(axis=0)]
    if system.rank < np.count_nonzero(system.usable):
        # Absorbed effects weigh as their rows do, which shares each component's mean equally.
        weights = system.diagonal if elimination.absorbs else system.by_slot(metric[:, None])[:, 0]
        stacked = np.hstack([fits, vectors])
        system.put(_off_own_null_space(system, system.by_slot(stacked), weights), stacked)
        fits[:], vectors = stacked[:, :k], stacked[:, k:]
    fits[:] = off_null_space(fits.T, vectors.T, metric).T


def _off_own_null_space(system: EffectsSystem, effects: Floats, metric: Floats) -> Floats:
    """Return columns of effects without their parts in the factors' own null space."""
    k, is_few = effects.shape[1], system.n_components <= _FEW_COMPONENTS
    stacked = np.hstack([effects, system.null_space() if is_few else system.extra])
    if not is_few:
        components = system.null_components()
        weighted = components.T * metric
        products, amounts = (weighted @ components).tocsc(), weighted @ stacked
        if products.nnz == len(amounts):  # diagonal, as for two factors
            stacked -= components @ (amounts / products.data[:, None])
        else:
            stacked -= components @ solve_sparse(products.tocsr(), amounts)
    return off_null_space(stacked[:, :k].T, stacked[:, k:].T, metric).T


def _solution(fits: Floats, problem: Problem, certificate: Certificate) -> Solution:
    """Give each absorbed factor's effects a mean of zero, and their means to the intercept."""
    blocks, coef, intercept = problem.blocks(), np.ascontiguousarray(fits[:-1].T), fits[-1].copy()
    absorbed = [factor for factor in blocks.factors if factor.span.is_absorbed]
    for factor in absorbed:
        weights, effects = factor.weights[0, 1:], coef[:, factor.span.features]
        means = np.einsum("kj,j->k", effects, weights / blocks.weight)
        effects -= means[:, None] * (weights > 0)
        intercept += means
    if absorbed and not problem.centre:
        coef[:, absorbed[0].span.features] += intercept[:, None]
        intercept[:] = 0
    return Solution(coef, intercept, certificate, ELIMINATION)


def within(problem: Problem, task: Task) -> tuple[Elimination, Problem, Task]:
    """Return the problem and the task on what the absorbed effects leave."""
    blocks = problem.blocks()
    absorbed = [f for f, span in enumerate(blocks.spans) if span.is_absorbed]
    elimination = eliminate(
        blocks, absorbed, problem.centre, problem.rows.n_jobs if problem.rows else None
    )
    kept, (factor, bounds, standardize, scale) = elimination.positions, task.shape
    scale = problem.marginals.deviations * problem.marginals.varying if standardize else scale
    factor, bounds, scale = (None if x is None else x[..., kept] for x in (factor, bounds, scale))
    shape = PenaltyShape(factor, bounds, False, scale)
    start = None if task.start is None else task.start[:, kept]
    return (
        elimination,
        Problem(elimination.products, False),
        task._replace(shape=shape, start=start),
    )


def solve_within(problem: Problem, task: Task, solve_any: Callable[..., Solution]) -> Solution:
    """Solve for one target with an L1 penalty or bounds, on what the absorbed effects leave."""
    elimination, *inner = within(problem, task)
    if not len(kept := elimination.positions):  # there is nothing to penalise
        counts = np.zeros(len(task.alphas), dtype=np.intp)
        return solve(problem, task)._replace(n_iter=counts, gap=0.0 * counts)
    reduced = solve_any(*inner)
    fits = elimination.expand(reduced.full_coef(len(kept)).T, are_fits=True)
    _take_least_norm(fits, elimination, fits[:, :0], np.zeros(len(fits)))
    solution = _solution(
        fits, problem, Certificate.worst([reduced.certificate, elimination.certificate])
    )
    return solution._replace(n_iter=reduced.n_iter, gap=reduced.gap)
