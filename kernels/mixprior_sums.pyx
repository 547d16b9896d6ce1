"""Sums of each person's row of numbers over the people in each genotype class."""

import numpy as np

from libc.math cimport isnan
from libc.stdint cimport uint8_t, uint16_t, uint64_t
from libc.string cimport memset
from mixprior_fit cimport with_code
from vector cimport hot, popcount, trailing_zeros


cdef extern from *:
    """
    typedef float eight_floats __attribute__((vector_size(32), aligned(4), may_alias));
    typedef unsigned short eight_places __attribute__((vector_size(16), aligned(2), may_alias));
    """
    # Left to itself, the compiler adds a panel's row one number at a time.
    ctypedef float eight_floats
    ctypedef uint16_t eight_places


cdef enum:
    PANEL = 16  # columns summed at once, in registers
    TILE = 64  # words of 32 people whose rows stay in the cache while every variant uses them
    FEW = 3  # of 64 people
    STEPS = 16  # of the grid of dosages


# For each byte, the places of its set bits.
cdef uint16_t SET_BITS[256][8]
SET_BITS = [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)]


cdef inline uint64_t _members(
    const uint8_t* packed, Py_ssize_t word, Py_ssize_t words, int code
) noexcept nogil:
    """The people of two words who have this code."""
    if word + 1 < words:
        return with_code(packed, word, code) | with_code(packed, word + 1, code) << 1
    return with_code(packed, word, code)


# Both ways of listing write more places than stay, and so need no branch that is hard to predict.

cdef inline Py_ssize_t _list_many(uint64_t bits, uint16_t start, uint16_t* listed) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef eight_places starts = (<eight_places*>SET_BITS[0])[0] * <uint16_t>0 + start
    for _ in range(8):
        (<eight_places*>(listed + count))[0] = (<eight_places*>SET_BITS[bits & 255])[0] + starts
        starts += <uint16_t>8
        count += popcount(bits & 255)
        bits >>= 8
    return count


cdef inline Py_ssize_t _list_few(uint64_t bits, uint16_t start, uint16_t* listed) noexcept nogil:
    cdef Py_ssize_t count = popcount(bits), i
    while True:
        for i in range(FEW):
            listed[i] = start + trailing_zeros(bits | 1ULL << 63)
            bits &= bits - 1
        if not bits:
            return count
        listed += FEW


cdef hot _add_class(
    const uint8_t* packed, Py_ssize_t words, int code, bint few, const float* rows, double* sums
) noexcept nogil:
    cdef uint16_t listed[32 * TILE + 8]
    cdef const eight_floats* halves = <const eight_floats*>rows
    cdef eight_floats low, high
    cdef float total[PANEL]
    cdef Py_ssize_t word, i, a, b, c, d, count = 0
    cdef int j
    if few:
        for word in range(0, words, 2):
            count += _list_few(_members(packed, word, words, code), 32 * word, listed + count)
    else:
        for word in range(0, words, 2):
            count += _list_many(_members(packed, word, words, code), 32 * word, listed + count)
    memset(total, 0, sizeof(total))
    low = high = (<eight_floats*>total)[0]
    for i in range(count // 4):
        a, b = 2 * listed[4 * i], 2 * listed[4 * i + 1]
        c, d = 2 * listed[4 * i + 2], 2 * listed[4 * i + 3]
        low += (halves[a] + halves[b]) + (halves[c] + halves[d])
        high += (halves[a + 1] + halves[b + 1]) + (halves[c + 1] + halves[d + 1])
    for i in range(count & ~3, count):
        low, high = low + halves[2 * listed[i]], high + halves[2 * listed[i] + 1]
    (<eight_floats*>total)[0], (<eight_floats*>total)[1] = low, high
    for j in range(PANEL):
        sums[j] += total[j]


def sum_calls(
    const uint8_t[:, ::1] packed, const long long[:, ::1] counts, const float[:, :, ::1] rows,
    const double[::1] totals
):
    """Sums [variant, class, column] for 0, 1, 2 copies and missing.

    `rows` is [panel, person, 16], padded with zeros. Each 64 people are interleaved, 0, 32, 1,
    33..., like the bits of two merged words. The commonest class is not visited: it is what the
    others leave of `totals`.
    """
    cdef Py_ssize_t words = packed.shape[1] // 8, width = PANEL * rows.shape[0]
    cdef Py_ssize_t panel, tile, first, variant, j
    cdef int code, base
    result = np.zeros((packed.shape[0], 4, width))
    cdef double[:, :, ::1] sums = result
    with nogil:
        for panel in range(rows.shape[0]):
            for tile in range((words + TILE - 1) // TILE):
                first = tile * TILE
                for variant in range(packed.shape[0]):
                    base = _commonest(&counts[variant, 0])
                    for code in range(4):
                        if code != base and counts[variant, code]:
                            _add_class(
                                &packed[variant, 8 * first], min(TILE, words - first), code,
                                counts[variant, code] < words,
                                &rows[panel, 32 * first, 0], &sums[variant, code, PANEL * panel]
                            )
        for variant in range(packed.shape[0]):
            base = _commonest(&counts[variant, 0])
            for j in range(width):
                sums[variant, base, j] = totals[j] - (
                    sums[variant, 0, j] + sums[variant, 1, j]
                    + sums[variant, 2, j] + sums[variant, 3, j]
                )
    return result


cdef inline int _commonest(const long long* counts) noexcept nogil:
    cdef int outer = 2 if counts[2] > counts[0] else 0
    return 1 if counts[1] > counts[outer] else outer


cdef hot _add_dosages(
    const float* dosages, Py_ssize_t n, const float* rows, Py_ssize_t width, double* sums,
    double* blur
) noexcept nogil:
    cdef Py_ssize_t person
    cdef int j, step
    cdef double place, upper, total = 0
    cdef const float* row
    for person in range(n):
        row = rows + PANEL * ((person & ~63) + 2 * (person & 31) + (person >> 5 & 1))
        if isnan(dosages[person]):
            step, upper = STEPS, 1
        else:
            place = dosages[person] * (0.5 * STEPS)
            step = min(max(<int>place, 0), STEPS - 1)
            upper = place - step
        for j in range(PANEL):
            sums[step * width + j] += (1 - upper) * row[j]
        for j in range(PANEL):
            sums[(step + 1) * width + j] += upper * row[j]
        total += upper * (1 - upper) * row[0]
    blur[0] = total * 4 / (STEPS * STEPS)


def sum_dosages(const float[:, ::1] dosages, const float[:, :, ::1] rows):
    """Sums [variant, class, column] for the dosages 0, 1/8 ... 2 and missing, and the blur.

    A person is split between the two nearest classes, which keeps Σ g · row exact. The blur is
    what that adds to Σ g² · row[0].
    """
    cdef Py_ssize_t k = dosages.shape[0], width = PANEL * rows.shape[0], panel, variant
    result, blurs = np.zeros((k, STEPS + 2, width)), np.zeros((rows.shape[0], k))
    cdef double[:, :, ::1] sums = result
    cdef double[:, ::1] blur = blurs
    with nogil:
        for panel in range(rows.shape[0]):
            for variant in range(k):
                _add_dosages(
                    &dosages[variant, 0], dosages.shape[1], &rows[panel, 0, 0], width,
                    &sums[variant, 0, PANEL * panel], &blur[panel, variant]
                )
    return result, blurs[0]
