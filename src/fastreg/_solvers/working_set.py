"""The elastic net on wide or sparse data: solve on a few columns, then check them all."""

from itertools import islice

import numpy as np

from fastreg._backend import kernels
from fastreg._progress import Advance
from fastreg._solvers.columns import Columns
from fastreg._solvers.conjugate_gradient import conjugate_gradient, dot
from fastreg._typing import Floats, Indices

_BATCH, _SHORT_BATCH = 8, 3  # strengths checked per pass over X; eight cost no more than one
_BATCH_RATIO = 0.3  # a batch ends before the strength falls by this much
# Candidates beside the support: at least this many, twice if sparse, and this share of its size.
_LEAST_CANDIDATES, _CANDIDATE_SHARE = 100, 0.6
_LEAST_GRAM_COLUMNS, _MOST_GRAM_COLUMNS = (
    500,
    4000,
)  # then the matrix and its factor take 128 MB each
_NOISE = 64 * float(np.finfo(np.float64).eps)  # of a correlation, relative to its two norms
# Without a factor: sweeps that find the support, then conjugate steps on it.
_SWEEPS, _MOST_STEPS, _STEP_GAIN = 2, 100, 1e-2


def pulls(correlations: Floats, lower: Floats, upper: Floats) -> Floats:
    """Return how hard the data pulls each coefficient from zero, in a direction it may go."""
    return np.maximum(correlations * (upper > 0), -correlations * (lower < 0))


class WorkingSet:
    """The columns that are, or may soon be, in the support.

    Each has a slot, which it keeps until it is replaced, so that the Gram matrix and the
    support's factor outlive changes to the set.
    """

    def __init__(self, columns: Columns, table: Floats) -> None:
        self.columns, self.table, self.target = columns, table, columns.targets[0]
        self.weight, self.total = columns.weight, float(columns.target_squares[0])
        norms = np.sqrt(columns.squares)
        self._inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        self.index, self.coef = np.zeros(0, dtype=np.intp), np.zeros(0)
        self._gram: Floats | None = np.zeros((1, 1, 1))  # the target takes the last slot
        self._factor = kernels.SupportFactor()
        self._known: Floats | None = None  # the correlations at `coef`
        self._block = columns.block(self.index)

    def start_at(self, coef: Floats) -> None:
        """Set the warm start."""
        coef = np.clip(coef, self.table[2], self.table[3])
        self._admit(np.setdiff1d(np.flatnonzero(coef), self.index))
        self.coef, self._known = coef[self.index], None

    def correlations(self) -> Floats:
        """Return every column's product with the current residual."""
        if self._known is None:
            self._known = self._correlate(self.coef[None])[:, 0]
        return self._known

    def intercepts(self, coef: Floats, columns: Indices | None) -> Floats:
        """Return the intercept that goes with each row of `coef`."""
        assert columns is not None
        return self.columns.intercepts(coef, columns)

    def path(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int, advance: Advance
    ) -> tuple[Indices, Floats, Floats, Floats, Indices]:
        """Solve for each pair of strengths, a batch at a time, keeping what every column allows."""
        accepted: list[tuple[Indices, Floats]] = []
        facts = np.zeros((3, len(l1)))  # gaps, sums of squares, sweeps
        guide, may_replace = self.correlations(), True
        while (first := len(accepted)) < len(l1):
            size = self._batch_size()
            last = first + max(
                int(np.count_nonzero(l1[first:][:size] >= _BATCH_RATIO * l1[first])), 1
            )
            self._renew(guide, l1[last - 1] if may_replace else l1[first], may_replace)
            coefs, gaps, squares, sweeps = self._solve(
                l1[first:last], l2[first:last], tol, max_iter
            )
            correlations = self._correlate(coefs)
            n_good = self._count_optimal(correlations, l1[first:last])
            facts[:, first : first + n_good] = gaps[:n_good], squares[:n_good], sweeps[:n_good]
            accepted += [(self.index[coef != 0], coef[coef != 0]) for coef in coefs[:n_good]]
            advance(n_good)
            resume = min(n_good, len(coefs) - 1)
            self.coef = coefs[resume].copy()
            self._known = np.ascontiguousarray(correlations[:, resume])
            # Only progress may cost a column its slot, or two sets could take turns for ever.
            may_replace = n_good > 0
            guide = correlations[:, -1] if n_good == len(coefs) else self._known
        used = np.unique(np.concatenate([index for index, _ in accepted]))
        coefs = np.zeros((len(l1), len(used)))
        for row, (index, values) in zip(coefs, accepted, strict=True):
            row[np.searchsorted(used, index)] = values
        return used, coefs, facts[0], facts[1], facts[2].astype(np.intp)

    def _batch_size(self) -> int:
        """Return how many strengths to solve before a check, which may waste some of them."""
        if self._gram is None:
            return 2
        design = self.columns.design
        solving_dominates = (
            30 * np.count_nonzero(self.coef) ** 2 > design.n_rows * design.row_values
        )
        return _SHORT_BATCH if solving_dominates else _BATCH

    def _correlate(self, coefs: Floats) -> Floats:
        return self.columns.correlate(self.target - self._block.combine(coefs))

    def _count_optimal(self, correlations: Floats, l1: Floats) -> int:
        """Return how many leading solutions leave no outside column pulling past its penalty."""
        excess = kernels.largest_excess(correlations, l1, self.table, self._outside())
        failed = np.flatnonzero(excess > _NOISE * np.sqrt(self.total))
        return int(failed[0]) if len(failed) else len(l1)

    def _outside(self) -> Floats:
        scale = self._inverse_norms.copy()
        scale[self.index] = 0
        return scale  # type: ignore[no-any-return]

    def _renew(self, correlations: Floats, l1: float, may_replace: bool) -> None:
        """Admit the columns that come nearest to entering, in place of those furthest from it."""
        weights, _, lower, upper = self.table
        scores = (pulls(correlations, lower, upper) - l1 * weights) * self._inverse_norms
        scores[(self._inverse_norms == 0) | (lower == upper)] = -np.inf
        held = self.coef != 0 if may_replace else np.ones(len(self.coef), dtype=bool)
        held[self._factor.support] = True
        scores[self.index[held]] = -np.inf
        least = _LEAST_CANDIDATES * (1 if self.columns.design.sparse is None else 2)
        count = max(least, int(_CANDIDATE_SHARE * np.count_nonzero(self.coef)))
        if not may_replace:  # all that pull too hard, up to doubling the set, and a margin
            count = min(2 * int(np.count_nonzero(scores > 0)) + count // 4, len(held) + count)
        best = (
            np.argpartition(scores, -count)[-count:]
            if count < len(scores)
            else np.arange(len(scores))
        )
        wanted = np.zeros(len(scores), dtype=bool)
        wanted[best] = scores[best] > -np.inf
        spare = np.flatnonzero(~held & ~wanted[self.index])
        wanted[self.index] = False
        self._admit(np.flatnonzero(wanted), spare)

    def _admit(self, entering: Indices, spare: Indices | None = None) -> None:
        if not len(entering):
            return
        old = len(self.index)
        slots = np.arange(old, old + len(entering))
        if spare is not None:
            slots = np.concatenate([spare, slots])[: len(entering)]
        size = max(old, slots[-1] + 1)
        self.index = np.append(self.index, np.zeros(size - old, dtype=np.intp))
        self.coef = np.append(self.coef, np.zeros(size - old))
        self.index[slots] = entering
        new = self.columns.block(entering)
        self._block = self._block.with_columns(slots, new) or self.columns.block(self.index)
        if self._gram is None or size > min(
            max(self._block.gram_limit(), _LEAST_GRAM_COLUMNS), _MOST_GRAM_COLUMNS
        ):
            self._gram, self._factor = None, kernels.SupportFactor()
            return
        if size >= self._gram.shape[1]:
            grown = np.zeros((1, *[min(3 * size // 2, _MOST_GRAM_COLUMNS) // 8 * 8 + 8] * 2))
            grown[0, :old, :old] = self._gram[0, :old, :old]
            grown[0, -1, :old], grown[0, -1, -1] = self._gram[0, -1, :old], self.total
            self._gram = grown
        products = self._block.cross(new)
        self._gram[0][:size, slots], self._gram[0][slots, :size] = products, products.T
        self._gram[0, -1, slots] = new.correlate(self.target[None])[:, 0]

    def _solve(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int
    ) -> tuple[Floats, Floats, Floats, Indices]:
        size, table = len(self.index), self.table.take(self.index, axis=1)
        if not size:
            zeros = np.zeros(len(l1))
            return np.zeros((len(l1), 0)), zeros, zeros + self.total, np.ones(len(l1), np.intp)
        if self._gram is not None:
            gram = kernels.Gram(self._gram, size, self._gram.shape[1] - 1)
            solver = kernels.CoordinateDescent(gram, table, self.coef, self._factor)
            return solver.path(l1, l2, tol, max_iter)
        squares = self.columns.squares[self.index]
        problem = self._block.quadratic(self.target, squares)
        rows = [
            _solve_without_factor(problem, squares, table, self.coef, *pair, tol, max_iter)
            for pair in zip(l1, l2, strict=True)
        ]
        return tuple(map(np.concatenate, zip(*rows, strict=True)))  # type: ignore[return-value]


def _solve_without_factor(
    problem: "kernels.Columns",
    squares: Floats,
    table: Floats,
    coef: Floats,
    l1: float,
    l2: float,
    tol: float,
    max_iter: int,
) -> tuple[Floats, Floats, Floats, Indices]:
    """Alternate sweeps with Newton steps that conjugate gradients solve roughly."""
    solver = kernels.CoordinateDescent(problem, table, coef)
    sweeps = 0
    while True:
        budget = min(_SWEEPS, max_iter - sweeps)
        coefs, gaps, left, done = solver.path(np.array([l1]), np.array([l2]), tol, budget)
        sweeps += int(done[0])
        if gaps[0] <= tol or sweeps >= max_iter:
            return coefs, gaps, left, np.array([sweeps])
        _newton_step(problem, squares, table * [[l1], [l2], [1], [1]], coef)


def _newton_step(problem: "kernels.Columns", squares: Floats, table: Floats, coef: Floats) -> None:
    """Move the free coefficients towards their optimum, stopping each at zero or its bound."""
    free = np.flatnonzero(
        (table[2] < coef) & (coef < table[3]) & ((coef != 0) | (table[0] == 0)) & (squares > 0)
    )
    (l1, l2, lower, upper), start = table[:, free], coef[free]
    lower = np.where((l1 > 0) & (start > 0), np.maximum(lower, 0), lower)
    upper = np.where((l1 > 0) & (start < 0), np.minimum(upper, 0), upper)
    pull = problem.current_correlations()[free] - l2 * start - l1 * np.sign(start)
    scaling = 1 / (squares[free] + l2)

    def curvature(direction: Floats) -> Floats:
        return problem.curvature(free, direction) + l2 * direction  # type: ignore[no-any-return]

    step, goal = np.zeros(len(free)), _STEP_GAIN**2 * dot(pull * scaling, pull)
    for step, left in islice(conjugate_gradient(curvature, pull, scaling), _MOST_STEPS):  # noqa: B007
        if dot(left * scaling, left) <= goal:
            break
    for length in 0.5 ** np.arange(20):
        moved = np.clip(start + length * step, lower, upper)
        if dot(moved - start, pull - curvature(moved - start) / 2) > 0:
            coef[free] = moved
            return
