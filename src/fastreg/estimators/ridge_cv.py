"""Ridge with the strength chosen by leave-one-out or K-fold validation."""

from dataclasses import KW_ONLY
from typing import Any

from fastreg._base.checks import check_flag, check_non_negative
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Floats
from fastreg._moments.training import Training
from fastreg._predictors.fit import LinearFit
from fastreg._solvers.task import Task
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Folds
from fastreg._validation.grid_edges import DEFAULT_ALPHAS, is_default_grid
from fastreg._validation.ridge_scores import FoldScores, RidgeScores, RowScores
from fastreg._validation.ridge_search import search_ridge
from fastreg.estimators.least_squares import Ridge
from fastreg.estimators.penalties import PenalisedModel
from fastreg.estimators.validated import ValidatedModel


@documented
@parameters
class RidgeCV(PenalisedModel, ValidatedModel):
    """`Ridge` with alpha chosen by exact leave-one-out, or by K-fold validation.

    Parameters
    ----------
    alphas : array-like, default=(0.1, 1.0, 10.0)
        The default goes on at either end until no alpha beyond it is more than 1% better.
    cv : int, splitter or list of (train, test) indices, optional
        By default, each row is left out in turn. Streams need a number.
    {shuffle}
    {seed}
    scoring : str or callable, optional
        A scikit-learn scorer or its name. By default, negative mean squared error for
        leave-one-out and R2 for folds, as in scikit-learn. If a fold has one test row, every
        fold's R2 uses the variance of all the rows.
    alpha_per_target : bool, default=False
    store_cv_results : bool, default=False
        Keep each row's weighted squared leave-one-out error, or with `scoring` its prediction.
    {rule}
    {fit_intercept}
    {positive}
    {penalty}
    {verbose}
    {formula}
    {common}
    gcv_mode
        Accepted for scikit-learn's sake. It cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
    alphas_ : ndarray of shape (n_alphas,)
    scores_ : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
    mse_path_ : ndarray of shape (n_alphas, n_folds)
        With one column for leave-one-out.
    coef_path_ : ndarray of shape (n_features, n_alphas) or (n_targets, n_features, n_alphas)
    cv_results_ : ndarray of shape (n, n_alphas) or (n, n_targets, n_alphas)
    """

    alphas: Any = DEFAULT_ALPHAS
    _: KW_ONLY
    scoring: Any = None
    alpha_per_target: bool = False
    store_cv_results: bool = False
    verbose: bool | int = False
    gcv_mode: str | None = None

    def _new_stream(self, n_jobs: int | None) -> Any:
        if self.cv is None:
            raise ValueError(
                "Leave-one-out reads the rows twice, so a stream needs cv=5 or similar."
            )
        return super()._new_stream(n_jobs)

    def _task_for(self, terms: Terms) -> Task:
        if check_flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("store_cv_results is for leave-one-out; it cannot be used with cv.")
        return Task(check_non_negative("alphas", self.alphas), 0.0, self._shape(terms))

    def _task(self, training: Training) -> Task:
        return self._task_for(training.terms)._replace(is_final=False)

    def _parts(self, training: Training) -> list[slice]:
        """Return the sets of targets that share an alpha."""
        if check_flag("alpha_per_target", self.alpha_per_target):
            return [slice(t, t + 1) for t in range(training.problem.n_targets)]
        return [slice(None)]

    def _validate(self, training: Training, X: Features, y: Any, groups: Any) -> LinearFit:
        if self.cv is not None or groups is not None:
            return super()._validate(training, X, y, groups)
        task = self._task_for(training.terms)
        with progress(self.verbose, len(task.alphas), "alpha") as advance:
            scores = RowScores(training, task, self.scoring, self._parts(training), _as_ridge)
            fit = self._choose(training, scores)
            advance(len(task.alphas))
        if self.store_cv_results:
            rows = scores.each_row(fit.results["alphas_"])
            fit.results["cv_results_"] = rows if training.targets.shape else rows[:, 0]
        return fit

    def _search(self, folds: Folds) -> LinearFit:
        scores = FoldScores(
            folds, self._task_for, self.scoring, self._parts(folds.whole), _as_ridge
        )
        with progress(self.verbose, folds.n_folds, "fold") as scores.advance:
            return self._choose(folds.whole, scores)

    def _choose(self, training: Training, scores: RidgeScores) -> LinearFit:
        found = search_ridge(scores, is_default_grid(self.alphas), self.rule)
        return self._fitted(training, *found, retain=False)


def _as_ridge(coef: Floats, intercept: Any) -> Ridge:
    """Return the model that a scorer is given."""
    model = Ridge()
    vars(model).update(coef_=coef, intercept_=intercept)
    return model
