"""Splitters that give the folds of scikit-learn's classes of the same names."""

import heapq
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from fastreg._base.checks import check_flag, check_integer, permutation
from fastreg._base.docs import documented
from fastreg._base.parameters import Parameters, parameters
from fastreg._base.types import Features, Indices
from fastreg._data.groups import read_groups
from fastreg._validation.splits import Split, consecutive_folds, count_folds
from fastreg.model_selection.splitting import count_rows


class _Splitter(Parameters):
    n_splits: int
    _uses_groups = False

    def _splits(self, n_rows: int, groups: Any) -> list[Split]:
        raise NotImplementedError

    def split(
        self, X: Features, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield each fold's training rows and test rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n, n_features)
        y : optional
            Not used.
        groups : array-like of shape (n,), optional
            Used by `GroupKFold` alone.

        Yields
        ------
        train, test : ndarray of int
        """
        n_rows = count_rows(X=X, groups=groups)
        check_integer("n_splits", self.n_splits, 2)
        for split in self._splits(n_rows, groups):
            yield split.train_rows(n_rows), split.test_rows(n_rows)

    def get_n_splits(self, X: Features = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : optional
            Not used.

        Returns
        -------
        int
        """
        return self.n_splits


@parameters
class _Shuffling(_Splitter):
    n_splits: int = 5
    _: KW_ONLY
    shuffle: bool = False
    random_state: Any = None

    def _order(self, n: int) -> Indices | None:
        if check_flag("shuffle", self.shuffle):
            return permutation(n, self.random_state)
        if self.random_state is not None:
            raise ValueError("random_state has no effect without shuffle=True.")
        return None


@documented
class KFold(_Shuffling):
    """Folds of consecutive rows, or of random ones.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=False
    {seed}
    """

    def _splits(self, n_rows: int, groups: Any) -> list[Split]:
        n_folds = count_folds(self.n_splits, n_rows, "n_splits")
        return consecutive_folds(n_rows, n_folds, self._order(n_rows))


@documented
class GroupKFold(_Shuffling):
    """Folds that keep each group's rows together, and are as equal in size as that allows.

    Parameters
    ----------
    n_splits : int, default=5
    shuffle : bool, default=False
        Instead give each fold an equal number of groups, at random.
    {seed}
    """

    _uses_groups = True

    def _splits(self, n_rows: int, groups: Any) -> list[Split]:
        if groups is None:
            raise ValueError("GroupKFold needs groups, with one label per row.")
        names, codes = read_groups(groups, n_rows, check_spelling=True)
        if len(names) < self.n_splits:
            raise ValueError(f"{len(names)} group(s) cannot fill n_splits={self.n_splits} folds.")
        folds, sizes = np.empty(len(names), dtype=np.intp), np.bincount(codes)
        if (order := self._order(len(names))) is not None:
            for k, split in enumerate(consecutive_folds(len(names), self.n_splits, order)):
                folds[split.test] = k
        else:  # the largest group that is left goes to the smallest fold
            loads = [(0, k) for k in range(self.n_splits)]
            for group in np.argsort(sizes, kind="stable")[::-1].tolist():
                load, folds[group] = smallest = loads[0]
                heapq.heapreplace(loads, (load + int(sizes[group]), smallest[1]))
        return [Split(None, np.flatnonzero(folds[codes] == k)) for k in range(self.n_splits)]

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn's routers for `groups`.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request


@parameters
class TimeSeriesSplit(_Splitter):
    """Folds that each train on the rows before their test rows.

    Parameters
    ----------
    n_splits : int, default=5
    max_train_size : int, optional
        Train on at most this many of the latest rows.
    test_size : int, optional
        By default, ``n // (n_splits + 1)``.
    gap : int, default=0
        Rows to leave out between the training and the test rows.
    """

    n_splits: int = 5
    _: KW_ONLY
    max_train_size: int | None = None
    test_size: int | None = None
    gap: int = 0

    def _splits(self, n_rows: int, groups: Any) -> list[Split]:
        size, most, gap = n_rows // (self.n_splits + 1), n_rows, check_integer("gap", self.gap, 0)
        if self.test_size is not None:
            size = check_integer("test_size", self.test_size)
        if self.max_train_size is not None:
            most = check_integer("max_train_size", self.max_train_size)
        first = n_rows - self.n_splits * size
        if not size or first <= gap:
            raise ValueError(
                f"{n_rows} rows are too few for {self.n_splits} test sets of {size or 1} and a gap "
                f"of {gap}. Lower n_splits, test_size or gap."
            )
        return [
            Split(np.arange(max(start - gap - most, 0), start - gap), slice(start, start + size))
            for start in range(first, n_rows, size)
        ]
