"""The rank-revealing Cholesky factor, by outer products with diagonal pivoting."""

import numpy as np

from fastreg._base.double_double import DD_ROUNDING, DoubleDouble, outer
from fastreg._base.types import Floats

_INDEPENDENT_SHARE = 1e-4  # a column that keeps this share of its variance is never dependent


class Factor:
    """U'U = the features' scatter plus a ridge, pivoting on the largest ratio of pivot to noise."""

    def __init__(
        self,
        mean: Floats,
        scatter: Floats,
        n: int,
        ridge: float | Floats,
        resolution: float | Floats,
    ) -> None:
        self.mean, self.scatter, self.n = DoubleDouble(*mean), DoubleDouble(*scatter), n
        centred = scatter[0].diagonal()[:n]
        raw = centred + mean[0, -1] * mean[0, :n] ** 2
        varies = centred > resolution**2 * raw
        # The sum of squares that rounding the data could leave in a dependent column.
        noise = np.maximum((resolution * (1 + np.sqrt(n))) ** 2, DD_ROUNDING) * raw
        noise = np.minimum(noise, _INDEPENDENT_SHARE * centred)
        noise = np.where(varies, np.maximum(noise, DD_ROUNDING * (centred + ridge)), np.inf)
        schur = self.scatter[:n, :n] + DoubleDouble(np.eye(n) * ridge)
        self.norms = np.sqrt(schur.high.diagonal())
        self.upper = DoubleDouble(
            np.zeros((n, n))
        )  # a row per pivot, columns in the features' order
        pivots: list[int] = []
        while (ratios := schur.high.diagonal() / noise).max() > 1:
            j = int(ratios.argmax())
            row = self.upper[len(pivots)] = schur[j] / schur[j, j].sqrt()
            if len(scatter) == 2:
                schur = schur - outer(row, row)
            else:
                schur = DoubleDouble(schur.high - np.outer(row.high, row.high))
            schur[j], schur[:, j] = DoubleDouble(0), DoubleDouble(0)
            pivots.append(j)
        self.rank, self.n_constant = len(pivots), int(n - varies.sum())
        self.order = np.array(pivots + sorted(set(range(n)) - set(pivots)), dtype=np.intp)

    def root(self) -> Floats:
        """Return R, of `rank` rows and in the features' order, with R'R the factored matrix."""
        return self.upper.high[: self.rank]

    def _forward_substitute(self, columns: DoubleDouble) -> DoubleDouble:
        basis = self.order[: self.rank]
        upper, x = self.upper[: self.rank, basis], columns[basis]
        for i in range(self.rank):
            x[i] = x[i] / upper[i, i]
            x[i + 1 :] = x[i + 1 :] - outer(upper[i, i + 1 :], x[i])
        return x

    def _solve(self, columns: DoubleDouble) -> DoubleDouble:
        basis = self.order[: self.rank]
        upper, x = self.upper[: self.rank, basis], self._forward_substitute(columns)
        for i in reversed(range(self.rank)):
            x[i] = x[i] / upper[i, i]
            x[:i] = x[:i] - outer(upper[:i, i], x[i])
        out = DoubleDouble(np.zeros(columns.high.shape))
        out[basis] = x
        return out

    def regress(self, first: int, stop: int) -> Floats:
        """Return, for some columns, the coefficients, intercept and residual sum of squares."""
        products = DoubleDouble(*self.scatter[first:stop, : self.n].planes().swapaxes(1, 2))
        coef, chosen = self._solve(products), np.arange(first, stop)
        intercept = self.mean[chosen] - (self.mean[: self.n, None] * coef).sum()
        totals = self.scatter[chosen, chosen.clip(max=self.scatter.high.shape[1] - 1)]
        rss = totals - (products * coef).sum()
        return np.dstack([coef.planes().swapaxes(1, 2), intercept.planes(), rss.planes()]).copy()

    def solve(self, vectors: Floats) -> Floats:
        """Return the inverse of the basis's block times each row; zero off the basis."""
        return np.ascontiguousarray(self._solve(DoubleDouble(vectors.T)).high.T)

    def whiten(self, vectors: Floats) -> Floats:
        """Return U^-T times each row, with high and low parts on the first axis of both."""
        whitened = self._forward_substitute(DoubleDouble(*vectors.swapaxes(1, 2)))
        return whitened.planes().swapaxes(1, 2).copy()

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
