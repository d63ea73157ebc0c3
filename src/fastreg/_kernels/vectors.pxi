# Vector primitives, scratch memory and interruption, shared by every kernel.
#
# Strided loops are written `for i from a <= i < b by step`, because `range` compiles to C
# only with a literal step.

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport (
    INFINITY, NAN, copysign, exp, fabs, frexp, isfinite, isnan, ldexp, log, log1p, pow, sqrt
)
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset

import math

import numpy as np

from fastreg._base.interrupt import checkpoint

cnp.import_array()

ctypedef Py_ssize_t Index

cdef extern from "vector.h" nogil:
    # Told that it is a double, Cython writes + and * as they are, and the C compiler
    # turns them into vector instructions.
    ctypedef double vec
    enum: LANES
    bint HAS_FMA
    vec splat(double)
    vec load(const double*)
    vec load_floats(const float*)
    vec load_some(const double*, Index)
    void store(double*, vec)
    void store_some(double*, vec, Index)
    vec multiply_add(vec, vec, vec)
    vec larger(vec, vec)
    vec smaller(vec, vec)
    vec where_less(vec, vec, vec, vec)
    vec power_of_two(vec)
    vec zip_halves "zip" (vec, vec, int)
    double lane(vec, int)
    double lane_sum(vec)
    unsigned nonzero_lanes(vec)
    vec ones_at_bits(uint64_t)
    int lowest_bit(uint64_t)
    void prefetch(const void*)

cdef enum:
    LINE = 8  # doubles in a cache line
    STREAMS = 4  # rows or columns read together, which share each load of a vector
    # Multiply-adds between checkpoints: at most a tenth of a second without the GIL.
    WORK_BETWEEN_CHECKPOINTS = 50_000_000


cdef inline Index round_up(Index n, Index step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline Index pitch_for(Index width) noexcept nogil:
    """Return a row stride of an odd number of cache lines, which avoids cache-set conflicts."""
    return round_up(width, LINE) | LINE


cdef inline void clear(double* x, Index n) noexcept nogil:
    memset(x, 0, n * sizeof(double))


cdef inline void copy(const double* source, double* target, Index n) noexcept nogil:
    memcpy(target, source, n * sizeof(double))


cdef double* scratch(list owner, Index n) except NULL:
    """Return `n` zeros that start on a cache line and live as long as `owner`."""
    cdef cnp.npy_intp size = n + 2 * LINE
    cdef cnp.ndarray array = cnp.PyArray_ZEROS(1, &size, cnp.NPY_FLOAT64, 0)
    owner.append(array)
    return <double*>((<size_t>cnp.PyArray_DATA(array) + 63) & ~<size_t>63)


def aligned_zeros(tuple shape):
    """Return an array of zeros that starts on a cache line."""
    cdef cnp.ndarray array = np.zeros(math.prod(shape) + LINE)
    cdef Index first = -<size_t>cnp.PyArray_DATA(array) % 64 // sizeof(double)
    return array[first:first + len(array) - LINE].reshape(shape)


cdef inline Index* index_scratch(list owner, Index n) except NULL:
    return <Index*>scratch(owner, n)


cdef inline double* values_of(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef cnp.ndarray vector_of(const double* values, cnp.npy_intp n):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &n, cnp.NPY_FLOAT64, 0)
    copy(values, values_of(array), n)
    return array


cdef inline cnp.ndarray as_doubles(object values):
    """Return `values` as a C-contiguous float64 array, at less cost than a memoryview."""
    return cnp.PyArray_FROM_OTF(values, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)


cdef int count_work(Index* work, Index amount) except -1 nogil:
    """Count work done, and every so often let Ctrl-C or a cancellation through."""
    work[0] += amount
    if work[0] > WORK_BETWEEN_CHECKPOINTS:
        work[0] = 0
        with gil:
            checkpoint()
    return 0


cdef inline double dot(const double* x, const double* y, Index n) noexcept nogil:
    cdef vec a = splat(0), b = a, c = a, d = a
    cdef Index j = 0
    while j + 4 * LANES <= n:
        a = multiply_add(load(x + j), load(y + j), a)
        b = multiply_add(load(x + j + LANES), load(y + j + LANES), b)
        c = multiply_add(load(x + j + 2 * LANES), load(y + j + 2 * LANES), c)
        d = multiply_add(load(x + j + 3 * LANES), load(y + j + 3 * LANES), d)
        j += 4 * LANES
    if j:
        a = (a + b) + (c + d)
    while j + LANES <= n:
        a = multiply_add(load(x + j), load(y + j), a)
        j += LANES
    if j < n:
        a = multiply_add(load_some(x + j, n - j), load_some(y + j, n - j), a)
    return lane_sum(a)


cdef inline void add_scaled(double factor, const double* x, double* y, Index n) noexcept nogil:
    """y += factor * x."""
    cdef vec a = splat(factor)
    cdef Index j = 0
    while j <= n - LANES:
        store(y + j, multiply_add(a, load(x + j), load(y + j)))
        j += LANES
    if j < n:
        n -= j
        store_some(y + j, multiply_add(a, load_some(x + j, n), load_some(y + j, n)), n)


cdef inline void scale_by(double factor, double* x, Index n) noexcept nogil:
    """x *= factor, for whole vectors."""
    cdef Index j
    for j from 0 <= j < n by LANES:
        store(x + j, load(x + j) * splat(factor))


cdef void subtract_rows(
    const double* matrix, Index pitch, const double* factors, Index count, double* y, Index n
) noexcept nogil:
    """y -= factors @ matrix, skipping the rows whose factor is zero."""
    cdef (const double*)[STREAMS] rows
    cdef vec[STREAMS] a
    cdef vec total
    cdef Index i, j, k, n_queued = 0
    for i in range(count):
        if factors[i] != 0:
            rows[n_queued], a[n_queued] = matrix + i * pitch, splat(-factors[i])
            n_queued += 1
        if n_queued == STREAMS:
            n_queued = 0
            for j from 0 <= j < n - LANES + 1 by LANES:
                total = load(y + j)
                for k in range(STREAMS):
                    prefetch(rows[k] + j + 8 * LINE)
                    total = multiply_add(a[k], load(rows[k] + j), total)
                store(y + j, total)
            j = n - n % LANES
            for k in range(STREAMS):
                add_scaled(lane(a[k], 0), rows[k] + j, y + j, n - j)
    for k in range(n_queued):
        add_scaled(lane(a[k], 0), rows[k], y, n)


cdef inline double sparse_dot(
    const double* values, const int32_t* indices, Index n, const double* x
) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Index e
    for e in range(0, n - 1, 2):
        even += values[e] * x[indices[e]]
        odd += values[e + 1] * x[indices[e + 1]]
    if n % 2:
        even += values[n - 1] * x[indices[n - 1]]
    return even + odd


cdef inline void sparse_add_scaled(
    double factor, const double* values, const int32_t* indices, Index n, double* y
) noexcept nogil:
    cdef Index e
    cdef double even, odd
    for e in range(0, n - 1, 2):  # a row or column has no index twice
        even = y[indices[e]] + factor * values[e]
        odd = y[indices[e + 1]] + factor * values[e + 1]
        y[indices[e]], y[indices[e + 1]] = even, odd
    if n % 2:
        y[indices[n - 1]] += factor * values[n - 1]


cdef inline double clip(double x, double least, double most) noexcept nogil:
    return min(max(x, least), most)


cdef inline double soft_threshold(double x, double threshold) noexcept nogil:
    return x - clip(x, -threshold, threshold)


cdef inline vec exponential(vec x) noexcept nogil:
    """Return exp(x) = 2^k exp(x - k log 2), by Taylor's series. x is held within [-708, 709]."""
    x = smaller(splat(709), larger(splat(-708), x))
    cdef vec rounder = splat(6755399441055744.0)  # 1.5 * 2^52, whose last bit is worth 1
    cdef vec k = multiply_add(x, splat(1.4426950408889634), rounder) - rounder
    cdef vec r = multiply_add(k, splat(-0.6931471803691238), x), total = splat(1.0 / 6227020800.0)
    cdef double factorial = 6227020800.0
    cdef int n
    r = multiply_add(k, splat(-1.9082149292705877e-10), r)
    for n in range(13, 0, -1):
        factorial /= n
        total = multiply_add(total, r, splat(1 / factorial))
    return total * power_of_two(k)
