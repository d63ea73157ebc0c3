"""Newton's method on the dual of the elastic net, for a support that outnumbers the rows.

With a ridge on every column, the optimal residual r minimises |r - y|^2 / 2 + sum(h*(x_j' r)),
where h* is the conjugate of a column's penalty. Its slope is the coefficient: x_j' r, soft
thresholded by l1, divided by l2 and clipped to the bounds. So the curvature is the n x n matrix
I + sum(x_j x_j' / l2), over the free columns (Li, Sun and Toh 2018).
"""

from collections.abc import Callable

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._moments.products import factor_of
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.elastic_net.blocks import Block
from fastreg._solvers.penalty import Penalty

_MOST_STEPS = 50
_SETTLED = 1e-9  # of the largest coefficient: how far a last step may cross a kink
_ROUGH = 0.01  # the error of a step's length


def dual_newton(block: Block, penalty: Penalty, coef: Floats) -> Floats | None:
    """Return the optimal coefficients, from a guess at them; or None if it takes too many steps."""
    target, gains = block.columns.targets[0], 1 / np.where(penalty.movable, penalty.l2, np.inf)

    def coefficients(correlations: Floats) -> Floats:
        return penalty.clip((correlations - correlations.clip(-penalty.l1, penalty.l1)) * gains)

    def derivative(length: float) -> float:
        moved = coefficients(correlations + length * changes)
        return dot(step, residual + length * step - target) + dot(changes, moved)

    n, residual = len(target), target - block.combine(coef[None])[0]
    was_free, products = np.zeros(len(coef), dtype=bool), np.zeros((n, n))
    for _ in range(_MOST_STEPS):
        checkpoint()
        coef = coefficients(correlations := block.correlate(residual))
        is_free = (penalty.lower < coef) & (coef < penalty.upper) & (coef != 0)
        for changed, sign in (is_free & ~was_free, 1), (was_free & ~is_free, -1):
            if changed.any():
                products += sign * block.row_products(np.flatnonzero(changed), gains[changed])
        step = factor_of(products, 1.0).solve(target - residual - block.combine(coef[None]))[0]
        changes = block.correlate(step)
        linear = coef + is_free * gains * changes
        if np.allclose(coefficients(correlations + changes), linear, 0, _SETTLED * abs(coef).max()):
            return penalty.clip(linear)
        residual, was_free = residual + _step_length(derivative) * step, is_free
    return None


def _step_length(derivative: Callable[[float], float]) -> float:
    """Return where a convex function is least between 0 and 1."""
    from scipy.optimize import brentq

    if not derivative(0) < 0 < derivative(1):
        return 1.0
    return float(brentq(derivative, 0, 1, rtol=_ROUGH, disp=False))
