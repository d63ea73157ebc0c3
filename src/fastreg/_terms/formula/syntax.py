"""A parsed formula. It is data: nothing in it is ever run as Python."""

from collections.abc import Collection
from typing import Any, NamedTuple

MOST_DEPTH = 30  # of an expression

FUNCTIONS = "log", "log1p", "sqrt", "exp", "abs"
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
ARITHMETIC, LOGIC = ("+", "-", "*", "/", "^"), ("&", "|", "!")
CALENDAR = "year", "month", "weekday", "hour"
BASES = "poly", "spline"
COLUMN, CONSTANT, STRING = "column", "number", "text"
MISSING_ROWS = "missing"  # the function that gives an imputed column's indicator


class Expression(NamedTuple):
    """An operation on expressions, or a column, a number or a text with its value."""

    operation: str
    arguments: tuple[Any, ...]

    @property
    def is_leaf(self) -> bool:
        """Whether its one argument is a value."""
        return self.operation in (COLUMN, CONSTANT, STRING)

    @property
    def is_logical(self) -> bool:
        """Whether it is true or false."""
        return self.operation in COMPARISONS + LOGIC

    @property
    def column(self) -> str | None:
        """The name of the column that it is, if it is just one."""
        return self.arguments[0] if self.operation == COLUMN else None

    def columns(self) -> list[str]:
        """Return the names of the columns that it uses."""
        if self.is_leaf:
            return [self.arguments[0]] if self.operation == COLUMN else []
        return list(dict.fromkeys(name for inner in self.arguments for name in inner.columns()))

    def text(self, *, is_inner: bool = False) -> str:
        """Return it in the syntax of a formula."""
        if self.is_leaf:
            (value,) = self.arguments
            return (
                f"{value:g}"
                if self.operation == CONSTANT
                else value
                if self.column
                else repr(value)
            )
        if self.operation in FUNCTIONS:
            return f"{self.operation}({self.arguments[0].text()})"
        inner = [argument.text(is_inner=True) for argument in self.arguments]
        joined = f" {self.operation} ".join(inner) if len(inner) > 1 else self.operation + inner[0]
        return f"({joined})" if is_inner else joined


class Variable(NamedTuple):
    """One factor of a term's product, which may stand for several columns."""

    name: str  # as it was written
    argument: Expression
    function: str = ""  # "C", one of `BASES` or of `CALENDAR`, or none
    options: tuple[tuple[str, Any], ...] = ()

    def option(self, name: str, default: Any = None) -> Any:
        """Return the value of one of the function's options."""
        return dict(self.options).get(name, default)

    @property
    def column(self) -> str | None:
        """The name of the column that it is, if it is just one."""
        return None if self.function else self.argument.column

    @property
    def label(self) -> str:
        """The name that its levels are reported under."""
        return (self.function == "C" and self.argument.column) or self.name

    @property
    def identity(self) -> tuple[Expression, str]:
        """What decides its values or levels, whatever its name and reference."""
        return self.argument, "" if self.function == "C" else self.function


Product = tuple[Variable, ...]


class Formula(NamedTuple):
    """A left side, terms in R's order, and the terms after a bar."""

    response: Expression | None
    terms: tuple[Product, ...]
    absorbed: tuple[Product, ...]  # whose variables are all factors
    has_intercept: bool
    subtracted: tuple[str, ...] = ()  # columns that are named only to take them from a dot

    def absorbing(self, names: Collection[str]) -> Formula:
        """Return the formula with the effects of more columns. No term repeats an effect."""
        new = [(Variable(name, Expression(COLUMN, (name,)), "C"),) for name in names]

        def key(term: Product) -> frozenset[Any]:
            return frozenset(one.identity for one in term)

        absorbed = {key(term): term for term in [*self.absorbed, *new]}
        terms = tuple(term for term in self.terms if key(term) not in absorbed)
        plain = {one.name for term in terms for one in term if not one.function}

        def renamed(term: Product) -> Product:  # in a:x | x, the name x stays with the numbers
            each = {one.identity: one for one in term}.values()
            return tuple(
                one._replace(name=f"C({one.name})") if one.name in plain else one for one in each
            )

        return self._replace(terms=terms, absorbed=tuple(map(renamed, absorbed.values())))

    def variables(self) -> list[Variable]:
        """Return each variable of the right side once."""
        return list(dict.fromkeys(one for term in self.terms + self.absorbed for one in term))

    def columns(self) -> dict[str, bool]:
        """Return the columns of the right side, and whether each is only ever a factor."""
        only_factor: dict[str, bool] = {}
        for one in self.variables():
            is_factor = one.function == "C" and one.argument.column is not None
            for name in one.argument.columns():
                only_factor[name] = only_factor.get(name, True) and is_factor
        return only_factor

    def all_columns(self) -> list[str]:
        """Return the columns that a table must have: those of both sides, and any subtracted."""
        left = self.response.columns() if self.response else ()
        return list(dict.fromkeys([*self.columns(), *left, *self.subtracted]))


def product_name(term: Product, is_absorbed: bool) -> str:
    """Return a term's name."""
    return ":".join(one.label if is_absorbed else one.name for one in term)


def _spelling(name: str) -> frozenset[str]:
    """Return what two ways of writing one term, or one of its features, have in common."""
    return frozenset(
        "".join(name.split()).replace("**", "^").replace("`", "").replace('"', "'").split(":")
    )


def known_term(name: str, known: Collection[str]) -> str:
    """Return the known name that differs only in spaces, quotes or order; else the name itself."""
    if name in known:
        return name
    return next((other for other in known if _spelling(other) == _spelling(name)), name)
