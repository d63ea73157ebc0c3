"""How a frame's columns become features."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fastreg._base.checks import check_choice, check_integer
from fastreg._base.parameters import Parameters, parameters
from fastreg._base.types import Array, Floats
from fastreg._data.arrays import missing_values
from fastreg._data.columns import Column
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame
from fastreg._data.names import distinct
from fastreg._data.sparse import Compressed
from fastreg._data.text import warn_of_spellings, worst_cells
from fastreg._data.values import (
    NUMBER,
    TEXT,
    Level,
    as_days,
    as_level,
    common_zoning,
    is_missing,
    is_zoned,
    kind_of,
)
from fastreg._terms.statistics import ColumnStatistics, Statistics

# A feature's identity across encodings: its column, and one of these or a level's tag.
Key: TypeAlias = tuple[str, str]
VALUE, MISSING, RARE = "", "(missing)", "(rare)"
_Entry: TypeAlias = tuple[Key, str, int | None]  # a feature's key, label and row count

# The text columns whose first level is a reference: "later" spares the first such column.
References: TypeAlias = Literal["all", "later", "no"]

ROUTE = "route"  # what trees make of `missing="error"`: NaN stays, and missing text is a level
# In place of a feature's position: none, the mean of the column's features, or an error.
_NOWHERE, _AVERAGE, _UNSEEN = -1, -2, -3

_tolerating = ContextVar("tolerating", default=False)
is_tolerating = _tolerating.get


@contextmanager
def tolerating_unseen() -> Iterator[None]:
    """Make every model accept unseen levels, as one fitted to only some of the rows must."""
    token = _tolerating.set(True)
    try:
        yield
    finally:
        _tolerating.reset(token)


@parameters
class Encoder(Parameters):
    """What to do with missing values, rare levels and levels that training never saw.

    Parameters
    ----------
    missing : {"error", "impute"}, default="error"
        ``"impute"`` fills numbers with their training mean, and adds an indicator feature for
        each column that had missing values in training.
    min_count : int, default=1
        Levels of a text column that have fewer training rows share one feature.
    unseen : {"error", "ignore"}, default="error"
        ``"ignore"`` treats a new level as a rare one if any were pooled, and otherwise
        gives it the mean effect of the levels over the training rows. So does ``missing="impute"``
        for a missing level, where training had none.
    """

    _: KW_ONLY
    missing: str = "error"
    min_count: int = 1
    unseen: str = "error"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and vars(self) == vars(other)


def check_encoder(encoder: Any) -> Encoder:
    """Return a valid encoder, the default one for None."""
    if encoder is None:
        return Encoder()
    if not isinstance(encoder, Encoder):
        raise TypeError(f"encoder must be a fastreg.Encoder or None, not {encoder!r}.")
    return Encoder(
        missing=check_choice("missing", encoder.missing, ("error", "impute")),
        min_count=check_integer("min_count", encoder.min_count),
        unseen=check_choice("unseen", encoder.unseen, ("error", "ignore")),
    )


def level_key(name: str, level: Level) -> Key:
    """Return the key of one level's feature."""
    return name, f"={level!r}"


class ColumnEncoding(NamedTuple):
    """One column's part in an encoding."""

    name: str
    kind: str
    levels: tuple[Level, ...] = ()  # in their declared order, or else sorted
    counts: tuple[int, ...] = ()
    min_count: int = 1
    n_missing: int = 0  # if any, they have an indicator
    fill: float | None = None  # for a missing number; None makes any missing value an error
    drops_first: bool = False  # whether the first indicator is the reference, and so no feature
    zoned: bool | None = None  # whether its timestamps had a time zone; None accepts either
    weights: tuple[float, ...] = ()  # of each level's rows and the missing ones, if weighted

    @classmethod
    def learn(cls, name: str, stats: ColumnStatistics, encoder: Encoder) -> "ColumnEncoding":
        """Return the encoding that a column's statistics call for."""
        levels, weights = stats.ordered_levels(), stats.weights
        counts = tuple(stats.levels[level] for level in levels)
        fill = {"impute": stats.mean, ROUTE: math.nan}.get(encoder.missing)
        return cls(
            name,
            stats.kind,
            levels,
            counts,
            encoder.min_count,
            stats.n_missing,
            fill,
            zoned=stats.zoned,
            weights=tuple(float(weights[level]) for level in (*levels, None)) if weights else (),
        )

    @property
    def fills(self) -> bool:
        """Whether a missing number is replaced."""
        return self.fill is not None and not math.isnan(self.fill)

    def entries(self) -> list[_Entry]:
        """Return an entry for each feature, and for the reference."""
        name = self.name
        entries: list[_Entry] = [
            (level_key(name, level), f"{name}={level}", count)
            for level, count in zip(self.levels, self.counts, strict=True)
            if count >= self.min_count
        ]
        if self.kind != TEXT:
            entries.append(((name, VALUE), name, None))
        if rare := sum(count for count in self.counts if count < self.min_count):
            entries.append(((name, RARE), f"{name}={RARE}", rare))
        if self.n_missing:
            entries.append(((name, MISSING), f"{name}={MISSING}", self.n_missing))
        return entries

    def features(self) -> list[_Entry]:
        """Return the entries without the reference."""
        return self.entries()[1:] if self.drops_first else self.entries()

    def shares(self) -> Floats:
        """Return the share of the training weight that each feature of a text column had."""
        weights = np.array(self.weights or (*self.counts, self.n_missing), dtype=np.float64)
        rare = np.less(self.counts, self.min_count)
        pooled = [weights[:-1][rare].sum()] if rare.any() else []
        shares = np.concatenate([weights[:-1][~rare], pooled, weights[-1:][: self.n_missing]])
        return shares[self.drops_first :] / weights.sum()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Encoding:
    """The features of each column, in the columns' order."""

    codes: tuple[ColumnEncoding, ...]
    named: bool  # whether the names are the user's
    tolerant: bool  # of unseen levels

    @classmethod
    def learn(
        cls, statistics: Statistics, encoder: Encoder, references: References, named: bool
    ) -> "Encoding":
        """Return the encoding that some columns' statistics call for."""
        codes, drops = [], references == "all"
        for name, stats in statistics.items():
            code = ColumnEncoding.learn(name, stats, encoder)
            if code.kind == TEXT:
                code, drops = code._replace(drops_first=drops), references != "no"
            codes.append(code)
        return cls(tuple(codes), named, encoder.unseen == "ignore")

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Each column's kind, by name."""
        return {code.name: code.kind for code in self.codes}

    @cached_property
    def positions(self) -> dict[Key, int]:
        """Each feature's position, by key."""
        keys = (key for code in self.codes for key, _, _ in code.features())
        return {key: j for j, key in enumerate(keys)}

    @cached_property
    def entries(self) -> list[_Entry]:
        """An entry for each feature and each reference level, no two with the same label."""
        entries = [entry for code in self.codes for entry in code.entries()]
        columns = (j for j, ((_, tag), _, _) in enumerate(entries) if tag == VALUE)
        labels = distinct([label for _, label, _ in entries], columns)
        return [(key, label, n) for (key, _, n), label in zip(entries, labels, strict=True)]

    @cached_property
    def labels(self) -> list[str]:
        """Each feature's name."""
        return [label for key, label, _ in self.entries if key in self.positions]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each column's features, by name."""
        sizes = Counter(name for name, _ in self.positions)
        edges = pairwise(accumulate((sizes[name] for name in self.kinds), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.kinds, edges, strict=True)}

    @cached_property
    def shares(self) -> dict[str, tuple[slice, Floats]]:
        """Each text column's features and their `ColumnEncoding.shares`, by name."""
        text = (code for code in self.codes if code.kind == TEXT)
        return {code.name: (self.slices[code.name], code.shares()) for code in text}

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are simply the columns."""
        return all(code.kind != TEXT and not code.fills for code in self.codes)

    @property
    def depends_on_rows(self) -> bool:
        """Whether other training rows would give a row other feature values."""
        return any(
            (code.min_count > 1 and code.kind == TEXT) or (code.n_missing and code.kind != TEXT)
            for code in self.codes
        )

    @cached_property
    def _plan(self) -> list[tuple[ColumnEncoding, int, dict[Level, int], int, int]]:
        """For each column, the position of its value, levels, missing values and new levels."""
        plan, find = [], self.positions.get
        for code in self.codes:
            has_rare = any(n < code.min_count for n in code.counts)
            rare = find((code.name, RARE), _NOWHERE) if has_rare else _AVERAGE
            levels = {
                level: find(level_key(code.name, level), _NOWHERE) if n >= code.min_count else rare
                for level, n in zip(code.levels, code.counts, strict=True)
            }
            value, missing = (find((code.name, tag), _NOWHERE) for tag in (VALUE, MISSING))
            if code.kind == TEXT and not code.n_missing:
                missing = _AVERAGE
            plan.append((code, value, levels, missing, rare))
        return plan

    def apply(self, frame: Frame, n_jobs: int | None, *, tolerant: bool = False) -> Design:
        """Return the features of a frame whose columns are this encoding's, in order."""
        tolerant = tolerant or self.tolerant or is_tolerating()
        parts, indicators, unseen = [], [], []
        for column, (code, at, levels, missing, rare) in zip(
            frame.columns, self._plan, strict=True
        ):
            if column.kind != code.kind:
                column = _as_kind(column, code)
            if code.kind == TEXT:
                new = rare if tolerant else _UNSEEN
                lookup = [levels.get(level, new) for level in column.levels]
                if self.tolerant and not levels.keys() >= {*column.levels}:
                    _check_unseen(
                        code, [x for x in column.counts() if x not in levels], column.declared
                    )
                lookup.append(_UNSEEN if code.fill is None else missing)
                indicators.append(np.array(lookup, dtype=np.int32)[column.values])
                if (least := indicators[-1].min(initial=0)) == _UNSEEN:
                    raise _refusal(column, indicators[-1] == _UNSEEN)
                if least == _AVERAGE:
                    unseen.append(Unseen(indicators[-1] == _AVERAGE, *self.shares[code.name]))
                continue
            if column.zoned is not None:
                common_zoning(code.name, code.zoned, column.zoned)
            values = column.values
            if code.fills and (gaps := column.missing()).any():
                values = np.where(gaps, np.float64(code.fill), values)
                indicators.append(np.where(gaps, missing, _NOWHERE).astype(np.int32))
            elif missing >= 0:
                indicators.append(np.full(frame.n_rows, _NOWHERE, dtype=np.int32))
            parts.append((at, values[:, None]))
        if frame.matrix is not None and not indicators:
            parts = [(0, frame.matrix)]
        sparse = _one_hot(indicators, len(self.labels)) if indicators else None
        design = Design(frame.n_rows, len(self.labels), tuple(parts), sparse, names=self.labels)
        design.n_jobs, design.unseen = n_jobs, tuple(unseen)
        return design

    def encode_row(
        self, row: Mapping[str, Any], unseen: list[Unseen] | None = None
    ) -> list[tuple[int, float]]:
        """Return the position and value of one row's features, leaving out zeros.

        An unseen level is added to `unseen` if that is given, and else written out.
        """
        entries = []
        for code, at, levels, missing, rare in self._plan:
            try:
                value = row[code.name]
            except KeyError:
                if code.name in (renamed := {str(key): row[key] for key in row.keys()}):  # noqa: SIM118
                    return self.encode_row(renamed, unseen)
                raise ValueError(f"The row lacks the column {code.name!r}.") from None
            if value is None or ((value != value) is not False and is_missing(value)):
                if code.fill is None:
                    raise missing_values(f"column {code.name!r}", np.ones(1, dtype=bool))
                value, indicator = code.fill, missing
            elif at >= 0:
                value, indicator = _as_number(value, code), _NOWHERE
            elif (indicator := levels.get(value, _UNSEEN)) == _UNSEEN:
                indicator = levels.get(as_level(value), rare if self.tolerant else _UNSEEN)
                if indicator == _UNSEEN:
                    raise _unseen(code.name, 1, [value])
                if as_level(value) not in levels:
                    _check_unseen(code, [as_level(value)], False)
            if at >= 0:
                entries.append((at, value))
            if indicator >= 0:
                entries.append((indicator, 1.0))
            elif indicator == _AVERAGE and unseen is not None:
                unseen.append(Unseen(np.ones(1, dtype=bool), *self.shares[code.name]))
            elif indicator == _AVERAGE:
                features, shares = self.shares[code.name]
                entries += enumerate(shares.tolist(), features.start)
        return entries


def _as_number(value: Any, code: ColumnEncoding) -> float:
    if code.kind == NUMBER and type(value) in (float, int):
        return float(value)
    if kind_of(value) != code.kind:
        raise TypeError(f"Column {code.name!r} held {code.kind} values in training, not {value!r}.")
    if code.zoned is not None:
        common_zoning(code.name, code.zoned, is_zoned(value))
    return float(value) if code.kind == NUMBER else as_days(value)


def _as_kind(column: Column, code: ColumnEncoding) -> Column:
    """Give a column with no values the expected kind; any other mismatch is an error."""
    if not column.missing().all():
        cells = f", such as {worst_cells(column.counts())}" if column.kind == TEXT else ""
        raise TypeError(
            f"Column {code.name!r} held {code.kind} values in training but now holds {column.kind} "
            f"values{cells}. Convert it."
        )
    gaps = np.full(len(column.values), -1 if code.kind == TEXT else np.nan)
    return Column(code.name, code.kind, gaps)


def _check_unseen(code: ColumnEncoding, levels: list[Level], is_declared: bool) -> None:
    """Refuse, or warn of, unseen levels that are most likely known ones in another form."""
    as_text = set(map(str, code.levels))
    if twins := [level for level in levels if str(level) in as_text]:
        raise TypeError(
            f"Column {code.name!r} holds {twins[0]!r}, which training had as "
            f"{'a number' if isinstance(twins[0], str) else 'text'}. Convert the column."
        )
    if not is_declared:
        warn_of_spellings(f"column {code.name!r}", levels, code.levels)


def _refusal(column: Column, rows: Array) -> ValueError:
    """Return the error for rows of a text column that no feature stands for."""
    if (rows & column.missing()).any():
        return missing_values(f"column {column.name!r} of X", column.missing())
    levels = [column.levels[k] for k in np.unique(column.values[rows])[:5]]
    return _unseen(column.name, int(np.count_nonzero(rows)), levels)


def _unseen(name: str, n_rows: int, levels: list[Level]) -> ValueError:
    return ValueError(
        f"There are {n_rows} row(s) in column {name!r} of X with levels that training never saw, "
        f'such as {levels}. Fit with encoder=fastreg.Encoder(unseen="ignore") to allow them.'
    )


def _one_hot(indicators: list[Array], n_features: int) -> Compressed:
    """Return the sparse rows that have a one at each non-negative position."""
    positions = np.column_stack(indicators)
    indptr = np.zeros(len(positions) + 1, dtype=np.intp)
    for column in indicators:
        indptr[1:] += column >= 0
    indices = positions[positions >= 0]
    return Compressed(np.cumsum(indptr), indices, np.ones(len(indices)), True, n_features)
