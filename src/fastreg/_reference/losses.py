"""Losses of the linear predictor, with their derivatives."""

from typing import Any

import numpy as np

from fastreg._base.types import Floats
from fastreg._reference.table import Table

HUBER, LOG_LINK = 0, 1


def _huber(r: Floats, limit: float, scale: float, tilt: float, damping: float) -> list[Any]:
    u = r / scale
    psi, is_inside = u.clip(-limit, limit), np.abs(u) <= limit
    curvature = np.where(is_inside, 1 / scale, damping * psi / r)
    mixed = np.where(is_inside, u / scale, 0)
    return [psi * r - scale * psi**2 / 2 + tilt * r, psi + tilt, curvature, mixed]


def _tweedie(y: Floats, e: Floats, power: float, is_log: bool, damping: float) -> list[Any]:
    logs = e if is_log else np.log(e)
    a, b = np.exp((2 - power) * logs), y * np.exp((1 - power) * logs)
    value = (logs if power == 2 else a / (2 - power)) - b * (
        logs if power == 1 else 1 / (1 - power)
    )
    if is_log:
        return [value, b - a, np.maximum((2 - power) * a + (power - 1) * b, damping * a), 0]
    return [value, (b - a) / e, np.maximum(a + power * (b - a), damping * a) / e**2, 0]


@np.errstate(all="ignore")
def sum_loss(
    table: Table,
    parameters: tuple[int, float, float, float, float],
    point: Floats,
    shift: Floats | None,
    with_scale: bool,
    outputs: tuple[Floats | None, ...],
    start: int,
    stop: int,
) -> Floats:
    """Return a loss's weighted sums at the coefficients and intercept in `point`.

    They are [X 1]'score; [X 1]'mixed; and the sums of the value, its size, the curvature, score^2
    and mixed^2. The score is minus the derivative in the predictor, and `mixed` its derivative in
    the scale, which counts only `with_scale`. X is less `shift`. Any `outputs` get each row's
    weighted curvature, weighted score and residual.
    """
    (kind, shape, scale, tilt, damping), p = parameters, table.n_features
    total = np.zeros(2 * p + 7)
    for rows, X in table.matrices(start, stop):
        X = X if shift is None else table.read(rows.start, rows.stop) - shift
        y, s, fitted = table.y[rows, 0].astype(float), table.weights[rows], X @ point[:p]
        residuals = (y - point[p]) - fitted
        if kind == HUBER:
            terms = _huber(residuals, shape, scale, tilt, damping)
        else:
            terms = _tweedie(y, point[p] + fitted, shape, kind == LOG_LINK, damping)
        value, score, curvature, mixed = (np.where(s > 0, term, 0) for term in terms)
        mixed = mixed if with_scale else np.zeros(len(s))
        products = [np.append(X.T @ (s * x), s @ x) for x in (score, mixed)]
        sums = [s @ x for x in (value, np.abs(value), curvature, score**2, mixed**2)]
        total += np.concatenate([*products, sums])
        for out, values in zip(outputs, (s * curvature, s * score, residuals), strict=True):
            if out is not None:
                out[rows] = values
    return total
