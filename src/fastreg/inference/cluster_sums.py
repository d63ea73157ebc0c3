"""What clustered errors need of a block of rows, in a form that merges with other blocks'."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._data.codes import count_codes
from fastreg._data.design import Design
from fastreg._data.levels import combine_codes, join_levels
from fastreg._moments.blocks import Span
from fastreg._moments.pairs import add_rows_to
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._solvers.effects.leverages import slots_of
from fastreg.inference.effect_whitening import EffectWhitening
from fastreg.inference.meat import Scores, membership
from fastreg.inference.whitening import Whitening

_NONE, _SEVERAL = -1, -2  # in place of the one cluster that a level's rows are in
_TASK_ROWS, _ROWS_PER_CLUSTER, _MOST_TASKS = 2**15, 4, 32  # each task has every cluster's sums
_BLOCK_VALUES, _FIRST_ROWS = 2**21, 2**14
_NO_EIGENVALUE = 1e-14


class Clusters(NamedTuple):
    """Distinct labels, some perhaps unused, and each row's position among them."""

    labels: Array
    codes: Array  # int32
    factor: slice | None = None  # the features of the text column whose slots they are, if any


class Totals(NamedTuple):
    """Sums over each cell: a cluster, or an intersection of clusters of several kinds."""

    cells: list[Array]  # for each of those kinds, each cell's cluster
    n_rows: Indices  # of positive weight
    scores: Scores
    squares: Floats  # of the rows' influences on each term, per unit of variance


class Spectra(NamedTuple):
    """Rows sqrt(value) * vector, from the eigenpairs of each cluster's sum(weight z z')."""

    roots: Floats
    clusters: Array

    @classmethod
    def of(cls, rows: Floats, clusters: Array) -> Spectra:
        """Decompose each cluster's rows. Those of one size are decomposed together."""
        order, starts = kernels.sort_by_group(
            clusters.astype(np.intp), int(clusters.max(initial=0)) + 1
        )
        sizes, k, found = np.diff(starts), rows.shape[1], [cls(rows[:0], clusters[:0])]
        for size in np.unique(sizes[sizes > 0]).tolist() if k else ():
            chosen = np.flatnonzero(sizes == size)
            stack = rows[order[starts[chosen, None] + np.arange(size)]]
            turned = stack.swapaxes(1, 2)
            values, vectors = np.linalg.eigh(turned @ stack if size > k else stack @ turned)
            vectors = vectors.swapaxes(1, 2)
            roots = vectors * np.sqrt(values.clip(0))[:, :, None] if size > k else vectors @ stack
            held = values > _NO_EIGENVALUE
            found.append(cls(roots[held], np.broadcast_to(chosen[:, None], held.shape)[held]))
        return cls(*map(np.concatenate, zip(*found, strict=True)))

    @classmethod
    def joined(cls, parts: Sequence[Spectra]) -> Spectra:
        """Return those of all the parts' rows."""
        roots, clusters = map(np.concatenate, zip(*parts, strict=True))
        n_parts = np.bincount(np.concatenate([np.unique(part.clusters) for part in parts]))
        is_split = n_parts[clusters] > 1
        again = cls.of(roots[is_split], clusters[is_split])
        return cls(
            np.vstack([roots[~is_split], again.roots]),
            np.append(clusters[~is_split], again.clusters),
        )

    @property
    def values(self) -> Floats:
        """The eigenvalues, from 0 to 1."""
        return np.einsum("ij,ij->i", self.roots, self.roots)


@dataclass(frozen=True)
class ClusterSums:
    """Sums by cluster, for each kind of cluster and each intersection of kinds."""

    labels: list[Array]
    totals: dict[tuple[int, ...], Totals]
    nesting: list[
        list[Array]
    ]  # by kind and by factor: the one cluster that each slot's rows are in
    spectra: dict[int, Spectra]  # by kind, where they were asked for

    def __add__(self, other: ClusterSums) -> ClusterSums:
        labels, places = zip(*map(join_levels, self.labels, other.labels, strict=True), strict=True)
        totals = {}
        for kinds, ours in self.totals.items():
            theirs = other.totals[kinds]
            joined = [
                np.append(a, places[k][b])
                for k, a, b in zip(kinds, ours.cells, theirs.cells, strict=True)
            ]
            codes, cells = _cells(joined, [len(labels[k]) for k in kinds])
            adding = membership(codes, len(cells[0]))
            dense, levels = ours.scores.followed_by(theirs.scores)
            totals[kinds] = Totals(
                cells,
                (adding @ np.append(ours.n_rows, theirs.n_rows)).astype(np.intp),
                Scores(adding @ dense, None if levels is None else (adding @ levels).tocsr()),
                adding @ np.vstack([ours.squares, theirs.squares]),
            )
        nesting = [
            [
                _joined_nesting(a, np.where(b < 0, b, at[b.clip(0)]))
                for a, b in zip(own, more, strict=True)
            ]
            for at, own, more in zip(places, self.nesting, other.nesting, strict=True)
        ]
        spectra = {
            k: Spectra.joined([ours, Spectra(theirs.roots, places[k][theirs.clusters])])
            for (k, ours), theirs in zip(self.spectra.items(), other.spectra.values(), strict=True)
        }
        return ClusterSums(list(labels), totals, nesting, spectra)


def _joined_nesting(a: Array, b: Array) -> Array:
    return np.where(a == _NONE, b, np.where((b == _NONE) | (a == b), a, _SEVERAL))


def lie_in_one_cluster(nesting: Array) -> Mask:
    """Return which slots have no rows in two clusters."""
    return np.not_equal(nesting, _SEVERAL)


def _cells(codes: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, list[Array]]:
    """Return each row's cell, and each cell's cluster of every kind."""
    combined, cells = codes[0], [np.arange(sizes[0])]
    for more, size in zip(codes[1:], sizes[1:], strict=True):
        keys, combined = combine_codes([more, combined], [size, len(cells[0])])
        cells = [*(cell[keys // size] for cell in cells), keys % size]
    return np.ascontiguousarray(combined, np.int32), cells


def total_scores(
    rows: kernels.Projection,
    design: Design,
    errors: Floats,
    codes: Array,
    n_clusters: int,
    terms: Floats,
) -> tuple[Floats, Floats]:
    """Return `Projection.sum_by_cluster` over all the rows, along some rows of loadings."""
    least = max(_TASK_ROWS, _ROWS_PER_CLUSTER * n_clusters, design.n_rows / _MOST_TASKS)
    directions = np.ascontiguousarray(terms.T)
    (scores, squares), *rest = run(
        lambda span: rows.sum_by_cluster(errors, codes, n_clusters, directions, *span),
        spans(design.n_rows, least),
        design.n_jobs,
    )
    for part in rest:
        for total, more in zip((scores, squares), part, strict=True):
            add_rows_to(total[None], more[None])
    return scores, squares


def cluster_sums(
    whitening: Whitening,
    design: Design,
    residuals: Floats,
    clusters: list[Clusters],
    terms: Floats,
    spanned: dict[int, Floats],
) -> ClusterSums:
    """Sum one block. `terms` are rows of loadings; `spanned` has the directions of any spectra."""
    errors = residuals if design.weights is None else residuals * design.row_weights()
    rows, totals, levels = whitening.project(design), {}, whitening.level_scores(design, errors)
    weights = None if design.weights is None else design.row_weights()
    for count in range(1, len(clusters) + 1):
        for kinds in combinations(range(len(clusters)), count):
            chosen = [clusters[kind] for kind in kinds]
            codes, cells = _cells(
                [one.codes for one in chosen], [len(one.labels) for one in chosen]
            )
            n = len(cells[0])
            scores, squares = total_scores(
                rows, design, errors, codes, n, terms[: len(terms) * (count == 1)]
            )
            by_level = None if levels is None else (membership(codes, n).tocsr() @ levels)
            n_rows = count_codes(codes, n, weights, design.n_jobs)[0][1:]
            totals[kinds] = Totals(cells, n_rows, Scores(scores, by_level), squares)
    nesting: list[list[Array]] = [[] for _ in clusters]
    if isinstance(whitening, EffectWhitening):
        factors = whitening.elimination.every.spans
        nesting = [
            [_nesting(design, span, one, levels is not None) for span in factors]
            for one in clusters
        ]
    spectra = {
        kind: _spectra(whitening, design, clusters[kind].codes, directions)
        for kind, directions in spanned.items()
    }
    return ClusterSums([one.labels for one in clusters], totals, nesting, spectra)


def _nesting(design: Design, span: Span, kind: Clusters, is_whole: bool) -> Array:
    """Return each slot's one cluster. Unless `is_whole`, one slot in several stands for all."""
    n_slots = span.size + 1
    if kind.factor == span.features:
        return np.arange(n_slots, dtype=np.int32)
    if not is_whole and design.n_rows > _FIRST_ROWS:
        at_first = _nesting(
            design.take(slice(_FIRST_ROWS)),
            span,
            kind._replace(codes=kind.codes[:_FIRST_ROWS]),
            True,
        )
        if (at_first == _SEVERAL).any():
            return at_first
    counted = slice(None) if design.weights is None else design.row_weights() > 0
    slots, clusters = slots_of(design, [span])[0][counted], kind.codes[counted]
    nesting = np.full(n_slots + 1, _NONE, dtype=np.int32)  # after a place for `look_up`'s code -1
    nesting[1:][slots] = clusters
    strays = kernels.look_up(slots, nesting) != clusters
    if strays.any():
        nesting[1:][count_codes(np.where(strays, slots, np.int32(-1)), n_slots)[0][1:] > 0] = (
            _SEVERAL
        )
    return nesting[1:]


def _spectra(whitening: Whitening, design: Design, clusters: Array, directions: Floats) -> Spectra:
    order = kernels.sort_by_group(clusters.astype(np.intp), int(clusters.max()) + 1)[0]
    rows = whitening.project(design.take(order), directions)
    roots = np.sqrt(design.row_weights())[order]
    return Spectra.joined(
        [
            Spectra.of(
                rows.read(start, stop) * roots[start:stop, None], clusters[order[start:stop]]
            )
            for start, stop in spans(len(order), _BLOCK_VALUES / (directions.shape[1] + 1))
        ]
    )
