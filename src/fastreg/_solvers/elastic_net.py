"""The elastic-net path. A single fit is a path of one strength."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg._backend import kernels
from fastreg._data.design import LARGEST_SQUARES, Design
from fastreg._parallel import run
from fastreg._progress import Advance, silent
from fastreg._solvers.columns import Columns
from fastreg._solvers.normal_equations import weights_for
from fastreg._solvers.penalty import Penalty, pin
from fastreg._solvers.solution import Solution, stack
from fastreg._solvers.working_set import WorkingSet, pulls
from fastreg._sums import CANCELLATION_LIMIT, Sums, solve_on_moments
from fastreg._typing import Floats, Indices

# A warm start is only warm if the penalty shrank by no more than this; longer jumps get
# stepping stones, of which a few dozen always suffice.
_LEAST_RATIO, _MOST_STONES = 0.4, 24
_FEW_FEATURES = 32  # so few that a cold start costs nothing
# The most features for which moments beat working sets, for one strength and for many.
_MOMENTS_FOR_ONE, _MOMENTS_FOR_MANY = 400, 4000


class Settings(NamedTuple):
    """Everything about an elastic-net problem but the data and the strengths."""

    l1_ratio: float
    penalty: Penalty
    centre: bool
    tol: float
    max_iter: int


class GramSolver:
    """All the features at once, from their moments. `WorkingSet` is its wide counterpart."""

    def __init__(self, sums: Sums, settings: Settings, *, refine: bool) -> None:
        self.sums, self.moments = sums, sums.about(centre=settings.centre)
        self.weight, self.total = sums.weight, float(self.moments.spreads[-1])
        self.table = weights_for(settings.penalty, sums, centre=settings.centre)
        self.scatter = self.moments.scatter if refine else self.moments.scatter[:1]
        self.gram = kernels.Gram(self.scatter, sums.n_features, sums.n_features)
        self.coef = np.zeros(sums.n_features)

    def start_at(self, coef: Floats) -> None:
        """Set the warm start."""
        self.coef = np.clip(coef, self.table[2], self.table[3])

    def correlations(self) -> Floats:
        """Return each column's product with the current residual."""
        return self.gram.evaluate(self.coef)[0]

    def path(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int, advance: Advance
    ) -> tuple[Indices | None, Floats, Floats, Floats, Indices]:
        """Solve for each pair of strengths; see `CoordinateDescent.path`."""
        solver = kernels.CoordinateDescent(
            self.gram, self.table, self.coef, kernels.SupportFactor()
        )
        size = max(2**24 // len(self.coef) ** 2, 1)  # so that progress shows
        parts = []
        for first in range(0, len(l1), size):
            parts.append(solver.path(l1[first:][:size], l2[first:][:size], tol, max_iter))
            advance(len(parts[-1][0]))
        joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return None, *joined  # type: ignore[return-value]

    def intercepts(self, coef: Floats, columns: Indices | None) -> Floats:
        """Return the intercept that goes with each row of `coef`."""
        means = self.moments.means
        return means[-1] - np.einsum("kj,j->k", coef, means[:-1])  # type: ignore[no-any-return]


def suits_moments(design: Design, n_alphas: int) -> bool:
    """Whether one pass for the whole Gram matrix is cheaper than working sets."""
    limit = _MOMENTS_FOR_MANY if n_alphas > 8 and design.sparse is None else _MOMENTS_FOR_ONE
    return design.n_features <= min(design.n_rows, limit)


def _solver(data: Sums | Columns, settings: Settings, *, refine: bool) -> GramSolver | WorkingSet:
    if isinstance(data, Sums):
        solver: GramSolver | WorkingSet = GramSolver(data, settings, refine=refine)
    else:
        solver = WorkingSet(data, data.penalty_table(settings.penalty))
    solver.start_at(np.zeros(solver.table.shape[1]))
    return solver


def _first_strength(solver: GramSolver | WorkingSet, settings: Settings) -> float:
    """Move a solver to the fit under an infinite penalty; return the least L1 that keeps it."""
    table = solver.table
    penalised = table[0] > 0
    if not penalised.all() and (table[2] < table[3])[~penalised].any():
        bounds = table[2:].copy()
        pin(table, penalised)
        solver.path(np.zeros(1), np.zeros(1), 0.0, settings.max_iter, silent)
        table[2:] = bounds
    pull = pulls(solver.correlations(), table[2], table[3])
    return float(np.max(pull[penalised] / table[0, penalised], initial=0.0))


def largest_l1(data: Sums | Columns, settings: Settings) -> float:
    """Return the least `alpha * l1_ratio` at which no penalised coefficient leaves zero."""
    solver = _solver(data, settings, refine=True)
    return _first_strength(solver, settings) / solver.weight


def alpha_grid(top_l1: float, l1_ratio: float, eps: float, count: int) -> Floats:
    """Return strengths that fall geometrically from the largest useful one."""
    if l1_ratio == 0:
        raise ValueError("With l1_ratio=0 no alpha zeroes the coefficients. Pass alphas as a list.")
    if top_l1 <= 0:
        return np.full(count, np.finfo(np.float64).resolution)
    return top_l1 / l1_ratio * eps ** (np.arange(count) / max(count - 1, 1))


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
    data: Sums | Columns,
    alphas: Floats,
    settings: Settings,
    start: Floats | None = None,
    advance: Advance = silent,
    *,
    refine: bool = False,
) -> Solution:
    """Fit one target at each of the decreasing `alphas`.

    `advance` hears how many are done. `refine` uses the low parts of precise moments, which
    otherwise happens only where the fit turns out to need them.
    """
    solver = _solver(data, settings, refine=refine)
    alphas = np.minimum(alphas, LARGEST_SQUARES / max(solver.weight, 1))
    l1 = alphas * (solver.weight * settings.l1_ratio)
    l2 = alphas * (solver.weight * (1 - settings.l1_ratio))
    tol = settings.tol * solver.total
    wanted: Indices | slice = slice(None)
    if start is not None:
        solver.start_at(start)
    elif solver.table.shape[1] > _FEW_FEATURES:
        l1, owners = _with_stones(l1, _first_strength(solver, settings))
        l2, wanted = l2[owners], np.flatnonzero(np.diff(owners, append=-1))
    columns, coef, gaps, squares, n_iter = solver.path(l1, l2, tol, settings.max_iter, advance)
    coef, gaps, squares, n_iter = coef[wanted], gaps[wanted], squares[wanted], n_iter[wanted]
    cancels = isinstance(solver, GramSolver) and lacks_precision(solver.moments, coef, squares)
    sums = data if isinstance(data, Sums) else None
    if cancels and sums is not None and sums.precise and not refine:
        return solve_path(data, alphas, settings, start, refine=True)
    return Solution(
        coef,
        solver.intercepts(coef, columns),
        sums,
        needs_precision=cancels and not (sums and sums.precise),
        n_iter=n_iter,
        gap=gaps / solver.weight,
        converged=bool((gaps <= tol).all()),
        columns=columns,
    )


def lacks_precision(sums: Sums, coef: Floats, squares: Floats) -> bool:
    """Whether any sum of squares is too small a difference for float64 moments."""
    magnitude = sums.spreads[-1] + np.einsum("kj,kj,j->k", coef, coef, sums.spreads[:-1])
    return bool((magnitude > CANCELLATION_LIMIT * squares).any())


def solve_elastic_net(
    data: Design | Sums,
    alphas: Floats,
    settings: Settings,
    start: Floats | None = None,
    advance: Advance = silent,
) -> Solution:
    """Fit each target at its own alpha, from its row of `start` if given."""

    def solve(data: Design | Sums) -> Solution:
        def fit(k: int) -> Solution:
            first = None if start is None else start[k]
            problem = one_target(data, k, centre=settings.centre)
            return solve_path(problem, alphas[k : k + 1], settings, first, advance, refine=True)

        n_jobs = data.n_jobs if isinstance(data, Design) else 1
        solution = stack(run(fit, range(data.n_targets), n_jobs), data.n_features)
        return solution._replace(sums=data) if isinstance(data, Sums) else solution

    return solve_on_best_form(data, 1, solve)


def solve_on_best_form(
    data: Design | Sums, n_alphas: int, solve: Callable[[Sums | Design], Solution]
) -> Solution:
    """Hand `solve` the moments of tall data, and other data as one matrix."""
    if isinstance(data, Sums) or suits_moments(data, n_alphas):
        return solve_on_moments(data, solve, sample_first=False)
    return solve(data.consolidated())


def one_target(data: Design | Sums, k: int, *, centre: bool) -> Sums | Columns:
    """Return what `solve_path` takes."""
    data = data.for_target(k)
    return data if isinstance(data, Sums) else Columns(data, centre=centre)
