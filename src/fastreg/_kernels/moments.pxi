# The moments pass: blocks of [X - shift, y - shift, 1] through the tiled product.

cdef enum:
    # Rows that vote on the shift. The centring cancels at worst rows / PILOT_ROWS-fold.
    PILOT_ROWS = 16
    # A sparse table with at least one entry in this many is written out block by block,
    # as tiles are then faster than scattering its pairs of entries.
    WRITE_OUT_DENSITY = 6
    NARROW = 4  # the most columns of a block, with y and the ones, that tiles do not suit
    NARROW_ROWS = 256

# Centred squares under this share of the raw ones are double-double rounding.
cdef double WIDE_NOISE = ldexp(1, -90)


cdef inline Index block_rows(Index pitch) noexcept nogil:
    """Narrow blocks stay in the first cache; wide ones repay each visit to the sums."""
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
    cdef bint precise, centred, scatters
    cdef Index size  # features and targets
    cdef Index width, pitch  # of a block: the columns that are written out, and the ones
    cdef Index depth
    cdef Index* positions  # of a block's columns among features and targets
    cdef double* shift
    cdef Planes sums  # block column by block column
    cdef Planes mixed  # sparse column by block column
    cdef Planes mean, scatter  # the result; `scatter` first collects sparse by sparse
    cdef Workspace first_workspace
    cdef object result

    def __init__(self, Table table, Index start, Index stop, bint precise, bint centred=True):
        cdef Index j, k, at = 0
        self.table, self.memory, self.centred = table, [], centred
        self.size = table.n_features + table.n_targets
        self.scatters = (
            table.indptr != NULL and not table.centre and table.density * WRITE_OUT_DENSITY < 1
        )
        self.precise = precise or self.scatters
        self.width = (table.n_stored if self.scatters else table.n_features) + table.n_targets + 1
        self.pitch = pitch_for(self.width)
        self.depth = min(block_rows(self.pitch), max(stop - start, 2))
        self.shift = scratch(self.memory, 2 * self.pitch)
        self.positions = <Index*>(self.shift + self.pitch)
        for j in range(self.width):
            self.positions[j] = j + self.size + 1 - self.width
        if self.scatters:
            for k in range(table.n_parts):
                for j in range(table.parts[k].width):
                    self.positions[at] = table.parts[k].position + j
                    at += 1
            self.mixed = scratch_planes(self.memory, self.size * self.pitch, True)
        self.sums = scratch_planes(self.memory, self.width * self.pitch, self.precise)
        # A fresh page that is read before it is written faults twice, and halts the other threads.
        for j in range(self.width):
            clear_planes(advanced(self.sums, j * self.pitch + j), self.pitch - j)
        self.first_workspace = self.workspace(self.memory)
        cdef cnp.npy_intp[3] shape = [2, self.size + 1, 0]
        mean = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)
        shape[0], shape[1], shape[2] = 1 + self.precise, self.size, self.size
        scatter = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
        self.mean, self.scatter = planes_of(mean), planes_of(scatter)
        self.result = mean, scatter
        with nogil:
            self.aim(start, stop)

    def add(self, Index stripe=0, Index n_stripes=1):
        """Read the rows. Threads may share the work by each taking one stripe of the sums."""
        cdef list memory = []
        cdef Workspace space = self.workspace(memory) if stripe else self.first_workspace
        with nogil:
            self.add_rows(space, stripe, n_stripes)

    def moments(self):
        """Return the means, followed by the total weight, and the centred products."""
        with nogil:
            self.centre()
        return self.result

    cdef Workspace workspace(self, list owner) except *:
        cdef Workspace space
        cdef Index i, n = self.depth * self.pitch
        space.block = scratch_planes(
            owner, n + 2 * self.pitch, self.precise and self.table.centre != NULL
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
        if self.scatters:
            self.table.load_stored(start, count, shift, block.high, self.pitch, True)
        else:
            self.table.load_features(start, count, shift, block, self.pitch)
        self.table.load_targets(
            start, count, shift + first_target if shift else NULL, block.high + first_target,
            self.pitch,
        )

    cdef void restart(self, Index start, Index stop) noexcept nogil:
        clear_planes(self.sums, self.width * self.pitch)
        if self.scatters:
            clear_planes(self.mixed, self.size * self.pitch)
            clear_planes(self.scatter, self.size * self.size)
        self.aim(start, stop)

    cdef void aim(self, Index start, Index stop) noexcept nogil:
        self.start, self.stop = start, stop
        if not self.centred:
            return
        if self.precise:
            self.shift_exactly()
        else:
            self.shift_by_pilot()

    cdef void shift_by_pilot(self) noexcept nogil:
        """Shift by the mean of the heaviest row of each stretch: exact for a constant."""
        cdef Index i, row, n = self.stop - self.start, stretch = n // PILOT_ROWS + 1
        cdef double total = 0, weight
        cdef Planes block = self.first_workspace.block
        clear(self.shift, self.width)
        for i from self.start <= i < self.stop by stretch:
            row = self.table.heaviest(i, min(i + stretch, self.stop))
            weight = self.table.weight(row)
            if weight > 0:
                total += weight
                self.load(row, 1, self.shift, block)
                add_scaled(weight / total, block.high, self.shift, self.width - 1)

    cdef void shift_exactly(self) noexcept nogil:
        """Shift only columns that span under a factor of two, where nothing rounds."""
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
                if most[j] - least[j] <= min(fabs(least[j]), fabs(most[j])):
                    candidates = True
                    if least[j] <= most[j]:
                        self.shift[j] = least[j]
            start += count

    cdef int add_rows(self, Workspace space, Index stripe, Index n_stripes) except -1 nogil:
        cdef Index i, start, count, work = 0, pitch = self.pitch
        cdef Product product = product_of(NULL, 1, pitch, NULL, pitch, NULL, pitch, 0)
        product.out = self.sums
        if self.width <= NARROW and not (self.precise or self.table.indptr or self.table.centre):
            return 0 if stripe else self.add_narrow()
        for start from self.start <= start < self.stop by self.depth:
            count = product.depth = min(self.depth, self.stop - start)
            self.load(start, count, self.shift, space.block)
            if self.table.weights:
                self.weigh(space, start, count)
            self.look_ahead(&product, start + count)
            add_cross_products(
                &product, space.weighted, space.block, self.width, space.norms, stripe, n_stripes
            )
            if self.scatters and stripe == 0:
                for i in range(count):
                    spend(&work, self.scatter_row(start + i, advanced(space.block, i * pitch)))
            spend(&work, count * self.width * self.width // 8)
        return 0

    cdef int add_narrow(self) except -1 nogil:
        """Rows this short would leave most of a vector empty, so multiply whole columns."""
        cdef double[NARROW][NARROW_ROWS] columns
        cdef double[NARROW_ROWS] weights, weighted
        cdef const double* left
        cdef const Part* part
        cdef Index i, j, k, start, count, work = 0, ones = self.width - 1
        for i in range(NARROW_ROWS):
            columns[ones][i] = 1
        for start from self.start <= start < self.stop by NARROW_ROWS:
            count, j = min(<Index>NARROW_ROWS, self.stop - start), 0
            for k in range(self.table.n_parts + 1):
                part = &self.table.parts[k] if k < self.table.n_parts else &self.table.target
                for i in range(part.width):
                    copy_part(
                        part, self.table.rows, start, count, i, 1, self.shift + j, columns[j], 1
                    )
                    j += 1
            if self.table.weights:
                for i in range(count):
                    weights[i] = self.table.weight(start + i)
            for j in range(self.width):
                left = columns[j]
                if self.table.weights:
                    for i in range(count):
                        weighted[i] = weights[i] * columns[j][i]
                    left = weighted
                for k in range(j, self.width):
                    self.sums.high[j * self.pitch + k] += dot(left, columns[k], count)
            spend(&work, 8 * count)
        return 0

    cdef void weigh(self, Workspace space, Index start, Index count) noexcept nogil:
        cdef Index i, j, at, pitch = self.pitch, width = self.width
        cdef double weight
        for i in range(count):
            weight, at = self.table.weight(start + i), i * pitch
            if not self.precise:
                for j from at <= j < at + width by LANES:
                    store(space.weighted.high + j, load(space.block.high + j) * splat(weight))
                continue
            if weight == 0:  # a huge value in an ignored row must not raise the anchors
                add_scaled(-1, space.block.high + at, space.block.high + at, width - 1)
            for j from at <= j < at + width by LANES:
                store_wide(
                    space.weighted, j, j + LANES,
                    times(widen(weight), load_wide(space.block, j, j + LANES)),
                )

    cdef inline void look_ahead(self, Product* product, Index start) noexcept nogil:
        cdef const Part* part = self.table.parts
        if self.table.n_parts == 1 and not self.table.rows and (
            0 < part.row_stride <= 2 * part.width
        ):
            product.upcoming = part.data + start * part.row_stride * part.size
            product.upcoming_end = product.upcoming + self.depth * part.row_stride * part.size

    cdef Index scatter_row(self, Index i, Planes written) noexcept nogil:
        """Add the products that involve a row's sparse entries, and return the work done."""
        cdef Index e, f, at, row = self.table.row(i)
        cdef Index first = self.table.indptr[row], last = self.table.indptr[row + 1]
        cdef const int32_t* indices = self.table.indices
        cdef const double* values = self.table.values
        cdef Wide x
        for e in range(first, last):
            x = times(widen(self.table.weight(i)), widen(values[e]))
            add_scaled_wide(x, written, advanced(self.mixed, indices[e] * self.pitch), self.width)
            for f in range(e, last):
                at = indices[e] * self.size + indices[f]
                set_entry(
                    self.scatter, at, plus(entry(self.scatter, at), times(x, widen(values[f])))
                )
        return 8 * (last - first) * (last - first + self.width)

    cdef void assemble(self) noexcept nogil:
        """Gather the products into the upper triangle of `scatter` and the sums into `mean`."""
        cdef Index i, j, a, b, size = self.size, ones = self.width - 1
        if self.scatters:
            for a in range(size):
                copy_entry(self.mixed, a * self.pitch + ones, self.mean, a)
                for j in range(ones):
                    b = self.positions[j]
                    copy_entry(
                        self.mixed, a * self.pitch + j, self.scatter, min(a, b) * size + max(a, b)
                    )
        for i in range(self.width):
            a = self.positions[i]
            copy_entry(self.sums, i * self.pitch + ones, self.mean, a)
            for j in range(i, ones):
                copy_entry(
                    self.sums, i * self.pitch + j, self.scatter, a * size + self.positions[j]
                )

    cdef void centre(self) noexcept nogil:
        cdef Index i, j, size = self.size
        cdef Planes row
        cdef double raw
        self.assemble()
        cdef Wide weight = entry(self.mean, size), offset
        if narrow(weight) == 0:
            return
        if not self.centred:
            clear_planes(self.mean, size)
        for i in range(size):
            row = advanced(self.scatter, i * size + i)
            raw = row.high[0]
            offset = over(entry(self.mean, i), weight)
            add_scaled_wide(negated(offset), advanced(self.mean, i), row, size - i)
            set_entry(self.mean, i, offset)
            if isfinite(raw) and row.high[0] <= WIDE_NOISE * raw:  # a constant column
                clear_planes(row, size - i)
                for j in range(i):
                    set_entry(self.scatter, j * size + i, widen(0))
        for j in range(self.width - 1):
            i = self.positions[j]
            set_entry(self.mean, i, plus(entry(self.mean, i), widen(self.shift[j])))
        mirror(self.scatter, size)


cdef void mirror(Planes matrix, Index size) noexcept nogil:
    """Copy the upper triangle to the lower, a line's worth of rows at a time."""
    cdef Index first, i, j
    for first from 0 <= first < size by LINE:
        for j in range(first + 1, size):
            for i in range(first, min(first + LINE, j)):
                copy_entry(matrix, i * size + j, matrix, j * size + i)
