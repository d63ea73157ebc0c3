"""The statistics of a formula's variables and interactions, which merge across batches."""

from collections.abc import Sequence

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.columns import Column
from fastreg._data.frames import Frame
from fastreg._data.levels import combine_codes, level_array
from fastreg._data.values import NUMBER, TEXT
from fastreg._terms.column_encoding import MISSING
from fastreg._terms.formula.bases import Sample
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.evaluation import Inputs, check_dates
from fastreg._terms.formula.syntax import (
    BASES,
    CALENDAR,
    Formula,
    Variable,
)
from fastreg._terms.statistics import ColumnStatistics, Statistics, count_columns


def levels_key(variable: Variable, statistics: Statistics) -> str:
    """Return the name that a variable's levels have among the statistics."""
    name = variable.argument.column
    if name is not None and variable.function in ("", "C"):
        return name if statistics[name].kind == TEXT else f"{variable.function or 'I'}({name})"
    return variable.name


def count_formula(
    formula: Formula,
    frame: Frame,
    weights: Floats | None,
    missing: str,
    n_jobs: int | None,
    like: FormulaEncoding | None = None,
) -> Statistics:
    """Count the columns, the levels of variables and of interactions, and what bases need."""

    def count(column: Column) -> ColumnStatistics:
        return count_columns(Frame([column], frame.n_rows), weights, missing, n_jobs)[column.name]

    statistics, inputs = count_columns(frame, weights, missing, n_jobs), Inputs(frame)
    factors = {}
    zones = {name: stats.zone for name, stats in statistics.items()} | (like.zones if like else {})
    for variable in formula.variables():
        check_dates(variable.argument, zones)
        key = levels_key(variable, statistics)
        is_known = like is not None and variable.name in like.factors
        if inputs.is_factor(variable) or is_known:
            zone = zones.get(variable.argument.column or "")
            factors[variable.name] = column = _as_text(inputs.factor(variable, zone))
            if key not in inputs.kinds:
                statistics[key] = count(column)
            if variable.function or key not in inputs.kinds:
                statistics[key] = statistics[key]._replace(declared=True)
            if variable.function in CALENDAR:
                statistics[key] = statistics[key]._replace(zone=zone)
        elif variable.function in BASES and like is None:
            sample = Sample.of(variable, _used_values(inputs, variable, weights))
            statistics[key] = ColumnStatistics(NUMBER, 0, 0, sample=sample)
    for term in formula.terms + formula.absorbed:
        names = sorted(one.name for one in term if one.name in factors)
        if len(names) > 1 and (key := ":".join(names)) not in statistics:
            statistics[key] = count(_cells([factors[name] for name in names])._replace(name=key))
    return statistics


def _used_values(inputs: Inputs, variable: Variable, weights: Floats | None) -> Floats:
    values, gaps = inputs.evaluate(variable.argument)
    unused = gaps if weights is None else gaps | (weights == 0)
    return values[~unused] if unused.any() else values


def _as_text(column: Column) -> Column:
    """Give a factor that has no values its kind."""
    return (
        column
        if column.kind == TEXT
        else Column(column.name, TEXT, np.full(len(column.values), -1, np.int8))
    )


def _cells(columns: Sequence[Column]) -> Column:
    """Return the column whose levels are tuples of the columns' levels, with None for a gap."""
    sizes = [len(column.levels) + 1 for column in columns]
    cells, codes = combine_codes(
        [
            np.add(column.values, 1, dtype=np.min_scalar_type(size), casting="unsafe")
            for column, size in zip(columns, sizes, strict=True)
        ],
        sizes,
    )
    each = zip(columns, np.unravel_index(cells, sizes, order="F"), strict=True)
    levels = zip(
        *(np.append(np.array([None]), column.levels)[at].tolist() for column, at in each),
        strict=True,
    )
    return Column("", TEXT, codes, level_array(list(levels)), declared=True)


def recount_formula(encoding: FormulaEncoding, statistics: Statistics) -> Statistics:
    """Return all that `count_formula` gives for a model to go on, given its columns' statistics."""
    statistics = dict(statistics)
    for variable in encoding.formula.variables():
        if (factor := encoding.factors.get(variable.name)) is not None:
            key = levels_key(variable, statistics)
            statistics[key] = factor.statistics(int(factor.counts.sum()) + factor.n_missing)
    for term in encoding.terms:
        if len(names := sorted(term.factors)) > 1:
            levels = dict(zip(term.factors, term.levels_of(term.cells), strict=True))
            each = (
                [None if level == MISSING else level for level in levels[name]] for name in names
            )
            statistics[":".join(names)] = ColumnStatistics(
                TEXT,
                int(term.counts.sum()),
                0,
                True,
                levels=level_array(list(zip(*each, strict=True))),
                counts=term.counts,
                weights=np.append(term.weights, 0),
            )
    return statistics
