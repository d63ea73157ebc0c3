"""A column of numbers that is read where it lies, in several chunks or with gaps."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._base.types import Array, Indices, Mask

_LEAST_ROWS = 1024  # in an average chunk; shorter ones are quicker to join


@dataclass(frozen=True, eq=False)
class Chunks:
    """A matrix of one column, which the kernels take as they take an array."""

    chunks: tuple[Array, ...]  # contiguous vectors of one dtype
    gaps: Mask | None = None  # the rows whose stored values mean nothing
    fill: float = math.nan  # their value

    @classmethod
    def of(cls, chunks: list[Array], gaps: Mask | None = None) -> Array | Chunks:
        """Return some vectors as one column: as a vector, if that is all there is to it."""
        chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
        is_uniform = len({chunk.dtype for chunk in chunks}) == 1
        if len(chunks) > 1 and (
            not is_uniform or sum(map(len, chunks)) < _LEAST_ROWS * len(chunks)
        ):
            chunks = [np.concatenate(chunks)]
        if gaps is None and len(chunks) == 1:
            return chunks[0]
        return cls(tuple(map(np.ascontiguousarray, chunks)), gaps)

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    @property
    def shape(self) -> tuple[int, int]:
        """As an array's."""
        return len(self), 1

    @property
    def nbytes(self) -> int:
        """As an array's."""
        return sum(chunk.nbytes for chunk in self.chunks)

    @property
    def dtype(self) -> Any:
        """The type that holds the values and the fill."""
        stored = self.chunks[0].dtype
        with np.errstate(over="ignore"):
            is_exact = stored.kind == "f" and not abs(float(stored.type(self.fill)) - self.fill) > 0
        is_kept = self.gaps is None or is_exact
        return stored if is_kept else np.dtype(np.float64)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = np.concatenate(self.chunks, dtype=dtype or self.dtype)
        if self.gaps is not None:
            values[self.gaps] = self.fill
        return values[:, None]

    def __getitem__(self, rows: slice | Indices) -> Chunks:
        """Return some rows: a run of them where it lies, and any others as a copy."""
        start, stop, step = rows.indices(len(self)) if isinstance(rows, slice) else (0, 0, 0)
        if step != 1:  # with any fill in place
            return Chunks((np.asarray(self)[rows, 0].copy(),))
        some, first = [], 0
        for chunk in self.chunks:
            if first < stop and first + len(chunk) > start:
                some.append(chunk[max(start - first, 0) : stop - first])
            first += len(chunk)
        gaps = None if self.gaps is None else self.gaps[rows]
        return replace(self, chunks=(*some,) or (self.chunks[0][:0],), gaps=gaps)


def filled(values: Array | Chunks, gaps: Mask, fill: float) -> Chunks:
    """Return a column with a number in its gaps."""
    chunks = values.chunks if isinstance(values, Chunks) else (np.ascontiguousarray(values),)
    return Chunks(chunks, gaps, fill)


def as_part(values: Array | Chunks) -> Any:
    """Return a column as a matrix."""
    return values if isinstance(values, Chunks) else values[:, None]
