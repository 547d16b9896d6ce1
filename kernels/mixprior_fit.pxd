# What the logistic and the linear one-variant fits share: calls, elimination, the result.

from libc.math cimport isnan
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy
from vector cimport trailing_zeros


cdef enum:
    MISSING = 3


cdef enum:  # How a variant was fitted.
    UNTESTABLE
    EXACT
    FIRTH
    APPROXIMATE


cdef struct Estimate:
    double beta
    double standard_error
    double statistic  # twice the log likelihood ratio
    double freedom  # of the residuals; 0 for a binary trait
    double method


cdef struct Calls:
    # One variant. Exactly one of the two pointers is set.
    const uint8_t* packed
    const float* dosages
    Py_ssize_t size  # 64-bit words, or dosages


cdef inline Calls calls_of(
    const uint8_t[:, ::1] packed, const float[:, ::1] dosages, Py_ssize_t variant
) noexcept nogil:
    if packed is None:
        return Calls(NULL, &dosages[variant, 0], dosages.shape[1])
    return Calls(&packed[variant, 0], NULL, packed.shape[1] // 8)


cdef inline uint64_t with_code(const uint8_t* packed, Py_ssize_t word, int code) noexcept nogil:
    """Bit 2i is set if person i of these 32 has this two-bit code."""
    cdef uint64_t bits, even = 0x5555555555555555ULL
    memcpy(&bits, packed + 8 * word, 8)
    bits ^= even * code
    return ~(bits | (bits >> 1)) & even


cdef inline Py_ssize_t list_code(
    const Calls* calls, int code, Py_ssize_t n, int* people
) noexcept nogil:
    """Lists the people with this hard call, leaving out the padding past `n`."""
    cdef Py_ssize_t word, person, count = 0
    cdef uint64_t bits
    for word in range(calls.size):
        bits = with_code(calls.packed, word, code)
        while bits:
            person = 32 * word + (trailing_zeros(bits) >> 1)
            if person >= n:
                break
            people[count] = person
            count += 1
            bits &= bits - 1
    return count


cdef inline Py_ssize_t list_missing(const Calls* calls, Py_ssize_t n, int* people) noexcept nogil:
    cdef Py_ssize_t person, count = 0
    if calls.packed != NULL:
        return list_code(calls, MISSING, n, people)
    for person in range(n):
        if isnan(calls.dosages[person]):
            people[count] = person
            count += 1
    return count


cdef inline int eliminate(double* matrix, int size, double least) noexcept nogil:
    """Factors the lower triangle in place as L D Lᵀ, with D on the diagonal.

    A column whose pivot is not above `least` is left out, with D = 0. Returns how many were.
    """
    cdef int i, j, k, skipped = 0
    cdef double inverse, factor
    for k in range(size):
        inverse = 0
        if matrix[k * size + k] > least:
            inverse = 1 / matrix[k * size + k]
        else:
            matrix[k * size + k] = 0
            skipped += 1
        for i in range(k + 1, size):
            # The upper triangle keeps the unscaled column, so that the update reads along rows.
            matrix[k * size + i] = matrix[i * size + k]
            factor = matrix[i * size + k] * inverse
            matrix[i * size + k] = factor
            for j in range(k + 1, i + 1):
                matrix[i * size + j] -= factor * matrix[k * size + j]
    return skipped
