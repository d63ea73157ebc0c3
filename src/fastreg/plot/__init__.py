"""Matplotlib views of fits and results. Each takes ``ax=`` and returns what it drew on.

They need the ``plot`` extra.
"""

from fastreg.plot.descent import cost, descent_path, descent_steps
from fastreg.plot.fits import diagnostics, fit, leverage, qq, residuals, scale_location
from fastreg.plot.selection import (
    bias_variance,
    coefficient_path,
    cv_curve,
    learning_curve,
    validation_curve,
)
from fastreg.plot.terms import effects
from fastreg.plot.windows import rolling

__all__ = [
    "bias_variance",
    "coefficient_path",
    "cost",
    "cv_curve",
    "descent_path",
    "descent_steps",
    "diagnostics",
    "effects",
    "fit",
    "learning_curve",
    "leverage",
    "qq",
    "residuals",
    "rolling",
    "scale_location",
    "validation_curve",
]
