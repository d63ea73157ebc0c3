# The sums behind every metric, in one pass.

cdef enum:
    ERROR_BLOCK = 512  # values; three such blocks stay in the first cache for a second look

cdef struct ErrorSums:
    double weight, squares, absolute, largest
    double mean, spread  # of the truth; the mean is measured from one of its values


cdef inline const double* run_of(
    const Part* part, Index column, Index start, Index count, double* spare
) noexcept nogil:
    if holds_doubles(part) and part.row_stride == 1:
        return <const double*>part.data + column * part.column_stride + start
    if part.row_stride == 1:
        return copy_columns(part, start, count, column, 1, spare).data
    copy_part(part, NULL, start, count, column, 1, NULL, spare, 1)
    return spare


cdef inline void add_errors(
    ErrorSums* sums, const double* truth, const double* predicted, const double* weights,
    double origin, Index n,
) noexcept nogil:
    cdef vec zero = splat(0), weight = zero, squares = zero, absolute = zero, largest = zero
    cdef vec total = zero, spread = zero, s, y, r
    cdef Index i
    for i from 0 <= i < n by LANES:
        prefetch(truth + i + ERROR_BLOCK)
        prefetch(predicted + i + ERROR_BLOCK)
        s, y = load_some(weights + i, n - i), load_some(truth + i, n - i)
        r = y - load_some(predicted + i, n - i)
        r = larger(r, -r)
        weight, total = weight + s, multiply_add(s, y - splat(origin), total)
        squares, absolute = multiply_add(s * r, r, squares), multiply_add(s, r, absolute)
        # Any positive weight, scaled up twice, clips to one; a zero weight hides the row.
        largest = larger(largest, r * smaller(s * splat(1e300) * splat(1e300), splat(1)))
    sums.squares += lane_sum(squares)
    sums.absolute += lane_sum(absolute)
    for i in range(LANES):
        sums.largest = max(sums.largest, lane(largest, i))
    cdef double added = lane_sum(weight)
    if added == 0:
        return
    cdef double mean = lane_sum(total) / added, gap = mean - sums.mean
    for i from 0 <= i < n by LANES:
        y = (load_some(truth + i, n - i) - splat(origin)) - splat(mean)
        spread = multiply_add(load_some(weights + i, n - i) * y, y, spread)
    cdef double share = added / (sums.weight + added)
    sums.spread += lane_sum(spread) + gap * gap * sums.weight * share
    sums.mean += gap * share
    sums.weight += added


cdef double[ERROR_BLOCK] UNIT_WEIGHTS = [1.0] * 512


def error_sums(
    cnp.ndarray truth, cnp.ndarray predicted, cnp.ndarray weights, Index origin_row,
    Index start, Index stop,
):
    """Return, per column: weight, squared, absolute and largest error, mean and spread."""
    cdef Part y = part_of(truth), fitted = part_of(predicted)
    cdef const double* s = NULL if weights is None else values_of(weights)
    cdef double[ERROR_BLOCK] spare_truth, spare_predicted
    cdef ErrorSums[1] one
    cdef ErrorSums* sums = one
    cdef Index j, first, count
    cdef double origin
    cdef list memory
    one[0] = ErrorSums(0, 0, 0, 0, 0, 0)
    if y.width > 1:
        memory = []
        sums = <ErrorSums*>scratch(memory, 6 * y.width)
    with nogil:
        for first from start <= first < stop by ERROR_BLOCK:
            count = min(<Index>ERROR_BLOCK, stop - first)
            for j in range(y.width):
                origin = run_of(&y, j, origin_row, 1, spare_truth)[0]
                add_errors(
                    &sums[j], run_of(&y, j, first, count, spare_truth),
                    run_of(&fitted, j, first, count, spare_predicted),
                    s + first if s else UNIT_WEIGHTS, origin, count,
                )
    return [
        (sums[j].weight, sums[j].squares, sums[j].absolute, sums[j].largest, sums[j].mean,
         sums[j].spread)
        for j in range(y.width)
    ]


def subtract(cnp.ndarray truth, cnp.ndarray predicted, cnp.ndarray out, Index start, Index stop):
    """Fill rows of `out` with the residuals, and return whether all are finite."""
    cdef Part y = part_of(truth), fitted = part_of(predicted)
    cdef double[ERROR_BLOCK] spare_truth, spare_predicted
    cdef double* result
    cdef const double* a
    cdef const double* b
    cdef Index i, j, first, count
    cdef double* base = values_of(out)
    cdef bint finite = True
    with nogil:
        for first from start <= first < stop by ERROR_BLOCK:
            count, result = min(<Index>ERROR_BLOCK, stop - first), base + first * y.width
            for j in range(y.width):
                a = run_of(&y, j, first, count, spare_truth)
                b = run_of(&fitted, j, first, count, spare_predicted)
                for i in range(count):
                    result[i * y.width + j] = a[i] - b[i]
            finite &= all_finite(result, count * y.width)
    return finite
