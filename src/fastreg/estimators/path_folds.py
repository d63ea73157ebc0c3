"""Held-out errors along elastic-net paths, on a grid of alphas and beyond its edges."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats
from fastreg._runtime.parallel import run
from fastreg._solvers.elastic_net import Settings, one_target, solve_path
from fastreg._solvers.solution import Solution
from fastreg._validation.folds import Fold, Folds, held_out_errors
from fastreg.estimators.grid_edges import (
    CLEARLY_WORSE,
    MATTERS,
    MOST_DECADES,
    might_gain,
    training_excess,
)

_THREADED_FEATURES = 24  # with fewer, a whole path takes less time than waking a thread
_PROBES = 10 ** (-np.arange(1, 5) / 4)  # the next decade, as shares of the last alpha
_PROBE_GAP = 1e-4  # of the least held-out error: enough to see a gain of 1%


class PathErrors(NamedTuple):
    """What paths through some alphas gave, for each l1_ratio."""

    alphas: Floats  # by ratio, decreasing
    errors: Floats  # by ratio, alpha and fold
    ends: list[list[Solution]]  # the last two fits, by fold and ratio
    excess: Floats  # the first fold's `training_excess`, by ratio

    @property
    def curves(self) -> Floats:
        """The errors by ratio and alpha."""
        return self.errors.mean(axis=2)  # type: ignore[no-any-return]

    @property
    def fits(self) -> list[Solution]:
        """One fit for each path, which says whether all of it converged and was precise."""
        return [fit for fits in self.ends for fit in fits]


class Beyond(NamedTuple):
    """The best that was found past one edge of a grid."""

    error: float
    factor: float  # its alpha over the edge's
    edge: float


class PathFolds:
    """One target's folds, and the settings of each l1_ratio under any fold's encoding."""

    def __init__(
        self, folds: Folds, settings: Callable[[Fold], list[Settings]], n_jobs: int | None
    ) -> None:
        self.folds, self._settings = folds, settings
        self.n_jobs = n_jobs if folds.whole.n_features > _THREADED_FEATURES else 1
        self.variance, self.needs_precision = folds.whole.target_variance(), False

    def tasks(
        self, alphas: Floats, advance: Advance, after: PathErrors | None = None, tol: float = 0.0
    ) -> list[Callable[[], Any]]:
        """Return a task for each fold, whose results `join` takes."""
        count = self.folds.n_folds
        return [partial(self._validate, k, alphas, advance, after, tol) for k in range(count)]

    def join(self, alphas: Floats, results: list[Any]) -> PathErrors:
        """Return the results of the folds' tasks as one."""
        errors, ends, excess = zip(*results, strict=True)
        paths = PathErrors(alphas, np.stack(errors, axis=-1), list(ends), np.array(excess[0]))
        self.needs_precision |= any(fit.needs_precision for fit in paths.fits)
        return paths

    def _validate(
        self, k: int, grids: Floats, advance: Advance, after: PathErrors | None, tol: float
    ) -> tuple[Floats, list[Solution], list[float]]:
        fold, errors, ends, excess = self.folds.get(k), [], [], []
        every = self._settings(fold)
        train = one_target(fold.train, 0, centre=every[0].centre)
        for r, (settings, alphas) in enumerate(zip(every, grids, strict=True)):
            start = after and after.ends[k][r].full_coef(fold.train.n_features)[-1]
            settings = settings if tol <= settings.tol else settings._replace(tol=tol)
            path = solve_path(train, alphas, settings, start, advance)
            mse, coarse = held_out_errors(fold.test, fold.with_mean_effects(path))
            end = path._replace(coef=path.coef[-2:].copy(), intercept=path.intercept[-2:])
            if not k:
                falls = mse[-1] <= CLEARLY_WORSE * mse.min()
                excess += [
                    *training_excess(fold.train, end, alphas[-2:], settings, is_falling=falls)
                ]
            errors.append(mse)
            ends.append(end._replace(sums=None, needs_precision=coarse or path.needs_precision))
        return np.array(errors), ends, excess

    def _probe(self, alphas: Floats, least: float, after: PathErrors | None) -> PathErrors:
        tasks = self.tasks(alphas, silent, after, _PROBE_GAP * least / self.variance)
        return self.join(alphas, run(operator.call, tasks, self.n_jobs))

    def look_below(self, grid: PathErrors, floor: float) -> Beyond | None:
        """Try smaller alphas, a decade at a time, while they might gain and errors top `floor`."""
        paths, probes, least = grid, [], float(grid.curves.min())
        for _ in range(MOST_DECADES if (grid.alphas[:, -1] > 0).all() else 0):
            hopes = might_gain(paths.excess, paths.curves[:, -1], least, self.folds.whole.n_rows)
            if least <= floor * self.variance or not hopes.any():
                break
            paths = self._probe(paths.alphas[:, -1:] * _PROBES, least, paths)
            probes.append(paths)
            least = min(least, float(paths.curves.min()))
        return _best_of(probes, grid.alphas[:, -1])

    def look_above(self, grid: PathErrors, tops: Floats) -> Beyond | None:
        """Try larger alphas, up to past the `tops` that zero every coefficient."""
        edges, least = grid.alphas[:, 0], float(grid.curves.min())
        if grid.curves[:, 0].min() > CLEARLY_WORSE * least or not (edges.all() and least):
            return None
        decades = min(math.log10(max((tops / edges).max(), 1)) + 1, MOST_DECADES)
        factors = 10 ** (np.arange(math.ceil(2 * decades), 0, -1) / 2)
        return _best_of([self._probe(edges[:, None] * factors, least, None)], edges)


def _best_of(probes: list[PathErrors], edges: Floats) -> Beyond | None:
    """Return the probe nearest the grid among those whose error is as good as the least."""
    if not probes:
        return None
    curves = np.hstack([paths.curves for paths in probes])
    factors = np.hstack([paths.alphas for paths in probes]) / edges[:, None]
    distances = np.where(
        curves <= curves.min() * (1 + MATTERS / 10), np.abs(np.log(factors)), np.inf
    )
    r, k = np.unravel_index(distances.argmin(), distances.shape)
    return Beyond(float(curves[r, k]), float(factors[r, k]), float(edges[r]))
