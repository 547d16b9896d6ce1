# Moves that change which SNPs are included.

cdef enum Rescaling:
    USUAL_RESCALING
    FULL_RESCALING

# An index whose SNPs cancel counts as this share of its former squared length.
cdef double SHORTEST_INDEX = 0.05
# Pairs of linked SNPs that are born or die together are seldom accepted, so seldom tried.
cdef double PAIR_BIRTH_SHARE = 0.03
# Below this χ², a slot's score at the null fit is a good enough guess of its current one.
cdef double FAINTEST_SIGNAL = 0.5


cdef inline void normalise(double* weights) noexcept nogil:
    """Turns three log weights into probabilities."""
    cdef double top = max(weights[0], weights[1], weights[2])
    cdef double a = exp(weights[0] - top), b = exp(weights[1] - top), c = exp(weights[2] - top)
    weights[0], weights[1], weights[2] = a / (a + b + c), b / (a + b + c), c / (a + b + c)


cdef class SnpMoves(State):
    # Each slot's score at the null fit, its column's squared length, and a unit's information.
    cdef const double[::1] score, length
    cdef double information_per_length
    # Slot s is correlated with partner[link_start[s]:link_start[s + 1]].
    cdef const int64_t[::1] link_start, partner
    cdef const double[::1] correlation

    def __init__(self, problem, state, rng):
        super().__init__(problem, state, rng)
        self.score = problem.data.score[problem.prior.variant]
        self.length = problem.data.length[problem.prior.variant]
        self.information_per_length = np.sum(self.information) / (np.sum(self.length) + 1e-300)
        self.link_start, self.partner, self.correlation = problem.links

    cdef inline int draw_sign(self, double protective, double risk) noexcept nogil:
        cdef double u = self.uniform()
        return -1 if u < protective else u > 1 - risk

    cdef inline bint _is_felt(self, Py_ssize_t s, double effect) noexcept nogil:
        return effect * effect * self.information[s] > FAINTEST_SIGNAL

    cdef inline void _guess(
        self, Py_ssize_t s, double effect, const float* fitted, double sharpness, double* chances
    ) noexcept nogil:
        """The slot's conditional distribution, by a quadratic expansion about its current sign."""
        cdef double slope = self.score[s], step
        cdef int sign
        if self._is_felt(s, effect):
            slope = -self.along(s, fitted)
        else:
            slope, sharpness = slope - effect * self.sign[s] * self.information[s], 1
        for sign in range(-1, 2):
            step = effect * (sign - self.sign[s])
            chances[sign + 1] = self.log_prior_sign(s, sign) + step * (
                slope - 0.5 * step * sharpness * self.information[s]
            )
        normalise(chances)

    cdef void update_slot_quickly(self, Py_ssize_t s) noexcept nogil:
        """Proposes from a guess that costs one dot product; only a change needs the likelihood."""
        cdef Py_ssize_t g = self.gene[s]
        cdef double effect = self.slot_effect(s), ratio, value, sharpness
        cdef double forward[3]
        cdef double back[3]
        cdef int old = self.sign[s], new
        if self._is_felt(s, effect):
            self.need_fitted()
        self._guess(s, effect, self.fitted, self.sharpness, forward)
        new = self.draw_sign(forward[0], forward[2])
        if new == old:
            return
        self.sign[s] = new
        self.stage(g)
        ratio = self.log_prior_sign(s, new) - self.log_prior_sign(s, old)
        if not self._is_felt(s, effect):
            self.decide(ratio + log(forward[old + 1] / forward[new + 1]))
            return
        value = self.likelihood.evaluate(self.trial, self.trial_fitted)
        sharpness = self.sharpness_of(self.trial_fitted)
        self._guess(s, effect, self.trial_fitted, sharpness, back)
        if self.settle(value, ratio + log(back[old + 1] / forward[new + 1])):
            self.adopt_trial_fitted(sharpness)

    cdef inline double rescale(self, Py_ssize_t g, double log_factor) noexcept nogil:
        """Multiplies the effect of a gene that is on. Returns the prior ratio and Jacobian."""
        cdef double old = self.beta[g]
        self.beta[g] = old * exp(log_factor) if self.truncated else old + log_factor
        return (
            self.log_prior_beta(g, self.beta[g]) - self.log_prior_beta(g, old)
            + self.truncated * log_factor
        )

    cdef inline double firmness(self, Py_ssize_t g, double length) noexcept nogil:
        """From 0 to 1, how far the data rather than the prior fix the effect of such an index."""
        cdef double signal = exp(2 * self.usual_effect[g, 0]) * length * self.information_per_length
        return signal / (signal + 4)

    cdef void _log_effects(self, Py_ssize_t s, Rescaling rescaling, double* result) noexcept nogil:
        """For each sign of the slot, the log effect that suits its gene, up to a constant.

        The usual guess is the index's estimate at the null fit, z / length, as far as the data
        fix the effect. The full rescaling, 1 / length, holds whatever the other genes explain.
        """
        cdef Py_ssize_t g = self.gene[s], t
        cdef int sign, old = self.sign[s]
        cdef double others = 0, overlap = 0, score = 0, length, signal
        self.sign[s] = 0
        if self.n_included(g):
            others = self.build_index(g)
            overlap = self.along(s, self.index)
            for t in range(self.start[g], self.start[g + 1]):
                score += self.sign[t] * self.score[t]
        self.sign[s] = old
        for sign in range(-1, 2):
            length = others + sign * (2 * overlap + sign * self.length[s])
            length = max(length, SHORTEST_INDEX * others)
            if not others * self.information_per_length > 1e-9:
                result[sign + 1] = 0
            elif rescaling == FULL_RESCALING:
                result[sign + 1] = -0.5 * log(length)
            else:
                signal = max(score + sign * self.score[s], 0.0) ** 2
                signal /= length * self.information_per_length
                result[sign + 1] = 0.5 * self.firmness(g, others) * log((1 + signal) / length)

    cdef void update_slot_exactly(self, Py_ssize_t s, Rescaling rescaling) noexcept nogil:
        """A Gibbs step among the three signs, each with an effect that suits it.

        At a fixed effect a strong gene could neither gain nor lose a SNP. The three
        probabilities are the Rao-Blackwellised estimates of the slot.
        """
        cdef Py_ssize_t g = self.gene[s]
        cdef double effects[3]
        cdef double values[3]
        cdef double chances[3]
        cdef int k, old = self.sign[s] + 1
        chances[0], chances[1], chances[2] = 0, 1, 0
        if self.is_on(self.beta[g]):
            self._log_effects(s, rescaling, effects)
            for k in range(3):
                values[k], chances[k] = self.log_likelihood, self.log_prior_sign(s, k - 1)
                if k != old:
                    self.sign[s] = k - 1
                    chances[k] += self.rescale(g, effects[k] - effects[old])
                    self.stage(g)
                    values[k] = self.staged_log_likelihood()
                    self.revert()
                chances[k] += values[k]
            normalise(chances)
            k = self.draw_sign(chances[0], chances[2]) + 1
            if k != old:
                self.sign[s] = k - 1
                self.rescale(g, effects[k] - effects[old])
                self.stage(g)
                self.commit(values[k])
        if self.slot_tally != NULL and rescaling == USUAL_RESCALING:
            self.slot_tally[s].visits += 1
            self.slot_tally[s].protective += chances[0]
            self.slot_tally[s].risk += chances[2]
            self.slot_tally[s].null += chances[1]
            self.slot_tally[s].null_squared += chances[1] * chances[1]

    cdef Py_ssize_t likely_slot(self, Py_ssize_t g) noexcept nogil:
        """A slot drawn in proportion to how often it is included."""
        cdef Py_ssize_t s
        cdef double total = 0
        for s in range(self.start[g], self.start[g + 1]):
            total += self.usual_sign[s, 0] + self.usual_sign[s, 1]
        total *= self.uniform()
        for s in range(self.start[g], self.start[g + 1]):
            total -= self.usual_sign[s, 0] + self.usual_sign[s, 1]
            if total < 0:
                return s
        return self.start[g]

    cdef void update_linked(self, Py_ssize_t g) noexcept nogil:
        """Moves each slot together with one in LD. The choice of both ignores the state."""
        cdef Py_ssize_t s, link, count, other
        cdef double strength
        for s in range(self.start[g], self.start[g + 1]):
            count = self.link_start[s + 1] - self.link_start[s]
            if count == 0:
                continue
            # Links are sorted, strongest first, and the square favours those.
            link = self.link_start[s] + <Py_ssize_t>(count * self.uniform() ** 2)
            other, strength = self.partner[link], self.correlation[link]
            if self.uniform() > 2 * strength * strength:
                continue
            self._hand_over(s, other, 1 if strength > 0 else -1)
            if self.gene[other] != g and self.sign[s] and self.is_on(self.beta[g]):
                self._share(g, other)

    cdef void _hand_over(self, Py_ssize_t s, Py_ssize_t t, int direction) noexcept nogil:
        """Raises one sign and lowers the other: above all, swaps a SNP for its proxy."""
        cdef Py_ssize_t g = self.gene[s], h = self.gene[t]
        cdef int old_s = self.sign[s], old_t = self.sign[t], step, new_s, new_t
        cdef double ratio, before = 0, after
        step = 1 if self.uniform() < 0.5 else -1
        new_s, new_t = old_s + step, old_t - step * direction
        if new_s * new_s > 1 or new_t * new_t > 1:
            return
        if (old_s == 0) == (old_t == 0) and self.uniform() > PAIR_BIRTH_SHARE:
            return
        if g == h and self.is_on(self.beta[g]):
            before = self.build_index(g)
        self.sign[s], self.sign[t] = new_s, new_t
        ratio = self.log_prior_sign(s, new_s) - self.log_prior_sign(s, old_s)
        ratio += self.log_prior_sign(t, new_t) - self.log_prior_sign(t, old_t)
        if before > 0:
            after = self.build_index(g)
            if SHORTEST_INDEX < after / before < 1 / SHORTEST_INDEX:
                ratio += self.rescale(g, 0.5 * self.firmness(g, sqrt(before * after))
                                      * log(before / after))
        elif g != h and self.uniform() < 0.5:
            ratio -= self.log_prior_beta(g, self.beta[g]) + self.log_prior_beta(h, self.beta[h])
            self.beta[g], self.beta[h] = self.beta[h], self.beta[g]
            ratio += self.log_prior_beta(g, self.beta[g]) + self.log_prior_beta(h, self.beta[h])
        self.stage(g)
        if h != g:
            self.stage(h)
        self.decide(ratio)

    cdef void _share(self, Py_ssize_t g, Py_ssize_t t) noexcept nogil:
        """Changes slot t or its gene's β, while the effect of gene g makes up the difference."""
        cdef Py_ssize_t h = self.gene[t]
        cdef double old = self.effect_of(self.beta[g]), length = self.build_index(g), ratio, new
        ratio = -self.log_prior_sign(t, self.sign[t]) - self.log_prior_beta(h, self.beta[h])
        if self.uniform() < 0.5:
            self.sign[t] = (self.sign[t] + (2 if self.uniform() < 0.5 else 3)) % 3 - 1
        else:
            self.beta[h] += sqrt(self.variances[0]) * self.normal()
        ratio += self.log_prior_sign(t, self.sign[t]) + self.log_prior_beta(h, self.beta[h])
        self.stage(h)
        if self.changed and length > 0:
            new = old - (
                dot(self.trial, self.index, self.n_rows) - dot(self.rows, self.index, self.n_rows)
            ) / length
            if not new > 0:
                self.revert()
                return
            # A shift of the effect has unit Jacobian, where a rescaling has new / old.
            ratio += self.rescale(g, log(new / old)) - log(new / old)
            self.stage(g)
        self.decide(ratio)
