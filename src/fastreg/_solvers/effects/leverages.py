"""The effects' part in a row's leverage: d' A^-1 d, for its indicators d.

With l the row's slot of the largest factor and u = (its other indicators) - B[l] / d[l], that is
1 / d[l] + u' C^-1 u; see `ReducedSystem`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._data.design import Design
from fastreg._data.indicators import as_codes
from fastreg._moments.blocks import Span
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import spans
from fastreg._solvers.effects.contrasts import Contrasts
from fastreg._solvers.effects.reduced import MOST_INVERTED
from fastreg._solvers.effects.system import EffectsSystem

_SOLVED_VALUES = 2**22  # slots times rows, which are solved for at once
_FEW_ROWS = 64  # get a solve each, where C has no inverse at hand
_BUDGET = 4  # for a solve per row: this times the cube of the largest size that is inverted


def quadratic_forms(system: EffectsSystem, slots: Sequence[Array]) -> tuple[Floats, bool]:
    """Return d' A^-1 d for rows with those slots of each factor, and whether it is exact.

    Where C is too large to invert its diagonal stands in, which is close only where the levels are
    well connected; `effect_leverages` corrects that.
    """
    first, reduced = slots[0], system.reduced
    gains = system.gains[first]
    if reduced is None:
        return gains, True
    others, coupling, inverse = system.in_reduced(slots), reduced.coupling, reduced.inverse
    rows, columns, weights = coupling.entries()
    if inverse is None:
        matrix, diagonal = coupling.matrix(), system.usable[system.rest] / reduced.pivots
        matrix.sort_indices()
        inner = weights[0] * diagonal[columns]
        forms = sum(diagonal[own] * (1 - 2 * gains * matrix[first, own]) for own in others)
    else:
        inner = kernels.sampled_products(coupling.arrays, inverse, rows, columns)
        forms = 2 * sum(inverse[a, b] for a, b in combinations(others, 2))
        for own in others:
            crossed = kernels.sampled_products(coupling.arrays, inverse, first, own)
            forms += inverse.diagonal()[own] - 2 * gains * crossed
    squares = np.bincount(rows, weights[0] * inner, coupling.n_rows) * system.gains**2
    return gains + np.maximum(forms + squares[first], 0), inverse is not None


def slots_of(design: Design, spans: Sequence[Span]) -> list[Array]:
    """Return each row's slot in some factors, which the design has as codes."""
    by_place = {(codes.features.start, codes.features.stop): codes for codes in design.factors}
    each = (by_place[span.features.start, span.features.stop] for span in spans)
    return [design.chosen(codes.by_slot().positions()) for codes in each]


def effect_leverages(system: EffectsSystem, design: Design) -> tuple[Floats, bool]:
    """Return `quadratic_forms` for any rows of the model's features."""
    coded = as_codes(design, [span.features for span in system.blocks.spans])
    is_few = (
        system.reduced is not None
        and design.n_rows <= _FEW_ROWS
        and system.reduced.size > MOST_INVERTED
    )
    if coded is None or is_few:
        return _by_solving(system, design), True
    forms, is_exact = quadratic_forms(system, slots := slots_of(coded, system.spans))
    if not is_exact:
        rows_of = Contrasts(system, slots)
        if is_exact := rows_of.reduced.affords(design.n_rows, _BUDGET * MOST_INVERTED**3):
            forms = rows_of.solved_forms()
        else:
            forms = rows_of.sampled_forms(forms, design.row_weights())
    for unseen in design.unseen:  # for d = e + m: d' A^-1 d = e' A^-1 e + (d + e)' A^-1 m
        coef = np.zeros((design.n_features, 1))
        coef[unseen.features, 0] = unseen.shares
        solved, coef = system.refined_solve(system.by_slot(coef)), np.zeros_like(coef)
        system.put(solved, coef)
        rows = np.flatnonzero(design.chosen(unseen.rows))
        for some in design, replace(design, unseen=()):
            forms[rows] += some.take(rows).predict(coef[:, 0], 0.0) if len(rows) else 0
    return forms.clip(0), is_exact


def _by_solving(system: EffectsSystem, design: Design) -> Floats:
    forms = np.empty(design.n_rows)
    for start, stop in spans(design.n_rows, _SOLVED_VALUES / design.n_features):
        rows = system.by_slot(design.take(slice(start, stop)).table().read(0, stop - start).T)
        forms[start:stop] = np.einsum("ji,ji->i", rows, system.refined_solve(rows))
    return forms
