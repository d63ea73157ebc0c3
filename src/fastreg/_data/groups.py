"""Group labels as sorted names and codes."""

from typing import Any

import numpy as np

from fastreg._data.frames import TEXT, as_level, read_column
from fastreg._typing import Array, Indices


def _factorise(labels: Any, n_rows: int, name: str) -> tuple[Array, Indices]:
    """Return the distinct labels in any order, and each row's position among them."""
    if hasattr(labels, "value_counts"):  # a series of any frame library
        import narwhals as nw

        if hasattr(labels, "to_pylist") and not hasattr(labels, "chunks"):
            labels = labels.to_pylist()
        elif not (series := nw.from_native(labels, series_only=True)).dtype.is_numeric():
            if series.dtype.is_temporal():
                labels = series.to_numpy()
            else:
                column = read_column(series, name, TEXT)
                _check(column.missing(), n_rows, name)
                return np.array(column.levels, dtype=object), column.values
    values = np.asarray(labels)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {values.shape}.")
    missing = values != values
    _check(missing | np.equal(values, None) if values.dtype == object else missing, n_rows, name)  # type: ignore[call-overload]
    if values.dtype.kind == "M":  # as text, which sorts alike and which a model file can hold
        names, codes = np.unique(values.astype("M8[us]"), return_inverse=True)
        return np.datetime_as_string(names, unit="auto").astype(object), codes
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least <= 4 * len(values) and most < 2**63:  # counting beats sorting
            offsets = np.subtract(values, least, dtype=np.intp, casting="unsafe")
            present = np.bincount(offsets) > 0
            codes = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
            return np.flatnonzero(present) + least, codes
    if values.dtype.kind in "OUT":
        positions: dict[Any, int] = {}
        codes = np.array(
            [positions.setdefault(x, len(positions)) for x in values.tolist()], np.intp
        )
        return np.array([as_level(x) for x in positions], dtype=object), codes
    return np.unique(values, return_inverse=True)


def _check(missing: Array, n_rows: int, name: str) -> None:
    if len(missing) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(missing)}.")
    if missing.any():
        raise ValueError(
            f"{name} is missing in {np.count_nonzero(missing)} row(s), the first being row "
            f"{missing.argmax()}. Give those rows a value, or drop them."
        )


def read_groups(labels: Any, n_rows: int, name: str = "groups") -> tuple[Array, Indices]:
    """Return the sorted labels, and each row's position among them."""
    names, codes = _factorise(labels, n_rows, name)
    if names.dtype != object:
        return names, codes
    try:
        names, ranks = np.unique(names, return_inverse=True)
    except TypeError:
        raise TypeError(f"{name} mixes numbers and text. Convert them all to one type.") from None
    return names, ranks[codes]


def find_groups(known: Array, labels: Any, n_rows: int) -> Indices:
    """Return each row's position among the sorted `known` labels, or -1."""
    names, codes = read_groups(labels, n_rows)
    if len(names) and isinstance(names[0], str) != isinstance(known[0], str):
        raise TypeError(f"groups holds labels like {names[0]!r}, but training had {known[0]!r}.")
    at = np.searchsorted(known, names).clip(max=len(known) - 1)
    return np.where(known[at] == names, at, -1)[codes]
