"""Dense algebra on matrices too small for BLAS to pay."""

import numpy as np

from libc.math cimport fabs, sqrt
from vector cimport hot


cdef hot invert_factor(
    const double* matrix, const double* ridge, Py_ssize_t size, double* inverse, double* column
) noexcept nogil:
    """Row i of the inverse factor is what is left of variable i after those before it."""
    cdef Py_ssize_t i, j, k
    cdef double total, pivot
    cdef double* row
    cdef const double* earlier
    for i in range(size):
        row = inverse + i * size
        pivot = matrix[i * size + i]
        for j in range(i):
            earlier = inverse + j * size
            total = 0
            # Rows are zero past the diagonal, so a length that suits the vector unit is safe.
            for k in range(min((j | 3) + 1, size)):
                total += earlier[k] * matrix[i * size + k]
            column[j] = total
            pivot -= total * total
        for j in range(i):
            earlier = inverse + j * size
            for k in range(min((j | 3) + 1, size)):
                row[k] -= column[j] * earlier[k]
        row[i] = 1
        # Rounding may push the pivot of a duplicate variant below its true floor.
        pivot = 1.0 / sqrt(max(pivot, 0) + ridge[i])
        for k in range(i + 1):
            row[k] *= pivot


def inverse_factors(const double[:, :, ::1] matrices, const double[:, ::1] ridges):
    """For each semi-definite A, the lower triangle M with MᵀM = (A + diag(ridge))⁻¹."""
    cdef Py_ssize_t size = matrices.shape[1], b
    cdef double[:, :, ::1] inverses = np.zeros((matrices.shape[0], size, size))
    cdef double[::1] column = np.empty(size)
    with nogil:
        for b in range(matrices.shape[0]):
            invert_factor(&matrices[b, 0, 0], &ridges[b, 0], size, &inverses[b, 0, 0], &column[0])
    return np.asarray(inverses)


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
