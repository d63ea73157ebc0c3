"""What an encoding is learnt from: counts and means that merge across batches."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.arrays import missing_values, unusable_values
from fastreg._data.columns import Column, by_level
from fastreg._data.frames import Frame
from fastreg._data.text import (
    check_categories,
    warn_of_placeholders,
    warn_of_spellings,
    worst_cells,
)
from fastreg._data.values import TEXT, Level, common_zoning

_UNNAMED = {"Unnamed: 0", ""}  # what pandas and Polars call a first column with no header
_ID_SHARE = 0.8  # text with more distinct values than this per row identifies rows


class ColumnStatistics(NamedTuple):
    """One column's rows of positive weight."""

    kind: str
    n_held: int  # rows with a value
    n_missing: int
    levels: Counter[Level]
    declared: bool = False
    weight: float = 0.0  # of the rows with a value, counted only where missing ones are filled
    mean: float = 0.0
    zoned: bool | None = None
    order: tuple[Level, ...] | None = ()  # as declared; None if batches disagree about it
    weights: Counter[Level | None] | None = None  # by level, if weighted; None's for missing

    def level_weights(self) -> Counter[Any]:
        """Return the weight of each level's rows and, under None, of the missing ones."""
        return self.weights or self.levels + Counter({None: self.n_missing})

    def ordered_levels(self) -> tuple[Level, ...]:
        """Return the levels in their declared order, and then any others sorted."""
        declared = [level for level in self.order or () if level in self.levels]
        return (*declared, *_sorted(self.levels.keys() - declared))


def _sorted(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def declared_order(levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """Return an order of levels, or nothing for the sorted one that any batch has by default."""
    return () if levels == _sorted(levels) else levels


Statistics = dict[str, ColumnStatistics]


class TextCheck(NamedTuple):
    """How much text must be seen before a column is refused."""

    least_rows: int  # to be taken for numbers; dates need no more than one
    least_ids: int  # distinct values, to be taken for ids


# Fewer distinct values than this can be levels, however few the rows.
ALL_ROWS = TextCheck(least_rows=0, least_ids=20)
# Early in a stream that goes on, real levels look near-unique too.
ROWS_SO_FAR = TextCheck(least_rows=50, least_ids=1000)


def count_columns(frame: Frame, weights: Floats | None, missing: str) -> Statistics:
    """Count each column. Unless they are imputed, missing numbers are left for the pass."""
    counted = slice(None) if weights is None or weights.all() else weights > 0
    n_rows = frame.n_rows if weights is None else int(np.count_nonzero(weights))
    plain = {}  # one entry serves every column of a kind
    statistics = {}
    for column in frame.columns:
        if column.kind == TEXT:
            if missing == "error" and column.missing().any():
                raise missing_values(f"column {column.name!r} of X", column.missing())
            statistics[column.name] = _count_text(column, weights, counted, n_rows)
        elif missing == "impute":
            statistics[column.name] = _count_numbers(column, weights, n_rows)
        else:
            if column.kind not in plain:
                plain[column.kind] = ColumnStatistics(column.kind, n_rows, 0, Counter())
            statistics[column.name] = plain[column.kind]
        if column.zoned is not None:
            statistics[column.name] = statistics[column.name]._replace(zoned=column.zoned)
    return statistics


def _count_text(
    column: Column, weights: Floats | None, counted: Any, n_rows: int
) -> ColumnStatistics:
    levels = column._replace(values=column.values[counted]).counts()
    stats = ColumnStatistics(TEXT, levels.total(), n_rows - levels.total(), levels, column.declared)
    if weights is not None:
        totals = np.bincount(column.values + 1, weights, minlength=len(column.levels) + 1)
        stats = stats._replace(weights=by_level((None, *column.levels), totals))
    return stats._replace(order=declared_order(column.order))


def _count_numbers(column: Column, weights: Floats | None, n_rows: int) -> ColumnStatistics:
    if np.isinf(column.values).any():
        row = int(np.isinf(column.values).argmax())
        raise unusable_values(f"column {column.name!r} of X", column.values, row)
    held = ~column.missing() if weights is None else ~column.missing() & (weights > 0)
    values = column.values[held].astype(np.float64)
    if not len(values):
        return ColumnStatistics(column.kind, 0, n_rows, Counter())
    shares = np.ones(len(values)) if weights is None else weights[held]
    mean = float(values[0] + np.average(values - values[0], weights=shares))
    n_held, weight = len(values), float(shares.sum())
    return ColumnStatistics(
        column.kind, n_held, n_rows - n_held, Counter(), weight=weight, mean=mean
    )


def merge_statistics(first: Statistics, second: Statistics) -> Statistics:
    """Return the statistics of two sets of rows with the same columns."""
    if differing := first.keys() ^ second.keys():
        raise ValueError(f"The column(s) {sorted(differing)} are in some batches but not others.")
    return {name: _merge(name, first[name], second[name]) for name in first}


def _merge(name: str, a: ColumnStatistics, b: ColumnStatistics) -> ColumnStatistics:
    if a.kind != b.kind and a.n_held and b.n_held:
        cells = f", with text such as {worst_cells(text)}" if (text := a.levels or b.levels) else ""
        raise ValueError(
            f"Column {name!r} held {a.kind} values before but now holds {b.kind} values{cells}. "
            "Give it one type in every batch."
        )
    weight = a.weight + b.weight
    return ColumnStatistics(
        a.kind if a.n_held else b.kind,
        a.n_held + b.n_held,
        a.n_missing + b.n_missing,
        a.levels + b.levels,
        a.declared or b.declared,
        weight,
        a.mean + (b.mean - a.mean) * (b.weight / weight) if weight else 0.0,
        common_zoning(name, a.zoned, b.zoned),
        _common_order(a.order, b.order),
        a.level_weights() + b.level_weights() if a.weights or b.weights else None,
    )


def _common_order(
    a: tuple[Level, ...] | None, b: tuple[Level, ...] | None
) -> tuple[Level, ...] | None:
    """Return the longer of two orders of levels if the shorter is part of it, and else None."""
    if a is None or b is None:
        return None
    shorter, longer = sorted([a, b], key=len)
    remaining = iter(longer)
    return longer if all(level in remaining for level in shorter) else None


def check_text(statistics: Statistics, min_count: int, check: TextCheck) -> None:
    """Refuse text columns that do not hold categories."""
    for name, stats in statistics.items():
        if stats.kind == TEXT and not stats.declared:
            check_categories(name, stats.levels, numbers=stats.n_held >= check.least_rows)
    _check_ids(statistics, min_count, check.least_ids)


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
        if stats.levels and not stats.declared:
            warn_of_spellings(f"column {name!r}", stats.levels)
            warn_of_placeholders(name, stats.levels)


def _check_ids(statistics: Statistics, min_count: int, least_ids: int) -> None:
    """Refuse text with `least_ids` or more values that nearly all identify one row."""
    for name, stats in statistics.items():
        if len(stats.levels) >= least_ids and not stats.declared:
            n_levels = sum(count >= min_count for count in stats.levels.values())
            if n_levels > _ID_SHARE * stats.n_held:
                raise ValueError(
                    f"Column {name!r} of X has {n_levels} distinct values in {stats.n_held} rows, "
                    "so it looks like an id. Drop it, pool its levels in a fit in memory with "
                    "encoder=fastreg.Encoder(min_count=...), or convert it to a categorical type."
                )
