"""Least squares and ridge from the pivoted Cholesky factor of the cross-products."""

from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.measuring import exact_combinations, measure
from fastreg._moments.problem import Problem
from fastreg._moments.products import CrossProducts, LeastSquares, add_precisely, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.certificate import ACCURATE, EXACT, Certificate
from fastreg._solvers.null_space import null_vectors, off_null_space
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import CHOLESKY, PRECISE_CHOLESKY
from fastreg._solvers.task import Solution, Task, stack

_EPS = float(np.finfo(np.float64).eps)
_PRECISE_ROUNDING = 64 * _EPS**2  # of double-double products and their factor
_HARMLESS = 1e-4  # the share of the variance that seeking the least norm may cost
_REFINEMENTS = 5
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
    if not is_ridge:
        least, certificate = _least_norm(products, coef, factor), EXACT
    elif found_again := _without_redundant(problem, products, ridge, route):
        return found_again
    else:
        least, certificate = _ridge_off_null_space(products, ridge, coef, factor)
        rate = certificate.error  # by which each refinement shrinks the error
        for _ in range(_REFINEMENTS if rate < 1 and problem.rows is not None else 0):
            if certificate.error > ACCURATE:
                least = least - _refinement(problem, ridge, least)
                certificate = Certificate(error=certificate.error * rate)
    return _moved(Solution(coef, intercept, certificate, route, rank), least, products)


def _moved(fit: Solution, coef: Floats, products: CrossProducts) -> Solution:
    """Return a fit with other coefficients, and the intercept that goes with them."""
    shift = (fit.coef - coef) @ products.means[: products.n_features]
    return fit._replace(coef=coef, intercept=fit.intercept + shift, low_parts=None)


def _least_norm(products: CrossProducts, coef: Floats, factor: kernels.Factor) -> Floats:
    """Return the equal least-squares fits of least norm, unless rounding would spoil them."""
    p, least = products.n_features, off_null_space(coef, null_vectors(products, factor))
    for k, row in enumerate(least):  # columns at the edge of dependence give inexact vectors
        fits = np.array([coef[k], row])
        before, after = kernels.Gram(products.scatter, p, p + k).sums_of_squares(fits)
        rounding = (_EPS * np.abs(row) @ np.sqrt(products.spreads[:p])) ** 2
        if not after - before + rounding <= _HARMLESS * products.scatter[0, p + k, -1]:
            row[:] = coef[k]
    return least


def _without_redundant(
    problem: Problem, products: CrossProducts, ridge: float | Floats, route: str
) -> Solution | None:
    """Return the ridge fit if its unpenalised columns are dependent among themselves.

    A ridge on those that the others stand in for holds them at zero, and costs nothing.
    """
    if len(free := np.flatnonzero(np.equal(ridge, 0))) < 2:
        return None
    own = products.select(free)
    factor = factorise(own)
    if not len(vectors := null_vectors(own, factor)):
        return None
    redundant, held = free[factor.order[factor.rank :]], np.array(ridge)
    held[redundant] = products.spreads[redundant]
    fit = solve_one(problem, products, held, route)
    coef = fit.coef.copy()
    coef[:, free] = off_null_space(coef[:, free], vectors)
    assert fit.rank is not None
    return _moved(fit, coef, products)._replace(rank=fit.rank - len(vectors))


def _ridge_off_null_space(
    products: CrossProducts, ridge: float | Floats, coef: Floats, factor: kernels.Factor
) -> tuple[Floats, Certificate]:
    """Return a ridge fit without its part in the null space, and the certificate of that.

    The exact fit has no such part, under the ridge's own metric. A ridge too small to show beside
    huge columns leaves it to rounding. If it comes of too few rows, it is itself too rough to tell.
    """
    p, error = products.n_features, min(_PRECISE_ROUNDING * factor.condition(), 1.0)
    is_wide, is_full = products.n_rows <= p, factor.rank + factor.n_constant == p
    vectors = null_vectors(products, factor if is_wide else factorise(products))
    if not len(vectors) or (is_wide and is_full):
        return coef, Certificate(error=error)
    metric = np.broadcast_to(ridge, p)
    least = off_null_space(coef, vectors, metric / metric.max()) if metric.any() else coef
    return least, _COARSE if is_wide else EXACT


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
