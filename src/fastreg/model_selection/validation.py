"""Cross-validating one model, and comparing several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.docs import documented
from fastreg._base.progress import progress
from fastreg._base.report import Report
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._validation.scoring import standard_error
from fastreg.model_selection.trials import Trials, read_one_scoring, read_scoring, target_for


@documented
def cross_validate(
    estimator: Any,
    X: Features,
    y: Target | None = None,
    *,
    cv: Any = None,
    shuffle: bool = False,
    random_state: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Weights = None,
    params: Mapping[str, Any] | None = None,
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    verbose: bool | int = False,
) -> dict[str, Any]:
    """Score an estimator on held-out folds.

    fastreg's least squares, ridge, lasso, elastic net and polynomials read tall data once.

    Parameters
    ----------
    estimator : any regressor
    {X}
    {y}
    {cv}
    {shuffle}
    {seed}
    {scoring}
        A list or dict gives several scores.
    {params}
    return_train_score, return_estimator, return_indices : bool, default=False
    {verbose}

    Returns
    -------
    dict
        As in scikit-learn, with one entry per fold under ``"test_score"`` (or ``"test_"`` and
        each score's name), ``"fit_time"``, ``"score_time"``, and on request ``"train_score"``,
        ``"estimator"`` and ``"indices"``.
    """
    scorers = read_scoring(scoring, estimator)
    y = target_for([estimator], X, y)
    trials = Trials(X, y, sample_weight, cv, groups, params, shuffle, random_state)
    rows, models = [], []
    with progress(verbose, len(trials.splits), "fold") as advance:
        for k in range(len(trials.splits)):
            trial = trials.run(estimator, k, scorers, score_train=return_train_score)
            row = {"fit_time": trial.fit_time, "score_time": trial.score_time}
            row |= {f"test_{name}": value for name, value in trial.test.items()}
            rows.append(row | {f"train_{name}": value for name, value in trial.train.items()})
            if return_estimator:
                models.append(trial.model)
            advance(1)
    result: dict[str, Any] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    if return_estimator:
        result["estimator"] = models
    if return_indices:
        result["indices"] = {
            "train": tuple(split.train_rows(trials.n_rows) for split in trials.splits),
            "test": tuple(split.test_rows(trials.n_rows) for split in trials.splits),
        }
    return result


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """Several models' scores on the same folds, best first.

    Attributes
    ----------
    names : list of str
    scores : ndarray of shape (n_models, n_folds)
    mean, stderr : ndarray of shape (n_models,)
    difference, difference_stderr : ndarray of shape (n_models,)
        From the best model, and the standard error of that difference taken fold by fold.
        Training sets overlap, so these errors are somewhat too small.
    """

    names: list[str]
    scores: Floats
    mean: Floats
    stderr: Floats
    difference: Floats
    difference_stderr: Floats

    @property
    def best(self) -> str:
        """The name of the model with the highest mean score."""
        return self.names[0]

    def _columns(self) -> dict[str, Any]:
        shown = "mean", "stderr", "difference", "difference_stderr"
        return {"model": self.names} | {name: getattr(self, name) for name in shown}


@documented
def compare(
    estimators: Mapping[str, Any] | Sequence[Any],
    X: Features,
    y: Target | None = None,
    *,
    cv: Any = None,
    shuffle: bool = False,
    random_state: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Weights = None,
) -> Comparison:
    """Score several estimators on the same folds, with paired standard errors.

    Parameters
    ----------
    estimators : dict from names to regressors, or list of regressors
    {X}
    {y}
    {cv}
    {shuffle}
    {seed}
    {scoring}
        Here the default is R2 for every estimator, so that their scores compare; or their own
        score, if all predict lists of quantiles.

    Returns
    -------
    Comparison
    """
    if isinstance(estimators, Mapping):
        pairs = list(estimators.items())
    else:
        pairs = [(repr(estimator), estimator) for estimator in estimators]
    are_lists = all(np.ndim(getattr(estimator, "quantile", 0)) for _, estimator in pairs)
    scorers = read_one_scoring(scoring, pairs[0][1] if pairs and are_lists else None)
    y = target_for([estimator for _, estimator in pairs], X, y)
    trials = Trials(X, y, sample_weight, cv, groups, None, shuffle, random_state)
    n_folds = len(trials.splits)
    if not pairs or n_folds < 2:
        raise ValueError("compare needs at least one estimator and two folds.")
    scores = np.empty((len(pairs), n_folds))
    for i, (_, estimator) in enumerate(pairs):
        for k in range(n_folds):
            scores[i, k] = trials.run(estimator, k, scorers, score_train=False).test["score"]
    order = np.argsort(-scores.mean(axis=1), kind="stable")
    scores, names = scores[order], [str(pairs[i][0]) for i in order]
    return Comparison(names, scores, *mean_and_stderr(scores), *mean_and_stderr(scores - scores[0]))


def mean_and_stderr(scores: Floats) -> tuple[Floats, Floats]:
    """Return each row's mean over the folds, and its standard error: zero for a single fold."""
    errors = standard_error(scores) if scores.shape[1] > 1 else np.zeros(len(scores))
    return scores.mean(axis=1), errors
