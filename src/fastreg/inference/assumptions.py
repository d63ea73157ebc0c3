"""Tests of independence, normality and equal variance, each with an effect size."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.training import learn_terms
from fastreg.inference.effect_whitening import whitening_of_rows
from fastreg.inference.whitening import Whitening

ERROR_RATIO = 1.2  # of true to classical errors, at which 95% intervals cover 90%
_MOST_LAGS, _ROWS_PER_LAG = 10, 5  # more lags see further, but blunt the test
# Past these, White's test would be slow or would mostly fit noise.
_MOST_WHITE_TERMS, _ROWS_PER_WHITE_TERM = 600, 4
_SLIGHT = 0.01  # parameters^2 / df, under which they shift a correlation by 0.1 standard errors
_MOST_SHAPIRO_ROWS = 5000  # for which its p-value is known
_ROUNDING = 1e-20  # squared residuals whose relative variance is under this are all equal


class Evidence(NamedTuple):
    """A test's statistic and p-value, and how large the departure is."""

    statistic: float
    p: float
    effect: float
    confirmation: float = 0.0  # a p-value that assumes less, which the verdict also heeds
    is_costly: bool = False  # whether it is shown to spoil standard errors, whatever the above
    subject: str = ""  # a sentence on where the departure is


NOTHING = Evidence(math.nan, math.nan, 0.0)


def _chi_squared(statistic: float, df: int, effect: float) -> Evidence:
    from scipy.special import chdtrc

    return Evidence(float(statistic), float(chdtrc(df, statistic)), float(effect))


def _autocorrelations(series: Floats, lags: int) -> Floats:
    return np.asarray(
        np.array([series[k:] @ series[:-k] for k in range(1, lags + 1)]) / (series @ series)
    )


def independence(
    residuals: Floats,
    lags: int | None,
    significance: float,
    df: int,
    simulate: Callable[[], Floats],
) -> tuple[Evidence, Evidence]:
    """Durbin and Watson's test, and Ljung and Box's. Each effect is the largest autocorrelation.

    Fitting correlates residuals: by -1 / m among m rows with an effect of their own. So a finding
    is confirmed against the residuals of independent noise, which `simulate` gives in its rows.
    """
    n, steps = len(residuals), np.diff(residuals)
    lags = min(max(min(_MOST_LAGS, n // _ROWS_PER_LAG), 1) if lags is None else lags, n - 1)
    statistic = float(steps @ steps / (residuals @ residuals))
    first, found = 1 - statistic / 2, _autocorrelations(residuals - residuals.mean(), lags)
    watson = Evidence(statistic, math.erfc(abs(first) * math.sqrt(n / 2)), first)
    statistic = n * (n + 2) * np.sum(found**2 / (n - np.arange(1, lags + 1)))
    ljung = _chi_squared(statistic, lags, found[np.abs(found).argmax()])
    if not min(watson.p, ljung.p) < significance:
        return watson, ljung
    if (n - df) ** 2 > _SLIGHT * df:
        expected = np.mean([_autocorrelations(noise, lags) for noise in simulate()], axis=0)
        first, found = first - expected[0], found - expected
    # Each has a variance of at most n / df^2. Box and Pierce's sum suits a short series better.
    p = _chi_squared(df**2 / n * float(found @ found), lags, 0).p
    # Correlations multiply the variance of a mean by 1 + 2 * their sum.
    is_costly = 1 + 2 * float(found.sum()) > ERROR_RATIO**2 and p < significance
    return (
        watson._replace(confirmation=math.erfc(abs(first) * df / math.sqrt(2 * n))),
        ljung._replace(confirmation=p, is_costly=is_costly),
    )


def shape_of(residuals: Floats) -> tuple[float, float]:
    """Return the skew and the kurtosis, which are 0 and 3 for a normal distribution."""
    z = residuals - residuals.mean()
    z /= np.abs(z).max() or 1
    squares = z * z
    variance = squares.mean() or math.nan
    skew = squares @ z / len(z) / variance**1.5
    kurtosis = squares @ squares / len(z) / variance**2
    return float(skew), float(kurtosis)


def _jarque_bera(residuals: Floats) -> Evidence:
    skew, kurtosis = shape_of(residuals)
    departure = skew**2 + (kurtosis - 3) ** 2 / 4
    return _chi_squared(len(residuals) / 6 * departure, 2, math.sqrt(departure))


def jarque_bera(residuals: Floats, scaled: Floats, significance: float) -> Evidence:
    """The test of skew and kurtosis together; the effect is in units of skew.

    It rejects too often on few rows, and where leverages differ. So the `scaled` residuals, which
    have equal variances, confirm it, by Shapiro and Wilk's test as far as that goes.
    """
    evidence, scaled = _jarque_bera(residuals), scaled[~np.isnan(scaled)]
    if not evidence.p < significance:
        return evidence
    if len(scaled) > _MOST_SHAPIRO_ROWS:
        return evidence._replace(confirmation=_jarque_bera(scaled).p)
    from scipy.stats import shapiro

    return evidence._replace(confirmation=float(shapiro(scaled).pvalue))


def _variance_test(whitening: Whitening) -> Evidence:
    """N R2 of the squared residuals; the effect is the fitted variances' relative deviation.

    The same test of the second target, the absolute residuals, confirms it: those are less skewed.
    """
    products, (means, totals) = whitening.products, whitening.targets
    rank = whitening.n_parameters - 1
    left = whitening.residual_squares
    df = whitening.degrees_of_freedom
    if not rank or df < 1 or (totals <= _ROUNDING * products.weight * means**2).any():
        return NOTHING
    beyond_chance = max(totals[0] - left[0] - rank * left[0] / df, 0)
    effect = math.sqrt(beyond_chance / products.n_rows) / means[0]
    squared, absolute = (
        _chi_squared(x, rank, effect) for x in products.n_rows * (1 - left / totals).clip(0)
    )
    return squared._replace(confirmation=absolute.p)


def variance_targets(residuals: Floats, scaled: Floats) -> Floats:
    """Return what the tests of equal variance regress on the features."""
    sizes = np.abs(scaled)
    return np.array([residuals**2, np.nan_to_num(sizes, nan=float(np.nanmean(sizes)))]).T


def breusch_pagan(design: Design, targets: Floats) -> Evidence:
    """Koenker's form of the test that the variance does not follow the features."""
    return _variance_test(whitening_of_rows(replace(design, y=targets, weights=None), True))


def white(design: Design, fitted: Floats, targets: Floats) -> Evidence:
    """The same test on the features' products or, if those are too many, on the fit's square."""
    n_terms = design.n_features * (design.n_features + 3) // 2
    if n_terms > min(_MOST_WHITE_TERMS, design.n_rows / _ROWS_PER_WHITE_TERM):
        design = Design.of(fitted[:, None], design.n_jobs)
    if design.expansion is not None or design.rows is not None:
        design = design.consolidated()
    codes = tuple(one._replace(is_absorbed=False) for one in design.codes)
    design = replace(design, y=targets, weights=None, codes=codes)
    return breusch_pagan(learn_terms(design, None, (2, False)).expand(design), targets)
