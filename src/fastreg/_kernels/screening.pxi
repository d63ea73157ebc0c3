# Checking the columns outside a working set.

def largest_excess(
    const double[:, ::1] correlations, const double[::1] l1, const double[:, ::1] penalty,
    const double[::1] scale,
):
    """Return the most that a scaled pull from zero exceeds its penalty, by column and by strength.

    Columns of scale zero, and those that cannot move, have minus infinity.
    """
    cdef Index j, k, n = l1.shape[0], size = correlations.shape[0]
    cdef double[::1] by_column = np.empty(size), by_strength = np.full(n, -INFINITY)
    cdef double c, pull, excess, most
    with nogil:
        for j in range(size):
            most = -INFINITY
            if scale[j] != 0 and penalty[2, j] < penalty[3, j]:
                for k in range(n):
                    c = correlations[j, k]
                    pull = fabs(c)
                    if penalty[2, j] >= 0 or penalty[3, j] <= 0:
                        pull = c if penalty[3, j] > 0 else -c
                    excess = (pull - l1[k] * penalty[0, j]) * scale[j]
                    most, by_strength[k] = max(most, excess), max(by_strength[k], excess)
            by_column[j] = most
    return by_column.base, by_strength.base
