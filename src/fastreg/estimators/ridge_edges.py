"""Ridge's scores beyond the edges of a grid of alphas."""

from collections.abc import Callable

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._solvers.elastic_net import Settings
from fastreg._solvers.solution import Solution
from fastreg._validation.folds import held_out_errors
from fastreg.estimators.grid_edges import (
    CLEARLY_WORSE,
    MATTERS,
    MOST_DECADES,
    might_gain,
    training_excess,
    warn_at_edge,
)
from fastreg.estimators.ridge_judges import FoldJudge, RowJudge, target_variances
from fastreg.estimators.scoring import MSE, R2

ABOVE, BELOW = 10.0 ** np.arange(1, 4), 10.0 ** -np.arange(1, 3)  # one round of probes
_BEST_AT_ONE = R2, "explained_variance", "d2_absolute_error_score"  # other scores are best at zero
_EXACT = 1e-10  # of the variance of y; as for the lasso's `tol`, a smaller error is none
_FINE = 10 ** (np.array([-3, -2, -1, 1, 2, 3]) / 4)  # between the best probe and its neighbours
_PAST_THE_SPECTRUM = 1e3  # times the trace of X'X, where every coefficient has all but vanished


class RidgeCurve:
    """Losses by alpha, for each set of targets that shares one. A loss is a score's shortfall."""

    def __init__(self, judge: RowJudge | FoldJudge) -> None:
        self.judge, self.edges = judge, (float(judge.alphas.min()), float(judge.alphas.max()))
        self.alphas, self.losses, self.mse = np.zeros(0), *np.zeros((2, 0, len(judge.parts)))
        self._add(judge.alphas, judge.scores, judge.mse)
        self.least = self.losses.min(axis=0)  # on the grid

    def _by_part(self, values: Floats) -> Floats:
        return values if len(self.judge.parts) > 1 else values.mean(axis=-1, keepdims=True)

    def _add(self, alphas: Floats, scores: Floats, mse: Floats) -> None:
        losses = self._by_part((self.judge.scoring in _BEST_AT_ONE) - scores)
        order = np.argsort(every := np.append(self.alphas, alphas))
        self.alphas, self.mse = every[order], np.vstack([self.mse, self._by_part(mse)])[order]
        self.losses = np.vstack([self.losses, np.where(np.isnan(losses), np.inf, losses)])[order]

    def _probe(self, alphas: Floats) -> None:
        self._add(alphas, *self.judge.try_alphas(alphas))

    def explore(
        self,
        data: Design | CrossProducts,
        path: Solution,
        settings: Settings,
        fit: Callable[[Floats], Solution],
    ) -> None:
        """Probe past each edge for as long as a gain is possible. `path` has the grid's fits."""
        k, grid = data.n_targets, np.argsort(self.judge.alphas)[1::-1]
        rows = (grid[:, None] * k + np.arange(k)).ravel()
        ends = path._replace(coef=path.coef[rows], intercept=path.intercept[rows])
        weight = data.weight if isinstance(data, CrossProducts) else data.row_weights().sum()
        training = self._by_part(held_out_errors(data, ends)[0][-k:])
        deviations = (
            data.deviations if isinstance(data, CrossProducts) else path.feature_deviations()
        )
        assert deviations is not None
        ridge = settings.penalty.weights(deviations)[1]
        trace = weight * np.sum(deviations[ridge > 0] ** 2 / ridge[ridge > 0])
        for _ in range(MOST_DECADES // len(ABOVE) * 2):
            # Held-out error is no less than the training error, which grows with alpha.
            least = self.losses.min(axis=0)
            hopes = self.losses[-1] <= least + (CLEARLY_WORSE - 1) * np.abs(least)
            hopes &= training < (1 - MATTERS) * self.mse.min(axis=0)
            if not hopes.any() or self.alphas[-1] > _PAST_THE_SPECTRUM * trace:
                break
            self._probe(self.alphas[-1] * ABOVE)
        for _ in range(MOST_DECADES // len(BELOW) if self.alphas[0] else 0):
            last, least = self.mse[0], self.mse.min(axis=0)
            falls = bool((last <= CLEARLY_WORSE * least).any())
            strengths = self.alphas[1::-1] / weight
            excess = self._by_part(
                training_excess(data, ends, strengths, settings, is_falling=falls)
            )
            hopes = might_gain(excess, last, least, data.n_rows)
            if not (hopes & (least > _EXACT * self._by_part(target_variances(data)))).any():
                break
            self._probe(self.alphas[0] * BELOW)
            ends = fit(self.alphas[1::-1])
        self._refine()

    def _refine(self) -> None:
        """Probe more finely where a parabola in log(alpha) promises a gain beyond an edge."""
        centres = set()
        for losses, least in zip(self.losses.T, self.least, strict=True):
            best = int(losses.argmin())
            if 0 < best < len(losses) - 1 and not self.edges[0] < self.alphas[best] < self.edges[1]:
                before, here, after = losses[best - 1 : best + 2].tolist()
                dip = (after - before) ** 2 / (8 * (before + after - 2 * here) or 1)
                if here - dip < least - MATTERS / 2 * abs(least):
                    centres.add(self.alphas[best])
        fine = np.outer(sorted(centres), _FINE).ravel()
        if len(fine := fine[self._is_beyond(fine)]):
            self._probe(np.unique(fine))

    def _is_beyond(self, alphas: Floats) -> Mask:
        return (alphas < self.edges[0]) | (alphas > self.edges[1])

    def gains(self) -> Mask:
        """Return which sets of targets do better beyond the grid, by enough to matter."""
        return self.losses.min(axis=0) < self.least - MATTERS * np.abs(self.least)  # type: ignore[no-any-return]

    def best(self, part: int) -> int:
        """Return the alpha nearest the grid among those that are as good as the best."""
        losses, logs = self.losses[:, part], np.log(self.alphas.clip(1e-300) / self.edges[1])
        close = losses <= losses.min() + MATTERS / 10 * abs(losses.min())
        return int(np.where(close, np.abs(logs), np.inf).argmin())

    def longer_grid(self) -> Floats:
        """Return the grid, going on to one alpha past the best of any targets that gain."""
        best = [self.best(part) for part in np.flatnonzero(self.gains()).tolist()]
        on_grid = np.flatnonzero(~self._is_beyond(self.alphas))
        first = min(max(min(best) - 1, 0), on_grid[0])
        return self.alphas[first : max(max(best) + 1, on_grid[-1]) + 1]

    def warn(self, variances: Floats) -> None:
        """Warn of the first gain, given the targets' variances."""
        scoring = self.judge.scoring or MSE
        scales = self._by_part(
            variances if scoring == MSE else np.full_like(variances, scoring == R2)
        )
        for part in np.flatnonzero(self.gains()).tolist()[:1]:
            alpha, loss = self.alphas[self.best(part)], self.losses[self.best(part), part]
            edge = self.edges[bool(alpha > self.edges[1])]
            warn_at_edge(alpha, edge, self.least[part], loss, scales[part])
