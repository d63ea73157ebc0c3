# The elastic net: coordinate descent finds the support, and Newton's method finishes.
#
# Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, over lower <= w <= upper.

cdef enum:
    # A factorisation under this many multiply-adds is always worth its exact answer.
    CHEAP_FACTOR = 2_000_000
    # How much faster a multiply-add runs in tiles than in a sweep, which waits for memory.
    TILE_ADVANTAGE = 6
    MOST_REFINEMENTS = 12

# A correlation's rounding error, in units of the magnitudes that were summed to make it.
cdef double CORRELATION_NOISE = 8 * DBL_EPSILON


@cython.final
cdef class CoordinateDescent:
    """A solver for one quadratic. `penalty` has rows of L1 and L2 weights and of bounds."""

    cdef Quadratic problem
    cdef SupportFactor factor
    cdef object sources
    cdef list memory
    cdef Index size, work
    cdef const double* l1_weights
    cdef const double* l2_weights
    cdef const double* lower
    cdef const double* upper
    cdef double l1, l2, squares
    cdef double* coef
    cdef double* norms  # of the columns
    cdef double* slopes
    cdef double* step
    cdef Index* entering
    cdef Index* factored  # flags

    def __init__(
        self, Quadratic problem, const double[:, ::1] penalty, double[::1] coef,
        SupportFactor factor=None,
    ):
        cdef Index j, n = problem.size
        if factor is not None and not isinstance(problem, Gram):
            raise TypeError("Newton steps need a Gram matrix")
        self.problem, self.factor, self.size = problem, factor, n
        self.sources, self.memory = (penalty, coef), []
        self.l1_weights, self.l2_weights = &penalty[0, 0], &penalty[1, 0]
        self.lower, self.upper, self.coef = &penalty[2, 0], &penalty[3, 0], &coef[0]
        self.norms = scratch(self.memory, 5 * n)
        self.slopes, self.step = self.norms + n, self.norms + 2 * n
        self.entering, self.factored = <Index*>(self.norms + 3 * n), <Index*>(self.norms + 4 * n)
        for j in range(n):
            self.norms[j] = sqrt(problem.diagonal[j])

    def path(self, const double[::1] l1, const double[::1] l2, double tol, Index max_iter):
        """Solve for each pair of strengths in turn, starting from and updating `coef`.

        Returns the coefficients, duality gaps, sums of squares and sweep counts.
        """
        cdef Index k, n = l1.shape[0]
        cdef double[:, ::1] coefs = np.empty((n, self.size))
        cdef double[::1] gaps = np.empty(n), squares = np.empty(n)
        cdef Index[::1] sweeps = np.empty(n, dtype=np.intp)
        with nogil:
            self.refresh()
            for k in range(n):
                self.l1, self.l2 = l1[k], l2[k]
                sweeps[k] = self.solve(tol, max_iter, &gaps[k])
                squares[k] = self.squares
                copy(self.coef, &coefs[k, 0], self.size)
        return coefs.base, gaps.base, squares.base, sweeps.base

    cdef int refresh(self) except -1 nogil:
        self.squares = self.problem.refresh(self.coef)
        return spend(&self.work, self.problem.sweep_cost())

    cdef Index solve(self, double tol, Index max_iter, double* gap) except -1 nogil:
        cdef Index sweeps = 0, swept = 0
        cdef bint exact = False  # whether the support's coefficients are at their optimum
        if self.factor is not None and self.factor.size and self.factor.ridge == self.l2:
            self.newton()  # follow the old support first, or the sweep admits false columns
            self.refresh()
            exact = True
        while True:
            self.sweep(exact)
            sweeps += 1
            # Sweep until that has cost as much as the factor would: at worst twice the best.
            swept += self.problem.sweep_cost()
            exact = self.factor is not None and self.factor_cost() <= CHEAP_FACTOR + swept
            if exact:
                self.newton()
            if exact or sweeps % 4 == 0 or sweeps == max_iter:
                self.refresh()
                gap[0] = self.duality_gap()
                if gap[0] <= tol or sweeps >= max_iter:
                    break
        if exact and (<Gram>self.problem).matrix.low:
            self.refine()
            gap[0] = self.duality_gap()
        return sweeps

    cdef inline bint is_free(self, Index j) noexcept nogil:
        """Whether the objective is smooth in coefficient j where it stands."""
        cdef double w = self.coef[j]
        return (
            self.lower[j] < w < self.upper[j] and self.norms[j] > 0
            and (w != 0 or self.l1 * self.l1_weights[j] == 0)
        )

    cdef double noise(self) noexcept nogil:
        """Return the rounding error of a correlation with a column of unit norm."""
        cdef Index j
        cdef double magnitude = sqrt(self.problem.total)
        for j in range(self.size):
            magnitude += fabs(self.coef[j]) * self.norms[j]
        return CORRELATION_NOISE * magnitude

    cdef void sweep(self, bint skip_free) noexcept nogil:
        """Minimise over each coefficient in turn."""
        cdef Index j
        cdef double w, old, pull, threshold, curvature, noise = self.noise()
        for j in range(self.size):
            if skip_free and self.is_free(j):
                continue
            old, threshold = self.coef[j], self.l1 * self.l1_weights[j]
            pull = self.problem.correlation(j) + self.problem.diagonal[j] * old
            curvature = self.problem.diagonal[j] + self.l2 * self.l2_weights[j]
            if old == 0 and fabs(pull) <= threshold + noise * self.norms[j] / 2:
                continue  # rounding alone must not bring in a duplicate of an active column
            w = soft_threshold(pull, threshold) / curvature if curvature > 0 else 0
            w = min(max(w, self.lower[j]), self.upper[j])
            if w != old:
                self.problem.move(j, w - old)
                self.coef[j] = w

    cdef Index factor_cost(self) noexcept nogil:
        cdef Index j, free = 0, kept = self.factor.size if self.factor.ridge == self.l2 else 0
        for j in range(self.size):
            free += self.is_free(j)
        return max(free - kept, 0) * free * free // (3 * TILE_ADVANTAGE)

    cdef int update_factor(self) except -1 nogil:
        cdef Index i, j, count = 0
        if self.factor.ridge != self.l2:
            self.factor.size, self.factor.ridge = 0, self.l2
        memset(self.factored, 0, self.size * sizeof(Index))
        for i in reversed(range(self.factor.size)):
            j = self.factor.columns[i]
            if self.is_free(j):
                self.factored[j] = True
            else:
                self.factor.remove(i, NULL)
                spend(&self.work, self.factor.size * self.factor.size)
        for j in range(self.size):
            if not self.factored[j] and self.is_free(j):
                self.entering[count] = j
                count += 1
        return self.factor.extend(
            self.entering, count, (<Gram>self.problem).matrix.high, (<Gram>self.problem).pitch,
            self.l2_weights, (<Gram>self.problem).pitch,
        )

    cdef double newton(self) except -1 nogil:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound.

        Returns the size of the last step, in units of the target.
        """
        cdef Index i, j, blocker
        cdef double w, wall, stop = 0, length, moved
        self.update_factor()
        for i in range(self.factor.size):
            j = self.factor.columns[i]
            w = self.coef[j]
            self.slopes[i] = (
                self.problem.correlations[j] - self.l2 * self.l2_weights[j] * w
                - copysign(self.l1 * self.l1_weights[j], w)
            )
        cdef Planes upper = self.factor.triangle()
        solve_transposed(upper, self.factor.pitch, self.factor.size, planes(self.slopes, NULL))
        while True:
            copy(self.slopes, self.step, self.factor.size)
            solve_upper(upper, self.factor.pitch, self.factor.size, planes(self.step, NULL))
            spend(&self.work, self.factor.size * self.factor.size)
            length, blocker, moved = 1, -1, 0
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                wall = self.wall(j, self.step[i])
                if fabs(wall - self.coef[j]) < length * fabs(self.step[i]):
                    length, blocker, stop = fabs((wall - self.coef[j]) / self.step[i]), i, wall
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                w, wall = self.coef[j] + length * self.step[i], self.wall(j, self.step[i])
                self.coef[j] = min(w, wall) if self.step[i] > 0 else max(w, wall)
                self.slopes[i] *= 1 - length
                moved = max(moved, fabs(length * self.step[i]) * self.norms[j])
            if blocker < 0:
                return moved
            self.coef[self.factor.columns[blocker]] = stop
            for i in reversed(range(self.factor.size)):
                if not self.is_free(self.factor.columns[i]):
                    self.factor.remove(i, self.slopes)

    cdef inline double wall(self, Index j, double direction) noexcept nogil:
        """Return the first bound or kink that coefficient j meets in a direction."""
        cdef bint kink = self.l1 * self.l1_weights[j] > 0
        if direction > 0:
            return min(self.upper[j], 0) if kink and self.coef[j] < 0 else self.upper[j]
        return max(self.lower[j], 0) if kink and self.coef[j] > 0 else self.lower[j]

    cdef int refine(self) except -1 nogil:
        """With double-double correlations, more Newton steps win back the factor's error."""
        cdef double moved, previous = INFINITY
        cdef Index _round
        for _round in range(MOST_REFINEMENTS):
            moved = self.newton()
            self.refresh()
            if moved <= 64 * self.noise() or moved > previous / 2:
                break
            previous = moved
        return 0

    cdef double duality_gap(self) noexcept nogil:
        """Return a bound on the objective's distance from its minimum.

        The L2 term counts as extra rows of X. The dual point is the residual, shrunk until
        it is feasible, which with h the rest of the penalty and c the correlations gives
        (1 - shrink)^2 |r|^2 / 2 + sum of h(w) + h*(shrink c) - shrink c w. A correlation
        within its rounding error of the optimality condition counts as meeting it.
        """
        cdef Index j
        cdef double w, c, l1, l2, least, most, slack, gap = 0, shrink = 1
        cdef double squares = self.squares, noise = self.noise()
        for j in range(self.size):
            w, l1, l2 = self.coef[j], self.l1 * self.l1_weights[j], self.l2 * self.l2_weights[j]
            c = self.problem.correlations[j] - l2 * w
            squares += l2 * w * w
            least = -INFINITY if w <= self.lower[j] else l1 if w > 0 else -l1
            most = INFINITY if w >= self.upper[j] else -l1 if w < 0 else l1
            slack = noise * self.norms[j] + CORRELATION_NOISE * (l1 + l2 * fabs(w))
            if least - slack <= c <= most + slack:
                c = min(max(c, least), most)
            self.slopes[j] = c
            if (c > l1 and self.upper[j] == INFINITY) or (c < -l1 and self.lower[j] == -INFINITY):
                shrink = min(shrink, l1 / fabs(c))
        for j in range(self.size):
            w, l1, c = self.coef[j], self.l1 * self.l1_weights[j], shrink * self.slopes[j]
            most = min(max(0.0, self.lower[j]), self.upper[j])  # where c w - h(w) peaks
            if c > l1 and self.upper[j] < INFINITY:
                most = self.upper[j]
            elif c < -l1 and self.lower[j] > -INFINITY:
                most = self.lower[j]
            gap += c * (most - w) - l1 * (fabs(most) - fabs(w))
        return max(gap + (1 - shrink) * (1 - shrink) * squares / 2, 0.0)


def largest_excess(
    const double[:, ::1] correlations, const double[::1] l1, const double[:, ::1] penalty,
    const double[::1] scale,
):
    """Return, for each strength, the most that a scaled pull from zero exceeds its penalty."""
    cdef Index j, k, n = l1.shape[0]
    cdef double[::1] out = np.zeros(n)
    cdef vec c, pull, most, strengths
    with nogil:
        for k from 0 <= k < n by LANES:
            most, strengths = splat(0), load_some(&l1[k], n - k)
            for j in range(correlations.shape[0]):
                c = load_some(&correlations[j, k], n - k)
                pull = larger(c * splat(penalty[3, j] > 0), -c * splat(penalty[2, j] < 0))
                most = larger(most, (pull - strengths * splat(penalty[0, j])) * splat(scale[j]))
            store_some(&out[k], most, n - k)
    return out.base
