"""Covariances that do not assume equal, independent errors, in whitened coordinates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastreg._data.design import Design
from fastreg._measuring import measure
from fastreg._parallel import spans
from fastreg._typing import Floats, Indices
from fastreg.inference.geometry import Geometry

HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3")
_BLOCK_VALUES = 2**17  # enough to hide each block's overhead, and few enough to stay in cache
FULL_LEVERAGE = 1 - 1e-10  # a row above this is fitted exactly, whatever its y


def heteroskedastic(geometry: Geometry, design: Design, residuals: Floats, kind: str) -> Floats:
    """Return White's estimate, with the corrections of MacKinnon and White (1985)."""
    weights = design.row_weights()
    scores = weights * residuals
    if kind in ("HC2", "HC3"):
        leverages = weights * geometry.leverages(design)
        left = np.where(leverages < FULL_LEVERAGE, 1 - leverages, np.inf)
        alone = np.isinf(left)  # such a row's residual says nothing, so it gets the pooled variance
        scores /= left if kind == "HC3" else np.sqrt(left)
        scores[alone] = np.sqrt(
            weights[alone] * geometry.residual_squares / geometry.degrees_of_freedom
        )
    scale = np.abs(scores).max() or 1.0
    scores /= scale
    sums = measure(replace(design, weights=scores * scores), precise=geometry.sums.precise)
    correction = geometry.sums.n_rows / geometry.degrees_of_freedom if kind == "HC1" else 1
    return geometry.whitened_products(sums) * (correction * scale**2)


def _scores(
    geometry: Geometry, design: Design, residuals: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Yield each row's pull on the whitened parameters, in blocks."""
    table, pulls = design.table(), design.row_weights() * residuals
    for start, stop in spans(design.n_rows, _BLOCK_VALUES / design.n_features):
        rows = slice(start, stop)
        yield rows, geometry.whitened(table.read(start, stop)) * pulls[rows, None]


def clustered(geometry: Geometry, design: Design, residuals: Floats, codes: Indices) -> Floats:
    """Return Liang and Zeger's estimate, with the usual correction for few clusters."""
    count = int(codes.max()) + 1
    if count < 2:
        raise ValueError('cov="cluster" needs at least two groups.')
    totals = np.zeros((count, geometry.n_parameters))
    for rows, scores in _scores(geometry, design, residuals):
        order = np.argsort(codes[rows], kind="stable")
        present, starts = np.unique(codes[rows][order], return_index=True)
        totals[present] += np.add.reduceat(scores[order], starts)
    correction = count / (count - 1) * (design.n_rows - 1) / geometry.degrees_of_freedom
    return totals.T @ totals * correction


def autocorrelated(geometry: Geometry, design: Design, residuals: Floats, lags: int) -> Floats:
    """Return Newey and West's estimate, whose weights are those of sums over a moving window."""
    padding = np.zeros((lags, geometry.n_parameters))
    total, earlier = np.zeros((geometry.n_parameters,) * 2), padding
    for rows, scores in _scores(geometry, design, residuals):
        is_last = rows.stop == design.n_rows
        joined = np.vstack([earlier, scores, padding] if is_last else [earlier, scores])
        running = np.cumsum(joined, axis=0)
        windows = running[lags:].copy()
        windows[1:] -= running[: len(running) - lags - 1]
        total += windows.T @ windows
        earlier = joined[len(joined) - lags :]
    return total / (lags + 1)
