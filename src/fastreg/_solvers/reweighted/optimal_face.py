"""Choosing among a quantile's optima, as where a level has an even number of rows.

The choice is the optimum of least squared error. It depends on neither the route, the order of the
rows, nor the coding of the features.
"""

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.measuring import raw_products
from fastreg._solvers.null_space import least_distance
from fastreg._solvers.reweighted.curvature import Factored
from fastreg._solvers.reweighted.programme import Optimum, Programme

_RIDGE = 1e-4  # of a penalised column's squares, which settles what the predictions leave open
_FREE = 1e-11  # of the largest eigenvalue, under which a direction changes no zero residual
_MOST_ROUNDS = 40


def nearest_least_squares(programme: Programme, optimum: Optimum) -> Floats:
    """Return the optimal point that is nearest to least squares, in the metric of all the rows."""
    rows, point, n = programme.rows, optimum.point, programme.n_rows
    products, p = rows.problem.trusted_products(), rows.n_features
    ridge, spreads = np.zeros(p), products.about(centre=rows.centre).spreads
    ridge[programme.penalised] = _RIDGE * spreads[programme.penalised]
    metric = Factored(products, rows.centre, ridge, rows.shift)
    basis = np.zeros((metric.factor.rank + rows.centre, p + 1))  # orthonormal rows
    basis[: metric.factor.rank, :p] = metric.factor.whiten(np.eye(p)[None])[0].T
    basis[:, p] = -basis[:, :p] @ metric.means
    basis[metric.factor.rank :, p] = metric.weight**-0.5
    fit = metric.factor.regress(p, p + 1)[0, 0]
    away = rows.point_of(fit[:p], fit[p]) - point
    goal = metric.factor.root() @ away[:p]
    if rows.centre:
        goal = np.append(goal, (away[p] + metric.means @ away[:p]) * metric.weight**0.5)

    def along(chosen: Indices, directions: Floats) -> Floats:
        """Return how much each direction (columns) takes from some residuals."""
        own, others = chosen[chosen < n], programme.penalised[chosen[chosen >= n] - n]
        some = (
            programme.design.take(own).predict(
                directions[:, :p], directions[:, p], (len(directions),)
            )
            if len(own)
            else np.zeros((0, len(directions)))
        )
        return np.vstack([some, directions[:, others].T])

    fixed = along(np.flatnonzero(optimum.is_zero), basis)
    fixed /= np.linalg.norm(fixed, axis=1, keepdims=True).clip(1e-300)
    values, vectors = np.linalg.eigh(
        raw_products(Design.of(fixed)) if fixed.size else fixed.T @ fixed
    )
    if not (is_free := values <= _FREE * values.max(initial=0)).any():
        return point
    free, goal = vectors[:, is_free].T @ basis, goal @ vectors[:, is_free]
    residuals = programme.residuals(point)
    signs, move = np.where(optimum.is_zero, 0, np.sign(optimum.dual)), goal
    working, is_binding = np.zeros(0, dtype=np.intp), np.zeros(0, dtype=bool)
    for _ in range(_MOST_ROUNDS):  # add the constraints that a move breaks soonest
        moved = point + move @ free
        after = signs * programme.residuals(moved)
        after[working] = 0
        if not len(broken := np.flatnonzero(after < -programme.rounding(moved))):
            break
        reach = np.abs(residuals[broken]) / -after[broken]
        working = np.union1d(working, broken[np.argsort(reach)[: 8 * len(free)]])
        slopes = along(working, free) * signs[working, None]
        found = least_distance(
            -slopes, slopes @ goal - np.abs(residuals[working]), float(np.linalg.norm(goal))
        )
        if found is None:
            return point
        move, is_binding = goal + found[0], found[1]
    weights = programme.norms * optimum.is_zero
    weights[working[is_binding]] = programme.norms[working[is_binding]]
    moved = programme.project(moved, weights)[0]
    return moved if programme.is_optimal(moved, optimum.dual) else point
