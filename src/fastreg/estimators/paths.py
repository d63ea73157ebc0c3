"""Whole regularisation paths, as functions."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import check_integer, check_memory, check_non_negative, check_number
from fastreg._base.docs import documented
from fastreg._base.progress import progress
from fastreg._base.types import Features, Target
from fastreg._data.arrays import check_finite
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._solvers.elastic_net import (
    Grid,
    largest_l1,
    one_target,
    solve_on_best_form,
    solve_path,
)
from fastreg._solvers.solution import Solution
from fastreg.estimators.elastic_net import ElasticNet, check_gap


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
    Xy: Any = None,
    check_input: bool = True,
    **params: Any,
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
    Xy, check_input
        Accepted for scikit-learn's sake.
    **params
        Other parameters of `ElasticNet`, such as `tol`, `positive` and `standardize`.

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
    if "alpha" in params:
        raise TypeError("A path has no single alpha. Pass alphas=[...], or fit a Lasso.")
    model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=fit_intercept, **params)
    data, layout, shape, _ = model._read(X, y, sample_weight)
    if data.n_targets > 1:
        raise ValueError(f"A path has one target, but y has {data.n_targets} columns.")
    settings = model._settings(l1_ratio, data.n_features, layout.encoding)
    grid = read_alphas(n_alphas if alphas is None else alphas, eps, data.n_features)
    start = None if coef_init is None else np.array(coef_init, dtype=np.float64).ravel()
    if start is not None:
        check_finite(start, "coef_init")
        if len(start) != data.n_features:
            raise ValueError(f"coef_init has {len(start)} values for {data.n_features} features.")
    strengths = np.zeros(grid.size)

    def solve(data: Design | CrossProducts) -> Solution:
        problem = one_target(data, 0, centre=settings.centre)
        top = largest_l1(problem, settings) if grid.given is None else np.nan
        strengths[:] = grid.strengths(top, l1_ratio)
        return solve_path(problem, strengths, settings, start, advance)

    with progress(model.verbose, grid.size, "alpha") as advance:
        path = check_gap(solve_on_best_form(data, grid.size, solve), settings)
    coefs = path.full_coef(data.n_features).T
    result: list[Any] = [strengths, coefs[None] if shape else coefs, path.gap]
    if return_n_iter and path.n_iter is not None:
        result.append(path.n_iter.tolist())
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
