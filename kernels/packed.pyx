"""Operations on packed genotypes, whose layout `packing.pxd` defines."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from packing cimport pack_row, pad_row, row_bytes
from vector cimport hot, popcount, trailing_zeros

cdef uint64_t LOW = 0x5555555555555555
# SQUEEZED[mask][byte]: the genotypes of `byte` that the four bits of `mask` pick, moved low.
cdef uint8_t SQUEEZED[16][256]
cdef uint8_t SQUEEZED_BITS[16]


cdef void fill_squeezed() noexcept:
    cdef int mask, byte, slot, bits
    for mask in range(16):
        for byte in range(256):
            bits = 0
            for slot in range(4):
                if mask >> slot & 1:
                    SQUEEZED[mask][byte] |= (byte >> 2 * slot & 3) << bits
                    bits += 2
            SQUEEZED_BITS[mask] = bits


fill_squeezed()


def empty(Py_ssize_t variants, Py_ssize_t samples):
    return np.empty((variants, row_bytes(samples)), np.uint8)


cdef hot pack_counts(const int8_t* counts, Py_ssize_t n, uint8_t* row) noexcept nogil:
    pack_row(<const uint8_t*>counts, n, row)


def pack(const int8_t[:, ::1] counts):
    """Missing is -1 or, as pgenlib has it, -9: both end in the bits of 3."""
    cdef uint8_t[:, ::1] packed = empty(counts.shape[0], counts.shape[1])
    cdef Py_ssize_t v
    with nogil:
        for v in range(counts.shape[0]):
            pack_counts(&counts[v, 0], counts.shape[1], &packed[v, 0])
    return packed.base


cdef hot recode_bed(const uint8_t* bed, Py_ssize_t size, uint8_t* row) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        row[i] = (~bed[i] & 0xAA) | ((bed[i] ^ bed[i] >> 1) & 0x55)


def from_bed(const uint8_t[:, ::1] bed, const int64_t[::1] rows, Py_ssize_t samples):
    """The chosen rows of a .bed file, counting the allele in column 5 of the .bim."""
    cdef uint8_t[:, ::1] packed = empty(rows.shape[0], samples)
    cdef Py_ssize_t v
    with nogil:
        for v in range(rows.shape[0]):
            recode_bed(&bed[rows[v], 0], bed.shape[1], &packed[v, 0])
            pad_row(&packed[v, 0], samples)
    return packed.base


cdef void squeeze_row(
    const uint64_t* words, const uint8_t* masks, Py_ssize_t size, uint64_t* out
) noexcept nogil:
    cdef uint64_t word, waiting = 0
    cdef Py_ssize_t w
    cdef int byte, bits, filled = 0
    cdef const uint8_t* mask
    for w in range(size):
        mask = masks + 8 * w
        word, bits = words[w], 64
        if (<const uint64_t*>mask)[0] != 0x0F0F0F0F0F0F0F0FULL:
            word, bits = 0, 0
            for byte in range(8):
                word |= <uint64_t>SQUEEZED[mask[byte]][words[w] >> 8 * byte & 0xFF] << bits
                bits += SQUEEZED_BITS[mask[byte]]
        waiting |= word << filled
        if filled + bits >= 64:
            out[0] = waiting
            out += 1
            waiting = word >> 64 - filled if filled else 0
        filled = (filled + bits) % 64
    if filled:
        out[0] = waiting


def select_samples(const uint8_t[:, ::1] packed, const int64_t[::1] samples):
    """The chosen samples in the order given. Increasing order is the fast case."""
    cdef Py_ssize_t v, i, n = samples.shape[0]
    cdef uint8_t[:, ::1] out = empty(packed.shape[0], n)
    cdef uint8_t[::1] masks = np.zeros(packed.shape[1], np.uint8), codes = np.empty(n, np.uint8)
    cdef bint increasing = True
    with nogil:
        for i in range(n):
            masks[samples[i] // 4] |= 1 << samples[i] % 4
            increasing &= i == 0 or samples[i] > samples[i - 1]
        for v in range(packed.shape[0]):
            if increasing:
                squeeze_row(
                    <const uint64_t*>&packed[v, 0],
                    &masks[0],
                    packed.shape[1] // 8,
                    <uint64_t*>&out[v, 0],
                )
                pad_row(&out[v, 0], n)
            else:
                for i in range(n):
                    codes[i] = packed[v, samples[i] >> 2] >> 2 * (samples[i] & 3)
                pack_row(&codes[0], n, &out[v, 0])
    return out.base


cdef hot count_row(
    const uint64_t* words, const uint64_t* mask, Py_ssize_t size, int64_t total, int64_t* counts
) noexcept nogil:
    cdef int64_t low = 0, high = 0, both = 0
    cdef Py_ssize_t w
    for w in range(size):
        low += popcount(words[w] & mask[w])
        high += popcount(words[w] >> 1 & mask[w])
        both += popcount(words[w] & words[w] >> 1 & mask[w])
    counts[0] = total - low - high + both
    counts[1] = low - both
    counts[2] = high - both
    counts[3] = both


def count(const uint8_t[:, ::1] packed, among):
    """For each variant, how many of the samples in the mask `among` have 0, 1, 2 and missing."""
    cdef const uint64_t[::1] mask = (
        pack(np.ascontiguousarray(among, np.int8)[None] ^ 1)[0].view(np.uint64)
    )
    cdef uint64_t[::1] chosen = ~np.asarray(mask) & np.uint64(LOW)
    cdef int64_t[:, ::1] counts = np.empty((packed.shape[0], 4), np.int64)
    cdef int64_t total = np.count_nonzero(among)
    cdef Py_ssize_t v
    with nogil:
        for v in range(packed.shape[0]):
            count_row(
                <const uint64_t*>&packed[v, 0], &chosen[0], chosen.shape[0], total, &counts[v, 0]
            )
    return counts.base


def flip(uint8_t[:, ::1] packed, const int64_t[::1] rows):
    """Makes those rows count the other allele, in place."""
    cdef Py_ssize_t v, w
    cdef uint64_t* words
    with nogil:
        for v in range(rows.shape[0]):
            words = <uint64_t*>&packed[rows[v], 0]
            for w in range(packed.shape[1] // 8):
                words[w] ^= (~words[w] & LOW) << 1


def unpack(const uint8_t[:, ::1] packed, const floating[:, ::1] values, floating[:, ::1] out):
    """out[v, i] = values[v, the code of sample i]."""
    cdef Py_ssize_t v, i, n = out.shape[1]
    cdef floating pairs[32]
    cdef const uint8_t* row
    cdef floating* target
    with nogil:
        for v in range(packed.shape[0]):
            row, target = &packed[v, 0], &out[v, 0]
            for i in range(16):
                pairs[2 * i] = values[v, i & 3]
                pairs[2 * i + 1] = values[v, i >> 2]
            for i in range(n // 4):
                memcpy(target + 4 * i, pairs + 2 * (row[i] & 15), 2 * sizeof(floating))
                memcpy(target + 4 * i + 2, pairs + 2 * (row[i] >> 4), 2 * sizeof(floating))
            for i in range(n // 4 * 4, n):
                target[i] = values[v, row[i // 4] >> 2 * (i % 4) & 3]


def carriers(const uint8_t[:, ::1] packed, Py_ssize_t total):
    """The sample and the copies of each of the `total` carriers, variant by variant."""
    cdef int32_t[::1] sample = np.empty(total, np.int32)
    cdef float[::1] copies = np.empty(total, np.float32)
    cdef Py_ssize_t v, w, k = 0
    cdef uint64_t word, left
    cdef int bit
    with nogil:
        for v in range(packed.shape[0]):
            for w in range(packed.shape[1] // 8):
                word = (<const uint64_t*>&packed[v, 0])[w]
                left = (word ^ word >> 1) & LOW
                while left:
                    bit = trailing_zeros(left)
                    sample[k] = 32 * w + bit // 2
                    copies[k] = word >> bit & 3
                    k += 1
                    left &= left - 1
    return sample.base, copies.base
