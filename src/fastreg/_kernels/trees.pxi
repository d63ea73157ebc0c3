# Growing one regression tree with exact splits, from columns that were ranked once.
#
# A listed column keeps the rows in its order; each split partitions the list stably, so no
# node sorts. A binned column has few values or one dominant one, and a node counts only its
# other values, row by row. Either way a node's candidates go through `consider`.

from libc.stdlib cimport qsort

# Gains closer than this share of the node's sum of squares are ties. A hash settles those,
# so that rounding, and with it the target's units, has no say.
cdef double TIE = 1e-11

cdef struct Node:
    double value  # the threshold, or at a leaf the prediction
    int32_t feature  # -1 at a leaf
    int32_t left  # the right child follows it; negated if missing values go left

cdef struct Tally:
    double total, weight  # of the weighted, centred targets, and of the weights
    Index count

cdef struct Pull:
    double total, weight

cdef struct Pending:
    Index node, start, stop, depth

cdef struct Split:
    double gain
    Index feature
    Index below, above  # the list positions or bins on each side; above is -1 past the last
    bint missing_left


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline Tally joined(Tally a, Tally b, int sign) noexcept nogil:
    return Tally(a.total + sign * b.total, a.weight + sign * b.weight, a.count + sign * b.count)


cdef int ascending(const void* a, const void* b) noexcept nogil:
    return (<const int32_t*>a)[0] - (<const int32_t*>b)[0]


@cython.final
cdef class TreeBuilder:
    """Grows one tree on the rows of positive weight. See `RankedColumns` for `columns`."""

    cdef list memory
    cdef const Index[::1] listed, slots, first_bin, usual_bin, indptr
    cdef const int32_t[:, ::1] orders, ranks
    cdef const Index[::1] rank_rows
    cdef const int32_t[::1] entries, bin_feature
    cdef const double[::1] bin_value, y, weights
    cdef Part* values  # of each listed column
    cdef Index n, n_lists, n_features, max_depth, min_split, min_leaf, n_tried
    cdef uint64_t seed
    cdef int32_t* lists  # n rows for each listed column, or one list if there is none
    cdef int32_t* spare
    cdef int32_t* touched  # the bins that a node's rows fall in
    cdef Index* candidates  # features, the tried ones first
    cdef uint8_t* goes_left
    cdef Pull* pulls
    cdef Tally* bins
    # The node in hand.
    cdef Index start, stop, n_touched
    cdef uint64_t node_seed
    cdef Tally whole
    cdef double slack
    cdef Split best, column_best

    def __init__(
        self, columns, const double[::1] y, const double[::1] weights, Index max_depth,
        Index min_split, Index min_leaf, Index n_tried, uint64_t seed,
    ):
        (values, self.listed, self.orders, self.ranks, self.rank_rows, self.slots, self.first_bin,
         self.usual_bin, self.bin_feature, self.bin_value, self.indptr, self.entries) = columns
        self.y, self.weights, self.seed, self.memory = y, weights, seed, [values]
        self.max_depth, self.min_split, self.min_leaf = max_depth, min_split, min_leaf
        self.n, self.n_tried = np.count_nonzero(weights), n_tried
        self.n_lists, self.n_features = max(len(values), 1), self.slots.shape[0]
        self.values = <Part*>self.reserve(len(values), sizeof(Part))
        for k in range(len(values)):
            self.values[k] = part_of(values[k])
        self.lists = <int32_t*>self.reserve(self.n * self.n_lists, 4)
        self.spare = <int32_t*>self.reserve(self.n, 4)
        self.touched = <int32_t*>self.reserve(self.bin_value.shape[0], 4)
        self.bins = <Tally*>self.reserve(self.bin_value.shape[0], sizeof(Tally))
        self.candidates = <Index*>self.reserve(self.n_features, sizeof(Index))
        self.goes_left = <uint8_t*>self.reserve(y.shape[0], 1)
        self.pulls = <Pull*>self.reserve(y.shape[0], sizeof(Pull))

    cdef void* reserve(self, Index count, Index size) except NULL:
        return scratch(self.memory, count * size // 8 + 1)

    def grow(self, cnp.ndarray nodes, double[::1] gains):
        """Fill `nodes`, add each feature's gains, and return the number of nodes."""
        cdef Node* tree = <Node*>cnp.PyArray_DATA(nodes)
        cdef Index deepest = min(self.n, self.max_depth)
        cdef Pending* stack = <Pending*>self.reserve(deepest + 2, sizeof(Pending))
        cdef Pending node
        cdef Index top = 1, count = 1, work = 0, middle
        with nogil:
            self.fill_lists()
            stack[0] = Pending(0, 0, self.n, 0)
            while top:
                top -= 1
                node = stack[top]
                self.start, self.stop = node.start, node.stop
                self.node_seed = scramble(self.seed + node.node)
                tree[node.node] = Node(self.centre(), -1, 0)
                if self.slack and node.depth < self.max_depth and self.search():
                    gains[self.best.feature] += self.best.gain
                    middle = self.divide(&tree[node.node], count)
                    stack[top] = Pending(count + 1, middle, node.stop, node.depth + 1)
                    stack[top + 1] = Pending(count, node.start, middle, node.depth + 1)
                    top, count = top + 2, count + 2
                spend(&work, 8 * (node.stop - node.start + 8) * min(self.n_features, 1000))
        return count

    cdef void fill_lists(self) noexcept nogil:
        cdef Index i, k, held
        cdef int32_t row
        for i in range(self.y.shape[0]):
            self.goes_left[i] = self.weights[i] > 0
        for k in range(self.n_lists):
            held = k * self.n
            for i in range(self.y.shape[0]):
                row = self.orders[k, i] if self.listed.shape[0] else i
                self.lists[held] = row
                held += self.goes_left[row]
        for k in range(self.n_features):
            self.candidates[k] = k

    cdef double centre(self) noexcept nogil:
        """Return the node's mean. `slack` is zero if the node cannot be split."""
        cdef Index i, row, n = self.stop - self.start
        cdef double first = self.y[self.lists[self.start]], total = 0, weight = 0, squares = 0, gap
        for i in range(self.start, self.stop):
            row = self.lists[i]
            total += self.weights[row] * (self.y[row] - first)
            weight += self.weights[row]
        cdef double offset = total / weight
        if n >= max(self.min_split, 2 * self.min_leaf):
            total = 0
            for i in range(self.start, self.stop):
                row = self.lists[i]
                gap = (self.y[row] - first) - offset
                self.pulls[row] = Pull(self.weights[row] * gap, self.weights[row])
                total += self.pulls[row].total
                squares += self.pulls[row].total * gap
        self.whole, self.slack = Tally(total, weight, n), TIE * squares
        return first + offset

    cdef bint search(self) noexcept nogil:
        """Try `n_tried` random features, and then more until one can split the node."""
        cdef Index k, pick, drawn = 0, n = self.n_features
        self.best.feature = -1
        self.count_bins()
        if self.n_tried == n:
            for k in range(self.listed.shape[0]):
                self.scan_list(k)
            self.scan_bins(0, self.n_touched)
        while self.n_tried < n and drawn < n and (drawn < self.n_tried or self.best.feature < 0):
            pick = drawn + <Index>(scramble(self.node_seed - 1 - drawn) % <uint64_t>(n - drawn))
            k = self.candidates[pick]
            self.candidates[pick], self.candidates[drawn] = self.candidates[drawn], k
            drawn += 1
            if self.slots[k] >= 0:
                self.scan_list(self.slots[k])
            else:
                self.scan_bins(self.find_bin(k), self.find_bin(k + 1))
        for k in range(self.n_touched):
            self.bins[self.touched[k]] = Tally(0, 0, 0)
        return self.best.feature >= 0

    cdef inline void consider(
        self, Tally left, Index below, Index above, bint missing_left
    ) noexcept nogil:
        """With centred targets, a split removes total^2 W / (W_left W_right) of the squares."""
        cdef double balance = left.weight * (self.whole.weight - left.weight)
        cdef double gain = left.total * left.total * self.whole.weight
        if gain > (self.column_best.gain + self.slack) * balance and balance > 0 and (
            self.min_leaf <= left.count <= self.whole.count - self.min_leaf
        ):
            self.column_best = Split(gain / balance, 0, below, above, missing_left)

    cdef inline void consider_both(
        self, Tally left, Tally missing, Index below, Index above
    ) noexcept nogil:
        """If no row here lacks the value, one that does will follow the heavier side."""
        if not missing.count:
            self.consider(left, below, above, self.is_heavier(left.weight))
        elif left.count:
            self.consider(left, below, above, False)
            if above >= 0:
                self.consider(joined(left, missing, 1), below, above, True)

    cdef inline bint is_heavier(self, double weight) noexcept nogil:
        return 2 * weight > self.whole.weight * (1 + TIE)

    cdef inline uint64_t luck(self, Index feature) noexcept nogil:
        return scramble(self.node_seed + feature)

    cdef inline void finish_column(self, Index feature) noexcept nogil:
        cdef double lead = self.column_best.gain - self.best.gain
        if self.column_best.gain >= 0 and (
            self.best.feature < 0 or lead > self.slack
            or (lead >= -self.slack and self.luck(feature) > self.luck(self.best.feature))
        ):
            self.best = self.column_best
            self.best.feature = feature

    cdef void scan_list(self, Index k) noexcept nogil:
        cdef const int32_t* rows = self.lists + k * self.n
        cdef const int32_t* ranks = NULL  # only columns with ties or missing values have them
        cdef Tally left = Tally(0, 0, 0), missing = left
        cdef Index i, last = self.stop - 1
        cdef Pull pull
        self.column_best.gain = -INFINITY
        if self.rank_rows[k] < 0:
            self.scan_distinct(rows)
        else:
            ranks = &self.ranks[self.rank_rows[k], 0]
            while last >= self.start and ranks[rows[last]] < 0:
                pull, last = self.pulls[rows[last]], last - 1
                missing = joined(missing, Tally(pull.total, pull.weight, 1), 1)
            for i in range(self.start, last + 1):
                pull = self.pulls[rows[i]]
                left = joined(left, Tally(pull.total, pull.weight, 1), 1)
                if i == last or ranks[rows[i]] != ranks[rows[i + 1]]:
                    self.consider_both(left, missing, i, i + 1 if i < last else -1)
        self.finish_column(self.listed[k])

    cdef inline void scan_distinct(self, const int32_t* rows) noexcept nogil:
        """The common case, where a split that trails other columns' is passed over at once."""
        cdef const Pull* pulls = self.pulls
        cdef double total = 0, weight = 0, whole = self.whole.weight
        cdef double bar = -1 if self.best.feature < 0 else (self.best.gain - 2 * self.slack) / whole
        cdef Index i, start = self.start
        for i in range(start, self.stop - 1):
            total, weight = total + pulls[rows[i]].total, weight + pulls[rows[i]].weight
            if total * total > bar * (weight * (whole - weight)):
                self.consider_both(Tally(total, weight, i + 1 - start), Tally(0, 0, 0), i, i + 1)
                bar = max(bar, self.column_best.gain / whole)

    cdef inline void fetch_bins(self, const int32_t* rows, Index i) noexcept nogil:
        """Start reading the bins of the rows that come after the i-th."""
        if i + 2 * ROWS_AHEAD < self.stop:
            prefetch(&self.indptr[rows[i + 2 * ROWS_AHEAD]])
            prefetch(&self.entries[0] + self.indptr[rows[i + ROWS_AHEAD]])
            prefetch(self.pulls + rows[i + ROWS_AHEAD])

    cdef void count_bins(self) noexcept nogil:
        """Tally the node's rows in their bins, and list those bins in order."""
        cdef Index i, e, row, n = 0, n_bins = self.bin_value.shape[0]
        cdef bint few = 16 * (self.stop - self.start) * (
            self.entries.shape[0] // self.y.shape[0] + 1
        ) < n_bins
        cdef Tally* tally
        cdef Pull pull
        if not self.entries.shape[0]:
            self.n_touched = 0
            return
        for i in range(self.start, self.stop):
            self.fetch_bins(self.lists, i)
            row = self.lists[i]
            pull = self.pulls[row]
            for e in range(self.indptr[row], self.indptr[row + 1]):
                tally = self.bins + self.entries[e]
                if few and not tally.count:
                    self.touched[n], n = self.entries[e], n + 1
                tally[0] = joined(tally[0], Tally(pull.total, pull.weight, 1), 1)
        if few:
            qsort(self.touched, n, 4, ascending)
        for e in range(0 if few else n_bins):
            self.touched[n] = e
            n += self.bins[e].count > 0
        self.n_touched = n

    cdef Index find_bin(self, Index feature) noexcept nogil:
        """Return how many touched bins come before a feature's."""
        cdef Index low = 0, high = self.n_touched, middle, first = self.first_bin[feature]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.touched[middle] < first else (low, middle)
        return low

    cdef void scan_bins(self, Index first, Index stop) noexcept nogil:
        """Scan each column among some touched bins. Its usual value has the rows left over."""
        cdef Index i, end, feature, usual, below, above
        cdef Tally rest, left, missing
        while first < stop:
            feature, end, rest = self.bin_feature[self.touched[first]], first, self.whole
            while end < stop and self.touched[end] < self.first_bin[feature + 1]:
                rest, end = joined(rest, self.bins[self.touched[end]], -1), end + 1
            i, first, below = first, end, -1
            left = missing = Tally(0, 0, 0)
            usual = self.usual_bin[feature] if rest.count else -1
            if isnan(self.bin_value[self.touched[end - 1]]):
                missing, end = self.bins[self.touched[end - 1]], end - 1
            self.column_best.gain = -INFINITY
            while i < end or usual >= 0:
                above = usual if i == end or 0 <= usual < self.touched[i] else self.touched[i]
                if below >= 0:
                    self.consider_both(left, missing, below, above)
                if above == usual:
                    left, usual = joined(left, rest, 1), -1
                else:
                    left, i = joined(left, self.bins[above], 1), i + 1
                below = above
            if missing.count:
                self.consider_both(left, missing, below, -1)
            self.finish_column(feature)

    cdef double value_at(self, Index slot, Index place) noexcept nogil:
        cdef double value = INFINITY
        if place >= 0 and slot < 0:
            value = self.bin_value[place]
        elif place >= 0:
            place = self.lists[slot * self.n + place]
            copy_part(&self.values[slot], NULL, place, 1, 0, 1, NULL, &value, 1)
        return value

    cdef Index divide(self, Node* node, Index left_child) noexcept nogil:
        """Record the best split, partition every list by it, and return where the right begins."""
        cdef Split split = self.best
        cdef Index i, k, row, n_left = 0, n_right, slot = self.slots[split.feature]
        cdef double low = self.value_at(slot, split.below), high = self.value_at(slot, split.above)
        cdef double threshold = low / 2 + high / 2
        cdef int32_t* rows = self.lists + max(slot, 0) * self.n
        cdef int32_t* spare = self.spare
        cdef const uint8_t* goes_left = self.goes_left
        # A value at the midpoint goes left, however its units round.
        threshold += 4 * DBL_EPSILON * max(fabs(low), fabs(high))
        if not low <= threshold < high and split.above >= 0:  # neighbouring floats
            threshold = low
        node[0] = Node(threshold, split.feature, -left_child if split.missing_left else left_child)
        for i in range(self.start, self.stop):
            row = rows[i]
            if slot < 0:
                self.fetch_bins(rows, i)
                k = self.bin_of(row, split.feature)
                self.goes_left[row] = (
                    split.missing_left if isnan(self.bin_value[k]) else k <= split.below
                )
            elif self.rank_rows[slot] >= 0 and self.ranks[self.rank_rows[slot], row] < 0:
                self.goes_left[row] = split.missing_left
            else:
                self.goes_left[row] = i <= split.below
        for k in range(self.n_lists):
            rows, n_left, n_right = self.lists + k * self.n + self.start, 0, 0
            for i in range(self.stop - self.start):
                row = rows[i]
                rows[n_left], spare[n_right] = row, row
                n_left, n_right = n_left + goes_left[row], i + 1 - n_left - goes_left[row]
            for i in range(n_right):
                rows[n_left + i] = spare[i]
        return self.start + n_left

    cdef inline Index bin_of(self, Index row, Index feature) noexcept nogil:
        cdef Index e, found = -1, stop = self.first_bin[feature + 1]
        for e in range(self.indptr[row], self.indptr[row + 1]):
            found = max(found, self.entries[e] if self.entries[e] < stop else -1)
        return found if found >= self.first_bin[feature] else self.usual_bin[feature]
