"""The covariance of the reported terms, of which only the parts asked for are computed."""

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats, Indices, Mask
from fastreg._solvers.effects.leverages import quadratic_forms
from fastreg._terms.powers import Basis
from fastreg.inference.effect_whitening import EffectWhitening
from fastreg.inference.meat import MOST_PAIRED_LEVELS
from fastreg.inference.sandwich import Covariance
from fastreg.inference.whitening import Whitening

_CANCELLED = 1e-10  # of the sizes of the terms of a sum
_BLIND = 1e-8  # the share of a term's classical variance that a sandwich may fail to see


def reported_loadings(whitening: Whitening, basis: Basis | None, order: Indices) -> Floats:
    """Return what each coordinate of z adds to some terms. The intercept is the last feature."""
    return (whitening.loadings if basis is None else basis.to_raw(whitening.loadings))[order]


def estimable_terms(whitening: Whitening, basis: Basis | None, order: Indices) -> Mask:
    """Return which of some terms are the same in every least-squares solution."""
    if isinstance(whitening, EffectWhitening) and np.append(whitening.explicit, True)[order].all():
        return np.asarray(~whitening.null_vectors_at(order).any(axis=1))  # whatever the levels do
    vectors = whitening.null_vectors
    if basis is None or not vectors.size:
        unmoved = vectors == 0
    else:
        sizes = basis._replace(centre=-np.abs(basis.centre)).to_raw(np.abs(vectors))
        unmoved = np.abs(basis.to_raw(vectors)) <= _CANCELLED * sizes
    estimable: Mask = unmoved.all(axis=1)
    estimable[whitening.omitted] = False
    return estimable[order]


class TermCovariance:
    """A term's coefficient is its loadings times those of z, plus any eliminated level's own."""

    def __init__(
        self, whitening: Whitening, basis: Basis | None, order: Indices, cov: Covariance
    ) -> None:
        self.whitening, self.basis, self.order, self.cov = whitening, basis, order, cov
        self.loadings = reported_loadings(whitening, basis, order)
        self.estimable = estimable_terms(whitening, basis, order)
        self.slots = np.full(len(order), -1)  # of the terms that are eliminated levels
        self.unit_variances = np.einsum("jk,jk->j", self.loadings, self.loadings)
        is_known = self.estimable & ~self.is_blind(self.loadings)
        variances = np.einsum("jk,jk->j", self.loadings @ cov.meat.dense, self.loadings)
        if (
            isinstance(whitening, EffectWhitening)
            and not (explicit := np.append(whitening.explicit, True)[order]).all()
        ):
            self.slots = whitening.system.feature_slots()[order]
            variances[~explicit] += self._level_variances(whitening, np.flatnonzero(~explicit))
        if (is_negative := is_known & (variances < 0)).any() and len(cov.n_clusters) > 1:
            whitening.notes.append("Several kinds of cluster give some terms a negative variance.")
            is_known &= ~is_negative
        self.variances = np.where(is_known, variances.clip(0), np.nan)

    def is_blind(self, directions: Floats) -> Mask:
        """Return which rows of loadings have a variance that the estimate cannot see."""
        if self.cov.blind is None:
            return np.zeros(len(directions), dtype=bool)
        return np.asarray(
            ((directions @ self.cov.blind) ** 2).sum(axis=1) > _BLIND * (directions**2).sum(axis=1)
        )

    def null_vectors(self, terms: Indices) -> Floats:
        """Return how some terms (rows) can change together, with no change to the fit."""
        if isinstance(self.whitening, EffectWhitening):
            vectors = self.whitening.null_vectors_at(self.order[terms])
            return np.asarray(vectors * ~self.estimable[terms, None])
        vectors = self.whitening.null_vectors
        vectors = self.basis.to_raw(vectors) if self.basis is not None and vectors.size else vectors
        return np.asarray(vectors[self.order[terms]] * ~self.estimable[terms, None])

    def _level_variances(self, whitening: EffectWhitening, terms: Indices) -> Floats:
        system, slots, cov = whitening.system, self.slots[terms], self.cov
        if cov.kind == "classical":
            within = (
                np.where((own.start <= slots) & (slots < own.stop), slots - own.start, 0)
                for own in system.slots
            )
            forms, is_exact = quadratic_forms(system, [own.astype(np.int32) for own in within])
            if is_exact:
                self.unit_variances[terms] += forms
                return whitening.variance * forms
        elif cov.blind_levels is not None and cov.blind_levels[slots].all():
            return np.full(len(terms), np.nan)
        elif cov.meat.crossed is not None:
            gains = system.gains[slots]
            crossed = np.einsum("jk,jk->j", self.loadings[terms], cov.meat.crossed[slots])
            variances = 2 * np.sqrt(gains) * crossed + gains * cov.meat.levels.diagonal()[slots]
            return np.asarray(
                variances
                if cov.blind_levels is None
                else np.where(cov.blind_levels[slots], np.nan, variances)
            )
        whitening.notes.append(
            f"The levels are too many to have {cov.kind} standard errors of their own."
        )
        return np.full(len(terms), np.nan)

    def among(self, terms: Indices, *, is_masked: bool = True) -> Floats:
        """Return the covariance of some terms; if masked, with NaN for any without an error."""
        check_memory(
            3 * len(terms) ** 2, "The covariance of every pair of terms", "Use stderr, or absorb."
        )
        loadings, meat, whitening = self.loadings[terms], self.cov.meat, self.whitening
        matrix: Floats = loadings @ meat.dense @ loadings.T
        is_known = ~np.isnan(self.variances[terms]) | (not is_masked)
        at = np.flatnonzero(is_known & (self.slots[terms] >= 0))
        if len(at) and isinstance(whitening, EffectWhitening):
            system, slots = whitening.system, self.slots[terms[at]]
            if meat.crossed is None:
                units = np.zeros((system.size, len(at)))
                units[slots, np.arange(len(at))] = 1
                own = whitening.variance * system.refined_solve(units)[slots]
            else:
                roots = np.sqrt(system.gains[slots])[:, None]
                crossed = roots * meat.crossed[slots] @ loadings.T
                matrix[at] += crossed
                matrix[:, at] += crossed.T
                own = roots * meat.levels[slots][:, slots].toarray() * roots.T
                if system.size > MOST_PAIRED_LEVELS:
                    own[~np.eye(len(at), dtype=bool)] = np.nan
            matrix[np.ix_(at, at)] += own
        matrix[~is_known], matrix[:, ~is_known] = np.nan, np.nan
        return matrix
