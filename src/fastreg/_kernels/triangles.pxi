# Solving with an upper triangle U, held in rows.

cdef void solve_transposed(Planes upper, Index pitch, Index size, Planes x) noexcept nogil:
    """Overwrite x with the solution of U' z = x. In float64, it takes several rows at a time."""
    cdef Index first, last, i, j
    cdef double[STREAMS] factors
    if x.low:
        for i in range(size):
            add_scaled_dd(
                negated(divided(x, i, upper, i * pitch + i)), offset_by(upper, i * pitch + i + 1),
                offset_by(x, i + 1), size - i - 1,
            )
        return
    for first from 0 <= first < size by STREAMS:
        last = min(first + STREAMS, size)
        for i in range(first, last):
            x.high[i] /= upper.high[i * pitch + i]
            factors[i - first] = -x.high[i]
            for j in range(i + 1, last):
                x.high[j] -= x.high[i] * upper.high[i * pitch + j]
        add_product(
            View(upper.high + first * pitch + last, 1, pitch), size - last, last - first, factors,
            x.high + last, STREAMS * pitch,
        )


cdef inline void substitute_row(
    const double* factors, Index stride, double* x, Index pitch, Index i, Index width, double scale
) noexcept nogil:
    """x[i] = scale * (x[i] - factors @ x[:i]), for padded rows, with the sums in registers."""
    cdef Index j, k
    cdef vec total
    for k from 0 <= k < width by LANES:
        total = load(x + i * pitch + k)
        for j in range(i):
            total = multiply_add(splat(-factors[j * stride]), load(x + j * pitch + k), total)
        store(x + i * pitch + k, total * splat(scale))


cdef void solve_transposed_block(
    const double* upper, Index pitch, Index size, double* x, Index x_pitch, Index width,
    const double* floors,
) noexcept nogil:
    """As `solve_transposed` in float64, for `width` columns of x, whose rows need padding.

    A row whose pivot is not above its entry in `floors` (if not NULL) becomes zero.
    """
    cdef Index first, i
    cdef double* row
    cdef double pivot
    cdef Product update
    for first from 0 <= first < size by LINE:
        row = x + first * x_pitch
        update = product_of(upper + first, 1, pitch, x, x_pitch, row, x_pitch, first)
        update.sign = -1
        multiply(&update, min(<Index>LINE, size - first), width)
        for i in range(first, min(first + LINE, size)):
            pivot = upper[i * pitch + i]
            substitute_row(
                upper + first * pitch + i, pitch, row, x_pitch, i - first, width,
                0 if floors and pivot <= floors[i] else 1 / pivot,
            )


cdef void solve_upper(Planes upper, Index pitch, Index size, Planes x) noexcept nogil:
    """Overwrite x with the solution of U z = x. In float64, it takes several rows at a time."""
    cdef Index first, last = size, i, j
    cdef double[STREAMS] known
    if x.low:
        for i in reversed(range(size)):
            set_entry(x, i, minus(entry(x, i), dot_dd(
                offset_by(upper, i * pitch + i + 1), offset_by(x, i + 1), size - i - 1
            )))
            divided(x, i, upper, i * pitch + i)
        return
    while last:
        first = max(last - STREAMS, 0)
        clear(known, STREAMS)
        add_product(
            View(upper.high + first * pitch + last, pitch, 1), last - first, size - last,
            x.high + last, known,
        )
        for i in reversed(range(first, last)):
            for j in range(i + 1, last):
                known[i - first] += upper.high[i * pitch + j] * x.high[j]
            x.high[i] = (x.high[i] - known[i - first]) / upper.high[i * pitch + i]
        last = first


cdef inline DoubleDouble divided(Planes x, Index i, Planes divisors, Index j) noexcept nogil:
    """Divide x[i] by divisors[j] in place, and return the quotient."""
    set_entry(x, i, divide(entry(x, i), entry(divisors, j)))
    return entry(x, i)
