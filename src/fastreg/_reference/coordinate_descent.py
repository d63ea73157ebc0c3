"""The elastic net: coordinate descent finds the support, and Newton's method finishes."""

import numpy as np

from fastreg._reference.cholesky import SupportFactor
from fastreg._reference.quadratics import Gram, Quadratic
from fastreg._typing import Floats, Indices, Mask

_NOISE = 8 * np.finfo(np.float64).eps  # of a correlation, relative to what was summed
_REFINEMENTS = 6


def soft_threshold(x: Floats | float, threshold: Floats | float) -> Floats:
    """Move x towards zero by the threshold, stopping there."""
    return x - np.clip(x, -threshold, threshold)  # type: ignore[no-any-return]


class CoordinateDescent:
    """Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, within bounds."""

    def __init__(
        self, problem: Quadratic, penalty: Floats, coef: Floats, factor: SupportFactor | None = None
    ) -> None:
        self.problem, self.coef, self.factor = problem, coef, factor
        self.l1_weights, self.l2_weights, self.lower, self.upper = penalty
        self.norms = np.sqrt(problem.diagonal)

    def path(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int
    ) -> tuple[Floats, Floats, Floats, Indices]:
        """Return the coefficients, duality gaps, sums of squares and sweeps of each pair."""
        rows = [self._solve(*pair, tol, max_iter) for pair in zip(l1, l2, strict=True)]
        coefs, gaps, squares, sweeps = map(np.array, zip(*rows, strict=True))
        return coefs, gaps, squares, sweeps

    def _solve(
        self, l1: float, l2: float, tol: float, max_iter: int
    ) -> tuple[Floats, float, float, int]:
        self.l1, self.l2 = l1 * self.l1_weights, l2 * self.l2_weights
        self.problem.evaluate(self.coef)
        for sweeps in range(1, max_iter + 1):  # noqa: B007
            self._sweep()
            if self.factor is not None and isinstance(self.problem, Gram):
                for _ in range(_REFINEMENTS if self.problem.precise else 1):
                    self._newton(self.factor, self.problem, l2)
            correlations, squares = self.problem.evaluate(self.coef)
            if (gap := self._duality_gap(correlations, squares)) <= tol:
                break
        return self.coef.copy(), gap, squares, sweeps

    def _noise(self) -> Floats:
        magnitude = np.sqrt(self.problem.total) + np.abs(self.coef) @ self.norms
        return _NOISE * magnitude * self.norms  # type: ignore[no-any-return]

    def _sweep(self) -> None:
        noise, diagonal = self._noise(), self.problem.diagonal
        for j, old in enumerate(self.coef.tolist()):
            pull = self.problem.correlation(j) + diagonal[j] * old
            if old != 0 or abs(pull) > self.l1[j] + noise[j] / 2:
                new = soft_threshold(pull, self.l1[j]) / (diagonal[j] + self.l2[j] or np.inf)
                self.coef[j] = np.clip(new, self.lower[j], self.upper[j])
                self.problem.move(j, self.coef[j] - old)

    def _free(self) -> Mask:
        inside = (self.lower < self.coef) & (self.coef < self.upper) & (self.norms > 0)
        return inside & ((self.coef != 0) | (self.l1 == 0))  # type: ignore[no-any-return]

    def _newton(self, factor: SupportFactor, gram: Gram, ridge: float) -> None:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound."""
        factor.keep(self._free()[factor.support] & (factor.ridge == ridge))
        factor.ridge = ridge
        for j in np.setdiff1d(np.flatnonzero(self._free()), factor.support):
            factor.append(j, gram.matrix.high, self.l2[j])
        while len(free := factor.support):
            w, kink = self.coef[free], self.l1[free] > 0
            pull = gram.evaluate(self.coef)[0] - self.l2 * self.coef - self.l1 * np.sign(self.coef)
            step = factor.solve(pull[free])
            lower = np.where(kink & (w > 0), np.maximum(self.lower[free], 0), self.lower[free])
            upper = np.where(kink & (w < 0), np.minimum(self.upper[free], 0), self.upper[free])
            walls = np.where(step > 0, upper, lower)
            with np.errstate(all="ignore"):
                room = np.abs((walls - w) / step)
            self.coef[free] = np.clip(w + min(room.min(), 1) * step, lower, upper)
            if room.min() >= 1:
                return
            self.coef[free[room.argmin()]] = walls[room.argmin()]
            factor.keep(self._free()[free])

    def _duality_gap(self, correlations: Floats, squares: float) -> float:
        """Take the residual, shrunk until it is feasible, as the dual point."""
        w, l1, lower, upper = self.coef, self.l1, self.lower, self.upper
        c = correlations - self.l2 * w  # the L2 term counts as extra rows of X
        least = np.where(w <= lower, -np.inf, np.where(w > 0, l1, -l1))
        most = np.where(w >= upper, np.inf, np.where(w < 0, -l1, l1))
        optimal = np.clip(c, least, most)
        slack = self._noise() + _NOISE * (l1 + self.l2 * np.abs(w))
        c = np.where(np.abs(c - optimal) <= slack, optimal, c)
        unbounded = ((c > l1) & (upper == np.inf)) | ((c < -l1) & (lower == -np.inf))
        shrink = np.min(l1[unbounded] / np.abs(c[unbounded]), initial=1)
        c, peak = shrink * c, np.clip(0, lower, upper)  # where c w - l1 |w| is largest
        peak = np.where((c > l1) & (upper < np.inf), upper, peak)
        peak = np.where((c < -l1) & (lower > -np.inf), lower, peak)
        gap = c @ (peak - w) - l1 @ (np.abs(peak) - np.abs(w))
        return max(float(gap + (1 - shrink) ** 2 * (squares + self.l2 @ w**2) / 2), 0.0)


def largest_excess(correlations: Floats, l1: Floats, penalty: Floats, scale: Floats) -> Floats:
    """Return, for each strength, the most that a scaled pull from zero exceeds its penalty."""
    weights, _, lower, upper = penalty
    pull = np.maximum(correlations.T * (upper > 0), -correlations.T * (lower < 0))
    return ((pull - np.outer(l1, weights)) * scale).max(axis=1, initial=0)  # type: ignore[no-any-return]
