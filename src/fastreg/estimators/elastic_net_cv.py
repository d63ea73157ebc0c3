"""The lasso and the elastic net, with the strength chosen by cross-validation."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from fastreg._checks import check_non_negative
from fastreg._data.design import Design
from fastreg._docs import documented
from fastreg._exceptions import warn
from fastreg._parallel import run
from fastreg._progress import Advance, progress
from fastreg._solvers.elastic_net import (
    largest_l1,
    one_target,
    solve_path,
    suits_moments,
)
from fastreg._solvers.folds import Folds, held_out_errors, one_standard_error
from fastreg._solvers.solution import Solution
from fastreg._typing import Floats
from fastreg.estimators.base import Training
from fastreg.estimators.elastic_net import DescentOptions, check_gap, iteration_facts
from fastreg.estimators.paths import lasso_path, read_alphas
from fastreg.estimators.validated import Search, ValidatedModel, warn_at_edge

_THREADED_FEATURES = 24  # with fewer, a whole path takes less time than waking a thread


@dataclass(eq=False, repr=False, kw_only=True)
class _PathCV(DescentOptions, ValidatedModel):
    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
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
        ratios = self._l1_ratios()
        p, encoding = folds.whole.n_features, training.layout.encoding
        settings = [self._settings(ratio, p, encoding) for ratio in ratios]
        grid = read_alphas(self.alphas, self.eps, p)
        whole = one_target(folds.whole, 0, centre=self.fit_intercept)
        top = largest_l1(whole, settings[0])
        grids = [grid.strengths(top, ratio) for ratio in ratios]
        with progress(
            self.verbose, (folds.n_folds * len(ratios) + 1) * grid.size, "fit"
        ) as advance:
            paths = [
                partial(solve_path, whole, *pair, advance=advance)
                for pair in zip(grids, settings, strict=True)
            ]
            tasks: list[Callable[[], Any]] = [
                partial(self._validate_fold, folds, k, ratios, grids, advance)
                for k in range(folds.n_folds)
            ]
            # With one ratio, the path of all the rows need not wait for the folds.
            tasks += paths if len(ratios) == 1 else []
            results = run(operator.call, tasks, self.n_jobs if p > _THREADED_FEATURES else 1)
            fold_errors, fold_fits = zip(*results[: folds.n_folds], strict=True)
            errors = np.stack(fold_errors, axis=-1)
            r, best = map(int, np.unravel_index(errors.mean(axis=2).argmin(), errors.shape[:2]))
            path = results[-1] if len(ratios) == 1 else paths[r]()
        chosen = int(one_standard_error(errors[r], best).argmax()) if self.rule == "1se" else best
        coefs = path.full_coef(p)
        final = solve_path(whole, grids[r][[chosen]], settings[r], coefs[chosen], refine=True)
        fitted = self._fitted(final, training) | iteration_facts(final)
        fitted |= {
            "alpha_": float(grids[r][chosen]),
            "alphas_": np.array(grids) if grid.given is None and len(ratios) > 1 else grids[0],
            "mse_path_": errors[0] if len(ratios) == 1 else errors,
            "coef_path_": coefs.T,
            "intercept_path_": path.intercept,
        }
        if isinstance(self, ElasticNetCV):
            fitted["l1_ratio_"] = ratios[r]
        fits = [final, path, *chain.from_iterable(fold_fits)]
        worst = next((fit for fit in fits if not fit.converged), final)
        search = Search(
            fitted,
            any(fit.needs_precision for fit in fits),
            [partial(check_gap, worst, settings[r])],
        )
        if chosen == best:
            curve, variance = errors[r].mean(axis=1), folds.whole.target_variance()
            top_alpha = top / ratios[r] if ratios[r] else np.inf
            search.warnings.append(partial(_check_edge, grids[r], curve, best, top_alpha, variance))
        return search

    def _l1_ratios(self) -> list[float]:
        return [1.0]

    def _validate_fold(
        self, folds: Folds, k: int, ratios: list[float], grids: list[Floats], advance: Advance
    ) -> tuple[Floats, list[Solution]]:
        fold = folds.get(k)
        train = one_target(fold.train, 0, centre=self.fit_intercept)
        errors, facts = [], []
        for ratio, alphas in zip(ratios, grids, strict=True):
            settings = self._settings(ratio, fold.train.n_features, fold.layout.encoding)
            path = solve_path(train, alphas, settings, advance=advance)
            mse, coarse = held_out_errors(fold.test, path)
            errors.append(mse)
            coarse |= path.needs_precision
            facts.append(path._replace(coef=np.empty(0), sums=None, needs_precision=coarse))
        return np.array(errors), facts


def _check_edge(alphas: Floats, errors: Floats, best: int, top: float, variance: float) -> None:
    if len(alphas) < 2 or not alphas[-2] > alphas[-1] > 0:
        return
    error = errors[best]
    if best == len(alphas) - 1:  # the excess error of a small penalty falls as its square
        gain = (errors[-2] - error) / ((alphas[-2] / alphas[-1]) ** 2 - 1)
        warn_at_edge(
            alphas[best], "smallest", gain, error, variance, "Lower eps, or add smaller alphas."
        )
    elif alphas[-1] >= top > 0:  # every fit was empty, which says nothing of smaller alphas
        warn(f"Every alpha of the grid zeroes all coefficients. Go past its edge, under {top:.3g}.")
    elif best == 0 and top > alphas[0] > alphas[1]:
        gain = (errors[1] - error) / np.log(alphas[0] / alphas[1]) * min(np.log(top / alphas[0]), 5)
        warn_at_edge(alphas[best], "largest", gain, error, variance, "Add larger alphas.")


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(_PathCV):
    """`Lasso` with alpha chosen by cross-validation, on tall data in one pass.

    Each of several targets gets its own alpha, and the attributes gain a first axis for them.

    Parameters
    ----------
    {grid}
    {cv}
    {rule}
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    {verbose}
    {common}
    precompute, copy_X, selection, random_state
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    {path}
    """

    l1_ratio: ClassVar[float] = 1.0
    path = staticmethod(lasso_path)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(_PathCV):
    """`ElasticNet` with alpha and l1_ratio chosen by cross-validation.

    Each of several targets gets its own, and the attributes gain a first axis for them.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
    {grid}
    {cv}
    {rule}
    {fit_intercept}
    {positive}
    {penalty}
    {stopping}
    {verbose}
    {common}
    precompute, copy_X, selection, random_state
        Accepted for scikit-learn's sake. They cannot change an exact answer.

    Attributes
    ----------
    {fitted}
    l1_ratio_ : float
        With several to choose from, `mse_path_` and a built `alphas_` have a row for each.
    {path}
    """

    l1_ratio: Any = 0.5

    def _l1_ratios(self) -> list[float]:
        return list(check_non_negative("l1_ratio", self.l1_ratio).tolist())
