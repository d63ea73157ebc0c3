"""Leave-one-out by its definition."""

from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.ridge import ridge_path, solve_ridge_per_target
from fastreg._solvers.solution import Solution

# What the closed forms resolve: condition numbers of products, and leverages this far under one.
CLEAR_CONDITION, LEAST_SLACK = 1e6, 1e-6
_MOST_REFITS = 2000


class LeaveOneOut:
    """By refitting without each row in turn, which serves any ridge problem."""

    def __init__(self, design: Design, penalty: Penalty, *, centre: bool) -> None:
        self.design, self.penalty, self.centre = design, penalty, centre
        self.whole: Design | CrossProducts = design
        self.weights = design.row_weights()
        if (n := np.count_nonzero(self.weights)) < 2:
            raise ValueError(f"Leave-one-out needs two rows of positive weight, but n_samples={n}.")

    def path(self, alphas: Floats) -> Solution:
        """Return the fits to all rows: each target's at the first alpha, and so on."""
        return ridge_path(self.whole, alphas, self.penalty, centre=self.centre)

    def solve(self, alphas: Floats) -> Solution:
        """Return the exact fit to all rows, with one alpha for each target."""
        return solve_ridge_per_target(self.whole, alphas, self.penalty, None, centre=self.centre)

    def expect(self, alphas: Floats) -> None:
        """Hear of alphas whose errors may be asked for later."""

    def residuals(self, alphas: Floats) -> Floats:
        """Return the residuals by row, target and alpha."""
        if self.design.n_rows > _MOST_REFITS:
            raise ValueError(
                "With bounds, an encoder that imputes or pools, or standardize on wide data, "
                f"leave-one-out has to refit for every row, and allows {_MOST_REFITS:,} rows. "
                "Pass cv=5 or another number of folds."
            )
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
        for residuals, row in zip(out, rows, strict=True):
            fits, test = self._without(row, alphas)
            fitted = test.predict(fits.coef, fits.intercept, (len(fits.coef),))
            residuals[:] = (test.targets() - fitted.reshape(len(alphas), -1)).T
        return out

    def _without(self, row: int, alphas: Floats) -> tuple[Solution, Design]:
        """Return the path of the other rows, and that row."""
        weights = self.weights * (np.arange(self.design.n_rows) != row)
        others = replace(self.design, weights=weights)
        fits = ridge_path(others, alphas, self.penalty, centre=self.centre)
        return fits, self.design.take(slice(row, row + 1))
