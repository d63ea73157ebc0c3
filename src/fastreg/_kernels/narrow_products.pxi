# Cross-products of rows so short that they would leave most of a vector empty: by whole columns.

cdef enum:
    NARROW = 4  # up to this many columns, counting y and the ones, dot products beat tiles
    NARROW_ROWS = 256


cdef int add_narrow_products(
    Table table, Index first, Index stop, const double* shift, double* sums, Index pitch
) except -1 nogil:
    """Add the products of [X - shift, y - shift, 1] to the upper triangle of `sums`."""
    cdef double[NARROW][NARROW_ROWS] columns
    cdef double[NARROW_ROWS] weights, weighted
    cdef const double* left
    cdef const Part* part
    cdef Index i, j, k, start, count, work = 0, ones = table.n_features + table.n_targets
    for i in range(NARROW_ROWS):
        columns[ones][i] = 1
    for start from first <= start < stop by NARROW_ROWS:
        count, j = min(<Index>NARROW_ROWS, stop - start), 0
        for k in range(table.n_parts + 1):
            part = &table.parts[k] if k < table.n_parts else &table.target
            for i in range(part.width):
                copy_part(part, table.rows, start, count, i, 1, shift + j, columns[j], 1)
                j += 1
        if table.weights:
            for i in range(count):
                weights[i] = table.weight(start + i)
        for j in range(ones + 1):
            left = columns[j]
            if table.weights:
                for i in range(count):
                    weighted[i] = weights[i] * columns[j][i]
                left = weighted
            for k in range(j, ones + 1):
                sums[j * pitch + k] += dot(left, columns[k], count)
        count_work(&work, 8 * count)
    return 0
