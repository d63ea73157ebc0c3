"""The surest route for an L1 penalty or bounds: an active-set method in double-double.

It is Lawson and Hanson's method, with a sign for each free coefficient. The free columns are
factored anew at each step, with the rank-revealing factor of least squares, so it neither fits the
rounding between dependent columns nor overlooks a gain between nearly dependent ones.
"""

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats, Indices
from fastreg._moments.marginals import Centred
from fastreg._moments.measuring import exact_combinations
from fastreg._moments.problem import Problem
from fastreg._moments.products import DOUBLE_DOUBLE_NOISE, CrossProducts, add_precisely, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.elastic_net.path import MOST_SWEEPS
from fastreg._solvers.null_space import MOST_COLUMNS, NullSpace, factor_columns, null_vectors
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.plan import ACTIVE_SET
from fastreg._solvers.task import Solution, Task

_ALL_COLUMNS = 1000  # more, if there are only rows, are taken in as they violate the KKT conditions
_MOST_COLUMNS = 4000
_MODEST = 1e4  # a term's squares over those of y, up to which it cannot be fitting rounding errors
_NEWTON_STEPS = 4  # each is rounded to float64, and two of them gain about 32 digits less cond
_EPS = float(np.finfo(np.float64).eps)


def solve(problem: Problem, task: Task, last: Solution | None = None) -> Solution:
    """Solve at each alpha, from the last route's fits if there are any."""
    p, strengths, penalty = problem.n_features, task.strengths(problem), task.penalty(problem)
    is_whole = problem.has_products or p <= _ALL_COLUMNS
    starts = np.zeros((len(strengths), p)) if last is None else last.full_coef(p)
    if last is not None and last.n_iter is not None:
        is_spent = task.max_iter and last.n_iter.max() >= task.max_iter < MOST_SWEEPS
        if is_spent or (not is_whole and np.count_nonzero(starts, axis=1).max() > _MOST_COLUMNS):
            return last
    centred = Centred(problem.marginals, centre=problem.centre)
    budget, fits = task.max_iter or MOST_SWEEPS, []
    # A fit whose gap exceeds the variance of y has diverged, and the one before is a better start.
    is_sound, coef = np.ones(len(strengths), dtype=bool), np.zeros(p)
    if last is not None and last.gap is not None:
        is_sound = last.gap <= centred.target_squares[0] / centred.weight
    for strength, start, is_used in zip(strengths, starts, is_sound, strict=True):
        own = penalty.times(strength * task.l1_ratio, strength * (1 - task.l1_ratio))
        method = _solve_whole if is_whole else _solve_by_rounds
        coef, gap, steps = method(problem, own, own.clip(start if is_used else coef), budget)
        fits.append((_least_norm(problem, own, coef), gap, steps))
    coef, gaps, n_iter = map(np.array, zip(*fits, strict=True))
    if last is not None and last.n_iter is not None:
        n_iter = np.minimum(n_iter + last.n_iter, budget)
    certificate = Certificate(float(gaps.max()) / (float(centred.target_squares[0]) or 1.0))
    intercept = centred.intercepts(coef)
    return Solution(
        coef, intercept, certificate, ACTIVE_SET, n_iter=n_iter, gap=gaps / centred.weight
    )


def _least_norm(problem: Problem, penalty: Penalty, coef: Floats) -> Floats:
    unpenalised = penalty.movable & (penalty.l1 == 0) & (penalty.l2 == 0)
    if np.count_nonzero(unpenalised) >= min(problem.n_rows, MOST_COLUMNS):
        unpenalised &= ~penalty.bounded
    null_space = NullSpace.among(problem, np.flatnonzero(unpenalised))
    if null_space is None:
        return coef
    least, columns = null_space.least_norm(coef[None], None, penalty)[0][0], null_space.columns
    # Meeting a bound to 13 digits is not enough for a column in huge units, so check the fit.
    products, move = factor_columns(problem, columns)[0], (least - coef)[columns]
    sizes = np.sqrt(products.spreads[:-1] + products.weight * products.means[:-1] ** 2)
    rounding = 8 * (products.resolution * sizes) @ (np.abs(least) + np.abs(coef))[columns]
    gram, total = kernels.Gram(products.scatter, len(move), len(move)), products.spreads[-1]
    change = gram.sums_of_squares(np.array([move, -move])).mean() - total  # |X move|^2
    return least if change <= rounding**2 + 64 * _EPS * total else coef


def _solve_whole(
    problem: Problem, penalty: Penalty, coef: Floats, budget: int
) -> tuple[Floats, float, int]:
    """Return the coefficients, a bound on the objective's excess, and the number of steps."""
    method = ActiveSet(problem.products(precise=True).about(centre=problem.centre), penalty, coef)
    for step in range(1, budget + 1):
        checkpoint()
        if method.step():
            return penalty.clip(method.coef[0]), 0.0, step
    return penalty.clip(method.coef[0]), method.objective(), budget


def _solve_by_rounds(
    problem: Problem, penalty: Penalty, coef: Floats, budget: int
) -> tuple[Floats, float, int]:
    """Solve on the support, and keep taking in the columns that float64 cannot clear."""
    columns, chosen, steps = problem.columns, (coef != 0), 0
    norms = np.sqrt(columns.squares)
    while True:
        index = np.flatnonzero(chosen)
        gap, residuals = 0.0, columns.targets
        if len(index):
            some, n = problem.select(index), len(index)
            coef[index], gap, more = _solve_whole(some, penalty.take(index), coef[index], budget)
            stored = some.design.table().read(0, some.design.n_rows)[columns.rows]
            fitted = exact_combinations(stored, coef[index].reshape(n, 1), centre=problem.centre)
            residuals, steps = residuals - fitted.T * columns.roots, steps + more
        noise = 64 * _EPS * (np.sqrt(columns.target_squares[0]) + np.abs(coef) @ norms) * norms
        gradient = columns.correlate(residuals)[:, 0]
        feasible = np.maximum(
            np.where(penalty.upper > 0, gradient, -np.inf),
            np.where(penalty.lower < 0, -gradient, -np.inf),
        )
        excess = np.where(
            chosen | (norms == 0), -np.inf, (feasible - penalty.l1 + noise) / norms.clip(1e-300)
        )
        entering = np.argsort(-excess)[
            : min(np.count_nonzero(excess > 0), _MOST_COLUMNS - len(index))
        ]
        if gap or not len(entering) or (steps and not residuals.any()):
            is_left = (excess > 2 * noise / norms.clip(1e-300)).any()
            return coef, gap or float(is_left * np.sum(residuals**2) / 2), max(steps, 1)
        chosen[entering[: max(len(index), 64)]] = True


class ActiveSet:
    """Coefficients with high and low parts, of which the free ones keep their signs and bounds."""

    def __init__(self, products: CrossProducts, penalty: Penalty, coef: Floats) -> None:
        self.products, self.penalty, p = products, penalty, products.n_features
        self.gram, self.coef = kernels.Gram(products.scatter, p, p), np.array([coef, np.zeros(p)])
        self.norms, self.signs = np.sqrt(products.spreads[:p]), np.sign(coef)
        inside = (penalty.lower < coef) & (coef < penalty.upper)
        self.free = inside & ((coef != 0) | (penalty.l1 == 0))
        self.tried = ~penalty.movable  # columns that had nothing to add since the last gain
        self.least = np.inf  # the objective at that gain

    def objective(self) -> float:
        """Return the objective, which bounds its own excess."""
        coef, penalty = self.coef[0], self.penalty
        return float(
            self.gram.evaluate(coef)[1] / 2 + penalty.l1 @ np.abs(coef) + penalty.l2 @ coef**2 / 2
        )

    def _correlations(self, coef: Floats) -> Floats:
        """Return X'r - l2 w. It is linear in w, so the low parts' share needs only float64."""
        high, low = coef
        correlations = self.gram.evaluate(high)[0] - self.gram.curvature(low)
        return np.asarray(correlations - self.penalty.l2 * high)

    def step(self) -> bool:
        """Move the free coefficients, or free another. Return whether they are at the optimum."""
        free = np.flatnonzero(self.free)
        if len(free):
            products = self.products.select(free)
            factor = factorise(products, self.penalty.l2[free])
            if factor.rank < len(free):
                self._leave_null_space(free, products, factor)
                return False
            if not self._newton(free, factor):
                return False
        return self._enter()

    def _newton(self, free: Indices, factor: kernels.Factor) -> bool:
        """Head for the optimum of the free coefficients, and return whether it was reached."""
        goal, slopes = self.coef.copy(), (self.penalty.l1 * self.signs)[free]
        for _ in range(_NEWTON_STEPS):
            step = factor.solve((self._correlations(goal)[free] - slopes)[None])[0]
            goal[:, free] = add_precisely(goal[:, free], step)
        if self._move(free, (goal - self.coef)[:, free].sum(axis=0), 1.0):
            return False
        self.coef = goal
        return True

    def _leave_null_space(
        self, free: Indices, products: CrossProducts, factor: kernels.Factor
    ) -> None:
        """Move along a null vector until a coefficient stops: downhill, if the penalty slopes."""
        coef, penalty, dependent = (
            self.coef[0, free],
            self.penalty.take(free),
            factor.order[factor.rank :],
        )
        is_modest = (coef * self.norms[free]) ** 2 <= _MODEST * products.spreads[-1]
        if not penalty.table[:2].any() and is_modest.all():  # any values will do, so keep these
            self.free[free[dependent]] = False
            return
        vectors, j = null_vectors(products, factor), dependent[-1]
        vector = next((v for v in vectors if v[j]), np.eye(len(free))[j])
        costs = (penalty.l1 * self.signs[free] + penalty.l2 * coef) * vector
        if abs(costs.sum()) > 1e-10 * np.abs(costs).sum():
            self._move(free, -costs.sum() * vector, 1 / (penalty.l2 @ vector**2 or 1e-300))
        else:  # no gain either way, so take its coefficient towards zero
            self._move(free, (penalty.clip(0.0) - coef)[j] * vector, 1.0)
        self.free[free[j]] &= not self.free[free].all()

    def _move(self, free: Indices, step: Floats, most: float) -> bool:
        """Go up to `most` along a step. Return whether a coefficient met zero or a bound first."""
        penalty, signs, coef = self.penalty.take(free), self.signs[free], self.coef[:, free]
        has_kink = (penalty.l1 > 0) & (signs * step < 0)
        limits = np.where(step > 0, penalty.upper, penalty.lower)
        limits = np.where(has_kink, penalty.clip(0.0), limits)
        with np.errstate(all="ignore"):
            room = np.where(step != 0, ((limits - coef[0]) - coef[1]) / step, np.inf).clip(0)
        length = min(room.min(), most)
        stopped = room <= length if length < most else np.zeros(len(free), dtype=bool)
        coef = add_precisely(coef, length * step)
        coef[0, stopped], coef[1, stopped] = limits[stopped], 0
        self.coef[:, free], self.free[free[stopped]] = coef, False
        return bool(stopped.any())

    def _enter(self) -> bool:
        """Free the column that violates its KKT condition most. Return whether none does."""
        if (objective := self.objective()) < self.least:
            self.tried, self.least = ~self.penalty.movable, objective * (1 - 64 * _EPS)
        penalty, (coef, _), correlations = self.penalty, self.coef, self._correlations(self.coef)
        l1, l2, lower, upper = penalty.table
        up = (coef < upper) * (correlations - np.where(coef < 0, -l1, l1))
        down = (coef > lower) * (-correlations - np.where(coef > 0, -l1, l1))
        scale = np.sqrt(self.products.spreads[-1]) + np.abs(coef) @ self.norms
        noise = DOUBLE_DOUBLE_NOISE * scale * self.norms + 8 * _EPS * (l1 + l2 * np.abs(coef))
        violation = (np.maximum(up, down) - noise) * ~(self.free | self.tried)
        j = int((violation / self.norms.clip(1e-300)).argmax())
        if not violation[j] > 0:
            return True
        self.free[j] = self.tried[j] = True
        self.signs[j] = np.sign(coef[j]) or (1 if up[j] > down[j] else -1)
        return False
