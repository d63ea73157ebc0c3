"""One target of a least-squares fit, and the training rows that robust errors need again."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg._base.checks import check_integer
from fastreg._base.types import Floats
from fastreg._data.groups import split_groups
from fastreg._moments.block_recoding import spans_of
from fastreg._moments.blocks import BlockProducts, wants_blocks
from fastreg._moments.problem import Products
from fastreg._moments.products import CrossProducts
from fastreg._predictors.fit import LinearFit
from fastreg._solvers.effects.elimination import MOST_KEPT
from fastreg.inference.clustered import bias_reduced, clustered
from fastreg.inference.effect_whitening import EffectWhitening, whitening_of
from fastreg.inference.passes import (
    Pass,
    Reading,
    Summand,
    other_rows,
    parameters_of,
    sum_autocorrelated,
    sum_clusters,
    sum_heteroskedastic,
)
from fastreg.inference.sandwich import HETEROSKEDASTIC, Covariance
from fastreg.inference.summary import Summary, summarise
from fastreg.inference.term_covariance import reported_loadings
from fastreg.inference.term_table import term_order
from fastreg.inference.whitening import Whitening

_SAME_ROWS = 1e-6  # how nearly X and y must reproduce the fit's own sums
_ROUNDINGS = 64  # of a residual, as a multiple of what the fit itself could have


def least_squares_products(fit: LinearFit) -> Products:
    """Return the cross-products of a fit that supports classical inference."""
    if fit.training_sums is not None:
        raise ValueError(
            "This needs a fit by least squares. Under another loss, test terms with the model's "
            "summary(X, y).test(...)."
        )
    if not fit.is_least_squares:
        raise ValueError(
            "A penalised or bounded fit is biased, so classical p-values and intervals would "
            "mislead. Refit without the penalty or bound."
        )
    if fit.retained is None or (not fit.retained.has_products and fit.retained.is_wide):
        raise ValueError(
            "Inference needs more rows than columns and, after `load`, at most 2,500 columns "
            "that are not levels. Use more rows or fewer columns."
        )
    products, terms = fit.retained.products(), fit.predictor.terms
    if (
        isinstance(products, CrossProducts)
        and terms.basis is None
        and wants_blocks(own := spans_of(terms.encoding))
    ):
        return BlockProducts.of(products, own)
    return products


def check_target(target: int | None, count: int, what: str = "a column of y") -> int:
    """Return which of some fits a summary is of."""
    k = 0 if target is None and count == 1 else target
    if k is None or k not in range(count):
        raise ValueError(f"target must be {what}, from 0 to {count - 1}, not {k!r}.")
    return check_integer("target", k, 0)


class TargetFit:
    """A fit's cross-products and coefficients for one column of y."""

    def __init__(
        self,
        fit: LinearFit,
        target: int | None,
        cov: str,
        n_jobs: int | None,
        are_counts: bool = False,
    ) -> None:
        products = least_squares_products(fit)
        k = check_target(target, products.n_targets)
        self.fit, self.k, self.cov, self.n_jobs = fit, k, cov, n_jobs
        # Levels have robust errors of their own only if one factor is eliminated.
        most_kept = 0 if cov == "classical" else MOST_KEPT
        self.whitening = whitening_of(
            products.for_target(k), fit.centre, fit.redundant, most_kept, n_jobs
        )
        if are_counts:
            self.whitening.count_weights_as_rows()
        self.whitening.require_freedom()

    def summary(self, level: float, robust: Covariance | None) -> Summary:
        """Return the table of the coefficients that the model shows."""
        results, predictor = self.fit.results, self.fit.predictor
        coef, intercept = predictor.coef, predictor.intercept
        if predictor.terms.basis is not None:
            coef, intercept = results["coef_"], results["intercept_"]
        shown = parameters_of(coef, intercept, self.k)
        return summarise(self.whitening, predictor.terms, shown, level, robust)

    @property
    def runs(self) -> list[slice] | None:
        """The factors that must be codes, if any were eliminated."""
        if not isinstance(self.whitening, EffectWhitening):
            return None
        return [span.features for span in self.whitening.elimination.every.spans]

    def add_up(
        self, read: Reading, summand: Summand | None = None, labels: Sequence[Any] = ()
    ) -> Any:
        """Return the sum of a function over the rows, which must be those of the fit."""
        whitening = self.whitening
        own = whitening.products
        left = whitening.residual_squares[0]
        floor = whitening.rounding_squares
        total = read(
            Pass(self.fit.predictor, self.k, self.runs, summand, self.n_jobs), list(labels)
        )
        n_rows, weight, logs, squares = total.sums
        if not (
            n_rows == own.n_rows
            and abs(weight / own.weight - 1) <= _SAME_ROWS
            and abs(logs - own.log_weights) <= _SAME_ROWS * n_rows
            and abs(squares**0.5 - left**0.5) <= _SAME_ROWS * left**0.5 + _ROUNDINGS * floor**0.5
        ):
            raise other_rows()
        return total.part

    def robust(self, read: Reading, groups: Any, order: Any, lags: int | None) -> Covariance:
        """Return a sandwich covariance."""
        whitening, cov, terms = self.whitening, self.cov, self.fit.predictor.terms
        n, df = whitening.products.n_rows, whitening.degrees_of_freedom
        shown = term_order(terms, whitening.centre)
        loadings = reported_loadings(
            whitening, terms.basis, shown[np.append(whitening.explicit, True)[shown]]
        )
        if cov in HETEROSKEDASTIC:
            return Covariance(
                cov, self.add_up(read, partial(sum_heteroskedastic, whitening, cov)), df
            )
        if cov == "HAC":
            if lags is None:
                lags = int(4 * (n / 100) ** (2 / 9))  # Newey and West's rule of thumb
            if (lags := check_integer("lags", lags, 0)) >= n:
                raise ValueError(f"lags must be under the {n} rows, not {lags}.")
            summand = partial(sum_autocorrelated, whitening, lags)
            return Covariance(
                cov,
                self.add_up(read, summand, [] if order is None else [order]).meat,
                df,
                lags=lags,
            )
        kinds = split_groups(groups, n)

        def summing(used: Whitening, terms: Floats, spanned: dict[int, Floats]) -> Any:
            used.loadings  # noqa: B018 - before any threads share it
            return self.add_up(read, partial(sum_clusters, used, terms, spanned), kinds)

        if cov == "cluster":
            return clustered(whitening, summing, [levels for levels, _ in terms.factors], loadings)
        if len(kinds) > 1:
            raise ValueError('cov="CR2" takes one kind of cluster. For several, use cov="cluster".')
        return bias_reduced(whitening, summing)
