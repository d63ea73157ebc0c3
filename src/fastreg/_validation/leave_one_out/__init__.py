"""Ridge's exact leave-one-out residuals, in closed form wherever there is one."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._solvers.penalty import Penalty
from fastreg._validation.leave_one_out.refits import LeaveOneOut
from fastreg._validation.leave_one_out.tall import TallLeaveOneOut
from fastreg._validation.leave_one_out.wide import WideLeaveOneOut

__all__ = ["LeaveOneOut", "leave_one_out"]

# With so many columns, and at most so many rows for each, the rows' products are cheaper.
_MANY_COLUMNS, _NEARLY_SQUARE = 128, 1.5


def leave_one_out(design: Design, penalty: Penalty, alphas: Floats, *, centre: bool) -> LeaveOneOut:
    """Return the quickest exact method for a grid of alphas."""
    n, p = np.count_nonzero(design.row_weights()), design.n_features
    wide = p + 1 >= n
    if penalty.bounds is not None or (wide and penalty.standardize):
        return LeaveOneOut(design, penalty, centre=centre)
    if wide or (p >= _MANY_COLUMNS and n <= _NEARLY_SQUARE * p and not penalty.standardize):
        method = WideLeaveOneOut(design, penalty, alphas, centre=centre)
        if wide and not alphas.all() and not (method.is_clear and penalty.factor is None):
            return LeaveOneOut(design, penalty, centre=centre)  # the least norm of each refit
        if wide or method.is_clear:
            return method
    return TallLeaveOneOut(design, penalty, alphas.min(), centre=centre)
