"""The lasso and the elastic net, at one strength."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn_unconverged
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Target, Weights
from fastreg._solvers.elastic_net import Settings, solve_elastic_net
from fastreg._solvers.penalty import NO_PENALTY
from fastreg._solvers.ridge import solve_ridge
from fastreg._solvers.solution import Solution
from fastreg._terms.encoding import Encoding
from fastreg.estimators.base import Training
from fastreg.estimators.linear import IncrementalModel
from fastreg.estimators.penalties import PenaltyOptions, settle_levels


@parameters
class DescentOptions(PenaltyOptions):
    """Parameters of everything that runs coordinate descent."""

    _: KW_ONLY
    tol: float = 1e-10
    max_iter: int = 1000
    verbose: bool | int = False
    precompute: Any = False
    copy_X: bool = True
    selection: str = "cyclic"
    random_state: Any = None

    @staticmethod
    def path(X: Features, y: Target, **arguments: Any) -> tuple[Any, ...]:
        """Call `enet_path`. As in scikit-learn, the estimator's parameters play no part."""
        from fastreg.estimators.paths import enet_path  # which imports this module

        return enet_path(X, y, **arguments)

    def _settings(self, l1_ratio: float, n_features: int, encoding: Encoding | None) -> Settings:
        return Settings(
            check_number("l1_ratio", l1_ratio, 0, 1),
            self._penalty(n_features, encoding),
            self.fit_intercept,
            check_number("tol", self.tol),
            check_integer("max_iter", self.max_iter),
        )


def check_gap(solution: Solution, settings: Settings) -> Solution:
    """Warn if coordinate descent stopped above the duality gap that was asked for."""
    if solution.converged or solution.gap is None or solution.n_iter is None:
        return solution
    limit = f"tol={settings.tol:g} times the variance of y"
    gap = f"a duality gap of {solution.gap.max():.2g}, above {limit}"
    if solution.n_iter.max() < settings.max_iter:
        warn_unconverged(
            f"Rounding leaves {gap}, as some of very many columns nearly cancel. "
            "Replace one of each such pair by their difference."
        )
    else:
        warn_unconverged(
            f"Coordinate descent stopped after max_iter={settings.max_iter} sweeps with {gap}. "
            "Raise max_iter, or use a larger alpha or tol."
        )
    return solution


def iteration_facts(solution: Solution) -> dict[str, Any]:
    """Return `n_iter_` and `dual_gap_`, as numbers for one target."""
    n = len(solution.coef)
    n_iter = np.ones(n, dtype=np.intp) if solution.n_iter is None else solution.n_iter
    gap = np.zeros(n) if solution.gap is None else solution.gap
    if n == 1:
        return {"n_iter_": int(n_iter[0]), "dual_gap_": gap[0]}
    return {"n_iter_": n_iter.tolist(), "dual_gap_": gap}


@parameters
class _OneStrength(DescentOptions, IncrementalModel):
    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False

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

    def _solve(self, training: Training) -> dict[str, Any]:
        data, alpha = training.data, check_number("alpha", self.alpha)
        settings = self._settings(self.l1_ratio, data.n_features, training.layout.encoding)  # type: ignore[attr-defined]
        start = None
        if check_flag("warm_start", self.warm_start) and "coef_" in vars(self):
            start = np.array(self.coef_, dtype=np.float64, ndmin=2)
            start = start if start.shape == (data.n_targets, data.n_features) else None
        if not alpha and settings.penalty.bounds is None:
            solution = solve_ridge(data, 0.0, NO_PENALTY, centre=settings.centre)
        else:
            with progress(self.verbose, None, "alpha") as advance:
                alphas = np.full(data.n_targets, alpha)
                solution = solve_elastic_net(data, alphas, settings, start, advance)
        if not alpha and settings.centre:
            solution = settle_levels(solution, settings.penalty, training.layout.encoding)
        return self._fitted(check_gap(solution, settings), training) | iteration_facts(solution)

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
