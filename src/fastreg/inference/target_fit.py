"""One target of a least-squares fit, and the training rows that robust errors need again."""

import math
from typing import Any

import numpy as np

from fastreg._base.checks import check_integer
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._data.groups import read_clusters, sort_order
from fastreg._moments.problem import Problem
from fastreg._moments.products import CrossProducts
from fastreg._moments.stream import Stream
from fastreg._predictors.fit import LinearFit
from fastreg._runtime.backend import kernels
from fastreg._terms.reading import read_outcome
from fastreg.inference import sandwich
from fastreg.inference.sandwich import Covariance
from fastreg.inference.summary import Summary, summarise
from fastreg.inference.whitening import Whitening

_SAME_ROWS = 1e-6  # how nearly X and y must reproduce the fit's own sums
_ROUNDINGS = 64  # of a residual, as a multiple of what the fit itself could have


def least_squares_products(fit: LinearFit) -> CrossProducts:
    """Return the cross-products of a fit that supports classical inference."""
    if not fit.is_least_squares:
        raise ValueError(
            "A penalised or bounded fit is biased, so classical p-values and intervals would "
            "mislead. Refit without the penalty or bound."
        )
    if fit.retained is None or (not fit.retained.has_products and fit.retained.is_wide):
        raise ValueError(
            "Inference needs more rows than columns and, after `load`, at most 2,500 columns. "
            "Use more rows or fewer columns."
        )
    return fit.retained.products()


class TargetFit:
    """A fit's cross-products and coefficients for one column of y."""

    def __init__(self, fit: LinearFit, target: int | None) -> None:
        products = least_squares_products(fit)
        k = 0 if target is None and products.n_targets == 1 else target
        if k is None or k not in range(products.n_targets):
            raise ValueError(
                f"target must be a column of y, from 0 to {products.n_targets - 1}, not {k!r}."
            )
        self.fit, self.predictor, self.k = fit, fit.predictor, check_integer("target", k, 0)
        self.whitening = Whitening(products.for_target(k), centre=fit.centre, omitted=fit.redundant)
        self.whitening.require_freedom()
        self.coef = np.atleast_2d(fit.predictor.coef)[k]
        self.intercept = np.ravel(fit.predictor.intercept)[k]

    def summary(self, level: float, robust: Covariance | None) -> Summary:
        """Return the table of the coefficients that the model shows."""
        results, terms = self.fit.results, self.predictor.terms
        shown = np.append(
            np.atleast_2d(results["coef_"])[self.k], np.ravel(results["intercept_"])[self.k]
        )
        return summarise(self.whitening, terms.basis, terms.labels(), shown, level, robust)

    def _read(
        self, X: Features, y: Target | None, sample_weight: Weights, n_jobs: int | None
    ) -> Design:
        if X is None or y is None:
            raise ValueError(
                "This needs the training rows: call summary(X, y, sample_weight, ...)."
            )
        design = self.predictor.terms.read(X, n_jobs)
        design.y, design.weights = read_outcome(
            X, y, sample_weight, design.n_rows, self.predictor.targets.names
        )
        design = self.predictor.terms.expand(design)
        return design.for_target(min(self.k, design.n_targets - 1)).filled().by_rows()

    def rows(
        self, X: Features, y: Target | None, sample_weight: Weights, n_jobs: int | None
    ) -> tuple[Design, Floats]:
        """Return the rows that the model was fitted to, and their residuals."""
        design = self._read(X, y, sample_weight, n_jobs)
        residuals = design.predict(self.coef, self.intercept)
        np.subtract(design.targets()[:, 0], residuals, out=residuals)
        weighted = residuals if design.weights is None else residuals * design.weights
        self._check(design, kernels.inner(weighted, residuals))
        return design, residuals

    def check_stream(self, stream: Stream) -> None:
        """Refuse a stream of rows other than those of the fit."""
        products = stream.matched(self.predictor.targets.names).under(self.predictor.terms)
        products = products.for_target(min(self.k, products.n_targets - 1))
        errors = Problem(products, True).mean_squared_errors(
            self.coef[None], np.ravel(self.intercept)
        )
        self._check_sums(
            products.n_rows, products.weight, products.log_weights, errors[0] * products.weight
        )

    def _check(self, design: Design, squares: float) -> None:
        if not math.isfinite(squares):
            design.check_finite()
        if design.weights is None:
            self._check_sums(design.n_rows, design.n_rows, 0.0, squares)
        else:
            n_rows, log_weights = kernels.count_weights(design.table())
            self._check_sums(n_rows, design.weights.sum(), log_weights, squares)

    def _check_sums(self, n_rows: int, weight: float, log_weights: float, squares: float) -> None:
        """Raise unless some rows have the fit's count, weights and residual sum of squares."""
        own, left = self.whitening.products, self.whitening.residual_squares[0]
        slack = _SAME_ROWS * left**0.5 + _ROUNDINGS * self.whitening.rounding_squares**0.5
        if not (
            n_rows == own.n_rows
            and abs(weight / own.weight - 1) <= _SAME_ROWS
            and abs(log_weights - own.log_weights) <= _SAME_ROWS * n_rows
            and abs(squares**0.5 - left**0.5) <= slack
        ):
            raise ValueError(
                "X, y and sample_weight are not the data that the model was fitted to."
            )

    def robust(
        self, cov: str, design: Design, residuals: Floats, groups: Any, order: Any, lags: int | None
    ) -> Covariance:
        """Return a sandwich covariance."""
        whitening, weights = self.whitening, design.row_weights()
        if cov in sandwich.HETEROSKEDASTIC:
            whitened = sandwich.heteroskedastic(whitening, design, residuals, cov)
            return Covariance(cov, whitened, whitening.degrees_of_freedom)
        if cov == "cluster":
            rows, codes = read_clusters(groups, weights)
            factors = [levels for levels, _ in self.predictor.terms.factors]
            return sandwich.clustered(whitening, design.take(rows), residuals[rows], codes, factors)
        rows = np.arange(design.n_rows) if order is None else sort_order(order, design.n_rows)
        rows = rows[weights[rows] > 0]
        if lags is None:
            lags = int(4 * (len(rows) / 100) ** (2 / 9))  # Newey and West's rule of thumb
        if (lags := check_integer("lags", lags, 0)) >= len(rows):
            raise ValueError(f"lags must be under the {len(rows)} rows, not {lags}.")
        whitened = sandwich.autocorrelated(whitening, design.take(rows), residuals[rows], lags)
        return Covariance(cov, whitened, whitening.degrees_of_freedom)
