# The likelihood, updated through carriers alone. `Trait` in Python describes state and basis.

cdef enum:
    SPARSE = 8


cdef struct Ratios:
    # Likelihoods of γ = +1 and γ = −1 over that of γ = 0. Logs are slow, and often not needed.
    double plus, minus
    bint are_logs
    # Whether the gene's fitted load would be negative, which only the AIC allows.
    bint plus_reverses, minus_reverses


cdef inline Ratios log_ratios(double plus, double minus) noexcept nogil:
    return Ratios(plus, minus, True, False, False)


cdef inline Ratios in_logs(Ratios ratios) noexcept nogil:
    return ratios if ratios.are_logs else log_ratios(log(ratios.plus), log(ratios.minus))


cdef struct Product:
    double factor, log_rest


cdef inline void multiply(Product* product, double factor) noexcept nogil:
    product.factor *= factor
    if not 1e-100 < product.factor < 1e100:
        product.log_rest += log(product.factor)
        product.factor = 1


cdef inline double log_of(Product product) noexcept nogil:
    return product.log_rest + log(product.factor)


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef hot project(
    const double* rows, const double* x, Py_ssize_t q, Py_ssize_t n, double* out
) noexcept nogil:
    """out = −rows x."""
    cdef Py_ssize_t j
    for j in range(q):
        out[j] = -dot(rows + j * n, x, n)


cdef hot combine(
    const double* rows, const double* weights, Py_ssize_t q, Py_ssize_t n, double* out
) noexcept nogil:
    """out += weights' rows."""
    cdef Py_ssize_t i, j
    cdef double weight
    for j in range(q):
        weight = weights[j]
        for i in range(n):
            out[i] += weight * rows[j * n + i]


cdef hot shift_odds(
    const double* odds, const double* change, Py_ssize_t n, double* shifted
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        shifted[i] = odds[i] * exp(change[i])


cdef hot compare_states(
    const double* odds, const double* others, Py_ssize_t n, double* gain
) noexcept nogil:
    """The log likelihood of the first odds over that of the others, in few logarithms."""
    cdef Py_ssize_t i, block
    cdef double first, second
    gain[0] = 0
    for block in range(0, n, 64):
        first = second = 1
        for i in range(block, min(block + 64, n)):
            first *= 1 + odds[i]
            second *= 1 + others[i]
        if first + second < 1e300:
            gain[0] += log(second / first)
        else:
            for i in range(block, min(block + 64, n)):
                gain[0] += log((1 + others[i]) / (1 + odds[i]))


cdef hot odds_to_probabilities(const double* odds, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = odds[i] / (1 + odds[i])


cdef class Likelihood:
    """The likelihood given the coefficients of the covariates."""

    cdef bint binary, has_loads
    cdef Py_ssize_t n, q
    cdef const int64_t[::1] column, run_start, entry_start
    cdef const int32_t[::1] sample
    cdef const double[::1] value, centre, base, weight
    cdef const double[:, ::1] basis, by_person
    cdef double power, stretch, total_weight, effect, up, down
    cdef double[::1] state, trial, change, scratch, coefficients, step
    # For each row, at the null: the score, the information, and the overlap with the basis.
    cdef double[::1] score, information
    cdef double[:, ::1] lean
    cdef uint64_t[::1] fingerprint
    # The rows added to `change`, and their carriers counted with repeats.
    cdef int64_t[::1] changed
    cdef Py_ssize_t n_changed, n_carriers
    # The people whose `trial` state is new; −1 for everyone.
    cdef int64_t[::1] listed
    cdef Py_ssize_t n_listed
    # A path weakens the `capped` rows' part of the likelihood to `strength`.
    cdef const uint8_t[::1] capped
    cdef bint is_tempered
    cdef double strength

    def __init__(self, trait, columns, column):
        self.column, self.run_start = column, columns.run_start
        self.entry_start, self.sample = columns.entry_start, columns.sample
        self.value, self.centre = columns.value, columns.centre
        self.binary, self.has_loads = trait.binary, True
        self.base, self.weight, self.total_weight = trait.state, trait.weight, trait.weight.sum()
        self.basis, self.by_person = trait.basis, trait.by_person
        self.power, self.stretch = trait.power, trait.stretch
        self.q, self.n = trait.basis.shape
        self.state = trait.state.copy()
        self.trial, self.change, self.scratch = np.empty((3, self.n))
        self.coefficients, self.step = np.zeros((2, self.q))
        self.score, self.information = np.zeros((2, len(column)))
        self.lean = np.zeros((len(column), self.q))
        self.fingerprint = np.zeros(len(column), np.uint64)
        self.effect, self.up, self.down, self.strength = 0, 1, 1, 1
        self.changed, self.listed = np.empty(len(column) + 1, np.int64), np.empty(self.n, np.int64)
        with nogil:
            self.summarise()

    def score_tests(self):
        return np.asarray(self.score), np.asarray(self.information)

    def fingerprints(self):
        """Equal for rows with the same genotypes."""
        return np.asarray(self.fingerprint)

    cdef inline double slope(self, double state) noexcept nogil:
        """The derivative of a person's loss."""
        return state / (1 + state) if self.binary else state

    cdef void summarise(self) noexcept nogil:
        cdef Py_ssize_t v, r, e, i, j, covariates = self.q - (not self.binary)
        cdef double weighted
        cdef double* lean
        for v in range(self.column.shape[0]):
            lean = &self.lean[v, 0]
            for r in range(self.run_start[self.column[v]], self.run_start[self.column[v] + 1]):
                for e in range(self.entry_start[r], self.entry_start[r + 1]):
                    i = self.sample[e]
                    self.fingerprint[v] += scramble(<int64_t>(1e6 * self.value[r]) * self.n + i)
                    weighted = self.value[r] * self.weight[i]
                    self.score[v] -= self.value[r] * self.slope(self.base[i])
                    self.information[v] += weighted * self.value[r]
                    for j in range(self.q):
                        lean[j] += weighted * self.by_person[i, j]
            self.information[v] = max(self.information[v] - dot(lean, lean, covariates), 0)

    cdef inline void use_effect(self, double effect) noexcept nogil:
        if effect != self.effect:
            self.effect, self.up = effect, exp(effect)
            self.down = 1 / self.up

    cdef Ratios compare(self, Py_ssize_t v, double effect, int current) noexcept nogil:
        if self.binary:
            return self.compare_odds(self.column[v], effect, current)
        return self.compare_residuals(self.column[v], effect, current)

    cdef inline Ratios compare_odds(self, Py_ssize_t c, double effect, int current) noexcept nogil:
        cdef Ratios ratios = Ratios(0, 0, False, False, False)
        cdef Py_ssize_t r, e, end, stop
        cdef double up, down, without, odds, zero = 1, plus = 1, minus = 1
        cdef const double* state = &self.state[0]
        self.use_effect(effect)
        for r in range(self.run_start[c], self.run_start[c + 1]):
            if self.value[r] == 1:
                up, down = self.up, self.down
            elif self.value[r] == -1:
                up, down = self.down, self.up
            else:
                up = exp(effect * self.value[r])
                down = 1 / up
            without = 1 if current == 0 else down if current > 0 else up
            stop, end = self.entry_start[r], self.entry_start[r + 1]
            while stop < end:
                for e in range(stop, min(stop + 16, end)):
                    odds = state[self.sample[e]] * without
                    zero *= 1 + odds
                    plus *= 1 + odds * up
                    minus *= 1 + odds * down
                stop += 16
                if plus + minus > 1e80:
                    ratios.plus += log(zero / plus)
                    ratios.minus += log(zero / minus)
                    zero = plus = minus = 1
                    ratios.are_logs = True
        if ratios.are_logs:
            return log_ratios(ratios.plus + log(zero / plus), ratios.minus + log(zero / minus))
        ratios.plus, ratios.minus = zero / plus, zero / minus
        return ratios

    cdef inline Ratios compare_residuals(
        self, Py_ssize_t c, double effect, int current
    ) noexcept nogil:
        cdef Py_ssize_t r, e, size
        cdef double total, cross = 0, squares = 0
        for r in range(self.run_start[c], self.run_start[c + 1]):
            total = 0
            for e in range(self.entry_start[r], self.entry_start[r + 1]):
                total += self.state[self.sample[e]]
            cross += effect * self.value[r] * total
            size = self.entry_start[r + 1] - self.entry_start[r]
            squares += (effect * self.value[r]) ** 2 * size
        cross -= current * squares
        return log_ratios(-cross - squares / 2, cross - squares / 2)

    cdef void move(self, Py_ssize_t v, double effect, int old, int new) noexcept nogil:
        cdef Py_ssize_t r, e
        cdef double amount
        self.use_effect(effect)
        for r in range(self.run_start[self.column[v]], self.run_start[self.column[v] + 1]):
            amount = (new - old) * self.value[r]
            if self.binary:
                amount = (
                    self.up if amount == 1 else self.down if amount == -1 else exp(effect * amount)
                )
                for e in range(self.entry_start[r], self.entry_start[r + 1]):
                    self.state[self.sample[e]] *= amount
            else:
                for e in range(self.entry_start[r], self.entry_start[r + 1]):
                    self.state[self.sample[e]] += effect * amount

    # Moves of many rows at once: begin, add rows, then try the change and perhaps commit it.

    cdef inline Py_ssize_t first_entry(self, Py_ssize_t v) noexcept nogil:
        return self.entry_start[self.run_start[self.column[v]]]

    cdef inline Py_ssize_t end_entry(self, Py_ssize_t v) noexcept nogil:
        return self.entry_start[self.run_start[self.column[v] + 1]]

    cdef inline bint is_sparse(self) noexcept nogil:
        """Whether so few people change that the coefficients can stay where they are."""
        return self.n_carriers * SPARSE < self.n

    cdef void begin(self) noexcept nogil:
        memset(&self.change[0], 0, self.n * sizeof(double))
        self.n_changed = self.n_carriers = 0

    cdef double try_sparse(self) noexcept nogil:
        """Lists the changed people, once each, with their new states."""
        cdef Py_ssize_t k, e, i
        cdef double gain = 0, now, change
        cdef Product ratio = Product(1, 0)
        self.n_listed = 0
        for k in range(self.n_changed):
            for e in range(self.first_entry(self.changed[k]), self.end_entry(self.changed[k])):
                i = self.sample[e]
                now, change, self.change[i] = self.state[i], self.change[i], 0
                if change:
                    self.listed[self.n_listed] = i
                    self.n_listed += 1
                    if self.binary:
                        self.trial[i] = now * exp(change)
                        multiply(&ratio, (1 + now) / (1 + self.trial[i]))
                    else:
                        self.trial[i] = now + change
                        gain -= change * (now + change / 2)
        return gain + log_of(ratio)

    cdef void add(self, Py_ssize_t v, double amount) noexcept nogil:
        cdef Py_ssize_t r, e
        self.changed[self.n_changed] = v
        self.n_changed += 1
        self.n_carriers += self.end_entry(v) - self.first_entry(v)
        for r in range(self.run_start[self.column[v]], self.run_start[self.column[v] + 1]):
            for e in range(self.entry_start[r], self.entry_start[r + 1]):
                self.change[self.sample[e]] += amount * self.value[r]

    cdef double try_step(self) noexcept nogil:
        """The gain in log likelihood from `change` plus `step` in the coefficients."""
        cdef Py_ssize_t i
        cdef double gain = 0, precision
        self.n_listed = -1
        combine(&self.basis[0, 0], &self.step[0], self.q, self.n, &self.change[0])
        if self.binary:
            shift_odds(&self.state[0], &self.change[0], self.n, &self.trial[0])
            compare_states(&self.trial[0], &self.state[0], self.n, &gain)
            return gain
        for i in range(self.n):
            self.trial[i] = self.state[i] + self.change[i]
            gain -= self.change[i] * (self.state[i] + self.change[i] / 2)
        precision = 1 + self.stretch * self.coefficients[self.q - 1]
        return gain + self.power * log1p(self.stretch * self.step[self.q - 1] / precision)

    cdef void regress_change(self) noexcept nogil:
        """Sets the step that best offsets `change`. It is linear, so it can be undone."""
        cdef Py_ssize_t i
        for i in range(self.n):
            self.scratch[i] = self.weight[i] * self.change[i]
        project(&self.basis[0, 0], &self.scratch[0], self.q, self.n, &self.step[0])

    cdef double try_change(self) noexcept nogil:
        if self.is_sparse():
            return self.try_sparse()
        self.regress_change()
        return self.try_step()

    cdef double change_information(self) noexcept nogil:
        self.regress_change()
        return dot(&self.scratch[0], &self.change[0], self.n) - dot(
            &self.step[0], &self.step[0], self.q - (not self.binary)
        )

    cdef void commit(self) noexcept nogil:
        cdef Py_ssize_t j
        if self.n_listed >= 0:
            for j in range(self.n_listed):
                self.state[self.listed[j]] = self.trial[self.listed[j]]
            return
        memcpy(&self.state[0], &self.trial[0], self.n * sizeof(double))
        for j in range(self.q):
            self.coefficients[j] += self.step[j]

    cdef void gradient(self, bint of_trial, double* out) noexcept nogil:
        """Of the log likelihood in the coefficients."""
        cdef const double* slopes = &self.trial[0] if of_trial else &self.state[0]
        cdef double last = self.coefficients[self.q - 1] + of_trial * self.step[self.q - 1]
        if self.binary:
            odds_to_probabilities(slopes, self.n, &self.scratch[0])
            slopes = &self.scratch[0]
        project(&self.basis[0, 0], slopes, self.q, self.n, out)
        out[self.q - 1] += self.power * self.stretch / (1 + self.stretch * last)

    cdef void rebuild(self) noexcept nogil:
        """Computes the state afresh from the coefficients and the genetic part in `change`."""
        cdef Py_ssize_t i
        combine(&self.basis[0, 0], &self.coefficients[0], self.q, self.n, &self.change[0])
        for i in range(self.n):
            self.state[i] = (
                self.base[i] * exp(self.change[i]) if self.binary else self.base[i] + self.change[i]
            )

    cdef double evidence(self) noexcept nogil:
        """The log likelihood that the capped rows add."""
        return 0

    cdef double heat(self, double strength) noexcept nogil:
        """Sets the strength, and returns the gain in the tempered log likelihood."""
        return 0
