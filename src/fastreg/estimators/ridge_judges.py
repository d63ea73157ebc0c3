"""The two ways in which `RidgeCV` scores its alphas: leaving rows out, and folds."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastreg._data.design import Design
from fastreg._progress import Advance, silent
from fastreg._recoding import Layout
from fastreg._solvers.folds import Fold, Folds, held_out_errors, one_standard_error
from fastreg._solvers.leave_one_out import LeaveOneOut
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solution import Solution
from fastreg._sums import Sums
from fastreg._typing import Floats, Mask
from fastreg.estimators.base import Training
from fastreg.estimators.least_squares import Ridge
from fastreg.estimators.scoring import (
    FROM_SQUARES,
    MSE,
    R2,
    check_scorable,
    score,
    score_from_squares,
)

Path: TypeAlias = Callable[[Design | Sums, Layout, Floats], Solution]


class Reencoded(LeaveOneOut):
    """Leave-one-out where each fold has its own fills and pooled levels."""

    def __init__(self, folds: Folds, path: Path, penalty: Penalty, *, centre: bool) -> None:
        assert isinstance(folds.whole, Design)
        super().__init__(folds.whole, penalty, centre=centre)
        self._folds, self._path = folds, path

    def _without(self, row: int, alphas: Floats) -> tuple[Solution, Design]:
        train, test, layout, _ = self._folds.get(row)
        assert isinstance(test, Design)
        return self._path(train, layout, alphas), test


class RowJudge:
    """Scores and mean squared errors by alpha and target, from leaving out each row in turn."""

    def __init__(self, method: LeaveOneOut, scoring: Any, alphas: Floats) -> None:
        self.method, self.scoring, self.alphas = method, scoring, alphas
        self.scores, self.mse = self._judge(alphas)

    def score(self, alphas: Floats) -> Floats:
        """Return the scores of other alphas."""
        return self._judge(alphas)[0]

    def within_one_error(self, targets: slice, best: int) -> Mask:
        """Return which alphas score within one standard error of the best."""
        if self.scoring not in (None, MSE):
            raise ValueError('With leave-one-out, rule="1se" needs the default scoring.')
        residuals = self.method.residuals(self.alphas[[best]])[:, targets, 0]
        errors = (residuals**2).mean(axis=1) * self.method.weights
        if self.scoring is not None:
            errors /= self.method.weights.mean()
        curve = self.scores[:, targets].mean(axis=1)
        close: Mask = curve >= curve[best] - errors.std(ddof=1) / np.sqrt(len(errors))
        return close

    def each_row(self) -> Floats:
        """Return each row's weighted squared errors or, with a scorer, its predictions."""
        residuals = self.method.residuals(self.alphas)
        if self.scoring is None:
            return self.method.weights[:, None, None] * residuals**2
        return self.method.design.targets()[:, :, None] - residuals

    def _judge(self, alphas: Floats) -> tuple[Floats, Floats]:
        method, design = self.method, self.method.design
        squares = method.errors(alphas).T
        mse = squares / method.weights.sum()
        if self.scoring is None:
            return -squares / design.n_rows, mse
        if self.scoring in FROM_SQUARES:
            variance = [design.for_target(t).target_variance() for t in range(design.n_targets)]
            return score_from_squares(self.scoring, mse, np.array(variance)), mse
        # A scorer wants a model and features: give it the predictions, and the identity.
        identity, scores, y = _as_model(np.ones(1), 0.0), np.empty_like(mse), design.targets()
        for a in range(len(alphas)):
            fitted = y - method.residuals(alphas[[a]])[:, :, 0]
            for t in range(design.n_targets):
                scores[a, t] = score(
                    self.scoring, identity, fitted[:, [t]], y[:, t], design.weights
                )
        return scores, mse


class FoldJudge:
    """As `RowJudge`, from folds. Its errors have a last axis for those."""

    def __init__(
        self, folds: Folds, path: Path, scoring: Any, alphas: Floats, advance: Advance
    ) -> None:
        self.folds, self.path, self.scoring, self.alphas = folds, path, scoring or R2, alphas
        self._fold_scores, self.mse, coarse = self._judge(alphas, advance)
        self.scores, self.needs_precision = self._fold_scores.mean(axis=2), bool(coarse.any())

    def score(self, alphas: Floats) -> Floats:
        """See `RowJudge`."""
        scores: Floats = self._judge(alphas, silent)[0].mean(axis=2)
        return scores

    def within_one_error(self, targets: slice, best: int) -> Mask:
        """See `RowJudge`."""
        return one_standard_error(-self._fold_scores[:, targets].mean(axis=1), best)

    def _judge(self, alphas: Floats, advance: Advance) -> list[Floats]:
        results = []
        for k in range(self.folds.n_folds):  # in turn, as wide folds may call BLAS
            results.append(self._judge_fold(self.folds.get(k), alphas))
            advance(1)
        return [np.stack(values, axis=-1) for values in zip(*results, strict=True)]

    def _judge_fold(self, fold: Fold, alphas: Floats) -> tuple[Floats, Floats, bool]:
        check_scorable([self.scoring], (fold.test_rows or fold.test).n_rows)
        fits, k = self.path(fold.train, fold.layout, alphas), fold.test.n_targets
        (scores, mse), coarse = np.empty((2, len(alphas), k)), fits.needs_precision
        for t in range(k):
            test, own = fold.test.for_target(t), Solution(fits.coef[t::k], fits.intercept[t::k])
            mse[:, t], lacking = held_out_errors(test, own)
            coarse |= lacking
            if self.scoring in FROM_SQUARES:
                scores[:, t] = score_from_squares(self.scoring, mse[:, t], test.target_variance())
            elif fold.test_rows is None:
                raise ValueError(f"A stream can be scored only by one of {list(FROM_SQUARES)}.")
            else:
                scores[:, t] = self._call_scorer(own, fold.test_rows.for_target(t).consolidated())
        return scores, mse, coarse

    def _call_scorer(self, fits: Solution, test: Design) -> list[float]:
        X = test.parts[0][1] if test.sparse is None else test.sparse.matrix()
        return [
            score(self.scoring, _as_model(coef, intercept), X, test.targets()[:, 0], test.weights)
            for coef, intercept in zip(fits.coef, fits.intercept, strict=True)
        ]


def _as_model(coef: Floats, intercept: float) -> Ridge:
    model, training = Ridge(), Training(Design.of(coef[None]), Layout(), ())
    return model._become(model._fitted(Solution(coef[None], np.array([intercept])), training))
