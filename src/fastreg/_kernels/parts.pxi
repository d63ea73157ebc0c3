# Copying blocks of the caller's arrays as float64, whatever their dtype and layout.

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
    ROWS_AHEAD = 16  # prefetch distance for selected rows, which the hardware cannot predict
    CONVERTED_ROWS = 128  # of columns that become float64 before they are transposed
    COLUMN_AHEAD = 128  # the same for a column of a block

cdef struct Program

cdef struct Part:
    # A two-dimensional array of the caller's.
    const char* data
    Index row_stride, column_stride  # in elements
    Index width
    Index position  # of its first column in the table
    Index n_selected  # the length of the table's selection of rows
    int size  # of an element
    char kind  # as in numpy.dtype.kind
    # For one column in chunks: each one's address and first row, and the rows that take `fill`.
    const Index* chunks
    const Index* edges
    Index n_chunks
    const uint8_t* gaps
    double fill
    const Program* program  # for columns that are computed, whose `kind` is b"c"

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
    part.position, part.n_selected, part.chunks = position, n_selected, NULL
    return part


cdef Part part_of_any(object source, Index position, Index n_selected, list owner) except *:
    """As `part_of`, for an array, `Chunks` or `Computed`; see `fastreg._data`."""
    if isinstance(source, np.ndarray):
        return part_of(source, position, n_selected)
    if hasattr(source, "program"):
        return computed_part(source, position, n_selected, owner)
    cdef Part part = part_of(source.chunks[0], position, n_selected)
    cdef Index k, n = len(source.chunks)
    cdef Index* chunks = index_scratch(owner, 2 * n + 1)
    cdef Index* edges = chunks + n
    for k in range(n):
        chunks[k] = <Index>cnp.PyArray_DATA(source.chunks[k])
        edges[k + 1] = edges[k] + len(source.chunks[k])
    part.chunks, part.edges, part.n_chunks, part.row_stride = chunks, edges, n, 1
    part.gaps, part.fill = NULL, source.fill
    if source.gaps is not None:
        part.gaps = <const uint8_t*>cnp.PyArray_DATA(source.gaps)
    return part


cdef inline bint is_column_major(const Part* part) noexcept nogil:
    return part.row_stride == 1 or fabs(part.row_stride) < fabs(part.column_stride)


cdef inline Index chunk_of(const Part* part, Index row) noexcept nogil:
    cdef Index middle, low = 0, high = part.n_chunks
    while high - low > 1:
        middle = (low + high) // 2
        if part.edges[middle] <= row:
            low = middle
        else:
            high = middle
    return low


cdef inline const double* column_in_place(
    const Part* part, Index start, Index count
) noexcept nogil:
    """Return some rows of a single column if they are contiguous float64, and else NULL."""
    if part.kind != b"f" or part.size != 8 or part.width != 1 or part.row_stride != 1:
        return NULL
    if not part.chunks:
        return <const double*>part.data + start
    cdef Index k = chunk_of(part, start)
    if part.gaps or start + count > part.edges[k + 1]:
        return NULL
    return <const double*>part.chunks[k] + (start - part.edges[k])


cdef void transpose_columns(
    const double** columns, Index width, Index count, const double* shift, double* out,
    Index pitch,
) noexcept nogil:
    """Transpose up to one vector's worth of contiguous columns into rows, by perfect shuffles."""
    cdef vec[LANES] a, b
    cdef vec offset = load_some(shift, width) if shift else splat(0)
    cdef Index i, k, _round
    for k in range(width, LANES):
        columns[k] = columns[0]
    for i from 0 <= i < count - LANES + 1 by LANES:
        for k in range(LANES):
            prefetch(columns[k] + i + COLUMN_AHEAD)  # too many streams for the hardware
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


cdef void transpose_parts(
    const Part* parts, Index n_parts, Index start, Index count, Index first, Index width,
    const double* shift, double* out, Index pitch,
) noexcept nogil:
    """The same for the columns of one part from `first` on, or for parts of one column each."""
    cdef double[LANES][CONVERTED_ROWS] spare
    cdef (const double*)[LANES] columns
    cdef Index i, j, k, n
    cdef const Part* part
    for i from 0 <= i < count by CONVERTED_ROWS:
        n = min(<Index>CONVERTED_ROWS, count - i)
        for k in range(width):
            part = parts + k * (n_parts > 1)
            columns[k] = column_in_place(part, start + i, n)
            if not columns[k]:
                j = first + k * (n_parts == 1)
                copy_part(part, NULL, start + i, n, j, 1, NULL, spare[k], 1)
                columns[k] = spare[k]
        transpose_columns(columns, width, n, shift, out + i * pitch, pitch)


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
    cdef const Stored* ahead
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
    if width > 2 and (across == 1 or not is_column_major(part)):
        for i in range(count):
            x = data + (rows[start + i] if rows else start + i) * down
            if rows and start + i + ROWS_AHEAD < part.n_selected:
                ahead = data + rows[start + i + ROWS_AHEAD] * down
                for j from 0 <= j < min(width, 4 * LINE) + LINE - 1 by LINE:
                    prefetch(ahead + min(j, width - 1) * across)
            if Stored is double and across == 1:
                copy_rows(x, 0, 1, width, shift, out + i * pitch, 0)
            else:
                for j in range(width):
                    out[i * pitch + j] = <double>x[j * across] - (shift[j] if shift else 0)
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
                prefetch(x + COLUMN_AHEAD + i)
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
    cdef Index j
    if part.kind == b"c":
        compute(part.program, rows, start, count, first, width, shift, out, pitch)
    elif part.chunks:
        copy_chunks(part, rows, start, count, shift, out, pitch)
    elif part.row_stride == 1 and width > 2 and count > 1 and not (rows or holds_doubles(part)):
        for j from 0 <= j < width by LANES:
            transpose_parts(
                part, 1, start, count, first + j, min(<Index>LANES, width - j),
                shift + j if shift else NULL, out + j, pitch,
            )
    elif part.kind == b"f":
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


cdef void copy_chunks(
    const Part* part, const Index* rows, Index start, Index count, const double* shift,
    double* out, Index pitch,
) noexcept nogil:
    """Copy each run of rows that lies in one chunk, and then fill the gaps."""
    cdef Part chunk = part[0]
    cdef Index k, i = 0, n
    cdef double fill = part.fill - (shift[0] if shift else 0)
    chunk.chunks, chunk.n_selected = NULL, 0
    while i < count:
        k, n = chunk_of(part, rows[start + i] if rows else start + i), 1
        if not rows:
            n = min(count - i, part.edges[k + 1] - start - i)
        while rows and i + n < count and part.edges[k] <= rows[start + i + n] < part.edges[k + 1]:
            n += 1
        chunk.data = <const char*>(part.chunks[k] - part.edges[k] * part.size)
        copy_part(&chunk, rows, start + i, n, 0, 1, shift, out + i * pitch, pitch)
        i += n
    for i in range(count if part.gaps else 0):
        if part.gaps[rows[start + i] if rows else start + i]:
            out[i * pitch] = fill


cdef inline bint holds_doubles(const Part* part) noexcept nogil:
    return part.kind == b"f" and part.size == 8 and not part.chunks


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
    if not rows and column_in_place(part, start, count):
        return View(column_in_place(part, start, count), 1, 0)
    if is_column_major(part) and width > 1 and not rows:
        return copy_columns(part, start, count, first, width, spare)
    copy_part(part, rows, start, count, first, width, NULL, spare, width)
    return View(spare, width, 1)


cdef View copy_columns(
    const Part* part, Index start, Index count, Index first, Index width, double* out
) noexcept nogil:
    """Convert a block of a column-major part without transposing it."""
    cdef Part transpose = part[0]
    transpose.row_stride, transpose.column_stride = part.column_stride, part.row_stride
    copy_part(&transpose, NULL, first, width, start, count, NULL, out, count)
    return View(out, 1, count)
