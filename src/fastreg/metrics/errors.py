"""Metrics of the squared and absolute errors, each from one pass."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import check_integer, check_non_negative
from fastreg._base.docs import documented
from fastreg._base.report import Report
from fastreg._base.types import Array, Floats, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.containers import check_aligned
from fastreg._data.design import LARGEST_SQUARES, SMALLEST_SQUARES
from fastreg._data.names import match_targets, target_names
from fastreg._data.targets import fill_unweighted, read_target, read_weights
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run

Score: TypeAlias = Any  # a float, or one per target under "raw_values"
Multioutput: TypeAlias = str | ArrayLike

# One target's weight; squared, absolute and largest error; and the truth's mean and spread.
_Sums: TypeAlias = tuple[float, float, float, float, float, float]


def read_pair(y_true: Any, y_pred: Any) -> tuple[Array, Array]:
    """Return the truth and the predictions as arrays of one size."""
    if kernels.is_pair(y_true, y_pred):
        return y_true, y_pred
    truth, predicted = read_target(y_true, "y_true"), read_target(y_pred, "y_pred")
    if truth is not y_true:
        check_aligned(y_true, "y_true", y_pred, "y_pred")
        predicted = match_targets(predicted, target_names(y_pred), target_names(y_true))
    if len(truth) != len(predicted) or truth.size != predicted.size:
        raise ValueError(
            f"y_true has shape {truth.shape} but y_pred has shape {predicted.shape}. "
            "Give one prediction per true value."
        )
    if not truth.size:
        raise ValueError("y_true has no rows; a metric needs at least one.")
    return truth, predicted


def _merge(a: _Sums, b: _Sums) -> _Sums:
    if b[0] > a[0]:  # move from the heavier mean, which the lighter could swamp
        a, b = b, a
    weight, gap = a[0] + b[0], b[4] - a[4]
    share = b[0] / weight if weight else 0.0
    spread = a[5] + b[5] + gap * gap * a[0] * share
    return weight, a[1] + b[1], a[2] + b[2], max(a[3], b[3]), a[4] + gap * share, spread


def _measure(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: Weights, spread: bool
) -> list[_Sums]:
    """Return each target's sums. Without `spread`, that of the truth may be inexact."""
    truth, predicted = read_pair(y_true, y_pred)
    n, weights, origin = len(truth), None, 0
    if sample_weight is not None:
        check_aligned(y_true, "y_true", sample_weight, "sample_weight")
        weights = read_weights(sample_weight, n)
        if spread:
            origin = int(weights.argmax())
    if truth.size < TASK_VALUES:
        sums = kernels.error_sums(truth, predicted, weights, origin, 0, n)
    else:
        sums, *parts = run(
            lambda span: kernels.error_sums(truth, predicted, weights, origin, *span),
            row_spans(n, 2 * truth.size // n),
            None,
        )
        for part in parts:
            sums = list(map(_merge, sums, part))
    for target in sums:
        if not target[2] < math.inf:
            if weights is not None and np.isnan(truth[weights == 0]).any():
                return _measure(fill_unweighted(truth, weights), predicted, weights, spread)
            check_finite(truth, "y_true")
            check_finite(predicted, "y_pred")
            raise ValueError("The errors overflow. Divide y_true and y_pred by a power of ten.")
    return sums


def _squares(sums: _Sums) -> float:
    if not sums[1] <= LARGEST_SQUARES or (sums[1] < SMALLEST_SQUARES and sums[3] > 0):
        raise ValueError(
            "The squared errors overflow or underflow. Rescale y_true and y_pred by a power of ten."
        )
    return sums[1]


def _mse(sums: _Sums) -> float:
    return _squares(sums) / sums[0]


def _rmse(sums: _Sums) -> float:
    return math.sqrt(_mse(sums))


def _mae(sums: _Sums) -> float:
    return sums[2] / sums[0]


def _largest(sums: _Sums) -> float:
    return sums[3]


def _r2(sums: _Sums) -> float:
    squares, spread = _squares(sums), sums[5]
    if not spread <= LARGEST_SQUARES:
        raise ValueError("The squares of y_true overflow. Rescale it and y_pred by a power of ten.")
    return 1 - squares / spread if spread else float(not squares)


def _raw_r2(sums: _Sums) -> float:
    if sums[5]:
        return _r2(sums)
    return -math.inf if _squares(sums) else math.nan


_NEED_SPREAD = _r2, _raw_r2


def _score(
    metric: Callable[[_Sums], float],
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: Weights,
    multioutput: Multioutput,
) -> Score:
    plain = isinstance(multioutput, str) and multioutput == "uniform_average"
    sums = _measure(y_true, y_pred, sample_weight, metric in _NEED_SPREAD or not plain)
    return metric(sums[0]) if plain and len(sums) == 1 else _combine(metric, sums, multioutput)


def _combine(
    metric: Callable[[_Sums], float], sums: list[_Sums], multioutput: Multioutput
) -> Score:
    if not isinstance(multioutput, str):
        shares: Any = check_non_negative("multioutput", multioutput)
        if len(shares) != len(sums) or not shares.any():
            raise ValueError(f"multioutput needs {len(sums)} weights, not all zero.")
    elif multioutput == "uniform_average":
        return sum(map(metric, sums)) / len(sums)
    elif multioutput == "raw_values":
        return np.array([metric(target) for target in sums])
    elif multioutput == "variance_weighted":
        shares = [target[5] for target in sums]
    else:
        raise ValueError(
            'multioutput must be "uniform_average", "raw_values", "variance_weighted" or a list '
            f"of weights, not {multioutput!r}."
        )
    return float(np.average(list(map(metric, sums)), weights=shares if any(shares) else None))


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
        _measure(truth, predicted, None, False)  # raises, naming the cause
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
    sums = _measure(y_true, y_pred, sample_weight, True)
    r2, *errors = (
        _combine(metric, sums, multioutput)
        for metric in (_r2, _mse, _rmse, _mae, _largest, _squares)
    )
    adjusted = None if n_features is None else _adjust(r2, y_true, sample_weight, n_features)
    return Evaluation(r2, adjusted, *errors)
