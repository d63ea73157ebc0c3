"""A regression for every window: all in float64, and then the unsure ones in double-double."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats, Indices
from fastreg._data.design import Design
from fastreg._data.ranges import LARGEST_SQUARES, SMALLEST_SQUARES
from fastreg._moments.products import CANCELLATION_LIMIT, CONDITION_LIMIT
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run, thread_count

# Rows of one task. It also bounds the sums that float64 adds one by one, and so their rounding.
_SPAN_ROWS = 2**15
_BLOCK_ROWS = 256  # of the kernels' stack of moments

_Span = tuple[int, int]


class Windows(NamedTuple):
    """Which rows each window has, for rows in order of group. Lengths are in ticks, or in rows."""

    edges: Indices  # where each group starts, and where the last one stops
    times: Array | None = None  # int64 ticks
    length: int = 0  # 0 if no row ever leaves
    half_life: float = math.inf

    @property
    def longest(self) -> int:
        """A bound on the rows that are waiting to leave a window."""
        rows = int(np.diff(self.edges).max()) if self.length else 0
        return rows if self.times is not None else min(rows, self.length)

    def rows_at(self, first: int, i: int) -> int:
        """Return how many rows will leave the window of row i, whose group starts at `first`."""
        if self.times is None or not self.length:
            return min(i + 1 - first, self.length)
        outside = max(int(self.times[i]) - self.length, np.iinfo(np.int64).min)
        return i + 1 - first - int(np.searchsorted(self.times[first:i], outside, "right"))


class Model(NamedTuple):
    """What to fit to each window."""

    ridge: float
    centre: bool
    min_rows: int
    resolution: Floats  # of each feature
    limits: tuple[float, float] = CONDITION_LIMIT, CANCELLATION_LIMIT  # of float64


def _cut(windows: Windows) -> list[_Span]:
    """Return the spans of rows for the tasks.

    A cut within a group changes the rounding after it, so it depends only on that group's earlier
    rows. A span is no shorter than its first window, which it has to sum.
    """
    edges = windows.edges
    cuts = {*edges[np.searchsorted(edges, range(0, edges[-1], _SPAN_ROWS))].tolist()}
    for g in np.flatnonzero(np.diff(edges) > _SPAN_ROWS):
        first, stop = edges[g : g + 2].tolist()
        cut = first
        while cut < stop:
            cuts.add(cut)
            cut += max(_SPAN_ROWS, windows.rows_at(first, cut))
        cuts.add(stop)
    return list(pairwise(sorted({*cuts, int(edges[-1])})))


def _sum_earlier(
    design: Design, windows: Windows, spans: list[_Span], half_life: float, *, precise: bool
) -> dict[_Span, list[tuple[Floats, int]]]:
    """Return, for spans of growing windows, the moments and stops of their groups' earlier ones."""
    if windows.length:
        return {span: [] for span in spans}
    edges, table = windows.edges, design.table()
    firsts = edges[np.searchsorted(edges, [start for start, _ in spans], "right") - 1].tolist()
    stops = {
        span: range(first + _SPAN_ROWS, span[0] + 1, _SPAN_ROWS)
        for span, first in zip(spans, firsts, strict=True)
    }

    def add(stop: int) -> tuple[Floats, int]:
        return kernels.sum_window(table, windows, half_life, precise, stop - _SPAN_ROWS, stop), stop

    needed = sorted(set[int]().union(*stops.values()))
    sums = dict(zip(needed, run(add, needed, design.n_jobs), strict=True))
    return {span: [sums[stop] for stop in stops[span]] for span in spans}


def _check_room(design: Design, windows: Windows, width: int, n_spans: int) -> None:
    size, longest = design.n_features + 9, windows.longest
    stacked = min(longest, _BLOCK_ROWS) + longest // _BLOCK_ROWS + 20
    held = stacked * min(thread_count(design.n_jobs), n_spans) + 2 * n_spans * (not windows.length)
    check_memory(
        design.n_rows * (width + 1) + 2 * size * (size * held + _BLOCK_ROWS),
        f"Rolling fits of {design.n_rows:,} rows and {design.n_features:,} columns",
        "Use fewer columns, or pass some groups at a time.",
    )


def _check_range(design: Design, largest: Floats) -> None:
    """Refuse an infinity, or a column whose squares float64 cannot hold."""
    weight = 1.0 if design.weights is None else float(np.fmax.reduce(design.weights)) or 1.0
    most = math.sqrt(LARGEST_SQUARES / max(4 * weight * design.n_rows, 1))
    least = math.sqrt(SMALLEST_SQUARES / min(weight, 1)) / np.finfo(np.float64).eps
    for j in np.flatnonzero((largest > most) | ((largest > 0) & (largest < least))).tolist():
        assert design.names is not None
        name = "y" if j == design.n_features else f"column {design.names(j)!r}"
        if largest[j] < math.inf:
            raise ValueError(
                f"The values of {name} reach {largest[j]:g}, so their squares leave the range of "
                "float64. Rescale them."
            )
        values = design.targets() if name == "y" else design.table().read(0, design.n_rows)[:, j]
        row = design.chosen(np.arange(design.n_rows))[np.isinf(values).ravel()].min()
        raise ValueError(f"There is an infinity in {name}, at row {row}. Make it NaN to skip it.")


def fit_rolling(design: Design, windows: Windows, model: Model, *, has_errors: bool) -> Floats:
    """Return for each stored row its coefficients, intercept, forecast and any standard errors."""
    spans, half_life = _cut(windows), windows.half_life
    width = (design.n_features + 1) * (1 + has_errors) + 1
    _check_room(design, windows, width, len(spans))
    out, unsure = np.empty((design.n_rows, width)), np.zeros(design.n_rows, np.uint8)
    table, is_sandwich = design.table(), has_errors and half_life < math.inf
    if is_sandwich:  # which only the precise kernel has
        model = model._replace(limits=(-math.inf, 0))
    earlier = _sum_earlier(design, windows, spans, half_life, precise=False)

    def fit(span: _Span) -> Floats:
        return kernels.fit_windows(table, windows, model, *span, earlier[span], out, unsure)

    _check_range(design, np.max(run(fit, spans, design.n_jobs), axis=0))
    spans = [(start, stop) for start, stop in spans if unsure[start:stop].any()]
    earlier = squared = _sum_earlier(design, windows, spans, half_life, precise=True)
    if is_sandwich:
        squared = _sum_earlier(design, windows, spans, half_life / 2, precise=True)

    def refit(span: _Span) -> None:
        sums = earlier[span], squared[span]
        kernels.refit_windows(table, windows, model, *span, *sums, out, unsure)

    run(refit, spans, design.n_jobs)
    return out
