"""Which rows each fold trains and tests on."""

import math
from collections.abc import Iterable
from itertools import pairwise, starmap
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import check_flag, permutation
from fastreg._base.exceptions import warn
from fastreg._base.types import Array, Floats, Indices

type Rows = slice | Indices

# y drifts if the folds' means explain this share of its variance, beyond chance at p = exp(-7).
_DRIFT_SHARE, _DRIFT_LOG_P = 0.05, 7.0
_DRIFT_ROWS = 4096  # a sample of this many shows such a share


class Split(NamedTuple):
    """Rows to train on, where None means all but the test rows, and rows to test on."""

    train: Indices | None
    test: Rows

    def train_rows(self, n_rows: int) -> Indices:
        """Return the training rows."""
        return np.delete(np.arange(n_rows), self.test) if self.train is None else self.train

    def test_rows(self, n_rows: int) -> Indices:
        """Return the test rows."""
        return np.arange(*self.test.indices(n_rows)) if isinstance(self.test, slice) else self.test


def count_of(rows: Rows) -> int:
    """Return the number of some rows."""
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def is_count(cv: Any) -> bool:
    """Whether `cv` is a number of folds, or None for five."""
    return cv is None or (isinstance(cv, Integral) and not isinstance(cv, bool))


def count_folds(cv: Any, n_rows: int, name: str = "cv") -> int:
    """Return a number of folds that so many rows can fill."""
    n_folds = 5 if cv is None else int(cv)
    if not 2 <= n_folds <= n_rows:
        raise ValueError(f"{name} must be from 2 to n_samples={n_rows} folds, not {n_folds}.")
    return n_folds


def consecutive_folds(n_rows: int, n_folds: int, order: Indices | None = None) -> list[Split]:
    """Cut the rows, as they stand or in another order, into runs of nearly equal length."""
    size, longer = divmod(n_rows, n_folds)
    runs = starmap(slice, pairwise(k * size + min(k, longer) for k in range(n_folds + 1)))
    return [Split(None, run if order is None else np.sort(order[run])) for run in runs]


def read_splits(
    cv: Any,
    X: Any,
    y: Any,
    groups: Any,
    n_rows: int,
    *,
    shuffle: bool = False,
    random_state: Any = None,
    interleave: bool = False,
) -> list[Split]:
    """Return the splits of a fold count, a splitter or a list of index pairs."""
    if check_flag("shuffle", shuffle) and not is_count(cv):
        raise ValueError("shuffle=True needs a number as cv. A splitter does its own shuffling.")
    if is_count(cv):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
        n_folds = count_folds(cv, n_rows)
        if interleave and not shuffle:
            return [Split(None, np.arange(k, n_rows, n_folds)) for k in range(n_folds)]
        order = permutation(n_rows, random_state) if shuffle else None
        return consecutive_folds(n_rows, n_folds, order)
    if hasattr(cv, "split") and not isinstance(cv, str):
        cv = cv.split(X, y) if groups is None else cv.split(X, y, groups)
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        raise TypeError(f"cv must be a number, a splitter or a list of splits, not {cv!r}.")
    splits = [Split(_read_rows(train, n_rows), _read_rows(test, n_rows)) for train, test in cv]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once; pass a list.")
    return splits


def _read_rows(rows: Any, n_rows: int) -> Indices:
    index = np.asarray(rows)
    if index.dtype == bool and index.shape == (n_rows,):
        index = np.flatnonzero(index)
    if index.ndim != 1 or not len(index) or index.dtype.kind not in "iu":
        raise ValueError("Each split in cv needs a non-empty list of training and of test rows.")
    if index.min() < 0 or index.max() >= n_rows:
        raise ValueError(f"A split in cv names rows outside 0 to {n_rows - 1}.")
    return np.ascontiguousarray(index, dtype=np.intp)


def partition(splits: list[Split], n: int) -> tuple[list[Rows], list[list[int] | None]] | None:
    """Return the test sets and the other rows, and which of those each training set is made of."""
    count, pieces = len(splits), [split.test for split in splits]
    if all(split.train is None for split in splits):  # made by a count
        return pieces, [[i for i in range(count) if i != k] for k in range(count)]
    labels = np.full(n, count, dtype=np.min_scalar_type(count))
    for k, split in enumerate(splits):
        labels[split.test] = k
    sizes = np.bincount(labels, minlength=count + 1)
    if any(len(split.test_rows(n)) != size for split, size in zip(splits, sizes, strict=False)):
        return None
    if sizes[count]:
        pieces.append(np.flatnonzero(labels == count))
    members: list[list[int] | None] = []
    for split in splits:
        rows, held = split.train_rows(n), np.zeros(n, dtype=bool)
        held[rows] = True
        counts = np.bincount(labels[held], minlength=count + 1)
        whole = counts.sum() == len(rows) and ((counts == 0) | (counts == sizes)).all()
        members.append(np.flatnonzero(counts).tolist() if whole else None)
    return pieces, members


def warn_of_drift(splits: list[Split], y: Array, weights: Floats | None) -> None:
    """Warn if consecutive folds differ in their mean of y, by a one-way analysis of variance."""
    if not isinstance(splits[0].test, slice):
        return
    rows = np.arange(0, len(y), len(y) // _DRIFT_ROWS + 1)
    rows = rows if weights is None else rows[weights[rows] > 0]
    firsts = np.searchsorted(rows, [split.test.start for split in splits])  # type: ignore[union-attr]
    sizes = np.diff(firsts, append=len(rows))
    firsts, sizes = firsts[sizes > 0], sizes[sizes > 0]
    n, df = len(rows), len(sizes) - 1
    if df < 1 or n < 2 * len(sizes):
        return
    with np.errstate(all="ignore"):  # a constant or unusable y has no drift to report
        values = y[rows].reshape(n, -1) - y[rows[0]].astype(np.float64)
        values -= values.sum(axis=0) / n
        between = (np.add.reduceat(values, firsts) ** 2 / sizes[:, None]).sum(axis=0)
        share = float(np.fmax.reduce(between / (values * values).sum(axis=0)))
    if not share - df / n > _DRIFT_SHARE:
        return
    # Bartlett's chi-squared statistic, against the tail bound of Laurent and Massart (2000).
    statistic = -(n - 2 - df / 2) * math.log(max(1 - share, 1e-300))
    log_p = _DRIFT_LOG_P + math.log(values.shape[1])
    if statistic > df + 2 * math.sqrt(df * log_p) + 2 * log_p:
        warn(
            f"y drifts with the row order: the means of {len(splits)} consecutive folds explain "
            f"{share:.0%} of its variance, so the folds test extrapolation. If the rows are merely "
            "sorted, pass shuffle=True. If their order is time, pass cv=TimeSeriesSplit(). "
            f"cv=KFold({len(splits)}) keeps these folds."
        )
