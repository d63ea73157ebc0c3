"""The cross-products of batches of rows, under terms that keep every level until the end."""

from collections.abc import Iterable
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
from fastreg._terms.encoder import Encoder, check_encoder
from fastreg._terms.encoding import Encoding, absorbed_names
from fastreg._terms.powers import Basis, Powers
from fastreg._terms.reading import Batch, check_has_features, learn_encoding
from fastreg._terms.statistics import (
    ALL_ROWS,
    ROWS_SO_FAR,
    UNFINISHED,
    ColumnStatistics,
    Statistics,
    TextCheck,
    check_ids,
    declared_order,
    merge_statistics,
)
from fastreg._terms.terms import Targets, Terms


class _State(NamedTuple):
    products: Products
    terms: Terms  # which pool no levels
    statistics: Statistics | None
    targets: Targets


class Stream:
    """The rows seen so far. It never changes: adding rows gives a new one."""

    def __init__(self, recipe: Recipe, state: _State | None = None) -> None:
        self.encoder, self.state = check_encoder(recipe.encoder), state
        self.recipe = recipe._replace(encoder=self.encoder, n_jobs=check_jobs(recipe.n_jobs))

    @classmethod
    def resume(cls, recipe: Recipe, products: Products, terms: Terms, targets: Targets) -> "Stream":
        """Take up the cross-products that a fit in memory left."""
        statistics = None if terms.encoding is None else _recount(terms.encoding, products)
        return cls(
            recipe,
            _State(
                products if isinstance(products, BlockProducts) else products.widened(),
                terms,
                statistics,
                targets,
            ),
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
    def filled(self) -> _State:
        """The state, which there must be."""
        if self.state is None:
            raise ValueError("There are no rows of positive weight to fit. Add some first.")
        return self.state

    def read(self, X: Features, y: Target, sample_weight: Weights) -> Batch:
        """Check a batch, which may be empty."""
        return Batch.read(
            X,
            y,
            sample_weight,
            self.encoder,
            self.recipe.n_jobs,
            self.recipe.absorbed,
            may_be_empty=True,
        )

    def updated(self, X: Features, y: Target, sample_weight: Weights = None) -> "Stream":
        """Return the stream with more rows."""
        return self + self.of(self.read(X, y, sample_weight))

    def of(self, batch: Batch) -> "Stream":
        """Return the stream of one batch alone."""
        if not batch.source.n_rows or (batch.weights is not None and not batch.weights.any()):
            return Stream(self.recipe)
        statistics, encoding = None, None
        if isinstance(batch.source, Frame):
            statistics = batch.statistics(self.encoder, self.recipe.n_jobs, self.recipe.absorbed)
            encoding = self._every_level(statistics, batch.source.named)
        design = batch.design(encoding, self.recipe.n_jobs)
        terms = learn_terms(design, encoding, self.recipe.polynomial)
        problem = Problem(terms.expand(design), True)
        is_large = terms.basis is None and wants_blocks(spans_of(encoding))
        products = problem.blocks() if is_large else problem.trusted_products()
        targets = Targets(batch.y.shape[1:], batch.target_names)
        return Stream(self.recipe, _State(products, terms, statistics, targets))

    def of_parts(self, batch: Batch, parts: Iterable[slice | Indices]) -> list["Stream"]:
        """Return a stream for each of some parts of a batch."""
        try:
            return [self.of(batch.take(rows)) for rows in parts]
        except ValueError:
            self.of(batch)  # fails too, counting rows as the caller does
            raise

    def __add__(self, other: "Stream") -> "Stream":
        keeps_own = other.encoder.missing != "impute" and (self.state or not other.state)
        merged = Stream(self.recipe if keeps_own else other.recipe, self.state or other.state)
        if self.state and other.state:
            merged.state = merged._merged(
                self.state, other.matched(self.state.targets.names).filled
            )
        return merged

    def matched(self, names: TargetNames) -> "Stream":
        """Return the stream with its targets in the order of `names`, if they have those names."""
        products, _, _, targets = state = self.filled
        if (order := target_order(targets.names, names)) is None:
            return self
        products = products.with_targets(order)
        return Stream(
            self.recipe, state._replace(products=products, targets=targets._replace(names=names))
        )

    def under(self, terms: Terms) -> Products:
        """Return the cross-products that the rows have under some terms."""
        return recode_any([self.filled[:2]], terms)

    def has_features(self, recipe: Recipe) -> bool:
        """Whether there is anything to fit yet, other than reference levels."""
        statistics, encoder = self.filled.statistics, check_encoder(recipe.encoder or self.encoder)
        return not statistics or bool(
            Encoding.learn(statistics, encoder, recipe.references, True, recipe.absorbed).n_features
        )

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
            if others := [
                name
                for name in absorbed_names(recipe.absorbed, state.statistics)
                if state.terms.encoding.kinds.get(name) != TEXT
            ]:
                raise ValueError(
                    f"The rows so far did not have {others[0]!r} as a factor, so it cannot be "
                    "absorbed. Make it categorical, and start again."
                )
            named = state.terms.encoding.named
            encoding = learn_encoding(
                state.statistics, encoder, recipe.references, named, check, recipe.absorbed
            )
            check_has_features(encoding.n_features)
        terms = self._terms(encoding, state)
        if terms.basis is not None:
            terms = relearn_basis(Problem(self.under(terms), True), terms)
        return Training(Problem(self.under(terms), recipe.centre), terms, state.targets, self)

    def _every_level(self, statistics: Statistics, named: bool) -> Encoding:
        check_ids(statistics, 1, UNFINISHED if self.recipe.polynomial is None else ROWS_SO_FAR)
        return Encoding.learn(
            statistics, Encoder(missing=self.encoder.missing), "no", named, self.recipe.absorbed
        )

    def _merged(self, a: _State, b: _State) -> _State:
        if (before := a.products.n_targets) != (now := b.products.n_targets):
            raise ValueError(f"y had {before} column(s) before, not {now}.")
        statistics, encoding = None, None
        if a.statistics and b.statistics and a.terms.encoding:
            statistics = merge_statistics(a.statistics, b.statistics)
            encoding = self._every_level(statistics, a.terms.encoding.named)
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
        return _State(products, terms, statistics, targets)

    def _terms(self, encoding: Encoding | None, *states: _State) -> Terms:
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
    if any(code.n_rare for code in encoding.codes):
        raise ValueError(
            "fit has already pooled rare levels, so more rows cannot be added. Start a new "
            "model with partial_fit or fit_batches."
        )
    statistics = {}
    for code in encoding.codes:
        is_filled = code.n_missing and code.kind != TEXT
        gaps = products.marginals.means[encoding.slices[code.name].stop - 1] if is_filled else 0
        statistics[code.name] = ColumnStatistics(
            code.kind,
            products.n_rows - code.n_missing,
            code.n_missing,
            declared=True,
            weight=products.weight * (1 - gaps),
            mean=code.fill or 0.0,
            zoned=code.zoned,
            order=declared_order(code.levels),
            levels=code.levels,
            counts=code.counts,
            weights=code.weights,
        )
    return statistics
