"""Rows that a solver reads again and again, in memory or in blocks that lie elsewhere."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._data.sparse import read_sparse
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.level_sums import measure_blocks, merge_blocks
from fastreg._moments.problem import Problem, Products
from fastreg._moments.products import CrossProducts, merge
from fastreg._solvers.plan import CHOLESKY, ELIMINATION, curvature_route
from fastreg._solvers.reweighted.curvature import Curvature, curvature_of
from fastreg._solvers.solve import solve

_FAR = 100  # a column whose mean is so many deviations from zero is shifted before it is used
_GLANCE_ROWS = 2048  # that show the sizes of y and of residuals
_NARROW = 64
# So many values may be copied, if that makes a row at most so many times as long as with codes.
_COPIED_VALUES, _COPIED_WIDTH = 2**21, 1.5
# A sample misses a column whose deviation it gives wrongly by so many times 1 / sqrt(rows). It then
# takes all the rows of any indicator of which it would see fewer than so many.
_MISSED, _SEEN_ROWS = 8, 20
# A sample for a start has a share of the rows or so many for each feature, and is worth fitting
# where the rows hold so many values.
_SAMPLE_SHARE, _ROWS_PER_FEATURE, _SAMPLED_VALUES = 64, 200, 2**19
_GOLDEN = (math.sqrt(5) - 1) / 2

# Given a function of rows, it returns the sum of its results over all the blocks.
type Total = Callable[[Callable[[Design], tuple[Any, ...]]], tuple[Any, ...]]


class Totals(tuple[Any, ...]):
    """A block's results, which add up: numbers, arrays, lists of rows, and cross-products."""

    def __add__(self, other: Any) -> Totals:
        def add(x: Any, y: Any) -> Any:
            if isinstance(x, CrossProducts):
                return merge([x, y])
            return merge_blocks(x, y) if isinstance(x, BlockProducts) else x + y

        return (
            Totals(map(add, self, other, strict=True)) if self and other else Totals(self or other)
        )


class Rows:
    """One target's rows. A point is their coefficients, and the intercept for X less `shift`."""

    shift: Floats | None = None
    _last: Curvature | None = None

    def __init__(
        self, problem: Problem, total: Total | None = None, *, is_reweighted: bool = False
    ) -> None:
        """Without `total` the problem holds the rows, and with it their cross-products.

        If `is_reweighted`, the blocks have other weights than those had.
        """
        self.problem, self.n_features = problem, problem.n_features
        self.centre, self.is_in_memory = problem.centre or problem.absorbs, total is None
        self.route = curvature_route(problem)
        self._total = total
        if total is None:
            self.design = _for_many_passes(problem.coded.filled().by_rows(), self.route)
        if total is None or is_reweighted:
            self.n_rows, self.weight = self.total(_count)
        else:
            self.n_rows, self.weight = problem.n_rows, problem.marginals.weight
        if not self.n_rows:
            raise ValueError("There are no rows of positive weight and exposure to fit.")
        size = max(self.n_rows // _SAMPLE_SHARE, _ROWS_PER_FEATURE * (self.n_features + 1))
        self.starts_on_sample = (
            self.route == CHOLESKY
            and 4 * size <= self.n_rows
            and self.n_rows * (self.n_features + 4) >= _SAMPLED_VALUES
        )
        self._share = (size if self.starts_on_sample else _GLANCE_ROWS) / self.n_rows
        self._measure_columns()

    def total(self, function: Callable[[Design], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Return the sum of a function over the blocks."""
        return function(self.design) if self._total is None else self._total(function)

    @property
    def condense(self) -> Callable[[Design], Design | Products]:
        """What a block returns in place of its rows, where their cross-products are enough."""
        if self.is_in_memory:
            return lambda design: design
        return measure_blocks if self.route == ELIMINATION else _trusted_products

    def curvature(
        self, weighted: Design | Products, ridge: Floats, shift: Floats | None
    ) -> Curvature:
        """Return the solver for some of these rows under their curvatures."""
        self._last = curvature_of(self.route, weighted, self.centre, ridge, shift, self._last)
        return self._last

    @cached_property
    def _samples(self) -> tuple[Design, bool]:
        sample = join(self.total(partial(_sample, self._share, None))[0])
        if not self.starts_on_sample:
            return sample, False
        seen, marginals, p = Problem(sample, True), self.problem.marginals, self.n_features
        ratios = seen.products().marginals.deviations / np.where(
            self.deviations > 0, self.deviations, 1
        )
        is_missed = marginals.varying & (np.abs(ratios - 1) > _MISSED / math.sqrt(sample.n_rows))
        if not is_missed.any():
            return sample, False
        # A sum of their standard scores is large in the few rows that those columns depend on.
        scaling = np.divide(1, self.deviations, np.zeros(p), where=is_missed)
        scaling *= math.sqrt(_SEEN_ROWS / self._share / self.n_rows)
        rare = np.append(scaling, -scaling @ marginals.means[:p])
        return join(self.total(partial(_sample, self._share, rare))[0]), True

    @property
    def sample(self) -> Design:
        """Rows from all over the data, with any that a rare or skewed column depends on."""
        return self._samples[0]

    @cached_property
    def typical(self) -> float:
        """A size of y, which is above zero."""
        return typical_size(self.sample.targets()[:, 0]) or 1e-100

    @property
    def has_rare_rows(self) -> bool:
        """Whether a sample could miss rows of high leverage."""
        return self._samples[1] or not self.starts_on_sample

    def sampled(self) -> Rows:
        """Return the sample as rows of its own, on which points mean the same."""
        problem, rows = Problem(self.sample, self.problem.centre), copy.copy(self)
        rows.design, rows.problem, rows.is_in_memory, rows._total = self.sample, problem, True, None
        rows.n_rows, rows.weight = _count(self.sample)
        return rows

    def _measure_columns(self) -> None:
        """Choose the shift, and find each shifted column's root mean square."""
        problem, p = self.problem, self.n_features
        if self.route == CHOLESKY and (p <= _NARROW or not self.starts_on_sample):
            problem.products()  # which are then the quickest way to the marginals
        means, self.deviations = problem.marginals.means[:p], problem.marginals.deviations
        if self.centre and (is_far := np.abs(means) > _FAR * self.deviations).any():
            shift = np.zeros(p)
            for at, width in self.total(_dense_parts)[0]:
                shift[at : at + width] = (means * is_far)[at : at + width]
            self.shift, means = shift if shift.any() else None, means - shift
        self.sizes = np.append(np.hypot(means, self.deviations), 1.0)

    def point_of(self, coef: Floats, intercept: float) -> Floats:
        """Return the point for coefficients and an intercept in the data's own terms."""
        return np.append(coef, intercept + (0 if self.shift is None else self.shift @ coef))

    def parameters(self, point: Floats) -> Floats:
        """Do the reverse, with the intercept last."""
        if self.shift is None:
            return point
        return np.append(point[:-1], point[-1] - math.fsum(self.shift * point[:-1]))

    def least_norm(self, point: Floats, is_free: Mask) -> Floats:
        """Return the `parameters` that least squares would choose among those that fit alike.

        Only the unpenalised coefficients, which `is_free` marks, and the intercept can change.
        """
        own = point * np.append(is_free, True)
        condense = measure_blocks if self.problem.absorbs else self.condense
        (data,) = self.total(partial(_with_predictions, condense, own, self.shift))
        solution = solve(Problem(data, self.problem.centre))
        parameters = self.parameters(point - own)
        parameters[:-1][is_free] = solution.full_coef(self.n_features)[0, is_free]
        parameters[-1] += solution.intercept[0]
        return parameters


def _for_many_passes(design: Design, route: str) -> Design:
    """Return the rows as one matrix, if that is small and they have few levels for each factor."""
    is_small = route != ELIMINATION and design.n_rows * design.n_features <= _COPIED_VALUES
    if (
        not (is_small and design.codes and design.rows is None)
        or design.n_features > _COPIED_WIDTH * design.row_values
    ):
        return design
    matrix = design.table().read(0, design.n_rows)
    return replace(design, parts=((0, matrix),), codes=(), first_resolution=design.resolution)


def typical_size(values: Floats) -> float:
    """Return a middle size of the values that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def _count(design: Design) -> tuple[int, float]:
    if design.weights is None:
        return design.n_rows, float(design.n_rows)
    return int(np.count_nonzero(weights := design.row_weights())), float(weights.sum())


def _trusted_products(design: Design) -> CrossProducts:
    return Problem(design, True).trusted_products()


def sample_rows(share: float, design: Design) -> Indices:
    """Return a counted row from each stretch, at a place that no period in the data can follow."""
    counted = None if design.weights is None else np.flatnonzero(design.row_weights())
    n = design.n_rows if counted is None else len(counted)
    steps = np.arange(count := min(math.ceil(share * n), n))
    rows = ((steps + steps * _GOLDEN % 1) * (n / count)).astype(np.intp)
    return rows if counted is None else counted[rows]


def _sample(share: float, rare: Floats | None, design: Design) -> tuple[list[Design]]:
    """Take a share of the rows, and with that share of their weight all where |rare| is over 1."""
    if share >= 1 and design.weights is None:
        return ([design],)
    rows = sample_rows(share, design)
    if rare is None:
        return ([gather(design, rows)],)
    is_rare = (np.abs(design.predict(rare[:-1], rare[-1])) > 1) & (design.row_weights() > 0)
    rows = np.append(rows[~is_rare[rows]], np.flatnonzero(is_rare))
    sample = gather(design, rows)
    return ([replace(sample, weights=sample.row_weights() * np.where(is_rare[rows], share, 1))],)


def _dense_parts(design: Design) -> tuple[list[tuple[int, int]]]:
    return ([(at, part.shape[1]) for at, part in design.parts],)


def gather(design: Design, rows: Indices) -> Design:
    """Return a copy of some rows."""
    return design.take(rows).gathered().by_rows()


def join(designs: list[Design]) -> Design:
    """Return the rows of several designs."""
    if len(designs) == 1:
        return designs[0]
    n_values = sum(int(design.n_rows * design.row_values) for design in designs)
    check_memory(3 * n_values, "The rows that the fit needs at once", "Use fewer rows or levels.")
    each = [design.consolidated() for design in designs]
    if any(design.sparse for design in each):
        from scipy.sparse import csr_array, vstack

        matrices = [
            one.sparse.matrix() if one.sparse else csr_array(one.parts[0][1]) for one in each
        ]
        joined = Design.of(read_sparse(vstack(matrices, format="csr")))
    else:
        joined = Design.of(np.vstack([design.parts[0][1] for design in each]))
    joined.y = np.concatenate([design.targets()[:, 0] for design in each])
    joined.weights = np.concatenate([design.row_weights() for design in each])
    joined.first_resolution = each[0].resolution
    return Problem(joined, True).coded


def shifted(design: Design, shift: Floats | None) -> Design:
    """Return the rows less a shift, copying the parts that it changes."""
    if shift is None:
        return design
    if any(shift[one.features].any() for one in design.codes) or (
        design.sparse and not design.parts
    ):
        design = replace(
            design, parts=((0, design.table().read(0, design.n_rows)),), sparse=None, codes=()
        )
    each = ((at, part, shift[at : at + part.shape[1]]) for at, part in design.parts)
    parts = tuple((at, np.asarray(part) - by if by.any() else part) for at, part, by in each)
    return replace(design, parts=parts, first_resolution=design.resolution)


def _with_predictions(
    condense: Callable[[Design], Any], point: Floats, shift: Floats | None, design: Design
) -> tuple[Any]:
    return (condense(replace(design, y=shifted(design, shift).predict(point[:-1], point[-1]))),)
