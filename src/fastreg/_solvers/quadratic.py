"""One target's centred sum of squares, as descent sees it: from moments or from the rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run
from fastreg._solvers.columns import ColumnMoments
from fastreg._solvers.conjugate_gradient import conjugate_gradient, dot
from fastreg._solvers.normal_equations import weights_for
from fastreg._solvers.penalty import Penalty

_FAR = 1e3
_PASS_NOISE = 16 * float(np.finfo(np.float64).eps)  # of the magnitudes that a pass sums
_CACHED_COLUMNS = 256  # wider, only row-major data can be read twice from cache


class GramProblem:
    """The sum of squares from moments: each evaluation costs p^2, whatever the rows."""

    def __init__(self, sums: CrossProducts, *, centre: bool) -> None:
        p, moments = sums.n_features, sums.about(centre=centre)
        self.sums, self.moments, self.centre, self.weight = sums, moments, centre, sums.weight
        self.means, self.target_means = np.split(moments.means, [p])
        self.squares, self.target_squares = np.split(moments.spreads, [p])
        self.quadratic, self.deviations = kernels.Gram(moments.scatter, p, p), sums.deviations
        self.evaluate, self.curvature = self.quadratic.evaluate, self.quadratic.curvature

    def penalty_table(self, penalty: Penalty) -> Floats:
        """Return the penalty's weights and bounds for these features."""
        return weights_for(penalty, self.sums, centre=self.centre)


class RowProblem(ColumnMoments):
    """The sum of squares from one fused pass over the rows."""

    def __init__(self, design: Design, *, centre: bool) -> None:
        if design.rows is not None or design.expansion is not None:
            design = design.consolidated()
        if design.n_features > _CACHED_COLUMNS and design.sparse is None:
            matrix = design.consolidated().parts[0][1]
            design = replace(design, parts=((0, np.ascontiguousarray(matrix)),))
        super().__init__(design, centre=centre)
        # Centring implicitly would lose as many digits as a mean is larger than its deviation.
        far = np.flatnonzero(self.weight * self.means**2 > _FAR**2 * self.squares)
        self._offsets = self.means.copy()
        self._offsets[far] = 0
        self.design = (
            _centre_columns(design, far, self.means[far]) if len(far) else design
        ).by_rows()
        self._table = self.design.table()
        # Each task returns a vector of all features, so it must read much more than that; and a
        # pass from cache is too quick to repay waking a thread.
        least = max(max(4 * design.n_features, 2 * TASK_VALUES) / design.row_values, 8)
        self._spans = row_spans(design.n_rows, design.row_values, least)

    @property
    def quadratic(self) -> "kernels.Quadratic":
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


Problem = GramProblem | RowProblem


def minimise(
    problem: Problem, ridge: Floats, usable: Mask, coef: Floats, tol: float, max_iter: int
) -> Iterator[tuple[Floats, float, bool]]:
    """Yield conjugate-gradient iterates, their penalised squares, and whether they converged.

    They have when no column's slope exceeds `tol`, in units of that column and the target.
    """
    diagonal = np.where(usable, problem.squares + ridge, np.inf)
    norms, size = np.sqrt(diagonal), np.sqrt(problem.target_squares[0] or 1)
    magnitudes = np.sqrt(problem.squares + problem.weight * problem.means**2) * usable
    magnitudes = np.minimum(magnitudes, _FAR * norms) * isinstance(problem, RowProblem)

    def is_flat(coef: Floats, pull: Floats) -> bool:  # steps on rounding noise would run away
        noise = _PASS_NOISE * (size + np.sqrt(dot(coef * magnitudes, coef * magnitudes)))
        return bool(np.abs(pull / norms).max() <= max(tol * size, noise))

    # Scaled steps are quick whatever the units. Those scaled by the ridge alone, or not at all,
    # stay in the row space. Without a ridge, that leads to the minimum norm; with one, it spares
    # wide data the many directions that only the ridge curves.
    stages = [(1 / diagonal, max_iter)]
    if isinstance(problem, RowProblem):
        is_wide = np.count_nonzero(usable) > problem.design.n_rows
        if not ridge.any() or (is_wide and ridge[usable].all()):
            first = usable / np.where(ridge > 0, ridge, 1)
            stages = [(first, max_iter // 2), (1 / diagonal, max_iter - max_iter // 2)]
    for scaling, budget in stages:
        start, (first_pull, squares) = coef, problem.evaluate(coef)
        first_pull, squares = first_pull - ridge * coef, squares + dot(ridge * coef, coef)
        if is_flat(coef, first_pull):
            yield coef, squares, True
            return
        steps = conjugate_gradient(lambda d: problem.curvature(d) + ridge * d, first_pull, scaling)
        for step, pull in islice(steps, budget):
            coef = start + step
            converged = is_flat(coef, pull)
            left = squares - dot(step, first_pull + pull)
            if not -1e-6 * squares <= left <= 2 * squares:  # rounding has taken over
                return
            yield coef, max(left, 0.0), converged
            if converged:
                return
