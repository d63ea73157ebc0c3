"""Checking a fitted model against the assumptions of linear regression."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._base.checks import check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._data.groups import labels_for, sort_order
from fastreg._data.indicators import find_indicators
from fastreg._data.targets import read_target
from fastreg._data.values import TEXT
from fastreg._moments.training import Recipe
from fastreg._predictors.fit import LinearFit, linear_fit_of
from fastreg._predictors.predictor import GIVEN
from fastreg._terms.batch import Batch
from fastreg._terms.encoder import Encoder, tolerating_unseen
from fastreg._terms.reading import read_response
from fastreg._terms.terms import Terms
from fastreg.inference import assumptions
from fastreg.inference.assumptions import ERROR_RATIO, NOTHING, Evidence
from fastreg.inference.checks import Check, Diagnosis
from fastreg.inference.collinearity import inflation_beside_effects, variance_inflation
from fastreg.inference.effect_whitening import EffectWhitening, whitening_of_rows
from fastreg.inference.linearity import residuals_of
from fastreg.inference.passes import read_clusters, read_rows
from fastreg.inference.residual_tests import ResidualTests
from fastreg.inference.sandwich import FULL_LEVERAGE
from fastreg.inference.whitening import Whitening

_ROUNDING = 1e-14  # residuals under this share of y are rounding, and have nothing to test

# For each check: the assumption, the effect size from which it matters, and the remedy.
_CURVED = "Add curved terms, as PolynomialRegression does, or transform y."
_CORRELATED = (
    'Add a trend or lagged terms, or use summary(X, y, cov="HAC", order={order}). If the rows '
    'come in groups, use cov="cluster".'
)
_UNEQUAL = (
    'Use summary(X, y, cov="HC3"), weight the rows, or take the log of y. If the spread grows with '
    "the mean, fit PoissonRegressor to counts and GammaRegressor to amounts."
)
_ROBUST = 'The spread is not what the model assumes, so avoid cov="classical" in its summary.'
_CHECKS = {
    "RESET": ("linearity", 0.01, _CURVED),
    "Curvature": ("linearity", 0.01, _CURVED),
    "Durbin-Watson": ("independence", 0.1, _CORRELATED),
    "Ljung-Box": ("independence", 0.1, _CORRELATED),
    "Clusters": ("independence", ERROR_RATIO, 'Use summary(X, y, cov="cluster", groups={groups}).'),
    "Jarque-Bera": (
        "normality",
        0.5,
        "Distrust prediction intervals. Transform y, or fit HuberRegressor for outliers, "
        "GammaRegressor for a skewed positive y, or QuantileRegressor for intervals.",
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
        "Check the rows with a large cooks_distance or leverage. Refit without them or, if it is "
        "their y that is odd, fit HuberRegressor.",
    ),
}


@documented
def diagnose(
    model: Any,
    X: Features,
    y: Target | None = None,
    sample_weight: Weights = None,
    *,
    order: Any = None,
    groups: Any = None,
    lags: int | None = None,
    significance: float = 0.001,
) -> Diagnosis:
    """Check linearity, independence, normality and equal variance, and find influential rows.

    An assumption is violated if its test is significant and the effect is also large enough
    to matter, so that a million rows do not fail on trifles.

    Parameters
    ----------
    model : fitted estimator
        Any with `predict`. Leverage and influence are those of least squares on its features,
        which for a generalised linear model have its working weights and residuals.
    {X}
    y : array-like of shape (n,)
        Not needed if the model's formula has a left side.
    sample_weight : array-like of shape (n,), optional
        Inverse variances, as in the fit. Rows of weight zero do not count.
    order : array-like of shape (n,) or str, optional
        Values, or the column of X, to sort the rows by for independence; times, for instance.
    groups : array-like of shape (n,) or str, optional
        Clusters, or the column of X that holds them, to check for correlation within each.
    lags : int, optional
        For Ljung-Box; by default 10, or a fifth of the rows if that is less.
    significance : float, default=0.001
        Small, because eight tests are made.

    Returns
    -------
    Diagnosis
    """
    check_number("significance", significance, 0, 1, strict=True)
    lags = None if lags is None else check_integer("lags", lags)
    fit = linear_fit_of(model)
    raw, terms = _read(model, fit, X, y, sample_weight)
    with tolerating_unseen():  # any such rows have weight zero, or the encoder allows them
        shown = np.asarray(model.predict(X), dtype=np.float64).reshape(raw.n_rows)
    fitted = np.where(np.isnan(shown) & (raw.row_weights() == 0), 0, shown)
    residuals = observed = raw.targets()[:, 0] - fitted
    if (family := getattr(model, "_family", None)) is not None:
        raw, fitted, residuals = _working_rows(raw, fitted, *family())
    design, weights = find_indicators(terms.expand(raw).by_rows()), raw.row_weights()
    design = design if design.codes and not design.unseen else design.filled()
    centre, omitted = (
        (fit.centre, fit.redundant) if fit else (bool(getattr(model, "fit_intercept", True)), None)
    )
    whitening = whitening_of_rows(design, centre, omitted)
    whitening.require_freedom(3)
    leverage, errors = weights * whitening.leverages(design), np.sqrt(weights) * residuals
    studentized, cooks = _influence(whitening, errors, np.where(weights > 0, leverage, np.nan))
    sequence = None if order is None else sort_order(labels_for(X, order, "order"), len(weights))
    clusters = None
    if groups is not None:
        labelled = read_clusters(labels_for(X, groups, "groups"), len(weights), weights)
        clusters = labelled.codes[weights > 0]
    evidence = {name: NOTHING for name in _CHECKS if groups is not None or name != "Clusters"}
    counted = slice(None) if weights.all() else np.flatnonzero(weights)
    shape, size = (math.nan, math.nan), np.sqrt(weights @ fitted**2)
    if np.std(errors[counted]) * math.sqrt(whitening.products.n_rows) > _ROUNDING * size:
        rows = replace(design, y=residuals / np.abs(errors).max()).take(counted).gathered()
        if fit is not None and not fit.is_least_squares:  # shrinkage leaves a slope in them
            rows.y = residuals_of(rows, rows.targets(), centre)[:, 0]
        places = np.cumsum(weights > 0) - 1
        in_order = slice(None) if sequence is None else places[sequence[weights[sequence] > 0]]
        tests = ResidualTests(whitening, rows, fitted[counted], leverage[counted], significance)
        shape, worst = assumptions.shape_of(tests.errors[in_order]), float(np.fmax.reduce(cooks))
        evidence |= tests.linearity(raw.take(counted), terms) | tests.independence(in_order, lags)
        evidence |= tests.distribution(terms.label, shape[1], clusters)
        evidence["Cook"] = Evidence(worst, math.nan, worst)
    if len(alone := np.flatnonzero(leverage >= FULL_LEVERAGE)):
        subject = (
            f"{len(alone)} row(s) of leverage 1 alone decide a coefficient: {alone[:5].tolist()}."
        )
        evidence["Cook"] = Evidence(math.inf, math.nan, math.inf, subject=subject)
    labels, vif, evidence["VIF"] = _collinearity(whitening, terms)
    arguments = {"order": _shown(order), "groups": _shown(groups)}
    checks = {name: _verdict(name, one, significance, arguments) for name, one in evidence.items()}
    if hasattr(model, "_summarise"):
        checks = _under_other_loss(checks)
    if not weights.all():
        observed[
            np.isnan(shown) | np.isnan(read_target(read_response(terms.response, X, y))).ravel()
        ] = np.nan
    return Diagnosis(
        checks,
        *shape,
        labels,
        vif,
        shown,
        observed,
        leverage,
        studentized,
        cooks,
        whitening.notes,
    )


def _working_rows(
    rows: Design, means: Floats, power: float, link: str
) -> tuple[Design, Floats, Floats]:
    """Return a generalised linear model's weighted rows, linear predictor and working residuals.

    With d = d mean / d predictor, the weight is d^2 / mean^power and the residual (y - mean) / d.
    """
    is_counted = (rows.row_weights() > 0) & ((means > 0) | (link != "log"))
    means = np.where(is_counted, means, 1)
    slopes = means if link == "log" else np.ones(len(means))
    weights = is_counted * rows.row_weights() * slopes**2 / means**power
    linear = np.log(means) if link == "log" else means
    return replace(rows, weights=weights), linear, (rows.targets()[:, 0] - means) / slopes


def _under_other_loss(checks: dict[str, Check]) -> dict[str, Check]:
    """Leave out normality, which only least squares assumes, and give remedies that apply."""
    return {
        name: replace(check, remedy=check.remedy.replace(_UNEQUAL, _ROBUST))
        for name, check in checks.items()
        if check.assumption != "normality"
    }


def _shown(argument: Any) -> str:
    return json.dumps(argument, ensure_ascii=False) if isinstance(argument, str) else "..."


def _read(
    model: Any, fit: LinearFit | None, X: Features, y: Target | None, sample_weight: Weights
) -> tuple[Design, Terms]:
    """Return the encoded rows, under a linear model's own terms or else under plain ones."""
    if fit is not None:
        if fit.predictor.exposure == GIVEN:
            raise ValueError(
                'diagnose needs the exposure as a column: PoissonRegressor(exposure="name").'
            )
        design, terms = read_rows(fit.predictor, X, y, sample_weight, None), fit.predictor.terms
    else:
        # If gaps are wrong, the model's `predict` says so.
        drops = getattr(getattr(model, "encoder", None), "missing", None) == "drop"
        encoder = Encoder(missing="drop" if drops else "impute")
        batch = Batch.read(X, y, sample_weight, encoder)
        problem, terms, *_ = Recipe(encoder, None, references="all").learn(batch, None)
        design = problem.design
    if design.n_targets > 1 or (fit is not None and len(fit.predictor.quantiles) > 1):
        raise ValueError(
            "diagnose takes a model of one target or quantile. Fit and check each in turn."
        )
    return design, terms


def _collinearity(whitening: Whitening, terms: Terms) -> tuple[list[str], Floats, Evidence]:
    """Return the sets of source columns, their inflation factors, and the worst of those."""
    encoding, columns, complete = terms.encoding, terms.names, []
    if encoding is not None:
        codes = (
            code for code in encoding.codes if code.kind == TEXT and code.shares().sum() > 1 - 1e-12
        )
        complete = [encoding.slices[code.name] for code in codes]
    if isinstance(whitening, EffectWhitening):
        found = inflation_beside_effects(whitening, terms.owners)
    else:
        found = variance_inflation(whitening, terms.sources(), complete)
    if not found:
        return [], np.zeros(0), NOTHING
    labels = ["*".join(columns[j] for j in source) for source in found]
    vif, df = np.array(list(found.values())).T
    inflation = vif ** (0.5 / df)
    worst = int(np.nan_to_num(inflation, posinf=np.inf).argmax())
    subject = f"The worst is {labels[worst]!r}."
    return (
        labels,
        vif,
        Evidence(float(vif[worst]), math.nan, float(inflation[worst]), subject=subject),
    )


def _influence(whitening: Whitening, errors: Floats, leverage: Floats) -> tuple[Floats, Floats]:
    """Return the studentised residuals and Cook's distances."""
    df = whitening.degrees_of_freedom
    left = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
    with np.errstate(all="ignore"):  # a perfect fit has no error to divide by
        scaled = errors / np.sqrt(left * (errors @ errors / df))
        squares = scaled * scaled
        studentized = scaled * np.sqrt((df - 1) / np.maximum(df - squares, 0))
        return studentized, squares * leverage / left / whitening.n_parameters


def _verdict(
    name: str, evidence: Evidence, significance: float, arguments: dict[str, str]
) -> Check:
    assumption, matters, remedy = _CHECKS[name]
    is_large, remedy = abs(evidence.effect) > matters, remedy.format_map(arguments)
    if is_large and math.isnan(evidence.p):
        verdict = "caution"
    elif evidence.is_costly or (is_large and max(evidence.p, evidence.confirmation) < significance):
        verdict = "violated"
    else:
        verdict = "ok"
    if verdict != "ok" and evidence.subject:
        remedy = f"{evidence.subject} {remedy}"
    return Check(name, assumption, *evidence[:3], verdict, remedy)
