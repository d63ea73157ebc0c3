# The register-tiled matrix product behind moments, factorisations and predictions.

cdef enum:
    TILE_WIDTH = 3  # vectors; with the height below, the sums fill three quarters of the registers

cdef struct Product:
    # out[i, j] += sign * sum over k < depth of left(i, k) * right[k, j]. Rows of `right` and
    # `out` are read and written in whole vectors, so they need padding.
    const double* left
    Index left_i, left_k  # strides
    const double* right
    Index right_pitch
    Planes out
    Index out_pitch
    Index depth
    double sign
    # Where `out` has low parts: the norm of each row of `left` and column of `right`.
    const double* left_norms
    const double* right_norms
    # If not NULL, for each vector of those: whether float64 sums their products exactly.
    const Index* left_exact
    const Index* right_exact
    const Index* firsts  # if not NULL, the first column that each row of a triangle needs
    # Memory that the caller reads next, prefetched one cache line per step of the product.
    const char* upcoming
    const char* upcoming_end


cdef inline Product product_of(
    const double* left, Index left_i, Index left_k, const double* right, Index right_pitch,
    double* out, Index out_pitch, Index depth,
) noexcept nogil:
    return Product(
        left, left_i, left_k, right, right_pitch, planes(out, NULL), out_pitch, depth, 1.0,
        NULL, NULL, NULL, NULL, NULL, NULL, NULL,
    )


cdef inline void tile(
    Product* p, Index i, Index j, int height, int width, bint precise
) noexcept nogil:
    """Compute one tile. Its shape is a constant once inlined, so the sums are registers.

    A double-double sum of a_k b_k starts from an offset, the anchor 4 |a| |b|, which is subtracted
    at the end. By Cauchy-Schwarz, consecutive partial sums s and s' are then within a factor of
    two, so s - s' is exact, and a_k b_k + (s - s') is that step's rounding error. This gives
    twice the digits for four operations.
    """
    cdef vec[8][TILE_WIDTH] sums, errors
    cdef vec[TILE_WIDTH] b
    cdef vec a, before
    cdef DoubleDouble total
    cdef int r, c
    cdef Index _, at
    cdef const double* left = p.left + i * p.left_i
    cdef const double* right = p.right + j
    # Locals, because the compiler reads a field again after each prefetch.
    cdef Index left_i = p.left_i, left_k = p.left_k, right_pitch = p.right_pitch
    cdef bint for_caller = p.upcoming < p.upcoming_end  # else fetch for the tile below
    cdef const char* upcoming = p.upcoming if for_caller else <char*>(left + height * p.left_i)
    cdef Index step = 64 if for_caller or p.left_k == 1 else p.left_k * sizeof(double)
    for r in range(height):
        for c in range(width):
            prefetch(p.out.high + (i + r) * p.out_pitch + j + c * LANES)
            errors[r][c] = splat(0)
            sums[r][c] = anchor(p, i + r, j + c * LANES) if precise else splat(0)
    for _ in range(p.depth, 0, -1):  # counting down spares a register
        prefetch(upcoming)
        upcoming += step
        for c in range(width):
            b[c] = load(right + c * LANES)
        for r in range(height):
            a = splat(left[r * left_i])
            for c in range(width):
                before = sums[r][c]
                sums[r][c] = multiply_add(a, b[c], before)
                if precise:
                    errors[r][c] = errors[r][c] + product_error(a, b[c], before - sums[r][c])
        left += left_k
        right += right_pitch
    if for_caller:
        p.upcoming = upcoming
    a = splat(p.sign)
    cdef Planes out = p.out
    cdef Index pitch = p.out_pitch
    if not precise and not out.low:
        for r in range(height):
            for c in range(width):
                at = (i + r) * pitch + j + c * LANES
                store(out.high + at, multiply_add(a, sums[r][c], load(out.high + at)))
        return
    for r in range(height):
        for c in range(width):
            at = (i + r) * pitch + j + c * LANES
            if precise:
                sums[r][c] = sums[r][c] - anchor(p, i + r, j + c * LANES)
            total = plus(
                dd(load(out.high + at), load(out.low + at)), dd(a * sums[r][c], a * errors[r][c])
            )
            store(out.high + at, total.high)
            store(out.low + at, total.low)


cdef inline vec anchor(Product* p, Index i, Index j) noexcept nogil:
    return splat(4 * p.left_norms[i]) * load(p.right_norms + j)


cdef inline int tile_of_width(
    Product* p, Index i, Index j, int height, Index columns, bint precise
) noexcept nogil:
    if columns > 2 * LANES:
        tile(p, i, j, height, 3, precise)
    elif columns > LANES:
        tile(p, i, j, height, 2, precise)
    else:
        tile(p, i, j, height, 1, precise)
    return height


cdef inline bint all_marked(const Index* marks, Index first, Index count) noexcept nogil:
    cdef Index k
    for k in range(first // LANES, (first + count - 1) // LANES + 1):
        if not marks[k]:
            return False
    return True


cdef int tallest_tile(Product* p, Index i, Index j, Index rows, Index columns) noexcept nogil:
    """Compute the tallest tile that fits `rows` and the registers, and return its height."""
    if p.out.low and not (
        p.right_exact and all_marked(p.right_exact, j, min(columns, TILE_WIDTH * LANES))
        and all_marked(p.left_exact, i, min(rows, 8 if LANES == 8 or columns <= LANES else 4))
    ):
        if rows >= 6 and LANES == 8 and columns <= LANES:  # more sums at once hide their latency
            if rows == 6:
                tile(p, i, j, 6, 1, True)
            elif rows == 7:
                tile(p, i, j, 7, 1, True)
            else:
                tile(p, i, j, 8, 1, True)
            return min(rows, 8)
        if rows >= 4 and (LANES == 8 or columns <= LANES):
            return tile_of_width(p, i, j, 4, columns, True)
        if rows == 3 and LANES == 8:
            return tile_of_width(p, i, j, 3, columns, True)
        if rows >= 2:
            return tile_of_width(p, i, j, 2, columns, True)
        return tile_of_width(p, i, j, 1, columns, True)
    if rows >= 8 and (LANES == 8 or columns <= LANES):
        return tile_of_width(p, i, j, 8, columns, False)
    if rows == 7 and LANES == 8:
        return tile_of_width(p, i, j, 7, columns, False)
    if rows == 6 and LANES == 8:
        return tile_of_width(p, i, j, 6, columns, False)
    if rows == 5 and LANES == 8:
        return tile_of_width(p, i, j, 5, columns, False)
    if rows >= 4:
        return tile_of_width(p, i, j, 4, columns, False)
    if rows == 3:
        return tile_of_width(p, i, j, 3, columns, False)
    if rows == 2:
        return tile_of_width(p, i, j, 2, columns, False)
    return tile_of_width(p, i, j, 1, columns, False)


cdef void multiply(Product* p, Index rows, Index columns) noexcept nogil:
    cdef Index i, j
    for j from 0 <= j < columns by TILE_WIDTH * LANES:
        i = 0
        while i < rows:
            i += tallest_tile(p, i, j, rows - i, columns - j)


cdef void multiply_upper(
    Product* p, Index rows, Index size, Index stripe, Index n_stripes
) noexcept nogil:
    """Compute the first `rows` rows of the upper triangle, in every `n_stripes`-th panel."""
    cdef Index i, j, end, first, stop, panel = TILE_WIDTH * LANES
    for j from stripe * panel <= j < size by n_stripes * panel:
        end = min(j + panel, size)
        i = 0
        while i < min(end, rows):
            first, stop = i, min(end, rows)
            if p.firsts:  # a tile takes neighbouring rows that need this panel
                while i < stop and p.firsts[i] >= end:
                    i += 1
                first, stop = end, i
                while stop < min(end, rows, i + 8) and p.firsts[stop] < end:
                    first, stop = min(first, p.firsts[stop]), stop + 1
            first = max(j, first // LANES * LANES)
            if stop > i:
                i += tallest_tile(p, i, first, stop - i, end - first)


cdef void column_norms(
    const double* block, Index pitch, Index count, Index width, double* norms
) noexcept nogil:
    cdef Index j, k
    cdef vec x, a, b, c, d  # four sums take turns, so that their additions overlap
    for j from 0 <= j < width by LANES:
        a = b = c = d = splat(0)
        for k in range(count):
            x = load(block + k * pitch + j)
            a, b, c, d = b, c, d, multiply_add(x, x, a)
        store(norms + j, (a + b) + (c + d))
    for j in range(width):
        norms[j] = sqrt(norms[j])


cdef const Index* mark_exact(
    const double* block, Index pitch, Index count, Index width, const double* norms, Index* marks
) noexcept nogil:
    """Mark each vector of columns whose values are all multiples of some 2^k >= norm / 2^26.

    Small integers are. Sums of such columns' products then have under 53 bits, and are exact.
    """
    cdef Index j, k
    cdef vec x, rounder
    for j from 0 <= j < width by LANES:
        rounder, marks[j // LANES] = load(norms + j) * splat(268435456.0), True  # 2^28
        for k in range(count):
            x = load(block + k * pitch + j)
            if nonzero_lanes(((x + rounder) - rounder) - x):
                marks[j // LANES] = False
                break
    return marks


cdef void measure_columns(
    Product* p, const double* left, const double* right, Index size, double* space
) noexcept nogil:
    """Give a double-double product of two blocks their norms and marks, in four rows of `space`."""
    cdef Index pitch = p.right_pitch
    column_norms(right, pitch, p.depth, size, space)
    p.left_norms = p.right_norms = space
    p.left_exact = p.right_exact = mark_exact(
        right, pitch, p.depth, size, space, <Index*>(space + pitch)
    )
    if left != right:
        p.left_norms = space = space + 2 * pitch
        column_norms(left, pitch, p.depth, size, space)
        p.left_exact = mark_exact(left, pitch, p.depth, size, space, <Index*>(space + pitch))


cdef void add_cross_products(
    Product* p, Planes left, Planes right, Index rows, Index size, Index stripe, Index n_stripes
) noexcept nogil:
    """Add left' right to the first `rows` rows of the upper triangle of `p.out`.

    `p` gives the output, sign, depth and the blocks' pitch; in double-double, their norms too.
    """
    cdef Product correction = product_of(
        NULL, 1, p.right_pitch, NULL, p.right_pitch, p.out.low, p.out_pitch, p.depth
    )
    correction.sign, correction.firsts = p.sign, p.firsts
    if p.out.low and left.low:
        correction.left, correction.right = left.low, right.high
        multiply_upper(&correction, rows, size, stripe, n_stripes)
    if p.out.low and right.low:
        correction.left, correction.right = left.high, right.low
        multiply_upper(&correction, rows, size, stripe, n_stripes)
    p.left, p.right = left.high, right.high
    multiply_upper(p, rows, size, stripe, n_stripes)
