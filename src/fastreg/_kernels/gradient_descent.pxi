# Full-batch proximal gradient descent.

cdef enum:  # the rows of `state`
    PARAMETERS, PREVIOUS_PARAMETERS, PREVIOUS_GRADIENT, STEPS_SINCE_RESTART


def descend(
    Quadratic problem, double weight, const double[::1] means, const double[::1] rates,
    const double[::1] limits, double l1, double l2, double momentum, bint accelerate,
    double[:, ::1] state, const double[::1] schedule, double[::1] costs,
    double[:, ::1] history,
):
    """Take up to one step per entry of `schedule`; return the count and whether it converged.

    The parameters are the coefficients and then the intercept. Each has its own rate, which
    `schedule` multiplies, and converges when its subgradient is under its limit. `means` are those
    of the features and then the target. `state` carries the parameters, their previous
    values, the previous gradient, and the steps since acceleration last restarted.

    Acceleration is Nesterov's, restarted when a step turns uphill (O'Donoghue and Candes
    2015). The gradient is affine in the parameters, so its value at the extrapolated point
    follows from the last two, with no further pass over the data.
    """
    cdef Index j, n = problem.size, done = 0, work = 0
    cdef double* w = &state[PARAMETERS, 0]
    cdef double* previous = &state[PREVIOUS_PARAMETERS, 0]
    cdef double* previous_gradient = &state[PREVIOUS_GRADIENT, 0]
    cdef double* since_restart = &state[STEPS_SINCE_RESTART, 0]
    cdef double* gradient = scratch(problem.memory, n + 1)
    cdef double cost, bias, rate, g, ahead, new, uphill, threshold, ridge
    cdef bint converged = False
    with nogil:
        while True:
            cost = problem.refresh(planes(w, NULL)) / (2 * weight)
            bias = w[n] + dot(&means[0], w, n) - means[n]  # the mean error
            cost += bias * bias / 2
            gradient[n] = bias
            converged = fabs(bias) < limits[n]
            for j in range(n):
                gradient[j] = means[j] * bias - problem.correlations[j] / weight
                cost += l1 * fabs(w[j]) + l2 * w[j] * w[j] / 2
                g = l2 * w[j] - problem.correlations[j] / weight
                if rates[n] == 0:
                    g += means[j] * bias
                g = soft_threshold(g, l1) if w[j] == 0 else g + copysign(l1, w[j])
                converged &= fabs(g) < limits[j]
            if done:
                costs[done - 1] = cost
                if history is not None:
                    copy(w, &history[done - 1, 0], n + 1)
            if done == schedule.shape[0] or (done and converged) or not isfinite(cost):
                break
            if accelerate:
                momentum = since_restart[0] / (since_restart[0] + 3)
            uphill = 0
            for j in range(n + 1):
                rate, g = rates[j] * schedule[done], gradient[j]
                if accelerate:
                    g += momentum * (g - previous_gradient[j])
                ahead = w[j] + momentum * (w[j] - previous[j])
                threshold, ridge = (l1, l2) if j < n else (0.0, 0.0)
                new = soft_threshold(ahead - rate * g, rate * threshold) / (1 + rate * ridge)
                if rate > 0:
                    uphill += (ahead - new) * (new - w[j]) / rate
                previous[j], previous_gradient[j], w[j] = w[j], gradient[j], new
            since_restart[0] = 0 if uphill > 0 else since_restart[0] + 1
            done += 1
            count_work(&work, 8 * n + problem.sweep_cost())
    problem.memory.pop()
    return done, converged
