"""Growing trees in parallel, and predicting with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.progress import Advance
from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans
from fastreg._trees.ranks import RankedColumns, infinite_values

# A split sends values up to `value` to `abs(left)` and others to the next node; missing ones go
# left if `left` is negative. A leaf has feature -1 and predicts `value`.
NODE = np.dtype([("value", "f8"), ("feature", "i4"), ("left", "i4")])
_MOST_ROWS = 2**30  # so that 32 bits can number the nodes
_TASK_WALKS = 2**13  # the least rows times trees in a task
_TASKS, _TASK_ROWS = 8, 2**15  # few and long, as each fetches every tree
_TREES_AT_ONCE = 32  # bounds the out-of-bag predictions that wait to be summed


class Growth(NamedTuple):
    """The limits on a tree, as counts."""

    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    max_features: int
    n_draws: int | None  # for a bootstrap


class Forest(NamedTuple):
    """Trees end to end, each numbering its nodes from its root."""

    nodes: Array
    roots: Indices

    def predict(self, design: Design) -> Floats:
        """Return the trees' mean prediction."""
        known = replace(design, unseen=()) if design.unseen else design
        table, out = known.table(), np.empty(design.n_rows)
        least = max(_TASK_WALKS / len(self.roots), min(design.n_rows / _TASKS, _TASK_ROWS))
        tasks = spans(design.n_rows, least)
        finite = run(
            lambda span: kernels.walk_trees(table, self.nodes, self.roots, out, *span),
            tasks,
            design.n_jobs,
        )
        if not all(finite):
            raise infinite_values(design)
        if design.unseen:
            self._average_unseen(design, out)
        return out

    def _average_unseen(self, design: Design, out: Floats) -> None:
        """Give the rows that have unseen levels the mean prediction over the training levels."""
        columns, shares = np.full(design.n_features, -1), np.zeros(design.n_features)
        for k, unseen in enumerate(design.unseen):
            columns[unseen.features], shares[unseen.features] = k, unseen.shares
        unknown = np.column_stack([design.chosen(unseen.rows) for unseen in design.unseen])
        rows, plain = np.flatnonzero(unknown.any(axis=1)), replace(design, unseen=())

        def average(span: tuple[int, int]) -> None:
            some = rows[span[0] : span[1]]
            table, marks = plain.take(some).table(), unknown[some].astype(np.float64)
            out[some] = kernels.average_trees(table, self.nodes, self.roots, columns, shares, marks)

        run(average, spans(len(rows), _TASK_WALKS / len(self.roots)), design.n_jobs)

    def trees(self) -> list[Array]:
        """Return each tree's nodes."""
        return np.split(self.nodes, self.roots[1:])

    def is_sound(self, n_features: int) -> bool:
        """Whether every walk reads only existing features and ends at a leaf of its own tree."""
        sizes = np.diff(self.roots, append=len(self.nodes))
        if not len(sizes) or self.roots[0] != 0:
            return False
        if (sizes <= 0).any() or (self.roots >= len(self.nodes)).any():
            return False
        for tree in self.trees():
            left, feature = np.abs(tree["left"].astype(np.int64)), tree["feature"]
            descends = (np.arange(len(tree)) < left) & (left + 1 < len(tree))
            splits = descends & (feature >= 0) & (feature < n_features) & (tree["value"] > -np.inf)
            leaves = (feature == -1) & (left == 0) & np.isfinite(tree["value"])
            if not (leaves | splits).all():
                return False
        return True


class Grown(NamedTuple):
    """A forest for one target, and what growing it showed."""

    forest: Forest
    importances: Floats
    out_of_bag: Floats | None  # NaN for a row that every tree drew


def grow_forest(
    design: Design,
    columns: RankedColumns,
    growth: Growth,
    seeds: Array,
    advance: Advance,
    *,
    out_of_bag: bool,
) -> Grown:
    """Grow one tree per seed."""
    n, y, weights = design.n_rows, design.targets()[:, 0], design.row_weights()
    if n > _MOST_ROWS:
        raise ValueError(f"Trees take at most {_MOST_ROWS:,} rows, not {n:,}.")
    n_drawn = min(n, growth.n_draws or n)
    leaves = min(n_drawn // growth.min_samples_leaf + 1, 2 ** min(growth.max_depth, 31))
    check_memory(
        3 * leaves * len(seeds), "The trees", "Raise min_samples_leaf, or use fewer trees."
    )
    exponent = int(np.frexp(np.abs(y[weights > 0]).max())[1])  # keeps squares in range, exactly
    y = np.ldexp(np.where(weights > 0, y, 0), -exponent)
    rows = design.by_rows() if out_of_bag else design
    shares = None if design.weights is None else np.cumsum(weights) / weights.sum()

    def grow(seed: int) -> tuple[Array, Floats, Indices | None, Floats | None]:
        counts = weights / weights.max()
        if growth.n_draws:
            random = np.random.default_rng(seed)
            if shares is None:
                drawn = random.integers(n, size=growth.n_draws)
            else:
                drawn = np.searchsorted(shares, random.random(growth.n_draws) * shares[-1], "right")
            counts = np.bincount(drawn, minlength=n).astype(np.float64)
        nodes, gains = np.empty(2 * leaves, dtype=NODE), np.zeros(design.n_features)
        count = kernels.TreeBuilder(columns, y, counts, *growth[:4], seed).grow(nodes, gains)
        nodes = nodes[:count].copy()
        np.ldexp(nodes["value"], exponent, out=nodes["value"], where=nodes["feature"] < 0)
        advance(1)
        if not out_of_bag:
            return nodes, gains, None, None
        unseen = np.flatnonzero(counts == 0)
        return nodes, gains, unseen, Forest(nodes, np.zeros(1, np.intp)).predict(rows.take(unseen))

    trees, importances = [], np.zeros(design.n_features)
    totals, votes = np.zeros((2, n if out_of_bag else 0))
    for first in range(0, len(seeds), _TREES_AT_ONCE):
        batch = seeds[first : first + _TREES_AT_ONCE].tolist()
        for nodes, gains, unseen, predictions in run(grow, batch, design.n_jobs):
            trees.append(nodes)
            importances += gains / (gains.sum() or 1)
            if predictions is not None:
                totals[unseen] += predictions
                votes[unseen] += 1
    roots = np.cumsum([0, *map(len, trees[:-1])], dtype=np.intp)
    means = np.divide(totals, votes, out=np.full(len(votes), np.nan), where=votes > 0)
    return Grown(
        Forest(np.concatenate(trees), roots),
        importances / (importances.sum() or 1),
        means if out_of_bag else None,
    )
