# The Cholesky factor of a changing support: columns enter and leave at quadratic cost.

# The least share of its diagonal that a pivot keeps. A dependent column then gives a huge
# step along its null direction, which the first sign change cuts short.
cdef double MIN_PIVOT = 2e-15
# Under this share a pivot is weak: it has too few digits for later columns to be divided by it.
cdef double WEAK_PIVOT = 1e-9


@cython.final
cdef class SupportFactor:
    """U'U = the support's block of a Gram matrix, plus a ridge."""

    cdef readonly Index size
    cdef Index capacity, pitch
    cdef list memory
    cdef double* upper
    cdef Index* columns  # of the Gram matrix, in the factor's order
    cdef double* floors  # the value up to which each pivot is weak
    cdef double ridge  # the strength that the factor was built with
    cdef bint precise  # whether a new weak pivot triggers `rebuild` in double-double

    @property
    def support(self):
        """The columns that the factor holds."""
        return np.array([self.columns[i] for i in range(self.size)], dtype=np.intp)

    cdef int reserve(self, Index capacity) except -1:
        cdef Index i, pitch = pitch_for(capacity + LANES)
        cdef list memory = [np.empty(capacity * pitch + LINE)]  # `gather` writes all that is read
        cdef double* upper = <double*>round_up(<Index>values_of(memory[0]), LINE * sizeof(double))
        cdef Index* columns = index_scratch(memory, capacity)
        cdef double* floors = scratch(memory, capacity)
        for i in range(self.size):
            copy(self.upper + i * self.pitch + i, upper + i * pitch + i, self.size - i)
            columns[i], floors[i] = self.columns[i], self.floors[i]
        self.memory, self.upper, self.columns, self.floors = memory, upper, columns, floors
        self.capacity, self.pitch = capacity, pitch
        return 0

    cdef int extend(
        self, const Index* entering, Index count, const double* gram, Index gram_pitch,
        const double* ridge_weights, Index limit,
    ) except -1 nogil:
        """Append columns, a tile's width at a time. The support never exceeds `limit`."""
        cdef Index start, width, j, k, work = 0
        if self.size + count > self.capacity:
            with gil:
                self.reserve(min(limit, 4 * (self.size + count) + 32))
        for start from 0 <= start < count by TILE_WIDTH * LANES:
            width, k = min(<Index>(TILE_WIDTH * LANES), count - start), self.size
            for j in range(width):
                self.columns[k + j] = entering[start + j]
            self.gather(gram, gram_pitch, width)
            self.eliminate(width, ridge_weights)
            self.size += width
            count_work(&work, k * k * width // 8)
        return 0

    cdef void gather(self, const double* gram, Index gram_pitch, Index width) noexcept nogil:
        """Copy in the Gram matrix's entries for the next `width` columns.

        It is symmetric, so a few columns are read as rows, and many across each row.
        """
        cdef Index i, j, k = self.size, pitch = self.pitch, last = (width - 1) // LANES * LANES
        cdef Index down = gram_pitch if width > LINE else 1
        cdef Index across = 1 if width > LINE else gram_pitch
        cdef const Index* columns = self.columns
        cdef const double* source
        cdef double* row = self.upper + k
        cdef Index[TILE_WIDTH * LANES] offsets
        for j in range(width):
            offsets[j] = columns[k + j] * across
        for i in range(k + width):
            source = gram + columns[i] * down
            store(row + last, splat(0))
            for j in range(width):
                row[j] = source[offsets[j]]
            row += pitch

    cdef void eliminate(self, Index width, const double* ridge_weights) noexcept nogil:
        """Factor the `width` columns of the Gram matrix that `gather` has just copied in."""
        cdef Index i, j, k = self.size, pitch = self.pitch, padded = round_up(width, LANES)
        cdef double* above = self.upper + k
        cdef double* corner = above + k * pitch
        cdef double* row
        cdef double floor
        cdef Product update = product_of(above, 1, pitch, above, pitch, corner, pitch, k)
        for j in range(width):
            corner[j * pitch + j] += self.ridge * ridge_weights[self.columns[k + j]]
            self.floors[k + j] = sqrt(WEAK_PIVOT * corner[j * pitch + j])
        solve_transposed_block(self.upper, pitch, k, above, pitch, width, self.floors)
        update.sign = -1
        multiply(&update, width, width)
        for i in range(width):
            row, floor = corner + i * pitch, self.floors[k + i] * self.floors[k + i]
            substitute_row(corner + i, pitch, corner, pitch, i, width, 1)
            if row[i] <= floor:
                floor = clip(fabs(row[i]), floor * (MIN_PIVOT / WEAK_PIVOT), floor / 2)
                clear(row, padded)
                row[i] = floor
            scale_by(1 / sqrt(row[i]), row, padded)

    cdef inline bint is_weak(self, Index i) noexcept nogil:
        """Whether the i-th column is nearly a combination of those before it."""
        return not self.upper[i * self.pitch + i] > self.floors[i]

    cdef bint has_weak(self) noexcept nogil:
        cdef Index i
        for i in range(self.size):
            if self.is_weak(i):
                return True
        return False

    cdef inline void reset(self, bint precise) noexcept nogil:
        """Drop every column, so that the next support is factored from the start."""
        self.size, self.precise = 0, precise

    cdef int rebuild(self, cnp.ndarray scatter, const double* ridge_weights) except -1:
        """Factor again in double-double. Rounded to float64, it is as accurate as QR's R."""
        cdef Index i, j, n = self.size
        cdef const Index[::1] support = self.support
        cdef const double[::1] ridge = np.array([self.ridge * ridge_weights[j] for j in support])
        block = scatter.take(support, axis=1).take(support, axis=2)
        cdef Factor factor = Factor(np.zeros((2, n + 1)), block, n, ridge, DBL_EPSILON)
        cdef const double[:, ::1] root = factor.root()
        for i in range(n):
            j = factor.pivots[i]
            self.columns[i] = support[j]
            clear(self.upper + i * self.pitch + i, n - i)
            self.upper[i * self.pitch + i] = sqrt(MIN_PIVOT * (block[0, j, j] + ridge[j]))
            self.floors[i] = sqrt(WEAK_PIVOT * (block[0, j, j] + ridge[j]))
        for i in range(factor.rank):
            for j in range(i, n):
                self.upper[i * self.pitch + j] = root[i, factor.pivots[j]]
        return 0

    cdef void remove(self, Index position, double* z) noexcept nogil:
        """Drop a column, and restore the triangle by Givens rotations.

        If `z` is not NULL it solves U'z = b, and is rotated to solve the reduced system.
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
            self.columns[i], self.floors[i] = self.columns[i + 1], self.floors[i + 1]
            above, n = self.upper + i * self.pitch + i, last - i
            below = above + self.pitch + 1  # not yet moved left
            length = sqrt(above[0] * above[0] + below[0] * below[0])
            cosine, sine = splat(above[0] / length), splat(below[0] / length)
            if z:
                z[i], z[i + 1] = (
                    (above[0] * z[i] + below[0] * z[i + 1]) / length,
                    (above[0] * z[i + 1] - below[0] * z[i]) / length,
                )
            for j from 0 <= j < n by LANES:
                a, b = load_some(above + j, n - j), load_some(below + j, n - j)
                store_some(above + j, multiply_add(cosine, a, sine * b), n - j)
                store_some(below + j - 1, multiply_add(cosine, b, -sine * a), n - j)
        self.size = last

    cdef inline Planes triangle(self) noexcept nogil:
        return planes(self.upper, NULL)
