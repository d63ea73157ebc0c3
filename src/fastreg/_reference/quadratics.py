"""The sum of squares |y - X w|^2, and its correlations X'(y - X w)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._reference.double_double import Wide


class Quadratic:
    """What solvers see."""

    total: float  # y'y
    diagonal: Floats  # of X'X
    correlations: Floats

    def evaluate(self, coef: Floats) -> tuple[Floats, float]:
        """Return the correlations and the sum of squares at `coef`."""
        raise NotImplementedError

    def current_correlations(self) -> Floats:
        """Return the correlations of the last evaluation."""
        return self.correlations.copy()

    def correlation(self, j: int) -> float:
        """Return one correlation, after all moves so far."""
        raise NotImplementedError

    def move(self, j: int, step: float) -> None:
        """Account for coef[j] += step."""
        raise NotImplementedError


class Gram(Quadratic):
    """The first `size` columns of a scatter matrix against its row `target`."""

    def __init__(self, scatter: Floats, size: int, target: int) -> None:
        whole, self.precise = Wide(*scatter), len(scatter) == 2
        self.matrix, self.products = whole[:size, :size], whole[target, :size]
        self.squares, self.total = whole[target, -1], scatter[0, target, -1]
        self.diagonal = self.matrix.high.diagonal()

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        """See `Quadratic`. The coefficients may have low parts."""
        if self.precise:
            w = Wide(coef, low)
            left = self.products - (self.matrix * w[:, None]).sum()
            squares = (self.squares - ((self.products + left) * w).sum()).high
        else:
            left = Wide(self.products.high - self.matrix.high @ coef)
            squares = self.total - (self.products.high + left.high) @ coef
        self.correlations = left.high.copy()
        return left.high, max(float(squares), 0.0)

    def curvature(self, direction: Floats) -> Floats:
        """Return X'X times a direction, in float64."""
        return self.matrix.high @ direction

    def sums_of_squares(self, coefs: Floats) -> Floats:
        """Return the sum of squares at each row of `coefs`."""
        return np.array([self.evaluate(coef)[1] for coef in coefs])

    def correlation(self, j: int) -> float:
        """See `Quadratic`."""
        return float(self.correlations[j])

    def move(self, j: int, step: float) -> None:
        """See `Quadratic`."""
        self.correlations -= step * self.matrix.high[j]


class SparseColumns(Quadratic):
    """Columns x_j - mean_j * ones, with each x_j a row of `columns`."""

    def __init__(
        self,
        compressed: tuple[Array, Array, Floats],
        means: Floats,
        ones: Floats,
        target: Floats,
        diagonal: Floats,
    ) -> None:
        from scipy.sparse import csr_array

        self.columns: Any = csr_array(compressed[::-1], shape=(len(means), len(target)))
        self.means, self.ones, self.target, self.diagonal = means, ones, target, diagonal
        self.total = float(target @ target)

    def _column(self, j: int) -> Floats:
        column, held = -self.means[j] * self.ones, slice(*self.columns.indptr[j : j + 2])
        column[self.columns.indices[held]] += self.columns.data[held]
        return column  # type: ignore[no-any-return]

    def _combine(self, coef: Floats) -> Floats:
        return self.columns.T @ coef - (self.means @ coef) * self.ones  # type: ignore[no-any-return]

    def evaluate(self, coef: Floats) -> tuple[Floats, float]:
        """See `Quadratic`."""
        self.residual = self.target - self._combine(coef)
        self.correlations = self.columns @ self.residual
        return self.correlations.copy(), float(self.residual @ self.residual)

    def curvature(self, support: Indices, direction: Floats) -> Floats:
        """Return X'X times a direction, both restricted to `support`."""
        coef = np.zeros(len(self.means))
        coef[support] = direction
        return (self.columns @ self._combine(coef))[support]  # type: ignore[no-any-return]

    def correlation(self, j: int) -> float:
        """See `Quadratic`."""
        return float(self._column(j) @ self.residual)

    def move(self, j: int, step: float) -> None:
        """See `Quadratic`."""
        self.residual -= step * self._column(j)


class DenseColumns(SparseColumns):
    """Columns that are already centred, one in each row of `columns`."""

    def __init__(self, columns: Floats, target: Floats, diagonal: Floats) -> None:
        self.columns, self.target, self.diagonal = columns, target, diagonal
        self.means, self.ones = np.zeros(len(columns)), np.zeros(len(target))
        self.total = float(target @ target)

    def _column(self, j: int) -> Floats:
        return self.columns[j]  # type: ignore[no-any-return]


class Evaluated(Quadratic):
    """A quadratic that a function evaluates."""

    def __init__(self, function: Callable[[Floats], tuple[Floats, float]], size: int) -> None:
        self.function = function

    def evaluate(self, coef: Floats) -> tuple[Floats, float]:
        """See `Quadratic`."""
        return self.function(coef.copy())
