"""Polynomial regression, without the matrix of terms."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._moments.problem import Problem
from fastreg._moments.training import Training, up_to
from fastreg._predictors.fit import LinearFit
from fastreg._solvers.plan import uses_products
from fastreg._solvers.polynomial import in_raw_powers, polynomial_task, solve_terms
from fastreg._solvers.task import LEAST_SQUARES, Task
from fastreg._terms.terms import Polynomial, Terms
from fastreg._validation.degree_search import search_degrees
from fastreg._validation.folds import Folds
from fastreg.estimators import inferring, streams
from fastreg.estimators.linear import LinearModel
from fastreg.estimators.validated import ValidatedModel


class _Polynomial(LinearModel):
    interaction_only: bool
    alpha: float
    l1_ratio: float

    fit_batches = streams.fit_batches
    summary, predict_interval = inferring.summary, inferring.predict_interval

    def _is_unconstrained(self) -> bool:
        return not self.alpha

    def _task_for(self, problem: Problem, terms: Terms) -> Task:
        alpha = check_number("alpha", self.alpha)
        ratio = check_number("l1_ratio", self.l1_ratio, 0, 1)
        if alpha and uses_products(problem, LEAST_SQUARES):
            problem.products()  # which then give the columns' deviations too
        return polynomial_task(problem, terms, alpha, ratio)

    def _solve(self, training: Training) -> LinearFit:
        problem, terms, targets, _ = training
        solution, redundant = solve_terms(problem, terms, task := self._task_for(problem, terms))
        solution.certificate.warn_unless_optimal(task.tol, task.max_iter, solution.n_iter)
        fit = self._fitted(training, solution, {"rank_": solution.rank})
        fit.results["coef_"], fit.results["intercept_"] = self._shaped(
            *in_raw_powers(solution, terms), targets
        )
        fit.redundant = redundant
        return fit


@documented
@parameters
class PolynomialRegression(_Polynomial):
    """Least squares on all products of the columns up to a degree.

    It fits and predicts with centred, scaled columns, so that calendar years or large
    integers lose nothing, and reports the coefficients of the raw powers.

    Parameters
    ----------
    degree : int, default=2
    interaction_only : bool, default=False
        Leave out terms that use a column twice.
    alpha : float, default=0.0
    l1_ratio : float from 0 to 1, default=0.0
        The penalty of `ElasticNet`. It acts on the coefficients of the products of the
        standardised columns, as after `StandardScaler` and then `PolynomialFeatures`.
    {formula}
    {common}

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        For the raw powers, in the order of `PolynomialFeatures` without its constant.
        Without a penalty, powers that add nothing, such as the square of a flag, stay at zero.
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int or None
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """

    degree: int = 2
    interaction_only: bool = False
    alpha: float = 0.0
    l1_ratio: float = 0.0

    partial_fit = streams.partial_fit

    def _polynomial(self) -> Polynomial:
        degree = check_integer("degree", self.degree)
        return degree, check_flag("interaction_only", self.interaction_only)


@documented
@parameters
class PolynomialRegressionCV(_Polynomial, ValidatedModel):
    """`PolynomialRegression` with the degree chosen by cross-validation, from one pass.

    Parameters
    ----------
    degrees : list of int, default=(1, 2, 3, 4, 5)
    cv : int, splitter or list of (train, test) indices, default=5 folds
        With a number, row i goes to fold ``i % cv``, so that sorted rows test no extrapolation.
    {shuffle}
    {seed}
    rule : {"min", "1se"}, default="min"
        Choose the least error, or the lowest degree whose excess over it, fold by fold, is
        within one standard error.
    interaction_only, alpha, l1_ratio
        As for `PolynomialRegression`.
    {formula}
    {common}

    Attributes
    ----------
    degree_ : int
    degrees_ : ndarray of shape (n_degrees,)
        In increasing order.
    mse_path_, train_mse_path_ : ndarray of shape (n_degrees, n_folds)
        Held-out and training errors.
    coef_, intercept_, n_features_in_, feature_names_in_
        As for `PolynomialRegression`.
    """

    degrees: Any = (1, 2, 3, 4, 5)
    _: KW_ONLY
    interaction_only: bool = False
    alpha: float = 0.0
    l1_ratio: float = 0.0

    def _degrees(self) -> list[int]:
        if np.ndim(self.degrees) != 1 or not len(self.degrees):
            raise ValueError(f"degrees must be a list, such as range(1, 6), not {self.degrees!r}.")
        return sorted({check_integer("Each of degrees", degree) for degree in self.degrees})

    def _polynomial(self) -> Polynomial:
        return self._degrees()[-1], check_flag("interaction_only", self.interaction_only)

    def _task(self, training: Training) -> Task:
        return LEAST_SQUARES

    def _search(self, folds: Folds) -> LinearFit:
        degree, results = search_degrees(folds, self._degrees(), self._task_for, self.rule)
        problem, terms = up_to(degree, folds.whole.problem, folds.whole.terms)
        fit = self._solve(Training(problem, terms, folds.whole.targets))
        del fit.results["rank_"]
        fit.results.update(results)
        return fit
