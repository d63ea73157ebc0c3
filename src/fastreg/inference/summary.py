"""The regression table, and intervals for predictions."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._base.checks import check_number, suggestion
from fastreg._base.exceptions import warn
from fastreg._base.report import Report, format_cell
from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._data.names import label_intercept
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.syntax import known_term
from fastreg._terms.terms import Terms
from fastreg.inference.clustered import usual_coverage
from fastreg.inference.hypotheses import Estimate, FTest, combination, joint_test
from fastreg.inference.meat import Meat
from fastreg.inference.sandwich import Covariance
from fastreg.inference.term_covariance import TermCovariance
from fastreg.inference.whitening import Whitening

_POOR_COVERAGE = 0.85  # of a 95% interval, under which too few clusters get a warning


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Report):
    """A least-squares fit's coefficients with their uncertainty, and its overall statistics.

    Index it by a term's name for that row, as in ``summary["price"].stderr``.

    Attributes
    ----------
    terms : list of str
        The intercept comes first, as in every array here. Absorbed effects take it with them.
    coef, stderr, t, p, lower, upper, df : ndarray of shape (n_terms,)
        `lower` and `upper` bound the confidence interval at `level`. `df` are the degrees of
        freedom of each t distribution.
    estimable : ndarray of bool of shape (n_terms,)
        False for a term that other terms can stand in for. All but its `coef` is then NaN.
    covariance : ndarray of shape (n_terms, n_terms)
        Computed on request.
    cov : str
        The kind of covariance.
    n_clusters : tuple of int
        Of each kind, if any.
    lags : int or None
    level : float
    n_rows, df_model, df_residual : int
    n_dropped : int
        Incomplete rows that the encoder left out.
    r2, adjusted_r2 : float
    within_r2 : float
        The share of what the absorbed effects leave that the terms explain; NaN without any.
    n_levels : dict of int
        Of each absorbed column.
    centred : bool
        False if neither an intercept nor the features give a constant. R2 is then measured from
        zero, and so is larger than `score`.
    exact : bool
        Whether the residuals are mere rounding. A coefficient that is too has no `t` or `p`.
    f, f_p : float
        The test that all the slopes in `terms` are zero, and its p-value.
    residual_stderr, log_likelihood, aic, bic : float
        AIC and BIC count the coefficients and intercept, as statsmodels does.
    notes : list of str
        What is approximate or unreliable here, if anything.
    """

    terms: list[str]
    coef: Floats
    stderr: Floats
    t: Floats
    p: Floats
    lower: Floats
    upper: Floats
    df: Floats
    estimable: Mask
    cov: str
    n_clusters: tuple[int, ...]
    lags: int | None
    level: float
    n_rows: int
    n_dropped: int
    df_model: int
    df_residual: int
    r2: float
    adjusted_r2: float
    within_r2: float
    n_levels: dict[str, int]
    centred: bool
    exact: bool
    f: float
    f_p: float
    residual_stderr: float
    log_likelihood: float
    aic: float
    bic: float
    notes: list[str]
    _covariance: TermCovariance
    _terms: Terms

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of the coefficients."""
        return self._covariance.among(np.arange(len(self.terms)))

    def __getitem__(self, term: str) -> Estimate:
        j, names = self._row(term), [field.name for field in fields(Estimate)[1:]]
        return Estimate(self.terms[j], *(float(getattr(self, name)[j]) for name in names))

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def _row(self, term: str) -> int:
        if (known := known_term(term, self.terms)) not in self.terms:
            raise KeyError(f"There is no term {term!r}.{suggestion(term, self.terms)}")
        return self.terms.index(known)

    def test(self, terms: str | Sequence[str]) -> FTest:
        """Test that some coefficients are all zero, with this summary's covariance.

        Parameters
        ----------
        terms : str or list of str
            Rows of the table, or whole terms: a factor or a spline means all its columns.

        Returns
        -------
        FTest
        """
        groups, rows = self._terms.groups(), list[int]()
        places = np.full(self._terms.n_features + 1, -1)
        places[self._covariance.order] = np.arange(len(self.terms))
        for term in [terms] if isinstance(terms, str) else terms:
            if (known := self._group(term, groups)) in groups:
                rows += places[groups[known]].tolist()
            elif known_term(term, self.terms) in self.terms:
                rows.append(self._row(term))
            else:
                hint = suggestion(term, dict.fromkeys([*groups, *self.terms]))
                raise ValueError(f"There is no term {term!r}.{hint}")
        return joint_test(self._covariance, self.coef, np.unique(rows).astype(np.intp))

    def _group(self, term: str, groups: Collection[str]) -> str:
        """Return a term's name in the model. A column stands for its one term, such as C(x)."""
        encoding = self._terms.encoding
        if (known := known_term(term, groups)) in groups or not isinstance(
            encoding, FormulaEncoding
        ):
            return known
        alone = [
            one.name
            for one in encoding.terms
            if len(one.variables) == 1 and one.variables[0].argument.columns() == [term]
        ]
        return alone[0] if len(alone) == 1 else known

    def contrast(self, weights: Mapping[str, float]) -> Estimate:
        """Estimate a weighted sum of coefficients, with this summary's covariance.

        Parameters
        ----------
        weights : dict
            By row of the table. A reference level may be named too; its coefficient is zero.

        Returns
        -------
        Estimate
        """
        encoding, vector = self._terms.encoding, np.zeros(len(self.terms))
        references = (
            [encoding.entry_labels[c.name][0] for c in encoding.codes if c.drops_first]
            if encoding
            else []
        )
        for term, weight in weights.items():
            if term not in references:
                try:
                    vector[self._row(term)] += check_number(
                        f"The weight of {term!r}", weight, -math.inf
                    )
                except KeyError as error:
                    raise ValueError(*error.args) from None
        name = " + ".join(f"{weight:g} * {term}" for term, weight in weights.items())
        return combination(self._covariance, self.coef, vector, name, self.level)

    def _columns(self) -> dict[str, Any]:
        shown = "coef", "stderr", "t", "p", "lower", "upper", *["df"] * (self.cov == "CR2")
        columns = {"term": self.terms} | {name: getattr(self, name) for name in shown}
        if not self.estimable.all():
            columns["note"] = ["" if known else "not estimable" for known in self.estimable]
        return columns

    def _notes(self) -> list[str]:
        shown = {
            name: format_cell(value) for name, value in vars(self).items() if type(value) is float
        }
        shown["label"] = "R2" if self.centred else "No intercept: uncentred R2"
        dropped = f" ({self.n_dropped:,} incomplete dropped)" if self.n_dropped else ""
        errors = f"{self.cov} standard errors"
        if self.n_clusters:
            errors += f" from {' and '.join(f'{count:,}' for count in self.n_clusters)} clusters"
        if self.cov == "cluster":
            errors += f", on {min(self.n_clusters) - 1:,} degrees of freedom"
        if self.lags is not None:
            errors += f" with {self.lags:,} lags"
        notes = [
            f"{self.n_rows:,} rows{dropped}; {errors}; {self.level * 100:g}% intervals",
            f"Residual standard error {shown['residual_stderr']} on "
            f"{self.df_residual:,} degrees of freedom",
            "{label} {r2}, adjusted {adjusted_r2}; F {f}, p {f_p}".format_map(shown),
            "Log-likelihood {log_likelihood}, AIC {aic}, BIC {bic}".format_map(shown),
        ]
        if self.n_levels:
            absorbed = ", ".join(f"{name} ({n:,} levels)" for name, n in self.n_levels.items())
            notes.insert(1, f"Absorbed: {absorbed}; within R2 {shown['within_r2']}")
        if self.exact:
            notes.append("The fit is exact: its residuals are rounding, so the tests mean little.")
        return notes + self.notes


def term_order(terms: Terms, centre: bool) -> Indices:
    """Return the features that a summary shows, after any intercept, numbered as the last."""
    reported = terms.reported
    return np.append(
        [len(reported)] * int(centre and reported.all()), np.flatnonzero(reported)
    ).astype(np.intp)


def summarise(
    whitening: Whitening, terms: Terms, parameters: Floats, level: float, robust: Covariance | None
) -> Summary:
    """Return the table for one target's coefficients and then intercept."""
    from scipy.special import fdtrc, stdtr, stdtrit

    products, df, left = (
        whitening.products,
        whitening.degrees_of_freedom,
        whitening.residual_squares[0],
    )
    n, total, floor = whitening.n_rows, whitening.total_squares, whitening.rounding_squares
    rank, null_squares = whitening.n_parameters - whitening.null_model[0], whitening.null_model[1]
    cov = robust or Covariance("classical", Meat(left / df * np.eye(whitening.size)), df)
    order, labels = term_order(terms, whitening.centre), terms.labels()
    labels = label_intercept(labels) if len(order) > len(labels) else labels
    coef, covariance = parameters[order], TermCovariance(whitening, terms.basis, order, cov)
    with np.errstate(all="ignore"):
        digits = np.log10(covariance.unit_variances) + np.log10(left / df)
    if (is_extreme := np.isfinite(digits) & (np.abs(digits) > 290)).any():
        raise ValueError(
            f"The variance of the coefficient of {labels[is_extreme.argmax()]!r} is outside the "
            "range of float64. Rescale that column or y."
        )
    stderr, dfs = np.sqrt(covariance.variances), np.full(len(order), float(cov.df))
    if cov.df_along is not None:
        dfs[np.isnan(stderr)] = np.nan
        dfs[~np.isnan(stderr)] = cov.df_along(covariance.loadings[~np.isnan(stderr)])
    _warn_of_few_clusters(whitening, cov, labels, order, stderr)
    # Errors of norm e in y move a coefficient by at most e times the norm of its loadings.
    is_rounding = (coef**2 <= floor * covariance.unit_variances) & (left <= floor)
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        t, margin = (
            coef / stderr,
            stdtrit(dfs if cov.df_along else cov.df, (1 + level) / 2) * stderr,
        )
        t[is_rounding] = np.nan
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
    r2, encoding = 1 - left / total if total else 1.0, terms.encoding
    return Summary(
        terms=labels,
        coef=coef,
        stderr=stderr,
        t=t,
        p=2 * stdtr(dfs, -np.abs(t)),
        lower=coef - margin,
        upper=coef + margin,
        df=dfs,
        estimable=covariance.estimable,
        cov=cov.kind,
        n_clusters=cov.n_clusters,
        lags=cov.lags,
        level=level,
        n_rows=n,
        n_dropped=encoding.n_dropped if encoding else 0,
        df_model=int(rank),
        df_residual=df,
        r2=float(r2),
        adjusted_r2=float(1 - (1 - r2) * (n - whitening.has_constant) / df),
        within_r2=float(1 - left / null_squares if null_squares > floor else 1)
        if whitening.absorbs
        else np.nan,
        n_levels={c.name: c.n_features for c in encoding.codes if c.is_absorbed}
        if encoding
        else {},
        centred=whitening.has_constant,
        exact=bool(left <= floor),
        f=float(f),
        f_p=float(fdtrc(rank, cov.df, f)),
        residual_stderr=float(np.sqrt(left / df)),
        log_likelihood=float(log_likelihood),
        aic=float(2 * whitening.n_parameters - 2 * log_likelihood),
        bic=float(np.log(n) * whitening.n_parameters - 2 * log_likelihood),
        notes=list(whitening.notes),
        _covariance=covariance,
        _terms=terms,
    )


def _warn_of_few_clusters(
    whitening: Whitening, cov: Covariance, labels: list[str], order: Indices, stderr: Floats
) -> None:
    explicit = np.flatnonzero(np.append(whitening.explicit, True)[order])
    for effective, count in zip(cov.effective_clusters, cov.n_clusters, strict=False):
        coverage = np.where(
            np.isnan(stderr[explicit]), 1, np.nan_to_num(usual_coverage(effective, count), nan=1)
        )
        if coverage.min(initial=1) < _POOR_COVERAGE:
            j, n_more = int(coverage.argmin()), np.count_nonzero(coverage < _POOR_COVERAGE) - 1
            whitening.notes.append(
                f"The term {labels[explicit[j]]!r} rests on too few clusters: in effect "
                f"{effective[j]:.1f} of the {count:,}{f', as do {n_more} more' * bool(n_more)}. "
                'The usual clustered errors are then too small. Use cov="CR2".'
            )
            return warn(whitening.notes[-1])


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
