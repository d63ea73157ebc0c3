"""Arithmetic on doubles. NULL passes through it, and a value outside a domain becomes NULL."""

from collections.abc import Iterable
from functools import reduce

from sqlglot import exp

from fastreg._files.sql.dialects import Dialect, Sql
from fastreg._predictors.predictor import LARGEST_LOG

_CHAIN = 32  # terms added in a row; databases limit both an expression's depth and its brackets
_LEAST_LOG = -500.0  # PostgreSQL fails on underflow, so an exponential stays far above it
_SERIES_BELOW = 1e-4  # where three terms of log(1 + x) are more exact than rounding 1 + x
_IN_PLACE_OF_NULL = 1e308


def bracketed(x: Sql) -> Sql:
    """Return an expression that can stand beside any operator."""
    return exp.Paren(this=x) if isinstance(x, exp.Binary | exp.Not) else x


def binary(operator: type[exp.Binary], a: Sql, b: Sql) -> Sql:
    """Return an operation on two expressions, with the brackets that they need."""
    return operator(this=bracketed(a), expression=bracketed(b))


def function(name: str, *arguments: Sql) -> Sql:
    """Return a call of a function that every dialect has under that name."""
    return exp.Anonymous(this=name, expressions=list(arguments))


def case(*branches: tuple[Sql, Sql], default: Sql | None = None, of: Sql | None = None) -> Sql:
    """Return the value of the first branch whose condition holds, or equals `of`."""
    if not branches:
        return default or exp.Null()
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(this=of, ifs=ifs, default=None if isinstance(default, exp.Null) else default)


def is_null(x: Sql) -> Sql:
    """Return whether a value is NULL."""
    return binary(exp.Is, x, exp.Null())


def indicator(condition: Sql) -> Sql:
    """Return a condition as the double 0 or 1."""
    whole = exp.Cast(this=condition, to=exp.DataType.build("int"))
    return exp.Cast(this=whole, to=exp.DataType.build("double"))


def total(dialect: Dialect, terms: Iterable[Sql]) -> Sql:
    """Return a sum, as a tree whose depth grows with the logarithm of its length."""
    parts = [x if type(x) is exp.Mul else bracketed(x) for x in terms] or [dialect.constant(0)]
    while len(parts) > 1:
        chains = (parts[k : k + _CHAIN] for k in range(0, len(parts), _CHAIN))
        parts = [reduce(lambda a, b: exp.Add(this=a, expression=b), chain) for chain in chains]
        parts = list(map(bracketed, parts)) if len(parts) > 1 else parts
    return parts[0]


def product(factors: Iterable[Sql]) -> Sql:
    """Return the product of one or more factors."""
    return reduce(lambda a, b: exp.Mul(this=a, expression=b), map(bracketed, factors))


def shifted(dialect: Dialect, x: Sql, origin: float) -> Sql:
    """Return x - origin."""
    return binary(exp.Sub, x, dialect.constant(origin)) if origin else x


def quotient(dialect: Dialect, a: Sql, b: Sql) -> Sql:
    """Return a / b."""
    return dialect.call("a / NULLIF(b, 0)", a=bracketed(a), b=b)


def whole_power(x: Sql, k: int) -> Sql:
    """Return x to a positive whole power, which names x only once."""
    return x if k == 1 else function("POWER", x, exp.Literal.number(k))


def power(dialect: Dialect, a: Sql, b: Sql) -> Sql:
    """Return a to any power."""
    template = "CASE WHEN a > 0 OR (a = 0 AND b >= 0) OR (a < 0 AND b = FLOOR(b)) THEN c END"
    return dialect.call(template, a=bracketed(a), b=bracketed(b), c=function("POWER", a, b))


def clip(dialect: Dialect, x: Sql, low: float, high: float) -> Sql:
    """Return x within some bounds, which may be infinite."""
    bounds = [(exp.LT, low), (exp.GT, high)]
    finite = [(test, dialect.constant(end)) for test, end in bounds if abs(end) < float("inf")]
    return case(*((binary(test, x, end), end) for test, end in finite), default=x)


def at_least(dialect: Dialect, x: Sql, low: float, null_from: float = _IN_PLACE_OF_NULL) -> Sql:
    """Return max(x, low), or NULL from some value on. Unlike `clip`, it names x only once.

    Databases disagree on whether GREATEST and LEAST skip a NULL, so they are given none.
    """
    top, bottom = dialect.constant(null_from), dialect.constant(low)
    raised = _extreme(dialect, "GREATEST", function("COALESCE", x, top), bottom)
    return function("NULLIF", _extreme(dialect, "LEAST", raised, top), top)


def _extreme(dialect: Dialect, name: str, a: Sql, b: Sql) -> Sql:
    return function(
        {"GREATEST": "MAX", "LEAST": "MIN"}[name] if dialect.name == "sqlite" else name, a, b
    )


def exponential(dialect: Dialect, x: Sql) -> Sql:
    """Return exp(x), or NULL where it overflows."""
    return function("EXP", at_least(dialect, x, _LEAST_LOG, LARGEST_LOG))


def log(dialect: Dialect, x: Sql) -> Sql:
    """Return the natural logarithm. Whether GREATEST skips a NULL or not, that stays NULL."""
    zero = dialect.constant(0)
    return function("LN", function("NULLIF", _extreme(dialect, "GREATEST", x, zero), zero))


def log1p(dialect: Dialect, x: Sql) -> Sql:
    """Return log(1 + x), which most databases lack."""
    template = f"CASE WHEN ABS(x) < {_SERIES_BELOW} THEN x * (1 - x * (0.5 - x / 3)) ELSE y END"
    y = log(dialect, binary(exp.Add, dialect.constant(1), x))
    return dialect.call(template, x=bracketed(x), y=y)


def non_negative(dialect: Dialect, x: Sql) -> Sql:
    """Return x, or NULL if it is negative."""
    return dialect.call("CASE WHEN x >= 0 THEN x END", x=bracketed(x))


def order_statistic(dialect: Dialect, values: list[Sql], k: int) -> Sql:
    """Return the value that has k others before it once they are sorted. None may be NULL."""
    rank = exp.Literal.number(k)
    if dialect.ranked is not None:
        return dialect.call(dialect.ranked, x=exp.Array(expressions=values), k=rank)
    rows = exp.Values(expressions=[exp.Tuple(expressions=[value]) for value in values])
    query = exp.select("column1").from_(exp.Subquery(this=rows)).order_by("1").limit(1).offset(rank)
    return exp.Subquery(this=query)
