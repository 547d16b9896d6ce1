# Moves of a whole gene.

# The scale of a logistic variable whose tails safely cover a normal one of unit variance.
cdef double LOGISTIC_SCALE = 0.65
cdef int NULL_DRAWS = 12


cdef class GeneMoves(SnpMoves):
    cdef double included_information(self, Py_ssize_t g) noexcept nogil:
        """About the gene's effect, if its slots were uncorrelated."""
        cdef Py_ssize_t s
        cdef double total = 0
        for s in range(self.start[g], self.start[g + 1]):
            if self.sign[s]:
                total += self.information[s] * self.following[s] * self.following[s]
        return total

    cdef inline double expected_signal(self, Py_ssize_t g) noexcept nogil:
        """The χ² of the gene's usual effect. It leaves out β, so moves of β may depend on it."""
        return self.included_information(g) * exp(2 * self.usual_effect[g, 0])

    cdef void update_beta(self, Py_ssize_t g) noexcept nogil:
        """A draw from the prior if the data say little, otherwise mostly a random walk."""
        cdef double old = self.beta[g], signal = self.expected_signal(g), precision, ratio
        if self.uniform() < 0.1 + 0.9 / (1 + signal / 2):
            self.beta[g] = self.mean[g] + sqrt(self.variances[0]) * self.normal()
            ratio = self.tilt[g] * (self.is_on(self.beta[g]) - self.is_on(old))
        else:
            precision = self.included_information(g) if self.truncated else signal
            precision += 1 / self.variances[0]
            self.beta[g] += self.normal() * exp(2 * self.uniform()) / sqrt(precision)
            ratio = self.log_prior_beta(g, self.beta[g]) - self.log_prior_beta(g, old)
        self.stage(g)
        self.decide(ratio)

    cdef void try_alone(self, Py_ssize_t s) noexcept nogil:
        """Proposes the gene from its prior, or with this slot alone at the effect it shows.

        A gene whose prior favours tiny effects would otherwise seldom pass between the two.
        """
        cdef Py_ssize_t g = self.gene[s], t
        cdef double z = fabs(self.score[s]) / sqrt(self.information[s]), chance
        if not z > 1:
            return
        cdef double centre = log(fabs(self.score[s]) / self.information[s]), spread = 1.3 / z
        cdef double ratio = self._log_proposal_over_prior(s, centre, spread)
        cdef bint alone = self.uniform() < 0.5
        for t in range(self.start[g], self.start[g + 1]):
            chance = 0 if alone else self.inclusion[t] / 2
            self.sign[t] = self.draw_sign(chance, chance)
        if alone:
            self.sign[s] = 1 if self.score[s] > 0 else -1
            self.beta[g] = self.beta_of(exp(centre + spread * self.normal()))
        else:
            self.beta[g] = self.mean[g] + sqrt(self.variances[0]) * self.normal()
        self.stage(g)
        self.decide(ratio - self._log_proposal_over_prior(s, centre, spread))

    cdef double _log_proposal_over_prior(
        self, Py_ssize_t s, double centre, double spread
    ) noexcept nogil:
        """Of `try_alone` at the gene's current state, up to a constant."""
        cdef Py_ssize_t g = self.gene[s]
        if not (self.sign[s] * self.score[s] > 0 and self.is_on(self.beta[g])):
            return 0
        if self.n_included(g) > 1:
            return 0
        cdef double log_effect = log(self.effect_of(self.beta[g]))
        cdef double total = -0.5 * ((log_effect - centre) / spread) ** 2
        total += log(sqrt(self.variances[0]) / spread) - self.truncated * log_effect
        total -= self.log_prior_beta(g, self.beta[g]) + self.log_included[s]
        return softplus(total - (self.start[g + 1] - self.start[g] - 1) * self.log_left_out[s])

    cdef inline bint _is_associated(self, Py_ssize_t g) noexcept nogil:
        return self.is_on(self.beta[g]) and self.n_included(g) > 0

    cdef double _log_prior_null(self, Py_ssize_t g, double* chance_off) noexcept nogil:
        """Given the levels above. `chance_off` is the share of it in which the effect is zero."""
        cdef double standard = self.mean[g] / sqrt(self.variances[0])
        cdef double log_off = -INFINITY, log_null = self.tilt[g]
        cdef Py_ssize_t s
        for s in range(self.start[g], self.start[g + 1]):
            log_null += self.log_left_out[s]
        if self.truncated:
            log_off = log_normal_cdf(-standard)
            log_null = log_add(log_null + log_normal_cdf(standard), log_off)
        chance_off[0] = exp(log_off - log_null)
        return log_null

    cdef void jump(self, Py_ssize_t g) noexcept nogil:
        """Between no association and the gene's usual associated states (Carlin and Chib 1995).

        The odds of the pair of states give the Rao-Blackwellised estimates of the gene.
        """
        cdef bint was_associated = self._is_associated(g)
        cdef double chance_off, value, ratio
        if not (was_associated or self._draw_usual(g)):
            return
        ratio = self._log_prior_over_usual(g) - self._log_prior_null(g, &chance_off)
        if was_associated:
            self._draw_null(g, chance_off)
        self.stage(g)
        value = self.staged_log_likelihood()
        if was_associated:
            self._tally(
                g, ratio + self.log_likelihood - value, &self.kept_sign[0], self.kept_beta[g]
            )
            self.settle(value, -ratio)
        else:
            self._tally(g, ratio + value - self.log_likelihood, &self.sign[0], self.beta[g])
            self.settle(value, ratio)

    cdef double _make_null(self, Py_ssize_t g) noexcept nogil:
        """Returns the log of an unbiased estimate of the chance that the gene was null.

        The odds average several usual states, one of them the current one if that is associated.
        With that one alone, the estimate would rest on states that a short run never meets.
        """
        cdef double chance_off, log_null = self._log_prior_null(g, &chance_off)
        cdef double log_total = -INFINITY
        cdef int draws = NULL_DRAWS
        if self._is_associated(g):
            log_total, draws = self._log_prior_over_usual(g) + self.log_likelihood, draws - 1
            self._draw_null(g, chance_off)
            self.stage(g)
            self.commit(self.staged_log_likelihood())
        for _ in range(draws):
            if self._draw_usual(g):
                self.stage(g)
                log_total = log_add(
                    log_total, self._log_prior_over_usual(g) + self.staged_log_likelihood()
                )
                self.revert()
        return -log_add(0, log_total - log(NULL_DRAWS) - log_null - self.log_likelihood)

    cdef double log_chance_null(
        self, const int64_t* genes, Py_ssize_t count, int8_t* signs, double* betas
    ) noexcept nogil:
        """The log of an unbiased estimate of P(all these genes are null).

        Each gene in turn gives its chance, and is made null. Then the state is put back from
        `signs` and `betas`.
        """
        cdef Py_ssize_t k, g, s
        cdef double total = 0, before = self.log_likelihood
        for k in range(count):
            total += self._make_null(genes[k])
        for k in range(count):
            g = genes[k]
            self.beta[g] = betas[g]
            for s in range(self.start[g], self.start[g + 1]):
                self.sign[s] = signs[s]
            self.stage(g)
        self.commit(before)
        return total

    cdef void _draw_null(self, Py_ssize_t g, double chance_off) noexcept nogil:
        """From the prior, given that the gene is not associated."""
        cdef Py_ssize_t s
        cdef double sd = sqrt(self.variances[0]), standard = self.mean[g] / sd, chance
        if not self.truncated:
            self.beta[g] = sd * (standard + self.normal())
        elif self.uniform() < chance_off:
            self.beta[g] = sd * (standard - normal_above(self.rng, standard))
        else:
            self.beta[g] = sd * (standard + normal_above(self.rng, -standard))
        for s in range(self.start[g], self.start[g + 1]):
            chance = 0 if self.is_on(self.beta[g]) else exp(self.log_included[s])
            self.sign[s] = self.draw_sign(chance, chance) if chance else 0

    cdef bint _draw_usual(self, Py_ssize_t g) noexcept nogil:
        """From the distribution that the warm-up learned. A draw of no SNP changes nothing."""
        cdef Py_ssize_t s
        cdef double u, log_effect
        for s in range(self.start[g], self.start[g + 1]):
            self.sign[s] = self.draw_sign(self.usual_sign[s, 0], self.usual_sign[s, 1])
        if self.n_included(g) == 0:
            for s in range(self.start[g], self.start[g + 1]):
                self.sign[s] = self.kept_sign[s]
            return False
        u = max(self.uniform(), 1e-16)
        log_effect = self.usual_effect[g, 1] * LOGISTIC_SCALE * log(u / (1 - u))
        self.beta[g] = self.beta_of(exp(self.usual_effect[g, 0] + log_effect))
        return True

    cdef double _log_prior_over_usual(self, Py_ssize_t g) noexcept nogil:
        """The two densities of the gene's current, associated state."""
        cdef Py_ssize_t s
        cdef double log_effect = log(self.beta[g]) if self.truncated else self.beta[g]
        cdef double scale = self.usual_effect[g, 1] * LOGISTIC_SCALE, usual = 1, total
        cdef double standard = (log_effect - self.usual_effect[g, 0]) / scale
        total = self.log_prior_beta(g, self.beta[g]) + log_normal_density(0)
        total += log(scale / sqrt(self.variances[0])) + 2 * softplus(standard) - standard
        total += self.truncated * log_effect
        for s in range(self.start[g], self.start[g + 1]):
            total += self.log_prior_sign(s, self.sign[s])
            if self.sign[s]:
                usual *= self.usual_sign[s, self.sign[s] > 0]
            else:
                usual *= 1 - self.usual_sign[s, 0] - self.usual_sign[s, 1]
            if usual < 1e-200:
                total, usual = total - log(usual), 1
        return total - log(usual)

    cdef inline void _tally(
        self, Py_ssize_t g, double log_odds, const int8_t* sign, double beta
    ) noexcept nogil:
        if self.gene_tally == NULL:
            return
        cdef Py_ssize_t s
        cdef GeneTally* tally = self.gene_tally + g
        cdef double weight = expit(log_odds), effect = self.effect_of(beta)
        cdef double log_effect = log(effect)
        tally.associated += weight
        tally.effect += weight * effect
        tally.effect_squared += weight * effect * effect
        tally.log_effect += weight * log_effect
        tally.log_effect_squared += weight * log_effect * log_effect
        for s in range(self.start[g], self.start[g + 1]):
            tally.included += weight * (sign[s] != 0)
            self.slot_tally[s].jump_risk += weight * (sign[s] > 0)
            self.slot_tally[s].jump_protective += weight * (sign[s] < 0)
