"""Expressions as the kernels' programs, and a frame's columns as their inputs."""

import datetime
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Mask
from fastreg._data.chunks import Chunks, filled
from fastreg._data.columns import Column, as_factor
from fastreg._data.computed import Assembler, Computed, Program
from fastreg._data.frames import Frame
from fastreg._data.values import DATE, NUMBER, TEXT, Level, as_days, as_level
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._terms.formula.calendar import calendar_part
from fastreg._terms.formula.syntax import (
    CALENDAR,
    COLUMN,
    COMPARISONS,
    CONSTANT,
    FUNCTIONS,
    LOGIC,
    STRING,
    Expression,
    Variable,
)

_BLOCK_ROWS = 2**16
_SMALL_POWERS = 2, 3, 4  # which are multiplied out


class Matches(NamedTuple):
    """The input that says which rows of a text column have a level."""

    column: str
    level: Level


class Gaps(NamedTuple):
    """The input that says which rows of a column are missing."""

    column: str


def assemble(emit: Assembler, expression: Expression, kinds: Mapping[str, str]) -> int:
    """Add the instructions for an expression, and return its register."""
    register = _assemble(emit, expression, kinds)
    emit.sources.setdefault(register, (expression.text(), expression.columns()))
    return register


def _assemble(emit: Assembler, expression: Expression, kinds: Mapping[str, str]) -> int:
    operation, arguments = expression
    if operation == CONSTANT:
        return emit.number(arguments[0])
    if operation == STRING or (operation == COLUMN and kinds[arguments[0]] == TEXT):
        raise TypeError(
            f"The formula uses the text {'column ' * (operation == COLUMN)}{arguments[0]!r} as a "
            "number. Text can be a term, or a column of it can be compared with a level by ==."
        )
    if operation == COLUMN:
        return emit.load(arguments[0])
    if operation in COMPARISONS:
        for column, other in arguments, arguments[::-1]:
            kind = kinds.get(column.column) if other.operation in (STRING, CONSTANT) else None
            if kind == TEXT and operation in ("==", "!="):
                same = emit.load(Matches(column.column, as_level(other.arguments[0])))
                return same if operation == "==" else emit("-", emit.number(1), same)
            if kind == DATE and other.operation == STRING:
                days = Expression(CONSTANT, (_as_date(other.arguments[0]),))
                arguments = tuple(days if one is other else one for one in arguments)
    a, *rest = (assemble(emit, inner, kinds) for inner in arguments)
    if operation in LOGIC:  # any number but zero is true
        a, *rest = (emit("<", emit.number(0), emit("abs", one, one)) for one in (a, *rest))
    if not rest:
        is_function = operation in FUNCTIONS
        return emit(operation, a, a) if is_function else emit("-", emit.number(operation == "!"), a)
    (b,), power = rest, arguments[1].arguments[0] if arguments[1].operation == CONSTANT else None
    if operation == "^" and power in _SMALL_POWERS:
        square = emit("*", a, a)
        return square if power == 2 else emit("*", square, a if power == 3 else square)
    if operation in (">", "<="):
        a, b = b, a
    if operation in COMPARISONS:
        holds = emit("==" if operation in ("==", "!=") else "<", a, b)
        return holds if operation in ("<", ">", "==") else emit("-", emit.number(1), holds)
    return emit({"&": "*", "|": "max"}.get(operation, operation), a, b)


def _as_date(text: str) -> float:
    try:
        return as_days(datetime.datetime.fromisoformat(text))
    except ValueError:
        raise ValueError(
            f"The formula compares a date with {text!r}. Write it as 2020-12-31."
        ) from None


def check_dates(expression: Expression, zones: Mapping[str, str | None]) -> None:
    """Refuse a date without an offset beside a column whose midnight is not that of UTC."""
    for one in () if expression.is_leaf else expression.arguments:
        check_dates(one, zones)
        if one.operation == STRING:
            for zone in {zones.get(name) for name in expression.columns()} - {None, "UTC"}:
                if not re.search(r"[T ].*[-+Z]", one.arguments[0]):
                    raise ValueError(
                        f"The formula compares times in the zone {zone} with {one.arguments[0]!r}, "
                        "which has none. Add its offset, as in 2020-12-31T00:00-05:00."
                    )


class Inputs:
    """A frame's columns by name, with any fills in their gaps, and what programs ask of them."""

    def __init__(self, frame: Frame, fills: Mapping[str, float] | None = None) -> None:
        self.columns, self.n_rows = {column.name: column for column in frame.columns}, frame.n_rows
        self.kinds = {column.name: column.kind for column in frame.columns}
        self.fills, self.known = fills or {}, dict[Any, Any]()

    def __getitem__(self, key: Any) -> Any:
        if key not in self.known:
            self.known[key] = self._read(key)
        return self.known[key]

    def _read(self, key: Any) -> Any:
        if isinstance(key, Gaps):
            return self.columns[key.column].missing()
        if isinstance(key, Matches):
            column = self.columns[key.column]
            same = np.array(
                [level == key.level for level in column.levels.tolist()], dtype=np.int32
            )
            found = kernels.look_up(column.values, np.append(np.int32(0), same)).astype(bool)
            gaps = column.missing()  # which under imputation are a level that matches no other
            return Chunks.of([found], gaps if gaps.any() and key.column not in self.fills else None)
        values = self.columns[key].values
        if key in self.fills and self[Gaps(key)].any():
            return filled(values, self[Gaps(key)], self.fills[key])
        return values

    def bind(self, program: Program) -> Computed:
        """Return a program's outputs for these rows."""
        return Computed(program, tuple(self[key] for key in program.inputs), self.n_rows)

    def evaluate(self, expression: Expression, dtype: Any = np.float64) -> tuple[Array, Mask]:
        """Return an expression's values, and the rows that miss a column. It must be defined."""
        emit, gaps = Assembler(), np.zeros(self.n_rows, dtype=bool)
        computed = self.bind(emit.program([assemble(emit, expression, self.kinds)]))
        for name in expression.columns():
            gaps |= self[Gaps(name)]
        values = np.empty(self.n_rows, dtype)
        for start, stop in spans(self.n_rows, _BLOCK_ROWS):
            block, held = np.asarray(computed[start:stop])[:, 0], ~gaps[start:stop]
            if not (np.isfinite(block) >= held).all():
                raise computed.error_at(start + int((np.isfinite(block) < held).argmax()))
            values[start:stop] = block if held.all() else np.where(held, block, 0)
        return values, gaps

    def is_factor(self, variable: Variable) -> bool:
        """Whether a variable has levels. As in R, a logical one has."""
        if variable.column is not None:
            return self.kinds[variable.column] == TEXT or self.columns[variable.column].is_logical
        return variable.function in ("C", *CALENDAR) or (
            not variable.function and variable.argument.is_logical
        )

    def factor(self, variable: Variable, zone: str | None) -> Column:
        """Return a variable's levels. `zone` is that of its column in training."""
        name, argument = variable.argument.column, variable.argument
        if name is not None and variable.function not in CALENDAR:
            return as_factor(self.columns[name])
        if name is None:
            values, gaps = self.evaluate(argument, bool if argument.is_logical else np.float64)
        elif self.kinds[name] == DATE or self[Gaps(name)].all():
            days, gaps = (
                self.evaluate(argument)
                if self.kinds[name] == DATE
                else (np.zeros(self.n_rows), self[Gaps(name)])
            )
            values = calendar_part(
                variable.function, days, zone if self.columns[name].zoned else None
            )
        else:
            raise TypeError(
                f"{variable.name} needs dates, but {name!r} holds {self.kinds[name]} values."
            )
        return as_factor(
            Column(variable.name, NUMBER, Chunks.of([values], gaps if gaps.any() else None))
        )
