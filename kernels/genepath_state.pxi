# The state of a chain. A slot is one SNP in one gene. A move changes `sign` and `beta` in place,
# stages each gene that it touched, and then commits or reverts.


cdef struct SlotTally:
    double visits, risk, protective, null, null_squared  # of the exact updates
    double jump_risk, jump_protective


cdef struct GeneTally:
    double associated, effect, effect_squared, log_effect, log_effect_squared, included


cdef class State:
    cdef Likelihood likelihood
    cdef object generator
    cdef bitgen_t* rng
    cdef bint truncated
    cdef Py_ssize_t n_rows, n_slots, n_genes, n_covariates, n_staged
    cdef const int16_t[:, ::1] genotypes
    cdef const float[:, ::1] covariates
    cdef const float[::1] offset
    cdef const int64_t[::1] variant, gene, start
    cdef const double[::1] information, unit
    cdef double null_spread
    # Log prior probabilities for each slot: of one sign, and of none. Fading may change them.
    cdef double[::1] inclusion, log_included, log_left_out

    cdef int8_t[::1] sign, kept_sign
    cdef double[::1] beta, kept_beta, mean, variances, nuisance
    # What the warm-up learns: each slot's chances of -1 and +1 and the centre and spread of the
    # log effect, all given that the gene is associated; and the sweeps between exact updates.
    cdef double[:, ::1] usual_sign, usual_effect
    cdef int64_t[::1] period
    # Fading gives a slot `shrink` times the effect of `anchor` + `following` × β, and multiplies
    # the prior of a gene that is on by e^tilt. Otherwise they are 1, 0, 1 and 0.
    cdef double[::1] shrink, anchor, following, tilt

    cdef double[::1] coefficient
    cdef int64_t[::1] staged
    cdef float[:, ::1] buffers
    cdef float* rows
    cdef float* trial
    cdef float* fitted
    cdef float* trial_fitted
    cdef float* index
    cdef bint changed, fitted_current
    # `sharpness` is the likelihood's curvature, as a share of that under the null fit.
    cdef double log_likelihood, sharpness
    cdef SlotTally* slot_tally
    cdef GeneTally* gene_tally

    def __init__(self, problem, state, rng):
        data, prior = problem.data, problem.prior
        self.likelihood = data.strata.likelihood()
        self.generator, self.rng = rng, bit_generator(rng)
        self.genotypes, self.covariates, self.offset = data.genotypes, data.covariates, data.offset
        self.variant, self.gene, self.start = prior.variant, prior.gene, prior.start
        self.information, self.null_spread = data.information[prior.variant], data.null_spread
        self.unit = data.unit[prior.variant]
        self.truncated = prior.model == 2
        self.log_included = np.log(prior.inclusion / 2)[prior.gene]
        self.log_left_out = np.log1p(-prior.inclusion)[prior.gene]
        self.inclusion = prior.inclusion[prior.gene]
        self.n_rows, self.n_covariates = len(data.offset), len(data.covariates)
        self.n_slots, self.n_genes = len(prior.gene), len(prior.inclusion)

        self.sign, self.beta, self.mean = state["sign"], state["beta"], state["mean"]
        self.variances, self.nuisance = state["variances"], state["nuisance"]
        self.usual_sign, self.usual_effect = state["usual_sign"], state["usual_effect"]
        self.period = state["period"]
        self.kept_sign, self.kept_beta = state["sign"].copy(), state["beta"].copy()
        self.shrink, self.following = np.ones((2, self.n_slots))
        self.anchor, self.tilt = np.zeros(self.n_slots), np.zeros(self.n_genes)
        self.coefficient, self.staged = np.zeros(self.n_slots), np.empty(self.n_genes, np.int64)
        self.buffers = np.empty((5, self.n_rows), np.float32)
        self.rows, self.trial = &self.buffers[0, 0], &self.buffers[1, 0]
        self.fitted, self.trial_fitted = &self.buffers[2, 0], &self.buffers[3, 0]
        self.index = &self.buffers[4, 0]

    cdef inline double uniform(self) noexcept nogil:
        return random_standard_uniform(self.rng)

    cdef inline double normal(self) noexcept nogil:
        return random_standard_normal(self.rng)

    cdef inline double along(self, Py_ssize_t s, const float* values) noexcept nogil:
        return self.unit[s] * dot(&self.genotypes[self.variant[s], 0], values, self.n_rows)

    cdef inline void add_slot(self, float* total, Py_ssize_t s, double amount) noexcept nogil:
        add_scaled(total, &self.genotypes[self.variant[s], 0], amount * self.unit[s], self.n_rows)

    cdef inline bint is_on(self, double beta) noexcept nogil:
        return beta > 0 or not self.truncated

    cdef inline double effect_of(self, double beta) noexcept nogil:
        return max(beta, 0.0) if self.truncated else exp(beta)

    cdef inline double beta_of(self, double effect) noexcept nogil:
        return effect if self.truncated else log(effect)

    cdef inline double log_prior_beta(self, Py_ssize_t g, double beta) noexcept nogil:
        """Up to a constant, given the levels above."""
        cdef double residual = beta - self.mean[g]
        return self.tilt[g] * self.is_on(beta) - 0.5 * residual * residual / self.variances[0]

    cdef inline double log_prior_sign(self, Py_ssize_t s, int sign) noexcept nogil:
        return self.log_included[s] if sign else self.log_left_out[s]

    cdef inline Py_ssize_t n_included(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t s, count = 0
        for s in range(self.start[g], self.start[g + 1]):
            count += self.sign[s] != 0
        return count

    cdef double build_index(self, Py_ssize_t g) noexcept nogil:
        """Puts the gene's signed sum of genotypes in `index`, and returns its squared length."""
        cdef Py_ssize_t i, s
        for i in range(self.n_rows):
            self.index[i] = 0
        for s in range(self.start[g], self.start[g + 1]):
            if self.sign[s]:
                self.add_slot(self.index, s, self.sign[s])
        return dot(self.index, self.index, self.n_rows)

    cdef inline float* changing_trial(self) noexcept nogil:
        if not self.changed:
            memcpy(self.trial, self.rows, self.n_rows * sizeof(float))
            self.changed = True
        return self.trial

    cdef inline double slot_effect(self, Py_ssize_t s) noexcept nogil:
        cdef double beta = self.anchor[s] + self.following[s] * self.beta[self.gene[s]]
        return self.shrink[s] * self.effect_of(beta)

    cdef inline double wanted(self, Py_ssize_t s) noexcept nogil:
        return self.sign[s] * self.slot_effect(s) if self.sign[s] else 0.0

    cdef void stage(self, Py_ssize_t g) noexcept nogil:
        """Adds the changes of a gene to `trial`. At most once for each gene in a move."""
        cdef Py_ssize_t s
        cdef double change
        self.staged[self.n_staged] = g
        self.n_staged += 1
        for s in range(self.start[g], self.start[g + 1]):
            change = self.wanted(s) - self.coefficient[s]
            if change != 0:
                self.add_slot(self.changing_trial(), s, change)

    cdef inline double staged_log_likelihood(self) noexcept nogil:
        return self.likelihood.evaluate(self.trial, NULL) if self.changed else self.log_likelihood

    cdef void commit(self, double log_likelihood) noexcept nogil:
        cdef Py_ssize_t k, g, s
        for k in range(self.n_staged):
            g = self.staged[k]
            self.kept_beta[g] = self.beta[g]
            for s in range(self.start[g], self.start[g + 1]):
                self.kept_sign[s], self.coefficient[s] = self.sign[s], self.wanted(s)
        if self.changed:
            self.rows, self.trial, self.fitted_current = self.trial, self.rows, False
        self.log_likelihood, self.n_staged, self.changed = log_likelihood, 0, False

    cdef void revert(self) noexcept nogil:
        cdef Py_ssize_t k, g, s
        for k in range(self.n_staged):
            g = self.staged[k]
            self.beta[g] = self.kept_beta[g]
            for s in range(self.start[g], self.start[g + 1]):
                self.sign[s] = self.kept_sign[s]
        self.n_staged, self.changed = 0, False

    cdef inline bint settle(self, double log_likelihood, double log_ratio) noexcept nogil:
        if accept(self.rng, log_likelihood - self.log_likelihood + log_ratio):
            self.commit(log_likelihood)
            return True
        self.revert()
        return False

    cdef inline bint decide(self, double log_ratio) noexcept nogil:
        """The Metropolis-Hastings step, given every term of its ratio but the likelihood."""
        return self.settle(self.staged_log_likelihood(), log_ratio)

    cdef inline double sharpness_of(self, const float* fitted) noexcept nogil:
        cdef float spread
        bernoulli_variance(fitted, self.n_rows, &spread)
        return max(0.01, spread / self.null_spread)

    cdef inline void need_fitted(self) noexcept nogil:
        if not self.fitted_current:
            self.likelihood.evaluate(self.rows, self.fitted)
            self.sharpness, self.fitted_current = self.sharpness_of(self.fitted), True

    cdef inline void adopt_trial_fitted(self, double sharpness) noexcept nogil:
        self.fitted, self.trial_fitted = self.trial_fitted, self.fitted
        self.sharpness, self.fitted_current = sharpness, True

    cdef void rebuild(self) noexcept nogil:
        """Derives the rows from the parameters afresh, so that rounding cannot build up."""
        cdef Py_ssize_t j, g, s
        memcpy(self.rows, &self.offset[0], self.n_rows * sizeof(float))
        for j in range(self.n_covariates):
            add_scaled(self.rows, &self.covariates[j, 0], self.nuisance[j], self.n_rows)
        for s in range(self.n_slots):
            self.coefficient[s] = 0
        for g in range(self.n_genes):
            self.stage(g)
        self.commit(0)
        self.log_likelihood = self.likelihood.evaluate(self.rows, self.fitted)
        self.sharpness, self.fitted_current = self.sharpness_of(self.fitted), True
