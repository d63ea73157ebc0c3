"""Choosing ridge's alpha by held-out scores, on a grid and past its edges."""

import math
from functools import cached_property

import numpy as np

from fastreg._base.types import Floats
from fastreg._predictors.fit import Results
from fastreg._solvers.task import Solution
from fastreg._validation.grid_edges import (
    CLEARLY_WORSE,
    MATTERS,
    MOST_DECADES,
    might_gain,
    past,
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
    search = _Search(scores)
    if search.edges[0] < search.edges[1]:
        search.explore()
    gaining = [part for part, curve in enumerate(search.curves) if curve.gains]
    if gaining and may_extend:
        alphas = search.longer_grid(gaining)
    elif gaining and rule == "min":
        search.warn(gaining[0])
    chosen = [search.choose(part, alphas, rule) for part in range(len(scores.parts))]
    alpha, best_score = np.array(chosen).T if len(chosen) > 1 else np.array(chosen[0])
    by_target, mse = scores.at(alphas)
    coefs = scores.path(alphas).full_coef(scores.whole.n_features)
    coefs = coefs.reshape(len(alphas), k, -1).transpose(1, 2, 0)
    return scores.final(alpha.reshape(-1)), Results(
        alpha_=alpha,
        best_score_=best_score,
        alphas_=alphas,
        scores_=_mean(by_target, 2 if len(chosen) > 1 else (1, 2)),
        mse_path_=_mean(mse, 1),
        coef_path_=coefs if k > 1 else coefs[0],
    )


def _mean(values: Floats, axis: int | tuple[int, int]) -> Floats:
    """As `np.mean`, which takes several times as long on small arrays."""
    total: Floats = values.sum(axis)
    return total / (values.size // total.size)


class _Curve:
    """The results by alpha for one set of targets. A loss is a score's shortfall."""

    def __init__(self) -> None:
        self.scores: dict[float, float] = {}
        self.losses: dict[float, float] = {}
        self.mse: dict[float, float] = {}
        self.least_on_grid = math.inf

    @property
    def least(self) -> float:
        """The least loss."""
        return min(self.losses.values())

    @property
    def gains(self) -> bool:
        """Whether it is better beyond the grid, by enough to matter."""
        return self.least < self.least_on_grid - MATTERS * abs(self.least_on_grid)


class _Search:
    """A curve for each set of targets that shares an alpha, all at the same sorted `alphas`."""

    def __init__(self, scores: RidgeScores) -> None:
        self.scores, self.curves = scores, [_Curve() for _ in scores.parts]
        self.alphas: list[float] = []
        self._probe(np.asarray(scores.task.alphas).tolist())
        self.edges = self.alphas[0], self.alphas[-1]
        for curve in self.curves:
            curve.least_on_grid = curve.least

    def _by_part(self, values: Floats) -> list[float]:
        by_target: list[float] = values.tolist()
        return by_target if len(self.curves) > 1 else [sum(by_target) / len(by_target)]

    def _probe(self, alphas: list[float]) -> None:
        self.alphas = sorted({*self.alphas, *alphas})
        found, best = self.scores.at(np.array(alphas)), self.scores.scoring in _BEST_AT_ONE
        means = (
            _mean(found, 3).transpose(2, 0, 1) if self.curves[1:] else _mean(found, (2, 3))[None]
        )
        for curve, (scores, mse) in zip(self.curves, means.tolist(), strict=True):
            for alpha, score, error in zip(alphas, scores, mse, strict=True):
                curve.scores[alpha] = -math.inf if math.isnan(score) else score
                curve.losses[alpha] = best - curve.scores[alpha]
                curve.mse[alpha] = math.inf if math.isnan(error) else error

    def _probe_round(self, side: int, done: int) -> None:
        """Probe the next decades below (-1) or above (1) the grid, after some rounds."""
        size = self.scores.round_size
        self._probe([past(self.edges, 4 * side * (done * size + d + 1)) for d in range(size)])

    def explore(self) -> None:
        """Probe past each edge for as long as a gain is possible."""
        whole, n_rounds = self.scores.whole, MOST_DECADES // self.scores.round_size
        variances, n_rows = self._by_part(whole.target_variances), whole.n_rows
        for done in range(n_rounds):
            ends = [(curve.mse[self.alphas[0]], min(curve.mse.values())) for curve in self.curves]
            lowest = self.scores.task._replace(alphas=np.array(self.alphas[1::-1]))
            falls = any(last <= CLEARLY_WORSE * least for last, least in ends)
            fitted = self.scores.training_errors(np.asarray(lowest.alphas))
            training, excess = map(
                self._by_part, training_excess(whole, lowest, fitted, is_falling=falls)
            )
            if not self.alphas[0] or not any(
                might_gain(more, last, least, n_rows) and least > _EXACT * variance
                for more, (last, least), variance in zip(excess, ends, variances, strict=True)
            ):
                break
            self._probe_round(-1, done)
        for done in range(2 * n_rounds):
            # Held-out error is no less than the training error, which grows with alpha.
            if not any(
                curve.losses[self.alphas[-1]]
                <= curve.least + (CLEARLY_WORSE - 1) * abs(curve.least)
                and error < (1 - MATTERS) * min(curve.mse.values())
                for curve, error in zip(self.curves, training, strict=True)
            ) or (done and self.alphas[-1] > _PAST_THE_SPECTRUM * self._trace):
                break
            self._probe_round(1, done)
        if fine := {alpha for curve in self.curves for alpha in self._finer(curve)}:
            self._probe(sorted(fine))

    @cached_property
    def _trace(self) -> float:
        """The trace of X'X, in the units of the penalty."""
        whole = self.scores.whole
        ridge = self.scores.task.penalty(whole).l2
        spreads = whole.marginals.about(centre=whole.centre).spreads
        return float((spreads[: len(ridge)][ridge > 0] / ridge[ridge > 0]).sum())

    def _finer(self, curve: _Curve) -> list[float]:
        """Return quarter decades past the grid where a parabola in log(alpha) promises a gain."""
        losses, (low, high) = [curve.losses[alpha] for alpha in self.alphas], self.edges
        alpha = self.alphas[best := losses.index(min(losses))]
        if not 0 < best < len(losses) - 1 or low < alpha < high:
            return []
        (before, here, after), least = losses[best - 1 : best + 2], curve.least_on_grid
        slope, curvature = after - before, before + after - 2 * here or 1
        if not here - slope * slope / (8 * curvature) < least - MATTERS / 2 * abs(least):
            return []
        outward, side = 1 if alpha >= high else -1, 1 if after < before else -1
        at = round(4 * math.log10(alpha / self.edges[outward > 0]))
        quarters = (at + side * quarter for quarter in (-1, 1, 2))
        return [past(self.edges, quarter) for quarter in quarters if quarter * outward > 0]

    def choose(self, part: int, alphas: Floats, rule: str) -> tuple[float, float]:
        """Return the alpha that a rule chooses for one set of targets, and its score."""
        curve, (low, high), every = self.curves[part], self.edges, alphas.tolist()
        allowed = every if curve.gains else [alpha for alpha in every if low <= alpha <= high]
        alpha = max(allowed, key=curve.scores.__getitem__)
        if rule == "1se":
            close = self.scores.within_one_error(
                alphas, self.scores.parts[part], every.index(alpha)
            )
            alpha = max(set(alphas[close].tolist()) & set(allowed), default=alpha)
        return alpha, curve.scores[alpha]

    def _best(self, curve: _Curve) -> float:
        """Return the alpha nearest the grid among those that are as good as the best."""
        most = curve.least + MATTERS / 10 * abs(curve.least)
        close = (alpha for alpha in self.alphas if curve.losses[alpha] <= most)
        return min(close, key=lambda alpha: abs(math.log(alpha / self.edges[1] or 1e-300)))

    def longer_grid(self, parts: list[int]) -> Floats:
        """Return the grid, going on to one alpha past the best of each of some sets of targets."""
        best = [self.alphas.index(self._best(self.curves[part])) for part in parts]
        first, last = map(self.alphas.index, self.edges)
        return np.array(
            self.alphas[min(max(min(best) - 1, 0), first) : max(max(best) + 1, last) + 1]
        )

    def warn(self, part: int) -> None:
        """Warn of one set of targets' gain."""
        scoring, curve = self.scores.scoring or MSE, self.curves[part]
        alpha, variance = self._best(curve), self._by_part(self.scores.whole.target_variances)[part]
        edge, scale = (
            self.edges[alpha > self.edges[1]],
            variance if scoring == MSE else scoring == R2,
        )
        warn_at_edge(alpha, edge, curve.least_on_grid, curve.losses[alpha], scale)
