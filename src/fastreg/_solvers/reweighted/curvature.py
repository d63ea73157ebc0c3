"""Solving with the weighted cross-products of [X 1] plus a ridge, by the plan's route."""

import copy
import math
from itertools import islice
from typing import Any

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.columns import product
from fastreg._moments.level_sums import measure_blocks
from fastreg._moments.measuring import measure
from fastreg._moments.problem import Problem, Products
from fastreg._moments.products import CrossProducts, factorise
from fastreg._runtime.backend import kernels
from fastreg._solvers.conjugate_gradient import conjugate_gradient, diagonal_preconditioner, dot
from fastreg._solvers.effects.elimination import Elimination
from fastreg._solvers.effects.system import EffectsSystem
from fastreg._solvers.least_squares.dual import DualProblem
from fastreg._solvers.penalty import PenaltyShape
from fastreg._solvers.plan import CHOLESKY, ELIMINATION, steps_by_rows
from fastreg._solvers.quadratic import RowQuadratic

_COARSE, _REGULAR = 1e10, 1e4  # condition numbers
_ITERATED, _ROUGH = 1e-14, 1e-6  # the share of a gradient's square that may be left
_MOST_PASSES = 2000


class Curvature:
    """Gradients and steps have an entry for each feature and then one for the intercept."""

    condition = 1.0
    rank: int | None = None  # of the features, if it is known
    dependent: Indices = np.zeros(0, dtype=np.intp)  # features that every step leaves alone

    @property
    def is_coarse(self) -> bool:
        """Whether float64 products would leave a step under six digits."""
        return self.condition > _COARSE

    def solve(self, gradient: Floats) -> Floats:
        """Return the Newton step."""
        raise NotImplementedError

    def rough(self) -> Curvature:
        """Return a solver that gives about three digits, if that is quicker; else this one."""
        return self


class Centred(Curvature):
    """The intercept is eliminated by centring the features."""

    means: Floats  # less the shift
    weight: float  # infinite without an intercept

    def _solve_centred(self, gradient: Floats) -> Floats:
        raise NotImplementedError

    def solve(self, gradient: Floats) -> Floats:
        """See `Curvature`."""
        step, total = np.empty(len(gradient)), gradient[-1]
        step[:-1] = slopes = self._solve_centred(gradient[:-1] - total * self.means)
        step[-1] = total / self.weight - dot(self.means, slopes)
        return step


def _left_out(
    factor: kernels.Factor, products: CrossProducts, ridge: Floats
) -> tuple[Indices, Indices, Floats]:
    """Split the features off a factor's basis: dependent ones, and constants with their ridge."""
    rest = factor.order[factor.rank :]
    if not len(rest):
        return rest, rest, ridge
    is_ridged = (ridge[rest] > 0) & ~products.marginals.varying[rest]
    return rest[~is_ridged], rest[is_ridged], ridge[rest[is_ridged]]


class Factored(Centred):
    """By the pivoted Cholesky factor, in double-double where float64 would not do."""

    def __init__(
        self,
        data: Design | CrossProducts,
        centre: bool,
        ridge: Floats,
        shift: Floats | None,
        last: Curvature | None = None,
    ) -> None:
        known = None
        for precise in (True,) if last and last.is_coarse else (False, True):
            if isinstance(data, CrossProducts):
                known = data
            elif known is None or not known.precise:
                known = measure(data, precise=precise)
            products = known.about(centre=centre)
            self.products = products = products if precise else products.narrowed()
            self.factor = factorise(products, ridge)
            self.condition = self.factor.condition()
            if products.precise or not self.is_coarse:
                break
        p, self.rank = products.n_features, self.factor.rank
        self.dependent, self.ridged, self.ridge = _left_out(self.factor, products, ridge)
        self.rank += len(self.ridged)
        self.means = (
            products.means[:p]
            if shift is None
            else (products.means[:p] - shift) + products.mean[1, :p]
        )
        self.weight = products.weight if centre else math.inf

    def _solve_centred(self, gradient: Floats) -> Floats:
        step: Floats = self.factor.solve(gradient[None])[0]
        if len(self.ridged):
            step[self.ridged] = gradient[self.ridged] / self.ridge
        return step


class Iterated(Centred):
    """By conjugate gradients, for features that are too many to factor."""

    _share = _ITERATED

    def __init__(self, problem: Problem, ridge: Floats, shift: Floats | None) -> None:
        self.quadratic = quadratic = RowQuadratic(problem)
        centre = problem.centre
        self.means = quadratic.means if shift is None else quadratic.means - shift
        self.weight, self.ridge = quadratic.weight if centre else math.inf, ridge
        is_used = quadratic.marginals.about(centre=centre).varying | (ridge > 0)
        self.scaling = np.divide(1, quadratic.squares + ridge, np.zeros(len(ridge)), where=is_used)

    def rough(self) -> Curvature:
        """See `Curvature`."""
        twin = copy.copy(self)
        twin._share = _ROUGH
        return twin

    def _solve_centred(self, gradient: Floats) -> Floats:
        steps = conjugate_gradient(
            lambda x: self.quadratic.curvature(x) + self.ridge * x,
            gradient,
            diagonal_preconditioner(self.scaling),
        )
        best, least = np.zeros(len(gradient)), dot(gradient * self.scaling, gradient)
        goal = self._share * least
        for step, _, size in islice(steps, _MOST_PASSES):
            if size < least:
                best, least = step, size
            if not goal < size < least / _ITERATED:  # rounding makes a singular system diverge
                break
        return best


class Dual(Centred):
    """From the products of a few wide rows Z, under a ridge R on every feature.

    With U = Z R^(-1/2), Woodbury's identity gives R^(-1/2) (I - U' (I + UU')^-1 U) R^(-1/2).
    """

    def __init__(self, problem: Problem, ridge: Floats, shift: Floats | None) -> None:
        self.dual, self.ridge = DualProblem(problem, PenaltyShape(factor=ridge)), ridge
        self.factor, columns = self.dual.factorise(1.0), self.dual.columns
        self.condition = 1 + float(self.dual.system.trace())  # by which that difference cancels
        self.means = columns.means if shift is None else columns.means - shift
        self.weight = columns.weight if problem.centre else math.inf

    def _solve_centred(self, gradient: Floats) -> Floats:
        dual = self.dual
        taken = dual.correlate(self.factor.solve(dual.combine((dual.scale * gradient)[None])))
        return np.asarray(gradient / self.ridge - dual.scale * taken[0])


class Eliminated(Curvature):
    """The inverse is that of the factors' own block, plus L (L'HL)^-1 L' for what they leave."""

    system: EffectsSystem
    is_regular: bool  # whether eight digits of the effects are enough

    def __init__(
        self,
        data: Design | BlockProducts,
        centre: bool,
        ridge: Floats,
        shift: Floats | None,
        last: Curvature | None,
    ) -> None:
        blocks, n_jobs = (
            (measure_blocks(data), data.n_jobs) if isinstance(data, Design) else (data, None)
        )
        like, tries = None, [True]
        if isinstance(last, Eliminated):
            like, tries = last.system, [False, True] if last.is_regular else [True]
        for precise in tries:
            own = Elimination(
                blocks, range(len(blocks.factors)), centre, ridge, n_jobs, precise, like
            )
            reduced_ridge = np.append(ridge, 0)[own.positions]
            self.system, self.factor = own.system, factorise(own.products, reduced_ridge)
            self.is_regular = self.factor.condition() < _REGULAR * own.least_share
            if self.is_regular:
                break
        self.loadings = own.expand(np.eye(len(own.positions)))
        if shift is not None:
            self.loadings[-1] += np.einsum("j,jk->k", shift, self.loadings[:-1])
        dependent, self.ridged, self.ridge = _left_out(self.factor, own.products, reduced_ridge)
        dependent = own.positions[dependent]
        self.dependent = dependent[dependent < blocks.n_features]

    def solve(self, gradient: Floats) -> Floats:
        """See `Curvature`."""
        system, step = self.system, np.zeros((len(gradient), 1))
        system.put(system.solve(system.by_slot(gradient[:, None])), step)
        if self.loadings.size:
            left = np.einsum("j,jk->k", gradient, self.loadings)
            reduced = self.factor.solve(left[None])
            if len(self.ridged):
                reduced[0, self.ridged] = left[self.ridged] / self.ridge
            step += product(self.loadings, reduced, 1)
        return step[:, 0]


class Scaled(Curvature):
    """A multiple of another curvature."""

    def __init__(self, curvature: Curvature, factor: float) -> None:
        self.curvature, self.factor = curvature, factor

    def solve(self, gradient: Floats) -> Floats:
        """See `Curvature`."""
        return self.curvature.solve(gradient) / self.factor


def curvature_of(
    route: str,
    data: Design | Products,
    centre: bool,
    ridge: Floats,
    shift: Floats | None = None,
    last: Curvature | None = None,
) -> Curvature:
    """Return the solver for rows whose weights are their curvatures, or for their products.

    The `last` one for these rows tells which precision is likely to be needed.
    """
    if route in (CHOLESKY, ELIMINATION):
        kind: Any = Factored if route == CHOLESKY else Eliminated
        return kind(data, centre, ridge, shift, last)  # type: ignore[no-any-return]
    assert isinstance(data, Design)
    problem = Problem(data, centre)
    if (
        ridge.all()
        and steps_by_rows(problem)
        and not (dual := Dual(problem, ridge, shift)).is_coarse
    ):
        return dual
    return Iterated(problem, ridge, shift)
