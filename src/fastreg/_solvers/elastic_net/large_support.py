"""The elastic net without a Gram matrix: sweeps of the columns, and Newton steps."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from fastreg._base.checks import fits_in_memory
from fastreg._base.types import Floats
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import conjugate_gradient, diagonal_preconditioner, dot
from fastreg._solvers.elastic_net.blocks import Block
from fastreg._solvers.elastic_net.dual_newton import dual_newton
from fastreg._solvers.elastic_net.fits import PathFits
from fastreg._solvers.penalty import Penalty

# A Newton step is rough: it ends after this many passes, or once the slopes fell to this share.
_MOST_PASSES, _STEP_GAIN = 100, 1e-2
_RUNAWAY = 10  # or once it is this many times as long as the coefficients
# The dual's factors cost so many values of a pass per cubed row; stalled sweeps, so many passes.
_DUAL_COST, _LEAST_PASSES = 0.3, 40
_WEAKEST_RIDGE = 1e12  # a column's squares over its ridge, up to which the dual is worth trying
_LENGTHS = (1, 0.3, 0.1)


class LargeSupport:
    """Sweeps while they gain quickly, and takes a Newton step whenever they stall."""

    def __init__(self, block: Block, squares: Floats, penalty: Penalty, coef: Floats) -> None:
        self.block, self.squares, self.penalty, self.coef = block, squares, penalty, coef
        self.problem = block.quadratic(squares)
        self.solver = kernels.CoordinateDescent(self.problem, penalty.table, coef)
        self.n_passes = 0

    def solve(
        self, l1: float, l2: float, tol: float, max_iter: int, most_passes: float
    ) -> PathFits:
        """Solve from `coef`, stopping short once `n_passes` exceeds `most_passes`."""
        sweeps, start, has_tried_dual = 0, self.n_passes, False
        while True:
            fit = PathFits(
                *self.solver.path(np.array([l1]), np.array([l2]), tol, max_iter - sweeps)
            )
            sweeps += fit.sweeps[0]
            self.n_passes += fit.sweeps[0] + 2
            if fit.gaps[0] <= tol or sweeps >= max_iter or self.n_passes > most_passes:
                return fit._replace(sweeps=np.array([sweeps]))
            penalty, optimum = self.penalty.times(l1, l2), None
            if not has_tried_dual and self._suits_dual(penalty, self.n_passes - start):
                optimum, has_tried_dual = dual_newton(self.block, penalty, self.coef), True
            if optimum is None:
                self._newton_step(penalty)
            else:
                self.coef[:] = optimum

    def _suits_dual(self, penalty: Penalty, n_passes: int) -> bool:
        """Whether `dual_newton` applies, and costs no more than the passes so far and to come."""
        n = len(self.block.columns.roots)
        return bool(
            np.count_nonzero(self.coef) > n
            and (self.squares < _WEAKEST_RIDGE * penalty.l2)[penalty.movable].all()
            and _DUAL_COST * n**3 <= (n_passes + _LEAST_PASSES) * self.block.n_values
            and fits_in_memory(4 * n * n)
        )

    def _newton_step(self, penalty: Penalty) -> None:
        """Move the free coefficients towards their optimum."""
        coef = self.coef
        smooth = (penalty.lower < coef) & (coef < penalty.upper) & ((coef != 0) | (penalty.l1 == 0))
        free = np.flatnonzero(smooth & (self.squares > 0))
        own, start = penalty.take(free), coef[free]
        l1, l2, lower, upper = own.table
        gradient = self.problem.current_correlations()[free] - l2 * start - l1 * np.sign(start)

        def curvature(direction: Floats) -> Floats:
            self.n_passes += 1
            image: Floats = self.problem.curvature(free, direction) + l2 * direction
            return image

        diagonal = self.squares[free] + l2
        size = dot(start * diagonal, start)
        longest = _RUNAWAY**2 * size if size and not l2.all() else np.inf  # a ridge limits it
        step, second_derivative = _rough_solution(curvature, gradient, diagonal, longest)
        coef[free], gain = _best_on_ray(start, step, dot(gradient, step), second_derivative, own)
        # Where many coefficients meet zero or a bound, stopping each there gains more.
        lower = np.where((l1 > 0) & (start > 0), np.maximum(lower, 0), lower)
        upper = np.where((l1 > 0) & (start < 0), np.minimum(upper, 0), upper)
        for length in _LENGTHS:
            moved = np.clip(start + length * step, lower, upper)
            if np.array_equal(moved, start + length * step):
                return
            if dot(moved - start, gradient - curvature(moved - start) / 2) > gain:
                coef[free] = moved
                return


def _rough_solution(
    curvature: Callable[[Floats], Floats], gradient: Floats, diagonal: Floats, longest: float
) -> tuple[Floats, float]:
    """Return a step towards the solution of H step = gradient, and step . H step."""
    step = np.zeros_like(gradient)
    left = gradient
    goal = _STEP_GAIN**2 * dot(gradient / diagonal, gradient)
    steps = conjugate_gradient(curvature, gradient, diagonal_preconditioner(1 / diagonal))
    for step, left, size in islice(steps, _MOST_PASSES):  # noqa: B007
        if size <= goal or dot(step * diagonal, step) > longest:
            break
    return step, dot(step, gradient - left)


def _best_on_ray(
    start: Floats, step: Floats, gradient: float, second_derivative: float, penalty: Penalty
) -> tuple[Floats, float]:
    """Return the lowest point from `start` along `step`, and how much lower it is.

    The slope starts at -gradient, grows by `second_derivative`, and jumps wherever a coefficient
    crosses zero or meets a bound. So a long step along dependent columns ends at the right kink.
    """
    if not (gradient > 0 and second_derivative > 0):
        return start, 0.0
    l1, lower, upper = penalty.l1, penalty.lower, penalty.upper
    kinks = np.append(np.zeros_like(start), np.where(step > 0, upper, lower))
    jumps = np.append(2 * l1 * np.abs(step), np.full_like(start, np.inf))
    with np.errstate(all="ignore"):
        times = (kinks - np.tile(start, 2)) / np.tile(step, 2)
    ahead = np.flatnonzero((times > 0) & (times < gradient / second_derivative))
    ahead = ahead[np.argsort(times[ahead])]
    # Each segment between kinks ends at the next kink, or where its own slope reaches zero.
    ends = np.append(times[ahead], np.inf)
    flats = (gradient - np.cumsum([0, *jumps[ahead]])) / second_derivative
    k = int(np.argmax(flats <= ends))
    length = max(flats[k], ends[k - 1] if k else 0)
    moved, reached = np.clip(start + length * step, lower, upper), ahead[ends[:-1] == length]
    moved[reached % len(start)] = kinks[reached]
    passed = ahead[ends[:-1] < length]
    return moved, length * (gradient - second_derivative * length / 2) - dot(
        jumps[passed], length - times[passed]
    )
