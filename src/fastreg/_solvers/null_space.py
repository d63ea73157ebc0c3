"""Linear dependence among columns: finding it, and choosing the fit of least norm.

A column is dependent if what the others leave of it is within the rounding of its own values.
Left in a problem unpenalised, that rounding would be fitted, by huge coefficients.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.measuring import measure
from fastreg._moments.problem import Problem, on_all_features
from fastreg._moments.products import DOUBLE_DOUBLE_NOISE, CrossProducts, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.penalty import Penalty

MOST_COLUMNS = 2500  # whose cross-products are measured for this
_INDEPENDENT = 1e9  # a condition number under which float64 shows that columns are independent
_NULL_NOISE = 8  # an entry of a null vector is noise under this many roundings of its column
_NEARLY_SPANNED = 1e-6  # the share of its squares under which a column might be dependent
_CANCELLING = 1e3  # a fit's largest coefficient over that of the equal fit of least norm
_FEASIBLE = 1e-13  # relative; a bound may be missed by this much, and is then clipped


def null_vectors(products: CrossProducts, factor: kernels.Factor) -> Floats:
    """Return one row for each dependent, varying column: the combination that vanishes."""
    p, norms = products.n_features, np.sqrt(products.spreads[: products.n_features])
    noise = products.resolution * np.hypot(norms, np.sqrt(products.weight) * products.means[:p])
    dependent = factor.order[factor.rank :]
    dependent = dependent[norms[dependent] > noise[dependent]]
    vectors = -np.reshape(
        [factor.regress(j, j + 1)[0, 0, :p] for j in dependent], (len(dependent), p)
    )
    # Noise on a column in small units would be huge in its coefficient.
    floors = np.minimum(_NULL_NOISE * noise, 1e-3 * norms)[dependent, None]
    vectors[np.abs(vectors) * norms <= floors] = 0
    vectors[np.arange(len(dependent)), dependent] = 1
    return vectors


def null_component(coef: Floats, vectors: Floats, metric: Floats | None = None) -> Floats:
    """Return each row's projection on the span of `vectors`, under a diagonal `metric`."""
    k, design = len(vectors), Design.of(vectors.T)
    if not k:
        return np.zeros_like(coef)
    design.y, design.weights = coef.T, metric
    products = measure(design, precise=True).about(centre=False)
    amounts = factorise(products).regress(k, k + len(coef))[0, :, :k]
    return design.predict(amounts, 0.0, (len(coef),)).T


def off_null_space(coef: Floats, vectors: Floats, metric: Floats | None = None) -> Floats:
    """Return each row less its `null_component`, and less that of the rounding if they cancel."""
    rest = coef - null_component(coef, vectors, metric)
    if (np.abs(coef).max(axis=1) > _CANCELLING * np.abs(rest).max(axis=1)).any():
        rest -= null_component(rest, vectors, metric)
    return rest


def factor_columns(problem: Problem, columns: Indices) -> tuple[CrossProducts, kernels.Factor]:
    """Return some features' cross-products about the fit's origin, and their factor."""
    return _trusted_factor(problem.select(columns))


def _trusted_factor(problem: Problem) -> tuple[CrossProducts, kernels.Factor]:
    products = problem.trusted_products().about(centre=problem.centre)
    return products, factorise(products)


def rank_of(problem: Problem) -> int:
    """Return the rank of the features about the fit's origin."""
    if problem.condition < _INDEPENDENT:
        return int(np.count_nonzero(problem.marginals.about(centre=problem.centre).varying))
    return _trusted_factor(problem)[1].rank


class NullSpace(NamedTuple):
    """Combinations of some unpenalised columns that change neither a fit nor its penalty."""

    columns: Indices
    vectors: Floats
    redundant: Indices  # those of the columns that the others can stand in for

    @classmethod
    def among(cls, problem: Problem, columns: Indices) -> NullSpace | None:
        """Return the null space of some columns, if they have one."""
        if not 1 < len(columns) <= MOST_COLUMNS:
            return None
        if (some := problem.select(columns)).condition < _INDEPENDENT:
            return None
        products, factor = _trusted_factor(some)
        vectors = null_vectors(products, factor)
        involved = np.count_nonzero(vectors, axis=0) > 0
        if not involved.any():
            return None
        redundant = factor.order[factor.rank :]
        return cls(columns[involved], vectors[:, involved], columns[redundant[involved[redundant]]])

    def least_norm(
        self, coef: Floats, columns: Indices | None = None, penalty: Penalty | None = None
    ) -> tuple[Floats, Indices]:
        """Return the equal fits of least norm within any bounds, and the columns they cover."""
        columns = np.arange(coef.shape[1]) if columns is None else columns
        covered = np.union1d(columns, self.columns)
        fits = on_all_features(coef, np.searchsorted(covered, columns), len(covered))
        at = np.searchsorted(covered, self.columns)
        feasible, least = fits[:, at], off_null_space(fits[:, at], self.vectors)
        if penalty is not None and (own := penalty.take(self.columns)).bounded.any():
            for k in np.flatnonzero((own.clip(least) != least).any(axis=1)):
                least[k] = _nearest_within(own, least[k], feasible[k], self.vectors)
        fits[:, at] = least
        return fits, covered


def least_distance(slopes: Floats, limits: Floats, size: float) -> tuple[Floats, Mask] | None:
    """Return the shortest t with slopes @ t >= limits, and which of those bind. |t| <= `size`.

    Lawson and Hanson (1974, chapter 23) turn it into non-negative least squares.
    """
    from scipy.optimize import nnls

    system = np.column_stack([slopes, limits / (size or 1)])
    system /= np.linalg.norm(system, axis=1, keepdims=True).clip(1e-300)
    goal = np.append(np.zeros(slopes.shape[1]), 1.0)
    with suppress(RuntimeError), np.errstate(all="ignore"):
        multipliers = nnls(system.T, goal)[0]
        residual = system.T @ multipliers - goal
        if np.isfinite(t := residual[:-1] * (-size / residual[-1])).all():
            return t, multipliers > 0
    return None


def _nearest_within(bounds: Penalty, least: Floats, feasible: Floats, vectors: Floats) -> Floats:
    """Return the point of least + span(vectors) that is nearest to `least` within the bounds.

    Should rounding defeat the search, `feasible` stands.
    """
    size, basis = float(np.linalg.norm(feasible - least)), np.linalg.qr(vectors.T)[0]
    slack = _FEASIBLE * (np.abs(least) + size * np.linalg.norm(basis, axis=1))
    limits = np.append(bounds.lower - least - slack, least - bounds.upper - slack)
    is_limited = limits > -np.inf
    if found := least_distance(np.vstack([basis, -basis])[is_limited], limits[is_limited], size):
        move = feasible - least - basis @ found[0]
        # The vectors themselves cancel more exactly than the basis does.
        point = feasible - null_component(move[None], vectors)[0]
        if (np.abs(bounds.clip(point) - point) <= 10 * slack).all():
            return bounds.clip(
                np.where(np.abs(point - bounds.lower) <= 10 * slack, bounds.lower, point)
            )
    return feasible


def remove_dependence(
    problem: Problem, penalty: Penalty, *, is_penalised: bool
) -> NullSpace | None:
    """Pin the columns that others can stand in for at no cost, and return their null space.

    Those are unpenalised ones, and any that the unpenalised, unbounded columns span. A bounded one
    may be needed after all, so a null space with any of those is left to the active set.
    """
    free = penalty.movable & ((penalty.l1 == 0) | (not is_penalised))
    if not free.any():
        return None
    unbounded = np.flatnonzero(free & ~penalty.bounded)
    if 0 < len(unbounded) <= MOST_COLUMNS:
        penalty.pin(_spanned(problem, unbounded, np.flatnonzero(penalty.movable & ~free)))
    if np.count_nonzero(free) >= min(problem.n_rows, MOST_COLUMNS):
        null_space = NullSpace.among(problem, unbounded)  # too many to say which bounded ones
    else:
        null_space = NullSpace.among(problem, np.flatnonzero(free))
    if null_space is not None and not penalty.bounded[null_space.columns].any():
        penalty.pin(null_space.redundant)
    return null_space


def _spanned(problem: Problem, basis: Indices, others: Indices) -> Indices:
    """Return those of the `others` that some columns determine."""
    if len(others) > len(basis) and not problem.has_products:  # first find those that might be
        columns, (_, factor) = problem.columns, factor_columns(problem, basis)
        orthonormal = np.linalg.qr(columns.dense(basis[factor.order[: factor.rank]]).T)[0].T
        explained = (columns.correlate(np.ascontiguousarray(orthonormal)) ** 2).sum(axis=1)
        others = others[(explained > (1 - _NEARLY_SPANNED) * columns.squares)[others]]
    if not 0 < len(others) <= MOST_COLUMNS:
        return others[:0]
    both, n = problem.select(np.append(basis, others)), len(basis)
    for precise in False, True:
        products = both.products(precise=precise).about(centre=problem.centre)
        resolution = np.broadcast_to(products.resolution, both.n_features)
        factor = kernels.Factor(products.mean, products.scatter, n, 0.0, resolution[:n].copy())
        left = factor.regress(n, both.n_features)[0, :, -1]
        spreads = products.spreads[n : both.n_features]
        if (left > _NEARLY_SPANNED * spreads).all():
            return others[:0]
    raw = spreads + products.weight * products.means[n : both.n_features] ** 2
    noise = np.maximum((resolution[n:] * (1 + np.sqrt(n))) ** 2, DOUBLE_DOUBLE_NOISE) * raw
    return others[left <= np.minimum(noise, _NEARLY_SPANNED * spreads)]  # type: ignore[no-any-return]
