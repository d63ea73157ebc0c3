"""Ridge at many alphas, from one decomposition of the cross-products."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._moments.problem import Problem
from fastreg._moments.products import factorise
from fastreg._runtime.parallel import interruptible
from fastreg._solvers.certificate import EXACT, Certificate
from fastreg._solvers.null_space import remove_dependence
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import SPECTRAL
from fastreg._solvers.task import Solution, Task

CLEAR_CONDITION = 1e6  # of cross-products, up to which their eigenvalues keep ten digits
_PAST_THE_GRID = 1e4  # times that condition still leaves six, which rank alphas past a grid
_SMALL_RANK = 64  # up to it the SVD is quick, and unlike `eigh` leaves no BLAS thread spinning
_EPS = float(np.finfo(np.float64).eps)


class Spectrum:
    """A basis V with V'(X'X)V and V'(penalty)V both diagonal."""

    def __init__(self, problem: Problem, task: Task) -> None:
        self.centred = problem.trusted_products()
        self.products, p = self.centred.about(centre=problem.centre), problem.n_features
        self.penalty = penalty = task.penalty(problem)
        self.null_space = remove_dependence(problem, penalty, is_penalised=True)
        root, ridge = factorise(self.products).root(), penalty.l2
        free, held = penalty.movable & (ridge == 0), penalty.movable & (ridge > 0)
        least = float(task.strengths(problem).min())
        roots = np.sqrt(ridge[held])
        scaled, n_free = root[:, held] / roots, 0
        if free.any():  # those columns are fitted first, and the others act on what they leave
            norms = np.linalg.norm(root[:, free], axis=0)
            q, values, turn = np.linalg.svd(root[:, free] / norms, full_matrices=False)
            n_free = int(np.count_nonzero(values > 1e-10))
            q, first = q[:, :n_free], turn[:n_free].T / values[:n_free] / norms[:, None]
            explained = q.T @ scaled
            scaled -= q @ explained
        eigenvalues, second, self.least_alpha = interruptible(
            lambda: _decompose(scaled, least), 4 * p**3
        )
        self.basis = np.zeros((p, n_free + len(eigenvalues)))
        self.basis[held, n_free:] = second / roots[:, None]
        if n_free:
            self.basis[free] = np.hstack([first, -first @ explained @ second])
        self.eigenvalues = np.concatenate([np.ones(n_free), eigenvalues])
        self.penalised = np.arange(len(self.eigenvalues)) >= n_free
        self.projections = self.products.scatter[0, p:, :p] @ self.basis

    def gains(self, alphas: Floats) -> Floats:
        """Return the inverse of each eigenvalue (rows) plus each alpha (columns)."""
        return np.asarray(1 / (self.eigenvalues[:, None] + self.penalised[:, None] * alphas))

    def path(self, alphas: Floats, certificate: Certificate = EXACT) -> Solution:
        """Return every target's fit at each alpha."""
        p, means = self.products.n_features, self.products.means
        coef = ((self.gains(alphas).T[:, None] * self.projections) @ self.basis.T).reshape(-1, p)
        if self.null_space is not None:
            coef, _ = self.null_space.least_norm(coef)
        intercept = (means[p:] - (coef @ means[:p]).reshape(len(alphas), -1)).ravel()
        return Solution(coef, intercept, certificate, SPECTRAL)


def _decompose(root: Floats, least: float) -> tuple[Floats, Floats, float]:
    """Return the non-zero eigenvalues of root'root, their vectors, and the least alpha served."""
    squares = np.einsum("ij,ij->j", root, root)
    if (
        len(root) > _SMALL_RANK
        and root.size
        and squares.max() < 1e4 * squares.min()
        # A column's square is at most the largest eigenvalue, and a row's at least the smallest.
        and squares.max() < CLEAR_CONDITION * (root[-1] @ root[-1] + least)
    ):
        values, vectors = np.linalg.eigh(root.T @ root)
        values, vectors = values[-len(root) :], vectors[:, -len(root) :]
        if values[-1] < CLEAR_CONDITION * (values[0] + least):
            return values, vectors, values[-1] / (CLEAR_CONDITION * _PAST_THE_GRID) - values[0]
    order = (-squares).argsort()  # graded columns keep their small singular values accurate
    _, values, turn = np.linalg.svd(root[:, order], full_matrices=False)
    rank = np.count_nonzero(values)
    return values[:rank] ** 2, turn[:rank].T[order.argsort()], 0.0


def solve(problem: Problem, task: Task, _: Solution | None = None) -> Solution:
    """Solve at every alpha. X'y is rounded to float64, so the error is eps * condition."""
    spectrum, alphas = Spectrum(problem, task), task.strengths(problem)
    condition = factorise(spectrum.products, alphas.min() * spectrum.penalty.l2).condition()
    is_weighted = not alphas.all() and task.shape is not UNIFORM  # so not the plain least norm
    return spectrum.path(alphas, Certificate(error=1.0 if is_weighted else _EPS * condition / 100))
