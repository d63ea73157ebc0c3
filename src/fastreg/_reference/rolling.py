"""A regression for each window, fitted afresh to its rows."""

from typing import Any

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Array, Floats
from fastreg._reference.cholesky import Factor
from fastreg._reference.moments import Accumulator, uncentre
from fastreg._reference.table import Table

_NEGLIGIBLE = 1e-250  # a weight that has decayed to this is zero


def sum_window(
    table: Table, windows: Any, half_life: float, precise: bool, start: int, stop: int
) -> Floats:
    """Return nothing, since fresh fits go on from no sums."""
    return np.zeros(0)


def _null_vectors(factor: Factor, squares: Floats, noise: Floats, is_exact: bool) -> Floats:
    """Return one row for each dependent column: the combination that is constant."""
    norms = np.sqrt(squares)
    vectors = np.eye(factor.n)[factor.order[factor.rank :]]
    for vector, j in zip(vectors, factor.order[factor.rank :].tolist(), strict=True):
        if norms[j] > noise[j]:
            coef = factor.regress(j, j + 1)[0, 0, : factor.n]
            least = min(noise[j] * (1e-11 if is_exact else 8), 1e-3 * norms[j])
            vector -= coef * (np.abs(coef) * norms > least)
    return vectors


def _fit(X: Floats, y: Floats, weights: Floats, decay: Floats, new: Floats, model: Any) -> Floats:
    """Return the coefficients of least norm, the intercept, the forecast at `new`, and errors."""
    (n, p), s = X.shape, weights * decay
    sums = Accumulator(Table(n, p, ((0, X),), targets=y, weights=s), 0, n, True)
    sums.add()
    mean, scatter = sums.moments() if model.centre else uncentre(*sums.moments())
    factor = Factor(mean, scatter, p, model.ridge, model.resolution)
    means, squares = mean[0, :p], scatter[0].diagonal()[:p]
    noise = model.resolution * np.sqrt(squares + s.sum() * means**2)
    null = _null_vectors(factor, squares, noise, is_exact=factor.rank + model.centre >= n)
    fit = factor.regress(p, p + 1)[0, 0]
    shift = null.T @ np.linalg.lstsq(null.T, fit[:p], rcond=0)[0]
    coef, centre = fit[:p] - shift, DoubleDouble(*mean)[:p]
    forecast = mean[0, p] + (DoubleDouble(new) - centre).high @ coef
    # The estimates are A y. Their variances are s^2 A^2 / weights, and E(RSS) = s^2 d'(1 - h).
    centred = (DoubleDouble(X) - centre).high
    slopes = factor.solve(centred) * s[:, None]
    influence = np.c_[slopes, model.centre * s / s.sum() - slopes @ means]
    freedom = decay @ (1 - model.centre * s / s.sum() - (slopes * centred).sum(axis=1))
    variance = max(fit[-1], 0) / freedom if n > factor.rank + model.centre else np.nan
    errors = np.sqrt(variance * (influence.T**2 @ (1 / weights)))
    size = np.abs(null) @ (1e-10 * np.sqrt(squares / s.sum()) + 8 * model.resolution * abs(means))
    errors[np.append(null.any(axis=0), (np.abs(null @ means) > size).any())] = np.nan
    return np.concatenate([coef, [fit[p] + shift @ means, forecast], errors])


@np.errstate(all="ignore")
def fit_windows(
    table: Table,
    windows: Any,
    model: Any,
    start: int,
    stop: int,
    earlier: Any,
    out: Floats,
    unsure: Array,
) -> Floats:
    """Fit the windows that end at some rows, none of them unsurely; return the columns' sizes."""
    values, p = np.c_[table.read(0, table.n_rows), table.y], table.n_features
    is_used = np.isfinite(values).all(axis=1) & (table.weights > 0)
    clock = np.arange(table.n_rows) if windows.times is None else windows.times
    for i in range(start, stop):
        first, end = windows.edges[np.searchsorted(windows.edges, i, "right") - 1 :][:2]
        rows = np.arange(first, i + 1)
        ages = (clock[i] - clock[rows]).astype(np.uint64)
        decay = 0.5 ** (ages / windows.half_life)
        is_in = is_used[rows] & (decay * table.weights[rows] > _NEGLIGIBLE)
        is_in &= ages < windows.length if windows.length else True
        rows, fit = rows[is_in], np.full(2 * p + 3, np.nan)
        if len(rows) >= model.min_rows:
            X, y, new = values[rows, :p], values[rows, p], values[min(i + 1, end - 1), :p]
            fit = _fit(X, y, table.weights[rows], decay[is_in], new, model)
        row = out[table.rows[i]]
        row[: p + 1], row[p + 2 :] = fit[: p + 1], fit[p + 2 : len(row)]
        if i == first:
            row[p + 1] = np.nan
        if i + 1 < end:
            out[table.rows[i + 1], p + 1] = fit[p + 1]
    return np.asarray(np.fmax.reduce(np.abs(values[start:stop]), initial=0))


def refit_windows(*arguments: Any) -> None:
    """Do nothing, since every fit was precise."""
