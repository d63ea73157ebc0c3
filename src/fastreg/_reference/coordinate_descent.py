"""The elastic net: coordinate descent finds the support, and Newton's method finishes."""

import math

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._reference.cholesky import SupportFactor
from fastreg._reference.double_double import Wide
from fastreg._reference.quadratics import Gram, Quadratic

# Of a correlation, relative to what was summed, in float64 and in double-double.
_NOISE, _WIDE_NOISE = 8 * np.finfo(np.float64).eps, 2.0**-90
_REFINEMENTS = 6
_PATIENT_SWEEPS = 16  # after so many more, the factor is built anew
_STALLED = 0.6  # a sweep's gain, as a share of the gain before


class CoordinateDescent:
    """Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, within bounds."""

    def __init__(
        self, problem: Quadratic, penalty: Floats, coef: Floats, factor: SupportFactor | None = None
    ) -> None:
        self.problem, self.w, self.factor = problem, Wide(coef), factor
        self.precise = factor is not None and isinstance(problem, Gram) and problem.precise
        self.n_sweeps, self.moved = 0, 0.0
        self.l1_weights, self.l2_weights, self.lower, self.upper = penalty
        self.norms = np.sqrt(problem.diagonal)

    def path(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int
    ) -> tuple[Floats, Floats, Floats, Floats, Indices]:
        """Return each pair's coefficients, duality gap, doubt, sum of squares and sweeps."""
        rows = [self._solve(*pair, tol, max_iter) for pair in zip(l1, l2, strict=True)]
        coefs, gaps, doubts, squares, sweeps = map(np.array, zip(*rows, strict=True))
        return coefs, gaps, doubts, squares, sweeps

    def _solve(
        self, l1: float, l2: float, tol: float, max_iter: int
    ) -> tuple[Floats, float, float, float, int]:
        self.l1, self.l2 = l1 * self.l1_weights, l2 * self.l2_weights
        self._evaluate()
        gain = np.inf
        for sweeps in range(1, max_iter + 1):
            before, gain = gain, self._sweep()
            if self.factor is not None and isinstance(self.problem, Gram):
                for _ in range(_REFINEMENTS if self.precise else 1):
                    self._newton(self.factor, self.problem, l2)
            correlations, squares = self._evaluate()
            if self.factor is not None and sweeps % _PATIENT_SWEEPS == 0:
                self.factor.keep(np.zeros(len(self.factor.support), dtype=bool))
            stalled = self.factor is None and gain >= _STALLED * before
            if (gap := self._duality_gap(correlations, squares)) <= tol or stalled:
                break
        return self.w.high.copy(), gap, self._doubt(squares), squares, sweeps

    def _evaluate(self) -> tuple[Floats, float]:
        if isinstance(self.problem, Gram):
            return self.problem.evaluate(self.w.high, self.w.low)
        return self.problem.evaluate(self.w.high)

    def _noise(self, rounding: float | None = None) -> Floats:
        """Return each correlation's error, by default in the problem's own precision."""
        rounding = rounding or (_WIDE_NOISE if self.precise else _NOISE)
        fitted = np.abs(self.w.high) @ self.norms
        noise: Floats = (_NOISE * np.sqrt(self.problem.total) + rounding * fitted) * self.norms
        return noise

    def _doubt(self, squares: float) -> float:
        """Return about how much rounding could hide: at weak pivots, or any penalised column."""
        error, suspect = self._noise(_NOISE), self.l1_weights > 0
        if self.factor is not None:
            suspect = np.isin(np.arange(len(self.l1)), self.factor.support[self.factor.weak()])
        suspect &= (error > 0) & (self.lower < self.upper)
        objective = squares / 2 + self.l1 @ np.abs(self.w.high)
        with np.errstate(all="ignore"):
            gains = np.minimum(objective * np.minimum(error / self.l1, 1), error**2 / self.l2)
        return float(gains[suspect].max(initial=0))

    def _distance(self, values: Floats | float, at: int | Indices | slice = slice(None)) -> Floats:
        """Return the steps that take some coefficients to those values."""
        return (values - self.w.high[at]) - self.w.low[at]

    def _advance(self, j: int, step: float) -> None:
        """Take a step, landing exactly on a bound or zero if that is where it aims."""
        for wall in 0.0, self.lower[j], self.upper[j]:
            if step == self._distance(wall, j):
                self.w[j] = Wide(wall)
                return
        self.w[j] = self.w[j] + Wide(step) if self.precise else Wide(self.w.high[j] + step)

    def _order(self) -> list[int]:
        """Return the order of the next sweep. Without a factor, each has its own."""
        n, self.n_sweeps = len(self.norms), self.n_sweeps + 1
        stride = 1 if self.factor is not None else n * (self.n_sweeps * 40503 % 65536) // 65536 + 1
        while math.gcd(stride, n) > 1:
            stride += 1
        return [i * stride % n for i in range(n)]

    def _sweep(self) -> float:
        noise, gain = self._noise(), 0.0
        for j in self._order():
            pull = self.problem.correlation(j) - self.l2[j] * self.w.high[j]
            if self.w.high[j] == 0 and abs(pull) <= self.l1[j] + noise[j] / 2:
                continue
            step, curvature = float(self._distance(0, j)), self.problem.diagonal[j] + self.l2[j]
            if curvature > 0:
                step = np.clip(step, *(pull + np.array([-1, 1]) * self.l1[j]) / curvature)
            step = np.clip(step, self._distance(self.lower[j], j), self._distance(self.upper[j], j))
            self.problem.move(j, step)
            self._advance(j, step)
            gain += curvature * step**2
        return gain

    def _free(self) -> Mask:
        inside = (self._distance(self.lower) < 0) & (self._distance(self.upper) > 0)
        free: Mask = inside & (self.norms > 0) & ((self.w.high != 0) | (self.l1 == 0))
        return free

    def _newton(self, factor: SupportFactor, gram: Gram, ridge: float) -> None:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound."""
        factor.keep(self._free()[factor.support] & (factor.ridge == ridge))
        factor.ridge = ridge
        entering = np.setdiff1d(np.flatnonzero(self._free()), factor.support)
        for j in entering:
            factor.append(j, gram.matrix.high, self.l2[j])
        if self.precise and len(entering) and factor.weak().any():
            factor.rebuild(gram.matrix.planes(), self.l2)
        while len(free := factor.support):
            pull = self._evaluate()[0] - self.l2 * self.w.high - self.l1 * np.sign(self.w.high)
            step, w, kink = factor.solve(pull[free]), self.w.high[free], self.l1[free] > 0
            lower = np.where(kink & (w > 0), np.maximum(self.lower[free], 0), self.lower[free])
            upper = np.where(kink & (w < 0), np.minimum(self.upper[free], 0), self.upper[free])
            room = self._distance(np.where(step > 0, upper, lower), free)
            with np.errstate(all="ignore"):
                shares = np.abs(room / step)
            length = min(shares.min(), 1)
            for j, move in zip(free, np.where(shares <= length, room, length * step), strict=True):
                self._advance(j, move)
            if length == 1:
                self.moved = float(np.abs(step * self.norms[free]).max())
                return
            factor.keep(self._free()[free])

    def _duality_gap(self, correlations: Floats, squares: float) -> float:
        """Take the residual, shrunk until it is feasible, as the dual point."""
        w, l1, lower, upper = self.w.high, self.l1, self.lower, self.upper
        c = correlations - self.l2 * w  # the L2 term counts as extra rows of X
        least = np.where(self._distance(lower) >= 0, -np.inf, np.where(w > 0, l1, -l1))
        most = np.where(self._distance(upper) <= 0, np.inf, np.where(w < 0, -l1, l1))
        optimal = np.clip(c, least, most)
        slack = self._noise() + _NOISE * (l1 + self.l2 * np.abs(w))
        if self.precise:  # the last step was rounded to float64
            slack += _NOISE * self.moved * self.norms * self._free()
        # With no L1 term only zero is feasible, and a long sum may round more.
        excess, has_ridge = np.abs(c - optimal), self.l2 > 0
        near = (l1 == 0) & (slack < excess) & (excess <= slack * (1 + len(w) / 32))
        near &= has_ridge | (self.factor is not None)
        cost = np.sum(excess[near & has_ridge] ** 2 / (2 * self.l2[near & has_ridge]))
        c = np.where((excess <= slack) | near, optimal, c)
        unbounded = ((c > l1) & (upper == np.inf)) | ((c < -l1) & (lower == -np.inf))
        shrink = np.min(l1[unbounded] / np.abs(c[unbounded]), initial=1)
        c, peak = shrink * c, np.clip(0, lower, upper)  # where c w - l1 |w| is largest
        peak = np.where((c > l1) & (upper < np.inf), upper, peak)
        peak = np.where((c < -l1) & (lower > -np.inf), lower, peak)
        gap = cost + c @ self._distance(peak) - l1 @ (np.abs(peak) - np.abs(w))
        return max(float(gap + (1 - shrink) ** 2 * (squares + self.l2 @ w**2) / 2), 0.0)


def largest_excess(
    correlations: Floats, l1: Floats, penalty: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """Return the most that a scaled pull from zero exceeds its penalty, by column and strength."""
    (weights, _, lower, upper), c = penalty, correlations.T
    pull = np.where((lower < 0) & (upper > 0), np.abs(c), np.where(upper > 0, c, -c))
    counted = (scale != 0) & (lower < upper)
    excess = np.where(counted, (pull - np.outer(l1, weights)) * scale, -np.inf)
    return excess.max(axis=0), excess.max(axis=1)
