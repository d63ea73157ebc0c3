"""Least squares and ridge on large sparse data, by conjugate gradients."""

import math
from itertools import islice

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.measuring import exact_combinations
from fastreg._moments.problem import Problem
from fastreg._moments.products import CANCELLATION_LIMIT, CONDITION_LIMIT, factorise
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.least_squares import cholesky
from fastreg._solvers.least_squares.wide import WideQuadratic, reads_by_columns
from fastreg._solvers.null_space import (
    factor_columns,
    null_vectors,
    off_null_space,
    remove_dependence,
)
from fastreg._solvers.penalty import UNIFORM, PenaltyShape
from fastreg._solvers.plan import CONJUGATE_GRADIENT, affordable_passes
from fastreg._solvers.quadratic import RowQuadratic, minimise
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task, stack

_SLOPE_TOL, _MOST_PASSES = 1e-14, 40_000  # passes run to the rounding floor
_MOST_DENSE = 100  # columns that are eliminated, at one solve each
_LARGE = 1e3  # times the norm of a typical column
_SPANNED = 1e-9  # a unit column that the sparse ones leave less of is dependent on them
_EPS = float(np.finfo(np.float64).eps)


def solve(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Solve for each target at each alpha."""
    budget = task.max_iter or affordable_passes(problem)
    by_target, p = [], problem.n_features
    for t in range(problem.n_targets):
        one = problem.for_target(t)
        solver = _Passes(one, budget)
        fits = [solver.solve(task.shape if a else UNIFORM, a) for a in task.strengths(one).tolist()]
        by_target.append(stack(fits, p))
    return stack(by_target, p, are_targets=True)


class _Passes:
    """One target's rows. With a `budget` of passes there is a surer route to turn to."""

    def __init__(self, problem: Problem, budget: int | None) -> None:
        self.problem, self.budget = problem, budget
        self.quadratic = (WideQuadratic if reads_by_columns(problem.design) else RowQuadratic)(
            problem
        )

    def solve(self, shape: PenaltyShape, alpha: float) -> Solution:
        problem = self.problem
        penalty = shape.resolve(problem.marginals, centre=problem.centre)
        null_space = remove_dependence(problem, penalty, is_penalised=True) if alpha else None
        ridge = alpha * penalty.l2
        dense = self._awkward_columns(penalty.movable, alpha * penalty.l2)
        if len(dense):
            coef, n_iter, certificate = self._eliminate(dense, ridge, penalty.movable)
        else:
            coef, n_iter, certificate = self._iterate(self.quadratic, ridge, penalty.movable)
        fit = coef[None] if null_space is None else null_space.least_norm(coef[None])[0]
        intercept = self.quadratic.intercepts(fit)
        return Solution(fit, intercept, certificate, CONJUGATE_GRADIENT, n_iter=np.array([n_iter]))

    def _iterate(
        self, quadratic: RowQuadratic, ridge: Floats, usable: Mask
    ) -> tuple[Floats, int, Certificate]:
        """Return the coefficients, the number of passes, and a certificate from one more."""
        coef, n_iter, converged = np.zeros(len(ridge)), 0, False
        stage = self.budget or _MOST_PASSES // 2
        if isinstance(quadratic, WideQuadratic):
            coef, n_iter = quadratic.solve_dual(ridge, usable, _SLOPE_TOL, stage - 1)
        steps = minimise(quadratic, ridge, usable, coef, _SLOPE_TOL, 2 * (stage - n_iter))
        for step in islice(steps, self.budget and self.budget - n_iter):
            (coef, _, converged), n_iter = step, n_iter + 1
        total = float(quadratic.target_squares[0]) or 1.0
        gradient = (quadratic.evaluate(coef)[0] - ridge * coef)[usable]
        diagonal = (quadratic.squares + ridge)[usable]
        # The gap is at most sum(g^2 / ridge). Where there is no ridge, or no surer route, it is
        # estimated as if the columns were orthogonal.
        curvature = np.where((ridge[usable] > 0) & bool(self.budget), ridge[usable], diagonal)
        gap = dot(gradient / curvature, gradient) / total
        # Where terms cancel, the gradient's rounding e can hide a gap of up to sum(e^2 / ridge).
        terms, hidden = dot(coef * quadratic.squares, coef), 0.0
        if terms > CANCELLATION_LIMIT * total or not converged:
            errors = gradient**2 + _EPS**2 * terms * diagonal
            hidden = dot(errors, 1 / ridge[usable]) / total if ridge[usable].all() else 1.0
        return coef, n_iter, Certificate(gap, hidden, 0.0 if converged else math.sqrt(gap))

    def _awkward_columns(self, usable: Mask, ridge: Floats) -> Indices:
        """Return the few full or large columns, if iterating on them would be slow or inexact."""
        rows, squares = self.quadratic.design, self.quadratic.squares
        is_large = (
            usable & (squares > _LARGE**2 * np.median(squares[usable])) if usable.any() else usable
        )
        is_full = np.zeros(len(usable), dtype=bool)
        for at, part in rows.parts:
            is_full[at : at + part.shape[1]] = True
        if rows.sparse is not None and rows.n_rows > rows.n_features:
            is_full |= 2 * np.bincount(rows.sparse.indices, minlength=len(usable)) > rows.n_rows
        chosen = np.flatnonzero(is_large | (is_full & usable))
        chosen = chosen[np.argsort(-squares[chosen])[:_MOST_DENSE]]
        if not len(chosen) or (is_large.any() and not ridge.any()):
            return chosen
        products, _ = factor_columns(self.problem, chosen)
        is_clear = factorise(products, ridge[chosen]).condition() <= CONDITION_LIMIT
        return chosen[:0] if is_clear else chosen

    def _eliminate(
        self, dense: Indices, ridge: Floats, usable: Mask
    ) -> tuple[Floats, int, Certificate]:
        """Regress y and an orthonormal basis Q of the dense columns on the others.

        With w_dense = T c, the others' coefficients are a - A c and the residual is r - R c (Frisch
        and Waugh). That leaves a small problem in c, where the ridge counts as extra rows.
        """
        problem, rows, q = self.problem, self.problem.columns.design, len(dense)
        products, factor = factor_columns(problem, dense)
        basis, within = factor.whiten(np.eye(q)[None])[0], null_vectors(products, factor)
        values = exact_combinations(
            rows.select(dense).table().read(0, rows.n_rows), basis, centre=problem.centre
        )
        others, roots = usable.copy(), np.sqrt(rows.row_weights())
        others[dense] = False
        coefs, residuals, counts, certificates = [], [], [], []
        for y in (*values.T, rows.targets()[:, 0]):
            quadratic = self.quadratic.with_target(np.ascontiguousarray(y))
            coef, n_iter, certificate = self._iterate(quadratic, ridge, others)
            residuals.append(
                roots * (y - problem.design.predict(coef, quadratic.intercepts(coef[None])))
            )
            coefs.append(coef)
            counts.append(n_iter)
            certificates.append(certificate)
        (*slopes, own), (*left, target) = coefs, residuals
        _, sines, turn = np.linalg.svd(np.linalg.qr(np.transpose(left), mode="r"))
        spanned = sines < _SPANNED
        directions = np.zeros((len(turn) + len(within), len(ridge)))  # of w, for each entry of c
        directions[: len(turn)] = -turn @ slopes
        directions[:, dense] = np.vstack([turn @ basis.T, within])
        changes = np.vstack([turn @ left * ~spanned[:, None], np.zeros((len(within), len(target)))])
        small = Design.of(np.hstack([changes, directions * np.sqrt(ridge)]).T)
        small.y = np.append(target, -own * np.sqrt(ridge))
        steps = cholesky.solve(Problem(small, False), LEAST_SQUARES).coef[0]
        coef, terms = own + steps @ directions, np.abs(steps) @ np.abs(directions)
        if not ridge.any():
            coef = off_null_space(coef[None], directions[~changes.any(axis=1)])[0]
        # An inexact null vector shows as terms so large that rounding them spoils the fit, and
        # directions that cancel leave their rounding in the penalised coefficients.
        total, penalty = self.quadratic.target_squares[0] or 1.0, dot(coef * ridge, coef) or 1.0
        in_fit = _EPS**2 * dot(coef * self.quadratic.squares, coef) / total
        spoilt = Certificate(
            error=max(in_fit, _EPS * math.sqrt(dot(terms * ridge, terms) / penalty))
        )
        return coef, sum(counts), Certificate.worst([*certificates, spoilt])
