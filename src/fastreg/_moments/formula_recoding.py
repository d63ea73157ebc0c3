"""Cross-products under one encoding of a formula as those under another; see `recoding`.

A term's features are a Kronecker product, of its variables' columns and its cells. So is the
linear map between two encodings of it.
"""

from functools import reduce
from typing import Any

import numpy as np

from fastreg._base.types import Array, Floats, Indices
from fastreg._data.columns import Column
from fastreg._data.frames import Frame
from fastreg._data.values import TEXT
from fastreg._terms.column_encoding import UNSEEN
from fastreg._terms.formula.bases import basis_at, change_of_basis
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.evaluation import Inputs
from fastreg._terms.formula.term import Term
from fastreg._terms.powers import Steps


def _entries(old: Term, new: Term) -> list[Array]:
    """Return the new entry of each factor, for each of the old term's kept cells."""
    before, after = dict(zip(old.factors, old.entries(old.cells[old.is_kept]), strict=True)), []
    for name, factor in new.factors.items():
        was = old.factors[name]
        at = factor.index.find(was.levels)
        by_level = np.where(at < 0, factor.new_feature, factor.level_features[at])
        after.append(np.append(by_level, factor.gap_feature)[before[name]])
    return after


def new_slots(old: Term, new: Term) -> Array:
    """Return each old slot's new one: 0 for a margin, and the last for an unseen level or cell."""
    entries = _entries(old, new)
    places = new.find(np.ravel_multi_index(entries, new.sizes, mode="clip", order="F"))
    is_unseen = (np.min(entries, axis=0) < 0) | (places == UNSEEN)
    return np.append(0, np.where(is_unseen, new.n_cells, places) + 1).astype(np.int32)


def _numeric_map(
    name: str, old: FormulaEncoding, new: FormulaEncoding, before: list[str], after: list[str]
) -> Floats:
    """Return M, with a variable's new columns equal to its old ones @ M."""
    if "[constant]" not in before:
        return np.eye(len(before))
    variable, basis = new.variables[name], new.bases.get(name)
    matrix = change_of_basis(old.bases.get(name), basis)
    if "[missing]" in before:  # there, the old columns are zero
        fills = [one for one in new.columns if one.name in variable.argument.columns()]
        filled = np.zeros(matrix.shape[1])
        if not new.is_extended and any(one.n_missing for one in fills):
            if len(fills) > 1:
                raise ValueError(
                    f"A stream cannot impute {name}, which has several columns. Fill its gaps "
                    "first, or fit in memory."
                )
            (code,) = fills  # text gets the level None, which equals no other
            value = np.zeros(1, np.int8) if code.kind == TEXT else np.array([code.fill])
            row = Frame([Column(code.name, code.kind, value, np.array([None]))], 1)
            filled = basis_at(basis, Inputs(row).evaluate(variable.argument)[0])[0]
        matrix = np.insert(matrix, 1, filled - matrix[0], axis=0)
    return np.hstack([np.eye(len(before), len(after) - matrix.shape[1]), matrix])


def formula_change(
    old: FormulaEncoding, new: FormulaEncoding, *, with_factors: bool
) -> tuple[Indices, Steps, Indices]:
    """Return the arguments of `CrossProducts.recombine`, for all terms or those with numbers."""
    from scipy.sparse import coo_array, kron

    if differing := {
        one.name
        for one in old.formula.variables()
        if (one.name in old.factors) != (one.name in new.factors)
    }:
        raise ValueError(
            f"{sorted(differing)} had levels in some batches only. Give each column one type."
        )
    terms, n_old = {}, 0
    for term in (term for term in old.terms if with_factors or term.suffixes):
        terms[frozenset(term.variables)], n_old = (term, n_old), n_old + term.n_features
    steps: list[Any] = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    n_new = 0
    for term in (term for term in new.terms if with_factors or term.suffixes):
        if (found := terms.get(frozenset(term.variables))) is not None:  # else a new indicator
            was, first = found
            if list(was.suffixes) != list(term.suffixes):
                raise ValueError(
                    "The batches have their columns in different orders. Give them one."
                )
            maps = [
                _numeric_map(name, old, new, was.suffixes[name], own)
                for name, own in term.suffixes.items()
            ]
            cells = term.spread(_entries(was, term), new.has_margins(term))
            matrix = coo_array(reduce(lambda fast, slow: kron(slow, fast, "coo"), maps, cells))
            steps.append((n_old + n_new + matrix.col, first + matrix.row, matrix.data))
        n_new += term.n_features
    targets, sources, factors = map(np.concatenate, zip(*steps, strict=True))
    if (factors == 1).all() and len(np.unique(targets)) == len(targets):  # a mere selection
        places = np.full(n_new, -1)
        places[targets - n_old] = sources
        return places, steps[0], np.arange(n_new)
    working = np.append(np.arange(n_old), np.full(n_new, -1))
    return (
        working,
        (targets.astype(np.intp), sources.astype(np.intp), factors.astype(np.float64)),
        n_old + np.arange(n_new),
    )
