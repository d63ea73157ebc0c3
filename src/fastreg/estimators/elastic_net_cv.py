"""The lasso and the elastic net, with the strength chosen by cross-validation."""

import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastreg._base.checks import check_non_negative
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts
from fastreg._runtime.parallel import run
from fastreg._solvers.columns import Columns
from fastreg._solvers.elastic_net import (
    Grid,
    Settings,
    largest_l1,
    one_target,
    solve_path,
    suits_moments,
)
from fastreg._solvers.solution import Solution
from fastreg._validation.folds import Fold, Folds, one_standard_error
from fastreg.estimators.base import Training
from fastreg.estimators.elastic_net import DescentOptions, check_gap, iteration_facts
from fastreg.estimators.grid_edges import MATTERS, TRIFLE, warn_at_edge
from fastreg.estimators.path_folds import Beyond, PathErrors, PathFolds
from fastreg.estimators.paths import lasso_path, read_alphas
from fastreg.estimators.validated import Search, ValidatedModel

_DEFAULT_GRID = Grid(100, 1e-3)
_PAST_THE_BEST = 10**0.5  # how far a longer grid goes past the best alpha that was probed


@parameters
class _PathCV(DescentOptions, ValidatedModel):
    _: KW_ONLY
    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
    shuffle: bool = False
    rule: str = "min"
    precompute: Any = "auto"

    def _suits_moments(self, design: Design) -> bool:
        return suits_moments(design, 100)

    def _search(self, folds: Folds, training: Training) -> Search:
        searches = [
            self._search_one(folds.for_target(t), one)
            for t, one in enumerate(training.each_target())
        ]
        return Search(
            self._join_targets([search.fitted for search in searches], training),
            any(search.needs_precision for search in searches),
            [warning for search in searches for warning in search.warnings],
        )

    def _search_one(self, folds: Folds, training: Training) -> Search:
        ratios, p = self._l1_ratios(), folds.whole.n_features

        def settings_for(fold: Fold) -> list[Settings]:
            return [self._settings(r, fold.train.n_features, fold.layout.encoding) for r in ratios]

        settings = settings_for(Fold(folds.whole, folds.whole, training.layout))
        whole = one_target(folds.whole, 0, centre=self.fit_intercept)
        grid, top = read_alphas(self.alphas, self.eps, p), largest_l1(whole, settings[0])
        validator = PathFolds(folds, settings_for, self.n_jobs)
        alphas = np.array([grid.strengths(top, ratio) for ratio in ratios])
        errors, r, path = self._run(validator, whole, settings, alphas)
        is_default, least = grid.given is None and grid == _DEFAULT_GRID, errors.curves.min()
        beyond, warnings = [], list[Callable[[], object]]()
        if top > 0 and validator.variance and grid.size > 1:
            tops = np.array([top / ratio if ratio else np.inf for ratio in ratios])
            floor = max(self.tol, 1e-14) if is_default else TRIFLE
            found = validator.look_above(errors, tops), validator.look_below(errors, floor)
            beyond = [one for one in found if one and one.error < (1 - MATTERS / 2) * least]
        if beyond and is_default:
            longer = self._run(validator, whole, settings, _extended(alphas, beyond))
            if longer[0].curves.min() < (1 - MATTERS) * least:
                errors, r, path = longer
        chosen = best = int(errors.curves[r].argmin())
        if self.rule == "1se":
            chosen = int(one_standard_error(errors.errors[r], best).argmax())
        if beyond and not is_default and chosen == best:
            error, factor, edge = min(beyond)
            warnings += [
                partial(warn_at_edge, edge * factor, edge, least, error, validator.variance)
            ]
        alphas, coefs = errors.alphas, path.full_coef(p)
        final = solve_path(whole, alphas[r, [chosen]], settings[r], coefs[chosen], refine=True)
        fitted = self._fitted(final, training) | iteration_facts(final)
        fitted |= {
            "alpha_": alphas[r, chosen],
            "alphas_": alphas if grid.given is None and len(ratios) > 1 else alphas[0],
            "mse_path_": errors.errors[0] if len(ratios) == 1 else errors.errors,
            "coef_path_": coefs.T,
            "intercept_path_": path.intercept,
        }
        if isinstance(self, ElasticNetCV):
            fitted["l1_ratio_"] = ratios[r]
        worst = next((fit for fit in (final, path, *errors.fits) if not fit.converged), final)
        coarse = validator.needs_precision or final.needs_precision or path.needs_precision
        return Search(fitted, coarse, [partial(check_gap, worst, settings[r]), *warnings])

    def _run(
        self,
        validator: PathFolds,
        whole: CrossProducts | Columns,
        settings: list[Settings],
        alphas: Floats,
    ) -> tuple[PathErrors, int, Solution]:
        """Return the folds' errors, the best l1_ratio, and its path on all the rows."""
        n_folds = validator.folds.n_folds
        with progress(self.verbose, n_folds * alphas.size + alphas.shape[1], "fit") as advance:
            pairs = zip(alphas, settings, strict=True)
            paths = [partial(solve_path, whole, *pair, advance=advance) for pair in pairs]
            # With one ratio, the path of all the rows need not wait for the folds.
            tasks = validator.tasks(alphas, advance) + (paths if len(paths) == 1 else [])
            results = run(operator.call, tasks, validator.n_jobs)
            errors = validator.join(alphas, results[:n_folds])
            r = int(errors.curves.min(axis=1).argmin())
            return errors, r, results[-1] if len(paths) == 1 else paths[r]()

    def _l1_ratios(self) -> list[float]:
        return [1.0]


def _extended(alphas: Floats, beyond: list[Beyond]) -> Floats:
    """Return geometric grids, one in each row, that go on in the same steps."""
    step = alphas[0, 1] / alphas[0, 0]
    for _, factor, _ in beyond:
        count = math.ceil((abs(math.log(factor)) + math.log(_PAST_THE_BEST)) / -math.log(step))
        shares = step ** np.arange(1, count + 1)
        above, below = alphas[:, :1] / shares[::-1], alphas[:, -1:] * shares
        alphas = np.hstack([above, alphas] if factor > 1 else [alphas, below])
    return alphas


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

    def _l1_ratios(self) -> list[float]:
        return list(check_non_negative("l1_ratio", self.l1_ratio).tolist())
