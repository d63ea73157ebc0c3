"""Arrays of double-doubles: each number is the unevaluated sum of two floats (Dekker 1971)."""

from typing import Any

import numpy as np

from fastreg._base.types import Floats

DD_ROUNDING = 2.0**-90  # a generous bound on the relative rounding error of a long sum


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return a + b and its rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _split(x: Floats) -> tuple[Floats, Floats]:
    """Return two halves of 26 bits, whose products are exact."""
    scaled = x * (2**27 + 1)
    upper = scaled - (scaled - x)
    return upper, x - upper


class DoubleDouble:
    """An array with about 32 digits, and NumPy's broadcasting."""

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high: Floats = np.asarray(high, dtype=np.float64)
        self.low: Floats = np.zeros_like(self.high) if low is None else np.asarray(low)

    def planes(self) -> Floats:
        """Return the high and low parts along a new first axis."""
        return np.ascontiguousarray([self.high, self.low])

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: DoubleDouble) -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        high, low = _two_sum(self.high, other.high)
        return DoubleDouble(*_two_sum(high, low + (self.low + other.low)))

    def __sub__(self, other: DoubleDouble) -> DoubleDouble:
        return self + DoubleDouble(-other.high, -other.low)

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        (a1, a2), (b1, b2) = _split(self.high), _split(other.high)
        high = self.high * other.high
        low = (a1 * b1 - high) + a1 * b2 + a2 * b1 + a2 * b2
        return DoubleDouble(*_two_sum(high, low + (self.high * other.low + self.low * other.high)))

    def __truediv__(self, other: DoubleDouble) -> DoubleDouble:
        first = DoubleDouble(self.high / other.high)
        return first + DoubleDouble((self - other * first).high / other.high)

    def sqrt(self) -> DoubleDouble:
        """Return the square root, by one Newton step."""
        first = DoubleDouble(np.sqrt(self.high))
        return first + DoubleDouble((self - first * first).high / (2 * first.high))

    def sum(self) -> DoubleDouble:
        """Add along the first axis, in pairs."""
        n = len(self.high)
        if n < 2:
            return DoubleDouble(self.high.sum(axis=0), self.low.sum(axis=0))
        paired = (self[: n // 2] + self[n // 2 : n // 2 * 2]).sum()
        return paired + self[-1] if n % 2 else paired


def outer(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return the product of each element of `a` with each of `b`."""
    return a[:, None] * b[None, :]
