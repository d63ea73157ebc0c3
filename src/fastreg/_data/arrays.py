"""Array-likes as arrays that the kernels read in place."""

from typing import Any

import numpy as np

from fastreg._backend import kernels
from fastreg._data.names import without_stored_index
from fastreg._typing import Array, Floats

_READABLE = frozenset(np.dtype(code) for code in "dfbhilqBHILQ?")

# Beyond these, a weight times a square could leave the range of float64.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-100, 1e100


def as_numbers(values: Any, name: str) -> Array:
    """Return an aligned, native array of real numbers, copying only if it must."""
    if type(values) is not np.ndarray:
        values = _as_array(values, name)
    array: Array = values
    if array.dtype in _READABLE and array.flags.aligned:
        return array
    kind = array.dtype.kind
    if kind in "iub" or (kind == "f" and array.itemsize <= 8):
        return array.astype(
            np.float32 if array.dtype.char == "e" else array.dtype.newbyteorder("=")
        )
    if kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if kind in "mMV":
        raise TypeError(
            f"{name} has dtype {array.dtype}. Convert it to numbers, or pass a data frame."
        )
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{name} must hold numbers ({error}). Pass text columns of X in a data frame."
        ) from None


def _as_array(values: Any, name: str) -> Array:
    if values is None:
        raise ValueError(
            f"This call requires {name} to be passed, but the target {name} is None."
            if name == "y"
            else f"{name} is None; pass an array."
        )
    if hasattr(type(values), "tocsr"):
        raise TypeError(f"{name} is sparse; pass it as a dense array.")
    if isinstance(values, np.ndarray) and np.ma.is_masked(values):
        floats = values if values.dtype.kind == "f" else values.astype(np.float64)
        return np.asarray(np.ma.filled(floats, np.nan))  # missing, never the hidden value
    try:
        # NumPy would first ask for other interfaces, which frames are slow to deny.
        array = np.asarray(values.__array__() if hasattr(type(values), "__array__") else values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; give each the same.") from None
    if array.dtype == object and hasattr(values, "isna"):  # pandas' NA has no float value
        return np.where(values.isna(), np.nan, array)
    return array


def _place(index: Array) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))


def unusable_values(column: str, values: Array, row: int) -> ValueError:
    """Return the error for a column of X that has a NaN or an infinity in that row."""
    if np.isnan(values[row]):
        return missing_values(column, np.isnan(values))
    return ValueError(f"There is an infinity in {column}, at row {row}. Drop or correct that row.")


def missing_values(column: str, missing: Array) -> ValueError:
    """Return the error for a column of X with missing values."""
    return ValueError(
        f"There are {np.count_nonzero(missing)} missing value(s) (NaN) in {column}, the first at "
        f"row {missing.argmax()}. Drop or fill those rows, or pass "
        'encoder=fastreg.Encoder(missing="impute").'
    )


def check_finite(array: Array, name: str) -> None:
    """Raise for the first NaN or infinity."""
    bad = np.argwhere(~np.isfinite(array))
    if len(bad):
        kind = "NaN" if np.isnan(array[tuple(bad[0])]) else "infinity"
        raise ValueError(
            f"{name} contains {kind} at {_place(bad[0])}. Drop that row or fill in the value."
        )


def read_matrix(X: Any) -> Array:
    """Return dense features with one row per sample."""
    array = as_numbers(X, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must be 2-D, with one row per sample, but has shape {array.shape}. Reshape your "
            "data: X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    return array


def read_target(y: Any, name: str = "y") -> Array:
    """Return a vector, or a matrix with one column per target."""
    array = as_numbers(y if type(y) is np.ndarray else without_stored_index(y), name)
    if array.ndim != 1 and (array.ndim != 2 or not array.shape[1]):
        raise ValueError(
            f"{name} must be a vector, or have one column per target, but has shape {array.shape}."
        )
    return array


def read_weights(sample_weight: Any, n_rows: int, *, may_be_zero: bool = False) -> Floats:
    """Return one non-negative weight per row. A single number weighs all rows alike."""
    array = as_numbers(sample_weight, "sample_weight")
    if array.ndim == 0:
        array = np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {array.shape}, but there are {n_rows} rows. "
            "Give one weight per row."
        )
    weights = np.ascontiguousarray(array, dtype=np.float64)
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


def check_aligned(first: Any, first_name: str, second: Any, second_name: str) -> None:
    """Refuse two pandas objects whose rows carry the same labels in different orders."""
    if not (hasattr(type(first), "iloc") and hasattr(type(second), "iloc")):
        return
    ours, theirs = first.index, second.index
    if len(ours) != len(theirs) or ours.equals(theirs):
        return
    if ours.isin(theirs).all() and theirs.isin(ours).all():
        raise ValueError(
            f"{first_name} and {second_name} have the same index labels in a different order, so "
            f"their rows do not pair up. Align them with {second_name}.loc[{first_name}.index], or "
            f"pass {second_name}.to_numpy() to pair them by position."
        )
