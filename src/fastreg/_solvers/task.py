"""What a solver is asked for, and what it returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.progress import Advance, silent
from fastreg._base.types import Floats, Indices
from fastreg._data.ranges import LARGEST_SQUARES
from fastreg._moments.problem import Problem, on_all_features
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.penalty import UNIFORM, Penalty, PenaltyShape


class Task(NamedTuple):
    """Minimise, at each alpha, sum(weight * r^2) / 2 + l1 * |w|_1 + l2 * |w|^2 / 2 within bounds.

    l1 and l2 are alpha's shares, and with `per_weight` are multiplied by the total weight.
    """

    alphas: Sequence[float] | Floats = (0.0,)  # decreasing, if there is an L1 penalty
    l1_ratio: float = 0.0
    shape: PenaltyShape = UNIFORM
    per_weight: bool = False
    tol: float = 1e-14  # the duality gap allowed, as a share of the target's sum of squares
    max_iter: int | None = None
    start: Floats | None = None  # one row of coefficients for each target
    per_target: bool = False  # whether there is instead one alpha for each target
    is_final: bool = True  # else the fits are only scored, and a few digits less will do
    advance: Advance = silent  # hears how many alphas are done

    @property
    def is_smooth(self) -> bool:
        """Whether it is least squares or ridge, without bounds."""
        return self.shape.bounds is None and not (self.l1_ratio and any(self.alphas))

    def strengths(self, problem: Problem) -> Floats:
        """Return l1 + l2 at each alpha."""
        weight = problem.marginals.weight if self.per_weight else 1.0
        return np.asarray(np.minimum(self.alphas, LARGEST_SQUARES / max(weight, 1)) * weight)

    def penalty(self, problem: Problem) -> Penalty:
        """Return a new penalty for a problem's features."""
        return self.shape.resolve(problem.marginals, centre=problem.centre)


LEAST_SQUARES = Task()


class Solution(NamedTuple):
    """One fit per row: each target's at the first alpha, then at the second, and so on."""

    coef: Floats
    intercept: Floats
    certificate: Certificate
    route: str
    rank: int | None = None
    low_parts: Floats | None = None  # of the coefficients and then the intercept
    n_iter: Indices | None = None
    gap: Floats | None = None  # the duality gap per unit of weight, where descent found one
    columns: Indices | None = None  # the features that `coef` covers, if not all
    n_regular: int = 0  # of a singular path: the first alphas, at which it is not yet so

    def full_coef(self, n_features: int) -> Floats:
        """Return `coef` with a column for every feature."""
        return on_all_features(self.coef, self.columns, n_features)

    def after(self, k: int) -> Solution:
        """Return a path without its first fits."""
        arrays = {name: getattr(self, name)[k:] for name in ("coef", "intercept", "n_iter", "gap")}
        return self._replace(**arrays)

    def errors(self, problem: Problem) -> Floats:
        """Return each fit's mean squared error on some data."""
        return problem.mean_squared_errors(self.coef, self.intercept, self.columns)


def stack(solutions: list[Solution], n_features: int, *, are_targets: bool = False) -> Solution:
    """Join solutions at successive alphas or, interleaving their rows, of successive targets."""
    if len(solutions) == 1:
        return solutions[0]

    def joined(values: list[Any]) -> Any:
        if any(value is None for value in values):
            return None
        if not are_targets:
            return np.concatenate(values)
        return np.stack(values, axis=1).reshape(-1, *values[0].shape[1:])

    return solutions[0]._replace(
        coef=joined([solution.full_coef(n_features) for solution in solutions]),
        intercept=joined([solution.intercept for solution in solutions]),
        certificate=Certificate.worst([solution.certificate for solution in solutions]),
        n_iter=joined([solution.n_iter for solution in solutions]),
        gap=joined([solution.gap for solution in solutions]),
        columns=None,
        low_parts=None,
    )
