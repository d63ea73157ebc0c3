"""Covariances that allow any correlation within clusters."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._solvers.effects.elimination import Elimination, eliminate
from fastreg._solvers.effects.leverages import slots_of
from fastreg._solvers.effects.system import EffectsSystem
from fastreg.inference.cluster_sums import ClusterSums, Spectra, lie_in_one_cluster
from fastreg.inference.effect_whitening import EffectWhitening
from fastreg.inference.meat import Scores, membership
from fastreg.inference.sandwich import Covariance
from fastreg.inference.whitening import Whitening

_WITHIN = 1e-6  # the share of a direction's squares that may lie outside its cluster
_MOST_ROOT_VALUES, _MOST_CROSSED_LEVELS = 2**26, 1000  # that CR2 takes on for crossed effects
_MOST_DIRECTIONS, _MOST_SETS, _SET_VALUES = 16, 32, 2**22  # of `_crossed_share`

# Makes one pass: `cluster_sums` for a whitening, some terms, and the directions of any spectra.
type Summing = Callable[[Whitening, Floats, dict[int, Floats]], ClusterSums]


def clustered(
    whitening: Whitening, summing: Summing, factors: Sequence[slice], terms: Floats
) -> Covariance:
    """Return Liang and Zeger's estimate or, for several kinds of cluster, that of Cameron et al.

    Each sum over G clusters is multiplied by G / (G - 1) * (n - 1) / (n - k). Effects nested in
    the clusters do not count in k. `factors` are the text columns' features, and `terms` the
    loadings of the terms that are reported.
    """
    sums = summing(whitening, terms, {})
    counts, meats, parts = _count_clusters(sums), {}, []
    for kinds, totals in sums.totals.items():
        meats[kinds], count = totals.scores.meat(), np.count_nonzero(totals.n_rows)
        parts.append(meats[kinds] * (-((-1) ** len(kinds)) * count / (count - 1)))
    unvaried = {}  # the directions that lie in one cluster are among those of no variance
    for kind in range(len(counts)):
        values, vectors = np.linalg.eigh(meats[kind,].dense)
        if (is_null := values <= _WITHIN * values.max(initial=whitening.variance)).any():
            unvaried[kind] = vectors[:, is_null]
    spectra = summing(whitening, terms[:0], unvaried).spectra if unvaried else {}
    blind = [unvaried[kind] @ _within_clusters(one) for kind, one in spectra.items()]
    df = whitening.degrees_of_freedom + _nested_rank(whitening, sums, blind, factors)
    squares = [sums.totals[kind,].squares for kind in range(len(counts))]
    return Covariance(
        "cluster",
        reduce(operator.add, parts) * ((whitening.n_rows - 1) / df),
        min(counts) - 1,
        np.hstack(blind) if blind else None,
        _blind_levels(whitening, sums),
        n_clusters=counts,
        effective_clusters=list(map(_effective_number, squares)),
    )


def _count_clusters(sums: ClusterSums) -> tuple[int, ...]:
    counts = tuple(int(np.count_nonzero(sums.totals[k,].n_rows)) for k in range(len(sums.labels)))
    if min(counts) < 2:
        raise ValueError("Clustering needs at least two groups.")
    return counts


def _effective_number(squares: Floats) -> Floats:
    """Return one over the sum of the clusters' squared shares (Carter et al. 2017), by term."""
    with np.errstate(all="ignore"):
        return np.einsum("gj->j", squares) ** 2 / np.einsum("gj,gj->j", squares, squares)  # type: ignore[no-any-return]


def usual_coverage(effective: Floats, n_clusters: int) -> Floats:
    """Estimate how often the usual 95% interval covers, given an effective number of clusters.

    The variance's estimate is then about (1 - 1 / G*) G / (G - 1) times the truth, and has G* - 1
    degrees of freedom.
    """
    from scipy.special import stdtr, stdtrit

    df = np.maximum(effective - 1, 1e-3)
    shrinkage = np.sqrt(df / effective * n_clusters / (n_clusters - 1))
    return 2 * stdtr(df, stdtrit(n_clusters - 1, 0.975) * shrinkage) - 1  # type: ignore[no-any-return]


def _within_clusters(spectra: Spectra) -> Floats:
    """Return the directions of z (columns) that are zero outside one cluster.

    The residuals are orthogonal to these within each cluster, so their scores vanish whatever y is.
    They are the eigenvectors of sum(weight z z') over a cluster that have the eigenvalue 1.
    """
    return spectra.roots[spectra.values > 1 - _WITHIN].T


def _blind_levels(whitening: Whitening, sums: ClusterSums) -> Mask | None:
    if not (isinstance(whitening, EffectWhitening) and whitening.has_level_scores):
        return None
    f = whitening.elimination.every.spans.index(whitening.system.spans[0])
    return np.any([lie_in_one_cluster(nesting[f]) for nesting in sums.nesting], axis=0)


def _nested_factors(sums: ClusterSums) -> list[int]:
    by_factor = enumerate(zip(*sums.nesting, strict=True))
    return [f for f, nesting in by_factor if any(lie_in_one_cluster(own).all() for own in nesting)]


def _nested_rank(
    whitening: Whitening, sums: ClusterSums, blind: list[Floats], factors: Sequence[slice]
) -> int:
    """Return how many parameters, beyond a constant, belong to effects nested in the clusters."""
    if isinstance(whitening, EffectWhitening):
        if not (nested := _nested_factors(sums)):
            return 0
        return (
            EffectsSystem(
                whitening.elimination.every, nested, None, None, with_references=True
            ).rank
            - 1
        )
    if not (blind and whitening.has_constant):
        return 0
    features = whitening.factor.root()  # each feature's coordinates in z, less those of its mean
    vectors = np.column_stack(
        [np.pad(features, ((0, int(whitening.centre)), (0, 0))), whitening.ones]
    )
    is_nested = np.zeros(whitening.n_features, dtype=bool)
    for directions in blind:
        within = ((directions.T @ vectors) ** 2).sum(axis=0) > (1 - _WITHIN) * (vectors**2).sum(
            axis=0
        )
        for levels in factors:
            within[levels] = within[levels].all()
        is_nested |= within[:-1] & within[-1]
    if not is_nested.any():
        return 0
    effects = Whitening(
        whitening.centred.select(np.flatnonzero(is_nested)), centre=whitening.centre
    )
    return effects.n_parameters - effects.has_constant


@dataclass(frozen=True)
class _Satterthwaite:
    """Bell and McCaffrey's degrees of freedom, tr(M)^2 / tr(M^2).

    For a direction c, let a_g = (I - H_gg)^(-1/2) Z_g c and b_g = Z_g' a_g. Under equal variances
    the clusters' adjusted scores have the covariance M = diag(|a_g|^2) - B B'.
    """

    spectra: Spectra
    gains: Floats  # 1 / sqrt(1 - value), or 0 for a value of 1
    mapping: Floats  # from the reported coordinates to those of the spectra

    def __call__(self, directions: Floats) -> Floats:
        roots, clusters = self.spectra
        adding, dfs = membership(clusters, int(clusters.max(initial=0)) + 1), []
        for direction in directions @ self.mapping:
            amounts = roots @ direction * self.gains
            b = (adding * amounts) @ roots
            own = np.einsum("gj,gj->g", b, b)
            diagonal = adding @ amounts**2 - own
            outer = b.T @ b if len(b) > b.shape[1] else b @ b.T
            with np.errstate(all="ignore"):
                dfs.append(
                    diagonal.sum() ** 2 / (diagonal @ diagonal + np.sum(outer**2) - own @ own)
                )
        return np.array(dfs)


class _AlongLevels(EffectWhitening):
    """Its level scores are weight * z'c, for a direction c, at each of a row's slots."""

    def __init__(self, elimination: Elimination, centre: bool, direction: Floats) -> None:
        super().__init__(elimination, centre=centre)
        self.direction = direction

    def __reduce__(self) -> tuple[Any, ...]:
        return _AlongLevels, (self.elimination, self.centre, self.direction)

    def level_scores(self, design: Design, errors: Floats) -> Any:
        from scipy.sparse import csr_array

        system, n = self.system, design.n_rows
        values = self.project(design, self.direction[:, None]).read(0, n)[:, 0]
        slots = np.column_stack(slots_of(design, system.spans)) + [at.start for at in system.slots]
        values, k = values * design.row_weights(), slots.shape[1]
        return csr_array(
            (np.repeat(values, k), slots.ravel(), k * np.arange(n + 1)), shape=(n, system.size)
        )


def _crossed_share(
    whitening: EffectWhitening, summing: Summing, sums: ClusterSums, gains: Floats
) -> Floats:
    """Return R, where the meat that is adjusted for z alone has the mean (I - R) * variance.

    R is the sum over clusters of S_g' A^-1 S_g, for S_g = D_g' W Z_g (I - Z_g' W Z_g)^(-1/2) and
    the effects' D and A. Many clusters are added up in sets with random signs, which keeps its
    mean. For many features it is a multiple of I: the mean along some random directions.
    """
    from scipy.sparse import csr_array

    system, k, random = whitening.system, whitening.size, np.random.default_rng(0)
    is_whole = k <= _MOST_DIRECTIONS
    basis = np.eye(k) if is_whole else np.linalg.qr(random.normal(size=(k, _MOST_DIRECTIONS)))[0]
    (roots, clusters), m, n = sums.spectra[0], basis.shape[1], len(sums.labels[0])
    held = np.flatnonzero(sums.totals[0,].n_rows)
    n_sets = int(np.clip(_SET_VALUES // (system.size * m), 1, min(len(held), _MOST_SETS)))
    signed = csr_array(
        (random.choice([-1.0, 1.0], len(held)), (random.permutation(len(held)) % n_sets, held)),
        shape=(n_sets, n),
    )
    along, adding = roots @ basis, membership(clusters, n)
    excess, totals = (gains - 1) / sums.spectra[0].values, np.zeros((system.size, n_sets, m))
    for j, direction in enumerate(basis.T):
        probe = _AlongLevels(whitening.elimination, whitening.centre, direction)
        by_level = summing(probe, np.zeros((0, k)), {}).totals[0,].scores.levels
        adjustments = (adding * (excess * along[:, j])) @ along + np.eye(m)[j]
        for i in range(m):
            totals[:, :, i] += ((signed * adjustments[:, i]) @ by_level).toarray().T
    solved = system.solve(totals.reshape(system.size, -1))
    share: Floats = totals.reshape(-1, m).T @ solved.reshape(-1, m)
    return share if is_whole else np.eye(k) * share.diagonal().mean()


def bias_reduced(whitening: Whitening, summing: Summing) -> Covariance:
    """Return CR2: each cluster's residuals times (I - H_gg)^(-1/2) (Bell and McCaffrey 2002).

    Effects nested in the clusters may be eliminated first, but no others (Pustejovsky and Tipton
    2018), so those come back as features if there is room. Otherwise the scores are scaled so that
    the estimate stays unbiased under equal variances.
    """
    used, mapping, n = whitening, np.eye(whitening.size), whitening.products.n_rows
    sums = summing(whitening, mapping[:0], {0: mapping})
    (count,), blind = _count_clusters(sums), _within_clusters(sums.spectra[0])
    blind_levels, is_nested = _blind_levels(whitening, sums), True
    if isinstance(whitening, EffectWhitening):
        blocks, nested = whitening.elimination.every, _nested_factors(sums)
        eliminated = [f for f in nested if blocks.spans[f] in whitening.system.spans]
        k = blocks.n_features - sum(blocks.spans[f].size for f in eliminated)
        is_nested = len(eliminated) == len(whitening.system.spans)
        if (
            not is_nested
            and k - whitening.size <= _MOST_CROSSED_LEVELS
            and min(n, count * k) * k <= _MOST_ROOT_VALUES
        ):
            centre = whitening.centre
            used = (
                EffectWhitening(eliminate(blocks, eliminated, centre), centre=centre)
                if eliminated
                else Whitening(blocks.dense(), centre=centre)
            )
            mapping = whitening.coordinates(used.loadings)
            sums = summing(used, np.zeros((0, used.size)), {0: np.eye(used.size)})
        elif not is_nested:
            whitening.notes.append(
                "CR2 is approximate: the levels that span several clusters are so many that its "
                "adjustment allows for them over all the clusters, and not in each."
            )
    (roots, clusters), values = (spectra := sums.spectra[0]), spectra.values
    gains = np.where(values < 1 - _WITHIN, np.maximum(1 - values, _WITHIN) ** -0.5, 0)
    if used is whitening and isinstance(used, EffectWhitening) and not is_nested and used.size:
        taken, vectors = np.linalg.eigh(_crossed_share(used, summing, sums, gains))
        is_seen = taken < 1 - _WITHIN
        mapping = vectors[:, is_seen] / np.sqrt(1 - taken[is_seen]) @ vectors[:, is_seen].T
        blind = np.hstack([blind, vectors[:, ~is_seen]])
    scores = sums.totals[0,].scores.dense
    amounts = np.einsum("ij,ij->i", roots, scores[clusters]) * (gains - 1) / values
    scores = (scores + (membership(clusters, len(scores)) * amounts) @ roots) @ mapping.T
    df_along = _Satterthwaite(spectra, gains, mapping)
    return Covariance(
        "CR2", Scores(scores).meat(), count - 1, blind, blind_levels, df_along, (count,)
    )
