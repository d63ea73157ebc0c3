"""Names for the types that recur."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

Features: TypeAlias = Any  # an array-like, a SciPy sparse matrix or a data frame
Target: TypeAlias = ArrayLike
Weights: TypeAlias = ArrayLike | None
