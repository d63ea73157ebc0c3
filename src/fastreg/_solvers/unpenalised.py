"""Unpenalised columns that depend on each other, such as every level of a text column."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.measuring import measure_for_any_fit
from fastreg._moments.products import CONDITION_LIMIT, CrossProducts, factorise
from fastreg._solvers.normal_equations import null_component, null_space
from fastreg._solvers.penalty import pin

MOST_COLUMNS = 2500  # whose moments are measured for this


class Redundancy(NamedTuple):
    """Combinations of some columns that change neither a fit nor its penalty."""

    columns: Indices
    null_vectors: Floats
    needs_precision: bool = False

    def least_norm(self, columns: Indices | None, coef: Floats) -> tuple[Indices, Floats]:
        """Return the equal fits of least norm, and the columns that they cover."""
        covered, shared, at = covering(self.columns, columns, coef)
        shared[:, at] -= null_component(shared[:, at], self.null_vectors)
        return covered, shared


def covering(
    more: Indices, columns: Indices | None, coef: Floats
) -> tuple[Indices, Floats, Indices]:
    """Extend fits on some columns to more; return the columns, the fits and where `more` lie."""
    columns = np.arange(coef.shape[1]) if columns is None else columns
    covered = np.union1d(columns, more)
    extended = np.zeros((len(coef), len(covered)))
    extended[:, np.searchsorted(covered, columns)] = coef
    return covered, extended, np.searchsorted(covered, more)


def moments_of(data: CrossProducts | Design, columns: Indices, *, centre: bool) -> CrossProducts:
    """Return the moments of some columns."""
    sums = data.select(columns)
    return (sums if isinstance(sums, CrossProducts) else measure_for_any_fit(sums)).about(
        centre=centre
    )


def pin_redundant(
    data: CrossProducts | Design, table: Floats, *, centre: bool
) -> Redundancy | None:
    """Hold at zero the unpenalised, unbounded columns that the others can stand in for."""
    free = np.flatnonzero((table[0] == 0) & (table[2] == -np.inf) & (table[3] == np.inf))
    if not 1 < len(free) <= MOST_COLUMNS:
        return None
    sums = moments_of(data, free, centre=centre)
    factor = factorise(sums)
    coarse = not sums.precise and factor.condition() > CONDITION_LIMIT
    if factor.rank + factor.n_constant == len(free) and not coarse:
        return None
    pin(table, free[factor.order[factor.rank :]])
    return Redundancy(free, null_space(sums, factor), coarse)
