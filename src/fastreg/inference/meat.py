"""The middle of a sandwich: sums of the outer products of scores, in whitened coordinates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.design import Design
from fastreg._moments.measuring import raw_products
from fastreg._runtime.backend import kernels

MOST_PAIRED_LEVELS = 2500  # whose products with each other are kept; past that, only squares
_SINGULAR = 1e-12  # of a covariance's largest variance


@dataclass(frozen=True)
class Meat:
    """For the coordinates z and, if a factor was eliminated but is reported, for each level."""

    dense: Floats
    crossed: Floats | None = None  # of the levels (rows) with z
    levels: Any = None  # sparse

    def __add__(self, other: Meat) -> Meat:
        if self.crossed is None or other.crossed is None:
            return Meat(self.dense + other.dense)
        return Meat(
            self.dense + other.dense, self.crossed + other.crossed, self.levels + other.levels
        )

    def __mul__(self, factor: float) -> Meat:
        if self.crossed is None:
            return Meat(self.dense * factor)
        return Meat(self.dense * factor, self.crossed * factor, self.levels * factor)


class Scores(NamedTuple):
    """Each row's or cluster's z * weight * residual, and as a sparse matrix the same for levels."""

    dense: Floats
    levels: Any = None

    def take(self, rows: slice) -> Scores:
        """Return some rows."""
        return Scores(self.dense[rows], None if self.levels is None else self.levels[rows])

    def followed_by(self, other: Scores) -> Scores:
        """Return the rows of both."""
        if self.levels is None:
            return Scores(np.vstack([self.dense, other.dense]))
        from scipy.sparse import vstack

        return Scores(
            np.vstack([self.dense, other.dense]), vstack([self.levels, other.levels], "csr")
        )

    def meat(self) -> Meat:
        """Return the sum of the rows' outer products."""
        dense, levels = self
        products = raw_products(Design.of(dense)) if dense.size else dense.T @ dense
        if levels is None:
            return Meat(products)
        from scipy.sparse import diags_array

        is_paired = levels.shape[1] <= MOST_PAIRED_LEVELS
        squares = (
            levels.T @ levels if is_paired else diags_array(levels.multiply(levels).sum(axis=0))
        )
        return Meat(products, levels.T @ dense, squares.tocsr())


def membership(units: Array, n_units: int) -> Any:
    """Return the sparse matrix that adds up the rows of each unit."""
    from scipy.sparse import csc_array

    n = len(units)
    return csc_array((np.ones(n), units, np.arange(n + 1)), shape=(n_units, n))


def wald(estimates: Floats, covariance: Floats, exempt: Floats) -> float:
    """Return the statistic for all estimates being zero, but along a vector of norm one or zero.

    It is NaN if the covariance is singular, as with fewer clusters than slopes.
    """
    n, largest = len(estimates), covariance.diagonal().max(initial=0)
    if n <= exempt.any() or not largest > 0 or np.isnan(covariance).any():
        return np.nan
    # With P the projection off the exempt vector u, factor P C P + u u'.
    along = np.einsum("ij,j->i", covariance, exempt) / largest
    along -= exempt * (1 + along @ exempt) / 2
    matrix = covariance / largest - np.outer(along, exempt) - np.outer(exempt, along)
    factor = kernels.Factor(
        np.array([np.ones(n + 1), np.zeros(n + 1)]), matrix[None], n, 0.0, (_SINGULAR / n) ** 0.5
    )
    if factor.rank < n:
        return np.nan
    slopes = estimates - exempt * (exempt @ estimates)
    return float(np.sum(factor.whiten(slopes[None, None])[0] ** 2) / largest)
