# Multiplying blocks of a table's rows, dense, coded and sparse, while they are in cache.

cdef enum:
    # Values in a block that is converted, or read twice: half of a second-level cache.
    BLOCK_VALUES = 32768
    CACHED_VALUES = 2_097_152  # of a table that stays in the last-level cache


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
        cdef bint by_columns = table.n_parts and not table.centre and is_column_major(part)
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
