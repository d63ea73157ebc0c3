"""Whole regularisation paths, as functions."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import (
    check_flag,
    check_integer,
    check_memory,
    check_non_negative,
    check_number,
)
from fastreg._base.docs import documented
from fastreg._base.progress import progress
from fastreg._base.types import Features, Target
from fastreg._data.arrays import check_finite
from fastreg._moments.training import Recipe
from fastreg._solvers.elastic_net.path import largest_l1
from fastreg._solvers.penalty import PenaltyShape
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Task
from fastreg._terms.encoder import Encoder
from fastreg._validation.path_search import Grid
from fastreg.estimators.penalties import read_shape

_IGNORED = {"Xy", "check_input", "precompute", "copy_X", "selection", "random_state", "warm_start"}


def elastic_net_task(shape: PenaltyShape, l1_ratio: Any, tol: Any, max_iter: Any) -> Task:
    """Return the task for the parameters of those names, without its alphas."""
    ratio, tol = check_number("l1_ratio", l1_ratio, 0, 1), check_number("tol", tol)
    return Task((1.0,), ratio, shape, True, tol, check_integer("max_iter", max_iter))


def read_alphas(alphas: Any, eps: Any, n_features: int) -> Grid:
    """Return the grid for a count of alphas, 100 by default, or for the alphas themselves."""
    eps = check_number("eps", check_number("eps", eps, strict=True), 0, 1)
    if alphas is None or isinstance(alphas, Integral):
        grid = Grid(100 if alphas is None else check_integer("alphas", alphas), eps)
    else:
        given = -np.sort(-check_non_negative("alphas", alphas))
        grid = Grid(len(given), eps, given)
    check_memory(2 * grid.size * n_features, "The path's coefficients", "Use fewer alphas.")
    return grid


@documented
def enet_path(
    X: Features,
    y: Target,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int | None = None,
    alphas: int | ArrayLike | None = None,
    coef_init: ArrayLike | None = None,
    fit_intercept: bool = False,
    sample_weight: ArrayLike | None = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    tol: float = 1e-10,
    max_iter: int = 1000,
    positive: bool = False,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    encoder: Encoder | None = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
    **ignored: Any,
) -> tuple[Any, ...]:
    """Fit `ElasticNet` at each of a decreasing sequence of strengths.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,)
    l1_ratio : float from 0 to 1, default=0.5
    eps : float, default=1e-3
        The smallest alpha of the grid, as a share of the least that zeroes every coefficient.
    alphas : int or array-like, default=100
        The size of the grid, or the strengths themselves. `n_alphas` also gives the size.
    coef_init : array-like of shape (n_features,), optional
        Where the first fit starts.
    fit_intercept : bool, default=False
    sample_weight : array-like of shape (n,), optional
    return_n_iter, return_intercept : bool, default=False
    tol, max_iter, positive, standardize, penalty_factor, bounds, encoder, n_jobs, verbose
        As for `ElasticNet`.
    **ignored
        `Xy`, `check_input`, `precompute`, `copy_X`, `selection`, `random_state` and `warm_start`
        are accepted for scikit-learn's sake.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    n_iters : list of int
        Only with `return_n_iter`.
    intercepts : ndarray of shape (n_alphas,)
        Only with `return_intercept`.
    """
    if "alpha" in ignored:
        raise TypeError("A path has no single alpha. Pass alphas=[...], or fit a Lasso.")
    if unknown := ignored.keys() - _IGNORED:
        raise TypeError(f"A path has no parameter {unknown.pop()!r}.")
    recipe = Recipe(encoder, n_jobs, check_flag("fit_intercept", fit_intercept))
    problem, terms, targets, _ = recipe.read(X, y, sample_weight)
    if problem.n_targets > 1:
        raise ValueError(f"A path has one target, but y has {problem.n_targets} columns.")
    p, shape = problem.n_features, read_shape(terms, positive, standardize, penalty_factor, bounds)
    grid = read_alphas(n_alphas if alphas is None else alphas, eps, p)
    start = None if coef_init is None else np.array(coef_init, dtype=np.float64).reshape(1, -1)
    if start is not None:
        check_finite(start, "coef_init")
        if start.size != p:
            raise ValueError(f"coef_init has {start.size} values for {p} features.")
    task = elastic_net_task(shape, l1_ratio, tol, max_iter)._replace(alphas=np.ones(grid.size))
    strengths = grid.alphas(largest_l1(problem, task) if grid.given is None else np.nan, l1_ratio)
    with progress(verbose, grid.size, "alpha") as advance:
        task = task._replace(alphas=strengths, start=start, is_final=False, advance=advance)
        path = solve(problem, task, warn=True)
    coefs, gaps = path.full_coef(p).T, np.zeros(grid.size) if path.gap is None else path.gap
    result: list[Any] = [strengths, coefs[None] if targets.shape else coefs, gaps]
    if return_n_iter:
        result.append([1] * grid.size if path.n_iter is None else path.n_iter.tolist())
    return (*result, path.intercept) if return_intercept else tuple(result)


@documented
def lasso_path(X: Features, y: Target, **arguments: Any) -> tuple[Any, ...]:
    """Fit `Lasso` at each of a decreasing sequence of strengths.

    Parameters
    ----------
    {X}
    y : array-like of shape (n,)
    **arguments
        As for `enet_path`, without `l1_ratio`.

    Returns
    -------
    alphas, coefs, dual_gaps
        As for `enet_path`.
    """
    return enet_path(X, y, l1_ratio=1.0, **arguments)
