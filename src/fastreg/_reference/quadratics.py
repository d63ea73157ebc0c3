"""The sum of squares |y - X w|^2, and its correlations X'(y - X w)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Array, Floats, Indices


class Quadratic:
    """What solvers see. `move(j, step)` keeps `correlation(j)` current when coef[j] += step."""

    total: float  # y'y
    diagonal: Floats  # of X'X
    correlations: Floats
    precise = False  # whether `evaluate` works in double-double, and reads `low`
    correlation: Callable[..., float]
    move: Callable[..., None]

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        """Return the correlations and the sum of squares at `coef`, whose low parts are `low`."""
        raise NotImplementedError

    def current_correlations(self) -> Floats:
        """Return the correlations of the last evaluation."""
        return self.correlations.copy()


class Gram(Quadratic):
    """X'X is the first `size` columns of a scatter matrix, and X'y is its row `target`."""

    def __init__(self, scatter: Floats, size: int, target: int) -> None:
        whole, self.precise = DoubleDouble(*scatter), len(scatter) == 2
        self.matrix, self.products = whole[:size, :size], whole[target, :size]
        self.squares, self.total = whole[target, -1], scatter[0, target, -1]
        self.diagonal = self.matrix.high.diagonal()

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        """Use c = X'y - X'X w, and |y - X w|^2 = y'y - (X'y + c)'w."""
        w, used = DoubleDouble(coef, low), coef != 0
        if self.precise:
            c = self.products - (self.matrix[used] * w[used, None]).sum()
            squares = (self.squares - ((self.products + c) * w).sum()).high
        else:
            c = DoubleDouble(self.products.high - self.matrix.high @ coef)
            squares = self.total - (self.products.high + c.high) @ coef
        self.correlations = c.high.copy()
        return c.high, max(float(squares), 0.0)

    def curvature(self, direction: Floats) -> Floats:
        """Return X'X times a direction, in float64."""
        return np.asarray(self.matrix.high @ direction)

    def sums_of_squares(self, coefs: Floats) -> Floats:
        """Return the sum of squares at each row of `coefs`."""
        return np.array([self.evaluate(coef)[1] for coef in coefs])

    def correlation(self, j: int) -> float:
        return float(self.correlations[j])

    def move(self, j: int, step: float) -> None:
        self.correlations -= step * self.matrix.high[j]


class DenseColumns(Quadratic):
    """Centred columns, one in each row of `columns`."""

    def __init__(self, columns: Any, target: Floats, diagonal: Floats) -> None:
        self.columns, self.target, self.diagonal = columns, target, diagonal
        self.total = float(target @ target)

    def _column(self, j: int) -> Any:
        return self.columns[j]

    def _predict(self, coef: Floats) -> Any:
        return self.columns.T @ coef

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        self.residual = self.target - self._predict(coef)
        self.correlations = self.columns @ self.residual
        return self.correlations.copy(), float(self.residual @ self.residual)

    def curvature(self, support: Indices, direction: Floats) -> Floats:
        """Return X'X times a direction, both restricted to `support`."""
        coef = np.zeros(len(self.diagonal))
        coef[support] = direction
        return np.asarray(self.columns @ self._predict(coef))[support]

    def correlation(self, j: int) -> float:
        return float(self._column(j) @ self.residual)

    def move(self, j: int, step: float) -> None:
        self.residual -= step * self._column(j)


class SparseColumns(DenseColumns):
    """Columns x_j - mean_j * ones. Residuals are orthogonal to `ones` unless the means are zero."""

    def __init__(
        self,
        compressed: tuple[Array, Array, Floats],
        means: Floats,
        ones: Floats,
        target: Floats,
        diagonal: Floats,
    ) -> None:
        from scipy.sparse import csr_array

        super().__init__(csr_array(compressed[::-1], (len(means), len(target))), target, diagonal)
        self.means, self.ones = means, ones

    def _column(self, j: int) -> Any:
        column, stored = -self.means[j] * self.ones, slice(*self.columns.indptr[j : j + 2])
        column[self.columns.indices[stored]] += self.columns.data[stored]
        return column

    def _predict(self, coef: Floats) -> Any:
        return self.columns.T @ coef - (self.means @ coef) * self.ones


class SparseGram(Quadratic):
    """A sparse matrix G, standing for X'X = G - weight * means means'."""

    def __init__(
        self,
        compressed: tuple[Array, Array, Floats],
        means: Floats,
        weight: float,
        products: Floats,
        total: float,
        diagonal: Floats,
    ) -> None:
        self.rows = SparseColumns(compressed, means, weight * means, products, diagonal)
        self.products, self.total, self.diagonal = products, total, diagonal

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        self.correlations = self.products - self.rows._predict(coef)
        squares = self.total - (self.products + self.correlations) @ coef
        return self.correlations.copy(), max(float(squares), 0.0)

    def curvature(self, support: Indices, direction: Floats) -> Floats:
        """Return X'X times a direction, both restricted to `support`."""
        coef = np.zeros(len(self.diagonal))
        coef[support] = direction
        return np.asarray(self.rows._predict(coef))[support]

    def correlation(self, j: int) -> float:
        return float(self.correlations[j])

    def move(self, j: int, step: float) -> None:
        self.correlations -= step * self.rows._column(j)


class Evaluated(Quadratic):
    """A quadratic that a function evaluates."""

    def __init__(self, function: Callable[[Floats], tuple[Floats, float]], size: int) -> None:
        self.function = function

    def evaluate(self, coef: Floats, low: Floats | None = None) -> tuple[Floats, float]:
        return self.function(coef.copy())
