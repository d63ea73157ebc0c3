"""The cross-products of batches of rows, under terms that keep every level until the end."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._base.checks import check_jobs
from fastreg._base.types import Features, Indices, Target, Weights
from fastreg._data.frames import Frame
from fastreg._data.names import TargetNames, target_order
from fastreg._data.values import TEXT
from fastreg._moments.block_recoding import recode_any, spans_of
from fastreg._moments.blocks import BlockProducts, wants_blocks
from fastreg._moments.problem import Problem, Products
from fastreg._moments.recoding import anchors
from fastreg._moments.training import Recipe, Training, learn_terms, relearn_basis, with_basis
from fastreg._terms.batch import Batch, check_has_features, learn_encoding
from fastreg._terms.encoder import Encoder, check_encoder
from fastreg._terms.encoding import Encoding, References, absorbed_names
from fastreg._terms.formula.counting import recount_formula
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.syntax import Formula
from fastreg._terms.powers import Basis, Powers
from fastreg._terms.statistics import (
    ALL_ROWS,
    ROWS_SO_FAR,
    UNFINISHED,
    Statistics,
    TextCheck,
    check_ids,
    merge_statistics,
)
from fastreg._terms.terms import Targets, Terms


class State(NamedTuple):
    """What a stream holds once it has rows."""

    products: Products
    terms: Terms  # which pool no levels
    statistics: Statistics | None
    targets: Targets


class Stream:
    """The rows seen so far. It never changes: adding rows gives a new one."""

    def __init__(self, recipe: Recipe, state: State | None = None, n_dropped: int = 0) -> None:
        self.encoder, self.state, self.n_dropped = check_encoder(recipe.encoder), state, n_dropped
        self.recipe = recipe._replace(encoder=self.encoder, n_jobs=check_jobs(recipe.n_jobs))
        if recipe.formula is not None and recipe.polynomial is not None:
            raise ValueError(
                "A polynomial of a formula needs the rows in memory. For a stream, use poly(x, 2)."
            )

    @classmethod
    def resume(cls, recipe: Recipe, products: Products, terms: Terms, targets: Targets) -> Stream:
        """Take up the cross-products that a fit in memory left."""
        encoding = terms.encoding
        statistics = None if encoding is None else _recount(encoding, products)
        products = products if isinstance(products, BlockProducts) else products.widened()
        return cls(
            recipe,
            State(products, terms, statistics, targets),
            encoding.n_dropped if encoding else 0,
        )

    def terms_of(self, statistics: Statistics, named: bool) -> Terms:
        """Return the terms under which rows with those statistics are held, without a formula."""
        return Terms(len(statistics), self._every_level(statistics, named, None, "stream"))

    @property
    def _like(self) -> FormulaEncoding | None:
        """The encoding of a formula that was fitted in memory, whose choices then stand."""
        encoding = self.state.terms.encoding if self.state else None
        return (
            encoding if isinstance(encoding, FormulaEncoding) and not encoding.is_extended else None
        )

    def _learn(
        self, statistics: Statistics, like: Encoding, recipe: Recipe, check: TextCheck | None
    ) -> Encoding:
        """Return the encoding for some statistics of rows whose source gave the encoding `like`."""
        formula, references = getattr(like, "formula", None), recipe.references
        encoder = check_encoder(recipe.encoder or self.encoder)
        if self._like is not None and like is self._like:
            references = self._like.references
        return learn_encoding(
            statistics, encoder, references, like.named, check, recipe.absorbed, formula, self._like
        )

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        return self.state.products.n_rows if self.state else 0

    @property
    def n_level_values(self) -> int:
        """About how many numbers it holds, if those grow with the levels; else zero."""
        has_blocks = self.state is not None and isinstance(self.state.products, BlockProducts)
        return self.filled.products.n_values if has_blocks else 0

    @property
    def filled(self) -> State:
        """The state, which there must be."""
        if self.state is None:
            raise ValueError("There are no rows of positive weight to fit. Add some first.")
        return self.state

    def read(self, X: Features, y: Target | None, sample_weight: Weights) -> Batch:
        """Check a batch, which may be empty."""
        return Batch.read(
            X,
            y,
            sample_weight,
            self.encoder,
            self.recipe.n_jobs,
            self.recipe.absorbed,
            self.recipe.formula,
            may_be_empty=True,
        )

    def updated(self, X: Features, y: Target | None, sample_weight: Weights = None) -> Stream:
        """Return the stream with more rows."""
        return self + self.of(self.read(X, y, sample_weight))

    def of(self, batch: Batch) -> Stream:
        """Return the stream of one batch alone."""
        if not batch.source.n_rows or (batch.weights is not None and not batch.weights.any()):
            return Stream(self.recipe, None, batch.n_dropped)
        statistics, encoding, recipe = None, None, self.recipe
        if isinstance(batch.source, Frame):
            statistics = batch.statistics(self.encoder, recipe.n_jobs, recipe.absorbed, self._like)
            encoding = self._every_level(statistics, batch.source.named, batch.formula, "stream")
        design = batch.design(encoding, self.recipe.n_jobs)
        terms = learn_terms(design, encoding, self.recipe.polynomial)
        problem = Problem(terms.expand(design), True)
        is_large = terms.basis is None and wants_blocks(spans_of(encoding))
        products = problem.blocks() if is_large else problem.trusted_products()
        targets = Targets(batch.y.shape[1:], batch.target_names)
        return Stream(self.recipe, State(products, terms, statistics, targets), batch.n_dropped)

    def of_parts(self, batch: Batch, parts: Iterable[slice | Indices]) -> list[Stream]:
        """Return a stream for each of some parts of a batch."""
        try:
            return [self.of(batch.take(rows)) for rows in parts]
        except ValueError:
            self.of(batch)  # fails too, counting rows as the caller does
            raise

    def __add__(self, other: Stream) -> Stream:
        keeps_own = other.encoder.missing == "error" and (self.state or not other.state)
        merged = Stream(
            self.recipe if keeps_own else other.recipe,
            self.state or other.state,
            self.n_dropped + other.n_dropped,
        )
        if self.state and other.state:
            merged.state = merged._merged(
                self.state, other.matched(self.state.targets.names).filled
            )
        return merged

    def matched(self, names: TargetNames) -> Stream:
        """Return the stream with its targets in the order of `names`, if they have those names."""
        products, _, _, targets = state = self.filled
        if (order := target_order(targets.names, names)) is None:
            return self
        products = products.with_targets(order)
        return Stream(
            self.recipe,
            state._replace(products=products, targets=targets._replace(names=names)),
            self.n_dropped,
        )

    def under(self, terms: Terms) -> Products:
        """Return the cross-products that the rows have under some terms."""
        return recode_any([self.filled[:2]], terms)

    def has_features(self, recipe: Recipe) -> bool:
        """Whether there is anything to fit yet, other than reference levels."""
        _, (_, encoding, _), statistics, _ = self.filled
        if statistics is not None and encoding and encoding.n_features <= len(encoding.codes):
            with suppress(ValueError):  # which `training` then raises too
                return bool(self._learn(statistics, encoding, recipe, ROWS_SO_FAR).n_features)
        return True

    def with_samples_of(self, whole: Stream) -> Stream:
        """Return the stream with the ranges of a larger one, within which a spline is exact."""
        if not (own := self.filled.statistics) or not (all_rows := whole.filled.statistics):
            return self
        statistics = {
            name: stats._replace(sample=all_rows[name].sample) for name, stats in own.items()
        }
        return Stream(self.recipe, self.filled._replace(statistics=statistics), self.n_dropped)

    def training(self, recipe: Recipe, check: TextCheck | None = ALL_ROWS) -> Training:
        """Return the rows under the terms that a fit to them in memory would have."""
        state, encoding = self.filled, None
        if recipe.absorbed and not state.statistics:
            raise ValueError("The rows so far were arrays of numbers, so none can be absorbed.")
        if state.statistics and state.terms.encoding:
            encoder = check_encoder(recipe.encoder or self.encoder)
            for name, stats in state.statistics.items():
                if stats.n_missing and encoder.missing != "impute":
                    raise ValueError(
                        f"There are {stats.n_missing} missing value(s) in column {name!r}. Pass "
                        'encoder=fastreg.Encoder(missing="impute") to the model.'
                    )
            kinds = state.terms.encoding.kinds
            if others := [
                name
                for name in absorbed_names(recipe.absorbed, kinds)
                if kinds.get(name) != TEXT and not recipe.formula
            ]:
                raise ValueError(
                    f"The rows so far did not have {others[0]!r} as a factor, so it cannot be "
                    "absorbed. Make it categorical, and start again."
                )
            encoding = self._learn(state.statistics, state.terms.encoding, recipe, check)
            encoding = replace(encoding, n_dropped=self.n_dropped) if self.n_dropped else encoding
            check_has_features(encoding.n_features)
        terms = self._terms(encoding, state)
        if terms.basis is not None:
            terms = relearn_basis(Problem(self.under(terms), True), terms)
        return Training(Problem(self.under(terms), recipe.centre), terms, state.targets, self)

    def _every_level(
        self, statistics: Statistics, named: bool, formula: Formula | None, references: References
    ) -> Encoding:
        check_ids(statistics, 1, UNFINISHED if self.recipe.polynomial is None else ROWS_SO_FAR)
        encoder = Encoder(missing=self.encoder.missing)
        return learn_encoding(
            statistics, encoder, references, named, None, self.recipe.absorbed, formula, self._like
        )

    def _merged(self, a: State, b: State) -> State:
        if (before := a.products.n_targets) != (now := b.products.n_targets):
            raise ValueError(f"y had {before} column(s) before, not {now}.")
        statistics, encoding = None, None
        if a.statistics and b.statistics and a.terms.encoding:
            statistics = merge_statistics(a.statistics, b.statistics)
            formula, like = getattr(a.terms.encoding, "formula", None), self._like
            encoding = self._every_level(
                statistics, a.terms.encoding.named, formula, like.references if like else "stream"
            )
        elif a.statistics or b.statistics:
            raise TypeError("Some batches are frames and some are not. Use one kind for all.")
        elif a.terms.n_columns != b.terms.n_columns:
            raise ValueError(
                f"X has {b.terms.n_columns} features, but fastreg is expecting {a.terms.n_columns} "
                "features as input, as in the earlier rows."
            )
        terms = self._terms(encoding, a, b)
        products = recode_any([a[:2], b[:2]], terms)
        targets = Targets(a.targets.shape, a.targets.names or b.targets.names)
        return State(products, terms, statistics, targets)

    def _terms(self, encoding: Encoding | None, *states: State) -> Terms:
        """Return the terms, under an encoding, of the rows of some states together."""
        terms = Terms(states[0].terms.n_columns, encoding)
        if self.recipe.polynomial is None:
            return terms
        powers = Powers.of(*self.recipe.polynomial, n := terms.n_encoded, encoding)
        powers.check_size(None)
        unknown = Basis(powers, np.zeros(n), np.ones(n))
        centres, scales = np.swapaxes([anchors(s.terms, encoding, unknown) for s in states], 0, 1)
        weights = [state.products.weight for state in states]
        means = centres[0] + np.average(centres - centres[0], axis=0, weights=weights)
        sizes = np.maximum(0.5 / scales.min(axis=0), np.ptp(centres, axis=0) / 2)
        return with_basis(terms, powers, means, sizes)


def _recount(encoding: Encoding, products: Products) -> Statistics:
    """Return the statistics that an encoding was learnt from, given the products of its rows."""
    if isinstance(encoding, FormulaEncoding):
        columns = {code.name: code.statistics(products.n_rows) for code in encoding.inputs}
        return recount_formula(encoding, columns)
    means, statistics = products.marginals.means, {}
    for code in encoding.codes:
        gaps = (
            means[encoding.slices[code.name].stop - 1]
            if code.n_missing and code.kind != TEXT
            else 0
        )
        statistics[code.name] = code.statistics(products.n_rows, products.weight * (1 - gaps))
    return statistics
