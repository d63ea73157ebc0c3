# The elastic net: coordinate descent finds the support, and Newton's method finishes.
#
# Minimises |y - X w|^2 / 2 + sum of l1_j |w_j| + l2_j w_j^2 / 2, over lower <= w <= upper.
# With c = X'(y - X w) - l2 w, the optimum has c_j = l1_j sign(w_j) on the support, and
# |c_j| <= l1_j where w_j = 0.

cdef enum:  # the rows of `penalty`
    L1_WEIGHTS, L2_WEIGHTS, LOWER_BOUNDS, UPPER_BOUNDS

cdef enum:
    # A factorisation under this many multiply-adds is always worth its exact answer.
    CHEAP_FACTOR = 2_000_000
    # How much faster a multiply-add runs in tiles than in a sweep, which waits for memory.
    TILE_SPEEDUP = 6
    # Neighbours that a shuffled sweep visits in turn. More stream better, and converge worse.
    RUN_COLUMNS = 4
    MAX_REFINEMENTS = 12
    REFACTOR_INTERVAL = 16  # Newton steps; updates may have let errors build up in the factor

# A correlation's rounding error, in units of the magnitudes that were summed to make it.
cdef double CORRELATION_ROUNDING = 8 * DBL_EPSILON
# Sweeps have stalled when one lowers the objective by this share of the previous decrease.
cdef double STALL_RATIO = 0.6

cdef struct Progress:
    double decrease  # sum of curvature * step^2: about twice the fall in the objective
    double violation  # the largest violation of a KKT condition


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
    cdef double last_step  # the size of the last Newton step, in units of the target
    cdef double* coef
    cdef double* low  # the coefficients' low parts
    cdef double* norms  # of the columns
    cdef double* rhs  # of the Newton system, the negative gradient; scratch for `duality_gap`
    cdef double* step
    cdef Index* entering
    cdef Index* factored  # whether each column is in the factor

    def __init__(
        self, Quadratic problem, const double[:, ::1] penalty, double[::1] coef,
        SupportFactor factor=None,
    ):
        cdef Index j, n = problem.size
        if factor is not None and not isinstance(problem, Gram):
            raise TypeError("Newton steps need a Gram matrix")
        self.problem, self.factor, self.size = problem, factor, n
        self.sources, self.memory = (penalty, coef), []
        self.l1_weights, self.l2_weights = &penalty[L1_WEIGHTS, 0], &penalty[L2_WEIGHTS, 0]
        self.lower, self.upper = &penalty[LOWER_BOUNDS, 0], &penalty[UPPER_BOUNDS, 0]
        self.coef = &coef[0]
        self.precise = factor is not None and (<Gram>problem).matrix.low != NULL
        self.rounding = DD_ROUNDING if self.precise else CORRELATION_ROUNDING
        self.norms = scratch(self.memory, 6 * n)
        self.rhs, self.step, self.low = self.norms + n, self.norms + 2 * n, self.norms + 5 * n
        self.entering, self.factored = <Index*>(self.norms + 3 * n), <Index*>(self.norms + 4 * n)
        for j in range(n):
            self.norms[j] = sqrt(problem.diagonal[j])

    def path(self, const double[::1] l1, const double[::1] l2, double tol, Index max_iter):
        """Solve for each pair of strengths in turn, starting from and updating `coef`.

        Returns the coefficients, duality gaps, rounding error bounds, sums of squares and sweep
        counts. It gives up on a pair once sweeps without a factor stall, or once rounding keeps
        Newton steps from the optimum.
        """
        cdef Index k, n = l1.shape[0]
        cdef double[:, ::1] coefs = np.empty((n, self.size))
        cdef double[::1] gaps = np.empty(n), error_bounds = np.empty(n), squares = np.empty(n)
        cdef Index[::1] sweeps = np.empty(n, dtype=np.intp)
        with nogil:
            self.problem.restart(self.parameters())
            for k in range(n):
                self.l1, self.l2 = l1[k], l2[k]
                sweeps[k] = self.solve(tol, max_iter)
                gaps[k], error_bounds[k], squares[k] = self.gap, self.error_bound(), self.squares
                copy(self.coef, &coefs[k, 0], self.size)
        return coefs.base, gaps.base, error_bounds.base, squares.base, sweeps.base

    cdef inline Planes parameters(self) noexcept nogil:
        return planes(self.coef, self.low if self.precise else NULL)

    cdef int refresh(self) except -1 nogil:
        self.squares = self.problem.refresh(self.parameters())
        return count_work(&self.work, self.problem.sweep_cost())

    cdef Index solve(self, double tol, Index max_iter) except -1 nogil:
        cdef Index sweeps = 0, steps = 0, cost = self.problem.sweep_cost()
        cdef bint exact = False  # whether the support's coefficients are at their optimum
        cdef bint stalled
        cdef Progress progress = Progress(INFINITY, INFINITY)
        cdef double before
        if self.factor is not None and self.factor.size and self.factor.ridge == self.l2:
            self.newton()  # solve on the old support first, so that fewer columns enter wrongly
            self.refresh()
            exact = True
        while True:
            before, progress = progress.decrease, self.sweep(exact)
            sweeps += 1
            count_work(&self.work, cost)
            # Factor once the sweeps have cost as much as factoring: at most twice the least work.
            exact = self.factor is not None and self.factor_cost() <= CHEAP_FACTOR + sweeps * cost
            stalled = self.factor is None and progress.decrease >= STALL_RATIO * before
            if exact:
                steps += 1
                self.solve_support(tol, steps % REFACTOR_INTERVAL == 0)
                # Rounded to float64, a nearly singular matrix can be indefinite, and steps diverge.
                stalled = steps > REFACTOR_INTERVAL and not (
                    self.precise or self.error_bound() <= tol
                )
            # After a sweep, the gap is about the violation times the coefficients' sum.
            elif stalled or sweeps >= max_iter or progress.violation * self.l1_norm() <= 4 * tol:
                self.refresh()
                self.gap = self.duality_gap()
            else:
                continue
            if self.gap <= tol or stalled or sweeps >= max_iter:
                return sweeps

    cdef int solve_support(self, double tol, bint refactor) except -1 nogil:
        """Solve on the support, as accurately as the Gram matrix allows, and find the gap."""
        if refactor:
            self.factor.reset(self.precise)
        self.newton()
        self.refresh()
        if self.precise and not self.factor.precise and self.error_bound() > tol:
            self.factor.reset(True)
            return self.solve_support(tol, False)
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
            set_entry(self.parameters(), j, plus(entry(self.parameters(), j), to_dd(step)))
        else:
            self.coef[j] += step

    cdef inline bint is_free(self, Index j) noexcept nogil:
        """Whether the objective is smooth in coefficient j at its current value."""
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

    cdef double correlation_error(self, double rounding) noexcept nogil:
        """Return the rounding error of a correlation with a column of unit norm."""
        cdef Index j
        cdef double fitted = 0
        for j in range(self.size):
            fitted += fabs(self.coef[j]) * self.norms[j]
        return CORRELATION_ROUNDING * sqrt(self.problem.total) + rounding * fitted

    cdef double error_bound(self) noexcept nogil:
        """Return about how much of the objective float64 rounding could hide from the gap.

        An error e in correlation j hides a decrease of e |dw_j|, and the penalty limits |dw_j| to
        objective / l1_j or e / l2_j. So long a step is possible only among nearly dependent
        columns, which a factor shows by weak pivots. Without a factor every penalised column
        counts; the caller has checked the unpenalised ones for dependence. The dual point is then
        feasible once it shrinks by s = max(e / l1_j), which adds s^2 |r|^2 + 2 s penalty at most.
        """
        cdef Index i, j
        cdef double error, share, hidden, worst = 0, unit_error, penalty = 0
        if self.factor is not None and not self.factor.has_weak():
            return 0
        unit_error = self.correlation_error(CORRELATION_ROUNDING)
        for j in range(self.size):
            penalty += self.l1 * self.l1_weights[j] * fabs(self.coef[j])
        for i in range(self.size if self.factor is None else self.factor.size):
            if not (self.l1_weights[i] > 0 if self.factor is None else self.factor.is_weak(i)):
                continue
            j = i if self.factor is None else self.factor.columns[i]
            error = unit_error * self.norms[j]
            if error > 0 and self.lower[j] < self.upper[j]:
                share = min(error / (self.l1 * self.l1_weights[j]), 1.0)
                hidden = share * (self.squares / 2 + penalty)
                if self.factor is None:
                    hidden = min(hidden, share * (share * self.squares + 2 * penalty))
                worst = max(worst, min(hidden, error * error / (self.l2 * self.l2_weights[j])))
        return worst

    cdef Progress sweep(self, bint skip_free) noexcept nogil:
        """Minimise over each coefficient in turn.

        Without a factor, each sweep takes a different order. On data with more columns than
        rows, that needs several times fewer sweeps than a fixed order.
        """
        cdef Index _i, j, following = 0, run = 0, stride = 1
        cdef Index n_runs = round_up(self.size, RUN_COLUMNS) // RUN_COLUMNS
        cdef double step, c, threshold, ridge, curvature
        cdef double unit_error = self.correlation_error(self.rounding)
        cdef Progress progress = Progress(0, 0)
        self.n_sweeps += 1
        if self.factor is None:
            stride = coprime_stride(n_runs, self.n_sweeps)
        for _i in range(self.size):
            j, following = following, following + 1
            if following % RUN_COLUMNS == 0 or following == self.size:
                run += stride - n_runs if run + stride >= n_runs else stride
                following = run * RUN_COLUMNS
            if skip_free and self.is_free(j):
                continue
            self.problem.prefetch_column(following)
            threshold, ridge = self.l1 * self.l1_weights[j], self.l2 * self.l2_weights[j]
            c = self.problem.correlation(j) - ridge * self.coef[j]
            if self.coef[j] == 0 and fabs(c) <= threshold + unit_error * self.norms[j] / 2:
                continue  # rounding alone must not bring in a duplicate of an active column
            step, curvature = self.distance(j, 0), self.problem.diagonal[j] + ridge
            if curvature > 0:
                step = clip(step, (c - threshold) / curvature, (c + threshold) / curvature)
            step = clip(step, self.distance(j, self.lower[j]), self.distance(j, self.upper[j]))
            if step != 0:
                self.problem.move(j, step)
                self.advance(j, step)
                progress.decrease += curvature * step * step
                progress.violation = max(progress.violation, curvature * fabs(step))
        return progress

    cdef Index factor_cost(self) noexcept nogil:
        cdef Index j, free = 0, kept = self.factor.size if self.factor.ridge == self.l2 else 0
        for j in range(self.size):
            free += self.is_free(j)
        return max(free - kept, 0) * free * free // (3 * TILE_SPEEDUP)

    cdef int update_factor(self) except -1 nogil:
        cdef Index i, j, count = 0
        if self.factor.ridge != self.l2:
            self.factor.reset(self.factor.precise)
            self.factor.ridge = self.l2
        memset(self.factored, 0, self.size * sizeof(Index))
        for i in reversed(range(self.factor.size)):
            j = self.factor.columns[i]
            if self.is_free(j):
                self.factored[j] = True
            else:
                self.factor.remove(i, NULL)
                count_work(&self.work, self.factor.size * self.factor.size)
        for j in range(self.size):
            if not self.factored[j] and self.is_free(j):
                self.entering[count] = j
                count += 1
        self.factor.extend(
            self.entering, count, (<Gram>self.problem).matrix.high, (<Gram>self.problem).pitch,
            self.l2_weights, (<Gram>self.problem).pitch,
        )
        if count and self.factor.precise and self.factor.has_weak():
            with gil:
                self.factor.rebuild(self.problem.sources, self.l2_weights)
        return 0

    cdef int newton(self) except -1 nogil:
        """Minimise over the free coefficients, fixing each that reaches zero or a bound."""
        cdef Index i, j, blocking
        cdef double w, limit, step, length
        self.update_factor()
        for i in range(self.factor.size):
            j = self.factor.columns[i]
            w = self.coef[j]
            self.rhs[i] = (
                self.problem.correlations[j] - self.l2 * self.l2_weights[j] * w
                - copysign(self.l1 * self.l1_weights[j], w)
            )
        cdef Planes upper = self.factor.triangle()
        solve_transposed(upper, self.factor.pitch, self.factor.size, planes(self.rhs, NULL))
        while True:
            copy(self.rhs, self.step, self.factor.size)
            solve_upper(upper, self.factor.pitch, self.factor.size, planes(self.step, NULL))
            count_work(&self.work, self.factor.size * self.factor.size)
            length, blocking, self.last_step = 1, -1, 0
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                limit = self.max_step(j, self.step[i])
                if limit < length * fabs(self.step[i]):
                    length, blocking = limit / fabs(self.step[i]), i
            for i in range(self.factor.size):
                j = self.factor.columns[i]
                step = self.max_step(j, self.step[i])
                if i != blocking:
                    step = min(step, length * fabs(self.step[i]))
                self.advance(j, copysign(step, self.step[i]))
                self.rhs[i] *= 1 - length
                self.last_step = max(self.last_step, step * self.norms[j])
            if blocking < 0:
                return 0
            for i in reversed(range(self.factor.size)):
                if not self.is_free(self.factor.columns[i]):
                    self.factor.remove(i, self.rhs)

    cdef inline double max_step(self, Index j, double direction) noexcept nogil:
        """Return how far coefficient j can go in a direction before a bound or the L1 kink at 0."""
        cdef double bound = self.upper[j] if direction > 0 else self.lower[j]
        cdef double limit = fabs(self.distance(j, bound))
        if self.l1 * self.l1_weights[j] > 0 and (direction > 0) == (self.coef[j] < 0):
            return min(limit, fabs(self.distance(j, 0)))
        return limit

    cdef int refine(self, double tol) except -1 nogil:
        """Iterative refinement: repeat Newton steps with double-double correlations."""
        cdef double previous = INFINITY
        cdef Index _round
        for _round in range(MAX_REFINEMENTS):
            self.newton()
            self.refresh()
            self.gap = self.duality_gap()
            # Go on while the steps halve and stay well above the rounding error.
            if self.gap <= tol and not (
                64 * self.correlation_error(self.rounding) < self.last_step <= previous / 2
            ):
                break
            previous = self.last_step
        return 0

    cdef double duality_gap(self) noexcept nogil:
        """Return a bound on the objective's distance from its minimum.

        The L2 term counts as extra rows of X. The dual point is the residual r times `shrink`,
        which makes it feasible. With h the L1 term and bounds, and h* its conjugate, the gap is
        (1 - shrink)^2 |r|^2 / 2 + sum of h(w) + h*(shrink c) - shrink c w. A correlation
        within its rounding error of the optimality condition counts as meeting it.
        """
        cdef Index j
        cdef double w, c, l1, l2, least, most, optimal, tolerance, gap = 0, shrink = 1
        cdef double squares = self.squares, unit_error = self.correlation_error(self.rounding)
        for j in range(self.size):
            w, l1, l2 = self.coef[j], self.l1 * self.l1_weights[j], self.l2 * self.l2_weights[j]
            c = self.problem.correlations[j] - l2 * w
            squares += l2 * w * w
            # [least, most] is the subdifferential of h at w.
            least = -INFINITY if self.distance(j, self.lower[j]) >= 0 else l1 if w > 0 else -l1
            most = INFINITY if self.distance(j, self.upper[j]) <= 0 else -l1 if w < 0 else l1
            tolerance = unit_error * self.norms[j] + CORRELATION_ROUNDING * (l1 + l2 * fabs(w))
            if self.precise and self.is_free(j):  # the last step was rounded to float64
                tolerance += CORRELATION_ROUNDING * self.last_step * self.norms[j]
            optimal = clip(c, least, most)
            if fabs(c - optimal) <= tolerance:
                c = optimal
            elif l1 == 0 and fabs(c - optimal) <= tolerance * (1 + self.size / 32.0):
                # With no L1 term any excess e would force shrink = 0, so allow for a long sum's
                # larger rounding error. A ridge bounds the decrease that e hides by e^2 / (2 l2).
                if l2 > 0 or self.factor is not None:
                    gap += (c - optimal) * (c - optimal) / (2 * l2) if l2 > 0 else 0
                    c = optimal
            self.rhs[j] = c
            if (c > l1 and self.upper[j] == INFINITY) or (c < -l1 and self.lower[j] == -INFINITY):
                shrink = min(shrink, l1 / fabs(c))
        for j in range(self.size):
            w, l1, c = self.coef[j], self.l1 * self.l1_weights[j], shrink * self.rhs[j]
            most = min(max(0.0, self.lower[j]), self.upper[j])  # where c w - h(w) peaks
            if c > l1 and self.upper[j] < INFINITY:
                most = self.upper[j]
            elif c < -l1 and self.lower[j] > -INFINITY:
                most = self.lower[j]
            gap += c * self.distance(j, most) - l1 * (fabs(most) - fabs(w))
        return max(gap + (1 - shrink) * (1 - shrink) * squares / 2, 0.0)


cdef Index coprime_stride(Index n, Index k) noexcept nogil:
    """Return the k-th pseudo-random stride coprime to `n`, which visits every index once."""
    cdef Index a, b, stride = n * (k * 40503 % 65536) // 65536
    while True:
        stride += 1
        a, b = n, stride
        while b:
            a, b = b, a % b
        if a == 1:
            return stride % n
