"""Parameters and arrays as JSON, with a tag for each type that JSON lacks."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastreg._base.exceptions import warn
from fastreg._base.labelled import Labelled, keep_labels
from fastreg._base.parameters import Parameters
from fastreg._base.types import Array
from fastreg._validation.grid_edges import is_default_grid

_DTYPES = ("float64", "int64", "int32", "bool", "object")
_READABLE_VALUES = 4096  # longer arrays are packed


def require(condition: Any, field: str) -> None:
    """Raise unless a field read from a file agrees with the rest."""
    if not condition:
        raise ValueError(f"{field} does not agree with the rest")


def _classes(base: type[Parameters] = Parameters) -> dict[str, Any]:
    """Return the classes that a file may name: fastreg's public ones, and no user's subclass."""
    is_ours = base.__module__.startswith("fastreg.") and hasattr(base, "_fields")
    found = {base.__name__: base} if is_ours and not base.__name__.startswith("_") else {}
    for subclass in base.__subclasses__():
        found |= _classes(subclass)
    return found


def write_value(value: Any) -> Any:
    """Return a value as JSON."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Parameters):
        return write_parameters(value)
    if isinstance(value, list | range):
        return list(map(write_value, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(write_value, value))}
    if isinstance(value, dict):
        tag = "series" if isinstance(value, Labelled) else "dict"
        return {tag: [[write_value(key), write_value(item)] for key, item in value.items()]}
    if not hasattr(value, "__array__"):
        raise TypeError(f"A model file cannot hold {value!r}.")
    array = np.asarray(value)
    if array.dtype.name not in _DTYPES:
        array = array.astype({"f": np.float64, "i": np.int64}.get(array.dtype.kind, object))
    entry = {"array": array.dtype.name, "shape": list(array.shape)}
    if array.size <= _READABLE_VALUES or array.dtype == object:
        return entry | {"values": write_value(array.ravel().tolist())}
    packed = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return entry | {"base64": base64.b64encode(packed).decode()}


def write_parameters(model: Any) -> dict[str, Any]:
    """Return the type and the parameters of an estimator, an encoder or a splitter."""
    name, parameters = type(model).__name__, {}
    if _classes().get(name) is not type(model):
        raise TypeError(f"A model file holds only fastreg's own classes, not {name}. Use pickle.")
    for key, value in model.get_params(deep=False).items():
        try:
            if not is_default_grid(value):  # absent, it loads as the default
                parameters[key] = write_value(keep_labels(key, value))
        except TypeError:
            if key == "estimator":
                raise
            warn(f"{key}={value!r} is code, so the file omits it. Set it again before refitting.")
    return {"type": name, "parameters": parameters}


def read_value(entry: Any) -> Any:
    """Return what `write_value` was given."""
    if isinstance(entry, list):
        return list(map(read_value, entry))
    if not isinstance(entry, dict):
        return entry
    if "float" in entry:
        return float(entry["float"])
    if "tuple" in entry:
        return tuple(map(read_value, entry["tuple"]))
    if "dict" in entry:
        return {read_value(key): read_value(item) for key, item in entry["dict"]}
    if "series" in entry:
        return Labelled({label: read_value(item) for label, item in entry["series"]})
    if "array" not in entry:
        return _classes()[entry["type"]](
            **{k: read_value(v) for k, v in entry["parameters"].items()}
        )
    require(entry["array"] in _DTYPES, "an array's type")
    dtype = np.dtype(entry["array"])
    if "values" in entry:
        array = np.array(read_value(entry["values"]), dtype=dtype)
    else:
        packed = base64.b64decode(entry["base64"], validate=True)
        array = np.frombuffer(packed, dtype.newbyteorder("<")).astype(dtype)
    return array.reshape(entry["shape"])


def read_array(
    entry: Mapping[str, Any], key: str, shape: tuple[int, ...] | None, dtype: Any = float
) -> Array:
    """Return a field that must be an array of that shape, or any vector, with finite numbers."""
    array = read_value(entry[key])
    require(isinstance(array, np.ndarray) and array.dtype == dtype, key)
    require(array.ndim == 1 if shape is None else array.shape == shape, key)
    require(np.isfinite(array).all(), key)
    return array  # type: ignore[no-any-return]


def read_field(entry: Mapping[str, Any], key: str, *types: Any) -> Any:
    """Return a field that must have one of some types. Integers must not be negative."""
    value = read_value(entry[key])
    require(
        (None if value is None else type(value)) in types
        and (type(value) is not int or value >= 0),
        key,
    )
    return value
