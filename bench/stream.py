"""Streams 200 million rows in a process of its own, so that its peak memory is the stream's."""

import time
import timeit

import numpy as np
import psutil

import fastreg as fr

BATCH, N_BATCHES, N_COLUMNS = 500_000, 400, 20

rng = np.random.default_rng(0)
coef = rng.standard_normal(N_COLUMNS)
# Drawing four billion values would take a minute, so each batch is a new window on one pool.
pool = rng.standard_normal((3 * BATCH, N_COLUMNS))
signal = np.einsum("ij,j->i", pool, coef)
generating, peak = 0.0, 0


def batches():
    global generating, peak
    for k in range(N_BATCHES):
        start = time.perf_counter()
        first = k % 2 * BATCH + rng.integers(BATCH)
        rows = slice(first, first + BATCH)
        batch = pool[rows], signal[rows] + rng.standard_normal(BATCH)
        peak = max(peak, psutil.Process().memory_info().rss)
        generating += time.perf_counter() - start
        yield batch


y = signal + rng.standard_normal(len(pool))
in_memory = np.median(
    timeit.repeat(lambda: fr.LinearRegression().fit(pool, y), number=1, repeat=21)
)
start = time.perf_counter()
model = fr.LinearRegression().fit_batches(batches())
seconds = time.perf_counter() - start - generating
np.testing.assert_allclose(model.coef_, coef, atol=1e-3)
print(
    f"stream: {BATCH * N_BATCHES:,} rows x {N_COLUMNS} in {seconds:.2f} s, "
    f"{in_memory / len(pool) * BATCH * N_BATCHES / seconds:.0%} of the in-memory rate "
    "(target 80%), "
    f"peak memory {peak / 1e6:.0f} MB (target 500)"
)
