"""Ridge's exact leave-one-out residuals, for many penalties from one decomposition."""

from dataclasses import replace

import numpy as np

from fastreg._backend import kernels
from fastreg._checks import check_memory
from fastreg._data.design import Design
from fastreg._parallel import row_spans, run, spans
from fastreg._solvers.dual import DualProblem, solve_dual
from fastreg._solvers.normal_equations import weights_for
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.ridge import ridge_path, solve_ridge_per_target
from fastreg._solvers.solution import Solution
from fastreg._sums import Sums, factorise, measure_for_any_fit
from fastreg._typing import Floats, Indices

_EIGEN_CONDITION = 1e6  # beyond it, squaring loses too much, and the SVD is taken instead
_LEAST_SLACK = 1e-6  # of a leverage under one
_MOST_REFITS = 2000
_SETTLED = 1e-13  # relative change at which the iteration for standardised folds ends
_MOST_CHANGE = 0.5  # in a variance, for that iteration to converge quickly


class LeaveOneOut:
    """By refitting without each row in turn, which serves any ridge problem."""

    sums: Sums | None = None

    def __init__(self, design: Design, penalty: Penalty, *, centre: bool) -> None:
        self.design, self.penalty, self.centre = design, penalty, centre
        self.weights = design.row_weights()

    def path(self, alphas: Floats) -> Solution:
        """Return the fits to all rows: each target's at the first alpha, and so on."""
        return ridge_path(self.sums or self.design, alphas, self.penalty, centre=self.centre)

    def solve(self, alphas: Floats) -> Solution:
        """Return the exact fit to all rows, with one alpha for each target."""
        data = self.sums or self.design
        return solve_ridge_per_target(data, alphas, self.penalty, None, centre=self.centre)

    def residuals(self, alphas: Floats) -> Floats:
        """Return the residuals by row, target and alpha."""
        if self.design.n_rows > _MOST_REFITS:
            raise ValueError(
                "With bounds, or standardize on wide data, leave-one-out has to refit for every "
                f"row, and allows {_MOST_REFITS:,} rows. Pass cv=5 or another number of folds."
            )
        return self._refit(np.arange(self.design.n_rows), alphas)

    def errors(self, alphas: Floats) -> Floats:
        """Return the sums of weighted squared residuals, by target and alpha."""
        return np.einsum("i,ika->ka", self.weights, self.residuals(alphas) ** 2)  # type: ignore[no-any-return]

    def _mend(self, residuals: Floats, alphas: Floats) -> Floats:
        """Refit the rows, marked by NaN, that the closed form cannot resolve."""
        rows = np.flatnonzero(np.isnan(residuals).any(axis=(1, 2)))
        residuals[rows] = self._refit(rows, alphas)
        return residuals

    def _refit(self, rows: Indices, alphas: Floats) -> Floats:
        design, out = self.design.by_rows(), []
        for row in rows:
            weights = self.weights * (np.arange(design.n_rows) != row)
            fits = ridge_path(
                replace(design, weights=weights), alphas, self.penalty, centre=self.centre
            )
            test = design.take(slice(row, row + 1))
            fitted = test.predict(fits.coef, fits.intercept, (len(fits.coef),))
            out.append((test.targets() - fitted.reshape(len(alphas), -1)).T)
        return np.array(out).reshape(len(rows), design.n_targets, len(alphas))


class TallLeaveOneOut(LeaveOneOut):
    """From a basis V with V'(X'X)V and V'(penalty)V both diagonal."""

    def __init__(self, design: Design, penalty: Penalty, least: float, *, centre: bool) -> None:
        super().__init__(design.by_rows(), penalty, centre=centre)
        self.sums = sums = measure_for_any_fit(self.design)
        self.moments, p = sums.about(centre=centre), sums.n_features
        _, ridge, lower, upper = weights_for(penalty, sums, centre=centre)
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
        return Solution(coef.reshape(-1, p), (means[p:] - coef @ means[:p]).ravel())

    def _pass(self, alphas: Floats, out: Floats | None) -> Floats:
        gains, table, design = self._gains(alphas), self.design.table(), self.design
        coefs = np.ascontiguousarray(self.projections[:, :, None] * gains)
        base = self.centre / self.moments.weight
        parts = run(
            lambda span: kernels.leave_one_out(
                table, self.moments.means, self.basis, gains, coefs, base, *span, None, out
            ),
            row_spans(
                design.n_rows, design.n_features * (1 + (design.n_features + len(alphas)) / 16)
            ),
            design.n_jobs,
        )
        return np.sum(parts, axis=0)  # type: ignore[no-any-return]

    def errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        errors = np.full((self.design.n_targets, len(alphas)), np.nan)
        if not self.penalty.standardize:
            errors = self._pass(alphas, None)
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
        assert self.sums is not None
        rows, p, total = (
            self.design.take(slice(start, stop)),
            self.design.n_features,
            self.sums.weight,
        )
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
            out[:, :, a] = (y - u @ self.moments.scatter[0, :p, p:]) / np.where(
                1 - leverage > _LEAST_SLACK, 1 - leverage, np.nan
            )
        out[hard] = np.nan
        return out


def _spectrum(root: Floats, least: float) -> tuple[Floats, Floats]:
    """Return the non-zero eigenvalues of root'root, and their vectors as columns."""
    norms = np.linalg.norm(root, axis=0)
    if root.size and norms.max() < 100 * norms.min():
        values, vectors = np.linalg.eigh(root.T @ root)
        values, vectors = values[-len(root) :], vectors[:, -len(root) :]
        if values[-1] < _EIGEN_CONDITION * (values[0] + least):
            return values, vectors
    order = np.argsort(-norms)  # graded columns keep their small singular values accurate
    _, values, turn = np.linalg.svd(root[:, order], full_matrices=False)
    return values[values > 0] ** 2, turn[values > 0].T[np.argsort(order)]


class WideLeaveOneOut(LeaveOneOut):
    """From the rows' products K: with a = (K + alpha)^-1 y, a residual is a_i / its diagonal."""

    def __init__(self, design: Design, penalty: Penalty, least: float, *, centre: bool) -> None:
        super().__init__(design, penalty, centre=centre)
        self.problem = problem = DualProblem(design, penalty, centre=centre)
        exact = problem.fitted_exactly
        values, vectors = np.linalg.eigh(problem.system)
        self.is_clear = values[-1] < _EIGEN_CONDITION * (values[0] + least)
        if not self.is_clear:
            root: Floats = np.zeros((0, len(values)))
            for _, block in problem.blocks(largest_first=True):
                root = np.asarray(np.linalg.qr(np.vstack([root, block]), mode="r"))
            root = np.pad(root, ((0, len(values) - len(root)), (0, 0)))
            _, values, turn = np.linalg.svd(root)
            values, vectors = values**2, turn.T
        self.eigenvalues, self.vectors = (
            np.maximum(values, 0),
            vectors - exact.T @ (exact @ vectors),
        )

    def solve(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        return super().solve(alphas) if np.ptp(alphas) else solve_dual(self.problem, alphas[0])

    def _duals(self, alphas: Floats) -> tuple[Floats, Floats]:
        gains = 1 / (self.eigenvalues + alphas[:, None])
        return (gains[:, None] * (self.problem.targets @ self.vectors)) @ self.vectors.T, gains

    def path(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        if not self.is_clear:
            return super().path(alphas)
        duals = self._duals(alphas)[0].reshape(-1, self.problem.n_rows)
        return self.problem.solution(self.problem.correlate(duals))

    def residuals(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        columns, (duals, gains) = self.problem.columns, self._duals(alphas)
        out = np.zeros((self.design.n_rows, self.design.n_targets, len(alphas)))
        shares = self.vectors.T**2
        diagonal = np.where(shares.sum(axis=0) > _LEAST_SLACK, gains @ shares, np.nan)
        diagonal[diagonal < _LEAST_SLACK * np.median(gains @ shares, axis=1, keepdims=True)] = (
            np.nan
        )
        out[columns.rows] = (duals / diagonal[:, None] / columns.roots).T
        return self._mend(out, alphas)


def leave_one_out(design: Design, penalty: Penalty, least: float, *, centre: bool) -> LeaveOneOut:
    """Return the quickest exact method for a problem whose alphas are `least` or more."""
    n_rows = np.count_nonzero(design.row_weights())
    if n_rows < 2:
        raise ValueError(
            f"Leave-one-out needs two rows of positive weight, but n_samples={n_rows}."
        )
    wide = design.n_features + 1 >= n_rows
    if penalty.bounds is not None or (wide and penalty.standardize):
        return LeaveOneOut(design, penalty, centre=centre)
    return (WideLeaveOneOut if wide else TallLeaveOneOut)(design, penalty, least, centre=centre)
