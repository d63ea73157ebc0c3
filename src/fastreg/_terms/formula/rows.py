"""A formula's features for one row, without the cost of a frame."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._data.computed import Assembler, Computed
from fastreg._data.values import TEXT, as_level, is_zoned
from fastreg._terms.conforming import as_number
from fastreg._terms.formula.calendar import calendar_part
from fastreg._terms.formula.evaluation import Matches, assemble
from fastreg._terms.formula.syntax import CALENDAR

if TYPE_CHECKING:
    from fastreg._terms.formula.encoding import FormulaEncoding


class RowEncoder:
    """One program for a row's numbers, and where each factor and term finds its own outputs."""

    def __init__(self, encoding: FormulaEncoding) -> None:
        emit, outputs = Assembler(), list[int]()
        self.columns = encoding.columns
        self.zones = encoding.zones
        self.factors = []
        self.terms = []
        for name, factor in encoding.factors.items():
            variable = encoding.variables[name]
            if (column := variable.argument.column) is None:
                outputs.append(assemble(emit, variable.argument, encoding.kinds))
            part = variable.function if variable.function in CALENDAR else None
            self.factors.append((name, column, len(outputs) - 1, part, factor.feature_by_level))
        for term, features in zip(encoding.terms, encoding.slices.values(), strict=True):
            places = dict(zip(term.cells.tolist(), term.find(term.cells).tolist(), strict=True))
            strides = list(zip(term.factors, np.cumprod([1, *term.sizes]).tolist(), strict=False))
            own = slice(len(outputs), len(outputs) + term.width)
            outputs += encoding.assemble_term(emit, term)
            self.terms.append((strides, places, features.start, term.n_cells, own))
        self.program = emit.program(outputs)

    def encode(self, row: dict[str, Any]) -> list[tuple[int, float]] | None:
        """Return a complete row's entries; None for a new level or cell, or an undefined value."""
        values: dict[str, Any] = {
            code.name: as_level(row[code.name])
            if code.kind == TEXT
            else as_number(row[code.name], code)
            for code in self.columns
        }
        given = [
            values[key]
            if isinstance(key, str)
            else isinstance(key, Matches) and values[key.column] == key.level
            for key in self.program.inputs
        ]
        inputs = tuple(np.array(given, dtype=np.float64)[:, None])
        outputs = np.asarray(Computed(self.program, inputs, 1))[0].tolist()
        if not math.isfinite(sum(outputs)):
            return None
        levels, entries = {}, list[tuple[int, float]]()
        for name, column, at, part, known in self.factors:
            level = outputs[at] if column is None else values[column]
            if part is not None and column is not None:
                zone = self.zones.get(column) if is_zoned(row[column]) else None
                level = calendar_part(part, np.array([level]), zone).item()
            if level not in known:
                return None
            levels[name] = known[level]
        for strides, places, first, n_cells, own in self.terms:
            if (place := places.get(sum(levels[name] * step for name, step in strides))) is None:
                return None
            if place >= 0:
                entries += ((first + place + j * n_cells, x) for j, x in enumerate(outputs[own]))
        return entries
