"""Gibbs samplers on the superfactors: the trait's coordinates along the eigenvectors of MKM.

Given h² and σ² the superfactors are independent. h² and σ² are drawn with them integrated out,
since given all of them h² could hardly move.
"""

import numpy as np

from draws cimport bit_generator, normal_above
from libc.math cimport sqrt
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_chisquare,
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
)
from vector cimport hot, log

# The prior variance of a covariate's share of the liability, in units of the liability's variance.
# It is vague, yet keeps the posterior proper when a covariate separates cases from controls.
cdef double COVARIATE_VARIANCE = 100


cdef hot spectral_sums(
    const double* values, const double* coordinates, Py_ssize_t n, double ratio, double* sums
) noexcept nogil:
    """The log-determinant and the quadratic form."""
    cdef Py_ssize_t i
    cdef double log_determinant = 0, squares = 0
    for i in range(n):
        log_determinant += log(1 + ratio * values[i])
        squares += coordinates[i] * coordinates[i] / (1 + ratio * values[i])
    sums[0], sums[1] = log_determinant, squares


cdef hot dot(const float* x, const float* y, Py_ssize_t n, double* result) noexcept nogil:
    cdef Py_ssize_t i, quarter = n // 4
    cdef float a = 0, b = 0, c = 0, d = 0
    # Four sums, so that no addition waits for the one before.
    for i in range(quarter):
        a += x[i] * y[i]
        b += x[quarter + i] * y[quarter + i]
        c += x[2 * quarter + i] * y[2 * quarter + i]
        d += x[3 * quarter + i] * y[3 * quarter + i]
    for i in range(4 * quarter, n):
        a += x[i] * y[i]
    result[0] = a + b + c + d


cdef hot add_multiple(float factor, const float* x, Py_ssize_t n, float* total) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += factor * x[i]


cdef class LinearSampler:
    """`values` are the eigenvalues over t, `outside` is the trait's sum of squares off their
    eigenvectors, and `h2[0]` is the state. With `largest` = 0, h² stays fixed.
    """

    cdef const double[::1] values
    cdef double[::1] coordinates, h2
    cdef double outside, freedom, largest, variance
    cdef object generator
    cdef bitgen_t* rng

    def __init__(self, values, coordinates, outside, freedom, largest, h2, generator):
        self.values, self.coordinates, self.outside = values, coordinates, outside
        self.freedom, self.largest, self.h2 = freedom, largest, h2
        self.generator, self.rng = generator, bit_generator(generator)

    cdef void sums(self, double h2, double* sums) noexcept nogil:
        spectral_sums(
            &self.values[0], &self.coordinates[0], self.values.shape[0], h2 / (1 - h2), sums
        )
        sums[1] += self.outside

    cdef double log_density(self, double h2) noexcept nogil:
        cdef double[2] sums
        self.sums(h2, sums)
        return -(sums[0] + self.freedom * log(sums[1])) / 2

    cdef void draw_variances(self) noexcept nogil:
        """h² by a slice that shrinks from the whole range, then σ²."""
        cdef double low = 0, high = self.largest, level, proposal
        cdef double[2] sums
        level = self.log_density(self.h2[0]) - random_standard_exponential(self.rng)
        while high - low > 1e-14:
            proposal = low + (high - low) * random_standard_uniform(self.rng)
            if self.log_density(proposal) >= level:
                self.h2[0] = proposal
                break
            if proposal < self.h2[0]:
                low = proposal
            else:
                high = proposal
        self.sums(self.h2[0], sums)
        self.variance = sums[1] / random_chisquare(self.rng, self.freedom)

    cdef void sweep(self) noexcept nogil:
        self.draw_variances()

    def advance(self, Py_ssize_t sweeps):
        """Draws [sweeps, 2] of h² and σ², and the last sweep's c = t m Py in the eigenvectors.

        Also the means of c, of σ² (t m)² / (1 + m λ) and of σ² t m, end to end.
        """
        cdef Py_ssize_t r = self.values.shape[0], sweep, i
        cdef double[:, ::1] draws = np.empty((sweeps, 2))
        cdef double[::1] totals = np.zeros(2 * r + 1), last = np.empty(r)
        cdef double ratio, gain
        with nogil:
            for sweep in range(sweeps):
                self.sweep()
                draws[sweep, 0], draws[sweep, 1] = self.h2[0], self.variance
                ratio = self.h2[0] / (1 - self.h2[0])
                for i in range(r):
                    gain = ratio / (1 + ratio * self.values[i])
                    last[i] = gain * self.coordinates[i]
                    totals[i] += last[i]
                    totals[r + i] += self.variance * ratio * gain
                totals[2 * r] += self.variance * ratio
        return np.asarray(draws), np.asarray(last), np.asarray(totals) / sweeps


cdef class ProbitSampler(LinearSampler):
    """Albert and Chib's sampler. `axes[r + q, n]` holds the eigenvectors, then the covariates.

    The liabilities get a σ² of their own, which is then divided out (Liu and Wu 1999): without
    that move their common scale, and so h², would drift slowly.
    """

    cdef const float[:, ::1] axes
    cdef const double[::1] signs
    cdef float[::1] liability
    cdef double covariate_squares, covariate_variance

    def __init__(self, values, axes, signs, largest, h2, liability, generator):
        super().__init__(values, np.empty(len(axes)), 0, len(signs), largest, h2, generator)
        self.axes, self.signs, self.liability = axes, signs, liability
        self.covariate_variance = COVARIATE_VARIANCE * len(signs)

    cdef void sums(self, double h2, double* sums) noexcept nogil:
        cdef double variance = 1 + self.covariate_variance / (1 - h2)
        LinearSampler.sums(self, h2, sums)
        sums[0] += (self.axes.shape[0] - self.values.shape[0]) * log(variance)
        sums[1] += self.covariate_squares / variance

    cdef void project(self) noexcept nogil:
        cdef Py_ssize_t axis, n = self.axes.shape[1]
        cdef double left, square
        dot(&self.liability[0], &self.liability[0], n, &left)
        self.covariate_squares = 0
        for axis in range(self.axes.shape[0]):
            dot(&self.axes[axis, 0], &self.liability[0], n, &self.coordinates[axis])
            square = self.coordinates[axis] * self.coordinates[axis]
            left -= square
            if axis >= self.values.shape[0]:
                self.covariate_squares += square
        self.outside = max(left, 0) if self.axes.shape[0] < n else 0

    cdef void sweep(self) noexcept nogil:
        cdef Py_ssize_t axis, i, n = self.axes.shape[1]
        cdef double sd, h2, prior, kept, factor
        self.project()
        self.draw_variances()
        sd, h2, self.variance = sqrt(self.variance), self.h2[0], 1
        self.liability[:] = 0
        for axis in range(self.axes.shape[0]):
            self.coordinates[axis] /= sd
            prior = h2 * self.values[axis] if axis < self.values.shape[0] else (
                self.covariate_variance
            )
            kept = prior / (prior + 1 - h2)
            factor = kept * self.coordinates[axis] + sqrt(kept) * random_standard_normal(self.rng)
            add_multiple(factor, &self.axes[axis, 0], n, &self.liability[0])
        for i in range(n):
            self.liability[i] += self.signs[i] * normal_above(
                self.rng, -self.signs[i] * self.liability[i]
            )
