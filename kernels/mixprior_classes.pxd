# What a variant's sums by genotype class say under the logistic null model, and how far they
# can be trusted. μ is a person's null mean, w = μ (1 − μ), and z the whitened covariates.

from libc.math cimport fabs, fmax, fmin, sqrt
from mixprior_fit cimport Calls


cdef enum:  # The columns of the class sums: w, y − μ, wμ, wμ², w (1 − 2μ) |z|², w z.
    WEIGHT
    SCORE
    MEAN
    MEAN_SQUARE
    LEVERAGE
    COVARIATES


cdef enum:  # The columns of a person's row: the null predictor, y, y − μ, 1 or 0, then z.
    PREDICTOR
    TRAIT
    RESIDUAL
    INFORMATIVE
    BASIS


cdef struct Null:
    int q
    const double* people  # [n, BASIS + q]
    const double* skew  # Σ w (1 − 2μ) z
    const double* drift  # Σ w (1 − 2μ) |z|² z
    double weight  # Σ w
    double skew_size  # the root mean square of 1 − 2μ, weighted by w
    double skew_variance


cdef struct Variant:
    Calls calls
    const double* sums  # [classes + 1, width]; the last class is missing
    int classes
    Py_ssize_t width
    double blur
    Py_ssize_t missing
    int* listed  # the people who are missing, then room for the rest


cdef struct Moments:
    # Under the null model's weights, over the called people. x is the centred genotype.
    double weight
    double mean
    double information  # Σ w x²
    double score
    double residual  # Σ (y − μ)
    double kurtosis  # Σ w x⁴ / Σ w x²
    double mismatch  # the same with each class weighted by its variance of 1 − 2μ
    double skew  # Σ w (1 − 2μ) x
    double leverage  # Σ w (1 − 2μ) |z|² x


cdef struct Overlap:
    # With h = Σ w x z and s the covariates' score once the missing are left out.
    double explained  # |h|²
    double shift  # |s|²
    double score  # h · s
    double skew  # h · Σ w (1 − 2μ) z
    double shift_skew  # s · Σ w (1 − 2μ) z
    double leverage  # h · Σ w (1 − 2μ) |z|² z
    double lost  # the share of information that the missing take, where they take most


cdef inline Moments moments(const Variant* variant) noexcept nogil:
    cdef Moments m = Moments(0, 0, 0, 0, 0, 0, 0, 0, 0)
    cdef double spacing = 2.0 / (variant.classes - 1), x, mean
    cdef const double* sums
    cdef int c
    for c in range(variant.classes):
        m.weight += variant.sums[c * variant.width + WEIGHT]
        m.mean += variant.sums[c * variant.width + WEIGHT] * c * spacing
    m.mean /= m.weight
    for c in range(variant.classes):
        sums, x = variant.sums + c * variant.width, c * spacing - m.mean
        if not sums[WEIGHT] > 0:
            continue
        mean = sums[MEAN] / sums[WEIGHT]
        m.information += sums[WEIGHT] * x * x
        m.score += sums[SCORE] * x
        m.residual += sums[SCORE]
        m.kurtosis += sums[WEIGHT] * x * x * x * x
        m.mismatch += 4 * fmax(sums[MEAN_SQUARE] - sums[MEAN] * mean, 0) * x * x * x * x
        m.skew += sums[WEIGHT] * (1 - 2 * mean) * x
        m.leverage += sums[LEVERAGE] * x
    m.kurtosis /= m.information
    m.mismatch /= m.information
    return m


cdef inline Overlap overlap(
    const Null* null, const Variant* variant, const Moments* m, double* shift
) noexcept nogil:
    cdef Overlap o = Overlap(0, 0, 0, 0, 0, 0, 0)
    cdef const double* missing = variant.sums + variant.classes * variant.width
    cdef double spacing = 2.0 / (variant.classes - 1), h, s
    cdef const double* person
    cdef Py_ssize_t i
    cdef int j, c
    for j in range(1, null.q):
        shift[j] = missing[COVARIATES + j - 1] * m.residual / m.weight
        o.lost += missing[COVARIATES + j - 1] * missing[COVARIATES + j - 1]
    for i in range(variant.missing):
        person = null.people + variant.listed[i] * <Py_ssize_t>(BASIS + null.q)
        for j in range(1, null.q):
            shift[j] -= person[RESIDUAL] * person[BASIS + j]
    for j in range(1, null.q):
        h, s = 0, shift[j]
        for c in range(variant.classes):
            h += (c * spacing - m.mean) * variant.sums[c * variant.width + COVARIATES + j - 1]
        o.explained += h * h
        o.shift += s * s
        o.score += h * s
        o.skew += h * null.skew[j]
        o.shift_skew += s * null.skew[j]
        o.leverage += h * null.drift[j]
    o.lost = fmin(o.lost / (missing[WEIGHT] + 1e-12) + missing[WEIGHT] / null.weight, 0.999)
    return o


cdef inline double class_error(
    const Null* null, const Moments* m, const Overlap* o, double explained, double beta
) noexcept nogil:
    """The first terms that the classes leave out of the score at β, in standard errors."""
    cdef double root = sqrt(m.information), reach = fabs(beta) + 0.5 / root, z = reach * root
    cdef double share = m.weight / null.weight
    cdef double third = 3 * (
        explained * sqrt(m.kurtosis) * null.skew_size + fabs(o.skew) / m.weight
    )
    cdef double fourth = fmax(
        1.5 * m.mismatch, 3 * null.skew_variance * m.information / m.weight
    )
    cdef double moved = (m.residual * m.residual / m.weight + o.shift / share) / m.weight
    if reach * reach * m.kurtosis > 2:
        return 1
    return (
        z * reach * (third / 2 + reach * fourth / 6)
        + o.lost / (1 - o.lost) * (sqrt(explained * o.shift / share) + explained * z)
        + (1 + z) * (fabs(o.shift_skew) / m.weight + 0.5 * moved)
    )
