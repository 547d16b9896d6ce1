# What the readers of VCF and BCF records share.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcmp, memcpy, strlen

cdef enum:
    TAB = 9
    NEWLINE = 10

# `vcf_records.FAULTS` has each in words.
cdef enum Fault:
    NONE, FEW_COLUMNS, MANY_COLUMNS, POSITION, CALL, RANGE, PLOIDY, DOSAGE, NO_CALLS, BINARY

# `start` to `end` bounds the record and `calls` is where its FORMAT begins. Texts are spans;
# in BCF, `chromosome` is an index into the header's contigs.
cdef packed struct Site:
    int64_t start, calls, end, position, allele, alleles, passed
    int64_t chromosome, chromosome_end, id, id_end, ref, ref_end, alt, alt_end


cdef inline const uint8_t* find(const uint8_t* p, const uint8_t* end, int byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(p, byte, end - p) if p < end else NULL
    return found if found else end


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - 48) < 10


cdef inline bint spells(const uint8_t* p, const uint8_t* end, const char* word) noexcept nogil:
    return <size_t>(end - p) == strlen(word) and memcmp(p, word, end - p) == 0


cdef inline uint32_t word_at(const uint8_t* p) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, p, 4)
    return word


cdef struct Typed:
    # A BCF vector: `width` bytes for each of `length` values of `kind`.
    const uint8_t* values
    int64_t length
    int kind, width


cdef inline int64_t integer_at(const uint8_t* p, int width) noexcept nogil:
    if width == 1:
        return <int8_t>p[0]
    return <int16_t>(p[0] | p[1] << 8) if width == 2 else <int32_t>word_at(p)


cdef inline const uint8_t* read_typed(
    const uint8_t* p, const uint8_t* end, int64_t repeats, Typed* typed
) noexcept nogil:
    """Returns what follows the vector, or NULL if it overruns `end` or `p` is NULL."""
    cdef int width
    if p == NULL or p >= end:
        return NULL
    typed.kind, typed.length = p[0] & 15, p[0] >> 4
    typed.width = 4 if typed.kind == 3 or typed.kind == 5 else 2 if typed.kind == 2 else 1
    p += 1
    if typed.length == 15:
        width = 1 << (p[0] & 3) >> 1 if p < end else 0
        if width == 0 or end - p <= width:
            return NULL
        typed.length = integer_at(p + 1, width)
        p += 1 + width
    typed.values = p
    if typed.length < 0 or typed.length * typed.width * repeats > end - p:
        return NULL
    return p + typed.length * typed.width * repeats
