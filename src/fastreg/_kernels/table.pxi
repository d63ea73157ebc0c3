# Reading rows. Dtype, layout, row selection, sparsity, codes and polynomial terms are handled
# here: every other kernel sees blocks of float64.

@cython.final
cdef class Table:
    """Rows of features, targets and weights, wherever and however they are stored."""

    cdef readonly Index n_rows, n_features, n_targets
    cdef object sources
    cdef list memory
    cdef Part* parts
    cdef Part[1] only_part
    cdef Index n_parts, n_stored  # n_stored: columns in the parts
    cdef Part target
    cdef const double* weights
    cdef const Index* rows
    # Compressed sparse rows, which hold the columns that no part holds.
    cdef const Index* indptr
    cdef const int32_t* indices
    cdef const double* values
    cdef double density
    # Or text columns as codes, each of which puts a one or a value at a position.
    cdef Coded* coded
    cdef Index n_coded
    # Polynomial terms. The first columns become z = (x - centre) * scale, and each run of
    # (first term, first parent, length, column) multiplies earlier terms by one z.
    cdef const double* centre
    cdef const double* scale
    cdef const Index* runs
    cdef Index n_bases, n_runs

    def __init__(
        self, Index n_rows, Index n_features, tuple parts, tuple sparse=None,
        cnp.ndarray targets=None, cnp.ndarray weights=None, cnp.ndarray rows=None,
        tuple expansion=None, tuple codes=(),
    ):
        cdef Index k
        self.sources = (parts, sparse, targets, weights, rows, expansion, codes)
        self.n_rows, self.n_features, self.n_parts = n_rows, n_features, len(parts)
        self.parts, self.memory, self.n_coded = self.only_part, [], len(codes)
        if self.n_parts > 1:
            self.parts = <Part*>scratch(self.memory, self.n_parts * sizeof(Part) // 8)
        if codes:
            self.coded = <Coded*>scratch(self.memory, self.n_coded * sizeof(Coded) // 8)
        for k in range(self.n_coded):
            self.coded[k] = coded_of(codes[k], n_rows, self.memory)
        for k in range(self.n_parts):
            position, array = parts[k]
            self.parts[k] = part_of_any(array, position, n_rows, self.memory)
            self.n_stored += self.parts[k].width
        if targets is not None:
            self.target = part_of(targets, n_features, n_rows)
            self.n_targets = self.target.width
        if weights is not None:
            self.weights = values_of(weights)
        if rows is not None:
            self.rows = <const Index*>cnp.PyArray_DATA(rows)
        if sparse is not None:
            self.indptr = <const Index*>cnp.PyArray_DATA(sparse[0])
            self.indices = <const int32_t*>cnp.PyArray_DATA(sparse[1])
            self.values = values_of(sparse[2])
            k = len(sparse[0]) - 1
            self.density = (self.indptr[k] - self.indptr[0]) / max(
                <double>k * (n_features - self.n_stored), 1.0
            )
        if expansion is not None:
            self.centre, self.scale = values_of(expansion[0]), values_of(expansion[1])
            self.runs = <const Index*>cnp.PyArray_DATA(expansion[2])
            self.n_bases, self.n_runs = len(expansion[0]), len(expansion[2])

    def read(self, Index start, Index stop):
        """Return the features of some rows as a float64 matrix."""
        out = np.empty((stop - start, self.n_features))
        cdef Planes block = planes(values_of(out), NULL)
        with nogil:
            self.load_features(start, stop - start, NULL, block, self.n_features)
        return out

    cdef inline Index row(self, Index i) noexcept nogil:
        return self.rows[i] if self.rows else i

    cdef inline double weight(self, Index i) noexcept nogil:
        return self.weights[self.row(i)] if self.weights else 1

    cdef inline void fetch(self, Index i) noexcept nogil:
        """Prefetch the first few cache lines of a row that is needed soon."""
        cdef Index at, row = self.row(i)
        cdef const Part* part = self.parts
        cdef const char* x
        prefetch(self.target.data + row * self.target.row_stride * self.target.size)
        if self.n_parts == 1 and part.column_stride == 1:
            x = part.data + row * part.row_stride * part.size
            for at from 0 <= at < min(part.width * part.size, 512) by 64:
                prefetch(x + at)
            prefetch(x + part.width * part.size - 1)
        if self.indptr:
            prefetch(self.indptr + row)
            row = self.row(max(i - ROWS_AHEAD, 0))
            prefetch(self.indices + self.indptr[row])
            prefetch(self.values + self.indptr[row])

    cdef Index heaviest_row(self, Index start, Index stop) noexcept nogil:
        cdef Index i, best = start
        cdef double most = 0
        if self.weights:
            for i in range(start, stop):
                if self.weight(i) > most:
                    best, most = i, self.weight(i)
        return best

    cdef void load_stored(
        self, Index start, Index count, const double* shift, double* out, Index pitch,
        bint packed,
    ) noexcept nogil:
        """Copy the parts, side by side if `packed`, else each to its position."""
        cdef Index k = 0, n, at = 0
        cdef const Part* part
        while k < self.n_parts:
            part, n = &self.parts[k], 0
            if not packed:
                at = part.position
            while n < min(<Index>LANES, self.n_parts - k) and not self.rows and (
                packed or part[n].position == at + n
            ):  # a frame's neighbouring columns are transposed together
                if part[n].width != 1 or part[n].kind == b"c":
                    break
                n += 1
            if n > 2:
                transpose_parts(
                    part, n, start, count, 0, n, shift + at if shift else NULL, out + at, pitch
                )
                k, at = k + n, at + n
            else:
                copy_part(
                    part, self.rows, start, count, 0, part.width, shift + at if shift else NULL,
                    out + at, pitch,
                )
                k, at = k + 1, at + part.width

    cdef void load_targets(
        self, Index start, Index count, const double* shift, double* out, Index pitch
    ) noexcept nogil:
        copy_part(&self.target, self.rows, start, count, 0, self.n_targets, shift, out, pitch)

    cdef void load_features(
        self, Index start, Index count, const double* shift, Planes out, Index pitch
    ) noexcept nogil:
        """Write out every feature. Only polynomial terms have low parts."""
        cdef Index i, e, row, first, step = max(2048 // max(pitch, 1), 4)  # rows in the L1 cache
        if not (self.indptr or self.n_coded or self.centre):
            self.load_stored(start, count, shift, out.high, pitch, True)
            return
        if self.indptr:
            for i in range(count):
                row = self.row(start + i)
                clear(out.high + i * pitch, self.n_bases or self.n_features)
                for e in range(self.indptr[row], self.indptr[row + 1]):
                    out.high[i * pitch + self.indices[e]] = self.values[e]
        if self.n_coded:
            self.load_indicators(start, count, out.high, pitch)
        self.load_stored(start, count, NULL, out.high, pitch, False)
        for first from 0 <= first < count by step:
            if self.centre:
                self.expand(min(step, count - first), offset_by(out, first * pitch), pitch)
            for i in range(first, min(first + step, count) if shift else 0):
                add_scaled(-1, shift, out.high + i * pitch, self.n_features)

    cdef void load_indicators(
        self, Index start, Index count, double* out, Index pitch
    ) noexcept nogil:
        cdef Index i, k, first, n, width = self.n_bases or self.n_features
        cdef int32_t own
        cdef int32_t[CODE_ROWS] at
        cdef double[CODE_ROWS] values
        for i in range(count):
            for k from 0 <= k < width by LANES:
                store_some(out + i * pitch + k, splat(0), width - k)
        for first from 0 <= first < count by CODE_ROWS:
            n = min(<Index>CODE_ROWS, count - first)
            for k in range(self.n_coded):
                load_entries(&self.coded[k], self.rows, start + first, n, at, values)
                own = self.coded[k].first  # a row of no position writes its zero there
                for i in range(n if self.coded[k].n_features else 0):
                    out[(first + i) * pitch + max(at[i], own)] = values[i]

    cdef void expand(self, Index count, Planes out, Index pitch) noexcept nogil:
        cdef Index i, j, k, n = self.n_bases, term, parent, column
        cdef Planes row
        cdef DoubleDouble x
        cdef vec centre, scale
        for j from 0 <= j < n by LANES:
            centre, scale = load_some(self.centre + j, n - j), load_some(self.scale + j, n - j)
            for i in range(count):
                row = offset_by(out, i * pitch)
                x = two_sum(load_some(row.high + j, n - j), -centre)
                store_dd(row, j, n, dd(x.high * scale, x.low * scale))
        for k in range(self.n_runs):
            term, parent = self.runs[4 * k], self.runs[4 * k + 1]
            n, column = self.runs[4 * k + 2], self.runs[4 * k + 3]
            for j from 0 <= j < n by LANES:
                for i in range(count):
                    row = offset_by(out, i * pitch)
                    x = times(entry(row, column), load_dd(row, parent + j, parent + n))
                    store_dd(row, term + j, term + n, x)
