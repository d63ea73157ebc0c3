# A regression for each window that float64 cannot be trusted with: in double-double, by the pivoted
# factor and with the rules for dependent columns that a fit to those rows alone has.

cdef double NULL_NOISE = 8  # an entry of a null vector is noise under this many roundings
cdef double HARMLESS_SHARE = 1e-4  # of the variance, which seeking the least norm may cost
cdef double FAINT_RIDGE = 1e-8  # a scaled pivot under which rounding blurs a ridge's null space
cdef double ESTIMABLE = 1e-10  # a null vector moves the intercept if its terms cancel less


cdef DoubleDouble quadratic_form(Planes matrix, Index pitch, Planes x, Index n) noexcept nogil:
    cdef DoubleDouble total = to_dd(0)
    cdef Index j
    for j in range(n):
        total = plus(total, times(entry(x, j), dot_dd(offset_by(matrix, j * pitch), x, n)))
    return total


@cython.final
cdef class PreciseSolver:
    """Solves one window at a time."""

    cdef Layout at
    cdef list memory
    cdef Index n, n_null
    cdef bint centre, is_ridge
    cdef Factor factor, unpenalised, null_factor
    cdef Planes mean, scatter, null_products
    cdef Planes fit, null_vectors, u, v  # rows of n + 2; the last two are for any use

    def __init__(self, Window window, model):
        cdef Index n = window.at.size - 1
        self.at, self.n, self.memory = window.at, n, []
        self.centre, self.is_ridge = model.centre, model.ridge > 0
        mean, scatter = np.zeros((2, n + 2)), np.zeros((2, n + 1, n + 1))
        self.factor = Factor(mean, scatter, n, model.ridge, model.resolution)
        self.unpenalised = Factor(mean, scatter, n, 0.0, model.resolution)
        self.null_factor = Factor(mean.copy(), scatter.copy(), n, 0.0, DBL_EPSILON)
        self.mean, self.scatter = self.factor.mean, self.factor.scatter
        self.null_products = self.null_factor.scatter
        self.fit = scratch_planes(self.memory, (n + 3) * (n + 2), True)
        self.u, self.v = offset_by(self.fit, n + 2), offset_by(self.fit, 2 * (n + 2))
        self.null_vectors = offset_by(self.fit, 3 * (n + 2))

    cdef inline double norm(self, Index j) noexcept nogil:
        return sqrt(self.scatter.high[j * (self.n + 2)])

    cdef int solve(self, const double* moments) except -1 nogil:
        """Put the coefficients, the intercept and the residual sum of squares in `fit`."""
        cdef Index i, j, n = self.n, size = n + 1
        cdef Planes scatter = scatter_in(self.at, moments)
        for i in range(size):
            copy_entry(mean_in(self.at, moments), i, self.mean, i)
            for j in range(size):
                copy_entry(scatter, i * self.at.pitch + j, self.scatter, i * size + j)
        set_entry(self.mean, size, weight_in(moments))
        if not self.centre:
            move_to_origin(self.mean, self.scatter, size, size)
        for j in range(n):
            if self.scatter.high[j * size + j] <= NEGLIGIBLE:
                set_entry(self.scatter, j * size + j, to_dd(0))
        self.factor.decompose()
        clear_planes(self.fit, n + 2)
        self.factor.regress_column(n, self.fit)
        self.n_null = 0
        if self.factor.rank + self.factor.n_constant < n:
            self.find_null_vectors(self.factor, moments[COUNT])
        elif self.is_ridge and moments[COUNT] > n and self.has_faint_ridge():
            self.unpenalised.decompose()
            self.find_null_vectors(self.unpenalised, moments[COUNT])
        if self.n_null:
            self.seek_least_norm()
        return 0

    cdef bint has_faint_ridge(self) noexcept nogil:
        cdef Index k
        for k in range(self.factor.rank):
            if self.factor.upper.high[k * self.factor.pitch + k] < FAINT_RIDGE:
                return True
        return False

    cdef void find_null_vectors(self, Factor factor, double n_rows) noexcept nogil:
        """For each dependent column that varies, find the combination that vanishes."""
        cdef Index i, j, k, n = self.n
        cdef Planes vector
        cdef double noise, mean
        cdef bint is_exact = factor.rank + self.centre >= n_rows  # too few rows, and not rounding
        for k in range(factor.rank, n):
            j, vector = factor.pivots[k], offset_by(self.null_vectors, self.n_null * (n + 2))
            if factor.scale[j] == 0:
                continue
            clear_planes(vector, n + 2)
            factor.regress_column(j, vector)
            mean = self.mean.high[j]
            noise = sqrt(self.norm(j) * self.norm(j) + self.mean.high[n + 1] * mean * mean)
            noise *= DD_ROUNDING if is_exact else NULL_NOISE * factor.resolution[j]
            noise = min(noise, 1e-3 * self.norm(j))
            for i in range(n):  # noise on a column in small units would be huge in its coefficient
                if fabs(vector.high[i]) * self.norm(i) <= noise:
                    set_entry(vector, i, to_dd(0))
            set_entry(vector, j, to_dd(-1))
            self.n_null += 1

    cdef int seek_least_norm(self) except -1 nogil:
        """Take from the coefficients w their part in the null space: V' (V V')^-1 V w."""
        cdef Index i, j, n = self.n, size = n + 1
        cdef Planes vector, amounts = self.u, shift = self.v
        cdef DoubleDouble product
        cdef double rounding = 0, cost
        clear_planes(self.null_products, size * size)
        for i in range(self.n_null):
            vector = offset_by(self.null_vectors, i * (n + 2))
            set_entry(self.null_products, n * size + i, dot_dd(vector, self.fit, n))
            for j in range(i, self.n_null):
                product = dot_dd(vector, offset_by(self.null_vectors, j * (n + 2)), n)
                set_entry(self.null_products, i * size + j, product)
        self.null_factor.decompose()
        clear_planes(amounts, n)
        clear_planes(shift, n)
        self.null_factor.solve_into(offset_by(self.null_products, n * size), amounts)
        for i in range(self.n_null):
            add_scaled_dd(entry(amounts, i), offset_by(self.null_vectors, i * (n + 2)), shift, n)
        for j in range(n):  # columns at the edge of dependence give inexact vectors
            rounding += DBL_EPSILON * fabs(self.fit.high[j] - shift.high[j]) * self.norm(j)
        cost = to_double(quadratic_form(self.scatter, size, shift, n)) + rounding * rounding
        if self.is_ridge or cost <= HARMLESS_SHARE * self.scatter.high[size * size - 1]:
            add_scaled_dd(to_dd(-1), shift, self.fit, n)
            set_entry(self.fit, n, plus(entry(self.fit, n), dot_dd(self.mean, shift, n)))
        return 0

    cdef double forecast(self, const double* x) noexcept nogil:
        cdef DoubleDouble total = dot_dd(planes(<double*>x, NULL), self.fit, self.n)
        return to_double(plus(total, entry(self.fit, self.n)))

    cdef void find_errors(
        self, const double* moments, const double* squared, double* out
    ) noexcept nogil:
        """Write the standard errors, from the moments whose decay factors d are `squared`.

        A row of weight w has the variance s^2 / w. An estimate is the sum of w d (c - u'(x - m)) y,
        with c = 0 and u = -S^-1 e_j for a coefficient, and c = 1 / W and u = S^-1 m for the
        intercept. Its variance is s^2 (u' S2 u + W2 (c - u'(m2 - m))^2). The residual sum of
        squares expects s^2 (sum of d (1 - leverage)). Without decay these are the usual formulas.
        """
        cdef Index j, n = self.n, pitch = self.at.pitch
        cdef Planes u = self.u, v = self.v, scatter = scatter_in(self.at, squared)
        cdef double c, moved, variance, weight = squared[WEIGHT]
        cdef double freedom = moments[DECAYED_COUNT] - self.centre * weight / moments[WEIGHT]
        for j in range(n + 1):
            clear_planes(u, n)
            clear_planes(v, n + 1)
            v.high[j] = 1
            self.factor.solve_into(v if j < n else self.mean, u)
            scale_dd(to_dd(1), mean_in(self.at, squared), v, n)
            add_scaled_dd(to_dd(-1), self.mean, v, n)
            moved = to_double(dot_dd(u, v, n))
            c = self.centre / moments[WEIGHT] if j == n else 0
            out[j] = to_double(quadratic_form(scatter, pitch, u, n))
            out[j] += weight * (c - moved) * (c - moved)
            if j < n:
                freedom -= to_double(dot_dd(offset_by(scatter, j * pitch), u, n))
                freedom -= weight * moved * v.high[j]
        variance = NAN
        if moments[COUNT] > self.factor.rank + self.centre and freedom > 0:
            variance = max(self.fit.high[n + 1], 0.0) / freedom
        for j in range(n + 1):
            out[j] = sqrt(variance) * sqrt(out[j])
        self.mark_inestimable(out)

    cdef void mark_inestimable(self, double* errors) noexcept nogil:
        """Give NaN to each term that the window's rows do not determine."""
        cdef Index j, k, n = self.n
        cdef Planes vector
        cdef double size, root_weight = sqrt(self.mean.high[n + 1])
        for j in range(n):
            if self.factor.scale[j] == 0:
                errors[j] = NAN
                if fabs(self.mean.high[j]) > sqrt(NEGLIGIBLE):
                    errors[n] = NAN
        for k in range(self.n_null):
            vector, size = offset_by(self.null_vectors, k * (n + 2)), 0
            for j in range(n):
                if vector.high[j] != 0:
                    errors[j] = NAN
                    size += fabs(vector.high[j]) * (
                        ESTIMABLE * self.norm(j) / root_weight
                        + NULL_NOISE * self.factor.resolution[j] * fabs(self.mean.high[j])
                    )
            if fabs(to_double(dot_dd(self.mean, vector, n))) > size:
                errors[n] = NAN


def refit_windows(
    Table table, windows, model, Index start, Index stop, list earlier, list earlier_squared,
    double[:, ::1] out, const uint8_t[::1] unsure,
):
    """Fit again, in double-double, the windows from `start` to `stop` that are marked `unsure`.

    Standard errors under a half-life also need `earlier_squared`: the sums for half that half-life.
    """
    cdef const Index[::1] edges = windows.edges
    cdef Index i, g = np.searchsorted(edges, start, "right") - 1, n = table.n_features, work = 0
    cdef bint has_errors = out.shape[1] > n + 2
    cdef Window window = Window(table, windows, windows.half_life, True), second = window
    cdef PreciseSolver solver = PreciseSolver(window, model)
    cdef double* moments = scratch(solver.memory, window.at.length)
    cdef double* squared = moments
    window.resume(edges[g], start, earlier)
    if has_errors and window.half_life < INFINITY:
        second = Window(table, windows, window.half_life / 2, True)
        second.resume(edges[g], start, earlier_squared)
        squared = scratch(solver.memory, window.at.length)
    with nogil:
        for i in range(start, stop):
            if not unsure[i]:
                continue
            if i >= edges[g + 1]:
                while i >= edges[g + 1]:
                    g += 1
                window.restart(edges[g])
                second.restart(edges[g])
            window.moments_at(i, moments)
            solver.solve(moments)
            copy(solver.fit.high, &out[table.row(i), 0], n + 1)
            if i + 1 < edges[g + 1]:
                out[table.row(i + 1), n + 1] = solver.forecast(window.ahead.row(i + 1) + HEADER)
            if squared != moments:
                second.moments_at(i, squared)
            if has_errors:
                solver.find_errors(moments, squared, &out[table.row(i), n + 2])
            count_work(&work, window.at.length * (n + 8))
