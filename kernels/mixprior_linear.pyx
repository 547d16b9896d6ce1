"""Least squares for one variant at a time, exact with covariates and missing calls.

With σ integrated out, the log-likelihood is −(ν / 2) log(1 + (β − β̂)² / c²), where ν is the
residual degrees of freedom without the variant and c² is RSS over the genotype's residual squares.
"""

import numpy as np

from libc.math cimport NAN, fmax, log1p, sqrt
from libc.stdint cimport uint8_t
from mixprior_curve cimport MAX_KNOTS, Knot, Point, Prior, load_prior, trace
from mixprior_fit cimport (
    EXACT,
    MISSING,
    UNTESTABLE,
    Calls,
    Estimate,
    calls_of,
    eliminate,
    list_missing,
)
from vector cimport hot


cdef struct Student:
    double beta
    double width  # c²
    double freedom


cdef Point _student(void* data, double beta) noexcept nogil:
    cdef const Student* t = <Student*>data
    cdef double away = beta - t.beta, total = t.width + away * away
    cdef Knot knot = Knot(
        beta,
        0.5 * t.freedom * log1p(beta * (2 * t.beta - beta) / total),
        -t.freedom * away / total,
        t.freedom * (t.width - away * away) / (total * total),
    )
    cdef Point point
    point.knot, point.volume, point.rate = knot, 0, 3.3 / sqrt(total)
    return point


cdef hot _fill_covariates(
    double* products, const double[:, ::1] basis, const int* missing, Py_ssize_t count,
    double squares
) noexcept nogil:
    """The products of [Z, g, y] over the called people, except those of g."""
    cdef int q = basis.shape[1] - 1, size = q + 2, i, j
    cdef Py_ssize_t person
    cdef const double* row
    cdef double* trait = products + (q + 1) * size
    for i in range(size):
        for j in range(i + 1):
            products[i * size + j] = i == j
    trait[q + 1] = squares
    for person in range(count):
        row = &basis[missing[person], 0]
        for i in range(q):
            for j in range(i + 1):
                products[i * size + j] -= row[i] * row[j]
            trait[i] -= row[q] * row[i]
        trait[q + 1] -= row[q] * row[q]


cdef bint _solve(double* products, int q, Py_ssize_t called, Student* t) noexcept nogil:
    """False if the covariates determine the genotype or the trait, or leave no residual."""
    cdef int size = q + 2, g = q * size + q, y = size * size - 1
    cdef double genotype_squares = products[g], trait_squares = products[y], explained
    cdef int skipped = eliminate(products, size, 1e-7)
    # The sums are single precision: a smaller remainder cannot be told from none.
    if not products[g] > 1e-5 * genotype_squares:
        return False
    t.beta = products[y - 1]
    t.freedom = called - q + skipped - (products[y] == 0)
    explained = t.beta * t.beta * products[g]
    t.width = fmax(products[y], 1e-7 * explained) / products[g]
    return t.freedom > 1 and explained + products[y] > 1e-6 * trait_squares + 1e-7


def fit(
    const uint8_t[:, ::1] packed, const float[:, ::1] dosages, const long long[:, ::1] counts,
    const double[:, :] crossed, const double[::1] squares, const double[:, ::1] basis,
    const double[:, ::1] prior_knots, const long long[::1] prior_starts
):
    """Returns the estimates, the knots of all likelihoods, and where each variant's start.

    `basis` is [n, q + 1]: orthonormal covariates, then the trait's residual with n − q as its
    sum of squares. `crossed` and `squares` are the centred genotypes times it and themselves.
    """
    cdef Py_ssize_t k = counts.shape[0], n = basis.shape[0], v, count
    cdef int q = basis.shape[1] - 1, size, j
    estimates_out, starts_out = np.empty((k, 5)), np.zeros(k + 1, np.int64)
    knots_out = np.empty((k * MAX_KNOTS, 4))
    cdef double[:, ::1] estimates = estimates_out, knots = knots_out
    cdef long long[::1] starts = starts_out
    cdef double[::1] products = np.empty((q + 2) ** 2)
    cdef int[::1] missing = np.empty(n, np.intc)
    cdef Prior prior
    cdef Student t
    cdef Calls calls
    cdef Point peak
    with nogil:
        load_prior(&prior, prior_knots, prior_starts)
        for v in range(k):
            calls = calls_of(packed, dosages, v)
            count = 0
            if counts[v, MISSING]:
                count = list_missing(&calls, n, &missing[0])
            _fill_covariates(&products[0], basis, &missing[0], count, n - q)
            for j in range(q):
                products[q * (q + 2) + j] = crossed[v, j]
            products[q * (q + 3)], products[(q + 1) * (q + 2) + q] = squares[v], crossed[v, q]
            size = 0
            (<Estimate*>&estimates[v, 0])[0] = Estimate(NAN, NAN, NAN, NAN, UNTESTABLE)
            if _solve(&products[0], q, n - count, &t):
                peak = _student(&t, t.beta)
                (<Estimate*>&estimates[v, 0])[0] = Estimate(
                    t.beta, sqrt(t.width / (t.freedom - 1)), 2 * peak.knot.value, t.freedom - 1,
                    EXACT
                )
                size = trace(_student, &t, &prior, peak, t.beta, <Knot*>&knots[starts[v], 0])
            starts[v + 1] = starts[v] + size
    return estimates_out, knots_out[:starts[k]].copy(), starts_out
