# A tree's binned columns: the sums of a node's rows by value, apart from each column's commonest.

from libc.stdlib cimport qsort

cdef enum:
    MASKED_ROWS = 64  # that are gathered at once
    SORTED_SHARE = 2048  # a node that touches under one bin in so many sorts them by comparison
    ROW_ENTRY_COST = 6  # of counting an entry by rows, in entries that are passed over by columns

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
    """See `RankedColumns` for the arrays."""

    cdef list memory
    cdef const Index[::1] first, usual, indptr, column_starts
    cdef const int32_t[::1] feature, entries, column_rows, column_bins
    cdef const double[::1] value
    cdef const uint64_t[::1] masks
    cdef Index per_row  # about how many entries a row has
    cdef Sums* sums
    cdef int32_t* touched  # the bins that a node's rows fall in
    cdef Index n_touched
    cdef uint64_t* is_touched  # a bit for each bin

    def __init__(self, columns):
        self.first, self.usual = columns.first_bin, columns.usual_bin
        self.feature, self.value = columns.bin_feature, columns.bin_value
        self.indptr, self.entries, self.masks = columns.indptr, columns.entries, columns.masks
        self.column_starts, self.column_rows, self.column_bins = columns.by_column
        cdef Index n_bins = self.value.shape[0]
        self.per_row, self.memory = self.entries.shape[0] // (self.indptr.shape[0] - 1) + 1, []
        self.touched = <int32_t*>scratch(self.memory, n_bins // 2 + 1)
        self.sums = <Sums*>scratch(self.memory, (n_bins + 1) * sizeof(Sums) // 8)
        self.is_touched = <uint64_t*>scratch(self.memory, n_bins // 64 + 1)

    cdef inline Index column_size(self, Index feature) noexcept nogil:
        return self.column_starts[feature + 1] - self.column_starts[feature]

    cdef inline Index cost_by_rows(self, Index n_rows) noexcept nogil:
        """Return how many entries of columns can be read in the time that `count` takes."""
        return ROW_ENTRY_COST * n_rows * self.per_row if self.entries.shape[0] else 0

    cdef inline void fetch(self, const int32_t* rows, Index n_left) noexcept nogil:
        """Prefetch the bins of later rows."""
        if 2 * ROWS_AHEAD < n_left:
            prefetch(&self.indptr[rows[2 * ROWS_AHEAD]])
            prefetch(&self.entries[0] + self.indptr[rows[ROWS_AHEAD]])

    cdef void count(self, const int32_t* rows, Index n_rows, const RowSums* terms) noexcept nogil:
        """Sum some rows' terms in their bins, and list those bins in order."""
        cdef Index i, e, row, n = 0
        cdef Sums* sums
        cdef RowSums term
        if self.masks.shape[0]:
            self.count_masks(rows, n_rows, terms)
        if not self.entries.shape[0]:
            return
        for i in range(n_rows):
            self.fetch(rows + i, n_rows - i)
            prefetch(terms + rows[min(i + ROWS_AHEAD, n_rows - 1)])
            row = rows[i]
            term = terms[row]
            for e in range(self.indptr[row], self.indptr[row + 1]):
                sums = self.sums + self.entries[e]
                self.touched[n], n = self.entries[e], n + (sums.count == 0)
                sums[0] = combined(sums[0], Sums(term.total, term.weight, 1), 1)
        self.n_touched = n
        self.sort_touched()

    cdef void sort_touched(self) noexcept nogil:
        cdef Index k, n = 0, n_bins = self.value.shape[0]
        cdef uint64_t word
        if SORTED_SHARE * self.n_touched < n_bins:
            qsort(self.touched, self.n_touched, 4, ascending)
            return
        for k in range(self.n_touched):
            self.is_touched[self.touched[k] >> 6] |= <uint64_t>1 << (self.touched[k] & 63)
        for k in range(n_bins // 64 + 1):
            word, self.is_touched[k] = self.is_touched[k], 0
            while word:
                self.touched[n], n, word = 64 * k + lowest_bit(word), n + 1, word & (word - 1)

    cdef void count_column(
        self, Index feature, const uint8_t* is_inside, const RowSums* terms
    ) noexcept nogil:
        """Do as `count` does for one feature, by passing over all its entries."""
        cdef Index e, row, n = 0
        cdef Sums* sums
        for e in range(self.column_starts[feature], self.column_starts[feature + 1]):
            row = self.column_rows[e]
            if is_inside[row]:
                sums = self.sums + self.column_bins[e]
                self.touched[n], n = self.column_bins[e], n + (sums.count == 0)
                sums[0] = combined(sums[0], Sums(terms[row].total, terms[row].weight, 1), 1)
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
        self.n_touched = 0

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
        """Say of each of some rows, and perhaps of others, whether a split sends it left."""
        cdef Index i, feature = split.feature
        cdef bint usual = self.is_left(split, self.usual[feature])
        if self.entries.shape[0] and self.column_size(feature) < n_rows * self.per_row:
            for i in range(n_rows):
                goes_left[rows[i]] = usual
            for i in range(self.column_starts[feature], self.column_starts[feature + 1]):
                goes_left[self.column_rows[i]] = self.is_left(split, self.column_bins[i])
            return
        if not self.masks.shape[0]:
            for i in range(n_rows):
                self.fetch(rows + i, n_rows - i)
                goes_left[rows[i]] = self.is_left(split, self.bin_of(rows[i], feature))
            return
        cdef uint64_t unusual = 0  # the bins that go the other way from the commonest value
        for i in range(self.first[feature], self.first[feature + 1]):
            unusual |= <uint64_t>(self.is_left(split, i) != usual) << i
        for i in range(n_rows):
            goes_left[rows[i]] = usual != ((self.masks[rows[i]] & unusual) != 0)
