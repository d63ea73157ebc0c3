"""The parameters that shape a penalty, as users give them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, NoReturn

import numpy as np

from fastreg._base.checks import check_flag, check_non_negative, suggestion
from fastreg._base.labelled import Labelled
from fastreg._base.parameters import parameters
from fastreg._base.types import Floats
from fastreg._solvers.penalty import UNIFORM, PenaltyShape
from fastreg._terms.formula.syntax import known_term
from fastreg._terms.terms import Terms
from fastreg.estimators import streams
from fastreg.estimators.linear import LinearModel


@parameters
class PenalisedModel(LinearModel):
    """Ridge, the lasso, the elastic net and their CV forms."""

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

    @property
    def predict_interval(self) -> NoReturn:
        """Not available: see `ConformalRegressor`."""
        raise AttributeError(
            "A penalised fit is biased, so classical intervals would mislead. For intervals that "
            "hold, use fastreg.ConformalRegressor(model).fit(X, y).predict_interval(new)."
        )

    fit_batches = streams.fit_batches

    def _is_bounded(self) -> bool:
        return self.bounds is not None or self.positive

    def _shape(self, terms: Terms) -> PenaltyShape:
        return read_shape(terms, self.positive, self.standardize, self.penalty_factor, self.bounds)


def read_shape(
    terms: Terms,
    positive: Any,
    standardize: Any = False,
    penalty_factor: Any = None,
    bounds: Any = None,
) -> PenaltyShape:
    """Return the penalty's shape for each feature, from the parameters of those names."""
    if positive is standardize is False and penalty_factor is bounds is None:
        return UNIFORM
    factor, limits = None, None
    if penalty_factor is not None:
        factor = check_non_negative(
            "penalty_factor", _per_feature("penalty_factor", penalty_factor, 1.0, terms)
        )
    if check_flag("positive", positive) or bounds is not None:
        lower, upper = limits = _read_bounds(bounds, terms)
        if positive:
            np.maximum(lower, 0, out=lower)
        if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            raised = ", raised to 0 by positive=True," if positive else ""
            raise ValueError(
                f"bounds leave no room for some coefficient: each lower bound{raised} "
                "must be at most its upper bound."
            )
    return PenaltyShape(factor, limits, check_flag("standardize", standardize))


def _read_bounds(bounds: Any, terms: Terms) -> Floats:
    lower: Any
    upper: Any
    usage = "bounds must be a tuple (lower, upper), or a dict from column names to such pairs"
    try:
        if isinstance(bounds, Mapping):
            lower = {name: low for name, (low, _) in bounds.items()}
            upper = {name: high for name, (_, high) in bounds.items()}
        else:
            lower, upper = (None, None) if bounds is None else bounds
    except TypeError, ValueError:
        raise ValueError(f"{usage}, not {bounds!r}.") from None
    if not isinstance(bounds, tuple | Mapping) and np.shape(lower) == np.shape(upper) == (2,):
        raise ValueError(f"{usage}. A 2 x 2 list could also mean one pair per column.")
    return np.array(
        [
            _per_feature("bounds", lower, -np.inf, terms),
            _per_feature("bounds", upper, np.inf, terms),
        ]
    )


def _per_feature(name: str, values: Any, default: float, terms: Terms) -> Floats:
    """Spread one value, or values by column position or name, over each column's features."""
    width, encoding = len(terms.names), terms.encoding
    if isinstance(values, Labelled) and not encoding:
        values = list(values.values())
    elif hasattr(values, "keys") and (encoding or isinstance(values, Mapping)):
        columns = terms.names
        by_name = {known_term(str(key), columns): value for key, value in values.items()}
        if unknown := sorted(by_name.keys() - set(columns)):
            known = "terms of the formula" if hasattr(encoding, "formula") else "columns of X"
            raise ValueError(
                f"{name} names {unknown}, which are not {known}." + suggestion(unknown[0], columns)
            )
        values = [by_name.get(column) for column in columns]
    try:
        given = np.asarray(values)
        array = np.where(np.equal(given, None), default, given).astype(np.float64)
    except TypeError, ValueError:
        raise TypeError(f"{name} must hold numbers, not {values!r}.") from None
    if array.shape not in ((), (width,)):
        raise ValueError(f"{name} needs one value for each of {width} columns, not {array.shape}.")
    return np.broadcast_to(array, width)[terms.owners]
