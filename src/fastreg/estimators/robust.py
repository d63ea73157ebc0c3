"""Regression that outliers in y cannot drag: Huber's, and quantiles."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from fastreg._base.checks import check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn
from fastreg._base.parameters import parameters
from fastreg._base.types import Array, Floats
from fastreg._predictors.fit import Results
from fastreg._predictors.predictor import LinearPredictor
from fastreg._solvers.reweighted.quantile import Quantiles
from fastreg._solvers.reweighted.rows import Rows
from fastreg._solvers.reweighted.smooth import LossFit, fit_huber
from fastreg._terms.terms import Targets, Terms
from fastreg.estimators.reweighted import ReweightedModel
from fastreg.inference.loss_summary import WorkingFit
from fastreg.inference.working_rows import Huber, Quantile
from fastreg.metrics import d2_pinball_score

_FEW_BEYOND = 2  # rows for each parameter, under which a quantile's 95% intervals can cover 85%


@documented
@parameters
class HuberRegressor(ReweightedModel):
    """Least squares for small residuals, and absolute error for large ones.

    It minimises ``sum(weight * scale * (1 + H(residual / scale))) + alpha * sum(coef**2)`` over the
    coefficients and the scale. ``H(u)`` is ``u**2`` up to `epsilon`, and linear beyond.

    Parameters
    ----------
    epsilon : float, default=1.35
        At least 1. Smaller values treat more rows as outliers.
    alpha : float, default=0
    {fit_intercept}
    {newton}
    {formula}
    {common}
    warm_start
        Accepted for scikit-learn's sake. It cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    scale_ : float
        It is mere rounding if about half of the rows lie on one plane, which is then the fit.
    outliers_ : ndarray of bool of shape (n,)
        The rows with a residual over ``epsilon * scale_``. Neither Dask nor a file keeps it.
    n_iter_ : int

    Examples
    --------
    >>> import fastreg
    >>> model = fastreg.HuberRegressor().fit([[1], [2], [3], [4], [5]], [10, 20, 30, 400, 50])
    >>> model.coef_.round(6), model.outliers_
    (array([10.]), array([False, False, False,  True, False]))
    """

    _: KW_ONLY
    epsilon: float = 1.35
    max_iter: int = 100
    tol: float = 1e-10
    warm_start: bool = False

    def _fit_rows(self, rows: Rows, penalty: Floats, terms: Terms, weight: float) -> list[LossFit]:
        limits = check_number("tol", self.tol), check_integer("max_iter", self.max_iter)
        return [fit_huber(rows, check_number("epsilon", self.epsilon, 1), penalty, *limits)]

    def _loss_results(self, fit: LossFit, rows: Rows) -> Results:
        results = Results(n_iter_=fit.n_iter, scale_=np.float64(fit.scale))
        if rows.is_in_memory and rows.design.weights is None and self.tol <= 1e-10:
            curvatures = fit.weighted.weights  # which are largest, and all equal, in the inliers
            results["outliers_"] = curvatures < max(curvatures.max(), (1 - 1e-6) / fit.scale)
        elif rows.is_in_memory:
            errors = rows.design.predict(fit.parameters[:-1], fit.parameters[-1])
            errors -= rows.design.targets()[:, 0]
            results["outliers_"] = np.abs(errors, errors) > self.epsilon * fit.scale
        return results

    def _summarise(self, one: WorkingFit) -> tuple[float, dict[str, Any]]:
        scale = float(np.ravel(vars(self)["scale_"])[one.k])
        residuals, weights = one.sample_residuals()
        inliers = weights * (np.abs(residuals) < self.epsilon * scale)
        if not inliers.any() or scale < 1e-9 * np.abs(residuals).mean():
            raise ValueError(
                "The scale is zero, as so many rows lie on the fitted plane, so there are no "
                "standard errors. Use a larger epsilon or, if y is often zero, TweedieRegressor."
            )
        one.measure(family := Huber(self.epsilon, scale))
        one.inflation = family.inflation(residuals, weights)
        # The scale makes the mean of psi^2 one, and an inlier's curvature is 1 / scale.
        variance = scale * weights.sum() / inliers.sum()
        return variance, {"model": f"Huber, epsilon {self.epsilon:g}", "scale": scale}


@documented
@parameters
class QuantileRegressor(ReweightedModel):
    """A quantile of y: minimises ``mean(pinball loss) + alpha * sum(abs(coef))``, exactly.

    Where several fits are optimal, it gives the one of least squared error.

    Parameters
    ----------
    quantile : float or list of float, default=0.5
        Between 0 and 1. A list gives a row of `coef_` and a column of predictions for each. Where
        their planes cross, predictions are sorted so that they do not.
    alpha : float, default=0
        The strength of an L1 penalty. scikit-learn's default is 1.
    {fit_intercept}
    {formula}
    {common}
    solver, solver_options
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    n_iter_ : int

    Examples
    --------
    >>> import fastreg
    >>> X, y = [[0]] * 5 + [[1]] * 5, [1, 2, 3, 4, 5, 10, 20, 30, 40, 50]
    >>> fastreg.QuantileRegressor(quantile=[0.1, 0.5, 0.9]).fit(X, y).predict([[1]]).round(6)
    array([[10., 30., 50.]])
    """

    quantile: Any = 0.5
    _: KW_ONLY
    solver: str = "highs"
    solver_options: Any = None

    def _quantiles(self) -> list[float]:
        each = list(self.quantile) if np.ndim(self.quantile) else [self.quantile]
        if not each:
            raise ValueError("quantile must be a number, or a list of at least one.")
        return [float(check_number("quantile", one, 0, 1, strict=True)) for one in each]

    def _targets(self, targets: Targets) -> Targets:
        if not np.ndim(self.quantile):
            return targets
        if targets.shape not in ((), (1,)):
            raise ValueError(
                "A list of quantiles takes one target. Fit each column of y on its own."
            )
        return Targets((len(self._quantiles()),))

    def _shaped(self, coef: Floats, intercept: Floats, targets: Targets) -> tuple[Floats, Any]:
        return (
            (coef, intercept.copy())
            if np.ndim(self.quantile)
            else super()._shaped(coef, intercept, targets)
        )

    def _new_predictor(
        self, terms: Terms, targets: Targets, coef: Floats, intercept: Any
    ) -> LinearPredictor:
        predictor = super()._new_predictor(terms, targets, coef, intercept)
        return replace(
            predictor, quantiles=tuple(self._quantiles()) if np.ndim(self.quantile) else ()
        )

    def _fit_rows(self, rows: Rows, penalty: Floats, terms: Terms, weight: float) -> list[LossFit]:
        each = self._quantiles()
        return list(map(Quantiles(rows, penalty * weight).fit, each))

    def _scores_r2(self) -> bool:
        return not np.ndim(self.quantile)

    def _metric(self, targets: Array, predictions: Floats, weights: Floats | None) -> float:
        """A list of quantiles scores the mean D2 of their pinball losses."""
        if not (quantiles := self._linear_fit().predictor.quantiles):
            return super()._metric(targets, predictions, weights)
        each = zip(predictions.T, quantiles, strict=True)
        return float(
            np.mean(
                [d2_pinball_score(targets, one, sample_weight=weights, alpha=q) for one, q in each]
            )
        )

    def _summarise(self, one: WorkingFit) -> tuple[float, dict[str, Any]]:
        listed, n_parameters = one.fit.predictor.quantiles, one.fit.predictor.terms.n_features + 1
        quantile = listed[one.k] if listed else self._quantiles()[0]
        residuals, weights = one.sample_residuals()
        family = Quantile.of(
            quantile, residuals, weights, one.expected[int(one.are_counts)], n_parameters
        )
        one.measure(family)
        whitening = one.whitening
        n_beyond = min(quantile, 1 - quantile) * whitening.n_rows / whitening.n_parameters
        if n_beyond < _FEW_BEYOND * (2 if one.cov == "classical" else 1):
            whitening.notes.append(
                f"Only {n_beyond:.2g} row(s) for each coefficient or level lie beyond quantile "
                f"{quantile:g}, so the standard errors may be far too small. Use fewer terms or "
                "levels, or a quantile nearer 0.5."
            )
            warn(whitening.notes[-1])
        variance = quantile * (1 - quantile) * one.expected[1] / one.whitening.products.weight
        return variance, {"model": f"Quantile {quantile:g}", "bandwidth": family.bandwidth}
