# Rows in other coordinates, block by block: whitened features, and their sums by cluster.

cdef enum:
    PROJECTED_ROWS = 96


@cython.final
cdef class Projection:
    """z = (x - origin) @ matrix + offset for the rows of a table. Threads may share one."""

    cdef Table table
    cdef list memory
    cdef object shift
    cdef readonly Index width
    cdef Index pitch, depth
    cdef double* matrix
    cdef double* offset

    def __init__(self, Table table, origin, const double[:, ::1] matrix, offset):
        cdef Index j, k
        self.table, self.memory, self.width = table, [], matrix.shape[1]
        self.pitch = pitch_for(self.width) if self.width > 2 * LINE else round_up(self.width, LANES)
        self.pitch, self.depth = max(self.pitch, 2 * (LANES == 1), LANES), PROJECTED_ROWS
        self.matrix = padded(self.memory, matrix, self.pitch)
        self.offset = padded(self.memory, as_doubles(offset)[None], self.pitch)
        self.shift = as_doubles(origin)
        cdef const double* shift = values_of(self.shift)
        for k in range(0 if table.centre else table.n_coded):  # indicators are never written out
            for j in range(table.coded[k].first, table.coded[k].first + table.coded[k].n_features):
                if shift[j]:
                    add_scaled(-shift[j], self.matrix + j * self.pitch, self.offset, self.width)

    cdef Reader reader(self):
        return Reader.__new__(Reader, self.table, self.depth, False, self.shift)

    cdef void load(self, Reader reader, Index start, Index count, double* z) noexcept nogil:
        cdef Index i, j
        for i in range(count):
            for j from 0 <= j < self.pitch by LANES:
                store(z + i * self.pitch + j, load(self.offset + j))
        for i from 0 <= i < count by reader.depth:
            reader.add_predictions(
                start + i, min(reader.depth, count - i), self.matrix, self.pitch, z + i * self.pitch
            )

    cdef inline Index work(self, Index count) noexcept nogil:
        return count * (self.width + 8) * (self.table.n_stored + 8 * self.table.n_coded + 8) // 8

    def read(self, Index start, Index stop):
        """Return z for some rows."""
        cdef Reader reader = self.reader()
        result = np.empty((stop - start, self.pitch))
        cdef double* out = values_of(result)
        with nogil:
            self.load(reader, start, stop - start, out)
        return result[:, :self.width]

    def sum_by_cluster(
        self, const double[::1] errors, const int32_t[::1] clusters, Index n_clusters,
        Index n_scores, Index start, Index stop,
    ):
        """Return each cluster's sum of error * z[:n_scores], then of weight * z[n_scores:]^2."""
        cdef Reader reader = self.reader()
        cdef Index i, j, first, count, work = 0, pitch = self.pitch
        result = aligned_zeros((n_clusters, pitch))
        cdef double* totals = values_of(result)
        cdef double* z = scratch(reader.memory, (self.depth + 1) * pitch)
        cdef double* is_score = z + self.depth * pitch
        cdef double* row
        cdef vec x, mask, error, weight
        for j in range(n_scores):
            is_score[j] = 1
        with nogil:
            for first from start <= first < stop by self.depth:
                count = min(self.depth, stop - first)
                for i in range(count if n_clusters > LEVELS_IN_CACHE else 0):
                    prefetch(totals + clusters[first + i] * pitch)
                    prefetch(totals + clusters[first + i] * pitch + pitch - 1)
                self.load(reader, first, count, z)
                for i in range(count):
                    row = totals + clusters[first + i] * pitch
                    error, weight = splat(errors[first + i]), splat(self.table.weight(first + i))
                    for j from 0 <= j < self.width by LANES:
                        x, mask = load(z + i * pitch + j), load(is_score + j)
                        store(
                            row + j,
                            multiply_add(
                                mask * error + (splat(1) - mask) * weight * x, x, load(row + j)
                            ),
                        )
                count_work(&work, self.work(count))
        return result[:, :self.width]


cdef double* padded(list owner, const double[:, ::1] matrix, Index pitch) except NULL:
    cdef double* out = scratch(owner, matrix.shape[0] * pitch)
    cdef Index i, j, width = matrix.shape[1]
    for i in range(matrix.shape[0]):
        for j from 0 <= j < width by LANES:
            store_some(out + i * pitch + j, load_some(&matrix[i, j], width - j), width - j)
    return out
