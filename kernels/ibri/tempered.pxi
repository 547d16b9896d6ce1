# The likelihood along a path: strength × log L + (1 − strength) × log L without the capped rows.

cdef class Tempered(Likelihood):
    """While `is_tempered` is off it is the plain likelihood, at no cost."""

    cdef Likelihood reduced

    def __init__(self, trait, columns, column):
        Likelihood.__init__(self, trait, columns, column)
        self.reduced = Likelihood(trait, columns, column)

    cdef inline double mix(self, double full, double reduced) noexcept nogil:
        return self.strength * full + (1 - self.strength) * reduced

    cdef Ratios compare(self, Py_ssize_t v, double effect, int current) noexcept nogil:
        cdef Ratios ratios = Likelihood.compare(self, v, effect, current)
        cdef Ratios reduced = log_ratios(0, 0)
        if self.is_tempered:
            ratios = in_logs(ratios)
            if not self.capped[v]:
                reduced = in_logs(self.reduced.compare(v, effect, current))
            ratios.plus = self.mix(ratios.plus, reduced.plus)
            ratios.minus = self.mix(ratios.minus, reduced.minus)
        return ratios

    cdef void move(self, Py_ssize_t v, double effect, int old, int new) noexcept nogil:
        Likelihood.move(self, v, effect, old, new)
        if self.is_tempered and not self.capped[v]:
            self.reduced.move(v, effect, old, new)

    cdef void begin(self) noexcept nogil:
        Likelihood.begin(self)
        if self.is_tempered:
            self.reduced.begin()

    cdef void add(self, Py_ssize_t v, double amount) noexcept nogil:
        Likelihood.add(self, v, amount)
        if self.is_tempered and not self.capped[v]:
            self.reduced.add(v, amount)

    cdef double try_step(self) noexcept nogil:
        if not self.is_tempered:
            return Likelihood.try_step(self)
        memcpy(&self.reduced.step[0], &self.step[0], self.q * sizeof(double))
        return self.mix(Likelihood.try_step(self), self.reduced.try_step())

    cdef double try_change(self) noexcept nogil:
        cdef Py_ssize_t j
        if not self.is_tempered:
            return Likelihood.try_change(self)
        if self.is_sparse():
            return self.mix(self.try_sparse(), self.reduced.try_sparse())
        self.regress_change()
        self.reduced.regress_change()
        for j in range(self.q):
            self.step[j] = self.mix(self.step[j], self.reduced.step[j])
        return self.try_step()

    cdef void commit(self) noexcept nogil:
        Likelihood.commit(self)
        if self.is_tempered:
            self.reduced.commit()

    cdef void gradient(self, bint of_trial, double* out) noexcept nogil:
        cdef Py_ssize_t j
        Likelihood.gradient(self, of_trial, out)
        if self.is_tempered:
            self.reduced.gradient(of_trial, &self.scratch[0])
            for j in range(self.q):
                out[j] = self.mix(out[j], self.scratch[j])

    cdef void rebuild(self) noexcept nogil:
        Likelihood.rebuild(self)
        if self.is_tempered:
            memcpy(&self.reduced.coefficients[0], &self.coefficients[0], self.q * sizeof(double))
            self.reduced.rebuild()

    cdef double evidence(self) noexcept nogil:
        cdef const double* full = &self.state[0]
        cdef const double* reduced = &self.reduced.state[0]
        cdef double gain
        if not self.binary:
            return (dot(reduced, reduced, self.n) - dot(full, full, self.n)) / 2
        compare_states(full, reduced, self.n, &gain)
        return gain

    cdef double heat(self, double strength) noexcept nogil:
        """The coefficients move along, as far as the capped rows in `change` pull them."""
        cdef Py_ssize_t j
        cdef double rise = strength - self.strength, gain = rise * self.evidence()
        self.strength = strength
        self.regress_change()
        if dot(&self.step[0], &self.step[0], self.q) * rise ** 2 > 1e-4:
            for j in range(self.q):
                self.step[j] *= rise
            self.begin()
            gain += self.try_step()
            self.commit()
        return gain
