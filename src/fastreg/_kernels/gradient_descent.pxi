# Full-batch proximal gradient descent.

def descend(
    Quadratic problem, double weight, const double[::1] means, const double[::1] rates,
    const double[::1] limits, double l1, double l2, double momentum, bint accelerate,
    double[:, ::1] state, const double[::1] schedule, double[::1] costs,
    double[:, ::1] history,
):
    """Take up to one step per entry of `schedule`; return the count and whether it converged.

    The parameters are the coefficients and then the intercept. Each has its own rate, which
    `schedule` multiplies, and converges when its slope is under its limit. `means` are those
    of the features and then the target. `state` carries the parameters, their previous
    values, the previous slopes, and the steps since acceleration last restarted.

    Acceleration is Nesterov's, restarted when a step turns uphill (O'Donoghue and Candes
    2015). Slopes are linear in the parameters, so looking ahead needs no further pass.
    """
    cdef Index j, n = problem.size, done = 0, work = 0
    cdef double* w = &state[0, 0]
    cdef double* before = &state[1, 0]
    cdef double* slopes_before = &state[2, 0]
    cdef double* run = &state[3, 0]
    cdef double* slopes = scratch(problem.memory, n + 1)
    cdef double cost, miss, rate, pull, ahead, new, uphill, shrink, ridge
    cdef bint converged = False
    with nogil:
        while True:
            cost = problem.refresh(planes(w, NULL)) / (2 * weight)
            miss = w[n] + dot(&means[0], w, n) - means[n]  # the mean error
            cost += miss * miss / 2
            slopes[n] = miss
            converged = fabs(miss) < limits[n]
            for j in range(n):
                slopes[j] = means[j] * miss - problem.correlations[j] / weight
                cost += l1 * fabs(w[j]) + l2 * w[j] * w[j] / 2
                pull = l2 * w[j] - problem.correlations[j] / weight
                if rates[n] == 0:
                    pull += means[j] * miss
                pull = soft_threshold(pull, l1) if w[j] == 0 else pull + copysign(l1, w[j])
                converged &= fabs(pull) < limits[j]
            if done:
                costs[done - 1] = cost
                if history is not None:
                    copy(w, &history[done - 1, 0], n + 1)
            if done == schedule.shape[0] or (done and converged) or not isfinite(cost):
                break
            if accelerate:
                momentum = run[0] / (run[0] + 3)
            uphill = 0
            for j in range(n + 1):
                rate, pull = rates[j] * schedule[done], slopes[j]
                if accelerate:
                    pull += momentum * (pull - slopes_before[j])
                ahead = w[j] + momentum * (w[j] - before[j])
                shrink, ridge = (l1, l2) if j < n else (0.0, 0.0)
                new = soft_threshold(ahead - rate * pull, rate * shrink) / (1 + rate * ridge)
                if rate > 0:
                    uphill += (ahead - new) * (new - w[j]) / rate
                before[j], slopes_before[j], w[j] = w[j], slopes[j], new
            run[0] = 0 if uphill > 0 else run[0] + 1
            done += 1
            spend(&work, 8 * n + problem.sweep_cost())
    problem.memory.pop()
    return done, converged
