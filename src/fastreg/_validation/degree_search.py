"""Choosing a polynomial's degree by held-out errors."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._moments.recoding import recode
from fastreg._moments.training import relearn_basis, up_to
from fastreg._predictors.fit import Results
from fastreg._solvers.polynomial import solve_terms
from fastreg._solvers.task import LEAST_SQUARES, Task
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Fold, Folds
from fastreg._validation.scoring import standard_error

_ROUNDING = 1e-24  # errors closer than this share of the variance of y are equal

TaskFor: TypeAlias = Callable[[Problem, Terms], Task]


def search_degrees(
    folds: Folds, degrees: list[int], task_for: TaskFor, rule: str
) -> tuple[int, Results]:
    """Return the degree that the rule picks, and the errors of each."""
    by_fold = []
    for k in range(folds.n_folds):
        fold = folds.get(k)
        # The basis matters only to a penalty, or to the least norm of a fit that lacks full rank.
        is_plain = fold.train.has_products and task_for(fold.train, fold.terms) is LEAST_SQUARES
        if not is_plain or factorise(fold.train.trusted_products()).rank < fold.train.n_features:
            fold = _about_training_means(fold)
        by_fold.append([_errors(fold, degree, task_for) for degree in degrees])
    train, test = np.array(by_fold).T
    excess = test - test[test.mean(axis=1).argmin()]
    margin = _ROUNDING * folds.whole.problem.target_variances.mean()
    if rule == "1se":  # folds differ far more from each other than degrees do
        margin += standard_error(excess)
    degree = degrees[int((excess.mean(axis=1) <= margin).argmax())]
    return degree, Results(
        degree_=degree, degrees_=np.array(degrees), train_mse_path_=train, mse_path_=test
    )


def _errors(fold: Fold, degree: int, task_for: TaskFor) -> list[float]:
    """Return the training and test errors of one degree."""
    (train, terms), (test, _) = (up_to(degree, rows, fold.terms) for rows in fold[:2])
    fit, _ = solve_terms(train, terms, task := task_for(train, terms))
    fit.certificate.warn_unless_optimal(task.tol, task.max_iter, fit.n_iter)
    return [fit.errors(rows).mean() for rows in (train, test)]


def _about_training_means(fold: Fold) -> Fold:
    """Fit a fold's basis to its training rows, so that the test rows have no say in it."""
    own = relearn_basis(fold.train, fold.terms)
    train, test = (
        rows.changed(own.expand, lambda products: recode(products, fold.terms, own))
        for rows in fold[:2]
    )
    return Fold(train, test, own)
