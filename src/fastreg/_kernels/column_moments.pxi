# Each column's mean and sum of squares, for data with too many columns for a scatter matrix.

def column_moments(cnp.ndarray matrix, const double[::1] weights, double[:, :] out):
    """Fill `out` with each column's weighted mean and centred sum of squares."""
    cdef Part part = part_of(matrix)
    cdef Index i, j, first, width, start, count, n = weights.shape[0]
    cdef Index span = min(16 if part.row_stride == 1 else 512, part.width)
    cdef Index pitch = round_up(span, LANES), depth = min(2048 // pitch, n)
    cdef Index heaviest = np.argmax(weights)
    cdef list memory = []
    cdef double* block = scratch(memory, (depth + 3) * pitch)
    cdef double* shift = block + depth * pitch
    cdef double* sums = shift + pitch
    cdef double* squares = sums + pitch
    cdef double total = np.sum(weights)
    cdef vec x, weighted, a, b
    with nogil:
        for first from 0 <= first < part.width by span:
            width = min(span, part.width - first)
            copy_part(&part, NULL, heaviest, 1, first, width, NULL, shift, pitch)
            clear(sums, 2 * pitch)
            for start from 0 <= start < n by depth:
                count = min(depth, n - start)
                copy_part(&part, NULL, start, count, first, width, shift, block, pitch)
                for j from 0 <= j < width by LANES:
                    a = b = splat(0)
                    for i in range(count):
                        x = load(block + i * pitch + j)
                        weighted = x * splat(weights[start + i])
                        a, b = a + weighted, multiply_add(weighted, x, b)
                    store(sums + j, load(sums + j) + a)
                    store(squares + j, load(squares + j) + b)
            for j in range(width):
                out[0, first + j] = shift[j] + sums[j] / total
                out[1, first + j] = squares[j] - sums[j] * (sums[j] / total)


def sparse_column_moments(tuple compressed, const double[::1] weights, double[:, :] out):
    """As `column_moments`, for compressed sparse columns."""
    cdef const Index[::1] indptr = compressed[0]
    cdef const int32_t[::1] indices = compressed[1]
    cdef const double[::1] values = compressed[2]
    cdef Index j, e, n_present, n_weighted = np.count_nonzero(weights)
    cdef double s, mean, stored, squares, total = np.sum(weights)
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
