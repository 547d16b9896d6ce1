# The likelihood of one gene with the covariates integrated out, by Laplace's method.
#
# The basis has unit information at the null, so a gradient u in the coefficients is worth about
# ½|u|². Proposals use a guess at u that is linear in the rows; `settle` then finds the true gain.

# The series in the intercept's shift is trusted while its next term is below this.
cdef double SERIES_ERROR = 0.02


cdef inline double exp_near_zero(double x) noexcept nogil:
    if fabs(x) > 0.25:
        return exp(x)
    return 1 + x * (1 + x * (1 / 2.0 + x * (1 / 6.0 + x * (1 / 24.0 + x * (1 / 120.0)))))


cdef class Collapsed(Likelihood):
    cdef const double[::1] leverage, tilt
    cdef const double[::1] sign
    cdef double typical_mean, skew, shift_squared
    cdef double[::1] pull, saved, direction
    cdef int32_t[::1] touched
    cdef uint8_t[::1] is_touched
    cdef Py_ssize_t n_touched

    def __init__(self, trait, columns, column):
        Likelihood.__init__(self, trait, columns, column)
        self.leverage, self.tilt, self.sign = trait.leverage, trait.tilt, trait.sign
        self.typical_mean = trait.typical_mean
        self.skew = self.total_weight * (1 - 2 * self.typical_mean)
        self.pull, self.direction = np.zeros((2, self.q))
        self.saved = np.empty(self.n)
        self.touched, self.is_touched = np.empty(self.n, np.int32), np.zeros(self.n, np.uint8)

    cdef inline double secant(self, int gamma) noexcept nogil:
        """How far a typical carrier's mean moves, in units of its slope."""
        cdef double rise = (self.up if gamma > 0 else self.down) - 1
        if gamma == 0 or not self.binary:
            return gamma * self.effect
        return rise / (1 + self.typical_mean * rise)

    cdef Ratios compare(self, Py_ssize_t v, double effect, int current) noexcept nogil:
        cdef Ratios ratios = Likelihood.compare(self, v, effect, current)
        cdef const double* lean = &self.lean[v, 0]
        self.use_effect(effect)
        cdef double plus = self.secant(1), minus = self.secant(-1)
        cdef double own = dot(lean, lean, self.q)
        cdef double cross = dot(lean, &self.pull[0], self.q) + own * self.secant(current)
        plus, minus = plus * (plus * own / 2 - cross), minus * (minus * own / 2 - cross)
        if ratios.are_logs or fabs(plus) + fabs(minus) > 50:
            ratios = in_logs(ratios)
            return log_ratios(ratios.plus + plus, ratios.minus + minus)
        ratios.plus *= exp_near_zero(plus)
        ratios.minus *= exp_near_zero(minus)
        return ratios

    cdef void move(self, Py_ssize_t v, double effect, int old, int new) noexcept nogil:
        cdef Py_ssize_t j, e
        Likelihood.move(self, v, effect, old, new)
        cdef double amount = self.secant(new) - self.secant(old)
        for j in range(self.q):
            self.pull[j] -= amount * self.lean[v, j]
        for e in range(self.first_entry(v), self.end_entry(v)):
            if not self.is_touched[self.sample[e]]:
                self.is_touched[self.sample[e]] = True
                self.touched[self.n_touched] = self.sample[e]
                self.n_touched += 1

    cdef void reset(self) noexcept nogil:
        """Back to the null."""
        cdef Py_ssize_t t
        for t in range(self.n_touched):
            self.state[self.touched[t]] = self.base[self.touched[t]]
            self.is_touched[self.touched[t]] = False
        self.n_touched = 0
        self.pull[:] = 0

    cdef double settle(self, double log_weight, double negligible) noexcept nogil:
        """Replaces the guessed gain in `log_weight` by the true one."""
        cdef Py_ssize_t t, i, j
        cdef double* pull = &self.pull[0]
        cdef double slope, moved, extra, curvature = 1, skew = self.skew, volume = 0, along = 0
        log_weight -= dot(pull, pull, self.q) / 2
        self.pull[:] = 0
        for t in range(self.n_touched):
            i = self.touched[t]
            slope = self.slope(self.state[i])
            moved = slope - self.slope(self.base[i])
            for j in range(self.q):
                pull[j] -= moved * self.by_person[i, j]
            if self.binary:
                extra = slope * (1 - slope) - self.weight[i]
                curvature += extra / self.total_weight
                volume += extra * self.leverage[i]
                skew += self.sign[i] * (extra - 2 * (slope * slope * (1 - slope)
                                                     - self.weight[i] * (slope - moved)))
                along -= moved * self.sign[i]
        curvature = max(curvature, 0.05)
        cdef double gain = dot(pull, pull, self.q) / (2 * curvature)
        self.shift_squared = 2 * gain / (curvature * self.total_weight)
        if gain * self.shift_squared > SERIES_ERROR and log_weight + gain > negligible:
            return log_weight + self.maximise(curvature)
        if self.shift_squared < 0.25:
            if self.binary:
                gain -= skew * (along / (curvature * self.total_weight)) ** 3 / 6
            else:
                gain += self.stretch * pull[self.q - 1] ** 3 / 6
            gain -= (volume + dot(&self.tilt[0], pull, self.q) / curvature) / 2
        return log_weight + gain

    cdef double maximise(self, double curvature) noexcept nogil:
        """The gain by Newton steps over everyone, for a shift too large for the series."""
        cdef Py_ssize_t i, j
        cdef double gain = 0, step_gain, length = 1, volume = 0, slope
        cdef double* direction = &self.direction[0]
        memcpy(&self.saved[0], &self.state[0], self.n * sizeof(double))
        memcpy(direction, &self.pull[0], self.q * sizeof(double))
        for _ in range(40):
            for j in range(self.q):
                self.step[j] = length * direction[j] / curvature
            self.begin()
            step_gain = self.try_step()
            if not step_gain > 0.2 * dot(&self.step[0], direction, self.q):
                length /= 2
                continue
            self.commit()
            gain, length = gain + step_gain, min(2 * length, 1)
            self.gradient(False, direction)
            if self.binary:
                curvature = volume = 0
                for i in range(self.n):
                    slope = self.scratch[i] * (1 - self.scratch[i])
                    curvature += slope / self.total_weight
                    volume += slope * self.leverage[i]
                volume = self.q * log(volume / self.q)
            if dot(direction, direction, self.q) < 0.1 * curvature:
                gain += dot(direction, direction, self.q) / (2 * curvature)
                break
        memcpy(&self.state[0], &self.saved[0], self.n * sizeof(double))
        self.coefficients[:] = 0
        return gain - volume / 2
