"""64-bit keys for strings, and a hash table that finds the rows which have a key."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

cdef enum:
    # Slots are fetched this many keys early, since each is a miss of the cache.
    AHEAD = 16
    END = -1


cdef inline uint64_t mix(uint64_t value) noexcept nogil:
    """SplitMix64's finaliser: one to one, and 0 stays 0."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ (value >> 27)) * 0x94D049BB133111EBULL
    return value ^ (value >> 31)


def hash_strings(const int32_t[::1] offsets, const uint8_t[::1] data):
    """Of the buffers of an Arrow column, eight bytes at a step. An empty string gives 0."""
    result = np.empty(len(offsets) - 1, np.uint64)
    cdef uint64_t[::1] hashes = result
    cdef Py_ssize_t row, at, end
    cdef uint64_t state, word
    with nogil:
        for row in range(hashes.shape[0]):
            state, at, end = 0, offsets[row], offsets[row + 1]
            while at + 8 <= end:
                memcpy(&word, &data[at], 8)
                state = mix(state ^ word)
                at += 8
            if at < end:
                word = 0
                while at < end:
                    word = word << 8 | data[at]
                    at += 1
                state = mix(state ^ word)
            hashes[row] = state
    return result


cdef class RowsByKey:
    """Rows whose keys share a slot form a chain, in rising order. The key 0 matches nothing."""

    cdef const uint64_t[::1] keys
    cdef int32_t[::1] first, following
    cdef uint64_t mask

    def __init__(self, const uint64_t[::1] keys):
        cdef Py_ssize_t row, slot
        self.keys, self.mask = keys, (1 << int(len(keys)).bit_length()) - 1
        self.first = np.full(self.mask + 1, END, np.int32)
        self.following = np.empty(len(keys), np.int32)
        with nogil:
            for row in range(keys.shape[0] - 1, -1, -1):
                if row >= AHEAD:
                    prefetch(&self.first[self.slot(keys[row - AHEAD])])
                if keys[row]:
                    slot = self.slot(keys[row])
                    self.following[row], self.first[slot] = self.first[slot], row

    cdef inline Py_ssize_t slot(self, uint64_t key) noexcept nogil:
        return mix(key) & self.mask

    def find(self, const uint64_t[::1] wanted, Py_ssize_t room):
        """Every (i, row) whose key is wanted[i], in order. None if there are more than `room`."""
        result = np.empty((2, room), np.int64)
        cdef int64_t[:, ::1] pairs = result
        cdef Py_ssize_t i, row, count = 0, n = wanted.shape[0]
        with nogil:
            for i in range(n):
                if i + 2 * AHEAD < n:
                    prefetch(&self.first[self.slot(wanted[i + 2 * AHEAD])])
                    row = self.first[self.slot(wanted[i + AHEAD])]
                    if row != END:
                        prefetch(&self.keys[row])
                        prefetch(&self.following[row])
                row = self.first[self.slot(wanted[i])]
                while row != END:
                    if self.keys[row] == wanted[i]:
                        if count == room:
                            with gil:
                                return None
                        pairs[0, count], pairs[1, count] = i, row
                        count += 1
                    row = self.following[row]
        return result[0, :count], result[1, :count]
