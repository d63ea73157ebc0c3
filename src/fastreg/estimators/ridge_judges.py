"""The two ways in which `RidgeCV` scores its alphas: leaving rows out, and folds."""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._moments.recoding import Layout
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solution import Solution
from fastreg._validation.folds import Fold, Folds, held_out_errors, one_standard_error
from fastreg._validation.leave_one_out import LeaveOneOut
from fastreg.estimators.base import Training
from fastreg.estimators.least_squares import Ridge
from fastreg.estimators.scoring import (
    FROM_SQUARES,
    MSE,
    R2,
    score,
    score_from_squares,
)

Path: TypeAlias = Callable[[Design | CrossProducts, Layout, Floats], Solution]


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
    """Scores and mean squared errors by alpha and target, from leaving out each row in turn.

    A scorer is called once for each of the `parts`, which are the targets that share an alpha.
    """

    def __init__(
        self, method: LeaveOneOut, scoring: Any, alphas: Floats, parts: list[slice]
    ) -> None:
        self.method, self.scoring, self.alphas, self.parts = method, scoring, alphas, parts
        self.scores, self.mse = self._judge(alphas)

    def try_alphas(self, alphas: Floats) -> tuple[Floats, Floats]:
        """Return the scores and mean squared errors of other alphas."""
        return self._judge(alphas)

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
            return score_from_squares(self.scoring, mse, target_variances(design)), mse
        # A scorer wants a model and features: give it the predictions, and the identity.
        scores, y = np.empty_like(mse), design.targets()
        for a in range(len(alphas)):
            fitted = y - method.residuals(alphas[[a]])[:, :, 0]
            for part in self.parts:
                k = len(y[0, part])
                identity = Solution(np.eye(k), np.zeros(k))
                scores[a, part] = _score(
                    self.scoring, identity, fitted[:, part], y[:, part], design
                )
        return scores, mse


class FoldJudge:
    """As `RowJudge`, from folds. `fold_mse` has a last axis for those."""

    def __init__(
        self,
        folds: Folds,
        path: Path,
        scoring: Any,
        alphas: Floats,
        parts: list[slice],
        advance: Advance = silent,
    ) -> None:
        self.folds, self.path, self.scoring = folds, path, scoring or R2
        self.alphas, self.parts, self.needs_precision = alphas, parts, False
        self._fold_scores, self.fold_mse = self._judge(alphas, advance)
        self.scores, self.mse = self._fold_scores.mean(axis=2), self.fold_mse.mean(axis=2)

    def try_alphas(self, alphas: Floats) -> tuple[Floats, Floats]:
        """See `RowJudge`."""
        scores, mse = self._judge(alphas, silent)
        return scores.mean(axis=2), mse.mean(axis=2)

    def within_one_error(self, targets: slice, best: int) -> Mask:
        """See `RowJudge`."""
        return one_standard_error(-self._fold_scores[:, targets].mean(axis=1), best)

    def _judge(self, alphas: Floats, advance: Advance) -> tuple[Floats, Floats]:
        results = []
        for k in range(self.folds.n_folds):  # in turn, as wide folds may call BLAS
            results.append(self._judge_fold(self.folds.get(k), alphas))
            advance(1)
        scores, mse, n_rows = (np.stack(values, axis=-1) for values in zip(*results, strict=True))
        if self.scoring == R2 and n_rows.min() < 2:  # one row has no variance, so use all the rows'
            scores = score_from_squares(R2, mse, target_variances(self.folds.whole)[:, None])
        return scores, mse

    def _judge_fold(self, fold: Fold, alphas: Floats) -> tuple[Floats, Floats, int]:
        fits, test = fold.with_mean_effects(self.path(fold.train, fold.layout, alphas)), fold.test
        mse, coarse = held_out_errors(test, fits)
        mse = mse.reshape(len(alphas), -1)
        self.needs_precision |= coarse or fits.needs_precision
        if self.scoring in FROM_SQUARES:
            n_rows = (
                test.n_rows
                if isinstance(test, CrossProducts)
                else np.count_nonzero(test.row_weights())
            )
            return score_from_squares(self.scoring, mse, target_variances(test)), mse, int(n_rows)
        if fold.test_rows is None:
            raise ValueError(f"A stream can be scored only by one of {list(FROM_SQUARES)}.")
        rows, scores = fold.test_rows.consolidated(), np.empty_like(mse)
        X, y = rows.parts[0][1] if rows.sparse is None else rows.sparse.matrix(), rows.targets()
        coefs, intercepts = fits.coef.reshape(*mse.shape, -1), fits.intercept.reshape(mse.shape)
        for a, part in product(range(len(alphas)), self.parts):
            fit = Solution(coefs[a, part], intercepts[a, part])
            scores[a, part] = _score(self.scoring, fit, X, y[:, part], rows)
        return scores, mse, rows.n_rows


def target_variances(data: Design | CrossProducts) -> Floats:
    """Return each target's variance."""
    if isinstance(data, CrossProducts):
        return data.spreads[data.n_features :] / data.weight
    return np.array([data.for_target(t).target_variance() for t in range(data.n_targets)])


def _score(scoring: Any, fit: Solution, X: Any, y: Floats, rows: Design) -> float:
    """Call a scorer on a model with those coefficients, and on y in the shape that it was given."""
    shape = (len(fit.coef),) if len(fit.coef) == rows.n_targets and rows.target_shape else ()
    model, training = Ridge(), Training(Design.of(fit.coef), Layout(), shape)
    model._become(model._fitted(fit, training))
    return score(scoring, model, X, y.reshape(-1, *shape), rows.weights)
