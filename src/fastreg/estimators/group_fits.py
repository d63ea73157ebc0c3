"""Fitting a pooled model and then each group: alone, cross-validated, or shrunk."""

from typing import Any

import numpy as np

from fastreg._base.checks import check_integer, check_memory
from fastreg._base.types import Features, Floats, Indices, Mask
from fastreg._moments.problem import Problem
from fastreg._moments.training import Training
from fastreg._predictors.fit import LinearFit, Results
from fastreg._solvers.certificate import EXACT
from fastreg._solvers.groups import fit_groups
from fastreg._solvers.shrinkage import shrink_groups
from fastreg._solvers.task import Solution
from fastreg._validation.splits import is_count
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.ridge_cv import RidgeCV
from fastreg.estimators.wrapping import splits_by_group

Validated = RidgeCV | LassoCV | ElasticNetCV
Groupable = LinearRegression | Ridge | Lasso | ElasticNet | Validated


def fit_each_group(
    model: Groupable,
    training: Training,
    X: Features,
    codes: Indices,
    n_groups: int,
    *,
    shrink: bool,
    min_rows: int | None,
    fold_groups: Indices | None,
) -> Results:
    """Fit the model to all the rows, and return a `GroupedRegressor`'s attributes by group.

    `fold_groups` are for the model's splitter. Without them, one that needs groups gets `codes`.
    """
    problem, task = training.problem, model._task(training)
    p, shape, weights = problem.n_features, training.targets.shape, problem.design.weights
    if problem.absorbs:
        raise ValueError("GroupedRegressor cannot absorb effects. Make those columns categorical.")
    if shrink and task.shape.bounds is not None:
        raise ValueError("shrink=True cannot keep to bounds. Leave out bounds and positive.")
    check_memory(
        2 * n_groups * problem.n_targets * (p + 1), "The coefficients", "Use fewer groups."
    )
    least = p + 1 + problem.centre
    if isinstance(model, Validated):
        if fold_groups is None and splits_by_group(model):
            if not shrink:
                raise ValueError(
                    f"cv={model.cv!r} cannot split the rows of one group. Name the models' groups "
                    "in by and pass the splitter's as groups, or set shrink=True."
                )
            fold_groups = codes
        fit = model._validate(training, X, training.source.y, fold_groups)
        least = max(least, _rows_for_folds(model.cv))
    else:
        fit = model._solve(training)
    least = (1 if shrink else least) if min_rows is None else check_integer("min_rows", min_rows)
    n_rows = np.bincount(codes if weights is None else codes[weights > 0], minlength=n_groups)
    small, pooled = n_rows < least, solution_of(fit)
    results = Results(n_rows_=n_rows, is_pooled_=small, pooled_=model._adopt(fit))
    if shrink:
        fits, between, within = shrink_groups(problem, pooled, codes, n_groups)
        results["group_deviations_"], results["residual_deviation_"] = between, within
    elif isinstance(model, Validated):
        fits, results["alpha_"] = _cross_validated(model, training, codes, small, fold_groups)
    else:
        fits = fit_groups(problem, task, pooled, codes, small)
    if np.count_nonzero(small):
        fits[small] = np.column_stack([pooled.coef, pooled.intercept])
    results["coef_"] = fits[..., :p].copy().reshape(-1, *shape, p)
    results["intercept_"] = fits[..., p].copy().reshape(-1, *shape)
    return results


def solution_of(fit: LinearFit) -> Solution:
    """Return a fit's coefficients and intercept, with a row for each target."""
    coef, intercept = fit.predictor.coef, np.asarray(fit.predictor.intercept).ravel()
    return Solution(
        coef.reshape(len(intercept), -1), intercept, EXACT, "", fit.results.get("rank_")
    )


def _rows_for_folds(cv: Any) -> int:
    """Return a row to test for each fold, and for a splitter one more that may only train."""
    if hasattr(cv, "n_splits"):
        return int(cv.n_splits) + 1
    return int(cv) if is_count(cv) and cv else 5


def _cross_validated(
    model: Validated, training: Training, codes: Indices, small: Mask, fold_groups: Indices | None
) -> tuple[Floats, Floats]:
    """Return each group's fit and its alpha, given a model that is fitted to all the rows."""
    pooled = model._linear_fit()
    alphas = np.repeat(np.asarray(pooled.results["alpha_"])[None], len(small), axis=0)

    def fit_one(g: int, rows: Indices, problem: Problem) -> Solution:
        batch = training.source.take(rows)
        own = training._replace(
            problem=Problem(problem.design.gathered(), problem.centre), source=batch
        )
        labels = None if fold_groups is None else fold_groups[rows]
        try:
            fit = model._validate(own, None, batch.y, labels)
        except ValueError as error:
            raise ValueError(
                f"A group of {len(rows)} rows cannot be cross-validated. Raise min_rows, or change "
                f"cv: {error}"
            ) from None
        alphas[g] = fit.results["alpha_"]
        return solution_of(fit)

    task = model._task(training)
    return fit_groups(training.problem, task, solution_of(pooled), codes, small, fit_one), alphas
