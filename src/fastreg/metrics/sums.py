"""What the metrics share: reading y, one pass over the errors, and averaging over targets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg._base.checks import check_non_negative
from fastreg._base.types import Array, Floats, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.containers import check_aligned
from fastreg._data.names import match_targets, target_names
from fastreg._data.targets import fill_unweighted, read_target, read_weights
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run

type Score = Any  # a float, or one per target under "raw_values"
type Multioutput = str | ArrayLike

# One target's weight; squared, absolute and largest error; and the truth's mean and spread.
type ErrorSums = tuple[float, float, float, float, float, float]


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


def _merge(a: ErrorSums, b: ErrorSums) -> ErrorSums:
    if b[0] > a[0]:  # move from the heavier mean, which the lighter could swamp
        a, b = b, a
    weight, gap = a[0] + b[0], b[4] - a[4]
    share = b[0] / weight if weight else 0.0
    spread = a[5] + b[5] + gap * gap * a[0] * share
    return weight, a[1] + b[1], a[2] + b[2], max(a[3], b[3]), a[4] + gap * share, spread


def error_sums(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: Weights, spread: bool
) -> list[ErrorSums]:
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
            sums = list(map(_merge, sums, part, strict=True))
    for target in sums:
        if not target[2] < math.inf:
            if weights is not None and np.isnan(truth[weights == 0]).any():
                return error_sums(fill_unweighted(truth, weights), predicted, weights, spread)
            check_finite(truth, "y_true")
            check_finite(predicted, "y_pred")
            raise ValueError("The errors overflow. Divide y_true and y_pred by a power of ten.")
    return sums


def over_targets(
    scores: Sequence[float] | Floats, multioutput: Multioutput, spreads: list[float] | None = None
) -> Score:
    """Return each target's score or their mean. "variance_weighted" needs their `spreads`."""
    if not isinstance(multioutput, str):
        shares: Any = check_non_negative("multioutput", multioutput)
        if len(shares) != len(scores) or not shares.any():
            raise ValueError(f"multioutput needs {len(scores)} weights, not all zero.")
    elif multioutput == "uniform_average":
        return float(sum(scores) / len(scores))
    elif multioutput == "raw_values":
        return np.array(scores)
    elif multioutput == "variance_weighted" and spreads is not None:
        shares = spreads if any(spreads) else None
    else:
        more = "" if spreads is None else ', "variance_weighted"'
        raise ValueError(
            f'multioutput must be "uniform_average", "raw_values"{more} or a list of weights, '
            f"not {multioutput!r}."
        )
    return float(np.average(scores, weights=shares))
