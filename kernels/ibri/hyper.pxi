# The parameters that genes share: α on inclusion, δ on activity, or the beta-binomial's rate.

cdef double THETA_FLOOR = 1e-30, THETA_CEILING = 1 - 1e-9


cdef class Hyper(Moves):
    cdef bint two_level, beta_binomial
    cdef const double[::1] offsets
    cdef const double[:, ::1] row_features, gene_features
    cdef double[::1] alpha, delta, shift, score, trial_score
    cdef double[:, ::1] trial_theta
    cdef int64_t[:, ::1] stamp
    cdef int64_t clock
    # For each gene: the chance that it is active, that it is then empty (cumulative over the
    # levels), and that it is associated.
    cdef double[::1] activity, prior_prob
    cdef double[:, ::1] empty
    # Added to a gene's log odds, so that a chain visits both its null and its association.
    cdef const double[::1] handicap
    cdef uint8_t[::1] active, was_associated

    def __init__(self, data, problem, links, upper):
        Moves.__init__(self, data, problem, links)
        prior = problem.prior
        self.two_level, self.beta_binomial = upper.two_level, upper.beta_binomial
        self.offsets, self.row_features = upper.offsets, upper.row_features
        self.gene_features = upper.gene_features
        self.theta = self.keep("theta", prior.theta.copy())
        self.alpha = self.keep("alpha", np.zeros(len(upper.row_features)))
        self.delta = self.keep("delta", np.zeros(len(upper.gene_features)))
        self.shift, self.trial_theta = np.zeros(len(prior.theta)), np.empty_like(prior.theta)
        self.stamp = np.zeros(prior.theta.shape, np.int64)
        self.score, self.trial_score, self.activity, self.prior_prob = np.ones((4, self.n_genes))
        self.handicap = np.zeros(self.n_genes)
        self.empty = np.empty((self.n_genes, self.n_levels))
        self.active, self.was_associated = np.zeros((2, self.n_genes), np.uint8)

    cdef inline double theta_at(self, Py_ssize_t level, double shift) noexcept nogil:
        return min(max(normal_cdf(self.offsets[level] + shift), THETA_FLOOR), THETA_CEILING)

    cdef void refresh_prior(self) noexcept nogil:
        """Recomputes all that follows from α and δ."""
        cdef Py_ssize_t g, v, k, u, patterns = self.shift.shape[0]
        cdef double total = 0, empty, running
        self.shift[:] = 0
        self.score[:] = 0
        if self.alpha.shape[0]:
            combine(
                &self.row_features[0, 0], &self.alpha[0], self.alpha.shape[0], patterns,
                &self.shift[0],
            )
            for u in range(patterns):
                for k in range(self.n_levels):
                    self.theta[u, k] = self.theta_at(k, self.shift[u])
        if self.delta.shape[0]:
            combine(
                &self.gene_features[0, 0], &self.delta[0], self.delta.shape[0], self.n_genes,
                &self.score[0],
            )
        for g in range(self.n_genes):
            self.activity[g] = exp(self.score[g])
            total += self.activity[g]
        for g in range(self.n_genes):
            self.activity[g] = -expm1(-M_LN2 * self.activity[g] / total) if self.two_level else 1
            running = self.prior_prob[g] = 0
            for k in range(self.n_levels):
                empty = 1
                for v in range(self.start[g], self.start[g + 1]):
                    empty *= 1 - self.theta[self.pattern[v], k]
                    if empty < 1e-200:
                        break
                running += self.level_weight[g, k] * empty
                self.empty[g, k] = running
                self.prior_prob[g] += (
                    self.activity[g] * self.level_weight[g, k] * max(1 - empty, 1e-16)
                )

    cdef inline double log_odds(self, Py_ssize_t g) noexcept nogil:
        """The chance that the gene is active over the chance that it is null."""
        cdef double activity = self.activity[g], empty = self.empty[g, self.n_levels - 1]
        return self.handicap[g] + log(activity / (1 - activity + activity * empty))

    cdef inline double nudge(self, double x) noexcept nogil:
        """A step of random length that leaves the standard normal prior invariant."""
        cdef double length = min(1.6 * exp(-2.2 * self.uniform()), 1)
        return sqrt(1 - length * length) * x + length * random_standard_normal(self.rng)

    cdef void draw_activity(self) noexcept nogil:
        """A null gene is either inactive, or active at some level with nothing included."""
        cdef Py_ssize_t g
        cdef double quiet
        for g in range(self.n_genes):
            self.was_associated[g] = self.active[g] = self.count[g] > 0
            if not self.count[g]:
                quiet = self.activity[g] * self.empty[g, self.n_levels - 1]
                if self.uniform() * (1 - self.activity[g] + quiet) < quiet:
                    self.active[g] = True
                    self.level[g] = search(&self.empty[g, 0], self.n_levels, self.uniform())

    cdef inline double moved_theta(
        self, Py_ssize_t u, Py_ssize_t level, double change
    ) noexcept nogil:
        if self.stamp[u, level] != self.clock:
            self.stamp[u, level] = self.clock
            self.trial_theta[u, level] = self.theta_at(level, self.shift[u] + change)
        return self.trial_theta[u, level]

    cdef void update_alpha(self, Py_ssize_t j) noexcept nogil:
        """Moves one coefficient together with the γ that it governs."""
        cdef Py_ssize_t step, row_step, g, v, u, k, size
        cdef double theta, proposed = self.nudge(self.alpha[j]), change = proposed - self.alpha[j]
        cdef const double* feature = &self.row_features[j, 0]
        cdef Product ratio = Product(1, 0)
        cdef bint ascending = self.uniform() < 0.5, emptied = False
        self.clock += 1
        for step in range(self.n_genes):
            g = step if ascending else self.n_genes - 1 - step
            if not self.active[g]:
                continue
            self.remember(g)
            size = self.start[g + 1] - self.start[g]
            for row_step in range(size):
                v = self.start[g] + (row_step if ascending else size - 1 - row_step)
                u = self.pattern[v]
                if feature[u] == 0:
                    continue
                theta = self.moved_theta(u, self.level[g], change * feature[u])
                if self.was_associated[g]:
                    self.morph_row(g, v, theta, self.shares[self.share[g]], &ratio)
                else:
                    multiply(&ratio, (1 - theta) / (1 - self.theta[u, self.level[g]]))
            if self.was_associated[g] and not self.count[g]:
                emptied = True
        if emptied or not accept(self.rng, log_of(ratio)):
            for g in range(self.n_genes):
                if self.was_associated[g]:
                    self.restore(g)
            return
        self.alpha[j] = proposed
        for u in range(self.shift.shape[0]):
            self.shift[u] += change * feature[u]
            for k in range(self.n_levels):
                if self.stamp[u, k] == self.clock:
                    self.theta[u, k] = self.trial_theta[u, k]

    cdef double log_activity_odds(self, const double* score) noexcept nogil:
        """Σ log(2^ω − 1) over the active genes; the rest of their prior is always ½."""
        cdef Py_ssize_t g
        cdef double total = 0, value = 0
        for g in range(self.n_genes):
            total += exp(score[g])
        for g in range(self.n_genes):
            if self.active[g]:
                value += log(expm1(M_LN2 * exp(score[g]) / total))
        return value

    cdef void update_delta(self) noexcept nogil:
        cdef Py_ssize_t j, g
        cdef double proposed, change, value, now = self.log_activity_odds(&self.score[0])
        for j in range(self.delta.shape[0]):
            if self.uniform() < 0.6:
                proposed = random_standard_normal(self.rng)
            else:
                proposed = self.nudge(self.delta[j])
            change = proposed - self.delta[j]
            for g in range(self.n_genes):
                self.trial_score[g] = self.score[g] + change * self.gene_features[j, g]
            value = self.log_activity_odds(&self.trial_score[0])
            if accept(self.rng, value - now):
                self.delta[j], now = proposed, value
                memcpy(&self.score[0], &self.trial_score[0], self.n_genes * sizeof(double))

    cdef void update_hyper(self) noexcept nogil:
        cdef Py_ssize_t j, g, included = 0
        if self.beta_binomial:
            for g in range(self.n_genes):
                included += self.count[g]
            self.theta[0, 0] = min(
                random_beta(self.rng, 1 + included, 2 * self.n_rows - included), THETA_CEILING
            )
        elif self.alpha.shape[0] or self.delta.shape[0]:
            self.draw_activity()
            for j in range(2 * self.alpha.shape[0]):
                self.update_alpha(j % self.alpha.shape[0])
            if self.delta.shape[0]:
                self.update_delta()
        else:
            return
        self.refresh_prior()
