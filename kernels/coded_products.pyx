"""Products of a vector with genotypes that are held as small whole numbers, 2 or 16 bits each.

A code is masked where it lies in its word, which is quicker than shifting it down, and the vector
carries the place values instead. It is reordered by place, so that words go through side by side.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset
from vector cimport merged, wide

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


# Places go four at a time: compilers unroll no more, and a loop that is left costs half again.
cdef inline merged score_places(
    const uint32_t* words, int bits, int first, const float* vector, float* sums
) noexcept nogil:
    cdef int place, row
    for place in range(first, min(first + 4, 32 // bits)):
        for row in range(ROWS):
            sums[row] += vector[LANES * place] * placed(words[row], bits, place)


cdef inline merged score_rows(
    const uint32_t* words, Py_ssize_t width, int bits, const float* vector, float* scores
) noexcept nogil:
    cdef Py_ssize_t _tile, lane, row
    cdef uint32_t[ROWS] column
    cdef float[ROWS] parts
    cdef float[ROWS][LANES] sums
    memset(sums, 0, sizeof(sums))
    for _tile in range(width // LANES):
        for lane in range(LANES):
            for row in range(ROWS):
                column[row], parts[row] = words[row * width + lane], 0
            score_places(column, bits, 0, vector + lane, parts)
            score_places(column, bits, 4, vector + lane, parts)
            score_places(column, bits, 8, vector + lane, parts)
            score_places(column, bits, 12, vector + lane, parts)
            for row in range(ROWS):
                sums[row][lane] += parts[row]
        words, vector = words + LANES, vector + LANES * 32 // bits
    for row in range(ROWS):
        scores[row] = 0
        for lane in range(LANES):
            scores[row] += sums[row][lane]


cdef inline merged add_places(
    const uint32_t* words, int bits, int first, const float* weights, float* total
) noexcept nogil:
    cdef int place, row
    for place in range(first, min(first + 4, 32 // bits)):
        for row in range(ROWS):
            total[LANES * place] += weights[row] * placed(words[row], bits, place)


cdef inline merged add_rows(
    const uint32_t* words, Py_ssize_t width, int bits, const float* given, float* total
) noexcept nogil:
    cdef Py_ssize_t _tile, lane, row
    cdef uint32_t[ROWS] column
    cdef float[ROWS] weights
    memcpy(weights, given, sizeof(weights))
    for _tile in range(width // LANES):
        for lane in range(LANES):
            for row in range(ROWS):
                column[row] = words[row * width + lane]
            add_places(column, bits, 0, weights, total + lane)
            add_places(column, bits, 4, weights, total + lane)
            add_places(column, bits, 8, weights, total + lane)
            add_places(column, bits, 12, weights, total + lane)
        words, total = words + LANES, total + LANES * 32 // bits


cdef wide score_all(
    const uint32_t* words, Py_ssize_t rows, Py_ssize_t width, int bits, const float* vector,
    float* scores,
) noexcept nogil:
    cdef Py_ssize_t group
    for group in range(rows // ROWS):
        if bits == 2:
            score_rows(words + ROWS * group * width, width, 2, vector, scores + ROWS * group)
        else:
            score_rows(words + ROWS * group * width, width, 16, vector, scores + ROWS * group)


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


cdef class _Space:
    """Zeroed words that start on a cache line. Aligning an array of NumPy's is slow."""

    cdef void* given
    cdef void* start

    def __cinit__(self, Py_ssize_t words):
        self.given = calloc(words + LANES, 4)
        if self.given == NULL:
            raise MemoryError
        self.start = <char*>self.given + (-<size_t>self.given) % (4 * LANES)

    def __dealloc__(self):
        free(self.given)


cdef class Codes:
    """A matrix [k, n] from `given` [k, words], each word holding 32 / `bits` entries, low first.

    Row j also has `fill[j]` added at the columns `column[start[j]:start[j + 1]]`, and is then
    multiplied by `scales[j]`. Products are summed in single precision.
    """

    cdef _Space words
    cdef const int64_t[::1] start
    cdef const int32_t[::1] column
    cdef const double[::1] scales, fill
    cdef Py_ssize_t k, n, rows, width, places
    cdef int bits

    def __init__(
        self, const uint32_t[:, ::1] given, int bits, Py_ssize_t n, scales, start, column, fill
    ):
        cdef Py_ssize_t j
        self.k, self.n, self.bits, self.places = given.shape[0], n, bits, 32 // bits
        self.scales, self.start, self.column, self.fill = scales, start, column, fill
        self.rows = (self.k + ROWS - 1) // ROWS * ROWS
        self.width = (given.shape[1] + LANES - 1) // LANES * LANES
        self.words = _Space(self.rows * self.width)
        for j in range(self.k):
            memcpy(<uint32_t*>self.words.start + j * self.width, &given[j, 0], 4 * given.shape[1])

    cdef void reorder(self, double* plain, float* ordered, bint by_place) noexcept nogil:
        cdef Py_ssize_t place, word, at
        cdef double value
        for place in range(self.places):
            value = 1.0 / (1 << shift_of(self.bits, place))
            for word in range((self.n - place + self.places - 1) // self.places):
                at = (word & -LANES) * self.places + LANES * place + (word & (LANES - 1))
                if by_place:
                    ordered[at] = plain[word * self.places + place] * value
                else:
                    plain[word * self.places + place] = ordered[at] * value

    def times(self, const double[::1] vector):
        """self @ vector."""
        cdef Py_ssize_t j, i, length = self.width * self.places
        cdef _Space space = _Space(length + self.rows)
        cdef float* ordered = <float*>space.start
        cdef float* sums = ordered + length
        cdef double total
        result = np.empty(self.k)
        cdef double[::1] scores = result
        with nogil:
            self.reorder(<double*>&vector[0], ordered, True)
            score_all(<uint32_t*>self.words.start, self.rows, self.width, self.bits, ordered, sums)
            for j in range(self.k):
                scores[j] = self.scales[j] * sums[j]
            for j in range(self.k if self.column.shape[0] else 0):
                total = 0
                for i in range(self.start[j], self.start[j + 1]):
                    total += vector[self.column[i]]
                scores[j] += self.scales[j] * self.fill[j] * total
        return result

    def combine(self, const double[::1] effects):
        """effects @ self."""
        cdef Py_ssize_t j, i, length = self.width * self.places
        cdef _Space space = _Space(length + self.rows)
        cdef float* ordered = <float*>space.start
        cdef float* weights = ordered + length
        cdef double amount
        result = np.empty(self.n)
        cdef double[::1] total = result
        with nogil:
            for j in range(self.k):
                weights[j] = self.scales[j] * effects[j]
            add_all(<uint32_t*>self.words.start, self.rows, self.width, self.bits, weights, ordered)
            self.reorder(&total[0], ordered, False)
            for j in range(self.k if self.column.shape[0] else 0):
                amount = weights[j] * self.fill[j]
                for i in range(self.start[j], self.start[j + 1]):
                    total[self.column[i]] += amount
        return result
