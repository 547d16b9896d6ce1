# A Laplace prior times a Gaussian likelihood, in units of the likelihood's standard error:
#
#     f(x) ∝ exp(z x − x² / 2 − rate |x|)
#
# On each side of zero, |x| is the excess of a standard normal over the bound `rate ∓ z`.

from libc.math cimport M_SQRT1_2, fabs
from normal cimport erfcx, log_normal_density
from vector cimport log


cdef struct Excess:
    double mills_ratio
    double mean
    double square


cdef struct Tilted:
    double log_bf  # the integral of prior times likelihood, over the likelihood at zero
    double positive  # P(x > 0)
    double mean
    double variance
    double size  # E |x|


cdef inline Excess excess(double bound) noexcept nogil:
    """The Mills ratio and two moments of a normal's excess over a bound of -30 or more."""
    cdef double ratio, mean, fraction = 0
    cdef int k
    if bound < 20:
        ratio = 1.25331413731550025 * erfcx(bound * M_SQRT1_2)
        mean = 1.0 / ratio - bound
        return Excess(ratio, mean, 1.0 - bound * mean)
    # Those differences cancel far out, where Laplace's continued fraction is short.
    for k in range(8, 1, -1):
        fraction = k / (bound + fraction)
    mean = 1.0 / (bound + fraction)
    return Excess(1.0 / (bound + mean), mean, mean * fraction)


cdef inline Tilted tilt(double z, double rate) noexcept nogil:
    cdef double shrunk = fabs(z) - rate
    if shrunk > 30:
        return Tilted(
            log(0.5 * rate) - log_normal_density(shrunk),
            z > 0,
            shrunk if z > 0 else -shrunk,
            1.0,
            shrunk,
        )
    cdef Excess up = excess(rate - z), down = excess(rate + z)
    cdef double mass = up.mills_ratio + down.mills_ratio
    cdef double positive = up.mills_ratio / mass, negative = down.mills_ratio / mass
    cdef double mean = positive * up.mean - negative * down.mean
    return Tilted(
        log(0.5 * rate * mass),
        positive,
        mean,
        positive * up.square + negative * down.square - mean * mean,
        positive * up.mean + negative * down.mean,
    )
