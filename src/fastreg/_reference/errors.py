"""The sums behind every metric."""

import numpy as np

from fastreg._typing import Array, Floats


def _columns(values: Array, rows: slice) -> Floats:
    return np.c_[values[rows]].astype(np.float64).T  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def error_sums(
    truth: Array, predicted: Array, weights: Floats | None, origin_row: int, start: int, stop: int
) -> list[tuple[float, ...]]:
    """Return, per column: weight, squared, absolute and largest error, mean and spread."""
    rows, sums = slice(start, stop), []
    s = np.ones(stop - start) if weights is None else weights[rows]
    origins = _columns(truth, slice(origin_row, origin_row + 1))
    for y, fitted, origin in zip(
        _columns(truth, rows), _columns(predicted, rows), origins, strict=True
    ):
        errors, mean = np.abs(y - fitted), s @ (y - origin) / (s.sum() or 1)
        largest, spread = (
            errors[s > 0].max(initial=0),
            s * (y - origin - mean) @ (y - origin - mean),
        )
        sums.append(
            tuple(map(float, (s.sum(), s * errors @ errors, s @ errors, largest, mean, spread)))
        )
    return sums


@np.errstate(all="ignore")
def subtract(truth: Array, predicted: Array, out: Floats, start: int, stop: int) -> bool:
    """Fill rows of `out` with the residuals, and return whether all are finite."""
    rows = slice(start, stop)
    out[rows] = (_columns(truth, rows) - _columns(predicted, rows)).T.reshape(out[rows].shape)
    return bool(np.isfinite(out[rows]).all())
