"""Predictions, gradients, leverages and column moments."""

from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._reference.table import Table


@np.errstate(all="ignore")
def inner(a: Floats, b: Floats) -> float:
    """Return the dot product of two vectors."""
    return float(np.vdot(a, b))


@np.errstate(all="ignore")
def predict(table: Table, coef: Any, intercept: Any, out: Floats, start: int, stop: int) -> bool:
    """Fill rows of `out` with X @ coef.T + intercept, and return whether all are finite."""
    k, n = out.shape[1] if out.ndim == 2 else 1, table.n_features
    if np.size(coef) != k * n or np.size(intercept) not in (1, k):
        raise ValueError(f"coef_ and intercept_ do not describe {k} fit(s) on {n} features.")
    for rows, X in table.matrices(start, stop):
        out[rows] = (X @ np.reshape(coef, (k, n)).T + intercept).reshape(out[rows].shape)
    return bool(np.isfinite(out[start:stop]).all())


@np.errstate(all="ignore")
def correlate(table: Table, vector: Floats, start: int, stop: int) -> Floats:
    """Return X'v and then sum(v), over some rows."""
    products = sum(X.T @ vector[rows] for rows, X in table.matrices(start, stop))
    return np.append(products, vector[start:stop].sum())


@np.errstate(all="ignore")
def correlate_residuals(
    table: Table, coef: Floats, intercept: float, with_target: bool, start: int, stop: int
) -> tuple[Floats, float, float]:
    """Return X'(s r), sum(s r) and sum(s r^2), for weights s and residuals r."""
    products, total, squares = np.zeros(table.n_features), 0.0, 0.0
    for rows, X in table.matrices(start, stop):
        residual = (table.y[rows, 0].astype(float) if with_target else 0) - intercept - X @ coef
        weighted = table.weights[rows] * residual
        products += X.T @ weighted
        total, squares = total + weighted.sum(), squares + weighted @ residual
    return products, total, squares


class Projection:
    """z = (x - origin) @ matrix + offset for the rows of a table."""

    def __init__(self, table: Table, origin: Floats, matrix: Floats, offset: Floats) -> None:
        self.table, self.origin, self.matrix, self.offset = table, origin, matrix, offset
        self.width = matrix.shape[1]

    @np.errstate(all="ignore")
    def read(self, start: int, stop: int) -> Floats:
        """Return z for some rows."""
        blocks = self.table.blocks(start, stop, self.table.n_features)
        z = [
            (self.table.read(rows.start, rows.stop) - self.origin) @ self.matrix for rows in blocks
        ]
        return np.asarray(np.vstack([self.matrix[:0], *z]) + self.offset)

    def sum_by_cluster(
        self,
        errors: Floats,
        clusters: Array,
        n_clusters: int,
        directions: Floats,
        start: int,
        stop: int,
    ) -> tuple[Floats, Floats]:
        """Return each cluster's sums of error * z, and of weight * (z @ directions)^2."""
        z, rows = self.read(start, stop), slice(start, stop)
        scores, squares = (
            np.zeros((n_clusters, self.width)),
            np.zeros((n_clusters, directions.shape[1])),
        )
        np.add.at(scores, clusters[rows], errors[rows, None] * z)
        np.add.at(squares, clusters[rows], self.table.weights[rows, None] * (z @ directions) ** 2)
        return scores, squares


@np.errstate(all="ignore")
def leave_one_out(
    projection: Projection,
    target_means: Floats,
    gains: Floats,
    coefs: Floats,
    base: float,
    start: int,
    stop: int,
    leverages: Floats | None = None,
    residuals: Floats | None = None,
) -> Floats:
    """Return each target's weighted sum of squared leave-one-out residuals, for several fits."""
    table, totals = projection.table, np.zeros((len(coefs), gains.shape[1]))
    for rows in table.blocks(start, stop, projection.width + totals.size):
        z, s = projection.read(rows.start, rows.stop), table.weights[rows]
        h = base + z**2 @ gains
        if leverages is not None:
            leverages[rows] = h
        complement = 1 - s[:, None] * h
        complement[complement <= 1e-6] = np.nan  # 1 - leverage has lost too many digits
        for t, coef in enumerate(coefs):
            left_out = ((table.y[rows, t] - target_means[t])[:, None] - z @ coef) / complement
            totals[t] += s @ left_out**2
            if residuals is not None:
                residuals[rows, t] = left_out
    return totals


@np.errstate(all="ignore")
def column_moments(matrix: Array, weights: Floats, out: Floats) -> None:
    """Fill `out` with each column's weighted mean and centred sum of squares."""
    origin = matrix[weights.argmax()].astype(np.float64)
    offset = np.average(matrix - origin, axis=0, weights=weights)
    out[0], out[1] = origin + offset, weights @ (matrix - origin - offset) ** 2


def sparse_column_moments(
    compressed: tuple[Array, Array, Floats], weights: Floats, out: Floats
) -> None:
    """As `column_moments`, for compressed sparse columns: the zeros count as one more row."""
    indptr, indices, values = compressed
    total, n_weighted = weights.sum(), np.count_nonzero(weights)
    for j in range(len(indptr) - 1):
        stored = slice(indptr[j], indptr[j + 1])
        s = weights[indices[stored]]
        rest = max(total - s.sum(), 0) if np.count_nonzero(s) < n_weighted else 0
        column_moments(np.append(values[stored], 0)[:, None], np.append(s, rest), out[:, j : j + 1])
