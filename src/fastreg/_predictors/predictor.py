"""Predicting from terms and fitted parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from fastreg._base.checks import check_number
from fastreg._base.types import Features, Floats
from fastreg._data.design import Design, Unseen
from fastreg._data.values import is_missing
from fastreg._moments.problem import Problem, Products
from fastreg._terms.conforming import value_in
from fastreg._terms.pruning import prune
from fastreg._terms.reading import read_exposures, read_row
from fastreg._terms.terms import Targets, Terms
from fastreg._trees.forest import Forest

GIVEN = ""  # in place of a column's name, for an exposure that came as an array
LARGEST_LOG = 709.78

_INVERSES: dict[str, Callable[[Any], Any]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "sqrt": lambda root: np.maximum(root, 0) ** 2,
}


@dataclass(slots=True, eq=False)
class Predictor:
    """Terms, and a function of their features."""

    routes_missing: ClassVar[bool] = False  # whether NaN and unseen levels reach that function

    terms: Terms
    targets: Targets

    def on_design(self, design: Design) -> Floats:
        """Return the predictions for encoded rows."""
        raise NotImplementedError

    def predict(
        self,
        X: Features,
        n_jobs: int | None = None,
        owner: str = "the model",
        original_scale: bool = False,
    ) -> Floats:
        """Return the predictions for rows as users give them."""
        design = self.terms.read(X, n_jobs, owner)
        predictions = self.on_design(design)
        if design.incomplete is not None:
            predictions[design.incomplete] = np.nan
        return self.on_original_scale(predictions) if original_scale else predictions

    def response_function(self) -> str | None:
        """Return any function on the left side of a formula, which must have an inverse."""
        if (response := self.terms.response) is None or response.column is not None:
            return None
        if response.operation not in _INVERSES:
            raise ValueError(
                f"original_scale undoes only {', '.join(_INVERSES)}, not {response.text()}."
            )
        return response.operation

    def on_original_scale(self, values: Any) -> Any:
        """Undo the function on the left side of a formula, if there is one."""
        if (function := self.response_function()) is None:
            return values
        with np.errstate(over="ignore"):
            undone = _INVERSES[function](values)
        return undone if np.ndim(undone) else float(undone)

    def _is_dropped(self, row: Mapping[str, Any]) -> bool:
        encoding = self.terms.encoding
        if encoding is None or not (encoding.drops_incomplete and hasattr(row, "keys")):
            return False
        return any(is_missing(value_in(row, name)) for name in encoding.kinds)

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """Return the prediction for one row, given by name."""
        if self._is_dropped(row):
            return np.full(self.targets.shape, np.nan) if self.targets.shape else math.nan
        n_columns, encoding, _ = self.terms
        unseen = list[Unseen]() if self.routes_missing else None
        features = np.zeros((1, self.terms.n_encoded))
        for j, value in read_row(
            row, encoding, n_columns, unseen, keep_missing=self.routes_missing
        ):
            features[0, j] = value
        design = Design.of(features)
        design.names, design.unseen = encoding.label if encoding else None, tuple(unseen or ())
        prediction = self.on_design(design)[0]
        return prediction if self.targets.shape else float(prediction)


@dataclass(slots=True, eq=False)
class LinearPredictor(Predictor):
    """``features @ coef.T + intercept``, through a link. For one target, `coef` may be a vector."""

    coef: Floats
    intercept: Any
    link: str = "identity"  # or "log"
    exposure: str | None = None  # the column that multiplies the mean, or `GIVEN`
    quantiles: tuple[float, ...] = ()  # if there are several, predictions are put in their order
    _pruned: tuple[bytes, LinearPredictor] | None = field(default=None, init=False, repr=False)

    def linear(self, design: Design) -> Floats:
        """Return the linear predictor of encoded rows."""
        design = design if self.terms.basis is None else self.terms.basis.expand(design)
        return design.predict(self.coef, self.intercept, self.targets.shape)

    def on_design(self, design: Design) -> Floats:
        """See `Predictor`. It is for an exposure of one."""
        values = self.linear(design)
        if self.link == "log":
            if values.size and values.max() > LARGEST_LOG:
                raise ValueError("The predictions overflow float64. Check X for huge values.")
            return np.exp(values, out=values)
        if self.quantiles:  # rearrangement (Chernozhukov, Fernandez-Val and Galichon 2010)
            values.sort(axis=1)
            return values[:, np.argsort(np.argsort(self.quantiles))]
        return values

    def predict(
        self,
        X: Features,
        n_jobs: int | None = None,
        owner: str = "the model",
        original_scale: bool = False,
    ) -> Floats:
        """See `Predictor`."""
        if not self.exposure:
            return Predictor.predict(self, X, n_jobs, owner, original_scale)
        return self.predict_exposed(X, self.exposure, n_jobs, owner, original_scale)

    def predict_exposed(
        self, X: Features, exposure: Any, n_jobs: int | None, owner: str, original_scale: bool
    ) -> Floats:
        """Return the means at some exposures, which are values or the name of a column."""
        means = Predictor.predict(self, X, n_jobs, owner)
        np.multiply(means.T, read_exposures(X, len(means), exposure), out=means.T)
        return self.on_original_scale(means) if original_scale else means

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """See `Predictor`. A column whose coefficients are all zero cannot make it fail."""
        try:
            return self._predict_row(row)
        except ValueError, TypeError:
            if (pruned := self._without_unused_columns()).terms.n_columns == self.terms.n_columns:
                raise
        return pruned._predict_row(row)

    def _without_unused_columns(self) -> LinearPredictor:
        stamp = self.coef.tobytes()  # as `coef_` can be changed in place
        if self._pruned is None or self._pruned[0] != stamp:
            terms, kept = prune(self.terms, np.asarray(np.atleast_2d(self.coef).any(axis=0)))
            self._pruned = stamp, replace(self, terms=terms, coef=self.coef.take(kept, axis=-1))
        return self._pruned[1]

    def _predict_row(self, row: Mapping[str, Any]) -> Any:
        (n_columns, encoding, basis), prediction = self.terms, None
        if basis is None and not (self.targets.shape or self._is_dropped(row)):
            total, coef = float(self.intercept), self.coef.item
            for j, value in read_row(row, encoding, n_columns):
                total += coef(j) * value
            if self.link == "identity":
                prediction = total if math.isfinite(total) else None
            elif -math.inf < total < LARGEST_LOG:
                prediction = math.exp(total)
        if prediction is None:
            prediction = Predictor.predict_one(self, row)
        if not self.exposure:
            return prediction
        return prediction * check_number(
            f"The exposure {self.exposure!r}", value_in(row, self.exposure)
        )

    def mean_squared_errors(self, products: Products) -> Floats:
        """Return each target's error on rows with those cross-products."""
        coef, intercept = np.atleast_2d(self.coef), np.ravel(self.intercept)
        return Problem(products, True).mean_squared_errors(coef, intercept)


@dataclass(slots=True, eq=False)
class ForestPredictor(Predictor):
    """The mean of some trees, with a forest for each target."""

    routes_missing: ClassVar[bool] = True

    forests: list[Forest]

    def on_design(self, design: Design) -> Floats:
        """See `Predictor`."""
        predictions = [forest.predict(design) for forest in self.forests]
        return np.column_stack(predictions) if self.targets.shape else predictions[0]
