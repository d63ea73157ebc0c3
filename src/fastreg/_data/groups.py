"""Group labels as sorted names and codes."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.columns import Column
from fastreg._data.containers import as_series, check_aligned, is_frame
from fastreg._data.frames import split_columns
from fastreg._data.levels import combine_codes, factorise_integers, used_levels
from fastreg._data.names import column_names
from fastreg._data.series import read_column
from fastreg._data.text import check_sortable, warn_of_spellings
from fastreg._data.values import NUMBER, TEXT, as_level, is_missing

_MOST_KINDS = 5  # of cluster at once; k kinds take 2^k - 1 sums


def _as_vector(labels: Any, name: str) -> Array | Column:
    """Return labels as an array or, from a series of anything but numbers, as levels."""
    if is_frame(labels) and len(names := column_names(labels)) == 1:
        _, (labels,) = split_columns(labels, names)
    if (series := as_series(labels)) is None:
        values = np.ma.filled(labels.astype(object), np.nan) if np.ma.is_masked(labels) else labels
        values = np.asarray(values)
        return values[:, 0] if values.shape[1:] == (1,) else values
    # Numbers with a gap come as floats, and the gap is then named; others keep every digit.
    is_number = re.match(r"(u?int(8|16|32|64)|float|double)", str(_dtype(series)), re.IGNORECASE)
    column = read_column(series, name, None if is_number else TEXT)
    return column if column.kind == TEXT else column.array()


def _dtype(series: Any) -> Any:
    return series.dtype if hasattr(series, "dtype") else series.type


def _factorise(values: Array | Column, n_rows: int, name: str) -> tuple[Array, Indices]:
    """Return the distinct labels in any order, and each row's position among them."""
    if isinstance(values, Column):
        _check_labelled(values.missing(), n_rows, name)
        return used_levels(values.levels.astype(object), values.values)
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
    if values.dtype.kind in "iu":
        return used_levels(*factorise_integers(values))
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


def read_groups(
    labels: Any,
    n_rows: int,
    name: str = "groups",
    *,
    check_spelling: bool = False,
    weights: Floats | None = None,
) -> tuple[Array, Indices]:
    """Return the sorted labels, and each row's position among them. Rows of no weight need none."""
    values = _as_vector(labels, name)
    stored = values.values if isinstance(values, Column) else values
    if weights is not None and len(stored) == n_rows and weights.any() and not weights.all():
        stored = stored[np.where(weights > 0, np.arange(n_rows), weights.argmax())]
        values = values._replace(values=stored) if isinstance(values, Column) else stored
    names, codes = _sorted(*_factorise(values, n_rows, name), name)
    if check_spelling and names.dtype == object and not getattr(values, "declared", False):
        warn_of_spellings(name, names)
    return names, codes.astype(np.intp, copy=False)


def _sorted(names: Array, codes: Indices, name: str) -> tuple[Array, Indices]:
    if names.dtype != object:
        return names, codes
    try:
        names, ranks = np.unique(names, return_inverse=True)
    except TypeError:
        raise TypeError(f"{name} mixes numbers and text. Convert them all to one type.") from None
    return names, ranks[codes]


def split_groups(groups: Any, n_rows: int | None) -> list[Any]:
    """Return each kind of cluster that `groups` gives: a column's name, or labels."""
    if isinstance(groups, list | tuple) and len(groups) != n_rows and len(groups) <= _MOST_KINDS:
        if all(isinstance(one, str) or np.ndim(one) for one in groups) and len(groups):
            return list(groups)
    elif is_frame(groups) and len(names := column_names(groups)) > 1:
        groups = [groups[name] for name in names]
        return groups if len(names) <= _MOST_KINDS else [np.transpose(groups)]
    elif (
        getattr(groups, "ndim", 1) == 2 and not is_frame(groups) and groups.shape[1] <= _MOST_KINDS
    ):
        return [groups[:, j] for j in range(groups.shape[1])]
    return [groups]


def find_groups(known: Array, labels: Any, n_rows: int) -> Indices:
    """Return each row's position among the sorted `known` labels, or -1."""
    values = _as_vector(labels, "groups")
    names, codes = _sorted(*_factorise(values, n_rows, "groups"), "groups")
    if len(names) and isinstance(names[0], str) != isinstance(known[0], str):
        raise TypeError(f"groups holds labels like {names[0]!r}, but training had {known[0]!r}.")
    at = np.searchsorted(known, names).clip(max=len(known) - 1)
    unseen = names[known[at] != names]
    if len(unseen) and names.dtype == object and not getattr(values, "declared", False):
        warn_of_spellings("groups", unseen, known)
    return np.where(known[at] == names, at, -1)[codes]


def read_crossed_groups(columns: list[Any], n_rows: int) -> tuple[Array, Indices]:
    """As `read_groups`. Several columns give a sorted row of labels for each combination."""
    names, codes = zip(
        *(read_groups(one, n_rows, check_spelling=True) for one in columns), strict=True
    )
    if len(columns) == 1:
        return names[0], codes[0]
    sizes = [len(own) for own in names]
    cells, combined = combine_codes(codes[::-1], sizes[::-1])
    entries = zip(names, np.unravel_index(cells, sizes), strict=True)
    return np.column_stack([own.astype(object)[at] for own, at in entries]), combined.astype(
        np.intp
    )


def find_crossed_groups(known: Array, columns: list[Any], n_rows: int) -> Indices:
    """As `find_groups`, for the labels that `read_crossed_groups` gave."""
    if known.ndim == 1:
        return find_groups(known, columns[0], n_rows)
    names, codes = zip(*(np.unique(own, return_inverse=True) for own in known.T), strict=True)
    sizes = [len(own) for own in names]
    found = np.array([find_groups(*pair, n_rows) for pair in zip(names, columns, strict=True)])
    cells: Any
    cells, wanted = (
        np.ravel_multi_index(codes, sizes),
        np.ravel_multi_index(tuple(found), sizes, mode="clip"),
    )
    at = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
    return np.asarray(np.where((cells[at] == wanted) & (found >= 0).all(axis=0), at, -1))


def sort_order(keys: Any, n_rows: int) -> Indices:
    """Return the rows sorted by their keys; a categorical sorts in its declared order."""
    if (series := as_series(keys)) is not None:
        with suppress(TypeError):  # so that decimals sort as numbers, and not as their labels
            column = read_column(series, "order")
            is_exact = column.kind == NUMBER and np.abs(column.array()).max(initial=0) < 2**53
            keys = column.array() if is_exact else keys
    values = _as_vector(keys, "order")
    names, ranks = _sorted(*_factorise(values, n_rows, "order"), "order")
    if isinstance(values, Column) and values.is_ordered:
        ranks = values.values
    elif names.dtype == object:
        check_sortable(names.tolist())
    return np.argsort(ranks, kind="stable")


def labels_for(X: Any, labels: Any, name: str) -> Any:
    """Return an argument that has one label per row of X, or is the name of a column of X."""
    if isinstance(labels, str):
        _, (labels,) = split_columns(X, [labels])
    check_aligned(X, "X", labels, name)
    return labels
