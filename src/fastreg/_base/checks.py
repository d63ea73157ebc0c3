"""Checks on parameters, and on the memory that a request needs."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastreg._base.limits import available_memory
from fastreg._base.types import Floats, Indices

_ALWAYS_AVAILABLE = 2**25  # bytes; smaller requests do not pay for asking the system


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return a finite number from `low` to `high`, ends excluded if `strict`."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (low < number < high if strict else low <= number <= high and abs(number) < math.inf):
        allowed = f"above {low}" if strict else f"at least {low}"
        if high < math.inf:
            allowed += f" and below {high}" if strict else f" and at most {high}"
        raise ValueError(f"{name} must be a finite number {allowed}, not {value!r}.")
    return number


def check_integer(name: str, value: Any, low: int = 1) -> int:
    """Return an integer of at least `low`."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, not {value!r}.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    """Return a boolean."""
    if value is True or value is False:
        return value
    if not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    return value


def suggestion(name: Any, known: Collection[str]) -> str:
    """Return a sentence with the nearest known name, or else with some of them."""
    import difflib

    nearest = difflib.get_close_matches(str(name), list(known)[:10_000], 1)
    return f" Did you mean {nearest[0]!r}?" if nearest else f" Choose from {list(known)[:20]}."


def check_non_negative(name: str, values: Any) -> Floats:
    """Return one or more finite, non-negative numbers as a vector."""
    try:
        array = np.array(values, dtype=np.float64, ndmin=1)
    except TypeError, ValueError:
        raise TypeError(f"{name} must hold numbers, not {values!r}.") from None
    if array.ndim > 1 or not array.size or not (array.min() >= 0 and array.max() < math.inf):
        raise ValueError(f"{name} must be finite, non-negative numbers in a list, not {values!r}.")
    return array


def check_jobs(n_jobs: Any) -> int | None:
    """Return a thread count, negative to count back from all cores, or None."""
    if n_jobs is None:
        return None
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    return int(n_jobs)


def fits_in_memory(n_values: int) -> bool:
    """Whether that many float64 values can be allocated now."""
    return 8 * n_values <= _ALWAYS_AVAILABLE or 8 * n_values <= available_memory()


def check_memory(n_values: int, what: str, remedy: str) -> None:
    """Refuse a request for more float64 values than the process has room for."""
    if not fits_in_memory(n_values):
        size = 8 * n_values // 10**6 + 1
        amount = f"{size:,} MB" if size < 2000 else f"{size // 1000 + 1:,} GB"
        raise ValueError(
            f"{what} would need about {amount} of memory, more than is available. {remedy}"
        )


def random_generator(random_state: Any) -> np.random.Generator:
    """Return the generator for a seed, a generator of either kind, or None: NumPy's global one."""
    if random_state is None:
        random_state = np.random.randint(2**31)  # noqa: NPY002
    elif isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ValueError(
            "random_state must be a non-negative integer, a generator or None, not "
            f"{random_state!r}."
        ) from None


def permutation(n: int, random_state: Any) -> Indices:
    """Return shuffled row numbers: scikit-learn's, for any `random_state` that it accepts."""
    if random_state is None:
        return np.random.permutation(n)  # noqa: NPY002
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        random_state = np.random.RandomState(int(random_state))
    if isinstance(random_state, np.random.RandomState):
        return random_state.permutation(n)
    return random_generator(random_state).permutation(n)
