"""The parameters that shape a penalty, as users give them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, NoReturn

import numpy as np

from fastreg._base.checks import check_flag, check_non_negative
from fastreg._base.parameters import parameters
from fastreg._base.types import Floats
from fastreg._data.frames import default_names
from fastreg._data.values import TEXT
from fastreg._solvers.penalty import NO_PENALTY, Penalty
from fastreg._solvers.solution import Solution
from fastreg._terms.encoding import Encoding


class Labelled(dict[str, Any]):
    """A pandas Series as a dict: matched to a frame by label, and to an array by position."""


def keep_labels(name: str, value: Any) -> Any:
    """Return a parameter with each Series that is read by label as a dict."""
    if name == "penalty_factor":
        return _labelled(value)
    if name == "bounds" and isinstance(value, tuple | list):
        return tuple(map(_labelled, value)) if any(map(_is_series, value)) else value
    return value


def _is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1


def _labelled(values: Any) -> Any:
    if not _is_series(values):
        return values
    return Labelled({str(label): value for label, value in values.items()})


@parameters
class PenaltyOptions:
    """Parameters of ridge, the lasso, the elastic net and their CV forms."""

    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False
    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None

    @property
    def summary(self) -> NoReturn:
        """Not available: a penalised fit has no classical p-values or intervals."""
        raise AttributeError(
            "A penalised fit is biased, so classical p-values and intervals would mislead. "
            "For those, use LinearRegression."
        )

    predict_interval = summary

    def _is_bounded(self) -> bool:
        return self.bounds is not None or self.positive

    def _penalty(self, n_features: int, encoding: Encoding | None) -> Penalty:
        check_flag("fit_intercept", self.fit_intercept)
        positive = check_flag("positive", self.positive)
        standardize = check_flag("standardize", self.standardize)
        if self.penalty_factor is None and self.bounds is None and not (positive or standardize):
            return NO_PENALTY
        factor, bounds = None, None
        if self.penalty_factor is not None:
            factor = _per_feature("penalty_factor", self.penalty_factor, 1.0, n_features, encoding)
            check_non_negative("penalty_factor", factor)
        if self._is_bounded():
            bounds = _read_bounds(self.bounds, n_features, encoding)
            if positive:
                bounds[0] = np.maximum(bounds[0], 0)
            if not ((bounds[0] <= bounds[1]) & (bounds[0] < np.inf) & (bounds[1] > -np.inf)).all():
                raised = ", raised to 0 by positive=True," if positive else ""
                raise ValueError(
                    f"bounds leave no room for some coefficient: each lower bound{raised} "
                    "must be at most its upper bound."
                )
        return Penalty(factor, bounds, standardize)


def settle_levels(solution: Solution, penalty: Penalty, encoding: Encoding | None) -> Solution:
    """Return the least-norm form of a fit that has an intercept and bounds, but no penalty.

    A text column's indicators sum to one, so the intercept can take a constant from all their
    coefficients. Descent leaves that constant to the order of the levels.
    """
    if penalty.bounds is None or encoding is None:
        return solution
    coef, intercept = solution.full_coef(len(encoding.labels)).copy(), solution.intercept.copy()
    stop = 0
    for code in encoding.codes:
        start, stop = stop, stop + len(code.features())
        if code.kind == TEXT:
            levels, (lower, upper) = coef[:, start:stop], penalty.bounds[:, start]
            shift = levels.mean(axis=1).clip(levels.max(axis=1) - upper, levels.min(axis=1) - lower)
            levels[:] = (levels - shift[:, None]).clip(lower, upper)
            intercept += shift
    return solution._replace(coef=coef, intercept=intercept, columns=None)


def _read_bounds(bounds: Any, n_features: int, encoding: Encoding | None) -> Floats:
    lower: Any
    upper: Any
    usage = "bounds must be a tuple (lower, upper), or a dict from column names to such pairs"
    try:
        if isinstance(bounds, Mapping):
            lower = {name: low for name, (low, _) in bounds.items()}
            upper = {name: high for name, (_, high) in bounds.items()}
        else:
            lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError(f"{usage}, not {bounds!r}.") from None
    if not isinstance(bounds, tuple | Mapping) and np.shape(lower) == np.shape(upper) == (2,):
        raise ValueError(f"{usage}. A 2 x 2 list could also mean one pair per column.")
    return np.array(
        [
            _per_feature("bounds", lower, -np.inf, n_features, encoding),
            _per_feature("bounds", upper, np.inf, n_features, encoding),
        ]
    )


def _per_feature(
    name: str, values: Any, default: float, n_features: int, encoding: Encoding | None
) -> Floats:
    """Spread one value, or values by column position or name, over each column's features."""
    width = len(encoding.codes) if encoding else n_features
    if isinstance(values, Labelled) and not encoding:
        values = list(values.values())
    elif hasattr(values, "keys") and (encoding or isinstance(values, Mapping)):
        columns = list(encoding.kinds) if encoding else default_names(width)
        by_name = {str(key): value for key, value in values.items()}
        if unknown := by_name.keys() - set(columns):
            raise ValueError(f"{name} names {sorted(unknown)}, which are not columns of X.")
        values = [by_name.get(column) for column in columns]
    try:
        given = np.asarray(values)
        array = np.where(np.equal(given, None), default, given).astype(np.float64)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold numbers, not {values!r}.") from None
    if array.shape not in ((), (width,)):
        raise ValueError(f"{name} needs one value for each of {width} columns, not {array.shape}.")
    repeats = [len(code.features()) for code in encoding.codes] if encoding else 1
    return np.repeat(np.broadcast_to(array, width), repeats)
