"""From rows as users give them to a problem, under terms that are learnt from those rows."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import check_jobs
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.design import Design
from fastreg._data.frames import Frame
from fastreg._data.values import TEXT
from fastreg._moments.measuring import measure
from fastreg._moments.problem import Problem
from fastreg._terms.batch import Batch, learn_encoding
from fastreg._terms.column_encoding import VALUE
from fastreg._terms.encoder import ROUTE, Encoder, check_encoder
from fastreg._terms.encoding import Encoding, References
from fastreg._terms.powers import Basis, Powers
from fastreg._terms.statistics import ALL_ROWS, TextCheck, has_headers
from fastreg._terms.terms import Polynomial, Targets, Terms

_OFF_ROUND = 1.0123  # keeps a deviation of exactly 1 away from where rounding picks the scale
_ONE_TARGET, _plain_terms = Targets(), lru_cache(Terms)  # made once, as a whole fit takes 11 us


class Training(NamedTuple):
    """Data that is ready for a solver, and where it came from."""

    problem: Problem
    terms: Terms
    targets: Targets
    source: Any = None  # the `Batch` in memory, or the `Stream`

    def each_target(self) -> list[Training]:
        """Return the same data with one target at a time."""
        if (count := self.problem.n_targets) == 1:
            return [self]
        return [Training(self.problem.for_target(k), self.terms, Targets()) for k in range(count)]


class Recipe(NamedTuple):
    """How an estimator's parameters say that terms are to be learnt."""

    encoder: Encoder | None
    n_jobs: int | None
    centre: bool = True
    references: References = "no"
    polynomial: Polynomial | None = None
    routes_missing: bool = False  # whether NaN stays, as for trees
    absorbed: tuple[str, ...] = ()
    formula: str | None = None

    def read(self, X: Features, y: Target | None, sample_weight: Weights) -> Training:
        """Check the arguments of a `fit`, and learn terms from them."""
        encoder = None if self.encoder is None else check_encoder(self.encoder)
        n_jobs = self.n_jobs if self.n_jobs is None else check_jobs(self.n_jobs)
        return self.learn(
            Batch.read(X, y, sample_weight, encoder, n_jobs, self.absorbed, self.formula)
        )

    def _takes_as_stored(self, frame: Frame) -> bool:
        """Whether a frame is one matrix of numbers, from which there is nothing to learn."""
        is_plain = not (self.encoder or self.formula or self.absorbed or self.routes_missing)
        return is_plain and frame.matrix is not None and has_headers(frame.names)

    def learn(self, batch: Batch, check: TextCheck | None = ALL_ROWS) -> Training:
        """Learn terms from some rows, and return the rows under them."""
        encoding = None
        if isinstance(batch.source, Frame) and self._takes_as_stored(batch.source):
            encoding = Encoding.of_numbers(batch.source.names, batch.source.named)
        elif isinstance(batch.source, Frame):
            encoder = check_encoder(self.encoder)
            if self.routes_missing and encoder.missing == "error":
                encoder.missing = ROUTE
            statistics = batch.statistics(encoder, self.n_jobs, self.absorbed)
            encoding = learn_encoding(
                statistics,
                encoder,
                self.references,
                batch.source.named,
                check,
                self.absorbed,
                batch.formula,
            )
            if batch.dropped is not None:
                encoding = replace(encoding, n_dropped=batch.n_dropped)
        design = batch.design(encoding, self.n_jobs)
        if encoding is not None and encoding.absorbed and self.polynomial is not None:
            raise ValueError(
                "A polynomial cannot absorb effects. Use LinearRegression with poly(x, 2)."
            )
        if encoding is None and self.polynomial is None:
            terms = _plain_terms(design.n_features)
        else:
            terms = learn_terms(design, encoding, self.polynomial)
            design = terms.expand(design)
        targets = (
            _ONE_TARGET if batch.y.ndim == 1 else Targets(batch.y.shape[1:], batch.target_names)
        )
        return Training(Problem(design, self.centre), terms, targets, batch)


def learn_terms(design: Design, encoding: Encoding | None, polynomial: Polynomial | None) -> Terms:
    """Return the terms for some encoded rows."""
    terms = Terms(len(encoding.inputs) if encoding else design.n_features, encoding)
    if polynomial is None:
        return terms
    powers = Powers.of(*polynomial, design.n_features, encoding)
    powers.check_size(design.n_rows)
    marginals = measure(design, precise=False).marginals
    return with_basis(terms, powers, marginals.means[: design.n_features], marginals.deviations)


def with_basis(terms: Terms, powers: Powers, means: Floats, sizes: Floats) -> Terms:
    """Return polynomial terms that centre numeric features and scale `sizes` to about one."""
    centre, encoding, numeric = means.copy(), terms.encoding, terms.numeric
    for code in encoding.codes if encoding else ():
        if encoding and code.kind != TEXT and code.fill is not None:  # equal but for rounding
            centre[encoding.positions[code.name, VALUE]] = code.fill
    sizes = np.where(sizes > 0, sizes, np.abs(means))
    scale = np.ldexp(1.0, -np.frexp(sizes * _OFF_ROUND)[1])  # a power of two, and so exact
    return terms._replace(basis=Basis(powers, centre * numeric, np.where(numeric, scale, 1)))


def up_to(degree: int, problem: Problem, terms: Terms) -> tuple[Problem, Terms]:
    """Keep the polynomial terms up to a degree, which come first."""
    assert terms.basis is not None
    terms = terms._replace(
        basis=terms.basis._replace(powers=terms.basis.powers._replace(degree=degree))
    )
    if (count := terms.n_features) < problem.n_features:
        problem = problem.changed(terms.expand, lambda products: products.select(np.arange(count)))
    return problem, terms


def relearn_basis(problem: Problem, terms: Terms) -> Terms:
    """Return the terms that `learn_terms` gives for rows that are held under another basis."""
    if terms.basis is None:
        return terms
    (powers, centre, scale), marginals = terms.basis, up_to(1, problem, terms)[0].marginals
    means = centre + marginals.means[: len(scale)] / scale
    return with_basis(terms, powers, means, marginals.deviations / scale)
