"""The methods of models that are plain least squares. An estimator lists them if it is one."""

from typing import Any

import numpy as np

from fastreg._base.checks import check_choice, check_number
from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import check_aligned, is_dask, is_frame
from fastreg._data.groups import labels_for
from fastreg._data.targets import read_weights
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe
from fastreg.estimators import dask_collections
from fastreg.estimators.linear import LinearModel
from fastreg.inference.sandwich import HETEROSKEDASTIC
from fastreg.inference.summary import Summary, interval_margins
from fastreg.inference.target_fit import TargetFit, least_squares_products
from fastreg.inference.whitening import Whitening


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
) -> Summary:
    """Return standard errors, tests and intervals for the coefficients.

    Weights are read as inverse variances: a row of weight 2 is one row with half the
    noise, not two rows. Rows of weight zero do not count.

    Parameters
    ----------
    X, y, sample_weight : optional
        The training data again. Only a `cov` other than the classical one needs it.
        If given, it is read once, and refused unless it is what the model was fitted to.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="classical"
        The HC kinds allow unequal variances, ``"cluster"`` also any correlation within
        `groups`, and ``"HAC"`` correlation between nearby rows.
    groups : array-like of shape (n,) or str, optional
        The clusters, or the column of X that holds them.
    lags : int, optional
        How far ``"HAC"`` looks; by default ``4 * (n / 100) ** (2 / 9)``.
    order : array-like of shape (n,) or str, optional
        For ``"HAC"``: the times, or the column of X, to sort the rows by.
    level : float, default=0.95
    target : int, optional
        Which column of y, if it had several.

    Returns
    -------
    Summary
    """
    check_choice("cov", cov, ("classical", *HETEROSKEDASTIC, "cluster", "HAC"))
    level = check_number("level", level, 0, 1, strict=True)
    if (groups is None) == (cov == "cluster") or (cov != "HAC" and not (lags is order is None)):
        raise ValueError(
            'groups goes with cov="cluster", which needs it; lags and order with cov="HAC".'
        )
    fit = self._linear_fit()
    one, robust = TargetFit(fit, target), None
    if cov != "classical":
        groups, order = labels_for(X, groups, "groups"), labels_for(X, order, "order")
        robust = one.robust(cov, *one.rows(X, y, sample_weight, self.n_jobs), groups, order, lags)
    elif is_dask(X):
        terms = fit.predictor.terms
        X = X[terms.columns] if terms.encoding and terms.encoding.named and is_frame(X) else X
        empty = Stream(Recipe(self.encoder, 1, polynomial=terms.polynomial))
        one.check_stream(dask_collections.summarise(empty, X, y, sample_weight))
    elif not (X is y is sample_weight is None):
        one.rows(X, y, sample_weight, self.n_jobs)
    return one.summary(level, robust)


@documented
def predict_interval(
    self: LinearModel,
    X: Features,
    level: float = 0.95,
    kind: str = "prediction",
    sample_weight: Weights = None,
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

    Returns
    -------
    lower, upper : ndarray, shaped as the predictions
        Infinite for a row that breaks a dependence that held in all the training rows.
    """
    level = check_number("level", level, 0, 1, strict=True)
    check_choice("kind", kind, ("prediction", "confidence"))
    fit = self._linear_fit()
    whitening, predictor = (
        Whitening(least_squares_products(fit), centre=fit.centre),
        self._predictor(),
    )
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
    return predictions - margins, predictions + margins
