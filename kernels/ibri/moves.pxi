# Metropolis moves that keep associated genes associated, and the exchange between rival genes.

cdef class Moves(Genes):
    cdef const int64_t[::1] gene, rank, link_start, link_row, link_other
    cdef const int8_t[::1] link_sign
    cdef int8_t[::1] previous
    cdef double[::1] pointer, forward, backward

    def __init__(self, data, problem, links):
        Genes.__init__(self, data, problem)
        start = problem.start
        self.gene, self.rank = np.repeat(np.arange(self.n_genes), np.diff(start)), problem.rank
        self.link_start = np.searchsorted(links.row, start)
        self.link_row, self.link_other, self.link_sign = links.row, links.other, links.sign
        self.previous = np.zeros(self.n_rows, np.int8)
        self.pointer = np.concatenate([[0], np.cumsum(self.data.score_tests()[1] + 1e-9)])
        self.forward, self.backward = np.empty((2, self.data.q))

    cdef inline void remember(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t first = self.start[g]
        memcpy(&self.previous[first], &self.gamma[first], self.start[g + 1] - first)

    cdef inline void restore(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(self.start[g], self.start[g + 1]):
            self.assign(g, v, self.previous[v])

    cdef inline double prior_of(self, Py_ssize_t g, Py_ssize_t v, int gamma) noexcept nogil:
        cdef double theta = self.theta[self.pattern[v], self.level[g]]
        cdef double share = self.shares[self.share[g]]
        return 1 - theta if gamma == 0 else theta * (share if gamma > 0 else 1 - share)

    cdef inline void morph_row(
        self, Py_ssize_t g, Py_ssize_t v, double theta, double share, Product* ratio
    ) noexcept nogil:
        """Sums γ out under the row's present prior and another, and redraws it under the other.

        A run of these, in an order that is reversed at random, is a tempered transition.
        """
        cdef double present = self.shares[self.share[g]]
        cdef Choice data = likelihoods(self.compare(g, v), (share + present) / 2)
        cdef Choice before = with_prior(data, self.theta[self.pattern[v], self.level[g]], present)
        cdef Choice after = with_prior(data, theta, share)
        multiply(ratio, total_of(after) / total_of(before))
        self.assign(g, v, choose(self.rng, after))

    cdef void update_level_and_share(self, Py_ssize_t g) noexcept nogil:
        """In a large gene the γ all but fix both, so they must move along."""
        cdef Py_ssize_t step, v, level = self.level[g], share = self.share[g]
        cdef Py_ssize_t size = self.start[g + 1] - self.start[g]
        cdef double u = self.uniform()
        cdef bint ascending = self.uniform() < 0.5
        if u < 0.7 or self.n_shares == 1:
            level += (1 if self.uniform() < 0.5 else -1) * (1 if self.uniform() < 0.7 else 2)
        if u > 0.55 and self.n_shares > 1:
            share = (share + 1 + <Py_ssize_t>(self.uniform() * (self.n_shares - 1))) % self.n_shares
        if not 0 <= level < self.n_levels:
            return
        cdef Product ratio = Product(self.level_weight[g, level] * self.share_weight[share], 0)
        multiply(&ratio, 1 / self.level_weight[g, self.level[g]] / self.share_weight[self.share[g]])
        self.remember(g)
        for step in range(size):
            v = self.start[g] + (step if ascending else size - 1 - step)
            self.morph_row(g, v, self.theta[self.pattern[v], level], self.shares[share], &ratio)
        if self.count[g] and accept(self.rng, log_of(ratio)):
            self.level[g], self.share[g] = level, share
        else:
            self.restore(g)

    cdef inline double gain(self, Py_ssize_t g, Py_ssize_t v, int gamma) noexcept nogil:
        """The change in log likelihood if the row took this γ."""
        cdef Ratios ratios = in_logs(self.compare(g, v))
        cdef int now = self.gamma[v]
        return (
            (ratios.plus if gamma > 0 else ratios.minus if gamma < 0 else 0)
            - (ratios.plus if now > 0 else ratios.minus if now < 0 else 0)
        )

    cdef void update_links(self, Py_ssize_t g) noexcept nogil:
        """Moves an effect between correlated rows, or adds or removes a pair that cancels."""
        cdef Py_ssize_t link, v, w, h
        cdef int sign, old_v, old_w, new_v, new_w
        cdef double u, ratio
        for link in range(self.link_start[g], self.link_start[g + 1]):
            v, w, sign = self.link_row[link], self.link_other[link], self.link_sign[link]
            h, old_v, old_w, u = self.gene[w], self.gamma[v], self.gamma[w], self.uniform()
            new_v, new_w = sign * old_w, sign * old_v
            if u < 0.1 and old_v == -sign * old_w:
                new_v = (old_v + (2 if u < 0.05 else 3)) % 3 - 1
                new_w = -sign * new_v
            elif u > 0.7:
                continue
            if new_v == old_v or not self.count[h]:
                continue
            ratio = self.prior_of(g, v, new_v) * self.prior_of(h, w, new_w)
            if ratio == 0:
                continue
            ratio = log(ratio / (self.prior_of(g, v, old_v) * self.prior_of(h, w, old_w)))
            ratio += self.gain(g, v, new_v)
            self.assign(g, v, new_v)
            if accept(self.rng, ratio + self.gain(h, w, new_w)):
                self.assign(h, w, new_w)
            if self.gamma[w] != new_w or not (self.count[g] and self.count[h]):
                self.assign(g, v, old_v)
                self.assign(h, w, old_w)

    cdef bint add_load_change(self, Py_ssize_t g, double load) noexcept nogil:
        """Begins a change of the gene's load; False if the cap hides it."""
        cdef Py_ssize_t v
        cdef double change
        cdef bint any_change = False
        self.data.begin()
        for v in range(self.start[g], self.start[g + 1]):
            change = self.gamma[v] * (self.effect_of(v, load) - self.effect_of(v, self.load[g]))
            if change:
                self.data.add(v, change)
                any_change = True
        return any_change

    cdef double load_step(self, Py_ssize_t g, double load) noexcept nogil:
        """About twice the posterior standard deviation of the log load."""
        cdef Py_ssize_t v
        cdef double information = 1 / LOAD_SD ** 2
        for v in range(self.start[g], self.start[g + 1]):
            if self.gamma[v] and self.effect_of(v, load) == load:
                information += load ** 2 * self.data.information[v] * (
                    self.data.strength if self.capped[v] else 1
                )
        return 2 / sqrt(information)

    cdef void update_load(self, Py_ssize_t g) noexcept nogil:
        cdef double out = self.load_step(g, self.load[g]), now = log(self.load[g])
        cdef double jump = out * random_standard_normal(self.rng), load = exp(now + jump)
        cdef double back = self.load_step(g, load)
        cdef double ratio = self.log_load_prior(now + jump) - self.log_load_prior(now)
        ratio += log(out / back) + ((jump / out) ** 2 - (jump / back) ** 2) / 2
        cdef bint felt = self.add_load_change(g, load)
        if accept(self.rng, ratio + (self.data.try_change() if felt else 0)):
            self.load[g] = load
            if felt:
                self.data.commit()

    cdef double least_squares_load(self, Py_ssize_t g, Py_ssize_t row, int gamma) noexcept nogil:
        """Of the gene's risk index with that row at `gamma`, from the null model's scores."""
        cdef Py_ssize_t v
        cdef double score = 0
        cdef int sign
        self.data.begin()
        for v in range(self.start[g], self.start[g + 1]):
            sign = gamma if v == row else self.gamma[v]
            if sign:
                self.data.add(v, sign)
                score += sign * self.data.score[v]
        return score / (self.data.change_information() + 1e-9)

    cdef void update_row_and_load(self, Py_ssize_t g) noexcept nogil:
        """Changes one γ and rescales the load to suit: strong rows cannot change otherwise."""
        cdef double low = self.pointer[self.start[g]], high = self.pointer[self.start[g + 1]]
        cdef double u = (low + self.uniform() * (high - low)) / high
        cdef Py_ssize_t v = max(search(&self.pointer[1], self.start[g + 1], u), self.start[g])
        cdef int old = self.gamma[v], new = (old + (2 if self.uniform() < 0.5 else 3)) % 3 - 1
        cdef double ratio = self.prior_of(g, v, new) / self.prior_of(g, v, old)
        if ratio == 0 or (new == 0 and self.count[g] == 1):
            return
        cdef double before = self.least_squares_load(g, v, old)
        cdef double after = self.least_squares_load(g, v, new)
        if not (before > 0 and after > 0):
            return
        cdef double load = self.load[g] * after / before
        ratio = log(ratio) + self.log_load_prior(log(load)) - self.log_load_prior(log(self.load[g]))
        self.add_load_change(g, load)
        self.data.add(v, (new - old) * self.effect_of(v, load))
        if accept(self.rng, ratio + self.data.try_change()):
            self.data.commit()
            self.load[g], self.gamma[v] = load, new
            self.count[g] += (new != 0) - (old != 0)

    cdef void update_coefficients(self) noexcept nogil:
        """A Langevin step. At full length it draws from the normal approximation."""
        cdef Py_ssize_t j
        cdef double length = 1 if self.uniform() < 0.7 else exp(-3 * self.uniform())
        cdef double spread = sqrt(length * (2 - length)), noise, ratio = 0
        self.data.gradient(False, &self.forward[0])
        for j in range(self.data.q):
            noise = random_standard_normal(self.rng)
            self.data.step[j] = length * self.forward[j] + spread * noise
            ratio += noise * noise / 2
        self.data.begin()
        ratio += self.data.try_step()
        self.data.gradient(True, &self.backward[0])
        for j in range(self.data.q):
            ratio -= ((self.data.step[j] + length * self.backward[j]) / spread) ** 2 / 2
        if accept(self.rng, ratio):
            self.data.commit()

    cdef void hand_over(self, Py_ssize_t g, Py_ssize_t h, double log_odds) noexcept nogil:
        """Makes g null and h associated. h inherits the load, and the variants that they share."""
        cdef Py_ssize_t v, w = self.start[h]
        cdef int gamma
        cdef Product shared = Product(1, 0)
        self.remember(g)
        self.load[h], self.level[h], self.share[h] = self.load[g], self.level[g], self.share[g]
        if self.uniform() < 0.5:
            self.level[h] = <Py_ssize_t>(self.uniform() * self.n_levels)
        multiply(&shared, self.level_weight[h, self.level[h]] / self.level_weight[g, self.level[g]])
        for v in range(self.start[g], self.start[g + 1]):
            while w < self.start[h + 1] - 1 and self.rank[w] < self.rank[v]:
                w += 1
            if self.rank[w] == self.rank[v] and not (self.capped[v] or self.capped[w]):
                self.pinned[v] = self.pinned[w] = True
                gamma = self.gamma[v]
                multiply(&shared, self.prior_of(h, w, gamma) / self.prior_of(g, v, gamma))
        log_odds += log_of(shared) - self.walk(g, False, False)
        self.transfer(g, h)
        log_odds += self.walk(h, True, False)
        if not (self.count[h] and accept(self.rng, log_odds)):
            self.clear(h)
            self.restore(g)
        memset(&self.pinned[self.start[g]], 0, self.start[g + 1] - self.start[g])
        memset(&self.pinned[self.start[h]], 0, self.start[h + 1] - self.start[h])

    cdef void transfer(self, Py_ssize_t g, Py_ssize_t h) noexcept nogil:
        """Moves the pinned γ from g to h, which leaves the likelihood as it is."""
        cdef Py_ssize_t v, w = self.start[h]
        for v in range(self.start[g], self.start[g + 1]):
            if self.pinned[v]:
                while not self.pinned[w]:
                    w += 1
                self.assign(h, w, self.gamma[v])
                self.assign(g, v, 0)
                w += 1
