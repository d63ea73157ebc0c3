# Finding the indicators in a dense matrix.

def find_ones(Table table, searched, Index start, Index stop, Index most):
    """Return the rows' entries in the columns where `searched` is 1, compressed by rows.

    Gives None if any is not 1, or if there are more than `most`.
    """
    cdef Index i, j, k, first, count, n_found = 0, n = table.n_features
    cdef Index pitch = round_up(n, LINE), depth = max(2048 // pitch, 8)
    cdef list memory = []
    cdef double* block = scratch(memory, depth * pitch)
    cdef double* mask = padded(memory, as_doubles(searched)[None], pitch)
    cdef Index[::1] indptr = np.zeros(stop - start + 1, dtype=np.intp)
    cdef int32_t[::1] indices = np.empty(most + pitch + 1, dtype=np.int32)
    cdef uint64_t bits
    cdef vec x, errors = splat(0)
    cdef View rows = View(block, pitch, 1)
    cdef const Part* part = table.parts
    cdef bint in_place = table.n_parts == 1 and holds_doubles(part) and part.column_stride == 1
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            if in_place and not table.rows:
                rows = view_part(part, NULL, first, count, 0, n, NULL)
            else:
                table.load_features(first, count, NULL, planes(block, NULL), pitch)
            for i in range(count if n_found <= most else 0):
                for k from 0 <= k < n by 64:
                    bits = 0
                    for j from k <= j < min(k + 64, n) by LANES:
                        prefetch(rows.data + (i + 4) * rows.row_stride + j)
                        x = load_some(rows.data + i * rows.row_stride + j, n - j) * load(mask + j)
                        errors = errors + larger(x - x * x, x * x - x)
                        bits |= <uint64_t>nonzero_lanes(x) << (j - k)
                    while bits and n_found <= most:
                        indices[n_found] = k + lowest_bit(bits)
                        bits, n_found = bits & (bits - 1), n_found + 1
                indptr[first - start + i + 1] = n_found
    if n_found > most or lane_sum(errors) != 0:
        return None
    return indptr.base, indices.base[:n_found]
