"""Gradient descent, on the whole batch and on a few rows at a time."""

from dataclasses import dataclass

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._reference.quadratics import Quadratic
from fastreg._reference.table import Table


def soft_threshold(x: Floats, threshold: Floats | float) -> Floats:
    """Move x towards zero by the threshold, stopping there."""
    shrunk: Floats = x - np.clip(x, -threshold, threshold)
    return shrunk


def _proximal(w: Floats, rates: Floats, l1: float, l2: float) -> Floats:
    """Take the penalty's step."""
    return soft_threshold(w, rates * l1) / (1 + rates * l2)


@np.errstate(all="ignore")
def descend(
    problem: Quadratic,
    weight: float,
    means: Floats,
    rates: Floats,
    limits: Floats,
    l1: float,
    l2: float,
    momentum: float,
    accelerate: bool,
    state: Floats,
    schedule: Floats,
    costs: Floats,
    history: Floats | None,
) -> tuple[int, bool]:
    """Take up to one proximal step per entry of `schedule`; return the count and convergence."""
    w, before, slopes_before, run = state
    penalised, inputs = np.append(np.ones(len(w) - 1), 0), np.append(means[:-1], 1)

    def assess() -> tuple[float, Floats, bool]:
        correlations, squares = problem.evaluate(w[:-1])
        miss, coef = inputs @ w - means[-1], w * penalised
        cost = (squares / weight + miss**2) / 2 + l1 * np.abs(coef).sum() + l2 * coef @ coef / 2
        centred = np.append(-correlations / weight, miss)
        slopes = centred + inputs * miss * penalised
        pull = (centred if rates[-1] else slopes) + l2 * coef
        pull = np.where(w == 0, soft_threshold(pull, l1 * penalised), pull + l1 * np.sign(coef))
        return cost, slopes, bool((np.abs(pull) < limits).all())

    _, slopes, converged = assess()
    for step, share in enumerate(schedule):
        rate, pull = rates * share, slopes
        if accelerate:
            momentum = run[0] / (run[0] + 3)
            pull = slopes + momentum * (slopes - slopes_before)
        ahead = w + momentum * (w - before)
        new = _proximal(ahead - rate * pull, rate * penalised, l1, l2)
        uphill = ((ahead - new) * (new - w) / rate)[rate > 0].sum() > 0
        run[0] = 0 if uphill else run[0] + 1
        before[:], slopes_before[:] = w, slopes
        w[:] = new
        costs[step], slopes, converged = assess()
        if history is not None:
            history[step] = w
        if converged or not np.isfinite(costs[step]):
            return step + 1, converged
    return len(schedule), converged


@dataclass
class Epoch:
    """One pass of stochastic steps. The weighted average of the iterates is w - lag / t^3."""

    table: Table
    dense: Floats  # rows of parameters, velocities, lags, step scalings and centres
    sparse: Floats  # rows of coefficients, lags and step scalings
    batch_size: int
    rate: float
    power: float
    decay_steps: float
    momentum: float
    l1: float
    l2: float
    weight_scale: float
    cautious: bool

    @np.errstate(all="ignore")
    def run(self, step: int) -> tuple[int, bool]:
        """Return the count of steps after this epoch, and whether caution held a row back."""
        table, (w, velocity, lag, scaling, centres) = self.table, self.dense
        penalised, held_back = np.append(scaling[:-1], 0), False
        now = np.array([0.0, step**3])  # the sum of the rates, and the mass of the average
        seen = np.tile(now, (self.sparse.shape[1], 1))
        for first in range(0, table.n_rows, self.batch_size):
            rows = slice(first, first + self.batch_size)
            rate = self.rate / (1 + step / self.decay_steps) ** self.power
            stored = table.rows[rows]
            x = np.hstack([*(part[stored] for _, part in table.parts), np.ones((len(stored), 1))])
            x = x - centres
            errors, curvatures = x @ w - table.y[rows, 0], x**2 @ scaling
            if table.sparse is not None:
                entries, n = table.sparse[rows], table.n_features
                self._catch_up(np.unique(entries.indices), seen, now)
                errors += entries @ self.sparse[0, :n]
                curvatures += entries**2 @ self.sparse[2, :n]
            shares = self.weight_scale * table.weights[rows] / len(stored)
            if self.cautious:
                most = (1 - self.momentum) / (rate * curvatures)
                held_back |= bool((shares > most).any())
                shares = np.minimum(shares, most)
            new = w - rate * scaling * (x.T @ (shares * errors)) + self.momentum * velocity
            new = _proximal(new, rate * penalised, self.l1, self.l2)
            velocity[:] = new - w
            w[:], lag[:] = new, lag + now[1] * velocity
            if table.sparse is not None:  # all that momentum would add up to, at once
                change = -rate * self.sparse[2, :n] * (entries.T @ (shares * errors))
                self.sparse[:2, :n] += np.outer([1, now[1]], change / (1 - self.momentum))
            step += 1
            now = np.array([now[0] + rate, step**3])
        self._catch_up(slice(None), seen, now)
        return step, held_back

    def _catch_up(self, columns: Indices | slice, seen: Floats, now: Floats) -> None:
        """Give sparse coefficients the penalty steps that they missed."""
        old, scaling = self.sparse[0, columns].copy(), self.sparse[2, columns]
        missed = (now[0] - seen[columns, 0]) * scaling / (1 - self.momentum)
        new = _proximal(old, missed, self.l1, self.l2)
        self.sparse[0, columns] = new
        self.sparse[1, columns] += (new - old) * (now[1] + seen[columns, 1]) / 2
        seen[columns] = now
