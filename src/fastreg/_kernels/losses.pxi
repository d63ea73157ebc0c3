# One pass for a loss of the linear predictor e = x'w + b: its sum, gradient and curvature.

cdef enum:
    HUBER, LOG_LINK, IDENTITY_LINK

cdef struct Loss:
    int kind
    double shape, scale, tilt, damping

cdef struct RowLoss:
    vec value
    vec score  # minus the derivative in e
    vec curvature  # the second derivative, or `damping` times a positive stand-in if that is more
    vec mixed  # the derivative in e and the scale


cdef inline RowLoss huber(const Loss* loss, vec r) noexcept nogil:
    """With u = r / scale and psi = clip(u): psi r - scale psi^2 / 2 + tilt r."""
    cdef vec limit = splat(loss.shape), inverse = splat(1 / loss.scale), tilt = splat(loss.tilt)
    cdef vec u = r * inverse, size = larger(u, -u), psi = smaller(limit, larger(-limit, u))
    return RowLoss(
        psi * (r - splat(loss.scale / 2) * psi) + tilt * r,
        psi + tilt,
        where_less(limit, size, splat(loss.damping) * psi / r, inverse),
        where_less(limit, size, splat(0), u * inverse),
    )


cdef inline RowLoss tweedie(const Loss* loss, vec y, vec e) noexcept nogil:
    """The integral over log(mean) of mean^(2 - power) - y mean^(1 - power), for mean = exp(e)."""
    cdef double power = loss.shape
    cdef vec a = splat(1) if power == 2 else exponential(splat(2 - power) * e)
    cdef vec b = y if power == 1 else y * exponential(splat(1 - power) * e)
    cdef vec value = e if power == 2 else a * splat(1 / (2 - power))
    cdef vec curvature = splat(2 - power) * a + splat(power - 1) * b
    value = value - b * (e if power == 1 else splat(1 / (1 - power)))
    return RowLoss(value, b - a, larger(curvature, splat(loss.damping) * a), a)


cdef inline RowLoss row_loss(const Loss* loss, vec y, vec intercept, vec fitted) noexcept nogil:
    if loss.kind == HUBER:
        return huber(loss, (y - intercept) - fitted)
    cdef vec mean = intercept + fitted
    if loss.kind == LOG_LINK:
        return tweedie(loss, y, mean)
    cdef double[LANES] logs
    cdef Index i
    for i in range(LANES):
        logs[i] = log(lane(mean, i))
    cdef RowLoss row = tweedie(loss, y, load(logs))
    cdef vec expected = row.mixed, observed = expected + splat(loss.shape) * row.score
    row.curvature = larger(observed, splat(loss.damping) * expected) / (mean * mean)
    row.score = row.score / mean
    return row


def sum_loss(
    Table table, tuple parameters, const double[::1] point, cnp.ndarray shift, bint with_scale,
    tuple outputs, Index start, Index stop,
):
    """Return a loss's sums over some rows, in one vector. See `fastreg._reference.losses`."""
    cdef Loss loss
    loss.kind, loss.shape, loss.scale, loss.tilt, loss.damping = parameters
    cdef Index i, k, first, count, p = table.n_features
    cdef Reader reader = Reader.__new__(Reader, table, stop - start, True)
    reader.shift_by(shift)
    cdef Index depth = round_up(reader.depth, LINE)
    cdef double* fitted = scratch(reader.memory, 5 * depth)
    cdef double* y = fitted + depth
    cdef double* weights = y + depth
    cdef double* scores = weights + depth
    cdef double* mixed = scores + depth
    cdef (double*)[3] out
    for k in range(3):
        out[k] = NULL if outputs[k] is None else values_of(outputs[k])
    cdef cnp.ndarray result = np.zeros(2 * p + 7)
    cdef double* sums = values_of(result)
    cdef vec[7] totals
    cdef vec s, b, zero = splat(0), one = splat(1), intercept = splat(point[p])
    cdef RowLoss row
    cdef View last
    with nogil:
        for first from start <= first < stop by reader.depth:
            count = min(reader.depth, stop - first)
            clear(fitted, depth)
            last = reader.add_predictions(first, count, &point[0], 1, fitted)
            copy_part(&table.target, table.rows, first, count, 0, 1, NULL, y, 1)
            if table.weights or first == start:
                for i in range(count):
                    weights[i] = table.weight(first + i)
            clear(weights + count, depth - count)
            for k in range(7):
                totals[k] = zero
            for i from 0 <= i < count by LANES:
                s = load(weights + i)  # a row of no weight gets values that cannot overflow
                b = where_less(zero, s, intercept, one)
                row = row_loss(
                    &loss, where_less(zero, s, load(y + i), one), b,
                    where_less(zero, s, load(fitted + i), zero),
                )
                store(scores + i, s * row.score)
                store(mixed + i, s * row.mixed)
                totals[0] = multiply_add(s, row.score, totals[0])
                totals[1] = multiply_add(s, row.mixed, totals[1])
                totals[2] = multiply_add(s, row.value, totals[2])
                totals[3] = multiply_add(s, larger(-row.value, row.value), totals[3])
                totals[4] = multiply_add(s, row.curvature, totals[4])
                totals[5] = multiply_add(s * row.score, row.score, totals[5])
                totals[6] = multiply_add(s * row.mixed, row.mixed, totals[6])
                if out[0]:
                    store_some(out[0] + first + i, s * row.curvature, count - i)
                if out[1]:
                    store_some(out[1] + first + i, s * row.score, count - i)
                if out[2]:
                    b = (load(y + i) - intercept) - load(fitted + i)
                    store_some(out[2] + first + i, b, count - i)
            sums[p] += lane_sum(totals[0])
            for k in range(1, 7):
                sums[2 * p + k] += lane_sum(totals[k]) if with_scale or 1 < k < 6 else 0
            reader.add_correlations(first, count, scores, sums, last)
            if with_scale:
                last.data = last.data if reader.n_pieces() == 1 else NULL
                reader.add_correlations(first, count, mixed, sums + p + 1, last)
    return result
