"""What coordinate descent returns."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Floats, Indices, Mask


class PathFits(NamedTuple):
    """One entry for each of some strengths."""

    coefs: Floats
    gaps: Floats
    rounding: Floats  # what float64 rounding might hide from each gap
    squares: Floats  # of the residuals
    sweeps: Indices

    def take(self, rows: Indices | Mask) -> PathFits:
        """Return some of the strengths."""
        return PathFits._make(values[rows] for values in self)

    @classmethod
    def join(cls, parts: list[PathFits]) -> PathFits:
        """Return consecutive strengths as one."""
        if len(parts) == 1:
            return parts[0]
        return cls._make(np.concatenate(values) for values in zip(*parts, strict=True))
