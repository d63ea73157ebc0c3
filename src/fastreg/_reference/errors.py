"""The sums behind every metric."""

import numpy as np

from fastreg._base.types import Array, Floats


def _columns(values: Array, rows: slice) -> Floats:
    return np.c_[values[rows]].astype(np.float64).T


def is_pair(truth: object, predicted: object) -> bool:
    """Whether both are plain vectors of floats, of one length, that need no other check."""
    if type(truth) is not np.ndarray or type(predicted) is not np.ndarray:
        return False
    plain = all(a.ndim == 1 and a.dtype == float and a.flags.aligned for a in (truth, predicted))
    return plain and len(truth) == len(predicted) > 0


@np.errstate(all="ignore")
def error_sums(
    truth: Array, predicted: Array, weights: Floats | None, origin_row: int, start: int, stop: int
) -> list[tuple[float, ...]]:
    """Return, per column: weight; squared, absolute and largest error; y's mean and scatter."""
    rows, sums = slice(start, stop), []
    s = np.ones(stop - start) if weights is None else weights[rows]
    shifted = _columns(truth, rows) - _columns(truth, slice(origin_row, origin_row + 1))
    differences = _columns(truth, rows) - _columns(predicted, rows)
    for y, errors in zip(shifted, np.abs(differences), strict=True):
        mean = s @ y / (s.sum() or 1)
        scatter = s * (y - mean) @ (y - mean)
        largest = errors[s > 0].max(initial=0)
        sums.append(
            tuple(map(float, (s.sum(), s * errors @ errors, s @ errors, largest, mean, scatter)))
        )
    return sums


@np.errstate(all="ignore")
def subtract(truth: Array, predicted: Array, out: Floats, start: int, stop: int) -> bool:
    """Fill rows of `out` with the residuals, and return whether all are finite."""
    rows = slice(start, stop)
    out[rows] = (_columns(truth, rows) - _columns(predicted, rows)).T.reshape(out[rows].shape)
    return bool(np.isfinite(out[rows]).all())
