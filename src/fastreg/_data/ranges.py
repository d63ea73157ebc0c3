"""The range in which a column's sum of squares can be trusted."""

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design

# Sums of squares must lie between these, which leaves room for double-double arithmetic.
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-250, 1e290

_EPS = float(np.finfo(np.float64).eps)


def check_range(design: Design, weight: float, means: Floats, spreads: Floats) -> None:
    """Raise if the sum of squares of a feature or target cannot be trusted."""
    with np.errstate(all="ignore"):
        raw = spreads + weight * means**2
        tiny = (spreads < SMALLEST_SQUARES) & (raw * _EPS**2 < SMALLEST_SQUARES)
    if not (raw <= LARGEST_SQUARES).all():
        design.check_finite()
        name = design.name(int(np.argmin(raw <= LARGEST_SQUARES)))
        raise ValueError(f"The squares of {name} overflow. Divide it by a power of ten.")
    if design.sparse and not design.sparse.by_rows and design.is_one_matrix:
        tiny[: design.n_features] &= design.sparse.indptr[1:] > design.sparse.indptr[:-1]
    if weight and tiny.any():  # most likely columns of zeros, which only a second look shows
        features, targets = np.split(tiny.astype(np.float64), [design.n_features])
        # Unequal factors, so that values cannot cancel; huge, so that none underflows.
        factors, suspects = np.zeros(design.n_features), np.flatnonzero(features)
        factors[suspects] = np.ldexp(1 + np.sin(suspects) ** 2, 500)
        counted = design.row_weights() > 0
        if features.any() and (sums := design.predict(factors, 0.0)[counted]).any():
            row = design.take(np.flatnonzero(counted)[np.flatnonzero(sums)[:1]])
            culprit = int(np.flatnonzero(row.table().read(0, 1)[0] * features)[0])
        elif targets.any() and (held := design.targets()[counted].any(axis=0) * targets).any():
            culprit = design.n_features + int(held.argmax())
        else:
            return
        raise ValueError(
            f"The squares of {design.name(culprit)} underflow. Multiply it by a power of ten."
        )
