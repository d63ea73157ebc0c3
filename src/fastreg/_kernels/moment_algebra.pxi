# Arithmetic on moments, in double-double.
#
# A scatter matrix has a row for each feature and target, and a column for each feature. Its last
# column has each target's own squares, and in a feature's row its product with the first target.
# So with one target or none it is square and symmetric, and it never holds Y'Y.

cdef void add_outer(
    DoubleDouble factor, Planes x, Planes matrix, Index size, Index pitch
) noexcept nogil:
    cdef Index i, last = pitch - 1
    cdef Planes row
    cdef DoubleDouble scaled
    for i in range(size):
        row, scaled = offset_by(matrix, i * pitch), times(factor, entry(x, i))
        add_scaled_dd(scaled, x, row, pitch if i < pitch else last)
        if i >= pitch:
            add_scaled_dd(scaled, offset_by(x, i), offset_by(row, last), 1)


cdef void move_to_origin(Planes mean, Planes scatter, Index size, Index pitch) noexcept nogil:
    add_outer(entry(mean, size), mean, scatter, size, pitch)
    clear_planes(mean, size)


cdef cnp.ndarray copy_as_dd(cnp.ndarray array):
    if array.shape[0] == 2:
        return cnp.PyArray_Copy(array)
    return np.concatenate([array, np.zeros_like(array)])


def merge(list parts):
    """Return the moments of the union of some sets of rows (Chan, Golub and LeVeque 1979)."""
    cdef cnp.ndarray mean = copy_as_dd(parts[0][0]), scatter = copy_as_dd(parts[0][1])
    cdef Index j, size = scatter.shape[1], pitch = scatter.shape[2]
    cdef list memory = []
    cdef Planes delta = scratch_planes(memory, size, True)
    cdef Planes ours = planes_of(mean), products = planes_of(scatter), theirs, more
    cdef DoubleDouble total, share
    for part in parts[1:]:
        theirs, more = planes_of(part[0]), planes_of(part[1])
        if theirs.high[size] == 0:
            continue
        with nogil:
            total = plus(entry(ours, size), entry(theirs, size))
            share = divide(entry(theirs, size), total)
            for j from 0 <= j < size by LANES:
                store_dd(
                    delta, j, size, minus(load_dd(theirs, j, size), load_dd(ours, j, size))
                )
            add_scaled_dd(to_dd(1), more, products, size * pitch)
            add_outer(times(entry(ours, size), share), delta, products, size, pitch)
            add_scaled_dd(share, delta, ours, size)
            set_entry(ours, size, total)
    return mean, scatter


def uncentre(cnp.ndarray mean, cnp.ndarray scatter):
    """Return moments about the origin: zero means, and the raw products."""
    mean, scatter = cnp.PyArray_Copy(mean), cnp.PyArray_Copy(scatter)
    move_to_origin(planes_of(mean), planes_of(scatter), scatter.shape[1], scatter.shape[2])
    return mean, scatter


def in_range(cnp.ndarray mean, cnp.ndarray scatter, double smallest, double largest):
    """Whether no column's squares are NaN, over `largest`, or may have underflowed."""
    cdef Index j, size = scatter.shape[1], pitch = scatter.shape[2]
    cdef const double* centre = planes_of(mean).high
    cdef const double* products = planes_of(scatter).high
    cdef double centred, raw
    for j in range(size):
        centred = products[j * pitch + min(j, pitch - 1)]
        raw = centred + centre[size] * centre[j] * centre[j]
        if not raw <= largest:
            return False
        if centred < smallest and raw * DBL_EPSILON * DBL_EPSILON < smallest:
            return False
    return True


def add_rows(
    cnp.ndarray matrix, const Index[::1] targets, const Index[::1] sources,
    const double[::1] factors,
):
    """In order, add a multiple of each source row to its target row, in place."""
    cdef Planes rows = planes_of(matrix)
    cdef Index k, width = matrix.shape[2]
    with nogil:
        for k in range(targets.shape[0]):
            add_scaled_dd(
                to_dd(factors[k]), offset_by(rows, sources[k] * width),
                offset_by(rows, targets[k] * width), width,
            )


cdef void mirror(Planes matrix, Index size, Index pitch) noexcept nogil:
    """Copy the upper triangle to the lower, a cache line's worth of rows at a time."""
    cdef Index first, i, j
    for first from 0 <= first < size by LINE:
        for j in range(first + 1, size):
            for i in range(first, min(first + LINE, j)):
                copy_entry(matrix, i * pitch + j, matrix, j * pitch + i)
