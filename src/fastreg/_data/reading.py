"""The way in: X, y and weights of any kind are checked here, once."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.arrays import check_aligned, read_matrix, read_target, read_weights
from fastreg._data.census import Census, check_ids, check_numbers, take_census
from fastreg._data.design import Design
from fastreg._data.encoding import Code, Encoder, Encoding
from fastreg._data.frames import (
    NUMBER,
    TEXT,
    Frame,
    check_in_memory,
    default_names,
    is_frame,
    read_frame,
)
from fastreg._data.sparse import read_sparse
from fastreg._typing import Array, Features, Floats, Indices, Target, Weights

LEAST_IDS = 20  # fewer distinct values can be levels however few the rows
_LEAST_ROWS_SO_FAR = 50  # in a stream that goes on, before its text is judged to be numbers


def read_source(X: Features, kinds: dict[str, str] | None, *, imputes: bool) -> Design | Frame:
    """Return X as a design if it needs no encoding, and else as columns."""
    if type(X) is not np.ndarray:
        check_in_memory(X)
        if is_frame(X):
            return read_frame(X, kinds)
        if hasattr(X, "tocsr"):
            return Design.of(read_sparse(X))
    matrix = read_matrix(X)
    return Frame.of(matrix) if imputes else Design.of(matrix)


def read_features(X: Features, encoding: Encoding | None, n_jobs: int | None) -> Design:
    """Return X as a model with that encoding expects it. Arrays are matched by position."""
    if encoding is None:
        source = read_source(X, None, imputes=False)
        if isinstance(source, Frame):
            return _numeric_design(source, n_jobs)
    elif is_frame(X) and (encoding.named or len(X.columns) != len(encoding.codes)):
        return encoding.apply(read_frame(X, encoding.kinds), n_jobs)
    else:
        source = read_source(X, None, imputes=not encoding.is_plain)
        if isinstance(source, Frame):
            return encoding.apply(_by_position(source, encoding), n_jobs)
        if not encoding.is_plain and len(encoding.labels) != len(encoding.codes):
            raise TypeError("This model encodes its columns, so X cannot be sparse.")
    source.n_jobs = n_jobs
    return source


def _numeric_design(frame: Frame, n_jobs: int | None) -> Design:
    for column in frame.columns:
        if column.kind == TEXT:
            raise TypeError(
                f"Column {column.name!r} holds text, but the model was fitted on numbers."
            )
    census = take_census(frame, None, "error")
    return Encoding.learn(census, Encoder(), "no", frame.named).apply(frame, n_jobs)


def _by_position(frame: Frame, encoding: Encoding) -> Frame:
    names = [column.name for column in frame.columns]
    if len(names) != len(encoding.codes):
        raise ValueError(
            f"X has {len(names)} features, but the model is expecting {len(encoding.codes)} "
            "features as input."
        )
    if sorted(names) == sorted(encoding.kinds) and names != list(encoding.kinds):
        by_name = dict(zip(names, frame.columns, strict=True))
        return Frame([by_name[name] for name in encoding.kinds], frame.n_rows)
    columns = [
        column._replace(kind=code.kind)
        if frame.matrix is not None and code.kind != TEXT
        else column
        for column, code in zip(frame.columns, encoding.codes, strict=True)
    ]
    return frame._replace(columns=columns)


def read_row(
    row: Mapping[str, Any], encoding: Encoding | None, width: int, *, keep_missing: bool = False
) -> list[tuple[int, float]]:
    """Return the positions and values of the features of one row, given by name."""
    if type(row) is not dict and not hasattr(row, "keys"):
        raise TypeError(
            f"The row must be a dict of values by column name, not {type(row).__name__}."
        )
    return (encoding or _array_encoding(width, keep_missing)).encode_row(row)


@lru_cache(maxsize=16)
def _array_encoding(width: int, keep_missing: bool) -> Encoding:
    codes = (
        Code(name, NUMBER, fill=np.nan if keep_missing else None) for name in default_names(width)
    )
    return Encoding(tuple(codes), named=False, tolerant=False)


def read_outcome(
    X: Features,
    y: Target | None,
    sample_weight: Weights,
    n_rows: int,
    *,
    may_be_empty: bool = False,
) -> tuple[Array, Floats | None]:
    """Return y and the weights, checked against X."""
    targets = read_target(y)
    if targets is not y:
        check_aligned(X, "X", y, "y")
    if len(targets) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(targets)}: inconsistent numbers of samples. "
            "Give one y per row of X."
        )
    if sample_weight is None:
        return targets, None
    check_aligned(X, "X", sample_weight, "sample_weight")
    return targets, read_weights(sample_weight, n_rows, may_be_zero=may_be_empty)


def check_not_empty(n_rows: int, n_features: int) -> None:
    """Refuse training data with no rows or no columns."""
    if not (n_rows and n_features):
        raise ValueError(
            f"X has 0 {'sample' if n_features else 'feature'}(s) (shape={n_rows, n_features}) "
            "while a minimum of 1 is required."
        )


class Batch(NamedTuple):
    """Checked training rows, before any encoding is learnt from them."""

    source: Design | Frame
    y: Array
    weights: Floats | None

    @classmethod
    def read(
        cls,
        X: Features,
        y: Target | None,
        sample_weight: Weights,
        encoder: Encoder | None,
        kinds: dict[str, str] | None = None,
        *,
        may_be_empty: bool = False,
    ) -> "Batch":
        """Check the arguments of a `fit`."""
        source = read_source(X, kinds, imputes=encoder is not None and encoder.missing == "impute")
        width = source.n_features if isinstance(source, Design) else len(source.columns)
        check_not_empty(source.n_rows or may_be_empty, width)
        return cls(
            source, *read_outcome(X, y, sample_weight, source.n_rows, may_be_empty=may_be_empty)
        )

    def take(self, rows: slice | Indices) -> "Batch":
        """Return some rows."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[rows])
        source = self.source
        if isinstance(source, Frame):
            return Batch(source.take(rows), self.y[rows], weights)
        matrix = source.parts[0][1] if source.sparse is None else source.sparse.matrix()
        matrix = matrix[rows] if source.sparse is None else read_sparse(matrix[rows])
        return Batch(Design.of(matrix), self.y[rows], weights)

    def census(self, encoder: Encoder) -> Census:
        """Count a frame's columns."""
        assert isinstance(self.source, Frame)
        return take_census(self.source, self.weights, encoder.missing)

    def design(self, encoding: Encoding | None, n_jobs: int | None) -> Design:
        """Return the rows for a solver. A level that the encoding lacks counts as unseen."""
        design: Any = self.source
        if encoding is not None:
            design = encoding.apply(design, n_jobs, tolerant=True)
            if not design.n_features:
                raise ValueError("X has no features: its text columns each have a single level.")
        design.y, design.weights, design.n_jobs = self.y, self.weights, n_jobs
        return design  # type: ignore[no-any-return]

    def learn(self, encoder: Encoder, references: str, *, check: bool = True) -> Encoding | None:
        """Return the encoding that these rows call for, if they need one."""
        if isinstance(self.source, Design):
            return None
        return learn_encoding(
            self.census(encoder), encoder, references, self.source.named, LEAST_IDS * check
        )


def learn_encoding(
    census: Census, encoder: Encoder, references: str, named: bool, least_ids: int = LEAST_IDS
) -> Encoding:
    """Return the encoding for a census, first checking its text unless `least_ids` is zero."""
    if least_ids:
        check_numbers(census, 0 if least_ids == LEAST_IDS else _LEAST_ROWS_SO_FAR)
        check_ids(census, encoder.min_count, least_ids)
    return Encoding.learn(census, encoder, references, named)
