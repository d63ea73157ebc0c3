"""A whole prediction: the sum of its parts, any link, and the choice of a target."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sqlglot import exp

from fastreg._base.checks import check_flag
from fastreg._base.types import Floats
from fastreg._data.values import TEXT
from fastreg._files.sql import arithmetic
from fastreg._files.sql.arithmetic import binary, exponential, shifted, total, whole_power
from fastreg._files.sql.dialects import Dialect, Sql, find_dialect
from fastreg._files.sql.terms import Parts
from fastreg._predictors.predictor import LinearPredictor
from fastreg._terms.reading import array_encoding
from fastreg._terms.terms import Terms

_INVERSES: dict[str, Callable[[Dialect, Sql], Sql]] = {
    "log": exponential,
    "log1p": lambda dialect, x: shifted(dialect, exponential(dialect, x), 1),
    "sqrt": lambda dialect, x: whole_power(arithmetic.at_least(dialect, x, 0), 2),
}


def linear_predictor(terms: Terms, coef: Floats, intercept: float, dialect: str) -> Sql:
    """Return ``features @ coef + intercept`` as an expression over the input columns.

    Parameters
    ----------
    terms : Terms
    coef : ndarray of shape (terms.n_features,)
        As a predictor holds them: with any absorbed effects, and for a polynomial's centred basis.
    intercept : float
    dialect : str

    Returns
    -------
    expression
        It is NULL for a row that the terms refuse, and names only the columns that it needs.
    """
    found = find_dialect(dialect)
    parts = Parts(terms.encoding or array_encoding(terms.n_columns), found)
    coef = np.ascontiguousarray(coef, np.float64)
    if terms.basis is None:
        each = enumerate(parts.encoding.slices.values())
        summands = [parts.part(k, coef[own]) for k, own in each if coef[own].any()]
    else:
        summands = list(_polynomial(terms, parts, coef))
    return total(found, [found.constant(intercept), *summands])


def _polynomial(terms: Terms, parts: Parts, coef: Floats) -> Iterator[Sql]:
    """Yield the products of centred features, gathered by all their factors but the last."""
    assert terms.basis is not None
    (powers, centre, scale), dialect = terms.basis, parts.dialect
    owners, slices = terms.owners.tolist(), list(parts.encoding.slices.values())

    def centred(weights: dict[int, float]) -> Sql:
        """Return a weighted sum of the centred features of one column or term."""
        own = slices[k := owners[min(weights)]]
        scaled = np.array([weights.get(j, 0) for j in range(own.start, own.stop)]) * scale[own]
        if len(weights) > 1:
            return shifted(dialect, parts.part(k, scaled), scaled @ centre[own])
        (j,) = weights
        feature = shifted(dialect, parts.part(k, (scaled != 0).astype(np.float64)), centre[j])
        return binary(exp.Mul, dialect.constant(scaled[j - own.start]), feature)

    # The indicators of one factor share a lookup. Numbers are centred one by one, and so exactly.
    gathered = defaultdict[Any, dict[int, dict[int, float]]](lambda: defaultdict(dict))
    for (*leading, j), weight in zip(powers.terms(), coef.tolist(), strict=True):
        if weight:
            is_factor = parts.encoding.codes[owners[j]].kind == TEXT
            gathered[tuple(leading)][slices[owners[j]].start if is_factor else j][j] = weight
    for first, sums in gathered.items():
        factors = (whole_power(centred({j: 1}), k) for j, k in Counter(first).items())
        yield arithmetic.product([*factors, total(dialect, map(centred, sums.values()))])


def prediction(
    predictor: LinearPredictor,
    dialect: str,
    target: str | float | None = None,
    original_scale: bool = False,
) -> Sql:
    """Return the expression for one column of a predictor's predictions."""
    found, k = find_dialect(dialect), target_position(predictor, target)
    coef = np.atleast_2d(predictor.coef)
    intercepts = np.broadcast_to(predictor.intercept, len(coef))

    def linear(j: int) -> Sql:
        return linear_predictor(predictor.terms, coef[j], intercepts[j], dialect)

    if len(predictor.quantiles) > 1:
        rank = int(np.argsort(np.argsort(predictor.quantiles))[k])
        ranked = arithmetic.order_statistic(found, list(map(linear, range(len(coef)))), rank)
        # A sort would pass over a quantile that is NULL, and this is NULL if any of them is.
        every = linear_predictor(predictor.terms, np.abs(coef).max(axis=0), 0, dialect)
        value = arithmetic.case((arithmetic.is_null(every), exp.Null()), default=ranked)
    else:
        value = linear(k)
    if predictor.link == "log":
        value = exponential(found, value)
    if predictor.exposure:
        exposure = found.call(found.number, x=found.column(predictor.exposure))
        value = binary(exp.Mul, value, arithmetic.non_negative(found, exposure))
    if check_flag("original_scale", original_scale) and (name := predictor.response_function()):
        value = _INVERSES[name](found, value)
    return arithmetic.bracketed(value)


def target_position(predictor: LinearPredictor, target: Any) -> int:
    """Return which column of the predictions a name, a quantile or a position means."""
    n = len(np.atleast_2d(predictor.coef))
    labels: list[Any] = list(predictor.quantiles or predictor.targets.names or ())
    if target is None and n == 1:
        return 0
    if isinstance(target, Integral) and not isinstance(target, bool) and 0 <= int(target) < n:
        return int(target)
    if isinstance(target, str | float) and target in labels:
        return labels.index(target)
    choices = f"one of {labels}, or " * bool(labels) + f"a position from 0 to {n - 1}"
    raise ValueError(
        f"The model predicts {n} value(s) for each row, so target must be {choices}, "
        f"not {target!r}."
    )
