"""Rows, their cross-products, or both: what every solver and scorer is given."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._data.indicators import find_indicators
from fastreg._moments.blocks import BlockProducts, Span
from fastreg._moments.columns import Columns
from fastreg._moments.level_sums import measure_blocks
from fastreg._moments.marginals import Marginals
from fastreg._moments.measuring import is_small, measure
from fastreg._moments.products import (
    CANCELLATION_LIMIT,
    CONDITION_LIMIT,
    CrossProducts,
    LeastSquares,
    factorise,
)
from fastreg._runtime.backend import kernels

# A sample predicts whether float64 will do. It takes one row in the first of these, or if that
# gives too few, in no less than the second.
_SAMPLE_SHARE, _LEAST_SHARE = 64, 12
_SAMPLED_WORK = 2**23  # rows times columns squared; less is not worth a prediction
_SAMPLE_MARGIN = 10  # a sample has a worse condition than the whole
_MANY_COLUMNS = 32  # so many columns of whole numbers are seldom well conditioned

type Products = CrossProducts | BlockProducts
type Measure = Callable[[bool], CrossProducts]  # given whether they must be precise


class Problem:
    """Data to fit or to score on. It alone decides when cross-products are measured, and how."""

    rows: Design | None = None
    known: CrossProducts | None = None  # the most precise that have been measured
    known_blocks: BlockProducts | None = None
    has_products = True  # whether they take no further pass over the rows
    is_small = False  # whether precise ones cost no more than others
    is_tiny = False  # small, unweighted and not wide
    _marginals: Marginals | None = None
    _columns: Columns | None = None
    _coded: Design | None = None
    _least_squares: LeastSquares | None = None

    def __init__(
        self, data: Design | Products, centre: bool, measure: Measure | None = None
    ) -> None:
        """`centre` is whether fits have an intercept. `measure` stands in for reading the rows."""
        self.centre, self.n_features, self.n_targets = centre, data.n_features, data.n_targets
        self._measure = measure
        if isinstance(data, Design):
            self.rows, self.has_products, self.is_small = data, measure is not None, is_small(data)
            self.is_tiny = self.is_small and data.weights is None and data.n_rows >= data.n_features
        elif isinstance(data, BlockProducts):
            self.known_blocks = data
        else:
            self.known = data

    @property
    def design(self) -> Design:
        """The rows, for a route that the plan chose because there are some."""
        assert self.rows is not None
        return self.rows

    @property
    def coded(self) -> Design:
        """The rows, with any indicators that their owner built turned back into codes."""
        if self._coded is None:
            self._coded = self.design if self.is_small else find_indicators(self.design)
        return self._coded

    @property
    def spans(self) -> list[Span]:
        """The factors that `blocks` would have."""
        if self.known_blocks is not None:
            return self.known_blocks.spans
        if self.rows is None or self.rows.expansion is not None or self.rows.unseen:
            return []
        return [Span(codes.features, codes.is_absorbed) for codes in self.coded.factors]

    @property
    def absorbs(self) -> bool:
        """Whether some factors are effects, which take no penalty."""
        if self.rows is not None:
            return any(codes.is_absorbed for codes in self.rows.codes)
        return any(span.is_absorbed for span in self.spans)

    def blocks(self) -> BlockProducts:
        """Return the cross-products in blocks."""
        if self.known_blocks is None:
            self.known_blocks = measure_blocks(self.coded)
        return self.known_blocks

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        if self.known_blocks is not None:
            return self.known_blocks.n_rows
        if self.has_products or self.rows is None:
            return self.products().n_rows
        weighted = self.rows.weights is not None
        return int(np.count_nonzero(self.rows.row_weights())) if weighted else self.rows.n_rows

    @property
    def is_precise(self) -> bool:
        """Whether precise cross-products cost no more than others."""
        if self.known_blocks is not None:
            return True
        return self.products().precise if self.has_products else self.is_small

    def products(self, *, precise: bool = False) -> CrossProducts:
        """Return the cross-products in float64 or better, or as precise as they can be had."""
        known = self.known
        if known is None or (precise and not known.precise):
            if self._measure is not None:
                known = self._measure(precise)
            elif self.known_blocks is not None:
                known = self.known_blocks.dense()
            elif self.rows is not None:
                known = measure(self.coded, precise=precise or self.is_small)
            self.known, self.has_products = known, True
            self._least_squares = None
        assert known is not None
        return known

    def least_squares(self, *, trusted: bool = False) -> LeastSquares:
        """Return the unpenalised fit to the cross-products so far, or to `trusted_products`."""
        if trusted:
            self._measure_until_trusted()
        if self._least_squares is None:
            self._least_squares = LeastSquares.of(self.products().about(centre=self.centre))
        return self._least_squares

    @cached_property
    def condition(self) -> float:
        """The condition number of the features' correlations, as far as float64 can tell it."""
        return factorise(self.products().about(centre=self.centre).narrowed()).condition()

    def looks_coarse(self, ridge: float = 0.0) -> bool:
        """Whether the factors or a sample of rows show that a float64 pass would be wasted."""
        rows, p = self.rows, self.n_features
        if self.has_products or not rows:
            return False
        if rows.codes and self.centre:
            # Indicators that sum to one leave an eigenvalue of `ridge`, beside their rows.
            sizes = [one.n_features for one in rows.factors if one.lookup[1:].min(initial=0) >= 0]
            return any(CONDITION_LIMIT * ridge * size < rows.n_rows for size in sizes if size > 1)
        if rows.n_rows * p * p < _SAMPLED_WORK or self.coded.is_sparse:
            return False
        count = min(max(rows.n_rows // _SAMPLE_SHARE, 4 * p + 128), 8 * p + 256)
        # Beside few rows a ridge is strong, and float64 may do after all.
        step, least = rows.n_rows // count, _LEAST_SHARE if ridge else 1
        if least <= step < _SAMPLE_SHARE and _has_many_integers(rows):
            return True
        if step < _LEAST_SHARE:
            return False
        sample = measure(rows.take(np.arange(count) * step), precise=False, whole=rows)
        if sample.n_rows <= 2 * p:
            return False
        fit = LeastSquares.of(sample.about(centre=self.centre), ridge / step)
        return fit.is_coarse(_SAMPLE_MARGIN)

    def trusted_products(self) -> CrossProducts:
        """Return cross-products that are good enough for any fit, also after merging with others.

        Where least squares is well conditioned, the rounding errors are small beside the scatter
        in every direction, and so beside any scatter that includes it.
        """
        self._measure_until_trusted()
        return self.products().widened()

    def _measure_until_trusted(self) -> None:
        is_flat = not self.has_products and self.design.n_rows <= 2 * self.n_features
        if not self.products(precise=is_flat or self.looks_coarse()).precise:
            self.products(precise=self.least_squares().is_coarse())

    @property
    def marginals(self) -> Marginals:
        """Each column's mean and spread."""
        if self._marginals is None:
            if self.known_blocks is not None:
                self._marginals = self.known_blocks.marginals
            elif self.has_products:
                self._marginals = self.products().marginals
            elif self.design.rows is None and self.design.expansion is None:
                self._marginals = Marginals.measure(self.design)
            else:
                self._marginals = self.columns.marginals
        return self._marginals

    @property
    def target_variances(self) -> Floats:
        """The variance of each target, without reading the features."""
        if self.has_products or self._marginals is not None:
            return self.marginals.target_variances
        y, weights = self.design.targets(), self.design.row_weights()
        y = y - y[weights.argmax()]
        return np.asarray(np.average((y - np.average(y, 0, weights)) ** 2, 0, weights))

    @property
    def columns(self) -> Columns:
        """The rows as one matrix of centred, weighted columns."""
        if self._columns is None:
            design = self.design.consolidated()
            self._marginals = self._marginals or Marginals.measure(design)
            self._columns = Columns(design, self._marginals, centre=self.centre)
        return self._columns

    def changed(
        self,
        on_rows: Callable[[Design], Design],
        on_products: Callable[[CrossProducts], CrossProducts],
    ) -> Problem:
        """Return the problem after a change: to the cross-products, if there are any."""
        if not self.has_products:
            is_joined = self._columns is not None and self.design.expansion is None
            return Problem(on_rows(self.columns.design if is_joined else self.design), self.centre)
        return Problem(
            on_products(self.products()),
            self.centre,
            lambda precise: on_products(self.products(precise=precise)),
        )

    def for_target(self, k: int) -> Problem:
        """Return the problem of one of the targets."""
        if self.n_targets == 1:
            return self
        if self.known_blocks is not None and self.known is None:
            problem = Problem(self.rows.for_target(k) if self.rows else self.blocks(), self.centre)
            problem.known_blocks, problem.n_targets = self.known_blocks.for_target(k), 1
            return problem
        problem = self.changed(
            lambda rows: rows.for_target(k), lambda products: products.for_target(k)
        )
        if self._marginals is not None and not self.has_products:
            problem._marginals = self._marginals.for_target(k)
        return problem

    def select(self, features: Indices) -> Problem:
        """Return the problem of some of the features."""
        if self.has_products and np.array_equal(features, np.arange(self.n_features)):
            return self
        return self.changed(
            lambda rows: rows.select(features), lambda products: products.select(features)
        )

    def mean_squared_errors(
        self, coef: Floats, intercept: Floats, columns: Indices | None = None
    ) -> Floats:
        """Return the error of each fit, whose coefficients cover `columns` or all the features.

        With k targets, fit i is of target i mod k.
        """
        k, p = self.n_targets, self.n_features
        if not self.has_products:
            rows = self.design
            if columns is not None and len(columns) and rows.is_in_one_matrix:
                rows, columns = rows.select(columns), None
            fitted = rows.predict(on_all_features(coef, columns, p), intercept, (len(coef),))
            residuals = fitted.reshape(len(fitted), -1, k) - rows.targets()[:, None]
            weights = rows.row_weights()
            return np.einsum("i,iak,iak->ak", weights / weights.sum(), residuals, residuals).ravel()  # type: ignore[no-any-return]
        coef = on_all_features(coef, columns, p)
        if self.known is None and (blocks := self.known_blocks) is not None:
            each = (Problem(blocks.without_levels(row, i % k), True) for i, row in enumerate(coef))
            fits = zip(each, coef[:, None, blocks.positions], intercept[:, None], strict=True)
            return np.concatenate([problem.mean_squared_errors(*fit) for problem, *fit in fits])
        products = self.products()
        means, spreads = products.means, products.spreads
        misses = means[p:] - (np.einsum("kj,j->k", coef, means[:p]) + intercept).reshape(-1, k)
        offsets = products.weight * misses.ravel() ** 2
        squares = _sums_of_squares(products.scatter[:1], coef, k) + offsets
        terms = spreads[p:] + np.einsum("kj,kj,j->k", coef, coef, spreads[:p]).reshape(-1, k)
        if not (terms.ravel() <= CANCELLATION_LIMIT * squares).all():
            squares = _sums_of_squares(self.products(precise=True).scatter, coef, k) + offsets
        return squares / products.weight  # type: ignore[no-any-return]


def _has_many_integers(rows: Design) -> bool:
    """Whether many columns look like whole numbers, whose precise products cost little more."""
    if rows.n_features < _MANY_COLUMNS or rows.weights is not None or rows.expansion is not None:
        return False
    first = rows.table().read(0, 1)
    return bool(np.count_nonzero(first != first.round()) < rows.n_features / 16)


def on_all_features(coef: Floats, columns: Indices | None, n_features: int) -> Floats:
    """Return rows of coefficients that cover some `columns`, or all, with a zero for the rest."""
    if columns is None:
        return coef
    full = np.zeros((len(coef), n_features))
    full[:, columns] = coef
    return full


def _sums_of_squares(scatter: Floats, coef: Floats, n_targets: int) -> Floats:
    p, squares = coef.shape[1], np.empty(len(coef))
    for t in range(n_targets):
        fits = np.ascontiguousarray(coef[t::n_targets])
        squares[t::n_targets] = kernels.Gram(scatter, p, p + t).sums_of_squares(fits)
    return squares
