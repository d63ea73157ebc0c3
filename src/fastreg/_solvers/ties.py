"""Unpenalised columns that depend on each other, where bounds rule out dropping any.

Left as they are, the rounding errors in their dependence would be fitted like a column of their
own, by huge coefficients. So the dependence is made exact in the moments.
"""

from functools import cache

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts, factorise
from fastreg._solvers.normal_equations import null_component, null_space
from fastreg._solvers.unpenalised import MOST_COLUMNS, moments_of


def tied_columns(data: CrossProducts | Design, columns: Indices, *, centre: bool) -> Indices:
    """Return those of some columns that take part in a dependence among them.

    Only the first are looked at, if there are enough to be dependent for lack of rows.
    """
    n_rows = (
        data.n_rows if isinstance(data, CrossProducts) else np.count_nonzero(data.row_weights())
    )
    columns = columns[: min(MOST_COLUMNS, n_rows - 1)]
    if len(columns) < 2:
        return columns[:0]
    sums = moments_of(data, columns, centre=centre)
    return columns[null_space(sums, factorise(sums)).any(axis=0)]


def tie_exactly(moments: CrossProducts, columns: Indices) -> Floats:
    """Return the scatter that the moments would have if those columns' dependence were exact."""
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


def shrink_ties(sums: CrossProducts, coefs: Floats, table: Floats, alphas: Floats) -> Floats:
    """Return equal fits of less norm, one for each alpha. All arguments cover the tied columns.

    Newton steps drift along an exact dependence, which the stored columns would not forgive.
    Each fit heads for the least norm, leaving behind the coefficients that meet a bound.
    """

    @cache
    def null_vectors(columns: tuple[int, ...]) -> Floats:
        some = sums.select(np.array(columns))
        return null_space(some, factorise(some))

    coefs, (weights, _, lower, upper) = coefs.copy(), table
    for coef, alpha in zip(coefs, alphas, strict=True):
        moving = np.flatnonzero((alpha * weights == 0) & (lower < upper))
        while len(moving) > 1 and len(vectors := null_vectors(tuple(moving))):
            step = -null_component(coef[None, moving], vectors)[0]
            walls = np.where(step > 0, upper[moving], lower[moving])
            room = np.divide(walls - coef[moving], step, out=np.ones(len(step)), where=step != 0)
            k = int(room.argmin())
            coef[moving] += min(room[k], 1) * step
            if room[k] >= 1:
                break
            coef[moving[k]], moving = walls[k], np.delete(moving, k)
    return np.clip(coefs, lower, upper)
