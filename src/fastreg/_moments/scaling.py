"""Multiplying the weight of every row that cross-products hold, which is how a stream forgets."""

import math
from dataclasses import replace

import numpy as np

from fastreg._base.double_double import DoubleDouble
from fastreg._base.types import Floats
from fastreg._data.values import TEXT
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.products import CrossProducts
from fastreg._moments.stream import Stream

_LEAST_WEIGHT, _MOST_WEIGHT = 1e-100, 1e100
_FORGOTTEN = 1e-200


def _times(planes: Floats, factor: float) -> Floats:
    return (DoubleDouble(*planes) * DoubleDouble(np.float64(factor))).planes()


def _by_level(planes: Floats, weights: Floats, factor: float) -> Floats:
    """Scale sums by level, and forget those whose weight would soon underflow."""
    return _times(planes, factor) * (weights * factor > _FORGOTTEN)


def scaled_products(products: CrossProducts, factor: float) -> CrossProducts:
    """Return the products of the same rows, each with its weight times a factor."""
    mean = products.mean.copy()
    mean[:, -1:] = _times(mean[:, -1:], factor)
    logs = products.log_weights + products.n_rows * math.log(factor)
    return products._replace(mean=mean, scatter=_times(products.scatter, factor), log_weights=logs)


def scaled_stream(stream: Stream, factor: float) -> Stream:
    """Return the same of a stream. Its counts of rows stay as they are."""
    if stream.state is None or not factor:
        return Stream(stream.recipe)
    products, _, statistics, _ = state = stream.state
    if not _LEAST_WEIGHT <= (weight := products.weight * factor) <= _MOST_WEIGHT:
        raise ValueError(
            f"The total weight would be {weight:g}, outside {_LEAST_WEIGHT:g} to {_MOST_WEIGHT:g}."
        )
    if isinstance(products, BlockProducts):
        products = replace(
            products,
            numeric=scaled_products(products.numeric, factor),
            factors=tuple(
                one._replace(sums=_by_level(one.sums, one.sums[0, :, :1], factor))
                for one in products.factors
            ),
            pairs={
                key: one._replace(values=_by_level(one.values, one.values[0], factor))
                for key, one in products.pairs.items()
            },
        )
    else:
        products = scaled_products(products, factor)
    if statistics is not None:
        statistics = {
            name: own._replace(
                weight=own.weight * factor,
                weights=own.level_weights() * factor if own.kind == TEXT else None,
            )
            for name, own in statistics.items()
        }
    return Stream(
        stream.recipe, state._replace(products=products, statistics=statistics), stream.n_dropped
    )
