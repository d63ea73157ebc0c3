"""Running an expression over a frame in a real database."""

import datetime
import os
import sqlite3
import subprocess
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

POSTGRES = os.environ.get("FASTREG_POSTGRES")  # a connection string, which `.ci/release` sets
SESSION_ZONE = "Asia/Kathmandu"  # no result may depend on it


def as_table(rows):
    """Return an Arrow table, in which a NaN of a NumPy column stays apart from NULL."""
    if isinstance(rows, np.ndarray):
        rows = pd.DataFrame(rows).add_prefix("x")
    columns = {
        str(name): pa.array(values, from_pandas=values.dtype not in (np.float64, np.float32))
        for name, values in rows.items()
    }
    return pa.table({**columns, "row number": np.arange(len(rows))})


def quoted(text, mark='"'):
    return mark + text.replace(mark, 2 * mark) + mark


def run(dialect, expression, rows):
    """Return an expression's value in each row, with NaN for NULL. It may not be NaN itself."""
    query = f'SELECT {expression} FROM new_rows ORDER BY "row number"'
    values = {"duckdb": _duckdb, "sqlite": _sqlite, "postgres": _postgres}[dialect](
        query, as_table(rows)
    )
    assert all(value is None or (type(value) is float and value == value) for value in values)
    return np.array(values, dtype=float)


def _duckdb(query, table):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute(f"SET TimeZone = '{SESSION_ZONE}'")
        database.from_arrow(table).create("new_rows")
        return [value for (value,) in database.execute(query).fetchall()]


def _sqlite(query, table):
    def stored(value):
        if isinstance(value, datetime.timedelta):
            return value / datetime.timedelta(days=1)
        return str(value) if isinstance(value, datetime.date) else value

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE new_rows ({', '.join(map(quoted, table.column_names))})")
        database.executemany(
            f"INSERT INTO new_rows VALUES ({', '.join('?' * table.num_columns)})",
            ([*map(stored, row.values())] for row in table.to_pylist()),
        )
        return [value for (value,) in database.execute(query)]


def _postgres_type(dtype):
    if pa.types.is_dictionary(dtype):
        return _postgres_type(dtype.value_type)
    if pa.types.is_timestamp(dtype):
        return "timestamptz" if dtype.tz else "timestamp"
    names = {"double": "float8", "float": "float4", "int32": "int4", "int64": "int8"}
    names |= {"bool": "bool", "date32": "date", "duration": "interval"}
    return names.get(str(dtype).split("[")[0], "text")


def _postgres(query, table):
    def literal(value):
        if isinstance(value, datetime.timedelta):
            value = f"{value // datetime.timedelta(microseconds=1)} microseconds"
        return "NULL" if value is None else quoted(str(value), "'")

    columns = ", ".join(f"{quoted(one.name)} {_postgres_type(one.type)}" for one in table.schema)
    rows = ", ".join(f"({', '.join(map(literal, row.values()))})" for row in table.to_pylist())
    script = (
        f"SET TIME ZONE '{SESSION_ZONE}'; CREATE TEMPORARY TABLE new_rows ({columns});"
        f"INSERT INTO new_rows VALUES {rows}; {query};"
    )
    options = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-P", "null=NULL"]
    done = subprocess.run(["psql", *options, POSTGRES], input=script.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[:500]
    return [None if line == b"NULL" else float(line) for line in done.stdout.split()]
