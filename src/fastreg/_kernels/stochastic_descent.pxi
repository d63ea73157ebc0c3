# One epoch of stochastic or mini-batch descent, over a table's rows in the table's order.
#
# Iterates are averaged with weights such that the first t sum to t^3, called the mass. Summing by
# parts, the average is w - lag / t^3, where lag adds up each change in w times the mass before it.
# So a coefficient that does not change needs no update.

cdef enum:
    EPOCH_BLOCK_ROWS = 32  # rows copied at once; earlier steps prefetch them

cdef enum:  # the rows of `dense`
    DENSE_COEF, DENSE_VELOCITY, DENSE_LAG, DENSE_SCALING, DENSE_CENTRE

cdef enum:  # the rows of `sparse`
    SPARSE_COEF, SPARSE_LAG, SPARSE_SCALING


@cython.final
cdef class Epoch:
    """Steps on the stored columns and the intercept, and lazy steps on the sparse columns.

    `dense` has rows of parameters, velocities, lags, step scalings and centres, with the
    intercept last. `sparse` has rows of coefficients, lags and step scalings.
    """

    cdef Table table
    cdef list memory
    cdef double[:, ::1] dense, sparse
    cdef double rate, power, decay_steps, l1, l2, momentum, weight_scale
    cdef bint cautious  # clip each row's step so that it cannot overshoot that row's target
    cdef bint clipped
    cdef Index batch_size, width, pitch, depth
    cdef double* block
    cdef double* w  # these four are padded copies: a masked store would stall the next load
    cdef double* velocity
    cdef double* lag
    cdef double* scaling
    cdef double* gradient
    cdef double* penalised  # the scalings, but zero for the intercept
    cdef double* errors  # of the batch's rows
    # A sparse coefficient takes the proximal steps that it skipped when it is next read.
    cdef double rate_sum, mass  # the sum of the rates so far, and the mass of the average
    cdef double* last_update  # the rate_sum and mass, for each sparse column

    def __init__(
        self, Table table, double[:, ::1] dense, double[:, ::1] sparse, Index batch_size,
        double rate, double power, double decay_steps, double momentum, double l1, double l2,
        double weight_scale, bint cautious,
    ):
        cdef Index i
        self.table, self.dense, self.sparse, self.memory = table, dense, sparse, []
        self.rate, self.power, self.decay_steps = rate, power, decay_steps
        self.momentum, self.l1, self.l2 = momentum, l1, l2
        self.weight_scale, self.cautious = weight_scale, cautious
        self.batch_size, self.width = min(batch_size, table.n_rows), dense.shape[1]
        self.pitch = round_up(self.width + 1, LANES)  # the target follows the ones
        self.depth = EPOCH_BLOCK_ROWS
        self.block = scratch(self.memory, (self.depth + 6) * self.pitch)
        for i in range(self.depth):
            self.block[i * self.pitch + self.width - 1] = 1
        self.gradient = self.block + self.depth * self.pitch
        self.penalised = self.gradient + self.pitch
        self.w, self.velocity = self.gradient + 2 * self.pitch, self.gradient + 3 * self.pitch
        self.lag, self.scaling = self.gradient + 4 * self.pitch, self.gradient + 5 * self.pitch
        for i in range(<Index>DENSE_CENTRE):
            copy(&dense[i, 0], self.w + i * self.pitch, self.width)
        copy(&dense[DENSE_SCALING, 0], self.penalised, self.width - 1)
        if table.indptr:
            self.errors = scratch(self.memory, self.batch_size)
            if l1 or l2:
                self.last_update = scratch(self.memory, 2 * sparse.shape[1])

    def run(self, Index step):
        """Take the steps that follow `step` earlier ones.

        Returns the new count, and whether any row's step was clipped.
        """
        cdef Index i, j, first = 0, last, loaded = 0, n_loaded = 0, work = 0, n = self.table.n_rows
        cdef double rate, decay, error, share
        cdef double* x
        with nogil:
            self.mass = cube(step)
            for j in range(self.sparse.shape[1] if self.last_update else 0):
                self.last_update[2 * j + 1] = self.mass
            while first < n:
                last, decay = min(first + self.batch_size, n), 1 + step / self.decay_steps
                rate = self.rate
                if self.power:
                    rate /= decay if self.power == 1 else sqrt(decay)
                share = self.weight_scale / (last - first)
                for i in range(first, last):
                    if i == loaded + n_loaded:
                        loaded, n_loaded = i, min(self.depth, n - i)
                        self.load(loaded, n_loaded)
                        count_work(&work, 16 * n_loaded * self.pitch)
                    self.table.fetch(min(i + 2 * self.depth, n - 1))
                    x = self.block + (i - loaded) * self.pitch
                    error = self.scaled_error(i, x, share * self.table.weight(i), rate)
                    if self.errors:
                        self.errors[i - first] = error
                    if i + 1 < last:
                        add_scaled(error, x, self.gradient, self.pitch)
                    else:
                        self.step_dense(rate, error, x)
                if self.errors:
                    for i in range(first, last):
                        self.step_sparse(i, rate * self.errors[i - first] / (1 - self.momentum))
                step, first = step + 1, last
                self.rate_sum, self.mass = self.rate_sum + rate, cube(step)
            for j in range(self.sparse.shape[1] if self.last_update else 0):
                self.lazy_update(j)
            for i in range(<Index>DENSE_SCALING):
                copy(self.w + i * self.pitch, &self.dense[i, 0], self.width)
        return step, self.clipped

    cdef void load(self, Index start, Index count) noexcept nogil:
        self.table.load_stored(
            start, count, &self.dense[DENSE_CENTRE, 0], self.block, self.pitch, True
        )
        self.table.load_targets(start, count, NULL, self.block + self.width, self.pitch)

    cdef inline double scaled_error(
        self, Index i, const double* x, double share, double rate
    ) noexcept nogil:
        """Return row i's prediction error times its share of the step."""
        cdef Index e, j, n = self.width, row
        cdef vec fitted = splat(0), squares = fitted, values
        for j from 0 <= j < n by LANES:
            values = load(x + j)
            fitted = multiply_add(values, load(self.w + j), fitted)
            squares = multiply_add(values * values, load(self.scaling + j), squares)
        cdef double error = lane_sum(fitted) - x[n], curvature = lane_sum(squares), value
        if self.errors:
            row = self.table.row(i)
            for e in range(self.table.indptr[row], self.table.indptr[row + 1]):
                j, value = self.table.indices[e], self.table.values[e]
                if self.last_update:
                    self.lazy_update(j)
                error += value * self.sparse[SPARSE_COEF, j]
                curvature += value * value * self.sparse[SPARSE_SCALING, j]
        if self.cautious and rate * share * curvature > 1 - self.momentum:
            share, self.clipped = (1 - self.momentum) / (rate * curvature), True
        return error * share

    cdef inline void step_dense(self, double rate, double error, const double* x) noexcept nogil:
        """Step along the batch's gradient: `self.gradient` plus error * x for its last row."""
        cdef Index j
        cdef vec g, old, new, change, bound
        for j from 0 <= j < self.width by LANES:
            g = multiply_add(splat(error), load(x + j), load(self.gradient + j))
            store(self.gradient + j, splat(0))
            old = load(self.w + j)
            new = multiply_add(splat(-rate) * load(self.scaling + j), g, old)
            if self.momentum:
                new = multiply_add(splat(self.momentum), load(self.velocity + j), new)
            if self.l1 or self.l2:
                change = splat(rate) * load(self.penalised + j)
                bound = change * splat(self.l1)
                new = new - smaller(larger(new, -bound), bound)
                new = new / multiply_add(change, splat(self.l2), splat(1))
            change = new - old
            store(self.w + j, new)
            store(self.velocity + j, change)
            change = multiply_add(splat(self.mass), change, load(self.lag + j))
            store(self.lag + j, change)

    cdef inline void step_sparse(self, Index i, double amount) noexcept nogil:
        """Step on row i's entries, with momentum's geometric series summed at once."""
        cdef Index e, j, row = self.table.row(i)
        cdef double change
        for e in range(self.table.indptr[row], self.table.indptr[row + 1]):
            j = self.table.indices[e]
            change = -amount * self.table.values[e] * self.sparse[SPARSE_SCALING, j]
            self.sparse[SPARSE_COEF, j] += change
            self.sparse[SPARSE_LAG, j] += self.mass * change

    cdef inline void lazy_update(self, Index j) noexcept nogil:
        cdef double* last = self.last_update + 2 * j
        cdef double old = self.sparse[SPARSE_COEF, j]
        cdef double skipped = (
            (self.rate_sum - last[0]) * self.sparse[SPARSE_SCALING, j] / (1 - self.momentum)
        )
        cdef double new = soft_threshold(old, skipped * self.l1) / (1 + skipped * self.l2)
        self.sparse[SPARSE_COEF, j] = new
        self.sparse[SPARSE_LAG, j] += (new - old) * (self.mass + last[1]) / 2
        last[0], last[1] = self.rate_sum, self.mass


cdef inline double cube(double x) noexcept nogil:
    return x * x * x
