"""Each group's departure from the pooled fit as a random effect, by empirical Bayes.

In standardised features z, with a one, a group's departure d is normal with the variances
noise * ratios. For A = Z'WZ and the pooled fit's residuals r, its posterior mean solves
(A + 1 / ratios) d = Z'W r. The ratios maximise their marginal posterior.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.interrupt import checkpoint
from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._solvers.task import Solution

_STACK_VALUES = 2**21
_MOST_GROUPS, _MOST_STEPS, _SETTLED = 2000, 300, 1e-7  # that the ratios are estimated from
_LEAST_RATIO, _MOST_RATIO = 1e-12, 1e10
_PRIOR_GROUPS = 2  # whose slopes vary as the mean slope does, which steadies a few groups' ratios


def group_stacks(
    design: Design, codes: Indices, n_groups: int
) -> Iterator[tuple[Indices, Floats, Floats, Floats]]:
    """Yield groups of one size, with their features, targets and weights by group and row."""
    counted = np.flatnonzero(design.row_weights())
    order, starts = kernels.sort_by_group(codes[counted], n_groups)
    design, order, sizes = design.filled().by_rows(), counted[order], np.diff(starts)
    check_memory(
        4 * int(sizes.max()) * (design.n_features + 2), "One group's rows", "Use fewer columns."
    )
    for size in np.unique(sizes[sizes > 0]).tolist():
        alike = np.flatnonzero(sizes == size)
        for first, stop in spans(
            len(alike), _STACK_VALUES / (size + design.n_features) / design.n_features
        ):
            checkpoint()
            groups = alike[first:stop]
            rows = design.take(order[starts[groups, None] + np.arange(size)].ravel())
            parts = rows.table().read(0, rows.n_rows), rows.targets(), rows.row_weights()
            X, y, weights = (part.reshape(len(groups), size, -1) for part in parts)
            yield groups, X, y, weights


class Departures(NamedTuple):
    """The cross-products of z and one target's pooled residuals, for each group."""

    products: Floats
    n_rows: Indices
    loadings: Floats  # the coefficients and the intercept (rows) that each of z stands for

    @classmethod
    def measure(
        cls, problem: Problem, pooled: Solution, k: int, codes: Indices, n_groups: int
    ) -> Departures:
        """Measure the rows of the pooled fit's target k. A constant feature takes no part."""
        p, centre, coef = problem.n_features, problem.centre, pooled.coef[k]
        marginals = problem.marginals.about(centre=centre)
        means, scales = marginals.means[:p], marginals.deviations * marginals.varying
        used = np.flatnonzero(scales)
        q = len(used) + centre
        check_memory(
            6 * n_groups * (q + 1) ** 2,
            "The groups' cross-products",
            "Use fewer groups or columns.",
        )
        loadings = np.zeros((p + 1, q))
        loadings[used, np.arange(len(used))] = 1 / scales[used]
        loadings[p] = np.append(-means[used] / scales[used], [1] * centre)
        products, n_rows = np.zeros((n_groups, q + 1, q + 1)), np.zeros(n_groups, dtype=np.intp)
        level = pooled.intercept[k] + means @ coef
        for groups, X, y, weights in group_stacks(problem.design, codes, n_groups):
            X -= means
            columns = [
                X[..., used] / scales[used],
                *[np.ones_like(y)] * centre,
                y - level - X @ coef[:, None],
            ]
            z = np.concatenate(columns, axis=2)
            products[groups], n_rows[groups] = (z * weights).swapaxes(1, 2) @ z, y.shape[1]
        return cls(products, n_rows, loadings)

    def posterior(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Return each group's mean departure, and its covariance over the noise."""
        roots = np.sqrt(ratios)
        outer = np.outer(roots, roots)
        covariances = np.linalg.inv(self.products[:, :-1, :-1] * outer + np.eye(len(roots))) * outer
        return (covariances @ self.products[:, :-1, -1:])[..., 0], covariances

    def estimate(self, centre: bool) -> tuple[Floats, float]:
        """Return the ratios and the noise, by MacKay's (1992) fixed point.

        Each ratio has a prior that grows as its root (Chung et al. 2013), which keeps it off zero.
        """
        held = np.flatnonzero(self.n_rows)
        held = held[np.linspace(0, len(held) - 1, min(len(held), _MOST_GROUPS)).astype(np.intp)]
        some, n = self._replace(products=self.products[held]), self.n_rows[held].sum()
        q, total = self.loadings.shape[1], float(some.products[:, -1, -1].sum())
        trace = some.products[:, :-1, :-1].trace(axis1=1, axis2=2).sum()
        unit = n * q / trace if q else 1.0  # 1 / a mean weight
        ratios, noise, slopes = np.full(q, unit), 0.0, slice(q - centre)
        for _ in range(_MOST_STEPS if total and q else 0):
            checkpoint()
            departures, covariances = some.posterior(ratios)
            explained = np.sum(departures * some.products[:, :-1, -1])
            noise = max(total - explained, 1e-14 * total) / n
            squares = (departures**2).sum(axis=0) / noise + ratios
            determined = np.einsum("gjk,gkj->j", covariances, some.products[:, :-1, :-1])
            determined = determined.clip(1e-16)  # the effective number of groups
            new = squares / determined
            if q > centre:
                common = squares[slopes].sum() / determined[slopes].sum()
                steadied = (squares + _PRIOR_GROUPS * common) / (determined + _PRIOR_GROUPS)
                new[slopes] = steadied[slopes]
            new, old = new.clip(_LEAST_RATIO * unit, _MOST_RATIO * unit), ratios
            ratios = new
            if (np.abs(new / old - 1) * np.minimum(determined, 1)).max() < _SETTLED:
                break
        return ratios, noise

    def variances(self, ratios: Floats, noise: float) -> Floats:
        """Return those of each group's coefficients and intercept, with the pooled fit's error."""
        covariances, weights = self.posterior(ratios)[1], self.n_rows / self.n_rows.sum()
        pooled = np.linalg.pinv(self.products[:, :-1, :-1].sum(axis=0), 1e-12, hermitian=True)
        pooled += np.diag(ratios) * (weights @ weights)
        kept = covariances / ratios  # of an error in the pooled fit
        covariances += kept @ pooled @ kept.swapaxes(1, 2)
        return np.asarray(
            noise * np.einsum("gjk,jk->gj", self.loadings @ covariances, self.loadings)
        )


def shrink_groups(
    problem: Problem, pooled: Solution, codes: Indices, n_groups: int
) -> tuple[Floats, Floats, Floats]:
    """Return the groups' posterior fits, and the standard deviations between and within groups."""
    centre, fits = problem.centre, np.column_stack([pooled.coef, pooled.intercept])
    between, within = np.zeros(fits.shape), np.zeros(len(fits))
    fits = np.tile(fits, (n_groups, 1, 1))
    for k in range(problem.n_targets):
        target = Problem(problem.design.for_target(k), centre)
        departures = Departures.measure(target, pooled, k, codes, n_groups)
        ratios, within[k] = departures.estimate(centre)
        fits[:, k] += departures.posterior(ratios)[0] @ departures.loadings.T
        slopes = departures.loadings[:-1] ** 2 @ ratios
        between[k] = within[k] * np.append(slopes, ratios[-1] if centre else 0)
    return fits, np.sqrt(between), np.sqrt(within)
