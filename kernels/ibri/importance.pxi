# Importance sampling of genes one at a time, each as the only one in the likelihood.

cdef enum:
    ROUND = 64

cdef double LOG_THREE = log(3)
# Effective draws: 1/√100 is an error of 0.043 in log10, and ½/√10000 of 0.005 in a probability,
# which leaves room for the noise of recording only some draws.
cdef double DRAWS_FOR_BF = 100, DRAWS_FOR_EVIDENCE = 500, DRAWS_FOR_PROBABILITY = 10000
# Below this share of effective draws, the weights may have a tail that has not been seen.
cdef double LEAST_EFFICIENCY = 0.06
# Rows that mask or stand in for each other make some models this much rarer among the draws than
# in the posterior. More draws find them if the factor is modest; otherwise only a chain does.
cdef double PUZZLING = 15, MISLEADING = 300, DRAWS_IF_PUZZLED = 1000


cdef class Importance(Genes):
    cdef Collapsed collapsed
    # Sums over the draws, in units of exp(log_unit).
    cdef double log_unit, total, squares, puzzled, misled, shift_squared
    cdef Py_ssize_t draws

    def __init__(self, data, problem):
        Genes.__init__(self, data, problem)
        self.collapsed = data if isinstance(data, Collapsed) else None

    cdef void scale(self, Py_ssize_t g, double factor) noexcept nogil:
        cdef Py_ssize_t v, k
        self.total *= factor
        self.squares *= factor * factor
        self.puzzled *= factor
        self.misled *= factor
        self.shift_squared *= factor
        for k in range(3):
            self.gene_sums[k, g] *= factor
            for v in range(self.start[g], self.start[g + 1]):
                self.row_sums[k, v] *= factor
        for k in range(self.n_levels):
            self.level_sums[g, k] *= factor
            for v in range(self.start[g], self.start[g + 1]):
                self.included_at[v, k] *= factor
        for k in range(self.marks.shape[1]):
            self.mark_sums[g, k] *= factor
        for k in range(self.n_cells):
            self.learned[g, k] *= factor

    cdef void draw(self, Py_ssize_t g) noexcept nogil:
        cdef double weight, chance, log_weight
        self.draw_cell(g)
        log_weight = self.log_cell_weight(g) + self.walk(g, True, True)
        if self.collapsed is not None:
            log_weight = self.collapsed.settle(log_weight, self.log_unit - 10)
        self.draws += 1
        if self.count[g] and log_weight > self.log_unit - 40:
            if log_weight > self.log_unit + 5:
                self.scale(g, exp(self.log_unit - log_weight))
                self.log_unit = log_weight
            weight = exp(log_weight - self.log_unit)
            self.total += weight
            self.squares += weight * weight
            self.note_cell(g, weight)
            # Light draws are recorded only now and then, with more weight.
            chance = min(1, weight * self.draws / self.total)
            if self.uniform() < chance:
                self.gibbs(g, weight / chance)
                self.puzzled += (self.surprise > PUZZLING) * weight / chance
                self.misled += (self.surprise > MISLEADING) * weight / chance
                if self.collapsed is not None:
                    self.shift_squared += self.collapsed.shift_squared * weight / chance
        if self.collapsed is None:
            self.clear(g)
        else:
            self.collapsed.reset()
            memset(&self.gamma[self.start[g]], 0, self.start[g + 1] - self.start[g])
            self.count[g] = 0

    cdef void restart(self, Py_ssize_t g, Py_ssize_t draws) noexcept nogil:
        self.scale(g, 0)
        self.draws = 0
        self.more(g, draws)

    cdef void more(self, Py_ssize_t g, Py_ssize_t draws) noexcept nogil:
        for _ in range(draws):
            self.draw(g)

    cdef inline double effective(self) noexcept nogil:
        return self.total * self.total / (self.squares + 1e-300)

    cdef inline double log_mass(self) noexcept nogil:
        return self.log_unit + log(self.total / self.draws + 1e-300)

    cdef inline double error(self) noexcept nogil:
        return sqrt(max(1 / (self.effective() + 1e-3) - 1.0 / self.draws, 0))

    cdef void adapt(self, Py_ssize_t g) noexcept nogil:
        """Draws a first round, and learns better cells if that is inefficient."""
        self.log_unit = -1e300
        self.guess_cells(g)
        self.restart(g, ROUND)
        for _ in range(3):
            if self.effective() > 0.25 * self.draws:
                break
            self.more(g, 3 * ROUND - self.draws % (3 * ROUND))
            self.retune(g)
            self.restart(g, 3 * ROUND)

    cdef bint weights_are_sound(self) noexcept nogil:
        if self.draws <= 8 * ROUND:
            return self.misled < 0.5 * self.total
        return self.misled < 0.02 * self.total and self.effective() >= LEAST_EFFICIENCY * self.draws

    cdef void refine(self, Py_ssize_t g, double log_prior, double log_odds) noexcept nogil:
        """Draws until the estimates are precise, or cannot be trusted."""
        cdef double log_bf, needed
        # A large gene has more ways to hide a heavy weight.
        cdef double least = min(4 * (self.start[g + 1] - self.start[g]), DRAWS_IF_PUZZLED)
        while self.weights_are_sound():
            log_bf = self.log_mass() - log_prior
            needed = max(
                DRAWS_FOR_EVIDENCE if log_bf + 4 * self.error() > LOG_THREE else DRAWS_FOR_BF / 2,
                DRAWS_FOR_PROBABILITY * expit(log_odds + log_bf) ** 2,
            )
            if self.effective() >= needed and self.error() < 1 / sqrt(DRAWS_FOR_BF):
                if self.draws >= (least if self.puzzled < 0.02 * self.total else DRAWS_IF_PUZZLED):
                    return
            self.more(g, ROUND // 2)

    def estimate(self, streams, const double[::1] log_prior, log_odds, Py_ssize_t draws):
        """Returns each gene's log Bayes factor, its error, and whether both can be trusted.

        `log_prior` is the mass that the gene's own prior gives to association, and `log_odds` its
        prior odds in the study. With `log_odds` None the estimate is rough. Unless 0, `draws` fixes
        the number of draws.
        """
        cdef Py_ssize_t g
        cdef bint rough = log_odds is None
        cdef const double[::1] odds = log_prior if rough else log_odds
        results = np.empty(self.n_genes), np.empty(self.n_genes), np.ones(self.n_genes, np.bool_)
        cdef double[::1] log_bf = results[0], error = results[1]
        cdef uint8_t[::1] trusted = results[2]
        for g in range(self.n_genes):
            self.rng = bit_generator(streams[g])
            with nogil:
                self.adapt(g)
                if draws:
                    self.more(g, draws - self.draws)
                elif not rough:
                    self.refine(g, log_prior[g], odds[g])
                log_bf[g], error[g] = self.log_mass() - log_prior[g], self.error()
                # The rows' probabilities take the covariates' response to be linear.
                trusted[g] = self.weights_are_sound() and (
                    self.shift_squared < 0.04 * self.total or log_bf[g] < 0
                )
            PyErr_CheckSignals()
        return results
