"""Leave-one-out with many levels: an elimination and a pass for each alpha."""

import numpy as np

from fastreg._base.exceptions import warn
from fastreg._base.types import Floats
from fastreg._moments.columns import squared_norms
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._solvers.effects.elimination import Elimination
from fastreg._solvers.effects.leverages import effect_leverages
from fastreg._solvers.effects.route import reduced_ridge, ridge_weights, solve_reduced
from fastreg._solvers.task import Solution, Task, stack
from fastreg._validation.leave_one_out.refits import LeaveOneOut

_LEAST_SLACK = 1e-10  # 1 - leverage keeps six digits down to it
_MOST_REFITS = 100  # of rows with less; past this many, the alpha gets no score


class LevelsLeaveOneOut(LeaveOneOut):
    """Leaving out a row divides its residual by one less its leverage."""

    def __init__(self, problem: Problem, task: Task) -> None:
        super().__init__(problem, task)
        self.design, self._ridge = problem.coded, ridge_weights(problem, task)
        self._fits: dict[float, Solution] = {}
        self._is_exact = True

    def path(self, alphas: Floats) -> Solution | None:
        """See `LeaveOneOut`."""
        fits = [self._fits.get(alpha) or self._solve(alpha)[0] for alpha in alphas.tolist()]
        solution = stack(fits, self.design.n_features)
        return solution if solution.certificate.holds(self.task.tol) else None

    def final(self, alpha: float) -> Solution | None:
        """See `LeaveOneOut`."""
        return self.path(np.array([alpha]))

    def errors(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        return np.hstack([LeaveOneOut.errors(self, alphas[[a]]) for a in range(len(alphas))])

    def residuals(self, alphas: Floats) -> Floats:
        """See `LeaveOneOut`."""
        return np.dstack([self._at(alpha) for alpha in alphas.tolist()])

    def _solve(self, alpha: float) -> tuple[Solution, Elimination]:
        blocks, ridge = self.problem.blocks(), alpha * self._ridge if alpha else None
        every = range(len(blocks.factors))
        elimination = Elimination(blocks, every, self.problem.centre, ridge, self.design.n_jobs)
        self._fits[alpha] = solve_reduced(elimination, self.problem, ridge)
        return self._fits[alpha], elimination

    def _at(self, alpha: float) -> Floats:
        (fit, elimination), design = self._solve(alpha), self.design
        factor = factorise(elimination.products, reduced_ridge(elimination, alpha * self._ridge))
        basis = factor.whiten(np.eye(len(elimination.positions))[None])[0]
        leverages, is_exact = effect_leverages(elimination.system, design)
        leverages += squared_norms(
            elimination.projection(design, elimination.expand(basis)), design
        )
        if self._is_exact and not is_exact:
            self._is_exact = False
            warn(
                "With several factors of so many levels, leave-one-out uses approximate "
                "leverages. For exact validation, pass a number of folds as cv."
            )
        slack = 1 - self.weights * leverages
        unresolved = slack <= _LEAST_SLACK
        fitted = design.predict(fit.coef, fit.intercept, (design.n_targets,))
        residuals = ((design.targets() - fitted) / np.where(unresolved, np.nan, slack)[:, None])[
            ..., None
        ]
        if 0 < np.count_nonzero(unresolved) <= _MOST_REFITS:
            return self._mend(residuals, np.array([alpha]))
        return residuals
