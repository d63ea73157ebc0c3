"""The rows that `Moments` hold, in a file: the columns' statistics and the cross-products."""

import math
from typing import Any

import numpy as np

from fastreg._data.levels import level_array
from fastreg._files.encodings import read_column_encoding, write_column
from fastreg._files.products import read_products, write_products
from fastreg._files.schema import read_targets, write_targets
from fastreg._files.values import read_field, require, write_value
from fastreg._moments.stream import State, Stream
from fastreg._terms.column_encoding import ColumnEncoding
from fastreg._terms.encoder import Encoder
from fastreg._terms.statistics import ColumnStatistics
from fastreg._terms.terms import Terms


def write_stream(stream: Stream) -> dict[str, Any]:
    """Return a stream without a formula or a polynomial as JSON."""
    entry: dict[str, Any] = {"dropped_rows": stream.n_dropped, "cross_products": None}
    if stream.state is None:
        return entry
    products, terms, statistics, targets = stream.state
    return entry | {
        "n_columns": terms.n_columns,
        "named": bool(terms.encoding and terms.encoding.named),
        "columns": statistics and [_write_statistics(*pair) for pair in statistics.items()],
        "targets": write_targets(targets),
        "cross_products": write_products(products),
    }


def read_stream(entry: dict[str, Any], empty: Stream) -> Stream:
    """Return the stream, with every field checked."""
    state = None
    if entry["cross_products"] is not None:
        terms = Terms(read_field(entry, "n_columns", int))
        statistics = None
        targets = read_targets(entry)
        if entry["columns"] is not None:
            statistics = dict(map(_read_statistics, entry["columns"]))
            require(len(statistics) == len(entry["columns"]) == terms.n_columns, "columns")
            terms = empty.terms_of(statistics, read_field(entry, "named", bool))
        products = read_products(entry["cross_products"], terms, math.prod(targets.shape))
        state = State(products, terms, statistics, targets)
    return Stream(empty.recipe, state, read_field(entry, "dropped_rows", int))


def _write_statistics(name: str, stats: ColumnStatistics) -> dict[str, Any]:
    return write_column(ColumnEncoding.learn(name, stats, Encoder(missing="impute"))) | {
        "held_rows": int(stats.n_held),
        "held_weight": float(stats.weight),
        "is_categorical": bool(stats.declared),
        "declared_order": None if stats.order is None else write_value(stats.order.tolist()),
        "time_zone": stats.zone,
    }


def _read_statistics(entry: dict[str, Any]) -> tuple[str, ColumnStatistics]:
    code, order = read_column_encoding(entry), read_field(entry, "declared_order", list, None)
    weight = read_field(entry, "held_weight", float)
    require(
        0 <= weight < np.inf and code.fill is not None and math.isfinite(code.fill),
        "a column's mean",
    )
    require({*map(type, order or ())} <= {str, int, float, bool}, "declared_order")
    return code.name, ColumnStatistics(
        code.kind,
        read_field(entry, "held_rows", int),
        code.n_missing,
        read_field(entry, "is_categorical", bool),
        weight,
        code.fill or 0.0,
        code.zoned,
        code.levels,
        code.counts,
        code.weights,
        None if order is None else level_array(order),
        read_field(entry, "time_zone", str, None),
    )
