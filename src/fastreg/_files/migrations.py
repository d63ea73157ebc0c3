"""Models of format versions 1 and 2, which were the Python objects themselves, in format 3.

Version 1 is version 2 without target names, time zones and labelled series.
"""

from typing import Any

import numpy as np

from fastreg._files.encodings import COLUMN_KEYS
from fastreg._files.values import read_value, write_value

_COLUMN_FIELDS = "name", "kind", "levels", "counts", "min_count", "n_missing", "fill", "drops_first"
_DERIVED = "n_features_in_", "feature_names_in_"


def from_version_2(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a fitted model's entry in format 3."""
    model: dict[str, Any] = _parameters(entry)
    fitted = entry["fitted"]
    results = {name[:-1]: value for name, value in fitted.items() if name.endswith("_")}
    if "pooled" in results:
        return model | {"pooled": from_version_2(results.pop("pooled")), "results": results}
    layout, names = fitted["_layout"]["fields"], fitted.get("_target_names")
    model |= {
        "n_columns": fitted["n_features_in_"],
        "encoding": layout["encoding"] and _encoding(layout["encoding"]["fields"]),
        "polynomial": layout["basis"] and _polynomial(layout["basis"]["fields"], fitted),
        "targets": {"shape": fitted["_target_shape"]["tuple"], "names": names and names["tuple"]},
    }
    if "_forests" in fitted:
        keys = "value", "feature", "left", "roots"
        model["forests"] = [dict(zip(keys, arrays, strict=True)) for arrays in fitted["_forests"]]
    else:
        model["linear"] = _linear(fitted)
    return model | {"results": {k: v for k, v in results.items() if f"{k}_" not in _DERIVED}}


def _parameters(value: Any) -> Any:
    """Rename the tag of an estimator or an encoder, and of any among its parameters."""
    if not (isinstance(value, dict) and "class" in value):
        return value
    return {
        "type": value["class"],
        "parameters": {k: _parameters(v) for k, v in value["parameters"].items()},
    }


def _encoding(fields: dict[str, Any]) -> dict[str, Any]:
    columns = []
    for code in fields["codes"]["tuple"]:
        values = [code["fields"][name] for name in _COLUMN_FIELDS]
        values[2:4] = values[2]["tuple"], values[3]["tuple"]
        values += [code["fields"].get("zoned"), [], False]
        columns.append(dict(zip(COLUMN_KEYS, values, strict=True)))
    return {
        "columns": columns,
        "named": fields["named"],
        "accepts_unseen": fields["tolerant"],
        "drops_incomplete": False,
        "dropped_rows": 0,
        "formula": None,
    }


def _polynomial(fields: dict[str, Any], fitted: dict[str, Any]) -> dict[str, Any]:
    degree, interaction_only = fitted["_fitted_shape"]["tuple"]
    basis = {"centre": fields["centre"], "scale": fields["scale"], "redundant_terms": []}
    return {"degree": degree, "interaction_only": interaction_only} | basis


def _linear(fitted: dict[str, Any]) -> dict[str, Any]:
    intercept, products = fitted.get("_term_intercept", fitted["intercept_"]), None
    if sums := fitted.get("_sums") and fitted["_sums"]["fields"]:
        scatter, p = read_value(sums["scatter"]), sums["n_features"]
        own = np.arange(p + 1, scatter.shape[1])  # Y'Y gives way to each target's own squares
        scatter[:, own, p] = scatter[:, own, own]
        products = {
            "means": sums["mean"],
            "products": write_value(scatter[:, :, : p + 1]),
            "n_rows": sums["n_rows"],
            "resolution": write_value(np.asarray(read_value(sums["resolution"]))),
            "log_weights": sums["log_weights"],
        }
    return {
        "coefficients": fitted.get("_term_coef", fitted["coef_"]),
        "intercepts": write_value(np.asarray(read_value(intercept))),
        "link": "identity",
        "exposure": None,
        "quantiles": [],
        "training_sums": None,
        "has_intercept": fitted["_centred"],
        "is_least_squares": fitted.get("_is_least_squares", False),
        "feature_means": None,
        "feature_deviations": None,
        "descent_start": fitted.get("_start"),
        "cross_products": products,
    }
