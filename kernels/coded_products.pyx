"""Products of a vector with genotypes that are held as small whole numbers, 2 or 16 bits each.

A code is masked where it lies in its word, which is quicker than shifting it down, and the vector
carries the place values instead. It is reordered by place, so that words go through side by side.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t
from vector cimport wide

cdef enum:
    LANES = 16
    ROWS = 4


cdef inline int shift_of(int bits, int place) noexcept nogil:
    """The top code would be read as a sign, so it alone is shifted down."""
    return 0 if bits * (place + 1) == 32 else bits * place


cdef inline float placed(uint32_t word, int bits, int place) noexcept nogil:
    if bits * (place + 1) == 32:
        return <int32_t>(word >> (32 - bits))
    return <int32_t>(word & (((1 << bits) - 1) << (bits * place)))


cdef inline float score_row(
    const uint32_t* words, Py_ssize_t width, int bits, const float* vector
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int place
    cdef float total = 0, part
    for i in range(width):
        part = 0
        for place in range(32 // bits):
            part += vector[place * width + i] * placed(words[i], bits, place)
        total += part
    return total


cdef inline void add_rows(
    const uint32_t* words, Py_ssize_t width, int bits, const float* weights, float* total
) noexcept nogil:
    cdef Py_ssize_t _tile, lane
    cdef int place
    cdef float a = weights[0], b = weights[1], c = weights[2], d = weights[3]
    for _tile in range(width // LANES):
        for place in range(32 // bits):
            for lane in range(LANES):
                total[place * width + lane] += (
                    a * placed(words[lane], bits, place)
                    + b * placed(words[width + lane], bits, place)
                    + c * placed(words[2 * width + lane], bits, place)
                    + d * placed(words[3 * width + lane], bits, place)
                )
        words, total = words + LANES, total + LANES


cdef wide score_all(
    const uint32_t* words, Py_ssize_t rows, Py_ssize_t width, int bits, const float* vector,
    float* scores,
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        if bits == 2:
            scores[row] = score_row(words + row * width, width, 2, vector)
        else:
            scores[row] = score_row(words + row * width, width, 16, vector)


cdef wide add_all(
    const uint32_t* words, Py_ssize_t rows, Py_ssize_t width, int bits, const float* weights,
    float* total,
) noexcept nogil:
    cdef Py_ssize_t group
    for group in range(rows // ROWS):
        if bits == 2:
            add_rows(words + ROWS * group * width, width, 2, weights + ROWS * group, total)
        else:
            add_rows(words + ROWS * group * width, width, 16, weights + ROWS * group, total)


cdef aligned(Py_ssize_t size, dtype):
    space = np.zeros(size + LANES, dtype)
    return space[-space.ctypes.data % 64 // 4:][:size]


cdef class Codes:
    """A matrix [k, n] from `given` [k, words], each word holding 32 / `bits` entries, low first.

    Row j also has `fill[j]` added at the columns `column[start[j]:start[j + 1]]`.
    """

    cdef uint32_t[:, ::1] words
    cdef const int64_t[::1] start
    cdef const int32_t[::1] column
    cdef const float[::1] fill
    cdef Py_ssize_t k, n
    cdef int bits

    def __init__(self, given, int bits, Py_ssize_t n, start, column, fill):
        self.k, self.n, self.bits = len(given), n, bits
        self.start, self.column, self.fill = start, column, fill
        rows = (self.k + ROWS - 1) // ROWS * ROWS
        width = (given.shape[1] + LANES - 1) // LANES * LANES
        words = aligned(rows * width, np.uint32).reshape(rows, width)
        words[:self.k, :given.shape[1]] = given
        self.words = words

    cdef void reorder(self, float* plain, float* ordered, bint by_place) noexcept nogil:
        cdef Py_ssize_t i, at, places = 32 // self.bits, word = 0, place = 0
        cdef float values[16]
        for i in range(places):
            values[i] = 1.0 / (1 << shift_of(self.bits, i))
        for i in range(self.n):
            at = place * self.words.shape[1] + word
            if by_place:
                ordered[at] = plain[i] * values[place]
            else:
                plain[i] = ordered[at] * values[place]
            place += 1
            if place == places:
                word, place = word + 1, 0

    def times(self, const float[::1] vector):
        """self @ vector."""
        cdef Py_ssize_t j, i, rows = self.words.shape[0], width = self.words.shape[1]
        cdef float[::1] ordered = aligned(width * 32 // self.bits, np.float32)
        cdef float[::1] scores = np.empty(rows, np.float32)
        cdef float total
        with nogil:
            self.reorder(<float*>&vector[0], &ordered[0], True)
            score_all(&self.words[0, 0], rows, width, self.bits, &ordered[0], &scores[0])
            for j in range(self.k if self.column.shape[0] else 0):
                total = 0
                for i in range(self.start[j], self.start[j + 1]):
                    total += vector[self.column[i]]
                scores[j] += self.fill[j] * total
        return np.asarray(scores)[:self.k]

    def combine(self, effects):
        """effects @ self."""
        cdef Py_ssize_t j, i, rows = self.words.shape[0], width = self.words.shape[1]
        padded = np.zeros(rows, np.float32)
        padded[:self.k] = effects
        cdef float[::1] weights = padded, total = np.empty(self.n, np.float32)
        cdef float[::1] ordered = aligned(width * 32 // self.bits, np.float32)
        cdef float amount
        with nogil:
            add_all(&self.words[0, 0], rows, width, self.bits, &weights[0], &ordered[0])
            self.reorder(&total[0], &ordered[0], False)
            for j in range(self.k if self.column.shape[0] else 0):
                amount = weights[j] * self.fill[j]
                for i in range(self.start[j], self.start[j + 1]):
                    total[self.column[i]] += amount
        return np.asarray(total)
