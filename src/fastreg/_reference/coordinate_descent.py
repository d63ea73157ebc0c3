"""The elastic net: cyclic coordinate descent, and Newton's method on the support.

With c = X'(y - X w) - l2 w, the optimum has c_j = l1_j sign(w_j) on the support, and
|c_j| <= l1_j where w_j = 0.
"""

import numpy as np

from fastreg._base.double_double import DD_ROUNDING, DoubleDouble
from fastreg._base.types import Floats, Indices, Mask
from fastreg._reference.cholesky import Factor
from fastreg._reference.quadratics import Gram, Quadratic

_EPS = float(np.finfo(np.float64).eps)
_ROUNDING = 8 * _EPS  # of a float64 sum, relative to its terms
_WEAK_PIVOT = np.sqrt(_EPS)  # under this share of its diagonal, a pivot has lost half its digits
_REFINEMENTS = 6  # Newton steps on a double-double Gram matrix; each corrects the one before


class SupportFactor:
    """Asks for Newton steps, and records their support. Each support is factored afresh."""

    support: Indices = np.zeros(0, dtype=np.intp)


class CoordinateDescent:
    """Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, within bounds."""

    def __init__(
        self, problem: Quadratic, penalty: Floats, coef: Floats, factor: SupportFactor | None = None
    ) -> None:
        self.problem, self.w, self.factor = problem, DoubleDouble(coef), factor
        self.l1_weights, self.l2_weights, self.lower, self.upper = penalty
        self.precise = factor is not None and problem.precise
        self.norms, self.last_step = np.sqrt(problem.diagonal), 0.0

    def path(self, l1: Floats, l2: Floats, tol: float, max_iter: int) -> tuple[Floats, ...]:
        """Return each fit's coefficients, duality gap, error bound, sum of squares and sweeps."""
        fits = [self._solve(*pair, tol, max_iter) for pair in zip(l1, l2, strict=True)]
        return tuple(map(np.array, zip(*fits, strict=True)))

    def _solve(self, l1: float, l2: float, tol: float, max_iter: int) -> tuple[Floats | float, ...]:
        self.l1, self.l2, gap = l1 * self.l1_weights, l2 * self.l2_weights, np.inf
        self.suspect = self.l1_weights > 0  # may be nearly dependent, unless a factor clears them
        self._move(np.zeros(len(self.norms)))
        for sweeps in range(1, max_iter + 1):  # noqa: B007
            self._sweep()
            if self.factor is not None and isinstance(self.problem, Gram):
                self.factor.support = self._newton(self.problem)
            previous, gap = gap, self._duality_gap()
            if gap <= tol or (self.factor is None and gap > previous / 2):  # done, or stalled
                break
        return self.w.high.copy(), gap, self._error_bound(), self.squares, sweeps

    def _distance(self, values: Floats | float) -> Floats:
        return (values - self.w.high) - self.w.low

    def _move(self, step: Floats) -> None:
        """Add a step to w, landing exactly on zero or a bound if it aims there; update c."""
        new = self.w + DoubleDouble(step) if self.precise else DoubleDouble(self.w.high + step)
        for target in np.zeros(len(step)), self.lower, self.upper:
            reached = step == self._distance(target)
            new[reached] = DoubleDouble(target[reached])
        self.w[:] = new
        correlations, self.squares = self.problem.evaluate(new.high, new.low)
        self.c = correlations - self.l2 * new.high

    def _rounding(self, *, precise: bool) -> Floats:
        """Return the rounding error of each c_j = x_j'y - sum of x_j'x_k w_k."""
        fitted = (DD_ROUNDING if precise else _ROUNDING) * np.abs(self.w.high) @ self.norms
        return np.asarray((_ROUNDING * np.sqrt(self.problem.total) + fitted) * self.norms)

    def _sweep(self) -> None:
        """Minimise over each coefficient in turn, by soft thresholding."""
        w, curvatures = self.w.high, self.problem.diagonal + self.l2
        to_zero, down, up = map(self._distance, (0.0, self.lower, self.upper))
        entry, steps = self.l1 + self._rounding(precise=self.precise) / 2, np.zeros(len(w))
        for j, (l1, curvature) in enumerate(zip(self.l1, curvatures, strict=True)):
            c, step = self.problem.correlation(j) - self.l2[j] * w[j], to_zero[j]
            if w[j] != 0 or abs(c) > entry[j]:
                if curvature > 0:
                    step = min(max(step, (c - l1) / curvature), (c + l1) / curvature)
                steps[j] = min(max(step, down[j]), up[j])
                self.problem.move(j, steps[j])
        self._move(steps)

    def _free(self) -> Mask:
        """Return the coefficients in which the objective is smooth at w."""
        inside = (self._distance(self.lower) < 0) & (self._distance(self.upper) > 0)
        return np.asarray(inside & (self.norms > 0) & ((self.w.high != 0) | (self.l1 == 0)))

    def _cholesky(self, gram: Gram, free: Indices) -> tuple[Indices, Floats]:
        """Return `free` in pivot order, and U with U'U = its block of X'X + diag(l2).

        A dependent column gets a tiny pivot, and so a long step along the null space.
        """
        block, ridge, n = gram.matrix[np.ix_(free, free)], self.l2[free], len(free)
        diagonal, shift = block.high.diagonal() + ridge, 4 * _EPS
        while True:
            try:
                upper = np.linalg.cholesky(block.high + np.diag(ridge + shift * diagonal)).T
                break
            except np.linalg.LinAlgError:
                shift *= 4
        self.suspect[free] = upper.diagonal() ** 2 < _WEAK_PIVOT * diagonal
        if not (self.precise and self.suspect.any()):
            return free, upper
        factor = Factor(np.zeros((2, n + 1)), block.planes(), n, ridge, _EPS)
        upper = np.diag(np.sqrt(shift * diagonal[factor.order]))
        upper[: factor.rank] = factor.root()[:, factor.order]
        return free[factor.order], upper

    def _newton(self, gram: Gram) -> Indices:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound."""
        from scipy.linalg import cho_solve

        while True:
            self.suspect[:] = False
            if not len(free := np.flatnonzero(self._free())):
                return free
            free, upper = self._cholesky(gram, free)
            for _ in range(_REFINEMENTS if self.precise else 1):
                step, signs = np.zeros(len(self.c)), np.sign(self.w.high)
                step[free] = cho_solve((upper, False), (self.c - self.l1 * signs)[free])
                room = self._distance(np.where(step > 0, self.upper, self.lower))
                crosses = (self.l1 > 0) & (step * signs < 0) & (np.abs(self.w.high) < np.abs(room))
                room = np.where(crosses, self._distance(0), room)
                with np.errstate(all="ignore"):
                    lengths = np.where(step == 0, np.inf, np.abs(room / step))
                length, self.last_step = min(lengths.min(), 1), np.abs(step * self.norms).max()
                self._move(np.where(lengths <= length, room, length * step))
                if length < 1:
                    break
            else:
                return free

    def _duality_gap(self) -> float:
        """Return the gap at the dual point s r: the residual, scaled until it is feasible.

        The L2 term counts as extra rows of X. With h the L1 term and bounds, and h* its conjugate,
        the gap is (1 - s)^2 |r|^2 / 2 + h(w) + h*(s c) - s c'w.
        """
        w, l1, lower, upper = self.w.high, self.l1, self.lower, self.upper
        # A c_j within its rounding error of the subdifferential of h counts as lying in it.
        least = np.where(self._distance(lower) >= 0, -np.inf, np.where(w > 0, l1, -l1))
        most = np.where(self._distance(upper) <= 0, np.inf, np.where(w < 0, -l1, l1))
        nearest = np.clip(self.c, least, most)
        rounded = l1 + self.l2 * np.abs(w) + self.last_step * self.norms * self._free()
        error = self._rounding(precise=self.precise) + _ROUNDING * rounded
        error[l1 == 0] *= 1 + np.sqrt(len(w)) / 8  # any excess there forces s = 0, so be generous
        c = np.where(np.abs(self.c - nearest) <= error, nearest, self.c)
        infeasible = ((c > l1) & (upper == np.inf)) | ((c < -l1) & (lower == -np.inf))
        s = np.min(l1[infeasible] / np.abs(c[infeasible]), initial=1)
        c, v = s * c, np.clip(0, lower, upper)  # h*(c) = c'v - h(v) at the maximiser v
        v = np.where((c > l1) & (upper < np.inf), upper, v)
        v = np.where((c < -l1) & (lower > -np.inf), lower, v)
        gap = c @ self._distance(v) - l1 @ (np.abs(v) - np.abs(w))
        return max(float(gap + (1 - s) ** 2 * (self.squares + self.l2 @ w**2) / 2), 0.0)

    def _error_bound(self) -> float:
        """Return about how much of the objective float64 rounding could hide from the gap.

        An error e in c_j hides e |dw_j|, and the penalty limits |dw_j| to objective / l1 or e / l2.
        Without a factor, the dual point shrinks by s = e / l1, which adds s^2 |r|^2 + 2 s penalty.
        """
        error, penalty = self._rounding(precise=False), self.l1 @ np.abs(self.w.high)
        with np.errstate(all="ignore"):
            shares = np.minimum(error / self.l1, 1)
            hidden = np.minimum(shares * (self.squares / 2 + penalty), error**2 / self.l2)
        if self.factor is None:
            hidden = np.minimum(hidden, shares * (shares * self.squares + 2 * penalty))
        return float(hidden[self.suspect & (error > 0) & (self.lower < self.upper)].max(initial=0))


def largest_excess(
    correlations: Floats, l1: Floats, penalty: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """Return the largest KKT violation at zero, (|c| - l1) * scale, by column and by strength."""
    (weights, _, lower, upper), c = penalty, correlations.T
    feasible = np.where((lower < 0) & (upper > 0), np.abs(c), np.where(upper > 0, c, -c))
    counted = (scale != 0) & (lower < upper)
    excess = np.where(counted, (feasible - np.outer(l1, weights)) * scale, -np.inf)
    return excess.max(axis=0), excess.max(axis=1)
