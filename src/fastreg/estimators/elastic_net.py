"""The lasso and the elastic net, at one strength."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np

from fastreg._base.checks import check_flag, check_number
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Target, Weights
from fastreg._moments.problem import Problem
from fastreg._moments.training import Training
from fastreg._predictors.fit import LinearFit, Results
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task
from fastreg.estimators import streams
from fastreg.estimators.paths import elastic_net_task, enet_path
from fastreg.estimators.penalties import PenalisedModel


def iteration_results(solution: Solution) -> Results:
    """Return `n_iter_` and `dual_gap_`, as numbers for one target."""
    n = len(solution.coef)
    n_iter = [1] * n if solution.n_iter is None else solution.n_iter.tolist()
    gap = np.zeros(n) if solution.gap is None else solution.gap
    return (
        Results(n_iter_=n_iter[0], dual_gap_=gap[0])
        if n == 1
        else Results(n_iter_=n_iter, dual_gap_=gap)
    )


@parameters
class _OneStrength(PenalisedModel):
    alpha: float = 1.0
    _: KW_ONLY
    tol: float = 1e-10
    max_iter: int = 1000
    warm_start: bool = False
    verbose: bool | int = False
    precompute: Any = False
    copy_X: bool = True
    selection: str = "cyclic"
    random_state: Any = None

    partial_fit = streams.partial_fit
    path = staticmethod(enet_path)  # as in scikit-learn, the estimator's parameters play no part

    @documented
    def fit(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        check_input: bool = True,
    ) -> Self:
        """Fit the model. If the data is refused, the model stays as it was.

        Parameters
        ----------
        {X}
            Or a Dask array or frame; or `Moments`, without y.
        {y}
        check_input : bool, default=True
            Accepted for scikit-learn's sake. The input is always checked.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight)

    def _is_unconstrained(self) -> bool:
        return not (self.alpha or self._is_bounded())

    def _task(self, training: Training) -> Task:
        task = elastic_net_task(self._shape(training.terms), self.l1_ratio, self.tol, self.max_iter)  # type: ignore[attr-defined]
        problem, start = training.problem, None
        if check_flag("warm_start", self.warm_start) and "coef_" in vars(self):
            start = np.array(self.coef_, dtype=np.float64, ndmin=2)
            start = start if start.shape == (problem.n_targets, problem.n_features) else None
        return task._replace(alphas=(check_number("alpha", self.alpha),), start=start)

    def _results(self, solution: Solution, problem: Problem) -> Results:
        return iteration_results(solution)

    def _solve(self, training: Training) -> LinearFit:
        with progress(self.verbose, None, "alpha") as advance:
            solution = solve(
                training.problem, self._task(training)._replace(advance=advance), warn=True
            )
        return self._fitted(training, solution, iteration_results(solution))

    @property
    def sparse_coef_(self) -> Any:
        """The coefficients as a SciPy sparse matrix, with one row per target."""
        from scipy.sparse import csr_matrix

        return csr_matrix(np.atleast_2d(self.coef_))


@documented
@parameters
class ElasticNet(_OneStrength):
    """The elastic net, solved to a certified duality gap.

    It minimises half the weighted mean of the squared residuals, plus
    ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(coef**2) / 2)``.

    Parameters
    ----------
    alpha : float, default=1.0
    l1_ratio : float from 0 to 1, default=0.5
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    {verbose}
    {formula}
    {common}
    precompute, copy_X, selection, random_state
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    dual_gap_ : float or ndarray of shape (n_targets,)
        How far above its minimum the objective can be.
    n_iter_ : int or list of int
        Sweeps of coordinate descent.
    """

    _: KW_ONLY
    l1_ratio: float = 0.5


@documented
@parameters
class Lasso(_OneStrength):
    """The lasso, solved to a certified duality gap.

    It minimises half the weighted mean of the squared residuals, plus ``alpha * sum(abs(coef))``.

    Parameters
    ----------
    alpha : float, default=1.0
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    {verbose}
    {formula}
    {common}
    precompute, copy_X, selection, random_state
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    dual_gap_ : float or ndarray of shape (n_targets,)
        How far above its minimum the objective can be.
    n_iter_ : int or list of int
        Sweeps of coordinate descent.
    """

    l1_ratio: ClassVar[float] = 1.0
