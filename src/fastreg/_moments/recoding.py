"""Cross-products under one encoding as those under another.

Adding a level, dropping a reference, pooling and imputing are all linear in the features, so
a stream can put off those decisions until it has seen every row.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.values import TEXT
from fastreg._moments.formula_recoding import formula_change
from fastreg._moments.products import CrossProducts
from fastreg._terms.column_encoding import MISSING, RARE, VALUE, ColumnEncoding, Key, level_key
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.powers import Basis, Steps
from fastreg._terms.terms import TermKey, Terms

type _Step = tuple[TermKey, TermKey, float]  # the first gains a multiple of the second


def recode(products: CrossProducts, old: Terms, new: Terms) -> CrossProducts:
    """Return the cross-products of the same rows under other terms. `old` must pool nothing."""
    if (
        old.encoding is not None
        and new.encoding is not None
        and not old.encoding.gives_same_features(new.encoding)
    ):
        change = reencoding(old, new)
        products = products if change is None else products.recombine(*change)
    if old.basis is None or new.basis is None:
        return products
    centre, scale = anchors(old, new.encoding, new.basis)
    powers, every = new.basis.powers, np.arange(products.n_features)
    rounded = centre - new.basis.centre
    lost = np.array([math.fsum(x) for x in zip(centre, -new.basis.centre, -rounded, strict=True)])
    steps = [powers.shift(offsets * scale) for offsets in (rounded, lost)]
    targets, sources, factors = map(np.concatenate, zip(*steps, strict=True))
    products = products.recombine(every, (targets, sources, factors), every)
    ratios = np.append(powers.products(new.basis.scale / scale), np.ones(products.n_targets + 1))
    scatter = products.scatter * ratios[: products.scatter.shape[2]] * ratios[:-1, None]
    return products._replace(mean=products.mean * ratios, scatter=scatter)


def anchors(old: Terms, encoding: Encoding | None, default: Basis) -> tuple[Floats, Floats]:
    """Return the old centre and scale of each feature of another encoding, where it had one."""
    assert old.basis is not None
    if old.encoding is None or encoding is None:
        return old.basis.centre, old.basis.scale
    at = np.array([old.encoding.positions.get(key, -1) for key in encoding.positions])
    return (
        np.where(at < 0, default.centre, old.basis.centre[at]),
        np.where(at < 0, default.scale, old.basis.scale[at]),
    )


def reencoding(old: Terms, new: Terms) -> tuple[Indices, Steps, Indices] | None:
    """Return the arguments of `CrossProducts.recombine` for a new encoding, if it changes any."""
    assert old.encoding is not None
    assert new.encoding is not None
    if isinstance(old.encoding, FormulaEncoding) and isinstance(new.encoding, FormulaEncoding):
        return formula_change(old.encoding, new.encoding, with_factors=True)
    if old.basis is None and (places := _places(old.encoding, new.encoding)) is not None:
        nothing = np.zeros(0, dtype=np.intp)
        return places, (nothing, nothing, np.zeros(0)), np.arange(len(places))
    before, after = old.keys(), new.keys()
    known, steps = list(before), []
    codes = {code.name: code for code in new.encoding.codes}
    for code in (code for code in old.encoding.codes if code.name in codes):
        for change in (_restore_reference, _pool, _average, _refill):
            added = list(change(known, code, codes[code.name], old))
            steps += added
            known = list(dict.fromkeys(known + [term for term, _, _ in added]))
    if before == after and not steps:
        return None
    rows = {term: i for i, term in enumerate(dict.fromkeys([*known, *after, ()]))}
    steps = [step for step in steps if step[1] in rows]
    sources = np.arange(len(rows) - 1)
    return (
        np.where(sources < len(before), sources, -1),
        (
            np.array([rows[term] for term, _, _ in steps], dtype=np.intp),
            np.array([rows[term] for _, term, _ in steps], dtype=np.intp),
            np.array([factor for _, _, factor in steps], dtype=np.float64),
        ),
        np.array([rows[term] for term in after], dtype=np.intp),
    )


def _places(old: Encoding, new: Encoding) -> Indices | None:
    """Return each new feature's old position or -1, if levels were only added, as batches do."""
    codes, places = {code.name: code for code in old.codes}, []
    for code in new.codes:
        was, first = codes[code.name], old.slices[code.name].start
        at = was.index.find(code.levels) if code.kind == TEXT else np.zeros(1, dtype=np.intp)
        if (
            was.kind != code.kind
            or was.drops_first
            or code.n_rare
            or was.n_missing
            or code.n_missing
        ):
            return None
        if np.count_nonzero(at >= 0) < was.n_features:
            return None
        places.append(np.where(at < 0, -1, first + at)[code.drops_first :])
    return np.concatenate(places) if places else None


def _swap(term: TermKey, leaving: Key, *entering: Key) -> TermKey:
    return tuple(sorted([key for key in term if key != leaving] + list(entering)))


def _restore_reference(
    keys: list[TermKey], old: ColumnEncoding, new: ColumnEncoding, terms: Terms
) -> Iterator[_Step]:
    """A reference level's indicator is one less the others."""
    if old.drops_first:
        reference = old.keys()[0]
        degree = 1 if terms.basis is None else terms.basis.powers.degree
        for term in [(), *keys]:
            levels = [key for key in term if key[0] == old.name]
            if levels:
                yield _swap(term, levels[0], reference), term, -1.0
            elif len(term) < degree:
                yield _swap(term, reference, reference), term, 1.0


def _pool(
    keys: list[TermKey], old: ColumnEncoding, new: ColumnEncoding, terms: Terms
) -> Iterator[_Step]:
    """Levels that are rare, or that `new` never saw, add up to its pooled indicator."""
    if new.n_rare:
        is_common = np.append(new.is_common, False)[new.index.find(old.levels)]
        rare = {level_key(old.name, level) for level in old.levels[~is_common].tolist()}
        for term in keys:
            for key in rare.intersection(term):
                yield _swap(term, key, (old.name, RARE)), term, 1.0


def _average(
    keys: list[TermKey], old: ColumnEncoding, new: ColumnEncoding, terms: Terms
) -> Iterator[_Step]:
    """Levels and gaps that `new` has no feature for add each feature's training mean to it."""
    if old.kind != TEXT:
        return
    unseen = {(old.name, MISSING)} if old.n_missing and not new.n_missing else set()
    if not new.n_rare:
        absent = old.levels[new.index.find(old.levels) < 0]
        unseen |= {level_key(old.name, level) for level in absent.tolist()}
    means = (
        list(zip(new.keys()[new.drops_first :], new.shares().tolist(), strict=True))
        if unseen
        else []
    )
    for term in keys:
        for key in unseen.intersection(term):
            for feature, share in means:
                yield _swap(term, key, feature), term, share


def _refill(
    keys: list[TermKey], old: ColumnEncoding, new: ColumnEncoding, terms: Terms
) -> Iterator[_Step]:
    """A new fill adds the change times the indicator; in a term, its power, as z was zero."""
    if old.kind == TEXT or not old.n_missing or old.fill is None or new.fill is None:
        return
    value, missing, change = (old.name, VALUE), (old.name, MISSING), new.fill - old.fill
    if terms.basis is not None and terms.encoding is not None:
        change *= terms.basis.scale[terms.encoding.positions[value]]
    for term in keys:
        if change and (power := Counter(term)[value]):
            yield term, _swap(_swap(term, missing), value, missing), change**power
