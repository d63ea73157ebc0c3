# Checking the columns outside a working set.

def largest_excess(
    const double[:, ::1] correlations, const double[::1] l1, const double[:, ::1] penalty,
    const double[::1] scale,
):
    """Return the largest KKT violation at zero, (|c| - l1) * scale, by column and by strength.

    Where the bounds allow one sign only, |c| is c or -c. Columns of scale zero, and those with
    equal bounds, have minus infinity.
    """
    cdef Index j, k, n = l1.shape[0], size = correlations.shape[0]
    cdef double[::1] by_column = np.empty(size), by_strength = np.full(n, -INFINITY)
    cdef double c, feasible, excess, most
    with nogil:
        for j in range(size):
            most = -INFINITY
            if scale[j] != 0 and penalty[LOWER_BOUNDS, j] < penalty[UPPER_BOUNDS, j]:
                for k in range(n):
                    c = correlations[j, k]
                    feasible = fabs(c)
                    if penalty[LOWER_BOUNDS, j] >= 0 or penalty[UPPER_BOUNDS, j] <= 0:
                        feasible = c if penalty[UPPER_BOUNDS, j] > 0 else -c
                    excess = (feasible - l1[k] * penalty[L1_WEIGHTS, j]) * scale[j]
                    most, by_strength[k] = max(most, excess), max(by_strength[k], excess)
            by_column[j] = most
    return by_column.base, by_strength.base
