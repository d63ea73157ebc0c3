"""Means and centred cross-products: selecting, recombining, merging and factoring them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._moments.marginals import Marginals
from fastreg._runtime.backend import kernels
from fastreg._terms.powers import Steps

# Float64 moments are accepted while they leave about twelve digits of the coefficients...
CONDITION_LIMIT = 1e3
# ...and nine of the residual sum of squares, which is a difference of much larger sums.
CANCELLATION_LIMIT = 1e7

MANY_FEATURES = 128  # from which a factor in float64 is worth trying before one in double-double
DOUBLE_DOUBLE_NOISE = 2.0**-90  # relative rounding error of double-double sums


class CrossProducts(NamedTuple):
    """The weight, means and centred cross-products of the features and then the targets.

    The first axis of each array holds high and low parts. `scatter` has low parts only where
    it is as accurate as any fit to it needs. It has a row for each feature and target, and a
    column for each feature. A last column has each target's own squares, and each feature's
    product with the first target. So it is symmetric for one target, and never holds Y'Y.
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
    def n_values(self) -> int:
        """About how many numbers it holds."""
        return self.scatter.size

    @property
    def means(self) -> Floats:
        """The mean of each column."""
        return self.mean[0, :-1]

    @property
    def spreads(self) -> Floats:
        """The centred sum of squares of each column."""
        scatter = self.scatter[0]
        squares: Floats = scatter.diagonal()
        return (
            squares
            if len(squares) == len(scatter)
            else np.append(squares, scatter[len(squares) :, -1])
        )

    @property
    def marginals(self) -> Marginals:
        """The means and the diagonal alone."""
        return Marginals(self.weight, self.means, self.spreads, self.n_features, self.resolution)

    def about(self, *, centre: bool) -> CrossProducts:
        """Return the moments about the means, or about zero for a fit with no intercept."""
        if centre:
            return self
        mean, scatter = kernels.uncentre(self.mean, self.scatter)
        return CrossProducts(mean, scatter, *self[2:])

    def widened(self) -> CrossProducts:
        """Return the moments with low parts, so that merging them rounds nothing more."""
        if self.precise:
            return self
        return self._replace(scatter=np.concatenate([self.scatter, np.zeros_like(self.scatter)]))

    def narrowed(self) -> CrossProducts:
        """Return the moments without low parts, if factoring those would be slow."""
        is_large = self.precise and self.n_features >= MANY_FEATURES
        return self._replace(scatter=self.scatter[:1]) if is_large else self

    def select(self, features: Indices, targets: Sequence[int] | None = None) -> CrossProducts:
        """Return the moments of some columns."""
        p, resolution = self.n_features, self.resolution
        chosen = np.arange(self.n_targets) if targets is None else np.array(targets, dtype=np.intp)
        rows = np.concatenate([features, p + chosen])
        scatter = self.scatter.take(rows, axis=1).take(
            np.append(features, [p][: len(chosen)]).astype(np.intp), axis=2
        )
        if len(chosen):
            scatter[:, : len(features), -1] = scatter[:, len(features), :-1]
        return self._replace(
            mean=self.mean.take(np.append(rows, -1), axis=1),
            scatter=scatter,
            n_features=len(features),
            resolution=resolution[features] if isinstance(resolution, np.ndarray) else resolution,
        )

    def recombine(self, sources: Indices, steps: Steps, kept: Indices) -> CrossProducts:
        """Return the moments of linear combinations of the features.

        Working columns start as the features in `sources`, or as zeros where that is -1, and
        a column of ones follows them. After the `steps`, the `kept` ones are the features.
        """
        if not len(steps[0]):
            return self._with_zero().select(np.where(sources < 0, self.n_features, sources)[kept])
        p, k, n, planes = self.n_features, self.n_targets, len(kept), len(self.scatter)
        order = np.append(np.where(sources < 0, p, sources), p)
        # Each feature's row: its products with the features, a zero, the targets, and its mean.
        matrix = np.zeros((2, p + 1, p + k + 2))
        matrix[:planes, :p, :p] = self.scatter[:, :p, :p]
        matrix[:planes, :p, p + 1 : -1] = self.scatter[:, p:, :p].swapaxes(1, 2)
        matrix[:, :p, -1] = self.mean[:, :p]
        matrix = matrix.take(order, axis=1)
        matrix[0, -1, -1] = 1
        norms = np.sqrt(np.append(self.spreads[:p], 0)[order])
        sizes = np.column_stack([norms, np.abs(matrix[0, :, -1])])[None]
        kernels.add_rows(sizes, *steps[:2], np.abs(steps[2]))
        kernels.add_rows(matrix, *steps)
        matrix = matrix.take(kept, axis=1)
        mean = np.hstack([matrix[:, :, -1], self.mean[:, p:]])
        square = np.ascontiguousarray(matrix.take(order, axis=2).swapaxes(1, 2))
        kernels.add_rows(square, *steps)
        scatter = np.zeros((planes, n + k, n + (k > 0)))
        scatter[:, :n, :n], scatter[:, n:, n:] = square[:planes, kept], self.scatter[:, p:, p:]
        scatter[:, n:, :n] = matrix[:planes, :, p + 1 : -1].swapaxes(1, 2)
        scatter[:, :n, n:] = matrix[:planes, :, p + 1 : p + 1 + (k > 0)]
        # What cancels to rounding noise was meant to be constant, or zero.
        noise = DOUBLE_DOUBLE_NOISE * sizes[0, kept].T ** 2
        constant = np.flatnonzero(scatter[0].diagonal()[:n] <= noise[0])
        scatter[:, constant], scatter[:, :, constant] = 0, 0
        mean[:, constant] *= mean[0, constant] ** 2 > noise[1, constant]
        resolution = self.resolution
        if isinstance(resolution, np.ndarray):
            resolution = np.append(resolution, np.finfo(np.float64).eps)[sources[kept]]
        return self._replace(
            mean=np.ascontiguousarray(mean),
            scatter=scatter,
            n_features=len(kept),
            resolution=resolution,
        )

    def _with_zero(self) -> CrossProducts:
        """Return the moments with one more feature, which is zero."""
        p, resolution = self.n_features, self.resolution
        return self._replace(
            mean=np.insert(self.mean, p, 0, axis=1),
            scatter=np.insert(np.insert(self.scatter, p, 0, axis=1), p, 0, axis=2),
            n_features=p + 1,
            resolution=np.append(resolution, np.finfo(np.float64).eps)
            if np.ndim(resolution)
            else resolution,
        )

    def with_targets(self, targets: Sequence[int]) -> CrossProducts:
        """Return the moments with some of the targets."""
        return self.select(np.arange(self.n_features), targets)

    def dense(self) -> CrossProducts:
        """Return the moments as one matrix, which these are."""
        return self

    def for_target(self, k: int) -> CrossProducts:
        """Return the moments with one of the targets."""
        return self if self.n_targets == 1 else self.with_targets([k])


def _unpickle(mean: Floats, scatter: Floats, *rest: Any) -> CrossProducts:
    """Copy the arrays, which a pickle's buffers may leave unaligned."""
    return CrossProducts(np.array(mean), np.array(scatter), *rest)


def merge(parts: Sequence[CrossProducts]) -> CrossProducts:
    """Return the moments of all the parts' rows."""
    mean, scatter = kernels.merge([part[:2] for part in parts])
    resolution = parts[0].resolution
    for part in parts:
        if part.resolution is not resolution:
            resolution = np.maximum(resolution, part.resolution)
    return CrossProducts(
        mean,
        scatter if all(part.precise for part in parts) else scatter[:1].copy(),
        parts[0].n_features,
        sum(part.n_rows for part in parts),
        resolution,
        sum(part.log_weights for part in parts),
    )


def factorise(products: CrossProducts, ridge: float | Floats = 0.0) -> kernels.Factor:
    """Return the pivoted Cholesky factor of the features' scatter plus a ridge."""
    return kernels.Factor(
        products.mean, products.scatter, products.n_features, ridge, products.resolution
    )


def factor_of(matrix: Floats, diagonal: float | Floats) -> kernels.Factor:
    """Return the pivoted Cholesky factor of a float64 matrix plus a diagonal."""
    n, summed = len(matrix), matrix.copy()
    summed.flat[:: n + 1] += diagonal
    return kernels.Factor(np.zeros((2, n + 1)), summed[None], n, 0.0, np.finfo(np.float64).eps)


class LeastSquares(NamedTuple):
    """Cross-products about a fit's origin, their factor, and its `regress` of every target."""

    products: CrossProducts
    factor: kernels.Factor
    fit: Floats

    @classmethod
    def of(cls, products: CrossProducts, ridge: float | Floats = 0.0) -> LeastSquares:
        """Factor some cross-products."""
        factor = factorise(products, ridge)
        return cls(products, factor, factor.regress(products.n_features, products.scatter.shape[1]))

    def is_coarse(self, margin: float = 1) -> bool:
        """Whether the fit magnifies the rounding of float64 products too far."""
        products, factor, fit = self
        if products.precise or factor.condition() > margin * CONDITION_LIMIT:
            return not products.precise
        totals = products.scatter[0, products.n_features :, -1]
        return bool((totals > CANCELLATION_LIMIT * fit[0, :, -1]).any())


def join_targets(parts: Sequence[CrossProducts]) -> CrossProducts:
    """Return the products of the same features and rows with all the parts' targets."""
    first, p = parts[0], parts[0].n_features
    means = [first.mean[:, :p], *(part.mean[:, p:-1] for part in parts), first.mean[:, -1:]]
    rows = [first.scatter[:, :p], *(part.scatter[:, p:] for part in parts)]
    return first._replace(mean=np.hstack(means), scatter=np.concatenate(rows, axis=1))


def add_precisely(parts: Floats, values: Floats) -> Floats:
    """Return the high and low parts of a vector plus some values, in double-double."""
    rows = np.zeros((2, 2, len(values)))
    rows[:, 0], rows[0, 1] = parts, values
    kernels.add_rows(rows, np.zeros(1, np.intp), np.ones(1, np.intp), np.ones(1))
    return rows[:, 0]
