"""Least squares and ridge for wide data, through the n x n products of the rows."""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats, Indices
from fastreg._moments.columns import product
from fastreg._moments.measuring import exact_combinations, raw_products
from fastreg._moments.problem import Problem
from fastreg._moments.products import CONDITION_LIMIT, factor_of
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._solvers.certificate import Certificate
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.least_squares import cholesky
from fastreg._solvers.null_space import factor_columns
from fastreg._solvers.penalty import UNIFORM, PenaltyShape
from fastreg._solvers.plan import DUAL
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task, stack

_BLOCK_VALUES = 2**19  # columns are centred this many values at a time
_REFINABLE_CONDITION = 1e10  # up to it, each refinement gains at least six digits
# Offsets up to this many times the spread are removed from the products, losing under a digit.
_LATE_CENTRING = 4
_REFINEMENTS = 2
_EPS = float(np.finfo(np.float64).eps)


class DualProblem:
    """Ridge with one penalty on every column of Z = (I - QQ') X diag(scale).

    Q spans what is not penalised: the intercept and any columns with a penalty factor of zero.
    """

    def __init__(self, problem: Problem, shape: PenaltyShape) -> None:
        self.problem, self.columns, centre = problem, problem.columns, problem.centre
        columns, self.n_rows = self.columns, len(self.columns.roots)
        check_memory(4 * self.n_rows**2, "The products of all pairs of rows", "Use fewer rows.")
        penalty = shape.resolve(problem.marginals, centre=centre)
        usable, weights = penalty.movable, penalty.l2
        self.scale = np.divide(
            usable, np.sqrt(weights), out=np.zeros_like(weights), where=weights > 0
        )
        self.unpenalised = np.flatnonzero(usable & (weights == 0))
        self.basis: Floats = np.zeros((0, self.n_rows))
        if len(self.unpenalised):
            _, factor = factor_columns(problem, self.unpenalised)
            whitening = factor.whiten(np.eye(len(self.unpenalised))[None])[0]
            self.basis = np.linalg.qr(self.combinations(self.unpenalised, whitening).T)[0].T
        ones = columns.roots[None] / np.sqrt(columns.weight)
        self.fitted_exactly = np.vstack([ones, self.basis]) if centre else self.basis  # Q'
        self.targets = self.project(columns.targets) * (len(self.fitted_exactly) < self.n_rows)

    def combinations(self, features: Indices, factors: Floats) -> Floats:
        """Return, as rows, exact combinations of some features, centred and weighted."""
        columns, chosen = self.columns, self.columns.design.select(features)
        stored = chosen.table().read(0, chosen.n_rows)[columns.rows]
        combined = exact_combinations(stored, np.ascontiguousarray(factors), centre=columns.centre)
        means = np.average(combined, axis=0, weights=columns.roots**2) * columns.centre
        return np.multiply((combined - means).T, columns.roots)

    def project(self, vectors: Floats) -> Floats:
        """Remove from each row what the unpenalised columns explain."""
        return vectors - (vectors @ self.basis.T) @ self.basis if len(self.basis) else vectors

    def blocks(self, *, largest_first: bool = False) -> Iterator[tuple[slice | Indices, Floats]]:
        """Yield the columns of Z as rows, some at a time."""
        size = max(_BLOCK_VALUES / self.n_rows, 2 * self.n_rows)
        order = np.argsort(-self.norms(), kind="stable") if largest_first else None
        for first, last in spans(len(self.scale), size):
            index = slice(first, last) if order is None else order[first:last]
            block, scale = self.columns.dense(index), self.scale[index, None]
            if (scale != 1).any():
                block *= scale
            yield index, self.project(block)

    def norms(self) -> Floats:
        """Return the norm of each scaled column."""
        return np.sqrt(self.columns.squares) * self.scale  # type: ignore[no-any-return]

    def _row_products(self) -> Floats:
        """Return ZZ', but for the projection."""
        columns, design = self.columns, self.columns.design
        factors = self.scale**2
        offsets = columns.weight * dot(factors * columns.means, columns.means)
        if design.sparse is not None:
            matrix, _ = columns.sparse(np.arange(len(self.scale)))
            scaled = matrix.multiply(self.scale[:, None]).tocsr()
            products: Floats = (scaled.T @ scaled).todense()
        elif offsets <= _LATE_CENTRING * dot(factors, columns.squares) and not len(self.basis):
            turned = design.transposed()
            turned.weights = None if (factors == 1).all() else factors
            products = raw_products(turned)
            if design.weights is not None:
                products = products[np.ix_(*[design.weights > 0] * 2)]
                products *= np.outer(columns.roots, columns.roots)
        else:
            return sum((block.T @ block for _, block in self.blocks()), np.zeros(1))
        return products

    @cached_property
    def _filled(self) -> tuple[Floats, float]:
        """With K those products, (I - QQ') K (I - QQ') + t QQ' = K - QU' - UQ', and t."""
        products, exact = self._row_products(), self.fitted_exactly
        # BLAS would leave its threads spinning beside the kernels'.
        images = product(products, exact, 1).T
        along = np.einsum("ki,li->kl", images, exact)
        typical = float(products.trace() - along.trace()) / self.n_rows
        typical = typical if typical > 0 else 1.0
        images = images - (along + typical * np.eye(len(exact))) @ exact / 2
        both = np.concatenate([exact, images, exact])
        system = product(both[: 2 * len(exact)].T, -both[len(exact) :].T, 1)
        system += products
        return system, typical

    @property
    def system(self) -> Floats:
        """ZZ', with a typical eigenvalue in place of the zeros along Q."""
        return self._filled[0]

    @property
    def typical(self) -> float:
        """A typical eigenvalue of ZZ'."""
        return self._filled[1]

    def singular_values(self) -> Floats:
        """Return those of Z, from the largest."""
        filling = self.typical * self.fitted_exactly.T @ self.fitted_exactly
        return np.sqrt(np.linalg.eigvalsh(self.system - filling)[::-1].clip(0))

    def factorise(self, alpha: float) -> kernels.Factor:
        """Return the factor of the system plus a ridge."""
        return factor_of(self.system, alpha)

    def correlate(self, vectors: Floats) -> Floats:
        """Return Z' times each row."""
        columns = self.columns
        if (columns.weight * columns.means**2 <= CONDITION_LIMIT * columns.squares).all():
            return columns.correlate(self.project(vectors)).T * self.scale  # type: ignore[no-any-return]
        return np.hstack([vectors @ block.T for _, block in self.blocks()])

    def combine(self, coef: Floats) -> Floats:
        """Return Z times each row."""
        return sum((coef[:, span] @ block for span, block in self.blocks()), np.zeros(1))

    def solution(
        self, scaled_coef: Floats, route: str, certificate: Certificate, rank: int | None = None
    ) -> Solution:
        """Return the fit in the data's units, given the coefficients of Z."""
        columns, coef = self.columns, scaled_coef * self.scale
        if len(self.unpenalised):
            rest = columns.design.select(self.unpenalised)
            targets = np.resize(rest.targets().T, (len(coef), rest.n_rows)).T
            rest.y = targets - columns.design.predict(coef, 0.0, (len(coef),))
            fit = cholesky.solve(Problem(rest, columns.centre), LEAST_SQUARES)
            coef[:, self.unpenalised] = fit.coef
        return Solution(coef, columns.intercepts(coef), certificate, route, rank)

    def solve(self, alpha: float) -> Solution:
        """Solve (ZZ' + alpha I) a = y, and return the coefficients Z'a."""
        n, factor = self.n_rows, self.factorise(alpha)
        condition = factor.condition() if factor.rank == n else math.inf
        if condition > _REFINABLE_CONDITION:
            coef = np.zeros((len(self.targets), len(self.scale)))
            return Solution(coef, coef[:, 0], Certificate(gap=1.0), DUAL)
        dual = factor.solve(self.targets)
        coef = self.correlate(dual)
        for _ in range(_REFINEMENTS if condition > CONDITION_LIMIT else 0):
            step = factor.solve(self.targets - self.combine(coef) - alpha * dual)
            dual += step
            coef += self.correlate(step)
        # Projecting a column loses the digits that it shares with the unpenalised ones.
        lost = len(self.basis) and self.norms().max() * math.sqrt(
            condition / (self.typical + alpha)
        )
        return self.solution(coef, DUAL, Certificate(error=_EPS * lost), n - self.columns.centre)


def solve_each_alpha(
    problem: Problem, task: Task, solve_one: Callable[[DualProblem, float], Solution]
) -> Solution:
    """Solve at each alpha in turn. At zero the penalty's shape plays no part in the least norm."""
    dual_problem = cache(lambda is_zero: DualProblem(problem, UNIFORM if is_zero else task.shape))
    has_shape = task.shape is not UNIFORM
    fits = [
        solve_one(dual_problem(has_shape and not a), a) for a in task.strengths(problem).tolist()
    ]
    return stack(fits, problem.n_features)


def solve(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Solve by a Cholesky factor of the rows' products, with iterative refinement."""
    return solve_each_alpha(problem, task, DualProblem.solve)
