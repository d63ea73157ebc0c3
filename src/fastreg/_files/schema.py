"""Format 3: a fitted model as JSON, and back with every field checked. See docs/model-files.md."""

import math
from itertools import pairwise
from typing import Any, cast

import numpy as np

from fastreg._base.checks import check_integer, check_jobs
from fastreg._base.types import Indices
from fastreg._files.encodings import read_encoding, write_encoding
from fastreg._files.products import read_products, write_products
from fastreg._files.values import (
    read_array,
    read_field,
    read_value,
    require,
    write_parameters,
    write_value,
)
from fastreg._moments.retained import Retained
from fastreg._predictors.fit import Fit, LinearFit, Results
from fastreg._predictors.predictor import ForestPredictor, LinearPredictor
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.powers import Basis, Powers
from fastreg._terms.terms import Targets, Terms
from fastreg._trees.forest import NODE, Forest

_BY_ROW = "cv_results_", "oob_prediction_", "outliers_"  # left out, as they grow with the rows
_MOST_INFERRED = 2500  # features whose cross-products are measured just to be saved


def write_model(model: Any, *, resumable: bool = False) -> dict[str, Any]:
    """Return a fitted estimator as JSON; if `resumable`, with all that `partial_fit` needs."""
    entry, fit = write_parameters(model), model.__fastreg_fit__()
    results = {name: getattr(model, name) for name in fit.results}
    predictor = model.__fastreg_predictor__()
    if "pooled_" in results:
        entry["pooled"] = write_model(results.pop("pooled_"))
    elif "estimator_" in results:
        entry["calibrated"] = write_model(results.pop("estimator_"))
    else:
        entry |= _write_terms(predictor.terms, getattr(fit, "redundant", None))
        entry["targets"] = write_targets(predictor.targets)
        results = {
            k: v for k, v in results.items() if k not in ("n_features_in_", "feature_names_in_")
        }
    if isinstance(fit, LinearFit):
        entry["linear"] = _write_linear(fit, predictor, resumable)
        if predictor.terms.basis is None:
            del results["coef_"], results["intercept_"]
    elif isinstance(predictor, ForestPredictor) and "calibrated" not in entry:
        entry["forests"] = [
            {name: write_value(forest.nodes[name]) for name in NODE.names or ()}
            | {"roots": write_value(forest.roots)}
            for forest in predictor.forests
        ]
    entry["results"] = {k[:-1]: write_value(v) for k, v in results.items() if k not in _BY_ROW}
    return entry


def read_model(entry: dict[str, Any]) -> Any:
    """Return the fitted estimator, having checked all that predicting relies on."""
    model, results = read_value({key: entry[key] for key in ("type", "parameters")}), Results()
    for name, value in entry["results"].items():
        require(f"{name}_" in Results.__annotations__ and name not in ("pooled", "estimator"), name)
        cast(Any, results)[f"{name}_"] = (
            np.float64(value) if type(value) is float else read_value(value)
        )
    check_jobs(getattr(model, "n_jobs", None))
    if "by" in model.get_params(deep=False):
        return model.__fastreg_adopt__(_read_groups(entry, model.by, results))
    if hasattr(model, "calibrate"):
        return model.__fastreg_adopt__(_read_calibrated(entry, results))
    results.pop("n_features_in_", None)
    terms, targets = _read_terms(entry), read_targets(entry)
    require((terms.basis is None) != hasattr(model, "interaction_only"), "polynomial")
    if hasattr(model, "coef_table"):
        return model.__fastreg_adopt__(_read_linear(entry, terms, targets, results))
    forests = [_read_forest(forest, terms.n_encoded) for forest in entry["forests"]]
    require(len(forests) == math.prod(targets.shape), "the number of forests")
    return model.__fastreg_adopt__(Fit(ForestPredictor(terms, targets, forests), results))


def write_targets(targets: Targets) -> dict[str, Any]:
    """Return the shape and names of y as JSON."""
    return {"shape": list(targets.shape), "names": targets.names and list(targets.names)}


def read_targets(entry: dict[str, Any]) -> Targets:
    """Return those that are under the key "targets"."""
    shape = tuple(read_field(entry["targets"], "shape", list))
    names = read_field(entry["targets"], "names", list, None)
    require(len(shape) <= 1 and all(type(k) is int and k > 0 for k in shape), "the targets' shape")
    require(
        names is None
        or ({*map(type, names)} == {str} and (len(names),) == (len({*names}),) == shape),
        "names",
    )
    return Targets(shape, names and tuple(names))


def _write_terms(terms: Terms, redundant: Indices | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"n_columns": terms.n_columns, "encoding": None, "polynomial": None}
    if (encoding := terms.encoding) is not None:
        entry["encoding"] = write_encoding(encoding)
    if terms.basis is not None and terms.polynomial is not None:
        entry["polynomial"] = {
            "degree": terms.polynomial[0],
            "interaction_only": terms.polynomial[1],
            "centre": write_value(terms.basis.centre),
            "scale": write_value(terms.basis.scale),
            "redundant_terms": [] if redundant is None else redundant.tolist(),
        }
    return entry


def _read_terms(entry: dict[str, Any]) -> Terms:
    terms = Terms(read_field(entry, "n_columns", int))
    encoded = entry["encoding"]
    polynomial = entry["polynomial"]
    if encoded is not None:
        encoding = read_encoding(encoded)
        require(len(encoding.kinds) == len(encoding.inputs) == terms.n_columns, "n_columns")
        require(
            "forests" in entry or not any(code.fill != code.fill for code in encoding.inputs),
            "a column's fill",
        )
        require(not encoding.absorbed or ("linear" in entry and not polynomial), "is_absorbed")
        require("linear" in entry or not isinstance(encoding, FormulaEncoding), "formula")
        terms = terms._replace(encoding=encoding)
    require(n := terms.n_encoded, "n_columns")
    if polynomial is None:
        return terms
    centre, scale = (read_array(polynomial, key, (n,)) for key in ("centre", "scale"))
    degree = check_integer("degree", polynomial["degree"])
    lacks_powers = read_field(polynomial, "interaction_only", bool)
    return terms._replace(
        basis=Basis(Powers.of(degree, lacks_powers, n, terms.encoding), centre, scale)
    )


def _write_linear(fit: LinearFit, predictor: LinearPredictor, resumable: bool) -> dict[str, Any]:
    entry = {
        "coefficients": write_value(predictor.coef),
        "intercepts": write_value(np.asarray(predictor.intercept)),
        "link": predictor.link,
        "exposure": predictor.exposure,
        "quantiles": list(predictor.quantiles),
        "training_sums": write_value(fit.training_sums),
        "has_intercept": fit.centre,
        "is_least_squares": fit.is_least_squares,
        "feature_means": write_value(fit.feature_means),
        "feature_deviations": write_value(fit.deviations),
        "descent_start": write_value(fit.start),
        "cross_products": None,
    }
    kept, is_small = fit.retained, predictor.terms.n_features <= _MOST_INFERRED
    is_inferred = (
        fit.is_least_squares and kept and (kept.has_products or (is_small and not kept.is_wide))
    )
    if kept and (is_inferred or resumable):
        entry["cross_products"] = write_products(kept.products())
    return entry


def _read_linear(
    entry: dict[str, Any], terms: Terms, targets: Targets, results: Results
) -> LinearFit:
    linear, p, shape = entry["linear"], terms.n_features, targets.shape
    coef_shape = tuple(linear["coefficients"]["shape"])
    require(coef_shape == (*shape, p) or (shape, coef_shape) == ((1,), (p,)), "coefficients")
    coef = read_array(linear, "coefficients", coef_shape)
    intercept = read_array(linear, "intercepts", shape)[()]
    flags = (read_field(linear, key, bool) for key in ("has_intercept", "is_least_squares"))
    link, exposure = linear["link"], read_field(linear, "exposure", str, None)
    quantiles = tuple(read_field(linear, "quantiles", list))
    require(link == "log" or (link == "identity" and exposure is None), "link")
    require(
        not quantiles or ({*map(type, quantiles)}, (len(quantiles),)) == ({float}, shape),
        "quantiles",
    )
    predictor = LinearPredictor(terms, targets, coef, intercept, link, exposure, quantiles)
    fit = LinearFit(predictor, results, next(flags), next(flags))
    if linear["training_sums"] is not None:
        fit.training_sums = read_array(linear, "training_sums", (math.prod(shape), 3))
    if terms.basis is None:
        reported = terms.reported
        results["coef_"] = coef if reported.all() else coef[..., reported]
        results["intercept_"] = intercept
    else:
        read_array(entry["results"], "coef", coef_shape)
        require(
            np.isfinite(results["intercept_"]).all() and np.shape(results["intercept_"]) == shape,
            "intercept",
        )
        redundant = read_field(entry["polynomial"], "redundant_terms", list)
        require(all(type(t) is int and 0 <= t < p for t in redundant), "redundant_terms")
        fit.redundant = np.array(redundant) if redundant else None
    if linear["feature_deviations"] is not None:
        fit.scales = read_array(linear, "feature_deviations", (p,))
    if linear["feature_means"] is not None:
        fit.means = read_array(linear, "feature_means", (p,))
    if linear["descent_start"] is not None:
        fit.start = read_value(linear["descent_start"])
    if linear["cross_products"] is not None:
        fit.retained = Retained(read_products(linear["cross_products"], terms, math.prod(shape)))
    return fit


def _read_forest(entry: dict[str, Any], n_features: int) -> Forest:
    nodes = np.empty(len(read_value(entry["value"])), dtype=NODE)
    for name in NODE.names or ():
        values = read_value(entry[name])
        require(values.shape == nodes.shape and values.dtype == NODE[name], "a tree")
        nodes[name] = values
    forest = Forest(nodes, read_array(entry, "roots", None, np.int64))
    require(forest.is_sound(n_features), "a tree's node")
    return forest


def _read_groups(entry: dict[str, Any], by: Any, results: Results) -> Fit:
    require("linear" in entry["pooled"] and entry["pooled"]["polynomial"] is None, "pooled")
    results["pooled_"] = pooled = read_model(entry["pooled"])
    predictor, labels = pooled.__fastreg_fit__().predictor, results["groups_"]
    by = [by] if isinstance(by, str) else by or []
    rows = labels.reshape(len(labels), -1).tolist()
    require(
        labels.shape[1:] == (len(by),) * (len(by) > 1)
        and rows
        and all(a < b for a, b in pairwise(rows)),
        "groups",
    )
    require({*map(type, labels.ravel().tolist())} <= {str, int, float, bool}, "groups")
    shape = len(labels), *predictor.targets.shape
    read_array(entry["results"], "coef", (*shape, predictor.terms.n_features))
    read_array(entry["results"], "intercept", shape)
    read_array(entry["results"], "is_pooled", shape[:1], bool)
    read_array(entry["results"], "n_rows", shape[:1], np.int64)
    require(results["n_features_in_"] == predictor.terms.n_columns + len(by), "n_features_in")
    require({*by} <= {*results.get("feature_names_in_", by)}, "by")
    return Fit(predictor, results)


def _read_calibrated(entry: dict[str, Any], results: Results) -> Fit:
    results["estimator_"] = inner = read_model(entry["calibrated"])
    predictor = inner.__fastreg_fit__().predictor
    n = read_field(entry["results"], "n_residuals", int)
    ranks = read_array(entry["results"], "ranks", None, np.int64)
    require(
        ranks.ndim == 1 and ranks[0] == 1 and ranks[-1] <= n and (np.diff(ranks) > 0).all(), "ranks"
    )
    n_targets = 1 if getattr(predictor, "quantiles", ()) else math.prod(predictor.targets.shape)
    read_array(entry["results"], "margins", (2, len(ranks), n_targets))
    return Fit(predictor, results)
