"""The elastic-net path. A single fit is a path of one strength."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import LARGEST_SQUARES, Design
from fastreg._moments.measuring import solve_on_moments
from fastreg._moments.products import CANCELLATION_LIMIT, CrossProducts
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run
from fastreg._solvers.columns import Columns
from fastreg._solvers.normal_equations import weights_for
from fastreg._solvers.penalty import Penalty, entry_strengths, pin
from fastreg._solvers.solution import Solution, Stages, stack
from fastreg._solvers.ties import shrink_ties, tie_exactly, tied_columns
from fastreg._solvers.unpenalised import Redundancy, covering, moments_of, pin_redundant
from fastreg._solvers.working_set import WorkingSet

# A warm start is only warm if the penalty shrank by no more than this; longer jumps get
# stepping stones, of which a few always suffice.
_LEAST_RATIO, _MOST_STONES = 0.2, 16
_FEW_FEATURES = 32  # so few that a cold start costs nothing
# The most features for which moments beat working sets, for one strength and for many.
_MOMENTS_FOR_ONE, _MOMENTS_FOR_MANY = 400, 4000
_NO_COLUMNS = np.zeros(0, dtype=np.intp)


class Settings(NamedTuple):
    """Everything about an elastic-net problem but the data and the strengths."""

    l1_ratio: float
    penalty: Penalty
    centre: bool
    tol: float
    max_iter: int


class GramSolver:
    """All the features at once, from their moments. `WorkingSet` is its wide counterpart."""

    def __init__(
        self, sums: CrossProducts, settings: Settings, tied: Indices, *, refine: bool
    ) -> None:
        self.sums, self.moments = sums, sums.about(centre=settings.centre)
        self.weight, self.total = sums.weight, float(self.moments.spreads[-1])
        self.means, self.target_mean = self.moments.means[:-1], self.moments.means[-1]
        self.table = weights_for(settings.penalty, sums, centre=settings.centre)
        self.tied, self.precise = tied, refine and sums.precise
        self.scatter = tie_exactly(self.moments, tied) if self.precise else self.moments.scatter[:1]
        if len(tied) and not self.precise:  # the fit will be repeated, so let it end quickly
            pin(self.table, tied)
        self.gram = kernels.Gram(self.scatter, sums.n_features, sums.n_features)
        self.coef = np.zeros(sums.n_features)

    def start_at(self, coef: Floats) -> None:
        """Set the warm start."""
        self.coef = np.clip(coef, self.table[2], self.table[3])

    def correlations(self) -> Floats:
        """Return each column's product with the current residual."""
        return self.gram.evaluate(self.coef)[0]

    def path(
        self, l1: Floats, l2: Floats, stones: Mask, tol: float, max_iter: int, advance: Advance
    ) -> tuple[None, Stages]:
        """Return the fits at the strengths that are no stones; see `WorkingSet.path`."""
        factor = kernels.SupportFactor()
        solver = kernels.CoordinateDescent(self.gram, self.table, self.coef, factor)
        size = max(2**24 // len(self.coef) ** 2, 1)  # so that progress shows
        parts = []
        for first in range(0, len(l1), size):
            batch = slice(first, first + size)
            parts.append(Stages(*solver.path(l1[batch], l2[batch], tol, max_iter)))
            advance(len(parts[-1].gaps))
        fits = Stages.join(parts)
        return None, fits.take(~stones) if len(l1) > 1 else fits


def suits_moments(design: Design, n_alphas: int) -> bool:
    """Whether one pass for the whole Gram matrix is cheaper than working sets."""
    limit = _MOMENTS_FOR_MANY if n_alphas > 8 and design.sparse is None else _MOMENTS_FOR_ONE
    return design.n_features <= min(design.n_rows, limit)


def _source(data: CrossProducts | Columns) -> CrossProducts | Design:
    return data if isinstance(data, CrossProducts) else data.design


def _solver(
    data: CrossProducts | Columns, settings: Settings, tied: Indices = _NO_COLUMNS, *, refine: bool
) -> tuple[GramSolver | WorkingSet, Redundancy | None]:
    penalty, centre = settings.penalty, settings.centre
    if penalty.factor is not None and penalty.bounds is not None:
        unpenalised = np.flatnonzero(penalty.factor == 0)
        tied = np.union1d(tied, tied_columns(_source(data), unpenalised, centre=centre))
    if isinstance(data, CrossProducts):
        solver: GramSolver | WorkingSet = GramSolver(data, settings, tied, refine=refine)
    else:
        solver = WorkingSet(data, data.penalty_table(penalty), tied)
    redundancy = None
    if penalty.factor is not None:
        redundancy = pin_redundant(_source(data), solver.table, centre=centre)
    solver.start_at(np.zeros(solver.table.shape[1]))
    return solver, redundancy


def _first_strength(solver: GramSolver | WorkingSet, settings: Settings) -> float:
    """Move a solver to the fit under an infinite penalty; return the least L1 that keeps it."""
    table = solver.table
    penalised = table[0] > 0
    if not penalised.all() and (table[2] < table[3])[~penalised].any():
        bounds = table[2:].copy()
        pin(table, penalised)
        solver.path(
            np.zeros(1), np.zeros(1), np.zeros(1, dtype=bool), 0.0, settings.max_iter, silent
        )
        table[2:] = bounds
    return float(entry_strengths(solver.correlations(), table).max(initial=0))


def largest_l1(data: CrossProducts | Columns, settings: Settings) -> float:
    """Return the least `alpha * l1_ratio` at which no penalised coefficient leaves zero."""
    solver, _ = _solver(data, settings, refine=True)
    return _first_strength(solver, settings) / solver.weight


class Grid(NamedTuple):
    """The alphas of a path: given in decreasing order, or so many that fall geometrically."""

    size: int
    eps: float
    given: Floats | None = None

    def strengths(self, top_l1: float, l1_ratio: float) -> Floats:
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


def _with_stones(l1: Floats, top: float) -> tuple[Floats, Indices]:
    """Insert strengths into long jumps; return all, and for each the next original one."""
    before = np.minimum(np.append(top, l1[:-1]), top)
    jumps = np.flatnonzero((l1 < _LEAST_RATIO * before) & (l1 > 0))
    counts = np.ones(len(l1), dtype=np.intp)
    steps = np.log(l1[jumps] / before[jumps]) / np.log(_LEAST_RATIO)
    counts[jumps] = np.minimum(np.ceil(steps), _MOST_STONES)
    owners = np.repeat(np.arange(len(l1)), counts)
    strengths = l1[owners]
    for k, end in zip(jumps, np.cumsum(counts)[jumps], strict=True):
        shares = np.arange(counts[k] - 1, 0, -1) / counts[k]
        strengths[end - counts[k] : end - 1] *= (before[k] / l1[k]) ** shares
    return strengths, owners


def solve_path(
    data: CrossProducts | Columns,
    alphas: Floats,
    settings: Settings,
    start: Floats | None = None,
    advance: Advance = silent,
    *,
    refine: bool = False,
    tied: Indices = _NO_COLUMNS,
) -> Solution:
    """Fit one target at each of the decreasing `alphas`.

    `advance` hears how many are done. `refine` uses the low parts of precise moments, which
    otherwise happens only where the fit turns out to need them. `tied` holds the dependent
    columns that earlier tries at an alpha of zero have used; see `tie_exactly`.
    """
    solver, redundancy = _solver(data, settings, tied, refine=refine)
    alphas = np.minimum(alphas, LARGEST_SQUARES / max(solver.weight, 1))
    l1 = alphas * (solver.weight * settings.l1_ratio)
    l2 = alphas * (solver.weight * (1 - settings.l1_ratio))
    tol = settings.tol * solver.total
    stones = np.zeros(len(l1), dtype=bool)
    if start is not None:
        solver.start_at(start)
    elif solver.table.shape[1] > _FEW_FEATURES:
        l1, owners = _with_stones(l1, _first_strength(solver, settings))
        l2, stones = l2[owners], np.diff(owners, append=-1) == 0
    columns, (coef, gaps, doubts, squares, n_iter) = solver.path(
        l1, l2, stones, tol, settings.max_iter, advance
    )
    source, tied, sums, coarse = _source(data), solver.tied, None, False
    if not alphas[-1]:
        used = _largest_first(data, columns, coef[-1])
        more = np.union1d(tied, tied_columns(source, used, centre=settings.centre))
        if len(more) > len(tied):
            return solve_path(data, alphas, settings, start, refine=True, tied=more)
    if isinstance(solver, GramSolver):
        sums = solver.sums
        if not solver.precise:
            coarse = bool(doubts.max() > tol) or lacks_precision(solver.moments, coef, squares)
            coarse |= bool(len(tied)) or (redundancy is not None and redundancy.needs_precision)
        if coarse and sums.precise:
            return solve_path(data, alphas, settings, start, refine=True)
    if len(tied) and not coarse:
        columns, coef, at = covering(tied, columns, coef)
        moments = moments_of(source, tied, centre=settings.centre)
        coef[:, at] = shrink_ties(moments, coef[:, at], solver.table[:, tied], alphas)
    if redundancy is not None and not coarse:
        columns, coef = redundancy.least_norm(columns, coef)
    means = solver.means if columns is None else solver.means[columns]
    return Solution(
        coef,
        solver.target_mean - np.einsum("kj,j->k", coef, means),
        sums,
        needs_precision=coarse,
        n_iter=n_iter,
        gap=gaps / solver.weight,
        converged=bool((gaps <= tol).all()),
        columns=columns,
        deviations=data.deviations if sums is None else None,
    )


def _largest_first(data: CrossProducts | Columns, columns: Indices | None, coef: Floats) -> Indices:
    """Return a fit's support, by how much each column adds to the predictions."""
    used = np.flatnonzero(coef) if columns is None else columns[coef != 0]
    squares = data.spreads if isinstance(data, CrossProducts) else data.squares
    return used[np.argsort(-np.abs(coef[coef != 0]) * np.sqrt(squares[used]))]


def lacks_precision(sums: CrossProducts, coef: Floats, squares: Floats) -> bool:
    """Whether any sum of squares is too small a difference for float64 moments."""
    magnitude = sums.spreads[-1] + np.einsum("kj,kj,j->k", coef, coef, sums.spreads[:-1])
    return not (magnitude <= CANCELLATION_LIMIT * squares).all()


def solve_elastic_net(
    data: Design | CrossProducts,
    alphas: Floats,
    settings: Settings,
    start: Floats | None = None,
    advance: Advance = silent,
) -> Solution:
    """Fit each target at its own alpha, from its row of `start` if given."""

    def solve(data: Design | CrossProducts) -> Solution:
        def fit(k: int) -> Solution:
            first = None if start is None else start[k]
            problem = one_target(data, k, centre=settings.centre)
            return solve_path(problem, alphas[k : k + 1], settings, first, advance, refine=True)

        n_jobs = data.n_jobs if isinstance(data, Design) else 1
        solution = stack(run(fit, range(data.n_targets), n_jobs), data.n_features)
        return solution._replace(sums=data) if isinstance(data, CrossProducts) else solution

    return solve_on_best_form(data, 1, solve)


def solve_on_best_form(
    data: Design | CrossProducts, n_alphas: int, solve: Callable[[CrossProducts | Design], Solution]
) -> Solution:
    """Hand `solve` the moments of tall data, and other data as one matrix."""
    if isinstance(data, CrossProducts) or suits_moments(data, n_alphas):
        return solve_on_moments(data, solve, sample_first=False)
    return solve(data.consolidated())


def one_target(data: Design | CrossProducts, k: int, *, centre: bool) -> CrossProducts | Columns:
    """Return what `solve_path` takes."""
    data = data.for_target(k)
    return data if isinstance(data, CrossProducts) else Columns(data, centre=centre)
