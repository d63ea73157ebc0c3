"""A daily job, from Parquet files to SQL: load, forget a little, add today, fit, save and serve.

It needs PyArrow, DuckDB and the sql extra, and makes its own files.
"""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastreg as fr

HALF_LIFE = 3  # days
SURCHARGES = {"Alder Air": 0.0, "Birch Jet": 6.0, "Cedar Wings": -4.0}


def write_flights(path: Path, day: int, n: int = 20_000) -> None:
    """Write made-up flights, a few with no wind reading. From day 5, all take 10 minutes more."""
    rng = np.random.default_rng(day)
    carrier = rng.integers(len(SURCHARGES), size=n)
    distance, wind = rng.uniform(200, 3000, n), rng.normal(0, 25, n)
    minutes = 30 + distance / 13 - wind / 4 + np.take(list(SURCHARGES.values()), carrier)
    table = {
        "carrier": np.take(list(SURCHARGES), carrier),
        "distance": distance,
        "wind": pa.array(wind, mask=rng.random(n) < 0.02),
        "minutes": minutes + 10 * (day >= 5) + rng.normal(0, 8, n),
    }
    pq.write_table(pa.table(table), path)


def daily_job(flights: Path, state: Path) -> str:
    """Update the stored moments with one day's flights, and return the new model as SQL."""
    moments = fr.load(state) if state.exists() else fr.Moments(fr.Encoder(missing="impute"))
    moments = 0.5 ** (1 / HALF_LIFE) * moments
    for batch in pq.ParquetFile(flights).iter_batches():
        moments.update(batch.drop_columns("minutes"), batch["minutes"])
    sql = fr.Ridge(standardize=True).fit(moments).to_sql("duckdb")
    moments.save(state)
    return sql


with tempfile.TemporaryDirectory() as name:
    for day in range(1, 15):
        write_flights(today := Path(name, f"flights-{day}.parquet"), day)
        sql = daily_job(today, Path(name, "moments.json"))
        flight = "SELECT 'Birch Jet' AS carrier, 1300 AS distance, NULL::DOUBLE AS wind"
        print(f"day {day}: {duckdb.sql(flight).select(sql).fetchall()[0][0]:.0f} minutes")
