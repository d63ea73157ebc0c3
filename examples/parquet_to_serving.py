"""From Parquet files, through a cross-validated lasso, to a saved model and a served row.

It needs PyArrow, and makes its own files.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

import fastreg as fr

SURCHARGES = {"Alder Air": 0.0, "Birch Jet": 6.0, "Cedar Wings": -4.0}


def write_flights(path: Path, seed: int, n: int = 50_000) -> None:
    """Write made-up flights, a few of them with no wind reading."""
    rng = np.random.default_rng(seed)
    carrier = rng.integers(len(SURCHARGES), size=n)
    distance, wind = rng.uniform(200, 3000, n), rng.normal(0, 25, n)
    minutes = 30 + distance / 13 - wind / 4 + np.take(list(SURCHARGES.values()), carrier)
    table = {
        "carrier": np.take(list(SURCHARGES), carrier),
        "distance": distance,
        "wind": pa.array(wind, mask=rng.random(n) < 0.02),
        "minutes": minutes + rng.normal(0, 8, n),
    }
    pyarrow.parquet.write_table(pa.table(table), path)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for month in range(1, 7):
        write_flights(folder / f"flights-{month}.parquet", seed=month)

    batches = pyarrow.dataset.dataset(folder).to_batches()
    model = fr.LassoCV(standardize=True, encoder=fr.Encoder(missing="impute"))
    model.fit_batches(batches, target="minutes")
    print(model.coef_table())
    model.save(folder / "model.json")

    served = fr.load(folder / "model.json")
    flight = {"carrier": "Birch Jet", "distance": 1300, "wind": None}
    print(f"{flight} takes {served.predict_one(flight):.0f} minutes")
