"""The lasso and the elastic net, with the strength chosen by cross-validation."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from fastreg._base.checks import check_non_negative
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._moments.training import Training
from fastreg._predictors.fit import LinearFit, join_results
from fastreg._solvers.task import Task, stack
from fastreg._terms.terms import Terms
from fastreg._validation.folds import Folds
from fastreg._validation.path_search import PathSearch
from fastreg.estimators.elastic_net import iteration_results
from fastreg.estimators.paths import elastic_net_task, enet_path, lasso_path, read_alphas
from fastreg.estimators.penalties import PenalisedModel
from fastreg.estimators.validated import ValidatedModel


@parameters
class _PathCV(PenalisedModel, ValidatedModel):
    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    tol: float = 1e-10
    max_iter: int = 1000
    verbose: bool | int = False
    precompute: Any = "auto"
    copy_X: bool = True
    selection: str = "cyclic"

    def _tasks(self, terms: Terms) -> list[Task]:
        """Return a task for each l1_ratio."""
        shape, ratios = self._shape(terms), check_non_negative("l1_ratio", self.l1_ratio).tolist()  # type: ignore[attr-defined]
        alphas = np.ones(read_alphas(self.alphas, self.eps, terms.n_features).size)
        tasks = (elastic_net_task(shape, ratio, self.tol, self.max_iter) for ratio in ratios)
        return [task._replace(alphas=alphas) for task in tasks]

    def _task(self, training: Training) -> Task:
        task = self._tasks(training.terms)[0]  # the folds multiply the fits that products serve
        return task._replace(
            alphas=np.ones(max(len(task.alphas), 2)), l1_ratio=task.l1_ratio or 1.0
        )

    def _search(self, folds: Folds) -> LinearFit:
        problem, finals, each = folds.whole.problem, [], []
        grid = read_alphas(self.alphas, self.eps, problem.n_features)
        for one in folds.each_target():
            final, results = PathSearch(one, self._tasks, self.n_jobs, self.verbose).run(
                grid, self.rule
            )
            if isinstance(self, LassoCV):
                del results["l1_ratio_"]
            finals.append(final)
            each.append(results | iteration_results(final))
        solution = stack(finals, problem.n_features, are_targets=True)
        return self._fitted(folds.whole, solution, join_results(each), retain=False)


@documented
@parameters
class LassoCV(_PathCV):
    """`Lasso` with alpha chosen by cross-validation, on tall data in one pass.

    Each of several targets gets its own alpha, and the attributes gain a first axis for them.
    Where their grids differ in length, the paths are lists.

    Parameters
    ----------
    {grid}
    {cv}
    {shuffle}
    {seed}
    {rule}
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    {verbose}
    {formula}
    {common}
    precompute, copy_X, selection
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    {path}
    """

    l1_ratio: ClassVar[float] = 1.0
    path = staticmethod(lasso_path)


@documented
@parameters
class ElasticNetCV(_PathCV):
    """`ElasticNet` with alpha and l1_ratio chosen by cross-validation.

    Each of several targets gets its own, and the attributes gain a first axis for them.
    Where their grids differ in length, the paths are lists.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
    {grid}
    {cv}
    {shuffle}
    {seed}
    {rule}
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    {verbose}
    {formula}
    {common}
    precompute, copy_X, selection
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    l1_ratio_ : float
        With several to choose from, `mse_path_` and a built `alphas_` have a row for each.
    {path}
    """

    _: KW_ONLY
    l1_ratio: Any = 0.5

    path = staticmethod(enet_path)
