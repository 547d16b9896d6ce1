"""The sites of expectation propagation, and their one-dimensional integrals."""

import numpy as np

from hlasso_laplace cimport Tilted, tilt
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy
from normal cimport log_normal_density, mills
from vector cimport exp, hot, log, wide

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


cdef enum:
    LANES = 256

# Far from zero, neither a Laplace prior nor a logistic term has any curvature.
cdef double LEAST_SITE = 1e-3, LEAST_WEIGHT = 1e-6


cdef wide tilt_all(
    const double* z, const double* rate, Py_ssize_t n, double* out, Py_ssize_t stride
) noexcept nogil:
    """Up to LANES of them. The fields of each go `stride` apart."""
    cdef double fields[5][LANES]
    cdef Py_ssize_t j
    cdef Tilted tilted
    for j in range(n):
        tilted = tilt(z[j], rate[j])
        fields[0][j], fields[1][j], fields[2][j] = tilted.log_bf, tilted.mean, tilted.variance
        fields[3][j], fields[4][j] = tilted.size, tilted.positive
    for j in range(5):
        memcpy(out + j * stride, fields[j], n * sizeof(double))


cdef tilted_fields(const double[::1] z, const double[::1] rate):
    cdef Py_ssize_t part, j, n = z.shape[0]
    cdef double[:, ::1] fields = np.empty((5, n))
    with nogil:
        for part in range((n + LANES - 1) // LANES):
            j = part * LANES
            tilt_all(&z[j], &rate[j], min(<Py_ssize_t>LANES, n - j), &fields[0, j], n)
    return np.asarray(fields)


def laplace_moments(z, rate):
    """Rows: the log Bayes factor, mean, variance and mean size of each tilted distribution."""
    return tilted_fields(z, rate)[:4]


cdef inline double excess_tail(double bound, double x) noexcept nogil:
    """P(excess > x): a ratio of two normal tails, with their densities kept apart."""
    cdef double start = max(bound, 0.0), end = bound + x
    cdef double height = exp(max(0.5 * (start - end) * (start + end), -200.0))
    cdef double whole = exp(max(-0.5 * (bound - start) ** 2, -200.0)) * mills(fabs(bound))
    cdef double part = height * mills(fabs(end))
    whole = 2.5066282746310002 - whole if bound < 0 else whole
    return (2.5066282746310002 - part if end < 0 else part) / whole


cdef wide add_tails(
    const double* z, const double* rate, const double* positive, const double* share,
    const double* x, Py_ssize_t n, double* total,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double side, tail, above, below
    for j in range(n):
        side = copysign(1.0, x[j])
        tail = excess_tail(rate[j] - side * z[j], fabs(x[j]))
        above, below = positive[j] * tail, 1 - (1 - positive[j]) * tail
        total[j] += share[j] * (above if side > 0 else below)


def upper_quantiles(const double[::1] z, const double[:, ::1] rates, share):
    """The 97.5% point of each mixture of two tilted distributions; `share` is the second's."""
    fields, weights = np.stack([tilted_fields(z, rate) for rate in rates]), [1 - share, share]
    gap = fields[1, 1] - fields[0, 1]
    variance = np.sum(weights * fields[:, 2], axis=0) + share * (1 - share) * gap * gap
    # By Cantelli's inequality the point is from -0.16 to 6.24 deviations off the mean.
    cdef double[::1] step = 3.2 * np.sqrt(variance), tail = np.zeros(len(gap))
    cdef double[::1] x = fields[0, 1] + share * gap + 0.95 * np.asarray(step)
    cdef const double[:, ::1] positive = fields[:, 4].copy(), shares = np.array(weights)
    cdef Py_ssize_t j, k, _, n = z.shape[0]
    with nogil:
        for _ in range(22):
            for k in range(2):
                add_tails(&z[0], &rates[k, 0], &positive[k, 0], &shares[k, 0], &x[0], n, &tail[0])
            for j in range(n):
                step[j] /= 2
                x[j] += step[j] if tail[j] > 0.025 else -step[j]
                tail[j] = 0
    return np.asarray(x)


cdef wide logistic_terms(
    const double* mean, const double* variance, Py_ssize_t n, double* slopes, double* curvatures
) noexcept nogil:
    """Up to LANES of them."""
    cdef double mass[LANES]
    cdef double centre[LANES]
    cdef Py_ssize_t i, k
    cdef double share, steep, slope, x, density, tail
    for i in range(n):
        # Thirty standard deviations on the wrong side, the integral would underflow.
        centre[i] = max(mean[i], -30 * sqrt(SLOPES[7] ** -2 + variance[i]))
        mass[i] = slopes[i] = curvatures[i] = 0
    for k in range(8):
        share, steep = SHARES[k], SLOPES[k]
        for i in range(n):
            slope = steep / sqrt(1 + steep * steep * variance[i])
            x = slope * centre[i]
            density = share * exp(max(log_normal_density(x), -600.0))
            tail = density * mills(fabs(x))
            mass[i] += tail if x < 0 else share - tail
            slopes[i] += density * slope
            curvatures[i] += density * slope * slope * x
    for i in range(n):
        slopes[i] /= mass[i]
        curvatures[i] = max(slopes[i] * slopes[i] + curvatures[i] / mass[i], 0.0)


def logistic_derivatives(const double[::1] mean, const double[::1] variance):
    """Rows: the slope and minus the curvature in `mean` of log E expit(N(mean, variance))."""
    cdef Py_ssize_t part, i, n = mean.shape[0]
    cdef double[:, ::1] rows = np.empty((2, n))
    with nogil:
        for part in range((n + LANES - 1) // LANES):
            i = part * LANES
            logistic_terms(
                &mean[i], &variance[i], min(<Py_ssize_t>LANES, n - i), &rows[0, i], &rows[1, i]
            )
    return np.asarray(rows)


cdef wide match_laplace(
    const double* precision, const double* shift, const double* penalty, Py_ssize_t n,
    double* site_precision, double* site_shift,
) noexcept nogil:
    """From 1 to LANES of them."""
    cdef double[LANES] error, z, rate
    cdef double[5][LANES] tilted
    cdef Py_ssize_t j
    cdef double tau
    for j in range(max(n, 1)):
        error[j] = 1 / sqrt(precision[j])
        z[j], rate[j] = shift[j] * error[j], penalty[j] * error[j]
    tilt_all(z, rate, n, tilted[0], LANES)
    for j in range(n):
        site_precision[j] = tau = max(1 / tilted[2][j] - 1, LEAST_SITE) * precision[j]
        site_shift[j] = tilted[1][j] * error[j] * (tau + precision[j]) - shift[j]


cdef wide match_logistic(
    const double* precision, const double* shift, const double* trait, Py_ssize_t n,
    double* site_precision, double* site_shift,
) noexcept nogil:
    """From 1 to LANES of them. Means are signed so that positive agrees with the trait."""
    cdef double[LANES] mean, variance, slope, curvature
    cdef Py_ssize_t i
    cdef double weight
    for i in range(max(n, 1)):
        variance[i] = 1 / precision[i]
        mean[i] = (2 * trait[i] - 1) * shift[i] * variance[i]
    logistic_terms(mean, variance, n, slope, curvature)
    for i in range(n):
        weight = curvature[i] / (1 - curvature[i] * variance[i])
        site_precision[i] = weight = max(weight, LEAST_WEIGHT / (1 + variance[i]))
        site_shift[i] = (2 * trait[i] - 1) * (
            slope[i] + weight * (mean[i] + variance[i] * slope[i])
        )


def match_sites(
    const double[::1] precision,
    const double[::1] shift,
    const double[::1] penalties,
    const double[::1] trait,
    double[:, ::1] sites,
):
    """Sets the sites that give each cavity the moments that its true factor would.

    A Laplace prior for each penalty comes first, then a logistic term for each value of `trait`.
    """
    cdef Py_ssize_t part, j, count, p = penalties.shape[0], n = trait.shape[0]
    with nogil:
        for part in range((p + LANES - 1) // LANES):
            j = part * LANES
            count = min(<Py_ssize_t>LANES, p - j)
            match_laplace(
                &precision[j], &shift[j], &penalties[j], count, &sites[0, j], &sites[1, j]
            )
        for part in range((n + LANES - 1) // LANES):
            j = p + part * LANES
            count = min(<Py_ssize_t>LANES, p + n - j)
            match_logistic(
                &precision[j], &shift[j], &trait[j - p], count, &sites[0, j], &sites[1, j]
            )


cdef wide find_changes(
    const double* precision, const double* shift, const double* old_precision,
    const double* old_shift, Py_ssize_t p, Py_ssize_t m, double* changes,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(p):
        changes[i] = shift[i] / sqrt(precision[i]) - old_shift[i] / sqrt(old_precision[i])
    for i in range(p, m):
        changes[i] = shift[i] / precision[i] - old_shift[i] / old_precision[i]
        changes[i] /= sqrt(1 + 1 / precision[i])
    for i in range(m):
        changes[m + i] = log(precision[i] / old_precision[i])


def cavity_changes(
    const double[::1] precision,
    const double[::1] shift,
    const double[::1] old_precision,
    const double[::1] old_shift,
    Py_ssize_t p,
):
    """Free of units: in p z-scores, in the predictors' means, and in all log precisions."""
    cdef Py_ssize_t m = precision.shape[0]
    result = np.empty(2 * m)
    cdef double[::1] changes = result
    find_changes(&precision[0], &shift[0], &old_precision[0], &old_shift[0], p, m, &changes[0])
    return result


cdef hot balance(
    const double* weights, Py_ssize_t n, const double* ratios, Py_ssize_t p, double free,
    double* spread,
) noexcept nogil:
    cdef Py_ssize_t _, i
    cdef double damping, total, squares, steepness, share, explained, exposed, step, now
    for _ in range(50):
        now, total, squares, steepness, explained, exposed = spread[0], 0, 0, 0, 0, 0
        for i in range(n):
            damping = 1 / (1 + weights[i] * now)
            total += weights[i] * damping
            squares += weights[i] * weights[i] * damping * damping
            steepness += weights[i] * damping * damping
        for i in range(p):
            share = total / (total + n * ratios[i])
            explained += share
            exposed += share * (1 - share)
        step = (explained - free * now * total) / (squares / total * exposed + free * steepness)
        # The gap is convex, so only a step down can overshoot.
        spread[0] = max(now + step, now / 4)
        if fabs(step) < 1e-7 * spread[0]:
            return


def balanced_spread(
    const double[::1] weights, const double[::1] ratios, double free, double spread
):
    """The s, from `spread`, with Σⱼ m / (m + ratioⱼ) = free · s · n · m.

    Here m is the mean of w / (1 + w s) over the n weights.
    """
    balance(&weights[0], weights.shape[0], &ratios[0], ratios.shape[0], free, &spread)
    return spread
