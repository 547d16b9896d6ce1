"""The pooled likelihood on grids: for learning priors across sites, and for planning a study."""

import numpy as np

from logistic cimport expit
from pool_likelihood cimport (
    ODDS_LIMIT,
    Curve,
    Site,
    exact_curve,
    group_curve,
    load_pool,
    load_reads,
    open_site,
    set_error,
)
from pool_posterior cimport Mode, Prior, climb, start_mode
from vector cimport exp, log

cdef Prior WIDE = Prior(0, 0, 0, False, 0, 10, 1, 1)


cdef double spread_over_bins(
    Site* site, double first_bin, double width, Py_ssize_t n_bins, float* out
) noexcept nogil:
    """Fill `out` with likelihoods relative to the log scale that is returned."""
    cdef Mode mode
    cdef double gain = 1 - 2 * site.error, step, odds, frequency, rate, weight, place, scale, top
    cdef Py_ssize_t j, at
    cdef int side
    start_mode(site, &mode)
    climb(site, &WIDE, &mode, 1, 0.01)
    step = min(1 / mode.factor[0], width)
    scale = group_curve(site, 0, mode.coefficients[0]).value
    top = 0
    for side in range(-1, 2, 2):
        for j in range(side < 0, 400):
            odds = mode.coefficients[0] + side * j * step
            frequency = expit(odds)
            rate = site.error + gain * frequency
            weight = exp(min(group_curve(site, 0, odds).value - scale, 50.0)) * step / width
            weight *= gain * frequency * (1 - frequency) / (rate * (1 - rate))
            place = (log(min(rate, 1 - rate) / max(rate, 1 - rate)) - first_bin) / width
            place = max(0.0, min(place, n_bins - 1.000001))
            at = <Py_ssize_t>place
            out[1 + at] += weight * (at + 1 - place)
            out[2 + at] += weight * (place - at)
            top = max(top, weight)
            if weight < 0.003 * top:
                break
    out[0] = exp(min(exact_curve(site, 0, site.n_pools, -ODDS_LIMIT).value - scale, 50.0))
    return scale


def rate_likelihoods(
    layout,
    const int[:, ::1] ref,
    const int[:, ::1] alt,
    const double[::1] errors,
    const double[::1] bins,
    double dispersion,
):
    """Likelihoods [sites, errors, 1 + bins] of pools that share one frequency, and their log scale.

    Entry 0 is for a site with no variant. The others average over the logit of the minor read
    rate θ, with triangular weights around the evenly spaced `bins`.
    """
    cdef list owner = []
    cdef Site site
    cdef Py_ssize_t s, k
    table = np.zeros((ref.shape[0], errors.shape[0], 1 + bins.shape[0]), np.float32)
    scales = np.empty((ref.shape[0], errors.shape[0]))
    cdef float[:, :, ::1] out = table
    cdef double[:, ::1] scale = scales
    open_site(&site, layout, dispersion, owner)
    with nogil:
        for s in range(ref.shape[0]):
            load_reads(&site, &ref[s, 0], &alt[s, 0])
            for k in range(errors.shape[0]):
                set_error(&site, errors[k])
                scale[s, k] = spread_over_bins(
                    &site, bins[0], bins[1] - bins[0], bins.shape[0], &out[s, k, 0]
                )
    return table, scales


def pool_likelihoods(
    layout,
    const double[::1] depth,
    const double[::1] minor,
    double odds,
    double error,
    double dispersion,
):
    """For the layout's first pool: l(η) for each pair of counts, and its derivative in η."""
    cdef list owner = []
    cdef Site site
    cdef Curve curve
    cdef Py_ssize_t i
    result = np.empty((2, depth.shape[0]))
    cdef double[:, ::1] out = result
    open_site(&site, layout, dispersion, owner)
    set_error(&site, error)
    for i in range(depth.shape[0]):
        load_pool(&site, 0, depth[i], minor[i])
        curve = exact_curve(&site, 0, 1, odds)
        out[0, i], out[1, i] = curve.value, curve.slope
    return result[0], result[1]
