"""The Frisch-Newton interior point (Portnoy and Koenker 1997), with Mehrotra's corrector."""

import numpy as np

from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats
from fastreg._solvers.conjugate_gradient import dot
from fastreg._solvers.reweighted.programme import Optimum, Programme

_MOST_STEPS = 150
_BOUNDARY = 0.9995  # the share of the way to a bound that a step goes
_NEARLY, _CLEAR = 1e-3, 0.5  # of the first gap; between how fast a residual and its slack fall
_STALLED = 1e-5  # of a whole step; shorter ones mean rounding, or a dual that is not feasible
_DIVERGED = 1e4  # times the first gap, where the rows that were left out make it unbounded
# The corrector's second-order term is that of a whole affine step. Where the product of the primal
# and dual steps is under one in so many, it is damped, as it would block the next step too.
_TRUSTED = 10
_SIGNS = np.array([[1.0], [-1.0]])


def interior_point(programme: Programme, point: Floats) -> Optimum | None:
    """Return a checked optimum, or None if the programme is unbounded or rounding prevails.

    `parts` are each residual's positive and negative parts, and `slacks` the distances from its
    dual to the upper and the lower bound. Their products go to zero in step with `shares`.
    """
    residuals, n = programme.residuals(point), programme.n_rows
    widths = programme.upper - programme.lower
    is_zero, dual = np.abs(residuals) <= programme.rounding(point), np.zeros(len(widths))
    if is_zero.all() and programme.is_optimal(point, dual):  # a perfect fit has no central path
        return Optimum(point, dual, is_zero, True)
    shares = np.append(widths[:n], np.sqrt(widths[n:] * widths[:n].mean()))
    gap = dot(widths, np.abs(residuals)) or shares.sum() * (programme.rounding(point).max() or 1)
    # Start on the central path, but for the dual equations: parts * slacks = a mean residual / 2.
    targets = shares * (gap / shares.sum() / 2)
    level = targets / widths
    larger = np.hypot(residuals / 2, level) + np.abs(residuals) / 2
    parts = level + np.where(_SIGNS * residuals > 0, larger, level * level / larger)
    slacks, first, refreshed = targets / parts, gap, gap
    shares /= 2 * shares.sum()
    for n_iter in range(1, _MOST_STEPS):
        checkpoint()
        ratios, dual = parts / slacks, programme.upper - slacks[0]
        solve = programme.newton(1 / (ratios[0] + ratios[1]))
        moves = solve(residuals, dual)[2]  # the affine step aims at products of zero
        falls = _SIGNS * moves / slacks  # of the slacks; the parts fall by one less this
        primal, other = 1 / max(1 - falls.min(), 1), 1 / max(falls.max(), 1)
        products = parts * slacks
        left = dot(products * (1 - primal + primal * falls), 1 - other * falls)
        trust = min(_TRUSTED * primal * other, 1)
        goals = shares * (left**3 / gap**2) + products * falls * (falls - 1) * trust
        goals /= slacks
        step, fitted, moves = solve(residuals - goals[0] + goals[1], dual)
        falls = _SIGNS * moves / slacks
        growth = goals / parts + falls - 1
        primal, other = (_BOUNDARY / max(x, _BOUNDARY) for x in (-growth.min(), falls.max()))
        growth, falls = 1 + primal * growth, 1 - other * falls
        point, parts, slacks = point + primal * step, parts * growth, slacks * falls
        residuals, gap = residuals - primal * fitted, dot(parts, slacks)
        if not 1e-60 * first < gap < _DIVERGED * first or max(primal, other) < _STALLED:
            break
        if gap < 1e-6 * refreshed:  # the rounding of earlier, larger steps would show
            residuals, refreshed = programme.residuals(point), gap
        if gap < _NEARLY * first:  # Tapia's indicators: which of each pair is going to zero
            trends = np.where(slacks[0] < slacks[1], growth[0] / falls[0], growth[1] / falls[1])
            is_clear = not ((trends > _CLEAR) & (trends < 1 / _CLEAR)).any()
            pair = point, programme.upper - slacks[0]
            if (is_clear or gap < 1e-12 * first) and (
                found := programme.terminate(*pair, trends < 1)
            ):
                return found._replace(n_iter=n_iter)
    return None
