"""Tests of several coefficients at once, and of their weighted sums."""

from dataclasses import dataclass
from typing import Any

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
        The number of coefficients, less any that other terms can stand in for.
    df_denominator : float
        Under CR2, the least that any of them has.
    """

    f: float
    p: float
    df: int
    df_denominator: float


def joint_test(covariance: TermCovariance, coef: Floats, rows: Indices) -> FTest:
    """Test all that is estimable of some rows of a summary."""
    from scipy.special import fdtrc

    cov, weights = covariance.cov, _estimable_sums(covariance, rows)
    if not (count := weights.shape[0]):
        raise ValueError("None of those terms is estimable, so there is nothing to test.")
    values, loadings = weights @ coef[rows], weights @ covariance.loadings[rows]
    if np.isnan(covariance.variances[rows][covariance.estimable[rows]]).any():
        statistic = np.nan
    elif (covariance.slots[rows] >= 0).any():
        among = covariance.among(rows, is_masked=cov.kind != "classical")
        among = weights @ among @ weights.T
        sizes = np.sqrt(among.diagonal())
        is_known = np.isfinite(among).all()
        statistic = (
            wald(values / sizes, among / np.outer(sizes, sizes), np.zeros(count))
            if is_known
            else np.nan
        )
    elif covariance.is_blind(loadings).any():
        statistic = np.nan
    else:  # on an orthonormal basis, where powers lose nothing
        basis, upper = np.linalg.qr(loadings.T)
        statistic = wald(
            np.linalg.solve(upper.T, values), basis.T @ cov.meat.dense @ basis, np.zeros(count)
        )
    df = float(cov.df if cov.df_along is None else cov.df_along(loadings).min())
    return FTest(statistic / count, float(fdtrc(count, df, statistic / count)), count, df)


def _estimable_sums(covariance: TermCovariance, rows: Indices) -> Any:
    """Return a basis, as sparse rows of weights, of the sums of some terms that are estimable.

    Those are orthogonal to every way in which the terms can change with no change to the fit.
    """
    from scipy.linalg import null_space
    from scipy.sparse import csr_array, eye_array, vstack

    vectors = covariance.null_vectors(rows)
    vectors = vectors[:, vectors.any(axis=0)]
    aliased, units = np.flatnonzero(vectors.any(axis=1)), eye_array(len(rows), format="csr")
    alone = units[np.flatnonzero(covariance.estimable[rows])]
    if not len(aliased):
        return alone
    sizes = np.abs(vectors[aliased]).max(axis=1)  # so that the terms' units do not matter
    scaled = vectors[aliased] / sizes[:, None]
    sums = null_space((scaled / np.abs(scaled).max(axis=0)).T, _CANCELLED).T / sizes
    return vstack([alone, csr_array(sums) @ units[aliased]], format="csr")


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
