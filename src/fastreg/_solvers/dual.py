"""Least squares and ridge for wide data, through the n x n products of the rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.measuring import measure, raw_products, solve_on_moments
from fastreg._moments.products import CONDITION_LIMIT, factorise
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._solvers.columns import Columns, product
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.normal_equations import null_space, solve_normal_equations
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.solution import Solution
from fastreg._solvers.unpenalised import moments_of

_BLOCK_VALUES = 2**19  # columns are centred this many values at a time
# Up to this condition number, each refinement gains at least six digits.
REFINABLE_CONDITION = 1e10
# Offsets up to this many times the spread are removed from the products, losing under a digit.
_LATE_CENTRING = 4
_REFINEMENTS = 2
_LARGE = 1e3  # times the columns that complete the rank; the rounding of such a column matters
_EPS = float(np.finfo(np.float64).eps)


class DualProblem:
    """Ridge with one penalty on every column of Z = (I - QQ') X diag(scale).

    Q spans what is not penalised: the intercept and any columns with a penalty factor of zero.
    """

    def __init__(self, design: Design, penalty: Penalty, *, centre: bool) -> None:
        self.columns = columns = Columns(design, centre=centre)
        self.n_rows = len(columns.roots)
        check_memory(4 * self.n_rows**2, "The products of all pairs of rows", "Use fewer rows.")
        _, weights, lower, upper = columns.penalty_table(penalty)
        usable = lower < upper
        self.scale = np.divide(
            usable, np.sqrt(weights), out=np.zeros_like(weights), where=weights > 0
        )
        self.unpenalised = np.flatnonzero(usable & (weights == 0))
        self.basis: Floats = np.zeros((0, self.n_rows))
        if len(self.unpenalised):
            factor = factorise(moments_of(columns.design, self.unpenalised, centre=centre))
            independent = columns.dense(self.unpenalised[factor.order[: factor.rank]])
            self.basis = np.linalg.qr(independent.T)[0].T
        ones = columns.roots[None] / np.sqrt(columns.weight)
        self.fitted_exactly = np.vstack([ones, self.basis]) if centre else self.basis  # Q'
        self.targets = self.project(columns.targets)

    def noise(self) -> float:
        """Return the rounding error in a singular value of the normalised columns."""
        columns, used = self.columns, self.columns.squares > 0
        offsets = columns.weight * columns.means[used] ** 2 / columns.squares[used]
        resolution = np.broadcast_to(columns.design.resolution, used.shape)[used]
        errors = np.minimum(resolution**2 * (1 + offsets), 1e-6)
        return float(np.sqrt(errors.sum()) + 16 * _EPS * np.sqrt(used.sum()))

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

    @cached_property
    def row_products(self) -> Floats:
        """ZZ'."""
        columns, design = self.columns, self.columns.design
        factors = self.scale**2
        offsets = columns.weight * dot(factors * columns.means, columns.means)
        if design.sparse is not None:
            matrix, _ = columns.sparse(np.arange(len(self.scale)))
            scaled = matrix.multiply(self.scale[:, None]).tocsr()
            products: Floats = (scaled.T @ scaled).todense()
        elif offsets <= _LATE_CENTRING * dot(factors, columns.squares) and not len(self.basis):
            turned = Design.of(design.parts[0][1].T, design.n_jobs)
            turned.weights = None if (factors == 1).all() else factors
            products = raw_products(turned)
            if design.weights is not None:
                products = products[np.ix_(*[design.weights > 0] * 2)]
                products *= np.outer(columns.roots, columns.roots)
        else:
            return sum((block.T @ block for _, block in self.blocks()), np.zeros(1))
        for _ in range(2):
            products = (products - self._along_exact(product(products, self.fitted_exactly, 1))).T
        return products

    def _along_exact(self, amounts: Floats) -> Floats:
        """Return amounts @ Q'. BLAS would leave its threads spinning beside the kernels'."""
        along: Floats = np.einsum("ik,kj->ij", amounts, self.fitted_exactly)
        return along

    @cached_property
    def typical(self) -> float:
        """A typical eigenvalue of ZZ'."""
        return float(np.trace(self.row_products)) / self.n_rows or 1.0

    @cached_property
    def system(self) -> Floats:
        """ZZ', with a typical eigenvalue in place of the zeros along Q."""
        filling = self._along_exact(self.typical * self.fitted_exactly.T)
        return np.add(self.row_products, filling, order="C")

    def factorise(self, alpha: float) -> "kernels.Factor":
        """Return the factor of the system plus a ridge."""
        n = self.n_rows
        return kernels.Factor(np.zeros((2, n + 1)), self.system[None], n, alpha, _EPS)

    def correlate(self, vectors: Floats) -> Floats:
        """Return Z' times each row."""
        columns = self.columns
        if (columns.weight * columns.means**2 <= CONDITION_LIMIT * columns.squares).all():
            return columns.correlate(self.project(vectors)).T * self.scale  # type: ignore[no-any-return]
        return np.hstack([vectors @ block.T for _, block in self.blocks()])

    def combine(self, coef: Floats) -> Floats:
        """Return Z times each row."""
        return sum((coef[:, span] @ block for span, block in self.blocks()), np.zeros(1))

    def solution(self, scaled_coef: Floats, rank: int | None = None) -> Solution:
        """Return the fit in the data's units, given the coefficients of Z."""
        columns, coef = self.columns, scaled_coef * self.scale
        if len(self.unpenalised):
            rest = columns.design.select(self.unpenalised)
            targets = np.resize(rest.targets().T, (len(coef), rest.n_rows)).T
            rest.y = targets - columns.design.predict(coef, 0.0, (len(coef),))
            coef[:, self.unpenalised] = solve_on_moments(
                rest, lambda sums: solve_normal_equations(sums, centre=columns.centre)
            ).coef
        fit = Solution(coef, columns.intercepts(coef), rank=rank, row_products=self.row_products)
        return fit._replace(deviations=columns.deviations)


def _fit_rows(features: Floats, targets: Floats, alpha: float) -> Solution:
    design = Design.of(features)
    design.y = targets
    return solve_on_moments(design, lambda sums: solve_normal_equations(sums, alpha, centre=False))


def solve_dual(problem: DualProblem, alpha: float) -> Solution:
    """Solve (ZZ' + alpha I) a = y, and return the coefficients Z'a."""
    n, factor = problem.n_rows, problem.factorise(alpha)
    condition = factor.condition()
    if condition > REFINABLE_CONDITION or (factor.rank < n):
        return _solve_in_row_space(problem, alpha)
    dual = factor.solve(problem.targets)
    coef = problem.correlate(dual)
    for _ in range(_REFINEMENTS if condition > CONDITION_LIMIT else 0):
        step = factor.solve(problem.targets - problem.combine(coef) - alpha * dual)
        dual += step
        coef += problem.correlate(step)
    return problem.solution(coef, n - problem.columns.centre)


def _solve_in_row_space(problem: DualProblem, alpha: float) -> Solution:
    """Reduce to a tall problem on an orthonormal basis of the rows, where the answer lies.

    Householder QR with sorted rows and pivoting is accurate column by column of Z, whatever
    the units (Cox and Higham 1998). The rank comes from the normalised columns.
    """
    from scipy.linalg import qr, svdvals

    n, p = problem.n_rows, len(problem.scale)
    check_memory(4 * n * p, "Factoring these ill-conditioned rows", "Use a larger alpha.")
    columns = np.vstack([block for _, block in problem.blocks()])
    norms = problem.norms()
    order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
    columns, coef = columns[order], np.zeros((len(problem.targets), p))
    rank = int(np.count_nonzero(svdvals(columns / norms[order, None]) > problem.noise()))
    if not rank:
        return problem.solution(coef, 0)
    reference = norms[order[min(3 * rank // 2, len(order) - 1)]]
    n_large = int(np.count_nonzero(norms > _LARGE * reference))
    shares, merged = _merge_dependent(problem, order[:n_large], columns[:n_large])
    columns = columns[n_large - len(merged) :]
    columns[: len(merged)] = merged
    basis, upper, pivots = qr(columns, mode="economic", pivoting=True, overwrite_a=True)
    reduced = _fit_rows(upper[:rank].T, problem.targets.T[pivots], alpha)
    of_merged, others = np.split(reduced.coef @ basis[:, :rank].T, [len(merged)], axis=1)
    coef[:, order] = np.hstack([of_merged @ shares.T, others])
    return problem.solution(coef, rank)


def _merge_dependent(
    problem: DualProblem, index: Indices, columns: Floats
) -> tuple[Floats, Floats]:
    """Replace some columns of Z by independent ones, whose least-norm fit is the same.

    Otherwise the rounding of large dependent columns could pass for what the small ones say.
    With the columns as B M for a basis B, and M' = QR, the coefficients Q z have the norm of z
    and the fit of B R' z. Returns Q, and those columns as rows.
    """
    if len(index) < 2:
        return np.eye(len(index)), columns
    sums = measure(problem.columns.design.select(index), precise=True)
    sums = sums.about(centre=problem.columns.centre)
    factor, scale = factorise(sums), problem.scale[index]
    basis, dependent = np.sort(factor.order[: factor.rank]), factor.order[factor.rank :]
    vectors = null_space(sums, factor)
    if len(vectors) != len(dependent):  # some vary by no more than their rounding
        return np.eye(len(index)), columns
    makings = -vectors[:, basis] * scale[dependent, None] / scale[basis]
    shares, upper = np.linalg.qr(np.vstack([np.eye(len(basis)), makings]))
    return shares[np.argsort(np.append(basis, dependent))], upper @ columns[basis]
