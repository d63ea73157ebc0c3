"""Smooth losses of the linear predictor, and the pass over rows that adds one up."""

import math
from typing import NamedTuple

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run

HUBER, LOG_LINK, IDENTITY_LINK = range(3)  # as the kernels number them


class Loss(NamedTuple):
    """Huber's loss with a tilt, or half a Tweedie deviance less its terms in y alone."""

    kind: int
    shape: float  # Huber's threshold, or Tweedie's power
    scale: float = 1.0
    tilt: float = 0.0
    damping: float = 1.0  # at 1, the curvature is at least that of reweighted least squares

    @classmethod
    def tweedie(cls, power: float, link: str) -> Loss:
        """Return the loss of a generalised linear model."""
        if link == "log":
            return cls(LOG_LINK, power)
        return cls(IDENTITY_LINK, power) if power else cls(HUBER, math.inf)

    @classmethod
    def pinball(cls, quantile: float, window: float = 1e-200) -> Loss:
        """Return the pinball loss, made quadratic in a window of residuals around zero."""
        return cls(HUBER, 0.5, window, quantile - 0.5)

    @property
    def is_convex(self) -> bool:
        """Whether no row can have a negative curvature."""
        return self.kind == HUBER or 1 <= self.shape <= (2 if self.kind == LOG_LINK else 1)

    def sum(
        self,
        design: Design,
        point: Floats,
        shift: Floats | None = None,
        *,
        with_scale: bool = False,
        curvatures: Floats | None = None,
        scores: Floats | None = None,
        residuals: Floats | None = None,
    ) -> Floats:
        """Return the vector of `LossSums`, and fill any arrays with each row's weighted values."""
        table, outputs = design.table(), (curvatures, scores, residuals)
        parts = run(
            lambda span: kernels.sum_loss(table, self[:], point, shift, with_scale, outputs, *span),
            gradient_spans(design),
            design.n_jobs,
        )
        return sum(parts[1:], parts[0])


class LossSums(NamedTuple):
    """Weighted sums over the rows. Each vector has an entry per feature, and the intercept's."""

    score: Floats  # minus the gradient
    mixed: Floats  # the gradient's derivative in the scale
    value: float
    magnitude: float  # of the value's terms
    curvature: float
    score_squares: float
    mixed_squares: float

    @classmethod
    def of(cls, vector: Floats) -> LossSums:
        """Name the parts of a result of `Loss.sum`."""
        size = (len(vector) - 5) // 2
        return cls(vector[:size], vector[size:-5], *vector[-5:].tolist())


def gradient_spans(design: Design) -> list[tuple[int, int]]:
    """Cut rows for tasks that each return a vector of all features, and so must read far more."""
    values = design.row_values + 4
    return row_spans(design.n_rows, values, max(4 * design.n_features, TASK_VALUES) / values)


def correlate(design: Design, vector: Floats) -> Floats:
    """Return X'v and then sum(v)."""
    table = design.table()
    parts = run(
        lambda span: kernels.correlate(table, vector, *span), gradient_spans(design), design.n_jobs
    )
    return sum(parts[1:], parts[0])
