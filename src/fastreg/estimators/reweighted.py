"""What the models with a loss other than squares share: reading rows again and again."""

import uuid
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_number
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._data.design import Design
from fastreg._moments.block_recoding import spans_of
from fastreg._moments.problem import Problem
from fastreg._predictors.fit import LinearFit, Results, join_results
from fastreg._predictors.predictor import GIVEN, Predictor
from fastreg._solvers.certificate import EXACT
from fastreg._solvers.reweighted.rows import Rows, Totals
from fastreg._solvers.reweighted.smooth import LossFit
from fastreg._solvers.task import Solution
from fastreg._terms.reading import as_rates
from fastreg._terms.terms import Targets, Terms
from fastreg.estimators import dask_collections
from fastreg.estimators.inferring import check_summary, reading
from fastreg.estimators.linear import LinearModel
from fastreg.estimators.moments import Moments
from fastreg.inference.loss_summary import LossSummary, WorkingFit
from fastreg.inference.passes import read_rows
from fastreg.inference.target_fit import check_target


@dataclass(eq=False)
class _Blocks:
    """Applies a function to each Dask block's encoded rows, with one of their targets."""

    predictor: Predictor
    k: int
    function: Callable[[Design], tuple[Any, ...]]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def updated(
        self, X: Features, y: Target | None, sample_weight: Weights = None, exposure: Any = None
    ) -> Totals:
        design = read_rows(self.predictor, X, y, sample_weight, 1)
        design = as_rates(design, X, exposure)
        if not design.row_weights().any():
            return Totals()
        return Totals(self.function(design.for_target(self.k).filled().by_rows()))


@parameters
class ReweightedModel(LinearModel):
    """A linear model whose loss is not the sum of squares."""

    _: KW_ONLY
    alpha: float = 0.0
    fit_intercept: bool = True

    def _is_unconstrained(self) -> bool:
        return not check_number("alpha", self.alpha)

    def _fit_rows(self, rows: Rows, penalty: Floats, terms: Terms, weight: float) -> list[LossFit]:
        """Fit one target, given each feature's alpha and the total of the sample weights."""
        raise NotImplementedError

    def _summarise(self, one: WorkingFit) -> tuple[float, dict[str, Any]]:
        """Measure a fit's curvature. Return a score's variance, and the summary's own fields."""
        raise NotImplementedError

    def _targets(self, targets: Targets) -> Targets:
        """Return the shape of the predictions, given that of y."""
        return targets

    def _loss_results(self, fit: LossFit, rows: Rows) -> Results:
        return {"n_iter_": fit.n_iter}

    @documented
    def fit(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> Self:
        """Fit the model. If the data is refused, the model stays as it was.

        Parameters
        ----------
        {X}
            Or a Dask array or frame, which is read once for each step.
        {y}

        Returns
        -------
        self
        """
        return self._adopt(self._fit_any(X, y, sample_weight))

    def _fit_any(
        self, X: Features, y: Target | None, sample_weight: Weights, exposure: Any = None
    ) -> LinearFit:
        if isinstance(X, Moments):
            raise TypeError(
                f"Moments are not enough for {type(self).__name__}, which needs the rows."
            )
        features = (
            dask_collections.without_column(X, exposure)
            if isinstance(exposure, str) and not self.formula
            else X
        )
        if is_dask(X):
            training = self._as_stream(features, y, sample_weight).training(self._recipe())
            weight, X = (
                training.problem.marginals.weight,
                dask_collections.only_columns(X, training.terms, [exposure]),
            )
        else:
            training = self._recipe().read(features, y, sample_weight)
            design = training.problem.design
            weight = design.n_rows if design.weights is None else float(design.weights.sum())
        (problem, terms, targets, _), fits, results, sums = training, [], [], []
        if exposure is not None and not is_dask(X):
            problem = Problem(as_rates(design, X, exposure), problem.centre)
        shape, penalty = self._targets(targets), np.full(problem.n_features, float(self.alpha))
        for span in spans_of(terms.encoding):
            penalty[span.features] *= not span.is_absorbed
        for k in range(problem.n_targets):

            def total(function: Callable[[Design], tuple[Any, ...]], k: int = k) -> Any:
                each = _Blocks(Predictor(terms, targets), k, function)
                return dask_collections.summarise(each, X, y, sample_weight, (), exposure)

            rows = Rows(
                problem.for_target(k),
                total if is_dask(X) else None,
                is_reweighted=exposure is not None,
            )
            for one in self._fit_rows(rows, penalty, terms, weight):
                fits.append(one.parameters)
                results.append(self._loss_results(one, rows))
                sums.append([rows.n_rows, rows.weight, one.loss])
        table = np.array(fits)
        solution = Solution(np.ascontiguousarray(table[:, :-1]), table[:, -1], EXACT, "")
        fit = self._fitted(
            training._replace(targets=shape), solution, join_results(results), retain=False
        )
        fit.training_sums = np.array(sums) if not penalty.any() else None
        if exposure is not None:
            fit.predictor.exposure = exposure if isinstance(exposure, str) else GIVEN
        return fit

    @documented
    def summary(
        self,
        X: Features = None,
        y: Target | None = None,
        sample_weight: Weights = None,
        *,
        cov: str = "HC0",
        groups: Any = None,
        lags: int | None = None,
        order: Any = None,
        level: float = 0.95,
        target: int | None = None,
        weight_type: str = "precision",
        exposure: Any = None,
    ) -> LossSummary:
        """Return standard errors, tests and intervals for the coefficients of an unpenalised fit.

        Parameters
        ----------
        X, y, sample_weight
            The training data again, in memory or on Dask. Other data is refused.
        cov : {"HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC", "classical"}, default="HC0"
            The HC kinds hold whatever the variances, ``"cluster"`` and ``"CR2"`` also under any
            correlation within `groups`, and ``"HAC"`` under correlation between nearby rows.
            ``"classical"`` trusts the model's own variance.
        {covariance}
        target : int, optional
            Which column of y, or which of a list of quantiles, by position.
        {weight_type}
        exposure : array-like of shape (n,), optional
            That of a Poisson fit, unless it is a column of X.

        Returns
        -------
        LossSummary
        """
        fit, are_counts = (
            self._linear_fit(),
            check_summary(cov, groups, lags, order, level, weight_type),
        )
        if fit.training_sums is None:
            raise ValueError(
                "A penalised fit is biased, so p-values and intervals would mislead. Use alpha=0."
            )
        if are_counts and cov in ("HC2", "HC3", "CR2"):
            raise ValueError(
                f'Here cov="{cov}" takes no frequency weights. Use "HC1" or "cluster".'
            )
        k = check_target(target, len(fit.training_sums), "a column of y or a quantile's position")
        exposure = self._known_exposure(exposure)
        read = reading(X, y, sample_weight, order, exposure)
        one = WorkingFit(fit, k, cov, self.n_jobs, read, exposure is not None, are_counts)
        variance, fields = self._summarise(one)
        return LossSummary(**one.table(variance, float(level), groups, order, lags), **fields)

    def _known_exposure(self, exposure: Any) -> Any:
        """Return the exposure that goes with some y."""
        own = self._linear_fit().predictor.exposure
        if exposure is None and own == GIVEN:
            raise ValueError(
                "The model was fitted with an exposure, so pass these rows' exposure too."
            )
        return own if exposure is None else exposure
