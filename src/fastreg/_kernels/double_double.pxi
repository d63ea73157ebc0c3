# Double-double arithmetic: a number is the unevaluated sum of two doubles, good for about
# 32 digits (Dekker 1971). It is written for vectors; a scalar is a vector of equal lanes.

cdef struct Wide:
    vec high
    vec low

cdef struct Planes:
    # An array of double-doubles, or of plain doubles where `low` is NULL.
    double* high
    double* low


cdef inline Wide wide(vec high, vec low) noexcept nogil:
    cdef Wide x
    x.high = high
    x.low = low
    return x


cdef inline Wide widen(double x) noexcept nogil:
    return wide(splat(x), splat(0))


cdef inline double narrow(Wide x) noexcept nogil:
    return lane(x.high, 0)


cdef inline Wide negated(Wide x) noexcept nogil:
    return wide(-x.high, -x.low)


cdef inline vec upper_half(vec x) noexcept nogil:
    cdef vec spread = x * splat(134217729.0)  # 2^27 + 1
    return spread - (spread - x)


cdef inline vec product_excess(vec a, vec b, vec minus) noexcept nogil:
    """Return a * b + minus without rounding the product, where the two nearly cancel."""
    if HAS_FMA:
        return multiply_add(a, b, minus)
    cdef vec a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1
    return (a1 * b1 + minus) + a1 * b2 + a2 * b1 + a2 * b2


cdef inline Wide exact_sum(vec a, vec b) noexcept nogil:
    cdef vec total = a + b, part = total - a
    return wide(total, (a - (total - part)) + (b - part))


cdef inline Wide plus(Wide a, Wide b) noexcept nogil:
    cdef Wide total = exact_sum(a.high, b.high)
    cdef vec low = total.low + (a.low + b.low), high = total.high + low
    return wide(high, low - (high - total.high))


cdef inline Wide minus(Wide a, Wide b) noexcept nogil:
    return plus(a, negated(b))


cdef inline Wide times(Wide a, Wide b) noexcept nogil:
    cdef vec high = a.high * b.high, low = product_excess(a.high, b.high, -high)
    return wide(high, multiply_add(a.high, b.low, multiply_add(a.low, b.high, low)))


cdef inline Wide over(Wide a, Wide b) noexcept nogil:
    cdef vec first = a.high / b.high
    return exact_sum(first, minus(a, times(b, wide(first, splat(0)))).high / b.high)


cdef inline Wide square_root(Wide a) noexcept nogil:
    cdef Wide first = widen(sqrt(narrow(a)))
    cdef vec rest = minus(a, times(first, first)).high
    return exact_sum(first.high, rest / (first.high + first.high))


cdef inline Planes planes(double* high, double* low) noexcept nogil:
    cdef Planes x
    x.high = high
    x.low = low
    return x


cdef inline Planes advanced(Planes x, Index offset) noexcept nogil:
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


cdef inline Wide entry(Planes x, Index i) noexcept nogil:
    return wide(splat(x.high[i]), splat(x.low[i] if x.low else 0))


cdef inline void set_entry(Planes x, Index i, Wide value) noexcept nogil:
    x.high[i] = lane(value.high, 0)
    if x.low:
        x.low[i] = lane(value.low, 0)


cdef inline void copy_entry(Planes source, Index i, Planes target, Index j) noexcept nogil:
    target.high[j] = source.high[i]
    if target.low:
        target.low[j] = source.low[i] if source.low else 0


cdef inline Wide load_wide(Planes x, Index i, Index end) noexcept nogil:
    return wide(
        load_some(x.high + i, end - i), load_some(x.low + i, end - i) if x.low else splat(0)
    )


cdef inline void store_wide(Planes x, Index i, Index end, Wide value) noexcept nogil:
    store_some(x.high + i, value.high, end - i)
    if x.low:
        store_some(x.low + i, value.low, end - i)


cdef void add_scaled_wide(Wide factor, Planes x, Planes y, Index n) noexcept nogil:
    """y += factor * x, in the precision of y."""
    cdef Index j
    if not y.low:
        add_scaled(narrow(factor), x.high, y.high, n)
        return
    for j from 0 <= j < n by LANES:
        store_wide(y, j, n, plus(load_wide(y, j, n), times(factor, load_wide(x, j, n))))


cdef void scale_wide(Wide factor, Planes x, Planes y, Index n) noexcept nogil:
    """y = factor * x."""
    cdef Index j
    cdef Wide product
    for j from 0 <= j < n by LANES:
        product = times(factor, load_wide(x, j, n))
        store_wide(y, j, n, exact_sum(product.high, product.low))


cdef Wide dot_wide(Planes x, Planes y, Index n) noexcept nogil:
    """Return x . y, in plain doubles if neither has low parts."""
    if not x.low and not y.low:
        return widen(dot(x.high, y.high, n))
    cdef Wide sums = widen(0), total = sums
    cdef Index j
    cdef double[LANES] high, low
    for j from 0 <= j < n by LANES:
        sums = plus(sums, times(load_wide(x, j, n), load_wide(y, j, n)))
    store_wide(planes(high, low), 0, LANES, sums)
    for j in range(min(n, <Index>LANES)):
        total = plus(total, entry(planes(high, low), j))
    return total
