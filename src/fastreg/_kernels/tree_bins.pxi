# A tree's binned columns: the sums of a node's rows by value, apart from each column's commonest.

from libc.stdlib cimport qsort

cdef enum:
    MASKED_ROWS = 64  # that are gathered at once

cdef struct Sums:
    double total, weight  # of the weighted, centred targets, and of the weights
    Index count

cdef struct RowSums:
    double total, weight

cdef struct Split:
    double gain
    Index feature
    Index below, above  # the list positions or bins on each side; above is -1 past the last
    bint missing_left


cdef inline Sums combined(Sums a, Sums b, int sign) noexcept nogil:
    return Sums(a.total + sign * b.total, a.weight + sign * b.weight, a.count + sign * b.count)


cdef int ascending(const void* a, const void* b) noexcept nogil:
    return (<const int32_t*>a)[0] - (<const int32_t*>b)[0]


@cython.final
cdef class Bins:
    """See `RankedColumns` for the arguments."""

    cdef list memory
    cdef const Index[::1] first, usual, indptr
    cdef const int32_t[::1] feature, entries
    cdef const double[::1] value
    cdef const uint64_t[::1] masks
    cdef Sums* sums
    cdef int32_t* touched  # the bins that a node's rows fall in
    cdef Index n_touched

    def __init__(self, first, usual, feature, value, indptr, entries, masks):
        self.first, self.usual, self.feature, self.value = first, usual, feature, value
        self.indptr, self.entries, self.masks, self.memory = indptr, entries, masks, []
        self.touched = <int32_t*>scratch(self.memory, len(value) // 2 + 1)
        self.sums = <Sums*>scratch(self.memory, (len(value) + 1) * sizeof(Sums) // 8)

    cdef inline void fetch(self, const int32_t* rows, Index n_left) noexcept nogil:
        """Prefetch the bins of later rows."""
        if 2 * ROWS_AHEAD < n_left:
            prefetch(&self.indptr[rows[2 * ROWS_AHEAD]])
            prefetch(&self.entries[0] + self.indptr[rows[ROWS_AHEAD]])

    cdef void count(self, const int32_t* rows, Index n_rows, const RowSums* terms) noexcept nogil:
        """Sum some rows' terms in their bins, and list those bins in order."""
        cdef Index i, e, row, n = 0, n_bins = self.value.shape[0]
        cdef Sums* sums
        cdef RowSums term
        if not self.entries.shape[0]:
            return
        if self.masks.shape[0]:
            self.count_masks(rows, n_rows, terms)
            return
        cdef Index per_row = self.entries.shape[0] // (self.indptr.shape[0] - 1) + 1
        cdef bint few = 16 * n_rows * per_row < n_bins
        for i in range(n_rows):
            self.fetch(rows + i, n_rows - i)
            prefetch(terms + rows[min(i + ROWS_AHEAD, n_rows - 1)])
            row = rows[i]
            term = terms[row]
            for e in range(self.indptr[row], self.indptr[row + 1]):
                sums = self.sums + self.entries[e]
                if few and not sums.count:
                    self.touched[n], n = self.entries[e], n + 1
                sums[0] = combined(sums[0], Sums(term.total, term.weight, 1), 1)
        if few:
            qsort(self.touched, n, 4, ascending)
        for e in range(0 if few else n_bins):
            self.touched[n] = e
            n += self.sums[e].count > 0
        self.n_touched = n

    cdef void count_masks(
        self, const int32_t* rows, Index n_rows, const RowSums* row_terms
    ) noexcept nogil:
        """The same for few bins, with one in each lane, and no branch that depends on a row."""
        cdef uint64_t[MASKED_ROWS] masks
        cdef RowSums[MASKED_ROWS] terms
        cdef double[3][64] sums
        cdef Index i, j, first, count, n = 0, n_bins = self.value.shape[0]
        cdef uint64_t seen = 0, shared = ~seen
        cdef vec marks, total, weight, counts
        for j from 0 <= j < n_bins by LANES:
            for i in range(3):
                store(&sums[i][j], splat(0))
        for first from 0 <= first < n_rows by MASKED_ROWS:
            count = min(<Index>MASKED_ROWS, n_rows - first)
            for i in range(count):
                masks[i], terms[i] = self.masks[rows[first + i]], row_terms[rows[first + i]]
                seen, shared = seen | masks[i], shared & masks[i]
            for j from 0 <= j < n_bins by LANES:
                total, weight, counts = load(&sums[0][j]), load(&sums[1][j]), load(&sums[2][j])
                for i in range(count):
                    marks = ones_at_bits(masks[i] >> j)
                    total = multiply_add(marks, splat(terms[i].total), total)
                    weight = multiply_add(marks, splat(terms[i].weight), weight)
                    counts = counts + marks
                store(&sums[0][j], total)
                store(&sums[1][j], weight)
                store(&sums[2][j], counts)
        seen &= ~shared  # a column with one value cannot split the node
        while seen:
            j, seen = lowest_bit(seen), seen & (seen - 1)
            self.sums[j] = Sums(sums[0][j], sums[1][j], <Index>sums[2][j])
            self.touched[n], n = j, n + 1
        self.n_touched = n

    cdef inline void clear(self) noexcept nogil:
        cdef Index k
        for k in range(self.n_touched):
            self.sums[self.touched[k]] = Sums(0, 0, 0)

    cdef Index find(self, Index feature) noexcept nogil:
        """Return how many touched bins come before a feature's."""
        cdef Index low = 0, high = self.n_touched, middle, first = self.first[feature]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.touched[middle] < first else (low, middle)
        return low

    cdef inline Index bin_of(self, Index row, Index feature) noexcept nogil:
        cdef Index e, found = -1, stop = self.first[feature + 1]
        for e in range(self.indptr[row], self.indptr[row + 1]):
            found = max(found, self.entries[e] if self.entries[e] < stop else -1)
        return found if found >= self.first[feature] else self.usual[feature]

    cdef inline bint is_left(self, Split split, Index k) noexcept nogil:
        return split.missing_left if isnan(self.value[k]) else k <= split.below

    cdef void mark_left(
        self, Split split, const int32_t* rows, Index n_rows, uint8_t* goes_left
    ) noexcept nogil:
        """Say of each of some rows whether a split sends it left."""
        cdef Index i
        if not self.masks.shape[0]:
            for i in range(n_rows):
                self.fetch(rows + i, n_rows - i)
                goes_left[rows[i]] = self.is_left(split, self.bin_of(rows[i], split.feature))
            return
        cdef bint usual = self.is_left(split, self.usual[split.feature])
        cdef uint64_t unusual = 0  # the bins that go the other way from the commonest value
        for i in range(self.first[split.feature], self.first[split.feature + 1]):
            unusual |= <uint64_t>(self.is_left(split, i) != usual) << i
        for i in range(n_rows):
            goes_left[rows[i]] = usual != ((self.masks[rows[i]] & unusual) != 0)
