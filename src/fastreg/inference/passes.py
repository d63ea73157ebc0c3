"""Reading the training rows again, block by block, for the sums that a covariance needs."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._data.groups import labels_for, read_groups, sort_order
from fastreg._data.indicators import as_codes, find_indicators
from fastreg._data.values import TEXT
from fastreg._predictors.predictor import LinearPredictor, Predictor
from fastreg._runtime.backend import kernels
from fastreg._terms.encoder import marking_unseen
from fastreg._terms.reading import read_known_outcome
from fastreg.inference import sandwich
from fastreg.inference.cluster_sums import Clusters, ClusterSums, cluster_sums
from fastreg.inference.meat import Meat
from fastreg.inference.sandwich import Lagged
from fastreg.inference.whitening import Whitening


def read_rows(
    predictor: Predictor, X: Features, y: Target | None, sample_weight: Weights, n_jobs: int | None
) -> Design:
    """Return encoded rows with their y. Those of weight zero may have levels that no other has."""
    with marking_unseen():
        design = predictor.terms.read(X, n_jobs)
    design.y, design.weights = read_known_outcome(
        predictor.terms.encoding,
        X,
        y,
        sample_weight,
        design.n_rows,
        predictor.targets.names,
        design.incomplete,
        may_be_empty=True,
    )
    if design.counts_unseen:  # which this refuses, unless the encoder allows them
        return replace(predictor.terms.read(X, n_jobs), y=design.y, weights=design.weights)
    design.unseen = ()
    return design


@dataclass(frozen=True, eq=False)
class Checksum:
    """Sums over some rows, which must add up to the fit's; and what a covariance wants of them."""

    sums: Floats  # the rows of positive weight, their weights and the logs of those, and w * r^2
    part: Any = None

    def __add__(self, other: Checksum) -> Checksum:
        is_one = self.part is None or other.part is None
        return Checksum(
            self.sums + other.sums, self.part or other.part if is_one else self.part + other.part
        )


# Given rows, their residuals and their labels, it returns their part in a covariance.
type Summand = Callable[[Design, Floats, list[Any]], Any]
# Returns the sum of `Pass.updated` over the blocks of X, y, the weights and some labels.
type Reading = Callable[["Pass", list[Any]], Checksum]


class Pass:
    """One pass over the training rows, for one target."""

    def __init__(
        self,
        predictor: LinearPredictor,
        k: int,
        runs: list[slice] | None,
        summand: Summand | None,
        n_jobs: int | None,
    ) -> None:
        """`runs` are the factors that must be codes, if any were eliminated."""
        self.predictor, self.k, self.runs = predictor, k, runs
        self.summand, self.n_jobs, self._token = summand, n_jobs, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def updated(
        self, X: Features, y: Target | None, sample_weight: Weights = None, *labels: Any
    ) -> Checksum:
        """Read one block. A label may be the name of a column of X."""
        return self._sum(X, read_rows(self.predictor, X, y, sample_weight, self.n_jobs), labels)

    def _sum(self, X: Features, design: Design, labels: Sequence[Any]) -> Checksum:
        design = self.predictor.terms.expand(design)
        design = design.for_target(min(self.k, design.n_targets - 1)).filled().by_rows()
        if not design.n_rows or (design.weights is not None and not design.weights.any()):
            return Checksum(np.zeros(4))
        if self.summand is not None:
            if (
                coded := as_codes(design, self.runs) if self.runs else find_indicators(design)
            ) is None:
                raise other_rows()
            design = coded
        sums, design, residuals = self._residuals(design)
        if self.summand is None:
            return Checksum(sums)
        return Checksum(
            sums, self.summand(design, residuals, [self._labels(X, design, one) for one in labels])
        )

    def _fitted(self, design: Design) -> Floats:
        """Return the target's linear predictor."""
        parameters = parameters_of(self.predictor.coef, self.predictor.intercept, self.k)
        return design.predict(parameters[:-1], parameters[-1])

    def _residuals(self, design: Design) -> tuple[Floats, Design, Floats]:
        """Return `Checksum.sums`, the rows as a covariance weighs them, and their residuals."""
        residuals = self._fitted(design)
        np.subtract(design.targets()[:, 0], residuals, out=residuals)
        weights = design.weights
        squares = kernels.inner(residuals if weights is None else residuals * weights, residuals)
        if not math.isfinite(squares):
            design.check_finite()
        n_rows, logs = (
            (design.n_rows, 0.0) if weights is None else kernels.count_weights(design.table())
        )
        sums = np.array([n_rows, n_rows if weights is None else weights.sum(), logs, squares])
        return sums, design, residuals

    def _labels(self, X: Features, design: Design, labels: Any) -> Any:
        """Return labels as given or, for clusters that are a text column, its codes."""
        encoding = self.predictor.terms.encoding
        is_clustered = getattr(self.summand, "func", None) is sum_clusters
        if is_clustered and isinstance(labels, str) and encoding and design.codes:
            text = (code for code in encoding.codes if code.kind == TEXT)
            for code, codes in zip(text, design.factors, strict=False):
                own = next(iter(getattr(code, "factors", {}).values()), code)
                if (
                    code.name == labels
                    and labels in encoding.kinds
                    and not (own.n_rare or own.n_missing)
                ):
                    return Clusters(
                        np.arange(codes.n_features + 1), codes.by_slot().positions(), codes.features
                    )
        return labels_for(X, labels, "groups" if is_clustered else "order")


def parameters_of(coef: Floats, intercept: Any, k: int) -> Floats:
    """Return the coefficients and then the intercept of target k."""
    return np.append(np.atleast_2d(coef)[k], np.ravel(intercept)[k])


def other_rows() -> ValueError:
    """Return the error for rows other than the fit's."""
    return ValueError("X, y and sample_weight are not the data that the model was fitted to.")


def read_clusters(labels: Any, n_rows: int, weights: Floats | None) -> Clusters:
    """Return one kind of cluster from its labels."""
    if isinstance(labels, Clusters):
        return labels
    names, codes = read_groups(labels, n_rows, check_spelling=True, weights=weights)
    return Clusters(
        names if names.dtype == np.int64 else names.astype(object), codes.astype(np.int32)
    )


def sum_clusters(
    whitening: Whitening,
    terms: Floats,
    spanned: dict[int, Floats],
    design: Design,
    residuals: Floats,
    labels: list[Any],
) -> ClusterSums:
    """Return the sums by cluster; see `cluster_sums`."""
    clusters = [read_clusters(one, design.n_rows, design.weights) for one in labels]
    return cluster_sums(whitening, design, residuals, clusters, terms, spanned)


def sum_heteroskedastic(
    whitening: Whitening, kind: str, design: Design, residuals: Floats, _: list[Any]
) -> Meat:
    """Return a block's part in an HC covariance."""
    return sandwich.heteroskedastic(whitening, design, residuals, kind)


def sum_autocorrelated(
    whitening: Whitening, lags: int, design: Design, residuals: Floats, order: list[Any]
) -> Lagged:
    """Return a block's part in a HAC covariance."""
    if order or design.weights is not None:
        rows = sort_order(order[0], design.n_rows) if order else np.arange(design.n_rows)
        rows = rows[design.row_weights()[rows] > 0]
        design, residuals = design.take(rows), residuals[rows]
    return sandwich.autocorrelated(whitening, design, residuals, lags)
