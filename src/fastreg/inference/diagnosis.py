"""Checking a fitted model against the assumptions of linear regression."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._checks import check_integer, check_number
from fastreg._data.arrays import check_aligned
from fastreg._data.design import Design
from fastreg._data.encoding import Encoder
from fastreg._data.frames import default_names, split_columns
from fastreg._data.groups import sort_order
from fastreg._data.reading import Batch, read_outcome
from fastreg._docs import documented
from fastreg._measuring import measure_for_any_fit
from fastreg._report import Report
from fastreg._typing import Features, Floats, Indices, Target, Weights
from fastreg.inference import assumptions
from fastreg.inference.assumptions import NOTHING, Evidence
from fastreg.inference.geometry import Geometry
from fastreg.inference.sandwich import FULL_LEVERAGE

_ROUNDING = 1e-14  # residuals under this share of y are rounding, and have nothing to test

# For each check: the assumption, the effect size from which it matters, and the remedy.
_CORRELATED = 'Add a trend or lagged terms, or use summary(X, y, cov="HAC").'
_UNEQUAL = 'Weight the rows or take the log of y, or use summary(X, y, cov="HC3").'
_CHECKS = {
    "RESET": ("linearity", 0.01, "Add curved terms, as PolynomialRegression does, or transform y."),
    "Durbin-Watson": ("independence", 0.1, _CORRELATED),
    "Ljung-Box": ("independence", 0.1, _CORRELATED),
    "Jarque-Bera": (
        "normality",
        0.5,
        "Transform y or look for outliers, and distrust prediction intervals until then.",
    ),
    "Breusch-Pagan": ("equal variance", 0.2, _UNEQUAL),
    "White": ("equal variance", 0.2, _UNEQUAL),
    "VIF": (
        "no collinearity",
        math.sqrt(10),
        "Drop or combine the columns with a large vif, or use Ridge.",
    ),
    "Cook": (
        "no dominant row",
        1.0,
        "Check the rows with a large cooks_distance, and refit without them.",
    ),
}


@dataclass(frozen=True)
class Check:
    """One test of one assumption.

    Attributes
    ----------
    name, assumption : str
    statistic, p : float
        NaN where there is nothing to test, or the check has no p-value.
    effect_size : float
        How large the departure is, whatever the number of rows.
    verdict : {"ok", "violated", "caution"}
        ``"caution"`` is for collinearity and dominant rows, which break no assumption.
    remedy : str
        What to do if the verdict is not ``"ok"``.
    """

    name: str
    assumption: str
    statistic: float
    p: float
    effect_size: float
    verdict: str
    remedy: str

    @property
    def ok(self) -> bool:
        """Whether the check found nothing that matters."""
        return self.verdict == "ok"


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Report):
    """The result of `diagnose`. Index it by a check's name, as in ``report["White"]``.

    Attributes
    ----------
    checks : dict of Check
    skew, kurtosis : float
        Of the residuals; 0 and 3 for a normal distribution.
    terms : list of str
    vif : ndarray of shape (n_terms,)
        Variance inflation factors; infinite for a term that others determine.
    fitted, residuals, leverage, studentized_residuals, cooks_distance : ndarray of shape (n,)
        Each studentised residual is scaled by the fit without its row. The last two are NaN
        for a row of weight zero, or one that the model must fit exactly.
    """

    checks: dict[str, Check]
    skew: float
    kurtosis: float
    terms: list[str]
    vif: Floats
    fitted: Floats
    residuals: Floats
    leverage: Floats
    studentized_residuals: Floats
    cooks_distance: Floats

    @property
    def ok(self) -> bool:
        """Whether none of the four assumptions is violated."""
        return all(check.verdict != "violated" for check in self.checks.values())

    def __getitem__(self, name: str) -> Check:
        return self.checks[name]

    def _columns(self) -> dict[str, Any]:
        names = "assumption", "name", "statistic", "p", "effect_size", "verdict"
        return {name: [getattr(check, name) for check in self.checks.values()] for name in names}

    def _notes(self) -> list[str]:
        failed = [check for check in self.checks.values() if not check.ok]
        return list(dict.fromkeys(f"{c.assumption.capitalize()}: {c.remedy}" for c in failed))


@documented
def diagnose(
    model: Any,
    X: Features,
    y: Target,
    sample_weight: Weights = None,
    *,
    order: Any = None,
    lags: int | None = None,
    significance: float = 0.001,
) -> Diagnosis:
    """Check linearity, independence, normality and equal variance, and find influential rows.

    An assumption is violated if its test is significant and the effect is also large enough
    to matter, so that a million rows do not fail on trifles.

    Parameters
    ----------
    model : fitted estimator
        Any with `predict`. Leverage and influence are those of least squares on its features.
    {X}
    y : array-like of shape (n,)
    sample_weight : array-like of shape (n,), optional
        Inverse variances, as in the fit. Rows of weight zero do not count.
    order : array-like of shape (n,) or str, optional
        Values, or the column of X, to sort the rows by for independence; times, for instance.
    lags : int, optional
        For Ljung-Box; by default 10, or a fifth of the rows if that is less.
    significance : float, default=0.001
        Small, because six tests are made.

    Returns
    -------
    Diagnosis
    """
    check_number("significance", significance, 0, 1, strict=True)
    lags = None if lags is None else check_integer("lags", lags)
    design, terms = _read(model, X, y, sample_weight)
    centre, weights = bool(getattr(model, "fit_intercept", True)), design.row_weights()
    geometry = Geometry(measure_for_any_fit(design), centre=centre)
    geometry.require_freedom(3)
    fitted = np.asarray(model.predict(X), dtype=np.float64).reshape(design.n_rows)
    residuals = design.targets()[:, 0] - fitted
    leverage, errors = weights * geometry.leverages(design), np.sqrt(weights) * residuals
    studentized, cooks = _influence(geometry, errors, np.where(weights > 0, leverage, np.nan))
    counted = slice(None) if weights.all() else np.flatnonzero(weights)
    sequence = _sequence(order, X, design.n_rows)
    evidence, shape = dict.fromkeys(_CHECKS, NOTHING), (math.nan, math.nan)
    size = np.sqrt(weights @ fitted**2)
    if np.std(errors[counted]) * math.sqrt(geometry.sums.n_rows) > _ROUNDING * size:
        errors /= np.abs(errors).max()
        series = errors[counted] if sequence is None else errors[sequence[weights[sequence] > 0]]
        shape, worst = assumptions.shape_of(series), float(np.fmax.reduce(cooks))
        rows = design.by_rows().take(counted)
        rows = rows if isinstance(counted, slice) else rows.consolidated()
        evidence |= {
            "RESET": assumptions.reset(rows, fitted[counted], residuals[counted], centre=centre),
            "Durbin-Watson": assumptions.durbin_watson(series),
            "Ljung-Box": assumptions.ljung_box(series, lags),
            "Jarque-Bera": assumptions.jarque_bera(len(series), *shape),
            "Breusch-Pagan": assumptions.breusch_pagan(rows, errors[counted]),
            "White": assumptions.white(rows, fitted[counted], errors[counted]),
            "Cook": Evidence(worst, math.nan, worst),
        }
    vif = _variance_inflation(geometry)
    evidence["VIF"] = Evidence(float(vif.max()), math.nan, math.sqrt(vif.max()))
    checks = {name: _judge(name, found, significance) for name, found in evidence.items()}
    return Diagnosis(checks, *shape, terms, vif, fitted, residuals, leverage, studentized, cooks)


def _read(model: Any, X: Features, y: Target, sample_weight: Weights) -> tuple[Design, list[str]]:
    if hasattr(model, "coef_table"):
        design, terms = model._read_features(X), model._feature_labels()
        targets, weights = read_outcome(X, y, sample_weight, design.n_rows)
        design = replace(model._layout.expand(design), y=targets, weights=weights)
    else:
        encoder = Encoder(missing="impute")  # if gaps are wrong, the model's `predict` says so
        batch = Batch.read(X, y, sample_weight, encoder)
        design = batch.design(batch.learn(encoder, "all"), None)
        terms = list(design.names or default_names(design.n_features))
    if design.n_targets > 1:
        raise ValueError("diagnose takes a model of one target. Fit and check each in turn.")
    return design, terms


def _sequence(order: Any, X: Features, n_rows: int) -> Indices | None:
    if order is None:
        return None
    if isinstance(order, str):
        _, (order,) = split_columns(X, [order])
    check_aligned(X, "X", order, "order")
    return sort_order(order, n_rows)


def _influence(geometry: Geometry, errors: Floats, leverage: Floats) -> tuple[Floats, Floats]:
    """Return the studentised residuals and Cook's distances."""
    df = geometry.degrees_of_freedom
    left = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        scaled = errors / np.sqrt(left * (errors @ errors / df))
        squares = scaled * scaled
        studentized = scaled * np.sqrt((df - 1) / np.maximum(df - squares, 0))
        return studentized, squares * leverage / left / geometry.n_parameters


def _variance_inflation(geometry: Geometry) -> Floats:
    vif: Floats = (geometry.basis**2).sum(axis=1) * geometry.sums.spreads[:-1]
    vif[geometry.null_vectors[:-1].any(axis=1)] = np.inf
    return vif


def _judge(name: str, evidence: Evidence, significance: float) -> Check:
    assumption, matters, remedy = _CHECKS[name]
    is_large = abs(evidence.effect) > matters
    if is_large and math.isnan(evidence.p):
        verdict = "caution"
    elif is_large and evidence.p < significance:
        verdict = "violated"
    else:
        verdict = "ok"
    return Check(name, assumption, *evidence, verdict, remedy)
