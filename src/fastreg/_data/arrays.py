"""Array-likes as arrays that the kernels read in place."""

from typing import Any

import numpy as np

from fastreg._base.types import Array

_READABLE = frozenset(np.dtype(code) for code in "dfbhilqBHILQ?")
_FLOAT = np.dtype(np.float64)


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
    if kind == "O" and {np.datetime64, np.timedelta64} & set(map(type, array.flat)):
        raise TypeError(f"{name} holds dates or durations. Convert them, or pass a data frame.")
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


def is_plain_pair(X: Any, y: Any) -> bool:
    """Whether X and y are a float64 matrix and a matching vector, which need no reading."""
    return (
        type(X) is type(y) is np.ndarray
        and X.dtype is y.dtype is _FLOAT
        and X.ndim == 2
        and y.shape == X.shape[:1]
        and X.size > 0
        and X.flags.aligned
        and y.flags.aligned
    )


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
