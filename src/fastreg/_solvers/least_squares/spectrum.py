"""Ridge at many alphas, from one decomposition of the cross-products."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._runtime.parallel import interruptible
from fastreg._solvers.certificate import EXACT, Certificate
from fastreg._solvers.null_space import remove_dependence
from fastreg._solvers.penalty import UNIFORM, Penalty
from fastreg._solvers.plan import SPECTRAL
from fastreg._solvers.task import Solution, Task

CLEAR_CONDITION = 1e6  # of cross-products, up to which their eigenvalues keep ten digits
_PAST_THE_GRID = 1e4  # times that condition still leaves six, which rank alphas past a grid
_SMALL_RANK = 64  # up to it the SVD is quick, and unlike `eigh` leaves no BLAS thread spinning
_EPS = float(np.finfo(np.float64).eps)


class Spectrum:
    """A basis V with V'(X'X)V and V'(penalty)V both diagonal."""

    def __init__(self, problem: Problem, task: Task) -> None:
        self.products, factor, self._fit = problem.least_squares(trusted=True)
        self.null_space, p = None, problem.n_features
        root, least = factor.root(), float(min(task.strengths(problem)))
        if task.shape is UNIFORM and not factor.n_constant:
            self.ridge, n_free = np.ones(p), 0
            eigenvalues, self.basis = _decompose(root, least)
        else:
            penalty = task.penalty(problem)
            self.null_space = remove_dependence(problem, penalty, is_penalised=True)
            self.ridge = penalty.l2
            eigenvalues, self.basis = _decompose_shaped(root, penalty, least)
            n_free = self.basis.shape[1] - len(eigenvalues)
        self.eigenvalues = np.concatenate([np.ones(n_free), eigenvalues])[:, None]
        self.penalised = np.arange(len(self.eigenvalues))[:, None] >= n_free
        self.projections = self.products.scatter[0, p:, :p] @ self.basis

    def gains(self, alphas: Floats) -> Floats:
        """Return the inverse of each eigenvalue (rows) plus each alpha (columns)."""
        return np.asarray(1 / (self.eigenvalues + self.penalised * alphas))

    def training_errors(self, alphas: Floats) -> Floats:
        """Return the mean squared errors of `path`: those of least squares, and what it shrinks."""
        shrunk = (self.gains(alphas) * self.penalised * alphas) ** 2 / self.eigenvalues
        squares = shrunk.T @ self.projections.T**2 + self._fit[0, :, -1]
        return np.ravel(squares / self.products.weight)

    def path(self, alphas: Floats, certificate: Certificate = EXACT) -> Solution:
        """Return every target's fit at each alpha."""
        p, means = self.products.n_features, self.products.means
        coef = ((self.gains(alphas).T[:, None] * self.projections) @ self.basis.T).reshape(-1, p)
        if self.null_space is not None:
            coef, _ = self.null_space.least_norm(coef)
        intercept = (means[p:] - (coef @ means[:p]).reshape(len(alphas), -1)).ravel()
        return Solution(coef, intercept, certificate, SPECTRAL)


def _decompose(root: Floats, least: float) -> tuple[Floats, Floats]:
    """Return the non-zero eigenvalues of root'root and their vectors, for alphas from `least`."""
    squares, work = (root * root).sum(axis=0), 4 * root.shape[1] ** 3
    if len(root) > _SMALL_RANK and root.size and squares.max() < 1e4 * squares.min():
        # A column's square is at most the largest eigenvalue, and a row's at least the smallest.
        lowest = root[-1] @ root[-1]
        if squares.max() < CLEAR_CONDITION * min(lowest + least, lowest * _PAST_THE_GRID**0.5):
            values, vectors = interruptible(lambda: np.linalg.eigh(root.T @ root), work)
            values, vectors = values[-len(root) :], vectors[:, -len(root) :]
            floor = values[-1] / (CLEAR_CONDITION * _PAST_THE_GRID)
            if values[-1] < CLEAR_CONDITION * (values[0] + least) and values[0] > floor:
                return values, np.ascontiguousarray(vectors)
    order = (-squares).argsort()  # graded columns keep their small singular values accurate
    _, values, turn = interruptible(lambda: np.linalg.svd(root[:, order], False), work)
    rank = np.count_nonzero(values)
    return values[:rank] ** 2, turn[:rank].T.take(order.argsort(), axis=0)


def _decompose_shaped(root: Floats, penalty: Penalty, least: float) -> tuple[Floats, Floats]:
    """The same under a penalty's weights. A basis of the unpenalised columns comes first."""
    free, held = penalty.movable & (penalty.l2 == 0), penalty.movable & (penalty.l2 > 0)
    roots = np.sqrt(penalty.l2[held])
    scaled, n_free = root[:, held] / roots, 0
    if free.any():  # those columns are fitted first, and the others act on what they leave
        norms = np.linalg.norm(root[:, free], axis=0)
        q, values, turn = np.linalg.svd(root[:, free] / norms, full_matrices=False)
        n_free = int(np.count_nonzero(values > 1e-10))
        q, first = q[:, :n_free], turn[:n_free].T / values[:n_free] / norms[:, None]
        explained = q.T @ scaled
        scaled -= q @ explained
    eigenvalues, second = _decompose(scaled, least)
    basis = np.zeros((len(free), n_free + len(eigenvalues)))
    basis[held, n_free:] = second / roots[:, None]
    if n_free:
        basis[free] = np.hstack([first, -first @ explained @ second])
    return eigenvalues, basis


def solve(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Solve at every alpha. X'y is rounded to float64, so the error is eps * condition."""
    spectrum, alphas = Spectrum(problem, task), task.strengths(problem)
    condition = factorise(spectrum.products, alphas.min() * spectrum.ridge).condition()
    is_weighted = not alphas.all() and task.shape is not UNIFORM  # so not the plain least norm
    return spectrum.path(alphas, Certificate(error=1.0 if is_weighted else _EPS * condition / 100))
