"""A fit under another loss, as the weighted least squares that has the same sandwich.

Each row's working weight is its curvature, and its working residual is its score over that.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._solvers.reweighted.losses import HUBER, Loss, LossSums
from fastreg.metrics.deviances import tweedie_deviances

_LEAST_CURVATURE = 1e-14  # of an inlier's, so that every row counts
_ZERO = 1e-7  # of the bandwidth, under which a residual is one that the fit made zero


class Working(NamedTuple):
    """Values for each row, before its weight multiplies them; and the loss that the fit summed."""

    curvatures: Floats
    scores: Floats
    loss: float


class Family(Protocol):
    """How a model's rows count in its covariance."""

    def working(self, design: Design, fitted: Floats) -> Working:
        """Return the values for rows with that linear predictor."""


def _evaluate(loss: Loss, y: Floats, fitted: Floats, weights: Floats) -> Working:
    rows, (curvatures, scores) = replace(Design.of(fitted[:, None]), y=y), np.empty((2, len(y)))
    point = np.array([1.0, 0.0])
    loss.sum(rows, point, curvatures=curvatures, scores=scores)
    return Working(
        curvatures, scores, LossSums.of(loss.sum(replace(rows, weights=weights), point)).value
    )


@dataclass(frozen=True)
class Tweedie:
    """A generalised linear model. The observed curvature serves only where it is never negative."""

    power: float
    link: str
    is_observed: bool

    def working(self, design: Design, fitted: Floats) -> Working:
        """See `Family`."""
        loss = Loss.tweedie(self.power, self.link)._replace(damping=0.0)
        weights = design.row_weights()
        working = _evaluate(loss, design.targets()[:, 0], fitted, weights)
        if self.is_observed and self.link == "log" and 1 <= self.power <= 2:
            return working
        return working._replace(
            curvatures=_evaluate(loss, self._means(fitted), fitted, weights).curvatures
        )

    def _means(self, fitted: Floats) -> Floats:
        return np.exp(fitted) if self.link == "log" else fitted

    @np.errstate(all="ignore")
    def deviances(self, design: Design, fitted: Floats) -> list[float]:
        """Return the deviance, Pearson's statistic, the weight, the mean and the null deviance."""
        y, weights, means = design.targets()[:, 0], design.row_weights(), self._means(fitted)
        mean = y[0] + np.average(y - y[0], weights=weights)
        null = tweedie_deviances(y, mean, self.power) if np.ptp(y) else 0 * y
        each = tweedie_deviances(y, means, self.power), (y - means) ** 2 / means**self.power, null
        deviance, pearson, about = (float(np.sum(weights * values)) for values in each)
        return [deviance, pearson, float(weights.sum()), mean, about]

    @np.errstate(all="ignore")
    def combine(self, blocks: list[list[float]]) -> tuple[float, float, float]:
        """Return the deviance, Pearson's statistic and the null deviance of all the blocks."""
        deviances, pearsons, weights, means, within = np.transpose(blocks)
        between = weights @ tweedie_deviances(
            means, np.average(means, weights=weights, keepdims=True), self.power
        )
        return float(deviances.sum()), float(pearsons.sum()), float(within.sum() + between)


@dataclass(frozen=True)
class Huber:
    """Huber's loss at its fitted scale."""

    epsilon: float
    scale: float

    def working(self, design: Design, fitted: Floats) -> Working:
        """See `Family`."""
        weights, loss = design.row_weights(), Loss(HUBER, self.epsilon, self.scale, damping=0.0)
        curvatures, psi, total = _evaluate(loss, design.targets()[:, 0], fitted, weights)
        floor = _LEAST_CURVATURE / self.scale
        return Working(np.maximum(curvatures, floor), psi, total + weights.sum() * self.scale / 2)

    def inflation(self, residuals: Floats, weights: Floats) -> float:
        """Return the factor by which the scale's own error changes that of the mean prediction.

        With the inliers' mean m and variance v, in units of the scale, it takes from each score
        m / v * ((psi^2 - 1) / 2 - m * psi). Symmetric errors have m = 0.
        """
        psi = (residuals / self.scale).clip(-self.epsilon, self.epsilon)
        inliers = weights * (np.abs(psi) < self.epsilon)
        m = np.average(psi, weights=inliers)
        v = np.average((psi - m) ** 2, weights=inliers)
        scores = psi - m / v * ((psi**2 - 1) / 2 - m * psi) if v else psi
        return math.sqrt(np.sum(weights * scores**2) / (np.sum(weights * psi**2) or 1))


@dataclass(frozen=True)
class Quantile:
    """Powell's estimate: the curvature is a normal kernel's density of the residual at zero."""

    quantile: float
    bandwidth: float

    @classmethod
    def of(
        cls, quantile: float, residuals: Floats, weights: Floats, n_rows: float, n_parameters: int
    ) -> Quantile:
        """Choose the bandwidth that spans Hall and Sheather's share of the residuals."""
        from scipy.special import ndtri

        z = ndtri(quantile)
        share = (1.96**2 * 1.5 * math.exp(-z * z) / (2 * math.pi) / (2 * z * z + 1) / n_rows) ** (
            1 / 3
        )
        share += n_parameters / n_rows / 2  # for the residuals that the fit made zero
        ends = np.clip([quantile - share, quantile + share], 0, 1)
        low, high = np.quantile(residuals, ends, method="inverted_cdf", weights=weights)
        if high - low <= 1e-9 * np.abs(residuals).mean():
            raise ValueError(
                "So many residuals are zero that they have no density there, which standard errors "
                "need. Choose a quantile away from the tied values of y, or fit PoissonRegressor "
                "to counts and TweedieRegressor to amounts that are often zero."
            )
        return cls(quantile, float(high - low) / 3)

    def working(self, design: Design, fitted: Floats) -> Working:
        """See `Family`. A residual that the fit made zero counts on its costlier side."""
        residuals = design.targets()[:, 0] - fitted
        u = (residuals / self.bandwidth).clip(-8, 8)
        is_below = u < (_ZERO if self.quantile < 0.5 else -_ZERO)
        densities = np.exp(-u * u / 2) / (math.sqrt(2 * math.pi) * self.bandwidth)
        losses = (self.quantile - (residuals < 0)) * residuals
        return Working(
            densities,
            np.where(is_below, self.quantile - 1, self.quantile),
            float(np.sum(design.row_weights() * losses)),
        )
