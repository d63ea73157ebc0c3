"""Cross-products in a model file: as one matrix, or in blocks."""

from typing import Any

import numpy as np

from fastreg._files.values import read_array, read_field, require, write_value
from fastreg._moments.block_recoding import spans_of
from fastreg._moments.blocks import BlockProducts, LevelSums, Span, pair_keys
from fastreg._moments.pairs import Pairs
from fastreg._moments.problem import Products
from fastreg._moments.products import CrossProducts
from fastreg._terms.terms import Terms


def write_products(products: Products) -> dict[str, Any]:
    """Return cross-products as JSON."""
    numeric = products.numeric if isinstance(products, BlockProducts) else products
    entry = {
        "means": write_value(numeric.mean),
        "products": write_value(numeric.scatter),
        "n_rows": numeric.n_rows,
        "resolution": write_value(np.asarray(numeric.resolution)),
        "log_weights": numeric.log_weights,
    }
    if isinstance(products, BlockProducts):
        entry["factors"] = [
            {"first_feature": one.span.features.start, "sums": write_value(one.sums)}
            for one in products.factors
        ]
        entry["pairs"] = [
            {"factors": list(key)}
            | dict(zip(_PAIR_KEYS, map(write_value, pairs.arrays), strict=True))
            for key, pairs in products.pairs.items()
        ]
    return entry


_PAIR_KEYS = "row_starts", "columns", "weights"


def read_products(entry: dict[str, Any], terms: Terms, k: int) -> Products:
    """Return the cross-products of some terms and `k` targets."""
    p, own = terms.n_features, spans_of(terms.encoding)
    if "factors" not in entry:
        require(not any(span.is_absorbed for span in own), "cross_products")
        return read_matrix(entry, p, k)
    spans, is_level, end = [], np.zeros(p, dtype=bool), 0
    for one in entry["factors"]:
        first, size = read_field(one, "first_feature", int), one["sums"]["shape"][1] - 1
        require(end <= first <= first + size <= p, "a factor's features")
        spans.append(Span(slice(first, end := first + size)))
        is_level[first:end] = True
    require(spans and not terms.basis, "factors")
    require(
        not own or [span.features for span in own] == [span.features for span in spans], "factors"
    )
    numeric = read_matrix(entry, q := p - int(is_level.sum()), k).widened()
    factors = tuple(
        LevelSums(span, read_array(one, "sums", (2, span.size + 1, 1 + q + k)))
        for one, span in zip(entry["factors"], own or spans, strict=True)
    )
    require(all((factor.weights[0] >= 0).all() for factor in factors), "a factor's sums")
    sizes = [factor.n_slots for factor in factors]
    require([tuple(one["factors"]) for one in entry["pairs"]] == pair_keys(sizes), "pairs")
    pairs = {
        (f, g): _read_pairs(one, sizes[f], sizes[g])
        for (f, g), one in zip(pair_keys(sizes), entry["pairs"], strict=True)
    }
    return BlockProducts(numeric, np.flatnonzero(~is_level), factors, pairs)


def _read_pairs(entry: dict[str, Any], n_rows: int, n_columns: int) -> Pairs:
    indptr = read_array(entry, "row_starts", (n_rows + 1,), np.int64)
    indices = read_array(entry, "columns", None, np.int32)
    weights = read_array(
        entry, "weights", (2 if entry["weights"]["shape"][0] == 2 else 1, len(indices))
    )
    require(indptr[0] == 0 and indptr[-1] == len(indices) and (np.diff(indptr) >= 0).all(), "pairs")
    require(((indices >= 0) & (indices < n_columns)).all(), "pairs")
    return Pairs(indptr, indices, weights, n_columns)


def read_matrix(entry: dict[str, Any], p: int, k: int) -> CrossProducts:
    """Return the cross-products of `p` features and `k` targets, as one matrix."""
    n_planes = 2 if entry["products"]["shape"][0] == 2 else 1
    resolution = read_array(entry, "resolution", (p,) if entry["resolution"]["shape"] else ())
    products = CrossProducts(
        read_array(entry, "means", (2, p + k + 1)),
        read_array(entry, "products", (n_planes, p + k, p + (k > 0))),
        p,
        read_field(entry, "n_rows", int),
        resolution if resolution.ndim else float(resolution),
        read_field(entry, "log_weights", float),
    )
    require(products.n_rows > 0 and products.weight > 0, "cross_products")
    return products
