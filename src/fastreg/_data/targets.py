"""Targets and weights, whose columns are read as those of X are."""

import math
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.arrays import as_numbers, check_finite
from fastreg._data.columns import Column
from fastreg._data.containers import as_series, is_dask, is_frame
from fastreg._data.frames import read_frame
from fastreg._data.series import read_column
from fastreg._data.text import worst_cells
from fastreg._data.values import NUMBER, TEXT
from fastreg._runtime.backend import kernels

# Beyond these, a weight times a square could leave the range of float64.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-100, 1e100


def _read_numbers(values: Any, name: str) -> Array:
    """Return an array-like, a series or a frame as numbers, with NaN for missing ones."""
    if type(values) is np.ndarray:
        return as_numbers(values, name)
    if is_dask(values):
        values = values.compute()
    if (series := as_series(values)) is not None:
        return column_as_numbers(read_column(series, name), name)
    if not is_frame(values):
        return as_numbers(values, name)
    frame = read_frame(values, by_name=False)
    if frame.matrix is not None:
        return frame.matrix
    columns = [column_as_numbers(one, f"column {one.name!r} of {name}") for one in frame.columns]
    return np.array(columns).reshape(len(columns), frame.n_rows).T


def column_as_numbers(column: Column, name: str) -> Array:
    """Return a column that must hold numbers, with NaN for missing ones."""
    if column.kind == NUMBER:
        return column.array()
    if column.kind != TEXT:
        raise TypeError(
            f"{name} holds {column.kind} values, which have no one unit. Convert them to numbers, "
            "such as days."
        )
    if any(isinstance(level, str) for level in column.counts() if level != ""):
        cells = worst_cells(column.counts())
        raise ValueError(f"{name} must hold numbers, but holds text such as {cells}. Convert it.")
    numbers = [
        np.nan if isinstance(x, str | None) else x for x in column.levels.tolist()
    ]  # of a categorical
    return np.asarray(np.array([*numbers, np.nan], dtype=np.float64)[column.values])


def read_target(y: Any, name: str = "y") -> Array:
    """Return a vector, or a matrix with one column per target."""
    array = _read_numbers(y, name)
    if array.ndim != 1 and (array.ndim != 2 or not array.shape[1]):
        raise ValueError(
            f"{name} must be a vector, or have one column per target, but has shape {array.shape}."
        )
    return array


def check_tweedie_range(
    y: Array, power: float, name: str = "y", weights: Floats | None = None
) -> None:
    """Refuse values, in rows that count, outside the range of the family with that power."""
    if power <= 0 or not y.size or (least := y.min()) > 0 or (power < 2 and least == 0):
        return
    is_bad = ((y < 0) if power < 2 else (y <= 0)).reshape(len(y), -1).any(axis=1)
    if len(rows := np.flatnonzero(is_bad if weights is None else is_bad & (weights > 0))):
        family = {1: "Poisson", 2: "Gamma"}.get(power, f"Tweedie (power {power:g})")  # type: ignore[call-overload]
        remedy = " For zeros, use a Tweedie power from 1 to under 2." * bool(least == 0)
        raise ValueError(
            f"{name} is {y[rows[0]].min():g} at row {rows[0]}, one of {len(rows):,} outside the "
            f"range of the {family} family: {'0 or more' if power < 2 else 'above 0'}.{remedy}"
        )


def read_exposure(exposure: Any, n_rows: int, name: str = "exposure") -> Floats:
    """Return one exposure of 0 or more per row."""
    values = np.asarray(_read_numbers(exposure, name), dtype=np.float64)
    if values.shape not in ((), (n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but there are {n_rows} rows.")
    check_finite(values := np.broadcast_to(values.ravel(), n_rows), name)
    if n_rows and values.min() < 0:
        raise ValueError(
            f"{name} is negative at row {values.argmin()}. Give the exposure itself, not its log."
        )
    return values


def fill_unweighted(targets: Array, weights: Floats) -> Array:
    """Return the targets with a number in place of any that is missing in a row of weight zero."""
    if targets.dtype.kind != "f" or not targets.size or not math.isnan(targets.max()):
        return targets
    unused = (weights == 0).reshape(-1, *[1] * (targets.ndim - 1))
    return np.where(np.isnan(targets) & unused, np.nan_to_num(targets[weights.argmax()]), targets)


def read_weights(
    sample_weight: Any, n_rows: int, *, may_be_zero: bool = False, may_be_missing: bool = False
) -> Floats:
    """Return one non-negative weight per row. A single number weighs all rows alike."""
    array = _read_numbers(sample_weight, "sample_weight")
    if array.shape == (n_rows, 1) and is_frame(sample_weight):
        array = array[:, 0]
    if array.ndim == 0:
        array = np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {array.shape}, but there are {n_rows} rows. "
            "Give one weight per row."
        )
    weights = np.ascontiguousarray(array, dtype=np.float64)
    if may_be_missing and (gaps := np.isnan(weights)).any():
        return np.where(
            gaps, np.nan, read_weights(np.where(gaps, 0, weights), n_rows, may_be_zero=True)
        )
    least, most = kernels.weight_range(weights)
    if least == 0 and (_LEAST_WEIGHT <= most <= _MOST_WEIGHT or (most == 0 and may_be_zero)):
        return weights
    check_finite(weights, "sample_weight")
    if least < 0:
        raise ValueError(
            f"sample_weight is negative at row {weights.argmin()}. Weights must be 0 or more."
        )
    if most == 0:
        raise ValueError("sample_weight is zero for every row. Give some row a positive weight.")
    raise ValueError(
        f"The largest sample_weight is {most:g}. Rescale the weights so that it lies between "
        f"{_LEAST_WEIGHT:g} and {_MOST_WEIGHT:g}."
    )
