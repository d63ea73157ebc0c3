"""Parameters that pandas labels, in a form that a model file can hold."""

from typing import Any


class Labelled(dict[str, Any]):
    """A pandas Series as a dict: matched to a frame by label, and to an array by position."""


def keep_labels(name: str, value: Any) -> Any:
    """Return a parameter with each Series that is read by label as a dict."""
    if name == "penalty_factor":
        return _labelled(value)
    if name == "bounds" and isinstance(value, tuple | list):
        return tuple(map(_labelled, value)) if any(map(_is_series, value)) else value
    return value


def _is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1


def _labelled(values: Any) -> Any:
    if not _is_series(values):
        return values
    return Labelled({str(label): value for label, value in values.items()})
