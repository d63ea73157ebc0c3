"""The way in: X, y and weights of any kind are checked here, once."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Array, Features, Floats, Indices, Target, Weights
from fastreg._data.arrays import is_plain_pair, read_matrix
from fastreg._data.containers import check_aligned, check_in_memory, is_frame
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame, default_names, read_frame, with_factors
from fastreg._data.names import TargetNames, column_names, match_targets, target_names
from fastreg._data.sparse import read_sparse
from fastreg._data.targets import fill_unweighted, read_target, read_weights
from fastreg._data.text import worst_cells
from fastreg._data.values import NUMBER, TEXT
from fastreg._terms.column_encoding import ColumnEncoding
from fastreg._terms.encoder import Encoder, is_tolerating
from fastreg._terms.encoding import Encoding, References, absorbed_names
from fastreg._terms.statistics import Statistics, TextCheck, check_columns, count_columns


def read_source(
    X: Features, n_jobs: int | None = 1, factors: Collection[str] = (), *, by_columns: bool
) -> Design | Frame:
    """Return X as a design if it needs no encoding, and else as columns."""
    if type(X) is not np.ndarray:
        check_in_memory(X)
        if is_frame(X):
            return read_frame(X, None, n_jobs, factors)
        if hasattr(X, "tocsr") and factors:
            raise TypeError("absorb needs a data frame or a dense array, not a sparse matrix.")
        if hasattr(X, "tocsr"):
            return Design.of(read_sparse(X))
    matrix = read_matrix(X)
    if not (by_columns or factors):
        return Design.of(matrix)
    return with_factors(Frame.of(matrix), [f"x{x}" if x.isdigit() else x for x in factors])


def read_features(X: Features, encoding: Encoding | None, n_jobs: int | None) -> Design:
    """Return X as a model with that encoding expects it. Arrays are matched by position."""
    if encoding is None:
        source = read_source(X, by_columns=False)
        if isinstance(source, Frame):
            return _numeric_design(source, n_jobs)
    elif is_frame(X) and (encoding.named or len(column_names(X)) != len(encoding.codes)):
        return encoding.apply(read_frame(X, encoding.kinds, n_jobs), n_jobs)
    else:
        source = read_source(X, n_jobs, by_columns=not encoding.is_plain)
        if isinstance(source, Frame):
            return encoding.apply(
                with_factors(_by_position(source, encoding), encoding.absorbed), n_jobs
            )
        if not encoding.is_plain and encoding.n_features != len(encoding.codes):
            raise TypeError("This model encodes its columns, so X cannot be sparse.")
    source.n_jobs = n_jobs
    return source


def _numeric_design(frame: Frame, n_jobs: int | None) -> Design:
    for column in frame.columns:
        if column.kind == TEXT:
            raise TypeError(
                f"Column {column.name!r} holds text, such as {worst_cells(column.counts())}, but "
                "the model was fitted on numbers."
            )
    statistics = count_columns(frame, None, "error")
    return Encoding.learn(statistics, Encoder(), "no", frame.named).apply(frame, n_jobs)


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
    columns = [  # a matrix gives dates and durations as numbers of days
        column._replace(
            name=code.name,
            kind=column.kind if frame.matrix is None or code.kind == TEXT else code.kind,
        )
        for column, code in zip(frame.columns, encoding.codes, strict=True)
    ]
    return frame._replace(columns=columns)


def read_row(
    row: Mapping[str, Any],
    encoding: Encoding | None,
    width: int,
    unseen: list[Unseen] | None = None,
    *,
    keep_missing: bool = False,
) -> list[tuple[int, float]]:
    """Return the positions and values of one row's features; see `Encoding.encode_row`."""
    if type(row) is not dict and not hasattr(row, "keys"):
        raise TypeError(
            f"The row must be a dict of values by column name, not {type(row).__name__}."
        )
    return (encoding or _array_encoding(width, keep_missing)).encode_row(row, unseen)


@lru_cache(maxsize=16)
def _array_encoding(width: int, keep_missing: bool) -> Encoding:
    fill = np.nan if keep_missing else None
    codes = tuple(ColumnEncoding(name, NUMBER, fill=fill) for name in default_names(width))
    return Encoding(codes, named=False, tolerant=False)


def read_outcome(
    X: Features,
    y: Target | None,
    sample_weight: Weights,
    n_rows: int,
    names: TargetNames = None,
    *,
    may_be_empty: bool = False,
) -> tuple[Array, Floats | None]:
    """Return y and the weights, checked against X. A frame y is matched to `names`."""
    targets = read_target(y)
    if targets is not y:
        check_aligned(X, "X", y, "y")
    if names is not None:
        targets = match_targets(targets, target_names(y), names)
    if len(targets) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(targets)}: inconsistent numbers of samples. "
            "Give one y per row of X."
        )
    if sample_weight is None:
        return targets, None
    check_aligned(X, "X", sample_weight, "sample_weight")
    weights = read_weights(sample_weight, n_rows, may_be_zero=may_be_empty)
    return fill_unweighted(targets, weights), weights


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

    @classmethod
    def read(
        cls,
        X: Features,
        y: Target | None,
        sample_weight: Weights,
        encoder: Encoder | None,
        n_jobs: int | None = 1,
        absorbed: Collection[str] = (),
        *,
        may_be_empty: bool = False,
    ) -> "Batch":
        """Check the arguments of a `fit`."""
        if encoder is None and sample_weight is None and not absorbed and is_plain_pair(X, y):
            return cls(Design(len(X), X.shape[1], ((0, X),)), np.asarray(y), None)
        imputes = encoder is not None and encoder.missing == "impute"
        source = read_source(X, n_jobs, absorbed, by_columns=imputes)
        width = source.n_features if isinstance(source, Design) else len(source.columns)
        if not width or not (source.n_rows or may_be_empty):
            raise ValueError(
                f"X has 0 {'sample' if width else 'feature'}(s) (shape={source.n_rows, width}) "
                "while a minimum of 1 is required."
            )
        targets, weights = read_outcome(
            X, y, sample_weight, source.n_rows, may_be_empty=may_be_empty
        )
        return cls(source, targets, weights, None if targets is y else target_names(y))

    def take(self, rows: slice | Indices) -> "Batch":
        """Return some rows."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[rows])
        source = self.source
        if isinstance(source, Frame):
            source = source.take(rows)
        elif source.sparse is None:
            source = Design.of(source.parts[0][1][rows])
        else:
            source = Design.of(read_sparse(source.sparse.matrix()[rows]))
        return Batch(source, self.y[rows], weights, self.target_names)

    def statistics(
        self, encoder: Encoder, n_jobs: int | None, absorbed: Collection[str] = ()
    ) -> Statistics:
        """Count a frame's columns. To absorb one is to declare it a factor."""
        assert isinstance(self.source, Frame)
        statistics = count_columns(self.source, self.weights, encoder.missing, n_jobs)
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
        design = self.source
        if isinstance(design, Frame):
            assert encoding is not None
            design = encoding.apply(design, n_jobs, tolerant=True)
            check_has_features(design.n_features)
        design.y, design.weights, design.n_jobs = self.y, self.weights, n_jobs
        return design


def learn_encoding(
    statistics: Statistics,
    encoder: Encoder,
    references: References,
    named: bool,
    check: TextCheck | None,
    absorbed: Collection[str] = (),
) -> Encoding:
    """Return the encoding for some columns' statistics, after any check of their text."""
    if check is not None:
        check_columns(statistics, encoder.min_count, check)
    encoding = Encoding.learn(statistics, encoder, references, named, absorbed)
    if not encoding.n_features and (
        check is None or is_tolerating()
    ):  # a fold may see one level only
        return Encoding.learn(statistics, encoder, "no", named)
    return encoding
