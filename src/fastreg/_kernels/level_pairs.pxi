# The sparse matrix of the weights that pairs of levels share, and its products.
#
# A matrix is compressed by rows. Its values have a first axis of high and any low parts.

cdef struct Pairs:
    Index n_rows
    const Index* indptr
    const int32_t* indices
    Planes values


cdef Pairs pairs_of(tuple matrix) except *:
    return Pairs(
        len(matrix[0]) - 1, <const Index*>cnp.PyArray_DATA(matrix[0]),
        <const int32_t*>cnp.PyArray_DATA(matrix[1]), planes_of(matrix[2]),
    )


def sum_pairs(
    const int32_t[::1] rows, const int32_t[::1] columns, cnp.ndarray weights, Index n_rows,
    Index n_columns,
):
    """Return the matrix that adds up the weights, or ones, at (row, column), without zeros.

    A row's entries are in the order of their first appearance.
    """
    cdef Index i, e, a, b, end, first, n_kept = 0, n = rows.shape[0]
    cdef bint weighted = weights is not None
    cdef Planes given = planes_of(weights) if weighted else planes(NULL, NULL)
    cdef Index[::1] indptr = np.zeros(n_rows + 2, dtype=np.intp)
    cdef Index[::1] slot = np.full(n_columns, -1, dtype=np.intp)
    cdef int32_t[::1] indices = np.empty(n + 1, dtype=np.int32)
    result = np.empty((1 + weighted, n + 1))
    cdef Planes values = planes_of(result)
    cdef double high = 1, low = 0
    with nogil:
        for i in range(n):
            indptr[rows[i] + 2] += 1
        for a in range(n_rows):
            indptr[a + 2] += indptr[a + 1]
        for i in range(n):  # a counting sort, after which indptr[a] is where row a starts
            e = indptr[rows[i] + 1]
            indices[e], indptr[rows[i] + 1] = columns[i], e + 1
            if weighted:
                copy_entry(given, i, values, e)
        end = 0
        for a in range(n_rows):
            i, end, first = end, indptr[a + 1], n_kept
            for e in range(i, end):
                b = indices[e]
                if weighted:
                    high, low = values.high[e], values.low[e]
                if slot[b] >= first and weighted:
                    add_exactly(high, values.high + slot[b], values.low + slot[b])
                    values.low[slot[b]] += low
                elif slot[b] >= first:
                    values.high[slot[b]] += 1
                elif high != 0:
                    slot[b], indices[n_kept], values.high[n_kept] = n_kept, b, high
                    if weighted:
                        values.low[n_kept] = low
                    n_kept += 1
            indptr[a + 1] = n_kept
    if weighted or 2 * n_kept < n:
        return indptr.base[:n_rows + 1], indices.base[:n_kept].copy(), result[:, :n_kept].copy()
    return indptr.base[:n_rows + 1], indices.base[:n_kept], result[:, :n_kept]


cdef inline Planes rows_of(cnp.ndarray array) except *:
    """Point into a matrix with contiguous rows, whose first axis holds high and any low parts."""
    cdef double* high = values_of(array)
    return planes(high, high + array.strides[0] // sizeof(double) if array.shape[0] == 2 else NULL)


cdef inline void multiply_pairs(
    const Pairs* m, double sign, Planes x, Index x_pitch, Planes out, Index pitch, Index width,
    bint transposed, bint precise,
) noexcept nogil:
    cdef Index a, e, j, at, last = m.indptr[m.n_rows] - 1
    cdef DoubleDouble held, factor
    if not precise:
        x.low = out.low = NULL
    for j from 0 <= j < width by LANES:
        for a in range(m.n_rows):
            if transposed:
                held = load_dd(offset_by(x, a * x_pitch), j, width)
            else:
                held = load_dd(offset_by(out, a * pitch), j, width)
            for e in range(m.indptr[a], m.indptr[a + 1]):
                factor = entry(m.values, e)
                factor = dd(factor.high * splat(sign), factor.low * splat(sign))
                if transposed:
                    at = m.indices[e] * pitch
                    store_dd(
                        offset_by(out, at), j, width,
                        add_term(load_dd(offset_by(out, at), j, width), factor, held, precise),
                    )
                else:
                    prefetch(x.high + m.indices[min(e + ROWS_AHEAD, last)] * x_pitch + j)
                    at = m.indices[e] * x_pitch
                    held = add_term(held, factor, load_dd(offset_by(x, at), j, width), precise)
            if not transposed:
                store_dd(offset_by(out, a * pitch), j, width, held)


cdef inline DoubleDouble add_term(
    DoubleDouble total, DoubleDouble a, DoubleDouble b, bint precise
) noexcept nogil:
    if precise:
        return plus(total, times(a, b))
    return dd(multiply_add(a.high, b.high, total.high), total.low)


def add_sparse_product(
    cnp.ndarray out, tuple matrix, cnp.ndarray x, double sign=1, bint transposed=False
):
    """out += sign * M @ x, or with the transpose of M, in the precision of `out`.

    `out` and `x` have a first axis of high and any low parts, and contiguous rows.
    """
    cdef Pairs m = pairs_of(matrix)
    cdef Planes source = rows_of(x), target = rows_of(out)
    cdef Index x_pitch = x.strides[1] // sizeof(double), pitch = out.strides[1] // sizeof(double)
    cdef Index width = out.shape[2]
    with nogil:  # each call has constant flags, and so is compiled on its own
        if target.low and transposed:
            multiply_pairs(&m, sign, source, x_pitch, target, pitch, width, True, True)
        elif target.low:
            multiply_pairs(&m, sign, source, x_pitch, target, pitch, width, False, True)
        elif transposed:
            multiply_pairs(&m, sign, source, x_pitch, target, pitch, width, True, False)
        else:
            multiply_pairs(&m, sign, source, x_pitch, target, pitch, width, False, False)


cdef inline void add_normal_product(
    const Pairs* m, const double* gains, const double* x, double* out, Index pitch, Index n_vectors,
    Index start, Index stop,
) noexcept nogil:
    """Add M' diag(gains) M x over some rows, for one or two vectors' worth of columns."""
    cdef Index a, e, at
    cdef vec first, second, value
    for a in range(start, stop):
        first = second = splat(0)
        for e in range(m.indptr[a], m.indptr[a + 1]):
            at, value = m.indices[e] * pitch, splat(m.values.high[e])
            first = multiply_add(value, load(x + at), first)
            if n_vectors == 2:
                second = multiply_add(value, load(x + at + LANES), second)
        first, second = first * splat(gains[a]), second * splat(gains[a])
        for e in range(m.indptr[a], m.indptr[a + 1]):
            at, value = m.indices[e] * pitch, splat(m.values.high[e])
            store(out + at, multiply_add(value, first, load(out + at)))
            if n_vectors == 2:
                store(out + at + LANES, multiply_add(value, second, load(out + at + LANES)))


def normal_product(
    tuple matrix, const double[::1] gains, const double[:, ::1] x, Index start, Index stop
):
    """Return M' diag(gains) M x over some rows of M, which are read once for both products."""
    cdef Pairs m = pairs_of(matrix)
    cdef Index a, j, first, n, size = x.shape[0], width = x.shape[1]
    cdef Index pitch = round_up(width, LANES) if width > 1 else 1
    cdef double[:, :, ::1] padded = aligned_zeros((2, size, pitch))
    cdef double* source = &padded[0, 0, 0]
    cdef double* out = &padded[1, 0, 0]
    with nogil:
        for a in range(size):
            for j in range(width):
                source[a * pitch + j] = x[a, j]
        if width == 1:
            for a in range(start, stop):
                first, n = m.indptr[a], m.indptr[a + 1] - m.indptr[a]
                sparse_add_scaled(
                    gains[a] * sparse_dot(m.values.high + first, m.indices + first, n, source),
                    m.values.high + first, m.indices + first, n, out,
                )
        elif width:
            for j from 0 <= j < pitch by 2 * LANES:
                if j + LANES < pitch:
                    add_normal_product(&m, &gains[0], source + j, out + j, pitch, 2, start, stop)
                else:
                    add_normal_product(&m, &gains[0], source + j, out + j, pitch, 1, start, stop)
    return padded.base[1, :, :width]


def sum_row_squares(
    tuple matrix, const double[::1] gains, Index n_columns, Index start, Index stop
):
    """Return T, with T + T' = M' diag(gains) M over some rows of M."""
    cdef Pairs m = pairs_of(matrix)
    cdef double[:, ::1] out = np.zeros((n_columns, n_columns))
    cdef Index a, e, end, work = 0
    cdef double x
    with nogil:
        for a in range(start, stop):
            end = m.indptr[a + 1]
            for e in range(m.indptr[a], end):
                x = gains[a] * m.values.high[e]
                out[m.indices[e], m.indices[e]] += x * m.values.high[e] / 2
                sparse_add_scaled(
                    x, m.values.high + e + 1, m.indices + e + 1, end - e - 1, &out[m.indices[e], 0]
                )
            count_work(&work, 2 * (end - m.indptr[a]) * (end - m.indptr[a]))
    return out.base


def sampled_products(
    tuple matrix, const double[:, ::1] dense, const int32_t[::1] rows, const int32_t[::1] columns
):
    """Return the entries of M @ dense.T at each (row, column)."""
    cdef Pairs m = pairs_of(matrix)
    cdef double[::1] out = np.empty(rows.shape[0])
    cdef Index i, first, n, work = 0
    with nogil:
        for i in range(rows.shape[0]):
            first = m.indptr[rows[i]]
            n = m.indptr[rows[i] + 1] - first
            out[i] = sparse_dot(m.values.high + first, m.indices + first, n, &dense[columns[i], 0])
            count_work(&work, 4 * n + 16)
    return out.base


cdef inline int32_t root_of(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def connect(tuple matrix, Index n_columns):
    """Return the connected component of each row and of each column, named by its first column.

    A row without entries gets -1. This is union-find on the columns alone.
    """
    cdef Pairs m = pairs_of(matrix)
    cdef int32_t[::1] of_row = np.full(m.n_rows, -1, dtype=np.int32)
    cdef int32_t[::1] parents = np.arange(n_columns, dtype=np.int32)
    cdef Index a, e
    cdef int32_t first, other
    with nogil:
        for a in range(m.n_rows):
            for e in range(m.indptr[a], m.indptr[a + 1]):
                other = root_of(&parents[0], m.indices[e])
                first = other if of_row[a] < 0 else of_row[a]
                parents[max(first, other)] = of_row[a] = min(first, other)
        for a in range(n_columns):
            parents[a] = root_of(&parents[0], a)
        for a in range(m.n_rows):
            if of_row[a] >= 0:
                of_row[a] = parents[of_row[a]]
    return of_row.base, parents.base


def subtract_products(cnp.ndarray scatter, cnp.ndarray left, cnp.ndarray right):
    """scatter -= left' right in double-double, for the entries that a scatter matrix holds.

    Both have a first axis of high and any low parts, and a column for each row of `scatter`.
    """
    cdef Planes x = rows_of(left), z = rows_of(right), out = planes_of(scatter)
    cdef Index x_pitch = left.strides[1] // sizeof(double)
    cdef Index z_pitch = right.strides[1] // sizeof(double)
    cdef Index a, i, j, end, first, last, work = 0, n = left.shape[1], size = scatter.shape[1]
    cdef Index pitch = scatter.shape[2], depth = max(16, 2048 // max(size, 1))
    cdef DoubleDouble even, odd
    with nogil:
        for first from 0 <= first < n by depth:
            last = min(first + depth, n)
            for i in range(size):
                end = pitch if i < pitch else pitch - 1
                for j from 0 <= j < end by LANES:
                    even = odd = to_dd(0)  # two chains of additions, which overlap
                    for a in range(first, last):
                        even, odd = odd, add_term(
                            even, entry(x, a * x_pitch + i),
                            load_dd(offset_by(z, a * z_pitch), j, end), True,
                        )
                    store_dd(
                        offset_by(out, i * pitch), j, end,
                        minus(load_dd(offset_by(out, i * pitch), j, end), plus(even, odd)),
                    )
                for a in range(first, last if i >= pitch else first):  # a later target's squares
                    even = times(entry(x, a * x_pitch + i), entry(z, a * z_pitch + i))
                    set_entry(out, i * pitch + end, minus(entry(out, i * pitch + end), even))
            count_work(&work, depth * size * pitch)
