"""One linear model for each group of rows."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, Self, TypeAlias

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_memory
from fastreg._base.docs import documented
from fastreg._base.parameters import clone, parameters
from fastreg._base.types import Features, Floats, Indices, Mask, Target, Weights
from fastreg._data.containers import check_aligned, is_frame
from fastreg._data.frames import split_columns
from fastreg._data.groups import find_crossed_groups, read_crossed_groups
from fastreg._data.names import column_names, label_intercept
from fastreg._data.values import is_missing
from fastreg._moments.problem import Problem
from fastreg._moments.training import Training
from fastreg._predictors.fit import Fit, LinearFit, Results
from fastreg._runtime.parallel import spans
from fastreg._solvers.certificate import EXACT
from fastreg._solvers.groups import fit_groups
from fastreg._solvers.shrinkage import Departures
from fastreg._solvers.task import Solution
from fastreg._terms.formula.parsing import parse
from fastreg._terms.reading import names_of, read_row
from fastreg._validation.splits import is_count
from fastreg.estimators.base import Estimator
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.ridge_cv import RidgeCV
from fastreg.inference.group_table import GroupTable, separate_variances
from fastreg.inference.passes import other_rows, read_rows
from fastreg.inference.target_fit import check_target

_Plain: TypeAlias = LinearRegression | Ridge | Lasso | ElasticNet
_Validated: TypeAlias = RidgeCV | LassoCV | ElasticNetCV


@parameters
class GroupedRegressor(Estimator):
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

    estimator: Any = None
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
        groups : array-like of shape (n,), optional

        Returns
        -------
        self
        """
        pooled = LinearRegression() if self.estimator is None else clone(self.estimator)
        if not isinstance(pooled, _Plain | _Validated):
            raise TypeError(
                "estimator must be fastreg's LinearRegression, Ridge, Lasso, ElasticNet or one of "
                f"their CV forms, not {pooled!r}."
            )
        features, labels = self._separate(X, groups)
        if pooled.formula and is_frame(features):
            used = parse(pooled.formula, tuple(column_names(features))).all_columns()
            if both := [name for name in self._by() if name in used]:
                raise ValueError(
                    f"{both[0]!r} is in by, so it is constant in each group. Leave it out of the "
                    "formula."
                )
        training = pooled._recipe().read(features, y, sample_weight)
        if training.problem.absorbs:
            raise ValueError(
                "GroupedRegressor cannot absorb effects. Make those columns categorical."
            )
        design, task = training.problem.design, pooled._task(training)
        if (shrink := check_flag("shrink", self.shrink)) and task.shape.bounds is not None:
            raise ValueError("shrink=True cannot keep to bounds. Leave out bounds and positive.")
        names, codes = read_crossed_groups(labels, design.n_rows)
        p, shape = design.n_features, training.targets.shape
        check_memory(
            2 * len(names) * design.n_targets * (p + 1), "The coefficients", "Use fewer groups."
        )
        counted = codes if design.weights is None else codes[design.weights > 0]
        n_rows = np.bincount(counted, minlength=len(names))
        least = p + 1 + training.problem.centre
        if isinstance(pooled, _Validated):
            least = max(least, _least_rows(pooled.cv))
            fit = pooled._validate(training, features, training.source.y, None)
        else:
            fit = pooled._solve(training)
        small = n_rows < check_integer(
            "min_rows", (1 if shrink else least) if self.min_rows is None else self.min_rows
        )
        solution = _solution_of(fit)
        if shrink:
            fits, results = _shrunk(training, fit, codes, len(names))
        elif isinstance(pooled, _Validated):
            fits, results = _validated(pooled, training, fit, codes, small)
        else:
            fits, results = fit_groups(training.problem, task, solution, codes, small), Results()
        fits[small, :, :p], fits[small, :, p] = solution.coef, solution.intercept
        results |= Results(
            groups_=names,
            coef_=np.ascontiguousarray(fits[..., :p]).reshape(-1, *shape, p),
            intercept_=np.ascontiguousarray(fits[..., p]).reshape(-1, *shape),
            n_rows_=n_rows,
            is_pooled_=small,
            pooled_=pooled._adopt(fit),
            n_features_in_=training.terms.n_columns + len(self._by()),
        )
        if hasattr(pooled, "feature_names_in_"):
            results["feature_names_in_"] = np.array(
                [*training.terms.columns, *self._by()]
                if pooled.formula
                else column_names(X)
                if is_frame(X)
                else names_of(X),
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
        out, at = (
            pooled.on_design(design),
            find_crossed_groups(results["groups_"], labels, design.n_rows),
        )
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
        results = vars(self)
        if self.by is not None and group is not None:
            raise ValueError(f"The group comes from {self.by!r} in the row. Leave out group.")
        pooled, labels = self._predictor(), [row.get(name) for name in self._by()] or [group]
        prediction = pooled.predict_one(row)
        if any(map(is_missing, labels)):
            raise ValueError(f"The row lacks its group, {self.by or 'passed as group'!r}.")
        at = find_crossed_groups(results["groups_"], [[label] for label in labels], 1)[0]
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
            departures = _departures(Problem(design, pooled.centre), pooled, k, codes, len(fits))
            variances = departures.variances(*departures.estimate(pooled.centre))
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
        terms, pooled = self._predictor().terms, _solution_of(results["pooled_"]._linear_fit())
        labels = results["groups_"].reshape(len(fits), -1).tolist()
        # One case is kept even if all are pooled, as its label gives the columns their types.
        own = np.flatnonzero(~results["is_pooled_"]).tolist() or [0]
        cases = [
            (tuple(labels[g]), sql.linear_predictor(terms, fits[g, :-1], fits[g, -1], dialect))
            for g in own
        ]
        default = sql.linear_predictor(terms, pooled.coef[k], pooled.intercept[k], dialect)
        return sql.render(sql.case_by_group(self._by(), cases, default, dialect), dialect)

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
        if not isinstance(self.by, list | tuple):
            if np.ndim(self.by):  # type: ignore[arg-type]
                raise TypeError(
                    "by takes a column's name or a list of names. Pass labels as groups."
                )
            return [] if self.by is None else [self.by]
        if not self.by or len({*self.by}) < len(self.by):
            raise ValueError(f"by must name one or more distinct columns, not {self.by!r}.")
        return list(self.by)

    def _allows_nan(self) -> bool:
        return isinstance(self.estimator, Estimator) and self.estimator._allows_nan()

    def _separate(self, X: Features, groups: Any) -> tuple[Features, list[Any]]:
        if (self.by is None) == (groups is None):
            raise ValueError("Give the groups one way: as by='a column of X', or as groups=labels.")
        if isinstance(groups, str):
            raise TypeError(
                f"groups takes a label for each row. To name a column, use by={groups!r}."
            )
        if self.by is None:
            check_aligned(X, "X", groups, "groups")
            return X, [groups]
        return split_columns(X, self._by())


def _solution_of(fit: LinearFit) -> Solution:
    coef, intercept = np.atleast_2d(fit.predictor.coef), np.ravel(fit.predictor.intercept)
    return Solution(coef, intercept, EXACT, "", fit.results.get("rank_"))


def _least_rows(cv: Any) -> int:
    """Return how many rows a group needs for every fold to have one to test."""
    if hasattr(cv, "n_splits"):
        return int(cv.n_splits) + 1
    return int(cv) if is_count(cv) and cv else 5


def _validated(
    model: _Validated, training: Training, pooled: LinearFit, codes: Indices, small: Mask
) -> tuple[Floats, Results]:
    """Cross-validate within each group."""
    alphas = np.repeat(np.asarray(pooled.results["alpha_"])[None], len(small), axis=0)

    def fit_one(g: int, rows: Indices, problem: Problem) -> Solution:
        batch, own = training.source.take(rows), Problem(problem.design.gathered(), problem.centre)
        try:
            fit = model._validate(training._replace(problem=own, source=batch), None, batch.y, None)
        except ValueError as error:
            raise ValueError(
                f"A group of {len(rows)} rows cannot be cross-validated. Raise min_rows, or change "
                f"cv: {error}"
            ) from None
        alphas[g] = fit.results["alpha_"]
        return _solution_of(fit)

    fits = fit_groups(
        training.problem, model._task(training), _solution_of(pooled), codes, small, fit_one
    )
    return fits, Results(alpha_=alphas)


def _departures(
    problem: Problem, pooled: LinearFit, k: int, codes: Indices, n_groups: int
) -> Departures:
    marginals, solution = problem.marginals.about(centre=problem.centre), _solution_of(pooled)
    means, scales = marginals.means[: problem.n_features], marginals.deviations * marginals.varying
    fit = np.append(solution.coef[k], solution.intercept[k])
    return Departures.measure(problem.design, codes, n_groups, fit, means, scales, problem.centre)


def _shrunk(
    training: Training, pooled: LinearFit, codes: Indices, n_groups: int
) -> tuple[Floats, Results]:
    """Add each group's posterior departure to the pooled fit."""
    problem, solution = training.problem, _solution_of(pooled)
    fits = np.tile(np.column_stack([solution.coef, solution.intercept]), (n_groups, 1, 1))
    between, within = np.zeros(fits.shape[1:]), np.zeros(problem.n_targets)
    for k in range(problem.n_targets):
        departures = _departures(
            Problem(problem.design.for_target(k), problem.centre), pooled, k, codes, n_groups
        )
        ratios, within[k] = departures.estimate(problem.centre)
        fits[:, k] += departures.posterior(ratios)[0] @ departures.loadings.T
        between[k] = within[k] * np.append(
            departures.loadings[:-1] ** 2 @ ratios, ratios[-1] if problem.centre else 0
        )
    return fits, Results(group_deviations_=np.sqrt(between), residual_deviation_=np.sqrt(within))
