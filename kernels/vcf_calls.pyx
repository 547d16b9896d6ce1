"""Decodes the genotypes and dosages of the sites that `vcf_records.scan` found."""

import numpy as np

from bhgen_cli.kernels.vcf_records import FAULTS, RecordError

from libc.math cimport NAN, pow
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, strncasecmp
from packing cimport pack_row, row_bytes
from vcf_format cimport (
    BINARY,
    CALL,
    DOSAGE,
    FEW_COLUMNS,
    MANY_COLUMNS,
    NO_CALLS,
    NONE,
    PLOIDY,
    RANGE,
    TAB,
    Fault,
    Site,
    Typed,
    find,
    integer_at,
    is_digit,
    read_typed,
    spells,
    word_at,
)
from vector cimport hot

cdef enum:
    # An allele is held as its index + 1, as BCF holds it.
    MISSING = 0
    HAPLOID = 0xFFFF
    MAX_ALLELES = 0x7FFF


cdef struct Calls:
    # One record's calls, for all `n` samples of the file.
    Py_ssize_t n
    uint16_t* first
    uint16_t* second
    float* dosage  # of one ALT allele; NULL unless dosages are wanted
    bint has_genotypes, has_dosages


cdef hot read_plain_calls(const uint8_t* p, Calls* calls, bint* regular) noexcept nogil:
    """The common case, `0/1<tab>` for every sample but the last."""
    cdef uint32_t word, a, b, separator, good = 1
    cdef uint16_t* first = calls.first
    cdef uint16_t* second = calls.second
    cdef Py_ssize_t i
    for i in range(calls.n - 1):
        word = word_at(p + 4 * i)
        a, b, separator = (word & 0xFF) - 46, (word >> 16 & 0xFF) - 46, word & 0xFF00FF00U
        good &= (separator == 0x09002F00) | (separator == 0x09007C00)
        good &= (a < 12) & (a != 1) & (b < 12) & (b != 1)
        first[i] = a - (a != 0)
        second[i] = b - (b != 0)
    regular[0] = good


cdef inline bint is_separator(uint8_t byte) noexcept nogil:
    return byte == c'/' or byte == c'|'


cdef inline const uint8_t* read_allele(
    const uint8_t* p, const uint8_t* end, uint16_t* allele
) noexcept nogil:
    """Returns what follows the allele, or NULL if there is none."""
    cdef int index = 0
    if p < end and p[0] == c'.':
        allele[0] = MISSING
        return p + 1
    if p >= end or not is_digit(p[0]):
        return NULL
    while p < end and is_digit(p[0]):
        index = min(10 * index + p[0] - 48, MAX_ALLELES)
        p += 1
    allele[0] = index + 1
    return p


cdef inline Fault read_genotype(
    const uint8_t** cursor, const uint8_t* end, uint16_t* first, uint16_t* second
) noexcept nogil:
    cdef const uint8_t* p = cursor[0]
    second[0] = HAPLOID
    # VCF 4.4 allows a phase mark before the first allele.
    p = read_allele(p + (p < end and is_separator(p[0])), end, first)
    if p and p < end and is_separator(p[0]):
        p = read_allele(p + 1, end, second)
    if p == NULL:
        return CALL
    cursor[0] = p
    if p == end or p[0] == TAB or p[0] == c':':
        return NONE
    return PLOIDY if is_separator(p[0]) else CALL


cdef inline bint ends_value(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return p == end or p[0] == TAB or p[0] == c':' or p[0] == c','


cdef inline const uint8_t* nth(
    const uint8_t* p, const uint8_t* end, uint8_t separator, Py_ssize_t skip
) noexcept nogil:
    """What follows the `skip`th colon of a sample or comma of a field; NULL if it has fewer."""
    while skip:
        if p == end or p[0] == TAB or (p[0] == c':' and separator != c':'):
            return NULL
        skip -= p[0] == separator
        p += 1
    return p


cdef Fault read_dosage(const uint8_t* p, const uint8_t* end, float* dosage) noexcept nogil:
    cdef double digits = 0, divisor = 1, power = 0, sign = 1
    if ends_value(p, end) or (p[0] == c'.' and ends_value(p + 1, end)):
        return NONE
    if p[0] == c'-' or p[0] == c'+':  # rounding leaves some programs with -0.000
        divisor = -1 if p[0] == c'-' else 1
        p += 1
    if end - p >= 3 and ends_value(p + 3, end) and strncasecmp(<const char*>p, b"nan", 3) == 0:
        return NONE
    if ends_value(p, end):
        return DOSAGE
    while p < end and is_digit(p[0]):
        digits = 10 * digits + p[0] - 48
        p += 1
    if p < end and p[0] == c'.':
        p += 1
        while p < end and is_digit(p[0]):
            digits = 10 * digits + p[0] - 48
            divisor *= 10
            p += 1
    if p + 1 < end and p[0] | 32 == c'e':
        sign = -1 if p[1] == c'-' else 1
        p += 1 + (p[1] == c'-' or p[1] == c'+')
        while p < end and is_digit(p[0]):
            power = 10 * power + p[0] - 48
            p += 1
        divisor /= pow(10, sign * power)
    dosage[0] = digits / divisor
    return NONE if ends_value(p, end) else DOSAGE


cdef Fault read_text(const uint8_t* data, const Site* site, Calls* calls) noexcept nogil:
    cdef const uint8_t* end = data + site.end
    cdef const uint8_t* p = data + site.calls
    cdef const uint8_t* format_end = find(p, end, TAB)
    cdef const uint8_t* value
    cdef Py_ssize_t i, start = 0, key = 0, genotype_key = -1, dosage_key = -1
    cdef bint regular = False
    cdef Fault fault
    while p <= format_end:
        value = find(p, format_end, c':')
        if spells(p, value, b"GT"):
            genotype_key = key
        elif spells(p, value, b"DS"):
            dosage_key = key
        key += 1
        p = value + 1
    calls.has_genotypes, calls.has_dosages = genotype_key >= 0, dosage_key >= 0
    if key == 1 and calls.has_genotypes and end - p == 4 * calls.n - 1:
        read_plain_calls(p, calls, &regular)
        if regular:
            start = calls.n - 1
            p += 4 * start
    for i in range(start, calls.n):
        if p > end:
            return FEW_COLUMNS
        if calls.dosage and calls.has_dosages:
            calls.dosage[i] = NAN
            value = nth(p, end, c':', dosage_key)
            value = nth(value, end, c',', site.allele - 1) if value else NULL
            if value and read_dosage(value, end, &calls.dosage[i]) != NONE:
                return DOSAGE
        calls.first[i] = calls.second[i] = MISSING
        value = nth(p, end, c':', genotype_key) if calls.has_genotypes else NULL
        if value:
            fault = read_genotype(&value, end, &calls.first[i], &calls.second[i])
            if fault != NONE:
                return fault
            p = value
        p = (p if p < end and p[0] == TAB else find(p, end, TAB)) + 1
    return NONE if p > end else MANY_COLUMNS


cdef hot read_byte_pairs(const uint8_t* p, Calls* calls) noexcept nogil:
    cdef uint16_t* first = calls.first
    cdef uint16_t* second = calls.second
    cdef Py_ssize_t i
    for i in range(calls.n):
        first[i] = p[2 * i] >> 1 if p[2 * i] < 0x80 else MISSING
        second[i] = p[2 * i + 1] >> 1 if p[2 * i + 1] < 0x80 else HAPLOID


cdef Fault read_binary_genotypes(Typed* field, Calls* calls) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef int64_t value
    if not 1 <= field.kind <= 3:
        return BINARY
    if field.length == 2 and field.width == 1:
        read_byte_pairs(field.values, calls)
        return NONE
    for i in range(calls.n):
        calls.first[i], calls.second[i] = MISSING, HAPLOID
        for k in range(field.length):
            value = integer_at(field.values + (i * field.length + k) * field.width, field.width)
            if value < 0:  # the marks for a missing value and for the end of a short vector
                break
            if k == 2:
                return PLOIDY
            (calls.second if k else calls.first)[i] = min(value >> 1, MAX_ALLELES + 1)
    return NONE


cdef Fault read_binary(
    const uint8_t* data, const Site* site, int genotype_key, int dosage_key, Calls* calls
) noexcept nogil:
    cdef const uint8_t* p = data + site.calls
    cdef uint32_t sizes = word_at(data + site.start + 28)
    cdef Typed key, field
    cdef Py_ssize_t i
    cdef Fault fault = NONE
    calls.has_genotypes = calls.has_dosages = False
    if sizes >> 24 and sizes & 0xFFFFFF != calls.n:
        return BINARY
    for _ in range(sizes >> 24):
        p = read_typed(read_typed(p, data + site.end, 1, &key), data + site.end, calls.n, &field)
        if p == NULL or key.length != 1:
            return BINARY
        if integer_at(key.values, key.width) == genotype_key:
            calls.has_genotypes = True
            fault = read_binary_genotypes(&field, calls)
        elif integer_at(key.values, key.width) == dosage_key:
            calls.has_dosages = field.length >= site.allele
            if calls.dosage and field.kind != 5:
                return DOSAGE
            for i in range(calls.n if calls.dosage and calls.has_dosages else 0):
                memcpy(&calls.dosage[i], field.values + 4 * (i * field.length + site.allele - 1), 4)
    if not calls.has_genotypes:
        for i in range(calls.n):
            calls.first[i] = calls.second[i] = MISSING
    return fault


cdef hot code_calls(Calls* calls, uint16_t allele, uint8_t* codes, uint16_t* top) noexcept nogil:
    """Copies of `allele` (3 if any allele is missing), plus 4 for a haploid call."""
    cdef const uint16_t* first = calls.first
    cdef const uint16_t* second = calls.second
    cdef uint16_t a, b, highest = 0
    cdef Py_ssize_t i
    for i in range(calls.n):
        a = first[i]
        b = a if second[i] == HAPLOID else second[i]
        highest = max(highest, a, b)
        codes[i] = (
            3 if (a == MISSING) | (b == MISSING)
            else (a == allele) + (b == allele) + 4 * (second[i] == HAPLOID)
        )
    top[0] = highest


cdef hot store_codes(
    const uint8_t* codes, Py_ssize_t n, uint8_t* row, double* haploid
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t seen = 0
    pack_row(codes, n, row)
    for i in range(n):
        seen |= codes[i]
    for i in range(n if seen & 4 else 0):
        haploid[0] += codes[i] >> 2
        haploid[1] += 2 * (codes[i] == 6)


cdef Fault store_dosages(
    Calls* calls, const uint8_t* codes, const int64_t* samples, Py_ssize_t n, float* row,
    double* haploid,
) noexcept nogil:
    """PLINK 2 gives an uncertain haploid call a dosage and the GT `.`. Other programs write `.`
    for any missing call, so it is haploid only in a record that has haploid calls.
    """
    cdef Py_ssize_t i
    cdef float dosage
    cdef bint is_haploid, any_haploid = False
    for i in range(calls.n):
        any_haploid |= (calls.second[i] == HAPLOID) & (calls.first[i] != MISSING)
    for i in range(n):
        dosage = calls.dosage[samples[i]] if calls.has_dosages else NAN
        is_haploid = any_haploid and calls.second[samples[i]] == HAPLOID
        if dosage < -0.001 or dosage > (1.001 if is_haploid else 2.001):
            return DOSAGE
        if dosage != dosage:
            dosage = NAN if codes[i] == 3 else codes[i] & 3
        elif is_haploid:
            dosage *= 2
        row[i] = 2 if dosage > 2 else 0 if dosage <= 0 else dosage
        if is_haploid and dosage == dosage:
            haploid[0] += 1
            haploid[1] += row[i]
    return NONE


def decode(
    const uint8_t[::1] data,
    const Site[::1] sites,
    keys,
    Py_ssize_t n_in_file,
    const int64_t[::1] samples,
    bint dosages,
):
    """The calls of `samples`, the number and sum of the haploid ones, and how many rows had DS.

    `keys` holds a BCF's dictionary numbers for GT and DS, and is None for text.
    """
    cdef bint binary = keys is not None
    cdef int genotype_key = keys[0] if binary else -1, dosage_key = keys[1] if binary else -1
    cdef Py_ssize_t row = 0, i, n = samples.shape[0], rows = sites.shape[0], with_dosages = 0
    cdef bint everyone = np.array_equal(samples, np.arange(n_in_file))
    cdef uint8_t[:, ::1] hard = np.empty((0 if dosages else rows, row_bytes(n)), np.uint8)
    cdef float[:, ::1] soft = np.empty((rows if dosages else 0, n), np.float32)
    cdef double[:, ::1] haploid = np.zeros((rows, 2))
    cdef uint16_t[:, ::1] alleles = np.empty((2, n_in_file), np.uint16)
    cdef float[::1] dosage = np.empty(n_in_file, np.float32)
    cdef uint8_t[::1] all_codes = np.empty(n_in_file, np.uint8)
    cdef uint8_t[::1] codes = all_codes if everyone else np.empty(n, np.uint8)
    cdef Calls calls = Calls(n_in_file, &alleles[0, 0], &alleles[1, 0], NULL, False, False)
    cdef Fault fault = NONE
    cdef uint16_t top
    if dosages:
        calls.dosage = &dosage[0]
    with nogil:
        for row in range(rows):
            if dosages or row == 0 or sites[row].start != sites[row - 1].start:
                fault = (
                    read_binary(&data[0], &sites[row], genotype_key, dosage_key, &calls)
                    if binary else read_text(&data[0], &sites[row], &calls)
                )
            if fault == NONE and calls.has_dosages and not (calls.has_genotypes or dosages):
                fault = NO_CALLS
            if fault != NONE:
                break
            code_calls(&calls, min(sites[row].allele + 1, MAX_ALLELES), &all_codes[0], &top)
            if top > sites[row].alleles:
                fault = RANGE
                break
            for i in range(0 if everyone else n):
                codes[i] = all_codes[samples[i]]
            with_dosages += calls.has_dosages
            if not dosages:
                store_codes(&codes[0], n, &hard[row, 0], &haploid[row, 0])
                continue
            fault = store_dosages(
                &calls, &codes[0], &samples[0], n, &soft[row, 0], &haploid[row, 0]
            )
            if fault != NONE:
                break
    if fault != NONE:
        raise RecordError(FAULTS[fault], sites[row].start)
    return soft.base if dosages else hard.base, haploid.base, with_dosages
