"""Moments under one encoding as moments under another.

Adding a level, dropping a reference, pooling and imputing are all linear in the features, so
a stream can put off those decisions until it has seen every row.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.design import Design
from fastreg._data.frames import default_names
from fastreg._data.values import TEXT
from fastreg._moments.measuring import measure
from fastreg._moments.products import CrossProducts
from fastreg._terms.encoding import MISSING, RARE, VALUE, ColumnEncoding, Encoding, Key, level_key
from fastreg._terms.powers import Basis, Powers

Shape: TypeAlias = tuple[int, bool]  # a polynomial's degree, and whether it lacks powers
_Term: TypeAlias = tuple[Key, ...]  # sorted
_Step: TypeAlias = tuple[_Term, _Term, float]  # the first gains a multiple of the second
_OFF_ROUND = 1.0123  # keeps a deviation of exactly 1 away from where rounding picks the scale


class Layout(NamedTuple):
    """What a model's features are: encoded columns, or polynomial terms of those."""

    encoding: Encoding | None = None
    basis: Basis | None = None

    def expand(self, design: Design) -> Design:
        """Return the features of an encoded design."""
        return design if self.basis is None else self.basis.expand(design)

    def labels(self, n_columns: int) -> list[str]:
        """Return each feature's name."""
        labels = self.encoding.labels if self.encoding else default_names(n_columns)
        return self.basis.powers.labels(labels) if self.basis else labels

    def sources(self, n_columns: int) -> list[tuple[int, ...]]:
        """Return the input columns that each feature is made of."""
        owners = list(range(n_columns))
        if self.encoding is not None:
            places = dict(zip(self.encoding.kinds, owners, strict=True))
            owners = [places[name] for name, _ in self.encoding.positions]
        if self.basis is None:
            return [(owner,) for owner in owners]
        return [tuple(sorted({owners[j] for j in term})) for term in self.basis.powers.terms()]

    def terms(self) -> list[_Term]:
        """Return the features of an encoding, in a form that other layouts share."""
        assert self.encoding is not None
        keys = list(self.encoding.positions)
        if self.basis is None:
            return [(key,) for key in keys]
        return [tuple(sorted(keys[j] for j in term)) for term in self.basis.powers.terms()]


def recode(sums: CrossProducts, old: Layout, new: Layout) -> CrossProducts:
    """Return the moments that the same rows have under another layout. `old` must pool nothing."""
    if old.encoding is not None and new.encoding is not None and old.encoding != new.encoding:
        sums = _reencode(sums, old, new)
    if old.basis is None or new.basis is None:
        return sums
    centre, scale = anchors(old, new.encoding, new.basis)
    powers, every = new.basis.powers, np.arange(sums.n_features)
    rounded = centre - new.basis.centre
    lost = np.array([math.fsum(x) for x in zip(centre, -new.basis.centre, -rounded, strict=True)])
    steps = [powers.shift(offsets * scale) for offsets in (rounded, lost)]
    targets, sources, factors = map(np.concatenate, zip(*steps, strict=True))
    sums = sums.recombine(every, (targets, sources, factors), every)
    ratios = np.append(powers.products(new.basis.scale / scale), np.ones(sums.n_targets + 1))
    scatter = sums.scatter * ratios[:-1] * ratios[:-1, None]
    return sums._replace(mean=sums.mean * ratios, scatter=scatter)


def anchors(old: Layout, encoding: Encoding | None, default: Basis) -> tuple[Floats, Floats]:
    """Return the old centre and scale of each feature of another encoding, where it had one."""
    assert old.basis is not None
    if old.encoding is None or encoding is None:
        return old.basis.centre, old.basis.scale
    at = np.array([old.encoding.positions.get(key, -1) for key in encoding.positions])
    return (
        np.where(at < 0, default.centre, old.basis.centre[at]),
        np.where(at < 0, default.scale, old.basis.scale[at]),
    )


def _reencode(sums: CrossProducts, old: Layout, new: Layout) -> CrossProducts:
    assert old.encoding is not None
    assert new.encoding is not None
    before, after = old.terms(), new.terms()
    known, steps = list(before), []
    codes = {code.name: code for code in new.encoding.codes}
    for code in old.encoding.codes:
        for change in (_restore_reference, _pool, _average, _refill):
            added = list(change(known, code, codes[code.name], old))
            steps += added
            known = list(dict.fromkeys(known + [term for term, _, _ in added]))
    if before == after and not steps:
        return sums
    rows = {term: i for i, term in enumerate(dict.fromkeys([*known, *after, ()]))}
    steps = [step for step in steps if step[1] in rows]
    sources = np.arange(len(rows) - 1)
    return sums.recombine(
        np.where(sources < len(before), sources, -1),
        (
            np.array([rows[term] for term, _, _ in steps], dtype=np.intp),
            np.array([rows[term] for _, term, _ in steps], dtype=np.intp),
            np.array([factor for _, _, factor in steps], dtype=np.float64),
        ),
        np.array([rows[term] for term in after], dtype=np.intp),
    )


def _swap(term: _Term, leaving: Key, *entering: Key) -> _Term:
    return tuple(sorted([key for key in term if key != leaving] + list(entering)))


def _restore_reference(
    terms: list[_Term], old: ColumnEncoding, new: ColumnEncoding, layout: Layout
) -> Iterator[_Step]:
    """A reference level's indicator is one less the others."""
    if old.drops_first:
        reference = old.entries()[0][0]
        degree = 1 if layout.basis is None else layout.basis.powers.degree
        for term in [(), *terms]:
            levels = [key for key in term if key[0] == old.name]
            if levels:
                yield _swap(term, levels[0], reference), term, -1.0
            elif len(term) < degree:
                yield _swap(term, reference, reference), term, 1.0


def _pool(
    terms: list[_Term], old: ColumnEncoding, new: ColumnEncoding, layout: Layout
) -> Iterator[_Step]:
    """Levels that are rare, or that `new` never saw, add up to its pooled indicator."""
    counts = dict(zip(new.levels, new.counts, strict=True))
    if any(count < new.min_count for count in new.counts):
        rare = {level_key(old.name, x) for x in old.levels if counts.get(x, 0) < new.min_count}
        for term in terms:
            for key in rare.intersection(term):
                yield _swap(term, key, (old.name, RARE)), term, 1.0


def _average(
    terms: list[_Term], old: ColumnEncoding, new: ColumnEncoding, layout: Layout
) -> Iterator[_Step]:
    """Levels and gaps that `new` has no feature for add each feature's training mean to it."""
    if old.kind != TEXT:
        return
    unseen = {(old.name, MISSING)} if old.n_missing and not new.n_missing else set()
    if all(count >= new.min_count for count in new.counts):
        unseen |= {level_key(old.name, level) for level in set(old.levels) - set(new.levels)}
    means = list(zip(new.features(), new.shares().tolist(), strict=True)) if unseen else []
    for term in terms:
        for key in unseen.intersection(term):
            for (feature, _, _), share in means:
                yield _swap(term, key, feature), term, share


def _refill(
    terms: list[_Term], old: ColumnEncoding, new: ColumnEncoding, layout: Layout
) -> Iterator[_Step]:
    """A new fill adds the change times the indicator; in a term, its power, as z was zero."""
    if old.kind == TEXT or not old.n_missing or old.fill is None or new.fill is None:
        return
    value, missing, change = (old.name, VALUE), (old.name, MISSING), new.fill - old.fill
    if layout.basis is not None and layout.encoding is not None:
        change *= layout.basis.scale[layout.encoding.positions[value]]
    for term in terms:
        if change and (power := Counter(term)[value]):
            yield term, _swap(_swap(term, missing), value, missing), change**power


def make_basis(powers: Powers, encoding: Encoding | None, means: Floats, sizes: Floats) -> Basis:
    """Return the basis that centres numeric features and scales `sizes` to about one."""
    centre, numeric = means.copy(), numeric_features(encoding, len(means))
    if encoding is not None:
        for code in encoding.codes:
            if code.kind != TEXT and code.fill is not None:  # equal but for rounding
                centre[encoding.positions[code.name, VALUE]] = code.fill
    scale = np.ldexp(1.0, -np.frexp(sizes * _OFF_ROUND)[1])  # a power of two, and so exact
    return Basis(powers, centre * numeric, np.where(numeric, scale, 1))


def numeric_features(encoding: Encoding | None, n: int) -> Array:
    """Return which of an encoding's `n` features are values rather than indicators."""
    if encoding is None:
        return np.ones(n, dtype=bool)
    return np.array([tag == VALUE for _, tag in encoding.positions])


def learn_layout(design: Design, encoding: Encoding | None, shape: Shape | None) -> Layout:
    """Return the layout for some encoded rows: polynomial, if there is a `shape`."""
    if shape is None:
        return Layout(encoding)
    powers = Powers.of(*shape, design.n_features, encoding)
    powers.check_size(design.n_rows)
    return Layout(encoding, _basis_for(powers, encoding, *describe_features(design)))


def _basis_for(
    powers: Powers, encoding: Encoding | None, means: Floats, deviations: Floats
) -> Basis:
    return make_basis(powers, encoding, means, np.where(deviations > 0, deviations, np.abs(means)))


def relearn_basis(data: Design | CrossProducts, layout: Layout) -> Layout:
    """Return the layout that `learn_layout` gives for rows that are held under another basis."""
    if layout.basis is None:
        return layout
    powers, centre, scale = layout.basis
    if isinstance(data, Design):
        data = Basis(powers._replace(degree=1), centre, scale).expand(data)
    means, deviations = (values[: len(scale)] / scale for values in describe_features(data))
    return layout._replace(basis=_basis_for(powers, layout.encoding, centre + means, deviations))


def describe_features(data: Design | CrossProducts) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each feature."""
    sums = data if isinstance(data, CrossProducts) else measure(data, precise=False)
    return sums.means[: sums.n_features], sums.deviations
