"""The regression table, and intervals for predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.report import Report, format_cell
from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._data.names import label_intercept
from fastreg._terms.powers import Basis
from fastreg.inference.sandwich import Covariance
from fastreg.inference.whitening import Whitening

_CANCELLED = 1e-10  # of the sizes of the terms of a sum
_BLIND = 1e-8  # the share of a term's classical variance that a sandwich may fail to see
_SINGULAR = 1e-12  # of a covariance's largest eigenvalue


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
    centred : bool
        False if neither an intercept nor the features give a constant. R2 is then measured from
        zero, and so is larger than `score`.
    exact : bool
        Whether the residuals are mere rounding. A coefficient that is too has no `t` or `p`.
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
    estimable: Mask
    covariance: Floats
    cov: str
    level: float
    n_rows: int
    df_model: int
    df_residual: int
    r2: float
    adjusted_r2: float
    centred: bool
    exact: bool
    f: float
    f_p: float
    residual_stderr: float
    log_likelihood: float
    aic: float
    bic: float

    def _columns(self) -> dict[str, Any]:
        shown = "coef", "stderr", "t", "p", "lower", "upper"
        columns = {"term": self.terms} | {name: getattr(self, name) for name in shown}
        if not self.estimable.all():
            columns["note"] = ["" if known else "not estimable" for known in self.estimable]
        return columns

    def _notes(self) -> list[str]:
        shown = {
            name: format_cell(value) for name, value in vars(self).items() if type(value) is float
        }
        shown["label"] = "R2" if self.centred else "No intercept: uncentred R2"
        notes = [
            f"{self.n_rows:,} rows; {self.cov} standard errors; {self.level * 100:g}% intervals",
            f"Residual standard error {shown['residual_stderr']} on "
            f"{self.df_residual:,} degrees of freedom",
            "{label} {r2}, adjusted {adjusted_r2}; F {f}, p {f_p}".format_map(shown),
            "Log-likelihood {log_likelihood}, AIC {aic}, BIC {bic}".format_map(shown),
        ]
        if self.exact:
            notes.append("The fit is exact: its residuals are rounding, so the tests mean little.")
        return notes


def _estimable(whitening: Whitening, basis: Basis | None) -> Mask:
    """Return which parameters are the same in every least-squares solution."""
    vectors = whitening.null_vectors
    if basis is None or not vectors.size:
        unmoved = vectors == 0
    else:
        sizes = basis._replace(centre=-np.abs(basis.centre)).to_raw(np.abs(vectors))
        unmoved = np.abs(basis.to_raw(vectors)) <= _CANCELLED * sizes
    return np.asarray(unmoved.all(axis=1) & ~np.isin(np.arange(len(unmoved)), whitening.omitted))


def summarise(
    whitening: Whitening,
    basis: Basis | None,
    terms: list[str],
    parameters: Floats,
    level: float,
    robust: Covariance | None,
) -> Summary:
    """Return the table for one target's coefficients and then intercept."""
    from scipy.special import fdtrc, stdtr, stdtrit

    products, contrasts, df = whitening.products, whitening.contrasts, whitening.degrees_of_freedom
    n, rank, left = products.n_rows, contrasts.shape[1], whitening.residual_squares[0]
    total = (whitening.centred if whitening.has_constant else products).spreads[-1]
    cov = robust or Covariance("classical", left / df * np.eye(whitening.n_parameters), df)
    order = np.arange(len(terms))
    if whitening.centre:
        terms, order = label_intercept(terms), np.append(len(terms), order)
    coef, estimable = parameters[order], _estimable(whitening, basis)[order]
    loadings = (whitening.loadings if basis is None else basis.to_raw(whitening.loadings))[order]
    loadings[~estimable] = np.nan
    covariance = loadings @ cov.whitened @ loadings.T
    squares, floor = (loadings**2).sum(axis=1), whitening.rounding_squares
    if cov.blind is not None:
        blind = ((loadings @ cov.blind) ** 2).sum(axis=1) > _BLIND * squares
        covariance[blind], covariance[:, blind] = np.nan, np.nan
    # Errors of norm e in y move a coefficient by at most e times the norm of its loadings.
    is_rounding = (coef**2 <= floor * squares) & (left <= floor)
    whitened_coef = whitening.factor.whiten(products.scatter[:, -1:, :-1].copy())[0, 0]
    slopes = whitened_coef @ contrasts[: whitening.factor.rank]
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        stderr = np.sqrt(covariance.diagonal().clip(0))
        t, margin = coef / stderr, stdtrit(cov.df, (1 + level) / 2) * stderr
        t[is_rounding] = np.nan
        if left <= floor and slopes @ slopes <= floor:
            f = np.nan
        elif robust is None:
            f = slopes @ slopes / (left / df) / rank
        else:
            f = _wald(slopes, contrasts.T @ cov.whitened @ contrasts) / np.float64(rank)
        log_likelihood = (products.log_weights - n * (np.log(2 * np.pi * left / n) + 1)) / 2
    r2 = 1 - left / total if total else 1.0
    return Summary(
        terms=terms,
        coef=coef,
        stderr=stderr,
        t=t,
        p=2 * stdtr(cov.df, -np.abs(t)),
        lower=coef - margin,
        upper=coef + margin,
        estimable=estimable,
        covariance=covariance,
        cov=cov.kind,
        level=level,
        n_rows=n,
        df_model=rank,
        df_residual=df,
        r2=float(r2),
        adjusted_r2=float(1 - (1 - r2) * (df + rank) / df),
        centred=whitening.has_constant,
        exact=bool(left <= floor),
        f=float(f),
        f_p=float(fdtrc(rank, cov.df, f)),
        residual_stderr=float(np.sqrt(left / df)),
        log_likelihood=float(log_likelihood),
        aic=float(2 * whitening.n_parameters - 2 * log_likelihood),
        bic=float(np.log(n) * whitening.n_parameters - 2 * log_likelihood),
    )


def _wald(slopes: Floats, middle: Floats) -> float:
    """Return the statistic for all slopes being zero; NaN with fewer clusters than slopes."""
    values, vectors = np.linalg.eigh(middle)
    if not len(values) or values[0] <= _SINGULAR * values[-1]:
        return np.nan
    return float(np.sum((slopes @ vectors) ** 2 / values))


def interval_margins(
    whitening: Whitening, design: Design, level: float, noise: Floats | float
) -> Floats:
    """Return half-widths by row and target. `noise` is one over a new row's weight."""
    from scipy.special import stdtrit

    df = whitening.degrees_of_freedom
    variances = np.outer(whitening.leverages(design) + noise, whitening.residual_squares / df)
    variances[~whitening.determines(design)] = np.inf
    return stdtrit(df, (1 + level) / 2) * np.sqrt(variances)  # type: ignore[no-any-return]
