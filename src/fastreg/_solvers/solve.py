"""The one way in: follow the plan until an answer is certified."""

from collections.abc import Callable
from functools import partial

from fastreg._base.progress import silent
from fastreg._moments.problem import Problem
from fastreg._runtime.parallel import run
from fastreg._solvers import plan as routes
from fastreg._solvers.certificate import ACCEPTABLE, ACCURATE, EXACT
from fastreg._solvers.effects import route as effects
from fastreg._solvers.elastic_net import active_set, path
from fastreg._solvers.least_squares import cholesky, dual, iterative, row_space, spectrum
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task, stack

type _Route = Callable[[Problem, Task, Solution | None], Solution]  # given the last answer
_ROUTES: dict[str, _Route] = {
    routes.CHOLESKY: partial(cholesky.solve, precise=False),
    routes.PRECISE_CHOLESKY: cholesky.solve,
    routes.SPECTRAL: spectrum.solve,
    routes.DUAL: dual.solve,
    routes.ROW_SPACE: row_space.solve,
    routes.CONJUGATE_GRADIENT: iterative.solve,
    routes.ELIMINATION: effects.solve,
    routes.PRECISE_ELIMINATION: partial(effects.solve, precise=True),
    routes.GRAM_DESCENT: path.solve_in_float64,
    routes.PRECISE_DESCENT: path.solve_precisely,
    routes.WORKING_SET: path.solve_on_working_sets,
    routes.ACTIVE_SET: active_set.solve,
}


def solve(problem: Problem, task: Task = LEAST_SQUARES, *, warn: bool = False) -> Solution:
    """Return the first answer whose certificate holds, or else the surest route's."""
    solution = None
    if problem.n_targets > 1 and (task.per_target or task.start is not None or not task.is_smooth):
        solution = _solve_each_target(problem, task)
    elif not task.is_smooth and problem.absorbs:
        solution = effects.solve_within(problem, task, solve)
    else:
        digits = ACCURATE if task.is_final else ACCEPTABLE
        for route in routes.plan(problem, task):
            solution = _ROUTES[route](problem, task, solution)
            if solution.certificate is EXACT or solution.certificate.holds(task.tol, digits):
                return solution
            if solution.n_regular:
                solution = _solve_in_two(problem, task, solution)
                break
    assert solution is not None
    if warn:
        solution.certificate.warn_unless_optimal(task.tol, task.max_iter, solution.n_iter)
    return solution


def _solve_in_two(problem: Problem, task: Task, path: Solution) -> Solution:
    """Leave to the active set, which is slow, only the alphas at which a path is singular."""
    k = path.n_regular
    regular = solve(problem, task._replace(alphas=task.alphas[:k], advance=silent))
    rest = active_set.solve(problem, task._replace(alphas=task.alphas[k:]), path.after(k))
    return stack([regular, rest], problem.n_features)


def _solve_each_target(problem: Problem, task: Task) -> Solution:
    def task_of(t: int) -> Task:
        alphas = task.alphas[t : t + 1] if task.per_target else task.alphas
        start = None if task.start is None else task.start[t : t + 1]
        return task._replace(alphas=alphas, start=start, per_target=False)

    n_jobs: int | None = 1
    if problem.absorbs or routes.plan(problem, task_of(0))[0] == routes.ELIMINATION:
        problem.blocks()
    elif routes.uses_products(problem, task_of(0)):
        problem.products()  # so that the targets share them
    else:
        problem.columns  # noqa: B018
        n_jobs = 1 if task.is_smooth else problem.design.n_jobs  # the dual routes call BLAS
    fits = run(lambda t: solve(problem.for_target(t), task_of(t)), range(problem.n_targets), n_jobs)
    return stack(fits, problem.n_features, are_targets=True)
