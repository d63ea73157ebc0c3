"""Dask arrays and frames: one task per block, and a tree of merges."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from fastreg._data.containers import check_aligned, is_dask, is_frame
from fastreg._data.frames import check_present, split_columns
from fastreg._data.groups import read_groups
from fastreg._data.targets import read_target
from fastreg._predictors.predictor import Predictor
from fastreg._terms.terms import Terms

_FAN_IN = 8  # parts to a merge: more make fewer tasks, but are all in memory at once


class _UnequalBlocks(ValueError):
    """Blocks of unknown sizes turned out not to pair up."""


def _summarise(X: Any, y: Any, *others: Any, empty: Any) -> Any:
    try:
        return empty.updated(X, y, *others)
    except ValueError as error:
        raise ValueError(f"In one Dask block, counting rows from its start: {error}") from None


def _summarise_block(*blocks: Any, empty: Any) -> Any:
    if len({block.shape[0] for block in blocks if np.ndim(block)}) > 1:
        raise _UnequalBlocks("X, y and any weights have different numbers of rows.")
    return _summarise(*blocks, empty=empty)


def _summarise_partition(*partitions: Any, empty: Any) -> Any:
    import pandas

    if not all(part.index.equals(partitions[0].index) for part in partitions if np.ndim(part)):
        raise ValueError(
            "X, y and any weights have different index labels in a partition, or the same in a "
            "different order, so their rows do not pair up. Take them from one Dask frame."
        )
    return pandas.Series([_summarise(*partitions, empty=empty)], dtype=object)


def _lazy(values: Any) -> Any:
    """Return the Dask array inside an xarray object, and anything else as it is."""
    return values.data if is_dask(values) and hasattr(type(values), "coords") else values


def _blocks(values: Any) -> list[Any]:
    """Return a collection's blocks. Dask may fuse partitions here, so only this counts them."""
    return list(np.ravel(values.to_delayed(optimize_graph=False)))


def _cut(values: Any, name: str, chunks: tuple[int, ...]) -> list[Any]:
    """Return y or the weights in blocks of the given lengths."""
    import dask.array

    if not np.ndim(values):
        return [values] * len(chunks)
    if hasattr(values, "divisions"):  # so that its types are read as in memory
        values = values.map_partitions(read_target, name, meta=read_target(values._meta, name))
    array = dask.array.asarray(values if is_dask(values) else read_target(values, name))
    array = array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
    if len(array) != sum(chunks):
        raise ValueError(f"X has {sum(chunks)} rows but {name} has {len(array)}.")
    return _blocks(array.rechunk((chunks, *array.shape[1:])))


def _as_codes(X: Any, labels: Any) -> Any:
    """Return labels as numbers, which can be cut as X is."""
    check_aligned(X, "X", labels, "groups")
    if is_dask(labels) and not hasattr(labels, "divisions") and labels.dtype.kind in "iu":
        return labels
    labels = labels.compute() if is_dask(labels) else labels
    return read_groups(labels, len(labels), check_spelling=True)[1]


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError("X must be 2-D, with one row per sample. Reshape your data.")
    return X if is_frame(X) else _lazy(X).rechunk({1: -1})


def summarise(
    empty: Any, X: Any, y: Any, sample_weight: Any, labels: Sequence[Any] = (), exposure: Any = None
) -> Any:
    """Return the sum of `empty` updated with each block.

    Each block is read once, unless blocks of unknown sizes have to be measured to pair them up.
    """
    import dask

    X = _whole_rows(X)
    others: dict[str, Any] = {"y": _lazy(y)}
    if sample_weight is not None or labels or exposure is not None:
        others["sample_weight"] = _lazy(sample_weight)
    if exposure is not None:
        others["exposure"] = _lazy(exposure)
    is_framed = all(hasattr(x, "divisions") for x in (X, *others.values(), *labels) if np.ndim(x))
    for k, one in enumerate(labels):
        others["groups" + " " * k] = one if is_framed or isinstance(one, str) else _as_codes(X, one)
    by_row = {name: values for name, values in others.items() if np.ndim(values)}
    if is_framed:
        for name, values in by_row.items():
            if values.npartitions != X.npartitions:
                raise ValueError(f"{name} must have the same partitions as X.")
        # One expression, so that Dask reads the source once and only the columns in use.
        series = X.map_partitions(
            _summarise_partition, *others.values(), empty=empty, meta=(None, object)
        )
        return _add_up([part.iloc[0] for part in series.to_delayed()])
    for name, values in by_row.items():
        check_aligned(X, "X", values, name)
    blocks = _blocks(X)
    if is_frame(X) or np.isnan(X.shape[0]):
        lazy = {name: _blocks(values) for name, values in by_row.items() if is_dask(values)}
        if len(lazy) == len(by_row) and all(len(some) == len(blocks) for some in lazy.values()):
            with suppress(_UnequalBlocks):
                paired = (lazy.get(name) or [value] * len(blocks) for name, value in others.items())
                return _summarise_blocks(empty, blocks, *paired)
        chunks = dask.compute(*(block.shape[0] for block in blocks))
    else:
        chunks = X.chunks[0]
    return _summarise_blocks(empty, blocks, *(_cut(v, name, chunks) for name, v in others.items()))


def _summarise_blocks(empty: Any, *blocks: list[Any]) -> Any:
    from dask.delayed import delayed

    summarise_block = delayed(_summarise_block)
    return _add_up([summarise_block(*block, empty=empty) for block in zip(*blocks, strict=True)])


def _add_up(parts: list[Any]) -> Any:
    from dask.delayed import delayed

    while len(parts) > 1:
        parts = [
            delayed(reduce)(operator.add, parts[k : k + _FAN_IN])
            for k in range(0, len(parts), _FAN_IN)
        ]
    return parts[0].compute()


def without_column(X: Any, name: str) -> Any:
    """Return a frame, on Dask or in memory, without one of its columns."""
    if not (is_dask(X) and is_frame(X)):
        return split_columns(X, [name])[0]
    check_present([name], X.columns)
    return X.drop(columns=[name])


def only_columns(X: Any, terms: Terms, others: Iterable[Any] = ()) -> Any:
    """Return the columns that some terms or `others` name, so that Dask reads no more."""
    if not (terms.encoding and terms.encoding.named and is_frame(X)):
        return X
    left = terms.response.columns() if terms.response else ()
    named = [one for one in others if isinstance(one, str)]
    return X[list(dict.fromkeys([*terms.encoding.kinds, *left, *named]))]


def predict(predictor: Predictor, X: Any, n_jobs: int | None, original_scale: bool) -> Any:
    """Return a lazy array of predictions."""
    X, shape = _whole_rows(X), predictor.targets.shape
    function = partial(predictor.predict, n_jobs=n_jobs, original_scale=original_scale)
    meta = np.empty((0, *shape))
    if is_frame(X):
        return X.map_partitions(function, meta=meta)
    if shape:
        return X.map_blocks(function, chunks=(X.chunks[0], shape), meta=meta)
    return X.map_blocks(function, drop_axis=1, meta=meta)
