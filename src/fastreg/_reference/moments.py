"""Means and centred cross-products."""

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Floats, Indices
from fastreg._reference.table import Table

Pair = tuple[Floats, Floats]  # the means and then the weight; the centred products


def paired_columns(x: DoubleDouble, n_columns: int) -> DoubleDouble:
    """Return the column that each entry of a scatter matrix pairs its row with, on the last axes.

    That is each feature and then the row's own target or, for a feature's row, the first target.
    """
    rows, columns = np.indices((x.high.shape[-1], n_columns))
    return x[..., np.where(columns < n_columns - 1, columns, np.maximum(rows, columns))]


class Accumulator:
    """The moments of some rows: centre each block, multiply, and merge."""

    def __init__(
        self, table: Table, start: int, stop: int, precise: bool, centred: bool = True
    ) -> None:
        self.centred = centred
        self.table, self.start, self.stop, self.precise = table, start, stop, precise
        size = table.n_features + table.n_targets
        self.result = np.zeros((2, size + 1)), np.zeros((2, size, min(size, table.n_features + 1)))

    @np.errstate(all="ignore")
    def add(self, stripe: int = 0, n_stripes: int = 1) -> None:
        """Read the rows. The first stripe does all the work."""
        _, size, n_columns = self.result[1].shape
        per_row = size * n_columns // 8 if self.precise else min(size, 128)
        for rows in self.table.blocks(self.start, self.stop, per_row) if stripe == 0 else ():
            self.result = merge([self.result, self._of_block(rows)])

    def _of_block(self, rows: slice) -> Pair:
        features, y = self.table.exact_features(rows), self.table.y[rows]
        s = self.table.weights[rows]
        values = DoubleDouble(np.c_[features.high, y], np.c_[features.low, np.zeros(y.shape)])
        if not np.isfinite(values.high).all():  # whatever the row's weight
            return self.result[0] + np.nan, self.result[1] + np.nan
        origin, weights, total = values[s.argmax()], DoubleDouble(s[:, None]), DoubleDouble(s).sum()
        if not s.any():
            return np.zeros_like(self.result[0]), np.zeros_like(self.result[1])
        offset = (weights * (values - origin)).sum() / total
        centred, mean = values - origin - offset, origin + offset
        n_columns = self.result[1].shape[2]
        if self.precise:
            scatter = ((weights * centred)[:, :, None] * paired_columns(centred, n_columns)).sum()
        else:
            scatter = DoubleDouble((centred.high.T * s) @ centred.high[:, :n_columns])
            scatter.high[n_columns:, -1] = s @ centred.high[:, n_columns:] ** 2
        return np.column_stack([mean.planes(), total.planes()]), scatter.planes()

    def moments(self) -> Pair:
        """Return the means, followed by the total weight, and the centred products."""
        mean, scatter = self.result if self.centred else uncentre(*self.result)
        return mean, scatter[: 1 + self.precise].copy()


@np.errstate(all="ignore")
def merge(parts: list[Pair]) -> Pair:
    """Return the moments of the union of some sets of rows (Chan, Golub and LeVeque 1979)."""
    mean, scatter = DoubleDouble(*parts[0][0].copy()), DoubleDouble(*parts[0][1])
    for other_mean, other_scatter in parts[1:]:
        other = DoubleDouble(*other_mean)
        if other.high[-1] != 0:
            total, delta = mean[-1] + other[-1], other[:-1] - mean[:-1]
            share = other[-1] / total
            scatter = (
                scatter
                + DoubleDouble(*other_scatter)
                + (delta * mean[-1] * share)[:, None] * paired_columns(delta, scatter.high.shape[1])
            )
            mean[:-1], mean[-1] = mean[:-1] + delta * share, total
    return mean.planes(), scatter.planes()


def uncentre(mean: Floats, scatter: Floats) -> Pair:
    """Return moments about the origin: zero means, and the raw products."""
    means, weight = DoubleDouble(*mean)[:-1], DoubleDouble(*mean)[-1]
    raw = DoubleDouble(*scatter) + (means * weight)[:, None] * paired_columns(
        means, scatter.shape[2]
    )
    zeros = np.zeros_like(mean)
    zeros[:, -1] = mean[:, -1]
    return zeros, raw.planes()[: len(scatter)].copy()


@np.errstate(all="ignore")
def in_range(mean: Floats, scatter: Floats, smallest: float, largest: float) -> bool:
    """Whether no column's squares are NaN, over `largest`, or may have underflowed."""
    centred = np.append(scatter[0].diagonal(), scatter[0, scatter.shape[2] :, -1])
    raw = centred + mean[0, -1] * mean[0, :-1] ** 2
    tiny = (centred < smallest) & (raw * np.finfo(np.float64).eps ** 2 < smallest)
    return bool((raw <= largest).all() and not tiny.any())


@np.errstate(all="ignore")
def add_rows(matrix: Floats, targets: Indices, sources: Indices, factors: Floats) -> None:
    """In order, add a multiple of each source row to its target row, in place."""
    rows = DoubleDouble(*matrix)
    for target, source, factor in zip(targets, sources, factors, strict=True):
        rows[target] = rows[target] + rows[source] * DoubleDouble(factor)


def weight_range(weights: Floats) -> tuple[float, float]:
    """Return the least and the most of zero and the weights, or NaNs if any is not finite."""
    if not np.isfinite(weights).all():
        return np.nan, np.nan
    return float(weights.min(initial=0)), float(weights.max(initial=0))


def count_weights(table: Table) -> tuple[int, float]:
    """Return the number of positive weights and the sum of their logarithms."""
    positive = table.weights[table.weights > 0]
    return len(positive), float(np.log(positive).sum())
