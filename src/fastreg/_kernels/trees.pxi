# Growing one regression tree with exact splits, from columns that were ranked once.
#
# A listed column keeps the rows in its order; each split partitions the list stably, so no
# node sorts. A binned column has few values or one dominant one, and a node counts only its
# other values, row by row. Either way a node's candidates go through `consider`.
#
# Where a node tries few of many columns, only the first list is kept, and a tried column's is made
# from the places that the node's rows have in its order.

# Gains closer than this share of the node's sum of squares are ties. A hash settles those,
# so that the tree depends neither on rounding nor on the target's units.
cdef double TIE_TOLERANCE = 1e-11

cdef struct Node:
    double value  # the threshold, or at a leaf the prediction
    int32_t feature  # -1 at a leaf
    int32_t left  # the right child follows it; negated if missing values go left

cdef struct Pending:
    Index node, start, stop, depth


cdef inline uint64_t hash64(uint64_t x) noexcept nogil:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


@cython.final
cdef class TreeBuilder:
    """Grows one tree on the rows of positive weight. See `RankedColumns` for `columns`."""

    cdef list memory
    cdef const Index[::1] listed, slots, rank_rows
    cdef const int32_t[:, ::1] orders, ranks, places
    cdef const double[::1] y, weights
    cdef Bins bins
    cdef Part* values  # of each listed column
    cdef Index n, n_lists, n_features, max_depth, min_split, min_leaf, n_tried
    cdef uint64_t seed
    cdef int32_t* lists  # n rows for each list that is kept
    cdef int32_t* spare
    cdef uint64_t* is_placed  # a bit for each place in an order, while a list is made
    cdef int32_t* by_place  # and the row there
    cdef Index* candidates  # features, the tried ones first
    cdef uint8_t* goes_left
    cdef uint8_t* is_inside  # the current node, while its binned columns are read one by one
    cdef RowSums* row_sums
    # The current node.
    cdef Index start, stop
    cdef uint64_t node_seed
    cdef Sums node_sums
    cdef double tolerance
    cdef Split best, column_best

    def __init__(
        self, columns, const double[::1] y, const double[::1] weights, Index max_depth,
        Index min_split, Index min_leaf, Index n_tried, uint64_t seed,
    ):
        values, self.listed, self.orders, self.ranks, self.rank_rows, self.slots = columns[:6]
        self.bins, self.places = Bins(columns), columns.places
        self.y, self.weights, self.seed, self.memory = y, weights, seed, [values]
        self.max_depth, self.min_split, self.min_leaf = max_depth, min_split, min_leaf
        self.n, self.n_tried = np.count_nonzero(weights), n_tried
        self.n_lists = 1 if self.places.shape[0] else max(len(values), 1)
        self.n_features = self.slots.shape[0]
        self.values = <Part*>self.reserve(len(values), sizeof(Part))
        for k in range(len(values)):
            self.values[k] = part_of(values[k])
        self.lists = <int32_t*>self.reserve(self.n * self.n_lists, 4)
        self.spare = <int32_t*>self.reserve(self.n, 4)
        self.is_placed = <uint64_t*>self.reserve(y.shape[0] // 64 + 1, 8)
        self.by_place = <int32_t*>self.reserve(self.places.shape[1], 4)
        self.candidates = <Index*>self.reserve(self.n_features, sizeof(Index))
        self.goes_left = <uint8_t*>self.reserve(y.shape[0], 1)
        self.is_inside = <uint8_t*>self.reserve(y.shape[0], 1)
        self.row_sums = <RowSums*>self.reserve(y.shape[0], sizeof(RowSums))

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
                self.node_seed = hash64(self.seed + node.node)
                tree[node.node] = Node(self.centre(), -1, 0)
                if self.tolerance and node.depth < self.max_depth and self.search():
                    gains[self.best.feature] += self.best.gain
                    middle = self.split_node(&tree[node.node], count)
                    stack[top] = Pending(count + 1, middle, node.stop, node.depth + 1)
                    stack[top + 1] = Pending(count, node.start, middle, node.depth + 1)
                    top, count = top + 2, count + 2
                count_work(&work, 8 * (node.stop - node.start + 8) * min(self.n_features, 1000))
            self.set_thresholds(tree, count)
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
        """Return the node's mean. `tolerance` is zero if the node cannot be split."""
        cdef Index i, row, n = self.stop - self.start
        cdef double first = self.y[self.lists[self.start]]
        cdef double total = 0, weight = 0, squares = 0, deviation
        for i in range(self.start, self.stop):
            row = self.lists[i]
            total += self.weights[row] * (self.y[row] - first)
            weight += self.weights[row]
        cdef double offset = total / weight
        if n >= max(self.min_split, 2 * self.min_leaf):
            total = 0
            for i in range(self.start, self.stop):
                row = self.lists[i]
                deviation = (self.y[row] - first) - offset
                self.row_sums[row] = RowSums(self.weights[row] * deviation, self.weights[row])
                total += self.row_sums[row].total
                squares += self.row_sums[row].total * deviation
        self.node_sums, self.tolerance = Sums(total, weight, n), TIE_TOLERANCE * squares
        return first + offset

    cdef bint search(self) noexcept nogil:
        """Find the best split, and return whether there is one."""
        cdef Index k
        self.best.feature = -1
        if self.n_tried < self.n_features:
            self.search_some()
        else:
            self.bins.count(self.lists + self.start, self.stop - self.start, self.row_sums)
            for k in range(self.listed.shape[0]):
                self.scan_list(k)
            self.scan_bins(0, self.bins.n_touched)
        self.bins.clear()
        return self.best.feature >= 0

    cdef void search_some(self) noexcept nogil:
        """Try `n_tried` random features, and then more until one can split the node.

        Binned ones are counted one by one, for as long as that costs less than all by rows.
        """
        cdef Index k, pick, drawn = 0, n = self.n_features, n_rows = self.stop - self.start
        cdef Index budget = self.bins.cost_by_rows(n_rows)
        cdef bint by_columns = budget > self.n_tried * self.bins.entries.shape[0] // n
        cdef bint is_counted = False
        if by_columns:
            self.mark_inside(True)
        while drawn < n and (drawn < self.n_tried or self.best.feature < 0):
            pick = drawn + <Index>(hash64(self.node_seed - 1 - drawn) % <uint64_t>(n - drawn))
            k = self.candidates[pick]
            self.candidates[pick], self.candidates[drawn] = self.candidates[drawn], k
            drawn += 1
            budget -= self.bins.column_size(k)
            if self.slots[k] >= 0:
                self.scan_list(self.slots[k])
            elif by_columns and budget > 0:
                self.bins.count_column(k, self.is_inside, self.row_sums)
                self.scan_bins(0, self.bins.n_touched)
                self.bins.clear()
            else:
                if not is_counted:
                    self.bins.count(self.lists + self.start, n_rows, self.row_sums)
                    is_counted = True
                self.scan_bins(self.bins.find(k), self.bins.find(k + 1))
        if by_columns:
            self.mark_inside(False)

    cdef inline void mark_inside(self, bint is_inside) noexcept nogil:
        cdef Index i
        cdef const int32_t* rows = self.lists
        cdef uint8_t* marks = self.is_inside
        for i in range(self.start, self.stop):
            marks[rows[i]] = is_inside

    cdef inline void consider(
        self, Sums left, Index below, Index above, bint missing_left
    ) noexcept nogil:
        """With centred targets, a split removes total^2 W / (W_left W_right) of the squares."""
        cdef double weight_product = left.weight * (self.node_sums.weight - left.weight)
        cdef double gain = left.total * left.total * self.node_sums.weight
        if (
            gain > (self.column_best.gain + self.tolerance) * weight_product and weight_product > 0
            and self.min_leaf <= left.count <= self.node_sums.count - self.min_leaf
        ):
            self.column_best = Split(gain / weight_product, 0, below, above, missing_left)

    cdef inline void consider_both(
        self, Sums left, Sums missing, Index below, Index above
    ) noexcept nogil:
        """Try missing values on each side. If the node has none, they go to the heavier side."""
        if not missing.count:
            self.consider(left, below, above, self.is_heavier(left.weight))
        elif left.count:
            self.consider(left, below, above, False)
            if above >= 0:
                self.consider(combined(left, missing, 1), below, above, True)

    cdef inline bint is_heavier(self, double weight) noexcept nogil:
        return 2 * weight > self.node_sums.weight * (1 + TIE_TOLERANCE)

    cdef inline uint64_t tie_breaker(self, Index feature) noexcept nogil:
        return hash64(self.node_seed + feature)

    cdef inline void finish_column(self, Index feature) noexcept nogil:
        cdef double margin = self.column_best.gain - self.best.gain
        if self.column_best.gain >= 0 and (
            self.best.feature < 0 or margin > self.tolerance
            or (
                margin >= -self.tolerance
                and self.tie_breaker(feature) > self.tie_breaker(self.best.feature)
            )
        ):
            self.best = self.column_best
            self.best.feature = feature

    cdef inline const int32_t* list_of(self, Index k) noexcept nogil:
        """Return a list whose part for the current node is in a listed column's order."""
        if k < self.n_lists:
            return self.lists + k * self.n
        cdef const int32_t* places = &self.places[k, 0]
        cdef const int32_t* unsorted = self.lists
        cdef int32_t* by_place = self.by_place
        cdef int32_t* rows = self.spare + self.start
        cdef uint64_t* is_placed = self.is_placed
        cdef uint64_t word
        cdef Index i, place
        for i in range(self.start, self.stop):
            place = places[unsorted[i]]
            by_place[place] = unsorted[i]
            is_placed[place >> 6] |= <uint64_t>1 << (place & 63)
        for i in range(self.y.shape[0] // 64 + 1):
            word, is_placed[i] = is_placed[i], 0
            while word:
                rows[0], word = by_place[64 * i + lowest_bit(word)], word & (word - 1)
                rows += 1
        return self.spare

    cdef void scan_list(self, Index k) noexcept nogil:
        cdef const int32_t* rows = self.list_of(k)
        cdef const int32_t* ranks = NULL  # only columns with ties or missing values have them
        cdef Sums left = Sums(0, 0, 0), missing = left
        cdef Index i, last = self.stop - 1
        cdef RowSums term
        self.column_best.gain = -INFINITY
        if self.rank_rows[k] < 0:
            self.scan_distinct(rows)
        else:
            ranks = &self.ranks[self.rank_rows[k], 0]
            while last >= self.start and ranks[rows[last]] < 0:
                term, last = self.row_sums[rows[last]], last - 1
                missing = combined(missing, Sums(term.total, term.weight, 1), 1)
            for i in range(self.start, last + 1):
                term = self.row_sums[rows[i]]
                left = combined(left, Sums(term.total, term.weight, 1), 1)
                if i == last or ranks[rows[i]] != ranks[rows[i + 1]]:
                    self.consider_both(left, missing, i, i + 1 if i < last else -1)
        self.finish_column(self.listed[k])

    cdef inline void scan_distinct(self, const int32_t* rows) noexcept nogil:
        """Scan a column without ties or missing values, skipping gains below the best so far."""
        cdef const RowSums* row_sums = self.row_sums
        cdef double total = 0, weight = 0, node_weight = self.node_sums.weight
        cdef double cutoff = (
            -1 if self.best.feature < 0 else (self.best.gain - 2 * self.tolerance) / node_weight
        )
        cdef Index i, start = self.start
        for i in range(start, self.stop - 1):
            total, weight = total + row_sums[rows[i]].total, weight + row_sums[rows[i]].weight
            if total * total > cutoff * (weight * (node_weight - weight)):
                self.consider_both(Sums(total, weight, i + 1 - start), Sums(0, 0, 0), i, i + 1)
                cutoff = max(cutoff, self.column_best.gain / node_weight)

    cdef void scan_bins(self, Index first, Index stop) noexcept nogil:
        """Scan each column among some touched bins. The most common value gets the other rows."""
        cdef Index i, end, feature, mode, below, above
        cdef Sums rest, left, missing
        cdef const Sums* sums = self.bins.sums
        cdef const int32_t* touched = self.bins.touched
        while first < stop:
            feature, end, rest = self.bins.feature[touched[first]], first, self.node_sums
            while end < stop and touched[end] < self.bins.first[feature + 1]:
                rest, end = combined(rest, sums[touched[end]], -1), end + 1
            i, first, below = first, end, -1
            left = missing = Sums(0, 0, 0)
            mode = self.bins.usual[feature] if rest.count else -1
            if isnan(self.bins.value[touched[end - 1]]):
                missing, end = sums[touched[end - 1]], end - 1
            self.column_best.gain = -INFINITY
            while i < end or mode >= 0:
                above = mode if i == end or 0 <= mode < touched[i] else touched[i]
                if below >= 0:
                    self.consider_both(left, missing, below, above)
                if above == mode:
                    left, mode = combined(left, rest, 1), -1
                else:
                    left, i = combined(left, sums[above], 1), i + 1
                below = above
            if missing.count:
                self.consider_both(left, missing, below, -1)
            self.finish_column(feature)

    cdef Index split_node(self, Node* node, Index left_child) noexcept nogil:
        """Record the best split, partition every list by it, and return where the right begins.

        Until `set_thresholds`, the node's value holds the bins or the rows on the two sides.
        """
        cdef Split split = self.best
        cdef Index k, slot = self.slots[split.feature]
        cdef const int32_t* rows = self.list_of(max(slot, 0))
        cdef int32_t[2] sides = [split.below, split.above]
        for k in range(2):
            if slot >= 0 and sides[k] >= 0:
                sides[k] = rows[sides[k]]
        node[0] = Node(0, split.feature, -left_child if split.missing_left else left_child)
        memcpy(&node.value, sides, sizeof(sides))
        self.mark_left(slot, rows)
        return self.partition()

    cdef void set_thresholds(self, Node* tree, Index count) noexcept nogil:
        """Put each split between its two values. These lie all over X, so they are prefetched."""
        cdef Index i, k, slot
        cdef int32_t[2] sides
        cdef double low, high, threshold
        cdef const Part* column
        for i in range(-ROWS_AHEAD, count):
            k = min(i + ROWS_AHEAD, count - 1)
            if tree[k].feature >= 0 and self.slots[tree[k].feature] >= 0:
                column = &self.values[self.slots[tree[k].feature]]
                memcpy(sides, &tree[k].value, sizeof(sides))
                for k in range(2):
                    prefetch(column.data + max(sides[k], 0) * column.row_stride * column.size)
            if i < 0 or tree[i].feature < 0:
                continue
            slot = self.slots[tree[i].feature]
            memcpy(sides, &tree[i].value, sizeof(sides))
            low, high = self.value_at(slot, sides[0]), self.value_at(slot, sides[1])
            # A value at the midpoint goes left, however its units round.
            threshold = (low / 2 + high / 2) + 4 * DBL_EPSILON * max(fabs(low), fabs(high))
            if not low <= threshold < high and sides[1] >= 0:  # neighbouring floats
                threshold = low
            tree[i].value = threshold

    cdef double value_at(self, Index slot, Index place) noexcept nogil:
        cdef double value = INFINITY
        if place >= 0 and slot < 0:
            value = self.bins.value[place]
        elif place >= 0:
            copy_part(&self.values[slot], NULL, place, 1, 0, 1, NULL, &value, 1)
        return value

    cdef void mark_left(self, Index slot, const int32_t* rows) noexcept nogil:
        """Say of each of the node's rows whether the best split sends it left."""
        cdef Split split = self.best
        cdef Index i, row
        cdef uint8_t* goes_left = self.goes_left
        if slot < 0:
            self.bins.mark_left(split, rows + self.start, self.stop - self.start, goes_left)
            return
        for i in range(self.start, self.stop):
            row = rows[i]
            if self.rank_rows[slot] >= 0 and self.ranks[self.rank_rows[slot], row] < 0:
                goes_left[row] = split.missing_left
            else:
                goes_left[row] = i <= split.below

    cdef Index partition(self) noexcept nogil:
        cdef Index i, k, row, n_left = 0, n_right
        cdef int32_t* rows
        cdef int32_t* spare = self.spare
        cdef const uint8_t* goes_left = self.goes_left
        for k in range(self.n_lists):
            rows, n_left, n_right = self.lists + k * self.n + self.start, 0, 0
            for i in range(self.stop - self.start):
                row = rows[i]
                rows[n_left], spare[n_right] = row, row
                n_left, n_right = n_left + goes_left[row], i + 1 - n_left - goes_left[row]
            for i in range(n_right):
                rows[n_left + i] = spare[i]
        return self.start + n_left
