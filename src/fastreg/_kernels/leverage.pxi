# Leverages, and the leave-one-out residuals that follow from them.

# A row whose 1 - leverage is this small has lost too many digits, and gets NaN.
cdef double MIN_COMPLEMENT = 1e-6


def leave_one_out(
    Table table, const double[::1] means, const double[:, ::1] basis,
    const double[:, ::1] gains, const double[:, :, ::1] coefs, double base, Index start,
    Index stop, double[:, ::1] leverages=None, double[:, :, ::1] residuals=None,
):
    """Return each target's weighted sum of squared leave-one-out residuals, for several fits.

    With z = (x - means) @ basis, fit a has the leverage h = base + z^2 @ gains[:, a] per unit
    of weight s, and predicts z @ coefs[t, :, a] for target t less its mean. Leaving the row
    out divides its residual by 1 - s h. Rows of `leverages` and `residuals` are filled if given.
    """
    cdef Index n = table.n_features, rank = basis.shape[1], n_fits = gains.shape[1]
    cdef Index k = coefs.shape[0], x_pitch = pitch_for(n + table.n_targets)
    cdef Index z_pitch = pitch_for(rank), pitch = round_up(n_fits, LANES)
    cdef Index i, j, t, first, count, work = 0, depth = 24 if n < 64 else 96
    cdef list memory = []
    cdef double* padded_basis = padded(memory, basis, z_pitch)
    cdef double* gain = padded(memory, gains, pitch)
    cdef double* coef = padded(memory, np.reshape(coefs, (k * rank, n_fits)), pitch)
    cdef double* x = scratch(memory, depth * x_pitch)
    cdef double* z = scratch(memory, 2 * depth * z_pitch)
    cdef double* squares = z + depth * z_pitch
    cdef double* h = scratch(memory, (2 * depth + k) * pitch)
    cdef double* fitted = h + depth * pitch
    cdef double* totals = fitted + depth * pitch
    cdef vec r, s, total, margin
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            table.load_features(first, count, &means[0], planes(x, NULL), x_pitch)
            if k:
                table.load_targets(first, count, &means[n], x + n, x_pitch)
            set_product(x, x_pitch, padded_basis, z, z_pitch, count, n, rank)
            for i from 0 <= i < count * z_pitch by LANES:
                store(squares + i, load(z + i) * load(z + i))
            set_product(squares, z_pitch, gain, h, pitch, count, rank, n_fits)
            for i in range(count):
                s = splat(table.weight(first + i))
                for j from 0 <= j < n_fits by LANES:
                    r = load(h + i * pitch + j) + splat(base)
                    if leverages is not None:
                        store_some(&leverages[first + i, j], r, n_fits - j)
                    r = splat(1) - s * r
                    margin = larger(r - splat(MIN_COMPLEMENT), splat(0))
                    store(h + i * pitch + j, margin / (margin * r))  # 1 / r, or 0 / 0
            for t in range(k):
                set_product(z, z_pitch, coef + t * rank * pitch, fitted, pitch, count, rank, n_fits)
                for j from 0 <= j < n_fits by LANES:
                    total = splat(0)
                    for i in range(count):
                        r = splat(x[i * x_pitch + n + t]) - load(fitted + i * pitch + j)
                        r = r * load(h + i * pitch + j)
                        total = multiply_add(splat(table.weight(first + i)) * r, r, total)
                        if residuals is not None:
                            store_some(&residuals[first + i, t, j], r, n_fits - j)
                    store(totals + t * pitch + j, load(totals + t * pitch + j) + total)
            count_work(&work, count * rank * (n + (k + 1) * n_fits) // 8)
    return np.array([[totals[t * pitch + j] for j in range(n_fits)] for t in range(k)])


cdef double* padded(list owner, const double[:, ::1] matrix, Index pitch) except NULL:
    cdef double* out = scratch(owner, matrix.shape[0] * pitch)
    cdef Index i
    for i in range(matrix.shape[0] if matrix.shape[1] else 0):
        copy(&matrix[i, 0], out + i * pitch, matrix.shape[1])
    return out


cdef inline void set_product(
    const double* left, Index left_pitch, const double* right, double* out, Index pitch,
    Index rows, Index depth, Index columns,
) noexcept nogil:
    cdef Product product = product_of(left, left_pitch, 1, right, pitch, out, pitch, depth)
    clear(out, rows * pitch)
    multiply(&product, rows, columns)
