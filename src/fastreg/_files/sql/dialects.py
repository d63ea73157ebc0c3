"""What differs between databases: their functions, and the names and text that they can hold."""

import re
from collections.abc import Mapping
from functools import cache
from typing import ClassVar, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.dialects.sqlite import SQLite

from fastreg._base.checks import check_choice

type Sql = exp.Expr

_NEVER = r"[\0\ud800-\udfff]"


class Dialect(NamedTuple):
    """A database's limits, and its SQL for some functions of `x`; see `Dialect.call`."""

    name: str
    number: str  # a number or a boolean as a double, with NULL for NaN
    text: str  # as text that compares by code point
    naive: str  # a date, or a timestamp without a time zone, as microseconds since 1970
    zoned: str  # the same for a timestamp with one
    instant: str  # the same for either, or for ISO text
    duration: str  # as days
    clock: str  # whole seconds since 1970 as a timestamp without a time zone
    in_zone: str | None  # such a timestamp, moved from UTC to the clock of `zone`
    calendar: Mapping[str, str]  # the parts of such a timestamp
    ranked: str | None  # the value in an array that has `k` others before it, once sorted
    casts_literals: bool = False  # whether 1.5e0 would be a decimal
    ignores_case: bool = True  # in names
    longest_name: int = 2**31  # in bytes
    bad_name: str = _NEVER
    bad_text: str = _NEVER

    def call(self, template: str, **arguments: Sql) -> Sql:
        """Return the tree of a template in this dialect, with trees in place of its columns."""
        return _parse(template, self.name).transform(
            lambda node: arguments.get(node.name, node) if type(node) is exp.Column else node
        )

    def constant(self, value: float) -> Sql:
        """Return a double, with all its digits, or NULL for NaN."""
        if value != value:
            return exp.Null()
        digits = repr(float(value) + 0.0)
        if self.casts_literals:
            return exp.Cast(this=exp.Literal.string(digits), to=exp.DataType.build("double"))
        return exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)

    def string(self, text: str) -> Sql:
        """Return a text literal."""
        if found := re.search(self.bad_text, text):
            raise ValueError(
                f"{self.name} cannot hold {found[0]!r} in the level {text!r}. Rename the level."
            )
        return exp.Literal.string(text)

    def column(self, name: str) -> Sql:
        """Return a quoted column."""
        if found := re.search(self.bad_name, name):
            raise ValueError(
                f"{self.name} cannot hold {found[0]!r} in the name {name!r}. Rename the column."
            )
        if not 0 < len(name.encode()) <= self.longest_name:
            raise ValueError(
                f"{self.name} cannot hold a name as {'long' if name else 'short'} as {name!r}. "
                "Rename the column."
            )
        return exp.Column(this=exp.Identifier(this=name, quoted=True))


@cache
def _parse(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect=dialect)


def _calendar(weekday: str) -> dict[str, str]:
    parts = {part: f"EXTRACT({part.upper()} FROM x)" for part in ("year", "month", "hour")}
    return parts | {"weekday": weekday}


# A model does not record which of its numbers were booleans, and PostgreSQL and BigQuery cast no
# boolean to a double. Text is the one type that both reach from every column, with all its digits.
_THROUGH_TEXT = (
    "CASE CAST(x AS {text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN '{nan}' THEN NULL "
    "ELSE {otherwise} END"
)
_NOT_NAN = "NULLIF(CAST({} AS DOUBLE), CAST('NaN' AS DOUBLE))"
_INTERVAL_PARTS = (
    "(EXTRACT(DAY FROM x) + EXTRACT(HOUR FROM x) / 24e0 + EXTRACT(MINUTE FROM x) / 1440e0 "
    "+ ({}) / 86400e0)"
)
_POSTGRES_EPOCH = "CAST(EXTRACT(EPOCH FROM {}) * 1000000 AS BIGINT)"
# SQLite's own functions round to milliseconds, so the fraction of a second is read from the text.
_SQLITE_FRACTION = "CASE SUBSTR(x, 20, 1) WHEN '.' THEN CAST(SUBSTR(x, 20) AS REAL) ELSE 0 END"
_SQLITE_EPOCH = (
    f"(ROUND((JULIANDAY(x) - 2440587.5) * 86400 - {_SQLITE_FRACTION}) * 1000000 "
    f"+ ROUND({_SQLITE_FRACTION} * 1000000))"
)
_SPARK_1970 = "CAST('1970-01-01' AS TIMESTAMP_NTZ)"
_SPARK_EPOCH = f"TIMESTAMPDIFF(MICROSECOND, {_SPARK_1970}, TRY_CAST(x AS TIMESTAMP_NTZ))"
_SPARK_UNUSABLE = _NEVER + r"|\$\{"  # it substitutes variables, even between quotes

_DIALECTS = (
    Dialect(
        "duckdb",
        number=_NOT_NAN.format("x"),
        text="(CAST(x AS TEXT) COLLATE C)",
        naive="EPOCH_US(x)",
        zoned="EPOCH_US(x)",
        instant="CASE TYPEOF(x) WHEN 'TIMESTAMP WITH TIME ZONE' "
        "THEN EPOCH_US(TRY_CAST(x AS TIMESTAMPTZ)) ELSE EPOCH_US(TRY_CAST(x AS TIMESTAMP)) END",
        duration="(EPOCH(x) / 86400e0)",
        clock="MAKE_TIMESTAMP(CAST(x AS BIGINT) * 1000000)",
        in_zone="TIMEZONE(zone, TIMEZONE('UTC', x))",
        calendar=_calendar("EXTRACT(ISODOW FROM x)"),
        ranked="LIST_EXTRACT(LIST_SORT(x, 'ASC'), k + 1)",
    ),
    Dialect(
        "postgres",
        number=_THROUGH_TEXT.format(
            text="TEXT",
            nan="NaN",
            otherwise="CASE CAST(PG_TYPEOF(x) AS TEXT) WHEN 'real' THEN "
            "CAST(CAST(x AS TEXT) AS REAL) ELSE CAST(CAST(x AS TEXT) AS DOUBLE PRECISION) END",
        ),
        text='(CAST(x AS TEXT) COLLATE "C")',
        naive=_POSTGRES_EPOCH.format("x"),
        zoned=_POSTGRES_EPOCH.format("x"),
        instant="CASE WHEN CAST(PG_TYPEOF(x) AS TEXT) = 'timestamp with time zone' "
        f"THEN {_POSTGRES_EPOCH.format('CAST(x AS TIMESTAMPTZ)')} "
        "WHEN CAST(PG_TYPEOF(x) AS TEXT) IN ('date', 'timestamp without time zone') "
        "OR CAST(x AS TEXT) ~ '^[0-9]{4}-[0-9]{2}-[0-9]{2}' "
        f"THEN {_POSTGRES_EPOCH.format('CAST(x AS TIMESTAMP)')} END",
        duration="(CAST(EXTRACT(EPOCH FROM x) AS DOUBLE PRECISION) / 86400)",
        clock="TIMEZONE('UTC', TO_TIMESTAMP(x))",
        in_zone="TIMEZONE(zone, TIMEZONE('UTC', x))",
        calendar=_calendar("EXTRACT(ISODOW FROM x)"),
        ranked="(SELECT v FROM UNNEST(x) AS sorted(v) ORDER BY v LIMIT 1 OFFSET k)",
        casts_literals=True,
        ignores_case=False,
        longest_name=63,
    ),
    Dialect(
        "sqlite",
        number="CAST(x AS REAL)",
        text="(CAST(x AS TEXT) COLLATE BINARY)",
        naive=_SQLITE_EPOCH,
        zoned=_SQLITE_EPOCH,
        instant=_SQLITE_EPOCH,
        duration="CAST(x AS REAL)",
        clock="DATETIME(x, 'unixepoch')",
        in_zone=None,
        calendar={
            "year": "CAST(STRFTIME('%Y', x) AS INTEGER)",
            "month": "CAST(STRFTIME('%m', x) AS INTEGER)",
            "hour": "CAST(STRFTIME('%H', x) AS INTEGER)",
            "weekday": "((STRFTIME('%w', x) + 6) % 7 + 1)",
        },
        ranked=None,
    ),
    Dialect(
        "spark",
        number=_NOT_NAN.format("x"),
        text="CAST(x AS STRING)",
        naive=_SPARK_EPOCH,
        zoned="UNIX_MICROS(x)",
        instant="CASE TYPEOF(x) WHEN 'timestamp' THEN UNIX_MICROS(TRY_CAST(x AS TIMESTAMP)) "
        f"ELSE {_SPARK_EPOCH} END",
        duration=_INTERVAL_PARTS.format("EXTRACT(SECOND FROM x)"),
        clock=f"({_SPARK_1970} + MAKE_DT_INTERVAL(0, 0, 0, x))",
        in_zone="CONVERT_TIMEZONE('UTC', zone, x)",
        calendar=_calendar("EXTRACT(DOW_ISO FROM x)"),
        ranked="ELEMENT_AT(SORT_ARRAY(x), k + 1)",
        bad_name=_SPARK_UNUSABLE,
        bad_text=_SPARK_UNUSABLE,
    ),
    Dialect(
        "bigquery",
        number=_THROUGH_TEXT.format(
            text="STRING", nan="nan", otherwise="CAST(CAST(x AS STRING) AS FLOAT64)"
        ),
        text="CAST(x AS STRING)",
        naive="UNIX_MICROS(CAST(x AS TIMESTAMP))",
        zoned="UNIX_MICROS(x)",
        instant="UNIX_MICROS(SAFE_CAST(x AS TIMESTAMP))",
        duration=_INTERVAL_PARTS.format(
            "EXTRACT(SECOND FROM x) + EXTRACT(MICROSECOND FROM x) / 1e6"
        ),
        clock="DATETIME(TIMESTAMP_SECONDS(CAST(x AS INT64)))",
        in_zone="DATETIME(TIMESTAMP(x), zone)",
        calendar=_calendar("(MOD(EXTRACT(DAYOFWEEK FROM x) + 5, 7) + 1)"),
        ranked="(SELECT v FROM UNNEST(x) AS v ORDER BY v LIMIT 1 OFFSET k)",
        longest_name=300,
        bad_name=_NEVER + r'|[\x01-\x1f!"$()*,./;?@\[\\\]^`{}~]',
    ),
    Dialect(
        "snowflake",
        number=_NOT_NAN.format("TO_VARIANT(x)"),  # a boolean reaches a double only as a variant
        text="CAST(x AS VARCHAR)",
        naive="DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ))",
        zoned="DATE_PART(EPOCH_MICROSECOND, x)",
        instant="CASE WHEN IS_TIMESTAMP_TZ(TO_VARIANT(x)) OR IS_TIMESTAMP_LTZ(TO_VARIANT(x)) "
        "THEN DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_TZ)) "
        "ELSE DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ)) END",
        duration="CAST(x AS DOUBLE)",
        clock="DATEADD(SECOND, CAST(x AS BIGINT), CAST('1970-01-01' AS TIMESTAMP_NTZ))",
        in_zone="CONVERT_TIMEZONE('UTC', zone, x)",
        calendar=_calendar("DAYOFWEEKISO(x)"),
        ranked="CAST(GET(ARRAY_SORT(x), k) AS DOUBLE)",
        casts_literals=True,
        ignores_case=False,
        longest_name=255,
    ),
)


class _BacktickSQLite(SQLite):
    """SQLite takes a name in double quotes for text if no column has it. In backticks it fails."""

    class Tokenizer(SQLite.Tokenizer):
        IDENTIFIERS: ClassVar = ["`"]


def find_dialect(name: str) -> Dialect:
    """Return the dialect of a name."""
    known = {dialect.name: dialect for dialect in _DIALECTS}
    return known[check_choice("dialect", "postgres" if name == "postgresql" else name, known)]


def render(expression: Sql, dialect: str) -> str:
    """Return the text of an expression that was built for a dialect."""
    found = find_dialect(dialect)
    if found.ignores_case:
        spellings: dict[bytes, str] = {}
        for name in (node.name for node in expression.find_all(exp.Identifier) if node.quoted):
            if (twin := spellings.setdefault(name.encode().lower(), name)) != name:
                raise ValueError(
                    f"{found.name} cannot tell the columns {twin!r} and {name!r} apart. Rename one."
                )
    return expression.sql(_BacktickSQLite if found.name == "sqlite" else found.name)
