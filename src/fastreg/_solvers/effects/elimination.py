"""The cross-products of what some factors' effects leave of the other columns (Frisch and Waugh).

Let U be those columns, D the factors' indicators, T = D'WU, and Z solve A Z = T. With the residual
R = T - A Z, the products are U'WU - T'Z - Z'R. In double-double that is exact to the second order
in the error of Z, so a column that the effects explain is told from one that they nearly do.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.columns import product
from fastreg._moments.pairs import add_rows_to
from fastreg._moments.products import DOUBLE_DOUBLE_NOISE, CrossProducts
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.effects.system import EffectsSystem
from fastreg._solvers.null_space import null_vectors

_REFINEMENTS, _TASK_VALUES = 12, 2**19
# A step of refinement this small, as a share of its column, is the last that is needed. The second
# holds for a column that the effects explain but for this share of its squares.
_SETTLED, _ROUNDED, _NEARLY_EXPLAINED = 1e-7, 1e-14, 1e-6
MOST_KEPT, _KEPT_VALUES = 2500, 2**23  # indicators; and those times the eliminated levels


class Elimination:
    """The reduced problem, whose features are a column of ones if it needs one, and the others."""

    def __init__(
        self,
        blocks: BlockProducts,
        eliminated: Sequence[int],
        centre: bool,
        ridge: Floats | None = None,
        n_jobs: int | None = None,
        precise: bool = True,
        like: EffectsSystem | None = None,
    ) -> None:
        """Unless `precise`, Z has eight digits. See `EffectsSystem` for `like`."""
        self._arguments, self.every = (blocks, eliminated, centre, ridge, n_jobs, precise), blocks
        self.blocks = blocks = blocks.keeping(
            [f for f in range(len(blocks.factors)) if f not in eliminated]
        )
        self.n_features, numeric = blocks.n_features, blocks.numeric
        self.system = EffectsSystem(blocks, range(len(blocks.factors)), ridge, n_jobs, like=like)
        self.absorbs = any(span.is_absorbed for span in blocks.spans)
        self.has_ones = centre and not self.absorbs
        self.origin = numeric.means * (centre or self.absorbs)  # of the features and targets
        # Where each reduced feature stands among the coefficients and then the intercept.
        self.positions = np.append([self.n_features] * self.has_ones, blocks.positions).astype(
            np.intp
        )
        raw = self._raw_products()
        about = [blocks.factors[f].about(self.origin[None], n_jobs) for f in self.system.factors]
        sums = (np.concatenate(about, axis=1) if len(about) > 1 else about[0])[
            :, :, 1 - self.has_ones :
        ]
        self.effects, self.certificate = self.system.solve(sums[0]), Certificate(error=_SETTLED)
        if precise:
            self._refine(sums, raw)
        else:
            self._subtract(raw, (sums, self.effects))
        self.products = self._resolved(raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return Elimination, self._arguments

    def _raw_products(self) -> CrossProducts:
        """Return U'WU."""
        numeric, ones = self.blocks.numeric, int(self.has_ones)
        mean = DoubleDouble(*numeric.mean) - DoubleDouble(np.append(self.origin, 0))
        scatter = np.zeros(np.add(numeric.scatter.shape, (0, ones, ones)))
        scatter[:, ones:, ones:] = numeric.scatter
        return numeric._replace(
            mean=np.hstack([np.eye(2, ones), mean.planes()]),
            scatter=scatter,
            n_features=len(self.positions),
        ).about(centre=False)

    def _subtract(self, raw: CrossProducts, *pairs: tuple[Floats, Floats]) -> None:
        """Subtract each left' right from the products. Left has high and any low parts."""

        def products(span: tuple[int, int]) -> Floats:
            rows, part = slice(*span), np.zeros_like(raw.scatter)
            for left, right in pairs:
                kernels.subtract_products(part, left[:, rows], right[None, rows])
            return part

        size = self.system.size
        least = max(_TASK_VALUES / (raw.scatter[0].size + 1), 16 * len(raw.spreads), size / 32)
        for part in run(products, spans(size, least), self.system.n_jobs):
            add_rows_to(raw.scatter, part)

    def _refine(self, sums: Floats, raw: CrossProducts) -> None:
        """Improve and certify Z, and turn `raw` into the reduced products."""
        system, squares = self.system, np.where(raw.spreads > 0, raw.spreads, np.inf)
        effects, last = self.effects, np.inf
        left = 1 - np.einsum("ij,ij->j", sums[0], effects) / squares
        wanted = np.where(left < _NEARLY_EXPLAINED, _ROUNDED, _SETTLED)
        for k in range(_REFINEMENTS):
            residuals = system.residuals(sums, effects)
            step = system.solve(residuals[0])
            errors = np.sqrt(np.abs(np.einsum("ij,ij->j", step, residuals[0])) / squares)
            worst = float(errors.max(initial=0))
            if (errors <= wanted).all() or worst > last / 2 or k == _REFINEMENTS - 1:
                break
            effects, last = effects + step, worst
        self.effects = effects + step
        self._subtract(raw, (sums, effects), (self.effects[None], residuals[0]))
        # A slot that the solver lost or held at zero has a gradient, unless others stand in for it.
        gap = 0.0
        if system.reduced is not None:
            held = np.flatnonzero(system.usable[system.rest]) + system.first.stop
            gradients = np.einsum(
                "ij,ij,i->j", residuals[0, held], residuals[0, held], 1 / system.diagonal[held]
            )
            gap = float((gradients / squares - 4 * errors**2).max(initial=0))
        self.certificate = Certificate(gap, error=0.0 if worst <= _SETTLED else worst)

    def _resolved(self, reduced: CrossProducts) -> CrossProducts:
        """Judge what is left of each feature beside the rounding of its own values."""
        numeric, n = self.blocks.numeric, reduced.n_features
        marginals = numeric.marginals.about(centre=False)
        sizes = np.append([numeric.weight] * self.has_ones, marginals.spreads[: numeric.n_features])
        given = self._resolution
        noise = np.maximum((given * (1 + np.sqrt(n))) ** 2, DOUBLE_DOUBLE_NOISE) * sizes
        before = np.append([numeric.weight] * self.has_ones, numeric.spreads[: numeric.n_features])
        left = reduced.spreads[:n].copy()
        is_explained = (left <= np.minimum(noise, _NEARLY_EXPLAINED * before)) | (
            left <= given**2 * sizes
        )
        self.explained = np.flatnonzero(is_explained)
        reduced.scatter[:, n:, n:] *= reduced.scatter[0, n:, n:] > 0  # a target's squares
        # The least share of a feature's squares that the effects leave.
        shares = np.divide(left, np.maximum(before, left), np.zeros(n), where=~is_explained)
        self.least_share = float(shares.min(initial=1))
        reduced.scatter[:, self.explained], reduced.scatter[:, :, self.explained] = 0, 0
        # The pivoted factor allows each column its resolution times (1 + sqrt(n)) of its norm.
        ratios = np.divide(noise, left, out=np.zeros(n), where=~is_explained).clip(0, 1e-4)
        return reduced._replace(resolution=np.sqrt(ratios) / (1 + np.sqrt(n)))

    def expand(self, vectors: Floats, *, are_fits: bool = False) -> Floats:
        """Turn columns of reduced coefficients into those of every feature and the intercept.

        The effects take up what they can of each. Fits, one per target, also have the target's.
        """
        n, q = len(self.positions), len(self.blocks.positions)
        out = np.zeros((self.n_features + 1, vectors.shape[1]))
        out[self.positions] = vectors
        out[-1] -= np.einsum("j,jk->k", self.origin[:q], vectors[n - q :])
        effects = product(self.effects[:, :n], -vectors.T, self.system.n_jobs)
        if are_fits:
            effects += self.effects[:, n:]
            out[-1] += self.origin[q:]
        self.system.put(effects, out)
        return out

    def null_vectors(self, factor: kernels.Factor) -> Floats:
        """Return null vectors as `expand` does: all but those of the factors alone."""
        reduced = np.vstack(
            [null_vectors(self.products, factor), np.eye(len(self.positions))[self.explained]]
        )
        vectors, sizes = self.expand(reduced.T), self._sizes
        errors = sizes[self.positions] * np.maximum(16 * self._resolution, 1e-14)
        noise = np.einsum("jk,j->k", np.abs(vectors[self.positions]), errors)
        is_noise = np.abs(vectors) <= noise
        is_noise[self.blocks.positions] = False
        return np.where(is_noise, 0, vectors)

    @cached_property
    def _sizes(self) -> Floats:
        """The root mean square of each numeric feature, and one for the rest."""
        sizes, raw = np.ones(self.n_features + 1), self.blocks.numeric.marginals.about(centre=False)
        sizes[self.blocks.positions] = raw.deviations
        return sizes

    @property
    def _resolution(self) -> Floats:
        """The relative precision that each reduced feature was stored in."""
        numeric = self.blocks.numeric
        return np.append(
            [0.0] * self.has_ones, np.broadcast_to(numeric.resolution, numeric.n_features)
        )

    def projection(self, design: Design, loadings: Floats) -> kernels.Projection:
        """Return some rows times columns of `expand`, computed about the origin."""
        origin, q = np.zeros(self.n_features), len(self.blocks.positions)
        origin[self.blocks.positions] = self.origin[:q]
        shifted = np.einsum("j,jk->k", self.origin[:q], loadings[self.blocks.positions])
        return kernels.Projection(design.table(), origin, loadings[:-1], loadings[-1] + shifted)


def to_eliminate(blocks: BlockProducts, most_kept: int = MOST_KEPT) -> tuple[int, ...]:
    """Return the absorbed factors, and any whose indicators are too many to stay as features."""
    own, n_kept = blocks.spans, len(blocks.positions)
    eliminated, n_levels = list(range(len(own))), sum(span.size for span in own)
    room = max(_KEPT_VALUES, blocks.n_values // 2)
    for f in sorted(eliminated, key=lambda f: own[f].size):
        if not own[f].is_absorbed and len(eliminated) > 1:
            n_kept, n_levels = n_kept + own[f].size, n_levels - own[f].size
            if n_kept > most_kept or n_kept * n_levels > room:
                break
            eliminated.remove(f)
    return tuple(eliminated)


def eliminate(
    blocks: BlockProducts, eliminated: Sequence[int], centre: bool, n_jobs: int | None = None
) -> Elimination:
    """Return the elimination without a ridge, which a fit and its summaries share."""
    if (key := (tuple(eliminated), centre)) not in blocks.derived:
        blocks.derived[key] = Elimination(replace(blocks), eliminated, centre, None, n_jobs)
    return blocks.derived[key]  # type: ignore[no-any-return]
