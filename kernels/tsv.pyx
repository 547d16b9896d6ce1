"""Formats columns as tab-separated rows, several times faster than `snprintf` would."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport fabs, isfinite
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    DIGITS = 8
    WIDEST_NUMBER = 24

cdef double[::1] POWERS = np.array([float(f"1e{power}") for power in range(-310, 310)])
cdef const double* TEN_TO = &POWERS[310]
cdef bytes PAIR_TEXT = "".join([f"{pair:02}" for pair in range(100)]).encode()
cdef const char* PAIRS = PAIR_TEXT


cdef struct Column:
    const double* floats
    const int64_t* integers
    const int32_t* offsets
    const uint8_t* text
    const uint8_t* missing


cdef inline char* put(char* out, const void* source, Py_ssize_t size) noexcept nogil:
    memcpy(out, source, size)
    return out + size


cdef inline char* put_integer(char* out, int64_t value) noexcept nogil:
    cdef char digits[20]
    cdef int start = 19
    cdef uint64_t left = -<uint64_t>value if value < 0 else <uint64_t>value
    out[0] = c'-'
    while left >= 10:
        digits[start] = 48 + left % 10
        left //= 10
        start -= 1
    digits[start] = 48 + left
    return put(out + (value < 0), digits + start, 20 - start)


cdef inline char* put_float(char* out, double value) noexcept nogil:
    cdef char digits[2 * DIGITS]
    cdef int power, shift = 0, kept = DIGITS
    cdef unsigned int mantissa
    cdef uint64_t bits
    if not isfinite(value):
        return put(out, b"NA", 2)
    if fabs(value) < 1e15 and value == <double><int64_t>value:
        return put_integer(out, <int64_t>value)
    out[0] = c'-'
    out += value < 0
    value = fabs(value)
    if value < 1e-290:
        value, shift = value * 1e100, -100
    memcpy(&bits, &value, 8)
    # The binary exponent times log₁₀ 2, rounded down.
    power = (<int>(bits >> 52) - 1023) * 78913 >> 18
    power += value >= TEN_TO[power + 1]
    mantissa = <unsigned int>(value * TEN_TO[DIGITS - 1 - power] + 0.5)
    if mantissa == 100000000:
        mantissa, power = 10000000, power + 1
    power += shift
    memcpy(digits, PAIRS + 2 * (mantissa // 1000000), 2)
    memcpy(digits + 2, PAIRS + 2 * (mantissa // 10000 % 100), 2)
    memcpy(digits + 4, PAIRS + 2 * (mantissa // 100 % 100), 2)
    memcpy(digits + 6, PAIRS + 2 * (mantissa % 100), 2)
    while digits[kept - 1] == c'0':
        kept -= 1
    # Copies of a fixed size are single moves; what spills over is overwritten.
    if -4 <= power < 0:
        memcpy(out, b"0.000000", 8)
        memcpy(out + 1 - power, digits, DIGITS)
        return out + 1 - power + kept
    shift = power + 1 if 0 <= power < DIGITS else 1
    memcpy(out, digits, DIGITS)
    out[shift] = c'.'
    memcpy(out + shift + 1, digits + shift, DIGITS)
    out += kept + 1 if kept > shift else shift
    if 0 <= power < DIGITS:
        return out
    out[0] = c'e'
    return put_integer(out + 1, power)


cdef inline bint acts(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    """Whether a spreadsheet would run the text as a formula, or take it for an open quotation."""
    cdef Py_ssize_t i
    if text[0] == c'"' or (text[0] == c'=' and size > 1):
        return True
    if text[0] == c'+' or text[0] == c'-' or text[0] == c'@':
        for i in range(size):
            if text[i] == c'(' or text[i] == c'|' or text[i] == c'!':
                return True
    return False


cdef inline char* put_text(char* out, const uint8_t* text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    if size == 0:
        return put(out, b"NA", 2)
    out[0] = 39  # an apostrophe
    out += acts(text, size)
    for i in range(size):
        out[i] = text[i] if text[i] >= 32 else 32
    return out + size


cdef Py_ssize_t put_rows(
    char* start, const Column* columns, Py_ssize_t width, Py_ssize_t rows
) noexcept nogil:
    cdef char* out = start
    cdef const Column* column
    cdef Py_ssize_t row, k
    for row in range(rows):
        for k in range(width):
            column = columns + k
            if column.missing and column.missing[row]:
                out = put(out, b"NA", 2)
            elif column.floats:
                out = put_float(out, column.floats[row])
            elif column.integers:
                out = put_integer(out, column.integers[row])
            else:
                out = put_text(
                    out,
                    column.text + column.offsets[row],
                    column.offsets[row + 1] - column.offsets[row],
                )
            out[0] = c'\t'
            out += 1
        (out - 1)[0] = c'\n'
    return out - start


cdef void* address(array):
    return NULL if array is None else <void*><size_t>array.ctypes.data


def format_rows(list cells, Py_ssize_t rows):
    """Each column is (values, text, missing), of contiguous arrays.

    `values` holds float64 or int64 numbers, or int32 offsets into the bytes `text`. Numbers get
    eight significant digits. `text` and `missing` may be None.
    """
    cdef Py_ssize_t k, width = len(cells), size = (rows * width + 1) * WIDEST_NUMBER
    cdef Column* columns = <Column*>PyMem_Malloc(width * sizeof(Column))
    cdef uint8_t[::1] out
    if columns == NULL:
        raise MemoryError()
    try:
        for k, (values, text, missing) in enumerate(cells):
            columns[k] = Column(
                <const double*>address(values if values.dtype == np.float64 else None),
                <const int64_t*>address(values if values.dtype == np.int64 else None),
                <const int32_t*>address(values),
                <const uint8_t*>address(text),
                <const uint8_t*>address(missing),
            )
            if text is not None:
                size += columns[k].offsets[rows] - columns[k].offsets[0]
        out = np.empty(size, np.uint8)
        with nogil:
            size = put_rows(<char*>&out[0], columns, width, rows)
    finally:
        PyMem_Free(columns)
    return out.base[:size].data
