"""Unpenalised columns that depend on each other, such as every level of a text column."""

from typing import NamedTuple

import numpy as np

from fastreg._data.design import Design
from fastreg._measuring import measure_for_any_fit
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


def moments_of(data: Sums | Design, columns: Indices, *, centre: bool) -> Sums:
    """Return the moments of some columns."""
    sums = data.select(columns)
    return (sums if isinstance(sums, Sums) else measure_for_any_fit(sums)).about(centre=centre)


def pin_redundant(data: Sums | Design, table: Floats, *, centre: bool) -> Redundancy | None:
    """Hold at zero the unpenalised, unbounded columns that the others can stand in for."""
    free = np.flatnonzero((table[0] == 0) & (table[2] == -np.inf) & (table[3] == np.inf))
    if not 1 < len(free) <= _MOST_COLUMNS:
        return None
    sums = moments_of(data, free, centre=centre)
    factor = factorise(sums)
    coarse = not sums.precise and factor.condition() > CONDITION_LIMIT
    if factor.rank + factor.n_constant == len(free) and not coarse:
        return None
    pin(table, free[factor.order[factor.rank :]])
    return Redundancy(free, null_space(sums, factor), coarse)


def tied_columns(data: Sums | Design, columns: Indices, *, centre: bool) -> Indices:
    """Return those of some columns that take part in a dependence among them.

    Only the first are looked at, if there are enough to be dependent for lack of rows.
    """
    n_rows = data.n_rows if isinstance(data, Sums) else np.count_nonzero(data.row_weights())
    columns = columns[: min(_MOST_COLUMNS, n_rows - 1)]
    if len(columns) < 2:
        return columns[:0]
    sums = moments_of(data, columns, centre=centre)
    return columns[null_space(sums, factorise(sums)).any(axis=0)]


def tie_exactly(moments: Sums, columns: Indices) -> Floats:
    """Return the scatter that the moments would have if those columns' dependence were exact.

    Bounds rule out dropping a dependent column. Left as it is, its rounding errors would be
    fitted like a column of their own, by huge coefficients.
    """
    if not len(columns):
        return moments.scatter
    sums = moments.select(columns)
    factor = factorise(sums)
    vectors, dependent = null_space(sums, factor), factor.order[factor.rank :]
    dependent = dependent[vectors[:, dependent].any(axis=0)]
    vectors[:, dependent] = 0
    rows, parts = np.nonzero(vectors)
    every = np.arange(moments.n_features)
    sources = np.where(np.isin(every, columns[dependent]), -1, every)
    steps = columns[dependent[rows]], columns[parts], -vectors[rows, parts]
    return moments.recombine(sources, steps, every).scatter
