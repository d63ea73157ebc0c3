"""Model files: versioned JSON that is read without running any code. See docs/model-files.md."""

import base64
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from fastreg._base.exceptions import warn
from fastreg._base.parameters import Parameters
from fastreg._base.types import Array
from fastreg._data.values import DATE, DURATION, NUMBER, TEXT
from fastreg._files.writing import write_atomically
from fastreg._moments.products import CrossProducts
from fastreg._moments.recoding import Layout
from fastreg._terms.encoding import ColumnEncoding, Encoding
from fastreg._terms.powers import Basis, Powers
from fastreg.estimators.grid_edges import is_default_grid
from fastreg.estimators.penalties import Labelled, keep_labels

FORMAT, VERSION = "fastreg-model", 3

_RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (Basis, ColumnEncoding, Encoding, Layout, Powers, CrossProducts)
}
_DTYPES = ("float64", "int64", "int32", "bool", "object")
_RECORDS |= {"Code": ColumnEncoding, "Sums": CrossProducts}
_READABLE_VALUES = 4096  # longer arrays are packed
# What building a model from fields of the wrong type, size or depth can raise.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def require(condition: Any, field: str) -> None:
    """Raise unless a field read from a file agrees with the rest."""
    if not condition:
        raise ValueError(f"{field} does not agree with the rest")


def require_floats(array: Any, shape: tuple[int, ...], field: str) -> None:
    """Raise unless a field is a finite float64 array of that shape."""
    is_array = isinstance(array, np.ndarray) and array.dtype == np.float64
    require(is_array and array.shape == shape and np.isfinite(array).all(), field)


def _classes(base: type[Parameters] = Parameters) -> dict[str, Any]:
    """Return the classes that a file may name: fastreg's own, and no user's subclass."""
    found = {base.__name__: base} if base.__module__.startswith("fastreg.") else {}
    for subclass in base.__subclasses__():
        found |= _classes(subclass)
    return found


def _write(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if _RECORDS.get(type(value).__name__) is type(value):
        fields = {name: _write(getattr(value, name)) for name in value.__match_args__}
        return {"record": type(value).__name__, "fields": fields}
    if isinstance(value, Parameters):
        return _write_object(value)
    if isinstance(value, list | range):
        return list(map(_write, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(_write, value))}
    if isinstance(value, dict):
        tag = "series" if isinstance(value, Labelled) else "dict"
        return {tag: [[_write(key), _write(item)] for key, item in value.items()]}
    if hasattr(value, "__array__"):
        return _write_array(np.asarray(value))
    raise TypeError(f"A model file cannot hold {value!r}.")


def _write_array(array: Array) -> dict[str, Any]:
    if array.dtype.name not in _DTYPES:
        array = array.astype({"f": np.float64, "i": np.int64}.get(array.dtype.kind, object))
    entry = {"array": array.dtype.name, "shape": list(array.shape)}
    if array.size <= _READABLE_VALUES or array.dtype == object:
        return entry | {"values": _write(array.ravel().tolist())}
    packed = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return entry | {"base64": base64.b64encode(packed).decode()}


def _write_object(model: Any) -> dict[str, Any]:
    name, parameters = type(model).__name__, {}
    if _classes().get(name) is not type(model):
        raise TypeError(f"A model file holds only fastreg's own classes, not {name}. Use pickle.")
    for key, value in model.get_params(deep=False).items():
        if is_default_grid(value):  # absent, it loads as the default
            continue
        try:
            parameters[key] = _write(keep_labels(key, value))
        except TypeError:
            if key == "estimator":
                raise
            warn(f"{key}={value!r} is code, so the file omits it. Set it again before refitting.")
    entry = {"class": name, "parameters": parameters}
    if "_fitted_names" in vars(model):
        entry["fitted"] = {key: _write(value) for key, value in model._stored().items()}
    return entry


def _read(entry: Any) -> Any:
    if isinstance(entry, list):
        return list(map(_read, entry))
    if not isinstance(entry, dict):
        return entry
    if "float" in entry:
        return float(entry["float"])
    if "tuple" in entry:
        return tuple(map(_read, entry["tuple"]))
    if "dict" in entry:
        return {_read(key): _read(item) for key, item in entry["dict"]}
    if "series" in entry:
        return Labelled({label: _read(item) for label, item in entry["series"]})
    if "array" in entry:
        return _read_array(entry)
    if "record" in entry:
        record = _RECORDS[entry["record"]](**{k: _read(v) for k, v in entry["fields"].items()})
        if isinstance(record, ColumnEncoding):
            _check_code(record)
        return record
    return _read_object(entry)


def _read_array(entry: dict[str, Any]) -> Array:
    require(entry["array"] in _DTYPES, "an array's type")
    dtype = np.dtype(entry["array"])
    if "values" in entry:
        array = np.array(_read(entry["values"]), dtype=dtype)
    else:
        packed = base64.b64decode(entry["base64"], validate=True)
        array = np.frombuffer(packed, dtype.newbyteorder("<")).astype(dtype)
    return array.reshape(entry["shape"])


def _check_code(code: ColumnEncoding) -> None:
    require(isinstance(code.name, str) and code.kind in (NUMBER, DATE, DURATION, TEXT), "a column")
    require(len(set(code.levels)) == len(code.levels) == len(code.counts), "a column's levels")
    require(code.kind == TEXT or not (code.levels or code.drops_first), "a column's levels")
    require(code.fill is None or not math.isinf(code.fill), "a column's fill")
    require(code.zoned is None or isinstance(code.zoned, bool), "a column's time zone")
    require(len(code.weights) in (0, len(code.levels) + 1), "a column's weights")
    for amounts in (*code.counts, code.n_missing), code.weights:
        require(all(0 <= amount < math.inf for amount in amounts), "a column's counts")
        require(code.kind != TEXT or not amounts or sum(amounts) > 0, "a column's counts")


def _read_object(entry: dict[str, Any]) -> Any:
    model = _classes()[entry["class"]](**{k: _read(v) for k, v in entry["parameters"].items()})
    if "fitted" in entry:
        for name in entry["fitted"]:
            public_or_private = name.endswith("_") != name.startswith("_")  # and so no dunder
            require(public_or_private and not hasattr(type(model), name), name)
        fitted = {name: _read(value) for name, value in entry["fitted"].items()}
        model._become({k: np.float64(v) if type(v) is float else v for k, v in fitted.items()})
        model._check_loaded()
    return model


def _checksum(model: Any) -> str:
    text = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model."""
    entry = _write(model)
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(entry), "model": entry}
    write_atomically(path, (json.dumps(document) + "\n").encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, or from a newer release.
    """
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a model file: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a fastreg model file.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this release "
            "reads. Upgrade fastreg."
        )
    try:
        require(type(version) is int and version >= 1, "the version")
        require(document["sha256"] == _checksum(document["model"]), "the checksum")
        require("fitted" in document["model"], "the model")
        return _read_object(document["model"])
    except _DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Save the model again.") from None
