"""What linear models share: coefficients, and fitting from rows, moments or streams."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastreg._base.docs import documented
from fastreg._base.report import CoefTable
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.containers import is_dask
from fastreg._data.design import Design
from fastreg._data.frames import split_columns
from fastreg._data.names import label_intercept, select_columns
from fastreg._data.values import NUMBER
from fastreg._moments.measuring import measure
from fastreg._moments.recoding import Layout, Shape
from fastreg._moments.stream import Moments
from fastreg._runtime.parallel import lock_of
from fastreg._solvers.solution import Solution
from fastreg._terms.encoding import ColumnEncoding, Encoding, References
from fastreg._terms.reading import read_row
from fastreg._terms.statistics import ALL_ROWS, ROWS_SO_FAR, TextCheck
from fastreg.estimators import dask_collections, files
from fastreg.estimators.base import Regressor, Training

_NOT_STORED = ("_stream", "_sums", "_spare_sums", "_row_products", "_walks", "cv_results_")
_FEW_FEATURES = 64  # the moments of wide data this small cost less than solving it


class LinearModel(Regressor):
    """A regressor that predicts ``X @ coef_.T + intercept_``."""

    _keeps_target_axis: ClassVar[bool] = False  # of `coef_`, when y is a single column

    coef_: Floats
    intercept_: Any
    _centred: bool
    _fitted_shape: Shape

    def _has_intercept(self) -> bool:
        return bool(getattr(self, "fit_intercept", True))

    def _is_unconstrained(self) -> bool:
        """Whether the coefficients have neither a penalty nor a bound."""
        return False

    def _references(self) -> References:
        if not self._is_unconstrained():  # the fit would depend on which level was dropped
            return "no"
        return "all" if self._has_intercept() else "later"

    def _coef_is_flat(self, target_shape: tuple[int, ...]) -> bool:
        return not target_shape or (target_shape == (1,) and not self._keeps_target_axis)

    def _fitted(self, solution: Solution, training: Training) -> dict[str, Any]:
        """Return the attributes of a solution with one row per target."""
        fitted, shape = self._describe(training), training.target_shape
        coef = solution.full_coef(training.data.n_features)
        fitted["coef_"] = coef[0] if self._coef_is_flat(shape) else np.ascontiguousarray(coef)
        fitted["intercept_"] = solution.intercept.copy() if shape else solution.intercept[0]
        fitted["_centred"], fitted["_sums"] = self._has_intercept(), solution.sums
        if solution.sums is None:
            fitted["_deviations"] = solution.deviations
        return fitted

    def _join_targets(self, fits: list[dict[str, Any]], training: Training) -> dict[str, Any]:
        """Return the attributes of separate fits to each target, with a first axis for those."""
        if len(fits) == 1:
            return fits[0]
        shared = self._describe(training)
        joined = fits[0] | shared | {"_sums": None, "_deviations": deviations_in(fits[0])}
        for name in fits[0].keys() - shared.keys():
            if not name.startswith("_"):
                values = [fit[name] for fit in fits]
                alike = len({np.shape(value) for value in values}) == 1
                joined[name] = np.array(values) if alike else values
        return joined

    def _fitted_terms(self) -> tuple[Floats, Any]:
        """Return the coefficients and intercept of the features that the solver saw."""
        return self.coef_, self.intercept_

    def _predict(self, design: Design) -> Floats:
        return design.predict(self.coef_, self.intercept_, self._target_shape)

    def _stand_in(self) -> Self:
        if not (hasattr(self, "coef_") and hasattr(self, "intercept_")) or self._shape():
            return super()._stand_in()
        coef = np.ascontiguousarray(self.coef_, dtype=np.float64)
        shape, width = coef.shape[:-1], coef.shape[-1]
        intercept = np.array(self.intercept_, dtype=np.float64).ravel()
        codes = tuple(
            ColumnEncoding(name, NUMBER) for name in getattr(self, "feature_names_in_", ())
        )
        if len(shape) > 1 or len(intercept) not in (1, *shape) or len(codes) not in (0, width):
            raise ValueError(
                "coef_ must have shape (n_features,) or (n_targets, n_features), intercept_ one "
                "value or one per target, and any feature_names_in_ one name per feature."
            )
        check_finite(coef, "coef_")
        check_finite(intercept, "intercept_")
        fitted = {
            "coef_": coef,
            "intercept_": np.resize(intercept, shape) if shape else float(intercept[0]),
            "n_features_in_": width,
            "_target_shape": shape,
            "_layout": Layout(Encoding(codes, named=True, tolerant=False) if codes else None),
        }
        return copy.copy(self)._become(fitted)

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """See `Regressor`."""
        if "_layout" in self.__dict__ and not self._target_shape and self._layout.basis is None:
            total, coef = float(self.intercept_), self.coef_.item
            for j, value in read_row(row, self._layout.encoding, self.n_features_in_):
                total += coef(j) * value
            if math.isfinite(total):
                return total
        return super().predict_one(row)

    predict_one.__doc__ = Regressor.predict_one.__doc__

    def coef_table(self) -> CoefTable:
        """Return the intercept and coefficients by name, in the data's units.

        A reference level is listed too, with coefficient zero.

        Returns
        -------
        CoefTable
        """
        self._check_fitted()
        encoding, basis = self._layout
        terms, coef = self._feature_labels(), np.atleast_2d(self.coef_).T
        rows: list[int | None] = [None] * len(terms)
        if encoding is not None and basis is None:
            entries = encoding.entries
            at = [encoding.positions.get(key, -1) for key, _, _ in entries]
            coef = np.vstack([coef, np.zeros(coef.shape[1])])[at]
            terms, rows = [label for _, label, _ in entries], [count for _, _, count in entries]
        if self._centred:
            terms, rows = label_intercept(terms), [None, *rows]
            coef = np.vstack([self.intercept_, coef])
        if coef.shape[1] == 1:
            coef = coef[:, 0]
        return CoefTable(terms, coef, rows if any(rows) else None)

    @property
    def feature_importances_(self) -> Floats:
        """For each input column, the standard deviation of its part in the training predictions."""
        deviations = deviations_in(vars(self))
        if deviations is None:
            raise AttributeError("feature_importances_ needs a fit by this version of fastreg.")
        encoding, basis = self._layout
        coef = np.atleast_2d(self._fitted_terms()[0])
        # A text column's levels exclude each other, so their variances do not simply add.
        variances = ((coef * deviations) ** 2).sum(axis=0)
        for levels, shares in encoding.shares.values() if encoding and not basis else ():
            effects = np.column_stack([coef[:, levels], np.zeros(len(coef))])
            shares = np.append(shares, max(1 - shares.sum(), 0))  # that of any reference level
            spread = ((effects - (effects @ shares)[:, None]) ** 2 @ shares).sum()
            variances[levels] = spread / max(levels.stop - levels.start, 1)
        return np.sqrt(self._by_column(variances))

    def _stored(self) -> dict[str, Any]:
        stored = super()._stored() | {"_deviations": deviations_in(vars(self))}
        return {name: value for name, value in stored.items() if name not in _NOT_STORED}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        self._check_coefficients(self.coef_, self.intercept_, "coef_")
        files.require(isinstance(self._centred, bool), "centred")
        if (deviations := vars(self).get("_deviations")) is not None:
            files.require_floats(deviations, self.coef_.shape[-1:], "deviations")

    def _check_coefficients(self, coef: Any, intercept: Any, name: str) -> None:
        basis, shape = self._layout.basis, self._target_shape
        width = basis.powers.counts()[-1] if basis else self._n_encoded()
        files.require_floats(coef, (width,) if self._coef_is_flat(shape) else (*shape, width), name)
        files.require_floats(np.asarray(intercept), shape, "intercept_")


def deviations_in(fitted: dict[str, Any]) -> Floats | None:
    """Return the features' standard deviations, which released model files lack."""
    sums = fitted.get("_sums")
    return fitted.get("_deviations") if sums is None else sums.deviations


class MomentModel(LinearModel):
    """A linear model that the moments of its rows determine."""

    _stream: Moments | None = None  # unless it was fitted to rows in memory

    def _solve(self, training: Training) -> dict[str, Any]:
        """Return the fitted attributes."""
        raise NotImplementedError

    @documented
    def fit(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> Self:
        """Fit the model. If the data is refused, the model stays as it was.

        Parameters
        ----------
        {X}
            Or a Dask array or frame; or `Moments`, without y.
        {y}

        Returns
        -------
        self
        """
        if type(X) is not np.ndarray and (stream := self._as_stream(X, y, sample_weight)):
            return self._fit_stream(stream)
        return self._fit_rows(self._read(X, y, sample_weight))

    def _fit_rows(self, training: Training) -> Self:
        return self._become(self._solve(training))

    def fit_batches(
        self,
        batches: Iterable[Any],
        target: str | list[str] | None = None,
        sample_weight: str | None = None,
    ) -> Self:
        """Fit to a stream in one pass, in memory that does not grow with its length.

        Parameters
        ----------
        batches : iterable
            Of ``(X, y)`` or ``(X, y, sample_weight)`` tuples, or of frames.
        target : str or list of str, optional
            For frames, the column or columns to predict.
        sample_weight : str, optional
            For frames, the column of weights.

        Returns
        -------
        self
        """
        stream = self._new_stream(self.n_jobs)
        for k, batch in enumerate(batches):
            try:
                stream.update(*_unpack(batch, target, sample_weight))
            except (ValueError, TypeError) as error:
                kind = ValueError if isinstance(error, ValueError) else TypeError
                raise kind(f"In batch {k} (counting from 0): {error}") from None
        return self._fit_stream(stream)

    def _new_stream(self, n_jobs: int | None) -> Any:
        moments = Moments(self.encoder, n_jobs)
        moments._shape = self._shape()
        return moments

    def _as_stream(self, X: Features, y: Target | None, sample_weight: Weights) -> Any:
        if is_dask(X):
            return dask_collections.summarise(self._new_stream(1), X, y, sample_weight)
        if not isinstance(X, Moments):
            return None
        if y is not None or sample_weight is not None:
            raise TypeError("Moments already hold y and the weights; call fit(moments).")
        if self._shape() is not None or not isinstance(self._new_stream(1), Moments):
            raise TypeError(f"Moments are not enough for {type(self).__name__}. Use fit_batches.")
        return copy.copy(X)

    def _stream_training(self, moments: Moments, check: TextCheck | None) -> Training:
        layout = moments._resolve(self.encoder, self._references(), check)
        sums = moments._under(layout)
        return Training(sums, layout, moments._filled().target_shape, moments)

    def _fit_stream(self, stream: Any, check: TextCheck = ALL_ROWS) -> Self:
        fitted = self._solve(self._stream_training(stream, check))
        return self._become(fitted | {"_stream": stream})


class IncrementalModel(MomentModel):
    """A model that can take more rows after a fit."""

    @documented
    def partial_fit(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
        """Add rows, and become the exact fit to all the rows so far.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        self
        """
        with lock_of(self):
            stream = self._stream_so_far().update(X, y, sample_weight)
            if not stream.n_rows:
                return self
            encoding = stream._encoding(self.encoder, self._references(), None)
            if encoding is not None and not encoding.labels:  # only reference levels so far
                return self._become({"_stream": stream})
            return self._fit_stream(stream, ROWS_SO_FAR)

    def _fit_rows(self, training: Training) -> Self:
        fitted, design = self._solve(training), training.data
        if fitted["_sums"] is None and design.n_features <= _FEW_FEATURES:
            assert isinstance(design, Design)
            fitted["_spare_sums"] = measure(design, precise=True)  # for more rows, not inference
        return self._become(fitted)

    def _stream_so_far(self) -> Moments:
        """Return new moments that hold the rows of the last fit."""
        stream: Moments = self._new_stream(self.n_jobs)
        if self._stream is not None:
            stream._state = self._stream._state
            stream.encoder = self.encoder or self._stream.encoder
        elif self.__sklearn_is_fitted__():
            sums = getattr(self, "_sums", None) or getattr(self, "_spare_sums", None)
            if sums is None:
                raise ValueError(
                    "This model keeps no moments, so rows cannot be added: it was loaded from a "
                    f"file, or fit had over {_FEW_FEATURES} features and solved without them, as "
                    "for wide or large sparse data. Start a new model with partial_fit."
                )
            stream._resume(sums, self._layout, self._target_shape, self._named_targets())
        if hasattr(self, "_fitted_shape") and self._fitted_shape != self._shape():
            raise ValueError("The polynomial's terms changed since the last fit. Call fit instead.")
        return stream


def _unpack(batch: Any, target: str | list[str] | None, weight: str | None) -> tuple[Any, ...]:
    if target is None:
        if weight is not None or not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise TypeError("Give (X, y) pairs, or frames and target='the column to predict'.")
        return tuple(batch)
    targets = [target] if isinstance(target, str) else list(target)
    X, columns = split_columns(batch, targets + ([weight] if weight else []))
    y = columns[0] if isinstance(target, str) else select_columns(batch, targets)
    return X, y, columns[-1] if weight else None
