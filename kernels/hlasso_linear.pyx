"""Algebra that BLAS lacks, or on matrices too small for it to pay."""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memset
from vector cimport hot


cdef extern from * nogil:
    """
    typedef double bhgen_four __attribute__((vector_size(32), aligned(8), may_alias));
    #define BHGEN_ZERO ((bhgen_four){0})
    """
    ctypedef double lanes "bhgen_four"
    const lanes ZERO "BHGEN_ZERO"


cdef inline double total(const lanes* values) noexcept nogil:
    cdef const double* each = <const double*>values
    return (each[0] + each[1]) + (each[2] + each[3])


cdef hot invert_factor(
    const double* matrix, const double* ridge, Py_ssize_t size, double* inverse, double* row,
    double* weights,
) noexcept nogil:
    """Row i of the inverse factor is what is left of variable i after those before it.

    Earlier rows are taken four at a time. `size` is a multiple of four, and all that is past a
    diagonal or not yet found is zero.
    """
    cdef Py_ssize_t i, j, k, four
    cdef double pivot, w, x, y, z
    cdef lanes a, b, c, d, value
    cdef Py_ssize_t width = size // 4
    cdef const lanes* given
    cdef const lanes* earlier
    for i in range(size):
        given, pivot = <const lanes*>(matrix + i * size), matrix[i * size + i]
        memset(row, 0, size * sizeof(double))
        for four in range((i + 3) // 4):
            earlier = <const lanes*>(inverse + 4 * four * size)
            a = b = c = d = ZERO
            for k in range(four + 1):
                value = given[k]
                a, b = a + earlier[k] * value, b + earlier[width + k] * value
                c, d = c + earlier[2 * width + k] * value, d + earlier[3 * width + k] * value
            weights[4 * four], weights[4 * four + 1] = total(&a), total(&b)
            weights[4 * four + 2], weights[4 * four + 3] = total(&c), total(&d)
        for j in range(i):
            pivot -= weights[j] * weights[j]
        for four in range((i + 3) // 4):
            earlier = <const lanes*>(inverse + 4 * four * size)
            w, x = weights[4 * four], weights[4 * four + 1]
            y, z = weights[4 * four + 2], weights[4 * four + 3]
            for k in range(four + 1):
                (<lanes*>row)[k] -= (w * earlier[k] + x * earlier[width + k]) + (
                    y * earlier[2 * width + k] + z * earlier[3 * width + k]
                )
        row[i] = 1
        # Rounding may push the pivot of a duplicate variant below its true floor.
        pivot = 1.0 / sqrt(max(pivot, 0) + ridge[i])
        for k in range(i + 1):
            inverse[i * size + k] = row[k] * pivot


def inverse_factors(const double[:, :, ::1] matrices, const double[:, ::1] ridges):
    """For each semi-definite A, the lower triangle M with MᵀM = (A + diag(ridge))⁻¹."""
    cdef Py_ssize_t size = matrices.shape[1], b
    spare = 3 - (size + 3) % 4
    if spare:
        padded = np.pad(matrices, [(0, 0), (0, spare), (0, spare)])
        ridges = np.pad(ridges, [(0, 0), (0, spare)], constant_values=1)
        return inverse_factors(padded, ridges)[:, :size, :size]
    cdef double[:, :, ::1] inverses = np.zeros((matrices.shape[0], size, size))
    cdef double[::1] row = np.empty(size), weights = np.empty(size)
    with nogil:
        for b in range(matrices.shape[0]):
            invert_factor(
                &matrices[b, 0, 0], &ridges[b, 0], size, &inverses[b, 0, 0], &row[0], &weights[0]
            )
    return np.asarray(inverses)


cdef inline void add_square(
    const float* factor, Py_ssize_t size, const float* vector, float* result
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef float half
    for i in range(size):
        half = 0
        for j in range(size):
            half += factor[i * size + j] * vector[j]
        for j in range(size):
            result[j] += half * factor[i * size + j]


cdef hot add_squares(
    const float* factors, Py_ssize_t count, Py_ssize_t size, const float* vectors, float* results
) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(count):
        if size == 8:  # the commonest, whose loops pay only when unrolled
            add_square(factors + 64 * b, 8, vectors + 8 * b, results + 8 * b)
        else:
            add_square(factors + size * size * b, size, vectors + size * b, results + size * b)


def times_inverses(const float[:, :, ::1] factors, vector):
    """MᵀM times a vector, for the M with these diagonal blocks. A short vector ends in zeros."""
    cdef Py_ssize_t count = factors.shape[0], size = factors.shape[1]
    both = np.zeros((2, count * size), np.float32)
    both[0, :len(vector)] = vector
    cdef float[:, ::1] rows = both
    with nogil:
        add_squares(&factors[0, 0, 0], count, size, &rows[0, 0], &rows[1, 0])
    return both[1, :len(vector)]


cdef hot descend(
    const double* gram,
    const double* penalty,
    Py_ssize_t size,
    double tolerance,
    Py_ssize_t sweeps,
    double* slope,
    double* effects,
) noexcept nogil:
    cdef Py_ssize_t _, j, k
    cdef double curvature, pull, step, largest
    for _ in range(sweeps):
        largest = 0
        for j in range(size):
            curvature = gram[j * size + j]
            pull = slope[j] + curvature * effects[j]
            if fabs(pull) <= penalty[j]:
                step = -effects[j]
            else:
                step = (pull - (penalty[j] if pull > 0 else -penalty[j])) / curvature - effects[j]
            if step != 0:
                effects[j] += step
                largest = max(largest, curvature * step * step)
                for k in range(size):
                    slope[k] -= step * gram[j * size + k]
        if largest < tolerance:
            return


def coordinate_descent(
    const double[:, ::1] gram,
    const double[::1] slope,
    const double[::1] penalty,
    const double[::1] start,
    double tolerance,
    Py_ssize_t sweeps,
):
    """Minimises dᵀ gram d / 2 − slopeᵀ d + Σ penalty |b| over b = start + d."""
    cdef double[::1] effects = np.array(start), remaining = np.array(slope)
    with nogil:
        descend(
            &gram[0, 0], &penalty[0], gram.shape[0], tolerance, sweeps, &remaining[0], &effects[0]
        )
    return np.asarray(effects)
