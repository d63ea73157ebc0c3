# Predicting with trees.

cdef enum:
    WALK_ROWS = 128  # rows that descend together
    WALK_LEVELS = 4  # levels between checks for leaves; a check costs more than a wasted step
    WALK_BLOCK_VALUES = 262144  # enough to amortise fetching each tree, few enough to stay cached


def walk_trees(
    Table table, cnp.ndarray nodes, const Index[::1] roots, cnp.ndarray out, Index start, Index stop
):
    """Fill rows of `out` with the trees' mean prediction; return False for an infinite feature."""
    cdef Index n = table.n_features, depth = min(max(WALK_BLOCK_VALUES // n, 8), stop - start)
    cdef list memory = []
    cdef double* block = scratch(memory, depth * n)
    cdef double* result = values_of(out)
    cdef const Node* forest = <const Node*>cnp.PyArray_DATA(nodes)
    cdef Index i, t, first, count, work = 0
    cdef bint infinite = False, has_missing
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            table.load_features(first, count, NULL, planes(block, NULL), n)
            has_missing = not all_finite(block, count * n)
            for i in range(count * n if has_missing else 0):
                infinite |= fabs(block[i]) == INFINITY
            clear(result + first, count)
            for t in range(roots.shape[0]):
                if has_missing:
                    walk(forest + roots[t], block, n, count, True, result + first)
                else:
                    walk(forest + roots[t], block, n, count, False, result + first)
                count_work(&work, 200 * count)
            for i in range(first, first + count):
                result[i] /= roots.shape[0]
    return not infinite


cdef inline void walk(
    const Node* tree, const double* rows, Index pitch, Index count, bint has_missing, double* totals
) noexcept nogil:
    """Add each row's leaf to its total.

    Rows go down a level at a time, so that their cache misses overlap, and those that have
    reached a leaf drop out every WALK_LEVELS levels. No branch depends on the data.
    """
    cdef int32_t[WALK_ROWS] active, at, leaves, internal
    cdef Index first, k, n, kept, level, child
    cdef const Node* node
    cdef double x
    for first from 0 <= first < count by WALK_ROWS:
        n = min(<Index>WALK_ROWS, count - first)
        for k in range(n):
            active[k], at[k] = k, 0
        while n:
            for level in range(WALK_LEVELS):
                for k in range(n):
                    node = tree + at[k]
                    x = rows[(first + active[k]) * pitch + max(node.feature, 0)]
                    child = max(node.left, -node.left) + (x > node.value)
                    if has_missing:
                        child += (x != x) & (node.left > 0)
                    at[k] += (child - at[k]) & -<Index>(node.feature >= 0)
            for k in range(n):
                leaves[active[k]], internal[k] = at[k], tree[at[k]].feature >= 0
            kept = 0
            for k in range(n):
                active[kept], at[kept] = active[k], at[k]
                kept += internal[k]
            n = kept
        for k in range(min(<Index>WALK_ROWS, count - first)):
            totals[first + k] += tree[leaves[k]].value


def average_trees(
    Table table, cnp.ndarray nodes, const Index[::1] roots, const Index[::1] columns,
    const double[::1] shares, const double[:, ::1] unknown,
):
    """Return each row's prediction, averaged over the levels of its unknown text columns.

    Feature j is a level of text column `columns[j]`, or -1, and had `shares[j]` of the training
    weight. `unknown` is 1 for a row's unknown columns, whose features must all be zero.
    """
    cdef Index i, t, work = 0, n = table.n_features, n_columns = unknown.shape[1]
    cdef double[::1] out = np.zeros(table.n_rows)
    cdef list memory = []
    cdef double* x = scratch(memory, n)
    cdef double* stack = scratch(memory, (n_columns + 1) * n_columns)
    cdef const Node* forest = <const Node*>cnp.PyArray_DATA(nodes)
    with nogil:
        for i in range(table.n_rows):
            table.load_features(i, 1, NULL, planes(x, NULL), n)
            for t in range(roots.shape[0]):
                copy(&unknown[i, 0], stack, n_columns)
                out[i] += mean_leaf(
                    forest + roots[t], 0, x, &columns[0], &shares[0], stack, n_columns
                ) / roots.shape[0]
                count_work(&work, 2000)
    return out.base


cdef double mean_leaf(
    const Node* tree, Index at, const double* x, const Index* columns, const double* shares,
    double* possible, Index n_columns,
) noexcept nogil:
    """Return the mean leaf under a node. `possible` is the share of each column not ruled out."""
    cdef double value, probability, total = 0, reach = 1
    cdef Index left, column
    while tree[at].feature >= 0:
        left, column = max(tree[at].left, -tree[at].left), columns[tree[at].feature]
        if column >= 0 and possible[column] > 0:
            probability = min(shares[tree[at].feature] / possible[column], 1.0)
            copy(possible, possible + n_columns, n_columns)
            possible[n_columns + column] = 0
            total += reach * probability * mean_leaf(
                tree, left + 1, x, columns, shares, possible + n_columns, n_columns
            )
            possible[column] -= shares[tree[at].feature]
            at, reach = left, reach * (1 - probability)
        else:
            value = x[tree[at].feature]
            at = left + (value > tree[at].value or (value != value and tree[at].left > 0))
    return total + reach * tree[at].value
