# The Markov chain over all genes.

# A gene associated more often than this is recorded from its visits, any other from its proposals.
cdef double FREQUENT = 0.2

cdef enum:
    MODEL_WAYS = 4
    MOST_REPEATS = 6


cdef class Sampler(Hyper):
    cdef Maximised maximised
    cdef const int64_t[::1] set_start, set_member
    cdef const int64_t[:, ::1] rivals
    # How often each gene is updated; `held`, unless −1, is kept associated.
    cdef double[::1] rate, typical, cost
    cdef Py_ssize_t held
    cdef bint warming
    # Sums over sweeps. chances[:, gene]: of association, its square, of the null, and a priori.
    cdef double[:, ::1] chances
    cdef double[::1] set_sums
    cdef int64_t[::1] set_hits, set_stamp
    # The most visited models, in a hash table that evicts the rarest.
    cdef uint64_t[::1] model_key
    cdef int64_t[::1] model_visits
    cdef int8_t[:, ::1] model_gamma

    def __init__(self, data, problem, links, upper, sets):
        cdef Py_ssize_t g, v
        Hyper.__init__(self, data, problem, links, upper)
        self.maximised = data if isinstance(data, Maximised) else None
        self.set_start, self.set_member, self.rivals = sets.start, sets.member, links.rivals
        self.rate, self.held = np.ones(self.n_genes), -1
        self.typical = self.keep("typical", np.zeros(self.n_genes))
        self.data.coefficients = self.keep("coefficients", np.zeros(self.data.q))
        self.chances = self.sums["chances"] = np.zeros((4, self.n_genes))
        self.set_sums = self.sums["sets"] = np.zeros(sets.count)
        self.set_hits, self.set_stamp = np.zeros((2, sets.count), np.int64)
        slots = MODEL_WAYS * min(max((1 << 19) // self.n_rows, 16), 1024)
        self.model_key = self.keep("model_key", np.zeros(slots, np.uint64))
        self.model_visits = self.keep("model_visits", np.zeros(slots, np.int64))
        self.model_gamma = self.keep("model_gamma", np.zeros((slots, self.n_rows), np.int8))
        self.cost = np.zeros(self.n_genes)
        with nogil:
            for g in range(self.n_genes):
                self.guess_cells(g)
                for v in range(self.start[g], self.start[g + 1]):
                    self.cost[g] += 50 + self.data.end_entry(v) - self.data.first_entry(v)

    def focus(self, rate, capped, Py_ssize_t held, bint tempered):
        """Returns to the posterior, ready for a path, and sets where sweeps spend their time."""
        self.rate, self.held, self.handicap = rate, held, np.zeros(self.n_genes)
        np.asarray(self.capped)[:] = capped
        self.cap, self.data.strength, self.data.is_tempered = INFINITY, 1, tempered

    def set_handicap(self, handicap):
        self.handicap = handicap

    cdef void rebuild(self) noexcept nogil:
        """Derives all else from `state`, which also sheds rounding errors."""
        cdef Py_ssize_t v
        self.data.begin()
        for v in range(self.n_rows):
            if self.gamma[v]:
                self.data.add(v, self.gamma[v] * self.effect_of(v, self.load[self.gene[v]]))
        self.data.rebuild()
        if self.maximised is not None:
            for v in range(self.n_rows):
                self.data.move(v, 0, 0, self.gamma[v])
        self.refresh_prior()
        if self.held >= 0:
            while not self.count[self.held]:
                self.draw_cell(self.held)
                self.walk(self.held, True, True)

    cdef void mark_sets(self, Py_ssize_t g, int change, double chance) noexcept nogil:
        """Changes the count of genes in each set that this gene's included rows belong to.

        A set's indicator is the sum of 1 / count over those genes, so `chance` is shared out so.
        """
        cdef Py_ssize_t v, e, s
        self.clock += 1
        for v in range(self.start[g], self.start[g + 1]):
            if self.gamma[v]:
                for e in range(self.set_start[v], self.set_start[v + 1]):
                    s = self.set_member[e]
                    if self.set_stamp[s] != self.clock:
                        self.set_stamp[s] = self.clock
                        self.set_sums[s] += chance / (1 + self.set_hits[s])
                        self.set_hits[s] += change

    cdef void toggle(self, Py_ssize_t g) noexcept nogil:
        """Chooses between the null and the gene's present γ, or a proposed γ if it has none."""
        cdef double odds = self.log_odds(g), chance, sampled
        cdef bint stays
        if self.count[g]:
            self.mark_sets(g, -1, 0)
            self.remember(g)
            odds += self.walk(g, False, True)
            self.restore(g)
        else:
            self.draw_cell(g)
            odds += self.walk(g, True, True)
        odds += self.log_cell_weight(g)
        if odds != odds or not self.count[g]:
            odds = -INFINITY
        chance = expit(odds)
        self.chances[0, g] += chance
        self.chances[1, g] += chance * chance
        self.chances[2, g] += expit(-odds)
        self.chances[3, g] += self.prior_prob[g]
        self.mark_sets(g, 0, chance)
        stays = self.uniform() < chance
        if self.warming:
            self.note_cell(g, chance)
        elif self.typical[g] < FREQUENT and chance > 0:
            sampled = min(1, chance / (self.typical[g] + 1e-300))
            if self.uniform() < sampled:
                # Only recorded: whether this runs depends on γ, so it must not move the chain.
                self.remember(g)
                self.gibbs(g, chance / sampled)
                if stays:
                    self.restore(g)
        if stays:
            self.mark_sets(g, 1, 0)
        else:
            self.clear(g)

    cdef void refine(self, Py_ssize_t g, double weight) noexcept nogil:
        self.gibbs(g, weight if g == self.held or self.typical[g] >= FREQUENT else 0)
        if self.warming and g == self.held:
            self.note_cell(g, weight)
        self.update_links(g)
        if self.n_levels * self.n_shares > 1:
            self.update_level_and_share(g)
        if self.data.has_loads:
            self.update_load(g)
            if self.uniform() < 0.3:
                self.update_row_and_load(g)
        else:
            self.load[g] = exp(self.log_median + LOAD_SD * random_standard_normal(self.rng))

    cdef inline bint is_due(self, double rate) noexcept nogil:
        return rate >= 1 or self.uniform() < rate

    cdef void sweep(self, double shared_rate) noexcept nogil:
        """`shared_rate` is how often to update what all genes share."""
        cdef Py_ssize_t g, h, pair, repeats
        cdef double every = 0, associated = 0
        self.set_hits[:] = 0
        for g in range(self.n_genes):
            if self.count[g]:
                self.mark_sets(g, 1, 0)
        for g in range(self.n_genes):
            if g != self.held and self.is_due(self.rate[g]):
                self.toggle(g)
        for pair in range(self.rivals.shape[0]):
            g, h = self.rivals[pair, 0], self.rivals[pair, 1]
            if self.count[h]:
                g, h = h, g
            if self.count[g] and not self.count[h] and g != self.held:
                if self.is_due(min(self.rate[g], self.rate[h]) / 2):
                    self.hand_over(g, h, self.log_odds(h) - self.log_odds(g))
        for g in range(self.n_genes):
            every += self.rate[g] * self.cost[g]
            if self.count[g]:
                associated += self.rate[g] * 3 * self.cost[g]
        # Associated genes mix more slowly than the rest, so they get an equal share of the time.
        repeats = <Py_ssize_t>min(max(every / (associated + 1), 1), MOST_REPEATS)
        for _ in range(repeats):
            for g in range(self.n_genes):
                if self.count[g] and self.is_due(self.rate[g]):
                    self.refine(g, 1.0 / repeats)
        if self.data.has_loads and self.is_due(shared_rate):
            self.update_coefficients()
        if self.is_due(shared_rate):
            self.update_hyper()

    cdef void orient(self) noexcept nogil:
        """Flips each gene whose fitted load is negative: the same model, read the right way."""
        cdef Py_ssize_t g, v
        for g in range(self.n_genes):
            if self.count[g]:
                self.maximised.objective(g)
                if self.maximised.reverses:
                    for v in range(self.start[g], self.start[g + 1]):
                        self.assign(g, v, -self.gamma[v])

    cdef void count_model(self) noexcept nogil:
        cdef Py_ssize_t v, slot, first, rarest
        cdef uint64_t key = 1
        for v in range(self.n_rows):
            if self.gamma[v]:
                key += scramble(3 * v + 3 + self.gamma[v])
        rarest = first = MODEL_WAYS * (key % (self.model_key.shape[0] // MODEL_WAYS))
        for slot in range(first, first + MODEL_WAYS):
            if self.model_key[slot] == key:
                self.model_visits[slot] += 1
                return
            if self.model_visits[slot] < self.model_visits[rarest]:
                rarest = slot
        self.model_key[rarest], self.model_visits[rarest] = key, 1
        memcpy(&self.model_gamma[rarest, 0], &self.gamma[0], self.n_rows)

    cdef void trace(self, double* out) noexcept nogil:
        """Genes and rows included, the centring in the intercept, coefficients, α and δ."""
        cdef Py_ssize_t g, v, j
        for g in range(self.n_genes):
            if self.count[g]:
                out[0] += 1
                out[1] += self.count[g]
                for v in range(self.start[g], self.start[g + 1]):
                    out[2] += self.gamma[v] * self.load[g] * self.data.centre[self.data.column[v]]
        for j in range(self.data.q):
            out[3 + j] = self.data.coefficients[j]
        for j in range(self.alpha.shape[0]):
            out[3 + self.data.q + j] = self.alpha[j]
        for j in range(self.delta.shape[0]):
            out[3 + self.data.q + self.alpha.shape[0] + j] = self.delta[j]

    def advance(self, rng, Py_ssize_t sweeps, bint warming):
        """Returns the trace of these sweeps, and leaves their totals in `sums`."""
        cdef Py_ssize_t sweep, g
        traces = np.zeros((sweeps, 3 + self.data.q + len(self.alpha) + len(self.delta)))
        cdef double[:, ::1] trace = traces
        self.rng, self.warming = bit_generator(rng), warming
        for sums in self.sums.values():
            sums.fill(0)
        with nogil:
            self.rebuild()
            for sweep in range(sweeps):
                self.sweep(1 if self.held < 0 else 0.5)
                if self.maximised is not None and self.maximised.signed_loads:
                    self.orient()
                self.trace(&trace[sweep, 0])
                if not warming:
                    self.count_model()
            if warming:
                for g in range(self.n_genes):
                    if self.rate[g] >= 1:
                        self.typical[g] = (self.typical[g] + 3 * self.chances[0, g] / sweeps) / 4
                        self.retune(g)
        return traces

    cdef double move_cap(self, double cap) noexcept nogil:
        """Returns the gain in log likelihood."""
        cdef double gain
        self.add_capped(self.cap, cap)
        gain = self.data.try_change()
        self.data.commit()
        self.cap = cap
        return gain

    cdef void add_capped(self, double low, double high) noexcept nogil:
        """Begins the change that raising the cap would make."""
        cdef Py_ssize_t v
        cdef double load
        self.data.begin()
        for v in range(self.n_rows):
            if self.gamma[v] and self.capped[v]:
                load = self.load[self.gene[v]]
                self.data.add(v, self.gamma[v] * (min(load, high) - min(load, low)))

    def evidence(self):
        """The log likelihood that the capped rows add just now."""
        return self.data.evidence()

    def travel(self, rng, const double[::1] strengths, const double[::1] caps):
        """Steps through these targets, sweeping after each. Returns each step's gain."""
        cdef Py_ssize_t step
        gains = np.zeros(len(caps))
        cdef double[::1] gain = gains
        self.rng, self.warming = bit_generator(rng), False
        with nogil:
            self.rebuild()
            for step in range(caps.shape[0]):
                if caps[step] > self.cap:
                    gain[step] += self.move_cap(caps[step])
                if strengths[step] != self.data.strength:
                    self.add_capped(0, self.cap)
                    gain[step] += self.data.heat(strengths[step])
                if caps[step] < self.cap:
                    gain[step] += self.move_cap(caps[step])
                self.sweep(0.15)
        return gains
