# The distinct cross-products of a complete polynomial's terms.
#
# The product of two terms is a monomial that other pairs give too: (x z)(y w) = (x y)(z w). Its
# canonical pair, with the factors sorted, has a term of the highest degree on the right. Only those
# pairs are multiplied: a third of all at degree two, and fewer above it.

cdef enum:
    LEAST_TERMS = 40  # with fewer, the tiles cover most pairs anyway
    # The terms take no shift, so a squared mean may be at most so many times its term's variance.
    UNSHIFTED_LOSS = 32

# In double-double, a pair gets the rounding of its canonical pair, which may be this much larger.
cdef double MOST_IMBALANCE = 256
# A few rows of a sparse column can all be equal, so a smaller squared mean there proves nothing.
cdef double SMALL_SQUARE = 0.05

cdef struct Term:
    Index first, last  # its least and its greatest factor
    Index tail, head  # the terms without those, or -1 for the constant


cdef bint has_repeated_products(Table table) noexcept:
    """Whether a table has many polynomial terms, and every one up to their degree."""
    cdef Index j
    if not table.n_runs or table.n_features < LEAST_TERMS:
        return False
    for j in range(table.n_bases):
        if table.runs[4 * j + 1] != j:
            return False
    return True


cdef bint may_need_shift(const double* shift, const double* variances, Index n) noexcept:
    """Whether a term looks nearly constant. Without pilot `variances`, any shift says so."""
    cdef Index j
    for j in range(n):
        if shift[j] * shift[j] > (UNSHIFTED_LOSS * variances[j] + SMALL_SQUARE if variances else 0):
            return True
    return False


@cython.final
cdef class Monomials:
    cdef list memory
    cdef Index n_bases, n_terms, degree
    cdef Index n_lower  # terms below the highest degree
    cdef Term* terms
    cdef Index* multiples  # by term from -1 on, and by factor: the term that is their product
    cdef Index* firsts  # of each row of the cross-products: where its canonical pairs begin

    def __cinit__(self, Table table, Index width):
        cdef Index j, k, t, parent, n = table.n_bases
        cdef const Index* run
        cdef const Index* top = table.runs + 4 * (table.n_runs - n)
        self.n_bases, self.n_terms, self.n_lower = n, table.n_features, top[0]
        self.memory, self.degree = [], 1 + table.n_runs // n
        self.terms = <Term*>scratch(self.memory, self.n_terms * sizeof(Term) // 8)
        self.multiples = index_scratch(self.memory, (self.n_lower + 1) * n) + n
        self.firsts = index_scratch(self.memory, width)
        for j in range(n):
            self.terms[j], self.multiples[j - n] = Term(j, j, -1, -1), j
        for k in range(table.n_runs):
            run = table.runs + 4 * k
            for parent in range(run[1], run[1] + run[2]):
                t, j = run[0] + parent - run[1], run[3]
                self.multiples[parent * n + j] = t
                self.terms[t] = Term(
                    j, self.terms[parent].last, parent, self.times(self.terms[parent].head, j)
                )
        for t in range(self.n_lower):
            for j in range(self.terms[t].first + 1, n):
                self.multiples[t * n + j] = self.times(
                    self.times(self.terms[t].tail, j), self.terms[t].first
                )
        for t in range(width):
            self.firsts[t] = top[4 * self.terms[t].last] if t < self.n_terms else t

    cdef inline Index times(self, Index term, Index factor) noexcept nogil:
        return self.multiples[term * self.n_bases + factor]

    cdef bint is_balanced(self, const double* norms, Index count, double* bounds) noexcept nogil:
        """Whether no pair of a block's terms has far smaller norms than its canonical pair.

        With d the degree, and the constant filling up each term to d factors, Hoelder's inequality
        bounds a term's norm by the product of its factors' |z^d|^(1/d). Pairs that give the same
        monomial have the same product of those bounds.
        """
        cdef Index t
        cdef double root = 1.0 / self.degree, ones = sqrt(<double>count)
        for t in range(self.n_terms):
            if t < self.n_bases:
                bounds[t] = pow(norms[self.firsts[t]] / ones, root)
            else:
                bounds[t] = bounds[self.terms[t].first] * bounds[self.terms[t].tail]
            if not ones * bounds[t] <= sqrt(MOST_IMBALANCE) * norms[t]:
                return False
        return True

    cdef void fill(self, Planes sums, Index pitch, Index ones) noexcept nogil:
        """Complete the upper triangle of the terms' products, whose totals are in column `ones`.

        Each entry moves its row's greatest factor to the column, and so copies an earlier row.
        """
        cdef Index a, b, row, column
        cdef Term left
        for a in range(self.n_terms):
            left = self.terms[a]
            for b in range(a, self.firsts[a]):
                if b < self.n_lower:
                    row, column = left.head, self.times(b, left.last)
                else:
                    row = self.times(left.head, self.terms[b].first)
                    column = self.times(self.terms[b].tail, left.last)
                copy_entry(
                    sums, column * pitch + ones if row < 0 else row * pitch + column, sums,
                    a * pitch + b,
                )

    cdef bint needed_shift(
        self, const double* sums, Index pitch, Index ones, double weight
    ) noexcept nogil:
        """Whether centring the filled sums would lose too many digits of float64."""
        cdef Index j
        cdef double of_mean
        for j in range(self.n_terms):
            of_mean = sums[j * pitch + ones] * (sums[j * pitch + ones] / weight)
            if of_mean > UNSHIFTED_LOSS * (sums[j * pitch + j] - of_mean):
                return True
        return False
