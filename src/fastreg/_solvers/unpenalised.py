"""Unpenalised columns that depend on each other, such as every level of a text column."""

from typing import NamedTuple

import numpy as np

from fastreg._measuring import measure_for_any_fit
from fastreg._solvers.columns import Columns
from fastreg._solvers.normal_equations import null_component, null_space
from fastreg._solvers.penalty import pin
from fastreg._sums import CONDITION_LIMIT, Sums, factorise
from fastreg._typing import Floats, Indices

_MOST_COLUMNS = 2500  # whose moments are measured for this


class Redundancy(NamedTuple):
    """Combinations of some columns that change neither a fit nor its penalty."""

    columns: Indices
    null_vectors: Floats
    needs_precision: bool = False

    def least_norm(self, columns: Indices | None, coef: Floats) -> tuple[Indices, Floats]:
        """Return the equal fits of least norm, and the columns that they cover."""
        columns = np.arange(coef.shape[1]) if columns is None else columns
        covered = np.union1d(columns, self.columns)
        shared = np.zeros((len(coef), len(covered)))
        shared[:, np.searchsorted(covered, columns)] = coef
        at = np.searchsorted(covered, self.columns)
        shared[:, at] -= null_component(shared[:, at], self.null_vectors)
        return covered, shared


def pin_redundant(data: Sums | Columns, table: Floats, *, centre: bool) -> Redundancy | None:
    """Hold at zero the unpenalised, unbounded columns that the others can stand in for."""
    free = np.flatnonzero((table[0] == 0) & (table[2] == -np.inf) & (table[3] == np.inf))
    if not 1 < len(free) <= _MOST_COLUMNS:
        return None
    if isinstance(data, Sums):
        sums = data.select(free).about(centre=centre)
    else:
        sums = measure_for_any_fit(data.design.select(free)).about(centre=centre)
    factor = factorise(sums)
    coarse = not sums.precise and factor.condition() > CONDITION_LIMIT
    if factor.rank + factor.n_constant == len(free) and not coarse:
        return None
    pin(table, free[factor.order[factor.rank :]])
    return Redundancy(free, null_space(sums, factor), coarse)
