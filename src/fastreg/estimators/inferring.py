"""The methods of models that are plain least squares: standard errors and intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._base.checks import check_choice, check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import is_dask, is_frame
from fastreg._data.design import Design
from fastreg._data.groups import labels_for, read_clusters, sort_order
from fastreg._data.targets import read_weights
from fastreg._moments.products import CrossProducts
from fastreg._moments.stream import Moments
from fastreg._runtime.backend import kernels
from fastreg._solvers.solution import Solution
from fastreg._terms.reading import read_outcome
from fastreg._validation.folds import held_out_errors
from fastreg.estimators import dask_collections, files
from fastreg.estimators.linear import LinearModel
from fastreg.inference import sandwich
from fastreg.inference.sandwich import Covariance
from fastreg.inference.summary import Summary, interval_margins, summarise
from fastreg.inference.whitening import Whitening

_SAME_ROWS = 1e-6  # how nearly X and y must reproduce the fit's own sums


class Inferring(LinearModel):
    """A model whose fit, when it is not penalised or bounded, supports classical inference."""

    _sums: CrossProducts | None
    _is_least_squares: bool

    @documented
    def summary(
        self,
        X: Features = None,
        y: Target | None = None,
        sample_weight: Weights = None,
        *,
        cov: str = "classical",
        groups: Any = None,
        lags: int | None = None,
        order: Any = None,
        level: float = 0.95,
        target: int | None = None,
    ) -> Summary:
        """Return standard errors, tests and intervals for the coefficients.

        Weights are read as inverse variances: a row of weight 2 is one row with half the
        noise, not two rows. Rows of weight zero do not count.

        Parameters
        ----------
        X, y, sample_weight : optional
            The training data again. Only a `cov` other than the classical one needs it.
            If given, it is read once, and refused unless it is what the model was fitted to.
        cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="classical"
            The HC kinds allow unequal variances, ``"cluster"`` also any correlation within
            `groups`, and ``"HAC"`` correlation between nearby rows.
        groups : array-like of shape (n,) or str, optional
            The clusters, or the column of X that holds them.
        lags : int, optional
            How far ``"HAC"`` looks; by default ``4 * (n / 100) ** (2 / 9)``.
        order : array-like of shape (n,) or str, optional
            For ``"HAC"``: the times, or the column of X, to sort the rows by.
        level : float, default=0.95
        target : int, optional
            Which column of y, if it had several.

        Returns
        -------
        Summary
        """
        check_choice("cov", cov, ("classical", *sandwich.HETEROSKEDASTIC, "cluster", "HAC"))
        level = check_number("level", level, 0, 1, strict=True)
        sums = self._least_squares_sums()
        if (groups is None) == (cov == "cluster") or (cov != "HAC" and not (lags is order is None)):
            raise ValueError(
                'groups goes with cov="cluster", which needs it; lags and order with cov="HAC".'
            )
        k = 0 if target is None and sums.n_targets == 1 else target
        if k is None or k not in range(sums.n_targets):
            raise ValueError(
                f"target must be a column of y, from 0 to {sums.n_targets - 1}, not {k!r}."
            )
        k = check_integer("target", k, 0)
        omitted, robust = vars(self).get("_redundant"), None
        whitening = Whitening(sums.for_target(k), centre=self._centred, omitted=omitted)
        whitening.require_freedom()
        if cov != "classical":
            design, residuals = self._training_rows(X, y, sample_weight, k, whitening)
            if cov in sandwich.HETEROSKEDASTIC:
                whitened = sandwich.heteroskedastic(whitening, design, residuals, cov)
                robust = Covariance(cov, whitened, whitening.degrees_of_freedom)
            elif cov == "HAC":
                order = labels_for(X, order, "order")
                robust = _autocorrelated(whitening, design, residuals, order, lags)
            else:
                counted, codes = read_clusters(
                    labels_for(X, groups, "groups"), design.row_weights()
                )
                encoding = self._layout.encoding
                factors = [levels for levels, _ in encoding.shares.values()] if encoding else []
                rows = design.take(counted)
                robust = sandwich.clustered(whitening, rows, residuals[counted], codes, factors)
        elif not (X is y is sample_weight is None):
            self._check_rows(X, y, sample_weight, k, whitening)
        parameters = np.append(np.atleast_2d(self.coef_)[k], np.ravel(self.intercept_)[k])
        return summarise(
            whitening, self._layout.basis, self._feature_labels(), parameters, level, robust
        )

    @documented
    def predict_interval(
        self,
        X: Features,
        level: float = 0.95,
        kind: str = "prediction",
        sample_weight: Weights = None,
    ) -> tuple[Floats, Floats]:
        """Return classical intervals around the predictions.

        Parameters
        ----------
        {X}
        level : float, default=0.95
        kind : {"prediction", "confidence"}, default="prediction"
            For a new observation, or for the mean of such observations.
        sample_weight : array-like of shape (n,), optional
            The inverse variance of each new observation, on the scale of the fit's weights.
            By default, their mean.

        Returns
        -------
        lower, upper : ndarray, shaped as the predictions
            Infinite for a row that breaks a dependence that held in all the training rows.
        """
        level = check_number("level", level, 0, 1, strict=True)
        check_choice("kind", kind, ("prediction", "confidence"))
        whitening = Whitening(self._least_squares_sums(), centre=self._centred)
        whitening.require_freedom()
        design = self._read_features(X)
        predictions = self._predict(design)
        noise: Floats | float
        if kind == "confidence":
            noise = 0.0
        elif sample_weight is None:
            noise = whitening.sums.n_rows / whitening.sums.weight
        else:
            with np.errstate(divide="ignore"):
                noise = 1 / read_weights(sample_weight, design.n_rows)
        margins = interval_margins(whitening, self._layout.expand(design), level, noise)
        margins = margins.reshape(predictions.shape)
        return predictions - margins, predictions + margins

    def _least_squares_sums(self) -> CrossProducts:
        self._check_fitted()
        if not self._is_least_squares:
            raise ValueError(
                "A penalised or bounded fit is biased, so classical p-values and intervals would "
                "mislead. Refit without the penalty or bound."
            )
        if self._sums is None:
            raise ValueError(
                "Inference needs more rows than columns, and at most 2,500 columns if X is sparse. "
                "Use more rows or fewer columns."
            )
        return self._sums

    def _read_rows(self, X: Features, y: Target | None, sample_weight: Weights, k: int) -> Design:
        if X is None or y is None:
            raise ValueError(
                "This needs the training rows: call summary(X, y, sample_weight, ...)."
            )
        design = self._read_features(X)
        targets, weights = read_outcome(X, y, sample_weight, design.n_rows, self._named_targets())
        design = replace(self._layout.expand(design), y=targets, weights=weights)
        return design.for_target(min(k, design.n_targets - 1)).filled().by_rows()

    def _target_fit(self, k: int) -> Solution:
        coef, intercept = self._fitted_terms()
        return Solution(np.atleast_2d(coef)[k : k + 1], np.ravel(intercept)[k : k + 1])

    def _training_rows(
        self, X: Features, y: Target | None, sample_weight: Weights, k: int, whitening: Whitening
    ) -> tuple[Design, Floats]:
        """Return the rows that the model was fitted to, and their residuals."""
        design, fit = self._read_rows(X, y, sample_weight, k), self._target_fit(k)
        residuals = design.predict(fit.coef[0], fit.intercept[0])
        np.subtract(design.targets()[:, 0], residuals, out=residuals)
        weighted = residuals if design.weights is None else residuals * design.weights
        _check_same(design, kernels.inner(weighted, residuals), whitening)
        return design, residuals

    def _check_rows(
        self, X: Features, y: Target | None, sample_weight: Weights, k: int, whitening: Whitening
    ) -> None:
        """Refuse rows other than those of the fit, reading a Dask collection block by block."""
        if not is_dask(X):
            self._training_rows(X, y, sample_weight, k, whitening)
            return
        empty = Moments(self.encoder, 1)
        empty._shape, encoding = (
            self._fitted_shape if self._layout.basis else None,
            self._layout.encoding,
        )
        X = X[list(encoding.kinds)] if encoding and encoding.named and is_frame(X) else X
        moments = dask_collections.summarise(empty, X, y, sample_weight)
        sums = moments._matched(self._named_targets())._under(self._layout)
        sums = sums.for_target(min(k, sums.n_targets - 1))
        _check_same(sums, held_out_errors(sums, self._target_fit(k))[0][0] * sums.weight, whitening)

    def _stored(self) -> dict[str, Any]:
        return super()._stored() | {"_sums": self._sums if self._is_least_squares else None}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        files.require(isinstance(self._is_least_squares, bool), "is_least_squares")
        if self._sums is not None:
            _check_sums(self._sums, self.coef_.shape[-1], np.size(self.intercept_))


def _check_sums(sums: CrossProducts, n_features: int, n_targets: int) -> None:
    """Raise unless moments read from a file are those of so many features and targets."""
    files.require(isinstance(sums, CrossProducts) and len(sums.scatter) in (1, 2), "sums")
    size, resolution = n_features + n_targets, np.asarray(sums.resolution)
    files.require_floats(sums.mean, (2, size + 1), "sums")
    files.require_floats(sums.scatter, (len(sums.scatter), size, size), "sums")
    files.require_floats(resolution, (n_features,) if resolution.ndim else (), "sums")
    files.require(isinstance(sums.log_weights, float), "sums")
    files.require(type(sums.n_features) is type(sums.n_rows) is int, "sums")
    files.require(sums.n_features == n_features and sums.n_rows > 0 and sums.weight > 0, "sums")


def _check_same(rows: Design | CrossProducts, squares: float, whitening: Whitening) -> None:
    """Raise unless some rows have the fit's count, weights and residual sum of squares."""
    sums, n_rows = whitening.sums, rows.n_rows
    if isinstance(rows, CrossProducts):
        weight, log_weights = rows.weight, rows.log_weights
    elif rows.weights is None:
        weight, log_weights = n_rows, 0.0
    else:
        weight, (n_rows, log_weights) = rows.weights.sum(), kernels.count_weights(rows.table())
    slack = _SAME_ROWS * (sums.spreads[-1] + _SAME_ROWS * sums.weight * sums.means[-1] ** 2)
    if not (
        n_rows == sums.n_rows
        and abs(weight / sums.weight - 1) <= _SAME_ROWS
        and abs(log_weights - sums.log_weights) <= _SAME_ROWS * n_rows
        and abs(squares - whitening.residual_squares[0]) <= slack
    ):
        if isinstance(rows, Design):
            rows.check_finite()
        raise ValueError("X, y and sample_weight are not the data that the model was fitted to.")


def _autocorrelated(
    whitening: Whitening, design: Design, residuals: Floats, order: Any, lags: int | None
) -> Covariance:
    rows = np.arange(design.n_rows) if order is None else sort_order(order, design.n_rows)
    rows = rows[design.row_weights()[rows] > 0]
    if lags is None:
        lags = int(4 * (len(rows) / 100) ** (2 / 9))  # Newey and West's rule of thumb
    if (lags := check_integer("lags", lags, 0)) >= len(rows):
        raise ValueError(f"lags must be under the {len(rows)} rows, not {lags}.")
    whitened = sandwich.autocorrelated(whitening, design.take(rows), residuals[rows], lags)
    return Covariance("HAC", whitened, whitening.degrees_of_freedom)
