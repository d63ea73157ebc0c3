"""What a model keeps of its training rows, so that the route never limits what it can do next."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._data.design import Design
from fastreg._moments.blocks import wants_blocks
from fastreg._moments.marginals import Marginals
from fastreg._moments.problem import Problem, Products

_MOST_BYTES = 2**23  # of rows that are copied or pickled; more are referred to where they lie
_MOST_COPIED_FEATURES = 2048  # a model of more is seldom continued, and is spared the copy


class Retained:
    """The cross-products if the fit measured them, and else the rows to measure them from."""

    _rows: Design | None = None
    _marginals: Marginals | None = None

    def __init__(self, data: Problem | Products) -> None:
        self._products = data.known or data.known_blocks if isinstance(data, Problem) else data
        if self._products is None and isinstance(data, Problem):
            rows, self._marginals = data.design, data.marginals
            is_copied = rows.n_features <= _MOST_COPIED_FEATURES and _size(rows) <= _MOST_BYTES
            self._rows = _copied(rows) if is_copied else rows

    def __getstate__(self) -> dict[str, Any]:
        rows = self._rows if self._rows and _size(self._rows) <= _MOST_BYTES else None
        return vars(self) | {"_rows": rows}

    @property
    def marginals(self) -> Marginals:
        """Each column's mean and spread."""
        return self._marginals or self.products().marginals

    @property
    def has_products(self) -> bool:
        """Whether `products` reads no rows."""
        return self._products is not None

    @property
    def is_wide(self) -> bool:
        """Whether there are rows, and no more of them than features."""
        return self._rows is not None and self._rows.n_rows <= self._rows.n_features

    def rows(self, centre: bool) -> Problem:
        """Return the rows, unless they are gone or their owner has changed them."""
        if self._rows is None or self._marginals is None:
            raise ValueError(
                "This model's training rows were too many to pickle, and it has no cross-products "
                "of them. Fit it again, or begin with partial_fit."
            )
        problem, known = Problem(self._rows, centre), self._marginals
        scales = np.sqrt(known.spreads / known.weight) + 1e-6 * np.abs(known.means)
        found = problem.marginals
        if not (np.abs(found.means - known.means) <= 1e-9 * scales).all() or not np.allclose(
            found.spreads, known.spreads, 1e-9, 0
        ):
            raise ValueError(
                "The arrays that this model was fitted to have been changed since, and it has no "
                "cross-products of them. Fit it again, or begin with partial_fit."
            )
        return problem

    def products(self) -> Products:
        """Return the cross-products, measuring them now if the fit did not."""
        if self._products is None:
            rows = self.rows(True)
            self._products = rows.blocks() if wants_blocks(rows.spans) else rows.trusted_products()
        return self._products


def _size(rows: Design) -> int:
    dense = sum(part.nbytes for _, part in rows.parts) + sum(c.values.nbytes for c in rows.codes)
    return dense + (12 * rows.sparse.n_entries if rows.sparse else 0)


def _copied(rows: Design) -> Design:
    owned = "parts", "sparse", "codes", "y", "weights"
    return replace(rows, **copy.deepcopy({name: getattr(rows, name) for name in owned}))
