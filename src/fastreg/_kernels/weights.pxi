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
    cdef Index i, k, count = 0, exponents = 0
    cdef double[LINE] products  # several, so that their multiplications overlap
    cdef double weight, total = 0
    cdef int exponent
    with nogil:
        for k in range(LINE):
            products[k] = 1
        for i in range(table.n_rows):
            weight, k = table.weight(i), i % LINE
            count += weight > 0
            products[k] *= weight + (weight == 0)
            if not 1e16 < products[k] < 1e200:  # leaves room for any weight
                products[k] = ldexp(frexp(products[k], &exponent), 350)
                exponents += exponent - 350
        for k in range(LINE):
            total += log(frexp(products[k], &exponent))
            exponents += exponent
    return count, total + exponents * log(2)
