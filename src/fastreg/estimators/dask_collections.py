"""Dask arrays and frames: one task per block, and a tree of merges."""

import copy
import operator
from functools import reduce
from typing import Any

import numpy as np

from fastreg._data.frames import is_dask, is_frame

_FAN_IN = 8  # parts to a merge: more make fewer tasks, but are all in memory at once


def _summarise(X: Any, y: Any, weights: Any = None, *, empty: Any) -> Any:
    return copy.copy(empty).update(X, y, weights)


def _summarise_partition(*partitions: Any, empty: Any) -> Any:
    import pandas

    if not all(part.index.equals(partitions[0].index) for part in partitions):
        raise ValueError(
            "X, y and any weights have different index labels in a partition, or the same in a "
            "different order, so their rows do not pair up. Take them from one Dask frame."
        )
    return pandas.Series([_summarise(*partitions, empty=empty)], dtype=object)


def _blocks(X: Any, values: Any, name: str) -> list[Any]:
    """Return y or the weights in blocks that line up with those of X."""
    import dask.array

    if not is_frame(X) and not np.isnan(X.chunks[0]).any():
        values = values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values
        values = dask.array.asarray(values)
        if values.shape[0] != X.shape[0] and not np.isnan(values.shape[0]):
            raise ValueError(f"X has {X.shape[0]} rows but {name} has {values.shape[0]}.")
        values = values.rechunk((X.chunks[0], *values.shape[1:]))
    if not is_dask(values) or values.npartitions != X.npartitions:
        raise ValueError(f"{name} must be a Dask collection with the same partitions as X.")
    return list(np.ravel(values.to_delayed(optimize_graph=False)))


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError("X must be 2-D, with one row per sample. Reshape your data.")
    return X if is_frame(X) else X.rechunk({1: -1})


def summarise(empty: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """Return the sum of a copy of `empty` updated with each block, reading each block once."""
    from dask.delayed import delayed

    X = _whole_rows(X)
    others = {"y": y} if sample_weight is None else {"y": y, "sample_weight": sample_weight}
    if all(hasattr(values, "divisions") for values in (X, *others.values())):
        for name, values in others.items():
            if values.npartitions != X.npartitions:
                raise ValueError(f"{name} must have the same partitions as X.")
        # One expression, so that Dask reads the source once and only the columns in use.
        series = X.map_partitions(
            _summarise_partition, *others.values(), empty=empty, meta=(None, object)
        )
        parts = [part.iloc[0] for part in series.to_delayed()]
    else:
        blocks = [list(np.ravel(X.to_delayed(optimize_graph=False)))]
        blocks += [_blocks(X, values, name) for name, values in others.items()]
        parts = [delayed(_summarise)(*block, empty=empty) for block in zip(*blocks, strict=True)]
    while len(parts) > 1:
        parts = [
            delayed(reduce)(operator.add, parts[k : k + _FAN_IN])
            for k in range(0, len(parts), _FAN_IN)
        ]
    return parts[0].compute()


def predict(model: Any, X: Any, shape: tuple[int, ...]) -> Any:
    """Return a lazy array of predictions, by the model as it is now."""
    X, frozen = _whole_rows(X), copy.copy(model)
    meta = np.empty((0, *shape))
    if is_frame(X):
        return X.map_partitions(frozen.predict, meta=meta)
    if shape:
        return X.map_blocks(frozen.predict, chunks=(X.chunks[0], shape), meta=meta)
    return X.map_blocks(frozen.predict, drop_axis=1, meta=meta)
