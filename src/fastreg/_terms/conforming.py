"""Checking new values against what a column held in training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastreg._base.types import Array
from fastreg._data.arrays import missing_values
from fastreg._data.columns import Column
from fastreg._data.text import warn_of_spellings, worst_cells
from fastreg._data.values import (
    DATE,
    NUMBER,
    TEXT,
    Level,
    as_days,
    common_zoning,
    is_date_level,
    is_zoned,
    kind_of,
    parse_date,
)
from fastreg._terms.column_encoding import ColumnEncoding


def value_in(row: Mapping[Any, Any], name: str) -> Any:
    """Return a row's value for a column, whose key there need not be text."""
    try:
        return row[name]
    except KeyError:
        for key in row.keys():  # noqa: SIM118
            if str(key) == name:
                return row[key]
        raise ValueError(f"The row lacks the column {name!r}.") from None


def as_number(value: Any, code: ColumnEncoding) -> float:
    """Return one value of a column that is not text as its feature."""
    if code.kind == NUMBER and type(value) in (float, int):
        return float(value)
    value = parse_date(value) if code.kind == DATE else value
    if kind_of(value) != code.kind:
        raise TypeError(f"Column {code.name!r} held {code.kind} values in training, not {value!r}.")
    if code.zoned is not None:
        common_zoning(code.name, code.zoned, is_zoned(value))
    return float(value) if code.kind == NUMBER else as_days(value)


def conform(column: Column, code: ColumnEncoding) -> Column:
    """Give a column with no values the expected kind; any other mismatch is an error."""
    if column.zoned is not None:
        common_zoning(code.name, code.zoned, column.zoned)
    if column.kind == code.kind:
        return column
    if not column.missing().all():
        cells = f", such as {worst_cells(column.counts())}" if column.kind == TEXT else ""
        raise TypeError(
            f"Column {code.name!r} held {code.kind} values in training but now holds {column.kind} "
            f"values{cells}. Convert it."
        )
    gaps = np.full(len(column.values), -1 if code.kind == TEXT else np.nan)
    return Column(code.name, code.kind, gaps)


def has_date_levels(code: ColumnEncoding) -> bool:
    """Whether a factor is of dates, whose ISO text has several spellings."""
    return any(map(is_date_level, code.levels[:1].tolist()))


def check_unseen(code: ColumnEncoding, levels: list[Level], is_declared: bool) -> None:
    """Refuse, or warn of, unseen levels that are most likely known ones in another form."""
    as_text = set(map(str, code.levels.tolist()))
    if twins := [level for level in levels if str(level) in as_text]:
        raise TypeError(
            f"Column {code.name!r} holds {twins[0]!r}, which training had as "
            f"{'a number' if isinstance(twins[0], str) else 'text'}. Convert the column."
        )
    if not is_declared:
        warn_of_spellings(f"column {code.name!r}", levels, code.levels.tolist())


def refusal(column: Column, rows: Array) -> ValueError:
    """Return the error for rows of a text column that no feature stands for."""
    if (rows & column.missing()).any():
        return missing_values(f"column {column.name!r} of X", column.missing())
    levels = column.levels[np.unique(column.values[rows])[:5]].tolist()
    return unseen_levels(column.name, int(np.count_nonzero(rows)), levels)


def unseen_levels(name: str, n_rows: int, levels: list[Any]) -> ValueError:
    """Return the error for rows with levels that training never saw."""
    return ValueError(
        f"There are {n_rows} row(s) in column {name!r} of X with levels that training never saw, "
        f'such as {levels}. Fit with encoder=fastreg.Encoder(unseen="ignore") to allow them.'
    )
