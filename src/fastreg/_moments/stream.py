"""Mergeable summaries of rows, from which linear models can be fitted exactly."""

import copy
from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from fastreg._base.checks import check_jobs
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.columns import by_level
from fastreg._data.frames import Frame
from fastreg._data.names import TargetNames, target_order
from fastreg._moments.measuring import measure_for_any_fit
from fastreg._moments.products import CrossProducts, merge
from fastreg._moments.recoding import (
    Layout,
    Shape,
    anchors,
    learn_layout,
    make_basis,
    recode,
    relearn_basis,
)
from fastreg._runtime.parallel import lock_of
from fastreg._terms.encoding import MISSING, Encoder, Encoding, References, check_encoder
from fastreg._terms.powers import Basis, Powers
from fastreg._terms.reading import Batch, check_has_features, learn_encoding
from fastreg._terms.statistics import (
    ROWS_SO_FAR,
    ColumnStatistics,
    Statistics,
    TextCheck,
    check_text,
    declared_order,
    merge_statistics,
)


class _State(NamedTuple):
    sums: CrossProducts
    layout: Layout  # which pools no levels
    statistics: Statistics | None
    target_shape: tuple[int, ...]
    target_names: TargetNames = None

    @property
    def n_encoded(self) -> int:
        """The number of features before any polynomial expands them."""
        return len(self.layout.basis.centre) if self.layout.basis else self.sums.n_features

    def matched(self, names: TargetNames) -> "_State":
        """Return the state with its targets in the order of `names`, if they have those names."""
        if (order := target_order(self.target_names, names)) is None:
            return self
        sums = self.sums.select(np.arange(self.sums.n_features), order)
        return self._replace(sums=sums, target_names=names)


class Moments:
    """The weight, means and cross-products of the rows seen so far.

    Their size depends on the columns alone. Those of separate rows add up with ``+``, in any
    order, and ``model.fit(moments)`` gives the fit to all the rows.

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

    def __init__(self, encoder: Encoder | None = None, n_jobs: int | None = None) -> None:
        self.encoder, self.n_jobs = check_encoder(encoder), check_jobs(n_jobs)
        self._state: _State | None = None
        self._shape: Shape | None = None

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
        return self._add(self._read(X, y, sample_weight))

    def merge(self, other: "Moments") -> "Moments":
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
        merged = copy.copy(self if self._state else other)
        if other.encoder.missing == "impute":
            merged.encoder = other.encoder
        if self._state and other._state:
            merged._state = merged._merged(self._state, other._state)
        return merged

    def __add__(self, other: "Moments") -> "Moments":
        return self.merge(other) if isinstance(other, Moments) else NotImplemented

    def __radd__(self, other: int) -> "Moments":  # so that `sum` works
        return copy.copy(self) if other == 0 else NotImplemented

    def __repr__(self) -> str:
        width = self._state.sums.n_features if self._state else 0
        return f"<Moments of {self.n_rows:,} rows and {width:,} features>"

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight."""
        return self._state.sums.n_rows if self._state else 0

    @property
    def weight(self) -> float:
        """The total weight."""
        return self._state.sums.weight if self._state else 0.0

    @property
    def means(self) -> Floats:
        """The weighted mean of each feature and then each target."""
        return self._filled().sums.means.copy()

    @property
    def covariance(self) -> Floats:
        """The weighted covariance of the features and targets, divided by the total weight."""
        return self._filled().sums.scatter[0] / self.weight  # type: ignore[no-any-return]

    def _filled(self) -> _State:
        if self._state is None:
            raise ValueError("There are no rows of positive weight to fit. Add some first.")
        return self._state

    def _read(self, X: Features, y: Target, sample_weight: Weights) -> Batch:
        return Batch.read(X, y, sample_weight, self.encoder, may_be_empty=True)

    def _add(self, batch: Batch) -> Self:
        if not batch.source.n_rows or (batch.weights is not None and not batch.weights.any()):
            return self
        statistics, encoding = None, None
        if isinstance(batch.source, Frame):
            statistics = batch.statistics(self.encoder)
            encoding = self._every_level(statistics, batch.source.named)
        design = batch.design(encoding, self.n_jobs)
        layout = learn_layout(design, encoding, self._shape)
        sums = measure_for_any_fit(layout.expand(design))
        state = _State(sums, layout, statistics, batch.y.shape[1:], batch.target_names)
        with lock_of(self):
            self._state = self._merged(self._state, state) if self._state else state
        return self

    def _every_level(self, statistics: Statistics, named: bool) -> Encoding:
        if any(len(stats.levels) >= ROWS_SO_FAR.least_ids for stats in statistics.values()):
            check_text(
                statistics, 1, ROWS_SO_FAR._replace(least_rows=0)
            )  # before moments take memory
        return Encoding.learn(statistics, Encoder(missing=self.encoder.missing), "no", named)

    def _merged(self, a: _State, b: _State) -> _State:
        if a.sums.n_targets != b.sums.n_targets:
            raise ValueError(f"y had {a.sums.n_targets} column(s) before, not {b.sums.n_targets}.")
        statistics, encoding = None, None
        if a.statistics and b.statistics and a.layout.encoding:
            statistics = merge_statistics(a.statistics, b.statistics)
            encoding = self._every_level(statistics, a.layout.encoding.named)
        elif a.statistics or b.statistics:
            raise TypeError("Some batches are frames and some are not. Use one kind for all.")
        elif a.n_encoded != b.n_encoded:
            raise ValueError(
                f"X has {b.n_encoded} features, but fastreg is expecting {a.n_encoded} "
                "features as input, as in the earlier rows."
            )
        layout = self._layout(encoding, a, b)
        b = b.matched(a.target_names)
        sums = merge([recode(state.sums, state.layout, layout) for state in (a, b)])
        return _State(sums, layout, statistics, a.target_shape, a.target_names or b.target_names)

    def _layout(self, encoding: Encoding | None, *states: _State) -> Layout:
        """Return the layout, under an encoding, of the rows of some states together."""
        if self._shape is None:
            return Layout(encoding)
        n = len(encoding.labels) if encoding else states[0].n_encoded
        powers = Powers.of(*self._shape, n, encoding)
        powers.check_size(None)
        unknown = Basis(powers, np.zeros(n), np.ones(n))
        centres, scales = np.swapaxes([anchors(s.layout, encoding, unknown) for s in states], 0, 1)
        weights = [state.sums.weight for state in states]
        means = centres[0] + np.average(centres - centres[0], axis=0, weights=weights)
        sizes = np.maximum(0.5 / scales.min(axis=0), np.ptp(centres, axis=0) / 2)
        return Layout(encoding, make_basis(powers, encoding, means, sizes))

    def _encoding(
        self, encoder: Encoder | None, references: References, check: TextCheck | None
    ) -> Encoding | None:
        """Return the encoding that a fit to these rows in memory would have."""
        state, encoding = self._filled(), None
        if state.statistics and state.layout.encoding:
            encoder = self.encoder if encoder is None else check_encoder(encoder)
            for name, stats in state.statistics.items():
                if stats.n_missing and encoder.missing != "impute":
                    raise ValueError(
                        f"There are {stats.n_missing} missing value(s) in column {name!r}. Pass "
                        'encoder=fastreg.Encoder(missing="impute") to the model.'
                    )
            named = state.layout.encoding.named
            encoding = learn_encoding(state.statistics, encoder, references, named, check)
        return encoding

    def _resolve(
        self, encoder: Encoder | None, references: References, check: TextCheck | None
    ) -> Layout:
        """Return the layout that a fit to these rows in memory would have."""
        encoding = self._encoding(encoder, references, check)
        if encoding is not None:
            check_has_features(len(encoding.labels))
        layout = self._layout(encoding, self._filled())
        return relearn_basis(self._under(layout), layout) if layout.basis else layout

    def _matched(self, names: TargetNames) -> "Moments":
        twin = copy.copy(self)
        twin._state = self._filled().matched(names)
        return twin

    def _under(self, layout: Layout) -> CrossProducts:
        state = self._filled()
        return recode(state.sums, state.layout, layout)

    def _resume(
        self, sums: CrossProducts, layout: Layout, target_shape: tuple[int, ...], names: TargetNames
    ) -> Self:
        """Take up the moments that a fit in memory left."""
        statistics = None if layout.encoding is None else _recount(layout.encoding, sums)
        self._state = _State(sums.widened(), layout, statistics, target_shape, names)
        return self


def _recount(encoding: Encoding, sums: CrossProducts) -> Statistics:
    """Return the statistics that an encoding was learnt from, given the moments of its rows."""
    if any(count < code.min_count for code in encoding.codes for count in code.counts):
        raise ValueError(
            "fit has already pooled rare levels, so more rows cannot be added. Start a new "
            "model with partial_fit or fit_batches."
        )
    statistics = {}
    for code in encoding.codes:
        at = encoding.positions.get((code.name, MISSING))
        statistics[code.name] = ColumnStatistics(
            code.kind,
            sums.n_rows - code.n_missing,
            code.n_missing,
            Counter(dict(zip(code.levels, code.counts, strict=True))),
            declared=True,
            weight=sums.weight * (1 if at is None else 1 - sums.means[at]),
            mean=code.fill or 0.0,
            zoned=code.zoned,
            order=declared_order(code.levels),
            weights=by_level((*code.levels, None), np.array(code.weights))
            if code.weights
            else None,
        )
    return statistics


class FoldMoments:
    """Moments for K-fold validation of a stream: row i belongs to fold i mod K."""

    def __init__(self, parts: list[Moments], n_seen: int = 0) -> None:
        self.parts, self.n_seen = parts, n_seen

    def update(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
        """Deal a batch's rows to the folds."""
        batch, n_folds = self.parts[0]._read(X, y, sample_weight), len(self.parts)
        try:
            self.parts = [
                copy.copy(part)._add(batch.take(slice((k - self.n_seen) % n_folds, None, n_folds)))
                for k, part in enumerate(self.parts)
            ]
        except ValueError:
            copy.copy(self.parts[0])._add(batch)  # fails too, counting rows as the batch does
            raise
        self.n_seen += batch.source.n_rows
        return self

    def __add__(self, other: "FoldMoments") -> "FoldMoments":
        n_folds = len(self.parts)
        parts = [
            part + other.parts[(k - self.n_seen) % n_folds] for k, part in enumerate(self.parts)
        ]
        return FoldMoments(parts, self.n_seen + other.n_seen)
