"""Finds the sites in whole VCF or BCF records held in memory. It trusts nothing in them."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy
from vcf_format cimport (
    BINARY,
    FEW_COLUMNS,
    NEWLINE,
    NONE,
    POSITION,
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

FAULTS = (
    "",
    "malformed record: it has fewer tab-separated columns than the header",
    "malformed record: it has more columns than the header",
    "malformed record: POS is not a whole number",
    "malformed genotype: GT must look like 0/1, 1|1, 1 or ./.",
    "a genotype names an allele that ALT does not list",
    "a genotype has a ploidy above 2, and only haploid and diploid calls can be analysed",
    "malformed dosage: DS must hold a number from 0 to 2 (haploid: 0 to 1) for each ALT allele",
    "the record has dosages (DS) but no GT field; add --dosage",
    "corrupt BCF record",
)

SITE = np.dtype([
    (name, np.int64)
    for name in "start calls end position allele alleles passed chromosome chromosome_end "
    "id id_end ref ref_end alt alt_end".split()
])


class RecordError(Exception):
    """Its arguments are the fault in words and the offset of the record."""


cdef struct Scan:
    const uint8_t* data
    Site* sites
    Py_ssize_t room  # rows past this are only counted
    Py_ssize_t rows


cdef inline void add_row(Scan* scan, Site* site, const uint8_t* alt, Py_ssize_t n) noexcept nogil:
    site.allele += 1
    site.alt = alt - scan.data
    site.alt_end = site.alt + n
    if scan.rows < scan.room:
        scan.sites[scan.rows] = site[0]
    scan.rows += 1


cdef Fault scan_line(Scan* scan, const uint8_t* p, const uint8_t* end) noexcept nogil:
    cdef const uint8_t* field[9]
    cdef const uint8_t* stop
    cdef Site site
    cdef int k
    field[0] = p
    for k in range(1, 9):
        field[k] = find(field[k - 1], end, TAB) + 1
        if field[k] > end:
            return FEW_COLUMNS
    site.position = 0
    if not 1 < field[2] - field[1] < 19:
        return POSITION
    for k in range(field[2] - field[1] - 1):
        if not is_digit(field[1][k]):
            return POSITION
        site.position = 10 * site.position + field[1][k] - 48
    site.start, site.calls, site.end = p - scan.data, field[8] - scan.data, end - scan.data
    site.chromosome, site.chromosome_end = site.start, field[1] - 1 - scan.data
    site.id, site.id_end = field[2] - scan.data, field[3] - 1 - scan.data
    site.ref, site.ref_end = field[3] - scan.data, field[4] - 1 - scan.data
    stop = field[7] - 1
    site.passed = spells(field[6], stop, b"PASS") or spells(field[6], stop, b".")
    site.allele, site.alleles = 0, 2
    for k in range(field[5] - field[4]):
        site.alleles += field[4][k] == c','
    if spells(field[4], field[5] - 1, b"."):
        site.alleles = 1
    p = field[4]
    while p < field[5]:
        stop = find(p, field[5] - 1, c',')
        add_row(scan, &site, p, stop - p)
        p = stop + 1
    return NONE


cdef Fault scan_binary(Scan* scan, const uint8_t* record, const uint8_t* end) noexcept nogil:
    cdef const uint8_t* shared_end = record + 8 + word_at(record)
    cdef const uint8_t* alts
    cdef const uint8_t* p
    cdef Typed typed
    cdef Site site
    if word_at(record) < 24:
        return BINARY
    site.start, site.calls, site.end = record - scan.data, shared_end - scan.data, end - scan.data
    site.chromosome = site.chromosome_end = <int32_t>word_at(record + 8)
    site.position = <int64_t><int32_t>word_at(record + 12) + 1
    site.allele, site.alleles = 0, word_at(record + 24) >> 16
    p = read_typed(record + 32, shared_end, 1, &typed)
    if p == NULL or site.alleles == 0:
        return BINARY
    site.id, site.id_end = typed.values - scan.data, p - scan.data
    alts = p = read_typed(p, shared_end, 1, &typed)
    if p == NULL:
        return BINARY
    site.ref, site.ref_end = typed.values - scan.data, p - scan.data
    for _ in range(site.alleles):  # past the ALT alleles, to FILTER
        p = read_typed(p, shared_end, 1, &typed)
    if p == NULL:
        return BINARY
    site.passed = typed.length == 0 or (
        typed.length == 1 and integer_at(typed.values, typed.width) == 0
    )
    if site.alleles == 1:
        add_row(scan, &site, alts, 0)
    for _ in range(1, site.alleles):
        alts = read_typed(alts, shared_end, 1, &typed)
        add_row(scan, &site, typed.values, alts - typed.values)
    return NONE


cdef inline int64_t binary_size(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return 8 + <int64_t>word_at(p) + word_at(p + 4) if end - p >= 8 else 8


def whole_records(const uint8_t[::1] data, bint binary):
    """How many of the first bytes make up complete records."""
    cdef Py_ssize_t size = data.shape[0], done = 0
    if not binary:
        while size and data[size - 1] != NEWLINE:
            size -= 1
        return size
    while done < size and binary_size(&data[done], &data[0] + size) <= size - done:
        done += binary_size(&data[done], &data[0] + size)
    return done


cdef Fault scan_all(Scan* scan, Py_ssize_t size, bint binary, Py_ssize_t* at) noexcept nogil:
    cdef const uint8_t* p = scan.data
    cdef const uint8_t* end = p + size
    cdef const uint8_t* stop
    cdef const uint8_t* last
    cdef Fault fault = NONE
    while p < end and fault == NONE:
        at[0] = p - scan.data
        if binary:
            stop = p + binary_size(p, end)
            fault = scan_binary(scan, p, stop) if stop <= end else BINARY
            p = stop
        else:
            last = stop = find(p, end, NEWLINE)
            while last > p and (last - 1)[0] in b"\r\t ":
                last -= 1
            if last > p:
                fault = scan_line(scan, p, last)
            p = stop + 1
    return fault


def scan(const uint8_t[::1] data, bint binary):
    """A `SITE` for each ALT allele of each record. Blank lines are passed over."""
    cdef Scan state
    cdef Site[::1] sites
    cdef Py_ssize_t at = 0, room = 1 + data.shape[0] // 1024
    cdef Fault fault
    if not data.shape[0]:
        return np.empty(0, SITE)
    # Long records, which are slow to search, fit at the first try. Short ones are scanned again.
    while True:
        sites = np.empty(room, SITE)
        state = Scan(&data[0], &sites[0], room, 0)
        with nogil:
            fault = scan_all(&state, data.shape[0], binary, &at)
        if fault != NONE:
            raise RecordError(FAULTS[fault], at)
        if state.rows <= room:
            return sites.base[:state.rows]
        room = state.rows


def gather(const uint8_t[::1] data, const int64_t[:] start, const int64_t[:] end):
    """The spans as Arrow's offsets and bytes. An empty span becomes `.`."""
    offsets = np.zeros(start.shape[0] + 1, np.int32)
    np.cumsum(np.maximum(np.subtract(end, start), 1), out=offsets[1:])
    cdef int32_t[::1] at = offsets
    cdef uint8_t[::1] out = np.full(at[start.shape[0]], 46, np.uint8)
    cdef Py_ssize_t row
    for row in range(start.shape[0]):
        memcpy(&out[at[row]], &data[0] + start[row], end[row] - start[row])
    return offsets, out.base
