"""One linear model for each group of rows."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_integer, check_memory
from fastreg._base.docs import documented
from fastreg._base.parameters import clone, parameters
from fastreg._base.types import Array, Features, Floats, Indices, Mask, Target, Weights
from fastreg._data.containers import check_aligned
from fastreg._data.design import Design
from fastreg._data.frames import split_columns
from fastreg._data.groups import find_groups, read_groups
from fastreg._data.names import column_names
from fastreg._data.values import is_missing
from fastreg._runtime.parallel import spans
from fastreg._terms.reading import read_outcome, read_row
from fastreg.estimators import files
from fastreg.estimators.base import Estimator
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.group_fits import fit_groups
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.metrics import r2_score


class _FittedGroups(Estimator):
    """What a fit to groups leaves, and checking that in a file."""

    groups_: Array
    coef_: Floats
    intercept_: Floats
    n_rows_: Indices
    is_pooled_: Mask
    pooled_: LinearRegression | Ridge | Lasso | ElasticNet

    def _check_loaded(self) -> None:
        pooled, names = self.pooled_, self.groups_
        files.require(isinstance(pooled, LinearRegression | Ridge | Lasso | ElasticNet), "pooled_")
        shape = (len(names), *pooled._target_shape)
        files.require(names.ndim == 1 and len(names) and (names[1:] > names[:-1]).all(), "groups_")
        files.require_floats(self.coef_, (*shape, pooled.coef_.shape[-1]), "coef_")
        files.require_floats(self.intercept_, shape, "intercept_")
        files.require(self.is_pooled_.shape == self.n_rows_.shape == shape[:1], "is_pooled_")
        files.require(self.is_pooled_.dtype == bool, "is_pooled_")
        files.require(self.__sklearn_is_fitted__(), "n_features_in_")


@parameters
class GroupedRegressor(_FittedGroups):
    """Fits a linear model to each group of rows, and a pooled one to all of them.

    What a group's rows leave open, such as the effect of a level that they lack or of a column
    that is constant in them, comes from the pooled fit.

    Parameters
    ----------
    estimator : LinearRegression, Ridge, Lasso or ElasticNet, default=LinearRegression()
    by : str, optional
        The column of a frame that holds the groups. Otherwise pass `groups` to each method.
    min_rows : int, optional
        A group with fewer rows of positive weight uses the pooled model. By default, one more
        than the number of coefficients and intercept.

    Attributes
    ----------
    groups_ : ndarray of shape (n_groups,)
        Sorted.
    coef_ : ndarray of shape (n_groups, n_features) or (n_groups, n_targets, n_features)
    intercept_ : ndarray of shape (n_groups,) or (n_groups, n_targets)
    n_rows_ : ndarray of shape (n_groups,)
    is_pooled_ : ndarray of bool of shape (n_groups,)
        Which groups were too small, and so have the pooled model's coefficients.
    pooled_ : estimator
        Fitted to all the rows. It also serves groups that training never saw.
    """

    estimator: Any = None
    by: str | None = None
    _: KW_ONLY
    min_rows: int | None = None

    @documented
    def fit(
        self, X: Features, y: Target, sample_weight: Weights = None, groups: Any = None
    ) -> Self:
        """Fit every group.

        Parameters
        ----------
        {X}
        {y}
        groups : array-like of shape (n,), optional

        Returns
        -------
        self
        """
        pooled = LinearRegression() if self.estimator is None else clone(self.estimator)
        if not isinstance(pooled, LinearRegression | Ridge | Lasso | ElasticNet):
            raise TypeError(
                "estimator must be fastreg's LinearRegression, Ridge, Lasso or "
                f"ElasticNet, not {pooled!r}."
            )
        features, labels = self._separate(X, groups)
        training = pooled._read(features, y, sample_weight)
        design = training.data
        assert isinstance(design, Design)
        names, codes = read_groups(labels, design.n_rows, check_spelling=True)
        p, shape = design.n_features, training.target_shape
        check_memory(
            2 * len(names) * design.n_targets * (p + 1), "The coefficients", "Use fewer groups."
        )
        counted = codes if design.weights is None else codes[design.weights > 0]
        n_rows = np.bincount(counted, minlength=len(names))
        least = p + 1 + pooled.fit_intercept if self.min_rows is None else self.min_rows
        small = n_rows < check_integer("min_rows", least)
        fits = fit_groups(pooled._become(pooled._solve(training)), training, codes, small)
        fits[small, :, :p], fits[small, :, p] = pooled.coef_, pooled.intercept_
        fitted = {
            "groups_": names,
            "coef_": np.ascontiguousarray(fits[..., :p]).reshape(-1, *shape, p),
            "intercept_": np.ascontiguousarray(fits[..., p]).reshape(-1, *shape),
            "n_rows_": n_rows,
            "is_pooled_": small,
            "pooled_": pooled,
            "n_features_in_": pooled.n_features_in_ + (self.by is not None),
        }
        if hasattr(pooled, "feature_names_in_"):
            fitted["feature_names_in_"] = np.array(column_names(X), dtype=object)
        return self._become(fitted)

    @documented
    def predict(self, X: Features, groups: Any = None, *, return_pooled: bool = False) -> Any:
        """Predict each row with its group's model.

        Parameters
        ----------
        {X}
        groups : array-like of shape (n,), optional
        return_pooled : bool, default=False
            Also say which rows used the pooled model, their group being too small or unseen.

        Returns
        -------
        predictions : ndarray of float64
        pooled : ndarray of bool
            Only with `return_pooled`.
        """
        self._check_fitted()
        features, labels = self._separate(X, groups)
        design = self.pooled_._read_features(features).filled()
        out = self.pooled_._predict(design)
        at = find_groups(self.groups_, labels, design.n_rows)
        own = np.flatnonzero(at >= 0)
        if len(own):
            table = design.by_rows().take(own).table()
            for start, stop in spans(len(own), 2**16 / design.n_features):
                rows = own[start:stop]
                slopes = np.einsum("i...j,ij->i...", self.coef_[at[rows]], table.read(start, stop))
                out[rows] = slopes + self.intercept_[at[rows]]
        return (out, (at < 0) | self.is_pooled_[at]) if return_pooled else out

    def predict_one(self, row: Mapping[str, Any], group: Any = None) -> Any:
        """Predict the target for one row.

        Parameters
        ----------
        row : dict
            Values by column name, with the `by` column if there is one.
        group : optional
            The row's group, if there is no `by` column.

        Returns
        -------
        float, or ndarray with one value per target
        """
        self._check_fitted()
        pooled, group = self.pooled_, group if self.by is None else row.get(self.by)
        prediction = pooled.predict_one(row)
        if is_missing(group):
            raise ValueError(f"The row lacks its group, {self.by or 'passed as group'!r}.")
        at = find_groups(self.groups_, [group], 1)[0]
        if at < 0:
            return prediction
        entries = read_row(row, pooled._layout.encoding, pooled.n_features_in_)
        total = self.intercept_[at] + sum(self.coef_[at, ..., j] * x for j, x in entries)
        return total if pooled._target_shape else float(total)

    @documented
    def score(
        self, X: Features, y: Target, sample_weight: Weights = None, groups: Any = None
    ) -> float:
        """Return the R2 of the predictions.

        Parameters
        ----------
        {X}
        {y}
        groups : array-like of shape (n,), optional

        Returns
        -------
        float
        """
        predictions = self.predict(X, groups)
        names = self.pooled_._named_targets()
        targets, weights = read_outcome(X, y, sample_weight, len(predictions), names)
        return float(r2_score(targets, predictions, sample_weight=weights))

    def _allows_nan(self) -> bool:
        return isinstance(self.estimator, Estimator) and self.estimator._allows_nan()

    def _separate(self, X: Features, groups: Any) -> tuple[Features, Any]:
        if (self.by is None) == (groups is None):
            raise ValueError("Give the groups one way: as by='a column of X', or as groups=labels.")
        if self.by is None:
            check_aligned(X, "X", groups, "groups")
            return X, groups
        features, (labels,) = split_columns(X, [self.by])
        return features, labels
