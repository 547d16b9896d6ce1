# Packed genotypes: two bits a sample, low bits first. 0, 1 and 2 count ALT copies; 3 is missing.
# A row is a whole number of 64-bit words, and its padding is missing.

from libc.stdint cimport uint8_t
from libc.string cimport memset


cdef inline Py_ssize_t row_bytes(Py_ssize_t samples) noexcept nogil:
    return (samples + 31) // 32 * 8


cdef inline void pad_row(uint8_t* row, Py_ssize_t samples) noexcept nogil:
    cdef Py_ssize_t used = (samples + 3) // 4
    if samples % 4:
        row[used - 1] |= <uint8_t>(0xFF << 2 * (samples % 4))
    memset(row + used, 0xFF, row_bytes(samples) - used)


cdef inline void pack_row(const uint8_t* codes, Py_ssize_t samples, uint8_t* row) noexcept nogil:
    """Packs the low two bits of each code."""
    cdef Py_ssize_t i, whole = samples // 4
    for i in range(whole):
        row[i] = (
            (codes[4 * i] & 3)
            | (codes[4 * i + 1] & 3) << 2
            | (codes[4 * i + 2] & 3) << 4
            | (codes[4 * i + 3] & 3) << 6
        )
    if samples % 4:
        row[whole] = 0
        for i in range(4 * whole, samples):
            row[whole] |= (codes[i] & 3) << 2 * (i % 4)
    pad_row(row, samples)
