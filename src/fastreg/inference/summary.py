"""The regression table, and intervals for predictions."""

from dataclasses import dataclass

import numpy as np

from fastreg._base.exceptions import warn
from fastreg._base.report import format_cell
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._terms.terms import Terms
from fastreg.inference.meat import Meat
from fastreg.inference.sandwich import Covariance
from fastreg.inference.term_table import TermTable, tabulate
from fastreg.inference.whitening import Whitening


@dataclass(frozen=True, repr=False, eq=False)
class Summary(TermTable):
    """A least-squares fit's coefficients with their uncertainty, and its overall statistics.

    It has all that a `TermTable` has.

    Attributes
    ----------
    df_model : int
    r2, adjusted_r2 : float
    within_r2 : float
        The share of what the absorbed effects leave that the terms explain; NaN without any.
    centred : bool
        False if neither an intercept nor the features give a constant. R2 is then measured from
        zero, and so is larger than `score`.
    exact : bool
        Whether the residuals are mere rounding. A coefficient that is too has no `t` or `p`.
    f, f_p : float
        The test that all the slopes in `terms` are zero, and its p-value.
    residual_stderr, log_likelihood, aic, bic : float
        AIC and BIC count the coefficients and intercept, as statsmodels does.
    """

    df_model: int
    r2: float
    adjusted_r2: float
    within_r2: float
    centred: bool
    exact: bool
    f: float
    f_p: float
    residual_stderr: float
    log_likelihood: float
    aic: float
    bic: float

    def _notes(self) -> list[str]:
        shown = {
            name: format_cell(value) for name, value in vars(self).items() if type(value) is float
        }
        shown["label"] = "R2" if self.centred else "No intercept: uncentred R2"
        notes = [
            self._heading(),
            f"Residual standard error {shown['residual_stderr']} on "
            f"{self.df_residual:,} degrees of freedom",
            "{label} {r2}, adjusted {adjusted_r2}; F {f}, p {f_p}".format_map(shown),
            "Log-likelihood {log_likelihood}, AIC {aic}, BIC {bic}".format_map(shown),
        ]
        if self.n_levels:
            notes.insert(1, f"{self._absorbed()}; within R2 {shown['within_r2']}")
        if self.exact:
            notes.append("The fit is exact: its residuals are rounding, so the tests mean little.")
        return notes + self.notes


def summarise(
    whitening: Whitening, terms: Terms, parameters: Floats, level: float, robust: Covariance | None
) -> Summary:
    """Return the table for one target's coefficients and then intercept."""
    from scipy.special import fdtrc

    products = whitening.products
    df = whitening.degrees_of_freedom
    left = whitening.residual_squares[0]
    n, total, floor = whitening.n_rows, whitening.total_squares, whitening.rounding_squares
    rank, null_squares = whitening.n_parameters - whitening.null_model[0], whitening.null_model[1]
    cov = robust or Covariance("classical", Meat(left / df * np.eye(whitening.size)), df)
    table = tabulate(whitening, terms, parameters, level, cov)
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        if left <= floor and whitening.explained_squares <= floor:
            f = np.nan
        elif robust is None:
            f = whitening.explained_squares / (left / df) / rank
        else:
            f = (
                whitening.wald(cov.meat) / np.float64(rank)
                if rank <= cov.df or not cov.n_clusters
                else np.nan
            )
        logs = 0 if whitening.are_counts else products.log_weights
        log_likelihood = (logs - n * (np.log(2 * np.pi * left / n) + 1)) / 2
    table["notes"] = list(whitening.notes)  # with any on the F test
    r2 = 1 - left / total if total else 1.0
    return Summary(
        **table,
        df_model=int(rank),
        r2=float(r2),
        adjusted_r2=float(1 - (1 - r2) * (n - whitening.has_constant) / df),
        within_r2=float(1 - left / null_squares if null_squares > floor else 1)
        if whitening.absorbs
        else np.nan,
        centred=whitening.has_constant,
        exact=bool(left <= floor),
        f=float(f),
        f_p=float(fdtrc(rank, cov.df, f)),
        residual_stderr=float(np.sqrt(left / df)),
        log_likelihood=float(log_likelihood),
        aic=float(2 * whitening.n_parameters - 2 * log_likelihood),
        bic=float(np.log(n) * whitening.n_parameters - 2 * log_likelihood),
    )


def interval_margins(
    whitening: Whitening, design: Design, level: float, noise: Floats | float
) -> Floats:
    """Return half-widths by row and target. `noise` is one over a new row's weight."""
    from scipy.special import stdtrit

    df = whitening.degrees_of_freedom
    variances = np.outer(whitening.leverages(design) + noise, whitening.residual_squares / df)
    variances[~whitening.determines(design)] = np.inf
    for note in whitening.notes:
        warn(note)
    return stdtrit(df, (1 + level) / 2) * np.sqrt(variances)  # type: ignore[no-any-return]
