"""The elastic-net path by coordinate descent. A single fit is a path of one strength."""

from bisect import bisect_left

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.marginals import Centred
from fastreg._moments.problem import Problem
from fastreg._moments.products import CANCELLATION_LIMIT, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.certificate import ACCURATE, Certificate
from fastreg._solvers.effects.route import within
from fastreg._solvers.elastic_net.blocks import is_thin
from fastreg._solvers.elastic_net.fits import PathFits
from fastreg._solvers.elastic_net.working_set import WorkingSet
from fastreg._solvers.null_space import MOST_COLUMNS, remove_dependence
from fastreg._solvers.penalty import UNIFORM, Penalty
from fastreg._solvers.plan import GRAM_DESCENT, PRECISE_DESCENT, WORKING_SET, plan
from fastreg._solvers.task import Solution, Task

# A warm start is only warm if the penalty shrank by no more than this. Longer jumps are made by
# continuation, through intermediate strengths, of which a few always suffice.
_LEAST_RATIO, _MOST_INTERMEDIATE = 0.2, 16
_FEW_FEATURES = 32  # so few that a cold start costs nothing
MOST_SWEEPS = 1000
_SINGULAR = 1e7  # the condition number past which descent cannot be trusted without an L1 term
_WEAK_L1 = 1e-5  # an L1 term is weak if the gradient's rounding error is this share of it
_EPS = float(np.finfo(np.float64).eps)
_CORRELATION_NOISE = 64 * _EPS


class GramSolver:
    """All the features at once, from their cross-products. `WorkingSet` is its wide counterpart."""

    def __init__(self, scatter: Floats, penalty: Penalty) -> None:
        p = len(penalty.l1)
        self.gram, self.penalty, self.coef = kernels.Gram(scatter, p, p), penalty, np.zeros(p)

    def start_at(self, coef: Floats | float) -> None:
        """Set the warm start."""
        self.coef = self.penalty.clip(coef)

    def correlations(self) -> Floats:
        """Return each column's product with the current residual."""
        return self.gram.evaluate(self.coef)[0]

    def path(
        self,
        l1: Floats,
        l2: Floats,
        intermediate: Mask,
        tol: float,
        max_iter: int,
        advance: Advance,
    ) -> tuple[None, PathFits]:
        """Return the fits at the strengths that are not intermediate; see `WorkingSet.path`."""
        factor = kernels.SupportFactor()
        solver = kernels.CoordinateDescent(self.gram, self.penalty.table, self.coef, factor)
        size = max(2**24 // len(self.coef) ** 2, 1)  # so that progress shows
        parts = []
        for first in range(0, len(l1), size):
            batch = slice(first, first + size)
            parts.append(PathFits(*solver.path(l1[batch], l2[batch], tol, max_iter)))
            advance(len(parts[-1].gaps))
        fits = PathFits.join(parts)
        return None, fits.take(~intermediate) if intermediate.any() else fits


class _Setup:
    """A solver at its cold start, under a penalty whose redundant columns are pinned."""

    def __init__(self, problem: Problem, task: Task, route: str) -> None:
        self.problem, self.task, self.route = problem, task, route
        if route == WORKING_SET:
            self.centred: Centred = problem.columns
        else:
            products = problem.products(precise=route == PRECISE_DESCENT)
            self.centred = Centred(problem.marginals, centre=problem.centre)
        self.penalty = penalty = task.penalty(problem)
        self.bounds, self.null_space = penalty, None
        if task.shape.factor is not None or not any(task.alphas):
            self.bounds = Penalty(penalty.table.copy())
            self.null_space = remove_dependence(problem, penalty, is_penalised=any(task.alphas))
        if route == WORKING_SET:
            self.solver: GramSolver | WorkingSet = WorkingSet(problem, penalty)
        else:
            scatter = products.about(centre=problem.centre).scatter
            self.solver = GramSolver(scatter if route == PRECISE_DESCENT else scatter[:1], penalty)
        self.solver.start_at(0.0)
        self.total = float(self.centred.target_squares[0])
        self.max_iter = task.max_iter or MOST_SWEEPS

    def first_strength(self) -> float:
        """Move to the fit under an infinite penalty, and return the least L1 that keeps it."""
        penalty, solver, none = self.penalty, self.solver, np.zeros(1)
        if (penalty.movable & (penalty.l1 == 0)).any():
            bounds = penalty.table.copy()
            penalty.pin(penalty.l1 > 0)
            solver.path(none, none, none > 0, 0.0, self.max_iter, silent)
            penalty.table[:] = bounds
        correlations = solver.correlations()
        is_real = correlations**2 > _CORRELATION_NOISE**2 * self.total * self.centred.squares
        return float(penalty.entry_strengths(correlations * is_real).max(initial=0))

    def solve(self) -> Solution:
        """Follow the path, and certify it."""
        task, centred, strengths = self.task, self.centred, self.task.strengths(self.problem)
        l1, l2 = strengths * task.l1_ratio, strengths * (1 - task.l1_ratio)
        intermediate = np.zeros(len(l1), dtype=bool)
        if task.start is not None:
            self.solver.start_at(task.start[0])
        elif self.problem.n_features > _FEW_FEATURES and not (
            self.route == WORKING_SET and is_thin(self.problem.design)
        ):
            l1, owners = _with_continuation(l1, self.first_strength())
            l2, intermediate = l2[owners], np.diff(owners, append=-1) == 0
        tol = task.tol * self.total
        columns, fits = self.solver.path(l1, l2, intermediate, tol, self.max_iter, task.advance)
        coef, certificate = fits.coefs, self._certify(columns, fits, l1[-1], l2[-1])
        if self.null_space is not None and not certificate.is_singular:
            coef, columns = self.null_space.least_norm(coef, columns)
        intercept, gap = centred.intercepts(coef, columns), fits.gaps / centred.weight
        n_regular = 0
        if certificate.is_singular:
            pairs = np.column_stack([l1, l2])[~intermediate].tolist()
            n_regular = bisect_left(
                range(len(pairs) - 1),
                True,
                key=lambda k: self._is_singular(columns, fits.take(np.array([k])), *pairs[k]),
            )
        details = None, None, fits.sweeps, gap, columns, n_regular
        return Solution(coef, intercept, certificate, self.route, *details)

    def _certify(
        self, columns: Indices | None, fits: PathFits, l1: float, l2: float
    ) -> Certificate:
        """Return the path's certificate, given its last strengths."""
        total, hidden, error = self.total or 1.0, 0.0, 0.0
        if self.route != PRECISE_DESCENT:
            hidden = float(fits.rounding.max()) / total
        if self.route == GRAM_DESCENT:  # the sum of squares is a difference of these terms
            terms = total + np.einsum("kj,kj,j->k", fits.coefs, fits.coefs, self.centred.squares)
            error = float(not (terms / CANCELLATION_LIMIT <= fits.squares).all())
        is_singular = self._is_singular(columns, fits, l1, l2)
        return Certificate(float(fits.gaps.max()) / total, hidden, error, is_singular)

    def _is_singular(self, columns: Indices | None, fits: PathFits, l1: float, l2: float) -> bool:
        """Whether columns with little or no L1 penalty nearly depend on each other.

        Descent takes a gradient within its rounding error for zero, and along such columns that can
        hide a large gain.
        """
        bounds, null_space, squares = self.bounds, self.null_space, self.centred.squares
        rounding = _CORRELATION_NOISE**2 * self.total
        if self.task.shape is UNIFORM and rounding * squares.max() < (_WEAK_L1 * l1) ** 2:
            return False
        if null_space is not None and bounds.bounded[null_space.columns].any():
            return True
        is_weak = self.penalty.movable & ((_WEAK_L1 * l1 * bounds.l1) ** 2 < rounding * squares)
        if l1 and (ridge := l2 * bounds.l2[is_weak]).all():  # an error e then hides e^2 / ridge
            norms = np.sqrt(squares if columns is None else squares[columns])
            unit_error = _CORRELATION_NOISE * (self.total**0.5 + np.abs(fits.coefs[-1]) @ norms)
            if unit_error**2 * np.sum(squares[is_weak] / ridge) <= self.task.tol * self.total:
                return False
        if columns is not None and np.count_nonzero(is_weak) >= min(
            self.problem.n_rows, MOST_COLUMNS
        ):
            terms = self.total + fits.coefs[-1] ** 2 @ squares[columns]
            if not (l1 or l2) and fits.squares[-1] + _EPS * terms <= ACCURATE * self.total:
                return False  # there is nothing left to gain
            matters = squares > _SINGULAR * squares[is_weak].min()  # those in large units
            matters[columns[fits.coefs[-1] != 0]] = True
            is_weak &= matters
        if not 1 < len(weak := np.flatnonzero(is_weak)) <= MOST_COLUMNS:
            return False
        if (squares[weak] < _SINGULAR * l2 * bounds.l2[weak]).all():  # the ridge alone sees to it
            return False
        some = self.problem.select(weak)
        if not l2:
            return some.condition > _SINGULAR
        products = some.products().about(centre=some.centre).narrowed()
        return factorise(products, l2 * bounds.l2[weak]).condition() > _SINGULAR


def solve_in_float64(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Descend on the Gram matrix, with Newton steps on the support."""
    return _Setup(problem, task, GRAM_DESCENT).solve()


def solve_precisely(problem: Problem, task: Task, last: Solution | None = None) -> Solution:
    """The same with the Gram matrix, the coefficients and the gradients in double-double."""
    if last is not None and last.certificate.is_singular:  # which no precision mends
        return last
    return _Setup(problem, task, PRECISE_DESCENT).solve()


def solve_on_working_sets(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Descend on a few columns at a time, and check all the others in one pass."""
    return _Setup(problem, task, WORKING_SET).solve()


def largest_l1(problem: Problem, task: Task) -> float:
    """Return the least `alpha * l1_ratio` at which no penalised coefficient leaves zero."""
    if problem.absorbs:
        _, problem, task = within(problem, task)
    route = plan(problem, task._replace(is_final=True))[0]
    if route not in (WORKING_SET, PRECISE_DESCENT):
        route = GRAM_DESCENT
    return _Setup(problem, task, route).first_strength() / problem.marginals.weight


def _with_continuation(l1: Floats, top: float) -> tuple[Floats, Indices]:
    """Insert strengths into long jumps; return all, and for each the next original one."""
    before = np.minimum(np.append(top, l1[:-1]), top)
    jumps = np.flatnonzero((l1 < _LEAST_RATIO * before) & (l1 > 0))
    counts = np.ones(len(l1), dtype=np.intp)
    steps = np.log(l1[jumps] / before[jumps]) / np.log(_LEAST_RATIO)
    counts[jumps] = np.minimum(np.ceil(steps), _MOST_INTERMEDIATE)
    owners = np.repeat(np.arange(len(l1)), counts)
    strengths = l1[owners]
    for k, end in zip(jumps, np.cumsum(counts)[jumps], strict=True):
        shares = np.arange(counts[k] - 1, 0, -1) / counts[k]
        strengths[end - counts[k] : end - 1] *= (before[k] / l1[k]) ** shares
    return strengths, owners
