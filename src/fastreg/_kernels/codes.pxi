# Text columns as one small integer per row: reading, counting, and summing by level.

ctypedef fused Code:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t

cdef enum:
    CODE_ROWS = 128  # the most rows whose codes are read at once
    LEVELS_IN_CACHE = 4096  # with more, a level's sums are prefetched
    MOST_ADDRESS_BITS = 18  # so many objects' codes are remembered by address
    COUNTERS = 4  # for each code, so that a run of one code does not wait for its own stores

cdef struct Coded:
    Part part
    const int32_t* lookup  # by code, from -1 on: a position, or -1 for none
    Index first, n_features  # the positions lie in this range
    Part* times  # a column whose values stand in place of the ones; or NULL


cdef Coded coded_of(object codes, Index n_selected, list owner=None) except *:
    """Point into a `fastreg._data.codes.Codes`."""
    cdef Coded coded
    coded.part = part_of(codes[0], 0, n_selected)
    coded.lookup = <const int32_t*>cnp.PyArray_DATA(codes[1]) + 1
    coded.first, coded.n_features = codes[2].start, codes[2].stop - codes[2].start
    coded.times = NULL
    if owner is not None and codes.times is not None:
        coded.times = <Part*>scratch(owner, sizeof(Part) // 8)
        coded.times[0] = part_of_any(codes.times, 0, n_selected, owner)
    return coded


cdef inline void look_up_as(
    const Code* data, const int32_t* lookup, const Index* rows, Index start, Index count,
    int32_t* out,
) noexcept nogil:
    cdef Index i
    if rows:
        for i in range(count):
            out[i] = lookup[data[rows[start + i]]]
    elif lookup:
        for i in range(count):
            out[i] = lookup[data[start + i]]
    else:
        for i in range(count):
            out[i] = <int32_t>data[start + i]


cdef void load_positions(
    const Coded* coded, const Index* rows, Index start, Index count, int32_t* out
) noexcept nogil:
    """Copy some rows' positions or, with no lookup, their codes."""
    cdef const char* x = coded.part.data
    cdef int size = coded.part.size
    cdef bint signed = coded.part.kind == b"i"
    if size == 8:
        look_up_as(<const int64_t*>x, coded.lookup, rows, start, count, out)
    elif size == 4:
        look_up_as(<const int32_t*>x, coded.lookup, rows, start, count, out)
    elif size == 2 and signed:
        look_up_as(<const int16_t*>x, coded.lookup, rows, start, count, out)
    elif size == 2:
        look_up_as(<const uint16_t*>x, coded.lookup, rows, start, count, out)
    elif signed:
        look_up_as(<const int8_t*>x, coded.lookup, rows, start, count, out)
    else:
        look_up_as(<const uint8_t*>x, coded.lookup, rows, start, count, out)


cdef inline void load_entries(
    const Coded* coded, const Index* rows, Index start, Index count, int32_t* at, double* values
) noexcept nogil:
    """Copy some rows' positions and their values, which are zero for no position."""
    cdef Index i
    load_positions(coded, rows, start, count, at)
    if coded.times:
        copy_part(coded.times, rows, start, count, 0, 1, NULL, values, 1)
        for i in range(count):
            values[i] *= at[i] >= 0
    else:
        for i in range(count):
            values[i] = at[i] >= 0


def look_up(cnp.ndarray codes, cnp.ndarray lookup):
    """Return `lookup[codes + 1]`, as int32."""
    cdef Coded coded = coded_of((codes, lookup, slice(0, 0)), 0)
    cdef int32_t[::1] out = np.empty(len(codes) + 1, dtype=np.int32)
    with nogil:
        load_positions(&coded, NULL, 0, out.shape[0] - 1, &out[0])
    return out.base[:len(codes)]


def encode_text(cnp.ndarray objects, is_missing):
    """Return each string's code, with -1 for missing, and the strings; None for other objects.

    Readers make one object for each value, whose address is far quicker to hash than its text.
    """
    cdef Index i, slot, code, n = len(objects), stride = objects.strides[0], size = 1
    cdef int bits = min(max(int(n).bit_length(), 1), MOST_ADDRESS_BITS)
    cdef list memory = []
    cdef dict places = {}
    cdef Index* seen = index_scratch(memory, 2 << bits)  # pairs of an address and its code
    cdef const char* data = <const char*>cnp.PyArray_DATA(objects)
    cdef cnp.ndarray codes = np.empty(n, dtype=np.int8)
    cdef void* out = cnp.PyArray_DATA(codes)
    cdef void* address
    for i in range(n):
        memcpy(&address, data + i * stride, sizeof(address))
        slot = 2 * (<uint64_t><size_t>address * 0x9E3779B97F4A7C15ULL >> (64 - bits))  # Fibonacci
        if seen[slot] != <Index>address:
            value = <object>address
            if isinstance(value, str):
                code = places.setdefault(value, len(places))
            elif is_missing(value):
                code = -1
            else:
                return None
            if code >= 0 and code >> (8 * size - 1):
                size *= 2
                codes = codes.astype(f"i{size}")
                out = cnp.PyArray_DATA(codes)
            seen[slot], seen[slot + 1] = <Index>address, code
        if size == 1:
            (<int8_t*>out)[i] = <int8_t>seen[slot + 1]
        elif size == 2:
            (<int16_t*>out)[i] = <int16_t>seen[slot + 1]
        else:
            (<int32_t*>out)[i] = <int32_t>seen[slot + 1]
    return codes, list(places)


def count_codes(cnp.ndarray codes, Index n_codes, const double[::1] weights=None):
    """Return the rows of positive weight that have each code from -1 on, and their weight."""
    cdef Index i, start, count, at, n = len(codes)
    cdef Index ways = COUNTERS if n_codes < LEVELS_IN_CACHE else 1
    cdef list memory = []
    cdef Index* counts = index_scratch(memory, (n_codes + 1) * ways)
    cdef double* totals = scratch(memory, 0 if weights is None else (n_codes + 1) * ways)
    cdef Index* tally = counts + ways
    cdef int32_t[CODE_ROWS] block
    cdef Coded coded
    coded.part, coded.lookup = part_of(codes), NULL
    with nogil:
        for start from 0 <= start < n by CODE_ROWS:
            count = min(<Index>CODE_ROWS, n - start)
            load_positions(&coded, NULL, start, count, block)
            if weights is None:
                for i in range(count if ways == 1 else 0):
                    tally[block[i]] += 1
                for i from 0 <= i < (count - count % COUNTERS if ways > 1 else 0) by COUNTERS:
                    for at in range(COUNTERS):
                        tally[block[i + at] * COUNTERS + at] += 1
                for i in range(count - count % COUNTERS, count if ways > 1 else 0):
                    tally[block[i] * COUNTERS] += 1
                continue
            for i in range(count):
                at = (block[i] + 1) * ways + (i & (ways - 1))
                counts[at] += weights[start + i] > 0
                totals[at] += weights[start + i]
    cdef cnp.ndarray rows = np.zeros(n_codes + 1, dtype=np.intp), sums = np.zeros(n_codes + 1)
    for i in range(n_codes + 1):
        for at in range(i * ways, (i + 1) * ways):
            (<Index*>cnp.PyArray_DATA(rows))[i] += counts[at]
            values_of(sums)[i] += counts[at] if weights is None else totals[at]
    return rows, sums


cdef inline void add_to_level(Planes row, Planes sums, Index width) noexcept nogil:
    """sums += row in double-double, for whole vectors."""
    cdef Index j
    cdef DoubleDouble total
    for j from 0 <= j < width by LANES:
        total = plus(
            dd(load(sums.high + j), load(sums.low + j)),
            dd(load(row.high + j), load(row.low + j) if row.low else splat(0)),
        )
        store(sums.high + j, total.high)
        store(sums.low + j, total.low)


cdef inline void add_loosely(Planes row, Planes sums, Index width) noexcept nogil:
    """The same with a short chain of dependent steps. The low parts grow until `normalise`."""
    cdef Index j
    cdef DoubleDouble total
    for j from 0 <= j < width by LANES:
        total = two_sum(load(sums.high + j), load(row.high + j))
        if row.low:
            total.low = total.low + load(row.low + j)
        store(sums.high + j, total.high)
        store(sums.low + j, load(sums.low + j) + total.low)


cdef void normalise(Planes x, Index n) noexcept nogil:
    cdef Index j
    for j from 0 <= j < n by LANES:
        store_dd(x, j, n, two_sum(load_some(x.high + j, n - j), load_some(x.low + j, n - j)))


cdef inline void add_exactly(double x, double* high, double* low) noexcept nogil:
    """Add a number to one double-double."""
    cdef double total = high[0] + x, part = total - high[0]
    cdef double rest = low[0] + ((high[0] - (total - part)) + (x - part))
    high[0] = total + rest
    low[0] = rest - (high[0] - total)


cdef void weigh_rows(
    Table table, Index start, Index count, Planes block, Planes out, Index width, Index pitch
) noexcept nogil:
    """out = weight * block, in the precision of `out`."""
    cdef Index i, j, at
    cdef double weight
    for i in range(count):
        weight, at = table.weight(start + i), i * pitch
        if not out.low:
            for j from at <= j < at + width by LANES:
                store(out.high + j, load(block.high + j) * splat(weight))
            continue
        for j from at <= j < at + width by LANES:
            store_dd(out, j, j + LANES, times(to_dd(weight), load_dd(block, j, j + LANES)))


def sum_by_level(Table table, codes, Index start, Index stop):
    """Return the sum of weight * [1, features, targets] at each position, in double-double.

    Every row must have a position. The result has high and low parts, and padded rows.
    """
    cdef Coded coded = coded_of(codes, table.n_rows)
    cdef Index i, first, count, work = 0, n = table.n_features, width = n + table.n_targets + 1
    cdef Index pitch = round_up(width, LANES), ahead = ROWS_AHEAD
    cdef list memory = []
    result = aligned_zeros((2, coded.n_features, pitch))
    cdef Planes sums = planes_of(result), level
    cdef Planes block = scratch_planes(memory, CODE_ROWS * pitch, False), weighted = block
    cdef int32_t[CODE_ROWS + ROWS_AHEAD] at
    if table.weights:
        weighted = scratch_planes(memory, CODE_ROWS * pitch, True)
    with nogil:
        for i in range(CODE_ROWS):
            block.high[i * pitch] = 1
        for first from start <= first < stop by CODE_ROWS:
            count = min(<Index>CODE_ROWS, stop - first)
            ahead = min(ahead, stop - first - count)
            load_positions(&coded, table.rows, first, count + ahead, at)
            table.load_features(first, count, NULL, offset_by(block, 1), pitch)
            table.load_targets(first, count, NULL, block.high + 1 + n, pitch)
            if table.weights:
                weigh_rows(table, first, count, block, weighted, width, pitch)
            for i in range(count):
                level = offset_by(sums, at[i + ahead] * pitch)
                prefetch(level.high)
                prefetch(level.low)
                add_to_level(offset_by(weighted, i * pitch), offset_by(sums, at[i] * pitch), width)
            count_work(&work, 8 * count * width)
    return result
