"""Group labels as sorted names and codes."""

from typing import Any

import numpy as np

from fastreg._data.frames import TEXT, as_level, is_missing, read_column
from fastreg._typing import Array, Indices

_POLARS_TEXT = ("String", "Categorical", "Enum")
_RANGE_PER_ROW = 4  # integer labels in a range this narrow are quicker to count than to sort


def _factorise(labels: Any, n_rows: int, name: str) -> tuple[Array, Indices]:
    """Return the distinct labels in any order, and each row's position among them."""
    is_pandas = hasattr(labels, "factorize")
    if is_pandas and getattr(labels.dtype, "str", "<O")[1] not in "iuf":  # all but NumPy's numbers
        codes, levels = labels.factorize()
        _check_labelled(codes < 0, n_rows, name)
        return _as_levels(levels), np.asarray(codes, dtype=np.intp)
    if hasattr(labels, "to_physical") and labels.dtype.base_type().__name__ in _POLARS_TEXT:
        import narwhals as nw

        column = read_column(nw.from_native(labels, series_only=True), name, TEXT)
        _check_labelled(column.missing(), n_rows, name)
        return _as_levels(column.levels), column.values
    values = np.asarray(labels.to_pylist() if hasattr(labels, "to_pylist") else labels)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {values.shape}.")
    if values.dtype.kind in "OUT":
        positions: dict[Any, int] = {}
        codes = np.array(
            [positions.setdefault(x, len(positions)) for x in values.tolist()], np.intp
        )
        _check_labelled(
            np.array([is_missing(x) for x in positions], dtype=bool)[codes], n_rows, name
        )
        return _as_levels(positions), codes
    _check_labelled(values != values, n_rows, name)
    if values.dtype.kind in "iu" and len(values):
        least, most = int(values.min()), int(values.max())
        if most - least <= _RANGE_PER_ROW * len(values) and most < 2**63:
            offsets = np.subtract(values, least, dtype=np.intp, casting="unsafe")
            present = np.bincount(offsets) > 0
            codes = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
            return np.flatnonzero(present) + least, codes
    names, codes = np.unique(values, return_inverse=True)
    return _as_levels(names) if values.dtype.kind in "mM" else names, codes


def _as_levels(values: Any) -> Array:
    return np.array([as_level(value) for value in values], dtype=object)


def _check_labelled(missing: Array, n_rows: int, name: str) -> None:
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


def sort_order(keys: Any, n_rows: int) -> Indices:
    """Return the rows sorted by their keys; an ordered categorical sorts by its categories."""
    names, ranks = read_groups(keys, n_rows, "order")
    categories = getattr(getattr(keys, "dtype", None), "categories", None)
    if categories is not None and getattr(keys.dtype, "ordered", hasattr(categories, "to_list")):
        places = {as_level(level): k for k, level in enumerate(categories)}
        ranks = np.array([places[name] for name in names])[ranks]
    return np.argsort(ranks, kind="stable")
