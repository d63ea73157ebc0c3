"""CASE expressions that find a value by the levels of one or several columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from fastreg._data.values import Level, as_level, as_microseconds, is_date_level, parse_date
from fastreg._files.sql.arithmetic import binary, case, is_null
from fastreg._files.sql.dialects import Dialect, Sql, find_dialect

_BRANCHES = 32  # of one CASE, which a database tries in turn; more levels make a search tree


class Key(NamedTuple):
    """A value that tells a factor's levels apart."""

    value: Sql
    levels: list[Any]  # what it equals at each level
    is_missing: Sql
    is_computed: bool = False  # whether it can be NULL outside a function's domain, too


def column_key(dialect: Dialect, name: str, levels: list[Level]) -> Key:
    """Return the key of a column, in the type that its levels have."""
    column, types = dialect.column(name), {*map(type, levels)}
    if str not in types:
        number = dialect.call(dialect.number, x=column)
        if types in ({int}, {bool}):  # compared as they are, so that long ids keep their digits
            return Key(column, levels, is_null(number))
        return Key(number, list(map(float, levels)), is_null(number))
    if all(map(is_date_level, levels)):
        instants = [as_microseconds(parse_date(level)) for level in levels]
        return Key(dialect.call(dialect.instant, x=column), instants, is_null(column))
    if len(set(texts := list(map(str, levels)))) < len(levels):
        raise ValueError(
            f"Column {name!r} has levels that differ only in type, which no SQL column can hold."
        )
    return Key(dialect.call(dialect.text, x=column), texts, is_null(column))


def literal(dialect: Dialect, value: Level) -> Sql:
    """Return one of a key's levels."""
    if isinstance(value, str):
        return dialect.string(value)
    if isinstance(value, float):
        return dialect.constant(value) if abs(value) < float("inf") else exp.Null()
    return exp.convert(value)


def lookup(
    dialect: Dialect, key: Sql, pairs: Iterable[tuple[Any, Sql]], default: Sql | None = None
) -> Sql:
    """Return the expression that is paired with a key's value, or else the default."""

    def search(some: list[tuple[Any, Sql]]) -> Sql:
        if len(some) <= _BRANCHES:
            branches = ((literal(dialect, level), value) for level, value in some)
            return case(*branches, default=default, of=key)
        size = max(_BRANCHES, -(-len(some) // _BRANCHES))
        runs = [some[k : k + size] for k in range(0, len(some), size)]
        return by_range(dialect, key, [run[0][0] for run in runs[1:]], list(map(search, runs)))

    return search(sorted(pairs, key=lambda pair: pair[0]))


def by_range(dialect: Dialect, key: Sql, edges: list[Any], values: list[Sql]) -> Sql:
    """Return the value for the range that a key is in. Each edge starts the next range."""
    if len(values) > _BRANCHES:
        starts = range(0, len(values), _BRANCHES)
        runs = [
            by_range(dialect, key, edges[k : k + _BRANCHES - 1], values[k : k + _BRANCHES])
            for k in starts
        ]
        return by_range(dialect, key, [edges[k - 1] for k in starts[1:]], runs)
    tests = (binary(exp.LT, key, literal(dialect, edge)) for edge in edges)
    return case(*zip(tests, values[:-1], strict=True), default=values[-1])


def case_by_group(
    labels: Mapping[str, Sequence[Any]], cases: Mapping[int, Sql], default: Sql, dialect: str
) -> Sql:
    """Return a CASE that chooses an expression by the labels in some columns.

    Parameters
    ----------
    labels : dict
        For each column, the label of every group. They give the column its type.
    cases : dict
        The expressions of some groups, by position.
    default : expression
        For the other groups, and any new labels. A row that misses a label gets NULL.
    dialect : str

    Returns
    -------
    expression
    """
    found, keys, cells = find_dialect(dialect), [], list[list[Any]]()
    for name, column in labels.items():
        own = list(map(as_level, column))
        levels = list(dict.fromkeys(own))
        keys.append(key := column_key(found, name, levels))
        cells.append(list(map(dict(zip(levels, key.levels, strict=True)).get, own)))

    def nested(values: Mapping[int, Sql], groups: Iterable[int], j: int = 0) -> Sql:
        if j == len(keys):
            return values[min(groups)]
        members = defaultdict[Any, list[int]](list)
        for g in groups:
            members[cells[j][g]].append(g)
        inner = ((level, nested(values, own, j + 1)) for level, own in members.items())
        return lookup(found, keys[j].value, inner)

    gaps = [(key.is_missing, exp.Null()) for key in keys]
    if not cases:
        return case(*gaps, default=default)
    # The default may be long, so it is written once instead of at each leaf of the search.
    is_other = is_null(nested(dict.fromkeys(cases, exp.convert(1)), cases))
    return case(*gaps, (is_other, default), default=nested(cases, cases))
