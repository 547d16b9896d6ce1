# The genes' state and prior, and how both samplers propose a whole gene and record it.

cdef enum:
    BINS = 32

cdef double LOAD_SD = 0.5, BIN_WIDTH = 0.2, LOWEST_LOG_LOAD = -3.8
# Keeps the product of four table entries finite.
cdef double TABLE_LIMIT = 1e65
# The share of proposals that follow the prior, in case shared carriers mislead the table.
cdef double DEFENCE = 0.2


cdef struct Choice:
    # Weights of γ = 0, +1 and −1, all divided by exp(log_scale).
    double zero, plus, minus, log_scale


cdef inline Choice likelihoods(Ratios ratios, double share) noexcept nogil:
    """Leaves out a sign that the share forbids, lest it push the others out of range."""
    if not ratios.are_logs:
        return Choice(1, ratios.plus, ratios.minus, 0)
    cdef double plus = ratios.plus if share > 0 else -INFINITY
    cdef double minus = ratios.minus if share < 1 else -INFINITY
    cdef double top = max(plus, minus)
    if top < 50:
        return Choice(1, exp(plus) if share > 0 else 0, exp(minus) if share < 1 else 0, 0)
    return Choice(exp(-top), exp(plus - top), exp(minus - top), top)


cdef inline Choice with_prior(Choice choice, double theta, double share) noexcept nogil:
    return Choice(
        choice.zero * (1 - theta),
        choice.plus * theta * share,
        choice.minus * theta * (1 - share),
        choice.log_scale,
    )


cdef inline double total_of(Choice choice) noexcept nogil:
    return choice.zero + choice.plus + choice.minus


cdef inline int choose(bitgen_t* rng, Choice choice) noexcept nogil:
    cdef double u = random_standard_uniform(rng) * total_of(choice)
    return 1 if u < choice.plus else -1 if u < choice.plus + choice.minus else 0


cdef inline double surprise_of(double zero, double odds) noexcept nogil:
    """How far a row's chance of being left out, given all the others, belies its odds alone."""
    cdef double surprise = max(zero * (1 + odds), (1 - zero - 0.1) * (1 + odds) / odds)
    if zero < 0.5 and odds > 1:
        surprise = max(surprise, 0.1 / (odds * zero))
    return surprise


cdef inline Py_ssize_t search(const double* cumulative, Py_ssize_t n, double u) noexcept nogil:
    """The first place where `cumulative` exceeds the share `u` of its total."""
    cdef Py_ssize_t low = 0, high = n - 1, middle
    u *= cumulative[n - 1]
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > u:
            high = middle
        else:
            low = middle + 1
    return low


cdef inline double weight_at(const double* cumulative, Py_ssize_t k) noexcept nogil:
    return cumulative[k] - (cumulative[k - 1] if k else 0)


cdef hot add_log_masses(
    const double* table, const double* odds, Py_ssize_t rows, double share, double* total
) noexcept nogil:
    """Adds Σ log(1 + prior odds × likelihood ratio) over up to four rows, for every bin."""
    cdef double product[BINS]
    cdef Py_ssize_t v, b
    for b in range(BINS):
        product[b] = 1
    for v in range(rows):
        for b in range(BINS):
            product[b] *= 1 + odds[v] * (
                share * table[2 * v * BINS + b] + (1 - share) * table[(2 * v + 1) * BINS + b]
            )
    for b in range(BINS):
        total[b] += log(product[b])


cdef class Genes:
    cdef Likelihood data
    cdef bitgen_t* rng
    cdef Py_ssize_t n_genes, n_rows, n_levels, n_shares, n_cells
    cdef const int64_t[::1] start, pattern
    cdef double[:, ::1] theta
    cdef const double[:, ::1] level_weight
    cdef const double[::1] shares, share_weight
    cdef double log_median

    cdef int8_t[::1] gamma
    cdef double[::1] load
    cdef int64_t[::1] level, share, count
    # A capped row's effect is at most `cap`; a pinned row is passed over by `walk`.
    cdef uint8_t[::1] capped, pinned
    cdef double cap

    # table[row, sign, bin]: likelihood ratios of each row alone. cells[gene] is cumulative.
    cdef double[:, :, ::1] table
    cdef double[:, ::1] guess, learned, cells
    cdef double[::1] later

    # Weighted sums, given that the gene is associated.
    cdef double[:, ::1] row_sums, gene_sums, included_at, level_sums, mark_sums
    cdef const uint8_t[:, ::1] marks
    # The largest `surprise_of` in the last Gibbs sweep.
    cdef double surprise
    cdef readonly dict state, sums

    def __init__(self, Likelihood data, problem):
        start, prior, self.marks = problem.start, problem.prior, problem.marks
        self.data, self.start, self.pattern = data, start, prior.pattern
        self.n_genes, self.n_rows = len(start) - 1, start[len(start) - 1]
        self.level_weight, self.log_median = prior.level_weight, prior.log_median
        self.shares, self.share_weight = prior.shares, prior.share_weight
        self.n_levels, self.n_shares = prior.theta.shape[1], len(prior.shares)
        self.n_cells = self.n_levels * self.n_shares * BINS
        genes, rows = self.n_genes, self.n_rows
        self.state = {}
        self.theta = prior.theta
        self.gamma = self.keep("gamma", np.zeros(rows, np.int8))
        self.load = self.keep("load", np.ones(genes))
        self.level, self.share, self.count = self.keep("cell", np.zeros((3, genes), np.int64))
        self.learned, self.cells = self.keep("proposal", np.zeros((2, genes, self.n_cells)))
        self.capped, self.pinned = np.zeros((2, rows), np.uint8)
        self.cap, data.capped = INFINITY, self.capped
        self.table, self.guess = np.empty((rows, 2, BINS)), np.empty((genes, self.n_cells))
        self.later = np.empty(rows)
        self.sums = {
            "rows": np.zeros((3, rows)),
            "genes": np.zeros((3, genes)),
            "included_at": np.zeros((rows, self.n_levels)),
            "levels": np.zeros((genes, self.n_levels)),
            "marks": np.zeros((genes, self.marks.shape[1])),
        }
        self.row_sums, self.gene_sums = self.sums["rows"], self.sums["genes"]
        self.included_at, self.level_sums = self.sums["included_at"], self.sums["levels"]
        self.mark_sums = self.sums["marks"]

    cdef object keep(self, name, array):
        self.state[name] = array
        return array

    cdef inline double uniform(self) noexcept nogil:
        return random_standard_uniform(self.rng)

    cdef inline double effect_of(self, Py_ssize_t v, double load) noexcept nogil:
        return min(load, self.cap) if self.capped[v] else load

    cdef inline Ratios compare(self, Py_ssize_t g, Py_ssize_t v) noexcept nogil:
        return self.data.compare(v, self.effect_of(v, self.load[g]), self.gamma[v])

    cdef inline void assign(self, Py_ssize_t g, Py_ssize_t v, int gamma) noexcept nogil:
        if gamma != self.gamma[v]:
            self.data.move(v, self.effect_of(v, self.load[g]), self.gamma[v], gamma)
            self.count[g] += (gamma != 0) - (self.gamma[v] != 0)
            self.gamma[v] = gamma

    cdef inline void clear(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(self.start[g], self.start[g + 1]):
            self.assign(g, v, 0)

    cdef inline double log_load_prior(self, double log_load) noexcept nogil:
        return -((log_load - self.log_median) / LOAD_SD) ** 2 / 2 - log(LOAD_SD * sqrt(2 * M_PI))

    cdef inline Py_ssize_t bin_of(self, double load) noexcept nogil:
        return <Py_ssize_t>max(floor((log(load) - LOWEST_LOG_LOAD) / BIN_WIDTH), -1)

    cdef inline Py_ssize_t cell_of(self, Py_ssize_t level, Py_ssize_t share) noexcept nogil:
        return (level * self.n_shares + share) * BINS

    cdef void fill_table(self, Py_ssize_t g) noexcept nogil:
        """Call at the null."""
        cdef Py_ssize_t v, b
        cdef Ratios ratios
        for b in range(BINS):
            self.load[g] = exp(LOWEST_LOG_LOAD + (b + 0.5) * BIN_WIDTH)
            for v in range(self.start[g], self.start[g + 1]):
                if b and not self.data.has_loads:
                    self.table[v, 0, b] = self.table[v, 0, 0]
                    self.table[v, 1, b] = self.table[v, 1, 0]
                    continue
                ratios = self.compare(g, v)
                if ratios.are_logs:
                    ratios.plus, ratios.minus = exp(ratios.plus), exp(ratios.minus)
                self.table[v, 0, b] = min(max(ratios.plus, 1 / TABLE_LIMIT), TABLE_LIMIT)
                self.table[v, 1, b] = min(max(ratios.minus, 1 / TABLE_LIMIT), TABLE_LIMIT)

    cdef void guess_cells(self, Py_ssize_t g) noexcept nogil:
        """The posterior of the cell if no two rows shared a carrier, mixed with its prior."""
        cdef Py_ssize_t k, s, b, v, j, rows, c
        cdef double odds[4]
        cdef double load_prior[BINS]
        cdef double* mass
        cdef double* guess = &self.guess[g, 0]
        cdef double* prior = &self.cells[g, 0]
        cdef double theta, log_empty, top = -INFINITY, total = 0, prior_total = 0
        cdef Product empty
        self.fill_table(g)
        memset(guess, 0, self.n_cells * sizeof(double))
        for b in range(BINS):
            load_prior[b] = exp(self.log_load_prior(LOWEST_LOG_LOAD + (b + 0.5) * BIN_WIDTH))
        for k in range(self.n_levels):
            empty = Product(1, 0)
            for v in range(self.start[g], self.start[g + 1], 4):
                rows = min(4, self.start[g + 1] - v)
                for j in range(rows):
                    theta = self.theta[self.pattern[v + j], k]
                    odds[j] = theta / (1 - theta)
                    multiply(&empty, 1 - theta)
                for s in range(self.n_shares):
                    mass = guess + self.cell_of(k, s)
                    add_log_masses(&self.table[v, 0, 0], odds, rows, self.shares[s], mass)
            log_empty = log_of(empty)
            for s in range(self.n_shares):
                for b in range(BINS):
                    c = self.cell_of(k, s) + b
                    prior[c] = self.level_weight[g, k] * self.share_weight[s] * load_prior[b]
                    self.learned[g, c] = prior[c] * (1 + 1e-15 - exp(-guess[c]))
                    guess[c] += log_empty
                    top, prior_total = max(top, guess[c]), prior_total + prior[c]
        for c in range(self.n_cells):
            guess[c] = self.learned[g, c] * exp(guess[c] - top)
            total += guess[c]
            self.learned[g, c] = 0
        for c in range(self.n_cells):
            guess[c] = (1 - DEFENCE) * guess[c] / total + DEFENCE * prior[c] / prior_total
        self.retune(g)

    cdef void note_cell(self, Py_ssize_t g, double weight) noexcept nogil:
        """Credits the gene's cell and its neighbours, for `retune`."""
        cdef Py_ssize_t k, b, level = self.level[g], middle = self.bin_of(self.load[g])
        for k in range(max(level - 1, 0), min(level + 2, self.n_levels)):
            for b in range(max(middle - 1, 0), min(middle + 2, BINS)):
                self.learned[g, self.cell_of(k, self.share[g]) + b] += (
                    weight * (1 if k == level else 0.15) * (1 if b == middle else 0.4)
                )

    cdef void retune(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t c
        cdef double total = 1e-300, running = 0
        for c in range(self.n_cells):
            total += self.learned[g, c]
        for c in range(self.n_cells):
            running += self.guess[g, c] + 2 * self.learned[g, c] / total
            self.cells[g, c], self.learned[g, c] = running, 0

    cdef inline void draw_cell(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t c = search(&self.cells[g, 0], self.n_cells, self.uniform())
        self.load[g] = exp(LOWEST_LOG_LOAD + (c % BINS + self.uniform()) * BIN_WIDTH)
        self.level[g], self.share[g] = c // BINS // self.n_shares, c // BINS % self.n_shares

    cdef inline double log_cell_weight(self, Py_ssize_t g) noexcept nogil:
        """The prior of the gene's cell and load over their chance of being proposed."""
        cdef Py_ssize_t b = self.bin_of(self.load[g])
        if not 0 <= b < BINS:
            return INFINITY
        cdef double prior = self.level_weight[g, self.level[g]] * self.share_weight[self.share[g]]
        cdef Py_ssize_t cell = self.cell_of(self.level[g], self.share[g]) + b
        cdef double chance = weight_at(&self.cells[g, 0], cell)
        chance /= self.cells[g, self.n_cells - 1] * BIN_WIDTH
        return self.log_load_prior(log(self.load[g])) + log(prior / chance)

    cdef inline double table_inclusion(
        self, Py_ssize_t g, Py_ssize_t v, Py_ssize_t b
    ) noexcept nogil:
        """The odds that the row is included, if it shared no carrier."""
        cdef double theta = self.theta[self.pattern[v], self.level[g]]
        cdef double share = self.shares[self.share[g]]
        if self.capped[v] and self.cap < self.load[g]:
            b = max(self.bin_of(self.cap), 0)
        cdef double ratio = share * self.table[v, 0, b] + (1 - share) * self.table[v, 1, b]
        return theta * ratio / (1 - theta)

    cdef double walk(self, Py_ssize_t g, bint inward, bint must_include) noexcept nogil:
        """Draws each γ given the earlier ones, or removes them from last to first.

        Either way it returns the log of prior × likelihood ratio over the chance of that draw.
        `must_include` steers the draw away from the empty gene, by the table.
        """
        cdef Py_ssize_t step, v, first = self.start[g], last = self.start[g + 1] - 1
        cdef Py_ssize_t b = min(max(self.bin_of(self.load[g]), 0), BINS - 1)
        cdef double odds, steer, share = self.shares[self.share[g]]
        cdef Product weight = Product(1, 0)
        cdef Choice choice
        cdef bint none_before
        if must_include:
            self.later[last] = 0
            for v in range(last, first, -1):
                odds = self.table_inclusion(g, v, b)
                self.later[v - 1] = (self.later[v] + odds) / (1 + odds)
        for step in range(last - first + 1):
            v = first + step if inward else last - step
            if self.pinned[v]:
                continue
            none_before = must_include and self.count[g] == (self.gamma[v] != 0)
            steer = self.later[v] if none_before else 1
            choice = likelihoods(self.compare(g, v), share)
            choice = with_prior(choice, self.theta[self.pattern[v], self.level[g]], share)
            choice.zero *= steer
            if inward:
                self.assign(g, v, choose(self.rng, choice))
            weight.log_rest += choice.log_scale
            multiply(&weight, total_of(choice) if self.gamma[v] else total_of(choice) / steer)
            if not inward:
                self.assign(g, v, 0)
        return log_of(weight)

    cdef void record_marks(self, Py_ssize_t g, double weight) noexcept nogil:
        """Credits each annotation that some included row has."""
        cdef Py_ssize_t v, k
        for k in range(self.marks.shape[1]):
            for v in range(self.start[g], self.start[g + 1]):
                if self.gamma[v] and self.marks[v, k]:
                    self.mark_sums[g, k] += weight
                    break

    cdef void gibbs(self, Py_ssize_t g, double weight) noexcept nogil:
        """Updates each γ of an associated gene, keeping it so, and records their probabilities."""
        cdef Py_ssize_t v, level = self.level[g]
        cdef Py_ssize_t b = min(max(self.bin_of(self.load[g]), 0), BINS - 1)
        cdef double total, odds, share = self.shares[self.share[g]]
        cdef Ratios ratios
        cdef Choice choice
        self.surprise = 0
        self.gene_sums[0, g] += weight
        self.gene_sums[1, g] += weight * self.load[g]
        self.gene_sums[2, g] += weight * self.load[g] ** 2
        self.level_sums[g, level] += weight
        self.record_marks(g, weight)
        for v in range(self.start[g], self.start[g + 1]):
            ratios = self.compare(g, v)
            choice = likelihoods(ratios, share)
            choice = with_prior(choice, self.theta[self.pattern[v], level], share)
            total, odds = total_of(choice), self.table_inclusion(g, v, b)
            self.surprise = max(self.surprise, surprise_of(choice.zero / total, odds))
            if self.count[g] == (self.gamma[v] != 0):
                choice.zero = 0
                total = total_of(choice)
            if not total > 0:
                continue
            self.row_sums[0, v] += weight * (choice.zero / total)
            self.row_sums[1 + ratios.plus_reverses, v] += weight * (choice.plus / total)
            self.row_sums[2 - ratios.minus_reverses, v] += weight * (choice.minus / total)
            self.included_at[v, level] += weight * ((choice.plus + choice.minus) / total)
            self.assign(g, v, choose(self.rng, choice))
