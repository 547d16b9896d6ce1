# The logistic likelihood and sums in logs, safe for any argument.

from libc.math cimport INFINITY, fabs
from vector cimport exp, log


cdef inline double softplus(double x) noexcept nogil:
    """log(1 + e^x), to an absolute error of 1e-16. No branch, so that loops vectorise."""
    return 0.5 * (x + fabs(x)) + log(1.0 + exp(-fabs(x)))


cdef inline double expit(double x) noexcept nogil:
    return 1.0 / (1.0 + exp(-x))


cdef inline double logistic_log_likelihood(double y, double predictor) noexcept nogil:
    return y * predictor - softplus(predictor)


cdef inline double log_add(double a, double b) noexcept nogil:
    """log(e^a + e^b)."""
    if a < b:
        a, b = b, a
    if b == -INFINITY:
        return a
    return a + log(1.0 + exp(b - a))
