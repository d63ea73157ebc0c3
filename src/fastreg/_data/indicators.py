"""Recognising the one-hot columns that users built, dense or sparse, and reading them as codes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from fastreg._base.types import Array, Indices, Mask
from fastreg._data.codes import Codes
from fastreg._data.design import Design
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import row_spans, run

_LEAST_FEATURES, _LEAST_WORK = 24, 2**26  # and rows times their square; less is quick as it is
_SAMPLE_ROWS = 128
_MOST_FACTORS, _LEVELS_PER_FACTOR = 32, 6  # past these, codes save nothing

type _Ones = tuple[Indices, Array]  # rows of sorted columns, compressed


def find_indicators(design: Design) -> Design:
    """Return the same features, with each run of mutually exclusive indicators as codes."""
    n, p = design.n_rows, design.n_features
    is_other = design.codes or design.expansion is not None or design.rows is not None
    if (
        is_other
        or p < _LEAST_FEATURES
        or n * p * p < _LEAST_WORK
        or (design.sparse and design.parts)
    ):
        return design
    if design.sparse is not None:
        if design.row_values > 6 * _MOST_FACTORS:
            return design
        searched = np.ones(p, dtype=bool)
        rows = design.by_rows().sparse
        assert rows is not None
        entries = slice(rows.indptr[0], rows.indptr[-1])
        searched[
            rows.indices[entries][(rows.values[entries] != 1) & (rows.values[entries] != 0)]
        ] = False
        if n * np.count_nonzero(~searched) > 2 * rows.n_entries:
            return design
        design_by_rows, per_row = replace(design, sparse=rows), 0.0
    else:
        if n < 4 * p or not np.isin(design.table().read(0, 1), (0, 1)).mean() > 1 / 2:
            return design
        sample = design.take(np.linspace(0, n - 1, _SAMPLE_ROWS).astype(np.intp))
        values = sample.table().read(0, _SAMPLE_ROWS)
        searched = ((values == 0) | (values == 1)).all(axis=0)
        design_by_rows, per_row = design, float(values[:, searched].sum() / _SAMPLE_ROWS)
        if 2 * searched.sum() < p or per_row * _LEVELS_PER_FACTOR > searched.sum():
            return design
    ones = _ones(design_by_rows, searched, int(2 * per_row + 2))
    runs = ones and _exclusive_runs(ones, searched)
    if not ones or not runs or len(runs) * _LEVELS_PER_FACTOR > searched.sum():
        return design
    return _with_codes(design_by_rows, ones, runs, searched)


def as_codes(design: Design, runs: Sequence[slice]) -> Design | None:
    """Return the features with the given runs as codes, or None if those are not one-hot."""
    if design.codes:
        return design
    design, searched = design.by_rows(), np.zeros(design.n_features, dtype=bool)
    for own in runs:
        searched[own] = True
    if design.rows is not None or (ones := _ones(design, searched, len(runs))) is None:
        return None
    latest = _latest_neighbours(ones, design.n_features)
    is_exclusive = all((latest[own] < own.start).all() for own in runs)
    return _with_codes(design, ones, runs, searched) if is_exclusive else None


def _ones(design: Design, searched: Mask, most_per_row: int) -> _Ones | None:
    """Return where the searched columns are one, unless they hold other values, or too many."""
    if (rows := design.sparse) is not None:
        entries = slice(rows.indptr[0], rows.indptr[-1])
        indices, values = rows.indices[entries], rows.values[entries]
        held = searched[indices] & (values != 0)
        if held.all():
            ones = rows.indptr - rows.indptr[0], indices
        else:
            ones = np.append(0, np.cumsum(held))[rows.indptr - rows.indptr[0]], indices[held]
        return None if (held & (values != 1)).any() else ones
    table, mask = design.table(), searched.astype(np.float64)
    found = run(
        lambda span: kernels.find_ones(table, mask, *span, most_per_row * (span[1] - span[0])),
        row_spans(design.n_rows, design.n_features / 4),
        design.n_jobs,
    )
    parts = [part for part in found if part is not None]
    if len(parts) < len(found):
        return None
    firsts = accumulate((len(indices) for _, indices in parts), initial=0)
    indptr = [first + ends[1:] for first, (ends, _) in zip(firsts, parts, strict=False)]
    return np.concatenate([[0], *indptr]), np.concatenate([indices for _, indices in parts])


def _latest_neighbours(ones: _Ones, n_features: int) -> Array:
    """Return, for each column, the last earlier one that shares a row with it; or -1."""
    indptr, indices = ones
    before = np.append(np.int32(-1), indices)
    before[indptr] = -1
    latest = np.full(n_features, -1, dtype=np.int32)
    np.maximum.at(latest, indices, before[:-1])
    return latest


def _exclusive_runs(ones: _Ones, searched: Mask) -> list[slice] | None:
    """Return the longest runs of searched columns in which no row has two ones, if they are few."""
    latest, runs, start = _latest_neighbours(ones, len(searched)), list[slice](), 0
    while searched[start:].any():
        start += int(searched[start:].argmax())
        stop = start + int(np.append(~searched[start:] | (latest[start:] >= start), True).argmax())
        runs.append(slice(start, start := stop))
        if len(runs) > _MOST_FACTORS:
            return None
    return runs


def _with_codes(design: Design, ones: _Ones, runs: Sequence[slice], searched: Mask) -> Design:
    (indptr, indices), p, codes = ones, design.n_features, []
    indices, at, ends = np.append(indices, np.int32(p)), indptr[:-1].copy(), indptr[1:]
    lookup = np.arange(-1, p, dtype=np.int32)
    for own in runs:  # each row's next entry is in this run or in a later one
        values = indices.take(at)
        held = (values < own.stop) & (at < ends)
        at += held
        values = np.where(held, values - np.int32(own.start), np.int32(-1))
        codes.append(Codes(values, np.append(lookup[:1], lookup[1:][own]), own))
    edges = np.flatnonzero(np.diff(searched, prepend=True, append=True)).tolist()
    others = list(pairwise(edges))[::2]
    if design.sparse is not None:
        matrix = design.sparse.matrix()
        parts = [(a, matrix[:, a:b].toarray()) for a, b in others]
    else:
        parts = [
            (max(a, at), part if part.shape[1] == 1 else part[:, max(a - at, 0) : b - at])
            for at, part in design.parts
            for a, b in others
            if a < at + part.shape[1] and at < b
        ]
    resolution = design.resolution
    return replace(
        design, parts=tuple(parts), sparse=None, codes=tuple(codes), first_resolution=resolution
    )
