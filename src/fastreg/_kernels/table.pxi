# Reading rows. Dtype, layout, row selection, sparsity and polynomial terms end here:
# every other kernel sees blocks of float64.

ctypedef fused Stored:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    ROWS_AHEAD = 16  # how far ahead selected rows are fetched; they defeat the hardware's guess
    COLUMN_LEAD = 128  # the same for a column of a block

cdef struct Part:
    # A two-dimensional array of the caller's.
    const char* data
    Index row_stride, column_stride  # in elements
    Index width
    Index position  # of its first column in the table
    Index n_selected  # the length of the table's selection of rows
    int size  # of an element
    char kind  # as in numpy.dtype.kind

cdef struct View:
    const double* data
    Index row_stride, column_stride


cdef Part part_of(cnp.ndarray array, Index position=0, Index n_selected=0) except *:
    cdef Part part
    cdef bint matrix = array.ndim == 2
    part.data = <const char*>cnp.PyArray_DATA(array)
    part.size = cnp.PyArray_ITEMSIZE(array)
    part.kind = array.descr.kind
    part.row_stride = array.strides[0] // part.size
    part.width = array.shape[1] if matrix else 1
    part.column_stride = array.strides[1] // part.size if part.width > 1 else 0
    part.position, part.n_selected = position, n_selected
    return part


cdef void transpose_columns(
    const double** columns, Index width, Index count, const double* shift, double* out,
    Index pitch,
) noexcept nogil:
    """Turn up to one vector's worth of contiguous columns into rows, by perfect shuffles."""
    cdef vec[LANES] a, b
    cdef vec offset = load_some(shift, width) if shift else splat(0)
    cdef Index i, k, _round
    for k in range(width, LANES):
        columns[k] = columns[0]
    for i from 0 <= i < count - LANES + 1 by LANES:
        for k in range(LANES):
            prefetch(columns[k] + i + COLUMN_LEAD)  # too many streams for the hardware
            a[k] = load(columns[k] + i)
        for _round in range((LANES > 1) + (LANES > 2) + (LANES > 4)):
            for k in range(LANES):
                b[k] = zip_halves(a[k // 2], a[k // 2 + LANES // 2], k % 2)
            for k in range(LANES):
                a[k] = b[k]
        for k in range(LANES):
            store_some(out + (i + k) * pitch, a[k] - offset, width)
    for i in range(count - count % LANES, count):
        for k in range(width):
            out[i * pitch + k] = columns[k][i] - (shift[k] if shift else 0)


cdef inline void copy_rows(
    const double* x, Index down, Index count, Index width, const double* shift, double* out,
    Index pitch,
) noexcept nogil:
    cdef Index i, j, whole = width - width % LANES
    cdef vec offset
    for i in range(count if whole else 0):
        for j from 0 <= j < whole by LANES:
            offset = load(shift + j) if shift else splat(0)
            store(out + i * pitch + j, load(x + i * down + j) - offset)
    if whole < width:
        offset = load_some(shift + whole, width - whole) if shift else splat(0)
        for i in range(count):
            store_some(
                out + i * pitch + whole,
                load_some(x + i * down + whole, width - whole) - offset, width - whole,
            )


cdef void copy_as(
    const Stored* data, const Part* part, const Index* rows, Index start, Index count,
    Index width, const double* shift, double* out, Index pitch,
) noexcept nogil:
    cdef Index i, j, down = part.row_stride, across = part.column_stride
    cdef const Stored* x
    cdef (const double*)[LANES] columns
    cdef double offset
    if Stored is double and not rows and width > 2:
        if across == 1:
            copy_rows(data + start * down, down, count, width, shift, out, pitch)
            return
        if down == 1:
            for j from 0 <= j < width by LANES:
                for i in range(min(<Index>LANES, width - j)):
                    columns[i] = data + (j + i) * across + start
                transpose_columns(
                    columns, min(<Index>LANES, width - j), count, shift + j if shift else NULL,
                    out + j, pitch,
                )
            return
    if across == 1 and width > 2:
        for i in range(count):
            x = data + (rows[start + i] if rows else start + i) * down
            if rows and start + i + ROWS_AHEAD < part.n_selected:
                for j from 0 <= j < min(width, 4 * LINE) + LINE - 1 by LINE:
                    prefetch(data + rows[start + i + ROWS_AHEAD] * down + min(j, width - 1))
            if Stored is double:
                copy_rows(x, 0, 1, width, shift, out + i * pitch, 0)
            else:
                for j in range(width):
                    out[i * pitch + j] = <double>x[j] - (shift[j] if shift else 0)
        return
    for j in range(width):
        offset = shift[j] if shift else 0
        x = data + j * across
        if rows:
            for i in range(count):
                if start + i + 4 * ROWS_AHEAD < part.n_selected:
                    prefetch(x + rows[start + i + 4 * ROWS_AHEAD] * down)
                out[i * pitch + j] = <double>x[rows[start + i] * down] - offset
            continue
        x += start * down
        if down == 1:
            for i from 0 <= i < count by 64 // sizeof(Stored):
                prefetch(x + COLUMN_LEAD + i)
        if down == pitch == 1:  # which the compiler turns into vector instructions
            for i in range(count):
                out[i] = <double>x[i] - offset
            continue
        for i in range(count):
            out[i * pitch + j] = <double>x[i * down] - offset


cdef void copy_part(
    const Part* part, const Index* rows, Index start, Index count, Index first, Index width,
    const double* shift, double* out, Index pitch,
) noexcept nogil:
    """Copy `width` columns from `first` on, less `shift` (if not NULL), into `out`."""
    cdef const char* x = part.data + first * part.column_stride * part.size
    cdef int size = part.size
    if part.kind == b"f":
        if size == 8:
            copy_as(<const double*>x, part, rows, start, count, width, shift, out, pitch)
        else:
            copy_as(<const float*>x, part, rows, start, count, width, shift, out, pitch)
    elif part.kind == b"i":
        if size == 8:
            copy_as(<const int64_t*>x, part, rows, start, count, width, shift, out, pitch)
        elif size == 4:
            copy_as(<const int32_t*>x, part, rows, start, count, width, shift, out, pitch)
        elif size == 2:
            copy_as(<const int16_t*>x, part, rows, start, count, width, shift, out, pitch)
        else:
            copy_as(<const int8_t*>x, part, rows, start, count, width, shift, out, pitch)
    elif size == 8:
        copy_as(<const uint64_t*>x, part, rows, start, count, width, shift, out, pitch)
    elif size == 4:
        copy_as(<const uint32_t*>x, part, rows, start, count, width, shift, out, pitch)
    elif size == 2:
        copy_as(<const uint16_t*>x, part, rows, start, count, width, shift, out, pitch)
    else:
        copy_as(<const uint8_t*>x, part, rows, start, count, width, shift, out, pitch)


cdef inline bint holds_doubles(const Part* part) noexcept nogil:
    return part.kind == b"f" and part.size == 8


cdef inline View view_part(
    const Part* part, const Index* rows, Index start, Index count, Index first, Index width,
    double* spare,
) noexcept nogil:
    """Return a block of float64: in place where possible, else copied into `spare`."""
    if holds_doubles(part) and not rows:
        return View(
            <const double*>part.data + start * part.row_stride + first * part.column_stride,
            part.row_stride, part.column_stride,
        )
    if part.row_stride == 1 and width > 1 and not rows:
        return copy_columns(part, start, count, first, width, spare)
    copy_part(part, rows, start, count, first, width, NULL, spare, width)
    return View(spare, width, 1)


cdef View copy_columns(
    const Part* part, Index start, Index count, Index first, Index width, double* out
) noexcept nogil:
    """Convert a block of a column-major part without transposing it."""
    cdef Part turned = part[0]
    turned.row_stride, turned.column_stride = part.column_stride, part.row_stride
    copy_part(&turned, NULL, first, width, start, count, NULL, out, count)
    return View(out, 1, count)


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
    # Polynomial terms. The first columns become z = (x - centre) * scale, and each run of
    # (first term, first parent, length, column) multiplies earlier terms by one z.
    cdef const double* centre
    cdef const double* scale
    cdef const Index* runs
    cdef Index n_bases, n_runs

    def __init__(
        self, Index n_rows, Index n_features, tuple parts, tuple sparse=None,
        cnp.ndarray targets=None, cnp.ndarray weights=None, cnp.ndarray rows=None,
        tuple expansion=None,
    ):
        cdef Index k
        self.sources = (parts, sparse, targets, weights, rows, expansion)
        self.n_rows, self.n_features, self.n_parts = n_rows, n_features, len(parts)
        self.parts = self.only_part
        if self.n_parts > 1:
            self.memory = []
            self.parts = <Part*>scratch(self.memory, self.n_parts * sizeof(Part) // 8)
        for k in range(self.n_parts):
            position, array = parts[k]
            self.parts[k] = part_of(array, position, n_rows)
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
        """Start reading a row that is needed soon, as far as that takes only a few lines."""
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

    cdef Index heaviest(self, Index start, Index stop) noexcept nogil:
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
        cdef (const double*)[LANES] columns
        while k < self.n_parts:
            part, n = &self.parts[k], 0
            if not packed:
                at = part.position
            while n < min(<Index>LANES, self.n_parts - k) and not self.rows and (
                holds_doubles(part + n) and part[n].width == part[n].row_stride == 1
                and (packed or part[n].position == at + n)
            ):  # a frame's neighbouring columns are turned together
                columns[n] = <const double*>part[n].data + start
                n += 1
            if n > 2:
                transpose_columns(columns, n, count, shift + at if shift else NULL, out + at, pitch)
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
        cdef Index i, e, row
        if not self.indptr and not self.centre:
            self.load_stored(start, count, shift, out.high, pitch, True)
            return
        if self.indptr:
            for i in range(count):
                row = self.row(start + i)
                clear(out.high + i * pitch, self.n_features)
                for e in range(self.indptr[row], self.indptr[row + 1]):
                    out.high[i * pitch + self.indices[e]] = self.values[e]
        self.load_stored(start, count, NULL, out.high, pitch, False)
        if self.centre:
            self.expand(count, out, pitch)
        if shift:
            for i in range(count):
                add_scaled(-1, shift, out.high + i * pitch, self.n_features)

    cdef void expand(self, Index count, Planes out, Index pitch) noexcept nogil:
        cdef Index i, j, k, n = self.n_bases, term, parent, column
        cdef Planes row
        cdef Wide x
        cdef vec centre, scale
        for j from 0 <= j < n by LANES:
            centre, scale = load_some(self.centre + j, n - j), load_some(self.scale + j, n - j)
            for i in range(count):
                row = advanced(out, i * pitch)
                x = exact_sum(load_some(row.high + j, n - j), -centre)
                store_wide(row, j, n, wide(x.high * scale, x.low * scale))
        for k in range(self.n_runs):
            term, parent = self.runs[4 * k], self.runs[4 * k + 1]
            n, column = self.runs[4 * k + 2], self.runs[4 * k + 3]
            for j from 0 <= j < n by LANES:
                for i in range(count):
                    row = advanced(out, i * pitch)
                    x = times(entry(row, column), load_wide(row, parent + j, parent + n))
                    store_wide(row, term + j, term + n, x)
