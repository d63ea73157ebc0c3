"""Which route solves a task, from estimated costs. A route changes the time, never the answer.

Costs are in multiply-adds of the tiled product, of which a core does about 25 in a nanosecond.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastreg._base.checks import fits_in_memory
from fastreg._data.design import Design
from fastreg._moments.blocks import LARGE_FACTOR, wants_blocks
from fastreg._moments.problem import Problem
from fastreg._moments.products import MANY_FEATURES
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.task import Task

CHOLESKY, PRECISE_CHOLESKY, SPECTRAL = "cholesky", "precise cholesky", "spectral"
DUAL, ROW_SPACE, CONJUGATE_GRADIENT = "dual", "row space", "conjugate gradient"
ELIMINATION, PRECISE_ELIMINATION = "elimination", "precise elimination"
GRAM_DESCENT, PRECISE_DESCENT = "gram descent", "precise descent"
WORKING_SET, ACTIVE_SET = "working set", "active set"
_ON_PRODUCTS = CHOLESKY, PRECISE_CHOLESKY, SPECTRAL, GRAM_DESCENT, PRECISE_DESCENT

_PRECISE = 4  # a multiply-add in double-double
_READ, _SCATTER, _HOLD = 25, 150, 300  # reading a value; adding a sparse pair; an entry of X'X
_PASS_OVERHEAD = 1.5e6  # of Python, per pass
_ITERATIONS, _SET_PASSES = 80, 16  # passes that conjugate gradients, and working sets, tend to take
_SPECTRAL_ALPHAS = 12  # more take longer to factor one by one than one decomposition does
_RANKED = 2500  # least squares also reports the rank, and so is factored up to this size
_LEAST_SET, _SAMPLE_ROWS = 80, 1024  # the smallest working set; the rows that foretell its size
_COLUMNS_PER_PASS = 32  # cross-products of so many columns cost one pass of gradient descent
_GROUP_KERNEL_WORK = 2**27  # rows times columns squared; a larger group is quicker on its own
# However few the rows, the cross-products of so few features cost less than working sets' overhead.
_FEW_FEATURES, _FEW_FOR_A_PATH = 400, 600
_SMALL_RIDGE = 6e5  # multiply-adds in double-double, which take as long as setting up the dual
_DEEP_PATH = 0.01  # its last alpha over its first
_MANY_FACTORS = 5
_MANY_COLUMNS, _NEARLY_SQUARE = 128, 1.5  # from which leave-one-out may use the rows' products

MOST_DENSE = 512  # features whose curvature is quick to factor, however sparse or few the rows

_forced: list[str] = []


@contextmanager
def forcing(route: str) -> Iterator[None]:
    """Make every plan begin with one route, wherever that can solve the task. For tests."""
    _forced.append(route)
    try:
        yield
    finally:
        _forced.pop()


def plan(problem: Problem, task: Task) -> tuple[str, ...]:
    """Return the routes to try in turn: the cheapest, and then ever surer ones."""
    smooth = task.is_smooth
    if problem.is_tiny and smooth and task.is_final and not (_forced or problem.design.codes):
        return PRECISE_CHOLESKY, ROW_SPACE  # weighing the costs would take longer
    forced = _forced[-1] if _forced else None
    if forced in (ELIMINATION, PRECISE_ELIMINATION) and smooth and problem.spans:
        return forced, PRECISE_ELIMINATION
    if problem.absorbs:
        return ELIMINATION, PRECISE_ELIMINATION
    first = _ridge_route(problem, task) if smooth else _elastic_net_route(problem, task)
    if forced and forced in (_SURER_RIDGE if smooth else _SURER_NET) and forced != ELIMINATION:
        first = forced if problem.rows or forced in _ON_PRODUCTS else first
    if first == ELIMINATION and _has_many_factors(problem) and _is_one_ridge(problem, task):
        return CONJUGATE_GRADIENT, ELIMINATION, PRECISE_ELIMINATION
    if first == CONJUGATE_GRADIENT and (direct := _direct_route(problem.design)):
        return first, direct, *_SURER_RIDGE[direct]
    return first, *(_SURER_RIDGE if smooth else _SURER_NET)[first]


_SURER_RIDGE = {
    CHOLESKY: (PRECISE_CHOLESKY, ROW_SPACE),
    PRECISE_CHOLESKY: (ROW_SPACE,),
    SPECTRAL: (PRECISE_CHOLESKY, ROW_SPACE),
    DUAL: (ROW_SPACE,),
    ROW_SPACE: (),
    CONJUGATE_GRADIENT: (),
    ELIMINATION: (PRECISE_ELIMINATION,),
}
_SURER_NET = {
    GRAM_DESCENT: (PRECISE_DESCENT, ACTIVE_SET),
    PRECISE_DESCENT: (ACTIVE_SET,),
    WORKING_SET: (ACTIVE_SET,),
    ACTIVE_SET: (),
}


def uses_products(problem: Problem, task: Task) -> bool:
    """Whether a task is solved from cross-products, which folds and targets can then share."""
    return plan(problem, task)[0] in _ON_PRODUCTS


def _pass_cost(rows: Design) -> float:
    return _READ * rows.n_rows * rows.row_values + _HOLD * rows.n_features + _PASS_OVERHEAD


def _products_cost(rows: Design) -> float:
    n, p = rows.n_rows, rows.n_features
    dense = sum(part.shape[1] for _, part in rows.parts) if rows.expansion is None else 0
    entries = (rows.row_values - dense) / 3
    scattered = _PRECISE * dense**2 / 2 + _READ * dense * entries + _SCATTER * entries**2
    return n * min(p * p / 2, scattered) + _HOLD * p * p


def _direct_cost(rows: Design, n_factors: int) -> float:
    size = min(rows.n_rows, rows.n_features)
    gram = _products_cost(rows) * (size / rows.n_features) ** 2
    return gram + _PRECISE * min(n_factors, _SPECTRAL_ALPHAS) * size**3 / 6


def _direct_route(rows: Design) -> str | None:
    """Return the route that factors a matrix, if there is room for it."""
    is_wide = rows.n_features > rows.n_rows
    if not fits_in_memory(8 * min(rows.n_rows, rows.n_features) ** 2):
        return None
    return DUAL if is_wide else PRECISE_CHOLESKY


def affordable_passes(problem: Problem) -> int | None:
    """Return how many passes cost as much as factoring would, or None if that is impossible."""
    rows = problem.design
    if _has_many_factors(problem) and not _forced:
        return _ITERATIONS * len(problem.spans)
    passes = int(_ITERATIONS + 2 * _direct_cost(rows, 1) / _pass_cost(rows))
    return passes if _direct_route(rows) else None


def has_many_levels(problem: Problem) -> bool:
    """Whether factors are absorbed, or are large beside the other features."""
    if ELIMINATION in _forced[-1:]:
        return bool(problem.spans)
    spans = problem.spans if problem.n_features > LARGE_FACTOR or problem.absorbs else []
    n_levels = sum(span.size for span in spans)
    n_others = problem.n_features - n_levels
    is_narrow = n_others <= min(n_levels, problem.n_rows / 2) if spans else False
    return problem.absorbs or (is_narrow and (wants_blocks(spans) or n_levels > _RANKED))


def _is_elimination_cheaper(problem: Problem, task: Task) -> bool:
    if not has_many_levels(problem):
        return False
    if problem.known_blocks is not None:
        return True
    n_factors, p = len(problem.spans), problem.n_features
    passes = n_factors * (n_factors + 1) / 2 * (_SCATTER * problem.design.n_rows + _PASS_OVERHEAD)
    return (
        passes < 3 * _HOLD * p * p + _PRECISE * min(len(task.alphas), _SPECTRAL_ALPHAS) * p**3 / 6
    )


def _has_many_factors(problem: Problem) -> bool:
    """Whether counting each pair of factors costs as much as many passes."""
    return len(problem.spans) >= _MANY_FACTORS and has_many_levels(problem)


def _is_one_ridge(problem: Problem, task: Task) -> bool:
    """Whether it is a single ridge fit to little else than factors, which are yet to be counted."""
    n_others = problem.n_features - sum(span.size for span in problem.spans)
    is_one = len(task.alphas) * problem.n_targets == 1 and task.alphas[0] > 0 and task.is_final
    return bool(is_one and not problem.known_blocks and n_others <= 2)


def _ridge_route(problem: Problem, task: Task) -> str:
    rows, n_alphas = problem.rows, len(task.alphas)
    if (
        problem.known is None
        and problem.n_features > LARGE_FACTOR
        and _is_elimination_cheaper(problem, task)
    ):
        return ELIMINATION
    if rows is not None and not problem.has_products:
        if rows.is_sparse and rows.expansion is None:
            iterating = _ITERATIONS * n_alphas * problem.n_targets * _pass_cost(rows)
            is_ranked = not any(task.alphas) and min(rows.n_rows, rows.n_features) <= _RANKED
            if not is_ranked and (
                iterating < _direct_cost(rows, n_alphas) or not _direct_route(rows)
            ):
                return CONJUGATE_GRADIENT
        if (p := rows.n_features) > (n := problem.n_rows):
            is_one_ridge = n_alphas == 1 and task.alphas[0] > 0
            if is_one_ridge and p * p * (n / 2 + p / 6) < _SMALL_RIDGE:
                return PRECISE_CHOLESKY
            return DUAL
    if n_alphas > _SPECTRAL_ALPHAS and not task.is_final:
        return SPECTRAL
    if problem.is_precise and problem.n_features < MANY_FEATURES:
        return PRECISE_CHOLESKY
    is_plain = not any(task.alphas) or (task.shape is UNIFORM and not task.per_weight)
    return PRECISE_CHOLESKY if is_plain and problem.looks_coarse(min(task.alphas)) else CHOLESKY


def _elastic_net_route(problem: Problem, task: Task) -> str:
    needs_pass = problem.rows is not None and not problem.has_products
    if needs_pass and (
        _is_set_cheaper(problem, task) or not fits_in_memory(8 * problem.n_features**2)
    ):
        return WORKING_SET
    return PRECISE_DESCENT if task.is_final and problem.is_precise else GRAM_DESCENT


def _is_set_cheaper(problem: Problem, task: Task) -> bool:
    """Whether working sets cost less than the whole of the cross-products."""
    rows, n_alphas = problem.design, len(task.alphas)
    if (p := rows.n_features) > rows.n_rows:
        return p > (_FEW_FEATURES if n_alphas == 1 and task.is_final else _FEW_FOR_A_PATH)
    if problem.is_small:
        return False
    whole = _products_cost(rows)
    if rows.is_sparse:  # sweeps of sparse columns stay cheap however many are in use
        fills_up = task.alphas[-1] < _DEEP_PATH * task.alphas[0]  # and sets then have every column
        whole += n_alphas * (1 if fills_up else 4) * _READ * p * p
        return bool(2 * _SET_PASSES * n_alphas**0.75 * _pass_cost(rows) < whole)

    def cost(support: float) -> float:  # passes, copying the set, and its products as it grows
        return _SET_PASSES * _pass_cost(rows) + rows.n_rows * support * (_HOLD + 1.5 * support)

    if n_alphas > 1 or not task.l1_ratio or problem.n_targets * cost(_LEAST_SET) > whole:
        return False
    if (step := rows.n_rows // _SAMPLE_ROWS) < 4:  # foretelling would cost as much as it saves
        return True
    sample = Problem(rows.take(np.arange(_SAMPLE_ROWS) * step).for_target(0), problem.centre)
    if not sample.design.row_weights().any():
        return False
    columns = sample.columns
    entries = task.penalty(sample).entry_strengths(columns.correlate(columns.targets)[:, 0])
    support = np.count_nonzero(entries > task.l1_ratio * task.strengths(sample)[0])
    return cost(max(int(support), _LEAST_SET)) < whole


def curvature_route(problem: Problem) -> str:
    """Return how Newton steps are solved: by Cholesky, elimination or conjugate gradients."""
    if problem.rows is None:
        return CHOLESKY if problem.known_blocks is None else ELIMINATION
    if problem.n_features <= LARGE_FACTOR and not (_forced or problem.absorbs):
        return CHOLESKY
    first = plan(problem, Task((1.0,), is_final=False))[0]
    if first in (ELIMINATION, PRECISE_ELIMINATION):
        return ELIMINATION
    is_iterated = first in (CONJUGATE_GRADIENT, DUAL) and (
        _forced or problem.n_features > MOST_DENSE
    )
    return CONJUGATE_GRADIENT if is_iterated else CHOLESKY


def steps_by_rows(problem: Problem) -> bool:
    """Whether a ridge's Newton steps are quicker from the rows' products than by iterating."""
    is_short = problem.design.n_rows <= MOST_DENSE
    return is_short and plan(problem, Task((1.0,), is_final=False))[0] == DUAL


def descends_on_products(rows: Design, n_passes: int) -> bool:
    """Whether gradient descent is cheaper on cross-products than with that many passes."""
    p = rows.n_features
    most = min(_COLUMNS_PER_PASS * (n_passes + 2), max(rows.n_rows, _COLUMNS_PER_PASS))
    return p <= min(most, 256 if 4 * rows.row_values < p else 2000)


def fits_groups_in_kernel(rows: Design, n_groups: int) -> bool:
    """Whether groups are small enough for one kernel call to fit many of them."""
    p = rows.n_features
    return (rows.n_rows // n_groups + 8 * p) * p**2 < _GROUP_KERNEL_WORK


def leaves_out_by_rows(problem: Problem) -> bool:
    """Whether leave-one-out is cheaper from the products of the rows than of the columns."""
    n, p = problem.n_rows, problem.n_features
    return p + 1 >= n or (p >= _MANY_COLUMNS and n <= _NEARLY_SQUARE * p)
