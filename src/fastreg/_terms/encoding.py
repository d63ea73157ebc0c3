"""How a frame's columns become features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, Literal

import numpy as np

from fastreg._base.deferred import Deferred
from fastreg._base.types import Array, Floats
from fastreg._data.arrays import missing_values
from fastreg._data.chunks import Chunks, as_part, filled
from fastreg._data.codes import Codes, count_codes
from fastreg._data.columns import Column
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame, without_gaps
from fastreg._data.levels import level_array
from fastreg._data.names import distinct
from fastreg._data.sparse import Compressed
from fastreg._data.values import (
    NUMBER,
    TEXT,
    Level,
    as_level,
    is_missing,
    parse_date,
)
from fastreg._runtime.backend import kernels
from fastreg._terms.column_encoding import AVERAGE, NOWHERE, UNSEEN, ColumnEncoding, Key
from fastreg._terms.conforming import (
    as_number,
    check_unseen,
    conform,
    has_date_levels,
    refusal,
    unseen_levels,
    value_in,
)
from fastreg._terms.encoder import Encoder, is_tolerating
from fastreg._terms.statistics import Statistics

# The text columns whose first level is a reference: "later" spares the first such column.
# A stream has none, and with a formula also keeps what any basis or fill could need.
type References = Literal["all", "later", "no", "stream"]


@dataclass(frozen=True, eq=False)
class Encoding:
    """The features of each column, in the columns' order."""

    codes: Sequence[ColumnEncoding]
    named: bool  # whether the names are the user's
    tolerant: bool  # of unseen levels
    drops_incomplete: bool = False
    n_dropped: int = 0  # incomplete training rows

    @classmethod
    def learn(
        cls,
        statistics: Statistics,
        encoder: Encoder,
        references: References,
        named: bool,
        absorbed: Collection[str] = (),
    ) -> Encoding:
        """Return the encoding that some columns' statistics call for."""
        codes, drops = [], references == "all" or (references == "later" and bool(absorbed))
        absorbed = absorbed_names(absorbed, statistics)
        for name, stats in statistics.items():
            is_absorbed = stats.kind == TEXT and name in absorbed
            drops_first = drops and stats.kind == TEXT and not is_absorbed
            code = ColumnEncoding.learn(
                name, stats, encoder, drops_first=drops_first, is_absorbed=is_absorbed
            )
            if stats.kind == TEXT and not is_absorbed:
                drops = references in ("all", "later")
            codes.append(code)
        return cls(tuple(codes), named, encoder.unseen == "ignore", encoder.missing == "drop")

    @classmethod
    def of_numbers(cls, names: Sequence[str], named: bool) -> Encoding:
        """Return the encoding of columns that are all numbers without gaps."""
        encoding = object.__new__(cls)  # a frozen class is slow to set its fields one by one
        vars(encoding).update(
            codes=Deferred(names, lambda: map(ColumnEncoding.of_numbers, names)),
            named=named,
            tolerant=False,
            n_features=len(names),
            is_plain=True,
            is_numbers=True,
            absorbed=[],
            kinds=dict.fromkeys(names, NUMBER),
        )
        return encoding

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @property
    def inputs(self) -> Sequence[ColumnEncoding]:
        """The name and kind of each input column."""
        return self.codes

    @property
    def sources(self) -> list[list[int]]:
        """The input columns of each of the `codes`."""
        return [[j] for j in range(len(self.codes))]

    def gives_same_features(self, other: Encoding) -> bool:
        """Whether every training row has the same features under both."""
        return list(self.kinds) == list(other.kinds) and all(
            map(ColumnEncoding.gives_same_features, self.codes, other.codes, strict=False)
        )

    def restricted(self, columns: Collection[str]) -> Encoding:
        """Return the encoding of the features that need only some columns."""
        return replace(self, codes=tuple(code for code in self.codes if code.name in columns))

    @cached_property
    def n_features(self) -> int:
        """The number of features."""
        return sum(code.n_features for code in self.codes)

    @cached_property
    def absorbed(self) -> list[str]:
        """The names of the columns whose levels are effects."""
        return [code.name for code in self.codes if code.is_absorbed]

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Each column's kind, by name."""
        return {code.name: code.kind for code in self.inputs}

    @cached_property
    def positions(self) -> dict[Key, int]:
        """Each feature's position, by key."""
        keys = (key for code in self.codes for key in code.keys()[code.drops_first :])
        return {key: j for j, key in enumerate(keys)}

    @cached_property
    def entry_labels(self) -> dict[str, list[str]]:
        """Each column's `ColumnEncoding.labels`, no two the same. Absorbed ones are left out."""
        each = {code.name: code.labels() for code in self.codes if not code.is_absorbed}
        edges = list(accumulate(map(len, each.values()), initial=0))
        values = (
            at
            for at, name in zip(edges, each, strict=False)
            if name in self.kinds and self.kinds[name] != TEXT
        )
        labels = distinct(list(chain(*each.values())), values)
        return {name: labels[a:b] for name, (a, b) in zip(each, pairwise(edges), strict=True)}

    @cached_property
    def labels(self) -> list[str]:
        """The name of each feature that is not absorbed."""
        shown = (code for code in self.codes if not code.is_absorbed)
        return [
            label for code in shown for label in self.entry_labels[code.name][code.drops_first :]
        ]

    def label(self, j: int) -> str:
        """Return the name of one feature, for a message."""
        code = next(code for code in self.codes if j < self.slices[code.name].stop)
        return code.labels()[j - int(self.slices[code.name].start) + code.drops_first]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each column's features, by name."""
        edges = pairwise(accumulate((code.n_features for code in self.codes), initial=0))
        return {
            name: slice(*pair)
            for name, pair in zip((code.name for code in self.codes), edges, strict=True)
        }

    @cached_property
    def shares(self) -> dict[str, tuple[slice, Floats]]:
        """Each text column's features and their `ColumnEncoding.shares`, by name."""
        text = (code for code in self.codes if code.kind == TEXT)
        return {code.name: (self.slices[code.name], code.shares()) for code in text}

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are simply the columns."""
        return not self.drops_incomplete and all(
            code.kind != TEXT and not code.fills for code in self.codes
        )

    @cached_property
    def is_numbers(self) -> bool:
        """Whether, moreover, none of those is a time."""
        return self.is_plain and all(code.kind == NUMBER for code in self.codes)

    @property
    def depends_on_rows(self) -> bool:
        """Whether other training rows would give a row other feature values."""
        return any(
            (code.min_count > 1 and code.kind == TEXT) or (code.n_missing and code.kind != TEXT)
            for code in self.codes
        )

    def apply(self, frame: Frame, n_jobs: int | None) -> Design:
        """Return the features of a frame whose columns are this encoding's, in order."""
        incomplete = None
        if self.drops_incomplete:
            frame, incomplete = without_gaps(frame)
        if incomplete is not None and incomplete.all():
            design = Design(frame.n_rows, self.n_features, (), names=self.label, n_jobs=n_jobs)
            design.sparse = Compressed(
                np.zeros(frame.n_rows + 1, np.intp),
                np.zeros(0, np.int32),
                np.zeros(0),
                True,
                self.n_features,
            )
        else:
            design = self.encode(frame, n_jobs, self.tolerant or is_tolerating())
        design.incomplete = incomplete
        return design

    def encode(self, frame: Frame, n_jobs: int | None, tolerant: bool) -> Design:
        """The same, once any incomplete rows have been dealt with."""
        if frame.matrix is not None and self.is_numbers:
            design = Design.of(frame.matrix, n_jobs)
            design.names = self.label
            return design
        parts, codes, unseen = [], [], []
        for column, code, own in zip(frame.columns, self.codes, self.slices.values(), strict=True):
            column = conform(column, code)
            if code.kind == TEXT:
                lookup = self.lookup(column, code, tolerant, n_jobs)
                if lookup.min() == AVERAGE:
                    rows = kernels.look_up(column.values, lookup) == AVERAGE
                    unseen.append(Unseen(rows, *self.shares[code.name]))
                lookup = np.where(lookup < 0, NOWHERE, lookup + own.start)
                codes.append(Codes(column.values, lookup, own, code.is_absorbed))
                continue
            values, gaps = column.values, column.missing() if code.fills else None
            if gaps is not None and code.fill is not None and gaps.any():
                values = filled(values, gaps, code.fill)
            parts.append((own.start, as_part(values)))
            if code.n_missing:
                indicator = np.broadcast_to(False, frame.n_rows) if gaps is None else gaps
                parts.append((own.start + 1, indicator[:, None]))
        is_as_stored = len(parts) == len(self.codes) == self.n_features and not codes
        if frame.matrix is not None and is_as_stored and Chunks not in (type(x) for _, x in parts):
            parts = [(0, frame.matrix)]
        design = Design(frame.n_rows, self.n_features, tuple(parts), names=self.label)
        design.n_jobs, design.unseen, design.codes = n_jobs, tuple(unseen), tuple(codes)
        return design

    def lookup(
        self, column: Column, code: ColumnEncoding, tolerant: bool, n_jobs: int | None
    ) -> Array:
        """Return the feature, among the column's own, of each of its codes from -1 on."""
        at = code.index.find(column.levels)
        has_gaps, has_new = column.values.min(initial=0) < 0, -1 in at
        if not (has_gaps or has_new):
            lookup = np.empty(len(at) + 1, dtype=np.int32)
            lookup[0], lookup[1:] = NOWHERE, code.level_features[at]
            return lookup
        if has_new and has_date_levels(code):
            dates = [as_level(parse_date(level)) for level in column.levels.tolist()]
            at = np.where(at < 0, code.index.find(level_array(dates)), at)
        lookup = np.append(
            UNSEEN if code.fill is None else code.gap_feature, code.level_features[at]
        )
        lookup = lookup.astype(np.int32)
        held = np.ones(len(lookup), dtype=bool)
        if at.min(initial=0) < 0:
            held = count_codes(column.values, len(at), None, n_jobs)[0] > 0
            lookup[1:][at < 0] = code.new_feature if tolerant else UNSEEN
            if self.tolerant and (new := column.levels[held[1:] & (at < 0)].tolist()):
                check_unseen(code, new, column.declared)
        held[0] = has_gaps
        lookup[~held] = NOWHERE
        if lookup.min() == UNSEEN:
            raise refusal(column, kernels.look_up(column.values, lookup) == UNSEEN)
        return lookup

    @cached_property
    def _row_plan(self) -> list[tuple[ColumnEncoding, int, dict[Level, int] | None]]:
        """For each column, its first feature and, for text, each level's feature among its own."""
        return [
            (code, own.start, code.feature_by_level if code.kind == TEXT else None)
            for code, own in zip(self.codes, self.slices.values(), strict=True)
        ]

    def encode_row(
        self, row: Mapping[str, Any], unseen: list[Unseen] | None = None
    ) -> list[tuple[int, float]]:
        """Return the position and value of one row's features, leaving out zeros.

        An unseen level is added to `unseen` if that is given, and else written out.
        """
        entries = []
        for code, first, levels in self._row_plan:
            try:
                value = row[code.name]
            except KeyError:
                value = value_in(row, code.name)
            if value is None or ((value != value) is not False and is_missing(value)):
                if code.fill is None:
                    raise missing_values(f"column {code.name!r}", np.ones(1, dtype=bool))
                value, indicator = code.fill, code.gap_feature
            elif levels is None:
                value, indicator = as_number(value, code), NOWHERE
            elif (indicator := levels.get(value, UNSEEN)) == UNSEEN:
                level = as_level(parse_date(value) if has_date_levels(code) else value)
                indicator = levels.get(level, code.new_feature if self.tolerant else UNSEEN)
                if indicator == UNSEEN:
                    raise unseen_levels(code.name, 1, [value])
                if level not in levels:
                    check_unseen(code, [level], False)
            if levels is None:
                entries.append((first, value))
            if indicator >= 0:
                entries.append((first + indicator, 1.0))
            elif indicator == AVERAGE and unseen is not None:
                unseen.append(Unseen(np.ones(1, dtype=bool), *self.shares[code.name]))
            elif indicator == AVERAGE:
                features, shares = self.shares[code.name]
                entries += enumerate(shares.tolist(), features.start)
        return entries


def absorbed_names(absorbed: Collection[str], columns: Collection[str]) -> list[str]:
    """Return the columns that `absorb` means. A number is a position among an array's."""
    return [
        f"x{name}" if name not in columns and f"x{name}" in columns else name for name in absorbed
    ]
