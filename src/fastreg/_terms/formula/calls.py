"""One variable of a formula, such as ``spline(log(x), df=4)``, as data.

Python's parser gives the tree, once R's spellings are replaced. Only the nodes named here pass.
"""

import ast
import math
import re
from typing import Any

from fastreg._data.values import as_level
from fastreg._terms.formula.syntax import (
    ARITHMETIC,
    CALENDAR,
    COLUMN,
    COMPARISONS,
    CONSTANT,
    FUNCTIONS,
    LOGIC,
    MOST_DEPTH,
    STRING,
    Expression,
    Variable,
)

MOST_DEGREE, MOST_DF = 20, 100
_MOST_LENGTH = 2000

_WORDS = re.compile(
    r"""`(?P<quoted>[^`]+)`|(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?|(?P<name>(?:[^\W\d]|\.)[\w.]*)"
    r"|(?P<sign>\^|&&?|\|\|?|!(?!=))"
)
_SIGNS = {"^": "**", "&": " and ", "|": " or ", "!": " not "}
_TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_OPERATORS: dict[type, str] = {
    **dict(zip((ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow), ARITHMETIC, strict=True)),
    **dict(zip((ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq), COMPARISONS, strict=True)),
    **dict(zip((ast.And, ast.Or, ast.Not), LOGIC, strict=True)),
}
# Each function's options, of which the first may also be given by position.
_OPTIONS = {
    "C": ("reference",),
    "poly": ("degree", "raw"),
    "spline": ("df", "knots", "extend"),
    **dict.fromkeys(CALENDAR, ()),
}


def read_call(text: str) -> Variable:
    """Return the variable that a call stands for."""
    if len(text) > _MOST_LENGTH:
        raise ValueError(f"One call in a formula may have at most {_MOST_LENGTH:,} characters.")
    return _Call(
        " ".join(text.split()) if not re.search("[`'\"]", text) else text.strip()
    ).variable()


class _Call:
    def __init__(self, text: str) -> None:
        self.text, self.words = text, list[Any]()

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The formula has {self.text}, in which {reason}.")

    def _replace(self, match: re.Match[str]) -> str:
        """Give each name, text and number a plain identifier, whatever Python would make of it."""
        if match["sign"]:
            return _SIGNS[match["sign"][0]]
        if match["text"]:
            self.words.append(Expression(STRING, (re.sub(r"\\(.)", r"\1", match["text"][1:-1]),)))
        elif match["number"] or match["name"] in _TRUTHS:
            value = float(match["number"]) if match["number"] else _TRUTHS[match["name"]]
            if not math.isfinite(value):
                raise self._refusal(f"{match['number']} is too large")
            self.words.append(Expression(CONSTANT, (value,)))
        else:
            self.words.append(Expression(COLUMN, (match["quoted"] or match["name"],)))
        return f" w{len(self.words) - 1} "

    def _name(self, identifier: str | None) -> Any:
        return self.words[int(identifier[1:])].arguments[0] if identifier else None

    def variable(self) -> Variable:
        try:
            code = _WORDS.sub(self._replace, self.text).strip()
            if re.search(r"[^\w\s()\[\],=<>!*/+-]", code):
                raise SyntaxError
            node = ast.parse(code, mode="eval").body
        except SyntaxError, RecursionError, MemoryError:
            raise self._refusal("the syntax is not understood") from None
        function = self._function(node)
        if function not in _OPTIONS or not isinstance(node, ast.Call):
            variable = Variable(self.text, self._expression(node, 0))
        else:
            allowed, (first, *rest) = _OPTIONS[function], node.args or [node]
            given = dict(zip(allowed[:1], rest, strict=False))
            given |= {self._name(keyword.arg): keyword.value for keyword in node.keywords}
            if (
                first is node
                or len(given) < len(rest) + len(node.keywords)
                or given.keys() - allowed
            ):
                options = f" and the options {list(allowed)}" if allowed else ""
                raise self._refusal(f"{function} takes one column{options}")
            values = tuple(sorted((name, self._value(value)) for name, value in given.items()))
            variable = Variable(self.text, self._expression(first, 0), function, values)
        if reason := fault_of(variable):
            raise self._refusal(reason)
        return variable

    def _function(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.Call):
            return None
        return self._name(node.func.id) if isinstance(node.func, ast.Name) else "?"

    def _value(self, node: ast.AST) -> Any:
        """Return an option: a number, a text, or a list of numbers."""
        if isinstance(node, ast.List | ast.Tuple) or self._function(node) == "c":
            items = node.args if isinstance(node, ast.Call) else node.elts  # type: ignore[attr-defined]
            return tuple(map(self._value, items))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            if type(value := self._value(node.operand)) in (int, float):
                return -value
        elif isinstance(node, ast.Name) and not (word := self.words[int(node.id[1:])]).column:
            return as_level(word.arguments[0])
        raise self._refusal("an option is not a number, quoted text or a list of numbers")

    def _expression(self, node: ast.AST, depth: int) -> Expression:
        if depth > MOST_DEPTH:
            raise self._refusal(f"operations are nested more than {MOST_DEPTH} deep")

        def of(operation: str, *nodes: ast.AST) -> Expression:
            return Expression(operation, tuple(self._expression(one, depth + 1) for one in nodes))

        operation = _OPERATORS.get(type(getattr(node, "op", None)))
        if isinstance(node, ast.Name):
            return self.words[int(node.id[1:])]  # type: ignore[no-any-return]
        if isinstance(node, ast.BinOp) and operation:
            return of(operation, node.left, node.right)
        if isinstance(node, ast.BoolOp) and operation:
            *first, last = node.values
            return of(operation, first[0] if len(first) == 1 else ast.BoolOp(node.op, first), last)
        if isinstance(node, ast.UnaryOp):
            inner = of(operation or "-", node.operand)
            return inner.arguments[0] if isinstance(node.op, ast.UAdd) else inner
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
            return of(_OPERATORS[type(node.ops[0])], node.left, node.comparators[0])
        if not isinstance(node, ast.Call):
            raise self._refusal("only arithmetic, one comparison at a time, & | and ! are allowed")
        if (function := self._function(node)) in _OPTIONS:
            raise self._refusal(f"{function} cannot stand inside another function")
        if function not in ("I", *FUNCTIONS):
            known = ", ".join([*FUNCTIONS, "I", *_OPTIONS])
            raise self._refusal(f"the function {function!r} is unknown. The functions are {known}")
        if len(node.args) != 1 or node.keywords:
            raise self._refusal(f"{function} takes one argument")
        inner = of(function, node.args[0])
        return inner.arguments[0] if function == "I" else inner


def fault_of(variable: Variable) -> str | None:
    """Return what is wrong with a variable's options or argument, if anything is."""
    function, option = variable.function, variable.option
    if not variable.argument.columns():
        return "there is no column"
    if function in CALENDAR and variable.argument.column is None:
        return f"{function} takes the name of a column"
    if function == "poly" and not _is_count(option("degree"), MOST_DEGREE):
        return f"poly needs a degree from 1 to {MOST_DEGREE}"
    if function == "C" and isinstance(option("reference"), tuple):
        return "the reference must be one level"
    if function != "spline":
        return None
    knots = option("knots")
    if option("extend", "linear") not in ("linear", "flat"):
        return 'extend must be "linear" or "flat"'
    if (knots is None) == (option("df") is None):
        return "spline needs either df or knots"
    if knots is None:
        return None if _is_count(option("df"), MOST_DF) else f"df must be from 1 to {MOST_DF}"
    knots = knots if isinstance(knots, tuple) else (knots,)
    if (
        not 0 < len(knots) < MOST_DF
        or {*map(type, knots)} - {int, float}
        or len({*knots}) < len(knots)
    ):
        return f"knots must be from 1 to {MOST_DF - 1} different numbers"
    return None


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most
