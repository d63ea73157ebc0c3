"""One term of a formula: numeric columns, times an indicator of each cell of its factors."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._data.levels import level_array
from fastreg._data.values import NUMBER, TEXT, Level
from fastreg._terms.column_encoding import NOWHERE, UNSEEN, VALUE, ColumnEncoding, Key
from fastreg._terms.formula.syntax import MISSING_ROWS, Product, product_name


@dataclass(frozen=True, eq=False)
class Term:
    """It stands where a plain frame has a `ColumnEncoding`.

    A cell is one entry of each factor. Contrasts leave out the cells that earlier terms account
    for, which is those whose set of factors off their reference is among the `margins`. The
    features go through the other cells for the first numeric column, then for the second.
    """

    variables: Product
    factors: dict[str, ColumnEncoding]  # of those variables that have levels, by name
    suffixes: dict[str, list[str]]  # of each of the other variables' columns
    cells: Indices  # the numbers of those that training had, sorted; the first factor is fastest
    counts: Indices
    weights: Floats
    margins: frozenset[int]  # each a bit for every factor
    is_absorbed: bool = False
    fill = None

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def name(self) -> str:
        """Its name in the formula."""
        return product_name(self.variables, self.is_absorbed)

    @property
    def identities(self) -> dict[str, Any]:
        """What each variable has in common with any other way of writing it, by name."""
        return {one.name: (one.identity, one.name in self.factors) for one in self.variables}

    @property
    def kind(self) -> str:
        """That of a text column if its features are indicators."""
        return NUMBER if self.suffixes else TEXT

    @property
    def is_value(self) -> bool:
        """Whether its first feature is a measurement of its own."""
        return not self.factors and self.width == 1 and self.variables[0].function != MISSING_ROWS

    @property
    def sizes(self) -> list[int]:
        """The number of entries of each factor."""
        return [factor.n_features for factor in self.factors.values()]

    @cached_property
    def width(self) -> int:
        """The number of numeric columns."""
        return math.prod(map(len, self.suffixes.values()))

    def entries(self, cells: Array) -> list[Array]:
        """Return each factor's entry in some cells."""
        return list(np.unravel_index(cells, self.sizes, order="F")) if self.factors else []

    def _is_margin(self, cells: Array) -> Mask:
        bits = sum(
            ((entry > 0) << k for k, entry in enumerate(self.entries(cells))),
            np.zeros(len(cells), int),
        )
        return np.isin(bits, list(self.margins))

    @cached_property
    def is_kept(self) -> Mask:
        """Which cells have features."""
        return ~self._is_margin(self.cells)

    @cached_property
    def n_cells(self) -> int:
        """The number of those."""
        return int(np.count_nonzero(self.is_kept))

    @property
    def n_features(self) -> int:
        """The number of features."""
        return self.n_cells * self.width

    @cached_property
    def _is_flag(self) -> list[bool]:
        """Which factors are logical."""
        return [{*map(type, factor.levels[:2])} == {bool} for factor in self.factors.values()]

    @property
    def drops_first(self) -> bool:
        """Whether it is one factor, with a reference level that tables list."""
        return (
            len(self.variables) == len(self.factors) == 1
            and self.margins == {0}
            and not self._is_flag[0]
        )

    @cached_property
    def _places(self) -> Array:
        return np.where(self.is_kept, np.cumsum(self.is_kept) - 1, NOWHERE)

    def find(self, cells: Array) -> Array:
        """Return each cell's place among the kept ones: `NOWHERE`, or `UNSEEN` if it is new."""
        if len(self.factors) == 1:
            return np.asarray(self._places[cells])
        at = np.searchsorted(self.cells, cells).clip(max=len(self.cells) - 1)
        return np.where(
            self.cells[at] == cells,
            self._places[at],
            np.where(self._is_margin(cells), NOWHERE, UNSEEN),
        )

    def spread(self, entries: list[Array], has_margins: bool) -> Any:
        """Return sparse rows over the kept cells, for entries that may be `AVERAGE`.

        Such an entry stands for every level, by its share. A new cell adds nothing to the terms of
        its margins or, if the formula lacks those, gets the mean of the cells.
        """
        from scipy.sparse import csr_array

        n = len(entries[0]) if entries else 1
        rows, amounts, cells, stride = np.arange(n), np.ones(n), np.zeros(n, dtype=np.intp), 1
        for entry, factor in zip(entries, self.factors.values(), strict=True):
            shares, is_known = factor.shares(), entry[rows] >= 0
            known, unknown = np.flatnonzero(is_known), np.flatnonzero(~is_known)
            check_memory(
                8 * len(unknown) * len(shares),
                "The rows with unseen levels",
                "Pass fewer rows at once.",
            )
            every = np.tile(np.arange(len(shares)), len(unknown))
            chosen = np.append(known, np.repeat(unknown, len(shares)))
            cells = cells[chosen] + stride * np.append(entry[rows[known]], every)
            rows = rows[chosen]
            amounts = amounts[chosen] * np.append(np.ones(len(known)), shares[every])
            stride *= len(shares)
        places = self.find(cells)
        held, new = places >= 0, np.bincount(rows, amounts * (places == UNSEEN), n)
        matrix = csr_array((amounts[held], (rows[held], places[held])), shape=(n, self.n_cells))
        return (
            matrix
            if has_margins
            else matrix + csr_array(new[:, None]) @ csr_array(self.shares()[None])
        )

    def shares(self) -> Floats:
        """Return the share of the training weight that each kept cell had."""
        return np.asarray(self.weights[self.is_kept] / self.weights.sum())

    def levels_of(self, cells: Array) -> list[list[Level]]:
        """Return each factor's level in some cells."""
        each = zip(self.factors.values(), self.entries(cells), strict=True)
        return [level_array(factor.entry_levels())[entry].tolist() for factor, entry in each]

    def entry_levels(self) -> list[Any]:
        """Return what each kept cell stands for."""
        levels = self.levels_of(self.cells[self.is_kept])
        return levels[0] if len(levels) == 1 else list(zip(*levels, strict=True))

    @property
    def _shown(self) -> Mask:
        return self.is_kept | self.drops_first

    def labels(self) -> list[str]:
        """Return the name of each feature, after any reference."""
        levels = dict(zip(self.factors, self.levels_of(self.cells[self._shown]), strict=True))
        n, labels = np.count_nonzero(self._shown), list[str]()
        for suffixes in product(*reversed(self.suffixes.values())):
            own, parts = dict(zip(self.suffixes, reversed(suffixes), strict=True)), []
            for one in self.variables:
                name = one.label
                if one.name in own:
                    parts.append([name + own[one.name]] * n)
                else:
                    parts.append(
                        [name if level is True else f"{name}={level}" for level in levels[one.name]]
                    )
            labels += map(":".join, zip(*parts, strict=True))
        return labels

    def keys(self) -> list[Key]:
        """Return a key for each label. A polynomial multiplies no two features of one name."""
        labels = self.labels()
        return [(self.name, label) if self.factors else (label, VALUE) for label in labels]

    def rows(self) -> list[int | None]:
        """Return the training rows of each label that is an indicator."""
        return [None] * self.n_features if self.suffixes else self.counts[self._shown].tolist()
