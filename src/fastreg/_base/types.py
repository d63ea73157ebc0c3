"""Names for the types that recur."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]

type Features = Any  # an array-like, a SciPy sparse matrix or a data frame
type Target = ArrayLike
type Weights = ArrayLike | None
