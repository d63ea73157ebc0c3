"""Splitting a model's error into bias and variance, by refitting it to resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.checks import check_integer, random_generator
from fastreg._base.docs import documented
from fastreg._base.report import Report
from fastreg._base.types import Array, Features, Floats, Target
from fastreg._data.arrays import check_finite
from fastreg._data.names import TargetNames, match_targets, target_names
from fastreg._data.targets import read_target
from fastreg._terms.encoder import tolerating_unseen
from fastreg.estimators.streams import empty_stream
from fastreg.model_selection.curves import vary
from fastreg.model_selection.splitting import count_rows, take_rows, train_test_split
from fastreg.model_selection.trials import complete_rows, drops_rows, fit, target_for

_PARTS = "error", "variance", "bias_squared_plus_noise", "bias_squared", "noise"


@dataclass(frozen=True, repr=False, eq=False)
class BiasVariance(Report):
    """The parts of the mean squared error on test rows; each an array if a parameter varied.

    Attributes
    ----------
    error : float or ndarray
        The sum of `variance` and `bias_squared_plus_noise`.
    variance : float or ndarray
        Of the predictions, from one resample of the training rows to the next.
    bias_squared_plus_noise : float or ndarray
        The error of the average prediction. Data alone cannot tell its two parts apart.
    bias_squared, noise : float, ndarray or None
        Known only if the true function was given. They add up to the above on average.
    name : str or None
    values : ndarray or None
        The parameter that varied, and its values.
    """

    error: Any
    variance: Any
    bias_squared_plus_noise: Any
    bias_squared: Any
    noise: Any
    name: str | None
    values: Array | None

    def _columns(self) -> dict[str, Any]:
        parts = {
            part: np.ravel(value) for part in _PARTS if (value := getattr(self, part)) is not None
        }
        return parts if self.name is None else {self.name: self.values} | parts

    def _notes(self) -> list[str]:
        if self.noise is None:
            return ["Bias and noise separate only if truth= gives the true function."]
        return []


@documented
def bias_variance(
    estimator: Any,
    X: Features,
    y: Target | None = None,
    X_test: Features = None,
    y_test: Target | None = None,
    *,
    truth: Callable[[Any], Target] | None = None,
    n_rounds: int = 100,
    param_name: str | None = None,
    param_range: Sequence[Any] = (),
    random_state: Any = None,
) -> BiasVariance:
    """Estimate how much of a model's test error is variance, by the bootstrap.

    Parameters
    ----------
    estimator : any regressor
    {X}
    y : array-like of shape (n,) or (n, n_targets)
    X_test, y_test : optional
        By default, a random quarter of the rows is held out.
    truth : callable, optional
        The noiseless function of X, as in a simulation. Only it separates bias from noise.
    n_rounds : int, default=100
    param_name : str, optional
    param_range : sequence, optional
        Repeat for each value of a parameter, on the same resamples.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    BiasVariance
    """
    random, n_rounds = random_generator(random_state), check_integer("n_rounds", n_rounds, 2)
    if y is None:
        y = target_for([estimator], X, y)
        y_test = None if X_test is None else target_for([estimator], X_test, y_test)
    if (X_test is None) != (y_test is None):
        raise ValueError("Give both X_test and y_test, or neither.")
    if param_name is None and len(param_range):
        raise ValueError("param_range needs param_name, the parameter to set to its values.")
    if X_test is None:
        X, X_test, y, y_test = train_test_split(X, y, random_state=random)
    count_rows(X_test=X_test, y_test=y_test)
    if drops_rows(estimator):
        with tolerating_unseen():
            kept = complete_rows(fit(estimator, X, y, None), X_test, y_test, None)
        X_test, y_test = take_rows(X_test, kept), take_rows(y_test, kept)
    names = target_names(y)
    observed = _as_matrix(y_test, "y_test", names)
    models, values = [estimator], None
    if param_name is not None:
        models, values = vary(estimator, param_name, param_range)
    seed, rows = random.integers(2**63), []
    for model in models:
        mean, variance = _spread(model, X, y, X_test, n_rounds, np.random.default_rng(seed))
        rest = np.mean((mean - observed) ** 2)
        rows.append([variance + rest, variance, rest])
        if truth is not None:
            true = _as_matrix(truth(X_test), "truth(X_test)", names).reshape(observed.shape)
            rows[-1] += [np.mean((mean - true) ** 2), np.mean((observed - true) ** 2)]
    parts = np.array(rows[0]).tolist() if values is None else list(np.array(rows).T)
    known = dict.fromkeys(_PARTS) | dict(zip(_PARTS, parts, strict=False))
    return BiasVariance(**known, name=param_name, values=values)


def _as_matrix(values: Any, name: str, targets: TargetNames = None) -> Floats:
    array = match_targets(read_target(values, name), target_names(values), targets).astype(
        np.float64
    )
    check_finite(array, name)
    return array.reshape(len(array), -1)


def _spread(
    estimator: Any,
    X: Features,
    y: Target,
    X_test: Features,
    n_rounds: int,
    random: np.random.Generator,
) -> tuple[Floats, float]:
    """Return the mean prediction over resamples, and the mean variance about it (Welford)."""
    n, mean, squares = count_rows(X=X, y=y), np.zeros(1), 0.0
    for k in range(1, n_rounds + 1):
        rows = random.integers(n, size=n)
        # Counts as weights spare a copy of X; ridge sums over rows, so they mean the same to all.
        if isinstance(X, np.ndarray) and empty_stream(estimator):
            model = fit(estimator, X, y, np.bincount(rows, minlength=n))
        else:
            model = fit(estimator, take_rows(X, rows), take_rows(y, rows), None)
        with tolerating_unseen():  # a resample can lack a rare level
            step = _as_matrix(model.predict(X_test), "the prediction") - mean
        mean, squares = mean + step / k, squares + np.mean(step**2) * (k - 1) / k
    return mean, float(squares / n_rounds)
