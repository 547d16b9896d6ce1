# Random draws from a NumPy Generator, without the GIL.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport sqrt
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
)
from vector cimport exp


cdef inline bitgen_t* bit_generator(object rng) except NULL:
    """The C state of `rng`, valid while `rng` lives."""
    return <bitgen_t*>PyCapsule_GetPointer(rng.bit_generator.capsule, "BitGenerator")


cdef inline bint accept(bitgen_t* rng, double log_ratio) noexcept nogil:
    """The Metropolis-Hastings decision. NaN rejects."""
    return log_ratio >= 0 or random_standard_exponential(rng) > -log_ratio


cdef inline double normal_above(bitgen_t* rng, double bound) noexcept nogil:
    """A standard normal conditioned to exceed `bound` (Robert 1995 in the tail)."""
    cdef double rate, x
    if not bound > 0.25:
        x = random_standard_normal(rng)
        while x <= bound:
            x = random_standard_normal(rng)
        return x
    rate = 0.5 * (bound + sqrt(bound * bound + 4.0))
    x = bound + random_standard_exponential(rng) / rate
    while random_standard_uniform(rng) > exp(-0.5 * (x - rate) * (x - rate)):
        x = bound + random_standard_exponential(rng) / rate
    return x
