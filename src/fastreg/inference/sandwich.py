"""Covariances that allow unequal variances, or correlation between nearby rows.

Each is a sum over blocks of rows, so that rows in memory and Dask's blocks take the same steps.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.columns import squared_norms
from fastreg._moments.measuring import measure
from fastreg._runtime.parallel import lock_of, spans
from fastreg.inference.effect_whitening import EffectWhitening
from fastreg.inference.meat import Meat, Scores
from fastreg.inference.whitening import Whitening

HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3")
_BLOCK_VALUES = 2**17  # enough to hide each block's overhead, and few enough to stay in cache
FULL_LEVERAGE = 1 - 1e-10  # a row above this is fitted exactly, whatever its y
# The residual of such a row is rounding: under these shares of the noise, and of y's deviation.
_SMALL_RESIDUAL, _ROUNDED_RESIDUAL = 1e-6, 1e-9


@dataclass(frozen=True)
class Covariance:
    """An estimate of the covariance of the coefficients of z, and what its tests need."""

    kind: str
    meat: Meat
    df: int
    blind: Floats | None = None  # orthonormal directions (columns) whose variance it cannot see
    blind_levels: Mask | None = None  # the same for the levels' coordinates
    df_along: Callable[[Floats], Floats] | None = None  # if each direction (row) has its own
    n_clusters: tuple[int, ...] = ()
    # For each clustering: the effective number of clusters, by feature and then for the intercept.
    effective_clusters: list[Floats] = field(default_factory=list)
    lags: int | None = None


def _lone_rows(whitening: Whitening, design: Design, residuals: Floats) -> Indices:
    """Return the rows of leverage one, whose residuals say nothing of their variance."""
    weights, n_rows = design.row_weights(), whitening.products.n_rows
    rounding = _ROUNDED_RESIDUAL**2 * whitening.total_squares / n_rows + whitening.rounding_squares
    limit = _SMALL_RESIDUAL**2 * whitening.variance + rounding
    rows = np.flatnonzero((weights * residuals**2 < limit) & (weights > 0))
    if len(rows) and whitening.absorbs:  # a row that the effects alone fit has z = 0
        some = design.take(rows)
        rows = rows[
            weights[rows] * squared_norms(whitening.project(some), some) > 1 - FULL_LEVERAGE
        ]
    if not len(rows):
        return rows
    return rows[weights[rows] * whitening.leverages(design.take(rows)) >= FULL_LEVERAGE]


def _scores(
    whitening: Whitening, design: Design, errors: Floats, least_rows: int = 0
) -> Iterator[Scores]:
    """Yield each row's z * error, in blocks."""
    rows, levels = whitening.project(design), whitening.level_scores(design, errors)
    least = max(
        _BLOCK_VALUES / (whitening.size + 1), least_rows, 0 if levels is None else levels.shape[1]
    )
    for start, stop in spans(design.n_rows, least):
        dense = rows.read(start, stop) * errors[start:stop, None]
        yield Scores(dense, None if levels is None else levels[start:stop])


def _meat(whitening: Whitening, design: Design, errors: Floats) -> Meat:
    """Return the sum of (z * error)(z * error)' over the rows."""
    if isinstance(whitening, EffectWhitening):
        return reduce(operator.add, map(Scores.meat, _scores(whitening, design, errors)))
    scale = np.abs(errors).max() or 1.0
    products = measure(
        replace(design, weights=(errors / scale) ** 2), precise=whitening.products.precise
    )
    with lock_of(whitening):  # its factor has working memory
        return Meat(whitening.whitened_products(products) * scale**2)


def heteroskedastic(
    whitening: Whitening,
    design: Design,
    residuals: Floats,
    kind: str,
    leverages: Floats | None = None,
    variance: float | None = None,
) -> Meat:
    """Return White's estimate, with the corrections of MacKinnon and White (1985).

    A row of leverage one gets the pooled `variance`, by default that of least squares.
    """
    weights = design.row_weights()
    copies = weights if whitening.are_counts else 1.0  # each with its own error and leverage
    own = np.sign(weights) if whitening.are_counts else weights
    errors = own * np.sqrt(copies) * residuals
    if kind in ("HC2", "HC3"):
        leverages = own * whitening.leverages(design) if leverages is None else leverages
        alone = np.flatnonzero(leverages >= FULL_LEVERAGE)
        left = np.maximum(1 - leverages, 1 - FULL_LEVERAGE)
        errors /= left if kind == "HC3" else np.sqrt(left)
    else:
        alone = _lone_rows(whitening, design, residuals)
        alone = alone[weights[alone] == 1] if whitening.are_counts else alone
    errors[alone] = np.sqrt(weights[alone] * (variance or whitening.variance))
    correction = whitening.n_rows / whitening.degrees_of_freedom if kind == "HC1" else 1
    return _meat(whitening, design, errors) * correction


class Lagged(NamedTuple):
    """Newey and West's estimate for a run of rows, with the scores that its neighbours need."""

    meat: Meat
    head: Scores
    tail: Scores
    lags: int

    @classmethod
    def of(cls, scores: Scores, lags: int) -> Lagged:
        """Return it for some rows' scores."""
        tail = slice(max(len(scores.dense) - lags, 0), None)
        return cls(_bartlett(scores, lags), scores.take(slice(lags)), scores.take(tail), lags)

    def __add__(self, later: Lagged) -> Lagged:  # type: ignore[override]
        lags, n = self.lags, len(self.tail.dense) + len(later.tail.dense)
        apart = _bartlett(self.tail, lags) + _bartlett(later.head, lags)
        across = _bartlett(self.tail.followed_by(later.head), lags) + apart * -1
        head = self.head.followed_by(later.head).take(slice(lags))
        tail = self.tail.followed_by(later.tail).take(slice(max(n - lags, 0), None))
        return Lagged(self.meat + later.meat + across, head, tail, lags)


def _bartlett(scores: Scores, lags: int) -> Meat:
    """Weigh the products of nearby rows as sums over a moving window do."""
    n = len(scores.dense)
    running = np.cumsum(np.pad(scores.dense, ((lags + 1, lags), (0, 0))), axis=0)
    windows = Scores(running[lags + 1 :] - running[: n + lags])
    if scores.levels is not None:
        from scipy.sparse import csc_array

        rows = (np.arange(n)[:, None] + np.arange(lags + 1)).ravel()
        band = csc_array((np.ones(len(rows)), rows, np.arange(n + 1) * (lags + 1)), (n + lags, n))
        windows = windows._replace(levels=(band @ scores.levels).tocsr())
    return windows.meat() * (1 / (lags + 1))


def autocorrelated(whitening: Whitening, design: Design, residuals: Floats, lags: int) -> Lagged:
    """Return Newey and West's estimate for rows of positive weight, in their order."""
    blocks = _scores(whitening, design, design.row_weights() * residuals, 8 * lags)
    total: Lagged = reduce(operator.add, (Lagged.of(scores, lags) for scores in blocks))
    if len(alone := _lone_rows(whitening, design, residuals)):  # these get the pooled variance
        rows = design.take(alone)
        errors = np.sqrt(rows.row_weights() * whitening.variance)
        pooled = map(Scores.meat, _scores(whitening, rows, errors))
        return total._replace(meat=reduce(operator.add, pooled, total.meat))
    return total
