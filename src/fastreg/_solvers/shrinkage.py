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
from fastreg._base.types import Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._moments.problem import Problem
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._solvers.task import Solution

_STACK_VALUES = 2**21
_MOST_GROUPS, _MOST_STEPS, _SETTLED = 2000, 300, 1e-7  # that the ratios are estimated from
_MANY_FEATURES = 16  # from which a group of under half as many rows is solved by its rows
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


class _Stack(NamedTuple):
    """Some groups' Z'W [Z r]; or, if they are short, their rows sqrt(W) [Z r]."""

    groups: Indices
    values: Floats

    @property
    def is_short(self) -> bool:
        """Whether the values are rows."""
        return bool(self.values.shape[1] < self.values.shape[2] - 1)

    def gains(self, ratios: Floats) -> Floats:
        """Return the matrices that turn the last column of values into the mean departure.

        For D = diag(ratios), those are (A + D^-1)^-1, or by Woodbury D Z' (I + Z D Z')^-1.
        """
        own, identity = self.values[..., :-1], np.eye(self.values.shape[1])
        if self.is_short:
            scaled = (own * ratios).swapaxes(1, 2)
            return np.asarray(scaled @ np.linalg.inv(own @ scaled + identity))
        outer = np.outer(*[np.sqrt(ratios)] * 2)
        return np.asarray(np.linalg.inv(own * outer + identity) * outer)

    def covariances(self, ratios: Floats) -> Floats:
        """Return those of the departures, over the noise."""
        gains = self.gains(ratios)
        if not self.is_short:
            return gains
        return np.asarray((np.eye(len(ratios)) - gains @ self.values[..., :-1]) * ratios)

    def among(self, chosen: Mask) -> _Stack:
        """Return the chosen groups."""
        return _Stack(self.groups[chosen[self.groups]], self.values[chosen[self.groups]])


class Departures(NamedTuple):
    """The products of z and one target's pooled residuals r, for each group."""

    stacks: list[_Stack]
    scores: Floats  # Z'W r, and then r'W r
    traces: Floats  # of A
    pooled: Floats  # A, summed over the groups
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
        n_rows = np.bincount(codes[problem.design.row_weights() > 0], minlength=n_groups)
        is_short = n_rows < (q // 2 if q >= _MANY_FEATURES else 0)
        check_memory(
            6 * int(np.where(is_short, n_rows, q).sum()) * (q + 1),
            "The groups' cross-products",
            "Use fewer groups or columns.",
        )
        loadings = np.zeros((p + 1, q))
        loadings[used, np.arange(len(used))] = 1 / scales[used]
        loadings[p] = np.append(-means[used] / scales[used], [1] * centre)
        short, tall = list[_Stack](), list[_Stack]()
        scores, traces, total = np.zeros((n_groups, q + 1)), np.zeros(n_groups), np.zeros((q, q))
        level = pooled.intercept[k] + means @ coef
        for groups, X, y, weights in group_stacks(problem.design, codes, n_groups):
            X -= means
            columns = [
                X[..., used] / scales[used],
                *[np.ones_like(y)] * centre,
                y - level - X @ coef[:, None],
            ]
            z = np.concatenate(columns, axis=2) * np.sqrt(weights)
            scores[groups] = np.einsum("gij,gi->gj", z, z[..., -1])
            traces[groups] = np.einsum("gij,gij->g", z[..., :-1], z[..., :-1])
            rows = z.reshape(-1, q + 1)[:, :-1]
            total += rows.T @ rows
            if is_short[groups[0]]:
                short.append(_Stack(groups, z))
            else:
                tall.append(_Stack(groups, z[..., :-1].swapaxes(1, 2) @ z))
        joined = [_Stack(*map(np.concatenate, zip(*tall, strict=True)))] if tall else []
        return cls(short + joined, scores, traces, total, n_rows, loadings)

    def posterior(self, ratios: Floats) -> tuple[Floats, Floats]:
        """Return each group's mean departure, and each feature's effective number of groups."""
        departures, determined = np.zeros((len(self.n_rows), len(ratios))), np.zeros(len(ratios))
        for stack in self.stacks:
            gains = stack.gains(ratios)
            departures[stack.groups] = (gains @ stack.values[..., -1:])[..., 0]
            determined += np.einsum("gjk,gkj->j", gains, stack.values[..., :-1])
        return departures, determined.clip(1e-16)

    def estimate(self, centre: bool) -> tuple[Floats, float]:
        """Return the ratios and the noise, by MacKay's (1992) fixed point.

        Each variance has a prior that grows as its root (Chung et al. 2013), which keeps it off
        zero. So has the noise, which could otherwise vanish where no group has rows to spare.
        """
        held = np.flatnonzero(self.n_rows)
        held = held[np.linspace(0, len(held) - 1, min(len(held), _MOST_GROUPS)).astype(np.intp)]
        is_held = np.isin(np.arange(len(self.n_rows)), held)
        some = self._replace(stacks=[stack.among(is_held) for stack in self.stacks])
        q, n, trace = self.loadings.shape[1], self.n_rows[held].sum(), self.traces[held].sum()
        total = float(self.scores[held, -1].sum())
        unit = n * q / trace if q else 1.0  # 1 / a mean weight
        ratios, noise, slopes = np.full(q, unit), total / n, slice(q - centre)
        for _ in range(_MOST_STEPS if total and q else 0):
            checkpoint()
            departures, determined = some.posterior(ratios)
            sizes = (departures**2).sum(axis=0)
            left = total - np.sum(departures * self.scores[:, :-1]) - np.sum(sizes / ratios)
            squares = sizes + ratios * noise
            noise = (max(left, 1e-14 * total) + noise) / max(n - determined.sum(), 0.1)
            squares /= noise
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

    def variances(self, between: Floats, within: float) -> Floats:
        """Return those of each group's coefficients and intercept, with the pooled fit's error.

        `between` and `within` are the standard deviations from `shrink_groups`.
        """
        noise, slopes = within**2, self.loadings[:-1]
        shares = between**2 / noise if noise else np.ones(len(between))
        ratios = np.where(slopes.any(axis=0), shares[:-1] @ (slopes != 0), shares[-1])
        ratios /= np.where(slopes.any(axis=0), slopes.sum(axis=0) ** 2, 1)
        weights = self.n_rows / self.n_rows.sum()
        out = np.zeros((len(weights), len(self.loadings)))
        pooled = np.linalg.pinv(self.pooled, 1e-12, hermitian=True)
        pooled += np.diag(ratios) * (weights @ weights)
        for groups, values in self.stacks:
            for first, stop in spans(len(groups), _STACK_VALUES / (pooled.size + 1)):
                covariances = _Stack(groups[first:stop], values[first:stop]).covariances(ratios)
                kept = covariances / ratios  # of an error in the pooled fit
                covariances += kept @ pooled @ kept.swapaxes(1, 2)
                out[groups[first:stop]] = np.einsum(
                    "gjk,jk->gj", self.loadings @ covariances, self.loadings
                )
        return np.asarray(noise * out)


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
