"""Fit a million rows, and time the fit beside NumPy's."""

import timeit

import numpy as np

import fastreg as fr

rng = np.random.default_rng(0)
X = rng.standard_normal((1_000_000, 20))
y = X @ np.arange(1, 21) + 5 + rng.standard_normal(len(X))

model = fr.LinearRegression().fit(X, y)
print(model.coef_table())
print(f"R2 {model.score(X, y):.6f}, backend {fr.backend()}")

with_ones = np.column_stack([X, np.ones(len(X))])
ours = min(timeit.repeat(lambda: fr.LinearRegression().fit(X, y), number=1, repeat=3))
numpy = min(timeit.repeat(lambda: np.linalg.lstsq(with_ones, y), number=1, repeat=3))
print(f"fastreg {ours * 1e3:.0f} ms, numpy.linalg.lstsq {numpy * 1e3:.0f} ms: {numpy / ours:.1f}x")
