"""Each column's or term's part in a prediction, given its coefficients."""

import math
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats
from fastreg._data.values import TEXT
from fastreg._files.sql.arithmetic import binary, case, indicator, is_null, total
from fastreg._files.sql.dialects import Dialect, Sql
from fastreg._files.sql.lookups import Key, column_key, lookup
from fastreg._files.sql.variables import Variables
from fastreg._terms.column_encoding import AVERAGE, UNSEEN, ColumnEncoding
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.term import Term

# A table of effects has an axis for each factor: its features, and then three places that the
# negative positions `UNSEEN`, `AVERAGE` and `NOWHERE` reach. NaN in it stands for NULL.
_SPECIAL = 3


class _Factor(NamedTuple):
    key: Key
    code: ColumnEncoding


class Parts:
    """Writes the parts of one encoding in one dialect."""

    def __init__(self, encoding: Encoding, dialect: Dialect) -> None:
        self.encoding, self.dialect = encoding, dialect
        self.variables = Variables(encoding, dialect)

    def part(self, k: int, coef: Floats) -> Sql:
        """Return the features of the k-th column or term, times their coefficients."""
        if isinstance(self.encoding, FormulaEncoding):
            return self._term(self.encoding, self.encoding.terms[k], coef)
        code = self.encoding.codes[k]
        if code.kind == TEXT:
            key = column_key(self.dialect, code.name, code.levels.tolist())
            effects = np.append(coef, [np.nan, code.shares() @ coef, 0])
            return self._effect([_Factor(key, code)], effects)
        values = self.variables.number(code.name), indicator(self.variables.is_missing(code.name))
        each = zip(coef, values, strict=False)
        return total(self.dialect, (self._times(self.dialect.constant(c), x) for c, x in each if c))

    def _times(self, weight: Sql, x: Sql) -> Sql:
        return x if weight == self.dialect.constant(1) else binary(exp.Mul, weight, x)

    def _term(self, encoding: FormulaEncoding, term: Term, coef: Floats) -> Sql:
        factors = []
        for name, code in term.factors.items():
            variable = encoding.variables[name]
            zone = encoding.zones.get(variable.argument.column or "")
            factors.append(_Factor(self.variables.key(variable, code.levels.tolist(), zone), code))
        numbers = [  # the last variable's columns are the slowest among the features
            self.variables.columns(encoding.variables[name], encoding.bases.get(name))
            for name in reversed(term.suffixes)
        ]

        def expand(j: int, weights: Floats) -> Sql:
            if j == len(numbers):
                return self._effect(factors, _effects(encoding, term, weights))
            columns, matrix = numbers[j]
            each = zip(matrix @ weights.reshape(matrix.shape[1], -1), columns, strict=True)
            return total(
                self.dialect, (self._times(expand(j + 1, w), x) for w, x in each if w.any())
            )

        return expand(0, coef)

    def _effect(self, factors: list[_Factor], effects: Array) -> Sql:
        """Return a row's value in a table of effects."""
        if not factors or np.isnan(effects).all():
            return self.dialect.constant(effects.flat[0])
        (key, code), *rest = factors
        new = code.new_feature if self.encoding.tolerant else UNSEEN
        gap = UNSEEN if code.fill is None else code.gap_feature
        # A level, or a gap, needs a branch only if its effects differ from a new level's.
        is_as_new = (effects == effects[new]) | (np.isnan(effects) & np.isnan(effects[new]))
        differs = ~is_as_new.reshape(len(effects), -1).all(axis=1)
        places = code.level_features[:-1]
        listed = np.flatnonzero(differs[places]).tolist()
        values = {
            at: self._effect(rest, effects[at]) for at in {*places[listed].tolist(), new, gap}
        }
        pairs = ((key.levels[i], values[places[i]]) for i in listed)
        guards = [(key.is_missing, values[gap]), (is_null(key.value), exp.Null())]
        needed = guards if key.is_computed and differs[UNSEEN] else guards[: int(differs[gap])]
        return case(*needed, default=lookup(self.dialect, key.value, pairs, values[new]))


def _effects(encoding: FormulaEncoding, term: Term, coef: Floats) -> Array:
    """Return the table of effects, given a coefficient for each of a term's kept cells."""
    if not term.factors:
        return coef
    shape = [size + _SPECIAL for size in term.sizes]
    check_memory(16 * math.prod(shape), f"The SQL for {term.name}", "Use fewer levels.")
    axes = [np.append(np.arange(size), AVERAGE) for size in term.sizes]
    entries = [entry.ravel() for entry in np.meshgrid(*axes, indexing="ij")]
    effects = np.full(shape, np.nan)
    effects[tuple(entries)] = term.spread(entries, encoding.has_margins(term)) @ coef
    if not encoding.tolerant:
        cells = np.arange(math.prod(term.sizes))
        effects[tuple(term.entries(cells[term.find(cells) == UNSEEN]))] = np.nan
    return effects
