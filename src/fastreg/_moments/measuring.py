"""One threaded pass over rows for their cross-products, in float64 or in double-double."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats
from fastreg._data.design import Design
from fastreg._data.ranges import LARGEST_SQUARES, SMALLEST_SQUARES, check_range
from fastreg._moments.products import CrossProducts, join_targets
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans, thread_count

_ALWAYS_PRECISE = 2**19  # rows times columns squared: double-double costs microseconds
_CHUNK_WORK = 1.5e7  # the same measure, per chunk: under half a millisecond
_CHUNK_ROWS_PER_COLUMN = 40  # so that reading a chunk outweighs merging it
_SPARSE_WORK_PER_VALUE = 3000  # the same for sparse rows, per value of the result
_HALVED_WORK_PER_VALUE = 1000  # from which a second chunk, for a second thread, repays its merge
_MOST_TASKS = 128  # each holds a p x p matrix until the end
_MEMORY_SHARE = 20  # and together they take at most this fraction of X
_STRIPED_COLUMNS = 256  # wider, threads with few tasks share one set of sums
_TARGETS_AT_ONCE = 256  # so that a block of rows stays in cache
_FAN_IN, _THREADED_MERGE = 8, 64  # parts to a merge; the columns from which merges use threads

type _Pair = tuple[Floats, Floats]  # `CrossProducts.mean` and `scatter`


def is_small(design: Design) -> bool:
    """Whether precise products cost too little to be worth avoiding."""
    y, width = design.y, design.n_features + 8
    more = y.shape[1] - 1 if y is not None and y.ndim == 2 else 0
    return design.n_rows * width * (width + more) <= _ALWAYS_PRECISE


def measure(design: Design, *, precise: bool, whole: Design | None = None) -> CrossProducts:
    """Return a design's cross-products. Errors name the rows of `whole`."""
    if is_small(design) and (design.y is None or design.y.ndim == 1):
        table = design.table()
        sums = kernels.Accumulator(table, 0, design.n_rows, precise)
        sums.add()
        return _checked(design, table, sums.moments(), whole)
    return measure_each([design], precise=precise, whole=whole)[0]


def measure_each(
    designs: Sequence[Design], *, precise: bool, whole: Design | None = None
) -> list[CrossProducts]:
    """Return the cross-products of several sets of rows, from one flat list of tasks."""
    step = max(_TARGETS_AT_ONCE, 4 * designs[0].n_features)
    firsts = range(0, max(designs[0].n_targets, 1), step)
    if len(firsts) > 1:
        designs = [replace(d, y=d.y[:, t : t + step]) for d in designs for t in firsts]  # type: ignore[index]
    tables = [design.table() for design in designs]
    pairs = _accumulate(designs, tables, precise, centred=True)
    found = [_checked(*one, whole) for one in zip(designs, tables, pairs, strict=True)]
    if len(firsts) == 1:
        return found
    return [join_targets(found[k : k + len(firsts)]) for k in range(0, len(found), len(firsts))]


def raw_products(design: Design) -> Floats:
    """Return X'X in float64, weighted but not centred, of dense values that were checked before."""
    products: Floats = _accumulate([design], [design.table()], False, centred=False)[0][1][0]
    return products


def exact_combinations(columns: Array, factors: Floats, *, centre: bool) -> Floats:
    """Return columns @ factors, rounded only after its terms have cancelled.

    With `centre`, each result is also moved to start at zero, so that an offset costs no digits.
    """
    (n, q), design = columns.shape, Design.of(factors)
    blocks = [replace(design, y=columns[a:b].T) for a, b in spans(n, max(_TARGETS_AT_ONCE, 4 * q))]
    pairs = _accumulate(blocks, [block.table() for block in blocks], True, centred=False)
    width = factors.shape[1]
    parts = np.concatenate([scatter[:, width:, :width] for _, scatter in pairs], axis=1)
    combined: Floats = (parts - parts[:, :1] * centre).sum(axis=0)
    return combined


def _checked(
    design: Design, table: kernels.Table, pair: _Pair, whole: Design | None
) -> CrossProducts:
    n_rows, logs = (design.n_rows, 0.0) if design.weights is None else kernels.count_weights(table)
    mean, scatter = pair
    products = CrossProducts(mean, scatter, design.n_features, n_rows, design.resolution, logs)
    if not kernels.in_range(mean, scatter, SMALLEST_SQUARES, LARGEST_SQUARES):
        if whole is not None and not np.isfinite(products.scatter).all():
            whole.check_finite()
        check_range(design, products.weight, products.means, products.spreads)
    return products


def _accumulate(
    designs: Sequence[Design], tables: list[kernels.Table], precise: bool, *, centred: bool
) -> list[_Pair]:
    """Cut each design into chunks and tasks by its size alone, and merge in a fixed tree."""
    first, tasks = designs[0], []
    p, n_jobs = first.n_features, first.n_jobs
    n_values = (p + first.n_targets) * (p + 1)
    check_memory(
        (4 + 4 * precise) * n_values * (1 + len(designs) // 3),
        f"The cross-products of {p:,} columns",
        "Use fewer columns, or a penalised model.",
    )
    row_work = (first.row_values + 12) * (first.row_values + 11 + first.n_targets)
    size = max(_CHUNK_WORK / row_work, _CHUNK_ROWS_PER_COLUMN * (p + 1))
    if first.is_sparse:
        size = max(size, _SPARSE_WORK_PER_VALUE * n_values / row_work)
    work, n_stripes = sum(design.n_rows for design in designs) * row_work, 1
    is_threaded = work * (1 + precise) > _CHUNK_WORK
    can_stripe = not first.is_sparse or first.expansion is not None
    if is_threaded and work > _HALVED_WORK_PER_VALUE * n_values and len(designs) == 1:
        size = size if can_stripe and p > _STRIPED_COLUMNS else min(size, first.n_rows // 2)
    for d, design in enumerate(designs):
        chunks = spans(design.n_rows, size)
        most = min(
            _MOST_TASKS / len(designs), design.n_rows * first.row_values / _MEMORY_SHARE / n_values
        )
        tasks += [(d, chunks[a:b]) for a, b in spans(len(chunks), len(chunks) / max(most, 2))]
    if not is_threaded:
        n_jobs = 1
    elif can_stripe:
        threads = thread_count(n_jobs)
        if len(tasks) == 1 or (p > _STRIPED_COLUMNS and len(tasks) < 4 * threads):
            n_stripes, n_jobs = threads, 1

    def accumulate(task: tuple[int, list[tuple[int, int]]]) -> _Pair:
        total: _Pair | None = None
        for span in task[1]:
            sums = kernels.Accumulator(tables[task[0]], *span, precise, centred)
            run(partial(sums.add, n_stripes=n_stripes), range(n_stripes), n_stripes)
            pair = sums.moments()
            total = pair if total is None else _merged([total, pair])
        assert total is not None
        return total

    by_design: list[list[_Pair]] = [[] for _ in designs]
    for (d, _), pair in zip(tasks, run(accumulate, tasks, n_jobs), strict=True):
        by_design[d].append(pair)
    return [
        _merged_in_tree(parts, first.n_jobs if p >= _THREADED_MERGE else 1) for parts in by_design
    ]


def _merged(parts: list[_Pair]) -> _Pair:
    mean, scatter = kernels.merge(parts)
    return mean, scatter if len(parts[0][1]) == 2 else scatter[:1].copy()


def _merged_in_tree(parts: list[_Pair], n_jobs: int | None) -> _Pair:
    while len(parts) > 1:
        parts = run(
            _merged, [parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN)], n_jobs
        )
    return parts[0]
