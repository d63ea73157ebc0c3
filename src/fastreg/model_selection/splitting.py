"""Taking rows from data of any kind."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from fastreg._base.checks import check_flag, check_number, permutation
from fastreg._base.types import Indices
from fastreg._data.containers import check_aligned, check_in_memory, is_frame


def count_rows(**arrays: Any) -> int:
    """Return the number of rows that the arrays, apart from None, all have."""
    given = {name: array for name, array in arrays.items() if array is not None}
    for array in given.values():
        check_in_memory(array)
    counts = {
        name: array.shape[0] if hasattr(array, "tocsr") else len(array)
        for name, array in given.items()
    }
    if len(set(counts.values())) > 1:
        raise ValueError(f"The inputs have inconsistent numbers of rows: {counts}.")
    first = next(iter(given))
    for name, array in given.items():
        check_aligned(given[first], first, array, name)
    return counts[first]


def has_rows(value: Any, n_rows: int) -> bool:
    """Whether something is an array, list or frame of that many rows."""
    if hasattr(value, "shape"):
        return tuple(value.shape[:1]) == (n_rows,)
    return (isinstance(value, list | tuple) or hasattr(value, "to_pylist")) and len(value) == n_rows


def take_rows(data: Any, rows: Indices) -> Any:
    """Return some rows, in the same kind of container."""
    if data is None:
        return None
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if hasattr(data, "tocsr"):
        return data[rows] if data.format in ("csr", "csc") else data.tocsr()[rows]
    if isinstance(data, list | tuple | range):
        return [data[i] for i in rows]
    is_arrow = hasattr(data, "to_pylist") or (is_frame(data) and hasattr(data, "take"))
    return _take_arrow(data, rows) if is_arrow else data[rows]


def _take_arrow(data: Any, rows: Indices) -> Any:
    """Take rows from an Arrow object, which Arrow cannot do for text held as views."""
    import pyarrow

    def plain(dtype: Any) -> Any:
        return pyarrow.large_string() if str(dtype) == "string_view" else dtype

    if not is_frame(data):
        return data.cast(plain(data.type)).take(rows).cast(data.type)
    schema = pyarrow.schema([field.with_type(plain(field.type)) for field in data.schema])
    return data.cast(schema).take(rows).cast(data.schema)


def read_size(name: str, size: Any, n: int, rounding: Callable[[float], int] = math.floor) -> int:
    """Return a number of rows, given as a count or as a share of `n`."""
    if isinstance(size, Integral):
        return int(size)
    return rounding(check_number(name, size, 0, 1) * n)


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: Any = None,
    shuffle: bool = True,
) -> list[Any]:
    """Split arrays, sparse matrices or frames into training and test rows.

    Parameters
    ----------
    *arrays
        With the same number of rows.
    test_size, train_size : float or int, optional
        A share of the rows or a count. Each defaults to the rest; with neither, a quarter test.
    random_state : int, numpy.random.RandomState or numpy.random.Generator, optional
        By default, NumPy's global state. All but a `Generator` give scikit-learn's split.
    shuffle : bool, default=True
        If False, the training rows come first.

    Returns
    -------
    list
        The training rows and then the test rows of each input, in its own type.
    """
    if not arrays:
        raise ValueError("train_test_split needs at least one array.")
    n = count_rows(**{f"arrays[{k}]": array for k, array in enumerate(arrays)})
    n_train = None if train_size is None else read_size("train_size", train_size, n)
    if test_size is None and n_train is not None:
        n_test = n - n_train
    else:
        n_test = read_size("test_size", 0.25 if test_size is None else test_size, n, math.ceil)
    n_train = n - n_test if n_train is None else n_train
    if min(n_train, n_test) < 1 or n_train + n_test > n:
        raise ValueError(f"{n} rows cannot give {n_train} to train on and {n_test} to test on.")
    train, test = np.arange(n_train), np.arange(n_train, n_train + n_test)
    if check_flag("shuffle", shuffle):
        test, train, _ = np.split(permutation(n, random_state), [n_test, n_test + n_train])
    return [take_rows(array, rows) for array in arrays for rows in (train, test)]
