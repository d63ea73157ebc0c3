# Predicting with trees.

cdef enum:
    WALKERS = 128  # rows that descend together
    WALK_LEVELS = 4  # between looks at which have arrived; a look costs more than an idle step
    WALK_BLOCK_VALUES = 262144  # rows enough to repay fetching each tree, few enough to stay cached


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
    cdef bint infinite = False, gaps
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            table.load_features(first, count, NULL, planes(block, NULL), n)
            gaps = not all_finite(block, count * n)
            for i in range(count * n if gaps else 0):
                infinite |= fabs(block[i]) == INFINITY
            clear(result + first, count)
            for t in range(roots.shape[0]):
                if gaps:
                    walk(forest + roots[t], block, n, count, True, result + first)
                else:
                    walk(forest + roots[t], block, n, count, False, result + first)
                spend(&work, 200 * count)
            for i in range(first, first + count):
                result[i] /= roots.shape[0]
    return not infinite


cdef inline void walk(
    const Node* tree, const double* rows, Index pitch, Index count, bint gaps, double* totals
) noexcept nogil:
    """Add each row's leaf to its total.

    Rows go down a level at a time, so that their cache misses overlap, and those that have
    reached a leaf drop out now and then. No branch depends on the data.
    """
    cdef int32_t[WALKERS] moving, at, leaves, onward
    cdef Index first, k, n, kept, level, child
    cdef const Node* node
    cdef double x
    for first from 0 <= first < count by WALKERS:
        n = min(<Index>WALKERS, count - first)
        for k in range(n):
            moving[k], at[k] = k, 0
        while n:
            for level in range(WALK_LEVELS):
                for k in range(n):
                    node = tree + at[k]
                    x = rows[(first + moving[k]) * pitch + max(node.feature, 0)]
                    child = max(node.left, -node.left) + (x > node.value)
                    if gaps:
                        child += (x != x) & (node.left > 0)
                    at[k] += (child - at[k]) & -<Index>(node.feature >= 0)
            for k in range(n):
                leaves[moving[k]], onward[k] = at[k], tree[at[k]].feature >= 0
            kept = 0
            for k in range(n):
                moving[kept], at[kept] = moving[k], at[k]
                kept += onward[k]
            n = kept
        for k in range(min(<Index>WALKERS, count - first)):
            totals[first + k] += tree[leaves[k]].value
