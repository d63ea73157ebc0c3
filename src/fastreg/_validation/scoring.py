"""Scores by name, where higher is better, as in scikit-learn."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fastreg import metrics
from fastreg._base.types import Floats, Mask

MSE, RMSE, R2 = "neg_mean_squared_error", "neg_root_mean_squared_error", "r2"
FROM_SQUARES = (MSE, RMSE, R2)  # these need only sums of squares

_METRICS: dict[str, tuple[Callable[..., float], int]] = {
    R2: (metrics.r2_score, 1),
    MSE: (metrics.mean_squared_error, -1),
    RMSE: (metrics.root_mean_squared_error, -1),
    "neg_mean_absolute_error": (metrics.mean_absolute_error, -1),
    "neg_max_error": (metrics.max_error, -1),
    "neg_mean_poisson_deviance": (metrics.mean_poisson_deviance, -1),
    "neg_mean_gamma_deviance": (metrics.mean_gamma_deviance, -1),
}


def check_scorable(scorers: Collection[Any], n_rows: int) -> None:
    """Refuse R2 on a single row, which has no variance to explain."""
    if n_rows < 2 and R2 in scorers:
        raise ValueError(
            f"R2 needs two test rows in each fold. Use larger folds, or scoring={MSE!r}."
        )


def score_from_squares(scoring: str, mse: Any, variance: Any) -> Any:
    """Return one of `FROM_SQUARES`, given the mean squared error and the target's variance."""
    if scoring == R2:
        varies = variance > 0  # a constant target scores 1 if it is predicted exactly, and else 0
        return np.where(varies, 1 - mse / np.where(varies, variance, 1), mse == 0)
    return -mse if scoring == MSE else -(mse**0.5)


def own_score(model: Any, X: Any, y: Any, sample_weight: Floats | None = None) -> float:
    """Return a model's own `score`, or R2 for a regressor whose `score` takes no weights."""
    if sample_weight is None:
        return float(model.score(X, y))
    if "sample_weight" in inspect.signature(model.score).parameters or hasattr(model, "classes_"):
        return float(model.score(X, y, sample_weight=sample_weight))
    return score(R2, model, X, y, sample_weight)


def score(scoring: Any, model: Any, X: Any, y: Any, weights: Floats | None) -> float:
    """Score a model by name, or by a function of (model, X, y). Other names are scikit-learn's."""
    if isinstance(scoring, str) and scoring in _METRICS:
        metric, sign = _METRICS[scoring]
        return sign * metric(y, model.predict(X), sample_weight=weights)
    if isinstance(scoring, str):
        try:
            from sklearn.metrics import get_scorer
        except ImportError:
            raise ValueError(
                f"scoring must be one of {list(_METRICS)} or a function, not {scoring!r}."
            ) from None
        scoring = get_scorer(scoring)
    if not callable(scoring):
        raise TypeError(f"scoring must be a name or a function of (model, X, y), not {scoring!r}.")
    if weights is None:
        return float(scoring(model, X, y))
    return float(scoring(model, X, y, sample_weight=weights))


def standard_error(errors: Floats) -> Any:
    """Return the standard error of the mean over the folds, which are the last axis."""
    if (n_folds := errors.shape[-1]) < 2:
        raise ValueError('rule="1se" needs at least two folds.')
    return errors.std(axis=-1, ddof=1) / np.sqrt(n_folds)


def one_standard_error(errors: Floats, best: int) -> Mask:
    """Return which candidates (rows) err, over the folds (columns), within an SE of the best."""
    close: Mask = errors.mean(axis=1) <= errors[best].mean() + standard_error(errors[best])
    return close
