"""Algebra that BLAS lacks, or on matrices too small for it to pay."""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset
from vector cimport hot, merged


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


cdef inline merged invert_factor(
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


cdef hot invert_padded(
    const double* matrix, const double* ridge, Py_ssize_t size, double* inverse, double* work
) noexcept nogil:
    if size == 8:  # the commonest, whose loops pay only when unrolled
        invert_factor(matrix, ridge, 8, inverse, work, work + 8)
    else:
        invert_factor(matrix, ridge, size, inverse, work, work + size)


def inverse_factors(const double[:, :, ::1] matrices, const double[:, ::1] ridges):
    """For each semi-definite A, the lower triangle M with MᵀM = (A + diag(ridge))⁻¹."""
    cdef Py_ssize_t count = matrices.shape[0], size = matrices.shape[1], b, i
    cdef Py_ssize_t whole = (size + 3) // 4 * 4
    result = np.zeros((count, whole, whole))
    cdef double[:, :, ::1] inverses = result
    cdef double[:, ::1] work = np.zeros((whole + 3, whole))
    cdef double* ridge = &work[whole, 0]
    with nogil:
        for b in range(count):
            for i in range(whole):
                ridge[i] = ridges[b, i] if i < size else 1
            for i in range(size):
                memcpy(&work[i, 0], &matrices[b, i, 0], size * sizeof(double))
            invert_padded(&work[0, 0], ridge, whole, &inverses[b, 0, 0], ridge + whole)
    return result[:, :size, :size]


cdef inline merged invert_block(
    const double* gram, double weight, const double* ridge, Py_ssize_t size, double* work,
    float* factor, double* variances,
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* inverse = work + size * size
    for i in range(size * size):
        work[i], inverse[i] = weight * gram[i], 0
    invert_padded(work, ridge, size, inverse, inverse + size * size)
    for i in range(size * size):
        factor[i] = inverse[i]
    memset(variances, 0, size * sizeof(double))
    for i in range(size):
        for j in range(size):
            variances[j] += inverse[i * size + j] * inverse[i * size + j]


cdef hot invert_each(
    const double* grams, const double* weights, const double* ridges, Py_ssize_t count,
    Py_ssize_t size, double* work, float* factors, double* variances,
) noexcept nogil:
    cdef Py_ssize_t b
    for b in range(count):
        if size == 8:
            invert_block(grams, weights[b], ridges, 8, work, factors, variances)
        else:
            invert_block(grams, weights[b], ridges, size, work, factors, variances)
        grams, factors = grams + size * size, factors + size * size
        ridges, variances = ridges + size, variances + size


def invert_blocks(
    const double[:, :, ::1] grams,
    const double[::1] weights,
    const double[:, ::1] ridges,
    float[:, :, ::1] factors,
    double[:, ::1] variances,
):
    """Fills in `inverse_factors` of each weight · gram, and the diagonal of its MᵀM.

    The blocks' size is a multiple of four.
    """
    cdef Py_ssize_t size = grams.shape[1]
    cdef double[::1] work = np.empty(2 * size * (size + 1))
    with nogil:
        invert_each(
            &grams[0, 0, 0], &weights[0], &ridges[0, 0], grams.shape[0], size, &work[0],
            &factors[0, 0, 0], &variances[0, 0],
        )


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
        if size == 8:
            add_square(factors + 64 * b, 8, vectors + 8 * b, results + 8 * b)
        else:
            add_square(factors + size * size * b, size, vectors + size * b, results + size * b)


def times_inverses(
    const float[:, :, ::1] factors, const double[:, ::1] corner, const double[::1] vector
):
    """A block-diagonal matrix times a vector: MᵀM for each factor M, and then `corner`.

    The blocks may reach past their part of the vector.
    """
    cdef Py_ssize_t count = factors.shape[0], size = factors.shape[1], i, j
    cdef Py_ssize_t q = corner.shape[0], p = vector.shape[0] - q
    cdef float[:, ::1] rows = np.zeros((2, count * size), np.float32)
    result = np.zeros(p + q)
    cdef double[::1] product = result
    with nogil:
        for i in range(p):
            rows[0, i] = vector[i]
        add_squares(&factors[0, 0, 0], count, size, &rows[0, 0], &rows[1, 0])
        for i in range(p):
            product[i] = rows[1, i]
        for i in range(q):
            for j in range(q):
                product[p + i] += corner[i, j] * vector[p + j]
    return result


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
