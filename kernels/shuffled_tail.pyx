"""The tail of a weighted sum of draws from one histogram, by inverting its Fourier transform.

Unlike a saddlepoint, this follows the lumps that a few carriers and a few outliers make.
"""

import numpy as np

from libc.math cimport M_PI, cos, fabs, sin, sqrt
from vector cimport exp, hot


cdef inline double complex times_power(
    double complex product, double complex base, Py_ssize_t exponent
) noexcept nogil:
    while exponent:
        if exponent & 1:
            product *= base
        base *= base
        exponent >>= 1
    return product


cdef hot rotate(
    double* phases, const double* shares, Py_ssize_t n, double complex* mean
) noexcept nogil:
    """`phases[4, n]` holds n complex numbers and their steps. Advances and averages them."""
    cdef Py_ssize_t i
    cdef double x, y, real = 0, imaginary = 0
    for i in range(n):
        x = phases[i] * phases[2 * n + i] - phases[n + i] * phases[3 * n + i]
        y = phases[i] * phases[3 * n + i] + phases[n + i] * phases[2 * n + i]
        phases[i], phases[n + i] = x, y
        real += shares[i] * x
        imaginary += shares[i] * y
    mean[0] = real + 1j * imaginary


def two_sided_tail(
    const double[::1] weights, const double[::1] counts, const double[::1] values,
    const double[::1] shares, double blur, double z,
):
    """P(|S| ≥ z) to about 1e-8, where S = Σ_b Σ_{counts[b] times} weights[b] · Y + N(0, blur).

    Each Y is one of `values`, with probabilities `shares`. S has mean 0 and variance near 1.
    """
    cdef Py_ssize_t bins = weights.shape[0], n = values.shape[0], b, i, point
    cdef double[:, :, ::1] phases = np.empty((bins, 4, n))
    cdef double largest = 0, step, t, inside
    cdef double complex transform, mean
    with nogil:
        for b in range(bins):
            for i in range(n):
                largest = max(largest, fabs(weights[b] * values[i]))
        # The trapezoid rule wraps S round a circle, which must be longer than S can reach.
        step = 2 * M_PI / (z + 4 * largest + 12)
        for b in range(bins):
            for i in range(n):
                t = step * weights[b] * values[i]
                phases[b, 0, i], phases[b, 1, i] = 1, 0
                phases[b, 2, i], phases[b, 3, i] = cos(t), sin(t)
        inside = z * step / 2
        for point in range(1, <Py_ssize_t>(5.5 / (sqrt(blur) * step)) + 1):
            t = point * step
            transform = exp(-blur * t * t / 2)
            for b in range(bins):
                rotate(&phases[b, 0, 0], &shares[0], n, &mean)
                transform = times_power(transform, mean, <Py_ssize_t>counts[b])
            inside += transform.real * sin(z * t) / point
            if fabs(transform.real) + fabs(transform.imag) < 1e-10:
                break
    return 1 - 2 * inside / M_PI
