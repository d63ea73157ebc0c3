"""Exact, fast linear regression."""

import importlib
from typing import Any

from fastreg import metrics, model_selection
from fastreg._base.exceptions import shared as _shared
from fastreg._runtime.backend import backend
from fastreg._terms.encoder import Encoder
from fastreg.estimators.elastic_net import ElasticNet, Lasso
from fastreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from fastreg.estimators.glm import GammaRegressor, PoissonRegressor, TweedieRegressor
from fastreg.estimators.gradient_descent import GradientDescentRegressor
from fastreg.estimators.grouped import GroupedRegressor
from fastreg.estimators.least_squares import LinearRegression, Ridge
from fastreg.estimators.loading import load
from fastreg.estimators.moments import Moments
from fastreg.estimators.paths import enet_path, lasso_path
from fastreg.estimators.polynomial import PolynomialRegression, PolynomialRegressionCV
from fastreg.estimators.ridge_cv import RidgeCV
from fastreg.estimators.robust import HuberRegressor, QuantileRegressor
from fastreg.estimators.rolling import RollingFit, rolling
from fastreg.estimators.trees import DecisionTreeRegressor, RandomForestRegressor
from fastreg.inference import anova, diagnose
from fastreg.model_selection.conformal import ConformalRegressor

__version__ = "0.2.0"

__all__ = [
    "ConformalRegressor",
    "DecisionTreeRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "Encoder",
    "GammaRegressor",
    "GradientDescentRegressor",
    "GroupedRegressor",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Moments",
    "PoissonRegressor",
    "PolynomialRegression",
    "PolynomialRegressionCV",
    "QuantileRegressor",
    "RandomForestRegressor",
    "Ridge",
    "RidgeCV",
    "RollingFit",
    "TweedieRegressor",
    "anova",
    "backend",
    "diagnose",
    "enet_path",
    "lasso_path",
    "load",
    "metrics",
    "model_selection",
    "rolling",
]


def __getattr__(name: str) -> Any:
    """Give the names whose import is slow on first use."""
    if name in ("ConvergenceWarning", "NotFittedError"):
        return _shared(name)
    if name == "plot":
        return importlib.import_module("fastreg.plot")
    raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
