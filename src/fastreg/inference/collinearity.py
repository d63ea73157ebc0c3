"""Fox and Monette's (1992) generalised variance inflation factors."""

import math
from typing import Any

import numpy as np

from fastreg.inference.whitening import Whitening


def variance_inflation(
    whitening: Whitening, sources: list[tuple[int, ...]], factors: list[slice]
) -> dict[tuple[int, ...], tuple[float, int]]:
    """Return the factor of each set of source columns' features, and their degrees of freedom.

    With C the features' cross-products, it is det(C[j, j]) * det(inverse(C)[j, j]). They are
    centred if the model has a constant. `factors` are the text columns that have no reference.
    """
    products, p, centre = whitening.centred, whitening.n_features, whitening.has_constant
    kept = np.delete(np.arange(p), [*whitening.omitted, *(s.start for s in factors if centre)])
    own = whitening
    if len(kept) < p or centre != whitening.centre:
        own = Whitening(products.select(kept), centre=centre)
    aliased: Any = own.null_vectors[:-1].any(axis=1)
    if centre and not whitening.centre:  # those that merely make up the constant are no fault
        aliased = Whitening(products.select(kept), centre=False).null_vectors[:-1].any(axis=1)
    members: dict[tuple[int, ...], list[int]] = {source: [] for source in sources}
    for at, j in enumerate(kept.tolist()):
        members[sources[j]].append(at)
    result = {}
    for source, features in members.items():
        basis = [at for at in features if own.basis[at].any()]
        norms = np.sqrt(own.products.spreads[basis])
        inverse = own.basis[basis] * norms[:, None]
        correlations = own.products.scatter[0][np.ix_(basis, basis)] / np.outer(norms, norms)
        log_vif = np.linalg.slogdet(correlations)[1] + np.linalg.slogdet(inverse @ inverse.T)[1]
        vif = math.inf if aliased[features].any() else math.exp(min(log_vif, 700))
        result[source] = vif, max(len(basis), 1)
    return result
