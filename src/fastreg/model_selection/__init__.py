"""Splits, cross-validation, curves and comparisons, for any estimator."""

from fastreg.model_selection.bootstrap import BiasVariance, bias_variance
from fastreg.model_selection.curves import Curve, learning_curve, validation_curve
from fastreg.model_selection.splitters import GroupKFold, KFold, TimeSeriesSplit
from fastreg.model_selection.splitting import train_test_split
from fastreg.model_selection.validation import Comparison, compare, cross_validate

__all__ = [
    "BiasVariance",
    "Comparison",
    "Curve",
    "GroupKFold",
    "KFold",
    "TimeSeriesSplit",
    "bias_variance",
    "compare",
    "cross_validate",
    "learning_curve",
    "train_test_split",
    "validation_curve",
]
