"""Measuring the moments of a design, to the precision that a problem needs."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats
from fastreg._data.design import LARGEST_SQUARES, SMALLEST_SQUARES, Design
from fastreg._moments.products import CrossProducts, factorise, too_coarse
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, spans, thread_count

_ALWAYS_PRECISE = 2**19  # rows times columns squared: double-double costs microseconds
_CHUNK_WORK = 2e7  # the same measure, per task: about half a millisecond
_CHUNK_ROWS_PER_COLUMN = 40  # so that reading a chunk outweighs merging it
_CHUNKS_AT_ONCE = 16  # bounds the memory of unmerged chunks
_STRIPED_COLUMNS = 256  # wider, threads share one set of sums instead of having one each
_SAMPLE_SHARE = 64  # one row in this many predicts whether float64 will do


def is_small(design: Design) -> bool:
    """Whether precise moments cost too little to be worth avoiding."""
    return design.n_rows * (design.n_features + 8) ** 2 <= _ALWAYS_PRECISE


def measure(design: Design, *, precise: bool, whole: Design | None = None) -> CrossProducts:
    """Read a design once, in float64 or double-double. Errors name rows of `whole`."""
    table = design.table()
    width = design.n_features + table.n_targets
    if is_small(design):
        mean, scatter = _measure_span(kernels.Accumulator(table, 0, design.n_rows, precise))
    else:
        mean, scatter = _measure_in_chunks(design, table, precise)
    if not kernels.in_range(mean, scatter, SMALLEST_SQUARES, LARGEST_SQUARES):
        if whole is not None and not np.isfinite(scatter).all():
            whole.check_finite()
        design.check_range(mean[0, width], mean[0, :width], scatter[0].diagonal())
    if design.weights is None:
        return CrossProducts(mean, scatter, design.n_features, design.n_rows, design.resolution)
    n_rows, log_weights = kernels.count_weights(table)
    return CrossProducts(mean, scatter, design.n_features, n_rows, design.resolution, log_weights)


def raw_products(design: Design) -> Floats:
    """Return X'X, weighted but not centred, of dense values that were checked before."""
    _, scatter = _measure_in_chunks(design, design.table(), False, centred=False)
    products: Floats = scatter[0]
    return products


def _measure_span(accumulator: "kernels.Accumulator", n_stripes: int = 1) -> tuple[Floats, Floats]:
    if n_stripes == 1:
        accumulator.add()
    else:
        run(lambda stripe: accumulator.add(stripe, n_stripes), range(n_stripes), n_stripes)
    return accumulator.moments()


def _measure_in_chunks(
    design: Design, table: "kernels.Table", precise: bool, *, centred: bool = True
) -> tuple[Floats, Floats]:
    width = design.n_features + design.n_targets
    check_memory(
        (8 if precise else 4) * width**2,
        f"The cross-products of {design.n_features:,} columns",
        "Use fewer columns, or a penalised model.",
    )
    size = max(_CHUNK_WORK / (design.row_values + 12) ** 2, _CHUNK_ROWS_PER_COLUMN * width)
    chunks = spans(design.n_rows, size)
    striped = (design.sparse is None or design.expansion is not None) and (
        width > _STRIPED_COLUMNS or (len(chunks) == 1 and design.n_rows * width**2 > _CHUNK_WORK)
    )
    n_stripes = thread_count(design.n_jobs) if striped else 1
    at_once = 1 if striped else 2 if width > _STRIPED_COLUMNS else _CHUNKS_AT_ONCE
    merged: list[tuple[Floats, Floats]] = []
    for first in range(0, len(chunks), at_once):
        merged += run(
            lambda span: _measure_span(
                kernels.Accumulator(table, *span, precise, centred), n_stripes
            ),
            chunks[first : first + at_once],
            design.n_jobs,
        )
        n_planes = len(merged[-1][1])
        if len(merged) > 1:
            merged = [kernels.merge(merged)]
    mean, scatter = merged[0]
    return mean, scatter if len(scatter) == n_planes else scatter[:1].copy()


class _Trial(NamedTuple):
    sums: CrossProducts
    needs_precision: bool


def measure_for_any_fit(design: Design) -> CrossProducts:
    """Return moments that stay good enough whatever they are merged with.

    Where least squares on a batch is well conditioned, its rounding errors are small beside
    its own scatter in every direction, and so beside any scatter that includes it.
    """

    def judge(sums: CrossProducts) -> _Trial:
        if sums.precise:
            return _Trial(sums, False)
        factor = factorise(sums)
        fit = factor.regress(sums.n_features, sums.scatter.shape[1])
        return _Trial(sums, too_coarse(sums, factor, fit))

    if design.n_rows <= 2 * design.n_features:
        return measure(design, precise=True)
    return solve_on_moments(design, judge).sums.widened()


class Judged(Protocol):
    """A result that knows whether float64 moments were enough for it."""

    @property
    def needs_precision(self) -> bool:
        """Whether it should be computed again from precise moments."""


Result = TypeVar("Result", bound=Judged)


def solve_on_moments(
    data: Design | CrossProducts,
    solve: Callable[[CrossProducts], Result],
    *,
    sample_first: bool = True,
) -> Result:
    """Solve from float64 moments where they suffice, and from double-double where not."""
    if isinstance(data, CrossProducts):
        return solve(data)
    if not (is_small(data) or (sample_first and _sample_needs_precision(data, solve))):
        result = solve(measure(data, precise=False))
        if not result.needs_precision:
            return result
    return solve(measure(data, precise=True))


def _sample_needs_precision(design: Design, solve: Callable[[CrossProducts], Judged]) -> bool:
    """Whether a float64 pass looks wasted. This only saves time: the whole is judged anyway."""
    n_rows = 8 * design.n_features + 256
    if design.n_rows < _SAMPLE_SHARE * n_rows or design.sparse is not None:
        return False
    sample = design.take(np.arange(n_rows) * (design.n_rows // n_rows))
    sums = measure(sample, precise=False, whole=design)
    if sums.n_rows <= 2 * design.n_features:
        return False
    mean, copies = sums.mean.copy(), design.n_rows / n_rows
    mean[:, -1] *= copies  # so that a ridge counts for as little as it will in the whole
    return solve(sums._replace(mean=mean, scatter=sums.scatter * copies)).needs_precision
