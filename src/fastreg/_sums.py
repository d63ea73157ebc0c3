"""Moments as a record: selecting, recombining, merging and factoring them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg._backend import kernels
from fastreg._data.powers import Steps
from fastreg._typing import Floats, Indices

# Float64 moments are accepted while they leave about twelve digits of the coefficients...
CONDITION_LIMIT = 1e3
# ...and nine of the residual sum of squares, which is a difference of much larger sums.
CANCELLATION_LIMIT = 1e7

WIDE_NOISE = 2.0**-90  # relative rounding error of double-double sums


class Sums(NamedTuple):
    """The weight, means and centred cross-products of the features and then the targets.

    The first axis of each array holds high and low parts. `scatter` has low parts only where
    it is as accurate as any fit to it needs.
    """

    mean: Floats  # the total weight comes last
    scatter: Floats
    n_features: int
    n_rows: int  # of positive weight
    resolution: float | Floats
    log_weights: float = 0.0  # their sum, for the likelihood

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, tuple(self)

    @property
    def precise(self) -> bool:
        """Whether measuring again could not improve a fit."""
        return len(self.scatter) == 2

    @property
    def weight(self) -> float:
        """The total weight."""
        return float(self.mean[0, -1])

    @property
    def n_targets(self) -> int:
        """The number of targets."""
        return self.scatter.shape[1] - self.n_features  # type: ignore[no-any-return]

    @property
    def means(self) -> Floats:
        """The mean of each column."""
        return self.mean[0, :-1]

    @property
    def spreads(self) -> Floats:
        """The centred sum of squares of each column."""
        return self.scatter[0].diagonal()  # type: ignore[no-any-return]

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each feature."""
        return np.sqrt(self.spreads[: self.n_features] / self.weight)

    def target_variance(self) -> float:
        """Return the weighted variance of the targets, averaged over them."""
        return float(self.spreads[self.n_features :].mean() / self.weight)

    def about(self, *, centre: bool) -> "Sums":
        """Return the moments about the means, or about zero for a fit with no intercept."""
        if centre:
            return self
        mean, scatter = kernels.uncentre(self.mean, self.scatter)
        return Sums(mean, scatter, *self[2:])

    def widened(self) -> "Sums":
        """Return the moments with low parts, so that merging them rounds nothing more."""
        if self.precise:
            return self
        return self._replace(scatter=np.concatenate([self.scatter, np.zeros_like(self.scatter)]))

    def select(self, features: Indices, targets: Sequence[int] | None = None) -> "Sums":
        """Return the moments of some columns."""
        chosen = range(self.n_targets) if targets is None else targets
        resolution = self.resolution
        kept = np.concatenate([features, self.n_features + np.array(chosen, dtype=np.intp)])
        return self._replace(
            mean=self.mean.take(np.append(kept, -1), axis=1),
            scatter=self.scatter.take(kept, axis=1).take(kept, axis=2),
            n_features=len(features),
            resolution=resolution[features] if isinstance(resolution, np.ndarray) else resolution,
        )

    def recombine(self, sources: Indices, steps: Steps, kept: Indices) -> "Sums":
        """Return the moments of linear combinations of the features.

        Working columns start as the features in `sources`, or as zeros where that is -1, and
        a column of ones follows them. After the `steps`, the `kept` ones are the features.
        """
        n, size = len(sources), self.scatter.shape[1]
        order = np.concatenate(
            [np.where(sources < 0, size, sources), [size], np.arange(self.n_features, size)]
        )
        matrix = np.zeros((2, size + 1, size + 2))  # the means ride along as a last column
        matrix[: len(self.scatter), :size, :size] = self.scatter
        matrix[:, :size, -1] = self.mean[:, :size]
        matrix = matrix.take(order, axis=1).take(np.append(order, size + 1), axis=2)
        matrix[0, n, -1] = 1
        sizes = np.column_stack([np.sqrt(matrix[0].diagonal()), np.abs(matrix[0, :, -1])])[None]
        kernels.add_rows(sizes, *steps[:2], np.abs(steps[2]))
        kernels.add_rows(matrix, *steps)
        rows = np.concatenate([kept, np.arange(n + 1, len(order))])
        mean = np.column_stack([matrix[:, rows, -1], self.mean[:, -1]])
        matrix = np.ascontiguousarray(matrix[:, rows, :-1].transpose(0, 2, 1))
        kernels.add_rows(matrix, *steps)
        scatter = matrix[: len(self.scatter)].take(rows, axis=1)
        # What cancels to rounding noise was meant to be constant, or zero.
        constant = scatter[0].diagonal() <= WIDE_NOISE * sizes[0, rows, 0] ** 2
        scatter[:, constant], scatter[:, :, constant] = 0, 0
        mean[:, :-1] *= ~constant | (mean[0, :-1] ** 2 > WIDE_NOISE * sizes[0, rows, 1] ** 2)
        resolution = self.resolution
        if isinstance(resolution, np.ndarray):
            resolution = np.append(resolution, np.finfo(np.float64).eps)[sources[kept]]
        return self._replace(
            mean=np.ascontiguousarray(mean),
            scatter=scatter,
            n_features=len(kept),
            resolution=resolution,
        )

    def for_target(self, k: int) -> "Sums":
        """Return the moments with one of the targets."""
        return self if self.n_targets == 1 else self.select(np.arange(self.n_features), [k])


def _unpickle(mean: Floats, scatter: Floats, *rest: Any) -> Sums:
    """Copy the arrays, which a pickle's buffers may leave unaligned."""
    return Sums(np.array(mean), np.array(scatter), *rest)


def merge(parts: Sequence[Sums]) -> Sums:
    """Return the moments of all the parts' rows."""
    mean, scatter = kernels.merge([part[:2] for part in parts])
    resolution = parts[0].resolution
    for part in parts:
        if part.resolution is not resolution:
            resolution = np.maximum(resolution, part.resolution)
    return Sums(
        mean,
        scatter if all(part.precise for part in parts) else scatter[:1].copy(),
        parts[0].n_features,
        sum(part.n_rows for part in parts),
        resolution,
        sum(part.log_weights for part in parts),
    )


def factorise(sums: Sums, ridge: float | Floats = 0.0) -> "kernels.Factor":
    """Return the pivoted Cholesky factor of the features' scatter plus a ridge."""
    return kernels.Factor(sums.mean, sums.scatter, sums.n_features, ridge, sums.resolution)


def too_coarse(sums: Sums, factor: "kernels.Factor", fit: Floats) -> bool:
    """Whether the moments behind a result of `factor.regress` should have been precise."""
    return not sums.precise and (
        factor.condition() > CONDITION_LIMIT
        or bool((sums.spreads[sums.n_features :] > CANCELLATION_LIMIT * fit[0, :, -1]).any())
    )
