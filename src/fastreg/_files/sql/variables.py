"""Input columns, and a formula's variables of them, as SQL."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import islice

import numpy as np
from sqlglot import exp

from fastreg._base.types import Floats
from fastreg._data.computed import OPERATIONS, Assembler
from fastreg._data.values import DATE, DURATION, TEXT, Level
from fastreg._files.sql import arithmetic, times
from fastreg._files.sql.arithmetic import binary, function, indicator, is_null, shifted
from fastreg._files.sql.dialects import Dialect, Sql
from fastreg._files.sql.lookups import Key, column_key, literal
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.bases import Basis1D, Piecewise, Recurrence
from fastreg._terms.formula.evaluation import Matches, assemble
from fastreg._terms.formula.syntax import CALENDAR, MISSING_ROWS, Expression, Variable

_MOST_NODES = 100_000  # of one variable; SQL cannot name a part, so nested functions repeat theirs


class Variables:
    """The values that an encoding's features are made of, in one dialect."""

    def __init__(self, encoding: Encoding, dialect: Dialect) -> None:
        self.dialect, self.kinds = dialect, encoding.kinds
        self.codes = {code.name: code for code in encoding.inputs}

    def number(self, name: str, *, fills: bool = True) -> Sql:
        """Return a column that is not text as a double, with any fill in its gaps."""
        dialect, code = self.dialect, self.codes[name]
        if code.kind == DATE:
            value = times.days(dialect, name, code.zoned)
        else:
            template = dialect.duration if code.kind == DURATION else dialect.number
            value = dialect.call(template, x=dialect.column(name))
        if fills and code.fill is not None:
            return function("COALESCE", value, dialect.constant(code.fill))
        return value

    def is_missing(self, name: str) -> Sql:
        """Return whether a column has no value."""
        if self.kinds[name] in (TEXT, DATE):
            return is_null(self.dialect.column(name))
        return is_null(self.number(name, fills=False))

    def key(self, variable: Variable, levels: list[Level], zone: str | None) -> Key:
        """Return the key of a formula's factor. `zone` is that of its column in training."""
        name = variable.argument.column
        if name is not None and self.kinds[name] == TEXT:
            return column_key(self.dialect, name, levels)
        gaps = map(self.is_missing, variable.argument.columns())
        is_missing = reduce(partial(binary, exp.Or), gaps)
        if name is not None and variable.function in CALENDAR:
            part = times.calendar_part(self.dialect, variable.function, name, zone)
            return Key(part, levels, is_missing)
        value = self.evaluate(variable.argument, fills=False)
        return Key(value, list(map(float, levels)), is_missing, is_computed=name is None)

    def columns(self, variable: Variable, basis: Basis1D | None) -> tuple[list[Sql], Floats]:
        """Return some expressions, and the matrix that turns coefficients into theirs."""
        if variable.function == MISSING_ROWS:
            return [indicator(self.is_missing(variable.argument.arguments[0]))], np.eye(1)
        x = self.evaluate(variable.argument)
        if basis is None:
            return [x], np.eye(1)
        if isinstance(basis, Piecewise):
            return self._spline_powers(x, basis), basis.coefs.reshape(basis.width, -1).T
        return self._polynomials(x, basis), np.eye(basis.width)

    def _spline_powers(self, x: Sql, basis: Piecewise) -> list[Sql]:
        pieces = (
            arithmetic.clip(self.dialect, shifted(self.dialect, x, start), low, high)
            for start, low, high in basis.pieces
        )
        return [arithmetic.whole_power(t, k) for t in pieces for k in (1, 2, 3)]

    def _polynomials(self, x: Sql, basis: Recurrence) -> list[Sql]:
        """Write each polynomial by its roots, as its recurrence would grow exponentially.

        The roots are the eigenvalues of the recurrence's Jacobi matrix (Golub and Welsch 1969).
        """
        dialect, (centres, lags, gains) = self.dialect, basis
        x = shifted(dialect, x, centres[0])
        couplings = np.sqrt(lags[1:] / np.where(gains[:-1], gains[:-1], 1))
        jacobi = np.diag(centres - centres[0]) + np.diag(couplings, -1)
        return [
            arithmetic.product(
                binary(exp.Mul, shifted(dialect, x, root), dialect.constant(gain))
                for root, gain in zip(np.linalg.eigvalsh(jacobi[:k, :k]), gains, strict=False)
            )
            for k in range(1, basis.width + 1)
        ]

    def evaluate(self, expression: Expression, *, fills: bool = True) -> Sql:
        """Return an expression, by translating the program that the kernels run for it."""
        emit, registers = Assembler(), list[Sql]()
        program = emit.program([assemble(emit, expression, self.kinds)])
        for (code, a, b), constant in zip(program.instructions, program.constants, strict=True):
            if (operation := OPERATIONS[code]) == "constant":
                value = self.dialect.constant(constant)
            elif operation == "load":
                value = self._load(program.inputs[a], fills)
            elif operation == "*" and a == b:
                value = arithmetic.whole_power(registers[a], 2)
            else:
                value = _OPERATIONS[operation](self.dialect, registers[a], registers[b])
            if next(islice(value.walk(), _MOST_NODES, None), None) is not None:
                raise ValueError(
                    f"{expression.text()} is nested too deeply for one SQL expression."
                )
            registers.append(value)
        return registers[int(program.outputs[0])]

    def _load(self, source: str | Matches, fills: bool) -> Sql:
        if isinstance(source, str):
            return self.number(source, fills=fills)
        key = column_key(self.dialect, source.column, [source.level])
        same = indicator(binary(exp.EQ, key.value, literal(self.dialect, key.levels[0])))
        same = function("COALESCE", same, self.dialect.constant(0))  # text that is no date
        if fills and self.codes[source.column].fill is not None:
            return same
        return arithmetic.case((key.is_missing, exp.Null()), default=same)


_OPERATIONS: dict[str, Callable[[Dialect, Sql, Sql], Sql]] = {
    "+": lambda _, a, b: binary(exp.Add, a, b),
    "-": lambda _, a, b: binary(exp.Sub, a, b),
    "*": lambda _, a, b: binary(exp.Mul, a, b),
    "/": arithmetic.quotient,
    "^": arithmetic.power,
    "<": lambda _, a, b: indicator(binary(exp.LT, a, b)),
    "==": lambda _, a, b: indicator(binary(exp.EQ, a, b)),
    # An expression has it only for "or", of two indicators.
    "max": lambda dialect, a, b: indicator(
        binary(exp.GT, binary(exp.Add, a, b), dialect.constant(0))
    ),
    "log": lambda dialect, a, _: arithmetic.log(dialect, a),
    "log1p": lambda dialect, a, _: arithmetic.log1p(dialect, a),
    "exp": lambda dialect, a, _: arithmetic.exponential(dialect, a),
    "sqrt": lambda dialect, a, _: function("SQRT", arithmetic.non_negative(dialect, a)),
    "abs": lambda _, a, __: function("ABS", a),
}
