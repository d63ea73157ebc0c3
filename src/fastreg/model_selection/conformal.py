"""Prediction intervals for any estimator, from its residuals on rows that it has not seen."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_number
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn
from fastreg._base.parameters import clone, parameters
from fastreg._base.types import Array, Features, Floats, Indices, Target, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.groups import labels_for
from fastreg._data.names import match_targets, target_names
from fastreg._data.targets import read_target, read_weights
from fastreg._moments.training import Training
from fastreg._predictors.fit import Fit, Results
from fastreg._predictors.predictor import Predictor
from fastreg._solvers.solve import solve
from fastreg._terms.encoder import tolerating_unseen
from fastreg._terms.terms import Targets, Terms
from fastreg._validation.folds import folds_of_rows
from fastreg._validation.scoring import own_score
from fastreg._validation.splits import Split, count_folds, is_count, read_splits
from fastreg.estimators.base import Estimator
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.ridge_cv import RidgeCV
from fastreg.estimators.wrapping import Wrapper, splits_by_group
from fastreg.model_selection import trials
from fastreg.model_selection.splitting import count_rows, take_rows

_PLAIN: dict[Any, Any] = {LassoCV: Lasso, ElasticNetCV: ElasticNet, RidgeCV: Ridge}
_RUNS_PER_FOLD = 64
_EXACT_RANKS, _RANK_STEP = 2048, 1.002  # every rank is kept up to the first; then so far apart

_Held = tuple[Floats, Array, Floats | None]  # some rows' predictions, targets and weights


@dataclass(slots=True, eq=False)
class _Calibration(Fit):
    is_given: bool  # whether the model came fitted as `estimator`, rather than from `fit`


@parameters
class ConformalRegressor(Wrapper):
    """Gives any estimator prediction intervals that hold without normal or equal errors.

    An interval is the prediction plus two quantiles of held-out residuals. Over new rows like the
    training rows, it covers y at its level. If the estimator predicts several quantiles, the
    interval corrects the outer two, and so its width follows the data.

    Parameters
    ----------
    estimator : estimator, default=LinearRegression()
    cv : int, splitter or list of (train, test) indices, default=10
        A number deals short runs of rows to the folds in turn, so that sorted rows do no harm.

    Attributes
    ----------
    estimator_ : estimator
        Fitted to all the rows.
    n_residuals_ : int
    ranks_, margins_ : ndarray of shape (n_ranks,) and (2, n_ranks, n_targets)
        How far y fell below, and rose above, the prediction in the rows of those ranks from the
        extreme.

    Examples
    --------
    >>> import fastreg
    >>> X, y = [[k % 7] for k in range(98)], [k % 7 + k % 2 for k in range(98)]
    >>> model = fastreg.ConformalRegressor(fastreg.Ridge()).fit(X, y)
    >>> [end.round(0) for end in model.predict_interval([[3]], level=0.9)]
    [array([3.]), array([4.])]
    """

    _: KW_ONLY
    cv: Any = 10

    @documented
    def fit(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        groups: Any = None,
    ) -> Self:
        """Fit the estimator to all the rows, and to each fold for its residuals.

        Parameters
        ----------
        {X}
        {y}
            Every row of positive weight counts once among the residuals.
        groups : array-like of shape (n,) or str, optional
            Labels, or the name of a column of X. Passed to the splitter, and to any splitter
            of the estimator's own that uses groups.

        Returns
        -------
        self
        """
        model = LinearRegression() if self.estimator is None else clone(self._checked("fit"))
        groups = labels_for(X, groups, "groups")
        if type(model) in (LinearRegression, Ridge, Lasso, ElasticNet):
            training = model._recipe().read(X, y, sample_weight)
            splits = self._splits(X, training.source.y, groups, training.problem.design.n_rows)
            whole, held = _merged_folds(model, training, splits)
            return self._calibrated(model._adopt(model._solve(whole)), held)
        model = trials.fit(model, X, y, sample_weight, groups)
        y = trials.target_for([model], X, y)
        splits = self._splits(X, y, groups, n := count_rows(X=X, y=y))
        if (plain := _at_chosen_alpha(model)) is not None:
            training = plain._recipe().read(X, y, sample_weight)
            return self._calibrated(model, _merged_folds(plain, training, splits)[1])
        weights = None if sample_weight is None else read_weights(sample_weight, n)
        held = list(_refitted_folds(model, (X, y, weights, groups), splits, n))
        return self._calibrated(model, held)

    @documented
    def calibrate(self, X: Features, y: Target | None = None) -> Self:
        """Take the residuals from a calibration set instead, which makes the coverage exact.

        The model is that of an earlier `fit` or else `estimator` itself, which must then be fitted.

        Parameters
        ----------
        {X}
            Rows that the model was not fitted to.
        y : array-like of shape (n,) or (n, n_targets)

        Returns
        -------
        self
        """
        is_given = self._fit is None or (isinstance(self._fit, _Calibration) and self._fit.is_given)
        if is_given and self.estimator is None:
            raise ValueError("calibrate needs a fitted estimator. Pass one, or call fit first.")
        model = self._checked("predict") if is_given else self._model()
        y = trials.target_for([model], X, y)
        if not count_rows(X=X, y=y):
            raise ValueError("calibrate needs rows, but X has none.")
        held: _Held = np.asarray(model.predict(X)), _targets_of(model, y), None
        return self._calibrated(model, [held], is_given=is_given)

    def _checked(self, method: str) -> Any:
        if isinstance(model := self.estimator, type) or not hasattr(model, method):
            raise TypeError(f"estimator must be an instance, such as Ridge(), not {model!r}.")
        return model

    def _splits(self, X: Features, y: Any, groups: Any, n_rows: int) -> list[Split]:
        if not is_count(self.cv) or (groups is not None and not splits_by_group(self.estimator)):
            return read_splits(self.cv, X, y, groups, n_rows)
        n_folds = count_folds(min(10 if self.cv is None else self.cv, max(n_rows, 2)), n_rows)
        length = math.ceil(n_rows / (n_folds * _RUNS_PER_FOLD))
        first = (np.arange(0, n_rows, n_folds * length)[:, None] + np.arange(length)).ravel()
        each = (first + k * length for k in range(n_folds))
        return [Split(None, rows[: np.searchsorted(rows, n_rows)]) for rows in each]

    def _calibrated(self, model: Any, held: list[_Held], *, is_given: bool = False) -> Self:
        below, above = zip(
            *(_excesses(*one, trials.drops_rows(model)) for one in held), strict=True
        )
        highs = np.concatenate(above)
        highs.sort(axis=0)
        if not (n := len(highs)):
            raise ValueError("No held-out row has both a prediction and a y.")
        is_one = below[0] is above[0]
        lows = highs if is_one else np.sort(np.concatenate(below), axis=0)
        further = _EXACT_RANKS * _RANK_STEP ** np.arange(math.log(n / _EXACT_RANKS, _RANK_STEP))
        ranks = np.unique(
            np.append(np.arange(1, min(n, _EXACT_RANKS) + 1), further).astype(np.intp)
        )
        results = Results(
            estimator_=model,
            n_residuals_=n,
            ranks_=ranks,
            margins_=np.array([-lows[ranks - 1], highs[n - ranks]]),
            n_features_in_=getattr(model, "n_features_in_", 0),
        )
        if hasattr(model, "feature_names_in_"):
            results["feature_names_in_"] = model.feature_names_in_
        own = model.__fastreg_fit__().predictor if isinstance(model, Estimator) else None
        return self._adopt(_Calibration(own or Predictor(Terms(0), Targets()), results, is_given))

    def _model(self) -> Any:
        return self.__fastreg_fit__().results["estimator_"]

    def _own_model(self, need: str) -> Any:
        if not isinstance(model := self._model(), Estimator):
            raise TypeError(
                f"{need} needs one of fastreg's estimators, not {type(model).__name__}."
            )
        return model

    @documented
    def predict(self, X: Features, *, original_scale: bool = False) -> Floats:
        """Return the estimator's predictions.

        Parameters
        ----------
        {X}
        {original_scale}

        Returns
        -------
        ndarray
        """
        model = self._own_model("original_scale") if original_scale else self._model()
        return model.predict(X, **{"original_scale": True} if original_scale else {})  # type: ignore[no-any-return]

    @documented
    def predict_one(self, row: Mapping[str, Any], *, original_scale: bool = False) -> Any:
        """Return the estimator's prediction for one row.

        Parameters
        ----------
        row : dict
        {original_scale}

        Returns
        -------
        float or ndarray
        """
        return self._own_model("predict_one").predict_one(row, original_scale=original_scale)

    @documented
    def score(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> float:
        """Return the estimator's score.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        float
        """
        return own_score(self._model(), X, y, sample_weight)  # type: ignore[arg-type]

    @documented
    def predict_interval(
        self, X: Features, level: float = 0.95, *, original_scale: bool = False
    ) -> tuple[Floats, Floats]:
        """Return intervals that y falls below, and rises above, in (1 - level) / 2 of new rows.

        Parameters
        ----------
        {X}
        level : float, default=0.95
        {original_scale}

        Returns
        -------
        lower, upper : ndarray of shape (n,) or (n, n_targets)
            Infinite, with a warning, if there are under ``2 / (1 - level) - 1`` residuals.
        """
        results = self.__fastreg_fit__().results
        tail = (1 - check_number("level", level, 0, 1, strict=True)) / 2
        rank = math.floor((results["n_residuals_"] + 1) * tail + 1e-9)
        margins = results["margins_"][:, np.searchsorted(results["ranks_"], rank, "right") - 1]
        if not rank:
            warn(
                f"{results['n_residuals_']} residuals are too few for level={level:g}, which takes "
                f"{math.ceil(1 / tail - 1 - 1e-9)}, so the intervals are infinite."
            )
            margins = np.full_like(margins, np.inf)
        low, high = _ends(np.asarray(self.predict(X), dtype=np.float64), margins.shape[1])
        lower, upper = low - margins[0], high + margins[1]
        if (is_crossed := lower > upper).any():
            lower[is_crossed] = upper[is_crossed] = (lower + upper)[is_crossed] / 2
        if not original_scale:
            return lower, upper
        undo = self._own_model("original_scale")._predictor().on_original_scale
        return undo(lower), undo(upper)

    def _scores_r2(self) -> bool:
        return self.estimator is None or (
            isinstance(self.estimator, Estimator) and self.estimator._scores_r2()
        )


def _at_chosen_alpha(model: Any) -> Any:
    """Return the plain estimator at the penalty that a CV form chose, if there is one."""
    if type(model) not in _PLAIN or (type(model) is not RidgeCV and np.ndim(model.alpha_)):
        return None
    plain, state = _PLAIN[type(model)](), vars(model)
    known = model.get_params(deep=False) | {
        name: state[f"{name}_"] for name in ("alpha", "l1_ratio") if f"{name}_" in state
    }
    return plain.set_params(**{name: known[name] for name in known.keys() & plain._fields})


def _merged_folds(
    model: Any, training: Training, splits: list[Split]
) -> tuple[Training, list[_Held]]:
    """Fit each fold from merged cross-products where those serve, and return all the rows too."""
    folds, held = folds_of_rows(training, splits, model._recipe(), model._task(training)), []
    for fold in map(folds.get, range(folds.n_folds)):
        task = model._task(Training(fold.train, fold.terms, training.targets))
        rows = fold.test.design
        fit = fold.with_mean_effects(solve(fold.train, task._replace(is_final=False)))
        predictions = rows.predict(fit.full_coef(rows.n_features), fit.intercept, (rows.n_targets,))
        held.append(
            (predictions, rows.targets(), None if rows.weights is None else rows.row_weights())
        )
    return folds.whole, held


def _refitted_folds(
    model: Any, data: tuple[Any, ...], splits: list[Split], n_rows: int
) -> Iterator[_Held]:
    def take(rows: Indices) -> list[Any]:
        return [take_rows(part, rows) for part in data]

    for k, split in enumerate(splits):
        X, y, weights, _ = take(split.test_rows(n_rows))
        try:
            with tolerating_unseen():
                predictions = trials.fit(model, *take(split.train_rows(n_rows))).predict(X)
        except ValueError as error:
            raise ValueError(
                f"The estimator fits all the rows, but fails with fold {k} held out. Use "
                f"calibrate, which needs no folds, or mend this: {error}"
            ) from error
        yield np.asarray(predictions), _targets_of(model, y), weights


def _targets_of(model: Any, y: Any) -> Array:
    if isinstance(model, ConformalRegressor):
        return _targets_of(model._model(), y)
    values = read_target(y)
    if not isinstance(model, Estimator):
        return values
    predictor, found = model._predictor(), math.prod(values.shape[1:])
    if found != (
        fitted := 1 if getattr(predictor, "quantiles", ()) else math.prod(predictor.targets.shape)
    ):
        raise ValueError(f"y has {found} column(s), but the estimator was fitted to {fitted}.")
    return match_targets(values, target_names(y), predictor.targets.names)


def _ends(predictions: Floats, n_targets: int) -> tuple[Floats, Floats]:
    """Return the least and the greatest of several predictions for one target, or else each."""
    if n_targets == 1 and predictions.ndim == 2 and predictions.shape[1] > 1:
        return predictions.min(axis=1), predictions.max(axis=1)
    return predictions, predictions


def _excesses(
    predictions: Floats, y: Array, weights: Floats | None, drops: bool
) -> tuple[Floats, Floats]:
    """Return y less the lower prediction and y less the upper, in the rows that count."""
    y = y.reshape(len(y), -1)
    low, high = _ends(predictions, y.shape[1])
    if low.size != y.size:
        raise ValueError(
            f"y has {y.shape[1]} column(s), but the predictions have shape {low.shape}."
        )
    below = y - low.reshape(y.shape)
    above = below if high is low else y - high.reshape(y.shape)
    if weights is None and math.isfinite(above.sum()):
        return below, above
    is_counted = np.ones(len(y), dtype=bool) if weights is None else weights > 0
    if drops:
        is_counted &= ~np.isnan(above).any(axis=1)
    check_finite(np.where(is_counted[:, None], above, 0), "y less its prediction")
    below = below[is_counted]
    return below, below if high is low else above[is_counted]
