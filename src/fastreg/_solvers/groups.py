"""Fitting many groups: each to its own rows, and as near the pooled fit as those allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._solvers.null_space import MOST_COLUMNS, factor_columns, null_component, null_vectors
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import fits_groups_in_kernel
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task

_TASK_ROWS = 2**15
_FEW_COLUMNS = 100  # whose cross-products are quick to factor, however few the rows


def fit_groups(
    whole: Problem,
    task: Task,
    pooled: Solution,
    codes: Indices,
    skipped: Mask,
    fit_one: Callable[[int, Indices, Problem], Solution] | None = None,
) -> Floats:
    """Return coefficients and then the intercept, by group and target.

    `fit_one`, given a group with its rows and their problem, stands in for the task.
    """
    design, p, centre = whole.design, whole.n_features, whole.centre
    order, starts = kernels.sort_by_group(codes, len(skipped))
    rows, coef = design.by_rows().take(order), np.ascontiguousarray(pooled.full_coef(p))
    fits, rank = np.full((len(skipped), whole.n_targets, p + 1), np.nan), pooled.rank or p
    if (any(task.alphas) or pooled.rank is None) and p <= min(MOST_COLUMNS, design.n_rows):
        rank = factorise(whole.trusted_products().about(centre=centre)).rank
    is_plain = task.shape is UNIFORM and not (task.per_weight or task.per_target or fit_one)
    if is_plain and fits_groups_in_kernel(design, len(skipped)):
        table, resolution, alpha = rows.table(), design.resolution, task.alphas[0]

        def regress(span: tuple[int, int]) -> None:
            edges, out = starts[span[0] : span[1] + 1], fits[span[0] : span[1]]
            kernels.regress_groups(table, edges, alpha, resolution, centre, coef, rank, out)

        run(regress, spans(len(skipped), _TASK_ROWS * len(skipped) / len(order)), design.n_jobs)
    for g in (np.isnan(fits[:, 0, p]) & ~skipped).nonzero()[0].tolist():
        group = Problem(rows.take(slice(starts[g], starts[g + 1])), centre)
        solution = (
            fit_one(g, order[starts[g] : starts[g + 1]], group)
            if fit_one
            else solve(group, task, warn=True)
        )
        fits[g, :, :p], fits[g, :, p] = solution.full_coef(p), solution.intercept
        if any(task.alphas) or solution.rank is None or solution.rank < rank:
            _fill_open(fits[g], group, coef, rank, task)
    return fits


def _fill_open(fit: Floats, group: Problem, pooled: Floats, rank: int, task: Task) -> None:
    """Move a group's fit towards the pooled coefficients within the null space of its rows."""
    marginals, coef = group.marginals.about(centre=group.centre), fit[:, :-1]
    varying = marginals.varying
    step = (pooled - coef) * ~varying
    if (n_varying := int(varying.sum())) > max(group.n_rows, _FEW_COLUMNS):
        # The part in the row space is the least-norm fit to the difference's own predictions.
        difference, rows = (pooled - coef) * varying, group.columns.design
        rows = replace(rows, y=rows.predict(difference, 0.0, (len(coef),)))
        step += difference - solve(Problem(rows, group.centre)).coef
    elif 1 < n_varying <= MOST_COLUMNS:
        products, factor = factor_columns(group, np.flatnonzero(varying))
        if factor.rank < min(n_varying, rank):
            step[:, varying] = null_component(
                (pooled - coef)[:, varying], null_vectors(products, factor)
            )
    if task.shape.bounds is not None:  # the pooled coefficients keep to them; a projection need not
        lower, upper = task.shape.bounds
        outside = ((coef + step < lower) | (coef + step > upper))[:, varying].any(axis=1)
        step[np.ix_(outside, varying)] = 0
    fit[:, -1] -= step @ marginals.means[: group.n_features]
    coef[:] = np.where(varying, coef + step, pooled)
