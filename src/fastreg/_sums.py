"""The moments of a design: measuring them to the precision a problem needs, and merging them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fastreg._backend import kernels
from fastreg._checks import check_memory
from fastreg._data.design import LARGEST_SQUARES, SMALLEST_SQUARES, Design
from fastreg._data.powers import Steps
from fastreg._parallel import run, spans, thread_count
from fastreg._typing import Floats, Indices

# Float64 moments are accepted while they leave about twelve digits of the coefficients...
CONDITION_LIMIT = 1e3
# ...and nine of the residual sum of squares, which is a difference of much larger sums.
CANCELLATION_LIMIT = 1e7

WIDE_NOISE = 2.0**-90  # relative rounding error of double-double sums
_ALWAYS_PRECISE = 2**19  # rows times columns squared: double-double costs microseconds
_CHUNK_WORK = 2e7  # the same measure, per task: about half a millisecond
_CHUNK_ROWS_PER_COLUMN = 40  # so that reading a chunk outweighs merging it
_CHUNKS_AT_ONCE = 16  # bounds the memory of unmerged chunks
_STRIPED_COLUMNS = 256  # wider, threads share one set of sums instead of having one each
_SAMPLE_SHARE = 64  # one row in this many predicts whether float64 will do


class Sums(NamedTuple):
    """The weight, means and centred cross-products of the features and then the targets.

    The first axis of each array holds high and low parts. `scatter` has low parts only where
    it is as accurate as any fit to it needs.
    """

    mean: Floats  # the total weight comes last
    scatter: Floats
    n_features: int
    n_rows: int  # of positive weight
    resolution: float | Floats
    log_weights: float = 0.0  # their sum, for the likelihood

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, tuple(self)

    @property
    def precise(self) -> bool:
        """Whether measuring again could not improve a fit."""
        return len(self.scatter) == 2

    @property
    def weight(self) -> float:
        """The total weight."""
        return float(self.mean[0, -1])

    @property
    def n_targets(self) -> int:
        """The number of targets."""
        return self.scatter.shape[1] - self.n_features  # type: ignore[no-any-return]

    @property
    def means(self) -> Floats:
        """The mean of each column."""
        return self.mean[0, :-1]

    @property
    def spreads(self) -> Floats:
        """The centred sum of squares of each column."""
        return self.scatter[0].diagonal()  # type: ignore[no-any-return]

    def target_variance(self) -> float:
        """Return the weighted variance of the targets, averaged over them."""
        return float(self.spreads[self.n_features :].mean() / self.weight)

    def about(self, *, centre: bool) -> "Sums":
        """Return the moments about the means, or about zero for a fit with no intercept."""
        if centre:
            return self
        mean, scatter = kernels.uncentre(self.mean, self.scatter)
        return Sums(mean, scatter, *self[2:])

    def widened(self) -> "Sums":
        """Return the moments with low parts, so that merging them rounds nothing more."""
        if self.precise:
            return self
        return self._replace(scatter=np.concatenate([self.scatter, np.zeros_like(self.scatter)]))

    def select(self, features: Indices, targets: Sequence[int] | None = None) -> "Sums":
        """Return the moments of some columns."""
        chosen = range(self.n_targets) if targets is None else targets
        resolution = self.resolution
        kept = np.concatenate([features, self.n_features + np.array(chosen, dtype=np.intp)])
        return self._replace(
            mean=self.mean.take(np.append(kept, -1), axis=1),
            scatter=self.scatter.take(kept, axis=1).take(kept, axis=2),
            n_features=len(features),
            resolution=resolution[features] if isinstance(resolution, np.ndarray) else resolution,
        )

    def recombine(self, sources: Indices, steps: Steps, kept: Indices) -> "Sums":
        """Return the moments of linear combinations of the features.

        Working columns start as the features in `sources`, or as zeros where that is -1, and
        a column of ones follows them. After the `steps`, the `kept` ones are the features.
        """
        n, size = len(sources), self.scatter.shape[1]
        order = np.concatenate(
            [np.where(sources < 0, size, sources), [size], np.arange(self.n_features, size)]
        )
        matrix = np.zeros((2, size + 1, size + 2))  # the means ride along as a last column
        matrix[: len(self.scatter), :size, :size], matrix[:, :size, -1] = (
            self.scatter,
            self.mean[:, :size],
        )
        matrix = matrix.take(order, axis=1).take(np.append(order, size + 1), axis=2)
        matrix[0, n, -1] = 1
        sizes = np.column_stack([np.sqrt(matrix[0].diagonal()), np.abs(matrix[0, :, -1])])[None]
        kernels.add_rows(sizes, *steps[:2], np.abs(steps[2]))
        kernels.add_rows(matrix, *steps)
        rows = np.concatenate([kept, np.arange(n + 1, len(order))])
        mean = np.column_stack([matrix[:, rows, -1], self.mean[:, -1]])
        matrix = np.ascontiguousarray(matrix[:, rows, :-1].transpose(0, 2, 1))
        kernels.add_rows(matrix, *steps)
        scatter = matrix[: len(self.scatter)].take(rows, axis=1)
        # What cancels to rounding noise was meant to be constant, or zero.
        constant = scatter[0].diagonal() <= WIDE_NOISE * sizes[0, rows, 0] ** 2
        scatter[:, constant], scatter[:, :, constant] = 0, 0
        mean[:, :-1] *= ~constant | (mean[0, :-1] ** 2 > WIDE_NOISE * sizes[0, rows, 1] ** 2)
        resolution = self.resolution
        if isinstance(resolution, np.ndarray):
            resolution = np.append(resolution, np.finfo(np.float64).eps)[sources[kept]]
        return self._replace(
            mean=np.ascontiguousarray(mean),
            scatter=scatter,
            n_features=len(kept),
            resolution=resolution,
        )

    def for_target(self, k: int) -> "Sums":
        """Return the moments with one of the targets."""
        return self if self.n_targets == 1 else self.select(np.arange(self.n_features), [k])


def _unpickle(mean: Floats, scatter: Floats, *rest: Any) -> Sums:
    """Copy the arrays, which a pickle's buffers may leave unaligned."""
    return Sums(np.array(mean), np.array(scatter), *rest)


def merge(parts: Sequence[Sums]) -> Sums:
    """Return the moments of all the parts' rows."""
    mean, scatter = kernels.merge([part[:2] for part in parts])
    resolution = parts[0].resolution
    for part in parts:
        if part.resolution is not resolution:
            resolution = np.maximum(resolution, part.resolution)
    return Sums(
        mean,
        scatter if all(part.precise for part in parts) else scatter[:1].copy(),
        parts[0].n_features,
        sum(part.n_rows for part in parts),
        resolution,
        sum(part.log_weights for part in parts),
    )


def is_small(design: Design) -> bool:
    """Whether precise moments cost too little to be worth avoiding."""
    return design.n_rows * (design.n_features + 8) ** 2 <= _ALWAYS_PRECISE


def measure(design: Design, *, precise: bool, whole: Design | None = None) -> Sums:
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
        return Sums(mean, scatter, design.n_features, design.n_rows, design.resolution)
    n_rows, log_weights = kernels.count_weights(table)
    return Sums(mean, scatter, design.n_features, n_rows, design.resolution, log_weights)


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


def factorise(sums: Sums, ridge: float | Floats = 0.0) -> "kernels.Factor":
    """Return the pivoted Cholesky factor of the features' scatter plus a ridge."""
    return kernels.Factor(sums.mean, sums.scatter, sums.n_features, ridge, sums.resolution)


def too_coarse(sums: Sums, factor: "kernels.Factor", fit: Floats) -> bool:
    """Whether the moments behind a result of `factor.regress` should have been precise."""
    return not sums.precise and (
        factor.condition() > CONDITION_LIMIT
        or bool((sums.spreads[sums.n_features :] > CANCELLATION_LIMIT * fit[0, :, -1]).any())
    )


class _Trial(NamedTuple):
    sums: Sums
    needs_precision: bool


def measure_for_any_fit(design: Design) -> Sums:
    """Return moments that stay good enough whatever they are merged with.

    Where least squares on a batch is well conditioned, its rounding errors are small beside
    its own scatter in every direction, and so beside any scatter that includes it.
    """

    def judge(sums: Sums) -> _Trial:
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
    data: Design | Sums, solve: Callable[[Sums], Result], *, sample_first: bool = True
) -> Result:
    """Solve from float64 moments where they suffice, and from double-double where not."""
    if isinstance(data, Sums):
        return solve(data)
    if not (is_small(data) or (sample_first and _sample_needs_precision(data, solve))):
        result = solve(measure(data, precise=False))
        if not result.needs_precision:
            return result
    return solve(measure(data, precise=True))


def _sample_needs_precision(design: Design, solve: Callable[[Sums], Judged]) -> bool:
    """Whether a float64 pass looks wasted. This only saves time: the whole is judged anyway."""
    n_rows = 8 * design.n_features + 256
    if design.n_rows < _SAMPLE_SHARE * n_rows or design.sparse is not None:
        return False
    sample = design.take(np.arange(n_rows) * (design.n_rows // n_rows))
    sums = measure(sample, precise=False, whole=design)
    return sums.n_rows > 2 * design.n_features and solve(sums).needs_precision
