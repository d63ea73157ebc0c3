"""Metrics of the squared and absolute errors, each from one pass."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import check_integer
from fastreg._base.docs import documented
from fastreg._base.report import Report
from fastreg._base.types import Floats, Weights
from fastreg._data.ranges import LARGEST_SQUARES, SMALLEST_SQUARES
from fastreg._data.targets import read_target, read_weights
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run
from fastreg.metrics.sums import ErrorSums, Multioutput, Score, error_sums, over_targets, read_pair


def _squares(sums: ErrorSums) -> float:
    if not sums[1] <= LARGEST_SQUARES or (sums[1] < SMALLEST_SQUARES and sums[3] > 0):
        raise ValueError(
            "The squared errors overflow or underflow. Rescale y_true and y_pred by a power of ten."
        )
    return sums[1]


def _mse(sums: ErrorSums) -> float:
    return _squares(sums) / sums[0]


def _rmse(sums: ErrorSums) -> float:
    return math.sqrt(_mse(sums))


def _mae(sums: ErrorSums) -> float:
    return sums[2] / sums[0]


def _largest(sums: ErrorSums) -> float:
    return sums[3]


def _r2(sums: ErrorSums) -> float:
    squares, spread = _squares(sums), sums[5]
    if not spread <= LARGEST_SQUARES:
        raise ValueError("The squares of y_true overflow. Rescale it and y_pred by a power of ten.")
    return 1 - squares / spread if spread else float(not squares)


def _raw_r2(sums: ErrorSums) -> float:
    if sums[5]:
        return _r2(sums)
    return -math.inf if _squares(sums) else math.nan


_NEED_SPREAD = _r2, _raw_r2


def _score(
    metric: Callable[[ErrorSums], float],
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: Weights,
    multioutput: Multioutput,
) -> Score:
    plain = isinstance(multioutput, str) and multioutput == "uniform_average"
    sums = error_sums(y_true, y_pred, sample_weight, metric in _NEED_SPREAD or not plain)
    return metric(sums[0]) if plain and len(sums) == 1 else _combine(metric, sums, multioutput)


def _combine(
    metric: Callable[[ErrorSums], float], sums: list[ErrorSums], multioutput: Multioutput
) -> Score:
    return over_targets(list(map(metric, sums)), multioutput, [target[5] for target in sums])


def _adjust(r2: Score, y_true: ArrayLike, sample_weight: Weights, n_features: int) -> Score:
    n = len(read_target(y_true))
    if sample_weight is not None:
        n = int(np.count_nonzero(read_weights(sample_weight, n)))
    if check_integer("n_features", n_features, 0) >= n - 1:
        raise ValueError(
            f"Adjusted R2 needs more than n_features + 1 = {n_features + 1} rows, but "
            f"there are {n}."
        )
    return 1 - (1 - r2) * (n - 1) / (n - 1 - n_features)


def residuals(y_true: ArrayLike, y_pred: ArrayLike) -> Floats:
    """Return the truth less the prediction.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,) or (n, n_targets)

    Returns
    -------
    ndarray of float64, shaped as `y_true`
    """
    truth, predicted = read_pair(y_true, y_pred)
    out, n = np.empty(truth.shape), len(truth)
    if out.size < TASK_VALUES:
        finite = kernels.subtract(truth, predicted, out, 0, n)
    else:
        spans = row_spans(n, 2 * out.size // n)
        finite = all(run(lambda span: kernels.subtract(truth, predicted, out, *span), spans, None))
    if not finite:
        error_sums(truth, predicted, None, False)  # raises, naming the cause
    return out


@documented
def residual_sum_of_squares(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the weighted sum of the squared residuals.

    Parameters
    ----------
    {metric_arguments}

    Returns
    -------
    float or ndarray
    """
    return _score(_squares, y_true, y_pred, sample_weight, multioutput)


@documented
def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the weighted mean of the squared residuals.

    Parameters
    ----------
    {metric_arguments}

    Returns
    -------
    float or ndarray
    """
    return _score(_mse, y_true, y_pred, sample_weight, multioutput)


@documented
def root_mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the square root of each target's mean squared error.

    Parameters
    ----------
    {metric_arguments}

    Returns
    -------
    float or ndarray
    """
    return _score(_rmse, y_true, y_pred, sample_weight, multioutput)


@documented
def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return the weighted mean of the absolute residuals.

    Parameters
    ----------
    {metric_arguments}

    Returns
    -------
    float or ndarray
    """
    return _score(_mae, y_true, y_pred, sample_weight, multioutput)


@documented
def max_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return each target's largest absolute residual.

    Parameters
    ----------
    {metric_arguments}

    Returns
    -------
    float or ndarray
    """
    return _score(_largest, y_true, y_pred, sample_weight, multioutput)


@documented
def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
    force_finite: bool = True,
) -> Score:
    """Return the share of the variance that the predictions explain.

    It is negative for predictions worse than the mean. A constant target scores 1 if it is
    predicted exactly and 0 otherwise.

    Parameters
    ----------
    {metric_arguments}
    force_finite : bool, default=True
        If False, a constant target scores NaN and minus infinity instead.

    Returns
    -------
    float or ndarray
    """
    return _score(_r2 if force_finite else _raw_r2, y_true, y_pred, sample_weight, multioutput)


@documented
def adjusted_r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    n_features: int,
    *,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """Return R2, corrected for the number of coefficients that were fitted.

    Parameters
    ----------
    {metric_arguments}
    n_features : int
        The number of coefficients, not counting the intercept.

    Returns
    -------
    float or ndarray
    """
    r2 = r2_score(y_true, y_pred, sample_weight=sample_weight, multioutput=multioutput)
    return _adjust(r2, y_true, sample_weight, n_features)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Report):
    """Every metric of one set of predictions, each named as its function is.

    `adjusted_r2_score` is None unless `n_features` was given.
    """

    r2_score: Score
    adjusted_r2_score: Score | None
    mean_squared_error: Score
    root_mean_squared_error: Score
    mean_absolute_error: Score
    max_error: Score
    residual_sum_of_squares: Score

    def __getitem__(self, name: str) -> Score:
        return vars(self)[name]

    def _columns(self) -> dict[str, Any]:
        known = {name: value for name, value in asdict(self).items() if value is not None}
        values = np.array(list(known.values()))
        if values.ndim == 1:
            return {"metric": list(known), "value": values}
        return {"metric": list(known)} | {f"value_{k}": v for k, v in enumerate(values.T)}


@documented
def evaluate(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_features: int | None = None,
    sample_weight: Weights = None,
    multioutput: Multioutput = "uniform_average",
) -> Evaluation:
    """Return all the metrics from one pass.

    Parameters
    ----------
    {metric_arguments}
    n_features : int, optional
        The number of coefficients, for adjusted R2.

    Returns
    -------
    Evaluation
    """
    sums = error_sums(y_true, y_pred, sample_weight, True)
    r2, *errors = (
        _combine(metric, sums, multioutput)
        for metric in (_r2, _mse, _rmse, _mae, _largest, _squares)
    )
    adjusted = None if n_features is None else _adjust(r2, y_true, sample_weight, n_features)
    return Evaluation(r2, adjusted, *errors)
