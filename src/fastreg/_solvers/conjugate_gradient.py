"""Conjugate gradients: descent with the best step and momentum for a quadratic."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._runtime.backend import kernels

dot = kernels.inner


def conjugate_gradient(
    curvature: Callable[[Floats], Floats],
    residual: Floats,
    precondition: Callable[[Floats], Floats],
) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield ever better x for H x = b, with r = b - H x and r'Pr, until no progress is possible.

    `residual` starts as b. `curvature` multiplies by H, and `precondition` by a P near its inverse.
    """
    x, direction = np.zeros_like(residual), precondition(residual)
    size = dot(direction, residual)
    while size > 0:
        checkpoint()
        image = curvature(direction)
        if not (second_derivative := dot(direction, image)) > 0:
            return
        length = size / second_derivative
        x, residual = x + length * direction, residual - length * image
        scaled = precondition(residual)
        previous, size = size, dot(scaled, residual)
        yield x, residual, size
        direction = scaled + size / previous * direction


def diagonal_preconditioner(scaling: Floats) -> Callable[[Floats], Floats]:
    """Return the product with a diagonal matrix, such as 1 / diag(H)."""
    return partial(np.multiply, scaling)
