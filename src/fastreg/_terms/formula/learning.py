"""Learning a formula's levels, contrasts, knots and fills from statistics that merge."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastreg._base.checks import suggestion
from fastreg._base.exceptions import warn
from fastreg._base.types import Floats, Indices
from fastreg._data.computed import Assembler
from fastreg._data.levels import LevelIndex, combine_codes, level_array
from fastreg._data.values import TEXT
from fastreg._terms.column_encoding import MISSING, ColumnEncoding
from fastreg._terms.encoder import Encoder
from fastreg._terms.encoding import References
from fastreg._terms.formula.bases import learn_basis, stream_basis
from fastreg._terms.formula.counting import levels_key
from fastreg._terms.formula.encoding import FormulaEncoding, column_suffixes
from fastreg._terms.formula.evaluation import Matches, assemble
from fastreg._terms.formula.syntax import (
    COLUMN,
    MISSING_ROWS,
    Expression,
    Formula,
    Product,
    Variable,
)
from fastreg._terms.formula.term import Term
from fastreg._terms.statistics import ColumnStatistics, Statistics

MOST_FEATURES = 10_000_000
_MOST_COLUMNS = 10_000  # numeric ones in one term


def learn_formula(
    formula: Formula,
    statistics: Statistics,
    encoder: Encoder,
    references: References,
    *,
    is_strict: bool,
    like: FormulaEncoding | None = None,
) -> FormulaEncoding:
    """Return the encoding that the statistics call for.

    A model that goes on with more rows keeps the bases, fills and references of the encoding that
    it is `like`. Only a strict one refuses what a part of the rows may lack, such as a reference.
    """
    is_stream, imputes = references == "stream" and like is None, encoder.missing == "impute"
    inputs = {
        name: _learn_input(name, statistics[name], encoder, like) for name in formula.columns()
    }
    factors, bases, suffixes = {}, dict(like.bases) if like else {}, {}
    for variable in formula.variables():
        stats = statistics.get(levels_key(variable, statistics))
        if stats is not None and stats.kind == TEXT:
            stats = _reference_first(variable, stats, is_strict, like)
            factors[variable.name] = ColumnEncoding.learn(
                variable.argument.column or variable.name, stats, encoder
            )
        elif stats is not None and stats.sample is not None and like is None:
            learnt = (
                stream_basis(variable, stats.sample)
                if is_stream
                else learn_basis(variable, stats.sample, is_strict=is_strict)
            )
            bases[variable.name] = learnt
    if is_strict:
        _check_compared(formula, statistics)
    numeric = [one for one in formula.variables() if one.name not in factors]
    imputed = dict.fromkeys(
        name for one in numeric for name in one.argument.columns() if inputs[name].kind != TEXT
    )
    indicators = [
        (Variable(f"{name}={MISSING}", Expression(COLUMN, (name,)), MISSING_ROWS),)
        for name in imputed
        if imputes and (is_stream or inputs[name].n_missing)
    ]
    for one in numeric + [term[0] for term in indicators]:
        suffixes[one.name] = column_suffixes(one, bases.get(one.name), is_stream, imputes)
    has_constant = (
        bool(formula.absorbed)
        or references == "all"
        or (references == "no" and formula.has_intercept)
    )
    earlier, terms = [()] * has_constant + list(formula.absorbed), []
    for product in *formula.terms, *indicators, *formula.absorbed:
        own = {one.name: factors[one.name] for one in product if one.name in factors}
        is_absorbed = product in formula.absorbed
        margins = (
            frozenset()
            if is_absorbed or references == "stream"
            else _margins(product, earlier, formula.absorbed, factors, references)
        )
        columns = {one.name: suffixes[one.name] for one in product if one.name not in factors}
        terms.append(
            Term(product, own, columns, *_count_cells(own, statistics), margins, is_absorbed)
        )
        earlier.append(product)
    check_size(terms)
    zones = (
        like.zones if like else {name: zone for name in inputs if (zone := statistics[name].zone)}
    )
    encoding = FormulaEncoding(
        tuple(terms),  # type: ignore[arg-type]
        True,
        encoder.unseen == "ignore",
        encoder.missing == "drop",
        formula=formula,
        columns=tuple(inputs.values()),
        zones=zones,
        bases=bases,
        references=references,
        is_extended=is_stream,
    )
    encoding.check_types()
    return encoding


def check_size(terms: Sequence[Term]) -> None:
    """Refuse terms that have too many features."""
    for term in terms:
        if term.width > _MOST_COLUMNS or math.prod(term.sizes) >= 2**62:
            raise ValueError(
                f"The term {term.name} has over {_MOST_COLUMNS:,} numeric columns or 2^62 cells."
            )
    if (count := sum(term.n_features for term in terms if not term.is_absorbed)) > MOST_FEATURES:
        raise ValueError(f"The formula has {count:,} features; the limit is {MOST_FEATURES:,}.")


def _learn_input(
    name: str, stats: ColumnStatistics, encoder: Encoder, like: FormulaEncoding | None
) -> ColumnEncoding:
    fill = stats.mean if encoder.missing == "impute" else None
    if like is not None and fill is not None:
        fill = next((one.fill for one in like.columns if one.name == name and one.fills), fill)
    return ColumnEncoding(name, stats.kind, n_missing=stats.n_missing, fill=fill, zoned=stats.zoned)


def _reference_first(
    variable: Variable, stats: ColumnStatistics, is_strict: bool, like: FormulaEncoding | None
) -> ColumnStatistics:
    reference = variable.option("reference")
    if like is not None and variable.name in like.factors:
        reference = like.factors[variable.name].entry_levels()[0]
    if reference is None:
        return stats
    places = LevelIndex(stats.levels).places
    at = places.get(reference, places.get(str(reference)))
    if at is None and is_strict and like is None:
        raise ValueError(
            f"{variable.name} has the reference {reference!r}, but no row has that level."
            + suggestion(reference, list(map(str, places)))
        )
    return (
        stats
        if at is None
        else stats.arranged(np.append(at, np.delete(np.arange(len(places)), at)))
    )


def _check_compared(formula: Formula, statistics: Statistics) -> None:
    """Refuse a comparison with a level that no row has, which is most likely misspelt."""
    emit, kinds = Assembler(), {name: stats.kind for name, stats in statistics.items()}
    for variable in formula.variables():
        if variable.argument.column is None:
            assemble(emit, variable.argument, kinds)
    for key in emit.program([]).inputs:
        if isinstance(key, Matches) and key.level not in (
            levels := statistics[key.column].levels.tolist()
        ):
            raise ValueError(
                f"The formula compares {key.column!r} with {key.level!r}, which no row has."
                + suggestion(key.level, list(map(str, levels)))
            )
    for one in formula.variables():
        counted = statistics.get(one.name)
        if one.argument.is_logical and counted is not None and len(counted.levels) == 1:
            warn(f"{one.name} is {counted.levels[0]} in every row, so it explains nothing.")


def _margins(
    product: Product,
    earlier: Sequence[Product],
    absorbed: Sequence[Product],
    factors: Mapping[str, ColumnEncoding],
    references: References,
) -> frozenset[int]:
    """Return the sets of a term's factors that an earlier term with the same numbers includes.

    A penalised fit would depend on a reference, so it has one only where the formula names it, or
    where the factor is logical.
    """
    own = [one for one in product if one.name in factors]
    if not own:
        return frozenset()
    numbers, spanned = {one.name for one in product if one.name not in factors}, set[int]()
    columns = {name for one in product if one.name in numbers for name in one.argument.columns()}
    for other in earlier:
        # Effects span every function of their own columns.
        whole = (one for one in other if other in absorbed and not factors[one.name].n_rare)
        is_explained = bool(columns) and columns <= {one.label for one in whole}
        if {one.name for one in other if one.name not in factors} == numbers or is_explained:
            theirs = {one.identity for one in other if one.name in factors}
            shared = sum(1 << k for k, one in enumerate(own) if one.identity in theirs)
            spanned.update(bits for bits in range(shared + 1) if bits & ~shared == 0)
    lacking = sum(
        1 << k
        for k, one in enumerate(own)
        if references == "no"
        and one.option("reference") is None
        and {*map(type, factors[one.name].levels[:2])} != {bool}
    )
    # A factor that lacks a reference counts as off it at every level.
    return frozenset(bits for bits in spanned if bits | lacking in spanned)


def _count_cells(
    factors: dict[str, ColumnEncoding], statistics: Statistics
) -> tuple[Indices, Indices, Floats]:
    """Return the cells of some factors that have rows, and their counts and weights."""
    if len(factors) < 2:
        factor: Any = next(iter(factors.values()), None)
        counts = np.array(factor.rows()) if factor else np.ones(1, dtype=np.intp)
        return np.arange(len(counts)), counts, factor.shares() if factor else np.ones(1)
    stats, entries = statistics[":".join(sorted(factors))], {}
    for name, levels in zip(sorted(factors), zip(*stats.levels.tolist(), strict=True), strict=True):
        factor = factors[name]
        at = factor.index.find(level_array(list(levels)))
        entries[name] = np.where(at < 0, factor.gap_feature, factor.level_features[at])
    cells, places = combine_codes(
        [entries[name] for name in factors], [one.n_features for one in factors.values()]
    )
    counts, weights = (
        np.bincount(places, amounts) for amounts in (stats.counts, stats.level_weights()[:-1])
    )
    return cells, counts.astype(np.intp), weights.astype(np.float64)
