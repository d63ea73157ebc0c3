"""Fox and Monette's (1992) generalised variance inflation factors."""

import math
from typing import Any

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg.inference.effect_whitening import EffectWhitening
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
        vif = _inflation(own.products.scatter[0][np.ix_(basis, basis)], own.basis[basis])
        vif = math.inf if aliased[features].any() else vif
        result[source] = vif, max(len(basis), 1)
    return result


def _inflation(products: Floats, loadings: Floats) -> float:
    """Return det(products) * det(loadings @ loadings')."""
    norms = np.sqrt(products.diagonal())
    inverse, correlations = loadings * norms[:, None], products / np.outer(norms, norms)
    return math.exp(
        min(np.linalg.slogdet(correlations)[1] + np.linalg.slogdet(inverse @ inverse.T)[1], 700)
    )


def inflation_beside_effects(
    whitening: EffectWhitening, owners: Indices
) -> dict[tuple[int, ...], tuple[float, int]]:
    """Return the same where factors were eliminated. `owners` has each feature's source column."""
    numeric = whitening.elimination.blocks.numeric
    positions = whitening.elimination.blocks.positions
    scatter = numeric.about(centre=whitening.has_constant).scatter[0]
    aliased = np.asarray(whitening.null_vectors[:-1].any(axis=1))
    loadings = whitening.loadings[positions]
    used, result = loadings.any(axis=1) & numeric.marginals.varying, {}
    for factor in whitening.elimination.every.factors:  # one with every level holds the constant
        own = np.isin(positions, np.arange(whitening.n_features)[factor.span.features])
        if whitening.has_constant and not factor.weights[0, 0] and used[own].all() and own.any():
            used[own.argmax()] = False
    for owner in np.unique(owners[positions]).tolist():
        basis = np.flatnonzero(used & (owners[positions] == owner))
        vif = _inflation(scatter[np.ix_(basis, basis)], loadings[basis])
        result[owner,] = (
            math.inf if aliased[positions[owners[positions] == owner]].any() else vif,
            max(len(basis), 1),
        )
    for span in whitening.system.spans:
        if span.size and not span.is_absorbed:
            # By symmetry, one factor's inflation is that of all the other features together.
            vif = _inflation(scatter[np.ix_(used.nonzero()[0], used.nonzero()[0])], loadings[used])
            vif = vif if len(whitening.system.spans) == 1 else math.nan
            result[int(owners[span.features.start]),] = (
                math.inf if aliased[span.features].any() else vif,
                span.size,
            )
    return dict(sorted(result.items()))
