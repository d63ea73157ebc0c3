"""How each coefficient is penalised and bounded, apart from the overall strength."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.marginals import Marginals


class Penalty:
    """Each feature's L1 and L2 weights and its bounds, as rows of the table that kernels take."""

    __slots__ = "l1", "l2", "lower", "table", "upper"
    lower: Floats
    upper: Floats

    def __init__(self, table: Floats) -> None:
        self.table = table
        self.l1, self.l2, self.lower, self.upper = table

    @property
    def movable(self) -> Mask:
        """Which coefficients are not held at one value."""
        return self.lower < self.upper

    @property
    def bounded(self) -> Mask:
        """Which coefficients have a bound."""
        return (self.lower > -np.inf) | (self.upper < np.inf)

    def take(self, columns: Indices) -> Penalty:
        """Return a copy for some of the features."""
        return Penalty(self.table.take(columns, axis=1))

    def times(self, l1: float, l2: float) -> Penalty:
        """Return a copy with the weights at some strengths."""
        return Penalty(self.table * [[l1], [l2], [1], [1]])

    def clip(self, coef: Floats | float) -> Floats:
        """Return the nearest coefficients within the bounds."""
        clipped: Floats = np.minimum(np.maximum(coef, self.lower), self.upper)
        return clipped

    def pin(self, columns: Mask | Indices) -> None:
        """Hold some coefficients at zero, or at the bound nearest to it."""
        self.lower[columns] = self.upper[columns] = self.clip(0.0)[columns]

    def entry_strengths(self, correlations: Floats) -> Floats:
        """Return the L1 strength under which each penalised coefficient would leave zero."""
        feasible = np.maximum(correlations * (self.upper > 0), -correlations * (self.lower < 0))
        return np.divide(feasible, self.l1, out=np.zeros_like(feasible), where=self.l1 > 0)  # type: ignore[no-any-return]


class PenaltyShape(NamedTuple):
    """A penalty before the data is seen. With `standardize`, it acts on coefficient times sd."""

    factor: Floats | None = None
    bounds: Floats | None = None  # rows of lower and upper bounds
    standardize: bool = False
    scale: Floats | None = None  # to act on coefficient times this instead

    def resolve(self, marginals: Marginals, *, centre: bool) -> Penalty:
        """Return the penalty for some data, holding at zero the columns that say nothing."""
        p, varying = marginals.n_features, marginals.varying
        table = np.empty((4, p))
        table[:2] = 1 if self.factor is None else self.factor
        table[2:] = _UNBOUNDED if self.bounds is None else self.bounds
        penalty = Penalty(table)
        scale = marginals.deviations * varying if self.standardize else self.scale
        if scale is not None:
            penalty.l1 *= scale
            penalty.l2 *= scale**2
        if not varying.all():
            penalty.pin(~varying if centre else ~varying & (marginals.means[:p] == 0))
        return penalty


_UNBOUNDED = np.array([[-np.inf], [np.inf]])
UNIFORM = PenaltyShape()
