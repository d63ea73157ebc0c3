"""Cholesky factors: one that reveals the rank, and one for a changing support."""

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._reference.double_double import Wide, outer

_WIDE_NOISE = 2.0**-90  # the relative rounding error of double-double sums
_INDEPENDENT_SHARE = 1e-4  # a column that keeps this share of its variance is never dependent
_LEAST_PIVOT, _SOUND_PIVOT = 2e-15, 1e-9  # as shares of the diagonal


class Factor:
    """U'U = the features' scatter plus a ridge, taking first what stands furthest above noise."""

    def __init__(
        self,
        mean: Floats,
        scatter: Floats,
        n: int,
        ridge: float | Floats,
        resolution: float | Floats,
    ) -> None:
        self.mean, self.scatter, self.n = Wide(*mean), Wide(*scatter), n
        spread = scatter[0].diagonal()[:n]
        raw = spread + mean[0, -1] * mean[0, :n] ** 2
        varies = spread > resolution**2 * raw
        noise = np.maximum((resolution * (1 + np.sqrt(n))) ** 2, _WIDE_NOISE) * raw
        noise = np.minimum(noise, _INDEPENDENT_SHARE * spread)
        noise = np.where(varies, np.maximum(noise, _WIDE_NOISE * (spread + ridge)), np.inf)
        rest = self.scatter[:n, :n] + Wide(np.eye(n) * ridge)
        self.norms = np.sqrt(rest.high.diagonal())
        self.upper = Wide(np.zeros((n, n)))  # a row per pivot, columns in the features' order
        pivots: list[int] = []
        while (height := rest.high.diagonal() / noise).max() > 1:
            j = int(height.argmax())
            row = self.upper[len(pivots)] = rest[j] / rest[j, j].sqrt()
            if len(scatter) == 2:
                rest = rest - outer(row, row)
            else:
                rest = Wide(rest.high - np.outer(row.high, row.high))
            rest[j], rest[:, j] = Wide(0), Wide(0)
            pivots.append(j)
        self.rank, self.n_constant = len(pivots), int(n - varies.sum())
        self.order = np.array(pivots + sorted(set(range(n)) - set(pivots)), dtype=np.intp)

    def root(self) -> Floats:
        """Return R, of `rank` rows and in the features' order, with R'R the factored matrix."""
        return self.upper.high[: self.rank]

    def _solve_halfway(self, columns: Wide) -> Wide:
        basis = self.order[: self.rank]
        upper, x = self.upper[: self.rank, basis], columns[basis]
        for i in range(self.rank):
            x[i] = x[i] / upper[i, i]
            x[i + 1 :] = x[i + 1 :] - outer(upper[i, i + 1 :], x[i])
        return x

    def _solve(self, columns: Wide) -> Wide:
        basis = self.order[: self.rank]
        upper, x = self.upper[: self.rank, basis], self._solve_halfway(columns)
        for i in reversed(range(self.rank)):
            x[i] = x[i] / upper[i, i]
            x[:i] = x[:i] - outer(upper[:i, i], x[i])
        out = Wide(np.zeros(columns.high.shape))
        out[basis] = x
        return out

    def regress(self, first: int, stop: int) -> Floats:
        """Return, for some columns, the coefficients, intercept and sum of squares left."""
        products, chosen = (
            Wide(*self.scatter[first:stop, : self.n].planes().swapaxes(1, 2)),
            np.arange(first, stop),
        )
        coef = self._solve(products)
        intercept = self.mean[chosen] - (self.mean[: self.n, None] * coef).sum()
        left = (
            self.scatter[chosen, chosen.clip(max=self.scatter.high.shape[1] - 1)]
            - (products * coef).sum()
        )
        return np.dstack([coef.planes().swapaxes(1, 2), intercept.planes(), left.planes()]).copy()

    def solve(self, vectors: Floats) -> Floats:
        """Return the inverse of the basis's block times each row; zero off the basis."""
        return np.ascontiguousarray(self._solve(Wide(vectors.T)).high.T)

    def whiten(self, vectors: Floats) -> Floats:
        """Return U^-T times each row, with high and low parts on the first axis of both."""
        return self._solve_halfway(Wide(*vectors.swapaxes(1, 2))).planes().swapaxes(1, 2).copy()

    def inverse_diagonal(self) -> Floats:
        """Return the diagonal of the inverse of the basis's block, in float64; zero off it."""
        basis, out = self.order[: self.rank], np.zeros(self.n)
        out[basis] = (np.linalg.inv(np.triu(self.root()[:, basis])) ** 2).sum(axis=1)
        return out

    def condition(self) -> float:
        """Return the norm of the inverse correlation matrix."""
        if self.rank + self.n_constant < self.n:
            return np.inf
        basis = self.order[: self.rank]
        values = np.linalg.svd(self.root()[:, basis] / self.norms[basis], compute_uv=False)
        return float(values.min(initial=1) ** -2)


class SupportFactor:
    """U'U = the support's block of a Gram matrix, plus a ridge."""

    def __init__(self) -> None:
        self.support: Indices = np.zeros(0, dtype=np.intp)
        self.upper, self.ridge = np.zeros((0, 0)), 0.0

    def append(self, j: int, gram: Floats, ridge: float) -> None:
        """Add column j. Weak pivots divide nothing, and stay just above zero."""
        column, sound = np.zeros(len(self.support)), np.flatnonzero(~self.weak())
        column[sound] = _solve_triangle(
            self.upper[np.ix_(sound, sound)], gram[self.support[sound], j], "T"
        )
        diagonal = gram[j, j] + ridge
        pivot = diagonal - column @ column
        if pivot <= _SOUND_PIVOT * diagonal:
            pivot = np.clip(abs(pivot) / diagonal, _LEAST_PIVOT, _SOUND_PIVOT / 2) * diagonal
        self.upper = np.pad(self.upper, (0, 1))
        self.upper[:, -1] = np.append(column, np.sqrt(pivot))
        self.support = np.append(self.support, j)

    def weak(self) -> Mask:
        """Return which columns are nearly combinations of those before them."""
        weak: Mask = self.upper.diagonal() ** 2 <= _SOUND_PIVOT * (self.upper**2).sum(axis=0)
        return weak

    def rebuild(self, scatter: Floats, ridge: Floats) -> None:
        """Factor again in double-double."""
        n, block = len(self.support), scatter[:, self.support][:, :, self.support]
        factor = Factor(np.zeros((2, n + 1)), block, n, ridge[self.support], 2.0**-52)
        self.support = self.support[factor.order]
        self.upper = np.diag(np.sqrt(_LEAST_PIVOT) * factor.norms[factor.order])
        self.upper[: factor.rank] = np.triu(factor.root()[:, factor.order])

    def keep(self, kept: Mask) -> None:
        """Drop the columns that are not marked, and restore the triangle."""
        if not kept.all():
            self.support = self.support[kept]
            self.upper = np.asarray(np.linalg.qr(self.upper[:, kept], mode="r"))

    def solve(self, vector: Floats) -> Floats:
        """Return the inverse of the block times a vector."""
        return _solve_triangle(self.upper, _solve_triangle(self.upper, vector, "T"), "N")


def _solve_triangle(upper: Floats, vector: Floats, trans: str) -> Floats:
    from scipy.linalg import solve_triangular

    return solve_triangular(upper, vector, trans) if len(vector) else vector
