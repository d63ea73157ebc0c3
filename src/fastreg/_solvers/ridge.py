"""Least squares and ridge: picks the form of the problem that suits the data."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.measuring import solve_on_moments
from fastreg._moments.products import CrossProducts
from fastreg._solvers.dual import DualProblem, solve_dual
from fastreg._solvers.elastic_net import Settings, solve_elastic_net
from fastreg._solvers.normal_equations import solve_normal_equations
from fastreg._solvers.penalty import NO_PENALTY, Penalty
from fastreg._solvers.quadratic import RowProblem, minimise
from fastreg._solvers.solution import Solution, stack
from fastreg._solvers.unpenalised import pin_redundant

# The most rows or columns of a sparse matrix that are factored: as the first choice for ridge,
# whose passes converge quickly, and otherwise.
_QUICK_FACTOR, _AFFORDABLE_FACTOR = 256, 2500
_PASS_TOL, _MOST_PASSES = 1e-14, 40_000  # passes run to the rounding floor
_BOUNDED_TOL, _MOST_SWEEPS = 1e-14, 1000


def solve_ridge(
    data: Design | CrossProducts,
    alpha: float,
    penalty: Penalty = NO_PENALTY,
    max_iter: int | None = None,
    *,
    centre: bool,
) -> Solution:
    """Minimise the weighted sum of squares plus `alpha` times the squared coefficients."""
    if penalty.bounds is not None:
        weight = data.weight if isinstance(data, CrossProducts) else data.row_weights().sum()
        settings = Settings(0.0, penalty, centre, _BOUNDED_TOL, max_iter or _MOST_SWEEPS)
        return solve_elastic_net(data, np.full(data.n_targets, alpha / weight), settings)
    if not alpha:
        penalty = NO_PENALTY
    if isinstance(data, Design) and _suits_passes(data, alpha):
        fits = [
            _solve_by_passes(data.for_target(k), alpha, penalty, max_iter, centre=centre)
            for k in range(data.n_targets)
        ]
        solution = stack(fits, data.n_features)
        if solution.converged or _suits_passes(data, 0.0):
            return solution
    if isinstance(data, Design) and data.n_features > data.n_rows:
        return solve_dual(DualProblem(data, penalty, centre=centre), alpha)
    return solve_on_moments(
        data, lambda sums: solve_normal_equations(sums, alpha, penalty, centre=centre)
    )


def solve_ridge_per_target(
    data: Design | CrossProducts,
    alphas: Floats,
    penalty: Penalty,
    max_iter: int | None,
    *,
    centre: bool,
) -> Solution:
    """As `solve_ridge`, with one alpha for each target."""
    if (alphas == alphas[0]).all():
        return solve_ridge(data, alphas[0], penalty, max_iter, centre=centre)

    def solve(data: Design | CrossProducts) -> Solution:
        fits = [
            solve_ridge(data.for_target(k), alpha, penalty, max_iter, centre=centre)
            for k, alpha in enumerate(alphas)
        ]
        solution = stack(fits, data.n_features)
        if isinstance(data, CrossProducts):
            return solution._replace(sums=data)
        return solution._replace(sums=None, deviations=fits[0].feature_deviations())

    if isinstance(data, CrossProducts) or ridge_suits_moments(data):
        return solve_on_moments(data, solve)
    return solve(data)


def ridge_suits_moments(design: Design) -> bool:
    """Whether ridge would be solved from this design's moments."""
    return design.n_features <= design.n_rows and not _suits_passes(design, 1.0)


def ridge_path(
    data: Design | CrossProducts, alphas: Floats, penalty: Penalty, *, centre: bool
) -> Solution:
    """Return every target's fit at the first alpha, then at the second, and so on."""

    def solve(data: Design | CrossProducts) -> Solution:
        fits = [solve_ridge(data, alpha, penalty, centre=centre) for alpha in alphas]
        return stack(fits, data.n_features)

    if isinstance(data, CrossProducts) or ridge_suits_moments(data):
        return solve_on_moments(data, solve, sample_first=False)
    if penalty.bounds is not None or _suits_passes(data, 1.0) or not alphas.all():
        return solve(data)
    problem = DualProblem(data, penalty, centre=centre)
    return stack([solve_dual(problem, alpha) for alpha in alphas], data.n_features)


def _suits_passes(design: Design, alpha: float) -> bool:
    limit = _QUICK_FACTOR if alpha else _AFFORDABLE_FACTOR
    sparse = design.sparse is not None and design.expansion is None
    return sparse and min(design.n_rows, design.n_features) > limit


def _solve_by_passes(
    design: Design, alpha: float, penalty: Penalty, max_iter: int | None, *, centre: bool
) -> Solution:
    problem = RowProblem(design, centre=centre)
    _, weights, lower, upper = table = problem.penalty_table(penalty)
    redundancy = pin_redundant(design, table, centre=centre)
    coef, n_iter, converged = np.zeros(design.n_features), 0, False
    budget = max_iter or _MOST_PASSES
    for step in minimise(problem, alpha * weights, lower < upper, coef, _PASS_TOL, budget):
        (coef, _, converged), n_iter = step, n_iter + 1
    fit = coef[None] if redundancy is None else redundancy.least_norm(None, coef[None])[1]
    return Solution(
        fit,
        problem.intercepts(fit),
        n_iter=np.array([n_iter]),
        converged=converged,
        deviations=problem.deviations,
    )
