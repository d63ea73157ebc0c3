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
    """Apply the proximal operator of l1 |w| + l2 w^2 / 2."""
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
    w, previous, _, since_restart = state
    penalised, inputs = np.append(np.ones(len(w) - 1), 0), np.append(means[:-1], 1)

    def evaluate(w: Floats) -> tuple[float, Floats, bool]:
        """Return the cost, the gradient of its least-squares term, and whether w is optimal."""
        correlations, squares = problem.evaluate(w[:-1])
        bias, coef = inputs @ w - means[-1], w * penalised  # bias: the mean error
        cost = (squares / weight + bias**2) / 2 + l1 * np.abs(coef).sum() + l2 * coef @ coef / 2
        centred = np.append(-correlations / weight, bias)
        gradient = centred + inputs * bias * penalised
        g = (centred if rates[-1] else gradient) + l2 * coef
        subgradient = np.where(w == 0, soft_threshold(g, l1 * penalised), g + l1 * np.sign(coef))
        return cost, gradient, bool((np.abs(subgradient) < limits).all())

    _, gradient, converged = evaluate(w)
    for step, decay in enumerate(schedule):
        if accelerate:
            momentum = since_restart[0] / (since_restart[0] + 3)
        rate, ahead = rates * decay, w + momentum * (w - previous)
        if accelerate:  # FISTA takes the gradient at the extrapolated point, heavy ball at w
            gradient = evaluate(ahead)[1]
        new = _proximal(ahead - rate * gradient, rate * penalised, l1, l2)
        uphill = ((ahead - new) * (new - w) / rate)[rate > 0].sum() > 0
        since_restart[0] = 0 if uphill else since_restart[0] + 1
        previous[:], w[:] = w, new
        costs[step], gradient, converged = evaluate(w)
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
    cautious: bool  # clip each row's step so that it cannot overshoot that row's target

    @np.errstate(all="ignore")
    def run(self, step: int) -> tuple[int, bool]:
        """Return the count of steps after this epoch, and whether any row's step was clipped."""
        sparse_w, sparse_lag, sparse_scaling = self.sparse[:, : self.table.n_features]
        table, (w, velocity, lag, scaling, centres) = self.table, self.dense
        penalised, clipped = np.append(scaling[:-1], 0), False
        now = np.array([0.0, step**3])  # the sum of the rates, and the average's total weight
        last_update = np.tile(now, (self.sparse.shape[1], 1))
        for first in range(0, table.n_rows, self.batch_size):
            rows = slice(first, first + self.batch_size)
            rate = self.rate / (1 + step / self.decay_steps) ** self.power
            stored = table.rows[rows]
            x = np.hstack([*(part[stored] for _, part in table.parts), np.ones((len(stored), 1))])
            x = x - centres
            errors, curvatures = x @ w - table.y[rows, 0], x**2 @ scaling
            if table.sparse is not None:
                entries = table.sparse[rows]
                self._lazy_update(np.unique(entries.indices), last_update, now)
                errors += entries @ sparse_w
                curvatures += entries**2 @ sparse_scaling
            shares = self.weight_scale * table.weights[rows] / len(stored)
            if self.cautious:
                most = (1 - self.momentum) / (rate * curvatures)
                clipped |= bool((shares > most).any())
                shares = np.minimum(shares, most)
            new = w - rate * scaling * (x.T @ (shares * errors)) + self.momentum * velocity
            new = _proximal(new, rate * penalised, self.l1, self.l2)
            velocity[:] = new - w
            w[:], lag[:] = new, lag + now[1] * velocity
            if table.sparse is not None:  # momentum's geometric series, summed at once
                change = -rate * sparse_scaling * (entries.T @ (shares * errors))
                sparse_w += change / (1 - self.momentum)
                sparse_lag += now[1] * change / (1 - self.momentum)
            step += 1
            now = np.array([now[0] + rate, step**3])
        self._lazy_update(slice(None), last_update, now)
        return step, clipped

    def _lazy_update(self, columns: Indices | slice, last_update: Floats, now: Floats) -> None:
        """Apply the proximal steps that sparse coefficients skipped since their last update."""
        w, lag, scaling = self.sparse
        skipped = (now[0] - last_update[columns, 0]) * scaling[columns] / (1 - self.momentum)
        new = _proximal(w[columns], skipped, self.l1, self.l2)
        lag[columns] += (new - w[columns]) * (now[1] + last_update[columns, 1]) / 2
        w[columns] = new
        last_update[columns] = now
