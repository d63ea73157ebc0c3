# Double-double arithmetic: a number is the unevaluated sum of two doubles, good for about
# 32 digits (Dekker 1971). It is written for vectors; a scalar is a vector of equal lanes.
# In names, `dd` stands for double-double.

# A generous bound on the relative rounding error of a long double-double sum.
cdef double DD_ROUNDING = ldexp(1, -90)

cdef struct DoubleDouble:
    vec high
    vec low

cdef struct Planes:
    # An array of double-doubles as two arrays, or of plain doubles where `low` is NULL.
    double* high
    double* low


cdef inline DoubleDouble dd(vec high, vec low) noexcept nogil:
    cdef DoubleDouble x
    x.high = high
    x.low = low
    return x


cdef inline DoubleDouble to_dd(double x) noexcept nogil:
    return dd(splat(x), splat(0))


cdef inline double to_double(DoubleDouble x) noexcept nogil:
    return lane(x.high, 0)


cdef inline DoubleDouble negated(DoubleDouble x) noexcept nogil:
    return dd(-x.high, -x.low)


cdef inline vec upper_half(vec x) noexcept nogil:
    """Return the leading 26 bits of x, so that products of halves are exact."""
    cdef vec scaled = x * splat(134217729.0)  # 2^27 + 1
    return scaled - (scaled - x)


cdef inline vec product_error(vec a, vec b, vec minus) noexcept nogil:
    """Return a * b + minus without rounding the product, where the two nearly cancel."""
    if HAS_FMA:
        return multiply_add(a, b, minus)
    cdef vec a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1
    return (a1 * b1 + minus) + a1 * b2 + a2 * b1 + a2 * b2


cdef inline DoubleDouble two_sum(vec a, vec b) noexcept nogil:
    """Return a + b and its rounding error."""
    cdef vec total = a + b, part = total - a
    return dd(total, (a - (total - part)) + (b - part))


cdef inline DoubleDouble plus(DoubleDouble a, DoubleDouble b) noexcept nogil:
    cdef DoubleDouble total = two_sum(a.high, b.high)
    cdef vec low = total.low + (a.low + b.low), high = total.high + low
    return dd(high, low - (high - total.high))


cdef inline DoubleDouble minus(DoubleDouble a, DoubleDouble b) noexcept nogil:
    return plus(a, negated(b))


cdef inline DoubleDouble times(DoubleDouble a, DoubleDouble b) noexcept nogil:
    cdef vec high = a.high * b.high, low = product_error(a.high, b.high, -high)
    return dd(high, multiply_add(a.high, b.low, multiply_add(a.low, b.high, low)))


cdef inline DoubleDouble divide(DoubleDouble a, DoubleDouble b) noexcept nogil:
    cdef vec first = a.high / b.high
    return two_sum(first, minus(a, times(b, dd(first, splat(0)))).high / b.high)


cdef inline DoubleDouble square_root(DoubleDouble a) noexcept nogil:
    cdef DoubleDouble first = to_dd(sqrt(to_double(a)))
    cdef vec rest = minus(a, times(first, first)).high
    return two_sum(first.high, rest / (first.high + first.high))


cdef inline Planes planes(double* high, double* low) noexcept nogil:
    cdef Planes x
    x.high = high
    x.low = low
    return x


cdef inline Planes offset_by(Planes x, Index offset) noexcept nogil:
    return planes(x.high + offset, x.low + offset if x.low else NULL)


cdef Planes planes_of(cnp.ndarray array) except *:
    """Point into an array whose first axis holds the high and, if present, the low parts."""
    if cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError("expected a C-contiguous float64 array")
    cdef double* high = values_of(array)
    return planes(high, high + cnp.PyArray_SIZE(array) // 2 if array.shape[0] == 2 else NULL)


cdef Planes scratch_planes(list owner, Index n, bint precise) except *:
    n = round_up(n, LINE) + LINE
    cdef double* high = scratch(owner, n * (1 + precise))
    return planes(high, high + n if precise else NULL)


cdef inline void clear_planes(Planes x, Index n) noexcept nogil:
    clear(x.high, n)
    if x.low:
        clear(x.low, n)


cdef inline DoubleDouble entry(Planes x, Index i) noexcept nogil:
    return dd(splat(x.high[i]), splat(x.low[i] if x.low else 0))


cdef inline void set_entry(Planes x, Index i, DoubleDouble value) noexcept nogil:
    x.high[i] = lane(value.high, 0)
    if x.low:
        x.low[i] = lane(value.low, 0)


cdef inline void copy_entry(Planes source, Index i, Planes target, Index j) noexcept nogil:
    target.high[j] = source.high[i]
    if target.low:
        target.low[j] = source.low[i] if source.low else 0


cdef inline DoubleDouble load_dd(Planes x, Index i, Index end) noexcept nogil:
    return dd(
        load_some(x.high + i, end - i), load_some(x.low + i, end - i) if x.low else splat(0)
    )


cdef inline void store_dd(Planes x, Index i, Index end, DoubleDouble value) noexcept nogil:
    store_some(x.high + i, value.high, end - i)
    if x.low:
        store_some(x.low + i, value.low, end - i)


cdef void add_scaled_dd(DoubleDouble factor, Planes x, Planes y, Index n) noexcept nogil:
    """y += factor * x, in the precision of y."""
    cdef Index j
    if not y.low:
        add_scaled(to_double(factor), x.high, y.high, n)
        return
    for j from 0 <= j < n by LANES:
        store_dd(y, j, n, plus(load_dd(y, j, n), times(factor, load_dd(x, j, n))))


cdef void scale_dd(DoubleDouble factor, Planes x, Planes y, Index n) noexcept nogil:
    """y = factor * x."""
    cdef Index j
    cdef DoubleDouble product
    for j from 0 <= j < n by LANES:
        product = times(factor, load_dd(x, j, n))
        store_dd(y, j, n, two_sum(product.high, product.low))


cdef DoubleDouble dot_dd(Planes x, Planes y, Index n) noexcept nogil:
    """Return x . y, in plain doubles if neither has low parts."""
    if not x.low and not y.low:
        return to_dd(dot(x.high, y.high, n))
    cdef DoubleDouble sums = to_dd(0), total = sums, term
    cdef vec errors = splat(0)
    cdef Index j
    cdef double[LANES] high, low
    for j from 0 <= j < n by LANES:
        term = times(load_dd(x, j, n), load_dd(y, j, n))
        sums = two_sum(sums.high, term.high)
        errors = errors + (sums.low + term.low)  # apart, so that the next sum need not wait
    store_dd(planes(high, low), 0, LANES, two_sum(sums.high, errors))
    for j in range(min(n, <Index>LANES)):
        total = plus(total, entry(planes(high, low), j))
    return total
