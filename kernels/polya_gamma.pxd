# Exact Pólya-Gamma draws, by the alternating series of Polson, Scott and Windle (2013).
#
# PG(1, c) is a quarter of Devroye's J*(1, c / 2). The proposal is inverse Gaussian below the
# cut at 0.64 and exponential above it, and is accepted more than 99.9% of the time.

from draws cimport normal_above
from libc.math cimport M_PI, NAN, fabs, isfinite, sqrt
from normal cimport normal_cdf
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential,
    random_standard_uniform,
    random_wald,
)
from vector cimport exp


cdef inline double _below_cut(bitgen_t* rng, double z) noexcept nogil:
    """An inverse Gaussian with mean 1 / z and shape 1, conditioned to lie below the cut."""
    cdef double x
    while True:
        if z * 0.64 > 1:
            x = random_wald(rng, 1.0 / z, 1.0)
            if x < 0.64:
                return x
        else:
            x = normal_above(rng, 1.0 / sqrt(0.64))
            x = 1.0 / (x * x)
            if random_standard_exponential(rng) > 0.5 * z * z * x:
                return x


cdef inline double _share_above_cut(double z, double rate) noexcept nogil:
    if z > 20:
        return 0
    cdef double above = 0.25 * M_PI / rate * exp(z - 0.64 * rate)
    cdef double below = normal_cdf(0.8 * z - 1.25) + exp(2 * z) * normal_cdf(-0.8 * z - 1.25)
    return above / (above + below)


cdef inline bint _series_accepts(bitgen_t* rng, double x) noexcept nogil:
    """Partial sums of the density, over its first term, close in on it from either side."""
    cdef double decay = 0.5 * M_PI * M_PI * x if x > 0.64 else 2.0 / x
    cdef double height = random_standard_uniform(rng), total = 1, n = 1
    while True:
        total -= (2 * n + 1) * exp(-n * (n + 1) * decay)
        if height <= total:
            return True
        total += (2 * n + 3) * exp(-(n + 1) * (n + 2) * decay)
        if height > total:
            return False
        n += 2


cdef inline double polya_gamma(bitgen_t* rng, double tilt) noexcept nogil:
    """A draw from PG(1, tilt)."""
    if not isfinite(tilt):
        return NAN
    cdef double z = 0.5 * fabs(tilt), rate = 0.125 * M_PI * M_PI + 0.5 * z * z
    cdef double above = _share_above_cut(z, rate), x
    while True:
        if random_standard_uniform(rng) < above:
            x = 0.64 + random_standard_exponential(rng) / rate
        else:
            x = _below_cut(rng, z)
        if _series_accepts(rng, x):
            return 0.25 * x
