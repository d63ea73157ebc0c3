"""From the text of a formula to its terms. formulaic does the algebra, on plain names alone."""

import math
import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from fastreg._base.checks import suggestion
from fastreg._data.frames import split_columns
from fastreg._terms.formula.calls import read_call
from fastreg._terms.formula.syntax import (
    BASES,
    COLUMN,
    MOST_DEPTH,
    Expression,
    Formula,
    Product,
    Variable,
    product_name,
)

MOST_CHARACTERS, MOST_TERMS, MOST_ORDER = 20_000, 10_000, 10


def parse(text: Any, columns: tuple[str, ...] = (), *, has_all: bool = False) -> Formula:
    """Return a formula's terms. A dot stands for the `columns` that are not on its left.

    If it `has_all` the columns of a table, any that is taken from the dot must be among them.
    """
    if not isinstance(text, str):
        raise TypeError(f'formula must be text, such as "y ~ a + b", not {text!r}.')
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"A formula may have at most {MOST_CHARACTERS:,} characters.")
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", text)
    if max(accumulate((c in "([") - (c in ")]") for c in bare), default=0) > MOST_DEPTH:
        raise ValueError(f"A formula may nest at most {MOST_DEPTH} brackets.")
    return _parse(text, columns if re.search(r"(?<![\w.])\.(?![\w.])", bare) else (), has_all)


def split_beside(text: str | None, X: Any, names: list[str]) -> tuple[Any, list[Any]]:
    """As `split_columns`, but a column stays in X too if a formula takes it from its dot."""
    rest, columns = split_columns(X, names)
    if text is not None and (kept := {*names} & {*parse(text, tuple(names)).subtracted}):
        others = [name for name in names if name not in kept]
        rest = split_columns(X, others)[0] if others else X
    return rest, columns


@lru_cache(maxsize=64)
def _parse(text: str, columns: tuple[str, ...], has_all: bool) -> Formula:
    try:
        from formulaic.errors import FormulaicError
    except ImportError:
        raise ImportError('Formulas need formulaic: pip install ".[formula]".') from None
    variables: list[Variable] = []
    try:
        parser = _Parser(text, columns, variables)
        written_out = variables.copy()  # the dot adds others
        formula = parser.formula()
    except FormulaicError as error:
        reason = re.sub(
            r"\bv(\d+)\b", lambda found: variables[int(found[1])].name, str(error).split("\n")[0]
        )
        raise ValueError(f"The formula {text!r} is not understood: {reason}") from None
    if not columns:
        return formula
    written = dict.fromkeys(name for one in written_out for name in one.argument.columns())
    known = {*columns, *(formula.response.columns() if formula.response else ())}
    for name in written if has_all else ():
        if name not in known:
            raise ValueError(
                f"The formula has {name!r}, which is no column of X.{suggestion(name, columns)}"
            )
    used = _parse(text, (), False).all_columns()
    return formula._replace(subtracted=tuple(x for x in written if x in known and x not in used))


class _Parser:
    """Each variable gets the name v0, v1 and so on."""

    def __init__(self, text: str, columns: tuple[str, ...], variables: list[Variable]) -> None:
        from formulaic.parser.algos.tokenize import tokenize

        self.text, self.columns, self.variables = text, columns, variables
        self.numbers: dict[Any, int] = {}
        self.sides: list[list[str]] = [[]]  # words, cut before each ~ and |
        for token in tokenize(text):
            kind, word = token.kind and token.kind.value, token.token
            if word == "." and text[token.source_start or 0] != "`":
                self.sides[-1].append(".")
            elif kind == "name":
                self.sides[-1].append(self._word(_column(word)))
            elif kind == "python":
                self.sides[-1].append(self._word(read_call(word)))
            else:
                for piece in (
                    filter(None, re.split("([~|])", word)) if kind == "operator" else [word]
                ):
                    self.sides += [[]] * (piece in "~|" and len(piece) == 1)
                    self.sides[-1].append(piece)

    def _word(self, variable: Variable) -> str:
        if self.numbers.setdefault(variable[1:], len(self.variables)) == len(self.variables):
            self.variables.append(variable)
        return f"v{self.numbers[variable[1:]]}"

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The formula {self.text!r} {reason}.")

    def formula(self) -> Formula:
        left, *rest = self.sides
        signs = "".join(side[0] for side in rest)
        if signs not in ("", "~", "|", "~|"):
            raise self._refusal("must have the form y ~ terms, or y ~ terms | effects")
        if "~" not in signs:
            left, rest = [], [["~", *left], *rest]
        if not all(side[1:] for side in rest):
            raise self._refusal("has no terms after a ~ or a |")
        response = self._response(left)
        # As in fixest, a ^ between effects is their interaction.
        after = [":" if word == "^" else word for word in rest[1][1:]] if len(rest) > 1 else []
        absorbed = [tuple(map(_as_factor, term)) for term in self._terms(after, [])[0]]
        taken = {name for term in absorbed for one in term for name in one.argument.columns()}
        taken |= {*(response.columns() if response else ())}
        others = [self._word(_column(name)) for name in self.columns if name not in taken]
        terms, has_intercept = self._terms(rest[0][1:], others)
        if response is not None and any(
            (one.argument, one.function) == (response, "") for term in terms for one in term
        ):
            raise self._refusal("has its left side among the terms")
        formula = Formula(response, tuple(terms), tuple(absorbed), has_intercept).absorbing(())
        names = [product_name(term, False) for term in formula.terms]
        names += [product_name(term, True) for term in formula.absorbed]
        if len({*names}) < len(names):
            raise self._refusal("has two terms of one name")
        return formula

    def _response(self, words: list[str]) -> Expression | None:
        if not words:
            return None
        variable = self.variables[int(words[0][1:])] if re.fullmatch(r"v\d+", words[0]) else None
        if len(words) > 1 or variable is None or variable.function:
            raise self._refusal("needs one column or one function, such as I(a + b), left of the ~")
        return variable.argument

    def _terms(self, words: list[str], others: list[str]) -> tuple[list[Product], bool]:
        """Return the terms by their order, each with its variables as they first appear."""
        from formulaic.parser import DefaultFormulaParser

        if {"[", "]"} & {*words}:
            raise self._refusal("has a square bracket outside a function. Group terms with ( )")
        depths = accumulate((word == "(") - (word == ")") for word in words)
        if any(depth and word in ("0", "1") for word, depth in zip(words, depths, strict=True)):
            raise self._refusal("has a 0 or a 1 in brackets. Put it outside them")
        parser, text = DefaultFormulaParser(), " ".join(words)
        context = {"__formulaic_variables_available__": others}
        tree = parser.get_ast(text, context=dict(context))
        if tree and _most_terms(tree, len(others)) > MOST_TERMS + 1:
            raise self._refusal(f"could expand to more than {MOST_TERMS:,} terms")
        appearance = {word: k for k, word in reversed(list(enumerate([*words, *others])))}
        terms, has_intercept = [], False
        found: Any = parser.get_terms(text, context=context)
        for term in found.root:
            names = [factor.expr for factor in term.factors]
            if names == ["1"]:
                has_intercept = True
            elif not all(re.fullmatch(r"v\d+", name) for name in names):
                raise self._refusal("has a number outside I(), other than 0 or 1")
            elif len(names) > MOST_ORDER:
                raise self._refusal(f"has an interaction of more than {MOST_ORDER} variables")
            else:
                names.sort(key=appearance.__getitem__)
                terms.append(tuple(self.variables[int(name[1:])] for name in names))
        return sorted(terms, key=len), has_intercept


def _column(name: str) -> Variable:
    return Variable(name, Expression(COLUMN, (name,)))


def _as_factor(variable: Variable) -> Variable:
    if variable.function in BASES:
        raise ValueError(
            f"{variable.name} is not a factor, so it cannot follow the | of a formula."
        )
    return variable._replace(function=variable.function or "C")


def _most_terms(tree: Any, n_others: int) -> float:
    """Bound the terms that a tree expands to. A long sum is too deep for recursion."""
    nodes, sizes = [tree], dict[int, float]()
    for node in nodes:
        nodes += getattr(node, "args", [])
    for node in reversed(nodes):
        inner = [sizes[id(one)] for one in getattr(node, "args", [])]
        sign = node.operator.symbol if hasattr(node, "operator") else ""
        if sign in ("^", "**"):
            power = getattr(node.args[1], "token", "")
            size = max(inner[0], 2) ** min(int(power[:3]), 40) if power.isdecimal() else inner[0]
        elif sign == "*":
            size = math.prod(inner) + sum(inner)
        else:
            size = n_others if sign == "." else math.prod(inner) if sign == ":" else sum(inner) or 1
        sizes[id(node)] = min(size, 1e6)
    return max(sizes.values())
