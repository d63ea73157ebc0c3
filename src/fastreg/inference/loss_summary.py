"""The summary of a fit under a loss other than squares."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._base.report import format_cell
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._moments.block_recoding import spans_of
from fastreg._moments.blocks import wants_blocks
from fastreg._moments.level_sums import measure_blocks
from fastreg._moments.problem import Problem
from fastreg._predictors.fit import LinearFit
from fastreg._solvers.effects.elimination import MOST_KEPT
from fastreg._solvers.reweighted.rows import Totals, sample_rows
from fastreg._terms.reading import as_rates
from fastreg.inference.effect_whitening import whitening_of
from fastreg.inference.meat import Meat
from fastreg.inference.passes import (
    Checksum,
    Pass,
    Reading,
    Summand,
    other_rows,
    parameters_of,
    read_rows,
)
from fastreg.inference.sandwich import Covariance
from fastreg.inference.target_fit import TargetFit
from fastreg.inference.term_table import TermTable, tabulate
from fastreg.inference.working_rows import Family, Tweedie

_SAME_ROWS = 1e-6
_SAMPLED_RESIDUALS = 2**18


@dataclass(frozen=True, repr=False, eq=False)
class LossSummary(TermTable):
    """The coefficients of a Huber, quantile or generalised linear model, with their uncertainty.

    It has all that a `TermTable` has. Statistics that a model lacks are NaN.

    Attributes
    ----------
    model : str
    deviance, null_deviance, d2 : float
        Of a generalised linear model, of the mean of y, and the share that the model explains.
    dispersion : float
        Pearson's estimate. Far above 1 for counts, it shows that classical errors are too small.
    scale : float
        Huber's.
    bandwidth : float
        Of the kernel that estimates the density of a quantile's residuals.
    """

    model: str
    deviance: float = math.nan
    null_deviance: float = math.nan
    d2: float = math.nan
    dispersion: float = math.nan
    scale: float = math.nan
    bandwidth: float = math.nan

    def _notes(self) -> list[str]:
        names = "deviance", "null_deviance", "d2", "dispersion", "scale", "bandwidth"
        shown = {name.replace("_", " ").replace("d2", "D2"): getattr(self, name) for name in names}
        values = ", ".join(f"{k} {format_cell(v)}" for k, v in shown.items() if not math.isnan(v))
        absorbed = [self._absorbed()] if self.n_levels else []
        return [self._heading(), *absorbed, f"{self.model}: {values}", *self.notes]


class WorkingPass(Pass):
    """A pass whose summand sees working weights and residuals; without a family, plain ones."""

    family: Family | None = None
    has_exposure = False  # which then comes before the labels
    counts_rows = False  # whether a weight is a number of independent rows
    deviances: Sequence[list[float]] = ()  # of the block in hand
    copies: Floats  # the weights of the block in hand, as given

    def updated(
        self, X: Features, y: Target | None, sample_weight: Weights = None, *labels: Any
    ) -> Checksum:
        """See `Pass`."""
        design = read_rows(self.predictor, X, y, sample_weight, self.n_jobs)
        copies = design.row_weights()
        if self.has_exposure:
            design = as_rates(design, X, labels[0])
        twin = copy.copy(self)  # several threads may read blocks at once
        twin.copies = copies
        total = twin._sum(X, design, labels[self.has_exposure :])
        if self.family is None:
            return total
        sums = np.zeros(5) if total.part is None else total.sums
        return Checksum(sums, total.part and Totals((total.part, twin.deviances)))

    def _residuals(self, design: Design) -> tuple[Floats, Design, Floats]:
        """The sums are the rows, their weight and loss, their weight as given, and that of |y|."""
        if self.family is None:
            return super()._residuals(design)
        weights, copies, fitted = design.row_weights(), self.copies, self._fitted(design)
        is_counted = weights > 0
        if not is_counted.all():  # the others may be outside the family's range
            stand_ins = np.where(is_counted, np.arange(len(weights)), weights.argmax())
            fitted, design = fitted[stand_ins], replace(design, y=design.targets()[stand_ins, 0])
        curvatures, scores, loss = self.family.working(design, fitted)
        size = np.sum(weights * np.abs(design.targets()[:, 0]))
        sums = np.array([is_counted.sum(), weights.sum(), loss, copies[is_counted].sum(), size])
        if isinstance(self.family, Tweedie):
            self.deviances = [self.family.deviances(design, fitted)]
        residuals = scores / curvatures
        if self.counts_rows:
            residuals /= np.sqrt(np.where(is_counted, copies, 1))
        return sums, replace(design, weights=weights * curvatures), residuals


def _sum_products(in_blocks: bool, design: Design, residuals: Floats, _: list[Any]) -> Totals:
    rows = replace(design, y=np.sign(residuals))
    return Totals([measure_blocks(rows) if in_blocks else Problem(rows, True).trusted_products()])


def _sample_residuals(
    share: float, design: Design, residuals: Floats, _: list[Any]
) -> list[Floats]:
    rows = sample_rows(share, design)
    return [np.array([residuals[rows], design.row_weights()[rows]])]


class WorkingFit(TargetFit):
    """One fit under a loss other than squares, whose training rows are read again."""

    family: Family | None = None
    inflation = 1.0  # of the error of the mean prediction, from other parameters that were fitted

    def __init__(
        self,
        fit: LinearFit,
        k: int,
        cov: str,
        n_jobs: int | None,
        read: Reading,
        has_exposure: bool,
        are_counts: bool,
    ) -> None:
        assert fit.training_sums is not None
        self.fit, self.k, self.cov, self.n_jobs, self.read = fit, k, cov, n_jobs, read
        self.has_exposure = has_exposure
        self.are_counts = are_counts
        self.expected = fit.training_sums[k]

    def _pass(
        self,
        summand: Summand,
        runs: list[slice] | None = None,
        labels: Sequence[Any] = (),
        counts_rows: bool = False,
    ) -> Checksum:
        each = WorkingPass(self.fit.predictor, self.k, runs, summand, self.n_jobs)
        each.family = self.family
        each.has_exposure = self.has_exposure
        each.counts_rows = counts_rows
        return self.read(each, list(labels))

    def sample_residuals(self) -> Floats:
        """Return a row of residuals, all of them unless they are very many, and one of weights."""
        parts = self._pass(partial(_sample_residuals, _SAMPLED_RESIDUALS / self.expected[0])).part
        if not parts:
            raise other_rows()
        return np.hstack(parts)

    def measure(self, family: Family) -> list[list[float]]:
        """Measure the curvature, and return any `Tweedie.deviances` of each block."""
        self.family, fit = family, self.fit
        total = self._pass(
            partial(_sum_products, wants_blocks(spans_of(fit.predictor.terms.encoding)))
        )
        if not np.allclose(
            total.sums[:3], self.expected, _SAME_ROWS, [0, 0, 1e-13 * total.sums[4]]
        ):
            raise other_rows()
        (products,), deviances = total.part
        most_kept = 0 if self.cov == "classical" else MOST_KEPT
        self.whitening = whitening = whitening_of(
            products, fit.centre, None, most_kept, self.n_jobs
        )
        if self.are_counts:
            whitening.n_rows = round(total.sums[3])
        whitening.require_freedom()
        whitening.residual_squares = np.array([whitening.degrees_of_freedom], float)
        whitening.rounding_squares = 0.0
        return list(deviances)

    def add_up(
        self, read: Reading, summand: Summand | None = None, labels: Sequence[Any] = ()
    ) -> Any:
        """See `TargetFit`."""
        assert summand is not None
        return self._pass(
            summand, self.runs, labels, self.are_counts and self.cov != "cluster"
        ).part[0]

    def table(
        self, variance: float, level: float, groups: Any, order: Any, lags: int | None
    ) -> dict[str, Any]:
        """Return the fields of a `TermTable`. `variance` is that of a score of unit curvature."""
        whitening, predictor = self.whitening, self.fit.predictor
        whitening.residual_squares = whitening.residual_squares * variance
        cov = Covariance(
            "classical", Meat(variance * np.eye(whitening.size)), whitening.degrees_of_freedom
        )
        cov = cov if self.cov == "classical" else self.robust(self.read, groups, order, lags)
        if self.inflation != 1 and self.runs is None and whitening.has_constant:
            change = np.eye(whitening.size) + (self.inflation - 1) * np.outer(*[whitening.ones] * 2)
            cov = replace(cov, meat=Meat(change @ cov.meat.dense @ change))
        parameters = parameters_of(predictor.coef, predictor.intercept, self.k)
        return tabulate(whitening, predictor.terms, parameters, level, cov)
