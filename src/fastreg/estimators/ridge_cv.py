"""Ridge with the strength chosen by leave-one-out or K-fold validation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._checks import check_flag, check_non_negative
from fastreg._data.design import Design
from fastreg._docs import documented
from fastreg._progress import progress
from fastreg._recoding import Layout
from fastreg._solvers.folds import Folds, Split
from fastreg._solvers.leave_one_out import LeaveOneOut, leave_one_out
from fastreg._solvers.ridge import ridge_path, ridge_suits_moments, solve_ridge_per_target
from fastreg._solvers.solution import Solution
from fastreg._sums import Sums
from fastreg._typing import Features, Floats
from fastreg.estimators.base import Training
from fastreg.estimators.least_squares import check_converged
from fastreg.estimators.penalties import PenaltyOptions
from fastreg.estimators.ridge_judges import FoldJudge, Reencoded, RowJudge
from fastreg.estimators.scoring import MSE, R2
from fastreg.estimators.validated import Search, ValidatedModel, warn_at_edge

# How far past each edge of the grid to look, to see whether going on would matter.
_ABOVE, _BELOW = np.array([10.0, 1e3, 1e6]), np.array([0.1, 1e-3])


@documented
@dataclass(eq=False, repr=False)
class RidgeCV(PenaltyOptions, ValidatedModel):
    """`Ridge` with alpha chosen by exact leave-one-out, or by K-fold validation.

    Parameters
    ----------
    alphas : array-like, default=(0.1, 1.0, 10.0)
    cv : int, splitter or list of (train, test) indices, optional
        By default, each row is left out in turn. Streams need a number.
    scoring : str or callable, optional
        A scikit-learn scorer or its name. By default, negative mean squared error for
        leave-one-out and R2 for folds, as in scikit-learn.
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

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    cv: Any = None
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
        if self.cv is None and not alphas.all():
            raise ValueError("alphas must be above 0 for leave-one-out.")
        if check_flag("store_cv_results", self.store_cv_results) and self.cv is not None:
            raise ValueError("store_cv_results is for leave-one-out; it cannot be used with cv.")
        return alphas

    def _validate(self, training: Training, X: Features, y: Any, groups: Any) -> dict[str, Any]:
        if self.cv is not None or groups is not None:
            return super()._validate(training, X, y, groups)
        alphas = self._grid()
        with progress(self.verbose, len(alphas), "alpha") as advance:
            method = self._leave_one_out(training, alphas)
            method.expect(np.append(alphas.max() * _ABOVE, alphas.min() * _BELOW))
            judge = RowJudge(method, self.scoring, alphas)
            advance(len(alphas))
        training = training._replace(data=method.whole)
        search = self._choose(training, judge, method.path(alphas), method.solve)
        search.fitted["mse_path_"] = judge.mse.mean(axis=1, keepdims=True)
        if self.store_cv_results:
            rows = judge.each_row()
            search.fitted["cv_results_"] = rows if training.target_shape else rows[:, 0]
        return search.announce()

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
        alphas, whole, centre = self._grid(), folds.whole, self.fit_intercept
        with progress(self.verbose, folds.n_folds, "fold") as advance:
            judge = FoldJudge(folds, self._path, self.scoring, alphas, advance)
        path = self._path(whole, training.layout, alphas)
        penalty = self._penalty(whole.n_features, training.layout.encoding)
        solve = partial(
            solve_ridge_per_target, whole, penalty=penalty, max_iter=None, centre=centre
        )
        search = self._choose(training._replace(data=whole), judge, path, solve)
        search.fitted["mse_path_"] = judge.mse.mean(axis=1)
        return search._replace(needs_precision=judge.needs_precision or path.needs_precision)

    def _path(self, data: Design | Sums, layout: Layout, alphas: Floats) -> Solution:
        penalty = self._penalty(data.n_features, layout.encoding)
        return check_converged(ridge_path(data, alphas, penalty, centre=self.fit_intercept))

    def _choose(
        self,
        training: Training,
        judge: RowJudge | FoldJudge,
        path: Solution,
        solve: Callable[[Floats], Solution],
    ) -> Search:
        """Pick alpha, for all targets or for each, and fit it."""
        data, alphas, k = training.data, judge.alphas, training.data.n_targets
        separate = check_flag("alpha_per_target", self.alpha_per_target) and k > 1
        chosen, warnings = [], list[Callable[[], object]]()
        for targets in [slice(t, t + 1) for t in range(k)] if separate else [slice(None)]:
            curve = judge.scores[:, targets].mean(axis=1)
            choice = best = int(np.nan_to_num(curve, nan=-np.inf).argmax())
            if self.rule == "1se":
                choice = int(np.where(judge.within_one_error(targets, best), alphas, -1).argmax())
            chosen.append((alphas[choice], curve[choice]))
            if choice == best:
                own = data.for_target(targets.start) if separate else data
                warnings.append(partial(self._check_edge, judge, targets, best, own))
        alpha, best_score = np.array(chosen).T if separate else map(float, chosen[0])
        coefs = path.coef.reshape(len(alphas), k, -1).transpose(1, 2, 0)
        fitted = self._fitted(check_converged(solve(np.resize(alpha, k))), training) | {
            "alpha_": alpha,
            "best_score_": best_score,
            "alphas_": alphas,
            "scores_": judge.scores if separate else judge.scores.mean(axis=1),
            "coef_path_": coefs if k > 1 else coefs[0],
        }
        return Search(fitted, False, warnings)

    def _check_edge(
        self, judge: RowJudge | FoldJudge, targets: slice, best: int, data: Design | Sums
    ) -> None:
        alpha, least, most = judge.alphas[best], judge.alphas.min(), judge.alphas.max()
        if not most > least > 0 or least < alpha < most:
            return
        end, further = ("largest", "larger") if alpha == most else ("smallest", "smaller")
        beyond = judge.score(alpha * (_ABOVE if alpha == most else _BELOW))[:, targets].mean(axis=1)
        best_score, scoring = judge.scores[best, targets].mean(), judge.scoring or MSE
        gain = np.nan_to_num(beyond, nan=-np.inf).max() - best_score
        loss, scale = best_score, data.target_variance() if scoring == MSE else 0.0
        if scoring == R2:
            loss, scale = 1 - best_score, 1.0
        warn_at_edge(alpha, end, gain, loss, scale, f"Add {further} alphas.")
