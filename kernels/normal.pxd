# The normal distribution, accurate far into its tails.

from libc.math cimport INFINITY, M_SQRT1_2, erfc, fabs, log1p, sqrt
from vector cimport exp, log


cdef inline double log_normal_density(double x) noexcept nogil:
    return -0.5 * x * x - 0.91893853320467274178


cdef inline double erfcx(double x) noexcept nogil:
    """exp(x²) erfc(x). It overflows below -26.6."""
    cdef double r
    if x < 25.0:
        return exp(x * x) * erfc(x)
    r = 0.5 / (x * x)
    return 0.56418958354775628695 / x * (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r))))


cdef inline double mills(double x) noexcept nogil:
    """P(Z > x) / φ(x) for x ≥ 0, to 1e-12: a Chebyshev interpolant, which vectorises."""
    cdef double t = 1.0 / (x + 5.0), u = (x - 5.0) * t, v = u * u
    cdef double even = 1.92808104715315 + v * (1.24154706159819 + v * (0.413644714578477 + v * (
        0.0521255186239658 + v * (-0.00200006508853724 + v * (-0.00014848179799495 + v * (
            4.11253051722847e-05 + v * (-6.15189377731731e-06 + v * 5.74811250930969e-07)))))))
    cdef double odd = -1.66786659520192 + v * (-0.785911074922767 + v * (-0.173254742882389 + v * (
        -0.00750322683098384 + v * (0.00136566856929157 + v * (-0.000124362337887506 + v * (
            9.54625591243614e-06 + v * -5.55938651582871e-07))))))
    return t * (even + u * odd)


cdef inline double normal_cdf(double x) noexcept nogil:
    return 0.5 * erfc(-x * M_SQRT1_2)


cdef inline double log_normal_cdf(double x) noexcept nogil:
    if x > 0:
        return log1p(-normal_cdf(-x))
    if x > -35.0:
        return log(normal_cdf(x))
    return log(0.5 * erfcx(-x * M_SQRT1_2)) - 0.5 * x * x


cdef inline double upper_quantile_of_log(double log_p) noexcept nogil:
    """The z ≥ 0 with log P(Z > z) = log_p: Hastings's approximation, then Halley's method."""
    cdef double t = sqrt(-2.0 * log_p), z, log_tail, hazard, step = 1
    if t == INFINITY:
        return t
    if t > 1e4:
        return t - log(2.5066282746310002 * t) / t
    z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    while fabs(step) > 5e-4:
        log_tail = log_normal_cdf(-z)
        hazard = exp(log_normal_density(z) - log_tail)
        step = (log_tail - log_p) / hazard
        z += step / (1.0 + 0.5 * step * (hazard - z))
    return 0.0 if z < 1e-10 else z


cdef inline double normal_quantile(double p) noexcept nogil:
    return -upper_quantile_of_log(log(p)) if p < 0.5 else upper_quantile_of_log(log1p(-p))
