"""Stochastic and mini-batch descent, an epoch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._moments.marginals import Marginals
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.descent.batch import (
    Descent,
    Iterates,
    check_stable,
    largest_curvature,
    rounded_down,
    slope_limits,
)
from fastreg._solvers.quadratic import Quadratic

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
class DescentState:
    """All that stochastic descent carries from one epoch, or one `partial_fit`, to the next."""

    rows: Floats  # of parameters, velocities and lags; the intercept is last
    random: np.random.Generator
    step: int = 0
    # Of all the data so far, features and then the target.
    weight: float = 0.0
    n_rows: int = 0
    means: Floats | float = 0.0
    squares: Floats | float = 0.0

    def observe(self, quadratic: Quadratic, n_rows: int) -> tuple[Floats, Floats]:
        """Pool a batch's means and variances with the earlier ones, and return them."""
        gap = np.append(quadratic.means, quadratic.target_means) - self.means
        share = quadratic.weight / (self.weight + quadratic.weight)
        squares = np.append(quadratic.squares, quadratic.target_squares)
        self.squares = squares = self.squares + squares + gap**2 * self.weight * share
        self.means = means = self.means + gap * share
        self.weight, self.n_rows = self.weight + quadratic.weight, self.n_rows + n_rows
        return means, squares / self.weight


def _split_columns(design: Design) -> tuple[Design, Indices]:
    """Return the design that the kernel reads, and the positions of its dense columns."""
    if design.rows is not None or design.expansion is not None:
        design = design.consolidated()
    design = design.plain().by_rows()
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


def _automatic_rate(
    quadratic: Quadratic, descent: Descent, scaling: Floats, batch_size: int
) -> float:
    """Return a rate for columns whose steps are scaled by one over their mean squares."""
    typical = 1 + int(np.count_nonzero(scaling))  # a scaled row's squared norm
    shared = 0.0 if batch_size == 1 else 1 + largest_curvature(quadratic, scaling, _CURVATURE_TOL)
    curvature = shared * (1 - 1 / batch_size) + typical / batch_size
    return _RATE_SHARE * (1 - descent.momentum) / curvature


def epochs(
    design: Design, quadratic: Quadratic, descent: Descent, sampling: Sampling, state: DescentState
) -> Iterator[Iterates]:
    """Yield the model after each epoch, advancing `state`."""
    design, dense = _split_columns(design)
    if design.weights is not None:
        design = design.take(np.flatnonzero(design.weights))
    n, p = design.n_rows, design.n_features
    batch_size = min(sampling.batch_size, n)
    means, variances = state.observe(quadratic, n)
    scaling, centres = np.append(np.ones(p), float(quadratic.centre)), np.zeros(p + 1)
    rate = descent.rate
    if rate is not None and batch_size >= n > 1:
        check_stable(quadratic, rate, descent.momentum, quickly=False)
    if rate is None:
        centres[dense[:-1]] = means[dense[:-1]]
        usable = Marginals(1.0, means, variances, p, design.resolution).varying
        spreads = variances[:p] + (means[:p] - centres[:p]) ** 2
        scaling[:p] = np.divide(1, spreads, out=np.zeros(p), where=usable)
        rate = _automatic_rate(quadratic, descent, scaling[:p], batch_size)
        if not state.step and not state.rows.any():
            state.rows[0, p] = means[p]
    limits, last_cost = (
        slope_limits(quadratic, descent),
        _assess(quadratic, descent, state.rows[0])[0],
    )
    baseline = max(last_cost, (variances[p] + means[p] ** 2) / 2)
    for epoch in range(descent.max_iter):
        rows = design.take(shuffled(n, state.random)) if sampling.shuffle else design
        stored = np.vstack([state.rows, scaling, centres]).take(dense, axis=1)
        stored[:3, -1] += np.einsum("kj,j->k", state.rows, centres)  # the intercept at the centre
        lazy = np.vstack([state.rows[[0, 2]], scaling]) if design.sparse else np.empty((3, 0))
        state.step, held_back = kernels.Epoch(
            rows.table(),
            stored,
            lazy,
            batch_size,
            rate,
            descent.power,
            descent.decay_steps,
            descent.momentum,
            descent.l1,
            descent.l2,
            state.n_rows / state.weight,
            descent.rate is None,
        ).run(state.step)
        with np.errstate(all="ignore"):
            if design.sparse:
                state.rows[[0, 2]] = lazy[:2]
            state.rows[:, dense] = stored[:3]
            state.rows[:, p] -= np.einsum("kj,j->k", state.rows, centres)
            parameters = state.rows[0].copy()
            if sampling.average:
                parameters -= state.rows[2] / float(state.step) ** 3
            cost, slopes = _assess(quadratic, descent, parameters)
        is_whole_fit = epoch + 1 == descent.max_iter and state.n_rows == n > p + batch_size
        most = baseline * (_ENDED_WORSE if is_whole_fit else _DIVERGED)
        if descent.rate is not None and not cost <= most:
            raise ValueError(_divergence(quadratic, descent, batch_size))
        converged = bool((np.abs(slopes) < limits).all())
        stalled = last_cost - cost < _STALL * descent.tol * variances[p]
        last_cost = cost
        if descent.rate is None and (held_back or (descent.l1 and stalled)):
            rate *= _EASING
        yield Iterates(parameters[None], np.array([cost]), converged)
        if converged:
            return


def _assess(quadratic: Quadratic, descent: Descent, parameters: Floats) -> tuple[float, Floats]:
    """Return the cost, and the least slopes that the penalty allows."""
    coef = np.ascontiguousarray(parameters[:-1])
    correlations, squares = quadratic.evaluate(coef)
    miss = parameters[-1] + dot(quadratic.means, coef) - quadratic.target_means[0]
    penalty = descent.l1 * np.abs(coef).sum() + descent.l2 * dot(coef, coef) / 2
    slopes = descent.l2 * coef - correlations / quadratic.weight
    if descent.l1:  # the move of one proximal step, since noisy coefficients are never exactly zero
        variances = quadratic.squares / quadratic.weight + descent.l2
        slopes += np.clip(variances * coef - slopes, -descent.l1, descent.l1)
    return (squares / quadratic.weight + miss**2) / 2 + penalty, np.append(slopes, miss)


def _divergence(quadratic: Quadratic, descent: Descent, batch_size: int) -> str:
    variance = quadratic.squares.sum() / quadratic.weight
    row = (
        variance + dot(quadratic.means, quadratic.means) + quadratic.centre
    )  # its mean squared norm
    curvature = largest_curvature(quadratic, None) * (1 - 1 / batch_size) + row / batch_size
    return (
        f"learning_rate={descent.rate:g} diverges on this data: with batches of {batch_size} the "
        f"largest stable rate is about {rounded_down((1 - descent.momentum) / curvature)}. Use "
        'less than that, or learning_rate="auto".'
    )
