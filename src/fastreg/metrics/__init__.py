"""Regression metrics, computed in float64 whatever the input's type."""

from fastreg.metrics.deviances import (
    d2_pinball_score,
    d2_tweedie_score,
    mean_gamma_deviance,
    mean_pinball_loss,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from fastreg.metrics.errors import (
    Evaluation,
    adjusted_r2_score,
    evaluate,
    max_error,
    mean_absolute_error,
    mean_squared_error,
    r2_score,
    residual_sum_of_squares,
    residuals,
    root_mean_squared_error,
)

__all__ = [
    "Evaluation",
    "adjusted_r2_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "evaluate",
    "max_error",
    "mean_absolute_error",
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_squared_error",
    "mean_tweedie_deviance",
    "r2_score",
    "residual_sum_of_squares",
    "residuals",
    "root_mean_squared_error",
]
