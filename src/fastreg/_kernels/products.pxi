# Products of a table with vectors: predictions and gradients.

cdef inline bint all_finite(const double* x, Index n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Index i
    for i from 0 <= i < n by LANES:
        total = multiply_add(load_some(x + i, n - i), splat(0), total)
    return lane_sum(total) == 0


def inner(a, b):
    """Return the dot product of two vectors. Unlike BLAS, it is safe in any thread."""
    cdef cnp.ndarray x = as_doubles(a), y = as_doubles(b)
    if cnp.PyArray_SIZE(x) != cnp.PyArray_SIZE(y):
        raise ValueError("expected vectors of one length")
    return dot(values_of(x), values_of(y), cnp.PyArray_SIZE(x))


def predict(Table table, coef, intercept, cnp.ndarray out, Index start, Index stop):
    """Fill rows of `out` with X @ coef.T + intercept, and return whether all are finite."""
    cdef cnp.ndarray coefs = as_doubles(coef), intercepts = as_doubles(intercept)
    cdef Index i, j, first, count, n = table.n_features
    cdef Index k = out.shape[1] if out.ndim == 2 else 1, pitch = 1
    cdef Index step = cnp.PyArray_SIZE(intercepts) > 1
    if cnp.PyArray_SIZE(coefs) != k * n or cnp.PyArray_SIZE(intercepts) not in (1, k):
        raise ValueError(f"coef_ and intercept_ do not describe {k} fit(s) on {n} features.")
    cdef Reader reader = Reader.__new__(Reader, table, stop - start, False)
    cdef const double* w = values_of(coefs)
    cdef const double* b = values_of(intercepts)
    cdef double* result = values_of(out)
    cdef double* block = NULL
    cdef double* coef_by_feature
    cdef Part by_feature
    cdef bint finite = True
    if k > 1:
        pitch = round_up(k, LANES)
        reader.depth = min(reader.depth, 512)
        block = scratch(reader.memory, reader.depth * pitch)
        coef_by_feature = scratch(reader.memory, n * pitch)
        by_feature = part_of(coefs.reshape(k, n).T)
        copy_part(&by_feature, NULL, 0, n, 0, k, NULL, coef_by_feature, pitch)
        w = coef_by_feature
    with nogil:
        for first from start <= first < stop by reader.depth:
            count = min(reader.depth, stop - first)
            if k == 1:
                for i in range(count):
                    result[first + i] = b[0]
                reader.add_predictions(first, count, w, 1, result + first)
            else:
                clear(block, count * pitch)
                reader.add_predictions(first, count, w, pitch, block)
                for i in range(count):
                    for j in range(k):
                        result[(first + i) * k + j] = block[i * pitch + j] + b[j * step]
            finite &= all_finite(result + first * k, count * k)
    return finite


def correlate(Table table, const double[::1] vector, Index start, Index stop):
    """Return X'v and then sum(v), over some rows."""
    cdef Reader reader = Reader.__new__(Reader, table, stop - start, True)
    cdef cnp.ndarray out = np.zeros(table.n_features + 1)
    cdef double* sums = values_of(out)
    cdef vec total = splat(0)
    cdef Index first
    with nogil:
        for first from start <= first < stop by reader.depth:
            reader.add_correlations(
                first, min(reader.depth, stop - first), &vector[first], sums, View(NULL, 0, 0)
            )
        for first from start <= first < stop by LANES:
            total = total + load_some(&vector[first], stop - first)
        sums[table.n_features] = lane_sum(total)
    return out


def correlate_residuals(
    Table table, const double[::1] coef, double intercept, bint with_target, Index start,
    Index stop,
):
    """Return X'(s r), sum(s r) and sum(s r^2), reading each row from memory once.

    The residual r is the first target, or zero, less the prediction; s are the weights.
    """
    cdef Reader reader = Reader.__new__(Reader, table, stop - start, True)
    cdef double[::1] out = np.zeros(table.n_features)
    cdef double* fitted = scratch(reader.memory, 2 * reader.depth)
    cdef double* residual = fitted + reader.depth
    cdef double r, weighted, total = 0, squares = 0
    cdef Index i, first, count, at = 0, n = 0
    cdef View last
    # A compressed row is gathered and scattered in turn, so that its length is mispredicted once.
    cdef const Index* indptr = table.indptr if reader.adds_sparse else NULL
    cdef const int32_t* indices = table.indices
    cdef const double* values = table.values
    cdef const double* w = &coef[0]
    cdef double* sums = &out[0]
    reader.adds_sparse = False
    with nogil:
        for first from start <= first < stop by reader.depth:
            count = min(reader.depth, stop - first)
            clear(fitted, 2 * reader.depth)
            last = reader.add_predictions(first, count, w, 1, fitted)
            if with_target:
                copy_part(&table.target, table.rows, first, count, 0, 1, NULL, residual, 1)
            for i in range(count):
                r = fitted[i]
                if indptr:
                    at = indptr[table.row(first + i)]
                    n = indptr[table.row(first + i) + 1] - at
                    r += sparse_dot(values + at, indices + at, n, w)
                r = (residual[i] - intercept) - r
                residual[i] = weighted = r * table.weight(first + i)
                total += weighted
                squares += weighted * r
                if indptr:
                    sparse_add_scaled(weighted, values + at, indices + at, n, sums)
            reader.add_correlations(first, count, residual, sums, last)
    return out.base, total, squares
