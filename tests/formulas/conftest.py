import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def clean():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 9, n),
            "a": rng.choice(list("pqr"), n),
            "b": rng.choice(list("tuvw"), n),
            "k": rng.integers(0, 3, n),
            "firm": rng.integers(0, 40, n),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 20_000, n), "h"),
        }
    )
    return table.assign(y=np.exp(rng.normal(size=n) * 0.3 + table.x * 0.2 + (table.a == "q")))


@pytest.fixture
def table(clean):
    return clean.copy()
