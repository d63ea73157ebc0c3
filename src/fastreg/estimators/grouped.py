"""One linear model for each group of rows."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, Self, cast

import numpy as np

from fastreg._base.checks import check_flag
from fastreg._base.docs import documented
from fastreg._base.parameters import clone, parameters
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import check_aligned, is_frame
from fastreg._data.groups import find_crossed_groups, labels_for, read_crossed_groups, read_groups
from fastreg._data.names import column_names, label_intercept
from fastreg._data.values import is_missing
from fastreg._moments.problem import Problem
from fastreg._predictors.fit import Fit
from fastreg._predictors.predictor import LinearPredictor
from fastreg._runtime.parallel import spans
from fastreg._solvers.shrinkage import Departures
from fastreg._terms.formula.parsing import parse, split_beside
from fastreg._terms.reading import names_of
from fastreg.estimators.group_fits import Groupable, fit_each_group, solution_of
from fastreg.estimators.least_squares import LinearRegression
from fastreg.estimators.wrapping import Wrapper, splits_by_group
from fastreg.inference.group_table import GroupTable, separate_variances
from fastreg.inference.passes import other_rows, read_rows
from fastreg.inference.target_fit import check_target


@parameters
class GroupedRegressor(Wrapper):
    """Fits a linear model to each group of rows, and a pooled one to all of them.

    What a group's rows leave open, such as the effect of a level that they lack or of a column
    that is constant in them, comes from the pooled fit.

    Parameters
    ----------
    estimator : LinearRegression, Ridge, Lasso, ElasticNet or a CV form, default=LinearRegression()
        A CV form chooses an alpha for each group.
    by : str or list of str, optional
        The columns of a frame that hold the groups. Otherwise pass `groups` to each method.
    shrink : bool, default=False
        Pull each group towards the pooled fit: the more, the fewer its rows and the less the
        groups differ. That takes the place of any penalty within the groups.
    min_rows : int, optional
        A group with fewer rows of positive weight uses the pooled model. By default, one more
        than the number of coefficients and intercept, and at least a CV form's folds; or 1 with
        `shrink`.

    Attributes
    ----------
    groups_ : ndarray of shape (n_groups,) or (n_groups, len(by))
        Sorted.
    coef_ : ndarray of shape (n_groups, n_features) or (n_groups, n_targets, n_features)
    intercept_ : ndarray of shape (n_groups,) or (n_groups, n_targets)
    n_rows_ : ndarray of shape (n_groups,)
    is_pooled_ : ndarray of bool of shape (n_groups,)
        Which groups were too small, and so have the pooled model's coefficients.
    pooled_ : estimator
        Fitted to all the rows. It also serves groups that training never saw.
    alpha_ : ndarray of shape (n_groups,) or (n_groups, n_targets)
        With a CV form and no `shrink`.
    group_deviations_ : ndarray of shape (n_targets, n_features + 1)
        With `shrink`: the estimated standard deviation between groups of each true coefficient,
        and last of the prediction at the mean of X.
    residual_deviation_ : ndarray of shape (n_targets,)
        With `shrink`: that of y within a group, for a row of weight 1.
    """

    by: str | list[str] | None = None
    _: KW_ONLY
    shrink: bool = False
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
        groups : array-like of shape (n,) or str, optional
            Each row's group. With `by`, these labels, or the column of this name, are for a CV
            form's splitter instead, such as `GroupKFold`.

        Returns
        -------
        self
        """
        pooled = LinearRegression() if self.estimator is None else clone(self.estimator)
        if not isinstance(pooled, Groupable):
            raise TypeError(
                "estimator must be fastreg's LinearRegression, Ridge, Lasso, ElasticNet or one of "
                f"their CV forms, not {pooled!r}."
            )
        recipe, by, fold_groups = pooled._recipe(), self._by(), None
        if by and groups is not None and splits_by_group(pooled):
            fold_groups, groups = labels_for(X, groups, "groups"), None
        features, labels = self._separate(X, groups, pooled.formula)
        if by and pooled.formula:
            formula = parse(pooled.formula, names_of(features))
            used = formula._replace(subtracted=()).all_columns()
            if both := [name for name in by if name in used]:
                raise ValueError(
                    f"{both[0]!r} is in by, so it is constant in each group. Leave it out of the "
                    "formula."
                )
        training = recipe.read(features, y, sample_weight)
        n_rows = training.problem.design.n_rows
        names, codes = read_crossed_groups(labels, n_rows)
        results = fit_each_group(
            pooled,
            training,
            features,
            codes,
            len(names),
            shrink=check_flag("shrink", self.shrink),
            min_rows=self.min_rows,
            fold_groups=None if fold_groups is None else read_groups(fold_groups, n_rows)[1],
        )
        results["groups_"], results["n_features_in_"] = names, training.terms.n_columns + len(by)
        if hasattr(pooled, "feature_names_in_"):
            given = column_names(X) if is_frame(X) else names_of(X)
            columns = [*training.terms.columns, *by] if pooled.formula else given
            results["feature_names_in_"] = np.array(columns, dtype=object)
        return self._adopt(Fit(pooled._predictor(), results))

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
        out = pooled.on_design(design)
        at = find_crossed_groups(results["groups_"], labels, design.n_rows)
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
            Values by column name, with any `by` columns.
        group : optional
            The row's group, if there is no `by` column.
        {original_scale}

        Returns
        -------
        float, or ndarray with one value per target
        """
        predictor, results = cast(LinearPredictor, self._predictor()), vars(self)
        if self.by is not None and group is not None:
            raise ValueError(f"The group comes from {self.by!r} in the row. Leave out group.")
        if not hasattr(row, "keys"):
            return predictor.predict_one(row)  # which refuses it
        labels = [row.get(name) for name in self._by()] or [group]
        if any(map(is_missing, labels)):
            raise ValueError(f"The row lacks its group, {self.by or 'passed as group'!r}.")
        if (g := find_crossed_groups(results["groups_"], [[one] for one in labels], 1)[0]) >= 0:
            predictor = replace(
                predictor, coef=results["coef_"][g], intercept=results["intercept_"][g]
            )
        prediction = predictor.predict_one(row)
        return predictor.on_original_scale(prediction) if original_scale else prediction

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

    def coef_table(self, target: int | None = None) -> GroupTable:
        """Return every group's coefficients.

        Parameters
        ----------
        target : int, optional
            Which column of y, if it had several.

        Returns
        -------
        GroupTable
        """
        return self._table(self._fits(target)[1], None)

    @documented
    def summary(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        groups: Any = None,
        *,
        target: int | None = None,
    ) -> GroupTable:
        """Return every group's coefficients with their standard errors.

        Those are classical, from each group's own residuals; or with `shrink`, the posterior's.

        Parameters
        ----------
        X, y, sample_weight, groups
            The training data again.
        target : int, optional
            Which column of y, if it had several.

        Returns
        -------
        GroupTable
        """
        (k, fits), results = self._fits(target), vars(self)
        if not (pooled := results["pooled_"]._linear_fit()).is_least_squares:
            raise ValueError("A penalised or bounded fit has no standard errors. Use coef_table.")
        features, labels = self._separate(X, groups)
        design = read_rows(
            pooled.predictor, features, y, sample_weight, results["pooled_"].n_jobs
        ).for_target(k)
        design.check_finite()
        codes = find_crossed_groups(results["groups_"], labels, design.n_rows)
        counts = np.bincount(codes[design.row_weights() > 0] + 1, minlength=len(fits) + 1)
        if not np.array_equal(counts, [0, *results["n_rows_"]]):
            raise other_rows()
        if "group_deviations_" not in results:
            variances = separate_variances(
                design, codes, fits, ~results["is_pooled_"], pooled.centre
            )
        else:
            problem = Problem(design, pooled.centre)
            departures = Departures.measure(problem, solution_of(pooled), k, codes, len(fits))
            variances = departures.variances(
                results["group_deviations_"][k], results["residual_deviation_"][k]
            )
            variances[results["is_pooled_"]] = np.nan
        return self._table(fits, np.sqrt(variances))

    def to_sql(self, dialect: str = "duckdb", *, target: int | None = None) -> str:
        """Return one SQL expression that computes `predict`; see `LinearRegression.to_sql`.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "sqlite", "spark", "bigquery", "snowflake"}
        target : int, optional
            Which column of y, if it had several.

        Returns
        -------
        str
            It has a case for each group, and the pooled model for any other.
        """
        from fastreg._files import sql

        (k, fits), results = self._fits(target), vars(self)
        if not self._by():
            raise ValueError("to_sql needs the groups in columns. Fit with by='a column of X'.")
        terms, pooled = self._predictor().terms, solution_of(results["pooled_"]._linear_fit())
        cases = {
            g: sql.linear_predictor(terms, fits[g, :-1], fits[g, -1], dialect)
            for g in np.flatnonzero(~results["is_pooled_"]).tolist()
        }
        default = sql.linear_predictor(terms, pooled.coef[k], pooled.intercept[k], dialect)
        labels = dict(
            zip(self._by(), results["groups_"].reshape(len(fits), -1).T.tolist(), strict=True)
        )
        return sql.render(sql.case_by_group(labels, cases, default, dialect), dialect)

    def _fits(self, target: int | None) -> tuple[int, Floats]:
        """Return a target's number, and each group's coefficients and intercept for it."""
        results, n_targets = vars(self), math.prod(self._predictor().targets.shape)
        k, n_groups = check_target(target, n_targets), len(results["groups_"])
        parts = (
            results[name].reshape(n_groups, n_targets, -1)[:, k] for name in ("coef_", "intercept_")
        )
        return k, np.hstack(list(parts))

    def _table(self, fits: Floats, errors: Floats | None) -> GroupTable:
        results, labels = vars(self), self._predictor().terms.labels()
        order = np.arange(-results["pooled_"]._linear_fit().centre, len(labels))
        return GroupTable(
            self._by() or ["group"],
            results["groups_"],
            label_intercept(labels) if len(order) > len(labels) else labels,
            fits[:, order],
            None if errors is None else errors[:, order],
            results["n_rows_"],
        )

    def _by(self) -> list[str]:
        if self.by is None:
            return []
        if not isinstance(self.by, list | tuple):
            if np.ndim(self.by):
                raise TypeError(
                    "by takes a column's name or a list of names. Pass labels as groups."
                )
            return [self.by]
        if not self.by or len({*self.by}) < len(self.by):
            raise ValueError(f"by must name one or more distinct columns, not {self.by!r}.")
        return list(self.by)

    def _separate(
        self, X: Features, groups: Any, formula: str | None = None
    ) -> tuple[Features, list[Any]]:
        if (self.by is None) == (groups is None):
            raise ValueError(
                "Give the groups one way: as by='a column of X', or as groups=labels. Inside "
                "cross-validation or ConformalRegressor, which predict from X alone, use by."
            )
        if isinstance(groups, str):
            raise TypeError(
                f"groups takes a label for each row. To name a column, use by={groups!r}."
            )
        if self.by is None:
            check_aligned(X, "X", groups, "groups")
            return X, [groups]
        return split_beside(formula, X, self._by())
