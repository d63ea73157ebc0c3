# The range, count and log-sum of the row weights.

def weight_range(const double[::1] weights):
    """Return the least and the most of zero and the weights, or NaNs if any is not finite."""
    cdef vec x, least = splat(0), most = least, zeros = least  # zeros sums x - x: 0, or NaN
    cdef double low = 0, high = 0
    cdef Index i, n = weights.shape[0]
    with nogil:
        for i from 0 <= i < n by LANES:
            x = load_some(&weights[i], n - i)
            least, most, zeros = smaller(least, x), larger(most, x), zeros + (x - x)
        for i in range(LANES):
            low, high = min(low, lane(least, i)), max(high, lane(most, i))
    return low + lane_sum(zeros), high + lane_sum(zeros)


def count_weights(Table table):
    """Return the number of positive weights and the sum of their logarithms."""
    cdef Index i, k, exponents = 0, n = table.n_rows
    cdef double[LANES] lanes
    cdef vec weights, zero = splat(0), one = splat(1), counts = zero, products = one
    cdef double total = 0
    cdef int exponent
    with nogil:
        for i from 0 <= i < n by LANES:
            if table.rows or not table.weights:
                for k in range(LANES):
                    lanes[k] = table.weight(i + k) if i + k < n else 0
                weights = load(lanes)
            else:
                weights = load_some(table.weights + i, n - i)
            counts = counts + where_less(zero, weights, one, zero)
            products = products * where_less(zero, weights, weights, one)
            # Between these bounds there is room for any weight.
            if nonzero_lanes(larger(splat(1e16), smaller(products, splat(1e200))) - products):
                for k in range(LANES):
                    lanes[k] = ldexp(frexp(lane(products, k), &exponent), 350)
                    exponents += exponent - 350
                products = load(lanes)
        for k in range(LANES):
            total += log(frexp(lane(products, k), &exponent))
            exponents += exponent
    return <Index>lane_sum(counts), total + exponents * log(2)
