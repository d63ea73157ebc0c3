# The Cholesky factor of a changing support: columns enter and leave at quadratic cost.

# The least share of its diagonal that a pivot keeps. A dependent column then gives a huge
# step along its null direction, which the first sign change cuts short.
cdef double LEAST_PIVOT = 2e-15


@cython.final
cdef class SupportFactor:
    """U'U = the support's block of a Gram matrix, plus a ridge."""

    cdef readonly Index size
    cdef Index capacity, pitch
    cdef list memory
    cdef double* upper
    cdef Index* columns  # of the Gram matrix, in the factor's order
    cdef double ridge  # the strength that the factor was built with

    @property
    def support(self):
        """The columns that the factor holds."""
        return np.array([self.columns[i] for i in range(self.size)], dtype=np.intp)

    cdef int reserve(self, Index capacity) except -1:
        cdef Index i, pitch = pitch_for(capacity + LANES)
        cdef list memory = []
        cdef double* upper = scratch(memory, capacity * pitch)
        cdef Index* columns = index_scratch(memory, capacity)
        for i in range(self.size):
            copy(self.upper + i * self.pitch + i, upper + i * pitch + i, self.size - i)
            columns[i] = self.columns[i]
        self.memory, self.upper, self.columns = memory, upper, columns
        self.capacity, self.pitch = capacity, pitch
        return 0

    cdef int extend(
        self, const Index* entering, Index count, const double* gram, Index gram_pitch,
        const double* ridge_weights, Index limit,
    ) except -1 nogil:
        """Append columns, a tile's width at a time. The support never exceeds `limit`."""
        cdef Index start, width, i, j, k, work = 0
        cdef const double* source
        if self.size + count > self.capacity:
            with gil:
                self.reserve(min(limit, 4 * (self.size + count) + 32))
        for start from 0 <= start < count by TILE_WIDTH * LANES:
            width, k = min(<Index>(TILE_WIDTH * LANES), count - start), self.size
            for j in range(width):
                self.columns[k + j] = entering[start + j]
            for i in range(k + width):
                clear(self.upper + i * self.pitch + k, round_up(width, LANES))
                source = gram + self.columns[i]
                for j in range(width):
                    self.upper[i * self.pitch + k + j] = source[entering[start + j] * gram_pitch]
            self.eliminate(width, ridge_weights)
            self.size += width
            spend(&work, k * k * width // 8)
        return 0

    cdef void eliminate(self, Index width, const double* ridge_weights) noexcept nogil:
        """Turn `width` raw columns after the last into columns of the factor."""
        cdef Index first = 0, last, i, j, k = self.size, pitch = self.pitch
        cdef Index padded = round_up(width, LANES)
        cdef double* row
        cdef double pivot
        cdef double[TILE_WIDTH * LANES] least
        cdef Product update
        for j in range(width):
            row = self.upper + (k + j) * pitch + k
            row[j] += self.ridge * ridge_weights[self.columns[k + j]]
            least[j] = LEAST_PIVOT * row[j]
        while first < k + width:
            last = min(first + LINE, k if first < k else k + width)
            update = product_of(
                self.upper + first, 1, pitch, self.upper + k, pitch,
                self.upper + first * pitch + k, pitch, first,
            )
            update.sign = -1
            multiply(&update, last - first, width)
            for i in range(first, last):
                row = self.upper + i * pitch + k
                for j in range(first, i):
                    add_scaled(-self.upper[j * pitch + i], self.upper + j * pitch + k, row, padded)
                pivot = self.upper[i * pitch + i]
                if i >= k:
                    if pivot <= least[i - k]:
                        clear(row, padded)
                        row[i - k] = pivot = max(least[i - k], -pivot)
                    pivot = sqrt(pivot)
                for j from 0 <= j < padded by LANES:
                    store(row + j, load(row + j) * splat(1 / pivot))
            first = last

    cdef void remove(self, Index position, double* halfway) noexcept nogil:
        """Drop a column, and restore the triangle by Givens rotations.

        They also turn `halfway`, which holds z with U'z = b, into that of the shorter b.
        """
        cdef Index i, j, n, last = self.size - 1
        cdef double* above
        cdef double* below
        cdef double length
        cdef vec cosine, sine, a, b
        for i in range(position + 1):
            above = self.upper + i * self.pitch + position
            memmove(above, above + 1, (last - position) * sizeof(double))
        for i in range(position, last):
            self.columns[i] = self.columns[i + 1]
            above, n = self.upper + i * self.pitch + i, last - i
            below = above + self.pitch + 1  # not yet moved left
            length = sqrt(above[0] * above[0] + below[0] * below[0])
            cosine, sine = splat(above[0] / length), splat(below[0] / length)
            if halfway:
                halfway[i], halfway[i + 1] = (
                    (above[0] * halfway[i] + below[0] * halfway[i + 1]) / length,
                    (above[0] * halfway[i + 1] - below[0] * halfway[i]) / length,
                )
            for j from 0 <= j < n by LANES:
                a, b = load_some(above + j, n - j), load_some(below + j, n - j)
                store_some(above + j, multiply_add(cosine, a, sine * b), n - j)
                store_some(below + j - 1, multiply_add(cosine, b, -sine * a), n - j)
        self.size = last

    cdef inline Planes triangle(self) noexcept nogil:
        return planes(self.upper, NULL)
