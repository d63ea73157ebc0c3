"""Ridge with the strength chosen by leave-one-out or K-fold validation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._checks import check_flag, check_non_negative
from fastreg._data.design import Design
from fastreg._docs import documented
from fastreg._progress import Advance, progress, silent
from fastreg._recoding import Layout
from fastreg._solvers.folds import Fold, Folds, Split, held_out_errors, one_standard_error
from fastreg._solvers.leave_one_out import LeaveOneOut, leave_one_out
from fastreg._solvers.ridge import ridge_path, ridge_suits_moments, solve_ridge_per_target
from fastreg._solvers.solution import Solution
from fastreg._sums import Sums
from fastreg._typing import Features, Floats, Mask
from fastreg.estimators.base import Training
from fastreg.estimators.least_squares import Ridge, check_converged
from fastreg.estimators.penalties import PenaltyOptions
from fastreg.estimators.scoring import (
    FROM_SQUARES,
    MSE,
    R2,
    check_scorable,
    score,
    score_from_squares,
)
from fastreg.estimators.validated import Search, ValidatedModel, warn_at_edge

_PROBES = np.array([10.0, 1e3, 1e6])  # how far past the grid's edge to look
_MOST_REENCODINGS = 2000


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
        design, encoding, alphas = training.data, training.layout.encoding, self._grid()
        assert isinstance(design, Design)
        penalty = self._penalty(design.n_features, encoding)
        with progress(self.verbose, len(alphas), "alpha") as advance:
            method = leave_one_out(design, penalty, alphas.min(), centre=self.fit_intercept)
            if encoding is not None and encoding.depends_on_rows:
                method.residuals = partial(self._reencoded_residuals, training)  # type: ignore[method-assign]
                method.errors = partial(LeaveOneOut.errors, method)  # type: ignore[method-assign]
            scores, mse = self._score_rows(method, alphas)
            advance(len(alphas))

        def within_one_error(targets: slice, best: int) -> Mask:
            if self.scoring not in (None, MSE):
                raise ValueError('With leave-one-out, rule="1se" needs the default scoring.')
            rows = (method.residuals(alphas[[best]])[:, targets, 0] ** 2).mean(
                axis=1
            ) * method.weights
            rows /= 1 if self.scoring is None else method.weights.mean()
            margin = rows.std(ddof=1) / np.sqrt(len(rows))
            curve = scores[:, targets].mean(axis=1)
            return curve >= curve[best] - margin  # type: ignore[no-any-return]

        fitted, warnings = self._choose(
            training,
            alphas,
            scores,
            within_one_error,
            lambda probes: self._score_rows(method, probes)[0],
            method.path(alphas),
            method.solve,
        )
        fitted["mse_path_"] = mse.mean(axis=1, keepdims=True)
        if self.store_cv_results:
            residuals = method.residuals(alphas)
            rows = design.targets()[:, :, None] - residuals
            if self.scoring is None:
                rows = method.weights[:, None, None] * residuals**2
            fitted["cv_results_"] = rows if training.target_shape else rows[:, 0]
        for warning in warnings:
            warning()
        return fitted

    def _reencoded_residuals(self, training: Training, alphas: Floats) -> Floats:
        """Return leave-one-out residuals where each fold has its own fills and pooled levels."""
        n = training.data.n_rows
        if n > _MOST_REENCODINGS:
            raise ValueError(
                "An encoder that imputes or pools has to be learnt again for every row left out, "
                f"which allows {_MOST_REENCODINGS:,} rows. Pass cv=5 or another number of folds."
            )
        folds, out = (
            self._folds(training, [Split(None, slice(i, i + 1)) for i in range(n)], None),
            [],
        )
        for fold in map(folds.get, range(n)):
            assert isinstance(fold.test, Design)
            fits = self._path(fold.train, fold.layout, alphas)
            fitted = fold.test.predict(fits.coef, fits.intercept, (len(fits.coef),))
            out.append((fold.test.targets() - fitted.reshape(len(alphas), -1)).T)
        return np.array(out)

    def _score_rows(self, method: LeaveOneOut, alphas: Floats) -> tuple[Floats, Floats]:
        """Return leave-one-out scores and mean squared errors, by alpha and target."""
        design, weights, squares = method.design, method.weights, method.errors(alphas).T
        mse = squares / weights.sum()
        if self.scoring is None:
            return -squares / design.n_rows, mse
        y = design.targets()
        if self.scoring in FROM_SQUARES:
            variance = np.array([design.for_target(t).target_variance() for t in range(y.shape[1])])
            return score_from_squares(self.scoring, mse, variance), mse
        identity, scores = Ridge(fit_intercept=False), np.empty_like(mse)
        identity._become(identity._fitted(Solution(np.ones((1, 1)), np.zeros(1)), _ONE_COLUMN))
        for a in range(len(alphas)):
            for t, fitted in enumerate((y - method.residuals(alphas[[a]])[:, :, 0]).T):
                scores[a, t] = score(
                    self.scoring, identity, fitted[:, None], y[:, t], design.weights
                )
        return scores, mse

    def _path(self, data: Design | Sums, layout: Layout, alphas: Floats) -> Solution:
        penalty = self._penalty(data.n_features, layout.encoding)
        return check_converged(ridge_path(data, alphas, penalty, centre=self.fit_intercept))

    def _score_fold(self, fold: Fold, alphas: Floats) -> tuple[Floats, Floats, bool]:
        """Return one fold's scores and mean squared errors, by alpha and target."""
        check_scorable([self.scoring or R2], (fold.test_rows or fold.test).n_rows)
        fits, k = self._path(fold.train, fold.layout, alphas), fold.test.n_targets
        scores, mse, coarse = np.empty((len(alphas), k)), np.empty((len(alphas), k)), False
        for t in range(k):
            test, own = fold.test.for_target(t), Solution(fits.coef[t::k], fits.intercept[t::k])
            mse[:, t], lacking = held_out_errors(test, own)
            coarse |= lacking
            if self.scoring is None or self.scoring in FROM_SQUARES:
                scores[:, t] = score_from_squares(
                    self.scoring or R2, mse[:, t], test.target_variance()
                )
            elif fold.test_rows is None:
                raise ValueError(f"A stream can be scored only by one of {list(FROM_SQUARES)}.")
            else:
                scores[:, t] = _score_each(self.scoring, own, fold.test_rows.for_target(t))
        return scores, mse, coarse or fits.needs_precision

    def _search(self, folds: Folds, training: Training) -> Search:
        def validate(alphas: Floats, advance: Advance = silent) -> list[Floats]:
            results = []
            for k in range(folds.n_folds):  # in turn, as wide folds call BLAS
                results.append(self._score_fold(folds.get(k), alphas))
                advance(1)
            return [np.stack(values, axis=-1) for values in zip(*results, strict=True)]

        alphas = self._grid()
        with progress(self.verbose, folds.n_folds, "fold") as advance:
            scores, mse, coarse = validate(alphas, advance)
        path = self._path(folds.whole, training.layout, alphas)
        penalty = self._penalty(folds.whole.n_features, training.layout.encoding)
        fitted, warnings = self._choose(
            training._replace(data=folds.whole),
            alphas,
            scores.mean(axis=2),
            lambda targets, best: one_standard_error(-scores[:, targets].mean(axis=1), best),
            lambda probes: validate(probes)[0].mean(axis=2),
            path,
            partial(
                solve_ridge_per_target,
                folds.whole,
                penalty=penalty,
                max_iter=None,
                centre=self.fit_intercept,
            ),
        )
        fitted["mse_path_"] = mse.mean(axis=1)
        return Search(fitted, bool(coarse.any()) or path.needs_precision, warnings)

    def _choose(
        self,
        training: Training,
        alphas: Floats,
        scores: Floats,
        within_one_error: Callable[[slice, int], Mask],
        score_probes: Callable[[Floats], Floats],
        path: Solution,
        solve: Callable[[Floats], Solution],
    ) -> tuple[dict[str, Any], list[Callable[[], object]]]:
        """Pick alpha from scores by alpha and target; return attributes and pending warnings."""
        data, k = training.data, training.data.n_targets
        separate = check_flag("alpha_per_target", self.alpha_per_target) and k > 1
        chosen, warnings = [], []
        for targets in [slice(t, t + 1) for t in range(k)] if separate else [slice(None)]:
            curve = scores[:, targets].mean(axis=1)
            choice = best = int(np.nan_to_num(curve, nan=-np.inf).argmax())
            if self.rule == "1se":
                choice = int(np.where(within_one_error(targets, best), alphas, -1).argmax())
            chosen.append((alphas[choice], curve[choice]))
            if choice == best and alphas.max() > alphas.min() > 0:
                scale = (data.for_target(targets.start) if separate else data).target_variance()
                check = partial(self._check_edge, alphas, best, curve[best], scale)
                warnings.append(
                    partial(check, lambda a, t=targets: score_probes(a)[:, t].mean(axis=1))
                )
        alpha, best_score = np.array(chosen).T if separate else map(float, chosen[0])
        final = solve(np.resize(alpha, k))
        coefs = path.coef.reshape(len(alphas), k, -1).transpose(1, 2, 0)
        return self._fitted(check_converged(final), training) | {
            "alpha_": alpha,
            "best_score_": best_score,
            "alphas_": alphas,
            "scores_": scores if separate else scores.mean(axis=1),
            "coef_path_": coefs if k > 1 else coefs[0],
        }, warnings  # type: ignore[return-value]

    def _check_edge(
        self,
        alphas: Floats,
        best: int,
        best_score: float,
        variance: float,
        score_probes: Callable[[Floats], Floats],
    ) -> None:
        alpha, scoring = alphas[best], self.scoring or (MSE if self.cv is None else R2)
        if alphas.min() < alpha < alphas.max():
            return
        end, further = ("largest", "larger") if alpha == alphas.max() else ("smallest", "smaller")
        probes = alpha * _PROBES if end == "largest" else alpha / _PROBES[:2]
        gain = np.nan_to_num(score_probes(probes), nan=-np.inf).max() - best_score
        loss, scale = (
            (1 - best_score, 1.0) if scoring == R2 else (best_score, variance * (scoring == MSE))
        )
        warn_at_edge(alpha, end, gain, loss, scale, f"Add {further} alphas.")


_ONE_COLUMN = Training(Design.of(np.zeros((1, 1))), Layout(), ())


def _score_each(scoring: Any, fits: Solution, test: Design) -> list[float]:
    """Score each fit as a `Ridge` model, on the test rows' features."""
    rows, model, scores = test.consolidated(), Ridge(), []
    X = rows.parts[0][1] if rows.sparse is None else rows.sparse.matrix()
    for a in range(len(fits.coef)):
        fit = Solution(fits.coef[[a]], fits.intercept[[a]])
        model._become(model._fitted(fit, Training(rows, Layout(), ())))
        scores.append(score(scoring, model, X, rows.targets()[:, 0], rows.weights))
    return scores
