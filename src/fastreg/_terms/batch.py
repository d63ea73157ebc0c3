"""Training rows: checked once, counted, and encoded."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastreg._base.types import Array, Features, Floats, Indices, Mask, Target, Weights
from fastreg._data.arrays import is_plain_pair
from fastreg._data.design import Design
from fastreg._data.frames import Frame, without_gaps
from fastreg._data.names import TargetNames, target_names
from fastreg._data.sparse import read_sparse
from fastreg._data.targets import fill_unweighted
from fastreg._data.values import TEXT
from fastreg._terms.encoder import Encoder, is_tolerating, marking_unseen
from fastreg._terms.encoding import Encoding, References, absorbed_names
from fastreg._terms.formula.counting import count_formula
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.learning import learn_formula
from fastreg._terms.formula.parsing import parse
from fastreg._terms.formula.syntax import Formula
from fastreg._terms.reading import (
    lacks_outcome,
    leave_out,
    names_of,
    read_named,
    read_outcome,
    read_response,
    read_source,
)
from fastreg._terms.statistics import ALL_ROWS, Statistics, TextCheck, check_columns, count_columns


def check_has_features(n_features: int) -> None:
    """Refuse encoded rows that reference levels have left with nothing."""
    if not n_features:
        raise ValueError("X has no features: its text columns each have a single level.")


class Batch(NamedTuple):
    """Checked training rows, before any encoding is learnt from them."""

    source: Design | Frame
    y: Array
    weights: Floats | None
    target_names: TargetNames = None
    formula: Formula | None = None
    dropped: Mask | None = None  # incomplete rows, which now have the weight zero

    @classmethod
    def read(
        cls,
        X: Features,
        y: Target | None,
        sample_weight: Weights,
        encoder: Encoder | None,
        n_jobs: int | None = 1,
        absorbed: Collection[str] = (),
        text: str | None = None,
        *,
        may_be_empty: bool = False,
    ) -> Batch:
        """Check the arguments of a `fit`. `text` is any formula."""
        if (
            encoder is None
            and sample_weight is None
            and not (absorbed or text)
            and is_plain_pair(X, y)
        ):
            return cls(Design(len(X), X.shape[1], ((0, X),)), np.asarray(y), None)
        missing, formula = "error" if encoder is None else encoder.missing, None
        if text is None:
            source = read_source(X, n_jobs, absorbed, by_columns=missing != "error")
        else:
            formula = parse(text, names_of(X), has_all=True).absorbing(absorbed)
            if not (columns := formula.columns()):
                raise ValueError(
                    f"The formula {text!r} has no terms. A summary's F test compares "
                    "a model with the intercept alone."
                )
            source = read_named(
                X, {name: TEXT if only else None for name, only in columns.items()}, n_jobs
            )
            y = read_response(formula.response, X, y)
        width = source.n_features if isinstance(source, Design) else len(source.columns)
        if not width or not (source.n_rows or may_be_empty):
            raise ValueError(
                f"X has 0 {'sample' if width else 'feature'}(s) (shape={source.n_rows, width}) "
                "while a minimum of 1 is required."
            )
        drops, dropped = missing == "drop" and isinstance(source, Frame), None
        outcome = read_outcome(
            X, y, sample_weight, source.n_rows, may_be_empty=may_be_empty, may_be_missing=drops
        )
        if drops and isinstance(source, Frame):
            source, dropped = without_gaps(source, lacks_outcome(*outcome))
            outcome = leave_out(dropped, *outcome)
            if outcome[1] is not None and not (outcome[1].any() or may_be_empty):
                raise ValueError("Every row misses some value, so none is left to fit.")
            if outcome[1] is not None:
                outcome = fill_unweighted(outcome[0], outcome[1]), outcome[1]
        names = None if outcome[0] is y else target_names(y)
        return cls(source, *outcome, names, formula, dropped)

    @property
    def n_dropped(self) -> int:
        """The number of incomplete rows."""
        return 0 if self.dropped is None else int(np.count_nonzero(self.dropped))

    def take(self, rows: slice | Indices) -> Batch:
        """Return some rows."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[rows])
        source = self.source
        if isinstance(source, Frame):
            source = source.take(rows)
        elif source.sparse is None:
            source = Design.of(source.parts[0][1][rows])
        else:
            source = Design.of(read_sparse(source.sparse.matrix()[rows]))
        dropped = None if self.dropped is None else self.dropped[rows]
        return Batch(source, self.y[rows], weights, self.target_names, self.formula, dropped)

    def statistics(
        self,
        encoder: Encoder,
        n_jobs: int | None,
        absorbed: Collection[str] = (),
        like: FormulaEncoding | None = None,
    ) -> Statistics:
        """Count a frame's columns. To absorb one is to declare it a factor."""
        assert isinstance(self.source, Frame)
        missing = "error" if encoder.missing == "drop" else encoder.missing
        if self.formula is not None:
            return count_formula(self.formula, self.source, self.weights, missing, n_jobs, like)
        statistics = count_columns(self.source, self.weights, missing, n_jobs)
        names = absorbed_names(absorbed, statistics)
        return statistics | {name: statistics[name]._replace(declared=True) for name in names}

    def has_every_level(self, rows: Indices) -> bool:
        """Whether some rows show every level, or gap, that the text columns have."""
        rows = rows if self.weights is None else rows[self.weights[rows] > 0]
        columns = self.source.columns if isinstance(self.source, Frame) else []
        return all(
            np.isin(column.values, np.unique(column.values[rows])).all()
            for column in columns
            if column.kind == TEXT
        )

    def design(self, encoding: Encoding | None, n_jobs: int | None) -> Design:
        """Return the rows for a solver. A level that the encoding lacks counts as unseen."""

        def with_outcome(design: Design) -> Design:
            design.y, design.weights, design.n_jobs = self.y, self.weights, n_jobs
            return design

        if not isinstance(self.source, Frame):
            return with_outcome(self.source)
        assert encoding is not None
        check_has_features(encoding.n_features)
        with marking_unseen():
            design = with_outcome(encoding.encode(self.source, n_jobs, True))
        if design.counts_unseen:
            return with_outcome(encoding.encode(self.source, n_jobs, True))
        design.unseen = ()
        return design


def learn_encoding(
    statistics: Statistics,
    encoder: Encoder,
    references: References,
    named: bool,
    check: TextCheck | None,
    absorbed: Collection[str] = (),
    formula: Formula | None = None,
    like: FormulaEncoding | None = None,
) -> Encoding:
    """Return the encoding for some columns' statistics, after any check of their text."""
    if check is not None:
        check_columns(statistics, encoder.min_count, check)

    def learn(references: References) -> Encoding:
        if formula is None:
            return Encoding.learn(statistics, encoder, references, named, absorbed)
        is_strict = check is ALL_ROWS and not is_tolerating()
        return learn_formula(
            formula, statistics, encoder, references, is_strict=is_strict, like=like
        )

    encoding = learn(references)
    if not encoding.n_features and (check is None or is_tolerating()):  # a fold may see one level
        return learn("no")
    return encoding
