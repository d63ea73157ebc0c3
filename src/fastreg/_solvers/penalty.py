"""How each coefficient is penalised and bounded, apart from the overall strength."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask


class Penalty(NamedTuple):
    """Per-feature factors and bounds. With `standardize`, it acts on coefficient times sd."""

    factor: Floats | None = None
    bounds: Floats | None = None  # rows of lower and upper bounds
    standardize: bool = False
    scale: Floats | None = None  # to act on coefficient times this instead

    def weights(self, deviations: Floats) -> Floats:
        """Return rows of L1 and L2 weights and of bounds, given the features' deviations."""
        table = np.empty((4, len(deviations)))
        table[:2] = 1 if self.factor is None else self.factor
        table[2:] = [[-np.inf], [np.inf]] if self.bounds is None else self.bounds
        scale = deviations if self.standardize else self.scale
        if scale is not None:
            table[0] *= scale
            table[1] *= scale**2
        return table


NO_PENALTY = Penalty()


def varies(weight: float, means: Floats, spreads: Floats, resolution: float | Floats) -> Mask:
    """Return which columns vary by more than the rounding of their values."""
    result: Mask = spreads > resolution**2 * (spreads + weight * means**2)
    return result


def penalty_table(
    penalty: Penalty,
    weight: float,
    means: Floats,
    spreads: Floats,
    resolution: float | Floats,
    *,
    centre: bool,
) -> Floats:
    """Return `Penalty.weights`, with the columns that carry no information held at zero."""
    varying = varies(weight, means, spreads, resolution)
    table = penalty.weights(np.sqrt(spreads * varying / weight))
    if not varying.all():
        pin(table, ~varying if centre else ~varying & (means == 0))
    return table


def pin(table: Floats, columns: Mask | Indices) -> None:
    """Hold some coefficients at zero, or at the bound nearest to it."""
    table[2:, columns] = np.clip(0, table[2, columns], table[3, columns])


def entry_strengths(correlations: Floats, table: Floats) -> Floats:
    """Return the L1 strength under which each penalised coefficient would leave zero."""
    weights, _, lower, upper = table
    pulls = np.maximum(correlations * (upper > 0), -correlations * (lower < 0))
    return np.divide(pulls, weights, out=np.zeros_like(pulls), where=weights > 0)  # type: ignore[no-any-return]
