# A Laplace prior times a Gaussian likelihood, in units of the likelihood's standard error:
#
#     f(x) ∝ exp(z x − x² / 2 − rate |x|)
#
# On each side of zero, |x| is the excess of a standard normal over the bound `rate ∓ z`.

from libc.math cimport copysign, fabs
from normal cimport mills
from vector cimport exp, log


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
    """The Mills ratio and two moments of a normal's excess over a bound of -30 or more.

    Both sides of each choice are computed, so that loops vectorise.
    """
    cdef double below = min(bound, 0.0), ratio = mills(fabs(bound)), mean, square
    cdef double mirrored = 2.5066282746310002 * exp(0.5 * below * below) - ratio
    cdef double inverse = 1.0 / max(bound, 15.0), u = inverse * inverse
    # The differences below cancel far out, where the asymptotic series is short.
    cdef double series = u * (2 - u * (10 - u * (74 - u * (706 - u * (8162 - u * 110410)))))
    ratio = mirrored if bound < 0 else ratio
    mean = 1.0 / ratio - bound
    square = 1.0 - bound * mean
    return Excess(
        ratio, inverse * (1 - series) if bound > 15 else mean, series if bound > 15 else square
    )


cdef inline Tilted tilt(double z, double rate) noexcept nogil:
    # Past 30 standard errors the posterior only moves along, and the far side has no weight.
    cdef double beyond = max(fabs(z) - rate - 30, 0.0), nearer = z - copysign(beyond, z)
    cdef Excess up = excess(rate - nearer), down = excess(rate + nearer)
    cdef double mass = up.mills_ratio + down.mills_ratio
    cdef double positive = up.mills_ratio / mass, negative = down.mills_ratio / mass
    cdef double mean = positive * up.mean - negative * down.mean
    return Tilted(
        log(0.5 * rate * mass) + beyond * (30 + 0.5 * beyond),
        positive,
        mean + copysign(beyond, z),
        positive * up.square + negative * down.square - mean * mean,
        positive * up.mean + negative * down.mean + beyond,
    )
