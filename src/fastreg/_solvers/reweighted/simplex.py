"""The surest route for a quantile, and the only one for many features that are not levels."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._runtime.parallel import interruptible
from fastreg._solvers.reweighted.programme import Programme
from fastreg._solvers.reweighted.rows import typical_size

_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def solve_by_highs(programme: Programme, point: Floats) -> tuple[Floats, float, int]:
    """Solve the dual, in units of one. Return the point, its relative gap and the iterations."""
    from scipy.optimize import linprog
    from scipy.sparse import csc_array, diags_array, eye_array, hstack, vstack

    stored, p = programme.design.consolidated(), len(point) - 1
    X = csc_array(stored.sparse.matrix() if stored.sparse else stored.parts[0][1], dtype=np.float64)
    matrix = vstack(
        [
            hstack([X, np.ones((programme.n_rows, 1))]),
            eye_array(p + 1, format="csr")[programme.penalised],
        ],
        format="csc",
    )[:, np.flatnonzero(programme.is_moved)]
    residuals, widths = programme.residuals(point), programme.upper - programme.lower
    matrix = diags_array(widths) @ matrix
    sizes = np.ravel(abs(matrix).max(axis=0).toarray())
    sizes[sizes == 0] = 1
    unit = typical_size(residuals * widths) or 1.0
    result = interruptible(
        lambda: linprog(
            -residuals * widths / unit,
            A_eq=(matrix @ diags_array(1 / sizes)).T,
            b_eq=np.zeros(len(sizes)),
            bounds=np.column_stack([programme.lower, programme.upper]) / widths[:, None],
            options=_TOLERANCES,
        ),
        1e4 * matrix.nnz,
    )
    if not result.success:
        return point, np.inf, result.nit
    point = point.copy()
    point[programme.is_moved] -= result.eqlin.marginals * unit / sizes
    is_inside = (programme.lower < result.x * widths) & (result.x * widths < programme.upper)
    point[programme.penalised[is_inside[programme.n_rows :]]] = 0
    after = programme.residuals(point)
    costs, rounding = programme.cost(after), widths @ programme.rounding(point)
    gap = (costs - result.x * widths * after).sum() - rounding
    return point, float(max(gap, 0) / (costs.sum() or 1)), result.nit
