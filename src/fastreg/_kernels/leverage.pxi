# Leverages, and the leave-one-out residuals that follow from them.

# A row whose 1 - leverage is this small has lost too many digits, and gets NaN.
cdef double MIN_COMPLEMENT = 1e-6


def leave_one_out(
    Projection rows, const double[::1] target_means, const double[:, ::1] gains,
    const double[:, :, ::1] coefs, double base, Index start, Index stop,
    double[:, ::1] leverages=None, double[:, :, ::1] residuals=None,
):
    """Return each target's weighted sum of squared leave-one-out residuals, for several fits.

    With z the projected row, fit a has the leverage h = base + z^2 @ gains[:, a] per unit
    of weight s, and predicts z @ coefs[t, :, a] for target t less its mean. Leaving the row
    out divides its residual by 1 - s h. Rows of `leverages` and `residuals` are filled if given.
    """
    cdef Table table = rows.table
    cdef Index rank = rows.width, n_fits = gains.shape[1], k = coefs.shape[0]
    cdef Index z_pitch = rows.pitch, pitch = round_up(n_fits, LANES)
    cdef Index i, j, t, first, count, work = 0, depth = 48 if rank < 64 else rows.depth
    cdef list memory = []
    cdef double* x = rows.workspace(memory)
    cdef double* gain = padded(memory, gains, pitch)
    cdef double* coef = padded(memory, np.reshape(coefs, (k * rank, n_fits)), pitch)
    cdef double* y = scratch(memory, depth * k)
    cdef double* z = scratch(memory, 2 * depth * z_pitch)
    cdef double* squares = z + depth * z_pitch
    cdef double* h = scratch(memory, (2 * depth + k) * pitch)
    cdef double* fitted = h + depth * pitch
    cdef double* totals = fitted + depth * pitch
    cdef vec r, s, total, margin
    with nogil:
        for first from start <= first < stop by depth:
            count = min(depth, stop - first)
            rows.load(x, first, count, z)
            if k:
                table.load_targets(first, count, &target_means[0], y, k)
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
                        r = splat(y[i * k + t]) - load(fitted + i * pitch + j)
                        r = r * load(h + i * pitch + j)
                        total = multiply_add(splat(table.weight(first + i)) * r, r, total)
                        if residuals is not None:
                            store_some(&residuals[first + i, t, j], r, n_fits - j)
                    store(totals + t * pitch + j, load(totals + t * pitch + j) + total)
            count_work(&work, rows.work(count) + count * rank * (k + 1) * n_fits // 8)
    return np.array([[totals[t * pitch + j] for j in range(n_fits)] for t in range(k)])


cdef inline void set_product(
    const double* left, Index left_pitch, const double* right, double* out, Index pitch,
    Index rows, Index depth, Index columns,
) noexcept nogil:
    cdef Product product = product_of(left, left_pitch, 1, right, pitch, out, pitch, depth)
    clear(out, rows * pitch)
    multiply(&product, rows, columns)
