# Logistic regression on weighted rows, with the genotype's effect β as the last coefficient.
#
# A row is a person or a class of people. Those not in the rows enter through a quadratic,
# rest_gradientᵀ θ − ½ θᵀ rest_information θ. The other coefficients are scaled so that their
# information under the null model is the identity.

from libc.math cimport INFINITY, M_PI, NAN, fabs, fmax, fmin, sqrt
from mixprior_curve cimport Knot, Point
from mixprior_fit cimport EXACT, FIRTH, UNTESTABLE, Estimate, eliminate
from vector cimport exp, hot, log, merged


cdef enum:
    CHUNK = 256


cdef struct Rows:
    int size  # coefficients, β included
    Py_ssize_t count  # rows, padded with empty ones to a multiple of 4
    Py_ssize_t stride
    double* design  # [size, stride]
    double* offset
    double* trials
    double* successes
    double* extra  # Firth's added trials, half of them successes; otherwise 0
    double* rest_gradient
    double* rest_information
    double* rest_drift  # the gradient of ½ log det(information) that the quadratic misses
    bint has_rest  # whether those outside hold cases and controls with genotype 0
    double spread  # the range of the genotype
    double volume_power  # log det of the nuisance's information is counted this many times
    double volume_slope
    # The state of the fit.
    double* theta
    double* tangent  # dθ / dβ along the profile
    double* step
    double* gradient
    double* factor  # the information, then its L D Lᵀ
    double value
    Point null  # the profile at β = 0
    double* null_theta
    double* null_tangent


cdef inline merged _add_products(
    const double* x, const double* columns, Py_ssize_t stride, Py_ssize_t m, int wanted,
    double* sums
) noexcept nogil:
    """x times up to four columns at once, so that no addition waits for the one before it."""
    cdef const double* second = columns + stride * min(1, wanted - 1)
    cdef const double* third = columns + stride * min(2, wanted - 1)
    cdef const double* fourth = columns + stride * min(3, wanted - 1)
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i
    for i in range(m):
        a += x[i] * columns[i]
        b += x[i] * second[i]
        c += x[i] * third[i]
        d += x[i] * fourth[i]
    sums[0] += a
    if wanted > 1:
        sums[1] += b
    if wanted > 2:
        sums[2] += c
    if wanted > 3:
        sums[3] += d


cdef inline merged _accumulate(Rows* rows, int size, Py_ssize_t count) noexcept nogil:
    cdef double weight[CHUNK]
    cdef double residual[CHUNK]
    cdef double work[CHUNK]
    cdef int j, k
    cdef Py_ssize_t chunk, first, i, m
    cdef double value = 0, total, small, large, trials, successes, coefficient
    cdef const double* column
    for j in range(size):
        total = 0
        for k in range(size):
            rows.factor[j * size + k] = rows.rest_information[j * size + k]
            total += rows.rest_information[j * size + k] * rows.theta[k]
        rows.gradient[j] = rows.rest_gradient[j] - total
        value += rows.theta[j] * (rows.rest_gradient[j] - 0.5 * total)
    for chunk in range((count + CHUNK - 1) // CHUNK):
        first = chunk * CHUNK
        m = min(CHUNK, count - first) & ~3
        for i in range(m):
            work[i] = rows.offset[first + i]
        for j in range(size):
            column, coefficient = rows.design + j * rows.stride + first, rows.theta[j]
            for i in range(m):
                work[i] += coefficient * column[i]
        for i in range(m):
            trials = rows.trials[first + i] + rows.extra[first + i]
            successes = rows.successes[first + i] + 0.5 * rows.extra[first + i]
            small = exp(-fabs(work[i]))
            large = 1 / (1 + small)
            small *= large
            weight[i] = trials * small * large
            residual[i] = successes - trials * (large if work[i] > 0 else small)
            value += successes * work[i] - trials * (0.5 * (work[i] + fabs(work[i])) - log(large))
        for j in range(size):
            column, total = rows.design + j * rows.stride + first, 0
            for i in range(m):
                work[i] = weight[i] * column[i]
                total += residual[i] * column[i]
            rows.gradient[j] += total
            for k in range(0, j + 1, 4):
                _add_products(
                    work, rows.design + k * rows.stride + first, rows.stride, m, j + 1 - k,
                    rows.factor + j * size + k
                )
    rows.value = value


cdef inline hot accumulate(Rows* rows) noexcept nogil:
    """Sets the value, gradient and information at θ."""
    if rows.size == 2 and rows.count == 4:
        # The same code with its loops unrolled, for the three classes of most variants.
        _accumulate(rows, 2, 4)
    else:
        _accumulate(rows, rows.size, rows.count)


cdef inline double pivot(const Rows* rows, int j) noexcept nogil:
    return rows.factor[j * (rows.size + 1)]


cdef inline void _solve_lower(const Rows* rows, double* x) noexcept nogil:
    cdef int j, k
    for j in range(1, rows.size):
        for k in range(j):
            x[j] -= rows.factor[j * rows.size + k] * x[k]


cdef inline void _solve_upper(const Rows* rows, double* x) noexcept nogil:
    cdef int j, k
    for j in range(rows.size - 1, 0, -1):
        for k in range(j):
            x[k] -= rows.factor[j * rows.size + k] * x[j]


cdef inline double _newton_step(Rows* rows, int free) noexcept nogil:
    """Sets the step of the first `free` coefficients and returns twice the gain it promises."""
    cdef double gain = 0
    cdef int j
    eliminate(rows.factor, rows.size, 0)
    _solve_lower(rows, rows.gradient)
    for j in range(rows.size):
        rows.step[j] = rows.gradient[j] / pivot(rows, j) if j < free and pivot(rows, j) else 0
        gain += rows.step[j] * rows.gradient[j]
    _solve_upper(rows, rows.step)
    return gain


cdef inline void _move(Rows* rows, const double* direction, double length) noexcept nogil:
    cdef int j
    for j in range(rows.size):
        rows.theta[j] += length * direction[j]


cdef inline void _climb(Rows* rows) noexcept nogil:
    """Takes as much of the step as does not lower the value."""
    cdef double before = rows.value, length = 1
    _move(rows, rows.step, 1)
    accumulate(rows)
    while not rows.value > before - 1e-10 * (1 + fabs(before)) and length > 1e-15:
        length *= 0.5
        _move(rows, rows.step, -length)
        accumulate(rows)


cdef inline Knot _profile(Rows* rows, double beta) noexcept nogil:
    """Maximises over the other coefficients, starting along the tangent from the last fit."""
    cdef int last = rows.size - 1, j
    cdef double gain
    _move(rows, rows.tangent, beta - rows.theta[last])
    accumulate(rows)
    for _ in range(100):
        gain = _newton_step(rows, last)
        if not gain > 1e-4:
            break
        _climb(rows)
    # The last step is so short that its effect is known without taking another look.
    _move(rows, rows.step, 1)
    for j in range(rows.size):
        rows.tangent[j] = j == last
    _solve_upper(rows, rows.tangent)
    return Knot(beta, rows.value + 0.5 * gain, rows.gradient[last], pivot(rows, last))


cdef inline double _integrated_volume(Rows* rows, double peak) noexcept nogil:
    """By the trapezoid rule over a lone intercept, where Laplace's approximation is poor."""
    cdef double centre = rows.theta[0], spacing = 0.5 / rows.design[0], total = 1
    cdef int side
    for side in range(2):
        rows.theta[0] = centre
        for _ in range(4000):
            rows.theta[0] += spacing if side else -spacing
            accumulate(rows)
            total += exp(rows.value - peak)
            if not rows.value > peak - 10:
                break
    rows.theta[0] = centre
    return log(total * spacing / sqrt(2 * M_PI))


cdef inline double _volume(Rows* rows, const Knot* knot) noexcept nogil:
    """log ∫ exp(ℓ − profile) over the other coefficients, up to a constant."""
    cdef double determinant = 1, total = 0
    cdef int j
    if rows.size == 2 and not rows.has_rest:
        if pivot(rows, 0) < 5 * rows.design[0] * rows.design[0]:
            return rows.volume_power * _integrated_volume(rows, knot.value)
        return -0.5 * rows.volume_power * log(pivot(rows, 0))
    for j in range(rows.size - 1):
        # A direction that the data leave open must not count as infinitely wide.
        determinant *= pivot(rows, j) + 0.002
        total += 2 * rows.rest_drift[j] * rows.theta[j]
        if determinant < 1e-200:
            total, determinant = total + log(determinant), 1
    return -0.5 * (total + log(determinant))


cdef inline void _return_to_null(Rows* rows) noexcept nogil:
    cdef int j
    for j in range(rows.size):
        rows.theta[j], rows.tangent[j] = rows.null_theta[j], rows.null_tangent[j]


cdef inline Point likelihood_ratio(void* data, double beta) noexcept nogil:
    """The profile and the volume at β, relative to β = 0."""
    cdef Rows* rows = <Rows*>data
    cdef Point point
    if fabs(beta) < fabs(beta - rows.theta[rows.size - 1]):
        _return_to_null(rows)
    point.knot = _profile(rows, beta)
    point.volume = _volume(rows, &point.knot) + rows.volume_slope * beta - rows.null.volume
    point.knot.value -= rows.null.knot.value
    point.rate = rows.spread
    return point


cdef inline bint _genotype_separates(Rows* rows) noexcept nogil:
    """Whether some cut of the genotype parts cases from controls. Also sets the spread."""
    cdef const double* genotype = rows.design + (rows.size - 1) * rows.stride
    cdef double lowest_case = 0 if rows.has_rest else INFINITY
    cdef double highest_case = -lowest_case
    cdef double lowest_control = lowest_case, highest_control = highest_case
    cdef Py_ssize_t i
    for i in range(rows.count):
        if rows.successes[i] > 0:
            lowest_case = min(lowest_case, genotype[i])
            highest_case = max(highest_case, genotype[i])
        if rows.successes[i] < rows.trials[i]:
            lowest_control = min(lowest_control, genotype[i])
            highest_control = max(highest_control, genotype[i])
    rows.spread = max(highest_case, highest_control) - min(lowest_case, lowest_control)
    return highest_control <= lowest_case or highest_case <= lowest_control


cdef inline double _tangent_squared(const Rows* rows) noexcept nogil:
    """About how much of the genotype's information the other coefficients take."""
    cdef double total = 0
    cdef int j
    for j in range(rows.size - 1):
        total += rows.tangent[j] * rows.tangent[j]
    return total


cdef inline bint _find_maximum(Rows* rows, Knot* knot) noexcept nogil:
    """Newton's method on the profile, from `knot`. False if β runs off instead."""
    cdef double low = -INFINITY, high = INFINITY, step, longest, beta
    for _ in range(100):
        # A curvature this small is the ridge's, or rounding's.
        if not knot.bend > 1e-6 * (_tangent_squared(rows) + 0.1 * rows.spread * rows.spread):
            return False
        step = knot.slope / knot.bend
        if fabs(step) * rows.spread < 1e-3:
            knot.at += step
            knot.value += 0.5 * step * knot.slope
            return True
        if step > 0:
            low = knot.at
        else:
            high = knot.at
        longest = max(3 / rows.spread, 0.5 * fabs(knot.at))
        beta = knot.at + min(max(step, -longest), longest)
        knot[0] = _profile(rows, beta if low < beta < high else 0.5 * (low + high))
    return False


cdef inline double _supremum(Rows* rows, Knot knot) noexcept nogil:
    """The profile's limit as β runs off: what is left shrinks geometrically, like the slope."""
    cdef double direction = 1 if knot.slope > 0 else -1
    for _ in range(200):
        if not direction * knot.slope > 2e-3 * rows.spread:
            break
        knot = _profile(rows, knot.at + direction * fmax(4 / rows.spread, 0.5 * fabs(knot.at)))
    if knot.bend > 0:
        return knot.value + fmin(knot.slope * knot.slope / knot.bend, 0.02)
    return knot.value


cdef inline void _set_leverages(Rows* rows) noexcept nogil:
    """Each row's diagonal element of the hat matrix at θ becomes its extra trials."""
    cdef Py_ssize_t i
    cdef int j
    cdef double predictor, odds
    for i in range(rows.count):
        rows.extra[i] = 0
    accumulate(rows)
    eliminate(rows.factor, rows.size, 0)
    for i in range(rows.count):
        if rows.trials[i] == 0:
            continue
        predictor = rows.offset[i]
        for j in range(rows.size):
            rows.step[j] = rows.design[j * rows.stride + i]
            predictor += rows.theta[j] * rows.step[j]
        _solve_lower(rows, rows.step)
        for j in range(rows.size):
            if pivot(rows, j) > 0:
                rows.extra[i] += rows.step[j] * rows.step[j] / pivot(rows, j)
        odds = exp(-fabs(predictor))
        rows.extra[i] *= rows.trials[i] * odds / ((1 + odds) * (1 + odds))


cdef inline void _firth(Rows* rows, Estimate* estimate) noexcept nogil:
    """Firth's estimate. Its variance is that of the fit to the rows with their extra trials."""
    cdef Py_ssize_t i
    cdef int j, last = rows.size - 1
    cdef double gain
    _return_to_null(rows)
    for j in range(last):
        rows.rest_gradient[j] += rows.rest_drift[j]
    for _ in range(200):
        _set_leverages(rows)
        accumulate(rows)
        gain = _newton_step(rows, rows.size)
        estimate.beta = rows.theta[last] + rows.step[last]
        estimate.standard_error = 1 / sqrt(pivot(rows, last))
        if not gain > 1e-6:
            break
        if fabs(rows.step[last]) * rows.spread > 3:
            gain = 3 / (fabs(rows.step[last]) * rows.spread)
            for j in range(rows.size):
                rows.step[j] *= gain
        _climb(rows)
    for j in range(last):
        rows.rest_gradient[j] -= rows.rest_drift[j]
    for i in range(rows.count):
        rows.extra[i] = 0


cdef inline Estimate estimate_effect(Rows* rows) noexcept nogil:
    """Fits β = 0, then finds the maximum, or Firth's estimate if there is none. θ stays there."""
    cdef Estimate estimate = Estimate(NAN, NAN, NAN, 0, UNTESTABLE)
    cdef bint separated = _genotype_separates(rows)
    cdef Knot knot
    cdef int j
    if not rows.spread > 0:
        return estimate
    for j in range(rows.size):
        rows.theta[j] = rows.tangent[j] = 0
    knot = _profile(rows, 0)
    for j in range(rows.size):
        rows.null_theta[j], rows.null_tangent[j] = rows.theta[j], rows.tangent[j]
    if not knot.bend > 1e-6 * _tangent_squared(rows) + 1e-4 * rows.spread * rows.spread:
        return estimate
    rows.null.knot, rows.null.rate = knot, rows.spread
    rows.null.volume = _volume(rows, &knot)
    if not separated and _find_maximum(rows, &knot):
        estimate = Estimate(knot.at, 1 / sqrt(knot.bend), 0, 0, EXACT)
    else:
        knot.value = _supremum(rows, knot)
        _firth(rows, &estimate)
        estimate.method = FIRTH
        _return_to_null(rows)
        _profile(rows, estimate.beta)
    estimate.statistic = fmax(2 * (knot.value - rows.null.knot.value), 0)
    return estimate
