"""What an encoding is learnt from: counts and means that merge across batches."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.arrays import missing_values, unusable_values
from fastreg._data.codes import count_codes
from fastreg._data.columns import Column
from fastreg._data.frames import Frame
from fastreg._data.levels import NO_LEVELS, LevelIndex, as_counter, join_levels, sorting
from fastreg._data.text import (
    check_categories,
    has_digits,
    warn_of_placeholders,
    warn_of_spellings,
    worst_cells,
)
from fastreg._data.values import TEXT, Level, common_zoning
from fastreg._runtime.parallel import spans
from fastreg._terms.formula.bases import Sample

_UNNAMED = {"Unnamed: 0", ""}  # what pandas and Polars call a first column with no header
_CHECKED_LEVELS = 1000  # the commonest, which decide whether text holds numbers or dates
_BLOCK_ROWS = 2**16


class ColumnStatistics(NamedTuple):
    """One column's rows of positive weight."""

    kind: str
    n_held: int  # rows with a value
    n_missing: int
    declared: bool = False
    weight: float = 0.0  # of the rows with a value, counted only where missing ones are filled
    mean: float = 0.0
    zoned: bool | None = None
    levels: Array = NO_LEVELS  # in their declared order, and then any others sorted
    counts: Indices = np.zeros(0, dtype=np.intp)
    weights: Floats | None = None  # of each level's rows and the missing ones, if weighted
    order: Array | None = NO_LEVELS  # as declared, unless sorted; None if batches disagree
    zone: str | None = None
    sample: Sample | None = None  # for a basis of a formula

    def level_weights(self) -> Floats:
        """Return `weights`, or else the counts."""
        return (
            np.append(self.counts, 0.0 + self.n_missing) if self.weights is None else self.weights
        )

    def commonest(self) -> Counter[Level]:
        """Return the rows of each level or, if there are very many, of the commonest."""
        chosen = np.sort(np.argsort(-self.counts, kind="stable")[:_CHECKED_LEVELS])
        return as_counter(self.levels[chosen], self.counts[chosen])

    def arranged(self, at: Indices) -> ColumnStatistics:
        """Return these with some of the levels, in another order."""
        weights = None if self.weights is None else self.weights[np.append(at, -1)]
        return self._replace(levels=self.levels[at], counts=self.counts[at], weights=weights)


def declared_order(levels: Array) -> Array:
    """Return an order of levels, or nothing for the sorted one that any batch has by default."""
    return NO_LEVELS if (np.diff(sorting(levels)) > 0).all() else levels


Statistics = dict[str, ColumnStatistics]


class TextCheck(NamedTuple):
    """How much text must be seen before a column is refused."""

    least_rows: int  # to be taken for numbers; dates need no more than one
    least_ids: int  # distinct values, to be taken for ids
    id_share: float = 1.0  # and their share of the rows


# Fewer distinct values than this can be levels, however few the rows.
ALL_ROWS = TextCheck(least_rows=0, least_ids=20, id_share=0.8)
# Early in a stream that goes on, real levels look near-unique too.
ROWS_SO_FAR = TextCheck(least_rows=50, least_ids=1000)
# A batch can hold each of many levels once, as a year of a panel does.
UNFINISHED = TextCheck(least_rows=50, least_ids=200_000)


def count_columns(
    frame: Frame, weights: Floats | None, missing: str, n_jobs: int | None = 1
) -> Statistics:
    """Count each column. Unless they are imputed, missing numbers are left for the pass."""
    n_rows = frame.n_rows if weights is None else int(np.count_nonzero(weights))
    plain = {}  # one entry serves every column of a kind
    statistics = {}
    for column in frame.columns:
        if column.kind == TEXT:
            if missing == "error" and column.values.min(initial=0) < 0:
                raise missing_values(f"column {column.name!r} of X", column.missing())
            statistics[column.name] = _count_text(column, weights, n_jobs)
        elif missing == "impute":
            statistics[column.name] = _count_numbers(column, weights, n_rows)
        else:
            if column.kind not in plain:
                plain[column.kind] = ColumnStatistics(column.kind, n_rows, 0)
            statistics[column.name] = plain[column.kind]
        if column.zoned is not None:
            statistics[column.name] = statistics[column.name]._replace(
                zoned=column.zoned, zone=column.zone
            )
    return statistics


def _count_text(column: Column, weights: Floats | None, n_jobs: int | None) -> ColumnStatistics:
    counts, totals = count_codes(column.values, len(column.levels), weights, n_jobs)
    used = counts[1:].nonzero()[0]
    used = used if column.is_ordered else used[sorting(column.levels[used])]
    held = counts[1:][used]
    return ColumnStatistics(
        TEXT,
        int(held.sum()),
        int(counts[0]),
        column.declared,
        levels=column.levels[used],
        counts=held,
        weights=None if weights is None else totals[np.append(used + 1, 0)],
        order=declared_order(column.levels) if column.is_ordered else NO_LEVELS,
    )


def _count_numbers(column: Column, weights: Floats | None, n_rows: int) -> ColumnStatistics:
    stats = ColumnStatistics(column.kind, 0, 0)
    for start, stop in spans(len(column.values), _BLOCK_ROWS):
        values = np.asarray(column.values[start:stop], dtype=np.float64).ravel()
        if np.isinf(values).any():
            row = start + int(np.isinf(values).argmax())
            raise unusable_values(f"column {column.name!r} of X", column.array(), row)
        shares = np.ones(len(values)) if weights is None else weights[start:stop]
        held = ~np.isnan(values) & (shares > 0)
        if len(values := values[held]):
            mean = float(values[0] + np.average(values - values[0], weights=shares[held]))
            block = ColumnStatistics(column.kind, len(values), 0, False, shares[held].sum(), mean)
            stats = _merge(column.name, stats, block)
    return stats._replace(n_missing=n_rows - stats.n_held)


def merge_statistics(first: Statistics, second: Statistics) -> Statistics:
    """Return the statistics of two sets of rows with the same columns."""
    if differing := first.keys() ^ second.keys():
        raise ValueError(f"The column(s) {sorted(differing)} are in some batches but not others.")
    return {name: _merge(name, first[name], second[name]) for name in first}


def _merge(name: str, a: ColumnStatistics, b: ColumnStatistics) -> ColumnStatistics:
    if a.kind != b.kind and a.n_held and b.n_held:
        text = a.commonest() or b.commonest()
        cells = f", with text such as {worst_cells(text)}" if text else ""
        raise ValueError(
            f"Column {name!r} held {a.kind} values before but now holds {b.kind} values{cells}. "
            "Give it one type in every batch."
        )
    if a.kind == TEXT and a.zone and b.zone and a.zone != b.zone:
        raise ValueError(
            f"{name} is in the time zone {a.zone} in one batch and {b.zone} in another. Convert "
            "the column to one zone."
        )
    weight = float(a.weight + b.weight)
    merged = ColumnStatistics(
        a.kind if a.n_held else b.kind,
        a.n_held + b.n_held,
        a.n_missing + b.n_missing,
        a.declared or b.declared,
        weight,
        float(a.mean + (b.mean - a.mean) * (b.weight / weight)) if weight else 0.0,
        common_zoning(name, a.zoned, b.zoned),
        zone=a.zone or b.zone,
        sample=a.sample and b.sample and a.sample.merged(b.sample),
    )
    return _with_levels_of(merged, a, b) if TEXT in (a.kind, b.kind) else merged


def _with_levels_of(
    merged: ColumnStatistics, a: ColumnStatistics, b: ColumnStatistics
) -> ColumnStatistics:
    levels, at = join_levels(a.levels, b.levels)
    counts, weights = np.zeros(len(levels), dtype=np.intp), np.zeros(len(levels) + 1)
    for part, places in (a, np.arange(len(a.levels))), (b, at):
        counts[places] += part.counts
        weights[np.append(places, -1)] += part.level_weights()
    order, is_weighted = _common_order(a.order, b.order), not (a.weights is b.weights is None)
    arrangement = sorting(levels)
    if order is not None and len(order):
        ranks = LevelIndex(order).find(levels[arrangement])
        arrangement = arrangement[np.argsort(ranks % (len(order) + 1), kind="stable")]
    return merged._replace(
        levels=levels, counts=counts, weights=weights if is_weighted else None, order=order
    ).arranged(arrangement)


def _common_order(a: Array | None, b: Array | None) -> Array | None:
    """Return the longer of two orders of levels if the shorter is part of it, and else None."""
    if a is None or b is None:
        return None
    shorter, longer = sorted([a, b], key=len)
    places = LevelIndex(longer).find(shorter) if len(shorter) else np.zeros(0)
    return longer if (np.diff(places, prepend=-1) > 0).all() else None


def check_text(statistics: Statistics, min_count: int, check: TextCheck) -> None:
    """Refuse text columns that do not hold categories."""
    for name, stats in statistics.items():
        if stats.kind == TEXT and not stats.declared and has_digits(stats.levels.tolist()):
            check_categories(name, stats.commonest(), numbers=stats.n_held >= check.least_rows)
    check_ids(statistics, min_count, check)


def has_headers(names: Collection[str]) -> bool:
    """Whether `check_columns` accepts these names of columns without gaps."""
    return _UNNAMED.isdisjoint(names)


def check_columns(statistics: Statistics, min_count: int, check: TextCheck) -> None:
    """Refuse columns that should not be features, and warn of levels that look misspelt."""
    for j, (name, stats) in enumerate(statistics.items()):
        if name in _UNNAMED or (name.startswith("Unnamed: ") and not stats.n_held):
            cause = "holds the row labels that a CSV writer added"
            if j and not stats.n_held:
                cause = "comes of a separator at the end of each line"
            raise ValueError(
                f"Column {name!r} of X had no header, so it most likely {cause}. Drop it or, if it "
                "is a feature, give it a name."
            )
    check_text(statistics, min_count, check)
    for name, stats in statistics.items():
        if len(stats.levels) and not stats.declared:
            warn_of_spellings(f"column {name!r}", levels := stats.levels.tolist())
            warn_of_placeholders(name, levels, stats.counts)


def check_ids(statistics: Statistics, min_count: int, check: TextCheck) -> None:
    """Refuse text with many values that nearly all identify one row."""
    for name, stats in statistics.items():
        if len(stats.levels) >= check.least_ids and not stats.declared:
            n_levels = np.count_nonzero(stats.counts >= min_count)
            if n_levels > check.id_share * stats.n_held or n_levels == stats.n_held:
                raise ValueError(
                    f"Column {name!r} of X has {n_levels} distinct values in {stats.n_held} rows, "
                    "so it looks like an id. Drop it, pool its levels in a fit in memory with "
                    "encoder=fastreg.Encoder(min_count=...), or convert it to a categorical type."
                )
