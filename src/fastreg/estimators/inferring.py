"""The methods of models that are plain least squares: standard errors and intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._checks import check_choice, check_integer, check_number
from fastreg._data.arrays import check_aligned, read_weights
from fastreg._data.design import Design
from fastreg._data.frames import split_columns
from fastreg._data.groups import read_groups
from fastreg._data.reading import read_outcome
from fastreg._docs import documented
from fastreg._sums import Sums
from fastreg._typing import Features, Floats, Target, Weights
from fastreg.estimators import files
from fastreg.estimators.linear import LinearModel
from fastreg.inference import sandwich
from fastreg.inference.geometry import Geometry
from fastreg.inference.summary import Covariance, Summary, interval_margins, summarise

_SAME_ROWS = 1e-6  # how nearly X and y must reproduce the fit's own sums


class Inferring(LinearModel):
    """A model whose fit, when it is not penalised or bounded, supports classical inference."""

    _sums: Sums | None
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
        cov : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="classical"
            The HC kinds allow unequal variances, ``"cluster"`` also any correlation within
            `groups`, and ``"HAC"`` correlation between nearby rows.
        groups : array-like of shape (n,) or str, optional
            The clusters, or the column of X that holds them.
        lags : int, optional
            How far ``"HAC"`` looks; by default ``4 * (n / 100) ** (2 / 9)``.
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
        if (groups is None) == (cov == "cluster") or (lags is not None and cov != "HAC"):
            raise ValueError(
                'groups goes with cov="cluster", which needs it, and lags with cov="HAC".'
            )
        k = 0 if target is None and sums.n_targets == 1 else target
        if k is None or k not in range(sums.n_targets):
            raise ValueError(
                f"target must be a column of y, from 0 to {sums.n_targets - 1}, not {k!r}."
            )
        k = check_integer("target", k, 0)
        geometry, robust = Geometry(sums.for_target(k), centre=self._centred), None
        geometry.require_freedom()
        if cov != "classical":
            design, residuals = self._training_rows(X, y, sample_weight, k, geometry)
            if isinstance(groups, str):
                _, (groups,) = split_columns(X, [groups])
            check_aligned(X, "X", groups, "groups")
            robust = _robust(geometry, design, residuals, cov, groups, lags)
        parameters = np.append(np.atleast_2d(self.coef_)[k], np.ravel(self.intercept_)[k])
        return summarise(
            geometry, self._layout.basis, self._feature_labels(), parameters, level, robust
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

        Returns
        -------
        lower, upper : ndarray, shaped as the predictions
            Infinite for a row that breaks a dependence that held in all the training rows.
        """
        level = check_number("level", level, 0, 1, strict=True)
        check_choice("kind", kind, ("prediction", "confidence"))
        geometry = Geometry(self._least_squares_sums(), centre=self._centred)
        geometry.require_freedom()
        design = self._read_features(X)
        predictions = self._predict(design)
        noise: Floats | float
        if kind == "confidence":
            noise = 0.0
        elif sample_weight is None:
            noise = 1.0
        else:
            with np.errstate(divide="ignore"):
                noise = 1 / read_weights(sample_weight, design.n_rows)
        margins = interval_margins(geometry, self._layout.expand(design), level, noise)
        margins = margins.reshape(predictions.shape)
        return predictions - margins, predictions + margins

    def _least_squares_sums(self) -> Sums:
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

    def _training_rows(
        self, X: Features, y: Target | None, sample_weight: Weights, k: int, geometry: Geometry
    ) -> tuple[Design, Floats]:
        if X is None or y is None:
            raise ValueError(
                "This covariance needs the training rows: call summary(X, y, cov=...)."
            )
        design = self._read_features(X)
        predictions = self._predict(design).reshape(design.n_rows, -1)[:, k]
        targets, weights = read_outcome(X, y, sample_weight, design.n_rows, self._named_targets())
        design = replace(self._layout.expand(design), y=targets, weights=weights)
        design = design.for_target(min(k, design.n_targets - 1)).by_rows()
        residuals, weights = design.targets()[:, 0] - predictions, design.row_weights()
        squares, sums = np.einsum("i,i,i", weights, residuals, residuals), geometry.sums
        slack = _SAME_ROWS * (sums.spreads[-1] + _SAME_ROWS * sums.weight * sums.means[-1] ** 2)
        if not (
            np.count_nonzero(weights) == sums.n_rows
            and abs(weights.sum() / sums.weight - 1) <= _SAME_ROWS
            and abs(squares - geometry.residual_squares[0]) <= slack
        ):
            design.check_finite()
            raise ValueError(
                "X, y and sample_weight are not the data that the model was fitted to."
            )
        return design, residuals

    def _stored(self) -> dict[str, Any]:
        return super()._stored() | {"_sums": self._sums if self._is_least_squares else None}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        files.require(isinstance(self._is_least_squares, bool), "is_least_squares")
        if self._sums is not None:
            _check_sums(self._sums, self.coef_.shape[-1], np.size(self.intercept_))


def _check_sums(sums: Sums, n_features: int, n_targets: int) -> None:
    """Raise unless moments read from a file are those of so many features and targets."""
    files.require(isinstance(sums, Sums) and len(sums.scatter) in (1, 2), "sums")
    size, resolution = n_features + n_targets, np.asarray(sums.resolution)
    files.require_floats(sums.mean, (2, size + 1), "sums")
    files.require_floats(sums.scatter, (len(sums.scatter), size, size), "sums")
    files.require_floats(resolution, (n_features,) if resolution.ndim else (), "sums")
    files.require(isinstance(sums.log_weights, float), "sums")
    files.require(type(sums.n_features) is type(sums.n_rows) is int, "sums")
    files.require(sums.n_features == n_features and sums.n_rows > 0 and sums.weight > 0, "sums")


def _robust(
    geometry: Geometry, design: Design, residuals: Floats, cov: str, groups: Any, lags: int | None
) -> Covariance:
    df = geometry.degrees_of_freedom
    if cov in sandwich.HETEROSKEDASTIC:
        return Covariance(cov, sandwich.heteroskedastic(geometry, design, residuals, cov), df)
    counted = np.flatnonzero(design.row_weights())
    rows, residuals = design.take(counted), residuals[counted]
    if cov == "cluster":
        _, codes = read_groups(groups, design.n_rows)
        clusters, codes = read_groups(codes[counted], len(counted))  # without those of no weight
        whitened = sandwich.clustered(geometry, rows, residuals, codes)
        return Covariance(cov, whitened, len(clusters) - 1)
    if lags is None:
        lags = int(4 * (len(counted) / 100) ** (2 / 9))  # Newey and West's rule of thumb
    lags = check_integer("lags", lags, 0)
    if lags >= len(counted):
        raise ValueError(f"lags must be under the {len(counted)} rows, not {lags}.")
    return Covariance(cov, sandwich.autocorrelated(geometry, rows, residuals, lags), df)
