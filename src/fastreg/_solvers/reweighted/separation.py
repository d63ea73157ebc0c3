"""Finding that a log link has no finite optimum, as where a level's counts are all zero.

That is so if some step lowers the predictor of rows with y <= 0 and changes no other row's.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._solvers.reweighted.losses import correlate
from fastreg._solvers.reweighted.rows import Rows, shifted

_UNMOVED = 1e-6  # of the step of the rows that do move, which is about one


class Separation(Exception):
    """Some features, or all but those of one factor, single out rows whose y is zero."""

    def __init__(
        self,
        features: Indices,
        n_rows: int,
        *,
        are_levels: bool = False,
        factor: slice | None = None,
    ) -> None:
        self.features, self.n_rows, self.are_levels, self.factor = (
            features,
            n_rows,
            are_levels,
            factor,
        )


def _count_levels(design: Design) -> tuple[Floats]:
    is_counted = design.row_weights() > 0
    levels = replace(design, parts=(), codes=tuple(design.factors), sparse=None)
    marks = is_counted, is_counted & (design.targets()[:, 0] > 0)
    return (np.array([correlate(levels, mark.astype(np.float64)) for mark in marks]),)


def check_levels(rows: Rows, factors: list[slice], is_free: Mask) -> None:
    """Raise if an unpenalised level has no y above zero."""
    if not (factors := [own for own in factors if is_free[own].all()]):
        return
    if not rows.is_in_memory:
        ((counts, positive),) = rows.total(_count_levels)
    elif rows.design.targets().min() > 0:
        return
    else:
        ((counts, positive),) = _count_levels(rows.problem.coded)
    if len(empty := np.flatnonzero((counts[:-1] > 0) & (positive[:-1] == 0) & is_free)):
        raise Separation(empty, int(counts[empty[0]]), are_levels=True)
    for own in factors if rows.centre else ():
        if (n_rows := counts[-1] - counts[own].sum()) and positive[-1] == positive[own].sum():
            raise Separation(empty, int(n_rows), are_levels=True, factor=own)


def _count_moves(step: Floats, shift: Floats | None, design: Design) -> tuple[int, int]:
    moves = shifted(design, shift).predict(step[:-1], step[-1]) * (design.row_weights() > 0)
    is_held = (moves > _UNMOVED) | ((moves < -_UNMOVED) & (design.targets()[:, 0] > 0))
    return int(is_held.sum()), int((moves < -0.1).sum())


def check_bounded(rows: Rows, step: Floats, ridge: Floats) -> None:
    """Raise if a Newton step, which has stopped shrinking, is such a step."""
    if ridge.all():
        return
    step = step * np.append(ridge == 0, True)
    n_held, n_falling = rows.total(partial(_count_moves, step, rows.shift))
    if n_falling and not n_held:
        moves = np.abs(step[:-1]) * np.where(rows.deviations > 0, rows.deviations, 1)
        order = np.argsort(-moves)
        raise Separation(order[moves[order] > 1e-4 * moves.max()], n_falling)
