"""Reads allelic depths (AD, or VarScan's RD and AD) from the sample columns of VCF text."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t

cdef enum:
    ABSENT = -1
    MALFORMED = -2
    LARGEST = 100_000_000


cdef inline const uint8_t* skip_past(
    const uint8_t* p, const uint8_t* end, uint8_t separator, int64_t count
) noexcept nogil:
    """What follows `count` colons of a sample, or commas of a field; NULL if it has fewer."""
    while count > 0:
        if p == end or p[0] == c'\t' or (p[0] == c':' and separator != c':'):
            return NULL
        count -= p[0] == separator
        p += 1
    return p


cdef inline bint ends_value(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return p == end or p[0] == c'\t' or p[0] == c':' or p[0] == c','


cdef int depth_at(const uint8_t* p, const uint8_t* end, int64_t field, int64_t item) noexcept nogil:
    cdef int value = 0
    p = skip_past(p, end, c':', field) if field >= 0 else NULL
    p = skip_past(p, end, c',', item) if p else NULL
    if p == NULL or ends_value(p, end) or (p[0] == c'.' and ends_value(p + 1, end)):
        return ABSENT
    while not ends_value(p, end):
        if not c'0' <= p[0] <= c'9' or value > LARGEST:
            return MALFORMED
        value = 10 * value + p[0] - c'0'
        p += 1
    return value


def read_depths(
    const uint8_t[::1] data, const int64_t[:, ::1] requests, Py_ssize_t n_samples
):
    """Depths [requests, samples], with -1 for absent, and the first faulty request or -1.

    A request is (start of FORMAT, end of the line, field's index in FORMAT, item in the field).
    """
    depths = np.empty((requests.shape[0], n_samples), np.int32)
    cdef int[:, ::1] out = depths
    cdef const uint8_t* p
    cdef const uint8_t* end
    cdef Py_ssize_t row, sample
    for row in range(requests.shape[0]):
        p, end = &data[0] + requests[row, 0], &data[0] + requests[row, 1]
        for sample in range(n_samples + 1):
            while p < end and p[0] != c'\t':
                p += 1
            if (p == end) != (sample == n_samples):
                return depths, row
            if sample < n_samples:
                p += 1
                out[row, sample] = depth_at(p, end, requests[row, 2], requests[row, 3])
                if out[row, sample] == MALFORMED:
                    return depths, row
    return depths, -1
