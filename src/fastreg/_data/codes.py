"""Text columns as the kernels read them: one small integer per row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.sparse import Compressed
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans

_TASK_ROWS = 2**19


class Codes(NamedTuple):
    """Features of which a row has at most one: indicators, or those times a column."""

    values: Array  # contiguous integers from -1 on
    lookup: Array  # int32, by value + 1: a feature's position, or -1 for none
    features: slice  # all that it could give
    is_absorbed: bool = False  # whether they are effects: never penalised, and reported apart
    times: Any = None  # that column, as a part of a `Design`

    @property
    def n_features(self) -> int:
        """The number of its indicators."""
        return int(self.features.stop - self.features.start)

    def take(self, rows: slice | Indices) -> Codes:
        """Return some rows."""
        return self._replace(
            values=self.values[rows], times=None if self.times is None else self.times[rows]
        )

    def by_slot(self) -> Codes:
        """Return codes whose positions count its own features from 1, with 0 for none."""
        lookup = np.maximum(self.lookup - np.int32(self.features.start - 1), 0) * (self.lookup >= 0)
        return self._replace(lookup=lookup, features=slice(0, self.n_features + 1))

    def positions(self) -> Array:
        """Return each row's feature, or -1."""
        return kernels.look_up(self.values, self.lookup)


def count_codes(
    codes: Array, n_codes: int, weights: Floats | None = None, n_jobs: int | None = None
) -> tuple[Indices, Floats]:
    """Return the rows of positive weight that have each code from -1 on, and their weight."""

    def count(span: tuple[int, int]) -> tuple[Indices, Floats]:
        rows = slice(*span)
        return kernels.count_codes(codes[rows], n_codes, None if weights is None else weights[rows])

    if len(codes) <= _TASK_ROWS:
        return kernels.count_codes(codes, n_codes, weights)
    (counts, totals), *rest = run(count, spans(len(codes), max(_TASK_ROWS, 4 * n_codes)), n_jobs)
    return sum((part[0] for part in rest), counts), sum((part[1] for part in rest), totals)


def one_hot(codes: Sequence[Codes], n_features: int) -> Compressed:
    """Return the same features as sparse rows."""
    columns = [one.positions() for one in codes]
    positions = np.column_stack(columns)
    indptr = np.zeros(len(positions) + 1, dtype=np.intp)
    for column in columns:
        indptr[1:] += column >= 0
    indices = positions[positions >= 0]
    values = np.ones(len(indices))
    if any(one.times is not None for one in codes):
        each = (
            np.ones(len(positions)) if one.times is None else np.asarray(one.times) for one in codes
        )
        values = np.column_stack(list(each))[positions >= 0].astype(np.float64)
    return Compressed(np.cumsum(indptr), indices, values, True, n_features)
