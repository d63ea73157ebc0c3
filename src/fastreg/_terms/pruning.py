"""Terms without the input columns that a model does not use."""

import numpy as np

from fastreg._base.types import Indices, Mask
from fastreg._terms.powers import Basis
from fastreg._terms.reading import array_encoding
from fastreg._terms.terms import Terms


def prune(terms: Terms, is_used: Mask) -> tuple[Terms, Indices]:
    """Return the terms of the columns that some features need, and which features remain."""
    encoding = terms.encoding or array_encoding(terms.n_columns)
    needs = terms.by_column(is_used.astype(np.float64))
    restricted = encoding.restricted(
        {name for name, need in zip(terms.columns, needs, strict=True) if need}
    )
    is_kept = np.array([name in restricted.slices for name in terms.names])[terms.owners]
    kept, n_columns = np.flatnonzero(is_kept), len(restricted.kinds)
    if terms.basis is None or not len(kept):
        return Terms(n_columns, restricted), kept
    powers, centre, scale = terms.basis
    partners = np.searchsorted(kept, np.take(powers.partners, kept))
    basis = Basis(powers._replace(partners=tuple(partners.tolist())), centre[kept], scale[kept])
    products = np.flatnonzero(powers.products(is_kept.astype(np.float64)))
    return Terms(n_columns, restricted, basis), products
