# A regression for each window, in float64: one window in each lane of a vector.
#
# A row of `out` has the coefficients, the intercept, the forecast and, if there is room, the
# standard errors of the coefficients and the intercept.

@cython.final
cdef class LaneSolver:
    """Solves a vector's worth of windows by the sweep operator, and judges each answer.

    Sweeping the features of [S, b; b', c] leaves [-S^-1, S^-1 b; ., c - b' S^-1 b]: the
    coefficients, the residual sum of squares, and the inverse that tells the condition number.
    """

    cdef Layout at
    cdef list memory
    cdef Index n, slot_length
    cdef double ridge, condition_limit, cancellation_limit
    cdef bint centre, has_errors
    cdef const double* resolution
    cdef double* slots  # each window's moments, and then the row to forecast
    cdef vec* lanes  # the same, transposed
    cdef vec* mean
    cdef vec* matrix
    cdef vec* diagonal  # before sweeping; zero for a constant column
    cdef vec* column
    cdef vec* results  # as a row of `out`

    def __init__(self, Window window, model, bint has_errors):
        self.at, self.n, self.has_errors = window.at, window.at.size - 1, has_errors
        self.ridge, self.centre, self.memory = model.ridge, model.centre, [model]
        self.condition_limit, self.cancellation_limit = model.limits
        self.resolution = values_of(model.resolution)
        self.slot_length = self.at.length + self.at.pitch
        self.slots = scratch(self.memory, LANES * self.slot_length)
        self.lanes = <vec*>scratch(self.memory, LANES * self.slot_length)
        self.mean = self.lanes + HEADER
        self.matrix = self.mean + 2 * self.at.pitch
        self.diagonal = <vec*>scratch(self.memory, LANES * (4 * self.at.size + 1))
        self.column = self.diagonal + self.at.size
        self.results = self.column + self.at.size

    cdef void prepare(self) noexcept nogil:
        """Transpose the slots, find the constant columns, and add the ridge."""
        cdef (const double*)[LANES] slots
        cdef Index i, j, pitch = self.at.pitch
        cdef vec* a = self.matrix
        cdef vec* mean = self.mean
        cdef vec squares, noise
        for i in range(LANES):
            slots[i] = self.slots + i * self.slot_length
        transpose_columns(slots, LANES, self.slot_length, NULL, <double*>self.lanes, LANES)
        for i in range(0 if self.centre else self.n + 1):
            for j in range(i, self.n + 1):
                a[i * pitch + j] += self.lanes[WEIGHT] * mean[i] * mean[j]
            mean[i] = mean[pitch + i] = splat(0)
        for j in range(self.n):
            squares = a[j * pitch + j]
            noise = splat(self.resolution[j] * self.resolution[j]) * (
                squares + self.lanes[WEIGHT] * mean[j] * mean[j]
            )
            a[j * pitch + j] = squares + splat(self.ridge)
            self.diagonal[j] = where_less(
                larger(noise, splat(NEGLIGIBLE)), squares, a[j * pitch + j], splat(0)
            )

    cdef unsigned sweep(self) noexcept nogil:
        """Sweep the upper triangle on each column that varies. Return the unsure lanes."""
        cdef Index i, j, k, n = self.n, pitch = self.at.pitch
        cdef vec* a = self.matrix
        cdef vec* column = self.column
        cdef vec zero = splat(0), one = splat(1), inverse, factor
        cdef vec total = a[n * pitch + n], inflation = zero, is_unsure = zero
        for k in range(n):
            for j in range(n + 1):
                column[j] = a[min(j, k) * pitch + max(j, k)]
            inverse = where_less(zero, self.diagonal[k], one / column[k], zero)
            is_unsure = where_less(inverse, zero, one, is_unsure)
            for i in range(n + 1):
                factor = column[i] * inverse
                for j in range(i, n + 1):
                    a[i * pitch + j] = multiply_add(-factor, column[j], a[i * pitch + j])
            for j in range(n + 1):
                a[min(j, k) * pitch + max(j, k)] = column[j] * inverse
            a[k * pitch + k] = -inverse
        # The variance inflation factors add up to the trace of the inverse correlation matrix.
        # Less n - 1, that is about its norm where one direction is weak, and more if several are.
        for j in range(n):
            inflation -= a[j * pitch + j] * self.diagonal[j]
            if self.has_errors:  # which then depend on the rank
                is_unsure = where_less(zero, self.diagonal[j], is_unsure, one)
        is_unsure = where_less(inflation, splat(self.condition_limit + n - 1), is_unsure, one)
        factor = splat(self.cancellation_limit) * a[n * pitch + n]
        return nonzero_lanes(where_less(factor, total, one, is_unsure))

    cdef void read_fits(self) noexcept nogil:
        cdef Index j, n = self.n, pitch = self.at.pitch
        cdef vec* following = self.lanes + self.at.length
        cdef vec* mean = self.mean
        cdef vec coef, intercept = mean[n], change = mean[pitch + n]
        for j in range(n):
            coef = self.results[j] = self.matrix[j * pitch + n] + splat(0)  # never -0
            intercept = multiply_add(-coef, mean[j], intercept)
            change = multiply_add(coef, (following[j] - mean[j]) - mean[pitch + j], change)
        self.results[n], self.results[n + 1] = intercept, mean[n] + change

    cdef void read_variances(self) noexcept nogil:
        """Var(coef) = s^2 S^-1, and Var(intercept) = s^2 (1 / w + m' S^-1 m)."""
        cdef Index i, j, n = self.n, pitch = self.at.pitch
        cdef vec* a = self.matrix
        cdef vec freedom = self.lanes[COUNT] - splat(n + self.centre), row
        cdef vec variance = where_less(splat(0), freedom, a[n * pitch + n] / freedom, splat(NAN))
        cdef vec leverage = splat(self.centre) / self.lanes[WEIGHT]
        for i in range(n):
            self.results[n + 2 + i] = -variance * a[i * pitch + i]
            row = a[i * pitch + i] * self.mean[i]
            for j in range(i + 1, n):
                row = multiply_add(a[i * pitch + j] + a[i * pitch + j], self.mean[j], row)
            leverage -= row * self.mean[i]
        self.results[2 * n + 2] = variance * leverage

    cdef void solve(
        self, Table table, const Index* rows, Index count, double* out, Index width,
        uint8_t* unsure,
    ) noexcept nogil:
        """Solve the first `count` slots, which hold the windows that end at `rows`."""
        cdef const double* results = <double*>self.results
        cdef Index j, k, n = self.n
        cdef double* row
        self.prepare()
        cdef unsigned is_unsure = self.sweep()
        self.read_fits()
        if self.has_errors:
            self.read_variances()
        for k in range(count):
            row, unsure[rows[k]] = out + table.row(rows[k]) * width, is_unsure >> k & 1
            for j in range(n + 1):
                row[j] = results[j * LANES + k]
            for j in range(n + 2, width):
                row[j] = sqrt(results[j * LANES + k])
            if not isnan(results[(n + 1) * LANES + k]):
                out[table.row(rows[k] + 1) * width + n + 1] = results[(n + 1) * LANES + k]


def fit_windows(
    Table table, windows, model, Index start, Index stop, list earlier, double[:, ::1] out,
    uint8_t[::1] unsure,
):
    """Fit the windows that end at rows `start` to `stop`, and mark those that float64 may fail.

    `earlier` has what `sum_window` gave for the rows of the first group before `start`, each with
    its stop. Returns the largest magnitude that each column showed.
    """
    cdef const Index[::1] edges = windows.edges
    cdef Index i, j, g = np.searchsorted(edges, start, "right") - 1, count = 0, work = 0
    cdef Index n = table.n_features, width = out.shape[1], min_rows = model.min_rows
    cdef Window window = Window(table, windows, windows.half_life, False)
    cdef LaneSolver solver = LaneSolver(window, model, width > n + 2)
    cdef Index[LANES] rows
    cdef double* slot
    cdef double* row
    window.resume(edges[g], start, earlier)
    with nogil:
        for i in range(start, stop):
            if i == edges[g + 1]:
                g += 1
                window.restart(i)
            if table.rows and i + 2 * ROWS_AHEAD < stop:
                row = &out[table.rows[i + 2 * ROWS_AHEAD], 0]
                prefetch(row)
                prefetch(row + width - 1)
            if i == edges[g]:
                out[table.row(i), n + 1] = NAN
            slot = solver.slots + count * solver.slot_length
            window.moments_at(i, slot)
            if i + 1 < edges[g + 1]:
                out[table.row(i + 1), n + 1] = NAN  # until a fit gives a forecast
                row = <double*>window.ahead.row(i + 1) + HEADER
                for j from 0 <= j < window.at.pitch by LANES:
                    store(slot + window.at.length + j, load(row + j))
            else:
                slot[window.at.length] = NAN  # the group has no row left to forecast
            if slot[COUNT] < min_rows:
                row = &out[table.row(i), 0]
                for j in range(width):
                    if j != n + 1:
                        row[j] = NAN
            else:
                rows[count] = i
                count += 1
            if count == LANES or (count and i + 1 == stop):
                solver.solve(table, rows, count, &out[0, 0], width, &unsure[0])
                count = 0
            count_work(&work, window.at.length * (n + 8) // LANES)
    return np.maximum(
        vector_of(window.ahead.largest, n + 1), vector_of(window.behind.largest, n + 1)
    )
