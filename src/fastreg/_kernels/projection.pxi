# Rows in other coordinates, block by block: whitened features, and their sums by cluster.

cdef enum:
    PROJECTED_ROWS = 96


@cython.final
cdef class Projection:
    """z = (x - origin) @ matrix + offset for the rows of a table. Threads may share one."""

    cdef Table table
    cdef list memory
    cdef readonly Index width
    cdef Index pitch, depth
    cdef Index n_written, x_pitch  # the features that are written out: all but any indicators
    cdef double* matrix
    cdef double* offset
    cdef double* written  # their rows of the matrix
    cdef double* origin  # and of the origin

    def __init__(self, Table table, const double[:] origin, const double[:, ::1] matrix, offset):
        cdef Index j, k, at = 0
        self.table, self.memory, self.width = table, [], matrix.shape[1]
        self.pitch = pitch_for(self.width) if self.width > 2 * LINE else round_up(self.width, LANES)
        self.pitch, self.depth = max(self.pitch, 2, LANES), PROJECTED_ROWS
        self.matrix = self.written = padded(self.memory, matrix, self.pitch)
        self.offset = padded(self.memory, as_doubles(offset)[None], self.pitch)
        self.n_written = table.n_stored if table.n_coded and not table.centre else table.n_features
        self.x_pitch = pitch_for(self.n_written)
        self.origin = scratch(self.memory, self.x_pitch)
        if self.n_written == table.n_features:
            for j in range(table.n_features):
                self.origin[j] = origin[j]
            return
        self.written = scratch(self.memory, self.n_written * self.pitch)
        for k in range(table.n_parts):
            for j in range(table.parts[k].position, table.parts[k].position + table.parts[k].width):
                copy(self.matrix + j * self.pitch, self.written + at * self.pitch, self.pitch)
                self.origin[at], at = origin[j], at + 1
        for k in range(table.n_coded):
            for j in range(table.coded[k].first, table.coded[k].first + table.coded[k].n_features):
                if origin[j]:
                    add_scaled(-origin[j], self.matrix + j * self.pitch, self.offset, self.width)

    cdef double* workspace(self, list owner) except NULL:
        return scratch(owner, self.depth * self.x_pitch)

    cdef void load(self, double* x, Index start, Index count, double* z) noexcept nogil:
        """Write z for up to `depth` rows."""
        cdef Index i, j, pitch = self.pitch
        cdef Product product = product_of(
            x, self.x_pitch, 1, self.written, pitch, z, pitch, self.n_written
        )
        for i in range(count):
            for j from 0 <= j < pitch by LANES:
                store(z + i * pitch + j, load(self.offset + j))
        if self.written == self.matrix:
            self.table.load_features(start, count, self.origin, planes(x, NULL), self.x_pitch)
        else:
            add_levels(self.table, start, count, self.matrix, pitch, z)
            self.table.load_stored(start, count, self.origin, x, self.x_pitch, True)
        multiply(&product, count, self.width)

    cdef inline Index work(self, Index count) noexcept nogil:
        return count * (self.width + 8) * (self.n_written + 8 * self.table.n_coded + 8) // 8

    def read(self, Index start, Index stop):
        """Return z for some rows."""
        cdef list memory = []
        cdef double* x = self.workspace(memory)
        result = np.empty((stop - start, self.pitch))
        cdef double* out = values_of(result)
        cdef Index first, count, work = 0
        with nogil:
            for first from start <= first < stop by self.depth:
                count = min(self.depth, stop - first)
                self.load(x, first, count, out + (first - start) * self.pitch)
                count_work(&work, self.work(count))
        return result[:, :self.width]

    def sum_by_cluster(
        self, const double[::1] errors, const int32_t[::1] clusters, Index n_clusters,
        const double[:, ::1] directions, Index start, Index stop,
    ):
        """Return each cluster's sums of error * z, and of weight * (z @ directions)^2."""
        cdef list memory = []
        cdef Index i, j, first, count, work = 0, n_squares = directions.shape[1]
        cdef Index pitch = self.pitch, more = round_up(n_squares, LANES), both = pitch + more
        result = aligned_zeros((n_clusters, both))
        cdef double* totals = values_of(result)
        cdef double* x = self.workspace(memory)
        cdef double* z = scratch(memory, self.depth * both)
        cdef double* a = z + self.depth * pitch
        cdef double* along = padded(memory, directions, more)
        cdef double* row
        cdef vec v
        with nogil:
            for first from start <= first < stop by self.depth:
                count = min(self.depth, stop - first)
                self.load(x, first, count, z)
                set_product(z, pitch, along, a, more, count, self.width, n_squares)
                for i in range(count):
                    row = totals + clusters[min(first + i + ROWS_AHEAD, stop - 1)] * both
                    prefetch(row)
                    prefetch(row + both - 1)
                    row, v = totals + clusters[first + i] * both, splat(errors[first + i])
                    for j from 0 <= j < pitch by LANES:
                        store(row + j, multiply_add(v, load(z + i * pitch + j), load(row + j)))
                    for j from 0 <= j < more by LANES:
                        v = load(a + i * more + j)
                        v = multiply_add(
                            splat(self.table.weight(first + i)) * v, v, load(row + pitch + j)
                        )
                        store(row + pitch + j, v)
                count_work(&work, self.work(count) + count * self.width * more // 8)
        return result[:, :self.width], result[:, pitch:pitch + n_squares]


cdef double* padded(list owner, const double[:, ::1] matrix, Index pitch) except NULL:
    cdef double* out = scratch(owner, matrix.shape[0] * pitch)
    cdef Index i, j, width = matrix.shape[1]
    for i in range(matrix.shape[0]):
        for j from 0 <= j < width by LANES:
            store_some(out + i * pitch + j, load_some(&matrix[i, j], width - j), width - j)
    return out
