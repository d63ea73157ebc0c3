"""The distinct values of a factor as an array: of int64 if all are integers, else of objects."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from fastreg._base.types import Array, Indices
from fastreg._data.codes import count_codes
from fastreg._data.values import Level
from fastreg._runtime.backend import kernels

NO_LEVELS = np.zeros(0, dtype=object)
_FEW_LEVELS = 32  # which a dict finds sooner than NumPy starts
_RANGE_PER_VALUE = 4  # integers in a range this narrow are quicker to index than to sort


def level_array(levels: list[Any]) -> Array:
    """Return plain values as an array."""
    if levels and {*map(type, levels)} == {int} and -(2**63) <= min(levels) <= max(levels) < 2**63:
        return np.array(levels, dtype=np.int64)
    return np.fromiter(levels, object, len(levels))


def factorise_integers(values: Array) -> tuple[Array, Array]:
    """Return sorted levels, some perhaps unused, and each value's position among them."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least > _RANGE_PER_VALUE * len(values) or most >= 2**63 - 1:
        levels, codes = np.unique(values, return_inverse=True)
        return (levels.astype(np.int64) if most < 2**63 else levels.astype(object)), codes
    if least >= 0 and most <= 2 * (most - least) and values.flags.c_contiguous:
        return np.arange(most + 1), values  # they are their own codes
    codes = np.empty(len(values), np.int32 if most - least >= 2**15 else np.int16)
    np.subtract(values, values.dtype.type(least), out=codes, dtype=np.int64, casting="unsafe")
    return np.arange(least, most + 1), codes


def used_levels(levels: Array, codes: Array) -> tuple[Array, Array]:
    """Return the levels that some row has, and each row's position among those."""
    used = count_codes(codes, len(levels))[0] > 0
    return levels[used[1:]], kernels.look_up(codes, np.cumsum(used, dtype=np.int32) - 1)


def combine_codes(codes: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """Return the combinations that occur, numbered with the first code fastest, and each row's."""
    if (count := math.prod(sizes)) >= 2**62:
        raise ValueError(f"Factors of {list(sizes)} levels have too many combinations to number.")
    combined: Array = np.zeros(len(codes[0]), np.min_scalar_type(-count - 1))
    for own, size in zip(reversed(codes), reversed(sizes), strict=True):
        combined *= size
        np.add(combined, own, out=combined, casting="unsafe")
    return used_levels(*factorise_integers(combined))


def sorting(levels: Array) -> Indices:
    """Return the order of some levels: numbers, and then text."""
    if levels.dtype != object:
        return np.argsort(levels, kind="stable")
    keys = levels.tolist()
    if keys and isinstance(keys[0], tuple):  # the cells of an interaction, which need no order
        return np.arange(len(keys))
    if len({*map(type, keys)}) > 1:
        keys = [(isinstance(level, str), level) for level in keys]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def as_counter(levels: Array, counts: Array) -> Counter[Level]:
    """Return the positive counts by level."""
    held = counts > 0
    return Counter(dict(zip(levels[held].tolist(), counts[held].tolist(), strict=True)))


class LevelIndex:
    """Finds values among some distinct levels."""

    def __init__(self, levels: Array) -> None:
        self.levels = levels

    @cached_property
    def places(self) -> dict[Level, int]:
        """Each level's position."""
        return dict(zip(self.levels.tolist(), range(len(self.levels)), strict=True))

    @cached_property
    def _sorted(self) -> tuple[Array, Indices]:
        order = sorting(self.levels)
        return self.levels[order], order

    def find(self, values: Array) -> Indices:
        """Return the position of each value, or -1."""
        is_alike = (
            values.dtype == self.levels.dtype and len(values) == len(self.levels) > _FEW_LEVELS
        )
        if is_alike and np.array_equal(values, self.levels):
            return np.arange(len(values))
        if (
            object in (values.dtype, self.levels.dtype)
            or len(self.levels) + len(values) <= 2 * _FEW_LEVELS
            or not len(self.levels)
        ):
            found = map(self.places.get, values.tolist(), repeat(-1))
            return np.fromiter(found, np.intp, len(values))
        levels, order = self._sorted
        least, most = int(levels[0]), int(levels[-1])
        if most - least > _RANGE_PER_VALUE * len(values):
            at = np.searchsorted(levels, values).clip(max=len(levels) - 1)
            return np.where(levels[at] == values, order[at], -1)
        table = np.full(most - least + 1, -1)
        table[levels - least] = order
        within = values.clip(least, most)
        return np.asarray(np.where(within == values, table[within - least], -1))


def join_levels(first: Array, second: Array) -> tuple[Array, Indices]:
    """Return the first levels and then the others of the second, and where the second ones are."""
    at = LevelIndex(first).find(second)
    new = at < 0
    at[new] = len(first) + np.arange(np.count_nonzero(new))
    if not len(first) or not new.any():
        return first if len(first) else second, at
    return np.concatenate([first, second[new]]), at
