# The moments of a window that moves along the rows. They are only ever merged, never subtracted,
# so a row that has left the window leaves no rounding error behind.
#
# Moments lie in one run of doubles: a header, the means' high and low parts, and the scatter's
# high and, if precise, low parts. A single row is a header and its values.

cdef enum:
    # The header: the total weight, the number of rows, and the sum of their decay factors.
    WEIGHT = 0
    WEIGHT_LOW = 1
    COUNT = 2
    DECAYED_COUNT = 3
    HEADER = 8
    WINDOW_BLOCK = 256  # rows read together, and the height of the stack of older rows

# A weight or a sum of squares that has decayed to less than this counts as zero.
cdef double NEGLIGIBLE = 1e-250

cdef struct Layout:
    Index size, pitch  # the number of features and targets, and that in whole vectors
    Index length  # of one set of moments
    bint precise


cdef inline DoubleDouble weight_in(const double* moments) noexcept nogil:
    return dd(splat(moments[WEIGHT]), splat(moments[WEIGHT_LOW]))


cdef inline Planes mean_in(Layout at, const double* moments) noexcept nogil:
    return planes(<double*>moments + HEADER, <double*>moments + HEADER + at.pitch)


cdef inline Planes scatter_in(Layout at, const double* moments) noexcept nogil:
    cdef double* high = <double*>moments + HEADER + 2 * at.pitch
    return planes(high, high + at.size * at.pitch if at.precise else NULL)


cdef inline void merge_quickly(
    Layout at, const double* a, double decay, const double* b, bint is_row, double* out,
    double* delta,
) noexcept nogil:
    """S = decay Sa + Sb + (wa wb / w) d d', for d the difference of the means.

    The means keep their low parts, so that d has all its digits however large they are. The new
    mean starts from the heavier one, which an outlier of little weight then cannot blur.
    """
    cdef double wa = decay * a[WEIGHT], wb = b[WEIGHT], share = min(wa, wb) / (wa + wb)
    cdef Index i, j, e, low = HEADER + at.pitch
    cdef vec d, total, b_low, gain = splat(max(wa, wb) * share)
    cdef DoubleDouble mean
    out[WEIGHT] = wa + wb
    for j from 0 <= j < at.pitch by LANES:
        b_low = splat(0) if is_row else load(b + low + j)
        d = (load(b + HEADER + j) - load(a + HEADER + j)) + (b_low - load(a + low + j))
        if wa >= wb:
            mean = two_sum(load(a + HEADER + j), multiply_add(splat(share), d, load(a + low + j)))
        else:
            mean = two_sum(load(b + HEADER + j), multiply_add(splat(-share), d, b_low))
        store(delta + j, d)
        store(out + HEADER + j, mean.high)
        store(out + low + j, mean.low)
        d, e = d * gain, low + at.pitch + j
        for i in range(min(j + LANES, at.size)):  # the upper triangle is enough
            total = load(a + e) * splat(decay)
            total = total if is_row else total + load(b + e)
            store(out + e, multiply_add(splat(delta[i]), d, total))
            e += at.pitch


cdef void merge_precisely(
    Layout at, const double* a, double decay, const double* b, bint is_row, double* out,
    double* spare,
) noexcept nogil:
    """The same in double-double, for the whole matrix."""
    cdef DoubleDouble factor = to_dd(decay), wa = times(factor, weight_in(a)), wb = weight_in(b)
    cdef DoubleDouble weight = plus(wa, wb), share = divide(wb, weight), gain = times(wa, share)
    cdef DoubleDouble d, total, mean_a, mean_b
    cdef Planes delta = planes(spare, spare + at.pitch)
    cdef Index i, j, e, n = at.pitch
    cdef bint is_a_heavier = to_double(wa) >= to_double(wb)
    if not is_a_heavier:
        share = negated(divide(wa, weight))
    out[WEIGHT], out[WEIGHT_LOW] = lane(weight.high, 0), lane(weight.low, 0)
    for j from 0 <= j < n by LANES:
        mean_a = load_dd(mean_in(at, a), j, j + LANES)
        mean_b = dd(load(b + HEADER + j), splat(0) if is_row else load(b + HEADER + n + j))
        d = minus(mean_b, mean_a)
        store_dd(delta, j, j + LANES, d)
        total = plus(mean_a if is_a_heavier else mean_b, times(share, d))
        store_dd(mean_in(at, out), j, j + LANES, total)
    for j from 0 <= j < n by LANES:
        d = times(gain, load_dd(delta, j, j + LANES))
        for i in range(at.size):
            e = i * n + j
            total = times(factor, load_dd(scatter_in(at, a), e, e + LANES))
            if not is_row:
                total = plus(total, load_dd(scatter_in(at, b), e, e + LANES))
            store_dd(scatter_in(at, out), e, e + LANES, plus(total, times(entry(delta, i), d)))


cdef void decay_moments(Layout at, const double* a, double decay, double* out) noexcept nogil:
    """Multiply the weight of every row by `decay`."""
    cdef DoubleDouble weight = times(to_dd(decay), weight_in(a))
    memmove(out + HEADER, a + HEADER, (at.length - HEADER) * sizeof(double))
    out[WEIGHT], out[WEIGHT_LOW] = lane(weight.high, 0), lane(weight.low, 0)
    if decay != 1:
        scale_dd(to_dd(decay), scatter_in(at, out), scatter_in(at, out), at.size * at.pitch)


@cython.final
cdef class RowBlock:
    """Some consecutive rows, each with a header. A row with a gap has no weight."""

    cdef Table table
    cdef list memory
    cdef Index first, stop, stride
    cdef double* rows
    cdef double* largest  # each column's largest magnitude so far

    def __init__(self, Table table, Index pitch):
        self.table, self.memory, self.stride = table, [], HEADER + pitch
        self.rows = scratch(self.memory, WINDOW_BLOCK * self.stride)
        self.largest = scratch(self.memory, pitch)

    cdef void read(self, Index first, Index stop) noexcept nogil:
        cdef Index i, j, stride = self.stride
        cdef double* row = self.rows + HEADER
        cdef vec x, gaps, largest
        self.first, self.stop = first, stop
        self.table.load_features(first, stop - first, NULL, planes(row, NULL), stride)
        self.table.load_targets(first, stop - first, NULL, row + self.table.n_features, stride)
        for j from 0 <= j < stride - HEADER by LANES:
            largest = load(self.largest + j)
            for i in range(stop - first):
                x = load(row + i * stride + j)
                largest = larger(larger(x, -x), largest)  # which passes over NaN
            store(self.largest + j, largest)
        for i in range(first, stop):
            row, gaps = self.rows + (i - first) * stride, splat(0)
            for j from 0 <= j < stride - HEADER by LANES:
                x = load(row + HEADER + j)
                gaps = gaps + (x - x)  # NaN, unless x is finite
            row[WEIGHT] = 0 if nonzero_lanes(gaps) else self.table.weight(i)
            row[COUNT] = row[DECAYED_COUNT] = row[WEIGHT] > 0

    cdef inline const double* row(self, Index i) noexcept nogil:
        if not self.first <= i < self.stop:
            self.read(i, min(i + WINDOW_BLOCK, self.table.n_rows))
        return self.rows + (i - self.first) * self.stride


@cython.final
cdef class Window:
    """The moments of the window that ends at a row, as a queue made of two stacks.

    `newer` has the rows from `boundary` on. For the rows before it, `stack` has the moments of
    every tail. When the window's start passes the boundary, the boundary moves to its end. So a
    row costs three merges, whatever the length. A long window keeps only every block's tail, as a
    checkpoint, and the stack of one block.

    A window that expands or decays has `newer` alone.
    """

    cdef Layout at
    cdef RowBlock ahead, behind
    cdef list memory
    cdef const int64_t* times  # or NULL, to count rows
    cdef uint64_t length  # 0 if no row ever leaves
    cdef double half_life, row_decay
    cdef Index start, boundary, stop
    cdef Index level  # the checkpoint that the stack stands on, or -1
    cdef double* newer
    cdef double* stack
    cdef double* checkpoints
    cdef double* spare

    def __init__(self, Table table, windows, double half_life, bint precise):
        cdef Index size = table.n_features + 1, pitch = round_up(size, LANES)
        cdef Index length = HEADER + (2 + size * (1 + precise)) * pitch, longest = windows.longest
        self.at, self.memory = Layout(size, pitch, length, precise), [windows]
        self.ahead, self.behind = RowBlock(table, pitch), RowBlock(table, pitch)
        if windows.times is not None:
            self.times = <const int64_t*>cnp.PyArray_DATA(windows.times)
        self.length, self.half_life = windows.length, half_life
        self.row_decay = pow(2, -1 / half_life)
        self.newer, self.spare = scratch(self.memory, length), scratch(self.memory, 2 * pitch)
        self.stack = scratch(self.memory, (min(longest, <Index>WINDOW_BLOCK) + 1) * length)
        self.checkpoints = scratch(self.memory, (longest // WINDOW_BLOCK + 1) * length)

    cdef inline void merge(
        self, const double* a, double decay, const double* b, bint is_row, double* out
    ) noexcept nogil:
        """Write the moments of a's rows, decayed, and b's (Chan, Golub and LeVeque 1979)."""
        if decay != 1 and decay * a[WEIGHT] < NEGLIGIBLE:
            decay = 0
        out[COUNT] = (a[COUNT] if decay else 0) + b[COUNT]
        out[DECAYED_COUNT] = decay * a[DECAYED_COUNT] + b[DECAYED_COUNT]
        if not b[WEIGHT] > 0:
            decay_moments(self.at, a, decay, out)
        elif self.at.precise:
            merge_precisely(self.at, a, decay, b, is_row, out, self.spare)
        else:
            merge_quickly(self.at, a, decay, b, is_row, out, self.spare)

    cdef inline uint64_t elapsed(self, Index since, Index i) noexcept nogil:
        return <uint64_t>self.times[i] - <uint64_t>self.times[since] if self.times else i - since

    cdef inline double decay(self, Index since, Index i) noexcept nogil:
        if self.half_life == INFINITY or (i == since + 1 and not self.times):
            return self.row_decay
        return pow(2, -<double>self.elapsed(since, i) / self.half_life)

    cdef void restart(self, Index first) noexcept nogil:
        """Begin a series at row `first`."""
        self.start, self.stop, self.boundary = first, first, -1
        clear(self.newer, self.at.length)

    cdef void resume(self, Index first, Index i, list earlier):
        """Take up at row i a series that began at `first`, given any sums of the rows between."""
        cdef Index middle, last = i
        self.restart(first)
        while self.length and self.start < last:  # bisect for the window's start
            middle = (self.start + last) // 2
            if self.elapsed(middle, i) >= self.length:
                self.start = middle + 1
            else:
                last = middle
        for moments, stop in earlier:
            self.append(values_of(moments), stop, False)

    cdef inline void append(self, const double* moments, Index stop, bint is_row) noexcept nogil:
        """Add the moments of the rows from the last one added until `stop`."""
        cdef double decay = self.decay(self.stop - 1, stop - 1) if self.newer[COUNT] else 1
        self.merge(self.newer, decay, moments, is_row, self.newer)
        self.stop = stop

    cdef inline int extend(self, Index stop) except -1 nogil:
        """Add the rows until `stop` to the newer ones."""
        cdef Index work = 0
        while self.stop < stop:
            self.append(self.ahead.row(self.stop), self.stop + 1, True)
            count_work(&work, self.at.length)
        return 0

    cdef void fill_stack(self, Index stop, Index count) noexcept nogil:
        """Put on the stack's base the `count` rows before `stop`, the latest first."""
        cdef Index k, n = self.at.length
        cdef double* top = self.stack
        self.behind.read(stop - count, stop)
        for k in range(count):
            self.merge(top, 1, self.behind.row(stop - 1 - k), True, top + n)
            top += n

    cdef int move_boundary(self, Index stop) except -1 nogil:
        """Make all the rows until `stop` older ones."""
        cdef Index k, work = 0, n = self.at.length
        cdef double* tail = self.checkpoints
        self.boundary, self.stop, self.level = stop, stop, -1
        clear(self.newer, n)
        clear(self.stack, n)
        for k in range((stop - self.start - 1) // WINDOW_BLOCK):
            self.fill_stack(stop - k * WINDOW_BLOCK, WINDOW_BLOCK)
            self.merge(tail, 1, self.stack + WINDOW_BLOCK * n, False, tail + n)
            tail += n
            count_work(&work, WINDOW_BLOCK * n)
        return 0

    cdef inline const double* older(self) noexcept nogil:
        """Return the moments of the rows from the start to the boundary."""
        cdef Index count = self.boundary - self.start, n = self.at.length
        cdef Index level = max(count - 1, 0) // WINDOW_BLOCK, below = level * WINDOW_BLOCK
        if level != self.level:
            self.level = level
            copy(self.checkpoints + level * n, self.stack, n)
            self.fill_stack(self.boundary - below, count - below)
        return self.stack + (count - below) * n

    cdef inline int moments_at(self, Index i, double* out) except -1 nogil:
        """Write the moments of the window that ends with row i. Calls must go forwards."""
        if not self.length:
            self.extend(i + 1)
            copy(self.newer, out, self.at.length)
            return 0
        while self.elapsed(self.start, i) >= self.length:
            self.start += 1
        if self.start > self.boundary:
            self.move_boundary(i + 1)
        self.extend(i + 1)
        self.merge(self.older(), 1, self.newer, False, out)
        return 0


def sum_window(Table table, windows, double half_life, bint precise, Index start, Index stop):
    """Return the moments of some rows, decayed to the last, for a later span to go on from."""
    cdef Window window = Window(table, windows, half_life, precise)
    with nogil:
        window.restart(start)
        window.extend(stop)
    return vector_of(window.newer, window.at.length)
