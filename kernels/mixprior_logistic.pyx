"""Logistic regression for one variant at a time, by the cheapest of three ways that is accurate.

1. Classes: each genotype class is one binomial row that has the class's score, information and
   third cumulant under the null model. Without covariates this is the exact 2 × 3 table.
2. Carriers: people outside the commonest class are exact rows, and the rest a quadratic.
3. Everyone is a row.

The first two estimate their own error in β, and pass the variant on if it is too large.
"""

import numpy as np

from libc.math cimport NAN, fmax, fmin, isnan, log, sqrt
from libc.stdint cimport uint8_t, uint64_t
from mixprior_classes cimport (
    BASIS,
    INFORMATIVE,
    MEAN,
    PREDICTOR,
    SCORE,
    TRAIT,
    WEIGHT,
    Moments,
    Null,
    Overlap,
    Variant,
    class_error,
    moments,
    overlap,
)
from mixprior_curve cimport MAX_KNOTS, Knot, Point, Prior, load_prior, trace
from mixprior_fit cimport (
    APPROXIMATE,
    EXACT,
    UNTESTABLE,
    Estimate,
    calls_of,
    eliminate,
    list_code,
    list_missing,
    with_code,
)
from mixprior_rows cimport Rows, accumulate, estimate_effect, likelihood_ratio
from vector cimport hot, popcount

# In standard errors. The estimates of error are cautious: real errors are several times smaller.
cdef double TOLERANCE = 0.03
# Keeps a coefficient finite when missing calls leave a category with only cases, or nobody.
cdef double RIDGE = 1e-8


cdef class _Fitter:
    """The rows of one variant, and the results of all so far."""

    cdef Rows rows
    cdef Prior prior
    cdef Estimate* estimates
    cdef Knot* knots
    cdef long long* starts
    cdef object memory, outputs

    cdef allocate(
        self, Py_ssize_t variants, int size, Py_ssize_t count, const double[:, ::1] prior_knots,
        const long long[::1] prior_starts
    ):
        # The odd multiple of 8 keeps the columns from competing for the same lines of the cache.
        cdef Py_ssize_t stride = (count + 31) // 16 * 16 + 8
        cdef double[:, ::1] columns = np.zeros((size + 4, stride))
        cdef double[:, ::1] small = np.zeros((2 * size + 8, size))
        cdef double[:, ::1] estimates = np.empty((variants + 1, 5))
        cdef double[:, ::1] knots = np.empty((variants * MAX_KNOTS + 1, 4))
        cdef long long[::1] starts = np.zeros(variants + 1, np.int64)
        cdef Rows* rows = &self.rows
        self.memory, self.outputs = (columns, small), (estimates, knots, starts)
        self.estimates, self.knots = <Estimate*>&estimates[0, 0], <Knot*>&knots[0, 0]
        self.starts = &starts[0]
        rows.stride, rows.design = stride, &columns[4, 0]
        rows.offset, rows.trials = &columns[0, 0], &columns[1, 0]
        rows.successes, rows.extra = &columns[2, 0], &columns[3, 0]
        rows.theta, rows.tangent, rows.step = &small[0, 0], &small[1, 0], &small[2, 0]
        rows.gradient, rows.rest_gradient = &small[3, 0], &small[4, 0]
        rows.null_theta, rows.null_tangent = &small[5, 0], &small[6, 0]
        rows.rest_drift = &small[7, 0]
        rows.factor, rows.rest_information = &small[8, 0], &small[8 + size, 0]
        load_prior(&self.prior, prior_knots, prior_starts)

    cdef void begin(self, int size) noexcept nogil:
        cdef Rows* rows = &self.rows
        cdef int j, k
        rows.size, rows.count, rows.has_rest = size, 0, False
        rows.volume_power, rows.volume_slope = 1, 0
        for j in range(size):
            rows.theta[j] = rows.rest_gradient[j] = rows.rest_drift[j] = 0
            for k in range(size):
                rows.rest_information[j * size + k] = RIDGE if j == k < size - 1 else 0

    cdef inline void add_class(
        self, double genotype, double offset, double trials, double successes, double intercept
    ) noexcept nogil:
        cdef Rows* rows = &self.rows
        cdef Py_ssize_t i = rows.count
        rows.design[i], rows.design[rows.stride + i] = intercept, genotype
        rows.offset[i], rows.trials[i], rows.successes[i] = offset, trials, successes
        rows.count += 1

    cdef void pad(self) noexcept nogil:
        cdef Rows* rows = &self.rows
        cdef int j
        while rows.count % 4:
            rows.offset[rows.count] = rows.trials[rows.count] = rows.successes[rows.count] = 0
            for j in range(rows.size):
                rows.design[j * rows.stride + rows.count] = 0
            rows.count += 1

    cdef void record(self, Py_ssize_t variant, Estimate estimate) noexcept nogil:
        cdef Point first = self.rows.null
        cdef int size = 0
        if estimate.method != UNTESTABLE:
            first.knot.value = first.volume = 0
            size = trace(
                likelihood_ratio, &self.rows, &self.prior, first, estimate.beta,
                self.knots + self.starts[variant]
            )
        self.estimates[variant] = estimate
        self.starts[variant + 1] = self.starts[variant] + size

    cdef results(self):
        estimates, knots, starts = map(np.asarray, self.outputs)
        return estimates[:len(starts) - 1], knots[:starts[len(starts) - 1]].copy(), starts


cdef hot _count_cases(
    const uint8_t* packed, const uint64_t* cases, Py_ssize_t words, long long* counts
) noexcept nogil:
    cdef Py_ssize_t word
    cdef long long none = 0, one = 0, two = 0
    for word in range(words):
        none += popcount(with_code(packed, word, 0) & cases[word])
        one += popcount(with_code(packed, word, 1) & cases[word])
        two += popcount(with_code(packed, word, 2) & cases[word])
    counts[0], counts[1], counts[2] = none, one, two


def fit_tables(
    const uint8_t[:, ::1] packed, const long long[:, ::1] counts, const uint64_t[::1] cases,
    const double[:, ::1] prior_knots, const long long[::1] prior_starts
):
    """Hard calls with no covariates. Bit 2i of `cases` is set if person i is a case.

    Returns the estimates, the knots of all likelihoods, and where each variant's start.
    """
    cdef _Fitter fitter = _Fitter()
    cdef long long affected[3]
    cdef double called, share, mean, offset, intercept
    cdef Estimate estimate
    cdef Py_ssize_t v
    cdef int c
    fitter.allocate(packed.shape[0], 2, 4, prior_knots, prior_starts)
    with nogil:
        for v in range(packed.shape[0]):
            _count_cases(&packed[v, 0], &cases[0], cases.shape[0], affected)
            called = counts[v, 0] + counts[v, 1] + counts[v, 2]
            share = (affected[0] + affected[1] + affected[2]) / called
            mean = (counts[v, 1] + 2 * counts[v, 2]) / called
            estimate = Estimate(NAN, NAN, NAN, 0, UNTESTABLE)
            if 0 < share < 1:
                fitter.begin(2)
                offset, intercept = log(share / (1 - share)), 1 / sqrt(called * share * (1 - share))
                for c in range(3):
                    fitter.add_class(c - mean, offset, counts[v, c], affected[c], intercept)
                fitter.pad()
                estimate = estimate_effect(&fitter.rows)
            fitter.record(v, estimate)
    return fitter.results()


cdef class _Adjusted(_Fitter):
    cdef Null null
    cdef const double[:, ::1] people, tails
    cdef double[::1] shift

    def __init__(self, null):
        cdef const double[::1] skew = null.skew, drift = null.drift
        self.people, self.tails, self.shift = null.people, null.tails, np.empty(len(skew))
        self.null = Null(
            len(skew), &self.people[0, 0], &skew[0], &drift[0], null.weight, null.skew_size,
            null.skew_variance
        )

    cdef bint by_classes(self, const Variant* variant, Estimate* estimate) noexcept nogil:
        cdef Moments m = moments(variant)
        if not m.information > 3:
            return False
        cdef Overlap o = overlap(&self.null, variant, &m, &self.shift[0])
        cdef double share = m.weight / self.null.weight, p, trials
        cdef double explained = (o.explained / share + variant.blur) / m.information
        cdef double score = m.score - o.score / share
        if not class_error(&self.null, &m, &o, explained, score / m.information) < TOLERANCE:
            return False
        # Shrinking the genotype takes out the information that the covariates hold.
        cdef double shrink = sqrt(1 - explained)
        cdef const double* sums
        cdef int c
        self.begin(2)
        for c in range(variant.classes):
            sums = variant.sums + c * variant.width
            if sums[WEIGHT] > 0:
                p = fmin(fmax(sums[MEAN] / sums[WEIGHT], 1e-6), 1 - 1e-6)
                trials = sums[WEIGHT] / (p * (1 - p))
                self.add_class(
                    shrink * (2.0 * c / (variant.classes - 1) - m.mean), log(p / (1 - p)), trials,
                    trials * p + sums[SCORE], 1 / sqrt(m.weight)
                )
        self.pad()
        self.rows.rest_gradient[1] = score - shrink * m.score
        self.rows.volume_power = self.null.q
        self.rows.volume_slope = 0.5 * (
            self.null.q * shrink * m.skew / m.weight - (m.leverage - o.leverage) / share
        )
        estimate[0] = estimate_effect(&self.rows)
        if estimate.method != EXACT:
            return False
        estimate.method = APPROXIMATE
        return class_error(&self.null, &m, &o, explained, estimate.beta) < TOLERANCE

    cdef inline void add_person(self, Py_ssize_t index, double genotype) noexcept nogil:
        cdef const double* person = &self.people[index, 0]
        cdef Rows* rows = &self.rows
        cdef Py_ssize_t i = rows.count
        cdef int j
        if not person[INFORMATIVE]:
            return
        rows.offset[i], rows.trials[i], rows.successes[i] = person[PREDICTOR], 1, person[TRAIT]
        for j in range(self.null.q):
            rows.design[j * rows.stride + i] = person[BASIS + j]
        rows.design[self.null.q * rows.stride + i] = genotype
        rows.count += 1

    cdef void add_called(self, const Variant* variant, int base, bint everyone) noexcept nogil:
        """Adds people with their genotype less `base`; those who have `base` only if `everyone`."""
        cdef Py_ssize_t n = self.people.shape[0], i
        cdef int* listed = variant.listed + variant.missing
        cdef double dosage
        cdef int code
        if variant.calls.packed == NULL:
            for i in range(n):
                dosage = variant.calls.dosages[i]
                if not isnan(dosage) and (everyone or dosage != base):
                    self.add_person(i, dosage - base)
            return
        for code in range(3):
            if everyone or code != base:
                for i in range(list_code(&variant.calls, code, n, listed)):
                    self.add_person(listed[i], code - base)

    cdef bint set_rest(self, const Variant* variant) noexcept nogil:
        """The others are what the carriers and the missing leave of the null model.

        False if they hold too little of its information to pin the covariates down.
        """
        cdef Rows* rows = &self.rows
        cdef Py_ssize_t carriers = rows.count, i
        cdef int j, k, size = rows.size
        for i in range(variant.missing):
            self.add_person(variant.listed[i], 0)
        self.pad()
        accumulate(rows)
        for j in range(self.null.q):
            rows.rest_gradient[j] = -rows.gradient[j]
            rows.rest_drift[j] = 0.5 * self.null.drift[j] * (1 - rows.factor[0])
            for k in range(j + 1):
                rows.rest_information[j * size + k] = rows.rest_information[k * size + j] = (
                    (1 + 2 * RIDGE) * (j == k) - rows.factor[j * size + k]
                )
        rows.count, rows.has_rest = carriers, True
        for j in range(self.null.q):
            for k in range(j + 1):
                rows.factor[j * self.null.q + k] = rows.rest_information[j * size + k]
        return eliminate(rows.factor, self.null.q, 0.3) == 0

    cdef double carrier_error(self, const Estimate* estimate) noexcept nogil:
        """Bounds the cubic term that the quadratic leaves out of the score, in standard errors."""
        cdef const Rows* rows = &self.rows
        cdef double variance = estimate.standard_error * estimate.standard_error
        cdef double length = 0, tails = 0, speed = 0
        cdef int j, k
        # θ is taken one standard error further on, for the sake of the posterior's tails.
        for j in range(self.null.q):
            speed += variance * rows.tangent[j] * rows.tangent[j]
            length += rows.theta[j] * rows.theta[j]
            for k in range(self.null.q):
                tails += self.tails[j, k] * (
                    rows.theta[j] * rows.theta[k] + variance * rows.tangent[j] * rows.tangent[k]
                )
        return 0.5 * sqrt((length + speed) * tails * speed)

    cdef bint by_carriers(self, const Variant* variant, Estimate* estimate) noexcept nogil:
        cdef double none = variant.sums[WEIGHT]
        cdef double both = variant.sums[(variant.classes - 1) * variant.width + WEIGHT]
        if fmax(none, both) < fmax(0.6 * self.null.weight, 10):
            return False
        self.begin(self.null.q + 1)
        self.add_called(variant, 2 if both > none else 0, False)
        if not self.set_rest(variant):
            return False
        self.pad()
        estimate[0] = estimate_effect(&self.rows)
        return estimate.method != UNTESTABLE and self.carrier_error(estimate) < TOLERANCE

    cdef Estimate by_everyone(self, const Variant* variant) noexcept nogil:
        cdef double both = variant.sums[(variant.classes - 1) * variant.width + WEIGHT]
        self.begin(self.null.q + 1)
        self.add_called(variant, 2 if both > variant.sums[WEIGHT] else 0, True)
        self.pad()
        return estimate_effect(&self.rows)


def fit_adjusted(
    const uint8_t[:, ::1] packed, const float[:, ::1] dosages, const double[:, :, ::1] sums,
    const double[::1] blur, null, const double[:, ::1] prior_knots,
    const long long[::1] prior_starts
):
    """With covariates or dosages. `null` is a `LogisticNull`; the result is as `fit_tables`'s."""
    cdef _Adjusted fitter = _Adjusted(null)
    cdef Py_ssize_t n = len(null.people), v
    cdef int[::1] listed = np.empty(n + 1, np.intc)
    cdef Variant variant
    cdef Estimate estimate
    fitter.allocate(len(sums), fitter.null.q + 1, max(n, sums.shape[1]), prior_knots, prior_starts)
    variant.listed = &listed[0]
    variant.classes, variant.width = sums.shape[1] - 1, sums.shape[2]
    with nogil:
        for v in range(sums.shape[0]):
            variant.calls, variant.sums = calls_of(packed, dosages, v), &sums[v, 0, 0]
            variant.blur, variant.missing = blur[v], 0
            if sums[v, variant.classes, WEIGHT] > 0:
                variant.missing = list_missing(&variant.calls, n, variant.listed)
            if not fitter.by_classes(&variant, &estimate):
                if not fitter.by_carriers(&variant, &estimate):
                    estimate = fitter.by_everyone(&variant)
            fitter.record(v, estimate)
    return fitter.results()
