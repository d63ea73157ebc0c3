"""Tests that powers of the fitted values, or of any one column, add nothing to a linear fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.problem import Problem
from fastreg._solvers.solve import solve
from fastreg.inference.assumptions import NOTHING, Evidence
from fastreg.inference.effect_whitening import whitening_of_rows
from fastreg.inference.sandwich import FULL_LEVERAGE
from fastreg.inference.whitening import Whitening

_DEPENDENT = 1e-9  # a power that keeps less of its squares, given the features, adds nothing
_EXTREME = 3  # times the mean leverage
_MOST_CONFIRMED = 3  # columns whose tests are repeated with robust errors, at a pass each


class ColumnPowers(NamedTuple):
    """Two successive powers of each of some columns, about their means."""

    columns: Design
    centres: Floats
    scales: Floats
    first: int

    def read(self, rows: slice) -> Floats:
        """Return a matrix of the lower powers and then the higher ones."""
        some = self.columns.take(rows)
        z = some.table().read(0, some.n_rows)
        z -= self.centres
        z /= self.scales
        out = np.empty((len(z), 2, z.shape[1]))
        np.multiply(z, z if self.first == 2 else z ** (self.first - 1), out=out[:, 0])
        np.multiply(out[:, 0], z, out=out[:, 1])
        return out.reshape(len(z), -1)

    def select(self, j: int) -> ColumnPowers:
        """Return those of one column."""
        at = np.array([j])
        return ColumnPowers(self.columns.select(at), self.centres[at], self.scales[at], self.first)


def residuals_of(rows: Design, targets: Floats, centre: bool) -> Floats:
    """Return what least squares on the features leaves of some targets."""
    fits = solve(Problem(replace(rows, y=targets), centre))
    return targets - rows.predict(fits.coef, fits.intercept, targets.shape[1:])


class AddedPowers:
    """F tests of each pair of powers, from one pass for their products with the features."""

    def __init__(
        self, whitening: Whitening, design: Design, powers: ColumnPowers, noise: float = 0
    ) -> None:
        """`design` has the residuals as y. `noise` is the powers' relative rounding error."""
        self.whitening, self.design, self.powers = whitening, design, powers
        p, m = whitening.products.n_features, len(powers.centres)
        products = whitening.with_columns(design, powers.read, 2 * m)
        explained = whitening.factor.whiten(products.scatter[:, p:, :p].copy())[0]
        scatter, pairs = products.scatter[0, p:, p:], np.arange(2 * m).reshape(2, m).T
        # By Frisch and Waugh, regress what the features leave of the residuals on what they leave
        # of the powers.
        blocks = np.column_stack([pairs, np.full(m, 2 * m)])
        left = scatter[blocks[:, :, None], blocks[:, None]]
        left -= np.einsum("jak,jbk->jab", explained[blocks], explained[blocks])
        self.before, self.added = left[0, 2, 2], np.zeros(m, dtype=np.intp)
        for a in 0, 1:
            is_new = left[:, a, a] > max(_DEPENDENT, noise**2) * scatter.diagonal()[pairs[:, a]]
            pivots = np.where(is_new, left[:, a, a], np.inf)
            left -= left[:, a, :, None] * left[:, a, None] / pivots[:, None, None]
            self.added += is_new
        self.after = left[:, 2, 2].clip(0)

    def test(self, j: int) -> Evidence:
        """Return one pair's classical test; the effect is its share of the residual squares."""
        from scipy.special import fdtrc

        added, after = self.added[j], self.after[j]
        df = self.whitening.degrees_of_freedom - added
        if added < 1 or df < 1 or self.before <= 0:
            return NOTHING
        f = max(self.before - after, 0) / added / (after / df) if after else math.inf
        return Evidence(
            float(f), float(fdtrc(added, df, f)), float(max(1 - after / self.before, 0))
        )

    def robust_p(self, j: int, leverages: Floats, significance: float) -> float:
        """Return the p-value of one pair under unequal variances.

        A few extreme rows can hide a curve from a robust test, so if it is not significant it is
        repeated without them.
        """
        p, augmented = self._wald_p(j, leverages)
        weights = self.design.row_weights() * (augmented <= _EXTREME * augmented.mean())
        if 2 * p < significance or weights.all():
            return min(2 * p, 1.0)
        design = replace(self.design, weights=weights)
        whitening = whitening_of_rows(design, self.whitening.centre, self.whitening.omitted)
        tests = AddedPowers(whitening, design, self.powers.select(j))
        if tests.test(0) is not NOTHING:
            p = min(p, tests._wald_p(0, weights * whitening.leverages(design))[0])
        return min(2 * p, 1.0)

    def _wald_p(self, j: int, leverages: Floats) -> tuple[float, Floats]:
        """Return the p-value of a pair's fitted combination v, and the leverages with that pair.

        It has HC3 errors. Satterthwaite's degrees of freedom, sum(v^2)^2 / sum(v^4), allow for few
        rows carrying the evidence.
        """
        from scipy.special import fdtrc

        design = self.design
        values = np.column_stack([self.powers.select(j).read(slice(None)), design.targets()])
        left = (
            residuals_of(design, values, self.whitening.centre)
            * np.sqrt(design.row_weights())[:, None]
        )
        basis = np.linalg.svd(left[:, :2], full_matrices=False)[0][:, : self.added[j]]
        v = basis @ (left[:, 2] @ basis)
        leverages = leverages + (basis**2).sum(axis=1)
        slack, added = np.maximum(1 - leverages, 1 - FULL_LEVERAGE), self.added[j]
        variance, squares = np.sum((v * (left[:, 2] - v) / slack) ** 2), v @ v
        with np.errstate(all="ignore"):  # the powers may fit exactly, or not at all
            df = min(squares**2 / np.sum(v**4), self.whitening.degrees_of_freedom - added)
            return float(np.fmin(fdtrc(added, df, squares**2 / added / variance), 1)), leverages


def reset(
    whitening: Whitening, design: Design, fitted: Floats, leverages: Floats, significance: float
) -> Evidence:
    """Ramsey's test of the squares and cubes of the fitted values."""
    centre, size = fitted.mean() * whitening.has_constant, np.abs(fitted).max()
    scale = np.abs(fitted - centre).max() or 1.0
    powers = ColumnPowers(Design.of(fitted[:, None]), np.array([centre]), np.array([scale]), 2)
    tests = AddedPowers(whitening, design, powers, 1e-14 * size / scale)
    evidence = tests.test(0)
    if evidence.p < significance:
        return evidence._replace(confirmation=tests.robust_p(0, leverages, significance))
    return evidence


def curvature(
    whitening: Whitening,
    design: Design,
    powers: ColumnPowers,
    names: list[str],
    leverages: Floats,
    significance: float,
) -> Evidence:
    """The same test of each column's powers, with Bonferroni's correction for their number."""
    if not names:
        return NOTHING
    tests = AddedPowers(whitening, design, powers)
    found = {j: one for j in range(len(names)) if (one := tests.test(j)) is not NOTHING}
    ranked, count = sorted(found, key=lambda j: (found[j].p, -found[j].effect)), len(found)
    candidates = []
    for j in ranked[:_MOST_CONFIRMED]:
        evidence = found[j]._replace(p=min(found[j].p * count, 1.0))
        if evidence.p < significance:
            confirmation = min(tests.robust_p(j, leverages, significance / count) * count, 1.0)
            evidence = evidence._replace(confirmation=confirmation)
        candidates.append(evidence._replace(subject=f"The effect of {names[j]!r} is curved."))
    confirmed = [one for one in candidates if max(one.p, one.confirmation) < significance]
    return next(iter(confirmed or candidates), NOTHING)
