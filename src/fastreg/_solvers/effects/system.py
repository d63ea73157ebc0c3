"""The normal equations of some factors alone: A = D'WD + ridge, for their indicators D."""

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.pairs import Pairs
from fastreg._runtime.backend import kernels
from fastreg._solvers.effects.reduced import ReducedSystem

_NEGLIGIBLE = 1e-12  # a ridge under this share of every level's weight only picks among equal fits
_PROBES, _MOST_PROBES = 8, 512
_NULL = 1e-4  # what a null vector keeps of a probe, at the least


class _Components(NamedTuple):
    """Those that a factor forms with an earlier one, each named by the later one's first slot."""

    earlier: int
    ours: Array  # the component of each slot of the earlier factor, or -1
    theirs: Array  # and of the later
    is_root: Mask  # which names give a null vector, and then False for the name -1


def _independent(
    one: _Components, two: _Components, usable: Mask
) -> tuple[list[_Components], Indices]:
    """Return the null vectors that are independent on the later factor, and a slot for each.

    Each slot is an edge between its two components; those without a vector are all the node 0.
    The vectors are then columns of an incidence matrix. They are independent on the edges of a
    spanning forest, once each tree's first node is left out.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

    slots, n = np.flatnonzero(usable), len(one.is_root)
    starts, ends = (
        np.where(own.is_root[own.theirs[slots]], own.theirs[slots] + offset, 0).astype(np.int32)
        for own, offset in ((one, 1), (two, 1 + n))
    )
    at = np.unique(starts.astype(np.int64) * (2 * n + 1) + ends, return_index=True)[1]
    at = at[starts[at] != ends[at]]
    graph = csr_array((slots[at] + 1.0, (starts[at], ends[at])), shape=(2 * n + 1, 2 * n + 1))
    is_kept = np.ones(2 * n + 1, dtype=bool)
    is_kept[np.unique(connected_components(graph, False)[1], return_index=True)[1]] = False
    chosen = [one._replace(is_root=is_kept[1 : n + 1]), two._replace(is_root=is_kept[n + 1 :])]
    return chosen, minimum_spanning_tree(graph).data.astype(np.intp) - 1


class EffectsSystem:
    """Vectors have a row for each slot of each factor, the largest factor first.

    Slots that others can stand in for are held at zero. The pairs of levels form a graph, in
    whose every component one factor can trade a constant with another; that gives the rank of two
    factors. Three or more can have further dependence, as age, period and cohort do, which shows
    when solving for a random vector does not give it back.
    """

    def __init__(
        self,
        blocks: BlockProducts,
        factors: Sequence[int],
        ridge: Floats | None,
        n_jobs: int | None,
        *,
        with_references: bool = False,
        like: EffectsSystem | None = None,
    ) -> None:
        """A system `like` this one, of the same rows under other weights, lends its null space."""
        self.blocks = blocks
        self.factors = sorted(factors, key=lambda f: -blocks.factors[f].n_slots)
        self.n_jobs = n_jobs
        levels = [blocks.factors[f] for f in self.factors]
        edges = list(accumulate((one.n_slots for one in levels), initial=0))
        self.slots = [slice(*pair) for pair in pairwise(edges)]
        self.spans, self.size = [one.span for one in levels], edges[-1]
        weights = np.concatenate([one.weights[0] for one in levels])
        self.ridge = None if ridge is None else self.by_slot(ridge[:, None])[:, 0]
        self.usable = weights > 0
        self.usable[edges[:-1]] &= with_references
        if self.ridge is not None and (self.ridge <= _NEGLIGIBLE * weights)[self.usable].all():
            self.ridge = None
        self.diagonal = weights if self.ridge is None else weights + self.ridge
        self.first, self.rest = self.slots[0], slice(edges[1], None)
        self.gains = np.divide(1, self.diagonal, out=np.zeros(self.size), where=self.usable)[
            self.first
        ]
        self.free = self.usable.copy()
        self.components = list[
            tuple[Indices, Indices, Floats]
        ]()  # null vectors: slot, number, sign
        self.extra = np.zeros((self.size, 0))  # further ones, as columns
        self.has_exact_rank, self.reduced = True, None
        self._outline = blocks.n_rows, blocks.n_values, self.ridge is None
        if like and like._outline == self._outline and np.array_equal(like.usable, self.usable):
            self.free, self.components, self.extra = like.free, like.components, like.extra
            self.has_exact_rank, self.reduced = (
                like.has_exact_rank,
                like.reduced and self._reduce(like.reduced),
            )
        elif len(levels) > 1:
            self._pin_components(weights)
            self.reduced = self._reduce(None)
            if len(levels) > 2:
                self._pin_the_rest()

    @property
    def rank(self) -> int:
        """The number of slots that are solved for."""
        return int(np.count_nonzero(self.free))

    def by_slot(self, by_feature: Floats) -> Floats:
        """Return the rows of some features' values that belong to the slots."""
        out = np.zeros((self.size, by_feature.shape[1]))
        for slots, span in zip(self.slots, self.spans, strict=True):
            out[slots][1:] = by_feature[span.features]
        return out

    def put(self, by_slot: Array, by_feature: Array) -> None:
        """Do the reverse."""
        for slots, span in zip(self.slots, self.spans, strict=True):
            by_feature[span.features] = by_slot[slots][1:]

    def feature_slots(self) -> Indices:
        """Return the slot of each feature and then of the intercept; -1 for all but the levels."""
        slots = np.full(self.blocks.n_features + 1, -1)
        self.put(np.arange(self.size), slots)
        return slots

    def in_reduced(self, slots: Sequence[Array]) -> list[Array]:
        """Return the slots of each factor but the first, numbered as the reduced system's are."""
        each = zip(slots[1:], self.slots[1:], strict=True)
        return [own + np.int32(at.start - self.first.stop) for own, at in each]

    def _pin_components(self, weights: Floats) -> None:
        """Hold a slot of each later factor in each component that it forms with an earlier one."""
        is_anchored = ~self.usable & (weights > 0)  # a component with such a slot has no freedom
        if self.ridge is not None:
            is_anchored |= self.ridge > 0
        n_found = 0
        for b in range(1, len(self.factors)):
            options = []
            for a in range(b):
                if is_anchored[self.slots[b]].all():
                    break
                pairs = self.blocks.between(self.factors[a], self.factors[b])
                ours, theirs = kernels.connect(pairs.arrays, pairs.n_columns)
                is_root = np.append(
                    self.usable[self.slots[b]] & (theirs == np.arange(len(theirs))), False
                )
                is_root[ours[is_anchored[self.slots[a]]]] = False
                is_root[theirs[is_anchored[self.slots[b]]]] = False
                options.append(_Components(a, ours, theirs, is_root))
            if not options:
                continue
            best, *others = sorted(options, key=lambda option: -option.is_root.sum())
            chosen, pinned = [best], np.flatnonzero(best.is_root)
            if others and others[0].is_root.sum() > 1:
                chosen, pinned = _independent(best, others[0], self.usable[self.slots[b]])
            for a, ours, theirs, is_root in chosen:
                numbers = np.cumsum(is_root) - 1 + n_found
                for own, labels, sign in (self.slots[a], ours, 1.0), (self.slots[b], theirs, -1.0):
                    at = np.flatnonzero(is_root[labels])
                    self.components.append(
                        (own.start + at, numbers[labels[at]], np.full(len(at), sign))
                    )
                n_found += int(is_root.sum())
            self.free[self.slots[b]][pinned] = False

    def _reduce(self, like: ReducedSystem | None) -> ReducedSystem:
        n_first, n_rest = self.first.stop, self.size - self.first.stop
        starts, nothing = [own.start - n_first for own in self.slots], np.zeros(0, dtype=np.int32)
        coupling, among = list[Any](), [(nothing, nothing, np.zeros((1, 0)))]
        for a, b in combinations(range(len(self.factors)), 2) if len(starts) > 2 else ():
            rows, columns, weights = self.blocks.between(self.factors[a], self.factors[b]).entries()
            entries = rows + max(starts[a], 0), columns + starts[b], weights[:1]
            (among if a else coupling).append(entries)
        return ReducedSystem(
            self.gains,
            Pairs.joined(coupling, (n_first, n_rest))
            if coupling
            else self.blocks.between(*self.factors),
            self.diagonal[self.rest],
            Pairs.joined(among, (n_rest, n_rest)),
            self.free[self.rest].copy(),
            np.repeat(np.arange(len(starts) - 1), np.diff([*starts[1:], n_rest])),
            self.n_jobs,
            like,
        )

    def _pin_the_rest(self) -> None:
        """Find the other null vectors, as v - C^-1 C v for random v, and hold a slot for each."""
        assert self.reduced is not None
        random, n_probes, was_free = np.random.default_rng(0), _PROBES, self.free.copy()
        while True:
            lost = random.normal(size=(self.reduced.size, n_probes)) * self.reduced.free[:, None]
            for _ in range(3):
                lost -= self.reduced.solve(self.reduced.times(lost))
                if np.abs(lost).max() <= _NULL:
                    return
            from scipy.linalg import qr

            upper, order = qr(lost.T, mode="r", pivoting=True)
            pinned = order[: np.count_nonzero(np.abs(upper.diagonal()) > _NULL)]
            self.reduced = self.reduced.without(pinned)
            self.free[self.rest] = self.reduced.free
            if len(pinned) < n_probes:
                break
            if (n_probes := 2 * n_probes) > _MOST_PROBES:
                self.has_exact_rank = False
                break
        pinned = np.flatnonzero(was_free & ~self.free)
        self.extra = np.zeros((self.size, len(pinned)))
        self.extra[pinned, np.arange(len(pinned))] = 1
        for _ in range(3):
            self.extra += self.solve(
                self.residuals(np.zeros((2, *self.extra.shape)), self.extra)[0]
            )
        self.extra[np.abs(self.extra) < _NEGLIGIBLE] = 0

    @property
    def n_components(self) -> int:
        """The number of null vectors that the components give."""
        return 1 + max(
            (int(numbers.max(initial=-1)) for _, numbers, _ in self.components), default=-1
        )

    def null_components(self) -> Any:
        """Return the components' null vectors as sparse columns, or None if there are none."""
        if not self.n_components:
            return None
        from scipy.sparse import csc_array

        slots, numbers, signs = map(np.concatenate, zip(*self.components, strict=True))
        return csc_array((signs, (slots, numbers)), shape=(self.size, self.n_components))

    def null_space(self) -> Floats:
        """Return all the null vectors as dense columns."""
        vectors = np.zeros((self.size, self.n_components))
        for slots, numbers, signs in self.components:
            vectors[slots, numbers] = signs
        return np.hstack([vectors, self.extra])

    def residuals(self, sums: Floats, x: Floats) -> Floats:
        """Return sums - A x in double-double."""
        out = sums.copy()
        if self.ridge is not None:
            Pairs.one_per_row(np.arange(self.size), self.ridge[None], self.size).add_product(
                out, x[None], -1
            )
        self.blocks.subtract_fitted(
            [out[:, own] for own in self.slots],
            [x[None, own] for own in self.slots],
            self.factors,
            self.n_jobs,
        )
        return out

    def solve(self, b: Floats) -> Floats:
        """Return A^-1 b to about eight digits or more, for each column of b."""
        x = np.empty(b.shape)
        np.multiply(b[self.first], self.gains[:, None], out=x[self.first])
        if self.reduced is not None:
            coupling = self.reduced.coupling
            rest = b[None, self.rest].copy()
            first = b[None, self.first].copy()
            coupling.add_product(rest, x[None, self.first], -1, True, self.n_jobs)
            x[self.rest] = self.reduced.solve(rest[0])
            coupling.add_product(first, x[None, self.rest], -1, False, self.n_jobs)
            np.multiply(first[0], self.gains[:, None], out=x[self.first])
        return x

    def refined_solve(self, b: Floats) -> Floats:
        """Return A^-1 b to rounding."""
        x = self.solve(b)
        return x + self.solve(self.residuals(np.array([b, np.zeros_like(b)]), x)[0])
