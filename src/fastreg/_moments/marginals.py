"""Each column's mean and spread, which is all that scaling a penalty needs."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.codes import count_codes
from fastreg._data.design import Design
from fastreg._data.ranges import check_range
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run

_THREADED_VALUES = 2**19


class Marginals(NamedTuple):
    """The weighted mean and centred sum of squares of each feature, and then of each target."""

    weight: float
    means: Floats
    spreads: Floats
    n_features: int
    resolution: float | Floats  # the relative precision that each feature was stored in

    @classmethod
    def measure(cls, design: Design) -> Marginals:
        """Read a design that has neither a selection of rows nor polynomial terms."""
        design = design.filled()
        design = design if len(design.factors) == len(design.codes) else design.plain()
        p, weights = design.n_features, design.row_weights()
        table = np.zeros((2, p + design.n_targets))
        if design.sparse is not None:
            columns = design.sparse.oriented(by_rows=False)
            kernels.sparse_column_moments(columns.arrays, weights, table[:, :p])
        for one in design.codes:  # an indicator of share m has the spread weight * m * (1 - m)
            totals = count_codes(one.values, len(one.lookup) - 1, design.weights, design.n_jobs)[1]
            by_feature = np.bincount(one.lookup + 1, totals, p + 1)
            held, weight = by_feature[1:][one.features], by_feature.sum()
            table[:, one.features] = held / weight, held * (weight - held) / weight
        tasks = [
            (
                part if last - first == part.shape[1] else part[:, first:last],
                table[:, at + first : at + last],
            )
            for at, part in (*design.parts, (p, design.targets()))
            for first, last in row_spans(part.shape[1], design.n_rows)
        ]
        n_jobs = design.n_jobs if design.n_rows * p > _THREADED_VALUES else 1
        run(
            lambda task: kernels.column_moments(np.asarray(task[0]), weights, task[1]),
            tasks,
            n_jobs,
        )
        check_range(design, total := float(weights.sum()), *table)
        return cls(total, table[0], table[1], p, design.resolution)

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each feature."""
        return np.sqrt(self.spreads[: self.n_features] / self.weight)

    @property
    def target_variances(self) -> Floats:
        """The variance of each target."""
        return self.spreads[self.n_features :] / self.weight

    @property
    def varying(self) -> Mask:
        """Which features vary by more than the rounding of their values."""
        means, spreads = self.means[: self.n_features], self.spreads[: self.n_features]
        return spreads > self.resolution**2 * (spreads + self.weight * means**2)

    def about(self, *, centre: bool) -> Marginals:
        """Return these about the means or, for a fit with no intercept, about zero."""
        if centre:
            return self
        squares = self.spreads + self.weight * self.means**2
        return self._replace(means=np.zeros_like(self.means), spreads=squares)

    def for_target(self, k: int) -> Marginals:
        """Return these with one of the targets."""
        kept = np.append(np.arange(self.n_features), self.n_features + k)
        return self._replace(means=self.means[kept], spreads=self.spreads[kept])


class Centred:
    """Columns about a fit's own origin: their means, or zero where there is no intercept."""

    def __init__(self, marginals: Marginals, *, centre: bool) -> None:
        self.marginals, self.centre, self.weight = marginals, centre, marginals.weight
        _, means, squares, p, _ = marginals.about(centre=centre)
        self.means, self.target_means = means[:p], means[p:]
        self.squares, self.target_squares = squares[:p], squares[p:]

    def intercepts(self, coef: Floats, columns: Indices | None = None) -> Floats:
        """Return the intercept for each row of coefficients. Rows take the targets in turn."""
        means = self.means if columns is None else self.means[columns]
        fitted: Floats = np.einsum("kj,j->k", coef, means)
        return np.ravel(self.target_means - fitted.reshape(-1, len(self.target_means)))
