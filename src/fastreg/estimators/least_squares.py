"""Least squares and ridge."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from fastreg._base.checks import check_integer, check_non_negative, check_number
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._moments.training import Training
from fastreg._predictors.fit import Results
from fastreg._solvers.least_squares.dual import DualProblem
from fastreg._solvers.null_space import rank_of
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task
from fastreg.estimators import inferring, streams
from fastreg.estimators.linear import LinearModel
from fastreg.estimators.penalties import PenalisedModel, read_shape


@documented
@parameters
class LinearRegression(LinearModel):
    """Least squares: minimises ``sum(weight * residual**2)``.

    Where columns are dependent, it gives the solution of least norm.

    Parameters
    ----------
    {fit_intercept}
    {positive}
    absorb : str or list of str, optional
        Columns to treat as factors, whatever their type, and to give an effect for each level:
        fixed effects. They have no place in `coef_` or in the summary's rows. An array's columns
        go by position.
    {formula}
    {common}
    copy_X, tol
        Accepted for scikit-learn's sake. X is never written to, and the answer is exact.

    Attributes
    ----------
    {fitted}
    rank_ : int or None
        The rank of the centred features, whatever their units, with any absorbed ones. None
        where a large sparse or wide problem was solved by iteration.
    effects_ : dict of dict
        With `absorb`: by column and then by level, what a prediction adds to ``X @ coef_ +
        intercept_``. Each column's have a mean of zero over the training rows.
    n_levels_ : dict of int
        With `absorb`: the number of levels of each column.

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
    absorb: Any = None
    copy_X: bool = True
    tol: float = 1e-6

    fit_batches, partial_fit = streams.fit_batches, streams.partial_fit
    summary, predict_interval = inferring.summary, inferring.predict_interval

    def _is_unconstrained(self) -> bool:
        return not self.positive

    def _absorbed(self) -> tuple[str, ...]:
        if self.absorb is None:
            return ()
        columns = [self.absorb] if isinstance(self.absorb, str | int) else self.absorb
        if not isinstance(columns, Iterable) or not all(
            isinstance(x, str | Integral) for x in columns
        ):
            raise TypeError(f"absorb must be a list of column names, not {self.absorb!r}.")
        return tuple(dict.fromkeys(map(str, columns)))

    def _task(self, training: Training) -> Task:
        return (
            LEAST_SQUARES
            if self.positive is False
            else Task(shape=read_shape(training.terms, self.positive))
        )

    def _results(self, solution: Solution, problem: Problem) -> Results:
        if self.positive and problem.has_products and not problem.absorbs:
            return {"rank_": rank_of(problem)}
        return {"rank_": solution.rank}

    @property
    def singular_(self) -> Floats:
        """The singular values of the centred, weighted features, computed on request."""
        fit = self._linear_fit()
        if fit.retained is None or fit.results.get("rank_") is None:
            raise AttributeError("singular_ is known only after a fit by a direct method.")
        if not fit.retained.has_products:
            return DualProblem(fit.retained.rows(fit.centre), UNIFORM).singular_values()
        root = factorise(fit.retained.products().dense().about(centre=fit.centre)).root()
        return np.pad(np.linalg.svd(root, compute_uv=False), (0, root.shape[1] - len(root)))


@documented
@parameters
class Ridge(PenalisedModel):
    """Ridge: minimises ``sum(weight * residual**2) + alpha * sum(coef**2)``.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
    {fit_intercept}
    {positive}
    {penalty}
    max_iter : int, optional
        Limits the solvers for bounds and for large sparse data.
    {formula}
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

    partial_fit = streams.partial_fit

    def _is_unconstrained(self) -> bool:
        return not (
            (self.alpha if type(self.alpha) is float else np.any(self.alpha)) or self._is_bounded()
        )

    def _task(self, training: Training) -> Task:
        max_iter = None if self.max_iter is None else check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        shape, k = self._shape(training.terms), training.problem.n_targets
        if isinstance(self.alpha, float | int):
            return Task((check_number("alpha", self.alpha),), 0.0, shape, max_iter=max_iter)
        alphas = check_non_negative("alpha", self.alpha)
        if len(alphas) not in (1, k):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {k} target(s).")
        differ = bool(np.ptp(alphas))
        return Task(
            alphas if differ else alphas[:1].tolist(),
            0.0,
            shape,
            max_iter=max_iter,
            per_target=differ,
        )

    def _results(self, solution: Solution, problem: Problem) -> Results:
        if solution.n_iter is None:
            n_iter = np.zeros(problem.n_targets, int)
            n_iter.fill(1)  # several times quicker than `ones`
            return {"rank_": solution.rank, "n_iter_": n_iter, "solver_": "cholesky"}
        solver = "conjugate_gradient" if solution.gap is None else "coordinate_descent"
        return {"rank_": solution.rank, "n_iter_": solution.n_iter, "solver_": solver}
