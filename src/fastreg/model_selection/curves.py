"""Scores as a parameter, or the amount of data, changes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.checks import random_generator
from fastreg._base.docs import documented
from fastreg._base.parameters import clone
from fastreg._base.progress import progress
from fastreg._base.report import Report
from fastreg._base.types import Array, Features, Floats, Indices, Target, Weights
from fastreg._validation.scoring import own_score
from fastreg._validation.splits import is_count
from fastreg.model_selection.splitting import read_size
from fastreg.model_selection.trials import Trials, read_one_scoring, target_for

TRAINING_ROWS = "training rows"


@dataclass(frozen=True, repr=False, eq=False)
class Curve(Report):
    """Training and test scores at several values of something.

    It unpacks as scikit-learn's results do: into the two arrays of scores, which for a
    learning curve follow the sizes, and then any times.

    Attributes
    ----------
    name : str
        What was varied.
    values : ndarray of shape (n_values,)
    train_scores, test_scores : ndarray of shape (n_values, n_folds)
    scoring : str
    fit_times, score_times : ndarray of shape (n_values, n_folds) or None
        In seconds, if they were asked for.
    """

    name: str
    values: Array
    train_scores: Floats
    test_scores: Floats
    scoring: str
    fit_times: Floats | None = None
    score_times: Floats | None = None

    def __iter__(self) -> Iterator[Array]:
        if self.name == TRAINING_ROWS:
            yield self.values
        yield self.train_scores
        yield self.test_scores
        yield from (times for times in (self.fit_times, self.score_times) if times is not None)

    def __getitem__(self, index: int) -> Array:
        return list(self)[index]

    def _columns(self) -> dict[str, Any]:
        means = {"train": self.train_scores.mean(axis=1), "test": self.test_scores.mean(axis=1)}
        return {self.name: self.values} | means


def vary(estimator: Any, name: str, values: Sequence[Any]) -> tuple[list[Any], Array]:
    """Return a copy of an estimator for each value of a parameter, and the values as a vector."""
    if not len(values):
        raise ValueError("param_range is empty; give the values to try.")
    models = [clone(estimator).set_params(**{name: value}) for value in values]
    if all(isinstance(value, int | float | np.number) for value in values):
        return models, np.array(values)
    return models, np.fromiter(values, dtype=object)


def _run(
    trials: Trials,
    scorers: dict[str, Any],
    points: Sequence[tuple[Any, Sequence[Indices | None]]],
    verbose: bool | int,
) -> Floats:
    """Return training scores, test scores, fit times and score times, by point and fold.

    A point is an estimator, and its training rows in each fold: None for all of them.
    """
    results = np.empty((4, len(points), len(trials.splits)))
    with progress(verbose, results[0].size, "fit") as advance:
        for i, (estimator, rows) in enumerate(points):
            for k, train in enumerate(rows):
                trial = trials.run(estimator, k, scorers, train)
                scores = trial.train["score"], trial.test["score"]
                results[:, i, k] = *scores, trial.fit_time, trial.score_time
                advance(1)
    return results


def _scoring_name(scorers: dict[str, Any]) -> str:
    scorer = scorers["score"]
    return "score" if scorer is own_score else getattr(scorer, "__name__", str(scorer))


@documented
def validation_curve(
    estimator: Any,
    X: Features,
    y: Target | None = None,
    *,
    param_name: str,
    param_range: Sequence[Any],
    cv: Any = None,
    shuffle: bool = False,
    random_state: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Weights = None,
    params: Mapping[str, Any] | None = None,
    verbose: bool | int = False,
) -> Curve:
    """Score an estimator at each value of one parameter.

    Parameters
    ----------
    estimator : any regressor with `set_params`
    {X}
    {y}
    param_name : str
    param_range : sequence
    {cv}
    {shuffle}
    {seed}
    {scoring}
    {params}
    {verbose}

    Returns
    -------
    Curve
    """
    scorers = read_one_scoring(scoring, estimator)
    models, values = vary(estimator, param_name, param_range)
    y = target_for(models, X, y)
    trials = Trials(X, y, sample_weight, cv, groups, params, shuffle, random_state)
    whole = [None] * len(trials.splits)
    train, test, *_ = _run(trials, scorers, [(model, whole) for model in models], verbose)
    return Curve(param_name, values, train, test, _scoring_name(scorers))


@documented
def learning_curve(
    estimator: Any,
    X: Features,
    y: Target | None = None,
    *,
    train_sizes: Sequence[float] = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Weights = None,
    params: Mapping[str, Any] | None = None,
    shuffle: bool = False,
    random_state: Any = None,
    return_times: bool = False,
    verbose: bool | int = False,
) -> Curve:
    """Score an estimator when it is trained on more and more rows.

    Parameters
    ----------
    estimator : any regressor
    {X}
    {y}
    train_sizes : sequence of float or int, default=five shares from 0.1 to 1
        Shares of the smallest training set, or counts.
    {cv}
    {scoring}
    {params}
    shuffle : bool, default=False
        Take each fold's training rows in random order instead of from the first. With a number
        as `cv`, also deal the rows to the folds at random.
    {seed}
    return_times : bool, default=False
    {verbose}

    Returns
    -------
    Curve
    """
    scorers = read_one_scoring(scoring, estimator)
    y = target_for([estimator], X, y)
    trials = Trials(X, y, sample_weight, cv, groups, params, shuffle and is_count(cv), random_state)
    rows = [split.train_rows(trials.n_rows) for split in trials.splits]
    if shuffle:
        rows = list(map(random_generator(random_state).permutation, rows))
    most = min(map(len, rows))
    sizes = np.unique([read_size("train_sizes", size, most) for size in train_sizes])
    if not len(sizes) or sizes[0] < 1 or sizes[-1] > most:
        raise ValueError(f"train_sizes must give from 1 to {most} rows, not {sizes.tolist()}.")
    if not shuffle:
        ends = {int(train[size - 1]) + 1 for train in rows for size in sizes}
        trials.pieces.cuts = sorted(ends.union(trials.pieces.cuts))
    points = [(estimator, [train[:size] for train in rows]) for size in sizes]
    train_scores, test_scores, *times = _run(trials, scorers, points, verbose)
    shown = times if return_times else []
    return Curve(TRAINING_ROWS, sizes, train_scores, test_scores, _scoring_name(scorers), *shown)
