"""One target's centred sum of squares, as descent sees it: from cross-products or from the rows."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.marginals import Centred
from fastreg._moments.problem import Problem
from fastreg._moments.products import CrossProducts
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run
from fastreg._solvers.conjugate_gradient import conjugate_gradient, diagonal_preconditioner, dot

_FAR = 1e3
_PASS_NOISE = 16 * float(np.finfo(np.float64).eps)  # of the magnitudes that a pass sums
_TASK_ROWS = 100  # so that clearing and adding up a task's vector costs little beside them
_CACHED_COLUMNS = 256  # wider, only row-major data can be read twice from cache


class GramQuadratic(Centred):
    """The sum of squares from cross-products: each evaluation costs p^2, whatever the rows."""

    def __init__(self, products: CrossProducts, *, centre: bool) -> None:
        super().__init__(products.marginals, centre=centre)
        self.products, p = products.about(centre=centre), products.n_features
        self.kernel = kernels.Gram(self.products.scatter, p, p)
        self.evaluate, self.curvature = self.kernel.evaluate, self.kernel.curvature


class RowQuadratic(Centred):
    """The sum of squares from one fused pass over the rows."""

    def __init__(self, problem: Problem, design: Design | None = None) -> None:
        """`design` is the problem's rows, in another layout."""
        super().__init__(problem.marginals, centre=problem.centre)
        design = design or problem.design
        if design.rows is not None or design.expansion is not None:
            design = problem.columns.design
        if design.n_features > _CACHED_COLUMNS and not design.is_sparse:
            design = replace(
                design, parts=((0, np.ascontiguousarray(design.consolidated().parts[0][1])),)
            )
        # Centring implicitly would lose as many digits as a mean is larger than its deviation.
        far = np.flatnonzero(self.weight * self.means**2 > _FAR**2 * self.squares)
        self._offsets = self.means.copy()
        self._offsets[far] = 0
        self._lay_out(_centre_columns(design, far, self.means[far]) if len(far) else design)

    def _lay_out(self, design: Design) -> None:
        self.design = design.by_rows()
        self._table, self._spans = self.design.table(), pass_spans(design)

    def with_target(self, y: Floats) -> RowQuadratic:
        """Return the sum of squares of another target on the same rows."""
        twin, weights = copy.copy(self), self.design.row_weights()
        mean = dot(weights, y) / self.weight * self.centre
        twin.target_means, twin.target_squares = np.array([[mean], [dot(weights, (y - mean) ** 2)]])
        twin._lay_out(replace(self.design, y=y))
        return twin

    @property
    def kernel(self) -> kernels.Quadratic:
        """The form that kernels take."""
        return kernels.Evaluated(self.evaluate, self.design.n_features)

    def _pass(self, coef: Floats, target_mean: float, with_target: bool) -> tuple[Floats, float]:
        offset = target_mean - dot(self._offsets, coef)
        (products, total, squares), *parts = run(
            lambda span: kernels.correlate_residuals(self._table, coef, offset, with_target, *span),
            self._spans,
            self.design.n_jobs,
        )
        for part in parts:
            products += part[0]
            total, squares = total + part[1], squares + part[2]
        products -= total * self._offsets
        return products, squares

    def evaluate(self, coef: Floats) -> tuple[Floats, float]:
        """Return the columns' products with the residual, and its sum of squares."""
        return self._pass(coef, self.target_means[0], True)

    def curvature(self, direction: Floats) -> Floats:
        """Return X'X times a direction."""
        return self._pass(-direction, 0.0, False)[0]


def pass_spans(design: Design) -> list[tuple[int, int]]:
    """Cut the rows for a pass that sums them."""
    # Each task returns a vector of all features, so it must read much more than that; and a
    # pass from cache is too quick to repay waking a thread.
    least = max(max(4 * design.n_features, 2 * TASK_VALUES) / design.row_values, 8)
    least = max(least, min(_TASK_ROWS, design.n_rows // 2))
    return row_spans(design.n_rows, design.row_values, least)


def _centre_columns(design: Design, columns: Indices, means: Floats) -> Design:
    """Return a copy with some columns centred. They are full in every row that has weight."""
    design = design.consolidated()
    if design.sparse is None:
        matrix = design.parts[0][1].astype(np.float64, order="C")
        matrix[:, columns] -= means
        return replace(design, parts=((0, matrix),))
    shifts = np.zeros(design.n_features)
    shifts[columns] = means
    values = design.sparse.values - np.repeat(shifts, np.diff(design.sparse.indptr))
    return replace(design, sparse=design.sparse._replace(values=values))


type Quadratic = GramQuadratic | RowQuadratic


def minimise(
    quadratic: Quadratic, ridge: Floats, usable: Mask, coef: Floats, tol: float, max_iter: int
) -> Iterator[tuple[Floats, float, bool]]:
    """Yield conjugate-gradient iterates, their penalised squares, and whether they converged.

    They have when no column's slope exceeds `tol`, in units of that column and the target.
    """
    diagonal = np.where(usable, quadratic.squares + ridge, np.inf)
    norms, size = np.sqrt(diagonal), np.sqrt(quadratic.target_squares[0] or 1)
    magnitudes = np.sqrt(quadratic.squares + quadratic.weight * quadratic.means**2) * usable
    magnitudes = np.minimum(magnitudes, _FAR * norms) * isinstance(quadratic, RowQuadratic)

    def is_flat(coef: Floats, gradient: Floats) -> bool:  # steps on rounding noise would run away
        noise = _PASS_NOISE * (size + np.sqrt(dot(coef * magnitudes, coef * magnitudes)))
        return bool(np.abs(gradient / norms).max() <= max(tol * size, noise))

    # Scaled steps are quick whatever the units. Those scaled by the ridge alone, or not at all,
    # stay in the row space. Without a ridge, that leads to the minimum norm; with one, it spares
    # wide data the many directions whose only curvature is the ridge.
    stages = [(1 / diagonal, max_iter)]
    if isinstance(quadratic, RowQuadratic):
        is_wide = np.count_nonzero(usable) > quadratic.design.n_rows
        if not ridge.any() or (is_wide and ridge[usable].all()):
            first = usable / np.where(ridge > 0, ridge, 1)
            stages = [(first, max_iter // 2), (1 / diagonal, max_iter - max_iter // 2)]
    for scaling, budget in stages:
        start, (first_gradient, squares) = coef, quadratic.evaluate(coef)
        first_gradient, squares = first_gradient - ridge * coef, squares + dot(ridge * coef, coef)
        if is_flat(coef, first_gradient):
            yield coef, squares, True
            return
        steps = conjugate_gradient(
            lambda d: quadratic.curvature(d) + ridge * d,
            first_gradient,
            diagonal_preconditioner(scaling),
        )
        for step, gradient, _ in islice(steps, budget):
            coef = start + step
            converged = is_flat(coef, gradient)
            left = squares - dot(step, first_gradient + gradient)
            if not -1e-6 * squares <= left <= 2 * squares:  # rounding has taken over
                return
            yield coef, max(left, 0.0), converged
            if converged:
                return
