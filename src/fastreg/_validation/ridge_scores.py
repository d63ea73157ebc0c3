"""Ridge's held-out scores at any alphas: by leaving out each row, or by folds."""

from collections.abc import Callable
from itertools import count, product
from typing import Any

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats, Mask
from fastreg._moments.training import Training
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Fold, Folds
from fastreg._validation.leave_one_out import leave_one_out
from fastreg._validation.scoring import (
    FROM_SQUARES,
    MSE,
    R2,
    one_standard_error,
    score,
    score_from_squares,
    standard_error,
)

# Returns an estimator with those coefficients and intercepts, for a scorer to call.
type AsModel = Callable[[Floats, Any], Any]


class RidgeScores:
    """Scores and mean squared errors by alpha, target and fold, each computed once.

    A scorer is called once for each of the `parts`, which are the targets that share an alpha.
    """

    _known: Floats
    round_size = 1  # how many alphas cost little more than one

    def __init__(
        self, whole: Training, task: Task, scoring: Any, parts: list[slice], as_model: AsModel
    ) -> None:
        self.whole, self.task, self.scoring, self.parts = whole.problem, task, scoring, parts
        self._as_model, self._is_matrix = as_model, bool(whole.targets.shape)
        self._places: dict[float, int] = {}  # of each alpha in `_known`

    def at(self, alphas: Floats) -> Floats:
        """Return the scores, and then the errors."""
        asked = alphas.tolist()
        if new := sorted(set(asked) - self._places.keys()):
            found = np.array(self._score(np.array(new)))
            self._known = np.concatenate([self._known, found], 1) if self._places else found
            self._places |= zip(new, count(len(self._places)), strict=False)
        return self._known.take([self._places[alpha] for alpha in asked], 1)

    def _score(self, alphas: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def within_one_error(self, alphas: Floats, targets: slice, best: int) -> Mask:
        """Return which alphas score within one standard error of the best."""
        return one_standard_error(-self.at(alphas)[0][:, targets].mean(axis=1), best)

    def path(self, alphas: Floats) -> Solution:
        """Return every target's fit to all the rows at each alpha."""
        return solve(self.whole, self.task._replace(alphas=alphas, is_final=False), warn=True)

    def training_errors(self, alphas: Floats) -> Floats:
        """Return the mean squared errors of those fits."""
        return self.path(alphas).errors(self.whole)

    def final(self, alphas: Floats) -> Solution:
        """Return the exact fit to all the rows, at one alpha or at one for each target."""
        return solve(
            self.whole, self.task._replace(alphas=alphas, per_target=len(alphas) > 1), warn=True
        )

    def _call(
        self, coef: Floats, intercept: Floats, X: Any, y: Floats, weights: Floats | None
    ) -> float:
        """Call the scorer with y in the shape that it was given."""
        if not (self._is_matrix and len(coef) == self.whole.n_targets):
            coef, intercept, y = coef[0], intercept[0], y[:, 0]
        return score(self.scoring, self._as_model(coef, intercept), X, y, weights)


class FoldScores(RidgeScores):
    """From a fit to each fold. `task_for` gives the task under a fold's terms."""

    def __init__(
        self,
        folds: Folds,
        task_for: Callable[[Terms], Task],
        scoring: Any,
        parts: list[slice],
        as_model: AsModel,
    ) -> None:
        super().__init__(folds.whole, task_for(folds.whole.terms), scoring or R2, parts, as_model)
        self.folds, self._task_for = folds, task_for
        self.advance: Advance = silent

    def _score(self, alphas: Floats) -> tuple[Floats, Floats]:
        results = []
        for k in range(self.folds.n_folds):  # in turn, as wide folds may call BLAS
            results.append(self._score_fold(self.folds.get(k), alphas))
            self.advance(1)
        scores, mse, n_rows = (np.stack(values, axis=-1) for values in zip(*results, strict=True))
        if self.scoring == R2 and n_rows.min() < 2:  # one row has no variance, so use all the rows'
            scores = score_from_squares(R2, mse, self.whole.marginals.target_variances[:, None])
        return scores, mse

    def _score_fold(self, fold: Fold, alphas: Floats) -> tuple[Floats, Floats, int]:
        task, test = self._task_for(fold.terms)._replace(alphas=alphas, is_final=False), fold.test
        fits = fold.with_mean_effects(solve(fold.train, task, warn=True))
        mse = fits.errors(test).reshape(len(alphas), -1)
        if self.scoring in FROM_SQUARES:
            return score_from_squares(self.scoring, mse, test.target_variances), mse, test.n_rows
        if test.rows is None:
            raise ValueError(f"A stream can be scored only by one of {list(FROM_SQUARES)}.")
        rows, scores = test.rows.consolidated(), np.empty_like(mse)
        X, y = rows.parts[0][1] if rows.sparse is None else rows.sparse.matrix(), rows.targets()
        coefs = fits.full_coef(test.n_features).reshape(*mse.shape, -1)
        for a, part in product(range(len(alphas)), self.parts):
            intercepts = fits.intercept.reshape(mse.shape)[a, part]
            scores[a, part] = self._call(coefs[a, part], intercepts, X, y[:, part], rows.weights)
        return scores, mse, test.n_rows


class RowScores(RidgeScores):
    """From leaving out each row in turn, which counts as one fold."""

    def __init__(
        self, whole: Training, task: Task, scoring: Any, parts: list[slice], as_model: AsModel
    ) -> None:
        super().__init__(whole, task, scoring, parts, as_model)
        self.method = leave_one_out(self.whole, task)
        self.round_size = self.method.round_size

    def _score(self, alphas: Floats) -> tuple[Floats, Floats]:
        if alphas[0] < self.method.least_alpha:
            self.method = leave_one_out(self.whole, self.task._replace(alphas=alphas))
        method, design = self.method, self.whole.design
        squares = method.errors(alphas).T
        scores, mse = -squares / design.n_rows, squares / method.weights.sum()
        if self.scoring in FROM_SQUARES:
            scores = score_from_squares(self.scoring, mse, self.whole.target_variances)
        elif self.scoring is not None:  # it gets the predictions as features, and the identity
            y = design.targets()
            for a in range(len(alphas)):
                fitted = y - method.residuals(alphas[[a]])[:, :, 0]
                for part in self.parts:
                    k = len(y[0, part])
                    scores[a, part] = self._call(
                        np.eye(k), np.zeros(k), fitted[:, part], y[:, part], design.weights
                    )
        return scores[:, :, None], mse[:, :, None]

    def within_one_error(self, alphas: Floats, targets: slice, best: int) -> Mask:
        """See `RidgeScores`. The standard error is over the rows."""
        if self.scoring not in (None, MSE):
            raise ValueError('With leave-one-out, rule="1se" needs the default scoring.')
        residuals = self.method.residuals(alphas[[best]])[:, targets, 0]
        errors = (residuals**2).mean(axis=1) * self.method.weights
        if self.scoring is not None:
            errors /= self.method.weights.mean()
        curve = self.at(alphas)[0][:, targets, 0].mean(axis=1)
        close: Mask = curve >= curve[best] - standard_error(errors)
        return close

    def path(self, alphas: Floats) -> Solution:
        """See `RidgeScores`."""
        return self.method.path(alphas) or super().path(alphas)

    def training_errors(self, alphas: Floats) -> Floats:
        """See `RidgeScores`."""
        errors = self.method.training_errors(alphas)
        return super().training_errors(alphas) if errors is None else errors

    def final(self, alphas: Floats) -> Solution:
        """See `RidgeScores`."""
        return (len(alphas) == 1 and self.method.final(alphas[0])) or super().final(alphas)

    def each_row(self, alphas: Floats) -> Floats:
        """Return each row's weighted squared errors or, with a scorer, its predictions."""
        residuals = self.method.residuals(alphas)
        if self.scoring is None:
            return self.method.weights[:, None, None] * residuals**2
        return self.whole.design.targets()[:, :, None] - residuals
