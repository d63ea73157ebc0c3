"""What every estimator shares: reading input, predicting, and scikit-learn's protocol."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastreg._base.checks import check_jobs
from fastreg._base.docs import documented
from fastreg._base.exceptions import shared
from fastreg._base.parameters import Parameters, parameters
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame
from fastreg._data.names import TargetNames
from fastreg._moments.products import CrossProducts
from fastreg._moments.recoding import Layout, Shape, learn_layout
from fastreg._moments.stream import Moments
from fastreg._terms.encoding import ROUTE, Encoder, References, check_encoder
from fastreg._terms.reading import Batch, read_features, read_outcome, read_row
from fastreg._terms.statistics import ALL_ROWS, TextCheck
from fastreg.estimators import dask_collections, files
from fastreg.metrics import r2_score

_ROUTED = ("fit", "partial_fit", "score")
# Unasked-for weights are an error; unasked-for groups are meant for an outer splitter.
_METADATA = {"sample_weight": None, "groups": False}
_PLAIN = Layout()


class Training(NamedTuple):
    """Data that is ready for a solver, and where it came from."""

    data: Design | CrossProducts
    layout: Layout
    target_shape: tuple[int, ...]
    source: Any = None  # the batch in memory, or the moments of a stream

    @property
    def target_names(self) -> TargetNames:
        """The names of the columns of y, if it was a frame of several."""
        if isinstance(self.source, Moments):
            return self.source._filled().target_names
        return None if self.source is None else self.source.target_names

    def each_target(self) -> list["Training"]:
        """Return the same data with one target at a time."""
        if self.data.n_targets == 1:
            return [self]
        targets = range(self.data.n_targets)
        return [self._replace(data=self.data.for_target(k), target_shape=()) for k in targets]


class Estimator(Parameters):
    """A regressor, following scikit-learn's protocol without importing it until it asks."""

    n_features_in_: int
    _layout: Layout
    _target_shape: tuple[int, ...]
    _estimator_type = "regressor"  # what scikit-learn reads before version 1.6
    _fitted_names: tuple[str, ...] = ()
    _requests: Mapping[tuple[str, str], bool | str | None] = MappingProxyType({})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a JSON file that `fastreg.load` reads.

        The file holds no training rows, and replaces a regular file only once it is complete.

        Parameters
        ----------
        path : str or path
        """
        self._check_fitted()
        files.save(self, path)

    def _stored(self) -> dict[str, Any]:
        """Return the fitted attributes that go into a model file."""
        return {name: getattr(self, name) for name in self._fitted_names}

    def _check_loaded(self) -> None:
        """Raise if attributes read from a file contradict each other."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()

    def _not_fitted(self) -> Exception:
        message = f"This {type(self).__name__} is not fitted yet. Call fit first."
        error: Exception = shared("NotFittedError")(message)
        return error

    def _become(self, fitted: dict[str, Any]) -> Self:
        """Replace all that an earlier fit left. Nothing before this step changes the model."""
        state, earlier = self.__dict__, self._fitted_names
        state.update(fitted, _fitted_names=tuple(fitted))  # at once, for any thread that predicts
        for name in earlier:
            if name not in fitted:
                state.pop(name, None)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            estimator_type="regressor",
            target_tags=TargetTags(required=True, multi_output=True),
            regressor_tags=RegressorTags(),
            input_tags=InputTags(sparse=True, allow_nan=self._allows_nan()),
        )

    def _more_tags(self) -> dict[str, bool]:
        """Return the tags for scikit-learn before version 1.6."""
        return {"requires_y": True, "multioutput": True, "allow_nan": self._allows_nan()}

    def _allows_nan(self) -> bool:
        raise NotImplementedError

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


@parameters
class Regressor(Estimator):
    """An estimator that predicts from the features of each row alone."""

    _routes_missing: ClassVar[bool] = False

    _: KW_ONLY
    encoder: Encoder | None = None
    n_jobs: int | None = None

    @documented
    def predict(self, X: Features) -> Floats:
        """Predict the target for each row.

        Parameters
        ----------
        {X}
            A frame's columns are matched by name. A Dask collection gives a lazy Dask array.

        Returns
        -------
        ndarray of float64
            One row per row of X, shaped as y was in `fit`.
        """
        if "_layout" not in self.__dict__:
            return self._stand_in().predict(X)
        if type(X) is not np.ndarray and is_dask(X):
            return dask_collections.predict(self, X, self._target_shape)  # type: ignore[no-any-return]
        return self._predict(self._read_features(X))

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """Predict the target for one row, in microseconds.

        Parameters
        ----------
        row : dict
            Values by column name; an array's columns are ``"x0"``, ``"x1"`` and so on.

        Returns
        -------
        float, or ndarray with one value per target
        """
        self._check_fitted()
        encoding, unseen = self._layout.encoding, list[Unseen]() if self._routes_missing else None
        entries = read_row(
            row, encoding, self.n_features_in_, unseen, keep_missing=self._routes_missing
        )
        features = np.zeros((1, self._n_encoded()))
        for j, value in entries:
            features[0, j] = value
        design = Design.of(features)
        design.names, design.unseen = encoding.labels if encoding else None, tuple(unseen or ())
        prediction = self._predict(design)[0]
        return prediction if self._target_shape else float(prediction)

    @documented
    def score(self, X: Features, y: Target, sample_weight: Weights = None) -> float:
        """Return the R2 of the predictions.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        float
        """
        predictions = np.asarray(self.predict(X))
        targets, weights = read_outcome(
            X, y, sample_weight, len(predictions), self._named_targets()
        )
        return float(r2_score(targets, predictions, sample_weight=weights))

    def _predict(self, design: Design) -> Floats:
        raise NotImplementedError

    def _allows_nan(self) -> bool:
        return self._routes_missing or getattr(self.encoder, "missing", None) == "impute"

    def _stand_in(self) -> Self:
        """Return a model that predicts for this unfitted one, if attributes set by hand allow."""
        raise self._not_fitted()

    def _references(self) -> References:
        """Return which text columns get a reference level."""
        return "no"

    def _shape(self) -> Shape | None:
        """Return the polynomial that the features are expanded into, if any."""
        return None

    def _named_targets(self) -> TargetNames:
        """Return the names that the columns of y had in training, if any."""
        return getattr(self, "_target_names", None)

    def _n_encoded(self) -> int:
        """Return the number of features after encoding, and before any polynomial."""
        encoding = self._layout.encoding
        return len(encoding.labels) if encoding else self.n_features_in_

    def _read(self, X: Features, y: Target | None, sample_weight: Weights) -> Training:
        encoder = None if self.encoder is None else check_encoder(self.encoder)
        return self._prepare(Batch.read(X, y, sample_weight, encoder))

    def _prepare(self, batch: Batch, check: TextCheck | None = ALL_ROWS) -> Training:
        """Learn a layout from some rows, and return them under it."""
        encoding, shape = None, self._shape()
        if isinstance(batch.source, Frame):
            encoder = check_encoder(self.encoder)
            if self._routes_missing and encoder.missing == "error":
                encoder.missing = ROUTE
            encoding = batch.learn(encoder, self._references(), check)
        design = batch.design(encoding, check_jobs(self.n_jobs))
        if encoding is None and shape is None:
            return Training(design, _PLAIN, batch.y.shape[1:], batch)
        layout = learn_layout(design, encoding, shape)
        return Training(layout.expand(design), layout, batch.y.shape[1:], batch)

    def _read_features(self, X: Features) -> Design:
        if "n_features_in_" not in self.__dict__:
            self._check_fitted()
        encoding = self._layout.encoding
        design = read_features(X, encoding, self.n_jobs)
        if design.n_features != (len(encoding.labels) if encoding else self.n_features_in_):
            raise ValueError(
                f"X has {design.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return design

    def _describe(self, training: Training) -> dict[str, Any]:
        """Return the fitted attributes that describe the input."""
        layout, encoding = training.layout, training.layout.encoding
        if encoding is not None:
            n_columns = len(encoding.codes)
        elif layout.basis is not None:
            n_columns = len(layout.basis.centre)
        else:
            n_columns = training.data.n_features
        fitted = {
            "n_features_in_": n_columns,
            "_layout": layout,
            "_target_shape": training.target_shape,
        }
        if encoding is not None and encoding.named:
            fitted["feature_names_in_"] = np.array(list(encoding.kinds), dtype=object)
        if training.target_shape and training.target_names:
            fitted["_target_names"] = training.target_names
        return fitted

    def _by_column(self, amounts: Floats) -> Floats:
        """Return the sum over each input column's features; a polynomial term counts for each."""
        sources = self._layout.sources(self.n_features_in_)
        each = np.repeat(amounts, list(map(len, sources)))
        return np.bincount(np.concatenate(sources), each, self.n_features_in_).astype(np.float64)

    def _feature_labels(self) -> list[str]:
        """Return the name of each feature that the solver saw."""
        return self._layout.labels(self.n_features_in_)

    def _check_loaded(self) -> None:
        encoding, basis = self._layout
        n_columns = self.n_features_in_
        check_jobs(self.n_jobs)
        files.require(type(n_columns) is int and n_columns > 0, "n_features_in_")
        files.require(all(type(k) is int and k > 0 for k in self._target_shape), "target_shape")
        files.require(len(self._target_shape) <= 1, "target_shape")
        if (targets := self._named_targets()) is not None:
            files.require(all(isinstance(name, str) for name in targets), "target_names")
            files.require(
                (len(targets),) == (len(set(targets)),) == self._target_shape, "target_names"
            )
        if encoding is not None:
            files.require(len(encoding.kinds) == len(encoding.codes) == n_columns, "encoding")
            files.require(len(encoding.positions) == len(encoding.labels), "encoding")
            names = list(getattr(self, "feature_names_in_", encoding.kinds))
            files.require(names == list(encoding.kinds), "feature_names_in_")
        files.require((basis is None) == (self._shape() is None), "basis")
