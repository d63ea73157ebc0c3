"""Least squares and ridge from moments."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.measuring import measure
from fastreg._moments.products import CrossProducts, factorise, too_coarse
from fastreg._runtime.backend import kernels
from fastreg._solvers.penalty import NO_PENALTY, Penalty, penalty_table
from fastreg._solvers.solution import Solution

# An entry of a null vector is noise under this many roundings of the dependent column.
_NULL_NOISE, _EPS = 8, float(np.finfo(np.float64).eps)
_HARMLESS = 1e-4  # the share of the variance that seeking the least norm may cost


def weights_for(penalty: Penalty, sums: CrossProducts, *, centre: bool) -> Floats:
    """Return the penalty's table for the features of some moments."""
    p = sums.n_features
    return penalty_table(
        penalty, sums.weight, sums.means[:p], sums.spreads[:p], sums.resolution, centre=centre
    )


def solve_normal_equations(
    sums: CrossProducts, alpha: float = 0.0, penalty: Penalty = NO_PENALTY, *, centre: bool
) -> Solution:
    """Minimise the sum of squares plus the ridge; among equal minima, the norm too."""
    p, moments = sums.n_features, sums.about(centre=centre)
    plain = penalty is NO_PENALTY or not alpha
    factor = factorise(
        moments, alpha if plain else alpha * weights_for(penalty, sums, centre=centre)[1]
    )
    fit = factor.regress(p, sums.scatter.shape[1])
    coef, intercept = fit[0, :, :p], fit[0, :, p]
    if too_coarse(moments, factor, fit):
        return Solution(coef, intercept, sums, True, factor.rank)
    if factor.rank + factor.n_constant == p:
        return Solution(coef, intercept, sums, False, factor.rank, low_parts=fit[1, :, : p + 1])
    shift = null_component(coef, null_space(moments, factor))
    for k, row in enumerate(shift):  # columns at the edge of dependence give inexact null vectors
        before, after = kernels.Gram(moments.scatter, p, p + k).sums_of_squares(
            np.array([coef[k], coef[k] - row])
        )
        rounding = (_EPS * np.abs(coef[k] - row) @ np.sqrt(moments.spreads[:p])) ** 2
        row *= after - before + rounding <= _HARMLESS * moments.spreads[p + k] or bool(alpha)
    return Solution(coef - shift, intercept + shift @ moments.means[:p], sums, False, factor.rank)


def null_space(sums: CrossProducts, factor: "kernels.Factor") -> Floats:
    """Return one row for each dependent, varying column: the combination that vanishes."""
    p, norms = sums.n_features, np.sqrt(sums.spreads[: sums.n_features])
    noise = sums.resolution * np.hypot(norms, np.sqrt(sums.weight) * sums.means[:p])
    dependent = factor.order[factor.rank :]
    dependent = dependent[norms[dependent] > noise[dependent]]
    vectors = np.zeros((len(dependent), p))
    for vector, j in zip(vectors, dependent, strict=True):
        vector -= factor.regress(j, j + 1)[0, 0, :p]
        # Noise on a column in small units would be huge in its coefficient.
        vector[np.abs(vector) * norms <= min(_NULL_NOISE * noise[j], 1e-3 * norms[j])] = 0
        vector[j] = 1
    return vectors


def null_component(coef: Floats, null_vectors: Floats) -> Floats:
    """Return the orthogonal projection of each row of `coef` on the null space."""
    k = len(null_vectors)
    design = Design.of(null_vectors.T)
    design.y = coef.T
    sums = measure(design, precise=True).about(centre=False)
    amounts = factorise(sums).regress(k, k + len(coef))[0, :, :k]
    return design.predict(amounts, 0.0, (len(coef),)).T
