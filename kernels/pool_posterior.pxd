# The priors of a pooled site, and the mode of its coefficients at a fixed error rate.
#
# Coefficients are ordered (covariates..., β₀, β₁), so that freeing only the first few of them
# holds β₁ fixed, and the Cholesky factor's last entry is the last one's marginal precision.

from libc.math cimport fabs, sqrt
from logistic cimport expit, softplus
from pool_likelihood cimport Curve, Site, group_curve, group_odds, log_likelihood
from vector cimport exp, log

cdef enum:
    MAX_TERMS = 32


cdef struct Prior:
    # ε = error_limit * expit(u); u is normal, or logistic where ε is uniform.
    double error_limit
    double error_mean
    double error_sd
    bint error_uniform
    # β₀ is an equal mixture of normals at ±odds_mean.
    double odds_mean
    double odds_sd
    double effect_sd
    double covariate_sd


cdef struct Mode:
    double value  # log likelihood + log prior, without the prior's constants
    double coefficients[MAX_TERMS]
    double factor[MAX_TERMS * MAX_TERMS]  # lower Cholesky factor of −Hessian; rows of n_terms


cdef inline double error_at(const Prior* prior, double u) noexcept nogil:
    return prior.error_limit * expit(u)


cdef inline double error_log_prior(const Prior* prior, double u) noexcept nogil:
    if prior.error_uniform:
        return u - 2 * softplus(u)
    return -0.5 * ((u - prior.error_mean) / prior.error_sd) ** 2


cdef inline Curve _odds_prior(const Prior* prior, double odds) noexcept nogil:
    cdef double precision = 1 / (prior.odds_sd * prior.odds_sd)
    cdef double near = fabs(prior.odds_mean) if odds > 0 else -fabs(prior.odds_mean)
    cdef double gap = 2 * odds * near * precision, far
    cdef Curve curve = Curve(
        -0.5 * precision * (odds - near) ** 2, precision * (near - odds), -precision
    )
    if near != 0 and gap < 20:
        far = expit(-gap)
        curve.value -= log(1 - far)
        curve.slope -= 2 * near * precision * far
        curve.bend += (2 * near * precision) ** 2 * far * (1 - far)
    return curve


cdef inline Curve _term_prior(
    const Site* site, const Prior* prior, Py_ssize_t term, double x
) noexcept nogil:
    if term == site.n_terms - 2:
        return _odds_prior(prior, x)
    cdef double sd = prior.effect_sd if term == site.n_terms - 1 else prior.covariate_sd
    cdef double precision = 1 / (sd * sd)
    return Curve(-0.5 * precision * x * x, -precision * x, -precision)


cdef inline double log_posterior(
    Site* site, const Prior* prior, const double* coefficients
) noexcept nogil:
    cdef double total = log_likelihood(site, coefficients)
    cdef Py_ssize_t i
    for i in range(site.n_terms):
        total += _term_prior(site, prior, i, coefficients[i]).value
    return total


cdef inline bint _factorise(double* matrix, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j, k
    cdef double total
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i * stride + j]
            for k in range(j):
                total -= matrix[i * stride + k] * matrix[j * stride + k]
            if j < i:
                matrix[i * stride + j] = total / matrix[j * stride + j]
            elif total > 0:
                matrix[i * stride + i] = sqrt(total)
            else:
                return False
    return True


cdef inline void back_substitute(
    const double* factor, Py_ssize_t size, Py_ssize_t stride, double* x
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            x[i] -= factor[k * stride + i] * x[k]
        x[i] /= factor[i * stride + i]


cdef inline bint _expand(
    Site* site, const Prior* prior, Mode* mode, Py_ssize_t free, double* gradient, bint concave
) noexcept nogil:
    """The gradient and factorised curvature. `concave` counts every bend as downward."""
    cdef Py_ssize_t q = site.n_terms, group, i, j
    cdef const double* row
    cdef Curve curve
    for i in range(free):
        curve = _term_prior(site, prior, i, mode.coefficients[i])
        gradient[i] = curve.slope
        for j in range(i):
            mode.factor[i * q + j] = 0
        mode.factor[i * q + i] = fabs(curve.bend) + 1e-6 if concave else -curve.bend
    for group in range(site.n_groups):
        row = site.rows + group * q
        curve = group_curve(site, group, group_odds(site, group, mode.coefficients))
        if concave:
            curve.bend = -fabs(curve.bend)
        for i in range(free):
            gradient[i] += curve.slope * row[i]
            for j in range(i + 1):
                mode.factor[i * q + j] -= curve.bend * row[i] * row[j]
    return _factorise(mode.factor, free, q)


cdef inline void start_mode(const Site* site, Mode* mode) noexcept nogil:
    """Start above the flat region in which error explains every read."""
    cdef double frequency = (site.read_rate - site.error) / (1 - 2 * site.error)
    cdef Py_ssize_t i
    frequency = max(frequency, 0.25 * site.read_rate)
    for i in range(site.n_terms):
        mode.coefficients[i] = 0
    mode.coefficients[site.n_terms - 2] = log(frequency / (1 - frequency))


cdef inline void climb(
    Site* site, const Prior* prior, Mode* mode, Py_ssize_t free, double tolerance
) noexcept nogil:
    """Newton's method on the first `free` coefficients, until it promises less than `tolerance`."""
    cdef Py_ssize_t q = site.n_terms, i, k, _iteration, _halving
    cdef double step[MAX_TERMS]
    cdef double trial[MAX_TERMS]
    cdef double gain, longest, scale, value
    mode.value = log_posterior(site, prior, mode.coefficients)
    for _iteration in range(100):
        if not _expand(site, prior, mode, free, step, False):
            _expand(site, prior, mode, free, step, True)
        gain = 0
        for i in range(free):
            for k in range(i):
                step[i] -= mode.factor[i * q + k] * step[k]
            step[i] /= mode.factor[i * q + i]
            gain += 0.5 * step[i] * step[i]
        if not gain > tolerance:
            return
        back_substitute(mode.factor, free, q, step)
        longest = 1.5
        for i in range(free):
            longest = max(longest, fabs(step[i]))
        scale = 1.5 / longest
        for _halving in range(20):
            for i in range(q):
                trial[i] = mode.coefficients[i] + (scale * step[i] if i < free else 0)
            value = log_posterior(site, prior, trial)
            if value > mode.value:
                break
            scale *= 0.5
        else:
            return
        mode.value = value
        for i in range(free):
            mode.coefficients[i] = trial[i]


cdef inline double last_direction(
    const Site* site, const Mode* mode, Py_ssize_t free, double* direction
) noexcept nogil:
    """The sd of the last free coefficient; `direction` moves it by 1 and the others with it."""
    cdef Py_ssize_t i, q = site.n_terms
    cdef double root = mode.factor[(free - 1) * (q + 1)]
    for i in range(q):
        direction[i] = 0
    direction[free - 1] = root
    back_substitute(mode.factor, free, q, direction)
    return 1 / root


cdef inline double add_to_log_sum(double* total, double* top, double value) noexcept nogil:
    """Keep Σ e^value as total * e^top. Returns how far `value` lies below the top."""
    if value > top[0]:
        total[0] = total[0] * exp(top[0] - value) + 1
        top[0] = value
    else:
        total[0] += exp(value - top[0])
    return top[0] - value
