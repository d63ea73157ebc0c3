# The sums behind every metric, in one pass.

cdef enum:
    ERROR_BLOCK = 1024  # values that are summed plainly, and converted at once if need be

ctypedef fused Real:
    double
    float

cdef struct ErrorSums:
    double weight, squares, absolute, largest
    double mean, scatter  # the truth's mean, less `origin`, and centred sum of squares


cdef inline const double* column_block(
    const Part* part, Index column, Index start, Index count, double* spare
) noexcept nogil:
    if holds_doubles(part) and part.row_stride == 1:
        return <const double*>part.data + column * part.column_stride + start
    copy_part(part, NULL, start, count, column, 1, NULL, spare, 1)
    return spare


cdef struct Errors:
    vec weight, squares, absolute, largest
    vec total, scatter  # of the truth, less a value near its mean


cdef inline void add_vector(
    Errors* e, vec truth, vec predicted, vec centre, const double* weights
) noexcept nogil:
    cdef vec r = truth - predicted, y = truth - centre
    r = larger(r, -r)
    cdef vec s = splat(1), weighted_r = r, weighted_y = y, counted = r
    if weights:
        s = load(weights)
        weighted_r, weighted_y, e.weight = s * r, s * y, e.weight + s
        # Without a branch, leave zero weights out of the maximum: any other s * 1e600 is huge.
        counted = smaller(r, s * splat(1e300) * splat(1e300))
    e.squares, e.absolute = multiply_add(weighted_r, r, e.squares), multiply_add(s, r, e.absolute)
    e.scatter, e.total = multiply_add(weighted_y, y, e.scatter), multiply_add(s, y, e.total)
    e.largest = larger(e.largest, counted)


cdef inline vec load_real(const Real* values) noexcept nogil:
    if Real is float:
        return load_floats(values)
    else:
        return load(values)


cdef inline Errors block_errors(
    const Real* truth, const Real* predicted, const double* weights, Index n, double centre
) noexcept nogil:
    cdef vec zero = splat(0), c = splat(centre)
    cdef Errors e = Errors(zero, zero, zero, zero, zero, zero)
    cdef double[3][LANES] rest
    cdef Index i, whole = n - n % LANES
    for i from 0 <= i < whole by LANES:
        add_vector(
            &e, load_real(truth + i), load_real(predicted + i), c,
            weights + i if weights else NULL,
        )
    if not weights:
        e.weight = splat(whole // LANES)
    if whole < n:
        memset(rest, 0, sizeof(rest))
        for i in range(n - whole):
            rest[0][i], rest[1][i] = truth[whole + i], predicted[whole + i]
            rest[2][i] = weights[whole + i] if weights else 1
        add_vector(&e, load(rest[0]), load(rest[1]), c, rest[2])
    return e


cdef void add_errors(
    ErrorSums* sums, const Real* truth, const Real* predicted, const double* weights, Index n,
    double origin,
) noexcept nogil:
    """Add a block. Its scatter is taken about the mean so far, if that outweighs the block."""
    cdef double centre = origin + sums.mean
    cdef Errors e
    cdef Index i
    if weights:  # separate calls, so that each is compiled for its case
        e = block_errors(truth, predicted, weights, n, centre)
        if centre != origin and lane_sum(e.weight) > 16 * sums.weight:
            centre = origin
            e = block_errors(truth, predicted, weights, n, centre)
    else:
        e = block_errors(truth, predicted, <const double*>NULL, n, centre)
    sums.squares += lane_sum(e.squares)
    sums.absolute += lane_sum(e.absolute)
    for i in range(LANES):
        sums.largest = max(sums.largest, lane(e.largest, i))
    cdef double added = lane_sum(e.weight)
    if added == 0:
        return
    cdef double offset = lane_sum(e.total) / added, mean = (centre - origin) + offset
    cdef double delta = mean - sums.mean
    cdef double share = added / (sums.weight + added)
    sums.scatter += (
        lane_sum(e.scatter) - offset * offset * added + delta * delta * sums.weight * share
    )
    if share > 0.5:  # update from the mean of more weight, so that the correction is small
        sums.mean = mean - delta * sums.weight / (sums.weight + added)
    else:
        sums.mean += delta * share
    sums.weight += added


cdef inline const float* floats_of(const Part* part, Index column, Index start) noexcept nogil:
    """Return a column's float32 values in place, or NULL if the part holds none."""
    if part.kind == b"f" and part.size == 4 and part.row_stride == 1:
        return <const float*>part.data + column * part.column_stride + start
    return NULL


def is_pair(truth, predicted):
    """Whether both are plain vectors of floats, of one length, that need no other check."""
    return is_plain(truth) and is_plain(predicted) and (
        (<cnp.ndarray>truth).shape[0] == (<cnp.ndarray>predicted).shape[0] > 0
    )


cdef inline bint is_plain(values) noexcept:
    return (
        cnp.PyArray_CheckExact(values) and cnp.PyArray_NDIM(values) == 1
        and cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT64 and cnp.PyArray_ISBEHAVED_RO(values)
    )


def error_sums(
    cnp.ndarray truth, cnp.ndarray predicted, cnp.ndarray weights, Index origin_row,
    Index start, Index stop,
):
    """Return, per column: weight, squared, absolute and largest error; y's mean and scatter.

    The scatter is accurate if no row has more weight than `origin_row`.
    """
    cdef Part y = part_of(truth), fitted = part_of(predicted)
    cdef const double* s = NULL if weights is None else values_of(weights)
    cdef double[ERROR_BLOCK] spare_truth, spare_predicted
    cdef ErrorSums[1] one
    cdef ErrorSums* sums = one
    cdef Index j, first, count
    cdef double origin
    cdef const float* a
    cdef const float* b
    cdef list memory
    one[0] = ErrorSums(0, 0, 0, 0, 0, 0)
    if y.width > 1:
        memory = []
        sums = <ErrorSums*>scratch(memory, 6 * y.width)
    with nogil:
        for first from start <= first < stop by ERROR_BLOCK:
            count = min(<Index>ERROR_BLOCK, stop - first)
            for j in range(y.width):
                origin = column_block(&y, j, origin_row, 1, spare_truth)[0]
                a, b = floats_of(&y, j, first), floats_of(&fitted, j, first)
                if a and b:
                    add_errors(&sums[j], a, b, s + first if s else NULL, count, origin)
                else:
                    add_errors(
                        &sums[j], column_block(&y, j, first, count, spare_truth),
                        column_block(&fitted, j, first, count, spare_predicted),
                        s + first if s else NULL, count, origin,
                    )
    return [
        (sums[j].weight, sums[j].squares, sums[j].absolute, sums[j].largest, sums[j].mean,
         sums[j].scatter)
        for j in range(y.width)
    ]


def subtract(cnp.ndarray truth, cnp.ndarray predicted, cnp.ndarray out, Index start, Index stop):
    """Fill rows of `out` with the residuals, and return whether all are finite."""
    cdef Part y = part_of(truth), fitted = part_of(predicted)
    cdef double[ERROR_BLOCK] spare_truth, spare_predicted, column
    cdef double* result = values_of(out)
    cdef Index i, j, count, first = start
    cdef bint finite = True
    with nogil:
        while first < stop:
            # Later blocks then start on a cache line.
            count = min(ERROR_BLOCK - <Index>(<size_t>(result + first) // 8 % LINE), stop - first)
            for j in range(y.width):
                finite &= subtract_block(
                    column_block(&y, j, first, count, spare_truth),
                    column_block(&fitted, j, first, count, spare_predicted),
                    &column[0] if y.width > 1 else result + first, count,
                )
                for i in range(count if y.width > 1 else 0):
                    result[(first + i) * y.width + j] = column[i]
            first += count
    return finite


cdef inline bint subtract_block(
    const double* a, const double* b, double* out, Index n
) noexcept nogil:
    cdef vec r, zeros = splat(0)
    cdef Index i, whole = n - n % LANES
    for i from 0 <= i < whole by LANES:
        r = load(a + i) - load(b + i)
        store(out + i, r)
        zeros = zeros + (r - r)
    r = load_some(a + whole, n - whole) - load_some(b + whole, n - whole)
    store_some(out + whole, r, n - whole)
    return lane_sum(zeros + (r - r)) == 0
