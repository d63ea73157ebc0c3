# The rank-revealing Cholesky factor of a scatter matrix, in that matrix's precision.

cdef enum:
    PANEL = 32  # rows factored singly before the rest is updated in tiles
    POWER_STEPS = 3

# A column that keeps this share of its variance, given the others, is never dependent.
cdef double INDEPENDENT_SHARE = 1e-4


cdef inline void swap(Planes x, Index i, Index j) noexcept nogil:
    x.high[i], x.high[j] = x.high[j], x.high[i]
    if x.low:
        x.low[i], x.low[j] = x.low[j], x.low[i]


@cython.final
cdef class Factor:
    """U'U = the features' scatter plus a ridge, with scaling and diagonal pivoting.

    A column's noise is the sum of squares that rounding its values could leave if it were
    dependent. Each step takes the largest ratio of pivot to noise, and the factor ends when no
    ratio exceeds one. So the rank does not depend on the columns' units.
    """

    cdef readonly Index rank
    cdef readonly Index n_constant
    cdef Index n, pitch
    cdef Index size, n_means  # the length of a row of `scatter`, and the number of its rows
    cdef object sources
    cdef list memory
    cdef Planes mean, scatter, upper, remaining, vector  # remaining: the candidate pivots
    cdef const double* ridge
    cdef const double* resolution
    cdef Index ridge_step, resolution_step  # 0 where one value serves every column
    cdef double* scale  # powers of two, so that scaling is exact
    cdef double* noise
    cdef double* norms
    cdef Index* pivots

    def __init__(self, cnp.ndarray mean, cnp.ndarray scatter, Index n, ridge, resolution):
        cdef cnp.ndarray ridges = as_doubles(ridge), resolutions = as_doubles(resolution)
        self.sources, self.memory = (mean, scatter, ridges, resolutions), []
        self.mean, self.scatter = planes_of(mean), planes_of(scatter)
        self.n, self.pitch = n, pitch_for(n)
        self.n_means, self.size = scatter.shape[1], scatter.shape[2]
        self.ridge, self.ridge_step = values_of(ridges), ridges.ndim
        self.resolution, self.resolution_step = values_of(resolutions), resolutions.ndim
        self.upper = scratch_planes(self.memory, (n + 2) * self.pitch, self.scatter.low != NULL)
        self.remaining = offset_by(self.upper, n * self.pitch)
        self.vector = offset_by(self.remaining, self.pitch)
        self.scale = scratch(self.memory, 4 * self.pitch)
        self.noise, self.norms = self.scale + self.pitch, self.scale + 2 * self.pitch
        self.pivots = <Index*>(self.scale + 3 * self.pitch)
        with nogil:
            self.decompose()

    @property
    def order(self):
        """The features in pivot order: the first `rank` are a basis."""
        return np.array([self.pivots[j] for j in range(self.n)], dtype=np.intp)

    def root(self):
        """Return R, of `rank` rows and in the features' order, with R'R the factored matrix."""
        cdef Index i, j
        cdef double[:, ::1] out = np.zeros((self.rank, self.n))
        for i in range(self.rank):
            for j in range(i, self.n):  # a constant column has the scale 0
                out[i, self.pivots[j]] = (
                    self.upper.high[i * self.pitch + j] / (self.scale[self.pivots[j]] or 1)
                )
        return out.base

    def regress(self, Index first, Index stop):
        """Regress some columns of the moments on the basis.

        Returns high and low parts of one row per column: the coefficients, the intercept,
        and the residual sum of squares.
        """
        cdef cnp.npy_intp[3] shape = [2, stop - first, self.n + 2]
        result = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
        cdef Planes out = planes_of(result)
        cdef Index column, work = 0
        with nogil:
            for column in range(first, stop):
                self.regress_column(column, offset_by(out, (column - first) * (self.n + 2)))
                count_work(&work, self.n * self.n)
        return result

    def solve(self, const double[:, ::1] vectors):
        """Return the inverse of the basis's block times each row; zero off the basis."""
        result = np.zeros((vectors.shape[0], self.n))
        cdef double[:, ::1] out = result
        cdef Index i, work = 0
        with nogil:
            for i in range(vectors.shape[0] if self.n else 0):
                self.solve_into(planes(<double*>&vectors[i, 0], NULL), planes(&out[i, 0], NULL))
                count_work(&work, self.n * self.n)
        return result

    def whiten(self, cnp.ndarray vectors):
        """Return U^-T times each row, with high and low parts on the first axis of both."""
        cdef Index i, j, work = 0, count = vectors.shape[1]
        result = np.zeros((2, count, self.rank))
        cdef Planes source = planes_of(vectors), out = planes_of(result)
        with nogil:
            for i in range(count):
                self.forward_substitute(offset_by(source, i * self.n))
                for j in range(self.rank):
                    copy_entry(self.vector, j, out, i * self.rank + j)
                count_work(&work, self.n * self.n)
        return result

    def inverse_diagonal(self):
        """Return the diagonal of the inverse of the basis's block, in float64; zero off it."""
        cdef double[::1] out = np.zeros(self.n)
        cdef Index first, j, size, width, work = 0, panel = TILE_WIDTH * LANES
        cdef list memory = []
        cdef double* x = scratch(memory, self.rank * panel)
        with nogil:
            for first from 0 <= first < self.rank by panel:
                size = self.rank - first
                width = min(panel, size)
                clear(x, size * panel)
                for j in range(width):
                    x[j * panel + j] = self.scale[self.pivots[first + j]]
                solve_transposed_block(
                    self.upper.high + first * self.pitch + first, self.pitch, size, x, panel, width,
                    NULL,
                )
                column_norms(x, panel, size, width, self.norms)
                for j in range(width):
                    out[self.pivots[first + j]] = self.norms[j] * self.norms[j]
                count_work(&work, size * size * width // 8)
        return out.base

    def condition(self):
        """Estimate the norm of the inverse correlation matrix, by inverse iteration."""
        cdef Planes upper = planes(self.upper.high, NULL), x = planes(self.vector.high, NULL)
        cdef Index i, step
        cdef double norm = 1
        if self.rank + self.n_constant < self.n:
            return INFINITY
        with nogil:
            for i in range(self.rank):  # a pseudo-random start, largest at the smallest pivot
                x.high[i] = ((i * 40503 % 65536) / 32768.0 - 0.9) / upper.high[i * self.pitch + i]
            for step in range(POWER_STEPS + 1 if self.rank else 0):
                if step:
                    solve_transposed(upper, self.pitch, self.rank, x)
                    solve_upper(upper, self.pitch, self.rank, x)
                norm = sqrt(dot(x.high, x.high, self.rank))
                scale_dd(to_dd(1 / norm), x, x, self.rank)
        return norm

    cdef void forward_substitute(self, Planes vector) noexcept nogil:
        cdef Index i, j
        for i in range(self.rank):
            j = self.pivots[i]
            set_entry(self.vector, i, times(entry(vector, j), to_dd(self.scale[j])))
        solve_transposed(self.upper, self.pitch, self.rank, self.vector)

    cdef void solve_into(self, Planes vector, Planes out) noexcept nogil:
        cdef Index i, j
        self.forward_substitute(vector)
        solve_upper(self.upper, self.pitch, self.rank, self.vector)
        for i in range(self.rank):
            j = self.pivots[i]
            set_entry(out, j, times(entry(self.vector, i), to_dd(self.scale[j])))

    cdef void regress_column(self, Index column, Planes out) noexcept nogil:
        cdef Planes products = offset_by(self.scatter, column * self.size)
        cdef Index n = self.n
        self.solve_into(products, out)
        set_entry(out, n, minus(entry(self.mean, column), dot_dd(self.mean, out, n)))
        cdef DoubleDouble squares = entry(products, min(column, self.size - 1))
        set_entry(out, n + 1, minus(squares, dot_dd(products, out, n)))

    cdef void prepare(self) noexcept nogil:
        """Scale the matrix to a diagonal near one, and find each column's noise."""
        cdef Index i, j, n = self.n
        cdef int exponent
        cdef double centred, raw, resolution, ridge
        cdef Planes row, source
        cdef DoubleDouble x
        cdef vec scale
        self.n_constant = 0
        for j in range(n):
            self.pivots[j] = j
            centred = self.scatter.high[j * self.size + j]
            raw = centred + self.mean.high[self.n_means] * self.mean.high[j] * self.mean.high[j]
            resolution = self.resolution[j * self.resolution_step]
            if centred <= resolution * resolution * raw:
                self.scale[j], self.noise[j] = 0, 1
                self.n_constant += 1
                continue
            frexp(centred + self.ridge[j * self.ridge_step], &exponent)
            self.scale[j] = ldexp(1, -(exponent >> 1))
            resolution *= 1 + sqrt(<double>n)  # a combination of n columns adds their errors
            self.noise[j] = self.scale[j] * self.scale[j] * min(
                max(resolution * resolution, DD_ROUNDING) * raw, INDEPENDENT_SHARE * centred
            )
            self.noise[j] = max(self.noise[j], DD_ROUNDING)
        for i in range(n):
            row = offset_by(self.upper, i * self.pitch)
            source = offset_by(self.scatter, i * self.size)
            for j from i // LANES * LANES <= j < n by LANES:
                x, scale = load_dd(source, j, n), splat(self.scale[i]) * load(self.scale + j)
                store_dd(row, j, j + LANES, dd(x.high * scale, x.low * scale))
            ridge = self.ridge[i * self.ridge_step] * self.scale[i] * self.scale[i]
            set_entry(row, i, plus(entry(row, i), to_dd(ridge)))
            copy_entry(row, i, self.remaining, i)

    cdef void swap_columns(self, Index k, Index j) noexcept nogil:
        """Swap columns k < j of the factor so far, and of the trailing symmetric block."""
        cdef Index i, pitch = self.pitch
        for i in range(k):
            swap(self.upper, i * pitch + k, i * pitch + j)
        swap(self.upper, k * pitch + k, j * pitch + j)
        for i in range(k + 1, j):
            swap(self.upper, k * pitch + i, i * pitch + j)
        for i in range(j + 1, self.n):
            swap(self.upper, k * pitch + i, j * pitch + i)
        swap(self.remaining, k, j)
        swap(planes(self.noise, NULL), k, j)
        self.pivots[k], self.pivots[j] = self.pivots[j], self.pivots[k]

    cdef Index next_pivot(self, Index k) noexcept nogil:
        """Return the column to take next, or -1. Prefer k, within a factor of 4, to save a swap."""
        cdef Index j, n = self.n
        cdef const double* remaining = self.remaining.high
        cdef double most = 0, own = remaining[k] / self.noise[k]
        cdef vec ratios = splat(0)
        for j from k <= j < n by LANES:  # `larger` passes over the 0 / 0 of lanes past the end
            ratios = larger(
                load_some(remaining + j, n - j) / load_some(self.noise + j, n - j), ratios
            )
        for j in range(LANES):
            most = max(most, lane(ratios, j))
        if own > 1 and 4 * own > most:
            return k
        for j in range(k, n if most > 1 else 0):
            if remaining[j] / self.noise[j] == most:
                return j
        return -1

    cdef void finish_row(self, Index first, Index k) noexcept nogil:
        """Subtract the panel's earlier rows from row k, and divide it by its pivot's root."""
        cdef Index i, j, n = self.n, pitch = self.pitch, start = k // LANES * LANES
        cdef Planes above = offset_by(self.upper, first * pitch)
        cdef Planes row = offset_by(self.upper, k * pitch), remaining = self.remaining
        cdef Product update = product_of(
            above.high + k, 1, pitch, above.high + start, pitch, row.high + start, pitch, k - first
        )
        cdef DoubleDouble x
        if row.low:  # tiles would round a few bits more, beside the column's whole norm
            for i in range(first, k):
                above = offset_by(self.upper, i * pitch + k)
                add_scaled_dd(negated(entry(above, 0)), above, offset_by(row, k), n - k)
        else:
            update.sign = -1
            multiply(&update, k > first, n - start)
        copy_entry(remaining, k, row, k)
        x = divide(to_dd(1), square_root(entry(row, k)))
        scale_dd(x, offset_by(row, k), offset_by(row, k), n - k)
        for j from k <= j < n by LANES:
            x = load_dd(row, j, n)
            if row.low:
                x = minus(load_dd(remaining, j, n), times(x, x))
            else:
                x.high = multiply_add(-x.high, x.high, load_some(remaining.high + j, n - j))
            store_dd(remaining, j, n, x)

    cdef int decompose(self) except -1 nogil:
        cdef Index first, j, k, rest, work = 0, n = self.n, pitch = self.pitch
        cdef Planes panel
        cdef Product update = product_of(NULL, 1, pitch, NULL, pitch, NULL, pitch, PANEL)
        update.sign = -1
        self.prepare()
        self.rank = 0
        for first from 0 <= first < n by PANEL:
            rest = min(first + PANEL, n)
            for k in range(first, rest):
                j = self.next_pivot(k)
                if j < 0:
                    return 0
                if j != k:
                    self.swap_columns(k, j)
                self.finish_row(first, k)
                self.rank += 1
            if rest < n:
                panel = offset_by(self.upper, first * pitch + rest)
                update.out = offset_by(self.upper, rest * pitch + rest)
                update.left_norms = update.right_norms = self.norms
                if panel.low:
                    column_norms(panel.high, pitch, PANEL, n - rest, self.norms)
                add_cross_products(&update, panel, panel, n - rest, n - rest, 0, 1)
                count_work(&work, PANEL * (n - rest) * (n - rest) // 8)
        return 0
