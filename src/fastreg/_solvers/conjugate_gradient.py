"""Conjugate gradients: descent with the best step and momentum for a quadratic."""

from collections.abc import Callable, Iterator

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._runtime.backend import kernels

dot = kernels.inner


def conjugate_gradient(
    curvature: Callable[[Floats], Floats], residual: Floats, scaling: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield ever better x for H x = b, each with b - H x, until no progress is possible.

    `residual` starts as b. `curvature` multiplies by H, and `scaling` approximates 1 / diag(H).
    """
    x, direction, previous = np.zeros_like(residual), np.zeros_like(residual), 1.0
    while True:
        checkpoint()
        scaled = scaling * residual
        size = dot(scaled, residual)
        direction = scaled + size / previous * direction
        image = curvature(direction)
        second_derivative = dot(direction, image)
        if not (size > 0 and second_derivative > 0):
            return
        length = size / second_derivative
        x, residual, previous = x + length * direction, residual - length * image, size
        yield x, residual
