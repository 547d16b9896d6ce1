# Moves of the pathway level (π, b, σ², τ²) and of the covariate effects.

# A gene is loose, and follows the level above it, while its expected χ² is below this.
cdef double LOOSE_BELOW = 4
# The genes that the data see best lie about this many standard deviations above the mean.
cdef double TAIL_DEPTH = 1.3
cdef double WANTED_ACCEPTANCE = 0.4
cdef double STRIDE_LEARNING = 0.15


cdef hot multiply(const double[:, ::1] matrix, const double* x, double* result) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const double* row
    cdef double total
    for i in range(matrix.shape[0]):
        row, total = &matrix[i, 0], 0
        for j in range(matrix.shape[1]):
            total += row[j] * x[j]
        result[i] = total


cdef hot log_independent_normal(
    const double* x, const double* eigenvalues, Py_ssize_t n, double sigma2, double tau2,
    double* result,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0, variance
    for i in range(n):
        variance = sigma2 + tau2 * eigenvalues[i]
        total += log(variance) + x[i] * x[i] / variance
    result[0] = -0.5 * total


cdef class LevelMoves(GeneMoves):
    """`mean` is Zπ + b. In the eigenvectors of A, β given π is independent with b integrated out.

    `terms` holds the columns of Z, turned to be orthogonal, which leaves the prior of π as it is.
    """

    cdef Py_ssize_t n_terms
    cdef const double[:, ::1] terms, terms_in_basis, to_basis, from_basis
    cdef const double[::1] eigenvalues, pi_centre, intercept
    cdef double shape, scale
    cdef double[::1] pi, residual, direction
    cdef int8_t[::1] loose
    # What the warm-up learns: the usual step of each term, and of log σ and log τ.
    cdef double[::1] strides
    cdef bint warming
    cdef const double[:, ::1] nuisance_precision, leak
    cdef const double[::1] nuisance_centre
    cdef double[::1] proposed, drift

    def __init__(self, problem, state, rng):
        super().__init__(problem, state, rng)
        basis, data = problem.basis, problem.data
        self.terms, self.terms_in_basis = basis.terms, basis.terms_in_basis
        self.to_basis, self.from_basis = basis.to_basis, basis.from_basis
        self.eigenvalues, self.pi_centre = basis.eigenvalues, basis.pi_centre
        self.intercept = np.ascontiguousarray(basis.to_terms[:, 0])
        self.strides = state["strides"]
        self.shape, self.scale = problem.prior.variance_prior
        self.pi, self.n_terms = state["pi"], len(state["pi"])
        self.residual, self.direction = np.empty((2, self.n_genes))
        self.loose = np.empty(self.n_genes, np.int8)
        self.nuisance_precision, self.nuisance_centre = data.prior_precision, data.prior_centre
        self.leak = data.leak
        self.proposed, self.drift = np.empty((2, self.n_covariates))

    cdef void update_hierarchy(self, bint carrying) noexcept nogil:
        """Given β, then carrying β along. Either alone is slow (Yu and Meng 2011)."""
        cdef Py_ssize_t g, k
        self._update_given_beta()
        if not carrying:
            return
        for g in range(self.n_genes):
            self.loose[g] = self.expected_signal(g) < LOOSE_BELOW
        for k in range(self.n_terms):
            self._carry_term(k)
        self._carry_term(self.n_terms - 1)
        self._carry_variance(0)
        self._carry_variance(1)

    cdef inline double _log_prior_variance(self, double variance) noexcept nogil:
        """The density of its logarithm."""
        return -self.shape * log(variance) - self.scale / variance

    cdef inline double _log_density_of_variances(self) noexcept nogil:
        cdef double total
        log_independent_normal(
            &self.residual[0], &self.eigenvalues[0], self.n_genes, self.variances[0],
            self.variances[1], &total,
        )
        total += self._log_prior_variance(self.variances[0])
        return total + self._log_prior_variance(self.variances[1])

    cdef void _update_given_beta(self) noexcept nogil:
        cdef Py_ssize_t g, k
        cdef double shrink
        multiply(self.to_basis, &self.beta[0], &self.residual[0])
        for k in range(self.n_terms):
            for g in range(self.n_genes):
                self.residual[g] -= self.pi[k] * self.terms_in_basis[k, g]
        for k in range(self.n_terms):
            self._draw_term(k)
        self._walk_variances()
        for g in range(self.n_genes):
            shrink = self.variances[1] * self.eigenvalues[g]
            shrink /= shrink + self.variances[0]
            self.residual[g] *= shrink
            self.residual[g] += sqrt(shrink * self.variances[0]) * self.normal()
        multiply(self.from_basis, &self.residual[0], &self.mean[0])
        for k in range(self.n_terms):
            for g in range(self.n_genes):
                self.mean[g] += self.pi[k] * self.terms[k, g]

    cdef void _draw_term(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t g
        cdef double precision = 1, pull = self.pi_centre[k] - self.pi[k], weight, step
        cdef const double* term = &self.terms_in_basis[k, 0]
        for g in range(self.n_genes):
            weight = term[g] / (self.variances[0] + self.variances[1] * self.eigenvalues[g])
            precision += weight * term[g]
            pull += weight * self.residual[g]
        step = pull / precision + self.normal() / sqrt(precision)
        self.pi[k] += step
        for g in range(self.n_genes):
            self.residual[g] -= step * term[g]

    cdef void _walk_variances(self) noexcept nogil:
        """Steps of σ², of τ², and of their ratio at a fixed sum, which is what β measures best."""
        cdef double current = self._log_density_of_variances(), value, sigma2, tau2, factor
        cdef int attempt
        for attempt in range(6):
            sigma2, tau2 = self.variances[0], self.variances[1]
            if attempt % 3 < 2:
                self.variances[attempt % 3] *= exp(self.normal() * 1.5 * self.uniform())
            else:
                factor = exp(self.normal() * 1.5)
                self.variances[1] = (sigma2 + tau2) * tau2 / (factor * sigma2 + tau2)
                self.variances[0] = self.variances[1] * factor * sigma2 / tau2
            value = self._log_density_of_variances()
            if accept(self.rng, value - current):
                current = value
            else:
                self.variances[0], self.variances[1] = sigma2, tau2

    cdef inline double _step(self, Py_ssize_t move) noexcept nogil:
        return self.normal() * self.strides[move]

    cdef inline bint _learn(self, Py_ssize_t move, bint accepted) noexcept nogil:
        if self.warming:
            self.strides[move] *= exp(STRIDE_LEARNING * (accepted - WANTED_ACCEPTANCE))
        return accepted

    cdef void _carry_term(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t g
        cdef double step = self._step(k)
        for g in range(self.n_genes):
            self.direction[g] = step * self.terms[k, g]
        if self._learn(k, self._carry(1, -step * (self.pi[k] - self.pi_centre[k] + 0.5 * step))):
            self.pi[k] += step

    cdef void _carry_variance(self, int which) noexcept nogil:
        """Stretches e with σ (0), or b with τ (1).

        The data see only the upper tail of β, so the intercept moves to keep that tail in place.
        """
        cdef Py_ssize_t g, k, move = self.n_terms + which
        cdef double factor = exp(self._step(move)), old = self.variances[which], b, step
        cdef double ratio = self._log_prior_variance(old * factor * factor)
        cdef double total = self.variances[0] + self.variances[1]
        cdef double shift = TAIL_DEPTH * (sqrt(total) - sqrt(total + old * (factor * factor - 1)))
        for k in range(self.n_terms):
            step = shift * self.intercept[k]
            ratio -= step * (self.pi[k] - self.pi_centre[k] + 0.5 * step)
        for g in range(self.n_genes):
            b = self.mean[g]
            for k in range(self.n_terms):
                b -= self.pi[k] * self.terms[k, g]
            self.direction[g] = shift + which * (factor - 1) * b
        ratio -= self._log_prior_variance(old)
        if self._learn(move, self._carry(1 if which else factor, ratio)):
            self.variances[which] = old * factor * factor
            for k in range(self.n_terms):
                self.pi[k] += shift * self.intercept[k]

    cdef bint _carry(self, double stretch, double log_ratio) noexcept nogil:
        """Adds `direction` to the means and multiplies σ by `stretch`. Loose genes keep e / σ."""
        cdef Py_ssize_t g
        cdef double before, after, log_stretch = log(stretch)
        for g in range(self.n_genes):
            before = self.beta[g] - self.mean[g]
            if self.loose[g]:
                log_ratio -= self.tilt[g] * self.is_on(self.beta[g])
                self.beta[g] = self.mean[g] + self.direction[g] + stretch * before
                log_ratio += self.tilt[g] * self.is_on(self.beta[g])
                self.stage(g)
            else:
                after = (before - self.direction[g]) / stretch
                log_ratio += 0.5 * (before * before - after * after) / self.variances[0]
                log_ratio -= log_stretch
        if not self.decide(log_ratio):
            return False
        for g in range(self.n_genes):
            self.mean[g] += self.direction[g]
        return True

    cdef double _newton_step(
        self, const double* point, const float* fitted, double sharpness
    ) noexcept nogil:
        """Puts in `drift` the step toward the mode. Returns the log prior of `point`."""
        cdef Py_ssize_t j, k
        cdef double pull, log_prior = 0
        for j in range(self.n_covariates):
            pull = 0
            for k in range(self.n_covariates):
                pull += self.nuisance_precision[j, k] * (point[k] - self.nuisance_centre[k])
            log_prior -= 0.5 * pull * (point[j] - self.nuisance_centre[j])
            self.drift[j] = -(pull + dot(&self.covariates[j, 0], fitted, self.n_rows)) / sharpness
        return log_prior

    cdef void update_covariates(self) noexcept nogil:
        if self.n_covariates:
            self._langevin(1)
            self._langevin(exp(-3 * self.uniform()))

    cdef void _langevin(self, double share) noexcept nogil:
        """A Langevin step. At `share` 1 it is an independent draw, if the posterior is normal."""
        cdef Py_ssize_t j
        cdef double variance = share * (2 - share), noise, ratio, value, sharpness
        self.need_fitted()
        ratio = -self._newton_step(&self.nuisance[0], self.fitted, self.sharpness)
        for j in range(self.n_covariates):
            noise = self.normal()
            ratio += 0.5 * noise * noise
            noise = share * self.drift[j] + noise * sqrt(variance / self.sharpness)
            self.proposed[j] = self.nuisance[j] + noise
            add_scaled(self.changing_trial(), &self.covariates[j, 0], noise, self.n_rows)
        value = self.likelihood.evaluate(self.trial, self.trial_fitted)
        sharpness = self.sharpness_of(self.trial_fitted)
        ratio += self._newton_step(&self.proposed[0], self.trial_fitted, sharpness)
        ratio += 0.5 * self.n_covariates * log(sharpness / self.sharpness)
        for j in range(self.n_covariates):
            noise = self.nuisance[j] - self.proposed[j] - share * self.drift[j]
            ratio -= 0.5 * noise * noise * sharpness / variance
        if self.settle(value, ratio):
            self.adopt_trial_fitted(sharpness)
            for j in range(self.n_covariates):
                self.nuisance[j] = self.proposed[j]

    cdef void write_parameters(self, double* draw) noexcept nogil:
        """π, σ, τ, and the covariate effects less what adjusting the genotypes moved into them."""
        cdef Py_ssize_t j, s
        for j in range(self.n_terms):
            draw[j] = self.pi[j]
        draw += self.n_terms
        draw[0], draw[1] = sqrt(self.variances[0]), sqrt(self.variances[1])
        for j in range(self.n_covariates):
            draw[2 + j] = self.nuisance[j]
        for s in range(self.n_slots):
            if self.coefficient[s] != 0:
                for j in range(self.n_covariates):
                    draw[2 + j] -= self.coefficient[s] * self.leak[self.variant[s], j]
