"""The methods of models that are plain least squares. An estimator lists them if it is one."""

from typing import Any

import numpy as np

from fastreg._base.checks import check_choice, check_number
from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import check_aligned, is_dask
from fastreg._data.targets import read_weights
from fastreg.estimators import dask_collections
from fastreg.estimators.linear import LinearModel
from fastreg.inference.effect_whitening import whitening_of
from fastreg.inference.passes import Pass, Reading
from fastreg.inference.sandwich import HETEROSKEDASTIC
from fastreg.inference.summary import Summary, interval_margins
from fastreg.inference.target_fit import TargetFit, least_squares_products


def check_summary(
    cov: str, groups: Any, lags: Any, order: Any, level: float, weight_type: str
) -> bool:
    """Check the options of a `summary`, and return whether weights are frequencies."""
    check_choice("cov", cov, ("classical", *HETEROSKEDASTIC, "cluster", "CR2", "HAC"))
    check_number("level", level, 0, 1, strict=True)
    are_counts = check_choice("weight_type", weight_type, ("precision", "frequency")) == "frequency"
    if are_counts and cov == "HAC":
        raise ValueError('Repeated rows have no order in time, so cov="HAC" takes no frequencies.')
    if (groups is None) == (cov in ("cluster", "CR2")) or (
        cov != "HAC" and not (lags is order is None)
    ):
        raise ValueError(
            'groups goes with cov="cluster" or "CR2", which need it; lags and order with cov="HAC".'
        )
    return are_counts


def reading(
    X: Features, y: Target | None, sample_weight: Weights, order: Any, exposure: Any = None
) -> Reading:
    """Return the function that makes a pass over the training rows, in memory or on Dask."""

    def read(each: Pass, labels: list[Any]) -> Any:
        if X is None or (y is None and each.predictor.terms.response is None):
            raise ValueError(
                "This needs the training rows: call summary(X, y, sample_weight, ...)."
            )
        if not is_dask(X):
            return each.updated(X, y, sample_weight, *[exposure] * (exposure is not None), *labels)
        if order is not None:
            raise ValueError("A Dask collection cannot be read in another order. Sort it first.")
        rows = dask_collections.only_columns(X, each.predictor.terms, [*labels, exposure])
        each.n_jobs = 1
        return dask_collections.summarise(each, rows, y, sample_weight, labels, exposure)

    return read


@documented
def summary(
    self: LinearModel,
    X: Features = None,
    y: Target | None = None,
    sample_weight: Weights = None,
    *,
    cov: str = "classical",
    groups: Any = None,
    lags: int | None = None,
    order: Any = None,
    level: float = 0.95,
    target: int | None = None,
    weight_type: str = "precision",
) -> Summary:
    """Return standard errors, tests and intervals for the coefficients.

    Parameters
    ----------
    X, y, sample_weight : optional
        The training data again, in memory or on Dask. Only a robust `cov` needs it.
        If given, it is read once, and refused unless it is what the model was fitted to.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC"}
        The HC kinds allow unequal variances, ``"cluster"`` also any correlation within
        `groups`, and ``"HAC"`` correlation between nearby rows. ``"CR2"`` is for clusters
        that are few or unequal, and gives each term its own degrees of freedom.
    {covariance}
    target : int, optional
        Which column of y, if it had several.
    {weight_type}

    Returns
    -------
    Summary
    """
    are_counts = check_summary(cov, groups, lags, order, level, weight_type)
    one, robust = TargetFit(self._linear_fit(), target, cov, self.n_jobs, are_counts), None
    read = reading(X, y, sample_weight, order)
    if cov != "classical":
        robust = one.robust(read, groups, order, lags)
    elif not (X is y is sample_weight is None):
        one.add_up(read)
    return one.summary(float(level), robust)


@documented
def predict_interval(
    self: LinearModel,
    X: Features,
    level: float = 0.95,
    kind: str = "prediction",
    sample_weight: Weights = None,
    *,
    original_scale: bool = False,
) -> tuple[Floats, Floats]:
    """Return classical intervals around the predictions.

    Parameters
    ----------
    {X}
    level : float, default=0.95
    kind : {"prediction", "confidence"}, default="prediction"
        For a new observation, or for the mean of such observations.
    sample_weight : array-like of shape (n,), optional
        The inverse variance of each new observation, on the scale of the fit's weights.
        By default, their mean.
    {original_scale}

    Returns
    -------
    lower, upper : ndarray, shaped as the predictions
        Infinite for a row that breaks a dependence that held in all the training rows.
    """
    level = check_number("level", level, 0, 1, strict=True)
    check_choice("kind", kind, ("prediction", "confidence"))
    fit = self._linear_fit()
    whitening = whitening_of(least_squares_products(fit), fit.centre, n_jobs=self.n_jobs)
    predictor = self._predictor()
    whitening.require_freedom()
    design = predictor.terms.read(X, self.n_jobs, type(self).__name__)
    noise: Floats | float = (
        (kind == "prediction") * whitening.products.n_rows / whitening.products.weight
    )
    if kind == "prediction" and sample_weight is not None:
        check_aligned(X, "X", sample_weight, "sample_weight")
        with np.errstate(divide="ignore"):
            noise = 1 / read_weights(sample_weight, design.n_rows)
    predictions = predictor.on_design(design)
    margins = interval_margins(whitening, predictor.terms.expand(design), level, noise)
    margins = margins.reshape(predictions.shape)
    if design.incomplete is not None:
        predictions[design.incomplete] = np.nan
    ends = predictions - margins, predictions + margins
    return tuple(map(predictor.on_original_scale, ends)) if original_scale else ends
