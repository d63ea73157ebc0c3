# Predicting with trees.

cdef enum:
    WALKERS = 8  # rows that descend together, so that their cache misses overlap
    WALK_BLOCK_VALUES = 65536  # rows enough to repay fetching each tree, few enough to stay cached


def walk_trees(
    Table table, cnp.ndarray nodes, const Index[::1] roots, cnp.ndarray out, Index start, Index stop
):
    """Fill rows of `out` with the trees' mean prediction; return False for an infinite feature."""
    cdef Index n = table.n_features, depth = min(max(WALK_BLOCK_VALUES // n, WALKERS), stop - start)
    cdef list memory = []
    cdef double* block = scratch(memory, depth * n)
    cdef double* result = values_of(out)
    cdef const Node* forest = <const Node*>cnp.PyArray_DATA(nodes)
    cdef Index i, t, first, count, work = 0
    cdef bint infinite = False
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            table.load_features(first, count, NULL, planes(block, NULL), n)
            for i in range(count * n):
                infinite |= fabs(block[i]) == INFINITY
            clear(result + first, count)
            for t in range(roots.shape[0]):
                for i from 0 <= i < count - WALKERS + 1 by WALKERS:
                    walk(forest + roots[t], block + i * n, n, WALKERS, result + first + i)
                for i in range(count - count % WALKERS, count):
                    walk(forest + roots[t], block + i * n, n, 1, result + first + i)
                spend(&work, 200 * count)
            for i in range(first, first + count):
                result[i] /= roots.shape[0]
    return not infinite


cdef inline void walk(
    const Node* tree, const double* rows, Index pitch, int count, double* totals
) noexcept nogil:
    """Add each row's leaf to its total, without a branch that depends on the data."""
    cdef Index[WALKERS] at
    cdef Index k, inside, child, moving = tree.feature >= 0
    cdef Node node
    cdef double x
    for k in range(count):
        at[k] = 0
    while moving:
        moving = 0
        for k in range(count):
            node = tree[at[k]]
            inside = -<Index>(node.feature >= 0)  # all ones until the row reaches a leaf
            x = rows[k * pitch + (node.feature & inside)]
            child = max(node.left, -node.left) + ((x > node.value) | ((x != x) & (node.left > 0)))
            at[k] = (at[k] & ~inside) | (child & inside)
            moving |= inside
    for k in range(count):
        totals[k] += tree[at[k]].value
