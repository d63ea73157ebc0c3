"""Cross-products in blocks, under one encoding as those under another; see `recoding`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Array, Indices
from fastreg._data.values import TEXT
from fastreg._moments.blocks import BlockProducts, LevelSums, Span, wants_blocks
from fastreg._moments.formula_recoding import formula_change, new_slots
from fastreg._moments.level_sums import regroup
from fastreg._moments.pairs import Pairs
from fastreg._moments.problem import Products
from fastreg._moments.products import CrossProducts, merge
from fastreg._moments.recoding import recode, reencoding
from fastreg._runtime.backend import kernels
from fastreg._terms.column_encoding import AVERAGE, ColumnEncoding
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.powers import Steps
from fastreg._terms.terms import Terms


def spans_of(encoding: Encoding | None) -> list[Span]:
    """Return where an encoding's text columns are."""
    if encoding is None:
        return []
    text = (code for code in encoding.codes if code.kind == TEXT)
    return [Span(encoding.slices[code.name], code.is_absorbed) for code in text]


def recode_any(parts: Sequence[tuple[Products, Terms]], new: Terms) -> Products:
    """Return the cross-products of all the parts' rows under other terms, in a form that suits."""
    spans = [] if new.basis else spans_of(new.encoding)
    first, terms = parts[0]
    is_dense = all(isinstance(products, CrossProducts) for products, _ in parts)
    if not spans or (is_dense and not wants_blocks(spans)):
        if len(parts) == 1 and not (new.encoding or new.basis):
            return first  # any blocks are of indicators that the user built
        recoded = [recode(products.dense(), old, new) for products, old in parts]
        return merge(recoded) if len(recoded) > 1 else recoded[0]
    assert new.encoding is not None
    assert terms.encoding is not None
    if (
        len(parts) == 1
        and isinstance(first, BlockProducts)
        and terms.encoding.gives_same_features(new.encoding)
    ):
        factors = (one._replace(span=span) for one, span in zip(first.factors, spans, strict=True))
        return replace(first, factors=tuple(factors))
    aligned = [
        _aligned(products, old.encoding, new.encoding) for products, old in parts if old.encoding
    ]
    text = (code for code in new.encoding.codes if code.kind == TEXT)
    layout = [
        (span, code.shares() if any(places[f].max() > span.size for _, places in aligned) else None)
        for f, (code, span) in enumerate(zip(text, spans, strict=True))
    ]
    is_level = np.zeros(new.n_features, dtype=bool)
    for span in spans:
        is_level[span.features] = True
    numeric = merge([blocks.numeric for blocks, _ in aligned])
    blocks = BlockProducts(numeric, np.flatnonzero(~is_level), *regroup(aligned, layout))
    return blocks if wants_blocks(spans) else blocks.dense()


def _aligned(products: Products, old: Encoding, new: Encoding) -> tuple[BlockProducts, list[Array]]:
    """Return blocks with the new numeric features and factors, and each old slot's new one."""
    blocks = (
        products
        if isinstance(products, BlockProducts)
        else BlockProducts.of(products, spans_of(old))
    )
    names = [code.name for code in old.codes if code.kind == TEXT]
    if isinstance(old, FormulaEncoding) and isinstance(new, FormulaEncoding):
        blocks = _recombined(blocks, formula_change(old, new, with_factors=False))
        were = [term for term in old.terms if term.kind == TEXT]
        keys, terms = (
            [set(term.variables) for term in were],
            [term for term in new.terms if term.kind == TEXT],
        )
        order = [keys.index(set(term.variables)) for term in terms]
        return blocks.only(order), [
            new_slots(were[f], term) for f, term in zip(order, terms, strict=True)
        ]
    if gone := [f for f, name in enumerate(names) if new.kinds[name] != TEXT]:  # all gaps so far
        blocks, names = blocks.keeping(gone), [name for name in names if new.kinds[name] == TEXT]
    blocks, before = (
        _recode_numbers(blocks, old, new, names),
        {code.name: code for code in old.codes},
    )
    text = [code for code in new.codes if code.kind == TEXT]
    for code in text:
        if code.name not in names:
            blocks, names = _with_constant_factor(blocks), [*names, code.name]
    places = [_new_slots(before[code.name], code) for code in text]
    return blocks.only([names.index(code.name) for code in text]), places


def _new_slots(old: ColumnEncoding, new: ColumnEncoding) -> Array:
    """Return each old slot's new one: 0 for a reference, and the last for an unseen level."""
    at = new.index.find(old.levels)
    features = np.where(at < 0, new.new_feature, new.level_features[at])
    features = np.append(features, [new.gap_feature] * bool(old.n_missing))
    slots = np.where(features == AVERAGE, new.n_features, features).astype(np.int32) + 1
    return slots if old.drops_first or old.kind != TEXT else np.append(np.int32(0), slots)


def _with_constant_factor(blocks: BlockProducts) -> BlockProducts:
    """Add a factor of one slot, for a text column that these rows had no value of."""
    mean, new = DoubleDouble(*blocks.numeric.mean), len(blocks.factors)
    totals = np.hstack([mean[-1:].planes(), (mean[:-1] * mean[-1]).planes()])
    pairs = {
        (f, new): Pairs.one_per_row(np.zeros(factor.n_slots), factor.weights, 1)
        for f, factor in enumerate(blocks.factors)
    }
    factors = *blocks.factors, LevelSums(Span(slice(0, 0)), totals[:, None])
    return replace(blocks, factors=factors, pairs=blocks.pairs | pairs)


def _recode_numbers(
    blocks: BlockProducts, old: Encoding, new: Encoding, factors: list[str]
) -> BlockProducts:
    """Change the features that are not levels, in the products and in each level's sums."""
    before = tuple(code for code in old.codes if code.name not in factors)
    after = tuple(code for code in new.codes if code.kind != TEXT)
    change = reencoding(
        *(Terms(len(codes), replace(old, codes=codes)) for codes in (before, after))
    )
    return blocks if change is None else _recombined(blocks, change)


def _recombined(blocks: BlockProducts, change: tuple[Indices, Steps, Indices]) -> BlockProducts:
    (sources, steps, kept), q, changed = change, len(blocks.positions), []
    for factor in blocks.factors:
        columns = factor.sums.swapaxes(1, 2)
        rows = columns.take(np.append(sources + 1, 0), axis=1)  # the ones come last
        rows[:, :-1][:, sources < 0] = 0
        kernels.add_rows(rows, *steps)
        sums = np.concatenate([columns[:, :1], rows[:, kept], columns[:, 1 + q :]], axis=1)
        changed.append(factor._replace(sums=np.ascontiguousarray(sums.swapaxes(1, 2))))
    return replace(blocks, numeric=blocks.numeric.recombine(*change), factors=tuple(changed))
