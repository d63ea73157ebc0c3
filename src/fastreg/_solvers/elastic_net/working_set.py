"""The elastic net on wide or sparse data: solve on a few columns, then check them all."""

import numpy as np

from fastreg._base.progress import Advance
from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._solvers.elastic_net.blocks import is_thin
from fastreg._solvers.elastic_net.fits import PathFits
from fastreg._solvers.elastic_net.subproblem import Subproblem
from fastreg._solvers.penalty import Penalty

_BATCH, _SHORT_BATCH = 8, 3  # strengths checked per pass over X; eight cost little more than one
_OVERHEAD = 2e6  # of a batch in Python, in values of a pass; where it dominates, batches double
_BATCH_RATIO = 0.3  # a batch ends before the strength falls by this much
_SOLVING_COST = 40  # of a batch, per squared size of the support, in values of a pass
_MARGIN = 1.4  # candidates for each column that is expected to enter
_THIN_MARGIN = 2  # more where a candidate costs little, and a second round as much as the first
_LEAST_GROWTH = 80  # candidates allowed beside a small support; a larger one may double
_VIOLATORS = 0.3  # columns that an intermediate fit may leave out, as a share of its support
_DENSE_SUPPORT = 1.5  # coefficients per row, past which the support is not grown step by step
_SPARES = 0.7  # Gram entries per column of X that go to further candidates, for safety
_TREND = 0.6  # how much of the correlations' trend carries on, as new columns blunt it


class WorkingSet:
    """Keeps in a `Subproblem` the columns that are, or may soon be, in the support."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self.columns = problem.columns
        self.penalty = penalty
        self.subproblem = Subproblem(problem, penalty)
        norms = np.sqrt(self.columns.squares)
        self._inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        self._known: Floats | None = None  # the correlations at the subproblem's coefficients
        self._slopes: Floats | None = None  # of the correlations, against the strength

    def start_at(self, coef: Floats | float) -> None:
        """Set the warm start."""
        start, subproblem = self.penalty.clip(coef), self.subproblem
        subproblem.keep(np.flatnonzero(start), subproblem.in_use())
        subproblem.coef, self._known = start[subproblem.index], None

    def correlations(self) -> Floats:
        """Return every column's product with the current residual."""
        if self._known is None:
            self._known = self._correlate(self.subproblem.coef[None])[:, 0]
        return self._known

    def path(
        self,
        l1: Floats,
        l2: Floats,
        intermediate: Mask,
        tol: float,
        max_iter: int,
        advance: Advance,
    ) -> tuple[Indices, PathFits]:
        """Return the columns that any fit uses, and the fits at all but intermediate strengths.

        It solves a batch at a time, and keeps the fits that pass the KKT check: |x_j' r| <= l1
        for every j outside the working set.
        """
        subproblem, goal = self.subproblem, int(intermediate.argmin())
        at_once = self._admit_dense_support(l1[goal], l2[goal])
        first, may_replace, accepted = goal if at_once else 0, not at_once, []
        self._strength, self._slopes = l1[first], None
        while first < len(l1):
            batch = slice(first, first + self._batch_size(l1[first:]))
            if not subproblem.has_every_column:
                self._renew(l1[batch][[0, -1]], may_replace)
            n_left = int(np.count_nonzero(~intermediate[first:]))
            fits = subproblem.solve(
                l1[batch], l2[batch], intermediate[batch], tol, max_iter, n_left
            )
            n_good = self._check(
                fits.coefs, l1[batch], intermediate[batch], learn=not intermediate.any()
            )
            kept = np.flatnonzero(~intermediate[batch][:n_good])
            accepted.append((subproblem.index.copy(), fits.take(kept)))
            # Only progress may cost a column its slot, or two sets could take turns for ever.
            first, may_replace = first + n_good, n_good > 0
            advance(n_good)
        return _on_common_columns(accepted)

    def _batch_size(self, l1: Floats) -> int:
        """Return how many strengths to solve before a check, which may waste some of them."""
        design, support = self.columns.design, np.count_nonzero(self.subproblem.coef)
        values = design.n_rows * design.row_values
        size = 2 * _BATCH if 2 * values < _OVERHEAD else _BATCH
        if _SOLVING_COST * support**2 > values + _OVERHEAD:
            size = _SHORT_BATCH
        return max(int(np.count_nonzero(l1[:size] >= _BATCH_RATIO * l1[0])), 1)

    def _correlate(self, coefs: Floats) -> Floats:
        return self.columns.correlate(self.subproblem.residuals(coefs))

    def _excess(self, correlations: Floats, l1: Floats, skipped: Indices) -> tuple[Floats, Floats]:
        """Return the largest (|x_j' r| - l1) / |x_j|, by column and by strength."""
        scale = self._inverse_norms.copy()
        scale[skipped] = 0
        return kernels.largest_excess(correlations, l1, self.penalty.table, scale)

    def _check(self, coefs: Floats, l1: Floats, intermediate: Mask, *, learn: bool) -> int:
        """Return how many leading fits are good, and go on from the first that is not.

        A good fit passes the KKT check; at an intermediate strength, a few columns may fail it.
        Between the path's kinks the correlations are linear in the strength, so with `learn` their
        slopes are kept, to predict which columns the next batch needs.
        """
        subproblem = self.subproblem
        if subproblem.has_every_column:
            self._known = None
            return len(l1)
        correlations = self._correlate(coefs)
        by_column, by_strength = self._excess(correlations, l1, subproblem.index)
        allowed = max(_LEAST_GROWTH, _VIOLATORS * np.count_nonzero(coefs[-1]))
        few = np.count_nonzero(by_column > 0) <= allowed
        good = (by_strength <= -subproblem.margin(coefs)) | (intermediate & few)
        n_good = len(good) if good.all() else int(good.argmin())
        if learn and l1[-1] < self._strength:
            self._slopes = (correlations[:, -1] - self.correlations()) / (l1[-1] - self._strength)
        k = min(n_good, len(good) - 1)
        subproblem.coef, self._known = coefs[k].copy(), np.ascontiguousarray(correlations[:, k])
        self._strength = l1[k]
        return n_good

    def _renew(self, l1: Floats, may_replace: bool) -> None:
        """Admit the columns nearest to entering at some strengths, in place of the furthest."""
        subproblem = self.subproblem
        held = subproblem.in_use() if may_replace else np.ones(len(subproblem.index), dtype=bool)
        if self._slopes is None:
            ahead, l1 = self.correlations()[None], l1.min(keepdims=True)
        else:
            ahead = np.outer(_TREND * (l1 - self._strength), self._slopes)
            ahead += self.correlations()
        scores, _ = self._excess(ahead.T, l1, subproblem.index[held])
        n_held, budget = int(np.count_nonzero(held)), _SPARES * len(scores)
        n_close = int(np.count_nonzero(scores > -subproblem.margin(subproblem.coef[None])))
        if is_thin(self.columns.design):
            expected: float = _THIN_MARGIN * n_close
        else:
            expected = min(_MARGIN * n_close, max(n_held, _LEAST_GROWTH))
        spares = budget / (n_held + np.sqrt(budget))
        subproblem.keep(_best(scores, max(int(expected + spares), 1)), held)

    def _admit_dense_support(self, l1: float, l2: float) -> bool:
        """Admit at once a support that looks larger than the row count; return whether it does.

        A ridge fit on columns of total square d shrinks the residual, and with it every
        correlation, by about l2 / (l2 + d / n). Columns stay in while they still pass l1.
        """
        n, correlations = len(self.columns.roots), self.correlations()
        if not l2 or len(correlations) < _DENSE_SUPPORT * n:
            return False
        heights = self.penalty.entry_strengths(correlations)
        candidates = np.flatnonzero(heights > l1)
        candidates = candidates[np.argsort(-heights[candidates])]
        loads = np.cumsum(self.columns.squares[candidates] / self.penalty.l2[candidates]) / n
        support = int(np.count_nonzero(heights[candidates] * l2 > l1 * (l2 + loads)))
        if support < _DENSE_SUPPORT * n:
            return False
        scores, _ = self._excess(correlations[:, None], np.zeros(1), self.subproblem.index)
        self.subproblem.keep(_best(scores, 3 * support), self.subproblem.in_use())
        return True


def _best(scores: Floats, count: int) -> Indices:
    """Return the places of the highest `count` of the scores that are above minus infinity."""
    best = np.argpartition(scores, -min(count, len(scores)))[-count:]
    return best[scores[best] > -np.inf]


def _on_common_columns(batches: list[tuple[Indices, PathFits]]) -> tuple[Indices, PathFits]:
    supports, spread = [fits.coefs.any(axis=0) for _, fits in batches], []
    every = [index[on] for (index, _), on in zip(batches, supports, strict=True)]
    used = np.flatnonzero(np.bincount(np.concatenate(every)))
    for (index, fits), on in zip(batches, supports, strict=True):
        coefs = np.zeros((len(fits.coefs), len(used)))
        coefs[:, np.searchsorted(used, index[on])] = fits.coefs[:, on]
        spread.append(fits._replace(coefs=coefs))
    return used, PathFits.join(spread)
