"""What a model's features are: input columns, encoded ones, or polynomial terms of those."""

from typing import NamedTuple

import numpy as np

from fastreg._base.types import Features, Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._data.frames import default_names
from fastreg._data.names import TargetNames
from fastreg._terms.column_encoding import Key
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.syntax import Expression
from fastreg._terms.powers import Basis
from fastreg._terms.reading import read_features

type Polynomial = tuple[int, bool]  # its degree, and whether it lacks powers
type TermKey = tuple[Key, ...]  # the encoded features that a term multiplies, sorted


class Targets(NamedTuple):
    """The shape of one row of y, and the names of its columns if it was a frame of several."""

    shape: tuple[int, ...] = ()
    names: TargetNames = None


class Terms(NamedTuple):
    """How input columns become features."""

    n_columns: int
    encoding: Encoding | None = None
    basis: Basis | None = None

    @property
    def n_encoded(self) -> int:
        """The number of features before any polynomial expands them."""
        return self.encoding.n_features if self.encoding else self.n_columns

    @property
    def n_features(self) -> int:
        """The number of features that a solver sees."""
        return self.basis.powers.counts()[-1] if self.basis else self.n_encoded

    @property
    def columns(self) -> list[str]:
        """The name of each input column."""
        return list(self.encoding.kinds) if self.encoding else default_names(self.n_columns)

    @property
    def names(self) -> list[str]:
        """The name of each input column or, with a formula, of each term."""
        return list(self.encoding.slices) if self.encoding else self.columns

    @property
    def response(self) -> Expression | None:
        """The left side of any formula."""
        return (
            self.encoding.formula.response if isinstance(self.encoding, FormulaEncoding) else None
        )

    @property
    def factors(self) -> list[tuple[slice, Floats]]:
        """Each text column's features, and their shares of the training weight."""
        return list(self.encoding.shares.values()) if self.encoding else []

    @property
    def numeric(self) -> Mask:
        """Which encoded features are values rather than indicators."""
        if self.encoding is None:
            return np.ones(self.n_columns, dtype=bool)
        mask, each = (
            np.zeros(self.n_encoded, dtype=bool),
            zip(self.encoding.codes, self.encoding.slices.values(), strict=True),
        )
        mask[[own.start for code, own in each if code.is_value]] = True
        return mask

    @property
    def reported(self) -> Mask:
        """Which features are not absorbed effects."""
        mask = np.ones(self.n_features, dtype=bool)
        for name in self.encoding.absorbed if self.encoding else ():
            mask[self.encoding.slices[name]] = False  # type: ignore[union-attr]
        return mask

    @property
    def owners(self) -> Indices:
        """Which of the `names` each encoded feature belongs to."""
        sizes = [code.n_features for code in self.encoding.codes] if self.encoding else 1
        return np.repeat(np.arange(len(self.names)), sizes)

    @property
    def polynomial(self) -> Polynomial | None:
        """The degree, and whether powers are left out."""
        if self.basis is None:
            return None
        partners = np.array(self.basis.powers.partners)
        return self.basis.powers.degree, bool((partners > np.arange(len(partners))).all())

    def labels(self) -> list[str]:
        """Return the name of each reported feature."""
        labels = self.encoding.labels if self.encoding else self.columns
        return self.basis.powers.labels(labels) if self.basis else labels

    def label(self, j: int) -> str:
        """Return the name of one feature."""
        return self.encoding.label(j) if self.encoding and not self.basis else self.labels()[j]

    def sources(self) -> list[tuple[int, ...]]:
        """Return which of the `names` each feature is made of."""
        owners = self.owners.tolist()
        if self.basis is None:
            return [(owner,) for owner in owners]
        return [tuple(sorted({owners[j] for j in term})) for term in self.basis.powers.terms()]

    def by_column(self, amounts: Floats) -> Floats:
        """Return the sum over each input column's features. A product counts for each."""
        owners = self.owners
        if self.basis is not None:
            sources = self.sources()
            owners, amounts = np.concatenate(sources), np.repeat(amounts, list(map(len, sources)))
        totals, out = np.bincount(owners, amounts, len(self.names)), np.zeros(self.n_columns)
        if self.encoding is None:
            return totals.astype(np.float64)
        for total, columns in zip(totals, self.encoding.sources, strict=True):
            out[columns] += total
        return out

    def groups(self) -> dict[str, Indices]:
        """Return the reported features of each column, term of a formula, or product of columns."""
        if self.basis is None and self.encoding is not None:
            shown = (code.name for code in self.encoding.codes if not code.is_absorbed)
            return {name: np.r_[self.encoding.slices[name]] for name in shown}
        names, members = self.names, dict[str, list[int]]()
        for j, source in enumerate(self.sources()):
            members.setdefault("*".join(names[k] for k in source), []).append(j)
        return {name: np.array(features) for name, features in members.items()}

    def keys(self) -> list[TermKey]:
        """Return the features of an encoding, in a form that other encodings share."""
        assert self.encoding is not None
        keys = list(self.encoding.positions)
        if self.basis is None:
            return [(key,) for key in keys]
        return [tuple(sorted(keys[j] for j in term)) for term in self.basis.powers.terms()]

    def read(self, X: Features, n_jobs: int | None, owner: str = "the model") -> Design:
        """Return the encoded features of new rows."""
        design, encoding = read_features(X, self.encoding, n_jobs), self.encoding
        if design.n_features != (encoding.n_features if encoding else self.n_columns):
            raise ValueError(
                f"X has {design.n_features} features, but {owner} is expecting {self.n_columns} "
                "features as input."
            )
        return design

    def expand(self, design: Design) -> Design:
        """Return the features of an encoded design."""
        return design if self.basis is None else self.basis.expand(design)
