"""How one column becomes features."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._data.levels import NO_LEVELS, LevelIndex
from fastreg._data.values import NUMBER, TEXT, Level
from fastreg._terms.encoder import ROUTE, Encoder
from fastreg._terms.statistics import ColumnStatistics, declared_order

# A feature's identity across encodings: its column, and one of these or a level's tag.
type Key = tuple[str, str]
VALUE, MISSING, RARE = "", "(missing)", "(rare)"

# In place of a feature's position: none, the mean of the column's features, or an error.
NOWHERE, AVERAGE, UNSEEN = -1, -2, -3


def level_key(name: str, level: Level) -> Key:
    """Return the key of one level's feature."""
    return name, f"={level!r}"


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """One column's entries: its value or each common level, then the rare levels, then the gaps.

    Each entry is a feature, but for a reference.
    """

    name: str
    kind: str
    levels: Array = field(default_factory=lambda: NO_LEVELS)  # in their declared order, or sorted
    counts: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    min_count: int = 1
    n_missing: int = 0  # if any, they have an indicator
    fill: float | None = None  # for a missing number; None makes any missing value an error
    drops_first: bool = False  # whether the first indicator is the reference, and so no feature
    zoned: bool | None = None  # whether its timestamps had a time zone; None accepts either
    weights: Floats | None = None  # of each level's rows and the missing ones, if weighted
    is_absorbed: bool = False

    @classmethod
    def learn(
        cls,
        name: str,
        stats: ColumnStatistics,
        encoder: Encoder,
        *,
        drops_first: bool = False,
        is_absorbed: bool = False,
    ) -> ColumnEncoding:
        """Return the encoding that a column's statistics call for."""
        if stats.kind == NUMBER and encoder.missing == "error" and encoder.min_count == 1:
            return cls.of_numbers(name)
        return cls(
            name,
            stats.kind,
            stats.levels,
            stats.counts,
            encoder.min_count,
            stats.n_missing,
            {"impute": stats.mean, ROUTE: math.nan}.get(encoder.missing),
            drops_first,
            stats.zoned,
            stats.weights,
            is_absorbed,
        )

    @classmethod
    def of_numbers(cls, name: str) -> ColumnEncoding:
        """Return ``cls(name, NUMBER)``, at far less cost, which wide frames feel."""
        code = object.__new__(cls)
        object.__setattr__(code, "__dict__", {**_NUMBERS, "name": name})
        return code

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def gives_same_features(self, other: ColumnEncoding) -> bool:
        """Whether every training row has the same features under both."""
        return self is other or (
            (self.kind, self.n_features, self.drops_first, bool(self.n_missing))
            == (other.kind, other.n_features, other.drops_first, bool(other.n_missing))
            and (self.fill == other.fill or not self.n_missing)
            and np.array_equal(self.levels, other.levels)
            and np.array_equal(self.is_common, other.is_common)
        )

    def statistics(self, n_rows: int, weight: float = 0.0) -> ColumnStatistics:
        """Return what it was learnt from, given the rows and the weight of those with a value."""
        if self.n_rare:
            raise ValueError(
                "fit has already pooled rare levels, so more rows cannot be added. Start a new "
                "model with partial_fit or fit_batches."
            )
        return ColumnStatistics(
            self.kind,
            n_rows - self.n_missing,
            self.n_missing,
            True,
            weight,
            self.fill or 0.0,
            self.zoned,
            self.levels,
            self.counts,
            self.weights,
            declared_order(self.levels),
        )

    @property
    def is_value(self) -> bool:
        """Whether its first feature is a measurement."""
        return self.kind != TEXT

    @property
    def fills(self) -> bool:
        """Whether a missing number is replaced."""
        return self.fill is not None and not math.isnan(self.fill)

    @cached_property
    def is_common(self) -> Mask:
        """Which levels have an entry of their own."""
        return self.counts >= self.min_count

    @cached_property
    def n_rare(self) -> int:
        """The number of levels that share an entry."""
        return len(self.counts) - int(np.count_nonzero(self.is_common)) if self.min_count > 1 else 0

    @cached_property
    def n_features(self) -> int:
        """The number of features."""
        own = len(self.counts) - self.n_rare + bool(self.n_rare) if self.kind == TEXT else 1
        return own + bool(self.n_missing) - self.drops_first

    @cached_property
    def index(self) -> LevelIndex:
        """Finds values among the levels."""
        return LevelIndex(self.levels)

    @cached_property
    def new_feature(self) -> int:
        """The feature, among the column's own, of a rare level or one that training never saw."""
        return len(self.counts) - self.n_rare - self.drops_first if self.n_rare else AVERAGE

    @cached_property
    def gap_feature(self) -> int:
        """The same for the indicator of a missing value."""
        if self.n_missing:
            return self.n_features - 1
        return AVERAGE if self.kind == TEXT else NOWHERE

    @cached_property
    def level_features(self) -> Indices:
        """The same for each level, and last for position -1."""
        features = np.arange(len(self.counts) + 1) - self.drops_first
        if self.n_rare:
            ranks = np.cumsum(self.is_common) - 1 - self.drops_first
            features[:-1] = np.where(self.is_common, ranks, self.new_feature)
        return features

    @cached_property
    def feature_by_level(self) -> dict[Level, int]:
        """`level_features` by level."""
        return dict(zip(self.levels.tolist(), self.level_features.tolist(), strict=False))

    def _tags(self) -> list[str]:
        """Return the entries after the levels."""
        return (
            [VALUE] * (self.kind != TEXT)
            + [RARE] * bool(self.n_rare)
            + [MISSING] * bool(self.n_missing)
        )

    def entry_levels(self) -> list[Level]:
        """Return what each entry stands for."""
        return [*self.levels[self.is_common].tolist(), *self._tags()]

    def keys(self) -> list[Key]:
        """Return each entry's key."""
        common = [level_key(self.name, level) for level in self.levels[self.is_common].tolist()]
        return common + [(self.name, tag) for tag in self._tags()]

    def labels(self) -> list[str]:
        """Return each entry's name."""
        labels = [f"{self.name}={level}" for level in self.entry_levels()]
        return labels if self.kind == TEXT else [self.name, *labels[1:]]

    def _by_entry(self, amounts: Array) -> Array:
        """Return the sum for each indicator, of amounts for each level and then the gaps."""
        if not self.n_rare:
            return amounts if self.n_missing else amounts[:-1]
        pooled = amounts[:-1][~self.is_common].sum(keepdims=True)
        return np.concatenate(
            [amounts[:-1][self.is_common], pooled, amounts[-1:][: self.n_missing]]
        )

    def rows(self) -> list[int | None]:
        """Return the training rows of each entry that is an indicator."""
        counts = self._by_entry(np.append(self.counts, self.n_missing)).tolist()
        return [None] * (self.kind != TEXT) + counts  # type: ignore[no-any-return]

    def shares(self) -> Floats:
        """Return the share of the training weight that each feature of a text column had."""
        weights = np.append(self.counts, self.n_missing) if self.weights is None else self.weights
        return self._by_entry(weights)[self.drops_first :] / weights.sum()


_NUMBERS = vars(ColumnEncoding("", NUMBER)) | {"n_features": 1}
