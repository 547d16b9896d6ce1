"""Products of centred, packed genotypes with dense matrices, by table look-up.

Four genotypes take only 81 values. With a table of the 81 matching sums of four dense rows, one
addition stands for four multiplications (the method of the Four Russians).
"""

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from vector cimport hot, trailing_zeros, wide


cdef extern from *:
    """
    typedef float* __restrict bhgen_unshared;
    typedef unsigned bhgen_eight_words __attribute__((vector_size(32), aligned(4), may_alias));
    """
    ctypedef uint32_t eight_words "bhgen_eight_words"
    ctypedef float* unshared "bhgen_unshared"

cdef enum:
    WIDTH = 16  # Dense columns at a time: one cache line.
    GROUP = 16  # Genotypes in a word.
    SUMS = 81
    TILE = 3072  # Rows whose totals stay in the second-level cache.


cdef inline uint32_t in_base_three(uint32_t word) noexcept nogil:
    """Turns each byte's four calls into a number below 81. A missing call counts 0."""
    word ^= 3 * (word & (word >> 1) & 0x55555555u)
    word = (word & 0x33333333u) + 3 * ((word >> 2) & 0x33333333u)
    return (word & 0x0F0F0F0Fu) + 9 * ((word >> 4) & 0x0F0F0F0Fu)


cdef hot group_samples(
    const uint32_t* packed, Py_ssize_t k, Py_ssize_t stride, Py_ssize_t groups, uint32_t* words
) noexcept nogil:
    """words[group, variant] holds 16 samples."""
    cdef Py_ssize_t block, group, j, first
    for block in range((k + GROUP - 1) // GROUP):
        first = block * GROUP
        for group in range(groups):
            for j in range(first, min(k, first + GROUP)):
                words[group * (k + GROUP) + j] = packed[j * stride + group]
    for j in range(groups * (k + GROUP)):
        words[j] = in_base_three(words[j])


cdef inline void exchange(eight_words* square, int distance, uint32_t mask) noexcept nogil:
    """One of the four rounds that transpose eight squares of 16 by 16 calls."""
    cdef int pair, row
    cdef eight_words swapped
    for pair in range(GROUP // 2):
        row = pair + (pair & -distance)
        swapped = ((square[row] >> (2 * distance)) ^ square[row + distance]) & mask
        square[row] ^= swapped << (2 * distance)
        square[row + distance] ^= swapped


cdef hot group_variants(
    const uint32_t* packed, Py_ssize_t k, Py_ssize_t stride, Py_ssize_t length, uint32_t* words
) noexcept nogil:
    """words[group, sample] holds 16 variants. `length` is a multiple of 128."""
    cdef Py_ssize_t group, block, row, lane, rows, count
    cdef uint32_t[GROUP][8] square
    cdef const uint32_t* source
    cdef uint32_t* target
    for group in range((k + GROUP - 1) // GROUP):
        rows, target = min(GROUP, k - group * GROUP), words + group * length
        for block in range(length // 128):
            source = packed + group * GROUP * stride + 8 * block
            count = min(8, stride - 8 * block)
            if rows == GROUP and count == 8:
                for row in range(GROUP):
                    memcpy(square[row], source + row * stride, 32)
            else:
                memset(square, 0, sizeof(square))
                for row in range(rows):
                    memcpy(square[row], source + row * stride, 4 * count)
            exchange(<eight_words*>square, 8, 0x0000FFFFu)
            exchange(<eight_words*>square, 4, 0x00FF00FFu)
            exchange(<eight_words*>square, 2, 0x0F0F0F0Fu)
            exchange(<eight_words*>square, 1, 0x33333333u)
            for row in range(GROUP):
                for lane in range(8):
                    target[128 * block + GROUP * lane + row] = square[row][lane]
        for row in range(length):
            target[row] = in_base_three(target[row])


def missing_calls(const uint8_t[:, ::1] packed, Py_ssize_t n, Py_ssize_t count):
    """The variant and the sample of each of the `count` missing calls."""
    cdef int32_t[:, ::1] found = np.empty((2, count), np.int32)
    cdef Py_ssize_t j, word, sample, seen = 0
    cdef const uint64_t* row
    cdef uint64_t flags
    with nogil:
        for j in range(packed.shape[0] if count else 0):
            row = <const uint64_t*>&packed[j, 0]
            for word in range(packed.shape[1] // 8):
                flags = row[word] & (row[word] >> 1) & 0x5555555555555555ull
                while flags:
                    sample = 32 * word + trailing_zeros(flags) // 2
                    if sample < n and seen < count:
                        found[0, seen], found[1, seen] = j, sample
                        seen += 1
                    flags &= flags - 1
    return np.asarray(found)[:, :seen]


cdef inline void fill_table(const float* four_rows, unshared table) noexcept nogil:
    cdef Py_ssize_t high, low, lane
    cdef float a, b, first, second, base
    for high in range(9):
        a, b = high % 3, high // 3
        for lane in range(WIDTH):
            first, second = four_rows[lane], four_rows[WIDTH + lane]
            base = a * four_rows[2 * WIDTH + lane] + b * four_rows[3 * WIDTH + lane]
            for low in range(3):
                table[WIDTH * 3 * low + lane] = base
                table[WIDTH * (3 * low + 1) + lane] = base + first
                table[WIDTH * (3 * low + 2) + lane] = base + first + first
                base += second
        table += 9 * WIDTH


cdef inline void add_four(
    unshared total, const float* a, const float* b, const float* c, const float* d
) noexcept nogil:
    cdef int lane
    for lane in range(WIDTH):
        total[lane] += (a[lane] + b[lane]) + (c[lane] + d[lane])


cdef wide add_lookups(
    const uint32_t* words, Py_ssize_t rows, const float* dense, float* tables, float* totals
) noexcept nogil:
    """Adds to each row's totals the product of its word with 16 rows of `dense`."""
    cdef Py_ssize_t row, part
    cdef const uint8_t* index = <const uint8_t*>words
    for part in range(4):
        fill_table(dense + 4 * WIDTH * part, tables + WIDTH * SUMS * part)
    for row in range(rows):
        add_four(
            totals + WIDTH * row,
            tables + WIDTH * <Py_ssize_t>index[0],
            tables + WIDTH * (SUMS + <Py_ssize_t>index[1]),
            tables + WIDTH * (2 * SUMS + <Py_ssize_t>index[2]),
            tables + WIDTH * (3 * SUMS + <Py_ssize_t>index[3]),
        )
        index += 4


cdef struct Product:
    # out = (calls − u v′) · dense, where a missing call is taken as its entry of u v′.
    const uint32_t* words
    Py_ssize_t word_stride, rows, inner, columns, n_missing
    const float* u
    const float* v
    const int32_t* missing_row
    const int32_t* missing_inner
    const float* dense
    float* out


cdef wide multiply_columns(
    const Product* p, Py_ssize_t column, Py_ssize_t first_row, float* slab, float* totals,
    float* tables,
) noexcept nogil:
    """Fills up to 16 columns of the product, from `first_row` down."""
    cdef Py_ssize_t width = min(WIDTH, p.columns - column), i, row, lane, tile, start, end
    cdef Py_ssize_t tiles = (p.rows - first_row + TILE - 1) // TILE
    cdef double[WIDTH] shift
    cdef float fill
    memset(shift, 0, sizeof(shift))
    for i in range(p.inner):
        if width == WIDTH:
            memcpy(slab + WIDTH * i, p.dense + i * p.columns + column, 4 * WIDTH)
        else:
            memcpy(slab + WIDTH * i, p.dense + i * p.columns + column, 4 * width)
        for lane in range(WIDTH):
            shift[lane] += p.v[i] * slab[WIDTH * i + lane]
    for row in range(first_row, p.rows):
        for lane in range(WIDTH):
            totals[WIDTH * row + lane] = -p.u[row] * <float>shift[lane]
    for tile in range(tiles):
        start = first_row + (p.rows - first_row) * tile // tiles
        end = first_row + (p.rows - first_row) * (tile + 1) // tiles
        for i in range((p.inner + GROUP - 1) // GROUP):
            add_lookups(
                p.words + i * p.word_stride + start, end - start,
                slab + GROUP * WIDTH * i, tables, totals + WIDTH * start,
            )
    for i in range(p.n_missing):
        row, start = p.missing_row[i], p.missing_inner[i]
        fill = p.u[row] * p.v[start]
        for lane in range(WIDTH):
            totals[WIDTH * row + lane] += fill * slab[WIDTH * start + lane]
    for row in range(first_row, p.rows):
        if width == WIDTH:
            memcpy(p.out + row * p.columns + column, totals + WIDTH * row, 4 * WIDTH)
        else:
            memcpy(p.out + row * p.columns + column, totals + WIDTH * row, 4 * width)


cdef cache_aligned(Py_ssize_t rows):
    space = np.zeros((rows + 1) * WIDTH, np.float32)
    return space[-space.ctypes.data % 64 // 4:]


cdef multiply(
    const uint32_t[:, ::1] words, const float[::1] u, const float[::1] v,
    const int32_t[::1] missing_row, const int32_t[::1] missing_inner,
    const float[:, ::1] dense, bint lower,
):
    if dense.shape[0] != v.shape[0]:
        raise ValueError("The matrices do not conform.")
    cdef float[:, ::1] out = np.zeros((u.shape[0], dense.shape[1]), np.float32)
    cdef float[::1] slab = cache_aligned(v.shape[0] + GROUP), totals = cache_aligned(u.shape[0])
    cdef float[::1] tables = cache_aligned(4 * SUMS)
    cdef Py_ssize_t index
    cdef Product product
    product.words, product.word_stride = &words[0, 0], words.shape[1]
    product.rows, product.inner, product.columns = u.shape[0], v.shape[0], dense.shape[1]
    product.u, product.v, product.dense, product.out = &u[0], &v[0], &dense[0, 0], &out[0, 0]
    product.n_missing = missing_row.shape[0]
    if product.n_missing:
        product.missing_row, product.missing_inner = &missing_row[0], &missing_inner[0]
    with nogil:
        for index in range((product.columns + WIDTH - 1) // WIDTH):
            multiply_columns(
                &product, WIDTH * index, WIDTH * index * lower, &slab[0], &totals[0], &tables[0]
            )
    return np.asarray(out)


def sum_over_samples(const uint8_t[:, ::1] packed, means, Py_ssize_t n_missing, dense):
    """G · dense, for G[k, n] centred by `means`, with 0 for a missing call."""
    cdef Py_ssize_t k = packed.shape[0], n = len(dense), groups = (n + GROUP - 1) // GROUP
    # Padded rows, since a power of two would map them all to one set of the cache.
    cdef uint32_t[:, ::1] words = np.empty((groups, k + GROUP), np.uint32)
    with nogil:
        group_samples(
            <const uint32_t*>&packed[0, 0], k, packed.shape[1] // 4, groups, &words[0, 0]
        )
    variant, sample = missing_calls(packed, n, n_missing)
    return multiply(words, means, np.ones(n, np.float32), variant, sample, dense, False)


def sum_over_variants(
    const uint8_t[:, ::1] packed, means, Py_ssize_t n_missing, dense, Py_ssize_t n, bint lower
):
    """G′ · dense. With `lower`, only the lower triangle of a square result is complete."""
    cdef Py_ssize_t k = packed.shape[0], length = (n + 127) // 128 * 128
    cdef uint32_t[:, ::1] words = np.empty(((k + GROUP - 1) // GROUP, length), np.uint32)
    with nogil:
        group_variants(
            <const uint32_t*>&packed[0, 0], k, packed.shape[1] // 4, length, &words[0, 0]
        )
    variant, sample = missing_calls(packed, n, n_missing)
    return multiply(words, np.ones(n, np.float32), means, sample, variant, dense, lower)
