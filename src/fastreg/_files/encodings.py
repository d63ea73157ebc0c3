"""Encodings in a model file: of plain columns, or of a formula's terms."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from fastreg._data.levels import level_array
from fastreg._data.values import DATE, DURATION, NUMBER, TEXT
from fastreg._files.values import read_array, read_field, read_value, require, write_value
from fastreg._terms.column_encoding import ColumnEncoding
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.bases import Basis1D, Piecewise, Recurrence
from fastreg._terms.formula.calendar import time_zone
from fastreg._terms.formula.calls import MOST_DEGREE, MOST_DF, fault_of
from fastreg._terms.formula.encoding import FormulaEncoding, column_suffixes
from fastreg._terms.formula.learning import check_size
from fastreg._terms.formula.parsing import MOST_ORDER, MOST_TERMS
from fastreg._terms.formula.syntax import (
    ARITHMETIC,
    BASES,
    CALENDAR,
    COLUMN,
    COMPARISONS,
    CONSTANT,
    FUNCTIONS,
    LOGIC,
    MISSING_ROWS,
    MOST_DEPTH,
    STRING,
    Expression,
    Formula,
    Variable,
)
from fastreg._terms.formula.term import Term

# The key and the allowed types of each field of a `ColumnEncoding`, in order.
COLUMN_KEYS: dict[str, tuple[Any, ...]] = {
    "name": (str,),
    "kind": (str,),
    "levels": (list,),
    "level_rows": (list,),
    "min_count": (int,),
    "missing_rows": (int,),
    "fill": (float, None),
    "has_reference": (bool,),
    "has_time_zone": (bool, None),
    "level_weights": (list,),
    "is_absorbed": (bool,),
}


def write_column(code: ColumnEncoding) -> dict[str, Any]:
    """Return one column's encoding as JSON."""
    values = (getattr(code, field.name) for field in fields(code))
    entry = {
        key: write_value(value.tolist() if isinstance(value, np.ndarray) else value)
        for key, value in zip(COLUMN_KEYS, values, strict=True)
    }
    return entry | {"level_weights": entry["level_weights"] or []}


def read_column_encoding(entry: dict[str, Any], *, has_levels: bool = True) -> ColumnEncoding:
    """Return one column's encoding. A formula keeps its levels with its factors instead."""
    found = {key: read_field(entry, key, *types) for key, types in COLUMN_KEYS.items()}
    levels, counts, weights = found["levels"], found["level_rows"], found["level_weights"]
    require({*map(type, levels)} <= {str, int, float, bool}, "a column's levels")
    require(len(set(levels)) == len(levels) == len(counts), "a column's levels")
    require(all(type(count) is int and 0 < count < 2**53 for count in counts), "a column's rows")
    require(len(weights) in (0, len(levels) + 1), "a column's weights")
    require(
        all(type(weight) is float and 0 <= weight < 1e300 for weight in weights),
        "a column's weights",
    )
    found["levels"], found["level_rows"] = level_array(levels), np.array(counts, dtype=np.intp)
    found["level_weights"] = np.array(weights) if weights else None
    code = ColumnEncoding(*found.values())
    require(code.kind in (NUMBER, DATE, DURATION, TEXT), "a column's kind")
    require(
        code.kind == TEXT or not (levels or code.drops_first or code.is_absorbed),
        "a column's levels",
    )
    require(code.fill is None or not math.isinf(code.fill), "a column's fill")
    require(code.n_missing < 2**53 and not (code.is_absorbed and code.drops_first), "a column")
    require(
        code.kind != TEXT or not has_levels or sum(weights or [*counts, code.n_missing]) > 0,
        "a column's rows",
    )
    return code


def write_encoding(encoding: Encoding) -> dict[str, Any]:
    """Return an encoding as JSON."""
    return {
        "columns": list(map(write_column, encoding.inputs)),
        "named": encoding.named,
        "accepts_unseen": encoding.tolerant,
        "drops_incomplete": encoding.drops_incomplete,
        "dropped_rows": encoding.n_dropped,
        "formula": _write_formula(encoding) if isinstance(encoding, FormulaEncoding) else None,
    }


def read_encoding(entry: dict[str, Any]) -> Encoding:
    """Return an encoding, with every field checked."""
    formula = entry["formula"]
    columns = tuple(
        read_column_encoding(one, has_levels=formula is None) for one in entry["columns"]
    )
    named, tolerant, drops = (
        read_field(entry, key, bool) for key in ("named", "accepts_unseen", "drops_incomplete")
    )
    plain = Encoding(columns, named, tolerant, drops, read_field(entry, "dropped_rows", int))
    return plain if formula is None else _read_formula(formula, plain)


def _write_expression(expression: Expression) -> list[Any]:
    operation, arguments = expression
    return [operation, *(arguments if expression.is_leaf else map(_write_expression, arguments))]


_LEAVES = {COLUMN: (str,), STRING: (str,), CONSTANT: (float, bool)}
_ARITIES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(FUNCTIONS, (1,)),
    **dict.fromkeys(ARITHMETIC + COMPARISONS + LOGIC, (2,)),
    "-": (1, 2),
    "!": (1,),
}


def _read_expression(entry: Any, depth: int = 0) -> Expression:
    require(type(entry) is list and depth <= MOST_DEPTH + 1, "an expression")
    operation, *arguments = entry
    if operation in _LEAVES:
        require(len(arguments) == 1 and type(arguments[0]) in _LEAVES[operation], "an expression")
        require(operation != CONSTANT or math.isfinite(arguments[0]), "an expression")
        return Expression(operation, tuple(arguments))
    require(len(arguments) in _ARITIES[operation], "an expression")
    return Expression(operation, tuple(_read_expression(one, depth + 1) for one in arguments))


def _write_formula(encoding: FormulaEncoding) -> dict[str, Any]:
    formula, variables = encoding.formula, []
    for name, (_, argument, function, options) in encoding.variables.items():
        basis, factor = encoding.bases.get(name), encoding.factors.get(name)
        variables.append(
            {
                "name": name,
                "argument": _write_expression(argument),
                "function": function,
                "options": {key: write_value(value) for key, value in options},
                "factor": factor and write_column(factor),
                "basis": basis
                and {key: write_value(value) for key, value in basis._asdict().items()},
            }
        )
    terms = [
        {
            "variables": [one.name for one in term.variables],
            "cells": write_value(term.cells),
            "cell_rows": write_value(term.counts),
            "cell_weights": write_value(term.weights),
            "margins": sorted(term.margins),
            "is_absorbed": term.is_absorbed,
        }
        for term in encoding.terms
    ]
    return {
        "response": formula.response and _write_expression(formula.response),
        "has_intercept": formula.has_intercept,
        "references": encoding.references,
        "time_zones": encoding.zones,
        "variables": variables,
        "terms": terms,
    }


def _read_basis(entry: dict[str, Any], function: str) -> Basis1D:
    if function == "poly":
        n = len(read_array(entry, "gains", None))
        require(1 <= n <= MOST_DEGREE, "a basis")
        return Recurrence(*(read_array(entry, key, (n,)) for key in Recurrence._fields))
    pieces, n = read_value(entry["pieces"]), entry["coefs"]["shape"][0]
    require(1 <= n <= MOST_DF and pieces.dtype == float and pieces.shape == (n + 2, 3), "a basis")
    require(
        np.isfinite(pieces[:, 0]).all() and (pieces[:, 1] <= 0).all() and (pieces[:, 2] >= 0).all(),
        "a basis",
    )
    return Piecewise(pieces, read_array(entry, "coefs", (n, n + 2, 3)))


def _read_formula(entry: dict[str, Any], plain: Encoding) -> FormulaEncoding:
    variables, factors, bases = {}, {}, {}
    for one in entry["variables"]:
        name, function = (read_field(one, key, str) for key in ("name", "function"))
        options = tuple(sorted((key, read_value(value)) for key, value in one["options"].items()))
        variables[name] = variable = Variable(
            name, _read_expression(one["argument"]), function, options
        )
        require(
            function in ("", "C", MISSING_ROWS, *BASES, *CALENDAR) and not fault_of(variable), name
        )
        require({*variable.argument.columns()} <= plain.kinds.keys(), name)
        require(
            function not in CALENDAR or plain.kinds[variable.argument.columns()[0]] == DATE, name
        )
        require(function != MISSING_ROWS or variable.argument.column, name)
        if function in ("C", *CALENDAR) or (not function and one["factor"] is not None):
            factors[name] = factor = read_column_encoding(one["factor"])
            require(factor.kind == TEXT and not (factor.drops_first or factor.is_absorbed), name)
        elif function in BASES:
            bases[name] = _read_basis(one["basis"], function)
    require(0 < len(entry["terms"]) <= 2 * MOST_TERMS, "terms")
    terms = [_read_term(one, variables, factors, bases) for one in entry["terms"]]
    require(len({term.name for term in terms}) == len(terms), "terms")
    check_size(terms)
    response = None if entry["response"] is None else _read_expression(entry["response"])
    own = [term for term in terms if term.variables[0].function != MISSING_ROWS]
    kept, absorbed = (
        tuple(term.variables for term in own if term.is_absorbed == is_absorbed)
        for is_absorbed in (False, True)
    )
    zones = {
        name: zone
        for name, zone in entry["time_zones"].items()
        if name in plain.kinds and time_zone(zone)
    }
    require(entry["references"] in ("all", "later", "no"), "references")
    encoding = FormulaEncoding(
        tuple(terms),  # type: ignore[arg-type]
        plain.named,
        plain.tolerant,
        plain.drops_incomplete,
        plain.n_dropped,
        formula=Formula(response, kept, absorbed, read_field(entry, "has_intercept", bool)),
        columns=tuple(plain.codes),
        zones=zones,
        bases=bases,
        references=entry["references"],
    )
    encoding.check_types()
    return encoding


def _read_term(
    entry: dict[str, Any],
    variables: dict[str, Variable],
    factors: dict[str, ColumnEncoding],
    bases: dict[str, Basis1D],
) -> Term:
    names, margins = read_field(entry, "variables", list), read_field(entry, "margins", list)
    require(0 < len(names) == len({*names}) <= MOST_ORDER, "a term's variables")
    cells = read_array(entry, "cells", None, np.int64)
    own = {name: factors[name] for name in names if name in factors}
    term = Term(
        tuple(variables[name] for name in names),
        own,
        {
            name: column_suffixes(variables[name], bases.get(name), False, False)
            for name in names
            if name not in own
        },
        cells,
        read_array(entry, "cell_rows", cells.shape, np.int64),
        read_array(entry, "cell_weights", cells.shape),
        frozenset(margins),
        read_field(entry, "is_absorbed", bool),
    )
    n_cells = math.prod(term.sizes)
    require(
        len(cells) and cells[0] >= 0 and int(cells[-1]) < n_cells and (np.diff(cells) > 0).all(),
        "cells",
    )
    require(
        (len(own) > 1 or len(cells) == n_cells)
        and (term.weights > 0).all()
        and term.weights.sum() < 1e300,
        "cells",
    )
    require(
        all(type(bits) is int and 0 <= bits < 2 ** len(own) for bits in margins)
        and (own or not margins),
        "margins",
    )
    require(not (term.is_absorbed and (term.suffixes or margins)), "is_absorbed")
    return term
