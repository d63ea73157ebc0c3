"""The features' cross-products, in coordinates where they are the identity."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.columns import squared_norms
from fastreg._moments.measuring import is_small, measure
from fastreg._moments.products import (
    CONDITION_LIMIT,
    DOUBLE_DOUBLE_NOISE,
    CrossProducts,
    factorise,
    merge,
)
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._solvers.null_space import null_vectors
from fastreg.inference.meat import Meat, wald

_BLOCK_VALUES = 2**17  # of added columns, so that they stay in cache
_ALIASED = 1e-7  # a sum that keeps this share of its terms' sizes did not cancel
_CONSTANT = 1e-13  # features that miss no more of a column of ones than this add up to one
_FEW_ROUNDINGS, _EPS = 2, float(np.finfo(np.float64).eps)  # in a y computed from its features
_ROUNDINGS = 64  # a sum may be off by this many times the resolution of its terms


class Whitening:
    """Whitened features z, with sum(weight z z') = I, and what follows from them.

    z is (x - mean) @ basis and then, if there is an intercept, one over the root of the weight.
    The `omitted` features take no part.
    """

    absorbs = False  # whether some features are absorbed effects

    def __init__(
        self, products: CrossProducts, *, centre: bool, omitted: Indices | None = None
    ) -> None:
        self.omitted = np.zeros(0, dtype=np.intp) if omitted is None else omitted
        if len(self.omitted):
            mean, scatter = products.mean.copy(), products.scatter.copy()
            mean[:, omitted] = scatter[:, omitted] = scatter[:, :, omitted] = 0
            products = products._replace(mean=mean, scatter=scatter)
        self.centred = products
        self.products, self.centre = products.about(centre=centre), centre
        self.factor, self.n_features = factorise(self.products), products.n_features
        self.n_parameters = self.size = self.factor.rank + centre  # the second is the length of z
        self.notes: list[str] = []  # on anything that had to be approximated
        self.n_rows, self.are_counts = products.n_rows, False

    @property
    def degrees_of_freedom(self) -> int:
        """The rows less the parameters."""
        return self.n_rows - self.n_parameters

    def count_weights_as_rows(self) -> None:
        """Let a row of weight 2 stand for two rows."""
        self.n_rows, self.are_counts = round(weight := self.products.weight), True
        if abs(weight - self.n_rows) > 1e-9 * weight:
            raise ValueError(
                f"Frequency weights must be whole numbers, but they add up to {weight:g}."
            )

    @property
    def _state(self) -> dict[str, Any]:
        return {"n_rows": self.n_rows, "are_counts": self.are_counts}

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            partial(Whitening, centre=self.centre, omitted=self.omitted),
            (self.centred,),
            self._state,
        )

    def require_freedom(self, least: int = 1) -> None:
        """Raise unless enough rows are left over to estimate the noise."""
        if self.degrees_of_freedom < least:
            raise ValueError(
                f"{self.n_rows} rows are too few to judge {self.n_parameters} parameters; "
                f"that takes at least {self.n_parameters + least}. Use more rows or fewer columns."
            )

    @cached_property
    def basis(self) -> Floats:
        """B, with BB' the inverse of the cross-products."""
        return self.factor.whiten(np.eye(self.products.n_features)[None])[0]  # type: ignore[no-any-return]

    @cached_property
    def loadings(self) -> Floats:
        """The coefficients and then the intercept (rows) that each coordinate of z stands for."""
        p, rank = self.n_features, self.factor.rank
        loadings = np.zeros((p + 1, self.n_parameters))
        loadings[:p, :rank] = self.basis
        loadings[p, :rank] = -self.factor.whiten(self.products.mean[:, None, :p].copy())[0, 0]
        loadings[p, rank:] = self.products.weight**-0.5
        return loadings

    @cached_property
    def ones(self) -> Floats:
        """The projection of a constant on the features: its coordinates in z, of norm at most 1."""
        if self.centre:
            return np.append(np.zeros(self.factor.rank), 1.0)
        means = self.factor.whiten(self.centred.mean[:, None, : self.n_features].copy())[0, 0]
        return means * np.sqrt(self.products.weight)  # type: ignore[no-any-return]

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or features that add up to one as all dummies do."""
        return bool(abs(self.ones @ self.ones - 1) <= _CONSTANT)

    @property
    def total_squares(self) -> float:
        """What R2 compares the first target's residual squares with."""
        return float(
            (self.centred if self.has_constant else self.products).spreads[self.n_features]
        )

    @property
    def null_model(self) -> tuple[int, float]:
        """The parameters and the residual squares of the model that the F test compares with."""
        return self.has_constant, self.total_squares

    @cached_property
    def estimates(self) -> Floats:
        """The first target's coefficients of z, but for a multiple of `ones`."""
        p, estimates = self.products.n_features, np.zeros(self.size)
        estimates[: self.factor.rank] = self.factor.whiten(
            self.products.scatter[:, p : p + 1, :p].copy()
        )[0, 0]
        return estimates

    @property
    def explained_squares(self) -> float:
        """What the features remove from the residual squares of `null_model`."""
        slopes = self.estimates - self.has_constant * self.ones * (self.ones @ self.estimates)
        return float(slopes @ slopes)

    def wald(self, meat: Meat) -> float:
        """Return the statistic for the features adding nothing to `null_model`."""
        return wald(self.estimates, meat.dense, self.ones * self.has_constant)

    @property
    def explicit(self) -> Mask:
        """Which features' coefficients are functions of z alone."""
        return np.ones(self.n_features, dtype=bool)

    @property
    def _sizes(self) -> Floats:
        """Each feature's root mean square."""
        p = self.products.n_features
        return np.hypot(
            self.products.means[:p], np.sqrt(self.products.spreads[:p] / self.products.weight)
        )

    @cached_property
    def null_vectors(self) -> Floats:
        """Columns of coefficients and an intercept that change no training row's prediction."""
        p, means = self.n_features, self.products.means[: self.n_features]
        vectors = null_vectors(self.products, self.factor)
        dependent = self.factor.order[self.factor.rank :]
        constant = dependent[~vectors[:, dependent].any(axis=0) & ~np.isin(dependent, self.omitted)]
        vectors = np.vstack([vectors, np.eye(p)[constant]])
        offsets, sizes = vectors @ means, np.abs(vectors) * self._sizes
        noise = _ROUNDINGS * (sizes * np.maximum(self.products.resolution, 1e-14)).sum(axis=1)
        return np.vstack([vectors.T, -offsets * (np.abs(offsets) > noise)])

    @property
    def targets(self) -> tuple[Floats, Floats]:
        """Each target's mean and its squares about that."""
        return self.products.means[self.n_features :], self.products.spreads[self.n_features :]

    @cached_property
    def residual_squares(self) -> Floats:
        """Each target's residual sum of squares; zero if it is under the rounding floor."""
        p = self.products.n_features
        left = self.factor.regress(p, p + self.products.n_targets)[0, :, -1]
        return np.where(left > DOUBLE_DOUBLE_NOISE * self.targets[1], left, 0)

    @property
    def variance(self) -> float:
        """The first target's residual variance, for a row of unit weight."""
        return float(self.residual_squares[0] / self.degrees_of_freedom)

    @cached_property
    def rounding_squares(self) -> float:
        """The residual sum of squares that rounding alone could leave in the first target."""
        p, products, (means, squares) = self.products.n_features, self.products, self.targets
        terms = np.abs(self.factor.regress(p, p + 1)[0, 0, :p]) * self._sizes * products.resolution
        target = _EPS * np.hypot(means[0], np.sqrt(squares[0] / products.weight))
        errors = products.weight * _FEW_ROUNDINGS**2 * (terms @ terms + target**2)
        return float(errors + DOUBLE_DOUBLE_NOISE * squares[0])

    def project(self, design: Design, directions: Floats | None = None) -> kernels.Projection:
        """Return z for some rows, or z @ directions."""
        offset = np.zeros(self.size)
        offset[self.factor.rank :] = self.products.weight**-0.5
        matrix = self.loadings[:-1]
        if directions is not None:
            matrix, offset = matrix @ directions, offset @ directions
        return kernels.Projection(
            design.table(), self.products.means[: self.n_features], matrix, offset
        )

    def leverages(self, design: Design) -> Floats:
        """Return z'z for each row, which times the row's weight is its leverage."""
        return squared_norms(self.project(design), design)

    def level_scores(self, design: Design, errors: Floats) -> Any:
        """Return the rows' scores in any further coordinates, one for each level."""
        return None

    def with_columns(
        self, design: Design, added: Callable[[slice], Floats], n_added: int
    ) -> CrossProducts:
        """Return the products of the whitened features, some columns given by rows, and y."""
        precise = is_small(design) or self.factor.condition() > CONDITION_LIMIT

        def measure_block(span: tuple[int, int]) -> CrossProducts:
            return measure(design.take(slice(*span)).widened(added(slice(*span))), precise=precise)

        p = design.n_features
        least = max(_BLOCK_VALUES / n_added, 16 * (p + n_added), design.is_sparse * p * p)
        blocks = spans(design.n_rows, least)
        total = measure_block(blocks[0])
        for first in range(1, len(blocks), 8):
            total = merge([total, *run(measure_block, blocks[first : first + 8], design.n_jobs)])
        return total.about(centre=self.centre)

    def whitened_products(self, products: CrossProducts) -> Floats:
        """Return sum(weight z z') under the weights of other moments of the same features."""
        p, rank = self.n_features, self.factor.rank
        half = self.factor.whiten(products.scatter[:, :p, :p].copy())
        whitened = np.zeros((self.size, self.size))
        whitened[:rank, :rank] = self.factor.whiten(half.swapaxes(1, 2).copy())[0]
        gap = (products.mean[:, :p] - self.products.mean[:, :p]).sum(axis=0)
        mean = np.full(self.n_parameters, self.products.weight**-0.5)
        mean[:rank] = self.factor.whiten(gap[None, None])[0, 0]
        whitened += products.weight * np.outer(mean, mean)
        return whitened

    def determines(self, design: Design) -> Mask:
        """Return which rows have a prediction that every least-squares solution agrees on."""
        vectors, p = self.null_vectors, self.n_features
        if not vectors.shape[1]:
            return np.ones(design.n_rows, dtype=bool)
        misses = design.predict(vectors[:p].T, vectors[p], (vectors.shape[1],))
        return np.asarray((np.abs(misses) <= self._tolerances(vectors[:p])).all(axis=1))

    def _tolerances(self, vectors: Floats) -> Floats:
        noise = self._sizes * np.maximum(_ROUNDINGS * self.products.resolution, _ALIASED)
        return np.asarray(noise @ np.abs(vectors))
