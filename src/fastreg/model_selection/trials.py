"""Fitting and scoring estimators on the same folds, from merged moments where that works."""

import copy
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.parameters import clone
from fastreg._base.types import Features, Indices, Target, Weights
from fastreg._data.frames import Frame
from fastreg._data.targets import read_target, read_weights
from fastreg._moments.recoding import Shape
from fastreg._moments.stream import Moments
from fastreg._solvers.solution import Solution
from fastreg._terms.encoding import tolerating_unseen
from fastreg._terms.powers import Powers
from fastreg._terms.reading import Batch
from fastreg._validation.folds import held_out_errors
from fastreg._validation.splits import Rows, partition, read_splits, warn_of_drift
from fastreg.estimators.base import Estimator
from fastreg.estimators.linear import IncrementalModel
from fastreg.estimators.scoring import (
    FROM_SQUARES,
    R2,
    check_scorable,
    own_score,
    score,
    score_from_squares,
)
from fastreg.model_selection.splitting import count_rows, has_rows, take_rows

# Moments serve while there are at most this many features, and few more than a part has rows.
_MOST_FEATURES, _FEW_MORE = 1000, 16


class Trial(NamedTuple):
    """One estimator fitted on one fold."""

    model: Any
    test: dict[str, float]
    train: dict[str, float]
    fit_time: float
    score_time: float


def read_scoring(scoring: Any, estimator: Any = None) -> dict[str, Any]:
    """Return scorers by the name that their results go under.

    The default is the estimator's own score, which for fastreg's is R2 and can come from moments.
    """
    if scoring is None:
        is_foreign = hasattr(estimator, "score") and not isinstance(estimator, Estimator)
        return {"score": own_score if is_foreign else R2}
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


def fit(estimator: Any, X: Features, y: Any, weights: Any, **params: Any) -> Any:
    """Return a fitted copy of any estimator."""
    model = clone(estimator)
    if weights is None:
        model.fit(X, y, **params)
    else:
        model.fit(X, y, sample_weight=weights, **params)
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
        self.X, self.y, self.params = X, y, params or {}
        self.n_rows = count_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        self.weights = None if sample_weight is None else read_weights(sample_weight, self.n_rows)
        self.splits = read_splits(
            cv, X, y, groups, self.n_rows, shuffle=shuffle, random_state=random_state
        )
        with suppress(TypeError, ValueError):  # another library's y need not be numbers
            warn_of_drift(self.splits, read_target(y), self.weights)
        self.cuts = [0, self.n_rows]  # row numbers at which a shortened training set may end
        self._moments: dict[tuple[str, Shape | None], list[list[Moments]] | None] = {}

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

        check_scorable(scorers.values(), _count(split.test))
        trained, tested = self._merged(estimator, k, train)
        if trained is None or not trained.n_rows:
            model = fit(estimator, *self._take(train_rows()), **self._params(train_rows()))
        else:
            model = clone(estimator)._fit_stream(trained)
        fitted = time.perf_counter()
        test = self._score(model, scorers, tested, lambda: split.test_rows(self.n_rows))
        scored = time.perf_counter()
        training = self._score(model, scorers, trained, train_rows) if score_train else {}
        return Trial(model, test, training, fitted - start, scored - fitted)

    def _take(self, rows: Indices) -> list[Any]:
        return [take_rows(data, rows) for data in (self.X, self.y, self.weights)]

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
        moments: Moments | None,
        rows: Callable[[], Indices],
    ) -> dict[str, float]:
        """Score from the moments if they are enough, and only otherwise list the rows."""
        by_squares = all(scorer in FROM_SQUARES for scorer in scorers.values())
        if moments is None or not (by_squares and moments.n_rows):
            data = self._take(rows())
            with tolerating_unseen():
                return {name: score(scorer, model, *data) for name, scorer in scorers.items()}
        sums, (coef, intercept) = moments._under(model._layout), model._fitted_terms()
        mse, _ = held_out_errors(sums, Solution(np.atleast_2d(coef), np.ravel(intercept)))
        variance = sums.spreads[sums.n_features :] / sums.weight
        return {
            name: float(score_from_squares(s, mse, variance).mean()) for name, s in scorers.items()
        }

    @cached_property
    def _partition(self) -> tuple[list[Rows], list[list[int] | None]] | None:
        return partition(self.splits, self.n_rows)

    def _merged(
        self, estimator: Any, k: int, train: Indices | None
    ) -> tuple[Moments | None, Moments | None]:
        """Return the moments of a fold's training and test rows, if they can be had by merging."""
        if self.params or not isinstance(estimator, IncrementalModel) or self._partition is None:
            return None, None
        pieces, members = self._partition[0], self._partition[1][k]
        empty = estimator._new_stream(estimator.n_jobs)
        end = self.n_rows if train is None else train[-1] + 1
        if members is None or end not in self.cuts:
            return None, None
        if train is not None:  # it must be all the rows of those pieces before `end`
            n_before = sum(_count(_between(pieces[i], 0, end)) for i in members)
            if len(train) != n_before or (np.diff(train) <= 0).any():
                return None, None
        key = empty.encoder.missing, empty._shape
        if key not in self._moments:
            self._moments[key] = self._measure(empty, pieces)
        if (parts := self._moments[key]) is None:
            return None, None
        trained = sum((part for i in members for part in parts[i][: self.cuts.index(end)]), empty)
        trained.encoder = empty.encoder  # not that of the estimator the parts were measured for
        return trained, sum(parts[k], empty)

    def _measure(self, empty: Moments, pieces: list[Rows]) -> list[list[Moments]] | None:
        batch = Batch.read(self.X, self.y, self.weights, empty.encoder)
        if isinstance(batch.source, Frame):
            width = sum(len(column.levels) or 1 for column in batch.source.columns)
        else:
            width = batch.source.n_features
        if empty._shape is not None:
            width = Powers.of(*empty._shape, width, None).counts()[-1]
        spans = list(pairwise(self.cuts))
        if width > min(_MOST_FEATURES, self.n_rows / len(pieces) / len(spans) + _FEW_MORE):
            return None
        try:
            return [
                [copy.copy(empty)._add(batch.take(_between(piece, *span))) for span in spans]
                for piece in pieces
            ]
        except ValueError:
            copy.copy(empty)._add(batch)  # fails too, counting rows as the caller does
            raise


def _between(rows: Rows, start: int, stop: int) -> Rows:
    """Return those of the rows that lie from `start` to `stop`."""
    if isinstance(rows, slice):
        first = max(rows.start, start)
        return slice(first, max(min(rows.stop, stop), first))
    return rows[(start <= rows) & (rows < stop)]


def _count(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)
