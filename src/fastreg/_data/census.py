"""What an encoding is learnt from: counts and means that merge across batches."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from fastreg._data.arrays import missing_values, unusable_values
from fastreg._data.frames import TEXT, Column, Frame, Level, common_zoning
from fastreg._typing import Floats

_NUMBER_LIKE = re.compile(r"[-+(\s$€£¥₹]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[)\s%$€£¥₹]*")
_ID_SHARE = 0.8  # text with more distinct values than this per row identifies rows


class Tally(NamedTuple):
    """One column's rows of positive weight."""

    kind: str
    n_held: int  # rows with a value
    n_missing: int
    levels: Counter[Level]
    declared: bool = False
    weight: float = 0.0  # of the rows with a value, counted only where missing ones are filled
    mean: float = 0.0
    zoned: bool | None = None


Census = dict[str, Tally]


class TextCheck(NamedTuple):
    """How much text must be seen before a column is refused."""

    least_rows: int  # to be taken for numbers
    least_ids: int  # distinct values, to be taken for ids


# Fewer distinct values than this can be levels, however few the rows.
ALL_ROWS = TextCheck(least_rows=0, least_ids=20)
# Early in a stream that goes on, real levels look near-unique too.
ROWS_SO_FAR = TextCheck(least_rows=50, least_ids=1000)


def take_census(frame: Frame, weights: Floats | None, missing: str) -> Census:
    """Count each column. Unless they are imputed, missing numbers are left for the pass."""
    counted = slice(None) if weights is None or weights.all() else weights > 0
    n_rows = frame.n_rows if weights is None else int(np.count_nonzero(weights))
    plain = {}  # one tally serves every column of a kind
    census = {}
    for column in frame.columns:
        if column.kind == TEXT:
            counts = np.bincount(column.values[counted] + 1, minlength=len(column.levels) + 1)
            if missing == "error" and column.missing().any():
                raise missing_values(f"column {column.name!r} of X", column.missing())
            levels: Counter[Level] = Counter()
            for level, count in zip(column.levels, counts[1:].tolist(), strict=True):
                levels[level] += count
            gaps = int(counts[0])
            census[column.name] = Tally(TEXT, n_rows - gaps, gaps, +levels, column.declared)
        elif missing == "impute":
            census[column.name] = _tally_numbers(column, weights, n_rows)
        else:
            if column.kind not in plain:
                plain[column.kind] = Tally(column.kind, n_rows, 0, Counter())
            census[column.name] = plain[column.kind]
        if column.zoned is not None:
            census[column.name] = census[column.name]._replace(zoned=column.zoned)
    return census


def _tally_numbers(column: Column, weights: Floats | None, n_rows: int) -> Tally:
    if np.isinf(column.values).any():
        row = int(np.isinf(column.values).argmax())
        raise unusable_values(f"column {column.name!r} of X", column.values, row)
    held = ~column.missing() if weights is None else ~column.missing() & (weights > 0)
    values = column.values[held].astype(np.float64)
    if not len(values):
        return Tally(column.kind, 0, n_rows, Counter())
    shares = np.ones(len(values)) if weights is None else weights[held]
    mean = float(values[0] + np.average(values - values[0], weights=shares))
    n_held, weight = len(values), float(shares.sum())
    return Tally(column.kind, n_held, n_rows - n_held, Counter(), weight=weight, mean=mean)


def merge_censuses(first: Census, second: Census) -> Census:
    """Return the census of two sets of rows with the same columns."""
    if differing := first.keys() ^ second.keys():
        raise ValueError(f"The column(s) {sorted(differing)} are in some batches but not others.")
    return {name: _merge(name, first[name], second[name]) for name in first}


def _merge(name: str, a: Tally, b: Tally) -> Tally:
    if a.kind != b.kind and a.n_held and b.n_held:
        raise ValueError(
            f"Column {name!r} held {a.kind} values before but now holds {b.kind} values. "
            "Give it one type in every batch."
        )
    weight = a.weight + b.weight
    return Tally(
        a.kind if a.n_held else b.kind,
        a.n_held + b.n_held,
        a.n_missing + b.n_missing,
        a.levels + b.levels,
        a.declared or b.declared,
        weight,
        a.mean + (b.mean - a.mean) * (b.weight / weight) if weight else 0.0,
        common_zoning(name, a.zoned, b.zoned),
    )


def check_text(census: Census, min_count: int, check: TextCheck) -> None:
    """Refuse text columns that do not hold categories."""
    _check_numbers(census, check.least_rows)
    _check_ids(census, min_count, check.least_ids)


def _check_numbers(census: Census, least_rows: int) -> None:
    """Refuse text that is really numbers."""
    for name, tally in census.items():
        if tally.kind == TEXT and not tally.declared and tally.n_held >= least_rows:
            numbers = [level for level in tally.levels if _NUMBER_LIKE.fullmatch(str(level))]
            if 2 * sum(tally.levels[level] for level in numbers) > tally.n_held:
                raise ValueError(
                    f"Column {name!r} of X holds numbers as text, such as {numbers[0]!r}. Convert "
                    "it to numbers or, if they are labels, to a categorical type."
                )


def _check_ids(census: Census, min_count: int, least_ids: int) -> None:
    """Refuse text with `least_ids` or more values that nearly all identify one row."""
    for name, tally in census.items():
        if len(tally.levels) >= least_ids and not tally.declared:
            n_levels = sum(count >= min_count for count in tally.levels.values())
            if n_levels > _ID_SHARE * tally.n_held:
                raise ValueError(
                    f"Column {name!r} of X has {n_levels} distinct values in {tally.n_held} rows, "
                    "so it looks like an id. Drop it, pool its levels in a fit in memory with "
                    "encoder=fastreg.Encoder(min_count=...), or convert it to a categorical type."
                )
