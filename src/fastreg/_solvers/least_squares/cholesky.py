"""Least squares and ridge from the pivoted Cholesky factor of the cross-products."""

from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.measuring import exact_combinations, measure
from fastreg._moments.problem import Problem
from fastreg._moments.products import CrossProducts, LeastSquares, add_precisely, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.certificate import ACCURATE, EXACT, Certificate
from fastreg._solvers.null_space import null_component, null_vectors
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import CHOLESKY, PRECISE_CHOLESKY
from fastreg._solvers.task import Solution, Task, stack

_EPS = float(np.finfo(np.float64).eps)
_PRECISE_ROUNDING = 64 * _EPS**2  # of double-double products and their factor
_HARMLESS = 1e-4  # the share of the variance that seeking the least norm may cost
_COARSE = Certificate(error=1.0)
_ILL_CONDITIONED = 1e18  # past it, a ridge in double-double gives under fourteen digits


def solve(
    problem: Problem, task: Task, _: Solution | None = None, precise: bool = True
) -> Solution:
    """Solve in double-double, or else from float64 products, which square the condition number."""
    products, route = problem.products(precise=precise), PRECISE_CHOLESKY if precise else CHOLESKY
    if not problem.centre:
        products = products.about(centre=False)
    if not precise:
        products = products.narrowed()
    if len(task.alphas) == 1 and not task.per_weight and task.shape is UNIFORM:
        return solve_one(problem, products, task.alphas[0], route)
    weights = task.penalty(problem).l2
    ridges = [a * weights if a else 0.0 for a in task.strengths(problem)]
    return stack([solve_one(problem, products, r, route) for r in ridges], problem.n_features)


def solve_one(
    problem: Problem, products: CrossProducts, ridge: float | Floats, route: str
) -> Solution:
    """Minimise the sum of squares plus the ridge; among equal minima, the norm too."""
    _, factor, fit = found = LeastSquares.of(products, ridge)
    p = products.n_features
    coef, intercept, rank = fit[0, :, :p], fit[0, :, p], factor.rank
    if not products.precise and found.is_coarse():
        return Solution(coef, intercept, _COARSE, route, rank)
    is_ridge = not isinstance(ridge, float) or ridge > 0
    if rank + factor.n_constant == p and not (is_ridge and factor.condition() > _ILL_CONDITIONED):
        return Solution(coef, intercept, EXACT, route, rank, fit[1, :, : p + 1])
    if is_ridge:
        shift, certificate = _ridge_shift(products, ridge, coef, factor)
        if ACCURATE < certificate.error < 1 and problem.rows is not None:
            shift, certificate = (
                _refinement(problem, ridge, coef),
                Certificate(error=certificate.error**2),
            )
    else:
        shift, certificate = null_component(coef, null_vectors(products, factor)), EXACT
        for k, row in enumerate(shift):  # columns at the edge of dependence give inexact vectors
            fits = np.array([coef[k], coef[k] - row])
            before, after = kernels.Gram(products.scatter, p, p + k).sums_of_squares(fits)
            rounding = (_EPS * np.abs(fits[1]) @ np.sqrt(products.spreads[:p])) ** 2
            row *= after - before + rounding <= _HARMLESS * products.scatter[0, p + k, -1]
    return Solution(coef - shift, intercept + shift @ products.means[:p], certificate, route, rank)


def _ridge_shift(
    products: CrossProducts, ridge: float | Floats, coef: Floats, factor: kernels.Factor
) -> tuple[Floats, Certificate]:
    """Return the part of a ridge fit that lies in the null space, and the certificate without it.

    The exact fit has no such part, under the ridge's own metric. A ridge too small to show beside
    huge columns leaves it to rounding. If it comes of too few rows, it is itself too rough to tell.
    """
    p, error = products.n_features, min(_PRECISE_ROUNDING * factor.condition(), 1.0)
    is_wide, is_full = products.n_rows <= p, factor.rank + factor.n_constant == p
    vectors = null_vectors(products, factorise(products) if is_full else factor)
    if not len(vectors) or (is_wide and is_full):
        return np.zeros_like(coef), Certificate(error=error)
    metric = np.broadcast_to(ridge, p)
    is_lost = is_wide and bool(metric[vectors.any(axis=0)].any())
    shift = null_component(coef, vectors, metric / metric.max()) if metric.any() else 0 * coef
    if len(free := np.flatnonzero(metric == 0)):  # among the unpenalised, the least norm
        own = products.select(free)
        shift[:, free] += null_component((coef - shift)[:, free], null_vectors(own, factorise(own)))
    return shift, _COARSE if is_lost else EXACT


def _refinement(problem: Problem, ridge: float | Floats, coef: Floats) -> Floats:
    """Return the error d of a fit w, from exact residuals r: (X'X + ridge) d = ridge w - X'r."""
    rows, p = problem.design.consolidated(), problem.n_features
    stored = np.hstack([rows.table().read(0, rows.n_rows), rows.targets()])
    errors = exact_combinations(
        stored, np.vstack([coef.T, -np.eye(len(coef))]), centre=problem.centre
    )
    products = measure(replace(rows, y=errors), precise=True).about(centre=problem.centre)
    for k, row in enumerate(coef):
        products.scatter[:, p + k, :p] = add_precisely(products.scatter[:, p + k, :p], ridge * row)
    products.scatter[:, :p, p] = products.scatter[:, p, :p]
    return factorise(products, ridge).regress(p, p + len(coef))[0, :, :p]
