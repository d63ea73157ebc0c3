"""Polynomial terms: which there are, what they are called, and the basis they are fitted in."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._data.names import distinct
from fastreg._runtime.backend import kernels
from fastreg._terms.column_encoding import VALUE
from fastreg._terms.encoding import Encoding

type Term = tuple[int, ...]  # the features multiplied together, in order
type Steps = tuple[Indices, Indices, Floats]  # row operations; see `kernels.add_rows`

_MOST_TERMS = 10**30  # counting stops here


class Powers(NamedTuple):
    """The terms up to a degree, in the order of scikit-learn's `PolynomialFeatures`."""

    degree: int
    # For each feature, the first feature that may follow it in a term. Skipping itself rules
    # out its powers; skipping its column's other levels rules out products that are all zero.
    partners: tuple[int, ...]

    @classmethod
    def of(cls, degree: int, interaction_only: bool, n: int, encoding: Encoding | None) -> Powers:
        """Return the terms of `n` features."""
        partners = [j + interaction_only for j in range(n)]
        if encoding is not None:
            ends = {name: j + 1 for (name, _), j in encoding.positions.items()}
            for (name, tag), j in encoding.positions.items():
                partners[j] = partners[j] if tag == VALUE else ends[name]
        return cls(degree, tuple(partners))

    def counts(self) -> list[int]:
        """Return the number of terms up to each degree, ending early if it cannot matter."""
        starting, totals = [1] * len(self.partners), [len(self.partners)]
        while len(totals) < min(self.degree, 10**5) and any(starting) and totals[-1] < _MOST_TERMS:
            onwards = [*accumulate(reversed(starting), initial=0)][::-1]
            starting = [onwards[partner] for partner in self.partners]
            totals.append(totals[-1] + sum(starting))
        return totals

    def check_size(self, n_rows: int | None) -> None:
        """Refuse terms whose moments, or whose matrix if that is smaller, cannot be held."""
        counts = self.counts()
        count, ended = counts[-1], len(counts) == self.degree or counts[-1] == counts[-2:][0]
        check_memory(
            count * (8 * min(count, n_rows or count) + 4 * len(counts) + 16),
            f"degree={self.degree} gives {'' if ended else 'over '}{count:,} terms, which",
            "Lower the degree, use fewer columns, or set interaction_only=True.",
        )

    def terms(self) -> list[Term]:
        """Return every term."""
        return _layout(self)[0]

    def labels(self, names: list[str]) -> list[str]:
        """Return names such as ``age^2*hours``."""
        return distinct(
            [
                "*".join(names[j] + f"^{k}" * (k > 1) for j, k in Counter(term).items())
                for term in self.terms()
            ]
        )

    def shift(self, offsets: Floats) -> Steps:
        """Return the steps that turn terms of z into terms of z + offsets.

        Rows are the terms and then the constant. This is Horner's scheme in each feature.
        """
        targets, sources, features = _horner_steps(self)
        return targets, sources, offsets[features]

    def products(self, factors: Floats) -> Floats:
        """Return each term's product of the features' factors."""
        values = np.empty(len(self.terms()))
        values[: len(factors)] = factors
        for first, parent, n, j in _layout(self)[1].tolist():
            values[first : first + n] = values[parent : parent + n] * factors[j]
        return values


@lru_cache(maxsize=8)
def _layout(powers: Powers) -> tuple[list[Term], Indices]:
    """Return the terms, and the runs by which the kernels compute them."""
    n = len(powers.partners)
    terms: list[Term] = [(j,) for j in range(n)]
    runs, starts = [], list(range(n + 1))  # where the last degree's terms led by each feature begin
    for _ in range(len(powers.counts()) - 1):
        following = []
        for j, partner in enumerate(powers.partners):
            following.append(len(terms))
            runs.append((len(terms), starts[partner], starts[n] - starts[partner], j))
            terms += [(j, *term) for term in terms[starts[partner] : starts[n]]]
        starts = [*following, len(terms)]
    return terms, np.array(runs, dtype=np.intp).reshape(-1, 4)


@lru_cache(maxsize=8)
def _horner_steps(powers: Powers) -> tuple[Indices, Indices, Indices]:
    terms = powers.terms()
    rows = {term: i for i, term in enumerate([*terms, ()])}
    steps = []
    for i, term in enumerate(terms):
        for j, k in Counter(term).items():
            lower = rows[term[: term.index(j)] + term[term.index(j) + 1 :]]
            steps += [(j, stage, -k, i, lower) for stage in range(k)]
    features, _, _, targets, sources = np.array(sorted(steps), dtype=np.intp).T.copy()
    return targets, sources, features


class Basis(NamedTuple):
    """Terms of z = (x - centre) * scale. Scales are powers of two, so z loses nothing."""

    powers: Powers
    centre: Floats
    scale: Floats

    def expand(self, design: Design) -> Design:
        """Return the design whose features are the terms, computed block by block."""
        terms, runs = _layout(self.powers)
        rows = design.filled().by_rows()
        return replace(rows, n_features=len(terms), expansion=(self.centre, self.scale, runs))

    def to_raw(self, high: Floats, low: Floats | None = None) -> Floats:
        """Turn columns of coefficients of these terms, and then an intercept, into raw ones."""
        targets, sources, factors = self.powers.shift(-self.centre * self.scale)
        rows = np.array([high, np.zeros_like(high) if low is None else low], order="C")
        kernels.add_rows(rows, sources[::-1].copy(), targets[::-1].copy(), factors[::-1].copy())
        with np.errstate(all="ignore"):
            raw: Floats = rows[0] * np.append(self.powers.products(self.scale), 1)[:, None]
        if not np.isfinite(raw).all():
            raise ValueError(
                "The raw powers' coefficients overflow. Rescale X or lower the degree."
            )
        return raw
