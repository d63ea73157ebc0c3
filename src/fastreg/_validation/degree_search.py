"""Choosing a polynomial's degree by held-out errors."""

from collections.abc import Callable

import numpy as np

from fastreg._moments.problem import Problem
from fastreg._moments.recoding import recode
from fastreg._moments.training import relearn_basis, up_to
from fastreg._predictors.fit import Results
from fastreg._solvers.polynomial import solve_terms
from fastreg._solvers.task import LEAST_SQUARES, Task
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Fold, Folds
from fastreg._validation.scoring import standard_error

_ROUNDING = 1e-24  # errors closer than this share of the variance of y are equal

type TaskFor = Callable[[Problem, Terms], Task]


def search_degrees(
    folds: Folds, degrees: list[int], task_for: TaskFor, rule: str
) -> tuple[int, Results]:
    """Return the degree that the rule picks, and the errors of each."""
    by_fold = [_errors(folds.get(k), degrees, task_for) for k in range(folds.n_folds)]
    train, test = np.array(by_fold).T
    excess = test - test[test.mean(axis=1).argmin()]
    margin = _ROUNDING * folds.whole.problem.target_variances.mean()
    if rule == "1se":  # folds differ far more from each other than degrees do
        margin += standard_error(excess)
    degree = degrees[int((excess.mean(axis=1) <= margin).argmax())]
    return degree, Results(
        degree_=degree, degrees_=np.array(degrees), train_mse_path_=train, mse_path_=test
    )


def _errors(
    fold: Fold, degrees: list[int], task_for: TaskFor, *, is_own: bool = False
) -> list[list[float]]:
    """Return the training and test errors of each degree. `is_own`: the basis is the fold's."""
    errors = []
    for degree in degrees:
        (train, terms), (test, _) = (up_to(degree, rows, fold.terms) for rows in fold[:2])
        task = task_for(train, terms)
        # The basis matters only to a penalty, or to the least norm of a fit that lacks full rank.
        is_plain = task is LEAST_SQUARES and train.has_products
        fit = solve_terms(train, terms, task)[0] if is_own or is_plain else None
        if fit is None or not (is_own or fit.rank == train.n_features):
            return _errors(_about_training_means(fold), degrees, task_for, is_own=True)
        fit.certificate.warn_unless_optimal(task.tol, task.max_iter, fit.n_iter)
        errors.append([float(fit.errors(rows).mean()) for rows in (train, test)])
    return errors


def _about_training_means(fold: Fold) -> Fold:
    """Fit a fold's basis to its training rows, so that the test rows have no say in it."""
    own = relearn_basis(fold.train, fold.terms)
    train, test = (
        rows.changed(own.expand, lambda products: recode(products, fold.terms, own))
        for rows in fold[:2]
    )
    return Fold(train, test, own)
