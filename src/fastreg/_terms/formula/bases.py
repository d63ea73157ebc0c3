"""Polynomials and splines of one variable: learning them, and their instructions."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.computed import Assembler, Computed
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._terms.formula.syntax import Variable

_BLOCK_ROWS = 2**14
_EXHAUSTED = 1e-7  # a polynomial that keeps this share of its norm has run out of distinct values


class Sample(NamedTuple):
    """What a basis is learnt from. All but the quantiles merge across batches."""

    low: float
    high: float
    # A Gauss rule: so many weighted points have the same moments as the rows, as far as needed.
    n_nodes: int = 0
    nodes: Floats = np.zeros(0)
    weights: Floats = np.zeros(0)
    quantiles: Floats | None = None

    @classmethod
    def of(cls, variable: Variable, values: Floats) -> Sample:
        """Summarise a variable's values, which it may reorder."""
        if not len(values):
            return cls(np.inf, -np.inf, variable.option("degree", -1) + 1)
        if (df := variable.option("df")) is not None:
            values.sort()
            ranks = np.linspace(0, len(values) - 1, df + 1)
            below = values[ranks.astype(np.intp)]
            quantiles = below + (values[np.ceil(ranks).astype(np.intp)] - below) * (ranks % 1)
            return cls(values[0], values[-1], quantiles=quantiles[1:-1])
        sample = cls(values.min(), values.max(), variable.option("degree", -1) + 1)
        if not sample.n_nodes:
            return sample
        blocks = (values[a:b] for a, b in spans(len(values), _BLOCK_ROWS))
        return sample._with_points(
            [_gauss_rule(x, np.ones(len(x)), sample.n_nodes) for x in blocks]
        )

    def _with_points(self, rules: list[tuple[Floats, Floats]]) -> Sample:
        nodes, weights = map(np.concatenate, zip(*rules, strict=True))
        nodes, weights = _gauss_rule(nodes, weights, self.n_nodes)
        return self._replace(nodes=nodes, weights=weights)

    def merged(self, other: Sample) -> Sample:
        """Return the sample of the rows of both."""
        both = Sample(min(self.low, other.low), max(self.high, other.high), self.n_nodes)
        return both._with_points([(one.nodes, one.weights) for one in (self, other)])


def _recurrence(nodes: Floats, weights: Floats, n: int) -> tuple[Floats, Floats]:
    """Return a and b, with b[k + 1] q[k + 1] = (x - a[k]) q[k] - b[k] q[k - 1] and q[0] = 1 / b[0].

    These are up to n orthonormal polynomials q of some weighted points (Stieltjes).
    """
    origin, a, b = nodes[0], [], [float(np.sqrt(weights.sum()))]
    x, before, q = nodes - origin, np.zeros(len(nodes)), np.sqrt(weights) / b[0]
    while True:
        following = x * q
        a.append(kernels.inner(following, q))
        size = kernels.inner(following, following)
        following -= a[-1] * q + b[-1] * before
        if len(a) == n or (squares := kernels.inner(following, following)) <= _EXHAUSTED**2 * size:
            return origin + np.array(a), np.array(b)
        b.append(squares**0.5)
        before, q = q, following / b[-1]


def _gauss_rule(nodes: Floats, weights: Floats, n: int) -> tuple[Floats, Floats]:
    """Return n weighted points with the first 2n moments of these (Golub and Welsch 1969)."""
    if len(nodes) <= n:
        return nodes.copy(), weights
    a, b = _recurrence(nodes, weights, n)
    values, vectors = np.linalg.eigh(np.diag(a - a[0]) + np.diag(b[1:], -1))
    return a[0] + values, (b[0] * vectors[0]) ** 2


class Recurrence(NamedTuple):
    """q[k + 1] = ((x - centres[k]) * q[k] - lags[k] * q[k - 1]) * gains[k], from q[0] = 1."""

    centres: Floats
    lags: Floats
    gains: Floats

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.gains)

    def assemble(self, emit: Assembler, x: int) -> list[int]:
        """Add the instructions, and return each column's register."""
        q = [emit.number(1)] * 2
        for centre, lag, gain in zip(*self, strict=True):
            raised = emit("*", emit("-", x, emit.number(centre)), q[-1])
            q.append(emit("*", emit("add_scaled", raised, q[-2], -float(lag)), emit.number(gain)))
        return q[2:]


class Piecewise(NamedTuple):
    """Sums over pieces of cubics in t = clip(x - start, low, high), without a constant."""

    pieces: Floats  # rows of start, low and high
    coefs: Floats  # by column, piece and power of t

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.coefs)

    def assemble(self, emit: Assembler, x: int) -> list[int]:
        """Add the instructions, and return each column's register."""
        powers, columns = [], []
        for start, low, high in self.pieces:
            t = emit("-", x, emit.number(start))
            t = emit("max", t, emit.number(low)) if low > -np.inf else t
            t = emit("min", t, emit.number(high)) if high < np.inf else t
            powers += [t, square := emit("*", t, t), emit("*", square, t)]
        for coefs in self.coefs.reshape(self.width, -1).tolist():
            columns.append(emit.number(0))
            for power, coef in zip(powers, coefs, strict=True):
                columns[-1] = emit("add_scaled", columns[-1], power, coef) if coef else columns[-1]
        return columns


type Basis1D = Recurrence | Piecewise


def _pieces(knots: Floats) -> Floats:
    """Return the pieces between some knots, and last those before and after them all."""
    inner = [(start, 0, stop - start) for start, stop in pairwise(knots)]
    return np.array([*inner, (knots[0], -np.inf, 0), (knots[-1], 0, np.inf)])


def _given_knots(variable: Variable) -> Floats:
    return np.sort(np.array(variable.option("knots"), dtype=np.float64, ndmin=1))


def learn_basis(variable: Variable, sample: Sample, *, is_strict: bool) -> Basis1D:
    """Return R's `poly`, or what its `ns` spans. Only a strict one refuses too few values."""
    degree = variable.option("degree", 0)
    if variable.option("raw"):
        return Recurrence(np.zeros(degree), np.zeros(degree), np.ones(degree))
    a, b = (
        _recurrence(sample.nodes, sample.weights, degree + 1)
        if len(sample.nodes)
        else np.ones((2, 1))
    )
    if is_strict and (len(b) <= degree or not sample.low < sample.high):
        raise ValueError(f"{variable.name} needs at least {max(degree, 1) + 1} different values.")
    if degree:  # the first step also divides by b[0], and the second allows for that
        centres, lags, gains = np.zeros((3, degree))
        n = len(b) - 1
        centres[:n], lags[1:n], gains[:n] = a[:n], b[1:n], 1 / b[1:]
        gains[:1], lags[1:2] = gains[:1] / b[0], lags[1:2] / b[0]
        return Recurrence(centres, lags, gains)
    low, high = (sample.low, sample.high) if sample.low <= sample.high else (0.0, 0.0)
    inner = _given_knots(variable) if variable.option("knots") is not None else sample.quantiles
    inner = np.zeros(0) if inner is None else inner
    is_inside = (low < inner) & (inner < high)
    if is_strict and sample.quantiles is None and not is_inside.all():
        raise ValueError(
            f"{variable.name} has the knot {inner[~is_inside][0]:g}, but knots must lie strictly "
            f"between the least and the greatest value, {low:g} and {high:g}."
        )
    return _natural_spline(
        np.unique([low, *inner[is_inside], high if low < high else low + max(abs(low), 1)]),
        variable,
    )


def _natural_spline(knots: Floats, variable: Variable) -> Piecewise:
    """Return the splines that are 1 at one knot and 0 at the others, for all but the first."""
    from scipy.interpolate import CubicSpline

    spline: Any = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    coefs = np.zeros((len(knots) - 1, len(knots) + 1, 3))
    coefs[:, :-2] = spline.c[2::-1].T
    if variable.option("extend") != "flat":
        coefs[:, -2:, 0] = spline(knots[[0, -1]], 1).T
    return Piecewise(_pieces(knots), coefs)


def stream_basis(variable: Variable, sample: Sample) -> Basis1D:
    """Return a basis that, with a constant, spans whichever one all the rows will call for."""
    if degree := variable.option("degree"):
        centre = (sample.low + sample.high) / 2 if len(sample.nodes) else 0.0
        size = (sample.high - sample.low) / 2
        gain = 1 / (size if size > 0 else abs(centre) or 1)
        return Recurrence(np.full(degree, centre), np.zeros(degree), np.full(degree, gain))
    if variable.option("knots") is None:
        raise ValueError(
            f"A stream cannot learn the knots of {variable.name}, which are quantiles of all the "
            f"rows. Give them, as in spline({variable.argument.text()}, knots=[10, 20, 40])."
        )
    pieces = _pieces(_given_knots(variable))
    return Piecewise(pieces, np.eye(3 * len(pieces)).reshape(-1, len(pieces), 3))


def basis_at(basis: Basis1D | None, points: Floats) -> Floats:
    """Return the columns at some points. With no basis, the one column is the points."""
    emit = Assembler()
    x = emit.load("x")
    program = emit.program([x] if basis is None else basis.assemble(emit, x))
    return np.asarray(Computed(program, (points,), len(points)))


def change_of_basis(old: Basis1D | None, new: Basis1D | None) -> Floats:
    """Return M, with the new columns equal to [1, old columns] @ M wherever there are rows."""
    if old is None or new is None or all(map(np.array_equal, old, new, strict=False)):
        width = 1 if old is None else old.width
        return np.eye(1 + width, width, -1)
    nodes = np.cos(np.linspace(0, np.pi, 2 * old.width + 4 if isinstance(old, Recurrence) else 8))
    if isinstance(old, Recurrence):
        points = old.centres[0] + nodes / old.gains[0]
    else:
        points = np.concatenate(
            [start + high * (1 + nodes) / 2 for start, _, high in np.array(new[0])[:-2]]
        )
    known = np.column_stack([np.ones(len(points)), basis_at(old, points)])
    sizes = np.abs(known).max(axis=0).clip(1e-300)
    return np.asarray(
        np.linalg.lstsq(known / sizes, basis_at(new, points), 1e-12)[0] / sizes[:, None]
    )
