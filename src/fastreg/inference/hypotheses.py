"""Tests of several coefficients at once, and of their weighted sums."""

from dataclasses import dataclass

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg.inference.meat import wald
from fastreg.inference.term_covariance import TermCovariance

_CANCELLED = 1e-8  # of the sizes of the terms of a sum


@dataclass(frozen=True)
class Estimate:
    """One row of a summary, or a contrast.

    Attributes
    ----------
    term : str
    coef, stderr, t, p, lower, upper, df : float
    """

    term: str
    coef: float
    stderr: float
    t: float
    p: float
    lower: float
    upper: float
    df: float


@dataclass(frozen=True)
class FTest:
    """A Wald test that some coefficients are all zero.

    Attributes
    ----------
    f, p : float
        NaN if the covariance cannot judge them all, as with fewer clusters than coefficients.
    df : int
        The number of coefficients.
    df_denominator : float
        Under CR2, the least that any of them has.
    """

    f: float
    p: float
    df: int
    df_denominator: float


def joint_test(covariance: TermCovariance, coef: Floats, rows: Indices) -> FTest:
    """Test some rows of a summary. Any that are not estimable are left out."""
    from scipy.special import fdtrc

    if not len(rows := rows[covariance.estimable[rows]]):
        raise ValueError("None of those terms is estimable, so there is nothing to test.")
    cov, loadings = covariance.cov, covariance.loadings[rows]
    if np.isnan(covariance.variances[rows]).any():
        statistic = np.nan
    elif (covariance.slots[rows] < 0).all():  # on an orthonormal basis, where powers lose nothing
        basis, upper = np.linalg.qr(loadings.T)
        statistic = wald(
            np.linalg.solve(upper.T, coef[rows]),
            basis.T @ cov.meat.dense @ basis,
            np.zeros(len(rows)),
        )
    else:
        sizes = np.sqrt(covariance.variances[rows])
        statistic = wald(
            coef[rows] / sizes, covariance.among(rows) / np.outer(sizes, sizes), np.zeros(len(rows))
        )
    df = float(cov.df if cov.df_along is None else cov.df_along(loadings).min())
    return FTest(
        statistic / len(rows), float(fdtrc(len(rows), df, statistic / len(rows))), len(rows), df
    )


def combination(
    covariance: TermCovariance, coef: Floats, weights: Floats, name: str, level: float
) -> Estimate:
    """Estimate weights @ coef. It may be estimable, and have an error, where its terms are not."""
    from scipy.special import stdtr, stdtrit

    if not len(rows := np.flatnonzero(weights)):
        raise ValueError("A contrast needs a weight other than zero for some coefficient.")
    cov, weights, vectors = covariance.cov, weights[rows], covariance.null_vectors(rows)
    if (np.abs(weights @ vectors) > _CANCELLED * (np.abs(weights) @ np.abs(vectors))).any():
        raise ValueError(f"{name} is not estimable: other terms can stand in for it.")
    direction = weights @ covariance.loadings[rows]
    if (covariance.slots[rows] < 0).all():
        variance = (
            np.nan
            if covariance.is_blind(direction[None])[0]
            else direction @ cov.meat.dense @ direction
        )
    else:
        variance = weights @ covariance.among(rows, is_masked=cov.kind != "classical") @ weights
    df = float(cov.df if cov.df_along is None else cov.df_along(direction[None])[0])
    with np.errstate(all="ignore"):
        value, stderr = weights @ coef[rows], np.sqrt(variance)
        t, margin = value / stderr, stdtrit(df, (1 + level) / 2) * stderr
    return Estimate(
        name,
        *map(float, (value, stderr, t, 2 * stdtr(df, -abs(t)), value - margin, value + margin, df)),
    )
