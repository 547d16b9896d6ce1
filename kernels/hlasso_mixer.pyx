"""Anderson's method for the sites of expectation propagation."""

import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy
from vector cimport hot

cdef enum:
    MEMORY = 6

# Variants in LD that all shed their precision at once would leave the Gaussian improper.
cdef double GREATEST_FALL = 0.6


cdef hot rescale(
    const double* step, const double* means, const double* deviations, Py_ssize_t m, double* out
) noexcept nogil:
    """A step's effect on each marginal, free of units."""
    cdef Py_ssize_t i
    for i in range(m):
        out[i] = step[i] * deviations[i] * deviations[i]
        out[m + i] = (step[m + i] - step[i] * means[i]) * deviations[i]


cdef hot dot(const double* a, const double* b, Py_ssize_t size, double* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(size):
        total += a[i] * b[i]
    out[0] = total


cdef hot add(
    const double* a, double weight, const double* b, Py_ssize_t size, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = a[i] + weight * b[i]


cdef void best_blend(
    const double* rows, const double* wanted, int count, Py_ssize_t size, double* blend
) noexcept nogil:
    """Least squares with a slight ridge, by elimination. A row of zeros gets no weight."""
    cdef double[MEMORY][MEMORY] gram
    cdef int i, j, k
    for i in range(count):
        dot(rows + i * size, wanted, size, &blend[i])
        for j in range(i, count):
            dot(rows + i * size, rows + j * size, size, &gram[i][j])
        gram[i][i] = gram[i][i] * (1 + 1e-6) + 1e-300
    for i in range(count):
        for j in range(i + 1, count):
            blend[j] -= gram[i][j] / gram[i][i] * blend[i]
            for k in range(j, count):
                gram[j][k] -= gram[i][j] / gram[i][i] * gram[i][k]
    for i in reversed(range(count)):
        for j in range(i + 1, count):
            blend[i] -= gram[i][j] * blend[j]
        blend[i] /= gram[i][i]


cdef class Mixer:
    """Moves to the blend of recent sites [2, m] that best cancels their steps.

    It steadies the swings of variants in LD and hastens the slow directions. `of_steps` and
    `of_targets` hold the last few differences between rounds, in no order. A target is where the
    plain damped step would lead.
    """

    cdef double[:, ::1] of_steps, of_targets, scaled
    cdef double[::1] step, last_step, last_target, wanted, deviations
    cdef int rounds
    cdef double damping
    cdef readonly double last_size

    def __init__(self, Py_ssize_t m):
        self.of_steps, self.of_targets, self.scaled = np.empty((3, MEMORY, 2 * m))
        self.step, self.last_step, self.last_target, self.wanted = np.empty((4, 2 * m))
        self.deviations = np.empty(m)
        self.rounds, self.damping, self.last_size = 0, 0.8, INFINITY

    cdef void extrapolate(self, const double* means, Py_ssize_t m, double* target) noexcept nogil:
        cdef int k, count = min(self.rounds, <int>MEMORY), slot = (self.rounds - 1) % MEMORY
        cdef double[MEMORY] blend
        if count:
            add(&self.step[0], -1, &self.last_step[0], 2 * m, &self.of_steps[slot, 0])
            add(target, -1, &self.last_target[0], 2 * m, &self.of_targets[slot, 0])
        memcpy(&self.last_step[0], &self.step[0], 2 * m * sizeof(double))
        memcpy(&self.last_target[0], target, 2 * m * sizeof(double))
        for k in range(count):
            rescale(&self.of_steps[k, 0], means, &self.deviations[0], m, &self.scaled[k, 0])
        best_blend(&self.scaled[0, 0], &self.wanted[0], count, 2 * m, blend)
        for k in range(count):
            add(target, -blend[k], &self.of_targets[k, 0], 2 * m, target)

    def next(
        self,
        const double[:, ::1] sites,
        const double[:, ::1] matched,
        const double[::1] means,
        const double[::1] precisions,
    ):
        """`means` and `precisions` are the Gaussian's, and give the steps their scale."""
        cdef Py_ssize_t i, m = sites.shape[1]
        cdef double size, share
        result = np.empty((2, m))
        cdef double[:, ::1] target = result
        with nogil:
            for i in range(m):
                self.deviations[i] = 1 / sqrt(precisions[i])
            add(&matched[0, 0], -1, &sites[0, 0], 2 * m, &self.step[0])
            rescale(&self.step[0], &means[0], &self.deviations[0], m, &self.wanted[0])
            dot(&self.wanted[0], &self.wanted[0], 2 * m, &size)
            if sqrt(size) > 1.5 * self.last_size:
                self.rounds, self.damping = 0, max(0.8 * self.damping, 0.3)
            add(&sites[0, 0], self.damping, &self.step[0], 2 * m, &target[0, 0])
            self.extrapolate(&means[0], m, &target[0, 0])
            self.last_size, self.rounds = sqrt(size), self.rounds + 1
            for i in range(m):
                if target[0, i] < (1 - GREATEST_FALL) * sites[0, i]:
                    share = GREATEST_FALL * sites[0, i] / (sites[0, i] - target[0, i])
                    target[0, i] = (1 - GREATEST_FALL) * sites[0, i]
                    target[1, i] = sites[1, i] + share * (target[1, i] - sites[1, i])
        return result
