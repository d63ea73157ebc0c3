"""Ridge with the strength chosen by leave-one-out or K-fold validation."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import check_flag, check_non_negative
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Floats
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._moments.recoding import Layout
from fastreg._solvers.elastic_net import Settings
from fastreg._solvers.ridge import ridge_path, ridge_suits_moments, solve_ridge_per_target
from fastreg._solvers.solution import Solution
from fastreg._validation.folds import Folds
from fastreg._validation.leave_one_out import LeaveOneOut, leave_one_out
from fastreg._validation.splits import Split
from fastreg.estimators.base import Training
from fastreg.estimators.grid_edges import DEFAULT_ALPHAS, is_default_grid
from fastreg.estimators.least_squares import check_converged
from fastreg.estimators.penalties import PenaltyOptions
from fastreg.estimators.ridge_edges import ABOVE, BELOW, RidgeCurve
from fastreg.estimators.ridge_judges import FoldJudge, Reencoded, RowJudge, target_variances
from fastreg.estimators.validated import Search, ValidatedModel

_ROWS_TO_EXPLORE = 400  # per column; with more, the first errors tend to settle the matter


class _Scored(NamedTuple):
    """A grid's scores, and the ways to fit all the rows that scoring it prepared."""

    judge: RowJudge | FoldJudge
    whole: Design | CrossProducts
    path: Callable[[Floats], Solution]  # every target at each alpha
    solve: Callable[[Floats], Solution]  # each target at its own


@documented
@parameters
class RidgeCV(PenaltyOptions, ValidatedModel):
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
    cv: Any = None
    shuffle: bool = False
    random_state: Any = None
    scoring: Any = None
    alpha_per_target: bool = False
    store_cv_results: bool = False
    rule: str = "min"
    verbose: bool | int = False
    gcv_mode: str | None = None

    def _suits_moments(self, design: Design) -> bool:
        return ridge_suits_moments(design)

    def _new_stream(self, n_jobs: int | None) -> Any:
        if self.cv is None:
            raise ValueError(
                "Leave-one-out reads the rows twice, so a stream needs cv=5 or similar."
            )
        return super()._new_stream(n_jobs)

    def _grid(self) -> Floats:
        alphas = check_non_negative("alphas", self.alphas)
        if check_flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("store_cv_results is for leave-one-out; it cannot be used with cv.")
        return alphas

    def _validate(self, training: Training, X: Features, y: Any, groups: Any) -> dict[str, Any]:
        if self.cv is not None or groups is not None:
            return super()._validate(training, X, y, groups)
        design, parts = training.data, self._parts(training.data)

        def validate(alphas: Floats) -> _Scored:
            with progress(self.verbose, len(alphas), "alpha") as advance:
                method = self._leave_one_out(training, alphas)
                if design.n_rows < _ROWS_TO_EXPLORE * design.n_features:
                    above = np.outer([1, ABOVE[-1]], ABOVE).ravel()
                    method.expect(np.append(alphas.max() * above, alphas.min() * BELOW))
                judge = RowJudge(method, self.scoring, alphas, parts)
                advance(len(alphas))
            return _Scored(judge, method.whole, method.path, method.solve)

        search, judge = self._choose(training, validate)
        assert isinstance(judge, RowJudge)
        search.fitted["mse_path_"] = judge.mse.mean(axis=1, keepdims=True)
        if self.store_cv_results:
            rows = judge.each_row()
            search.fitted["cv_results_"] = rows if training.target_shape else rows[:, 0]
        return search.announce()

    def _parts(self, data: Design | CrossProducts) -> list[slice]:
        """Return the sets of targets that share an alpha."""
        if check_flag("alpha_per_target", self.alpha_per_target):
            return [slice(t, t + 1) for t in range(data.n_targets)]
        return [slice(None)]

    def _leave_one_out(self, training: Training, alphas: Floats) -> LeaveOneOut:
        design, encoding = training.data, training.layout.encoding
        assert isinstance(design, Design)
        penalty = self._penalty(design.n_features, encoding)
        if encoding is None or not encoding.depends_on_rows:
            return leave_one_out(design, penalty, alphas, centre=self.fit_intercept)
        splits = [Split(None, slice(i, i + 1)) for i in range(design.n_rows)]
        folds = self._folds(training, splits, None)
        return Reencoded(folds, self._path, penalty, centre=self.fit_intercept)

    def _search(self, folds: Folds, training: Training) -> Search:
        whole, centre = folds.whole, self.fit_intercept
        penalty = self._penalty(whole.n_features, training.layout.encoding)
        solve = partial(
            solve_ridge_per_target, whole, penalty=penalty, max_iter=None, centre=centre
        )

        def validate(alphas: Floats) -> _Scored:
            with progress(self.verbose, folds.n_folds, "fold") as advance:
                judge = FoldJudge(
                    folds, self._path, self.scoring, alphas, self._parts(whole), advance
                )
            return _Scored(judge, whole, partial(self._path, whole, training.layout), solve)

        search, judge = self._choose(training, validate)
        assert isinstance(judge, FoldJudge)
        search.fitted["mse_path_"] = judge.fold_mse.mean(axis=1)
        return search._replace(needs_precision=judge.needs_precision or search.needs_precision)

    def _path(self, data: Design | CrossProducts, layout: Layout, alphas: Floats) -> Solution:
        penalty = self._penalty(data.n_features, layout.encoding)
        return check_converged(ridge_path(data, alphas, penalty, centre=self.fit_intercept))

    def _choose(
        self, training: Training, validate: Callable[[Floats], _Scored]
    ) -> tuple[Search, RowJudge | FoldJudge]:
        """Score the grid and what lies beyond it; pick alpha, for all targets or for each."""
        judge, data, fit, solve = validate(self._grid())
        path, curve, k = fit(judge.alphas), RidgeCurve(judge), data.n_targets
        if np.ptp(judge.alphas):
            penalty = self._penalty(data.n_features, training.layout.encoding)
            curve.explore(data, path, Settings(0.0, penalty, self.fit_intercept, 0.0, 0), fit)
        gains, warnings = curve.gains(), list[Callable[[], object]]()
        if gains.any() and is_default_grid(self.alphas):
            judge, data, fit, solve = validate(curve.longer_grid())
            path = fit(judge.alphas)
        elif gains.any() and self.rule == "min":
            warnings.append(partial(curve.warn, target_variances(data)))
        alphas, chosen = judge.alphas, []
        for targets, goes_on in zip(judge.parts, gains, strict=True):
            scores = judge.scores[:, targets].mean(axis=1)
            allowed = goes_on | ((curve.edges[0] <= alphas) & (alphas <= curve.edges[1]))
            choice = int(np.where(allowed & ~np.isnan(scores), scores, -np.inf).argmax())
            if self.rule == "1se":
                close = judge.within_one_error(targets, choice) & allowed
                choice = int(np.where(close, alphas, -1).argmax())
            chosen.append((alphas[choice], scores[choice]))
        alpha, best_score = np.array(chosen).T if len(chosen) > 1 else chosen[0]
        coefs = path.coef.reshape(len(alphas), k, -1).transpose(1, 2, 0)
        solution = check_converged(solve(np.resize(alpha, k)))
        fitted = self._fitted(solution, training._replace(data=data)) | {
            "alpha_": alpha,
            "best_score_": best_score,
            "alphas_": alphas,
            "scores_": judge.scores if len(chosen) > 1 else judge.scores.mean(axis=1),
            "coef_path_": coefs if k > 1 else coefs[0],
        }
        return Search(fitted, path.needs_precision, warnings), judge
