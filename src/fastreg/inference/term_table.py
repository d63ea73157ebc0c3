"""The part of every summary that has a row for each term."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._base.checks import check_number, suggestion
from fastreg._base.exceptions import warn
from fastreg._base.report import Report
from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.names import label_intercept
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.syntax import known_term
from fastreg._terms.terms import Terms
from fastreg.inference.clustered import usual_coverage
from fastreg.inference.hypotheses import Estimate, FTest, combination, joint_test
from fastreg.inference.sandwich import Covariance
from fastreg.inference.term_covariance import TermCovariance
from fastreg.inference.whitening import Whitening

_POOR_COVERAGE = 0.85  # of a 95% interval, under which too few clusters get a warning


@dataclass(frozen=True, repr=False, eq=False)
class TermTable(Report):
    """Coefficients with their uncertainty.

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
    n_rows, df_residual : int
    n_dropped : int
        Incomplete rows that the encoder left out.
    n_levels : dict of int
        Of each absorbed column.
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
    df_residual: int
    n_levels: dict[str, int]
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

    def _heading(self) -> str:
        dropped = f" ({self.n_dropped:,} incomplete dropped)" if self.n_dropped else ""
        errors = f"{self.cov} standard errors"
        if self.n_clusters:
            errors += f" from {' and '.join(f'{count:,}' for count in self.n_clusters)} clusters"
        if self.cov == "cluster":
            errors += f", on {min(self.n_clusters) - 1:,} degrees of freedom"
        if self.lags is not None:
            errors += f" with {self.lags:,} lags"
        return f"{self.n_rows:,} rows{dropped}; {errors}; {self.level * 100:g}% intervals"

    def _absorbed(self) -> str:
        return "Absorbed: " + ", ".join(
            f"{name} ({n:,} levels)" for name, n in self.n_levels.items()
        )


def term_order(terms: Terms, centre: bool) -> Indices:
    """Return the features that a summary shows, after any intercept, numbered as the last."""
    reported = terms.reported
    return np.append(
        [len(reported)] * int(centre and reported.all()), np.flatnonzero(reported)
    ).astype(np.intp)


def tabulate(
    whitening: Whitening, terms: Terms, parameters: Floats, level: float, cov: Covariance
) -> dict[str, Any]:
    """Return the fields of a `TermTable`, for one fit's coefficients and then intercept."""
    from scipy.special import stdtr, stdtrit

    df = whitening.degrees_of_freedom
    left = whitening.residual_squares[0]
    floor = whitening.rounding_squares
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
        t = np.where(is_rounding, np.nan, coef / stderr)
        margin = stdtrit(dfs if cov.df_along else cov.df, (1 + level) / 2) * stderr
    codes = terms.encoding.codes if terms.encoding else ()
    return {
        "terms": labels,
        "coef": coef,
        "stderr": stderr,
        "t": t,
        "p": 2 * stdtr(dfs, -np.abs(t)),
        "lower": coef - margin,
        "upper": coef + margin,
        "df": dfs,
        "estimable": covariance.estimable,
        "cov": cov.kind,
        "n_clusters": cov.n_clusters,
        "lags": cov.lags,
        "level": level,
        "n_rows": whitening.n_rows,
        "n_dropped": terms.encoding.n_dropped if terms.encoding else 0,
        "df_residual": df,
        "n_levels": {code.name: code.n_features for code in codes if code.is_absorbed},
        "notes": list(whitening.notes),
        "_covariance": covariance,
        "_terms": terms,
    }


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
