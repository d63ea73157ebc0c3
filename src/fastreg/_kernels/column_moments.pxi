# Each column's mean and sum of squares, for data with too many columns for a scatter matrix.

cdef inline void sum_down(
    const double* x, const double* weights, Index n, double shift, double* total, double* squares
) noexcept nogil:
    """Add the weighted sum and squares of a contiguous column less its shift."""
    cdef vec d, weighted, a = splat(0), b = a, c = a, e = a  # two pairs of sums take turns
    cdef Index i
    for i from 0 <= i < n by LANES:
        d = load_some(x + i, n - i) - splat(shift)
        weighted = d * load_some(weights + i, n - i)
        a, b, c, e = c, e, a + weighted, multiply_add(weighted, d, b)
    total[0] += lane_sum(a + c)
    squares[0] += lane_sum(b + e)


cdef inline void sum_across(
    View x, const double* weights, Index count, Index width, const double* shift, double* totals,
    double* squares,
) noexcept nogil:
    """The same for every column of a few contiguous rows."""
    cdef vec d, weighted, a, b
    cdef Index i, j
    for j from 0 <= j < width by LANES:
        a = b = splat(0)
        for i in range(count):
            d = load_some(x.data + i * x.row_stride + j, width - j) - load(shift + j)
            weighted = d * splat(weights[i])
            a, b = a + weighted, multiply_add(weighted, d, b)
        store(totals + j, load(totals + j) + a)
        store(squares + j, load(squares + j) + b)


def column_moments(cnp.ndarray matrix, const double[::1] weights, double[:, :] out):
    """Fill `out` with each column's weighted mean and centred sum of squares."""
    cdef Part part = part_of(matrix)
    cdef Index j, first, width, start, count, n = weights.shape[0]
    cdef Index span = min(16 if is_column_major(&part) else 512, part.width)
    cdef Index pitch = round_up(span, LANES), depth = min(4096 // pitch, n)
    cdef Index heaviest = 0
    cdef list memory = []
    cdef double* block = scratch(memory, (depth + 3) * pitch)
    cdef double* shift = block + depth * pitch
    cdef double* sums = shift + pitch
    cdef double* squares = sums + pitch
    cdef double total = weights.base.sum()
    cdef View x
    with nogil:
        for j in range(n):
            heaviest = j if weights[j] > weights[heaviest] else heaviest
        for first from 0 <= first < part.width by span:
            width = min(span, part.width - first)
            copy_part(&part, NULL, heaviest, 1, first, width, NULL, shift, pitch)
            clear(sums, 2 * pitch)
            for start from 0 <= start < n by depth:
                count = min(depth, n - start)
                x = view_part(&part, NULL, start, count, first, width, block)
                if x.row_stride == 1:
                    for j in range(width):
                        sum_down(
                            x.data + j * x.column_stride, &weights[start], count, shift[j],
                            sums + j, squares + j,
                        )
                    continue
                if x.column_stride != 1:
                    copy_part(&part, NULL, start, count, first, width, NULL, block, pitch)
                    x = View(block, pitch, 1)
                sum_across(x, &weights[start], count, width, shift, sums, squares)
            for j in range(width):
                out[0, first + j] = shift[j] + sums[j] / total
                out[1, first + j] = squares[j] - sums[j] * (sums[j] / total)


def sparse_column_moments(tuple compressed, const double[::1] weights, double[:, :] out):
    """As `column_moments`, for compressed sparse columns."""
    cdef const Index[::1] indptr = compressed[0]
    cdef const int32_t[::1] indices = compressed[1]
    cdef const double[::1] values = compressed[2]
    cdef Index j, e, n_present, n_weighted = np.count_nonzero(weights)
    cdef double s, mean, stored, squares, total = weights.base.sum()
    with nogil:
        for j in range(indptr.shape[0] - 1):
            mean = stored = squares = 0
            n_present = 0
            for e in range(indptr[j], indptr[j + 1]):
                s = weights[indices[e]]
                mean += s * values[e]
                stored += s
                n_present += s > 0
            mean /= total
            if n_present == n_weighted:  # no implicit zero; refine the mean, exact for a constant
                s = 0
                for e in range(indptr[j], indptr[j + 1]):
                    s += weights[indices[e]] * (values[e] - mean)
                mean, stored = mean + s / total, total
            for e in range(indptr[j], indptr[j + 1]):
                squares += weights[indices[e]] * (values[e] - mean) * (values[e] - mean)
            out[0, j], out[1, j] = mean, squares + max(total - stored, 0.0) * mean * mean
