"""Leave-one-out for tall data: one decomposition of the moments, and one pass for leverages."""

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run
from fastreg._solvers.least_squares.spectrum import Spectrum
from fastreg._solvers.task import Solution, Task
from fastreg._validation.leave_one_out.refits import LeaveOneOut


class TallLeaveOneOut(LeaveOneOut):
    """Leaving out a row divides its residual by one less its leverage."""

    round_size = 4

    def __init__(self, problem: Problem, task: Task) -> None:
        super().__init__(problem, task)
        self.design, self.spectrum = problem.coded.by_rows(), Spectrum(problem, task)
        self.least_alpha = min(task.alphas) / 1e4

    def path(self, alphas: Floats) -> Solution:
        """See `LeaveOneOut`."""
        return self.spectrum.path(alphas)

    def _pass(self, alphas: Floats, out: Floats | None) -> Floats:
        spectrum, design = self.spectrum, self.design
        gains = spectrum.gains(alphas)
        coefs = np.ascontiguousarray(spectrum.projections[:, :, None] * gains)
        base = self.problem.centre / spectrum.products.weight
        means = spectrum.products.means
        p, basis = design.n_features, spectrum.basis
        rows = kernels.Projection(design.table(), means[:p], basis, np.zeros(basis.shape[1]))
        parts = run(
            lambda span: kernels.leave_one_out(
                rows, means[p:], gains, coefs, base, *span, None, out
            ),
            row_spans(design.n_rows, (p + 4) * (1 + (p + len(alphas)) / 16)),
            design.n_jobs,
        )
        totals: Floats = np.sum(parts, axis=0)
        return totals

    def errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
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
        self._pass(alphas, out)
        return self._mend(out, alphas)
