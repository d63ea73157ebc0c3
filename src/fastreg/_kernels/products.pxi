# Products of a table with vectors: predictions and gradients.

cdef enum:
    # Values in a block that is converted, or read twice: half of a second-level cache.
    BLOCK_VALUES = 32768
    SHORT_COLUMN = 64  # values, up to which sums are quicker in registers than in memory
    LONG_ROW = 256  # values, from which the hardware follows each row better than prefetches do
    CACHED_VALUES = 2_097_152  # of a table that stays in the last-level cache


cdef inline void add_columns(
    const double* at, Index stride, int width, const double* vector, double* out, Index count,
    Index ahead,
) noexcept nogil:
    """Add `width` columns, each times its factor."""
    cdef vec[2 * STREAMS] factors
    cdef vec total
    cdef Index i, k, whole = count - count % LANES, rest = count - whole
    for k in range(width):
        factors[k] = splat(vector[k])
    for i from 0 <= i < whole by LANES:
        total = load(out + i)
        for k in range(width):
            if ahead:
                prefetch(at + ahead + k * stride + i)
            total = multiply_add(factors[k], load(at + k * stride + i), total)
        store(out + i, total)
    if rest:
        total = load_some(out + whole, rest)
        for k in range(width):
            total = multiply_add(factors[k], load_some(at + k * stride + whole, rest), total)
        store_some(out + whole, total, rest)


cdef inline void add_dots(
    const double* at, Index stride, int count, Index width, const double* vector, double* out,
    bint fetches,
) noexcept nogil:
    """Add the dot products of `count` rows. A row's sum is the same whatever the count."""
    cdef vec[2 * STREAMS] sums
    cdef Index j, k, whole = width - width % LANES, rest = width - whole
    for k in range(count):
        sums[k] = splat(0)
    for j from 0 <= j < whole by LANES:
        for k in range(count):
            if fetches:
                prefetch(at + k * stride + j + 64 * LINE)
            sums[k] = multiply_add(load(vector + j), load(at + k * stride + j), sums[k])
    for k in range(count if rest else 0):
        if fetches:
            prefetch(at + k * stride + whole + 64 * LINE)
        sums[k] = multiply_add(
            load_some(vector + whole, rest), load_some(at + k * stride + whole, rest), sums[k]
        )
    for k in range(count):
        out[k] += lane_sum(sums[k])


cdef inline void add_short_columns(
    const double* at, Index stride, Index width, const double* vector, double* out, Index count,
    int n_vectors, Index ahead,
) noexcept nogil:
    """Add columns of `n_vectors` vectors, each times its factor, with the sums in registers."""
    cdef vec[2][STREAMS] sums
    cdef Index j, k, h, rest = count - (n_vectors - 1) * LANES
    cdef const double* x
    for k in range(n_vectors):
        sums[0][k] = sums[1][k] = splat(0)
    for j from 0 <= j < width by 2:
        for h in range(2):
            if j + h < width:
                x = at + (j + h) * stride
                for k in range(n_vectors):
                    if k * LANES % LINE == 0:
                        prefetch(x + ahead + k * LANES)
                    sums[h][k] = multiply_add(
                        splat(vector[j + h]),
                        load_some(x + k * LANES, LANES if k < n_vectors - 1 else rest),
                        sums[h][k],
                    )
    for k in range(n_vectors):
        j = count - k * LANES
        store_some(out + k * LANES, load_some(out + k * LANES, j) + (sums[0][k] + sums[1][k]), j)


cdef void add_product(
    View x, Index count, Index width, const double* vector, double* out, Index ahead=0
) noexcept nogil:
    """out += x @ vector, reading x along whichever axis is contiguous.

    If x is in cache, `ahead` is the offset of the next block, which is prefetched.
    """
    cdef Index i = 0, j = 0, k, down = x.row_stride, across = x.column_stride
    cdef double total
    if x.row_stride == 1 and count <= SHORT_COLUMN and width > SHORT_COLUMN:
        for i from 0 <= i < count by STREAMS * LANES:
            k = min(count - i, STREAMS * LANES)
            if k > 3 * LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 4, ahead)
            elif k > 2 * LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 3, ahead)
            elif k > LANES:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 2, ahead)
            else:
                add_short_columns(x.data + i, across, width, vector, out + i, k, 1, ahead)
    elif x.row_stride == 1:
        while count >= LONG_ROW and j + 2 * STREAMS <= width:
            add_columns(x.data + j * across, across, 2 * STREAMS, vector + j, out, count, ahead)
            j += 2 * STREAMS
        while j + STREAMS <= width:
            add_columns(x.data + j * across, across, STREAMS, vector + j, out, count, ahead)
            j += STREAMS
        for j in range(j, width):
            add_scaled(vector[j], x.data + j * across, out, count)
    elif across == 1 and width > 3:
        while width >= LONG_ROW and i + 2 * STREAMS <= count:
            add_dots(x.data + i * down, down, 2 * STREAMS, width, vector, out + i, False)
            i += 2 * STREAMS
        while i + STREAMS <= count:
            add_dots(x.data + i * down, down, STREAMS, width, vector, out + i, width < LONG_ROW)
            i += STREAMS
        for i in range(i, count):
            add_dots(x.data + i * down, 0, 1, width, vector, out + i, True)
    else:
        for i in range(count):
            total = 0
            for j in range(width):
                total += x.data[i * down + j * across] * vector[j]
            out[i] += total


cdef inline View transposed(View x) noexcept nogil:
    return View(x.data, x.column_stride, x.row_stride)


cdef void add_levels(
    Table table, Index start, Index count, const double* coef, Index pitch, double* out
) noexcept nogil:
    """Add the coefficients of each row's levels. Rows have the length `pitch`: 1, or padded."""
    cdef Index i, j, k, first, n
    cdef int32_t[CODE_ROWS] at
    cdef double[CODE_ROWS] values  # a product by zero takes the place of an unpredictable branch
    cdef const double* level
    cdef double* row
    for k in range(table.n_coded):
        for first from 0 <= first < count by CODE_ROWS:
            n, row = min(<Index>CODE_ROWS, count - first), out + first * pitch
            load_entries(&table.coded[k], table.rows, start + first, n, at, values)
            for i in range(n if pitch == 1 else 0):
                row[i] += coef[max(at[i], 0)] * values[i]
            for i in range(0 if pitch == 1 else n):
                level = coef + max(at[i], 0) * pitch
                for j from 0 <= j < pitch by LANES:
                    store(row + j, multiply_add(splat(values[i]), load(level + j), load(row + j)))
                row += pitch


@cython.final
cdef class Reader:
    """One thread's reader of a table's dense columns, in blocks that stay in cache."""

    cdef Table table
    cdef list memory
    cdef Index depth, span  # the most rows and columns in a block
    cdef double* spare
    cdef const double* shift  # to subtract from the dense columns, if not NULL
    cdef bint adds_sparse  # whether products include the table's compressed rows

    def __cinit__(self, Table table, Index n_rows, bint whole_rows):
        cdef const Part* part = table.parts
        cdef Index width = max(table.n_features if table.centre else table.n_stored, 1)
        cdef bint by_columns = table.n_parts and not table.centre and part.row_stride == 1
        self.table, self.memory, self.span = table, [], width
        if not (whole_rows or table.centre):
            self.span = min(width, 16 if by_columns else 2048)
        self.depth = max(BLOCK_VALUES // self.span // LINE * LINE, <Index>STREAMS)
        self.depth = min(self.depth, 2048, n_rows)
        self.adds_sparse = table.indptr != NULL and not table.centre
        if self.adds_sparse:  # keep a block's entries in the L1 cache
            self.depth = min(self.depth, 128)
        if table.centre or table.rows or table.n_parts > 1 or not holds_doubles(part):
            self.spare = scratch(self.memory, self.depth * self.span)

    cdef int shift_by(self, cnp.ndarray shift) except -1:
        if shift is not None:
            self.memory.append(shift)
            self.shift, self.spare = values_of(shift), scratch(self.memory, self.depth * self.span)
        return 0

    cdef inline Index n_pieces(self) noexcept nogil:
        return 1 if self.table.centre else self.table.n_parts

    cdef inline Index width(self, Index piece) noexcept nogil:
        return self.table.n_features if self.table.centre else self.table.parts[piece].width

    cdef inline Index position(self, Index piece) noexcept nogil:
        return 0 if self.table.centre else self.table.parts[piece].position

    cdef inline View view(
        self, Index piece, Index start, Index count, Index first, Index width
    ) noexcept nogil:
        if self.table.centre:
            self.table.load_features(start, count, NULL, planes(self.spare, NULL), width)
            return View(self.spare, width, 1)
        if self.shift:
            copy_part(
                &self.table.parts[piece], self.table.rows, start, count, first, width,
                self.shift + self.position(piece) + first, self.spare, width,
            )
            return View(self.spare, width, 1)
        return view_part(
            &self.table.parts[piece], self.table.rows, start, count, first, width, self.spare
        )

    cdef View add_predictions(
        self, Index start, Index count, const double* coef, Index pitch, double* out
    ) noexcept nogil:
        """out += X @ coef, for rows of `coef` and `out` of length `pitch`: 1, or padded.

        Returns the last block read.
        """
        cdef Index piece, first, width, i, e
        cdef const double* vector
        cdef View x = View(NULL, 0, 0)
        cdef Product product
        for piece in range(self.n_pieces()):
            for first from 0 <= first < self.width(piece) by self.span:
                width = min(self.span, self.width(piece) - first)
                x = self.view(piece, start, count, first, width)
                vector = coef + (self.position(piece) + first) * pitch
                if pitch == 1:
                    add_product(x, count, width, vector, out)
                else:
                    product = product_of(
                        x.data, x.row_stride, x.column_stride, vector, pitch, out, pitch, width
                    )
                    multiply(&product, count, pitch)
        cdef const double* values = self.table.values
        cdef const int32_t* indices = self.table.indices
        cdef const Index* entries
        if not self.table.centre:
            add_levels(self.table, start, count, coef, pitch, out)
        if self.adds_sparse:
            for i in range(count):
                entries = self.table.indptr + self.table.row(start + i)
                first, width = entries[0], entries[1] - entries[0]
                if pitch == 1:
                    out[i] += sparse_dot(values + first, indices + first, width, coef)
                    continue
                for e in range(first, first + width):
                    add_scaled(values[e], coef + indices[e] * pitch, out + i * pitch, pitch)
        return x

    cdef void add_correlations(
        self, Index start, Index count, const double* vector, double* out, View last
    ) noexcept nogil:
        """out += X' vector, for whole rows. `last` is their last piece, or has no data."""
        cdef Index piece, i, row, first, k, n
        cdef int32_t[CODE_ROWS] at
        cdef double[CODE_ROWS] values
        # The next block is prefetched if it comes from memory, and fits in cache beside this one.
        cdef bint fetches = (
            self.table.n_rows * self.span > CACHED_VALUES and count * self.span <= BLOCK_VALUES
        )
        for piece in reversed(range(self.n_pieces())):
            if piece < self.n_pieces() - 1 or not last.data:
                last = self.view(piece, start, count, 0, self.width(piece))
            add_product(
                transposed(last), self.width(piece), count, vector,
                out + self.position(piece), count * last.row_stride * fetches,
            )
        for k in range(0 if self.table.centre else self.table.n_coded):
            for first from 0 <= first < count by CODE_ROWS:
                n = min(<Index>CODE_ROWS, count - first)
                load_entries(&self.table.coded[k], self.table.rows, start + first, n, at, values)
                for i in range(n):
                    out[max(at[i], 0)] += vector[first + i] * values[i]
        if self.adds_sparse:
            for i in range(count):
                row = self.table.row(start + i)
                first = self.table.indptr[row]
                sparse_add_scaled(
                    vector[i], self.table.values + first, self.table.indices + first,
                    self.table.indptr[row + 1] - first, out,
                )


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
