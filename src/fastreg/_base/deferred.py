"""A sequence whose items are made only if they are asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any


class Deferred[Item](Sequence[Item]):
    """One item for each name. A table of plain numbers seldom needs an object for each column."""

    def __init__(self, names: Sequence[str], make: Callable[[], Iterable[Item]]) -> None:
        self.names, self._make = names, make

    @cached_property
    def _items(self) -> tuple[Item, ...]:
        return tuple(self._make())

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._items,)
