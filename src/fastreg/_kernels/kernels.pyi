# The interface of every compiled build, and of `fastreg._reference`. Kernels trust their
# arguments: `Design` and the solvers see to shapes, types and indices.

from collections.abc import Callable, Sequence
from typing import Any

from fastreg._base.types import Array, Floats, Indices

type _Compressed = tuple[Indices, Array, Floats]
type _Codes = tuple[Array, Array, slice, bool, Any]
type _Moments = tuple[Floats, Floats]

def aligned_zeros(shape: tuple[int, ...]) -> Floats: ...
def inner(a: Floats, b: Floats) -> float: ...

class Table:
    n_rows: int
    n_features: int
    n_targets: int
    def __init__(
        self,
        n_rows: int,
        n_features: int,
        parts: tuple[tuple[int, Any], ...],
        sparse: _Compressed | None = None,
        targets: Array | None = None,
        weights: Floats | None = None,
        rows: Indices | None = None,
        expansion: tuple[Floats, Floats, Indices] | None = None,
        codes: tuple[_Codes, ...] = (),
    ) -> None: ...
    def read(self, start: int, stop: int) -> Floats: ...

def look_up(codes: Array, lookup: Array) -> Array: ...
def encode_text(
    objects: Array, is_missing: Callable[[Any], bool]
) -> tuple[Array, list[str]] | None: ...
def count_codes(
    codes: Array, n_codes: int, weights: Floats | None = None
) -> tuple[Indices, Floats]: ...
def sum_by_level(table: Table, codes: _Codes, start: int, stop: int) -> Floats: ...
def find_ones(
    table: Table, searched: Floats, start: int, stop: int, most: int
) -> tuple[Indices, Array] | None: ...
def sum_pairs(
    rows: Array, columns: Array, weights: Floats | None, n_rows: int, n_columns: int
) -> _Compressed: ...
def add_sparse_product(
    out: Floats, matrix: _Compressed, x: Floats, sign: float = 1, transposed: bool = False
) -> None: ...
def normal_product(
    matrix: _Compressed, gains: Floats, x: Floats, start: int, stop: int
) -> Floats: ...
def sum_row_squares(
    matrix: _Compressed, gains: Floats, n_columns: int, start: int, stop: int
) -> Floats: ...
def sampled_products(matrix: _Compressed, dense: Floats, rows: Array, columns: Array) -> Floats: ...
def connect(matrix: _Compressed, n_columns: int) -> tuple[Array, Array]: ...
def subtract_products(scatter: Floats, left: Floats, right: Floats) -> None: ...

class Projection:
    width: int
    def __init__(self, table: Table, origin: Floats, matrix: Floats, offset: Floats) -> None: ...
    def read(self, start: int, stop: int) -> Floats: ...
    def sum_by_cluster(
        self,
        errors: Floats,
        clusters: Array,
        n_clusters: int,
        directions: Floats,
        start: int,
        stop: int,
    ) -> tuple[Floats, Floats]: ...

class Accumulator:
    def __init__(
        self, table: Table, start: int, stop: int, precise: bool, centred: bool = True
    ) -> None: ...
    def add(self, stripe: int = 0, n_stripes: int = 1) -> None: ...
    def moments(self) -> _Moments: ...

def weight_range(weights: Floats) -> tuple[float, float]: ...
def count_weights(table: Table) -> tuple[int, float]: ...
def merge(parts: Sequence[_Moments]) -> _Moments: ...
def uncentre(mean: Floats, scatter: Floats) -> _Moments: ...
def in_range(mean: Floats, scatter: Floats, smallest: float, largest: float) -> bool: ...
def add_rows(matrix: Floats, targets: Indices, sources: Indices, factors: Floats) -> None: ...

class Factor:
    rank: int
    n_constant: int
    order: Indices
    def __init__(
        self,
        mean: Floats,
        scatter: Floats,
        n: int,
        ridge: float | Floats,
        resolution: float | Floats,
    ) -> None: ...
    def root(self) -> Floats: ...
    def regress(self, first: int, stop: int) -> Floats: ...
    def solve(self, vectors: Floats) -> Floats: ...
    def whiten(self, vectors: Floats) -> Floats: ...
    def inverse_diagonal(self) -> Floats: ...
    def condition(self) -> float: ...

class SupportFactor:
    support: Indices

class Quadratic:
    def evaluate(self, coef: Floats) -> tuple[Floats, float]: ...
    def current_correlations(self) -> Floats: ...

class Gram(Quadratic):
    def __init__(self, scatter: Floats, size: int, target: int) -> None: ...
    def curvature(self, direction: Floats) -> Floats: ...
    def sums_of_squares(self, coefs: Floats) -> Floats: ...

class Columns(Quadratic):
    def curvature(self, support: Indices, direction: Floats) -> Floats: ...

class DenseColumns(Columns):
    def __init__(self, columns: Floats, target: Floats, diagonal: Floats) -> None: ...

class SparseColumns(Columns):
    def __init__(
        self, compressed: _Compressed, means: Floats, ones: Floats, target: Floats, diagonal: Floats
    ) -> None: ...

class SparseGram(Columns):
    def __init__(
        self,
        compressed: _Compressed,
        means: Floats,
        weight: float,
        products: Floats,
        total: float,
        diagonal: Floats,
    ) -> None: ...

class Evaluated(Quadratic):
    def __init__(self, function: Callable[[Floats], tuple[Floats, float]], size: int) -> None: ...

class CoordinateDescent:
    def __init__(
        self, problem: Quadratic, penalty: Floats, coef: Floats, factor: SupportFactor | None = None
    ) -> None: ...
    def path(
        self, l1: Floats, l2: Floats, tol: float, max_iter: int
    ) -> tuple[Floats, Floats, Floats, Floats, Indices]: ...

def largest_excess(
    correlations: Floats, l1: Floats, penalty: Floats, scale: Floats
) -> tuple[Floats, Floats]: ...
def descend(
    problem: Quadratic,
    weight: float,
    means: Floats,
    rates: Floats,
    limits: Floats,
    l1: float,
    l2: float,
    momentum: float,
    accelerate: bool,
    state: Floats,
    schedule: Floats,
    costs: Floats,
    history: Floats | None,
) -> tuple[int, bool]: ...

class Epoch:
    def __init__(
        self,
        table: Table,
        dense: Floats,
        sparse: Floats,
        batch_size: int,
        rate: float,
        power: float,
        decay_steps: float,
        momentum: float,
        l1: float,
        l2: float,
        weight_scale: float,
        cautious: bool,
    ) -> None: ...
    def run(self, step: int) -> tuple[int, bool]: ...

def predict(
    table: Table, coef: Any, intercept: Any, out: Floats, start: int, stop: int
) -> bool: ...
def correlate(table: Table, vector: Floats, start: int, stop: int) -> Floats: ...
def sum_loss(
    table: Table,
    parameters: tuple[int, float, float, float, float],
    point: Floats,
    shift: Floats | None,
    with_scale: bool,
    outputs: tuple[Floats | None, ...],
    start: int,
    stop: int,
) -> Floats: ...
def correlate_residuals(
    table: Table, coef: Floats, intercept: float, with_target: bool, start: int, stop: int
) -> tuple[Floats, float, float]: ...
def column_moments(matrix: Array, weights: Floats, out: Floats) -> None: ...
def sparse_column_moments(compressed: _Compressed, weights: Floats, out: Floats) -> None: ...
def leave_one_out(
    rows: Projection,
    target_means: Floats,
    gains: Floats,
    coefs: Floats,
    base: float,
    start: int,
    stop: int,
    leverages: Floats | None = None,
    residuals: Floats | None = None,
) -> Floats: ...
def sort_by_group(codes: Indices, n_groups: int) -> tuple[Indices, Indices]: ...
def regress_groups(
    table: Table,
    starts: Indices,
    ridge: float,
    resolution: float | Floats,
    centre: bool,
    pooled: Floats,
    pooled_rank: int,
    out: Floats,
) -> None: ...
def sum_window(
    table: Table, windows: Any, half_life: float, precise: bool, start: int, stop: int
) -> Floats: ...
def fit_windows(
    table: Table,
    windows: Any,
    model: Any,
    start: int,
    stop: int,
    earlier: list[tuple[Floats, int]],
    out: Floats,
    unsure: Array,
) -> Floats: ...
def refit_windows(
    table: Table,
    windows: Any,
    model: Any,
    start: int,
    stop: int,
    earlier: list[tuple[Floats, int]],
    earlier_squared: list[tuple[Floats, int]],
    out: Floats,
    unsure: Array,
) -> None: ...
def is_pair(truth: object, predicted: object) -> bool: ...
def error_sums(
    truth: Array, predicted: Array, weights: Floats | None, origin_row: int, start: int, stop: int
) -> list[tuple[float, float, float, float, float, float]]: ...
def subtract(truth: Array, predicted: Array, out: Floats, start: int, stop: int) -> bool: ...

class TreeBuilder:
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
    ) -> None: ...
    def grow(self, nodes: Array, gains: Floats) -> int: ...

def walk_trees(
    table: Table, nodes: Array, roots: Indices, out: Floats, start: int, stop: int
) -> bool: ...
def average_trees(
    table: Table, nodes: Array, roots: Indices, columns: Indices, shares: Floats, unknown: Floats
) -> Floats: ...
