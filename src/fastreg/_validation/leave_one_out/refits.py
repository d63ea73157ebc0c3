"""Leave-one-out by its definition."""

from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._moments.problem import Problem
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task

LEAST_SLACK = 1e-6  # the closed forms resolve leverages up to this far under one
_MOST_REFITS = 2000


class LeaveOneOut:
    """By refitting without each row in turn, which serves any ridge problem."""

    round_size = 1  # how many alphas cost little more than one
    least_alpha = 0.0  # for which it is accurate

    def __init__(self, problem: Problem, task: Task) -> None:
        self.problem, self.design, self.task = problem, problem.design, task
        self.weights = self.design.row_weights()
        if task.shape.standardize:  # the deviations are learnt once, from all the rows
            scale = problem.marginals.deviations * problem.marginals.varying
            self.task = task._replace(shape=task.shape._replace(standardize=False, scale=scale))
        if (n := problem.n_rows) < 2:
            raise ValueError(f"Leave-one-out needs two rows of positive weight, but n_samples={n}.")

    def path(self, alphas: Floats) -> Solution | None:
        """Return the fits to all rows at each alpha, if this method has them at hand."""
        return None

    def training_errors(self, alphas: Floats) -> Floats | None:
        """As `path`, for those fits' mean squared errors."""
        return None

    def final(self, alpha: float) -> Solution | None:
        """As `path`, for the exact fit at one alpha."""
        return None

    def residuals(self, alphas: Floats) -> Floats:
        """Return the residuals by row, target and alpha."""
        if self.design.n_rows > _MOST_REFITS:
            raise ValueError(
                "With bounds, or an alpha of 0 on dependent wide rows, leave-one-out may refit "
                f"for every row, and allows {_MOST_REFITS:,} rows. Pass a number of folds as cv."
            )
        return self._all_residuals(alphas)

    def _all_residuals(self, alphas: Floats) -> Floats:
        return self._refit(np.arange(self.design.n_rows), alphas)

    def errors(self, alphas: Floats) -> Floats:
        """Return the sums of weighted squared residuals, by target and alpha."""
        errors: Floats = np.einsum("i,ika->ka", self.weights, self.residuals(alphas) ** 2)
        return errors

    def _mend(self, residuals: Floats, alphas: Floats) -> Floats:
        """Refit the rows, marked by NaN, that the closed form cannot resolve."""
        rows = np.flatnonzero(np.isnan(residuals).any(axis=(1, 2)))
        residuals[rows] = self._refit(rows, alphas)
        return residuals

    def _refit(self, rows: Indices, alphas: Floats) -> Floats:
        out = np.empty((len(rows), self.design.n_targets, len(alphas)))
        task = self.task._replace(alphas=alphas, is_final=False)
        for residuals, row in zip(out, rows, strict=True):
            weights = self.weights * (np.arange(self.design.n_rows) != row)
            fits = solve(
                Problem(replace(self.design, weights=weights), self.problem.centre), task, warn=True
            )
            test = self.design.take(slice(row, row + 1))
            coef = fits.full_coef(self.design.n_features)
            fitted = test.predict(coef, fits.intercept, (len(coef),))
            residuals[:] = (test.targets() - fitted.reshape(len(alphas), -1)).T
        return out
