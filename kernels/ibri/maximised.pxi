# The AIC approximation: a model's likelihood is its maximum, less one for each gene's load.
#
# Newton's method runs over the people who carry an included variant. Everyone else enters through
# the quadratic in the coefficients that they have at the null.

cdef enum:
    MOST_LOADS = 32  # a model with more genes than this is given no mass


cdef bint solve(double* matrix, double* x, Py_ssize_t size) noexcept nogil:
    """Overwrites x with matrix⁻¹ x, from the lower triangle of a positive definite matrix."""
    cdef Py_ssize_t i, j
    cdef double* row
    for i in range(size):
        row = matrix + i * size
        for j in range(i):
            row[j] = (row[j] - dot(row, matrix + j * size, j)) / matrix[j * size + j]
        row[i] -= dot(row, row, i)
        if not row[i] > 0:
            return False
        row[i] = sqrt(row[i])
        x[i] = (x[i] - dot(row, x, i)) / row[i]
    for i in range(size - 1, -1, -1):
        x[i] /= matrix[i * size + i]
        for j in range(i):
            x[j] -= matrix[i * size + j] * x[i]
    return True


cdef class Maximised(Likelihood):
    cdef bint signed_loads, reverses, is_known
    cdef double known
    cdef const int64_t[::1] gene
    cdef int8_t[::1] gamma
    cdef int64_t[::1] included, place, touched, genes
    cdef Py_ssize_t n_included, n_touched, size
    cdef const double[::1] predictor
    cdef double[:, ::1] design
    cdef double[::1] estimate, attempt, newton, hessian

    def __init__(self, trait, columns, column, gene, signed_loads):
        Likelihood.__init__(self, trait, columns, column)
        size = self.q + MOST_LOADS
        self.gene, self.signed_loads, self.has_loads = gene, signed_loads, False
        self.gamma = np.zeros(len(gene), np.int8)
        self.included, self.genes = np.empty(len(gene), np.int64), np.empty(size, np.int64)
        self.place, self.touched = np.full((2, self.n), -1, np.int64)
        self.predictor = np.log(np.maximum(trait.state, 1e-300)) if self.binary else trait.state
        self.design, self.hessian = np.empty((self.n, size)), np.empty(size * size)
        self.estimate, self.attempt, self.newton = np.empty((3, size))

    cdef Ratios compare(self, Py_ssize_t v, double effect, int current) noexcept nogil:
        cdef Ratios ratios = log_ratios(0, 0)
        cdef double zero
        if current == 0 and self.is_known:
            zero = self.known
        else:
            self.move(v, effect, current, 0)
            zero = self.objective(-1)
        self.move(v, effect, 0, 1)
        ratios.plus, ratios.plus_reverses = self.objective(self.gene[v]) - zero, self.reverses
        self.move(v, effect, 1, -1)
        ratios.minus, ratios.minus_reverses = self.objective(self.gene[v]) - zero, self.reverses
        self.move(v, effect, -1, current)
        self.known, self.is_known = zero, current == 0
        return ratios

    cdef void move(self, Py_ssize_t v, double effect, int old, int new) noexcept nogil:
        """Keeps the included rows in order, so that rounding never depends on history."""
        cdef Py_ssize_t k = 0, j
        while k < self.n_included and self.included[k] < v:
            k += 1
        if new and not old:
            for j in range(self.n_included, k, -1):
                self.included[j] = self.included[j - 1]
            self.included[k] = v
            self.n_included += 1
        elif old and not new:
            self.n_included -= 1
            for j in range(k, self.n_included):
                self.included[j] = self.included[j + 1]
        self.gamma[v], self.is_known = new, False

    cdef void rebuild(self) noexcept nogil:
        """Empties the model."""
        self.gamma[:] = 0
        self.n_included, self.is_known = 0, False

    cdef double evidence(self) noexcept nogil:
        return self.fit(False) - self.fit(True)

    cdef double heat(self, double strength) noexcept nogil:
        cdef double rise = strength - self.strength
        self.strength, self.is_known = strength, False
        return rise * self.evidence()

    cdef double objective(self, Py_ssize_t gene) noexcept nogil:
        """Also sets `reverses`: whether that gene's fitted load is negative."""
        cdef Py_ssize_t j
        cdef double value = 0
        if self.strength < 1:
            value = (1 - self.strength) * self.fit(True)
        if self.strength > 0:
            value += self.strength * self.fit(False)
        self.reverses = False
        for j in range(self.q, self.size):
            self.reverses |= self.genes[j] == gene and self.estimate[j] < 0
        return value

    cdef bint gather(self, bint without_capped) noexcept nogil:
        """Builds the design of the carriers: the basis, then one risk index for each gene."""
        cdef Py_ssize_t k, v, r, e, i, t
        for t in range(self.n_touched):
            self.place[self.touched[t]] = -1
        self.n_touched, self.size = 0, self.q
        for k in range(self.n_included):
            v = self.included[k]
            if without_capped and self.capped[v]:
                continue
            if self.size == self.q or self.genes[self.size - 1] != self.gene[v]:
                if self.size == self.q + MOST_LOADS:
                    return False
                self.genes[self.size] = self.gene[v]
                self.size += 1
            for r in range(self.run_start[self.column[v]], self.run_start[self.column[v] + 1]):
                for e in range(self.entry_start[r], self.entry_start[r + 1]):
                    i = self.sample[e]
                    if self.place[i] < 0:
                        t = self.n_touched
                        self.place[i], self.touched[t], self.n_touched = t, i, t + 1
                        memcpy(&self.design[t, 0], &self.by_person[i, 0], self.q * sizeof(double))
                        memset(&self.design[t, self.q], 0, MOST_LOADS * sizeof(double))
                    self.design[self.place[i], self.size - 1] += self.gamma[v] * self.value[r]
        return True

    cdef double expand(self, const double* point) noexcept nogil:
        """The log likelihood over the null's, with its gradient in `newton` and its Hessian."""
        cdef Py_ssize_t t, i, j, k, q = self.q, size = self.size
        cdef double shift, eta, slope, curvature, null_slope, null_curvature
        cdef double stretched = self.stretch * point[q - 1]
        cdef double value = -dot(point, point, q) / 2
        cdef const double* row
        memset(&self.hessian[0], 0, size * size * sizeof(double))
        for j in range(size):
            self.newton[j] = -point[j] if j < q else 0
            self.hessian[j * size + j] = 1 if j < q else 1e-9
        value += self.power * (log1p(stretched) - stretched + stretched ** 2 / 2)
        self.newton[q - 1] += self.power * self.stretch * stretched ** 2 / (1 + stretched)
        for t in range(self.n_touched):
            i, row = self.touched[t], &self.design[t, 0]
            shift = dot(row, point, q)
            eta = self.predictor[i] + shift + dot(row + q, point + q, size - q)
            null_slope, null_curvature = self.slope(self.base[i]), self.weight[i]
            if self.binary:
                slope = expit(eta)
                curvature = slope * (1 - slope)
                value -= softplus(eta) + log(1 - null_slope)
            else:
                slope, curvature = eta, 1
                value -= (eta * eta - null_slope * null_slope) / 2
            value += shift * (null_slope + shift * null_curvature / 2)
            for j in range(size):
                self.newton[j] -= row[j] * (slope - (j < q) * (null_slope + shift * null_curvature))
                for k in range(j + 1):
                    self.hessian[j * size + k] += (
                        row[j] * row[k] * (curvature - (j < q) * null_curvature)
                    )
        return value

    cdef double newton_step(self) noexcept nogil:
        """Turns the gradient into a step in `attempt`, and returns twice the gain it promises."""
        cdef Py_ssize_t j, size = self.size
        for j in range(self.q, size):
            if not self.signed_loads and self.estimate[j] <= 0 and self.newton[j] <= 0:
                self.hessian[j * size + j] = 1e30
        memcpy(&self.attempt[0], &self.newton[0], size * sizeof(double))
        if not solve(&self.hessian[0], &self.attempt[0], size):
            return 0
        return dot(&self.attempt[0], &self.newton[0], size)

    cdef double fit(self, bint without_capped) noexcept nogil:
        cdef Py_ssize_t j
        cdef double value, proposed, promised, longest
        if not self.gather(without_capped):
            return -1e6
        self.estimate[:] = 0
        value = self.expand(&self.estimate[0])
        for _ in range(60):
            promised = self.newton_step()
            if not promised > 1e-3:
                value += promised / 2
                break
            longest = 3
            for j in range(self.q, self.size):
                longest = max(longest, fabs(self.attempt[j]))
            for j in range(self.size):
                self.attempt[j] = self.estimate[j] + self.attempt[j] * 3 / longest
                if j >= self.q and not self.signed_loads:
                    self.attempt[j] = max(self.attempt[j], 0)
            proposed = self.expand(&self.attempt[0])
            for _ in range(30):
                if proposed >= value - 1e-9:
                    break
                for j in range(self.size):
                    self.attempt[j] = (self.attempt[j] + self.estimate[j]) / 2
                proposed = self.expand(&self.attempt[0])
            value = proposed
            memcpy(&self.estimate[0], &self.attempt[0], self.size * sizeof(double))
        return value - (self.size - self.q)
