"""Fitting and scoring estimators on the same folds, from merged moments where that works."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.parameters import clone
from fastreg._base.types import Features, Floats, Indices, Target, Weights
from fastreg._data.groups import labels_for
from fastreg._data.targets import read_target, read_weights
from fastreg._moments.stream import Stream
from fastreg._predictors.fit import linear_fit_of
from fastreg._terms.encoder import Encoder, tolerating_unseen
from fastreg._terms.formula.parsing import parse
from fastreg._terms.reading import lacks_outcome, read_response
from fastreg._validation.folds import SharedPieces
from fastreg._validation.scoring import (
    FROM_SQUARES,
    R2,
    check_scorable,
    own_score,
    score,
    score_from_squares,
)
from fastreg._validation.splits import count_of, read_splits, warn_of_drift
from fastreg.estimators.base import Estimator
from fastreg.estimators.streams import empty_stream
from fastreg.estimators.wrapping import splits_by_group
from fastreg.model_selection.splitting import count_rows, has_rows, take_rows


class Trial(NamedTuple):
    """One estimator fitted on one fold."""

    model: Any
    test: dict[str, float]
    train: dict[str, float]
    fit_time: float
    score_time: float


def read_scoring(scoring: Any, estimator: Any = None) -> dict[str, Any]:
    """Return scorers by the name that their results go under.

    The default is the estimator's own score, which can come from moments if it is R2.
    """
    if scoring is None:
        is_r2 = (
            estimator._scores_r2()
            if isinstance(estimator, Estimator)
            else not hasattr(estimator, "score")
        )
        return {"score": R2 if is_r2 else own_score}
    if isinstance(scoring, Mapping):
        return dict(scoring)
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in scoring}
    return {"score": scoring}


def read_one_scoring(scoring: Any, estimator: Any = None) -> dict[str, Any]:
    """As `read_scoring`, where only one score makes sense."""
    if isinstance(scoring, Mapping | list | tuple | set):
        raise TypeError(f"scoring must be one name or function here, not {scoring!r}.")
    return read_scoring(scoring, estimator)


def _formula(estimator: Any) -> str | None:
    """Return the formula of an estimator, or of the innermost one that it wraps."""
    inner = getattr(estimator, "estimator", None)
    return getattr(estimator, "formula", None) if inner is None else _formula(inner)


def target_for(estimators: Iterable[Any], X: Features, y: Target | None) -> Any:
    """Return y or else the left side of the estimators' formulas, which must be the same."""
    if y is not None:
        return y
    responses = {parse(text).response if text else None for text in map(_formula, estimators)}
    if len(responses) != 1 or None in responses:
        raise ValueError(
            "y is needed, unless every estimator has a formula with the same left side."
        )
    return read_response(responses.pop(), X, None)


def fit(
    estimator: Any, X: Features, y: Any, weights: Any, labels: Any = None, **params: Any
) -> Any:
    """Return a fitted copy of any estimator. One that splits by group gets the rows' `labels`."""
    model = clone(estimator)
    if labels is not None and splits_by_group(model):
        params.setdefault("groups", labels)
    if weights is not None:
        params["sample_weight"] = weights
    model.fit(X, y, **params)
    return model


class Trials:
    """Data and its folds. Test sets that do not overlap are each read once, for all trials."""

    def __init__(
        self,
        X: Features,
        y: Target,
        sample_weight: Weights,
        cv: Any,
        groups: Any,
        params: Mapping[str, Any] | None = None,
        shuffle: bool = False,
        random_state: Any = None,
    ) -> None:
        groups = labels_for(X, groups, "groups")
        self.X, self.y, self.groups, self.params = X, y, groups, params or {}
        if not isinstance(self.params.get("exposure", ""), str):
            raise ValueError(
                "Scoring needs the exposure too, and params go to fit alone. Put it in a column of "
                'X, and name that: PoissonRegressor(exposure="column").'
            )
        self.n_rows = count_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        self.weights = None if sample_weight is None else read_weights(sample_weight, self.n_rows)
        self.splits = read_splits(
            cv, X, y, groups, self.n_rows, shuffle=shuffle, random_state=random_state
        )
        with suppress(TypeError, ValueError):  # another library's y need not be numbers
            warn_of_drift(self.splits, read_target(y), self.weights)
        self.pieces = SharedPieces((X, y, self.weights), self.splits, self.n_rows)

    def run(
        self,
        estimator: Any,
        k: int,
        scorers: dict[str, Any],
        train: Indices | None = None,
        *,
        score_train: bool = True,
    ) -> Trial:
        """Fit on fold k, or on the first of its training rows if those are given, and score."""
        start, split = time.perf_counter(), self.splits[k]

        def train_rows() -> Indices:
            return split.train_rows(self.n_rows) if train is None else train

        check_scorable(scorers.values(), count_of(split.test))
        empty = None if self.params else empty_stream(estimator)
        trained, tested = (empty and self.pieces.fold(empty, k, train)) or (None, None)
        with tolerating_unseen():
            if trained is None or not trained.n_rows:
                rows = train_rows()
                labels = take_rows(self.groups, rows) if splits_by_group(estimator) else None
                X, y, weights = self._take(rows)
                model = fit(estimator, X, y, weights, labels, **self._params(rows))
            else:
                model = clone(estimator).fit(trained)
        fitted = time.perf_counter()
        test = self._score(model, scorers, tested, lambda: split.test_rows(self.n_rows))
        scored = time.perf_counter()
        training = self._score(model, scorers, trained, train_rows) if score_train else {}
        return Trial(model, test, training, fitted - start, scored - fitted)

    def _take(self, rows: Indices) -> list[Any]:
        return [take_rows(data, rows) for data in (self.X, self.y, self.weights)]

    def _complete(self, model: Any, rows: Indices) -> Indices:
        """Return the rows without any that the model drops, which a scorer would refuse."""
        return rows[complete_rows(model, *self._take(rows))] if drops_rows(model) else rows

    def _params(self, rows: Indices) -> dict[str, Any]:
        """Return the arguments of `fit`, cutting those with a value per row to these rows."""
        return {
            name: take_rows(value, rows) if has_rows(value, self.n_rows) else value
            for name, value in self.params.items()
        }

    def _score(
        self,
        model: Any,
        scorers: dict[str, Any],
        stream: Stream | None,
        rows: Callable[[], Indices],
    ) -> dict[str, float]:
        """Score from the cross-products if they are enough, and only otherwise list the rows."""
        by_squares = all(scorer in FROM_SQUARES for scorer in scorers.values())
        if (
            stream is None
            or not (by_squares and stream.n_rows)
            or not (fit := linear_fit_of(model))
        ):
            with tolerating_unseen():
                data = self._take(self._complete(model, rows()))
                return {name: score(scorer, model, *data) for name, scorer in scorers.items()}
        products = stream.matched(fit.predictor.targets.names).under(fit.predictor.terms)
        mse = fit.predictor.mean_squared_errors(products)
        variance = products.marginals.target_variances
        return {
            name: float(score_from_squares(s, mse, variance).mean()) for name, s in scorers.items()
        }


def drops_rows(estimator: Any) -> bool:
    """Whether an estimator, or one inside it, leaves out incomplete rows."""
    parameters = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return any(isinstance(one, Encoder) and one.missing == "drop" for one in parameters)


def complete_rows(model: Any, X: Features, y: Any, weights: Floats | None) -> Indices:
    """Return the rows that have an outcome, and a prediction from such a model."""
    return np.flatnonzero(
        ~(lacks_outcome(read_target(y), weights) | lacks_outcome(model.predict(X), None))
    )
