"""Choosing an elastic net's alpha and l1_ratio by held-out errors, on a grid and past its edges."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.progress import Advance, progress, silent
from fastreg._base.types import Floats
from fastreg._predictors.fit import Results
from fastreg._runtime.parallel import run
from fastreg._solvers.certificate import ACCEPTABLE
from fastreg._solvers.elastic_net.path import largest_l1
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Folds
from fastreg._validation.grid_edges import (
    CLEARLY_WORSE,
    MATTERS,
    MOST_DECADES,
    TRIFLE,
    might_gain,
    training_excess,
    warn_at_edge,
)
from fastreg._validation.scoring import one_standard_error

_THREADED_FEATURES = 24  # with fewer, a whole path takes less time than waking a thread
_PROBE_GAP = 1e-4  # of the least held-out error: enough to see a gain of 1%
_LONGER_STEP = 10 ** (1 / 8)  # between the alphas that go on past a grid
_TALL_DECADES = 3  # probed at once on tall data, where a curve can fall again after it has risen
_PAST_THE_BEST = 10**0.5  # how far a longer grid goes past the best alpha that was probed


class Grid(NamedTuple):
    """The alphas of a path: given in decreasing order, or so many that fall geometrically."""

    size: int = 100
    eps: float = 1e-3
    given: Floats | None = None

    @property
    def is_default(self) -> bool:
        """Whether it may go on past its ends."""
        return self.given is None and self == Grid()

    def alphas(self, top_l1: float, l1_ratio: float) -> Floats:
        """Return the alphas, which unless given start from the largest useful one."""
        if self.given is not None:
            return self.given
        if l1_ratio == 0:
            raise ValueError(
                "With l1_ratio=0 no alpha zeroes the coefficients. Pass alphas as a list."
            )
        if top_l1 <= 0:
            return np.full(self.size, np.finfo(np.float64).resolution)
        return top_l1 / l1_ratio * self.eps ** (np.arange(self.size) / max(self.size - 1, 1))


class _Paths(NamedTuple):
    """What paths through some alphas gave, for each l1_ratio."""

    alphas: Floats  # by ratio, decreasing
    errors: Floats  # by ratio, alpha and fold
    curves: Floats  # their means over the folds
    ends: list[list[Solution]]  # the last two fits, by fold and ratio
    excess: Floats  # the first fold's `training_excess`, by ratio

    def after(self, earlier: _Paths) -> _Paths:
        """Return these with the paths that they continue, whose ends then come last."""
        alphas, errors, curves = (
            np.concatenate(pair, axis=1) for pair in zip(earlier[:3], self[:3], strict=True)
        )
        return _Paths(alphas, errors, curves, self.ends + earlier.ends, self.excess)


class _Beyond(NamedTuple):
    """The best that was found past one edge of a grid."""

    error: float
    factor: float  # its alpha over the edge's
    edge: float


class PathSearch:
    """One target's search. `tasks` gives a task for each l1_ratio, under a fold's terms."""

    def __init__(
        self,
        folds: Folds,
        tasks: Callable[[Terms], list[Task]],
        n_jobs: int | None,
        verbose: bool | int,
    ) -> None:
        self.folds, self.whole, self._tasks_for = folds, folds.whole.problem, tasks
        self.tasks, self.verbose = tasks(folds.whole.terms), verbose
        self.n_jobs = n_jobs if self.whole.n_features > _THREADED_FEATURES else 1
        self.variance = float(self.whole.marginals.target_variances[0])

    def run(self, grid: Grid, rule: str) -> tuple[Solution, Results]:
        """Return the fit to all the rows at the chosen alpha, and what the search found."""
        ratios, top = [task.l1_ratio for task in self.tasks], largest_l1(self.whole, self.tasks[0])
        paths, r, path = self._run(np.array([grid.alphas(top, ratio) for ratio in ratios]))
        least, beyond = float(paths.curves.min()), []
        if top > 0 and self.variance and grid.size > 1:
            tops = np.array([top / ratio if ratio else np.inf for ratio in ratios])
            found = self._look_above(paths, tops), self._look_below(paths, grid.is_default)
            beyond = [one for one in found if one and one.error < (1 - MATTERS / 2) * least]
        if beyond and grid.is_default:
            known = paths if all(one.factor < 1 for one in beyond) else None
            longer = self._run(_extended(paths.alphas, beyond), known)
            if longer[0].curves.min() < (1 - MATTERS) * least:
                paths, r, path = longer
        chosen = best = int(paths.curves[r].argmin())
        if rule == "1se":
            chosen = int(one_standard_error(paths.errors[r], best).argmax())
        alphas, coefs, task = paths.alphas, path.full_coef(self.whole.n_features), self.tasks[r]
        final = solve(self.whole, task._replace(alphas=alphas[r, [chosen]], start=coefs[[chosen]]))
        every = [final, path, *(fit for fits in paths.ends for fit in fits)]
        worst = next(
            (fit for fit in every if not fit.certificate.holds(task.tol, ACCEPTABLE)), final
        )
        worst.certificate.warn_unless_optimal(task.tol, task.max_iter, worst.n_iter)
        if beyond and not grid.is_default and chosen == best:
            error, factor, edge = min(beyond)
            warn_at_edge(edge * factor, edge, least, error, self.variance)
        return final, Results(
            alpha_=alphas[r, chosen],
            l1_ratio_=ratios[r],
            alphas_=alphas if grid.given is None and len(ratios) > 1 else alphas[0],
            mse_path_=paths.errors[0] if len(ratios) == 1 else paths.errors,
            coef_path_=coefs.T,
            intercept_path_=path.intercept,
        )

    def _run(self, alphas: Floats, known: _Paths | None = None) -> tuple[_Paths, int, Solution]:
        """Return the folds' errors, the best l1_ratio, and its path on all the rows.

        The folds go on from `known` paths through the first alphas.
        """
        new = alphas[:, known.alphas.shape[1] :] if known else alphas
        n_fits = self.folds.n_folds * new.size + alphas.shape[1]
        with progress(self.verbose, n_fits, "fit") as advance:
            wholes = [
                partial(
                    solve, self.whole, task._replace(alphas=own, is_final=False, advance=advance)
                )
                for task, own in zip(self.tasks, alphas, strict=True)
            ]
            # With one ratio, the path of all the rows need not wait for the folds.
            paths, early = self._validate(new, advance, known, also=wholes[: len(wholes) == 1])
            paths = paths.after(known) if known else paths
            r = int(paths.curves.min(axis=1).argmin())
            return paths, r, early[0] if early else wholes[r]()

    def _validate(
        self,
        alphas: Floats,
        advance: Advance = silent,
        after: _Paths | None = None,
        tol: float = 0.0,
        also: Sequence[Callable[[], Any]] = (),
    ) -> tuple[_Paths, list[Any]]:
        """Fit and score every fold, from the ends of earlier paths if given; and run `also`."""

        def validate(k: int) -> tuple[list[Floats], list[Solution], list[Floats]]:
            fold, errors, ends, excess = self.folds.get(k), [], [], []
            tasks = (
                self.tasks if fold.terms is self.folds.whole.terms else self._tasks_for(fold.terms)
            )
            for r, task in enumerate(tasks):
                start = after and after.ends[k][r].full_coef(fold.train.n_features)[-1:]
                task = task._replace(
                    alphas=alphas[r],
                    tol=max(tol, task.tol),
                    start=start,
                    is_final=False,
                    advance=advance,
                )
                path = solve(fold.train, task)
                errors.append(fold.with_mean_effects(path).errors(fold.test))
                ends.append(
                    path._replace(coef=path.coef[-2:].copy(), intercept=path.intercept[-2:])
                )
                if not k:
                    falls = errors[-1][-1] <= CLEARLY_WORSE * errors[-1].min()
                    fitted = ends[-1].errors(fold.train)
                    excess.append(training_excess(fold.train, task, fitted, is_falling=falls)[1])
            return errors, ends, excess

        count = self.folds.n_folds
        calls: list[Callable[[], Any]] = [*also, *(partial(validate, k) for k in range(count))]
        results: list[Any] = run(lambda call: call(), calls, self.n_jobs)
        by_fold, ends, excess = zip(*results[len(also) :], strict=True)
        errors = np.moveaxis(np.array(by_fold), 0, -1).copy()
        paths = _Paths(alphas, errors, errors.sum(axis=2) / count, list(ends), np.ravel(excess[0]))
        return paths, results[: len(also)]

    def _probe(self, alphas: Floats, least: float, after: _Paths | None) -> _Paths:
        return self._validate(alphas, silent, after, _PROBE_GAP * least / self.variance)[0]

    def _look_below(self, grid: _Paths, is_default: bool) -> _Beyond | None:
        """Try smaller alphas for as long as they might gain.

        A grid that is not the default only gets a warning, so the first gain is enough for it.
        """
        paths, probes, least = grid, [], float(grid.curves.min())
        floor = max(self.tasks[0].tol, 1e-14) * self.variance
        enough = floor if is_default else max(TRIFLE * self.variance, (1 - 2 * MATTERS) * least)
        decades = _TALL_DECADES if self.whole.n_rows > self.whole.n_features else 1
        quarters = np.arange(1, 4 * decades + 1) if is_default else np.array([1, 4])
        for _ in range(4 * MOST_DECADES // quarters[-1] if (grid.alphas[:, -1] > 0).all() else 0):
            n_rows = self.whole.n_rows if is_default else math.inf
            if (
                least <= enough
                or not might_gain(paths.excess, paths.curves[:, -1], least, n_rows).any()
            ):
                break
            paths = self._probe(paths.alphas[:, -1:] / 10 ** (quarters / 4), least, paths)
            probes.append(paths)
            least = min(least, float(paths.curves.min()))
        return _best_of(probes, grid.alphas[:, -1])

    def _look_above(self, grid: _Paths, tops: Floats) -> _Beyond | None:
        """Try larger alphas, up to past the `tops` that zero every coefficient."""
        edges, least = grid.alphas[:, 0], float(grid.curves.min())
        if grid.curves[:, 0].min() > CLEARLY_WORSE * least or not (edges.all() and least):
            return None
        decades = min(math.log10(max((tops / edges).max(), 1)) + 1, MOST_DECADES)
        factors = 10 ** (np.arange(math.ceil(2 * decades), 0, -1) / 2)
        return _best_of([self._probe(edges[:, None] * factors, least, None)], edges)


def _best_of(probes: list[_Paths], edges: Floats) -> _Beyond | None:
    """Return the probe nearest the grid among those whose error is as good as the least."""
    if not probes:
        return None
    curves = np.hstack([paths.curves for paths in probes])
    factors = np.hstack([paths.alphas for paths in probes]) / edges[:, None]
    close = curves <= curves.min() * (1 + MATTERS / 10)
    r, k = np.unravel_index(np.where(close, np.abs(np.log(factors)), np.inf).argmin(), close.shape)
    return _Beyond(float(curves[r, k]), float(factors[r, k]), float(edges[r]))


def _extended(alphas: Floats, beyond: list[_Beyond]) -> Floats:
    """Return grids, one in each row, that go on geometrically."""
    step = 1 / _LONGER_STEP
    for _, factor, _ in beyond:
        count = math.ceil((abs(math.log(factor)) + math.log(_PAST_THE_BEST)) / -math.log(step))
        shares = step ** np.arange(1, count + 1)
        above, below = alphas[:, :1] / shares[::-1], alphas[:, -1:] * shares
        alphas = np.hstack([above, alphas] if factor > 1 else [alphas, below])
    return alphas
