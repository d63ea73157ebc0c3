"""Choosing ridge's alpha by held-out scores, on a grid and past its edges."""

from functools import cached_property

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._predictors.fit import Results
from fastreg._solvers.task import Solution
from fastreg._validation.grid_edges import (
    CLEARLY_WORSE,
    MATTERS,
    MOST_DECADES,
    might_gain,
    training_excess,
    warn_at_edge,
)
from fastreg._validation.ridge_scores import RidgeScores
from fastreg._validation.scoring import MSE, R2

_BEST_AT_ONE = R2, "explained_variance", "d2_absolute_error_score"  # other scores are best at zero
_EXACT = 1e-10  # of the variance of y; as for the lasso's `tol`, a smaller error is none
_PAST_THE_SPECTRUM = 1e3  # times the trace of X'X, where every coefficient has all but vanished


def search_ridge(scores: RidgeScores, may_extend: bool, rule: str) -> tuple[Solution, Results]:
    """Return the fit at the best alpha, for all targets or for each, and what the search found."""
    alphas, k = np.asarray(scores.task.alphas), scores.whole.n_targets
    curve = _Curve(scores)
    if curve.edges[0] < curve.edges[1]:
        curve.explore()
    if (gains := curve.gains()).any() and may_extend:
        alphas = curve.longer_grid()
    elif gains.any() and rule == "min":
        curve.warn()
    (by_fold, mse), chosen = scores.at(alphas), []
    by_target = by_fold.mean(axis=2)
    for targets, goes_on in zip(scores.parts, gains, strict=True):
        own, allowed = by_target[:, targets].mean(axis=1), goes_on | ~curve.is_beyond(alphas)
        choice = int(np.where(allowed & ~np.isnan(own), own, -np.inf).argmax())
        if rule == "1se":
            close = scores.within_one_error(alphas, targets, choice) & allowed
            choice = int(np.where(close, alphas, -1).argmax())
        chosen.append((alphas[choice], own[choice]))
    alpha, best_score = np.array(chosen).T if len(chosen) > 1 else chosen[0]
    coefs = scores.path(alphas).full_coef(scores.whole.n_features)
    coefs = coefs.reshape(len(alphas), k, -1).transpose(1, 2, 0)
    return scores.final(np.ravel(alpha)), Results(
        alpha_=alpha,
        best_score_=best_score,
        alphas_=alphas,
        scores_=by_target if len(chosen) > 1 else by_target.mean(axis=1),
        mse_path_=mse.mean(axis=1),
        coef_path_=coefs if k > 1 else coefs[0],
    )


class _Curve:
    """Losses by alpha, for each set of targets that shares one. A loss is a score's shortfall."""

    def __init__(self, scores: RidgeScores) -> None:
        self.scores, self.alphas = scores, np.zeros(0)
        self._probe(np.asarray(scores.task.alphas))
        self.edges, self.least = self.alphas[[0, -1]].tolist(), self.losses.min(axis=0)

    def _by_part(self, values: Floats) -> Floats:
        return (
            values
            if len(self.scores.parts) > 1
            else values.sum(-1, keepdims=True) / values.shape[-1]
        )

    def _probe(self, alphas: Floats) -> None:
        self.alphas = np.array(sorted({*self.alphas.tolist(), *alphas.tolist()}))
        found = self.scores.at(self.alphas)
        scores, self.mse = self._by_part(found.sum(axis=3) / found.shape[3])
        self.losses = np.fmin((self.scores.scoring in _BEST_AT_ONE) - scores, np.inf)

    def explore(self) -> None:
        """Probe past each edge for as long as a gain is possible."""
        whole, task = self.scores.whole, self.scores.task
        decades = 10.0 ** np.arange(1, self.scores.round_size + 1)
        variances = whole.target_variances
        for _ in range(MOST_DECADES // len(decades)):
            last = self.mse[0]
            least = self.mse.min(axis=0)
            lowest = task._replace(alphas=self.alphas[1::-1])
            falls = bool((last <= CLEARLY_WORSE * least).any())
            fitted = self.scores.training_errors(self.alphas[1::-1])
            training, excess = map(
                self._by_part, training_excess(whole, lowest, fitted, is_falling=falls)
            )
            hopes = might_gain(excess, last, least, whole.n_rows) & (
                least > _EXACT * self._by_part(variances)
            )
            if not (hopes.any() and self.alphas[0]):
                break
            self._probe(self.alphas[0] / decades)
        for step in range(2 * MOST_DECADES // len(decades)):
            # Held-out error is no less than the training error, which grows with alpha.
            least = self.losses.min(axis=0)
            hopes = self.losses[-1] <= least + (CLEARLY_WORSE - 1) * np.abs(least)
            hopes &= training < (1 - MATTERS) * self.mse.min(axis=0)
            if not hopes.any() or (step and self.alphas[-1] > _PAST_THE_SPECTRUM * self._trace):
                break
            self._probe(self.alphas[-1] * decades)
        self._refine()

    @cached_property
    def _trace(self) -> float:
        """The trace of X'X, in the units of the penalty."""
        whole = self.scores.whole
        ridge = self.scores.task.penalty(whole).l2
        spreads = whole.marginals.about(centre=whole.centre).spreads
        return float(np.sum(spreads[: len(ridge)][ridge > 0] / ridge[ridge > 0]))

    def _refine(self) -> None:
        """Probe by quarter decades where a parabola in log(alpha) promises a gain."""
        fine = []
        for losses, least in zip(self.losses.T, self.least, strict=True):
            best = int(losses.argmin())
            if 0 < best < len(losses) - 1 and not self.edges[0] < self.alphas[best] < self.edges[1]:
                before, here, after = losses[best - 1 : best + 2].tolist()
                curvature = before + after - 2 * here or 1
                if here - (after - before) ** 2 / (8 * curvature) < least - MATTERS / 2 * abs(
                    least
                ):
                    side = 1 if after < before else -1
                    fine += [
                        self.alphas[best] * 10 ** (side * quarter / 4) for quarter in (-1, 1, 2)
                    ]
        if fine:
            self._probe(np.array(fine)[self.is_beyond(np.array(fine))])

    def is_beyond(self, alphas: Floats) -> Mask:
        """Return which alphas lie past an edge of the grid."""
        return (alphas < self.edges[0]) | (alphas > self.edges[1])  # type: ignore[no-any-return]

    def gains(self) -> Mask:
        """Return which sets of targets do better beyond the grid, by enough to matter."""
        return self.losses.min(axis=0) < self.least - MATTERS * np.abs(self.least)  # type: ignore[no-any-return]

    def _best(self, part: int) -> int:
        """Return the alpha nearest the grid among those that are as good as the best."""
        losses, logs = self.losses[:, part], np.log(self.alphas.clip(1e-300) / self.edges[1])
        close = losses <= losses.min() + MATTERS / 10 * abs(losses.min())
        return int(np.where(close, np.abs(logs), np.inf).argmin())

    def longer_grid(self) -> Floats:
        """Return the grid, going on to one alpha past the best of any targets that gain."""
        best = [self._best(part) for part in np.flatnonzero(self.gains()).tolist()]
        on_grid = np.flatnonzero(~self.is_beyond(self.alphas)).tolist()
        first = min(max(min(best) - 1, 0), on_grid[0])
        return self.alphas[first : max(max(best) + 1, on_grid[-1]) + 1]

    def warn(self) -> None:
        """Warn of the first gain."""
        scoring, part = self.scores.scoring or MSE, int(self.gains().argmax())
        variance = self._by_part(self.scores.whole.target_variances)[part]
        alpha, loss = self.alphas[self._best(part)], self.losses[self._best(part), part]
        edge = self.edges[bool(alpha > self.edges[1])]
        scale = variance if scoring == MSE else scoring == R2
        warn_at_edge(alpha, edge, self.least[part], loss, scale)
