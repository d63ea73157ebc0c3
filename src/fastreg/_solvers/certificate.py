"""The one check that every answer passes, whatever its route."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.exceptions import warn_unconverged

# Relative errors of the coefficients: a surer route is tried past the first, and past the second
# an answer that no route improved gets a warning.
ACCURATE, ACCEPTABLE = 1e-12, 1e-8


class Certificate(NamedTuple):
    """How far from the optimum some fits can be. Gaps are shares of the target's sum of squares.

    A route computes these from the coefficients that it returns, never from a recurrence.
    """

    gap: float = 0.0  # the duality gap, which bounds the objective's excess
    hidden: float = 0.0  # how much more the rounding of the gradients could hide from that
    error: float = 0.0  # of the coefficients: the unit roundoff times the condition number
    is_singular: bool = False  # whether nearly dependent columns could mislead descent

    @classmethod
    def worst(cls, certificates: Iterable[Certificate]) -> Certificate:
        """Return the certificate of several fits together."""
        return cls._make(map(max, zip(*certificates, strict=True)))

    def holds(self, tol: float, digits: float = ACCURATE) -> bool:
        """Whether the objective is within `tol` of its minimum, and the coefficients accurate."""
        return (
            self.gap <= tol and self.hidden <= tol and self.error <= digits and not self.is_singular
        )

    def warn_unless_optimal(self, tol: float, max_iter: int | None, n_iter: Any) -> None:
        """Warn, naming the cause, if the surest route's answer does not hold."""
        if self.holds(tol, ACCEPTABLE):
            return
        if self.gap > tol and max_iter and n_iter is not None and np.max(n_iter) >= max_iter:
            warn_unconverged(
                f"The solver stopped after max_iter={max_iter} iterations with a duality gap of "
                f"{self.gap:.2g} times the variance of y, above tol={tol:g}. Raise max_iter, or "
                "use a larger alpha or tol."
            )
        elif self.holds(tol, math.inf):
            warn_unconverged(
                "The problem is too nearly singular to give the coefficients to eight digits. Use "
                "a larger alpha, or replace columns that nearly cancel by their differences."
            )
        else:
            warn_unconverged(
                f"Rounding leaves a gap of up to {min(self.gap + self.hidden, 1):.2g} times the "
                f"variance of y, above tol={tol:g}, as columns nearly cancel. Use a larger alpha, "
                "or replace one of each such pair by their difference."
            )


EXACT = Certificate()
