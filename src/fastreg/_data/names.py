"""The names of a frame's columns, in any frame library."""

import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

from fastreg._base.types import Array
from fastreg._data.containers import is_frame

type TargetNames = tuple[str, ...] | None

# What pandas and Dask call an index without a name when they write it to Arrow or Parquet.
_STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def is_stored_index(name: Any) -> bool:
    """Whether a column holds row labels that its owner never named, rather than data."""
    return (
        isinstance(name, str)
        and name.startswith("__")
        and _STORED_INDEX.fullmatch(name) is not None
    )


def without_stored_index(names: Collection[str]) -> list[str]:
    """Return the names of the columns that hold data."""
    if "__" not in "".join(names):  # at once, as there may be very many
        return list(names)
    return [name for name in names if not is_stored_index(name)]


def _all_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_names(frame: Any) -> list[Any]:
    """Return the names of the columns that hold data."""
    return [name for name in _all_names(frame) if not is_stored_index(name)]


def select_columns(frame: Any, names: list[Any]) -> Any:
    """Return some columns, as a frame of the same library."""
    return frame[names] if hasattr(frame, "iloc") else frame.select(names)


def target_names(y: Any) -> TargetNames:
    """Return the names of a frame of several targets, if they tell its columns apart."""
    if not is_frame(y):
        return None
    names = tuple(map(str, column_names(y)))
    return names if len(set(names)) == len(names) > 1 else None


def target_order(names: TargetNames, wanted: TargetNames) -> list[int] | None:
    """Return where each wanted target is, if the same names are there in another order."""
    if names is None or wanted is None or names == wanted or set(names) != set(wanted):
        return None
    return [names.index(name) for name in wanted]


def match_targets(values: Array, names: TargetNames, wanted: TargetNames) -> Array:
    """Return the columns in the wanted order if they have its names, and else as they are."""
    order = target_order(names, wanted)
    return values if order is None else values[:, order]


def distinct(labels: list[str], first: Iterable[int] = ()) -> list[str]:
    """Return labels with a number after each repeat. Those at the `first` positions keep theirs."""
    taken = set(labels)
    if len(taken) == len(labels):
        return labels
    labels, seen = labels.copy(), set()
    for j in dict.fromkeys([*first, *range(len(labels))]):
        if labels[j] in seen:
            numbered = (f"{labels[j]} ({k})" for k in itertools.count(2))
            labels[j] = next(label for label in numbered if label not in taken)
            taken.add(labels[j])
        seen.add(labels[j])
    return labels


def label_intercept(terms: list[str]) -> list[str]:
    """Return the terms after a name for the intercept that none of them has."""
    name = "intercept"
    while name in terms:
        name = f"({name})"
    return [name, *terms]
