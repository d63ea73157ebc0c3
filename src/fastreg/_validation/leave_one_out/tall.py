"""Leave-one-out for tall data: one decomposition of the moments, and one pass for leverages."""

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.measuring import measure_for_any_fit
from fastreg._moments.products import factorise
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run, spans
from fastreg._solvers.normal_equations import weights_for
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solution import Solution
from fastreg._solvers.unpenalised import pin_redundant
from fastreg._validation.leave_one_out.refits import CLEAR_CONDITION, LEAST_SLACK, LeaveOneOut

_SMALL_RANK = 64  # up to it the SVD is quick, and unlike `eigh` leaves no BLAS thread spinning
_SETTLED = 1e-13  # relative change at which the iteration for standardised folds ends
_MOST_CHANGE = 0.5  # in a variance, for that iteration to converge quickly


class TallLeaveOneOut(LeaveOneOut):
    """From a basis V with V'(X'X)V and V'(penalty)V both diagonal."""

    def __init__(self, design: Design, penalty: Penalty, least: float, *, centre: bool) -> None:
        super().__init__(design.by_rows(), penalty, centre=centre)
        self.whole = self.sums = sums = measure_for_any_fit(self.design)
        self._expected = np.zeros(0)
        self._known: dict[float, Floats] = {}  # errors by alpha
        self.moments, p = sums.about(centre=centre), sums.n_features
        _, ridge, lower, upper = table = weights_for(penalty, sums, centre=centre)
        self.redundancy = pin_redundant(sums, table, centre=centre)
        self.ridge, self.usable = ridge, lower < upper
        root = factorise(self.moments).root()
        free, held = self.usable & (ridge == 0), self.usable & (ridge > 0)
        # Unpenalised columns are fitted first, and the others act on what those leave.
        norms = np.linalg.norm(root[:, free], axis=0)
        q, values, turn = np.linalg.svd(root[:, free] / norms, full_matrices=False)
        n_free = np.count_nonzero(values > 1e-10)
        q, first = q[:, :n_free], turn[:n_free].T / values[:n_free] / norms[:, None]
        scaled = root[:, held] / np.sqrt(ridge[held])
        explained = q.T @ scaled
        eigenvalues, second = _spectrum(scaled - q @ explained, least)
        self.basis = np.zeros((p, n_free + len(eigenvalues)))
        self.basis[free] = np.hstack([first, -first @ explained @ second])
        self.basis[held, n_free:] = second / np.sqrt(ridge[held, None])
        self.eigenvalues = np.append(np.ones(n_free), eigenvalues)
        self.penalised = np.arange(len(self.eigenvalues)) >= n_free
        self.projections = self.moments.scatter[0, p:, :p] @ self.basis

    def _gains(self, alphas: Floats) -> Floats:
        return 1 / (self.eigenvalues[:, None] + np.outer(self.penalised, alphas))

    def path(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        p, means = self.design.n_features, self.moments.means
        coef = (self._gains(alphas).T[:, None] * self.projections) @ self.basis.T
        coef = coef.reshape(-1, p)  # rows take the targets in turn
        if self.redundancy is not None:
            _, coef = self.redundancy.least_norm(None, coef)
        return Solution(coef, np.tile(means[p:], len(alphas)) - coef @ means[:p])

    def _pass(self, alphas: Floats, out: Floats | None) -> Floats:
        gains, table, design = self._gains(alphas), self.design.table(), self.design
        coefs = np.ascontiguousarray(self.projections[:, :, None] * gains)
        base, means, p = self.centre / self.moments.weight, self.moments.means, design.n_features
        parts = run(
            lambda span: kernels.leave_one_out(
                table, means, self.basis, gains, coefs, base, *span, None, out
            ),
            row_spans(design.n_rows, (p + 4) * (1 + (p + len(alphas)) / 16)),
            design.n_jobs,
        )
        totals: Floats = np.sum(parts, axis=0)
        return totals

    def expect(self, alphas: Floats) -> None:
        """See `LeaveOneOut`. A few more alphas add next to nothing to a pass."""
        self._expected = alphas

    def errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        errors = np.full((self.design.n_targets, len(alphas)), np.nan)
        if not self.penalty.standardize:
            if not self._known.keys() >= set(alphas):
                every = np.append(alphas, self._expected)
                self._known = dict(zip(every, self._pass(every, None).T, strict=True))
            errors = np.column_stack([self._known[alpha] for alpha in alphas])
        unresolved = np.flatnonzero(np.isnan(errors[0]))
        size = max(2**22 // self.design.n_rows, 1)  # alphas whose residuals are held at once
        for first in range(0, len(unresolved), size):
            some = unresolved[first : first + size]
            errors[:, some] = super().errors(alphas[some])
        return errors

    def residuals(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        shape = self.design.n_rows, self.design.n_targets, len(alphas)
        check_memory(2 * int(np.prod(shape)), "Keeping every residual", "Use fewer alphas.")
        out = np.empty(shape)
        if not self.penalty.standardize:
            self._pass(alphas, out)
            return self._mend(out, alphas)
        for start, stop in spans(shape[0], 2**16 / self.design.n_features):
            out[start:stop] = self._standardised(start, stop, alphas)
        return self._mend(out, alphas)

    def _standardised(self, start: int, stop: int, alphas: Floats) -> Floats:
        """Leaving a row out also changes each variance, and so the penalty, by a diagonal D.

        The usual formula holds with u = (A + D)^-1 x, the fixed point of u = A^-1 (x - D u).
        """
        rows = self.design.take(slice(start, stop))
        p, total = rows.n_features, self.sums.weight
        raw, s = rows.table().read(0, rows.n_rows), self.weights[start:stop, None]
        x, y = raw - self.moments.means[:p], rows.targets() - self.moments.means[p:]
        spreads = np.where(self.ridge > 0, self.sums.spreads[:p], np.inf)
        with np.errstate(all="ignore"):
            share = s * (raw - self.sums.means[:p]) ** 2 / spreads * (total / (total - s))
            change = (1 - share) * (total / (total - s)) - 1
        hard = ~(np.abs(change).max(axis=1) < _MOST_CHANGE)
        change[hard] = 0
        out = np.empty((len(x), y.shape[1], len(alphas)))
        for a, (alpha, gains) in enumerate(zip(alphas, self._gains(alphas).T, strict=True)):
            inverse = (self.basis * gains) @ self.basis.T
            u = step = x @ inverse
            rate = np.abs(change).max() * alpha * np.max(gains[self.penalised], initial=0)
            for _ in range(int(np.log(_SETTLED) / np.log(max(rate, _SETTLED / 2)))):
                step = (step * change) @ (-alpha * self.ridge[:, None] * inverse)
                u = u + step
            leverage = s * (self.centre / total + np.einsum("ij,ij->i", x, u)[:, None])
            slack = np.where(1 - leverage > LEAST_SLACK, 1 - leverage, np.nan)
            out[:, :, a] = (y - u @ self.moments.scatter[0, p:, :p].T) / slack
        out[hard] = np.nan
        return out


def _spectrum(root: Floats, least: float) -> tuple[Floats, Floats]:
    """Return the non-zero eigenvalues of root'root, and their vectors as columns."""
    norms = np.linalg.norm(root, axis=0)
    if len(root) > _SMALL_RANK and root.size and norms.max() < 100 * norms.min():
        values, vectors = np.linalg.eigh(root.T @ root)
        values, vectors = values[-len(root) :], vectors[:, -len(root) :]
        if values[-1] < CLEAR_CONDITION * (values[0] + least):
            return values, vectors
    order = np.argsort(-norms)  # graded columns keep their small singular values accurate
    _, values, turn = np.linalg.svd(root[:, order], full_matrices=False)
    return values[values > 0] ** 2, turn[values > 0].T[np.argsort(order)]
