"""Least squares and ridge."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_non_negative, check_number
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn_unconverged
from fastreg._base.parameters import parameters
from fastreg._base.types import Floats
from fastreg._moments.products import factorise
from fastreg._solvers.penalty import NO_PENALTY
from fastreg._solvers.ridge import solve_ridge, solve_ridge_per_target
from fastreg._solvers.solution import Solution
from fastreg.estimators.base import Training
from fastreg.estimators.inferring import Inferring
from fastreg.estimators.linear import IncrementalModel
from fastreg.estimators.penalties import PenaltyOptions, settle_levels


def check_converged(solution: Solution) -> Solution:
    """Warn if an iterative ridge or least-squares solver gave up."""
    if not solution.converged:
        warn_unconverged(
            "The solver stopped before it reached the optimum, as the problem is nearly singular. "
            "Use Ridge with a larger alpha or max_iter."
        )
    return solution


@documented
@parameters
class LinearRegression(Inferring, IncrementalModel):
    """Least squares: minimises ``sum(weight * residual**2)``.

    Where columns are dependent, it gives the solution of least norm.

    Parameters
    ----------
    {fit_intercept}
    {positive}
    {common}
    copy_X, tol
        Accepted for scikit-learn's sake. X is never written to, and the answer is exact.

    Attributes
    ----------
    {fitted}
    rank_ : int or None
        The rank of the centred features, whatever their units. None where a large sparse or
        wide problem was solved by iteration.

    Examples
    --------
    >>> import fastreg
    >>> model = fastreg.LinearRegression().fit([[1], [2], [3], [5]], [150, 200, 250, 350])
    >>> model.predict([[4]])
    array([300.])
    """

    _keeps_target_axis: ClassVar[bool] = True

    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False
    copy_X: bool = True
    tol: float = 1e-6

    def _is_unconstrained(self) -> bool:
        return not self.positive

    def _solve(self, training: Training) -> dict[str, Any]:
        data, centre = training.data, check_flag("fit_intercept", self.fit_intercept)
        penalty = NO_PENALTY
        if check_flag("positive", self.positive):
            penalty = PenaltyOptions(positive=True)._penalty(data.n_features, None)
        solution = check_converged(solve_ridge(data, 0.0, penalty, centre=centre))
        if centre and self.positive:
            solution = settle_levels(solution, penalty, training.layout.encoding)
        fitted = self._fitted(solution, training)
        fitted["rank_"], fitted["_row_products"] = solution.rank, solution.row_products
        fitted["_is_least_squares"] = not self.positive
        if self.positive and solution.sums is not None:
            fitted["rank_"] = factorise(solution.sums.about(centre=centre)).rank
        return fitted

    @property
    def singular_(self) -> Floats:
        """The singular values of the centred, weighted features, computed on request."""
        sums, products = vars(self).get("_sums"), vars(self).get("_row_products")
        if sums is not None:
            values = np.linalg.svd(
                factorise(sums.about(centre=self._centred)).root(), compute_uv=False
            )
            return np.pad(values, (0, sums.n_features - len(values)))
        if products is None:
            raise AttributeError("singular_ is known only after a fit by a direct method.")
        return np.sqrt(np.linalg.eigvalsh(products)[::-1].clip(0))  # type: ignore[no-any-return]


@documented
@parameters
class Ridge(PenaltyOptions, IncrementalModel):
    """Ridge: minimises ``sum(weight * residual**2) + alpha * sum(coef**2)``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
    {fit_intercept}
    {positive}
    {penalty}
    max_iter : int, optional
        Limits the solvers for bounds and for large sparse data.
    {common}
    copy_X, tol, solver, random_state
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    rank_ : int or None
        The rank of the penalised system; see `LinearRegression`.
    n_iter_ : ndarray of shape (n_targets,)
        1 for a direct solution.
    solver_ : {"cholesky", "conjugate_gradient", "coordinate_descent"}
    """

    alpha: Any = 1.0
    _: KW_ONLY
    max_iter: int | None = None
    copy_X: bool = True
    tol: float = 1e-10
    solver: str = "auto"
    random_state: Any = None

    def _is_unconstrained(self) -> bool:
        return not (np.any(self.alpha) or self._is_bounded())

    def _solve(self, training: Training) -> dict[str, Any]:
        data, centre = training.data, self.fit_intercept
        penalty = self._penalty(data.n_features, training.layout.encoding)
        max_iter = None if self.max_iter is None else check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if isinstance(self.alpha, float | int):
            alpha = check_number("alpha", self.alpha)
            solution = solve_ridge(data, alpha, penalty, max_iter, centre=centre)
        else:
            alphas = per_target("alpha", self.alpha, data.n_targets)
            solution = solve_ridge_per_target(data, alphas, penalty, max_iter, centre=centre)
        if centre and penalty.bounds is not None and not np.any(self.alpha):
            solution = settle_levels(solution, penalty, training.layout.encoding)
        fitted = self._fitted(check_converged(solution), training)
        fitted["rank_"], fitted["n_iter_"] = solution.rank, solution.n_iter
        fitted["solver_"] = "conjugate_gradient" if solution.gap is None else "coordinate_descent"
        if solution.n_iter is None:
            fitted["n_iter_"], fitted["solver_"] = np.ones(len(solution.coef), np.intp), "cholesky"
        return fitted


def per_target(name: str, values: Any, n_targets: int) -> Floats:
    """Return one non-negative number for each target."""
    numbers = check_non_negative(name, values)
    if len(numbers) not in (1, n_targets):
        raise ValueError(f"{name} has {len(numbers)} values, but y has {n_targets} target(s).")
    return np.resize(numbers, n_targets)
