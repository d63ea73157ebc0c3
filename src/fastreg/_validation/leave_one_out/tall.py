"""Leave-one-out for tall data: one decomposition of the moments, and one pass for leverages."""

import math

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run
from fastreg._solvers.least_squares.spectrum import Spectrum
from fastreg._solvers.task import Solution, Task
from fastreg._validation.grid_edges import past
from fastreg._validation.leave_one_out.refits import LeaveOneOut

# With more rows, the held-out error is within 1% of the training error, so a search seldom goes on.
_ROWS_PER_FEATURE = 200
_MANY_FEATURES = 128  # from which projecting a row again costs twice what 24 more alphas do


class TallLeaveOneOut(LeaveOneOut):
    """Leaving out a row divides its residual by one less its leverage."""

    round_size = 4

    def __init__(self, problem: Problem, task: Task) -> None:
        super().__init__(problem, task)
        self.design, self.spectrum = problem.coded.by_rows(), Spectrum(problem, task)
        p, means, basis = problem.n_features, self.spectrum.products.means, self.spectrum.basis
        self.rows = kernels.Projection(
            self.design.table(), means[:p], basis, np.zeros(basis.shape[1])
        )
        # By alpha, with NaN where some row is unresolved. It includes those that are `_likely`.
        self._errors: dict[float, list[float]] = {}

    def path(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        return self.spectrum.path(alphas)

    def training_errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        return self.spectrum.training_errors(alphas)

    def _pass(self, alphas: Floats, out: Floats | None) -> Floats:
        spectrum, design = self.spectrum, self.design
        gains = spectrum.gains(alphas)
        coefs = np.ascontiguousarray(spectrum.projections[:, :, None] * gains)
        base = self.problem.centre / spectrum.products.weight
        p, means = design.n_features, spectrum.products.means
        parts = run(
            lambda span: kernels.leave_one_out(
                self.rows, means[p:], gains, coefs, base, *span, None, out
            ),
            row_spans(design.n_rows, (p + 4) * (1 + (p + len(alphas)) / 16)),
            design.n_jobs,
        )
        return sum(parts[1:], parts[0])

    def _likely(self, alphas: list[float]) -> list[float]:
        """Return alphas past a grid's edges that a search may ask for, if they are cheap now."""
        n, p = self.design.n_rows, self.design.n_features
        if self._errors or n > _ROWS_PER_FEATURE * p or len(alphas) == 1:
            return []
        step = 1 if p >= _MANY_FEATURES else 4
        quarters, edges = range(step, 4 * self.round_size + 1, step), (min(alphas), max(alphas))
        return [past(edges, side * quarter) for side in (-1, 1) for quarter in quarters]

    def errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        asked = alphas.tolist()
        if new := [alpha for alpha in asked if alpha not in self._errors]:
            new += self._likely(asked)
            self._errors |= zip(new, self._pass(np.array(new), None).T.tolist(), strict=True)
        errors = np.array([self._errors[alpha] for alpha in asked]).T
        unresolved = [a for a, alpha in enumerate(asked) if math.isnan(self._errors[alpha][0])]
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
        self._pass(alphas, out)
        return self._mend(out, alphas)
