"""Conjugate gradients: descent with the best step and momentum for a quadratic."""

from collections.abc import Callable, Iterator

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._runtime.backend import kernels

dot = kernels.inner


def conjugate_gradient(
    curvature: Callable[[Floats], Floats], pull: Floats, scaling: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield ever better x for H x = pull, each with pull - H x, until no progress is possible.

    `curvature` multiplies by H, and `scaling` approximates the inverse of its diagonal.
    """
    x, direction, previous = np.zeros_like(pull), np.zeros_like(pull), 1.0
    while True:
        checkpoint()
        scaled = scaling * pull
        size = dot(scaled, pull)
        direction = scaled + size / previous * direction
        bent = curvature(direction)
        bend = dot(direction, bent)
        if not (size > 0 and bend > 0):
            return
        x, pull, previous = x + size / bend * direction, pull - size / bend * bent, size
        yield x, pull
