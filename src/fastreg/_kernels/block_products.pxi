# The product of a block of float64 with a vector, in either layout.

cdef enum:
    SHORT_COLUMN = 64  # values, up to which sums are quicker in registers than in memory
    LONG_ROW = 256  # values, from which the hardware follows each row better than prefetches do


cdef inline void add_columns(
    const double* at, Index stride, int width, const double* vector, double* out, Index count,
    Index ahead,
) noexcept nogil:
    """Add `width` columns, each times its factor."""
    cdef vec[2 * STREAMS] factors
    cdef vec total
    cdef Index i, k, whole = count - count % LANES, rest = count - whole
    for k in range(width):
        factors[k] = splat(vector[k])
    for i from 0 <= i < whole by LANES:
        total = load(out + i)
        for k in range(width):
            if ahead:
                prefetch(at + ahead + k * stride + i)
            total = multiply_add(factors[k], load(at + k * stride + i), total)
        store(out + i, total)
    if rest:
        total = load_some(out + whole, rest)
        for k in range(width):
            total = multiply_add(factors[k], load_some(at + k * stride + whole, rest), total)
        store_some(out + whole, total, rest)


cdef inline void add_dots(
    const double* at, Index stride, int count, Index width, const double* vector, double* out,
    bint fetches,
) noexcept nogil:
    """Add the dot products of `count` rows. A row's sum is the same whatever the count."""
    cdef vec[2 * STREAMS] sums
    cdef Index j, k, whole = width - width % LANES, rest = width - whole
    for k in range(count):
        sums[k] = splat(0)
    for j from 0 <= j < whole by LANES:
        for k in range(count):
            if fetches:
                prefetch(at + k * stride + j + 64 * LINE)
            sums[k] = multiply_add(load(vector + j), load(at + k * stride + j), sums[k])
    for k in range(count if rest else 0):
        if fetches:
            prefetch(at + k * stride + whole + 64 * LINE)
        sums[k] = multiply_add(
            load_some(vector + whole, rest), load_some(at + k * stride + whole, rest), sums[k]
        )
    for k in range(count):
        out[k] += lane_sum(sums[k])


cdef inline void add_short_columns(
    const double* at, Index stride, Index width, const double* vector, double* out, Index count,
    int n_vectors, Index ahead,
) noexcept nogil:
    """Add columns of `n_vectors` vectors, each times its factor, with the sums in registers."""
    cdef vec[2][STREAMS] sums
    cdef Index j, k, h, rest = count - (n_vectors - 1) * LANES
    cdef const double* x
    for k in range(n_vectors):
        sums[0][k] = sums[1][k] = splat(0)
    for j from 0 <= j < width by 2:
        for h in range(2):
            if j + h < width:
                x = at + (j + h) * stride
                for k in range(n_vectors):
                    if k * LANES % LINE == 0:
                        prefetch(x + ahead + k * LANES)
                    sums[h][k] = multiply_add(
                        splat(vector[j + h]),
                        load_some(x + k * LANES, LANES if k < n_vectors - 1 else rest),
                        sums[h][k],
                    )
    for k in range(n_vectors):
        j = count - k * LANES
        store_some(out + k * LANES, load_some(out + k * LANES, j) + (sums[0][k] + sums[1][k]), j)


cdef void add_product(
    View x, Index count, Index width, const double* vector, double* out, Index ahead=0
) noexcept nogil:
    """out += x @ vector, reading x along whichever axis is contiguous.

    If x is in cache, `ahead` is the offset of the next block, which is prefetched.
    """
    cdef Index i = 0, j = 0, k, down = x.row_stride, across = x.column_stride
    cdef double total
    if x.row_stride == 1 and count <= SHORT_COLUMN and width > SHORT_COLUMN:
        for i from 0 <= i < count by STREAMS * LANES:
            k = min(count - i, STREAMS * LANES)
            if k > 3 * LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 4, ahead)
            elif k > 2 * LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 3, ahead)
            elif k > LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 2, ahead)
            else:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 1, ahead)
    elif x.row_stride == 1:
        while count >= LONG_ROW and j + 2 * STREAMS <= width:
            add_columns(x.data + j * across, across, 2 * STREAMS, vector + j, out, count, ahead)
            j += 2 * STREAMS
        while j + STREAMS <= width:
            add_columns(x.data + j * across, across, STREAMS, vector + j, out, count, ahead)
            j += STREAMS
        for j in range(j, width):
            add_scaled(vector[j], x.data + j * across, out, count)
    elif across == 1 and width > 3:
        while width >= LONG_ROW and i + 2 * STREAMS <= count:
            add_dots(x.data + i * down, down, 2 * STREAMS, width, vector, out + i, False)
            i += 2 * STREAMS
        while i + STREAMS <= count:
            add_dots(x.data + i * down, down, STREAMS, width, vector, out + i, width < LONG_ROW)
            i += STREAMS
        for i in range(i, count):
            add_dots(x.data + i * down, 0, 1, width, vector, out + i, True)
    else:
        for i in range(count):
            total = 0
            for j in range(width):
                total += x.data[i * down + j * across] * vector[j]
            out[i] += total


cdef inline View transposed(View x) noexcept nogil:
    return View(x.data, x.column_stride, x.row_stride)
