# The sum of squares |y - X w|^2 of centred data, held as a Gram matrix or as columns.
# Solvers see only `Quadratic`. A correlation is X'(y - X w), the negative half gradient.

cdef class Quadratic:
    cdef readonly Index size
    cdef object sources
    cdef list memory
    cdef double total  # y'y
    cdef double* diagonal  # of X'X
    cdef double* correlations  # all current after `refresh`

    cdef int allocate(self, Index size) except -1:
        self.size, self.memory = size, []
        self.diagonal = scratch(self.memory, size)
        self.correlations = scratch(self.memory, size)
        return 0

    def evaluate(self, const double[::1] coef):
        """Return the correlations and the sum of squares at `coef`."""
        cdef double squares
        with nogil:
            squares = self.refresh(planes(<double*>&coef[0], NULL))
        return self.current_correlations(), squares

    def current_correlations(self):
        """Return the correlations of the last evaluation, a solver's included."""
        return vector_of(self.correlations, self.size)

    cdef double refresh(self, Planes coef) except? -1 nogil:
        """Recompute the state from `coef`, and return the sum of squares."""
        return 0

    cdef int restart(self, Planes coef) except -1 nogil:
        """Recompute only the state that `correlation` and `move` need."""
        self.refresh(coef)
        return 0

    cdef double correlation(self, Index j) noexcept nogil:
        return self.correlations[j]

    cdef void move(self, Index j, double step) noexcept nogil:
        """Account for coef[j] += step."""

    cdef void prefetch_column(self, Index j) noexcept nogil:
        """Note that coefficient j comes next, so that its column can be prefetched."""

    cdef Index sweep_cost(self) noexcept nogil:
        return self.size * self.size


@cython.final
cdef class Gram(Quadratic):
    """The first `size` columns of a scatter matrix against its row `target`."""

    cdef Planes matrix, products, state
    cdef Index pitch

    def __init__(self, cnp.ndarray scatter, Index size, Index target):
        cdef Index j
        self.allocate(size)
        self.sources, self.pitch = scatter, scatter.shape[2]
        self.matrix = planes_of(scatter)
        self.products = offset_by(self.matrix, target * self.pitch)
        self.total = self.products.high[self.pitch - 1]
        self.state = planes(
            self.correlations, scratch(self.memory, size) if self.matrix.low else NULL
        )
        for j in range(size):
            self.diagonal[j] = self.matrix.high[j * self.pitch + j]

    def curvature(self, const double[::1] direction):
        """Return X'X times a direction, in float64, reading each pair of columns once."""
        cdef double[::1] out = np.zeros(self.size)
        cdef Index first, count
        cdef View rows
        with nogil:
            for first from 0 <= first < self.size by STREAMS:
                count = min(<Index>STREAMS, self.size - first)
                rows = View(self.matrix.high + first * self.pitch, self.pitch, 1)
                add_product(rows, count, first + count, &direction[0], &out[first])
                add_product(
                    transposed(rows), first, count, &direction[first], &out[0], count * self.pitch
                )
        return out.base

    def sums_of_squares(self, const double[:, ::1] coefs):
        """Return the sum of squares at each row of `coefs`."""
        cdef double[::1] out = np.empty(coefs.shape[0])
        cdef Index i, work = 0
        with nogil:
            for i in range(coefs.shape[0]):
                out[i] = self.refresh(planes(<double*>&coefs[i, 0], NULL))
                count_work(&work, self.size * self.size)
        return out.base

    cdef double refresh(self, Planes coef) except? -1 nogil:
        cdef Index j, n = self.size
        copy(self.products.high, self.state.high, n)
        if self.state.low:
            copy(self.products.low, self.state.low, n)
            for j in range(n):
                if coef.high[j] != 0:
                    add_scaled_dd(
                        negated(entry(coef, j)), offset_by(self.matrix, j * self.pitch),
                        self.state, n,
                    )
        else:
            subtract_rows(self.matrix.high, self.pitch, coef.high, n, self.correlations, n)
        cdef DoubleDouble explained = plus(
            dot_dd(self.products, coef, n), dot_dd(self.state, coef, n)
        )
        cdef double squares = to_double(minus(entry(self.products, self.pitch - 1), explained))
        return 0 if squares < 0 else squares

    cdef void move(self, Index j, double step) noexcept nogil:
        add_scaled(-step, self.matrix.high + j * self.pitch, self.correlations, self.size)


cdef class Columns(Quadratic):
    """The columns of X, and the residual y - X w, which each move updates."""

    cdef Index n_rows
    cdef const double* target
    cdef double* residual

    cdef int set_target(self, const double[::1] target, const double[::1] diagonal) except -1:
        self.allocate(diagonal.shape[0])
        copy(&diagonal[0], self.diagonal, self.size)
        self.n_rows, self.target = target.shape[0], &target[0]
        self.total = dot(self.target, self.target, self.n_rows)
        self.residual = scratch(self.memory, self.n_rows)
        return 0

    def curvature(self, const Index[::1] support, const double[::1] direction):
        """Return X'X times a direction, both restricted to `support`."""
        cdef double[::1] out = np.empty(support.shape[0])
        cdef Index i
        with nogil:
            clear(self.residual, self.n_rows)
            for i in range(support.shape[0]):
                self.move(support[i], -direction[i])
            self.flush()
            for i in range(support.shape[0]):
                out[i] = self.correlation(support[i])
        return out.base

    cdef void flush(self) noexcept nogil:
        """Bring `residual` up to date with all moves."""

    cdef int restart(self, Planes coef) except -1 nogil:
        cdef Index j
        self.flush()
        copy(self.target, self.residual, self.n_rows)
        for j in range(self.size):
            if coef.high[j] != 0:
                self.move(j, coef.high[j])
        self.flush()
        return 0

    cdef double refresh(self, Planes coef) except? -1 nogil:
        cdef Index j
        self.restart(coef)
        for j in range(self.size):
            self.prefetch_column(min(j + 1, self.size - 1))
            self.correlations[j] = self.correlation(j)
        return dot(self.residual, self.residual, self.n_rows)


@cython.final
cdef class DenseColumns(Columns):
    """Centred columns, one in each row of `columns`.

    A move is deferred to the next correlation, so that both take one loop over the residual.
    """

    cdef const double[:, ::1] columns
    cdef Index upcoming, moved
    cdef double step

    def __init__(self, const double[:, ::1] columns, target, diagonal):
        self.sources, self.columns = target, columns
        self.set_target(target, diagonal)

    cdef double correlation(self, Index j) noexcept nogil:
        cdef const double* x = &self.columns[j, 0]
        cdef const double* moved = &self.columns[self.moved, 0]
        cdef const double* upcoming = &self.columns[self.upcoming, 0]
        cdef double* residual = self.residual
        cdef vec r, factor = splat(-self.step)
        cdef vec[2] sums = [splat(0), splat(0)]
        cdef Index i, k, at, whole = self.n_rows - self.n_rows % (2 * LANES)
        for i from 0 <= i < whole by 2 * LANES:
            for k in range(2):
                at = i + k * LANES
                prefetch(upcoming + at)
                r = multiply_add(factor, load(moved + at), load(residual + at))
                store(residual + at, r)
                sums[k] = multiply_add(load(x + at), r, sums[k])
        add_scaled(-self.step, moved + whole, residual + whole, self.n_rows - whole)
        self.step = 0
        return lane_sum(sums[0] + sums[1]) + dot(x + whole, residual + whole, self.n_rows - whole)

    cdef void prefetch_column(self, Index j) noexcept nogil:
        self.upcoming = j

    cdef void move(self, Index j, double step) noexcept nogil:
        self.flush()
        self.moved, self.step = j, step

    cdef void flush(self) noexcept nogil:
        if self.step:
            add_scaled(-self.step, &self.columns[self.moved, 0], self.residual, self.n_rows)
        self.step = 0

    cdef Index sweep_cost(self) noexcept nogil:
        return self.size * self.n_rows


cdef class SparseColumns(Columns):
    """Compressed columns x_j, standing for x_j - mean_j * ones without touching every row.

    `ones` holds the square roots of the row weights. The true residual is `residual` plus
    `offset` times `ones`, and is orthogonal to `ones` unless every mean is zero.
    """

    cdef const Index[::1] indptr
    cdef const int32_t[::1] indices
    cdef const double[::1] values, means, ones
    cdef double offset, weight

    def __init__(self, tuple compressed, means, ones, target, diagonal):
        self.indptr, self.indices, self.values = compressed
        self.sources, self.means, self.ones = target, means, ones
        self.set_target(target, diagonal)
        self.weight = dot(&self.ones[0], &self.ones[0], self.n_rows)

    cdef double correlation(self, Index j) noexcept nogil:
        cdef Index first = self.indptr[j], n = self.indptr[j + 1] - first
        cdef double stored = 0
        if n:
            stored = sparse_dot(&self.values[first], &self.indices[first], n, self.residual)
        return stored + self.offset * self.means[j] * self.weight

    cdef void move(self, Index j, double step) noexcept nogil:
        cdef Index first = self.indptr[j], n = self.indptr[j + 1] - first
        if n:
            sparse_add_scaled(-step, &self.values[first], &self.indices[first], n, self.residual)
        self.offset += step * self.means[j]

    cdef void prefetch_column(self, Index j) noexcept nogil:
        if self.indptr[j] < self.indptr[j + 1]:
            prefetch(&self.values[self.indptr[j]])
            prefetch(&self.indices[self.indptr[j]])

    cdef void flush(self) noexcept nogil:
        add_scaled(self.offset, &self.ones[0], self.residual, self.n_rows)
        self.offset = 0

    cdef Index sweep_cost(self) noexcept nogil:
        return 8 * self.values.shape[0]


@cython.final
cdef class SparseGram(SparseColumns):
    """A sparse matrix G, standing for X'X = G - weight * means means'.

    A move changes the correlations as it changes a residual, with the rows of G for columns.
    """

    def __init__(self, tuple compressed, means, double weight, products, double total, diagonal):
        SparseColumns.__init__(self, compressed, means, weight * means, products, diagonal)
        self.total = total

    cdef double correlation(self, Index j) noexcept nogil:
        return self.residual[j] + self.offset * self.ones[j]

    cdef double refresh(self, Planes coef) except? -1 nogil:
        self.restart(coef)
        copy(self.residual, self.correlations, self.size)
        cdef double explained = (
            dot(self.target, coef.high, self.size) + dot(self.residual, coef.high, self.size)
        )
        return max(self.total - explained, 0.0)


@cython.final
cdef class Evaluated(Quadratic):
    """A quadratic that a Python function evaluates, such as a threaded pass over rows."""

    def __init__(self, function, Index size):
        self.allocate(size)
        self.sources = function

    cdef double refresh(self, Planes coef) except? -1 nogil:
        cdef const double[::1] correlations
        with gil:
            correlations, squares = self.sources(vector_of(coef.high, self.size))
            copy(&correlations[0], self.correlations, self.size)
            return squares
