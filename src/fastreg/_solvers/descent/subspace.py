"""Gradients of a quadratic without a pass, at points within the span of earlier steps.

Descent at a fixed rate stays in a Krylov subspace, whose numerical dimension grows only as the
square root of the number of steps. So most steps need no new product with X'X.
"""

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.quadratic import Quadratic, RowQuadratic

# Directions that are kept: fewer are seldom enough, and more take too long to project on.
_FEWEST, _MOST = 24, 96
_PASS_SHARE = 0.1  # of a pass's values, that the directions may hold
_ROUNDING = 32 * float(np.finfo(np.float64).eps)  # of the coefficients, in units of the target
_LEAST_GAIN = 1.5  # steps per direction, under which every later step takes a pass
_MOST_FALL = 100  # of the squares, which are a difference, before a pass measures them anew


def for_linear_steps(quadratic: Quadratic) -> kernels.Quadratic:
    """Return the quickest form for steps that are linear in the gradients."""
    if isinstance(quadratic, RowQuadratic):
        rows = quadratic.design
        room = int(_PASS_SHARE * rows.n_rows * rows.row_values / rows.n_features)
        if room >= _FEWEST:
            subspace = Subspace(quadratic, min(room, _MOST))
            return kernels.Evaluated(subspace.evaluate, rows.n_features)
    return quadratic.kernel


class Subspace:
    """An origin, orthonormal directions from it on unit columns, and their products with X'X."""

    def __init__(self, quadratic: RowQuadratic, room: int) -> None:
        self.quadratic, self.norms = quadratic, np.sqrt(quadratic.squares)
        self.basis, self.images = np.empty((2, room, len(self.norms)))
        self._basis, self._images = (Design.of(x).table() for x in (self.basis, self.images))
        self.size = self.n_steps = 0
        self.is_useful = True
        self.origin: Floats | None = None

    def evaluate(self, coef: Floats) -> tuple[Floats, float]:
        """Return the columns' products with the residual, and its sum of squares."""
        self.n_steps += 1
        if self.origin is None or not self.is_useful:
            return self._move_origin(coef)
        step, scaled = coef - self.origin, coef * self.norms
        amounts, rest = self._project(step * self.norms)
        if not dot(rest, rest) <= _ROUNDING**2 * dot(scaled, scaled):
            if self.size == len(self.basis):
                self.is_useful = self.n_steps >= _LEAST_GAIN * self.size
                self.size = self.n_steps = 0
                return self._move_origin(coef)
            more, rest = self._project(rest)  # a second time leaves it orthogonal
            amounts = np.append(amounts + more, self._extend(rest))
        correlations = self.correlations - _combine(self._images, amounts)
        squares = self.squares - dot(step, self.correlations + correlations)
        if not self.squares <= _MOST_FALL * squares:
            return self._move_origin(coef)
        return correlations, squares

    def _move_origin(self, coef: Floats) -> tuple[Floats, float]:
        self.origin, (self.correlations, self.squares) = coef, self.quadratic.evaluate(coef)
        return self.correlations, self.squares

    def _project(self, vector: Floats) -> tuple[Floats, Floats]:
        """Return a vector's coordinates in the basis, and what they leave of it."""
        if not self.size:
            return np.zeros(0), vector
        kernels.predict(self._basis, vector, 0.0, amounts := np.empty(self.size), 0, self.size)
        return amounts, vector - _combine(self._basis, amounts)

    def _extend(self, vector: Floats) -> float:
        """Add a vector's direction, at the cost of a pass, and return its length."""
        length = float(np.sqrt(dot(vector, vector)))
        self.basis[self.size] = unit = vector / (length or 1)
        direction = np.divide(unit, self.norms, np.zeros_like(unit), where=self.norms > 0)
        self.images[self.size] = self.quadratic.curvature(direction)
        self.size += 1
        return length


def _combine(rows: kernels.Table, amounts: Floats) -> Floats:
    """Return the sum of the first rows, each times its amount."""
    return kernels.correlate(rows, amounts, 0, len(amounts))[:-1]
