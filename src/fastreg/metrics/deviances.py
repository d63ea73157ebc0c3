"""The losses of quantile regression and of generalised linear models, as metrics."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import check_number
from fastreg._base.docs import documented
from fastreg._base.types import Array, Floats, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.containers import check_aligned
from fastreg._data.targets import check_tweedie_range, read_weights
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg.metrics.sums import Multioutput, Score, over_targets, read_pair

_BLOCK = 2**14  # values, whose temporaries stay in cache
_TINY = 1e-300  # stands for a ratio of zero, whose log then counts for nothing


def tweedie_deviances(y: Floats, mean: Floats, power: float) -> Floats:
    """Return each row's deviance, as a function of y / mean that stays accurate near 1."""
    if power == 0:
        return np.square(y - mean)
    ratio = y / mean
    logs, excess = np.log(np.maximum(ratio, _TINY)), ratio - 1
    if power == 1:
        return 2 * mean * (ratio * logs - excess)
    if power == 2:
        return 2 * (excess - logs)
    grown = np.where(ratio > 0, np.expm1((2 - power) * logs), -1) / (2 - power)
    return 2 / (1 - power) * mean ** (2 - power) * (grown - excess)


def _pinball(y: Floats, predicted: Floats, alpha: float) -> Floats:
    residuals = y - predicted
    return np.maximum(alpha * residuals, (alpha - 1) * residuals)


def _read(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: Weights
) -> tuple[Array, Array, Floats | None]:
    """Return both as matrices, with stand-ins for rows of weight zero, and the weights."""
    truth, predicted = read_pair(y_true, y_pred)
    truth, predicted = truth.reshape(len(truth), -1), predicted.reshape(len(truth), -1)
    if sample_weight is None:
        return truth, predicted, None
    check_aligned(y_true, "y_true", sample_weight, "sample_weight")
    weights = read_weights(sample_weight, len(truth))
    if not (is_counted := weights > 0).all():
        truth, predicted = (
            np.where(is_counted[:, None], x, x[weights.argmax()]) for x in (truth, predicted)
        )
    return truth, predicted, weights


def _means(
    loss: Callable[[Floats, Floats], Floats], truth: Array, predicted: Array, weights: Floats | None
) -> Floats:
    """Return each column's mean loss."""
    predicted = np.broadcast_to(predicted, truth.shape)

    def total(span: tuple[int, int]) -> list[float]:
        rows = slice(*span)
        with np.errstate(all="ignore"):
            each = (
                loss(*(np.asarray(x, np.float64) for x in pair))
                for pair in zip(truth[rows].T, predicted[rows].T, strict=True)
            )
            return [
                one.sum() if weights is None else kernels.inner(one, weights[rows]) for one in each
            ]

    blocks = spans(len(truth), _BLOCK)
    sums = np.sum(run(total, blocks, None if len(blocks) > 8 else 1), axis=0)
    if not np.isfinite(sums).all():
        check_finite(truth, "y_true")
        check_finite(predicted, "y_pred")
        raise ValueError("The loss overflows. Rescale y_true and y_pred by a power of ten.")
    return np.asarray(sums / (len(truth) if weights is None else weights.sum()))


def _explained(losses: Floats, null_losses: Floats) -> Floats:
    """Return 1 - loss / null loss. A constant target scores 1 if predicted exactly, and else 0."""
    return np.where(
        null_losses > 0, 1 - losses / np.where(null_losses > 0, null_losses, 1), losses == 0
    )


def _tweedie(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: Weights, power: float
) -> tuple[Floats, Array, Floats | None]:
    if 0 < check_number("power", power, -math.inf) < 1:
        raise ValueError(f"No Tweedie distribution has a power between 0 and 1, such as {power:g}.")
    truth, predicted, weights = _read(y_true, y_pred, sample_weight)
    check_tweedie_range(truth, power, "y_true")
    if power and predicted.min() <= 0:
        row = int(np.argmax(predicted.min(axis=1) <= 0))
        raise ValueError(
            f"y_pred is {predicted[row].min():g} at row {row}, but the deviance of power {power:g} "
            "needs strictly positive predictions."
        )
    return (
        _means(partial(tweedie_deviances, power=power), truth, predicted, weights),
        truth,
        weights,
    )


@documented
def mean_tweedie_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Weights = None, power: float = 0
) -> float:
    """Return the weighted mean of the Tweedie deviances, over any several targets too.

    Parameters
    ----------
    {metric_rows}
    {power}

    Returns
    -------
    float
    """
    return float(_tweedie(y_true, y_pred, sample_weight, power)[0].mean())


@documented
def mean_poisson_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Weights = None
) -> float:
    """Return the weighted mean of ``2 * (y * log(y / mean) - y + mean)``.

    Parameters
    ----------
    {metric_rows}

    Returns
    -------
    float
    """
    return mean_tweedie_deviance(y_true, y_pred, sample_weight=sample_weight, power=1)


@documented
def mean_gamma_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Weights = None
) -> float:
    """Return the weighted mean of ``2 * (log(mean / y) + y / mean - 1)``.

    Parameters
    ----------
    {metric_rows}

    Returns
    -------
    float
    """
    return mean_tweedie_deviance(y_true, y_pred, sample_weight=sample_weight, power=2)


@documented
def d2_tweedie_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Weights = None, power: float = 0
) -> float:
    """Return the share of the deviance about the mean of y that the predictions explain.

    Parameters
    ----------
    {metric_rows}
    {power}

    Returns
    -------
    float
    """
    deviances, truth, weights = _tweedie(y_true, y_pred, sample_weight, power)
    means = truth[0] + np.average(truth - truth[0].astype(np.float64), axis=0, weights=weights)
    if power and means.min() <= 0:
        raise ValueError(f"D2 of power {power:g} needs y_true to have a mean above zero.")
    null = _means(partial(tweedie_deviances, power=power), truth, means, weights)
    return float(_explained(deviances, null).mean())


@documented
def mean_pinball_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    alpha: float = 0.5,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the weighted mean of ``max(alpha * r, (alpha - 1) * r)``, for residuals r.

    Parameters
    ----------
    {metric_rows}
    {pinball}

    Returns
    -------
    float or ndarray
    """
    loss = partial(_pinball, alpha=check_number("alpha", alpha, 0, 1))
    return over_targets(_means(loss, *_read(y_true, y_pred, sample_weight)), multioutput)


@documented
def d2_pinball_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    alpha: float = 0.5,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the share of the best constant's pinball loss that the predictions remove.

    Parameters
    ----------
    {metric_rows}
    {pinball}

    Returns
    -------
    float or ndarray
    """
    loss = partial(_pinball, alpha=check_number("alpha", alpha, 0, 1))
    truth, predicted, weights = _read(y_true, y_pred, sample_weight)
    losses = _means(loss, truth, predicted, weights)
    best = np.quantile(
        truth.astype(np.float64), alpha, axis=0, method="inverted_cdf", weights=weights
    )
    return over_targets(_explained(losses, _means(loss, truth, best, weights)), multioutput)
