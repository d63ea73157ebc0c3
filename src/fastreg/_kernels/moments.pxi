# The moments pass: blocks of [X - shift, y - shift, 1] through the tiled product.

cdef enum:
    # Rows whose mean is the shift. Cancellation in centring then magnifies rounding errors
    # by at most n_rows / PILOT_ROWS.
    PILOT_ROWS = 16


cdef inline Index block_rows(Index pitch) noexcept nogil:
    """Return a block's rows: few if it then fits L1 cache, more to amortise updating the sums."""
    return 64 if pitch <= 72 else 96 if pitch <= 264 else 128


cdef struct Workspace:
    Planes block, weighted
    double* norms


@cython.final
cdef class Accumulator:
    """Sums of products of some rows of a table, about their means if `centred`, else zero."""

    cdef Table table
    cdef list memory
    cdef Index start, stop
    cdef bint precise, centred
    cdef Index size  # features and targets
    cdef Index n_columns  # of `scatter`; see moment_algebra.pxi
    cdef Index n_tiled  # rows of `sums` from tiles: all or, with several targets, the features'
    cdef Index width, pitch  # of a block: its dense columns, and the column of ones
    cdef Index depth  # rows in a block
    cdef Index* positions  # of a block's columns among features and targets
    cdef double* shift
    cdef Planes sums  # block column by block column; after `n_tiled` rows, squares and totals
    cdef Monomials monomials
    cdef Planes canonical  # if not NULL, the sums of canonical pairs alone; in float64, `sums`
    cdef SparseProducts sparse  # None if all the columns are in blocks
    cdef Planes mean, scatter  # the result
    cdef Workspace first_workspace
    cdef object result

    def __init__(self, Table table, Index start, Index stop, bint precise, bint centred=True):
        cdef Index j, k, at = 0
        self.table, self.memory, self.centred = table, [], centred
        self.size = table.n_features + table.n_targets
        cdef bint is_sparse = stays_sparse(table)
        self.precise = precise or is_sparse
        self.width = (table.n_stored if is_sparse else table.n_features) + table.n_targets + 1
        self.pitch = pitch_for(self.width)
        self.n_columns = table.n_features + (table.n_targets > 0)
        self.n_tiled = self.width - (table.n_targets + 1 if table.n_targets > 1 else 0)
        self.depth = CODE_ROWS if table.n_coded and self.pitch == LINE else block_rows(self.pitch)
        self.depth = min(self.depth, max(stop - start, 2))
        self.shift = scratch(self.memory, 2 * self.pitch)
        self.positions = <Index*>(self.shift + self.pitch)
        for j in range(self.width):
            self.positions[j] = j + self.size + 1 - self.width
        for k in range(table.n_parts if is_sparse else 0):
            for j in range(table.parts[k].width):
                self.positions[at] = table.parts[k].position + j
                at += 1
        self.sums = scratch_planes(self.memory, (self.n_tiled + 2) * self.pitch, self.precise)
        # A fresh page that is read before it is written faults twice, and halts the other threads.
        for j in range(self.n_tiled):
            clear_planes(offset_by(self.sums, j * self.pitch + j), self.pitch - j)
        self.first_workspace = self.workspace(self.memory)
        cdef cnp.npy_intp[3] shape = [2, self.size + 1, 0]
        mean = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)
        shape[0], shape[1], shape[2] = 1 + self.precise, self.size, self.n_columns
        scatter = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
        self.mean, self.scatter = planes_of(mean), planes_of(scatter)
        self.result = mean, scatter
        if is_sparse:
            self.sparse = SparseProducts.__new__(
                SparseProducts, table, stop - start, self.width, scatter
            )
        with nogil:
            self.choose_shift(start, stop)
        if has_repeated_products(table) and not may_need_shift(
            self.shift, NULL if self.precise else self.first_workspace.norms, table.n_features
        ):
            clear(self.shift, table.n_features)
            self.monomials, self.canonical = Monomials(table, self.width), self.sums
            if self.precise:
                self.canonical = scratch_planes(self.memory, self.n_tiled * self.pitch, True)

    def add(self, Index stripe=0, Index n_stripes=1):
        """Read the rows. Threads may share the work by each taking one stripe of the sums."""
        cdef list memory = []
        cdef Workspace space = self.workspace(memory) if stripe else self.first_workspace
        with nogil:
            self.add_rows(space, stripe, n_stripes)

    def moments(self):
        """Return the means, followed by the total weight, and the centred products."""
        with nogil:
            if self.canonical.high:
                self.complete_monomials()
            self.centre()
        return self.result

    cdef Workspace workspace(self, list owner) except *:
        cdef Workspace space
        cdef Index i, n = self.depth * self.pitch
        space.block = scratch_planes(
            owner, n + 5 * self.pitch, self.precise and self.table.centre != NULL
        )
        space.norms = space.block.high + n
        for i in range(self.depth):
            space.block.high[i * self.pitch + self.width - 1] = 1
        space.weighted = space.block
        if self.table.weights:
            space.weighted = scratch_planes(owner, n, self.precise)
        return space

    cdef void load(
        self, Index start, Index count, const double* shift, Planes block
    ) noexcept nogil:
        cdef Index first_target = self.width - 1 - self.table.n_targets
        if self.sparse is not None:
            self.table.load_stored(start, count, shift, block.high, self.pitch, True)
        else:
            self.table.load_features(start, count, shift, block, self.pitch)
        self.table.load_targets(
            start, count, shift + first_target if shift else NULL, block.high + first_target,
            self.pitch,
        )

    cdef void restart(self, Index start, Index stop) noexcept nogil:
        self.canonical.high = NULL
        clear_planes(self.sums, (self.n_tiled + 2) * self.pitch)
        if self.sparse is not None:
            clear_planes(self.sparse.mixed, self.table.n_features * self.pitch)
            clear_planes(self.scatter, self.size * self.n_columns)
        self.choose_shift(start, stop)

    cdef void choose_shift(self, Index start, Index stop) noexcept nogil:
        self.start, self.stop = start, stop
        if not self.centred:
            return
        if self.precise:
            self.shift_exactly()
        else:
            self.shift_by_pilot()

    cdef void shift_by_pilot(self) noexcept nogil:
        """Shift by the mean of PILOT_ROWS rows, each the heaviest of its range of rows.

        A constant column becomes exactly zero. The rows' variances are left in `norms`.
        """
        cdef Index i, j, row, n = self.stop - self.start, stretch = n // PILOT_ROWS + 1
        cdef double total = 0, weight, share
        cdef Planes block = self.first_workspace.block
        cdef double* variances = self.first_workspace.norms
        clear(self.shift, self.width)
        for i from self.start <= i < self.stop by stretch:
            row = self.table.heaviest_row(i, min(i + stretch, self.stop))
            weight = self.table.weight(row)
            if weight > 0:
                total += weight
                share = weight / total
                self.load(row, 1, self.shift, block)
                add_scaled(share, block.high, self.shift, self.width - 1)
                for j in range(self.table.n_features if self.table.n_runs else 0):
                    variances[j] += share * block.high[j] * block.high[j]
                    variances[j] *= 1 - share

    cdef void shift_exactly(self) noexcept nogil:
        """Shift only columns that vary by under a quarter, for which that is exact (Sterbenz)."""
        cdef double* block = self.first_workspace.block.high
        cdef double* least = self.first_workspace.norms
        cdef double* most = least + self.pitch
        cdef Index i, j, start, count
        cdef bint candidates = True
        cdef vec low, high, x
        for j in range(self.width):
            least[j], most[j] = INFINITY, -INFINITY
        start = self.start
        while candidates and start < self.stop:
            count = min(self.depth if start > self.start else min(self.depth, 16),
                        self.stop - start)
            self.load(start, count, NULL, planes(block, NULL))
            for j from 0 <= j < self.width by LANES:
                low, high = load(least + j), load(most + j)
                for i in range(count):
                    if self.table.weight(start + i) > 0:
                        x = load(block + i * self.pitch + j)
                        low, high = smaller(low, x), larger(high, x)
                store(least + j, low)
                store(most + j, high)
            candidates = False
            for j in range(self.width - 1):
                self.shift[j] = 0
                if 4 * (most[j] - least[j]) < min(fabs(least[j]), fabs(most[j])):
                    candidates = True
                    if least[j] <= most[j]:
                        self.shift[j] = least[j]
            start += count

    cdef int add_rows(self, Workspace space, Index stripe, Index n_stripes) except -1 nogil:
        cdef Index start, count, work = 0, pitch = self.pitch
        cdef Product product = product_of(NULL, 1, pitch, NULL, pitch, NULL, pitch, 0)
        if self.n_tiled == self.width <= NARROW:
            if not (self.precise or self.table.indptr or self.table.n_coded or self.table.centre):
                return 0 if stripe else add_narrow_products(
                    self.table, self.start, self.stop, self.shift, self.sums.high, pitch
                )
        for start from self.start <= start < self.stop by self.depth:
            count = product.depth = min(self.depth, self.stop - start)
            self.load(start, count, self.shift, space.block)
            if self.table.weights:
                self.apply_weights(space, start, count)
            self.prefetch_block(&product, start + count)
            if self.precise:
                measure_columns(
                    &product, space.weighted.high, space.block.high, self.width, space.norms
                )
            product.out, product.firsts = self.sums, NULL
            if self.canonical.high and (
                not self.precise
                or self.monomials.is_balanced(space.norms, count, space.norms + 4 * pitch)
            ):
                product.out, product.firsts = self.canonical, self.monomials.firsts
            add_cross_products(
                &product, space.weighted, space.block, self.n_tiled, self.width, stripe, n_stripes
            )
            if self.n_tiled < self.width and stripe == 0:
                self.add_targets(space, count)
            if self.sparse is not None and stripe == 0:
                count_work(&work, self.sparse.add(space.block, space.weighted, start, count))
            count_work(&work, count * (self.n_tiled + 2) * self.width // 8)
        if self.sparse is not None and stripe == 0:
            self.sparse.add_entry_pairs(self.start, self.stop)
        return 0

    cdef void add_targets(self, Workspace space, Index count) noexcept nogil:
        """Add the weighted squares and totals of the targets and the ones."""
        cdef Index i, j, at, pitch = self.pitch
        cdef Planes squares = offset_by(self.sums, self.n_tiled * pitch)
        cdef Planes totals = offset_by(squares, pitch)
        cdef DoubleDouble square, total, weighted, x
        for j from self.n_tiled // LANES * LANES <= j < self.width by LANES:
            square, total = load_dd(squares, j, j + LANES), load_dd(totals, j, j + LANES)
            for i in range(count):
                at = i * pitch + j
                weighted = load_dd(space.weighted, at, at + LANES)
                x = dd(load(space.block.high + at), splat(0))
                if self.precise:
                    square, total = plus(square, times(weighted, x)), plus(total, weighted)
                else:
                    square.high = multiply_add(weighted.high, x.high, square.high)
                    total.high = total.high + weighted.high
            store_dd(squares, j, j + LANES, square)
            store_dd(totals, j, j + LANES, total)

    cdef void apply_weights(self, Workspace space, Index start, Index count) noexcept nogil:
        cdef Index i
        cdef double* row
        for i in range(count if self.precise else 0):
            if self.table.weight(start + i) == 0:  # a huge value must not raise `tile`'s anchors
                row = space.block.high + i * self.pitch
                add_scaled(-1, row, row, self.width - 1)
        weigh_rows(self.table, start, count, space.block, space.weighted, self.width, self.pitch)

    cdef inline void prefetch_block(self, Product* product, Index start) noexcept nogil:
        cdef const Part* part = self.table.parts
        if self.table.n_parts == 1 and not self.table.rows and (
            0 < part.row_stride <= 2 * part.width
        ):
            product.upcoming = part.data + start * part.row_stride * part.size
            product.upcoming_end = product.upcoming + self.depth * part.row_stride * part.size

    cdef int complete_monomials(self) except -1 nogil:
        """Give `sums` every pair of terms: from the canonical ones, or else by reading again."""
        cdef Index i, at, pitch = self.pitch, ones = self.width - 1
        cdef Index last = ones if self.n_tiled == self.width else self.n_tiled + 1
        self.monomials.fill(self.canonical, pitch, ones)
        for i in range(self.n_tiled if self.precise else 0):
            at = i * pitch + i
            add_scaled_dd(
                to_dd(1), offset_by(self.canonical, at), offset_by(self.sums, at), self.width - i
            )
        if not self.precise and self.monomials.needed_shift(
            self.sums.high, pitch, ones, self.sums.high[last * pitch + ones]
        ):
            self.restart(self.start, self.stop)
            self.add_rows(self.first_workspace, 0, 1)
        return 0

    cdef void assemble(self) noexcept nogil:
        """Gather the products into `scatter`, and the totals into `mean`."""
        cdef Index i, j, a, n = self.table.n_features, pitch = self.pitch, ones = self.width - 1
        cdef Index first_target = ones - self.table.n_targets, squares, totals
        if self.sparse is not None:
            self.sparse.assemble(self.positions, self.mean)
        for i in range(first_target):
            a = self.positions[i]
            copy_entry(self.sums, i * pitch + ones, self.mean, a)
            for j in range(i, ones):
                copy_entry(
                    self.sums, i * pitch + j, self.scatter,
                    scatter_index(self.table, a, self.positions[j]),
                )
        for i in range(first_target, self.width):
            a, squares, totals = self.positions[i], i * pitch + i, i * pitch + ones
            if self.n_tiled < self.width:
                squares, totals = self.n_tiled * pitch + i, (self.n_tiled + 1) * pitch + i
            copy_entry(self.sums, totals, self.mean, a)
            if i < ones:
                copy_entry(self.sums, squares, self.scatter, a * self.n_columns + n)

    cdef void centre(self) noexcept nogil:
        """Subtract total_i * total_j / weight from each product, and turn totals into means."""
        cdef Index i, j, size = self.size, n = self.table.n_features, pitch = self.n_columns
        cdef Planes row, square
        cdef double raw
        self.assemble()
        cdef DoubleDouble weight = entry(self.mean, size), offset
        if to_double(weight) == 0:
            return
        if not self.centred:
            clear_planes(self.mean, size)
        for j in range(size):
            i = (j + n) % size  # the targets come first, as they need every feature's total
            row = offset_by(self.scatter, i * pitch)
            square = offset_by(row, min(i, n))
            raw, offset = square.high[0], divide(entry(self.mean, i), weight)
            add_scaled_dd(negated(offset), offset_by(self.mean, i), square, max(n - i, 1))
            if i >= n:
                add_scaled_dd(negated(offset), self.mean, row, n)
            set_entry(self.mean, i, offset)
            # Centred squares within rounding error of zero mean that the column is constant.
            if isfinite(raw) and square.high[0] <= DD_ROUNDING * raw:
                self.clear_constant(i)
        for j in range(self.width - 1):
            i = self.positions[j]
            set_entry(self.mean, i, plus(entry(self.mean, i), to_dd(self.shift[j])))
        mirror(self.scatter, n, pitch)
        for i in range(n if size > n else 0):
            copy_entry(self.scatter, n * pitch + i, self.scatter, i * pitch + n)

    cdef void clear_constant(self, Index i) noexcept nogil:
        cdef Index j
        clear_planes(offset_by(self.scatter, i * self.n_columns), self.n_columns)
        for j in range(self.size if i < self.table.n_features else 0):
            if j < i or j >= self.table.n_features:
                set_entry(self.scatter, j * self.n_columns + i, to_dd(0))
