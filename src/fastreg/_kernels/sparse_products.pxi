# The products of sparse or coded columns, with each other and with a block's dense columns.

cdef enum:
    # A sparse table with at least one entry in this many is made dense block by block,
    # as tiles are then faster than scattering its pairs of entries.
    DENSIFY_RATIO = 6
    CACHED_FEATURES = 450  # up to which the scatter stays in cache
    SORTED_ENTRIES = 262_144  # that are otherwise put in the order of their columns at once
    NORMAL_BLOCKS = 128  # between normalising the sums of levels, which keeps 28 digits

cdef struct RowTail:
    Index first  # a sparse row's entries from this one on
    int32_t count, row  # the row is counted from the first of a batch


cdef bint stays_sparse(Table table) noexcept:
    """Whether scattering entries or levels, in double-double, beats tiles of dense columns."""
    cdef Index n = table.n_coded, dense = table.n_stored + table.n_targets + 1
    cdef Index p = table.n_features + table.n_targets
    return not table.centre and (
        (table.indptr and table.density * DENSIFY_RATIO < 1)
        or (n and 4 * dense * dense + 20 * n * (n + dense) < 2 * p * p + 16 * p + 300)
    )


cdef inline Index scatter_index(Table table, Index a, Index b) noexcept nogil:
    """Return where a scatter first collects the product of a feature and another column."""
    cdef Index first = min(a, b), second = max(a, b)
    cdef Index n_columns = table.n_features + (table.n_targets > 0)
    return first * n_columns + second if second < table.n_features else second * n_columns + first


@cython.final
cdef class SparseProducts:
    """Sums in double-double, for blocks of `width` dense columns of which the last is ones."""

    cdef Table table
    cdef list memory
    cdef Index width, pitch
    cdef Index n_blocks  # added so far
    cdef Planes mixed  # sparse or coded column by block column, after a row for no column
    cdef Planes scatter  # the caller's, which collects sparse by sparse
    cdef int32_t* levels  # a block's positions, for each coded column
    cdef double* values  # and its values there
    cdef int32_t* pair_counts  # unweighted rows by pair of positions, each from -1 on

    def __cinit__(self, Table table, Index n_rows, Index width, cnp.ndarray scatter):
        cdef Index k = table.n_features + 1, n = table.n_coded
        self.table, self.memory, self.scatter = table, [scatter], planes_of(scatter)
        self.width, self.pitch = width, pitch_for(width)
        self.mixed = offset_by(scratch_planes(self.memory, k * self.pitch, True), self.pitch)
        self.levels = <int32_t*>scratch(self.memory, n * CODE_ROWS)
        self.values = scratch(self.memory, n * CODE_ROWS)
        if n > 1 and not table.weights and n_rows < 2 ** 31 and n_rows * n * n > k * k:
            self.pair_counts = <int32_t*>scratch(self.memory, k * k // 2 + 1) + k + 1

    cdef Index add(self, Planes block, Planes weighted, Index start, Index count) noexcept nogil:
        """Add the rows of a block, and return the work done."""
        cdef Index i, work = 0, n = self.table.n_coded
        if n:
            self.add_levels(weighted, start, count)
            self.add_pairs(start, count)
            return 8 * count * n * (n + self.width)
        for i in range(count):
            work += self.add_entries(start + i, offset_by(block, i * self.pitch))
        return work

    cdef Index add_entries(self, Index i, Planes written) noexcept nogil:
        """Add the products that involve a row's sparse entries, and return the work done."""
        cdef Index e, row = self.table.row(i)
        cdef Index first = self.table.indptr[row], last = self.table.indptr[row + 1]
        for e in range(first, last):
            add_scaled_dd(
                times(to_dd(self.table.weight(i)), to_dd(self.table.values[e])), written,
                offset_by(self.mixed, self.table.indices[e] * self.pitch), self.width,
            )
            if self.table.n_features <= CACHED_FEATURES:
                self.add_tail(RowTail(e, last - e, 0), self.table.weight(i))
        return 8 * (last - first) * (last - first + self.width)

    cdef int add_entry_pairs(self, Index start, Index stop) except -1 nogil:
        """Add the products of some rows' sparse entries with each other, unless `add` has.

        They go by batches, and within those by the first entry's column, so that one row of the
        scatter is in use at a time.
        """
        cdef Index k, n, first, work = 0, p = self.table.n_features
        cdef Index most = SORTED_ENTRIES + p
        cdef RowTail* tails
        cdef Index* ends
        if p <= CACHED_FEATURES or not self.table.indptr:
            return 0
        with gil:
            tails = <RowTail*>scratch(self.memory, 2 * (most + ROWS_AHEAD))
            ends = index_scratch(self.memory, p + 1)
        while start < stop:
            first = start
            start = self.sort_entries(first, min(stop, first + most), most, tails, ends)
            n = ends[p - 1]
            for k in range(n):
                prefetch(self.table.indices + tails[k + ROWS_AHEAD].first)
                prefetch(self.table.values + tails[k + ROWS_AHEAD].first)
                self.add_tail(tails[k], self.table.weight(first + tails[k].row))
                count_work(&work, 8 * tails[k].count)
        return 0

    cdef Index sort_entries(
        self, Index start, Index stop, Index most, RowTail* tails, Index* ends
    ) noexcept nogil:
        """Sort by column the entries of as many rows as fit, and return the first row left."""
        cdef Index i, e, row, last, n = 0, p = self.table.n_features
        cdef const Index* indptr = self.table.indptr
        cdef const int32_t* indices = self.table.indices
        memset(ends, 0, (p + 1) * sizeof(Index))
        for i in range(start, stop):
            row = self.table.row(i)
            n += indptr[row + 1] - indptr[row]
            if n > most:
                stop = i
                break
            for e in range(indptr[row], indptr[row + 1]):
                ends[indices[e] + 1] += 1
        for i in range(p):
            ends[i + 1] += ends[i]
        for i in range(start, stop):
            row = self.table.row(i)
            last = indptr[row + 1]
            for e in range(indptr[row], last):
                tails[ends[indices[e]]] = RowTail(e, last - e, i - start)
                ends[indices[e]] += 1
        return stop

    cdef inline void add_tail(self, RowTail tail, double weight) noexcept nogil:
        """Add the products of one entry with itself and the later ones of its row."""
        cdef const int32_t* indices = self.table.indices + tail.first
        cdef const double* values = self.table.values + tail.first
        cdef Index f, at = scatter_index(self.table, indices[0], indices[0])
        cdef Planes sums = offset_by(self.scatter, at)
        cdef DoubleDouble x = times(to_dd(weight), to_dd(values[0]))
        for f in range(tail.count):
            at = indices[f] - indices[0]
            set_entry(sums, at, plus(entry(sums, at), times(x, to_dd(values[f]))))

    cdef void add_levels(self, Planes weighted, Index start, Index count) noexcept nogil:
        """Add each row to its levels' sums."""
        cdef Index i, f, at, n = self.table.n_coded, pitch = self.pitch, width = self.width
        cdef Planes mixed = self.mixed
        cdef const int32_t* a
        cdef const Coded* coded = self.table.coded
        for f in range(n):
            load_positions(&coded[f], self.table.rows, start, count, self.levels + f * CODE_ROWS)
        for f in range(n):
            a = self.levels + f * CODE_ROWS
            if coded[f].times:
                self.add_values(f, weighted, start, count)
                continue
            if pitch == LINE and not weighted.low:  # as constants, these leave a bare loop
                for i in range(count):
                    at = a[i] * LINE
                    add_loosely(
                        planes(weighted.high + i * LINE, NULL),
                        planes(mixed.high + at, mixed.low + at), LINE,
                    )
                continue
            for i in range(count):
                add_loosely(offset_by(weighted, i * pitch), offset_by(mixed, a[i] * pitch), width)
        self.n_blocks += 1
        if self.n_blocks % NORMAL_BLOCKS == 0:
            normalise(mixed, self.table.n_features * pitch)

    cdef void add_pairs(self, Index start, Index count) noexcept nogil:
        """Count or weigh each row's pairs of indicators."""
        cdef Index i, f, g, at, n = self.table.n_coded, across = self.table.n_features + 1
        cdef Planes scatter = self.scatter
        cdef int32_t* counts = self.pair_counts
        cdef const int32_t* a
        cdef const int32_t* b
        for f in range(n):
            for g in range(f + 1, n):
                if self.table.coded[f].times or self.table.coded[g].times:
                    continue
                a, b = self.levels + f * CODE_ROWS, self.levels + g * CODE_ROWS
                for i in range(count if counts else 0):
                    counts[a[i] * across + b[i]] += 1
                for i in range(0 if counts else count):
                    if a[i] >= 0 and b[i] >= 0:
                        at = scatter_index(self.table, a[i], b[i])
                        add_exactly(
                            self.table.weight(start + i), scatter.high + at, scatter.low + at
                        )

    cdef void add_values(self, Index f, Planes weighted, Index start, Index count) noexcept nogil:
        """Add a coded column of values' products with the rows, the indicators and earlier such."""
        cdef Index i, g, at, ones = self.width - 1
        cdef int32_t* a = self.levels + f * CODE_ROWS
        cdef double* values = self.values + f * CODE_ROWS
        cdef const Coded* coded = self.table.coded
        cdef Planes row
        cdef DoubleDouble x, term
        load_entries(&coded[f], self.table.rows, start, count, a, values)
        for i in range(count):
            row = offset_by(weighted, i * self.pitch)
            add_scaled_dd(
                to_dd(values[i]), row, offset_by(self.mixed, max(a[i], 0) * self.pitch),
                round_up(self.width, LANES),
            )
            x = times(entry(row, ones), to_dd(values[i]))
            for g in range(self.table.n_coded if a[i] >= 0 else 0):
                if self.levels[g * CODE_ROWS + i] >= 0 and (g <= f or not coded[g].times):
                    at = scatter_index(self.table, a[i], self.levels[g * CODE_ROWS + i])
                    term = times(x, to_dd(self.values[g * CODE_ROWS + i])) if coded[g].times else x
                    set_entry(self.scatter, at, plus(entry(self.scatter, at), term))

    cdef void assemble(self, const Index* positions, Planes totals) noexcept nogil:
        """Complete the scatter, given where the dense columns are, and write the totals."""
        cdef Index a, j, at, ones = self.width - 1
        if self.table.n_coded:
            normalise(self.mixed, self.table.n_features * self.pitch)
            self.assemble_levels()
        for a in range(self.table.n_features):
            copy_entry(self.mixed, a * self.pitch + ones, totals, a)
            for j in range(ones):
                at = scatter_index(self.table, a, positions[j])
                copy_entry(self.mixed, a * self.pitch + j, self.scatter, at)

    cdef void assemble_levels(self) noexcept nogil:
        """Write each level's weight, which is its square, and move the counts of pairs."""
        cdef Index f, a, b, at, n = self.table.n_features, ones = self.width - 1
        cdef const Coded* coded
        cdef int32_t* count
        for f in range(self.table.n_coded):
            coded = &self.table.coded[f]
            for a in range(coded.first, 0 if coded.times else coded.first + coded.n_features):
                at = scatter_index(self.table, a, a)
                copy_entry(self.mixed, a * self.pitch + ones, self.scatter, at)
                for b in range(n if self.pair_counts else 0):
                    count = self.pair_counts + a * (n + 1) + b
                    if count[0]:
                        self.scatter.high[scatter_index(self.table, a, b)], count[0] = count[0], 0
