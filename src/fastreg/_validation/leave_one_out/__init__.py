"""Ridge's exact leave-one-out residuals, in closed form wherever there is one."""

from fastreg._moments.problem import Problem
from fastreg._solvers.penalty import UNIFORM
from fastreg._solvers.plan import has_many_levels, leaves_out_by_rows
from fastreg._solvers.task import Task
from fastreg._validation.leave_one_out.bounded import BoundedLeaveOneOut
from fastreg._validation.leave_one_out.levels import LevelsLeaveOneOut
from fastreg._validation.leave_one_out.refits import LeaveOneOut
from fastreg._validation.leave_one_out.tall import TallLeaveOneOut
from fastreg._validation.leave_one_out.wide import WideLeaveOneOut

__all__ = ["LeaveOneOut", "leave_one_out"]


def leave_one_out(problem: Problem, task: Task) -> LeaveOneOut:
    """Return the quickest exact method for a grid of alphas."""
    shape, is_wide = task.shape, problem.n_features + 1 >= problem.n_rows
    if shape.bounds is not None:
        return (LeaveOneOut if is_wide or problem.absorbs else BoundedLeaveOneOut)(problem, task)
    if has_many_levels(problem):
        return LevelsLeaveOneOut(problem, task)
    if leaves_out_by_rows(problem):
        method = WideLeaveOneOut(problem, task)
        if is_wide and not all(task.alphas) and not (method.is_clear and shape is UNIFORM):
            return LeaveOneOut(problem, task)  # the least norm of each refit
        if is_wide or method.is_clear:
            return method
    return TallLeaveOneOut(problem, task)
