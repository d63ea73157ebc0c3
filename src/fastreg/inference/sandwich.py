"""Covariances that do not assume equal, independent errors, in whitened coordinates."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.measuring import measure
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg.inference.whitening import Whitening

HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3")
_BLOCK_VALUES = 2**17  # enough to hide each block's overhead, and few enough to stay in cache
FULL_LEVERAGE = 1 - 1e-10  # a row above this is fitted exactly, whatever its y
_SMALL_RESIDUAL = 1e-3  # standard errors; the residual of such a row is rounding, and far less
_WITHIN = 1e-6  # the share of a direction's squares that may lie outside its cluster


class Covariance(NamedTuple):
    """An estimate of the parameters' covariance, and the degrees of freedom of its tests."""

    kind: str
    whitened: Floats
    df: int
    blind: Floats | None = None  # orthonormal directions (columns) whose variance it cannot see


def _lone_rows(whitening: Whitening, design: Design, residuals: Floats) -> Indices:
    """Return the rows of leverage one, whose residuals say nothing of their variance."""
    weights, variance = design.row_weights(), whitening.variance
    rows = np.flatnonzero((weights * residuals**2 < _SMALL_RESIDUAL**2 * variance) & (weights > 0))
    if not len(rows):
        return rows
    return rows[weights[rows] * whitening.leverages(design.take(rows)) >= FULL_LEVERAGE]


def heteroskedastic(
    whitening: Whitening,
    design: Design,
    residuals: Floats,
    kind: str,
    leverages: Floats | None = None,
    variance: float | None = None,
) -> Floats:
    """Return White's estimate, with the corrections of MacKinnon and White (1985).

    A row of leverage one gets the pooled `variance`, by default that of least squares.
    """
    weights = design.row_weights()
    scores = weights * residuals
    if kind in ("HC2", "HC3"):
        leverages = weights * whitening.leverages(design) if leverages is None else leverages
        alone = np.flatnonzero(leverages >= FULL_LEVERAGE)
        left = np.maximum(1 - leverages, 1 - FULL_LEVERAGE)
        scores /= left if kind == "HC3" else np.sqrt(left)
    else:
        alone = _lone_rows(whitening, design, residuals)
    scores[alone] = np.sqrt(weights[alone] * (variance or whitening.variance))
    scale = np.abs(scores).max() or 1.0
    scores /= scale
    products = measure(replace(design, weights=scores * scores), precise=whitening.products.precise)
    correction = whitening.products.n_rows / whitening.degrees_of_freedom if kind == "HC1" else 1
    return whitening.whitened_products(products) * (correction * scale**2)


def _scores(
    whitening: Whitening, design: Design, residuals: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Yield each row's score, z * weight * residual, in blocks."""
    table, errors = design.table(), design.row_weights() * residuals
    for start, stop in spans(design.n_rows, _BLOCK_VALUES / design.n_features):
        rows = slice(start, stop)
        yield rows, whitening.whitened(table.read(start, stop)) * errors[rows, None]


def cluster_products(
    whitening: Whitening, design: Design, residuals: Floats, codes: Indices
) -> Floats:
    """Return the sum over the clusters of their total scores' outer products."""
    if (count := int(codes.max()) + 1) < 2:
        raise ValueError("Clustering needs at least two groups.")
    totals = np.zeros((count, whitening.n_parameters))
    for rows, scores in _scores(whitening, design, residuals):
        order = np.argsort(codes[rows], kind="stable")
        present, starts = np.unique(codes[rows][order], return_index=True)
        totals[present] += np.add.reduceat(scores[order], starts)
    return totals.T @ totals


def clustered(
    whitening: Whitening,
    design: Design,
    residuals: Floats,
    codes: Indices,
    factors: Iterable[slice],
) -> Covariance:
    """Return Liang and Zeger's estimate, times G / (G - 1) * (n - 1) / (n - k).

    Effects nested in the clusters do not count in k. `factors` are the text columns' features.
    """
    products, count = cluster_products(whitening, design, residuals, codes), int(codes.max()) + 1
    spectrum = np.linalg.eigvalsh(products)
    blind = np.zeros((whitening.n_parameters, 0))  # which are among those of no variance
    if spectrum.min(initial=np.inf) <= _WITHIN * spectrum.max(initial=whitening.variance):
        blind = _within_clusters(whitening, design, codes)
    df = whitening.degrees_of_freedom + _nested_rank(whitening, blind, factors)
    correction = count / (count - 1) * (design.n_rows - 1) / df
    return Covariance("cluster", products * correction, count - 1, blind)


def _within_clusters(whitening: Whitening, design: Design, codes: Indices) -> Floats:
    """Return the directions of z that are zero outside one cluster.

    The residuals are orthogonal to these within each cluster, so their scores vanish whatever y is.
    They are the eigenvectors of sum(weight z z') over a cluster that have the eigenvalue 1.
    """
    weights, k = design.row_weights(), whitening.n_parameters
    traces = np.bincount(codes, weights * whitening.leverages(design))
    order, starts = kernels.sort_by_group(codes, len(traces))
    directions = [np.zeros((0, k))]
    for g in np.flatnonzero(traces > 1 - _WITHIN):
        rows, root = design.take(order[starts[g] : starts[g + 1]]), np.zeros((0, k))
        for _, z in _scores(whitening, rows, rows.row_weights() ** -0.5):
            root = np.vstack([root, z])
            root = np.asarray(np.linalg.qr(root, mode="r")) if len(root) > k else root
        _, values, vectors = np.linalg.svd(root, full_matrices=False)
        directions.append(vectors[values**2 > 1 - _WITHIN])
    return np.vstack(directions).T


def _nested_rank(whitening: Whitening, blind: Floats, factors: Iterable[slice]) -> int:
    """Return how many parameters, beyond a constant, belong to effects nested in the clusters."""

    def is_within(vectors: Floats) -> Any:
        return ((blind.T @ vectors) ** 2).sum(axis=0) > (1 - _WITHIN) * (vectors**2).sum(axis=0)

    if not (whitening.has_constant and is_within(whitening.ones)):
        return 0
    features = whitening.factor.root()  # each feature's coordinates in z, less those of its mean
    nested = is_within(np.pad(features, ((0, int(whitening.centre)), (0, 0))))
    for levels in factors:
        nested[levels] = nested[levels].all()
    if not nested.any():
        return 0
    effects = Whitening(whitening.centred.select(np.flatnonzero(nested)), centre=whitening.centre)
    return effects.n_parameters - effects.has_constant


def autocorrelated(whitening: Whitening, design: Design, residuals: Floats, lags: int) -> Floats:
    """Return Newey and West's estimate, whose weights are those of sums over a moving window."""
    padding = np.zeros((lags, whitening.n_parameters))
    total, earlier = np.zeros((whitening.n_parameters,) * 2), padding
    for rows, scores in _scores(whitening, design, residuals):
        is_last = rows.stop == design.n_rows
        joined = np.vstack([earlier, scores, padding] if is_last else [earlier, scores])
        running = np.cumsum(joined, axis=0)
        windows = running[lags:].copy()
        windows[1:] -= running[: len(running) - lags - 1]
        total += windows.T @ windows
        earlier = joined[len(joined) - lags :]
    alone = design.take(_lone_rows(whitening, design, residuals))
    if alone.n_rows:  # these get the pooled variance
        z = whitening.whitened(alone.table().read(0, alone.n_rows))
        variances = alone.row_weights() * whitening.variance
        total += (lags + 1) * (z.T * variances) @ z
    return total / (lags + 1)
