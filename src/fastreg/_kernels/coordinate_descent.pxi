# The elastic net: coordinate descent finds the support, and Newton's method finishes.
#
# Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, over lower <= w <= upper.

cdef enum:
    # A factorisation under this many multiply-adds is always worth its exact answer.
    CHEAP_FACTOR = 2_000_000
    # How much faster a multiply-add runs in tiles than in a sweep, which waits for memory.
    TILE_ADVANTAGE = 6
    MOST_REFINEMENTS = 12
    PATIENT_STEPS = 16  # Newton steps; if it takes more, errors in the factor are the likely reason

# A correlation's rounding error, in units of the magnitudes that were summed to make it.
cdef double CORRELATION_NOISE = 8 * DBL_EPSILON
# Sweeps have stalled when one gains this share of what the one before gained.
cdef double STALLED = 0.6

cdef struct Progress:
    double gain  # about twice the fall in the objective
    double violation  # the largest, of an optimality condition


@cython.final
cdef class CoordinateDescent:
    """A solver for one quadratic. `penalty` has rows of L1 and L2 weights and of bounds.

    With a double-double Gram matrix the coefficients have low parts too: where they cancel,
    rounding them would swamp the correlations.
    """

    cdef Quadratic problem
    cdef SupportFactor factor
    cdef object sources
    cdef list memory
    cdef Index size, work, n_sweeps
    cdef bint precise
    cdef const double* l1_weights
    cdef const double* l2_weights
    cdef const double* lower
    cdef const double* upper
    cdef double l1, l2, squares, gap, rounding
    cdef double moved  # the size of the last Newton step, in units of the target
    cdef double* coef
    cdef double* low  # parts of the coefficients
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
        self.precise = factor is not None and (<Gram>problem).matrix.low != NULL
        self.rounding = WIDE_NOISE if self.precise else CORRELATION_NOISE
        self.norms = scratch(self.memory, 6 * n)
        self.slopes, self.step, self.low = self.norms + n, self.norms + 2 * n, self.norms + 5 * n
        self.entering, self.factored = <Index*>(self.norms + 3 * n), <Index*>(self.norms + 4 * n)
        for j in range(n):
            self.norms[j] = sqrt(problem.diagonal[j])

    def path(self, const double[::1] l1, const double[::1] l2, double tol, Index max_iter):
        """Solve for each pair of strengths in turn, starting from and updating `coef`.

        Returns the coefficients, duality gaps, doubts, sums of squares and sweep counts. With no
        factor, it gives up on a pair once the sweeps stall.
        """
        cdef Index k, n = l1.shape[0]
        cdef double[:, ::1] coefs = np.empty((n, self.size))
        cdef double[::1] gaps = np.empty(n), doubts = np.empty(n), squares = np.empty(n)
        cdef Index[::1] sweeps = np.empty(n, dtype=np.intp)
        with nogil:
            self.problem.restart(self.parameters())
            for k in range(n):
                self.l1, self.l2 = l1[k], l2[k]
                sweeps[k] = self.solve(tol, max_iter)
                gaps[k], doubts[k], squares[k] = self.gap, self.doubt(), self.squares
                copy(self.coef, &coefs[k, 0], self.size)
        return coefs.base, gaps.base, doubts.base, squares.base, sweeps.base

    cdef inline Planes parameters(self) noexcept nogil:
        return planes(self.coef, self.low if self.precise else NULL)

    cdef int refresh(self) except -1 nogil:
        self.squares = self.problem.refresh(self.parameters())
        return spend(&self.work, self.problem.sweep_cost())

    cdef Index solve(self, double tol, Index max_iter) except -1 nogil:
        cdef Index sweeps = 0, steps = 0, cost = self.problem.sweep_cost()
        cdef bint exact = False  # whether the support's coefficients are at their optimum
        cdef bint stalled
        cdef Progress progress = Progress(INFINITY, INFINITY)
        cdef double before
        if self.factor is not None and self.factor.size and self.factor.ridge == self.l2:
            self.newton()  # follow the old support first, or the sweep admits false columns
            self.refresh()
            exact = True
        while True:
            before, progress = progress.gain, self.sweep(exact)
            sweeps += 1
            spend(&self.work, cost)
            # Sweep until that has cost as much as the factor would: at worst twice the best.
            exact = self.factor is not None and self.factor_cost() <= CHEAP_FACTOR + sweeps * cost
            stalled = self.factor is None and progress.gain >= STALLED * before
            if exact:
                steps += 1
                self.finish(tol, steps % PATIENT_STEPS == 0)
            # After a sweep, the gap is about the violation times the coefficients' sum.
            elif stalled or sweeps >= max_iter or progress.violation * self.l1_norm() <= 4 * tol:
                self.refresh()
                self.gap = self.duality_gap()
            else:
                continue
            if self.gap <= tol or stalled or sweeps >= max_iter:
                return sweeps

    cdef int finish(self, double tol, bint refactor) except -1 nogil:
        """Solve on the support, as accurately as the Gram matrix allows, and find the gap."""
        if refactor:
            self.factor.forget(self.precise)
        self.newton()
        self.refresh()
        if self.precise and not self.factor.careful and self.doubt() > tol:
            self.factor.forget(True)
            return self.finish(tol, False)
        self.gap = self.duality_gap()
        if self.precise and self.gap <= tol:
            self.refine(tol)
        return 0

    cdef inline double distance(self, Index j, double value) noexcept nogil:
        """Return the step that takes coefficient j to a value."""
        return (value - self.coef[j]) - self.low[j]

    cdef inline void advance(self, Index j, double step) noexcept nogil:
        """Take a step, landing exactly on a bound or zero if that is where it aims."""
        if step == self.distance(j, 0):
            self.coef[j], self.low[j] = 0, 0
        elif step == self.distance(j, self.lower[j]):
            self.coef[j], self.low[j] = self.lower[j], 0
        elif step == self.distance(j, self.upper[j]):
            self.coef[j], self.low[j] = self.upper[j], 0
        elif self.precise:
            set_entry(self.parameters(), j, plus(entry(self.parameters(), j), widen(step)))
        else:
            self.coef[j] += step

    cdef inline bint is_free(self, Index j) noexcept nogil:
        """Whether the objective is smooth in coefficient j where it stands."""
        return (
            (self.coef[j] != 0 or self.l1 * self.l1_weights[j] == 0) and self.norms[j] > 0
            and self.distance(j, self.lower[j]) < 0 < self.distance(j, self.upper[j])
        )

    cdef double l1_norm(self) noexcept nogil:
        cdef Index j
        cdef double total = 0
        for j in range(self.size):
            total += fabs(self.coef[j])
        return total

    cdef double noise(self, double rounding) noexcept nogil:
        """Return the rounding error of a correlation with a column of unit norm."""
        cdef Index j
        cdef double fitted = 0
        for j in range(self.size):
            fitted += fabs(self.coef[j]) * self.norms[j]
        return CORRELATION_NOISE * sqrt(self.problem.total) + rounding * fitted

    cdef double doubt(self) noexcept nogil:
        """Return about how much of the objective float64 rounding could hide from the gap.

        It can hide a gain only along columns that nearly cancel. A factor shows those by weak
        pivots. Without one any penalised column might; the others were factored before the first
        sweep. The penalty then limits what a column can gain.
        """
        cdef Index i, j
        cdef double error, gain, worst = 0, noise, objective = self.squares / 2
        if self.factor is not None and not self.factor.has_weak():
            return 0
        noise = self.noise(CORRELATION_NOISE)
        for j in range(self.size):
            objective += self.l1 * self.l1_weights[j] * fabs(self.coef[j])
        for i in range(self.size if self.factor is None else self.factor.size):
            if not (self.l1_weights[i] > 0 if self.factor is None else self.factor.is_weak(i)):
                continue
            j = i if self.factor is None else self.factor.columns[i]
            error = noise * self.norms[j]
            if error > 0 and self.lower[j] < self.upper[j]:
                gain = objective * min(error / (self.l1 * self.l1_weights[j]), 1.0)
                worst = max(worst, min(gain, error * error / (self.l2 * self.l2_weights[j])))
        return worst

    cdef Progress sweep(self, bint skip_free) noexcept nogil:
        """Minimise over each coefficient in turn.

        Where sweeps do all the work, each takes another order, which needs several times
        fewer of them on wide data.
        """
        cdef Index _i, j, following = 0, stride = 1
        cdef double step, pull, threshold, ridge, curvature
        cdef double noise = self.noise(self.rounding)
        cdef Progress progress = Progress(0, 0)
        self.n_sweeps += 1
        if self.factor is None:
            stride = scattered_stride(self.size, self.n_sweeps)
        for _i in range(self.size):
            j, following = following, following + stride
            if following >= self.size:
                following -= self.size
            if skip_free and self.is_free(j):
                continue
            self.problem.expect(following)
            threshold, ridge = self.l1 * self.l1_weights[j], self.l2 * self.l2_weights[j]
            pull = self.problem.correlation(j) - ridge * self.coef[j]
            if self.coef[j] == 0 and fabs(pull) <= threshold + noise * self.norms[j] / 2:
                continue  # rounding alone must not bring in a duplicate of an active column
            step, curvature = self.distance(j, 0), self.problem.diagonal[j] + ridge
            if curvature > 0:
                step = clip(step, (pull - threshold) / curvature, (pull + threshold) / curvature)
            step = clip(step, self.distance(j, self.lower[j]), self.distance(j, self.upper[j]))
            if step != 0:
                self.problem.move(j, step)
                self.advance(j, step)
                progress.gain += curvature * step * step
                progress.violation = max(progress.violation, curvature * fabs(step))
        return progress

    cdef Index factor_cost(self) noexcept nogil:
        cdef Index j, free = 0, kept = self.factor.size if self.factor.ridge == self.l2 else 0
        for j in range(self.size):
            free += self.is_free(j)
        return max(free - kept, 0) * free * free // (3 * TILE_ADVANTAGE)

    cdef int update_factor(self) except -1 nogil:
        cdef Index i, j, count = 0
        if self.factor.ridge != self.l2:
            self.factor.forget(self.factor.careful)
            self.factor.ridge = self.l2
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
        self.factor.extend(
            self.entering, count, (<Gram>self.problem).matrix.high, (<Gram>self.problem).pitch,
            self.l2_weights, (<Gram>self.problem).pitch,
        )
        if count and self.factor.careful and self.factor.has_weak():
            with gil:
                self.factor.rebuild(self.problem.sources, self.l2_weights)
        return 0

    cdef int newton(self) except -1 nogil:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound."""
        cdef Index i, j, blocker
        cdef double w, room, step, length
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
            length, blocker, self.moved = 1, -1, 0
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                room = self.room(j, self.step[i])
                if room < length * fabs(self.step[i]):
                    length, blocker = room / fabs(self.step[i]), i
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                step = self.room(j, self.step[i])
                if i != blocker:
                    step = min(step, length * fabs(self.step[i]))
                self.advance(j, copysign(step, self.step[i]))
                self.slopes[i] *= 1 - length
                self.moved = max(self.moved, step * self.norms[j])
            if blocker < 0:
                return 0
            for i in reversed(range(self.factor.size)):
                if not self.is_free(self.factor.columns[i]):
                    self.factor.remove(i, self.slopes)

    cdef inline double room(self, Index j, double direction) noexcept nogil:
        """Return how far coefficient j can go in a direction before a bound or a kink."""
        cdef double room = fabs(self.distance(j, self.upper[j] if direction > 0 else self.lower[j]))
        if self.l1 * self.l1_weights[j] > 0 and (direction > 0) == (self.coef[j] < 0):
            return min(room, fabs(self.distance(j, 0)))
        return room

    cdef int refine(self, double tol) except -1 nogil:
        """With double-double correlations, more Newton steps win back the factor's error."""
        cdef double previous = INFINITY
        cdef Index _round
        for _round in range(MOST_REFINEMENTS):
            self.newton()
            self.refresh()
            self.gap = self.duality_gap()
            if self.gap <= tol and not 64 * self.noise(self.rounding) < self.moved <= previous / 2:
                break
            previous = self.moved
        return 0

    cdef double duality_gap(self) noexcept nogil:
        """Return a bound on the objective's distance from its minimum.

        The L2 term counts as extra rows of X. The dual point is the residual, shrunk until
        it is feasible, which with h the rest of the penalty and c the correlations gives
        (1 - shrink)^2 |r|^2 / 2 + sum of h(w) + h*(shrink c) - shrink c w. A correlation
        within its rounding error of the optimality condition counts as meeting it.
        """
        cdef Index j
        cdef double w, c, l1, l2, least, most, optimal, slack, gap = 0, shrink = 1
        cdef double squares = self.squares, noise = self.noise(self.rounding)
        for j in range(self.size):
            w, l1, l2 = self.coef[j], self.l1 * self.l1_weights[j], self.l2 * self.l2_weights[j]
            c = self.problem.correlations[j] - l2 * w
            squares += l2 * w * w
            least = -INFINITY if self.distance(j, self.lower[j]) >= 0 else l1 if w > 0 else -l1
            most = INFINITY if self.distance(j, self.upper[j]) <= 0 else -l1 if w < 0 else l1
            slack = noise * self.norms[j] + CORRELATION_NOISE * (l1 + l2 * fabs(w))
            if self.precise and self.is_free(j):  # the last step was rounded to float64
                slack += CORRELATION_NOISE * self.moved * self.norms[j]
            optimal = clip(c, least, most)
            if fabs(c - optimal) <= slack:
                c = optimal
            elif l1 == 0 and fabs(c - optimal) <= slack * (1 + self.size / 32.0):
                # Only zero is feasible, and a long sum may round more. A ridge limits the cost.
                if l2 > 0 or self.factor is not None:
                    gap += (c - optimal) * (c - optimal) / (2 * l2) if l2 > 0 else 0
                    c = optimal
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
            gap += c * self.distance(j, most) - l1 * (fabs(most) - fabs(w))
        return max(gap + (1 - shrink) * (1 - shrink) * squares / 2, 0.0)


cdef Index scattered_stride(Index n, Index k) noexcept nogil:
    """Return the k-th of a patternless series of strides that each visit all of `n` places."""
    cdef Index a, b, stride = n * (k * 40503 % 65536) // 65536
    while True:
        stride += 1
        a, b = n, stride
        while b:
            a, b = b, a % b
        if a == 1:
            return stride % n
