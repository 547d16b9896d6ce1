"""The one-dimensional integrals of expectation propagation."""

import numpy as np

from hlasso_laplace cimport Tilted, excess, tilt
from libc.math cimport sqrt
from normal cimport log_normal_density, normal_cdf
from vector cimport exp

# The logistic function as a mixture of normal distribution functions, to within 3e-9
# (Monahan and Stefanski 1992). Unlike quadrature, it integrates against a normal of any width.
cdef double[8] SHARES = [
    0.003246343272134, 0.051517477033972, 0.195077912673858, 0.315569823632818,
    0.274149576158423, 0.131076880695470, 0.027912418727972, 0.001449567805354,
]
cdef double[8] SLOPES = [
    1.365340806296348, 1.059523971016916, 0.830791313765644, 0.650732166639391,
    0.508135425366489, 0.396313345166341, 0.308904252267995, 0.238212616409306,
]


def laplace_moments(const double[::1] z, const double[::1] rate):
    """Rows: the log Bayes factor, mean, variance and mean size of each tilted distribution."""
    cdef double[:, ::1] moments = np.empty((4, z.shape[0]))
    cdef Py_ssize_t j
    cdef Tilted tilted
    with nogil:
        for j in range(z.shape[0]):
            tilted = tilt(z[j], rate[j])
            moments[0, j] = tilted.log_bf
            moments[1, j] = tilted.mean
            moments[2, j] = tilted.variance
            moments[3, j] = tilted.size
    return np.asarray(moments)


cdef double excess_tail(double bound, double x) noexcept nogil:
    """P(excess > x)."""
    if bound < 0:
        return normal_cdf(-bound - x) / normal_cdf(-bound)
    return exp(-x * (bound + 0.5 * x)) * excess(bound + x).mills_ratio / excess(bound).mills_ratio


cdef double tail_above(double z, double rate, double positive, double x) noexcept nogil:
    if x >= 0:
        return positive * excess_tail(rate - z, x)
    return 1 - (1 - positive) * excess_tail(rate + z, -x)


def upper_quantiles(const double[::1] z, const double[:, ::1] rates, const double[::1] share):
    """The 97.5% point of each mixture of two tilted distributions; `share` is the second's."""
    cdef double[::1] quantiles = np.empty(z.shape[0])
    cdef Py_ssize_t j, _
    cdef Tilted first, second
    cdef double x, step, gap, tail
    with nogil:
        for j in range(z.shape[0]):
            first, second = tilt(z[j], rates[0, j]), tilt(z[j], rates[1, j])
            gap = second.mean - first.mean
            x = first.mean + share[j] * gap
            # By Cantelli's inequality the point is from -0.16 to 6.24 deviations off the mean.
            step = 3.2 * sqrt(
                first.variance
                + share[j] * (second.variance - first.variance + (1 - share[j]) * gap * gap)
            )
            x += 0.95 * step
            for _ in range(22):
                step /= 2
                tail = (1 - share[j]) * tail_above(z[j], rates[0, j], first.positive, x)
                if share[j] > 0:
                    tail += share[j] * tail_above(z[j], rates[1, j], second.positive, x)
                x += step if tail > 0.025 else -step
            quantiles[j] = x
    return np.asarray(quantiles)


def logistic_derivatives(const double[::1] mean, const double[::1] variance):
    """Rows: the slope and minus the curvature in `mean` of log E expit(N(mean, variance))."""
    cdef double[:, ::1] derivatives = np.empty((2, mean.shape[0]))
    cdef Py_ssize_t i, k
    cdef double centre, slope, density, mass, first, second
    with nogil:
        for i in range(mean.shape[0]):
            # Thirty standard deviations on the wrong side, the integral would underflow.
            centre = max(mean[i], -30 * sqrt(SLOPES[7] ** -2 + variance[i]))
            mass = first = second = 0
            for k in range(8):
                slope = SLOPES[k] / sqrt(1 + SLOPES[k] * SLOPES[k] * variance[i])
                density = SHARES[k] * slope * exp(log_normal_density(slope * centre))
                mass += SHARES[k] * normal_cdf(slope * centre)
                first += density
                second += density * slope * slope * centre
            derivatives[0, i] = first / mass
            derivatives[1, i] = max((first / mass) ** 2 + second / mass, 0)
    return np.asarray(derivatives)
