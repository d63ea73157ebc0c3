"""Fitting many groups: each to its own rows, and as near the pooled fit as those allow."""

from typing import Any

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.measuring import measure, measure_for_any_fit
from fastreg._moments.products import CONDITION_LIMIT, CrossProducts, factorise
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._solvers.columns import ColumnMoments
from fastreg._solvers.normal_equations import null_component, null_space
from fastreg._solvers.penalty import NO_PENALTY, varies
from fastreg._solvers.unpenalised import MOST_COLUMNS, moments_of
from fastreg.estimators.base import Training
from fastreg.estimators.least_squares import LinearRegression, Ridge

_TASK_ROWS = 2**15
_KERNEL_WORK = 2**27  # rows times columns squared; a larger group is quicker on its own


def fit_groups(pooled: Any, training: Training, codes: Indices, skipped: Mask) -> Floats:
    """Return coefficients and then the intercept, by group and target."""
    design, alpha = training.data, _plain_ridge(pooled, training)
    assert isinstance(design, Design)
    order, starts = kernels.sort_by_group(codes, len(skipped))
    rows, p, centre = design.by_rows().take(order), design.n_features, pooled.fit_intercept
    coef, fits = (
        np.atleast_2d(pooled.coef_),
        np.full((len(skipped), design.n_targets, p + 1), np.nan),
    )
    rank = pooled.rank_ if alpha == 0 and pooled.rank_ is not None else _rank(pooled, design)
    if alpha is not None and (len(order) // len(skipped) + 8 * p) * p**2 < _KERNEL_WORK:
        table, resolution = rows.table(), design.resolution

        def regress(span: tuple[int, int]) -> None:
            edges, out = starts[span[0] : span[1] + 1], fits[span[0] : span[1]]
            kernels.regress_groups(table, edges, alpha, resolution, centre, coef, rank, out)

        run(regress, spans(len(skipped), _TASK_ROWS * len(skipped) / len(order)), design.n_jobs)
    bounds = None
    if not isinstance(pooled, LinearRegression):
        bounds = pooled._penalty(p, training.layout.encoding).bounds
    elif pooled.positive:
        bounds = np.array([[0], [np.inf]])
    for g in np.flatnonzero(np.isnan(fits[:, 0, p]) & ~skipped):
        own = rows.take(slice(starts[g], starts[g + 1]))
        fitted = pooled._solve(training._replace(data=own))
        fits[g, :, :p], fits[g, :, p] = fitted["coef_"], fitted["intercept_"]
        sums = fitted["_sums"]
        _fill_open(fits[g], sums if sums and sums.precise else own, coef, rank, bounds, centre)
    return fits


def _plain_ridge(model: Any, training: Training) -> float | None:
    """Return the alpha of a model that the group kernel can fit."""
    if isinstance(model, LinearRegression):
        return None if model.positive else 0.0
    if isinstance(model, Ridge) and np.ndim(model.alpha) == 0:
        plain = model._penalty(training.data.n_features, training.layout.encoding) is NO_PENALTY
        return float(model.alpha) if plain else None
    return None


def _rank(pooled: Any, design: Design) -> int:
    """Return the rank of all the rows' features, or their number if they are too many to factor."""
    if design.n_features > MOST_COLUMNS:
        return design.n_features
    if pooled._sums is not None:
        factor = factorise(pooled._sums.about(centre=pooled.fit_intercept))
        if pooled._sums.precise or factor.condition() <= CONDITION_LIMIT:
            return factor.rank
    return factorise(measure(design, precise=True).about(centre=pooled.fit_intercept)).rank


def _fill_open(
    fit: Floats,
    own: Design | CrossProducts,
    pooled: Floats,
    rank: int,
    bounds: Floats | None,
    centre: bool,
) -> None:
    """Move a group's fit towards the pooled coefficients within the null space of its rows."""
    p, coef = own.n_features, fit[:, :-1]
    if isinstance(own, Design) and p > MOST_COLUMNS:
        columns = ColumnMoments(own.consolidated(), centre=centre)
        weight, means, squares = columns.weight, columns.means, columns.squares
    else:
        own = own if isinstance(own, CrossProducts) else measure_for_any_fit(own)
        sums = own.about(centre=centre)
        weight, means, squares = sums.weight, sums.means[:p], sums.spreads[:p]
    varying = varies(weight, means, squares, own.resolution)
    step = (pooled - coef) * ~varying
    if 1 < (n_varying := int(varying.sum())) <= MOST_COLUMNS:
        sums = moments_of(own, np.flatnonzero(varying), centre=centre)
        factor = factorise(sums)
        if factor.rank < min(n_varying, rank):
            step[:, varying] = null_component((pooled - coef)[:, varying], null_space(sums, factor))
    if bounds is not None:  # the pooled coefficients keep to them, but a projection need not
        outside = ((coef + step < bounds[0]) | (coef + step > bounds[1]))[:, varying].any(axis=1)
        step[np.ix_(outside, varying)] = 0
    fit[:, -1] -= step @ means
    coef[:] = np.where(varying, coef + step, pooled)
