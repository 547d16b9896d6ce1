"""Greedy clumping by haplotype r², as `plink1.9 --clump` defines it, on 2-bit genotypes."""

from libc.math cimport INFINITY, M_PI, acos, cbrt, copysign, cos, fabs, log, sqrt
from libc.stdint cimport int64_t, uint64_t

from vector cimport hot, popcount

cdef uint64_t LOW = 0x5555555555555555


cdef struct Pair:
    # Among the people called at both variants.
    double haplotypes, first, second  # all haplotypes, and those with each ALT
    double both  # haplotypes certain to carry both ALTs
    double unphased  # double heterozygotes, each of whom may add one to `both`


cdef inline uint64_t called(uint64_t word) noexcept nogil:
    """Both bits of every genotype that is not missing."""
    return ~(3 * (word & (word >> 1) & LOW))


cdef inline int copies(uint64_t word) noexcept nogil:
    return popcount(word) + popcount(word & ~LOW)


cdef hot count_margins(
    const uint64_t* x, const uint64_t* y, Py_ssize_t words, Pair* pair
) noexcept nogil:
    cdef int64_t haplotypes = 0, first = 0, second = 0
    cdef uint64_t mask
    cdef Py_ssize_t w
    for w in range(words):
        mask = called(x[w]) & called(y[w])
        haplotypes += popcount(mask)
        first += copies(x[w] & mask)
        second += copies(y[w] & mask)
    pair.haplotypes, pair.first, pair.second = haplotypes, first, second


cdef hot count_joint(
    const uint64_t* x, const uint64_t* y, Py_ssize_t words, Pair* pair
) noexcept nogil:
    cdef int64_t equal = 0, unphased = 0, unequal = 0
    cdef uint64_t a, b
    cdef Py_ssize_t w
    for w in range(words):
        a, b = x[w] & called(x[w]), y[w] & called(y[w])
        equal += popcount(a & b)
        unphased += popcount(a & b & LOW)
        unequal += popcount(((a >> 1) & b | a & (b >> 1)) & LOW)
    pair.both, pair.unphased = 2 * (equal - unphased) + unequal, unphased


cdef inline bint reaches(const Pair* pair, double both, double threshold) noexcept nogil:
    """Whether r² ≥ threshold, if this many haplotypes carry both ALTs."""
    cdef double n = pair.haplotypes
    cdef double variances = pair.first * (n - pair.first) * pair.second * (n - pair.second)
    return variances > 0 and (n * both - pair.first * pair.second) ** 2 >= threshold * variances


cdef inline double count_log(double count, double frequency) noexcept nogil:
    return count * log(frequency) if count > 0 else 0.0


cdef double likeliest_coupled(const Pair* pair) noexcept nogil:
    """How many double heterozygotes have both ALTs on one haplotype: the likeliest root of a cubic.

    a, b, c and d count the certain haplotypes ALT-ALT, ALT-REF, REF-ALT and REF-REF (Hill 1974).
    """
    cdef double h = pair.unphased, a = pair.both
    cdef double b = pair.first - a - h, c = pair.second - a - h
    cdef double d = pair.haplotypes - a - b - c - 2 * h
    cdef double shift = (a + d - b - c - 3 * h) / 6
    cdef double linear = (a * d + (b + h) * (c + h) - h * (a + d)) / 2
    cdef double q = shift * shift - linear / 3
    cdef double r = shift ** 3 - shift * linear / 2 - h * a * d / 4
    cdef double roots[3]
    cdef double x, value, best = 0, best_value = -INFINITY
    cdef int i
    if r * r < q ** 3:
        for i in range(3):
            roots[i] = -2 * sqrt(q) * cos((acos(r / sqrt(q ** 3)) + 2 * M_PI * i) / 3) - shift
    else:
        x = -copysign(cbrt(fabs(r) + sqrt(r * r - q ** 3)), r)
        roots[0], roots[1], roots[2] = 0, h, x + (q / x if x != 0 else 0) - shift
    for i in range(3):
        x = min(max(roots[i], 0.0), h)
        value = count_log(h, (a + x) * (d + x) + (b + h - x) * (c + h - x))
        value += count_log(a, a + x) + count_log(d, d + x)
        value += count_log(b, b + h - x) + count_log(c, c + h - x)
        if value > best_value + 1e-9:
            best, best_value = x, value
    return best


cdef inline bint linked(
    const uint64_t* x, const uint64_t* y, Py_ssize_t words, Pair* pair, double threshold
) noexcept nogil:
    """Given the margins. r² is convex in `both`, so its extremes settle most pairs early."""
    if not (
        reaches(pair, min(pair.first, pair.second), threshold)
        or reaches(pair, max(pair.first + pair.second - pair.haplotypes, 0.0), threshold)
    ):
        return False
    count_joint(x, y, words, pair)
    if not (
        reaches(pair, pair.both, threshold) or reaches(pair, pair.both + pair.unphased, threshold)
    ):
        return False
    return reaches(pair, pair.both + likeliest_coupled(pair), threshold)


def clump(
    const uint64_t[:, ::1] packed,
    Py_ssize_t n_samples,
    const int64_t[::1] alt,
    const int64_t[::1] start,
    const int64_t[::1] stop,
    const int64_t[::1] leaders,
    double threshold,
    int64_t[::1] lead,
):
    """Each of `leaders` in turn, if still free, claims the free linked rows in [start, stop).

    `alt` is a row's count of ALT alleles, or -1 if it has missing calls. `lead` is -1 for a free
    row, and is filled in place.
    """
    cdef Py_ssize_t i, j, turn, words = packed.shape[1]
    cdef Pair pair
    with nogil:
        for turn in range(leaders.shape[0]):
            i = leaders[turn]
            if lead[i] >= 0:
                continue
            lead[i] = i
            for j in range(start[i], stop[i]):
                if lead[j] >= 0:
                    continue
                if alt[i] < 0 or alt[j] < 0:
                    count_margins(&packed[i, 0], &packed[j, 0], words, &pair)
                else:
                    pair.haplotypes, pair.first, pair.second = 2 * n_samples, alt[i], alt[j]
                if linked(&packed[i, 0], &packed[j, 0], words, &pair, threshold):
                    lead[j] = i
