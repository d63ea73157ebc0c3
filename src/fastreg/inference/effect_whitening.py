"""Whitening with many levels: z covers only what the eliminated factors leave of the features."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.blocks import LARGE_FACTOR
from fastreg._moments.columns import squared_norms
from fastreg._moments.level_sums import measure_blocks
from fastreg._moments.problem import Problem, Products
from fastreg._moments.products import CrossProducts
from fastreg._runtime.backend import kernels
from fastreg._solvers.effects.elimination import Elimination, eliminate, to_eliminate
from fastreg._solvers.effects.leverages import effect_leverages, slots_of
from fastreg._solvers.effects.reduced import MOST_INVERTED
from fastreg._solvers.plan import has_many_levels
from fastreg.inference.meat import MOST_PAIRED_LEVELS, Meat, wald
from fastreg.inference.whitening import Whitening

_ALIASED = 1e-7  # of the largest term in a sum that should cancel

APPROXIMATE_LEVERAGES = (
    "The leverages are approximate: beside the largest factor, the others have over "
    f"{MOST_INVERTED:,} levels, or are too weakly connected to invert."
)


class EffectWhitening(Whitening):
    """The inverse of X'WX is that of the factors' own block, plus loadings @ loadings'."""

    def __init__(self, elimination: Elimination, *, centre: bool) -> None:
        super().__init__(elimination.products, centre=False)
        self.elimination, self.system, self.centre = elimination, elimination.system, centre
        self.n_features, self.absorbs = elimination.n_features, elimination.absorbs
        self.n_parameters += self.system.rank
        # The one factor whose levels are coordinates too: its block is diagonal.
        self.has_level_scores = len(self.system.spans) == 1 and not self.absorbs
        if not self.system.has_exact_rank:
            self.notes.append(
                "The factors depend on each other in too many ways to count them all, so the "
                "degrees of freedom are a lower bound."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(EffectWhitening, centre=self.centre), (self.elimination,), self._state

    @cached_property
    def loadings(self) -> Floats:
        """See `Whitening`."""
        return self.elimination.expand(self.basis)

    @cached_property
    def _constant(self) -> Floats | None:
        """The reduced coefficients that, with the effects, give a column of ones; if any do."""
        blocks, coef = self.elimination.blocks, np.zeros(self.products.n_features)
        numeric = blocks.numeric.marginals
        constant = np.flatnonzero(~numeric.varying & (numeric.means[: numeric.n_features] != 0))
        if self.elimination.has_ones:
            coef[0] = 1
        elif not all(factor.weights[0, 0] for factor in blocks.factors):
            pass
        elif len(constant):
            coef[constant[0]] = 1 / numeric.means[constant[0]]
        elif complete := [
            one.span for one in self.elimination.every.factors if not one.weights[0, 0]
        ]:
            coef[
                np.searchsorted(blocks.positions, np.arange(self.n_features)[complete[0].features])
            ] = 1
        else:
            return None
        return coef

    @property
    def has_constant(self) -> bool:
        """See `Whitening`."""
        return self._constant is not None

    @property
    def ones(self) -> Floats:
        """See `Whitening`. The levels hold the rest of its norm."""
        coef = np.zeros(self.products.n_features) if self._constant is None else self._constant
        return np.asarray(self.factor.root() @ coef / np.sqrt(self.products.weight))

    @property
    def targets(self) -> tuple[Floats, Floats]:
        """See `Whitening`."""
        numeric = self.elimination.blocks.numeric
        marginals = numeric.marginals.about(centre=self.centre or self.absorbs)
        return marginals.means[numeric.n_features :], marginals.spreads[numeric.n_features :]

    @property
    def total_squares(self) -> float:
        """See `Whitening`."""
        numeric = self.elimination.blocks.numeric
        return float(numeric.marginals.about(centre=self.has_constant).spreads[numeric.n_features])

    @cached_property
    def null_model(self) -> tuple[int, float]:
        """See `Whitening`. With absorbed effects, it has those alone."""
        if not self.absorbs:
            return self.has_constant, self.total_squares
        within, blocks = self.elimination, self.elimination.blocks
        absorbed = [f for f, span in enumerate(blocks.spans) if span.is_absorbed]
        if len(absorbed) < len(blocks.spans):
            within = Elimination(blocks.only(absorbed), range(len(absorbed)), True)
        return within.system.rank, max(
            float(within.products.spreads[within.products.n_features]), 0
        )

    @property
    def _only_absorbs(self) -> bool:
        return all(span.is_absorbed for span in self.system.spans)

    @property
    def explained_squares(self) -> float:
        """See `Whitening`."""
        if self._only_absorbs:
            return float(self.estimates @ self.estimates)
        return max(self.null_model[1] - float(self.residual_squares[0]), 0)

    def wald(self, meat: Meat) -> float:
        """See `Whitening`."""
        if self._only_absorbs:
            return wald(self.estimates, meat.dense, np.zeros(self.size))
        if meat.crossed is None or self.system.size > MOST_PAIRED_LEVELS:
            self.notes.append("With so many levels there is no robust F test.")
            return np.nan
        free = np.flatnonzero(self.system.free)
        roots, crossed = np.sqrt(self.system.diagonal[free]), meat.crossed[free]
        whole = np.block([[meat.dense, crossed.T], [crossed, meat.levels[free][:, free].toarray()]])
        estimates = np.append(
            self.estimates, roots * self.elimination.effects[free, self.products.n_features]
        )
        ones = np.append(self.ones, roots / np.sqrt(self.products.weight))
        return wald(estimates, whole, ones * self.has_constant)

    @property
    def explicit(self) -> Mask:
        """See `Whitening`."""
        mask = np.zeros(self.n_features, dtype=bool)
        mask[self.elimination.blocks.positions] = True
        return mask

    @cached_property
    def null_vectors(self) -> Floats:
        """See `Whitening`. Two random combinations stand for the factors' own."""
        vectors, system = self.elimination.null_vectors(self.factor), self.system
        components, unused = system.null_components(), ~system.usable
        unused[[own.start for own in system.slots]] = False
        if components is None and not (unused.any() or system.extra.size):
            return vectors
        random, mixed = np.random.default_rng(0), np.zeros((self.n_features + 1, 2))
        by_slot = random.uniform(1, 2, (system.size, 2)) * unused[:, None]
        by_slot += system.extra @ random.uniform(1, 2, (system.extra.shape[1], 2))
        if components is not None:
            by_slot += components @ random.uniform(1, 2, (components.shape[1], 2))
        system.put(by_slot, mixed)
        return np.hstack([vectors, mixed])

    def null_vectors_at(self, features: Indices) -> Floats:
        """Return some features' rows of a spanning set of the null space."""
        system, reduced = self.system, self.elimination.null_vectors(self.factor)[features]
        if ((slots := system.feature_slots()[features]) < 0).all():
            return reduced
        components = system.null_components()
        own = [system.extra[slots], slots[:, None] == slots[~system.usable[slots]]]
        if components is not None:
            rows = components.tocsr()[slots]
            own.append(rows[:, np.unique(rows.indices)].toarray())
        return np.hstack([reduced, np.hstack(own) * (slots >= 0)[:, None]])

    def _tolerances(self, vectors: Floats) -> Floats:
        marginals = self.elimination.blocks.marginals.about(centre=False)
        sizes = np.where(self.explicit, marginals.deviations, 1)
        noise = sizes * np.maximum(64 * marginals.resolution, _ALIASED)
        return (noise[:, None] * np.abs(vectors)).max(axis=0)  # type: ignore[no-any-return]

    def project(self, design: Design, directions: Floats | None = None) -> kernels.Projection:
        """See `Whitening`."""
        loadings = (
            self.loadings
            if directions is None
            else self.elimination.expand(self.basis @ directions)
        )
        return self.elimination.projection(design, loadings)

    def leverages(self, design: Design) -> Floats:
        """See `Whitening`, with the effects' part."""
        effects, is_exact = effect_leverages(self.system, design)
        if not is_exact and APPROXIMATE_LEVERAGES not in self.notes:
            self.notes.append(APPROXIMATE_LEVERAGES)
        known = replace(design, unseen=())
        own = squared_norms(self.project(known), known)
        if design.unseen:
            marks = np.column_stack([design.chosen(unseen.rows) for unseen in design.unseen])
            means = [shares @ self.loadings[features] for _, features, shares in design.unseen]
            rows = np.flatnonzero(marks.any(axis=1))
            z = self.project(known.take(rows)).read(0, len(rows)) + marks[rows] @ np.array(means)
            own[rows] = (z * z).sum(axis=1)
        return own + effects

    def level_scores(self, design: Design, errors: Floats) -> Any:
        """See `Whitening`."""
        if not self.has_level_scores:
            return None
        from scipy.sparse import csr_array

        (slots,), n = slots_of(design, self.system.spans), design.n_rows
        values = errors * np.sqrt(self.system.gains)[slots]
        return csr_array((values, slots, np.arange(n + 1)), shape=(n, self.system.size))

    def with_columns(
        self, design: Design, added: Callable[[slice], Floats], n_added: int
    ) -> CrossProducts:
        """See `Whitening`."""
        blocks = measure_blocks(design.widened(added(slice(None))))
        eliminated = [f for f, span in enumerate(blocks.spans) if span in self.system.spans]
        return Elimination(blocks, eliminated, self.centre, None, design.n_jobs).products

    def coordinates(self, coefs: Floats) -> Floats:
        """Return the coefficients of z, for columns of coefficients and an intercept."""
        elimination, positions = self.elimination, self.elimination.blocks.positions
        reduced = coefs[elimination.positions]
        if elimination.has_ones:
            reduced[0] += elimination.origin[: len(positions)] @ coefs[positions]
        return np.asarray(self.factor.root() @ reduced)


def whitening_of(
    products: Products,
    centre: bool,
    omitted: Indices | None = None,
    most_kept: int = 0,
    n_jobs: int | None = None,
) -> Whitening:
    """Return the whitening of any products. Up to `most_kept` indicators stay as features."""
    if isinstance(products, CrossProducts):
        return Whitening(products, centre=centre, omitted=omitted)
    absorbs = any(span.is_absorbed for span in products.spans)
    eliminated = to_eliminate(products) if absorbs else to_eliminate(products, most_kept)
    return EffectWhitening(eliminate(products, eliminated, centre, n_jobs), centre=centre)


def whitening_of_rows(design: Design, centre: bool, omitted: Indices | None = None) -> Whitening:
    """Measure some rows, in blocks if they have many levels, and whiten them."""
    problem = Problem(design, True)
    products = problem.blocks() if has_many_levels(problem) else problem.trusted_products()
    return whitening_of(products, centre, omitted, LARGE_FACTOR, design.n_jobs)
