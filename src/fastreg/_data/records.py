"""A list of dicts, one for each row, as lists of values by column."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

type Records = Sequence[Mapping[Any, Any]]


def record_keys(records: Records) -> dict[str, Any]:
    """Return each key that some row has, by the name of its column."""
    for i, row in enumerate(records):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise TypeError(f"X is a list of dicts, but row {i} is {type(row).__name__}.")
    return keys_by_name(list(dict.fromkeys(chain.from_iterable(records))))


def keys_by_name(keys: Sequence[Any]) -> dict[str, Any]:
    """Return the keys of some columns, which need not be text, by their names."""
    named = dict(zip(map(str, keys), keys, strict=True))
    if len(named) < len(keys):
        raise ValueError("X has columns whose names differ only in type; rename them.")
    return named


def record_values(records: Records, key: Any) -> list[Any]:
    """Return one column. A row that lacks the key has a missing value."""
    return [row.get(key) for row in records]
