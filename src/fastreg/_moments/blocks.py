"""Cross-products in blocks, whose size is linear in the levels and in the pairs that occur.

A factor's own block of X'X is diagonal, and its block with another factor is sparse. Each factor
has a slot for every feature, after slot 0 for the rows that have none, as at a reference level.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Floats, Indices
from fastreg._moments.marginals import Marginals
from fastreg._moments.pairs import Pairs
from fastreg._moments.products import DOUBLE_DOUBLE_NOISE, CrossProducts
from fastreg._runtime.backend import kernels

LARGE_FACTOR = 256  # features, past which blocks are quicker to merge and to invert
_NOISE = 1e-13  # of a weight that is recovered from centred products, relative to its terms


class Span(NamedTuple):
    """Where a factor's features are."""

    features: slice
    is_absorbed: bool = False

    @property
    def size(self) -> int:
        """The number of features."""
        return int(self.features.stop - self.features.start)


def wants_blocks(spans: Sequence[Span]) -> bool:
    """Whether some factor is absorbed, or too large for one dense matrix to be quick."""
    return any(span.is_absorbed or span.size > LARGE_FACTOR for span in spans)


class LevelSums(NamedTuple):
    """One factor's sums of weight * [1, numeric features, targets], by slot."""

    span: Span
    sums: Floats  # high and low parts, each with contiguous rows
    shares: Floats | None = None  # if given, a last slot holds rows whose indicators are these

    @property
    def n_slots(self) -> int:
        """The number of slots."""
        return int(self.sums.shape[1])

    @property
    def weights(self) -> Floats:
        """The high and low parts of each slot's weight."""
        return self.sums[:, :, 0]

    def about(self, origin: Floats, n_jobs: int | None = 1) -> Floats:
        """Return a copy of the sums, with the features and targets less an origin's parts."""
        sums, row = self.sums.copy(), np.hstack([np.zeros((len(origin), 1)), origin])[:, None]
        Pairs.one_per_row(np.zeros(self.n_slots, np.int32), self.weights, 1).add_product(
            sums, row, -1, n_jobs=n_jobs
        )
        return sums


@dataclass(eq=False)
class BlockProducts:
    """The cross-products of numeric features and targets, and of factors' levels with them all."""

    numeric: CrossProducts  # in double-double
    positions: Indices  # of its features among all
    factors: tuple[LevelSums, ...]
    pairs: dict[tuple[int, int], Pairs]  # for each two factors, by the rows of the larger
    derived: dict[Any, Any] = field(default_factory=dict, init=False)  # kept for reuse

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"derived": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copy the arrays, which a pickle may leave unaligned or in another order."""
        vars(self).update(state)
        self.factors = tuple(
            one._replace(sums=np.array(one.sums, order="C")) for one in self.factors
        )
        self.pairs = {
            key: Pairs._make([*map(np.array, one.arrays), one.n_columns])
            for key, one in self.pairs.items()
        }

    @property
    def spans(self) -> list[Span]:
        """Where each factor is."""
        return [factor.span for factor in self.factors]

    @property
    def n_features(self) -> int:
        """The number of features, levels and all."""
        return len(self.positions) + sum(span.size for span in self.spans)

    @property
    def n_targets(self) -> int:
        """The number of targets."""
        return self.numeric.n_targets

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        return self.numeric.n_rows

    @property
    def weight(self) -> float:
        """The total weight."""
        return self.numeric.weight

    @property
    def n_values(self) -> int:
        """About how many numbers it holds."""
        sparse = sum(len(pairs.indices) for pairs in self.pairs.values())
        return sparse + sum(factor.sums.size for factor in self.factors) + self.numeric.n_values

    @property
    def marginals(self) -> Marginals:
        """Each column's mean and spread."""
        p, numeric, weight = self.n_features, self.numeric, self.weight
        table, resolution = np.empty((2, p + self.n_targets)), np.full(p, np.finfo(np.float64).eps)
        table[:, np.append(self.positions, p + np.arange(self.n_targets))] = numeric.marginals[1:3]
        resolution[self.positions] = numeric.resolution
        for factor in self.factors:
            held = factor.weights[0, 1 : 1 + factor.span.size]
            table[:, factor.span.features] = held / weight, held * (1 - held / weight).clip(0)
        return Marginals(weight, table[0], table[1], p, resolution)

    def between(self, f: int, g: int) -> Pairs:
        """Return the weights that two factors' slots share, by those of the first."""
        return self.pairs[f, g] if (f, g) in self.pairs else self.pairs[g, f].transposed()

    def with_targets(self, targets: Sequence[int]) -> BlockProducts:
        """Return the products with some of the targets."""
        q = len(self.positions)
        columns = [*range(1 + q), *(1 + q + t for t in targets)]
        factors = tuple(one._replace(sums=one.sums.take(columns, axis=2)) for one in self.factors)
        return replace(self, numeric=self.numeric.select(np.arange(q), targets), factors=factors)

    def with_numeric(self, features: Indices) -> BlockProducts:
        """Return the products with some of the numeric features, in their old places."""
        columns: Indices = np.r_[
            0, 1 + features, 1 + len(self.positions) + np.arange(self.n_targets)
        ]
        factors = tuple(one._replace(sums=one.sums.take(columns, axis=2)) for one in self.factors)
        return BlockProducts(
            self.numeric.select(features), self.positions[features], factors, self.pairs
        )

    def for_target(self, k: int) -> BlockProducts:
        """Return the products with one of the targets."""
        return self if self.n_targets == 1 else self.with_targets([k])

    def dense(self) -> CrossProducts:
        """Return the same as one matrix."""
        return self.keeping(range(len(self.factors))).numeric

    def keeping(self, kept: Collection[int]) -> BlockProducts:
        """Return the products with some factors' indicators among the numeric features."""
        if not kept:
            return self
        others = [f for f in range(len(self.factors)) if f not in kept]
        features = [np.arange(self.n_features)[self.spans[f].features] for f in kept]
        positions, q = np.concatenate([self.positions, *features]), len(self.positions)
        check_memory(
            10 * len(positions) * (len(positions) + sum(self.factors[f].n_slots for f in others)),
            f"The cross-products of {len(positions):,} columns",
            "Use fewer columns, or least squares or ridge.",
        )
        order = np.argsort(positions)
        columns = np.concatenate([[0], 1 + order, 1 + len(order) + np.arange(self.n_targets)])
        factors = []
        for f in others:
            sums, counts = self.factors[f].sums, [self._shared(g, f).swapaxes(1, 2) for g in kept]
            joined = np.concatenate([sums[:, :, : 1 + q], *counts, sums[:, :, 1 + q :]], axis=2)
            factors.append(self.factors[f]._replace(sums=joined.take(columns, axis=2)))
        numeric = self._with_indicators(kept).select(order)
        return BlockProducts(numeric, positions[order], tuple(factors), self.only(others).pairs)

    def only(self, chosen: Sequence[int]) -> BlockProducts:
        """Return the products with only some factors, in that order and in their old places."""
        pairs = {
            (chosen.index(f), chosen.index(g)): one
            for (f, g), one in self.pairs.items()
            if f in chosen and g in chosen
        }
        return replace(self, factors=tuple(self.factors[f] for f in chosen), pairs=pairs)

    def _of_features(self, f: int, by_slot: Floats) -> Floats:
        """Turn sums by a factor's slots (the second axis) into sums by its features."""
        factor = self.factors[f]
        sums = by_slot[:, 1 : 1 + factor.span.size].copy()
        if factor.shares is not None:
            unseen = Pairs.one_per_row(np.zeros(len(factor.shares)), factor.shares[None], 1)
            unseen.add_product(sums, by_slot[:, -1:].copy())
        return sums

    def _shared(self, f: int, g: int) -> Floats:
        """Return the raw products of one factor's features (rows) with another's slots."""
        if f != g:
            return self._of_features(f, self.between(f, g).dense())
        weights = self.factors[f].weights
        return self._of_features(f, weights[:, :, None] * np.eye(weights.shape[1]))

    def _with_indicators(self, kept: Collection[int]) -> CrossProducts:
        """Return the numeric products with some factors' indicators after its features."""
        numeric, q, k = self.numeric, len(self.positions), self.n_targets
        origin = numeric.mean[:, :-1]
        sums = np.concatenate(
            [self._of_features(f, self.factors[f].about(origin)) for f in kept], 1
        )
        raw = [
            np.concatenate(
                [self._of_features(f, self._shared(g, f).swapaxes(1, 2)) for g in kept], 2
            )
            for f in kept
        ]
        square, totals = np.concatenate(raw, axis=1), np.ascontiguousarray(sums[:, None, :, 0])
        means = (DoubleDouble(*totals) / DoubleDouble(*numeric.mean[:, -1])).planes()
        kernels.subtract_products(square, totals, means)
        n = q + sums.shape[1]
        scatter, old = np.zeros((2, n + k, n + (k > 0))), np.r_[:q, n : n + k]
        scatter[:, old[:, None], old[: q + 1]] = numeric.scatter
        scatter[:, q:n, q:n] = square
        scatter[:, q:n, old[: q + 1]] = sums[:, :, 1 : q + 2]
        scatter[:, old, q:n] = sums[:, :, 1:].swapaxes(1, 2)
        constant = q + np.flatnonzero(square[0].diagonal() <= DOUBLE_DOUBLE_NOISE * totals[0, 0])
        scatter[:, constant], scatter[:, :, constant] = 0, 0
        resolution = np.full(n, np.finfo(np.float64).eps)
        resolution[:q] = numeric.resolution
        mean = np.concatenate([numeric.mean[:, :q], means[:, 0], numeric.mean[:, q:]], axis=1)
        return numeric._replace(mean=mean, scatter=scatter, n_features=n, resolution=resolution)

    def subtract_fitted(
        self,
        out: Sequence[Floats],
        effects: Sequence[Floats],
        factors: Sequence[int],
        n_jobs: int | None = 1,
    ) -> None:
        """Subtract D'WD @ effects, for some factors' indicators D. Each has an array of both."""
        for f, own, z in zip(factors, out, effects, strict=True):
            n = self.factors[f].n_slots
            Pairs.one_per_row(np.arange(n), self.factors[f].weights, n).add_product(
                own, z, -1, False, n_jobs
            )
        for (f, g), pairs in self.pairs.items():
            if f in factors and g in factors:
                a, b = factors.index(f), factors.index(g)
                pairs.add_product(out[a], effects[b], -1, False, n_jobs)
                pairs.add_product(out[b], effects[a], -1, True, n_jobs)

    def without_levels(self, coef: Floats, target: int) -> CrossProducts:
        """Return the products of the numeric features with a target less its levels' effects."""
        one, q = self.for_target(target), len(self.positions)
        numeric, effects = one.numeric, []
        sums = [factor.about(numeric.mean[:, :-1]) for factor in one.factors]
        for factor, own in zip(one.factors, sums, strict=True):
            effects.append(np.zeros((1, *own.shape[1:])))
            levels = coef[factor.span.features]
            effects[-1][0, 1 : 1 + len(levels), -1] = levels
            if factor.shares is not None:
                effects[-1][0, -1, -1] = kernels.inner(factor.shares, levels)
        left = [own.copy() for own in sums]
        one.subtract_fitted(left, effects, range(len(effects)))
        # With U = [1, X, y] about the means: (U - DZ)'W(U - DZ) = U'WU - T'Z - Z'(T - D'WD Z).
        scatter = np.pad(numeric.scatter, ((0, 0), (1, 0), (1, 0)))
        for own, z, rest in zip(sums, effects, left, strict=True):
            kernels.subtract_products(scatter, own, z)
            kernels.subtract_products(scatter, z, rest)
        shift = (DoubleDouble(*scatter[:, :1, 1:]) / DoubleDouble(*numeric.mean[:, -1])).planes()
        centred, mean = scatter[:, 1:, 1:].copy(), numeric.mean.copy()
        kernels.subtract_products(centred, scatter[:, :1, 1:], shift)
        mean[:, q] = (DoubleDouble(*mean[:, q]) + DoubleDouble(*shift[:, 0, q])).planes()
        return numeric._replace(mean=mean, scatter=centred)

    @classmethod
    def of(cls, products: CrossProducts, spans: Sequence[Span]) -> BlockProducts:
        """Cut one matrix into blocks. No row may have two features of one factor."""
        p, raw = products.n_features, products.widened().about(centre=False).scatter
        positions = np.delete(np.arange(p), [j for span in spans for j in range(p)[span.features]])
        weight, means = DoubleDouble(*products.mean[:, -1:]), DoubleDouble(*products.mean[:, :-1])
        totals, columns = (means * weight).planes(), np.r_[positions, p : len(raw[0])]
        whole, factors = np.hstack([weight.planes(), totals[:, columns]]), []
        for span in spans:
            own = [totals[:, span.features, None], raw[:, columns, span.features].swapaxes(1, 2)]
            sums = _with_remainder(np.concatenate(own, axis=2), whole)
            sums[:, sums[0, :, 0] <= _NOISE * products.weight * (np.arange(span.size + 1) == 0)] = 0
            factors.append(LevelSums(span, sums))
        pairs = {}
        for f, g in pair_keys([factor.n_slots for factor in factors]):
            ours, theirs = factors[f].weights, factors[g].weights
            shared = _with_remainder(raw[:, spans[f].features, spans[g].features], theirs[:, 1:])
            shared = _with_remainder(shared.swapaxes(1, 2), ours).swapaxes(1, 2)
            sizes = np.sqrt(
                np.outer(*(np.append(products.weight, x[0, 1:]) for x in (ours, theirs)))
            )
            rows, others = np.nonzero(shared[0] > _NOISE * sizes)
            pairs[f, g] = Pairs.of(rows, others, shared[:, rows, others], shared.shape[1:])
        return cls(products.select(positions).widened(), positions, tuple(factors), pairs)


def _with_remainder(rows: Floats, totals: Floats) -> Floats:
    """Return rows of high and low parts, after a first one that makes them add up to `totals`."""
    first = (
        DoubleDouble(*totals) - DoubleDouble(*rows).sum()
        if rows.shape[1]
        else DoubleDouble(*totals)
    )
    return np.ascontiguousarray(np.concatenate([first.planes()[:, None], rows], axis=1))


def pair_keys(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Return each two factors, the one with more slots first."""
    return list(combinations(sorted(range(len(sizes)), key=lambda f: -sizes[f]), 2))
