"""Regression trees, by sorting every feature at every node (CART).

Features are drawn, and ties broken, by the kernels' hash, so that one seed gives one tree.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._reference.table import Table

_TIE = 1e-11  # gains closer than this share of the node's sum of squares are equal


class _Split(NamedTuple):
    gain: float
    feature: int
    threshold: float
    missing_left: bool


def _hash(x: int) -> int:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014)."""
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


class TreeBuilder:
    """Grows one tree on the rows of positive weight."""

    def __init__(
        self,
        columns: Any,
        y: Floats,
        weights: Floats,
        max_depth: int,
        min_split: int,
        min_leaf: int,
        n_tried: int,
        seed: int,
    ) -> None:
        self.X = np.tile(np.append(columns.bin_value, 0)[columns.usual_bin], (len(y), 1))
        rows, bins = np.repeat(np.arange(len(y)), np.diff(columns.indptr)), columns.entries
        if len(columns.masks):
            rows, bins = np.nonzero(columns.masks[:, None] >> np.arange(64, dtype=np.uint64) & 1)
        self.X[rows, columns.bin_feature[bins]] = columns.bin_value[bins]
        for j, values in zip(columns.listed, columns.values, strict=True):
            self.X[:, j] = values
        self.y, self.weights, self.seed, self.n_tried = y, weights, seed, n_tried
        self.max_depth, self.min_split, self.min_leaf = max_depth, min_split, min_leaf
        self.candidates = list(range(self.X.shape[1]))

    def grow(self, nodes: Array, gains: Floats) -> int:
        """Fill `nodes`, add each feature's gains, and return the number of nodes."""
        pending, count = [(0, np.flatnonzero(self.weights), 0)], 1
        while pending:
            node, rows, depth = pending.pop()
            y, s = self.y[rows] - self.y[rows[0]], self.weights[rows]
            mean = np.average(y, weights=s)
            nodes[node] = self.y[rows[0]] + mean, -1, 0
            too_few = len(rows) < max(self.min_split, 2 * self.min_leaf)
            if too_few or depth >= self.max_depth or not y.any():
                continue
            if split := self._search(rows, y - mean, s, _hash(self.seed + node)):
                gain, j, threshold, missing_left = split
                gains[j] += gain
                nodes[node] = threshold, j, -count if missing_left else count
                x = self.X[rows, j]
                left = np.where(np.isnan(x), missing_left, x <= threshold)
                pending += [(count + 1, rows[~left], depth + 1), (count, rows[left], depth + 1)]
                count += 2
        return count

    def _search(self, rows: Indices, y: Floats, s: Floats, seed: int) -> _Split | None:
        """Try `n_tried` random features, and then more until one can split the node."""
        order, tolerance = self.candidates, _TIE * float(s @ y**2)
        splits: list[_Split] = []
        for drawn in range(len(order)):
            if drawn >= self.n_tried and splits:
                break
            pick = drawn + _hash(seed - 1 - drawn) % (len(order) - drawn)
            order[drawn], order[pick] = order[pick], order[drawn]
            if split := self._best_split(order[drawn], rows, y, s, tolerance):
                splits.append(split)
        tied = [split for split in splits if split.gain >= max(splits).gain - tolerance]
        return max(tied, key=lambda split: _hash(seed + split.feature), default=None)

    def _best_split(
        self, j: int, rows: Indices, y: Floats, s: Floats, tolerance: float
    ) -> _Split | None:
        x = self.X[rows, j]
        order, missing = np.argsort(x), np.isnan(x)
        x, sums = x[order], np.column_stack([s * y, s, np.ones(len(x))])
        ends = np.flatnonzero((x[:-1] != x[1:]) & ~np.isnan(x[:-1]))
        # Each threshold with the missing values on the right, and then on the left.
        moved = np.outer([0, 1], sums[missing].sum(axis=0))
        sides = np.cumsum(sums[order], axis=0)[ends, None] + moved
        # With y centred, a split removes total^2 W / (W_left W_right) from the sum of squares.
        total, weight, count = sides.reshape(-1, 3).T
        allowed = (self.min_leaf <= count) & (count <= len(x) - self.min_leaf) & (weight < s.sum())
        if not allowed.any():
            return None
        with np.errstate(all="ignore"):
            gains = np.where(allowed, total**2 * s.sum() / (weight * (s.sum() - weight)), -np.inf)
        best = int((gains >= gains.max() - tolerance).argmax())
        low, high = x[ends[best // 2] :][:2]
        middle = low / 2 + high / 2 + 4 * np.finfo(float).eps * max(abs(low), abs(high))
        threshold = middle if low <= middle < high else low
        if np.isnan(high):  # the split is between the present and the missing values
            threshold = np.inf
        heavier = 2 * weight[best] > s.sum() * (1 + _TIE)
        return _Split(gains[best], j, threshold, bool(best % 2 if missing.any() else heavier))


def walk_trees(
    table: Table, nodes: Array, roots: Indices, out: Floats, start: int, stop: int
) -> bool:
    """Fill rows of `out` with the trees' mean prediction; return False for an infinite feature."""
    for rows in table.blocks(start, stop, table.n_features):
        X, out[rows] = table.read(rows.start, rows.stop), 0
        if np.isinf(X).any():
            return False
        for root in roots:
            at = np.full(len(X), root)
            while (inside := nodes["feature"][at] >= 0).any():
                node = nodes[at[inside]]
                x = X[inside, node["feature"]]
                right = np.where(np.isnan(x), node["left"] > 0, x > node["value"])
                at[inside] = root + np.abs(node["left"]) + right
            out[rows] += nodes["value"][at]
        out[rows] /= len(roots)
    return True


def average_trees(
    table: Table, nodes: Array, roots: Indices, columns: Indices, shares: Floats, unknown: Floats
) -> Floats:
    """Return each row's prediction, averaged over the levels of its unknown text columns."""
    out = np.empty(table.n_rows)
    for i, x in enumerate(table.read(0, table.n_rows)):
        X, weights = x[None], np.ones(1)
        for column in np.flatnonzero(unknown[i]):  # one copy of the row for each of its levels
            levels = np.flatnonzero(columns == column)
            X = (X[:, None] + np.eye(len(x))[levels]).reshape(-1, len(x))
            weights = np.outer(weights, shares[levels]).ravel()
        leaves = np.empty(len(X))
        walk_trees(Table(len(X), len(x), ((0, X),)), nodes, roots, leaves, 0, len(X))
        out[i] = weights @ leaves
    return out
