# The exact conditional likelihood. Rows are contrasts with the cases of their set (see
# `models/genepath/strata.py`), so each set contributes 1 / e_k(exp(rows)), where e_k is the
# elementary symmetric polynomial of degree k, the number of cases.

cdef enum:
    MOST_CASES_BY_RECURSION = 16
    NODES = 8
    # Of numbers below 2, in a double.
    LONGEST_PRODUCT = 960

ctypedef fused entry:
    float
    int16_t


cdef wide exponentiate(const float* x, float* result, Py_ssize_t n) noexcept nogil:
    """To a float's precision, in a third of the time of the library's call. NaN gives infinity."""
    cdef Py_ssize_t i
    cdef int biased
    cdef float t, power
    for i in range(n):
        t = x[i] * <float>M_LOG2E
        t = max(t, <float>-127) if t < <float>128 else <float>128
        biased = <int>(t + <float>127.5)
        t -= <float>(biased - 127)
        biased <<= 23
        memcpy(&power, &biased, 4)
        result[i] = power * (<float>1 + t * (<float>0.693147188 + t * (<float>0.240226509 + t * (
            <float>0.055503571 + t * (<float>0.00961805667 + t * (
                <float>0.00133908674 + t * <float>0.000154614475))))))


cdef wide add_scaled(float* total, const entry* x, float scale, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += scale * x[i]


cdef wide inner_product(const entry* x, const float* y, Py_ssize_t n, float* result) noexcept nogil:
    # Four sums hide the latency of addition.
    cdef Py_ssize_t i, part = n // 64 * 16
    cdef float a = 0, b = 0, c = 0, d = 0
    for i in range(part):
        a += x[i] * y[i]
        b += x[part + i] * y[part + i]
        c += x[2 * part + i] * y[2 * part + i]
        d += x[3 * part + i] * y[3 * part + i]
    for i in range(4 * part, n):
        a += x[i] * y[i]
    result[0] = a + b + c + d


cdef wide bernoulli_variance(const float* p, Py_ssize_t n, float* result) noexcept nogil:
    cdef Py_ssize_t i, half = n // 2
    cdef float a = p[n - 1] - p[n - 1] * p[n - 1] if n % 2 else 0, b = 0
    for i in range(half):
        a += p[i] - p[i] * p[i]
        b += p[half + i] - p[half + i] * p[half + i]
    result[0] = a + b


cdef inline double dot(const entry* x, const float* y, Py_ssize_t n) noexcept nogil:
    cdef float result
    inner_product(x, y, n, &result)
    return result


cdef wide sum_of_logs(const float* x, Py_ssize_t n, double* result) noexcept nogil:
    """Of values from 1 up. Exponents are added and mantissas multiplied, so few logs are taken."""
    cdef Py_ssize_t i, first = 0
    cdef uint32_t bits, exponents, top = 0
    cdef float mantissa
    cdef double total = 0, product
    while first < n:
        exponents, product = 0, 1
        for i in range(first, min(first + LONGEST_PRODUCT, n)):
            memcpy(&bits, x + i, 4)
            exponents += (bits >> 23) - 127
            top = max(top, bits)
            bits = bits & 0x007FFFFFU | 0x3F800000U
            memcpy(&mantissa, &bits, 4)
            product *= mantissa
        total += log(product) + M_LN2 * exponents
        first += LONGEST_PRODUCT
    result[0] = total if top < 0x7F800000U else INFINITY


cdef wide one_case_sets(
    const float* odds, const int64_t* layers, Py_ssize_t depth, float* totals, float* fitted,
    double* result,
) noexcept nogil:
    """Layer j holds the j-th control of the first `layers[j]` sets."""
    cdef Py_ssize_t i, j, row = layers[0]
    for i in range(layers[0]):
        totals[i] = <float>1 + odds[i]
    for j in range(1, depth):
        for i in range(layers[j]):
            totals[i] += odds[row + i]
        row += layers[j]
    sum_of_logs(totals, layers[0], result)
    if fitted != NULL:
        row = 0
        for j in range(depth):
            for i in range(layers[j]):
                fitted[row + i] = odds[row + i] / totals[i]
            row += layers[j]


cdef double by_recursion(
    const float* odds, Py_ssize_t size, Py_ssize_t cases, double* table, float* fitted
) noexcept nogil:
    """e_k. Row i of `table` holds the polynomials of the first i people."""
    cdef Py_ssize_t i, j, width = cases + 1
    cdef double* row = table
    cdef double later[MOST_CASES_BY_RECURSION]
    cdef double total, without
    for j in range(width):
        row[j] = j == 0
    for i in range(size):
        row += width
        row[0] = 1
        for j in range(1, width):
            row[j] = row[j - width] + odds[i] * row[j - width - 1]
    total = row[cases]
    if fitted != NULL:
        for j in range(cases):
            later[j] = j == 0
        for i in range(size - 1, -1, -1):
            row -= width
            without = 0
            for j in range(cases):
                without += row[j] * later[cases - 1 - j]
            fitted[i] = odds[i] * without / total
            for j in range(cases - 1, 0, -1):
                later[j] += odds[i] * later[j - 1]
    return total


cdef wide tilted_moments(
    const float* odds, Py_ssize_t size, float scale, float* chance, double* moments
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double mean = 0, variance = 0
    for i in range(size):
        chance[i] = scale * odds[i] / (<float>1 + scale * odds[i])
        mean += chance[i]
        variance += chance[i] * (<float>1 - chance[i])
    moments[0], moments[1] = mean, variance


cdef wide log_normaliser(
    const float* odds, Py_ssize_t size, float scale, double* result
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(size):
        total += logf(<float>1 + scale * odds[i])
    result[0] = total


cdef hot characteristic(
    const float* chance, Py_ssize_t size, const double* angles, double* real, double* imaginary
) noexcept nogil:
    """Π (1 - p + p e^(it)) at NODES angles."""
    cdef Py_ssize_t i, j
    cdef double cosine[NODES]
    cdef double sine[NODES]
    cdef double x[NODES]
    cdef double y[NODES]
    cdef double a, b, previous
    for j in range(NODES):
        cosine[j], sine[j], x[j], y[j] = cos(angles[j]) - 1, sin(angles[j]), 1, 0
    for i in range(size):
        for j in range(NODES):
            a, b, previous = 1 + chance[i] * cosine[j], chance[i] * sine[j], x[j]
            x[j] = previous * a - y[j] * b
            y[j] = previous * b + y[j] * a
    for j in range(NODES):
        real[j], imaginary[j] = x[j], y[j]


cdef double log_by_inversion(
    const float* odds, Py_ssize_t size, Py_ssize_t cases, float* chance
) noexcept nogil:
    """log e_k in time linear in the size, exact to rounding.

    For any c, e_k = P(k successes) Π (1 + c r) / c^k with independent chances c r / (1 + c r).
    With c chosen to expect k, a few terms of the Fourier series give that probability.
    """
    cdef double moments[2]
    cdef double angles[NODES]
    cdef double real[NODES]
    cdef double imaginary[NODES]
    cdef double series = 1, normaliser
    cdef float scale = cases / <float>(size - cases)
    cdef Py_ssize_t _attempt, j, first = 1, period
    for _attempt in range(100):
        tilted_moments(odds, size, scale, chance, moments)
        if not fabs(cases - moments[0]) > 0.02:
            break
        scale *= exp(max(-1.5, min(1.5, (cases - moments[0]) / moments[1])))
    if not fabs(cases - moments[0]) < 1:
        return INFINITY
    period = min(size + 1, <Py_ssize_t>(6.5 * sqrt(moments[1])) + 12) | 1
    while 2 * first < period and moments[1] * (1 - cos(2 * M_PI * first / period)) < 18:
        for j in range(NODES):
            angles[j] = 2 * M_PI * (first + j) / period
        characteristic(chance, size, angles, real, imaginary)
        for j in range(min(<Py_ssize_t>NODES, period // 2 + 1 - first)):
            series += 2 * real[j] * cos(cases * angles[j])
            series += 2 * imaginary[j] * sin(cases * angles[j])
        first += NODES
    log_normaliser(odds, size, scale, &normaliser)
    return log(series / period) + normaliser - cases * log(scale)


cdef class Likelihood:
    """The sets with one case come first, in layers; then each other set's `sizes` rows."""

    cdef const int64_t[::1] layers, sizes, cases
    cdef float[::1] odds, scratch
    cdef double[::1] table
    cdef Py_ssize_t n_rows, n_layered

    def __init__(self, layers, sizes, cases):
        self.layers, self.sizes, self.cases = layers, sizes, cases
        self.n_layered = layers.sum()
        self.n_rows = self.n_layered + sizes.sum()
        self.odds, self.scratch = np.empty((2, self.n_rows), np.float32)
        self.table = np.empty((sizes.max(initial=0) + 1) * (MOST_CASES_BY_RECURSION + 1))

    cdef double evaluate(self, const float* rows, float* fitted) noexcept nogil:
        """The log likelihood. Minus its gradient goes to `fitted`, unless that is NULL."""
        cdef Py_ssize_t k, row = self.n_layered
        cdef double total = 0
        cdef float* odds = &self.odds[0]
        exponentiate(rows, odds, self.n_rows)
        if row:
            one_case_sets(
                odds, &self.layers[0], self.layers.shape[0], &self.scratch[0], fitted, &total
            )
        for k in range(self.sizes.shape[0]):
            total += self._several_cases(k, odds + row, fitted + row if fitted else NULL)
            row += self.sizes[k]
        return -total if fabs(total) < INFINITY else -INFINITY

    cdef inline double _several_cases(
        self, Py_ssize_t k, const float* odds, float* fitted
    ) noexcept nogil:
        if self.cases[k] <= MOST_CASES_BY_RECURSION:
            return log(by_recursion(odds, self.sizes[k], self.cases[k], &self.table[0], fitted))
        return log_by_inversion(
            odds, self.sizes[k], self.cases[k], fitted if fitted else &self.scratch[0]
        )

    def __call__(self, const float[::1] rows):
        """The log likelihood, and each row's chance of being a case (nearly, in a large set)."""
        cdef float[::1] fitted = np.empty(self.n_rows, np.float32)
        return self.evaluate(&rows[0], &fitted[0]), np.asarray(fitted)
