"""What solvers return."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.products import CrossProducts


class Stages(NamedTuple):
    """What coordinate descent gives at each of some strengths."""

    coefs: Floats
    gaps: Floats
    doubts: Floats  # what float64 rounding might hide from each gap
    squares: Floats  # of the residuals
    sweeps: Indices

    def take(self, rows: Indices | Mask) -> "Stages":
        """Return some of the strengths."""
        return Stages._make(values[rows] for values in self)

    @classmethod
    def join(cls, parts: list["Stages"]) -> "Stages":
        """Return consecutive strengths as one."""
        if len(parts) == 1:
            return parts[0]
        return cls._make(np.concatenate(values) for values in zip(*parts, strict=True))


class Solution(NamedTuple):
    """One fit per row: for each target, or for each penalty strength along a path."""

    coef: Floats
    intercept: Floats
    sums: CrossProducts | None = None  # the moments that it came from
    needs_precision: bool = False
    rank: int | None = None
    n_iter: Indices | None = None
    gap: Floats | None = None  # the duality gap per unit of weight
    converged: bool = True
    columns: Indices | None = None  # the features that `coef` covers, if not all
    row_products: Floats | None = None  # of the centred rows, if the dual form was used
    low_parts: Floats | None = None  # of the coefficients and then the intercept
    deviations: Floats | None = None  # of the features, if there are no `sums` to say
    redundant: Indices | None = None  # polynomial terms that were held at zero

    def feature_deviations(self) -> Floats | None:
        """Return the standard deviation of each feature."""
        return self.deviations if self.sums is None else self.sums.deviations

    def full_coef(self, n_features: int) -> Floats:
        """Return `coef` with a column for every feature."""
        if self.columns is None:
            return self.coef
        coef = np.zeros((len(self.coef), n_features))
        coef[:, self.columns] = self.coef
        return coef


def stack(solutions: list[Solution], n_features: int) -> Solution:
    """Join the rows of several solutions."""
    first = solutions[0]
    if len(solutions) == 1 and first.columns is None:
        return first

    def joined(name: str) -> Floats | None:
        values = [getattr(solution, name) for solution in solutions]
        return None if any(value is None for value in values) else np.concatenate(values)

    return first._replace(
        coef=np.concatenate([solution.full_coef(n_features) for solution in solutions]),
        intercept=np.concatenate([solution.intercept for solution in solutions]),
        needs_precision=any(solution.needs_precision for solution in solutions),
        n_iter=joined("n_iter"),  # type: ignore[arg-type]
        gap=joined("gap"),
        converged=all(solution.converged for solution in solutions),
        columns=None,
        low_parts=None,
    )
