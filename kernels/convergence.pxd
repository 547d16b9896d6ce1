# Split R-hat and effective sample size, for Python and for samplers that stop themselves.

from libc.math cimport INFINITY, NAN, log10, sqrt


cdef struct Convergence:
    double r_hat
    double ess


cdef inline double _autocovariance(
    const double* x, Py_ssize_t n, double mean, Py_ssize_t lag
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(n - lag):
        total += (x[i] - mean) * (x[i + lag] - mean)
    return total / n


cdef inline Convergence split_convergence(
    const double* draws, Py_ssize_t chains, Py_ssize_t length, Py_ssize_t stride, double* means
) noexcept nogil:
    """Diagnose `draws[chain * stride + i]`, i < length. `means` is scratch for 2 * chains values.

    The estimator is Geyer's initial monotone sequence over half chains (Vehtari et al. 2021).
    Draws that never vary count as converged; fewer than four give NaN.
    """
    cdef Py_ssize_t half = length // 2, parts = 2 * chains, part, i, lag
    cdef double total = <double>(parts * half)
    cdef double grand = 0, within = 0, between = 0, pooled, pair, previous = INFINITY, time = -1
    cdef const double* x
    cdef bint varies = False
    if half < 2:
        return Convergence(NAN, NAN)
    for part in range(parts):
        x = draws + (part // 2) * stride + (part % 2) * (length - half)
        means[part] = 0
        for i in range(half):
            means[part] += x[i]
            varies |= x[i] != draws[0]
        means[part] /= half
        grand += means[part] / parts
        within += _autocovariance(x, half, means[part], 0) * half / (half - 1) / parts
    if not varies:
        return Convergence(1.0, total)
    for part in range(parts):
        between += (means[part] - grand) * (means[part] - grand) / (parts - 1)
    pooled = within * (half - 1) / half + between
    for lag in range(0, half - 2, 2):
        pair = 0
        for part in range(parts):
            x = draws + (part // 2) * stride + (part % 2) * (length - half)
            pair += _autocovariance(x, half, means[part], lag + 1) / parts
            pair += (_autocovariance(x, half, means[part], lag) if lag else within) / parts
        pair = 2.0 - (2.0 * within - pair) / pooled
        if not pair > 0:
            break
        previous = min(pair, previous)
        time += 2.0 * previous
    return Convergence(sqrt(pooled / within), total / max(time, 1.0 / log10(total)))
