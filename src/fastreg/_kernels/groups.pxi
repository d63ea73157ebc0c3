# Many small regressions: one for each group of rows.

def sort_by_group(const Index[::1] codes, Index n_groups):
    """Return the rows in order of group, stably, and where each group starts."""
    cdef Index[::1] order = np.empty(codes.shape[0], dtype=np.intp)
    cdef Index[::1] starts = np.zeros(n_groups + 2, dtype=np.intp)
    cdef Index i
    with nogil:
        for i in range(codes.shape[0]):
            starts[codes[i] + 2] += 1
        for i in range(n_groups):
            starts[i + 2] += starts[i + 1]
        for i in range(codes.shape[0]):
            order[starts[codes[i] + 1]] = i
            starts[codes[i] + 1] += 1
    return order.base, starts.base[:n_groups + 1]


def regress_groups(
    Table table, const Index[::1] starts, double ridge, resolution, bint centre,
    const double[:, ::1] pooled, Index pooled_rank, double[:, :, ::1] out,
):
    """Fill `out` with each group's coefficients and intercept, from double-double moments.

    Group g is rows `starts[g]` to `starts[g + 1]`. A column that is constant in it takes its
    `pooled` coefficient. A group with dependent columns gets NaN, unless there is a ridge and
    the group's rank reaches `pooled_rank`, that of all the rows together.
    """
    cdef Index g, j, t, n = table.n_features, size = n + table.n_targets, work = 0
    cdef Accumulator sums = Accumulator(table, 0, min(table.n_rows, 128), True)
    cdef Factor factor = Factor(sums.result[0], sums.result[1], n, ridge, resolution)
    cdef Factor unpenalised = factor
    if ridge:
        unpenalised = Factor(sums.result[0], sums.result[1], n, 0.0, resolution)
    cdef Planes fit = scratch_planes(sums.memory, n + 2, True)
    with nogil:
        for g in range(starts.shape[0] - 1):
            sums.restart(starts[g], starts[g + 1])
            sums.add_rows(sums.first_workspace, 0, 1)
            sums.centre()
            if not centre:
                move_to_origin(sums.mean, sums.scatter, size, n + 1)
            factor.decompose()
            if ridge:
                unpenalised.decompose()
            for t in range(table.n_targets):
                clear_planes(fit, n + 2)
                factor.regress_column(n + t, fit)
                for j in range(n):
                    if factor.scale[j] == 0:
                        fit.high[j] = pooled[t, j]
                        fit.high[n] -= pooled[t, j] * sums.mean.high[j]
                if unpenalised.rank + unpenalised.n_constant < n and (
                    not ridge or unpenalised.rank < pooled_rank
                ):
                    fit.high[n] = NAN
                copy(fit.high, &out[g, t, 0], n + 1)
            count_work(&work, (starts[g + 1] - starts[g] + size) * (size + 8) * (n + 8))
