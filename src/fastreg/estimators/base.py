"""What every estimator shares: its fitted state, predicting, and scikit-learn's protocol."""

import inspect
import os
from collections.abc import Mapping
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_flag
from fastreg._base.docs import documented
from fastreg._base.exceptions import shared
from fastreg._base.parameters import Parameters
from fastreg._base.types import Array, Features, Floats, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._files.document import write_document
from fastreg._files.schema import write_model
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe
from fastreg._predictors.fit import Fit, LinearFit
from fastreg._predictors.predictor import Predictor
from fastreg._terms.reading import lacks_outcome, read_known_outcome
from fastreg.estimators import dask_collections
from fastreg.metrics import r2_score

_ROUTED = ("fit", "partial_fit", "score")
# Unasked-for weights are an error; unasked-for groups are meant for an outer splitter.
_METADATA = {"sample_weight": None, "groups": False, "exposure": None}


class Estimator(Parameters):
    """A regressor, following scikit-learn's protocol without importing it until it asks."""

    n_features_in_: int
    _fit: Fit | None = None
    _requests: Mapping[tuple[str, str], bool | str | None] = MappingProxyType({})

    def __fastreg_fit__(self) -> Fit:
        """Return the fitted state, to this package's other layers too."""
        if self._fit is None:
            raise shared("NotFittedError")(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            )
        return self._fit

    def __fastreg_adopt__(self, fit: Fit) -> Self:
        """Replace all that an earlier fit left. Nothing before this step changes the model."""
        terms, results, earlier = fit.predictor.terms, fit.results, self._fit
        if "n_features_in_" not in results:
            results["n_features_in_"] = terms.n_columns
            if terms.encoding is not None and terms.encoding.named:
                results["feature_names_in_"] = np.array(terms.columns, dtype=object)
        state = self.__dict__
        state.update(results, _fit=fit)  # at once, for any thread that predicts
        if earlier is not None:
            for name in earlier.results.keys() - results.keys():
                state.pop(name, None)
        return self

    _adopt = __fastreg_adopt__

    def _predictor(self) -> Predictor:
        return self.__fastreg_fit__().predictor

    def __fastreg_predictor__(self) -> Predictor:
        return self._predictor()

    @documented
    def predict(self, X: Features, *, original_scale: bool = False) -> Floats:
        """Predict the target for each row.

        Parameters
        ----------
        {X}
            A frame's columns are matched by name. A Dask collection gives a lazy Dask array.
        {original_scale}

        Returns
        -------
        ndarray of float64
            One row per row of X, shaped as y was in `fit`.
        """
        predictor, n_jobs = self._predictor(), getattr(self, "n_jobs", None)
        if type(X) is not np.ndarray and is_dask(X):
            return dask_collections.predict(predictor, X, n_jobs, original_scale)  # type: ignore[no-any-return]
        return predictor.predict(X, n_jobs, type(self).__name__, original_scale)

    @documented
    def predict_one(self, row: Mapping[str, Any], *, original_scale: bool = False) -> Any:
        """Predict the target for one row, in microseconds.

        Parameters
        ----------
        row : dict
            Values by column name; an array's columns are ``"x0"``, ``"x1"`` and so on.
        {original_scale}

        Returns
        -------
        float, or ndarray with one value per target
        """
        predictor = self._predictor()
        prediction = predictor.predict_one(row)
        return predictor.on_original_scale(prediction) if original_scale else prediction

    @documented
    def score(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> float:
        """Return the R2 of the predictions.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        float
        """
        return self._score(np.asarray(self.predict(X)), X, y, sample_weight)

    def _scores_r2(self) -> bool:
        return True

    def _metric(self, targets: Array, predictions: Floats, weights: Floats | None) -> float:
        return float(r2_score(targets, predictions, sample_weight=weights))

    def _score(
        self, predictions: Floats, X: Features, y: Target | None, sample_weight: Weights
    ) -> float:
        predictor, incomplete = self._predictor(), None
        if (encoding := predictor.terms.encoding) and encoding.drops_incomplete:
            incomplete, predictions = (
                lacks_outcome(predictions, None),
                np.nan_to_num(predictions, nan=1),
            )
        if y is None and is_dask(X) and (response := predictor.terms.response):
            X = X[response.columns()].compute()
        targets, weights = read_known_outcome(
            encoding, X, y, sample_weight, len(predictions), predictor.targets.names, incomplete
        )
        return self._metric(targets, predictions, weights)

    def save(self, path: str | os.PathLike[str], *, resumable: bool = False) -> None:
        """Write the fitted model to a JSON file that `fastreg.load` reads.

        The file holds no training rows, and replaces a regular file only once it is complete.

        Parameters
        ----------
        path : str or path
        resumable : bool, default=False
            Also keep the cross-products, so that `partial_fit` goes on after `load`. Least squares
            keeps them anyway.
        """
        fit = self.__fastreg_fit__()
        if check_flag("resumable", resumable):
            if not (hasattr(self, "partial_fit") and isinstance(fit, LinearFit)):
                raise ValueError(f"{type(self).__name__} has no partial_fit to resume.")
            if fit.retained is not None:  # which fails now if it would fail then
                Stream.resume(
                    Recipe(None, 1),
                    fit.retained.products(),
                    fit.predictor.terms,
                    fit.predictor.targets,
                )
            elif not hasattr(self, "learning_rate"):
                raise ValueError(
                    "This model was loaded without the cross-products for partial_fit."
                )
        write_document(write_model(self, resumable=resumable), path)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            estimator_type="regressor",
            target_tags=TargetTags(required=True, multi_output=True),
            regressor_tags=RegressorTags(),
            input_tags=InputTags(sparse=True, allow_nan=self._allows_nan()),
        )

    def _allows_nan(self) -> bool:
        return getattr(getattr(self, "encoder", None), "missing", None) in ("impute", "drop")

    def _repr_html_(self) -> str | None:
        """Draw scikit-learn's diagram in a notebook, which without it shows the plain text."""
        if not find_spec("sklearn"):
            return None
        from sklearn import get_config, utils

        return utils.estimator_html_repr(self) if get_config()["display"] == "diagram" else None

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self._requests:
            twin._requests = self._requests
        return twin

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's routers which methods want `sample_weight` or `groups`.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED:
            for name in self._metadata(method):
                alias = self._requests.get((method, name), self._default_request(name))
                getattr(request, method).add_request(param=name, alias=alias)
        return request

    def _default_request(self, name: str) -> bool | str | None:
        return _METADATA[name]

    def _metadata(self, method: str) -> list[str]:
        if not hasattr(self, method):
            return []
        accepted = inspect.signature(getattr(self, method)).parameters
        return [name for name in _METADATA if name in accepted]

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        if unknown := aliases.keys() - self._metadata(method):
            raise TypeError(f"{type(self).__name__}.{method} does not take {sorted(unknown)}.")
        asked = {(method, name): alias for name, alias in aliases.items()}
        self._requests = {**self._requests, **asked}
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say whether, or under what name, routers pass each piece of metadata to `fit`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """As `set_fit_request`, for `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """As `set_fit_request`, for `score`."""
        return self._request("score", aliases)
