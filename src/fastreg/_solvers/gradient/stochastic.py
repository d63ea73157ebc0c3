"""Stochastic and mini-batch descent, an epoch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.gradient.batch import (
    Plan,
    Stretch,
    check_stable,
    largest_curvature,
    rounded_down,
    slope_limits,
)
from fastreg._solvers.penalty import varies
from fastreg._solvers.quadratic import Problem

# A sparse column this full is stepped as a dense one, which can be centred. The emptier ones
# have means under their deviations, so they cannot stand in for the intercept.
_FREQUENT = 0.3
_RATE_SHARE = 0.5  # of the rate at which a typical batch would be fitted in one step
# Holding back outlying rows reweights them, and noise blunts an L1 penalty. Both biases shrink
# with the rate, which eases while rows are held back or a penalised cost has stalled.
_EASING, _STALL = 0.85, 1e-4
_CURVATURE_TOL = 0.05  # a rough curvature takes fewer passes, and `_RATE_SHARE` leaves room
# From this many rows, cache misses cost more than a perfect shuffle gains; see `shuffled`.
_MANY_ROWS, _RUN, _RUNS_AT_ONCE = 2**18, 8, 256
# Times the cost at the start or of predicting zero: on the way, and at the end of a whole fit.
_DIVERGED, _ENDED_WORSE = 1e3, 2


class Sampling(NamedTuple):
    """How rows are drawn, and whether the iterates are averaged."""

    batch_size: int
    shuffle: bool
    average: bool


@dataclass
class Walk:
    """All that stochastic descent carries from one epoch, or one `partial_fit`, to the next."""

    state: Floats  # rows of parameters, velocities and lags; the intercept is last
    random: np.random.Generator
    step: int = 0
    # Of all the data so far, features and then the target.
    weight: float = 0.0
    n_rows: int = 0
    means: Floats | float = 0.0
    squares: Floats | float = 0.0

    def observe(self, problem: Problem, n_rows: int) -> tuple[Floats, Floats]:
        """Pool a batch's means and variances with the earlier ones, and return them."""
        gap = np.append(problem.means, problem.target_means) - self.means
        share = problem.weight / (self.weight + problem.weight)
        squares = np.append(problem.squares, problem.target_squares)
        self.squares = squares = self.squares + squares + gap**2 * self.weight * share
        self.means = means = self.means + gap * share
        self.weight, self.n_rows = self.weight + problem.weight, self.n_rows + n_rows
        return means, squares / self.weight


def _split_columns(design: Design) -> tuple[Design, Indices]:
    """Return the design that the kernel reads, and the positions of its dense columns."""
    if design.rows is not None or design.expansion is not None:
        design = design.consolidated()
    design = design.by_rows()
    positions = [np.arange(at, at + part.shape[1]) for at, part in design.parts]
    if design.sparse is not None:
        matrix = design.sparse.matrix()
        n_entries = np.bincount(matrix.indices, minlength=design.n_features)
        frequent = n_entries > _FREQUENT * design.n_rows
        if frequent.any():
            positions.append(np.flatnonzero(frequent))
            columns = Design.of(Compressed.of(matrix[:, positions[-1]]))
            dense = columns.table().read(0, design.n_rows)
            rest = matrix.copy()
            rest.data[frequent[rest.indices]] = 0
            rest.eliminate_zeros()
            design = replace(design, parts=(*design.parts, (0, dense)), sparse=Compressed.of(rest))
    return design, np.concatenate([*positions, [design.n_features]]).astype(np.intp)


def shuffled(n: int, random: np.random.Generator) -> Indices:
    """Return `n` rows in a random order.

    Very many are drawn as short runs of neighbours, which share their pages of memory. The runs
    are dealt out in turn, so that a row's neighbour comes hundreds of unrelated rows later.
    """
    if n < _MANY_ROWS:
        return random.permutation(n)
    rest = n % (_RUN * _RUNS_AT_ONCE)
    starts = _RUN * random.permutation((n - rest) // _RUN)
    cut = random.choice(starts)  # the rows left over, from anywhere
    starts += rest * (starts >= cut)
    dealt = starts.reshape(-1, 1, _RUNS_AT_ONCE) + np.arange(_RUN)[:, None]
    places = np.sort(random.integers(n - rest, size=rest))
    return np.insert(dealt.ravel(), places, cut + random.permutation(rest))


def _automatic_rate(problem: Problem, plan: Plan, scaling: Floats, batch_size: int) -> float:
    """Return a rate for columns whose steps are scaled by one over their mean squares."""
    typical = 1 + int(np.count_nonzero(scaling))  # a scaled row's squared norm
    shared = 0.0 if batch_size == 1 else 1 + largest_curvature(problem, scaling, _CURVATURE_TOL)
    curvature = shared * (1 - 1 / batch_size) + typical / batch_size
    return _RATE_SHARE * (1 - plan.momentum) / curvature


def epochs(
    design: Design, problem: Problem, plan: Plan, sampling: Sampling, walk: Walk
) -> Iterator[Stretch]:
    """Yield the model after each epoch, advancing `walk`."""
    design, dense = _split_columns(design)
    if design.weights is not None:
        design = design.take(np.flatnonzero(design.weights))
    n, p = design.n_rows, design.n_features
    batch_size = min(sampling.batch_size, n)
    means, variances = walk.observe(problem, n)
    scaling, centres = np.append(np.ones(p), float(problem.centre)), np.zeros(p + 1)
    rate = plan.rate
    if rate is not None and batch_size >= n > 1:
        check_stable(problem, rate, plan.momentum, quickly=False)
    if rate is None:
        centres[dense[:-1]] = means[dense[:-1]]
        usable = varies(1.0, means[:p], variances[:p], design.resolution)
        spreads = variances[:p] + (means[:p] - centres[:p]) ** 2
        scaling[:p] = np.divide(1, spreads, out=np.zeros(p), where=usable)
        rate = _automatic_rate(problem, plan, scaling[:p], batch_size)
        if not walk.step and not walk.state.any():
            walk.state[0, p] = means[p]
    limits, last_cost = slope_limits(problem, plan), _assess(problem, plan, walk.state[0])[0]
    baseline = max(last_cost, (variances[p] + means[p] ** 2) / 2)
    for epoch in range(plan.max_iter):
        rows = design.take(shuffled(n, walk.random)) if sampling.shuffle else design
        stored = np.vstack([walk.state, scaling, centres]).take(dense, axis=1)
        stored[:3, -1] += np.einsum("kj,j->k", walk.state, centres)  # the intercept at the centre
        lazy = np.vstack([walk.state[[0, 2]], scaling]) if design.sparse else np.empty((3, 0))
        walk.step, held_back = kernels.Epoch(
            rows.table(),
            stored,
            lazy,
            batch_size,
            rate,
            plan.power,
            plan.decay_steps,
            plan.momentum,
            plan.l1,
            plan.l2,
            walk.n_rows / walk.weight,
            plan.rate is None,
        ).run(walk.step)
        with np.errstate(all="ignore"):
            if design.sparse:
                walk.state[[0, 2]] = lazy[:2]
            walk.state[:, dense] = stored[:3]
            walk.state[:, p] -= np.einsum("kj,j->k", walk.state, centres)
            parameters = walk.state[0].copy()
            if sampling.average:
                parameters -= walk.state[2] / float(walk.step) ** 3
            cost, slopes = _assess(problem, plan, parameters)
        is_whole_fit = epoch + 1 == plan.max_iter and walk.n_rows == n > p + batch_size
        most = baseline * (_ENDED_WORSE if is_whole_fit else _DIVERGED)
        if plan.rate is not None and not cost <= most:
            raise ValueError(_divergence(problem, plan, batch_size))
        converged = bool((np.abs(slopes) < limits).all())
        stalled = last_cost - cost < _STALL * plan.tol * variances[p]
        last_cost = cost
        if plan.rate is None and (held_back or (plan.l1 and stalled)):
            rate *= _EASING
        yield Stretch(parameters[None], np.array([cost]), converged)
        if converged:
            return


def _assess(problem: Problem, plan: Plan, parameters: Floats) -> tuple[float, Floats]:
    """Return the cost, and the least slopes that the penalty allows."""
    coef = np.ascontiguousarray(parameters[:-1])
    correlations, squares = problem.evaluate(coef)
    miss = parameters[-1] + dot(problem.means, coef) - problem.target_means[0]
    penalty = plan.l1 * np.abs(coef).sum() + plan.l2 * dot(coef, coef) / 2
    slopes = plan.l2 * coef - correlations / problem.weight
    if plan.l1:  # the move of one proximal step, since noisy coefficients are never exactly zero
        variances = problem.squares / problem.weight + plan.l2
        slopes += np.clip(variances * coef - slopes, -plan.l1, plan.l1)
    return (squares / problem.weight + miss**2) / 2 + penalty, np.append(slopes, miss)


def _divergence(problem: Problem, plan: Plan, batch_size: int) -> str:
    variance = problem.squares.sum() / problem.weight
    row = variance + dot(problem.means, problem.means) + problem.centre  # its mean squared norm
    curvature = largest_curvature(problem, None) * (1 - 1 / batch_size) + row / batch_size
    return (
        f"learning_rate={plan.rate:g} diverges on this data: with batches of {batch_size} the "
        f"largest stable rate is about {rounded_down((1 - plan.momentum) / curvature)}. Use less "
        'than that, or learning_rate="auto".'
    )
