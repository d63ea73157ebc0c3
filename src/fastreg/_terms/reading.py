"""The way in: X, y and weights of any kind are read and checked here."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import numpy as np

from fastreg._base.types import Array, Features, Floats, Mask, Target, Weights
from fastreg._data.arrays import read_matrix
from fastreg._data.containers import check_aligned, check_in_memory, is_frame, is_records
from fastreg._data.design import Design, Unseen
from fastreg._data.frames import Frame, check_present, default_names, read_frame, with_factors
from fastreg._data.names import TargetNames, column_names, match_targets, target_names
from fastreg._data.records import record_keys
from fastreg._data.sparse import read_sparse
from fastreg._data.targets import (
    column_as_numbers,
    fill_unweighted,
    read_exposure,
    read_target,
    read_weights,
)
from fastreg._data.text import worst_cells
from fastreg._data.values import NUMBER, TEXT
from fastreg._terms.column_encoding import ColumnEncoding
from fastreg._terms.encoder import Encoder
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.evaluation import Inputs
from fastreg._terms.formula.syntax import Expression
from fastreg._terms.statistics import count_columns


def read_source(
    X: Features, n_jobs: int | None = 1, factors: Collection[str] = (), *, by_columns: bool
) -> Design | Frame:
    """Return X as a design if it needs no encoding, and else as columns."""
    if type(X) is not np.ndarray:
        check_in_memory(X)
        if is_frame(X) or (is_records(X) and X):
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
    if is_records(X) and (kinds := _keyed_kinds(X, encoding)):
        frame = read_frame(X, kinds)
        return encoding.apply(frame, n_jobs) if encoding else _numeric_design(frame, n_jobs)
    if encoding is None:
        source = read_source(X, by_columns=False)
        if isinstance(source, Frame):
            return _numeric_design(source, n_jobs)
    elif isinstance(encoding, FormulaEncoding) or (
        is_frame(X) and (encoding.named or len(column_names(X)) != len(encoding.inputs))
    ):
        return encoding.apply(read_named(X, encoding.kinds, n_jobs), n_jobs)
    else:
        source = read_source(X, n_jobs, by_columns=not encoding.is_plain)
        if isinstance(source, Frame):
            return encoding.apply(
                with_factors(_by_position(source, encoding), encoding.absorbed), n_jobs
            )
        if encoding.n_features != len(encoding.codes):
            raise TypeError("This model encodes its columns, so X cannot be sparse.")
    source.n_jobs = n_jobs
    return source


def _keyed_kinds(X: Features, encoding: Encoding | None) -> Mapping[str, str]:
    """Return the columns to find by name in a list of dicts; none, to match them by position."""
    if encoding is not None and encoding.named:
        return encoding.kinds
    keys = record_keys(X)
    if encoding is None:
        return dict.fromkeys(takewhile(keys.__contains__, (f"x{j}" for j in count())), NUMBER)
    is_by_position = len(keys) == len(encoding.kinds) and not keys.keys() & encoding.kinds.keys()
    return {} if is_by_position else encoding.kinds


def read_named(X: Features, kinds: Mapping[str, str | None], n_jobs: int | None) -> Frame:
    """Read some columns of a frame, or of an array whose names are x0, x1 and so on."""
    check_in_memory(X)
    if is_frame(X) or is_records(X):
        return read_frame(X, kinds, n_jobs)
    if hasattr(X, "tocsr"):
        raise TypeError("A formula needs a data frame, not a sparse matrix.")
    frame = Frame.of(read_matrix(X))
    columns = {column.name: column for column in frame.columns}
    check_present(list(kinds), columns)
    frame = Frame([columns[name] for name in kinds], frame.n_rows, None, False)
    return with_factors(frame, [name for name, kind in kinds.items() if kind == TEXT])


def names_of(X: Features) -> tuple[str, ...]:
    """Return the names of a frame's or an array's columns."""
    if is_records(X):
        return tuple(record_keys(X))
    if is_frame(X):
        return tuple(map(str, column_names(X)))
    return tuple(default_names(X.shape[-1] if hasattr(X, "shape") else read_matrix(X).shape[1]))


def read_response(response: Expression | None, X: Features, y: Target | None) -> Any:
    """Return the left side of a formula, or y if there is none. If both are given, they agree."""
    if response is None or (y is not None and response.column not in (None, *names_of(X))):
        return y
    frame = read_named(X, dict.fromkeys(response.columns()), None)
    if response.column is not None:
        values = column_as_numbers(frame.columns[0], f"The left side {response.column!r}")
    else:
        values, gaps = Inputs(frame).evaluate(response)
        values[gaps] = np.nan
    if y is not None:
        check_aligned(X, "X", y, "y")
        given = read_target(y)
        if given.size != len(values) or not np.allclose(
            given.ravel(), values, 1e-6, 0, equal_nan=True
        ):
            raise ValueError(
                f"y differs from {response.text()}, the left side of the formula. Leave y out."
            )
    return values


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
    return (encoding or array_encoding(width, keep_missing)).encode_row(row, unseen)


@lru_cache(maxsize=16)
def array_encoding(width: int, keep_missing: bool = False) -> Encoding:
    """Return the encoding of an array's columns, for a model that needed none."""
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
    may_be_missing: bool = False,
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
    weights = read_weights(
        sample_weight, n_rows, may_be_zero=may_be_empty, may_be_missing=may_be_missing
    )
    return targets if may_be_missing else fill_unweighted(targets, weights), weights


def read_exposures(X: Features, n_rows: int, exposure: Any) -> Floats:
    """Return the exposures, given as values or as the name of a column of X."""
    if not isinstance(exposure, str):
        check_aligned(X, "X", exposure, "exposure")
        return read_exposure(exposure, n_rows)
    name = f"The exposure {exposure!r}"
    return read_exposure(
        column_as_numbers(read_named(X, {exposure: None}, 1).columns[0], name), n_rows, name
    )


def as_rates(design: Design, X: Features, exposure: Any) -> Design:
    """Return rows of y / exposure whose weights are times it, which a Poisson fit takes alike."""
    if exposure is None:
        return design
    exposures = read_exposures(X, design.n_rows, exposure)
    y, weights = design.targets(), design.row_weights()
    if len(rows := np.flatnonzero((exposures == 0) & (weights > 0) & y.any(axis=1))):
        raise ValueError(
            f"The exposure is zero at row {rows[0]}, where y is not. Leave such rows out."
        )
    rates = y / np.where(exposures > 0, exposures, 1)[:, None]
    return replace(design, y=rates.reshape(-1, *design.target_shape), weights=weights * exposures)


def lacks_outcome(targets: Array, weights: Floats | None) -> Mask:
    """Return which rows miss a target or their weight."""
    gaps = (
        np.isnan(targets.reshape(len(targets), -1)).any(axis=1)
        if len(targets)
        else np.zeros(0, bool)
    )
    return np.asarray(gaps if weights is None else gaps | np.isnan(weights))


def leave_out(
    rows: Mask | None, targets: Array, weights: Floats | None
) -> tuple[Array, Floats | None]:
    """Return y and the weights, with a weight of zero for some rows."""
    if rows is None or not rows.any():
        return targets, weights
    weights = np.where(rows, 0.0, 1.0 if weights is None else weights)
    return fill_unweighted(targets, weights), weights


def read_known_outcome(
    encoding: Encoding | None,
    X: Features,
    y: Target | None,
    sample_weight: Weights,
    n_rows: int,
    names: TargetNames,
    incomplete: Mask | None,
    *,
    may_be_empty: bool = False,
) -> tuple[Array, Floats | None]:
    """As `read_outcome`, for a fitted model: with its formula, and leaving out what it drops."""
    response = encoding.formula.response if isinstance(encoding, FormulaEncoding) else None
    drops = encoding is not None and encoding.drops_incomplete
    outcome = read_outcome(
        X,
        read_response(response, X, y),
        sample_weight,
        n_rows,
        names,
        may_be_empty=may_be_empty,
        may_be_missing=drops,
    )
    if not drops:
        return outcome
    return leave_out(
        lacks_outcome(*outcome) | (False if incomplete is None else incomplete), *outcome
    )
