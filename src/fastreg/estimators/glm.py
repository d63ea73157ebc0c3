"""Generalised linear models of the Tweedie family, which has Poisson and Gamma regression."""

import math
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_choice, check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.exceptions import shared, warn
from fastreg._base.parameters import parameters
from fastreg._base.types import Array, Features, Floats, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._moments.block_recoding import spans_of
from fastreg._predictors.predictor import LinearPredictor
from fastreg._solvers.reweighted.rows import Rows
from fastreg._solvers.reweighted.separation import Separation, check_levels
from fastreg._solvers.reweighted.smooth import LossFit, fit_tweedie
from fastreg._terms.terms import Targets, Terms
from fastreg.estimators.reweighted import ReweightedModel
from fastreg.inference.loss_summary import WorkingFit
from fastreg.inference.working_rows import Tweedie
from fastreg.metrics import d2_tweedie_score


@parameters
class GeneralisedLinearModel(ReweightedModel):
    """Minimises ``mean(deviance) / 2 + alpha * sum(coef**2) / 2``."""

    _: KW_ONLY
    solver: str = "newton-cholesky"
    max_iter: int = 100
    tol: float = 1e-10
    warm_start: bool = False
    verbose: int = 0

    def _family(self) -> tuple[float, str]:
        """Return the power and the link."""
        raise NotImplementedError

    def _new_predictor(
        self, terms: Terms, targets: Targets, coef: Floats, intercept: Any
    ) -> LinearPredictor:
        return LinearPredictor(terms, targets, coef, intercept, self._family()[1])

    def _fit_rows(self, rows: Rows, penalty: Floats, terms: Terms, weight: float) -> list[LossFit]:
        (power, link), tol = self._family(), check_number("tol", self.tol)
        max_iter = check_integer("max_iter", self.max_iter)
        try:
            if link == "log" and power < 2:
                check_levels(
                    rows, [span.features for span in spans_of(terms.encoding)], penalty == 0
                )
            return [fit_tweedie(rows, power, link, penalty * weight, tol, max_iter)]
        except Separation as error:
            raise _no_optimum(error, terms) from None

    def _scores_r2(self) -> bool:
        return False

    def _metric(self, targets: Array, predictions: Floats, weights: Floats | None) -> float:
        power = self._family()[0]
        if 0 < power < 1:
            raise ValueError("No Tweedie distribution, and so no D2, has a power between 0 and 1.")
        if power == 1:  # a row of no exposure has no deviance
            predictions = np.where(
                (predictions == 0) & (targets.reshape(predictions.shape) == 0), 1e-300, predictions
            )
        return d2_tweedie_score(targets, predictions, sample_weight=weights, power=power)

    @documented
    def score(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> float:
        """Return D2, the share of the deviance that the predictions explain.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        float
        """
        return super().score(X, y, sample_weight)

    def _summarise(self, one: WorkingFit) -> tuple[float, dict[str, Any]]:
        power, link = self._family()
        family = Tweedie(power, link, one.cov != "classical")
        deviance, pearson, null = family.combine(one.measure(family))
        dispersion = pearson / one.whitening.degrees_of_freedom
        name = {1: "Poisson", 2: "Gamma"}.get(power, f"Tweedie, power {power:g}")  # type: ignore[call-overload]
        fields = {"deviance": deviance, "null_deviance": null, "dispersion": dispersion}
        d2 = 1 - deviance / null if null > 0 else math.nan
        is_fixed = isinstance(self, PoissonRegressor) and one.cov == "classical"
        return 1.0 if is_fixed else dispersion, fields | {"model": f"{name}, {link} link", "d2": d2}

    def _is_positive(self) -> bool:
        power = getattr(self, "power", 1)
        return not isinstance(power, int | float) or power > 0

    def _targets(self, targets: Targets) -> Targets:
        if targets.shape == (1,) and self._is_positive():  # as scikit-learn's protocol requires
            warn(
                "A column-vector y was passed when a 1d array was expected. Predictions will be a "
                "column too; pass y.ravel() for a vector.",
                shared("DataConversionWarning"),
            )
        return targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._is_positive()
        tags.target_tags.multi_output = not self._is_positive()
        return tags


def _no_optimum(error: Separation, terms: Terms) -> ValueError:
    """Return the error that names what singles out rows whose y is zero."""
    names = [terms.label(j) for j in error.features[:5].tolist()]
    absorbed = [span.features for span in spans_of(terms.encoding) if span.is_absorbed]
    is_absorbed = any(own.start <= j < own.stop for own in absorbed for j in error.features[:1])
    if error.factor is not None and terms.encoding is not None:
        code = next(
            c for c in terms.encoding.codes if terms.encoding.slices[c.name] == error.factor
        )
        names = [code.labels()[0] if code.drops_first else f"the reference levels of {code.name}"]
    if error.are_levels:
        more = f", and of {len(error.features) - 1:,} other level(s)" * (len(error.features) > 1)
        cause = f"y is zero in all {error.n_rows:,} row(s) of {names[0]!r}{more}"
    else:
        more = f" and {len(error.features) - 5:,} more" * (len(error.features) > 5)
        cause = (
            f"y is zero in all {error.n_rows:,} row(s) that the features {names}{more} single out"
        )
    remedy = "Drop those rows, pool rare levels with Encoder(min_count=...), or set alpha above 0."
    if is_absorbed:
        remedy = (
            "Drop those rows, which say nothing about the other coefficients. alpha does not "
            "shrink absorbed effects."
        )
    return ValueError(f"{cause}, so no finite coefficient is best. {remedy}")


@documented
@parameters
class PoissonRegressor(GeneralisedLinearModel):
    """Counts, or any y of 0 or more, whose mean is ``exposure * exp(X @ coef_ + intercept_)``.

    It minimises ``mean(deviance) / 2 + alpha * sum(coef**2) / 2``.

    Parameters
    ----------
    {glm_alpha}
    {fit_intercept}
    exposure : str, optional
        The column of X with each row's time at risk or size. Every method then reads it from X.
    {newton}
    {formula}
    {common}
    {glm_unused}

    Attributes
    ----------
    {fitted}
    n_iter_ : int

    Examples
    --------
    >>> import fastreg
    >>> model = fastreg.PoissonRegressor().fit([[0], [0], [1], [1]], [1, 3, 4, 8])
    >>> model.predict([[0], [1], [2]]).round(6)
    array([ 2.,  6., 18.])
    """

    _: KW_ONLY
    exposure: str | None = None

    def _family(self) -> tuple[float, str]:
        return 1.0, "log"

    @documented
    def fit(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        exposure: Any = None,
    ) -> Self:
        """Fit the model. If the data is refused, the model stays as it was.

        Parameters
        ----------
        {X}
            Or a Dask array or frame, which is read once for each step.
        {y}
        {exposure}

        Returns
        -------
        self
        """
        if not isinstance(self.exposure, str | None):
            raise TypeError("exposure must be a column's name. Pass an array to fit instead.")
        return self._adopt(
            self._fit_any(X, y, sample_weight, self.exposure if exposure is None else exposure)
        )

    @documented
    def predict(self, X: Features, exposure: Any = None, *, original_scale: bool = False) -> Floats:
        """Predict the mean of each row.

        Parameters
        ----------
        {X}
        {exposure}
            By default, the model's column or else 1, which gives the rate.
        {original_scale}

        Returns
        -------
        ndarray of float64
        """
        if exposure is None:
            return super().predict(X, original_scale=original_scale)
        if is_dask(X):
            raise TypeError(
                'On Dask, name the exposure\'s column: PoissonRegressor(exposure="name").'
            )
        predictor = self._predictor()
        assert isinstance(predictor, LinearPredictor)
        return predictor.predict_exposed(
            X, exposure, self.n_jobs, type(self).__name__, original_scale
        )

    @documented
    def score(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        exposure: Any = None,
    ) -> float:
        """Return D2, the share of the deviance about the mean of y that the predictions explain.

        Parameters
        ----------
        {X}
        {y}
        {exposure}

        Returns
        -------
        float
        """
        self._known_exposure(exposure)
        return self._score(np.asarray(self.predict(X, exposure)), X, y, sample_weight)


@documented
@parameters
class GammaRegressor(GeneralisedLinearModel):
    """A positive y whose spread grows with its mean, which is ``exp(X @ coef_ + intercept_)``.

    It minimises ``mean(deviance) / 2 + alpha * sum(coef**2) / 2``.

    Parameters
    ----------
    {glm_alpha}
    {fit_intercept}
    {newton}
    {formula}
    {common}
    {glm_unused}

    Attributes
    ----------
    {fitted}
    n_iter_ : int
    """

    def _family(self) -> tuple[float, str]:
        return 2.0, "log"


@documented
@parameters
class TweedieRegressor(GeneralisedLinearModel):
    """A y whose variance goes as a power of its mean.

    It minimises ``mean(deviance) / 2 + alpha * sum(coef**2) / 2``.

    Parameters
    ----------
    {power}
    link : {"auto", "identity", "log"}, default="auto"
        ``"auto"`` is the log for a power above 0, and else the identity.
    {glm_alpha}
    {fit_intercept}
    {newton}
    {formula}
    {common}
    {glm_unused}

    Attributes
    ----------
    {fitted}
    n_iter_ : int
    """

    _: KW_ONLY
    power: float = 0.0
    link: str = "auto"

    def _family(self) -> tuple[float, str]:
        power = float(check_number("power", self.power, -math.inf))
        link = check_choice("link", self.link, ("auto", "identity", "log"))
        return power, ("log" if power > 0 else "identity") if link == "auto" else link
