"""Every kernel in plain NumPy: the tests' oracle, and the fallback where nothing was compiled.

It is written to be read, and never tuned. `_kernels/kernels.pyi` is the interface of both.
"""

from fastreg._reference.cholesky import Factor, SupportFactor
from fastreg._reference.coordinate_descent import CoordinateDescent, largest_excess
from fastreg._reference.descent import Epoch, descend
from fastreg._reference.errors import error_sums, is_pair, subtract
from fastreg._reference.groups import regress_groups, sort_by_group
from fastreg._reference.moments import (
    Accumulator,
    add_rows,
    count_weights,
    in_range,
    merge,
    uncentre,
    weight_range,
)
from fastreg._reference.products import (
    column_moments,
    correlate_residuals,
    inner,
    leave_one_out,
    predict,
    sparse_column_moments,
)
from fastreg._reference.quadratics import DenseColumns, Evaluated, Gram, SparseColumns
from fastreg._reference.table import Table
from fastreg._reference.trees import TreeBuilder, average_trees, walk_trees

__all__ = [
    "Accumulator",
    "CoordinateDescent",
    "DenseColumns",
    "Epoch",
    "Evaluated",
    "Factor",
    "Gram",
    "SparseColumns",
    "SupportFactor",
    "Table",
    "TreeBuilder",
    "add_rows",
    "average_trees",
    "column_moments",
    "correlate_residuals",
    "count_weights",
    "descend",
    "error_sums",
    "in_range",
    "inner",
    "is_pair",
    "largest_excess",
    "leave_one_out",
    "merge",
    "predict",
    "regress_groups",
    "sort_by_group",
    "sparse_column_moments",
    "subtract",
    "uncentre",
    "walk_trees",
    "weight_range",
]
