"""One regression for each group of rows."""

from itertools import pairwise

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._reference.cholesky import Factor
from fastreg._reference.moments import Accumulator, uncentre
from fastreg._reference.table import Table


def sort_by_group(codes: Indices, n_groups: int) -> tuple[Indices, Indices]:
    """Return the rows in order of group, stably, and where each group starts."""
    order = np.argsort(codes, kind="stable")
    return order, np.searchsorted(codes[order], np.arange(n_groups + 1))


def regress_groups(
    table: Table,
    starts: Indices,
    ridge: float,
    resolution: float | Floats,
    centre: bool,
    pooled: Floats,
    pooled_rank: int,
    out: Floats,
) -> None:
    """Fill `out` with each group's coefficients and intercept; NaN if columns are dependent."""
    n = table.n_features
    for g, (start, stop) in enumerate(pairwise(starts)):
        sums = Accumulator(table, start, stop, True)
        sums.add()
        mean, scatter = sums.moments() if centre else uncentre(*sums.moments())
        factor, plain = (Factor(mean, scatter, n, alpha, resolution) for alpha in (ridge, 0.0))
        out[g] = factor.regress(n, n + table.n_targets)[0, :, :-1]
        centred = scatter[0].diagonal()[:n]
        raw = centred + mean[0, -1] * mean[0, :n] ** 2
        constant = np.flatnonzero(centred <= resolution**2 * raw)
        out[g][:, constant] = pooled[:, constant]
        out[g, :, n] -= pooled[:, constant] @ mean[0, constant]
        if plain.rank + plain.n_constant < n and (not ridge or plain.rank < pooled_rank):
            out[g, :, n] = np.nan
