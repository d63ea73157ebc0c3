"""Every kernel in plain NumPy: the tests' oracle, and the fallback where nothing was compiled.

It is written to be read, and never tuned. `_kernels/kernels.pyi` is the interface of both.
"""

# ruff: noqa: F401
from fastreg._reference.cholesky import Factor
from fastreg._reference.coordinate_descent import CoordinateDescent, SupportFactor, largest_excess
from fastreg._reference.descent import Epoch, descend
from fastreg._reference.errors import error_sums, is_pair, subtract
from fastreg._reference.groups import regress_groups, sort_by_group
from fastreg._reference.levels import (
    add_sparse_product,
    aligned_zeros,
    connect,
    count_codes,
    encode_text,
    find_ones,
    look_up,
    normal_product,
    sampled_products,
    subtract_products,
    sum_by_level,
    sum_pairs,
    sum_row_squares,
)
from fastreg._reference.losses import sum_loss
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
    Projection,
    column_moments,
    correlate,
    correlate_residuals,
    inner,
    leave_one_out,
    predict,
    sparse_column_moments,
)
from fastreg._reference.quadratics import DenseColumns, Evaluated, Gram, SparseColumns, SparseGram
from fastreg._reference.rolling import fit_windows, refit_windows, sum_window
from fastreg._reference.table import Table
from fastreg._reference.trees import TreeBuilder, average_trees, walk_trees
