# Checking the columns outside a working set.

cdef enum:
    SCREENED_COLUMNS = 256  # at a time, so that each strength finds them in the L1 cache


def largest_excess(
    const double[:, :] correlations, const double[::1] l1, const double[:, ::1] penalty,
    const double[::1] scale,
):
    """Return the largest KKT violation at zero, (|c| - l1) * scale, by column and by strength.

    Where the bounds allow one sign only, |c| is c or -c. Columns of scale zero, and those with
    equal bounds, have minus infinity.
    """
    cdef Index first, count, i, j, k, left, n = l1.shape[0], size = correlations.shape[0]
    cdef double[::1] by_column = np.empty(size), by_strength = np.full(n, -INFINITY)
    cdef double[SCREENED_COLUMNS] block
    cdef vec c, lower, upper, factor, excess, most, zero = splat(0), never = splat(-INFINITY)
    with nogil:
        for first from 0 <= first < size by SCREENED_COLUMNS:
            count = min(<Index>SCREENED_COLUMNS, size - first)
            for k in range(n):
                for i in range(count):
                    block[i] = correlations[first + i, k]
                most = never
                for i from 0 <= i < count by LANES:
                    j, left = first + i, count - i
                    lower = load_some(&penalty[LOWER_BOUNDS, j], left)
                    upper = load_some(&penalty[UPPER_BOUNDS, j], left)
                    c, factor = load_some(block + i, left), load_some(&scale[j], left)
                    c = larger(where_less(zero, upper, c, -c), where_less(lower, zero, -c, c))
                    excess = (c - splat(l1[k]) * load_some(&penalty[L1_WEIGHTS, j], left)) * factor
                    excess = where_less(zero, factor, excess, never)
                    excess = where_less(lower, upper, excess, never)
                    most = larger(most, excess)
                    if k:
                        excess = larger(excess, load_some(&by_column[j], left))
                    store_some(&by_column[j], excess, left)
                for i in range(LANES):
                    by_strength[k] = max(by_strength[k], lane(most, i))
    return by_column.base, by_strength.base
