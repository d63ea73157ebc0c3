"""The regression table, and intervals for predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data.design import Design
from fastreg._data.powers import Basis
from fastreg._report import Report, format_cell
from fastreg._typing import Array, Floats
from fastreg.inference.geometry import Geometry

_CANCELLED = 1e-10  # of the sizes of the terms of a sum
_BLIND = 1e-14  # of the classical variance


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Report):
    """A least-squares fit's coefficients with their uncertainty, and its overall statistics.

    Attributes
    ----------
    terms : list of str
        The intercept comes first, as in every array here.
    coef, stderr, t, p, lower, upper : ndarray of shape (n_terms,)
        `lower` and `upper` bound the confidence interval at `level`.
    estimable : ndarray of bool of shape (n_terms,)
        False for a term that other terms can stand in for. All but its `coef` is then NaN.
    covariance : ndarray of shape (n_terms, n_terms)
    cov : str
        The kind of covariance.
    level : float
    n_rows, df_model, df_residual : int
    r2, adjusted_r2 : float
        Measured from zero if neither an intercept nor the features give a constant.
    f, f_p : float
        The test that all slopes are zero, and its p-value.
    residual_stderr, log_likelihood, aic, bic : float
        AIC and BIC count the coefficients and intercept, as statsmodels does.
    """

    terms: list[str]
    coef: Floats
    stderr: Floats
    t: Floats
    p: Floats
    lower: Floats
    upper: Floats
    estimable: Array
    covariance: Floats
    cov: str
    level: float
    n_rows: int
    df_model: int
    df_residual: int
    r2: float
    adjusted_r2: float
    f: float
    f_p: float
    residual_stderr: float
    log_likelihood: float
    aic: float
    bic: float

    def _columns(self) -> dict[str, Any]:
        columns = {"term": self.terms}
        columns |= {
            name: getattr(self, name) for name in ("coef", "stderr", "t", "p", "lower", "upper")
        }
        if not self.estimable.all():
            columns["note"] = ["" if known else "not estimable" for known in self.estimable]
        return columns

    def _notes(self) -> list[str]:
        shown = {
            name: format_cell(value) for name, value in vars(self).items() if type(value) is float
        }
        return [
            f"{self.n_rows:,} rows; {self.cov} standard errors; {self.level * 100:g}% intervals",
            f"Residual standard error {shown['residual_stderr']} on "
            f"{self.df_residual:,} degrees of freedom",
            "R2 {r2}, adjusted {adjusted_r2}; F {f}, p {f_p}".format_map(shown),
            "Log-likelihood {log_likelihood}, AIC {aic}, BIC {bic}".format_map(shown),
        ]


def _estimable(geometry: Geometry, basis: Basis | None) -> Array:
    vectors = geometry.null_vectors
    if basis is None or not vectors.size:
        return ~vectors.any(axis=1)  # type: ignore[return-value]
    sizes = basis._replace(centre=-np.abs(basis.centre)).to_raw(np.abs(vectors))
    return (np.abs(basis.to_raw(vectors)) <= _CANCELLED * sizes).all(axis=1)  # type: ignore[return-value]


def summarise(
    geometry: Geometry,
    basis: Basis | None,
    terms: list[str],
    parameters: Floats,
    level: float,
    robust: tuple[str, Floats, int] | None,
) -> Summary:
    """Return the table for one target's coefficients and then intercept.

    `robust` names a covariance, gives it in whitened coordinates, and its degrees of freedom.
    """
    from scipy.special import fdtrc, stdtr, stdtrit

    sums, contrasts, df = geometry.sums, geometry.contrasts, geometry.degrees_of_freedom
    n, rank, left = sums.n_rows, contrasts.shape[1], geometry.residual_squares[0]
    total = (geometry.centred if rank < geometry.n_parameters else sums).spreads[-1]
    cov, middle, df_tests = robust or ("classical", left / df * np.eye(geometry.n_parameters), df)
    loadings = geometry.loadings if basis is None else basis.to_raw(geometry.loadings)
    order = np.roll(np.arange(len(parameters)), 1)[not geometry.centre :]
    coef, loadings, estimable = (
        parameters[order],
        loadings[order],
        _estimable(geometry, basis)[order],
    )
    loadings[~estimable] = np.nan
    covariance = loadings @ middle @ loadings.T
    # A sandwich sees no error in a term that its clusters or rows fit exactly: it cannot say.
    blind = covariance.diagonal() < _BLIND * left / df * (loadings**2).sum(axis=1)
    covariance[blind], covariance[:, blind] = np.nan, np.nan
    slopes = (
        geometry.factor.whiten(sums.scatter[:, -1:, :-1].copy())[0, 0]
        @ contrasts[: geometry.factor.rank]
    )
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        stderr = np.sqrt(covariance.diagonal().clip(0))
        t, margin = coef / stderr, stdtrit(df_tests, (1 + level) / 2) * stderr
        f = (
            slopes @ slopes / (left / df) / rank
            if robust is None
            else _wald(slopes, contrasts.T @ middle @ contrasts) / np.float64(rank)
        )
        log_likelihood = (sums.log_weights - n * (np.log(2 * np.pi * left / n) + 1)) / 2
    r2 = 1 - left / total if total else 1.0
    return Summary(
        ["intercept"] * geometry.centre + terms,
        coef,
        stderr,
        t,
        2 * stdtr(df_tests, -np.abs(t)),
        coef - margin,
        coef + margin,
        estimable,
        covariance,
        cov,
        level,
        n,
        rank,
        df,
        float(r2),
        float(1 - (1 - r2) * (df + rank) / df),
        float(f),
        float(fdtrc(rank, df_tests, f)),
        float(np.sqrt(left / df)),
        float(log_likelihood),
        float(2 * geometry.n_parameters - 2 * log_likelihood),
        float(np.log(n) * geometry.n_parameters - 2 * log_likelihood),
    )


def _wald(slopes: Floats, middle: Floats) -> float:
    """Return the statistic for all slopes being zero; NaN with fewer clusters than slopes."""
    values, vectors = np.linalg.eigh(middle)
    if not len(values) or values[0] <= 1e-12 * values[-1]:
        return np.nan
    return float(np.sum((slopes @ vectors) ** 2 / values))


def interval_margins(
    geometry: Geometry, design: Design, level: float, noise: Floats | float
) -> Floats:
    """Return half-widths by row and target. `noise` is one over a new row's weight."""
    from scipy.special import stdtrit

    df = geometry.degrees_of_freedom
    variances = np.outer(geometry.leverages(design) + noise, geometry.residual_squares / df)
    variances[~geometry.determines(design)] = np.inf
    return stdtrit(df, (1 + level) / 2) * np.sqrt(variances)  # type: ignore[no-any-return]
