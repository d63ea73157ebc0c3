"""Tests of linearity, independence, normality and equal variance, each with an effect size."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._data.design import Design
from fastreg._measuring import measure_for_any_fit
from fastreg._recoding import learn_layout
from fastreg._sums import Sums
from fastreg._typing import Floats
from fastreg.inference.geometry import Geometry

_MOST_LAGS, _ROWS_PER_LAG = 10, 5  # more lags see further, but blunt the test
# Past these, White's test would be slow or would mostly fit noise.
_MOST_WHITE_TERMS, _ROWS_PER_WHITE_TERM = 600, 4
_ROUNDING = 1e-20  # squared residuals whose relative variance is under this are all equal


class Evidence(NamedTuple):
    """A test's statistic and p-value, and how large the departure is."""

    statistic: float
    p: float
    effect: float


NOTHING = Evidence(math.nan, math.nan, 0.0)


def _chi_squared(statistic: float, df: int, effect: float) -> Evidence:
    from scipy.special import chdtrc

    return Evidence(float(statistic), float(chdtrc(df, statistic)), float(effect))


def _standardised(values: Floats, *, centre: bool = True) -> Floats:
    if centre:
        values = values - values.mean()
    return values / float(np.abs(values).max() or 1)


def _extendable(design: Design) -> Design:
    """Return a design that more columns can be appended to."""
    return design if design.expansion is None and design.rows is None else design.consolidated()


def reset(design: Design, fitted: Floats, residuals: Floats, *, centre: bool) -> Evidence:
    """Ramsey's F test that powers of the fitted values add nothing; the effect is their share."""
    from scipy.special import fdtrc

    design, p = _extendable(design).by_rows(), design.n_features
    z = _standardised(fitted, centre=centre)
    powers = (p, (z * z)[:, None]), (p + 1, (z * z * z)[:, None])
    sparse = None if design.sparse is None else design.sparse._replace(length=p + 2)
    wider = replace(
        design,
        n_features=p + 2,
        parts=design.parts + powers,
        sparse=sparse,
        y=residuals,
        names=None,
    )
    sums = measure_for_any_fit(wider)
    # The powers inherit the rounding of the fitted values, which is coarse beside their spread.
    coarse = min(1e-15 * np.abs(fitted).max() / (np.ptp(fitted) or 1), 1) + 1e-11
    sums = sums._replace(resolution=np.append(np.broadcast_to(design.resolution, p), [coarse] * 2))
    plain, curved = (Geometry(s, centre=centre) for s in (sums.select(np.arange(p)), sums))
    added, df = curved.n_parameters - plain.n_parameters, curved.degrees_of_freedom
    before, after = plain.residual_squares[0], curved.residual_squares[0]
    if added < 1 or df < 1 or not before:
        return NOTHING
    f = max(before - after, 0) / added / (after / df) if after else math.inf
    return Evidence(float(f), float(fdtrc(added, df, f)), float(max(1 - after / before, 0)))


def durbin_watson(residuals: Floats) -> Evidence:
    """The statistic, with its large-sample p-value; the effect is the lag-one correlation."""
    steps = np.diff(residuals)
    statistic = float(steps @ steps / (residuals @ residuals))
    correlation = 1 - statistic / 2
    p = math.erfc(abs(correlation) * math.sqrt(len(residuals) / 2))
    return Evidence(statistic, p, correlation)


def ljung_box(residuals: Floats, lags: int | None) -> Evidence:
    """The test of the first autocorrelations together; the effect is the largest."""
    n, centred = len(residuals), residuals - residuals.mean()
    if lags is None:
        lags = max(min(_MOST_LAGS, n // _ROWS_PER_LAG), 1)
    steps = np.arange(1, min(lags, n - 1) + 1)
    correlations = np.array([centred[k:] @ centred[:-k] for k in steps]) / (centred @ centred)
    statistic = n * (n + 2) * np.sum(correlations**2 / (n - steps))
    return _chi_squared(statistic, len(steps), correlations[np.abs(correlations).argmax()])


def shape_of(residuals: Floats) -> tuple[float, float]:
    """Return the skew and the kurtosis, which are 0 and 3 for a normal distribution."""
    z = _standardised(residuals)
    squares = z * z
    variance = squares.mean()
    skew = squares @ z / len(z) / variance**1.5
    kurtosis = squares @ squares / len(z) / variance**2
    return float(skew), float(kurtosis)


def jarque_bera(n: int, skew: float, kurtosis: float) -> Evidence:
    """The test of skew and kurtosis together; the effect is in units of skew."""
    departure = skew**2 + (kurtosis - 3) ** 2 / 4
    return _chi_squared(n / 6 * departure, 2, math.sqrt(departure))


def _variance_test(sums: Sums) -> Evidence:
    """N R2 of the squared residuals; the effect is the fitted variances' relative deviation."""
    geometry, total = Geometry(sums, centre=True), sums.spreads[-1]
    rank, left, df = geometry.factor.rank, geometry.residual_squares[0], geometry.degrees_of_freedom
    if not rank or df < 1 or total <= _ROUNDING * sums.weight * sums.means[-1] ** 2:
        return NOTHING
    beyond_chance = max(total - left - rank * left / df, 0)
    effect = math.sqrt(beyond_chance / sums.n_rows) / sums.means[-1]
    return _chi_squared(sums.n_rows * max(1 - left / total, 0), rank, effect)


def breusch_pagan(design: Design, residuals: Floats) -> Evidence:
    """Koenker's form of the test that the variance does not follow the features."""
    return _variance_test(measure_for_any_fit(replace(design, y=residuals**2, weights=None)))


def white(design: Design, fitted: Floats, residuals: Floats) -> Evidence:
    """The same test on the features' products or, if those are too many, on the fit's square."""
    n_terms = design.n_features * (design.n_features + 3) // 2
    if n_terms > min(_MOST_WHITE_TERMS, design.n_rows / _ROWS_PER_WHITE_TERM):
        design = Design.of(fitted[:, None], design.n_jobs)
    design = replace(_extendable(design), y=residuals**2, weights=None)
    return breusch_pagan(learn_layout(design, None, (2, False)).expand(design), residuals)
