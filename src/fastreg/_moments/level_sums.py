"""Measuring cross-products in blocks, and merging them as levels come and go."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats
from fastreg._data.design import Design
from fastreg._moments.blocks import BlockProducts, LevelSums, Span, pair_keys
from fastreg._moments.measuring import measure
from fastreg._moments.pairs import Pairs, add_rows_to
from fastreg._moments.products import merge
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans

_TASK_ROWS, _ROWS_PER_SLOT = 2**16, 4  # a task's least rows; each task has sums for every slot
_MOST_TASKS = 32


def measure_blocks(design: Design) -> BlockProducts:
    """Return the products of a design whose text columns are codes."""
    dense, positions = design.dense_features()
    numeric, table = measure(dense, precise=True, whole=design), dense.table()
    width, n = 1 + dense.n_features + dense.n_targets, design.n_rows
    sizes = [codes.n_features + 1 for codes in design.factors]
    check_memory(12 * sum(sizes) * width, "The sums of each level", "Use fewer columns or targets.")
    slots = [codes.by_slot() for codes in design.factors]
    weights = None if design.weights is None else design.row_weights()[None]

    def sum_pairs(f: int, g: int) -> Pairs:
        rows, columns = (design.chosen(slots[h].positions()) for h in (f, g))
        return Pairs.of(rows, columns, weights, (sizes[f], sizes[g]))

    keys = pair_keys(sizes)
    cuts = [spans(n, max(_TASK_ROWS, _ROWS_PER_SLOT * size, n / _MOST_TASKS)) for size in sizes]
    tasks: list[Callable[[], Any]] = [partial(sum_pairs, *key) for key in keys]
    for codes, own in zip(slots, cuts, strict=True):
        tasks += [partial(kernels.sum_by_level, table, codes, *span) for span in own]
    results = iter(run(lambda task: task(), tasks, design.n_jobs if n > _TASK_ROWS // 4 else 1))
    pairs, factors = dict(zip(keys, results, strict=False)), []
    for codes, own in zip(design.factors, cuts, strict=True):
        sums, *rest = (next(results)[:, :, :width] for _ in own)
        for part in rest:
            add_rows_to(sums, part, n_jobs=design.n_jobs)
        factors.append(LevelSums(Span(codes.features, codes.is_absorbed), sums))
    return BlockProducts(numeric, positions, tuple(factors), pairs)


def merge_blocks(a: BlockProducts, b: BlockProducts) -> BlockProducts:
    """Return the products of the rows of both, which have the same features."""
    places = [np.arange(factor.n_slots, dtype=np.int32) for factor in a.factors]
    factors, pairs = regroup([(a, places), (b, places)], [(span, None) for span in a.spans])
    return BlockProducts(merge([a.numeric, b.numeric]), a.positions, factors, pairs)


def regroup(
    parts: Sequence[tuple[BlockProducts, Sequence[Array]]],
    layout: Sequence[tuple[Span, Floats | None]],
) -> tuple[tuple[LevelSums, ...], dict[tuple[int, int], Pairs]]:
    """Add up the level sums and pairs of some parts, given the new slot of each old one.

    `layout` has each factor's new span, and the shares of any slot for unseen levels.
    """
    sizes = [1 + span.size + (shares is not None) for span, shares in layout]
    factors, pairs = [], {}
    for f, (span, shares) in enumerate(layout):
        sums = np.zeros((2, sizes[f], parts[0][0].factors[f].sums.shape[2]))
        for blocks, places in parts:
            add_rows_to(sums, blocks.factors[f].sums, places[f])
        factors.append(LevelSums(span, sums, shares))
    for f, g in pair_keys(sizes):
        entries = []
        for blocks, places in parts:
            is_turned = (f, g) not in blocks.pairs
            *slots, weights = blocks.pairs[(g, f) if is_turned else (f, g)].entries()
            entries.append((places[f][slots[is_turned]], places[g][slots[not is_turned]], weights))
        pairs[f, g] = Pairs.joined(entries, (sizes[f], sizes[g]))
    return tuple(factors), pairs
