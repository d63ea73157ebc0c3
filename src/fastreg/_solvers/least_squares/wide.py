"""Passes over a wide sparse matrix by columns, so that scattered reads stay in short vectors."""

from dataclasses import replace
from itertools import islice

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._moments.columns import product
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run
from fastreg._solvers.conjugate_gradient import conjugate_gradient, dot
from fastreg._solvers.quadratic import RowQuadratic, pass_spans

# Columns per row. Columns take two passes where rows take one, which shorter vectors must repay.
_WIDE = 2
# A column's squares over its ridge. Dependent rows make Z'a cancel by up to this factor.
_WEAKEST_RIDGE = 1e5


def reads_by_columns(design: Design) -> bool:
    """Whether passes are quicker by columns than by rows."""
    is_sparse = design.is_sparse and not design.parts and design.expansion is None
    return is_sparse and design.n_features >= _WIDE * design.n_rows


class WideQuadratic(RowQuadratic):
    """The sum of squares from compressed columns, with the dual form of ridge."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.columns.design)

    def _lay_out(self, design: Design) -> None:
        self.design = design = design.consolidated()
        assert design.sparse is not None
        self._columns = design.sparse._replace(by_rows=True)
        self._turned, self._weights = design.transposed(), design.row_weights()
        self._table, self._spans = self._turned.table(), pass_spans(self._turned)

    def _pass(self, coef: Floats, target_mean: float, with_target: bool) -> tuple[Floats, float]:
        coef, design = np.ascontiguousarray(coef), self.design
        parts = run(
            lambda span: kernels.correlate(self._table, coef, *span), self._spans, design.n_jobs
        )
        residual = design.targets()[:, 0] * with_target - (target_mean - dot(self._offsets, coef))
        residual -= np.sum(parts, axis=0)[:-1]
        weighted = self._weights * residual
        return self._correlate(weighted), dot(weighted, residual)

    def _correlate(self, vector: Floats) -> Floats:
        products = product(self._columns, vector[None], self.design.n_jobs)[:, 0]
        products -= vector.sum() * self._offsets
        return products

    def solve_dual(self, ridge: Floats, usable: Mask, tol: float, most: int) -> tuple[Floats, int]:
        """Return ridge coefficients and the passes taken; or zeros, if the ridge is too weak.

        With Z the centred, weighted columns and R the ridge, it solves (Z R^-1 Z' + I) a = y, and
        w = R^-1 Z'a. The gradient at w is Z' times that system's residual, whose norm therefore
        bounds every column's slope.
        """
        if (usable & (self.squares >= _WEAKEST_RIDGE * ridge)).any():
            return np.zeros(len(ridge)), 0
        inverse = np.divide(1, ridge, np.zeros(len(ridge)), where=usable)
        table = replace(self._turned, weights=inverse).table()
        weights, roots = self._weights, np.sqrt(self._weights)

        def centred(values: Floats) -> Floats:
            return roots * (values - dot(weights, values) / self.weight * self.centre)

        def weighted(dual: Floats) -> Floats:  # the transpose of `centred`
            return roots * dual - weights * (dot(roots, dual) / self.weight * self.centre)

        def curvature(dual: Floats) -> Floats:
            vector = -weighted(dual)
            parts = run(
                lambda span: kernels.correlate_residuals(table, vector, 0.0, False, *span)[0],
                self._spans,
                self.design.n_jobs,
            )
            return dual + centred(np.sum(parts, axis=0))

        target = centred(self.design.targets()[:, 0] - self.target_means[0])
        dual, n_passes, goal = np.zeros_like(target), 0, tol**2 * dot(target, target)
        steps = islice(conjugate_gradient(curvature, target, np.asarray), most)
        for n_passes, (dual, _, size) in enumerate(steps, 1):  # noqa: B007
            if size <= goal:
                break
        return inverse * self._correlate(weighted(dual)), n_passes
