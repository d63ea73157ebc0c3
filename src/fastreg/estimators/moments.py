"""The public, mergeable summary of rows, from which linear models can be fitted exactly."""

import copy
import os
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_number
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._data.names import target_order
from fastreg._files.document import read_document, write_document
from fastreg._files.products import read_matrix, write_products
from fastreg._files.streams import read_stream, write_stream
from fastreg._files.values import read_value, write_value
from fastreg._moments.measuring import measure
from fastreg._moments.products import CrossProducts, merge
from fastreg._moments.scaling import scaled_products, scaled_stream
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe
from fastreg._runtime.parallel import lock_of
from fastreg._terms.encoder import Encoder

_MOST_COVARIED = 1000  # targets whose products with each other are kept; no fit needs those


class Moments:
    """The weight, means and cross-products of the rows seen so far.

    Their size depends on the columns alone. Those of separate rows add up with ``+``, in any
    order, and ``model.fit(moments)`` gives the fit to all the rows. ``0.9 * moments`` multiplies
    the weight of every row so far, which lets old rows fade.

    Parameters
    ----------
    encoder : Encoder, optional
        Needed only to accept missing values. A model with no encoder of its own uses it.
    n_jobs : int, optional
        Threads; by default, all the cores that the process may use.

    Examples
    --------
    >>> import fastreg
    >>> first = fastreg.Moments().update([[1], [2]], [150, 200])
    >>> second = fastreg.Moments().update([[3], [5]], [250, 350])
    >>> fastreg.LinearRegression().fit(first + second).coef_
    array([50.])
    """

    __array_ufunc__ = None  # so that a NumPy number times these is left to them

    def __init__(self, encoder: Encoder | None = None, n_jobs: int | None = None) -> None:
        self.stream = Stream(Recipe(encoder, n_jobs))
        self._between: CrossProducts | None = None  # of several targets, taken as features

    @property
    def encoder(self) -> Encoder:
        """What is done with missing values."""
        return self.stream.encoder

    def update(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
        """Add rows. If they are refused, nothing changes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, n_features)
        y : array-like of shape (n,) or (n, n_targets)
        sample_weight : array-like of shape (n,), optional

        Returns
        -------
        self
        """
        batch, new = self.stream.read(X, y, sample_weight), copy.copy(self)
        new.stream, new._between = self.stream.of(batch), None
        if new.n_rows and 1 < new.stream.filled.products.n_targets <= _MOST_COVARIED:
            new._between = measure(replace(Design.of(batch.y), weights=batch.weights), precise=True)
        with lock_of(self):
            vars(self).update(vars(self.merge(new)))
        return self

    def merge(self, other: Moments) -> Moments:
        """Return the moments of the rows of both. Neither changes.

        Parameters
        ----------
        other : Moments

        Returns
        -------
        Moments
        """
        if not isinstance(other, Moments):
            raise TypeError(f"Moments merge only with Moments, not {type(other).__name__}.")
        merged = copy.copy(self if self.n_rows else other)
        merged.stream = self.stream + other.stream
        if self._between and other._between:
            order = target_order(
                other.stream.filled.targets.names, self.stream.filled.targets.names
            )
            theirs = other._between if order is None else other._between.select(np.array(order))
            merged._between = merge([self._between, theirs])
        return merged

    def __add__(self, other: Moments) -> Moments:
        return self.merge(other) if isinstance(other, Moments) else NotImplemented

    def __radd__(self, other: int) -> Moments:  # so that `sum` works
        return copy.copy(self) if other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Moments:
        if not isinstance(factor, Real):
            return NotImplemented
        factor, scaled = float(check_number("The factor of the weights", factor)), copy.copy(self)
        scaled.stream = scaled_stream(self.stream, factor)
        scaled._between = (
            scaled_products(self._between, factor) if self._between and factor else None
        )
        return scaled

    __rmul__ = __mul__

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them to a JSON file, which replaces a regular file only once it is complete.

        Parameters
        ----------
        path : str or path
        """
        with lock_of(self):
            stream, between = self.stream, self._between
        parameters = {
            "encoder": write_value(stream.encoder),
            "n_jobs": write_value(stream.recipe.n_jobs),
        }
        entry = {"type": "Moments", "parameters": parameters} | write_stream(stream)
        write_document(entry | {"target_products": between and write_products(between)}, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Moments:
        """Read what `save` wrote, as `fastreg.load` does too.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Moments
        """
        return read_document(path, read_moments)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        width = self.stream.filled.products.n_features if self.n_rows else 0
        return f"<Moments of {self.n_rows:,} rows and {width:,} features>"

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        return self.stream.n_rows

    @property
    def weight(self) -> float:
        """The total weight."""
        return self.stream.filled.products.weight if self.n_rows else 0.0

    @property
    def means(self) -> Floats:
        """The weighted mean of each feature and then each target."""
        return self.stream.filled.products.marginals.means.copy()

    @property
    def covariance(self) -> Floats:
        """The covariance of the features and up to 1,000 targets, over the total weight."""
        products = self.stream.filled.products.dense()
        scatter, p = products.scatter[0], products.n_features
        if products.n_targets > _MOST_COVARIED:
            raise ValueError(f"covariance is kept for at most {_MOST_COVARIED:,} targets.")
        if self._between is not None:
            scatter = np.hstack(
                [scatter[:, :p], np.vstack([scatter[p:, :p].T, self._between.scatter[0]])]
            )
        return scatter / self.weight  # type: ignore[no-any-return]


def read_moments(entry: dict[str, Any]) -> Moments:
    """Return the moments that a file's entry holds."""
    if entry["type"] != "Moments":
        raise TypeError(f"it holds a {entry['type']}, and not Moments")
    moments = Moments(**{key: read_value(value) for key, value in entry["parameters"].items()})
    moments.stream = read_stream(entry, moments.stream)
    if moments.n_rows and 1 < (k := moments.stream.filled.products.n_targets) <= _MOST_COVARIED:
        moments._between = read_matrix(entry["target_products"], k, 0)
    return moments
