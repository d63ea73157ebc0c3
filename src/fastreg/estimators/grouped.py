"""One linear model for each group of rows."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self, TypeAlias

import numpy as np

from fastreg._base.checks import check_integer, check_memory
from fastreg._base.docs import documented
from fastreg._base.parameters import clone, parameters
from fastreg._base.types import Features, Target, Weights
from fastreg._data.containers import check_aligned
from fastreg._data.frames import split_columns
from fastreg._data.groups import find_groups, read_groups
from fastreg._data.names import column_names
from fastreg._data.values import is_missing
from fastreg._predictors.fit import Fit, Results
from fastreg._runtime.parallel import spans
from fastreg._solvers.groups import fit_groups
from fastreg._solvers.solve import solve
from fastreg._terms.reading import read_row
from fastreg.estimators.base import Estimator
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.least_squares import LinearRegression, Ridge

_Plain: TypeAlias = LinearRegression | Ridge | Lasso | ElasticNet


@parameters
class GroupedRegressor(Estimator):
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
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        groups: Any = None,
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
        if not isinstance(pooled, _Plain):
            raise TypeError(
                "estimator must be fastreg's LinearRegression, Ridge, Lasso or "
                f"ElasticNet, not {pooled!r}."
            )
        features, labels = self._separate(X, groups)
        training = pooled._recipe().read(features, y, sample_weight)
        if training.problem.absorbs:
            raise ValueError(
                "GroupedRegressor cannot absorb effects. Make those columns categorical."
            )
        design, task = training.problem.design, pooled._task(training)
        names, codes = read_groups(labels, design.n_rows, check_spelling=True)
        p, shape = design.n_features, training.targets.shape
        check_memory(
            2 * len(names) * design.n_targets * (p + 1), "The coefficients", "Use fewer groups."
        )
        counted = codes if design.weights is None else codes[design.weights > 0]
        n_rows = np.bincount(counted, minlength=len(names))
        least = p + 1 + training.problem.centre if self.min_rows is None else self.min_rows
        small = n_rows < check_integer("min_rows", least)
        solution = solve(training.problem, task, warn=True)
        fits = fit_groups(training.problem, task, solution, codes, small)
        fit = pooled._fitted(training, solution, pooled._results(solution, training.problem))
        fits[small, :, :p], fits[small, :, p] = solution.full_coef(p), solution.intercept
        results = Results(
            groups_=names,
            coef_=np.ascontiguousarray(fits[..., :p]).reshape(-1, *shape, p),
            intercept_=np.ascontiguousarray(fits[..., p]).reshape(-1, *shape),
            n_rows_=n_rows,
            is_pooled_=small,
            pooled_=pooled._adopt(fit),
            n_features_in_=training.terms.n_columns + (self.by is not None),
        )
        if hasattr(pooled, "feature_names_in_"):
            results["feature_names_in_"] = np.array(
                [*training.terms.columns, *[self.by] * bool(self.by)]
                if pooled.formula
                else column_names(X),
                dtype=object,
            )
        return self._adopt(Fit(fit.predictor, results))

    @documented
    def predict(
        self,
        X: Features,
        groups: Any = None,
        *,
        return_pooled: bool = False,
        original_scale: bool = False,
    ) -> Any:
        """Predict each row with its group's model.

        Parameters
        ----------
        {X}
        groups : array-like of shape (n,), optional
        return_pooled : bool, default=False
            Also say which rows used the pooled model, their group being too small or unseen.
        {original_scale}

        Returns
        -------
        predictions : ndarray of float64
        pooled : ndarray of bool
            Only with `return_pooled`.
        """
        pooled, results = self._predictor(), vars(self)
        features, labels = self._separate(X, groups)
        design = pooled.terms.read(
            features, results["pooled_"].n_jobs, type(self).__name__
        ).filled()
        out, at = pooled.on_design(design), find_groups(results["groups_"], labels, design.n_rows)
        own = np.flatnonzero(at >= 0)
        if len(own):
            table = design.by_rows().take(own).table()
            for start, stop in spans(len(own), 2**16 / design.n_features):
                rows = own[start:stop]
                slopes = np.einsum(
                    "i...j,ij->i...", results["coef_"][at[rows]], table.read(start, stop)
                )
                out[rows] = slopes + results["intercept_"][at[rows]]
        if design.incomplete is not None:
            out[design.incomplete] = np.nan
        out = pooled.on_original_scale(out) if original_scale else out
        return (out, (at < 0) | results["is_pooled_"][at]) if return_pooled else out

    @documented
    def predict_one(
        self, row: Mapping[str, Any], group: Any = None, *, original_scale: bool = False
    ) -> Any:
        """Predict the target for one row.

        Parameters
        ----------
        row : dict
            Values by column name, with the `by` column if there is one.
        group : optional
            The row's group, if there is no `by` column.
        {original_scale}

        Returns
        -------
        float, or ndarray with one value per target
        """
        results = vars(self)
        pooled, group = self._predictor(), group if self.by is None else row.get(self.by)
        prediction = pooled.predict_one(row)
        if is_missing(group):
            raise ValueError(f"The row lacks its group, {self.by or 'passed as group'!r}.")
        at = find_groups(results["groups_"], [group], 1)[0]
        if at >= 0 and not np.isnan(prediction).any():
            entries = read_row(row, pooled.terms.encoding, pooled.terms.n_columns)
            total = results["intercept_"][at] + sum(
                results["coef_"][at, ..., j] * x for j, x in entries
            )
            prediction = total if pooled.targets.shape else float(total)
        return pooled.on_original_scale(prediction) if original_scale else prediction

    @documented
    def score(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        groups: Any = None,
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
        return self._score(self.predict(X, groups), X, y, sample_weight)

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
