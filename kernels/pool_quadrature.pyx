"""Each pooled site's likelihood ratio and posterior, by nested adaptive trapezoid rules.

The outer rule is over u (the error rate), the middle over β₁ and the inner over β₀. Covariates'
coefficients follow their conditional mode and are integrated by Laplace's method.
"""

import numpy as np

from libc.math cimport M_LN10, M_PI, NAN, fabs, sqrt
from logistic cimport expit
from pool_likelihood cimport Site, allocate, group_odds, load_reads, open_site, set_error
from pool_posterior cimport (
    MAX_TERMS,
    Mode,
    Prior,
    add_to_log_sum,
    climb,
    error_at,
    error_log_prior,
    last_direction,
    log_posterior,
    start_mode,
)
from vector cimport exp, log

cdef enum:
    MAX_NODES = 128
    REACH = 160  # β₁ points on each side of its mode

cdef enum:  # the functions of u that the outer rule must resolve
    NULL_PROFILE
    FULL_PROFILE
    NULL_MARGINAL
    FULL_MARGINAL

cdef double NEGLIGIBLE = 9.0  # in logs
# Keeps estimates finite where one arm has no copy, and moves no other by a visible amount.
cdef Prior FLAT = Prior(0, 0, 0, False, 0, 30, 30, 30)

MAX_COVARIATES = MAX_TERMS - 2


cdef struct Estimate:
    double beta
    double standard_error
    double ratio
    double case_frequency
    double control_frequency
    double frequency
    double null_error
    double error_rate
    double post_mean
    double post_sd
    double ci_lower
    double ci_upper
    double log10_bf


ESTIMATE = np.dtype([(name, np.float64) for name in (
    "beta", "standard_error", "ratio", "case_frequency", "control_frequency", "frequency",
    "null_error", "error_rate", "post_mean", "post_sd", "ci_lower", "ci_upper", "log10_bf",
)])


cdef struct Node:
    double u
    double height[4]
    double beta
    # β₁ given u: density and distribution function at centre + (j − REACH) * step.
    double centre
    double step
    double mean
    double variance
    double weight
    int first
    int last
    double density[2 * REACH + 1]
    double below[2 * REACH + 1]


cdef struct Work:
    Site site
    Prior prior
    int tracks  # 2 for the likelihood ratio alone, 4 with the posterior
    int n_nodes
    Node* store
    Node* nodes[MAX_NODES]  # sorted by u
    Mode mode


cdef double integrate_odds(Work* work) noexcept nogil:
    """The log posterior at work.mode's β₁, with the other coefficients integrated out."""
    cdef Site* site = &work.site
    cdef Mode* mode = &work.mode
    cdef Py_ssize_t q = site.n_terms, i, j
    cdef double direction[MAX_TERMS]
    cdef double point[MAX_TERMS]
    cdef double total = 1, top, step
    cdef int side
    climb(site, &work.prior, mode, q - 1, 1e-3 if q > 2 else 0.05)
    step = min(1.1 * last_direction(site, mode, q - 1, direction), 0.6)
    top = mode.value
    for side in range(-1, 2, 2):
        for j in range(1, 2000):
            for i in range(q):
                point[i] = mode.coefficients[i] + side * j * step * direction[i]
            if add_to_log_sum(&total, &top, log_posterior(site, &work.prior, point)) > 7:
                break
    for i in range(q - 2):
        total /= mode.factor[i * (q + 1)]
    return top + log(total * step)


cdef double integrate_effect(Work* work, Node* node) noexcept nogil:
    """The log marginal likelihood at this u. Leaves the log density of β₁ in the node."""
    cdef Site* site = &work.site
    cdef Mode* mode = &work.mode
    cdef Py_ssize_t q = site.n_terms, i
    cdef double direction[MAX_TERMS]
    cdef double peak[MAX_TERMS]
    cdef double total = 0, top = -1e300
    cdef int side, j
    start_mode(site, mode)
    climb(site, &work.prior, mode, q, 1e-3)
    node.step = min(0.9 * last_direction(site, mode, q, direction), 0.8)
    node.centre = mode.coefficients[q - 1]
    peak = mode.coefficients
    for side in range(-1, 2, 2):
        mode.coefficients = peak
        j = REACH if side > 0 else REACH - 1
        while True:
            if j != REACH:
                for i in range(q):
                    mode.coefficients[i] += side * node.step * direction[i]
            node.density[j] = integrate_odds(work)
            if add_to_log_sum(&total, &top, node.density[j]) > NEGLIGIBLE or j % (2 * REACH) == 0:
                break
            j += side
        if side < 0:
            node.first = j
    node.last = j
    top += log(total * node.step)
    summarise_effect(node, top)
    return top - log(sqrt(2 * M_PI) * work.prior.effect_sd)


cdef void summarise_effect(Node* node, double log_total) noexcept nogil:
    """Turn log densities into densities, moments and a distribution function."""
    cdef double h = node.step, running = 0, first = 0, second = 0
    cdef double previous = node.density[node.first], current, mass, tilt
    cdef int j
    for j in range(node.first, node.last + 1):
        current = node.density[j]
        tilt = 0.5 * (node.density[min(j + 1, node.last)] - previous)
        node.density[j] = exp(current - log_total)
        mass = h * node.density[j]
        # The trapezoid rule with its Euler-Maclaurin end correction.
        node.below[j] = running + mass * (0.5 - max(-6.0, min(tilt, 6.0)) / 12)
        running += mass
        first += mass * (j - REACH) * h
        second += mass * ((j - REACH) * h) ** 2
        previous = current
    node.mean, node.variance = node.centre + first, second - first * first


cdef double maximise(Work* work, double u, Py_ssize_t free) noexcept nogil:
    start_mode(&work.site, &work.mode)
    climb(&work.site, &FLAT, &work.mode, free, 1e-7)
    return work.mode.value + error_log_prior(&work.prior, u)


cdef Node* add_node(Work* work, int place, double u) noexcept nogil:
    cdef Node* node = work.store + work.n_nodes
    cdef Py_ssize_t q = work.site.n_terms
    cdef double log_prior = error_log_prior(&work.prior, u)
    cdef int k
    for k in range(work.n_nodes, place, -1):
        work.nodes[k] = work.nodes[k - 1]
    work.nodes[place] = node
    work.n_nodes += 1
    node.u = u
    set_error(&work.site, error_at(&work.prior, u))
    node.height[NULL_PROFILE] = maximise(work, u, q - 1)
    node.height[FULL_PROFILE] = maximise(work, u, q)
    node.beta = work.mode.coefficients[q - 1]
    if work.tracks > NULL_MARGINAL:
        start_mode(&work.site, &work.mode)
        node.height[NULL_MARGINAL] = integrate_odds(work) + log_prior
        node.height[FULL_MARGINAL] = integrate_effect(work, node) + log_prior
    return node


cdef int summit(const Work* work, int track) noexcept nogil:
    cdef int k, best = 0
    for k in range(1, work.n_nodes):
        if work.nodes[k].height[track] > work.nodes[best].height[track]:
            best = k
    return best


cdef double shortfall(const Work* work, int k, int track) noexcept nogil:
    return work.nodes[summit(work, track)].height[track] - work.nodes[k].height[track]


cdef double bend(const Work* work, int k, int track) noexcept nogil:
    """The size of the second difference at node k, or at the nearest inner node."""
    k = max(1, min(k, work.n_nodes - 2))
    cdef const Node* node = work.nodes[k]
    cdef double left = node.u - work.nodes[k - 1].u, right = work.nodes[k + 1].u - node.u
    return min(left, right) * fabs(
        (work.nodes[k + 1].height[track] - node.height[track]) / right
        - (node.height[track] - work.nodes[k - 1].height[track]) / left
    )


cdef double depth_of_interest(int track) noexcept nogil:
    """How far below its summit a function matters: a profile is only maximised."""
    return 6.0 if track >= NULL_MARGINAL else 0.6


cdef void span_error(Work* work) noexcept nogil:
    """Step outwards from the prior's centre until every function has fallen away."""
    cdef double step = 1.2 * work.prior.error_sd, u
    cdef int side, track, end, _count
    cdef bint alive
    work.n_nodes = 0
    add_node(work, 0, work.prior.error_mean)
    for side in range(-1, 2, 2):
        u = work.prior.error_mean
        for _count in range(MAX_NODES // 4):
            u += side * step
            end = 0 if side < 0 else work.n_nodes
            add_node(work, end, u)
            alive = False
            for track in range(work.tracks):
                alive |= shortfall(work, end, track) < depth_of_interest(track)
            if not alive or fabs(u) > 18:
                break


cdef bint resolved(const Work* work) noexcept nogil:
    """Are the nodes within about 1.5 standard deviations of each other, where it matters?"""
    cdef double weight, total, rough, top
    cdef const Node* node
    cdef int track, k
    for track in range(work.tracks):
        total = rough = 0
        top = work.nodes[summit(work, track)].height[track]
        for k in range(work.n_nodes):
            node = work.nodes[k]
            weight = exp(node.height[track] - top)
            total += weight
            rough += weight * min(bend(work, k, track), 30.0)
            if track == FULL_MARGINAL and k > 0:  # β₁ must not jump between nodes either
                rough += 0.3 * weight * (node.mean - work.nodes[k - 1].mean) ** 2 / node.variance
        if rough > 2.4 * total:
            return False
    return True


cdef void refine_error(Work* work) noexcept nogil:
    """Halve each interval that matters, or that bends enough to hide a peak, until resolved."""
    cdef bint split[MAX_NODES]
    cdef int k, track, count, _level
    cdef double hidden
    for _level in range(14):
        if resolved(work):
            return
        count = 0
        for k in range(work.n_nodes - 1):
            split[k] = False
            for track in range(work.tracks):
                hidden = 0.5 * min(bend(work, k, track), bend(work, k + 1, track))
                split[k] |= (
                    min(shortfall(work, k, track), shortfall(work, k + 1, track)) - hidden
                    < depth_of_interest(track)
                )
            count += split[k]
        if work.n_nodes + count > MAX_NODES:
            return
        for k in range(work.n_nodes - 2, -1, -1):
            if split[k]:
                add_node(work, k + 1, 0.5 * (work.nodes[k].u + work.nodes[k + 1].u))


cdef double profile_peak(Work* work, int track, double* spread) noexcept nogil:
    """Leave the site and mode at a profile's maximum over u, and return its height.

    `spread` is the variance that the uncertainty of u adds to the estimate of β₁.
    """
    cdef int best = summit(work, track), k = max(1, min(best, work.n_nodes - 2))
    cdef const Node* left = work.nodes[k - 1]
    cdef const Node* middle = work.nodes[k]
    cdef const Node* right = work.nodes[k + 1]
    cdef double rise = (middle.height[track] - left.height[track]) / (middle.u - left.u)
    cdef double fall = (right.height[track] - middle.height[track]) / (right.u - middle.u)
    cdef double curvature = 2 * (rise - fall) / (right.u - left.u), u = work.nodes[best].u, height
    cdef Py_ssize_t free = work.site.n_terms - (track == NULL_PROFILE)
    spread[0] = 0
    if best == k and curvature > 0:
        u = 0.5 * (left.u + middle.u) + rise / curvature
        # The gentler side: on the other, an arm's frequency may have run to zero.
        spread[0] = min(
            fabs(middle.beta - left.beta) / (middle.u - left.u),
            fabs(right.beta - middle.beta) / (right.u - middle.u),
        ) ** 2 / curvature
    set_error(&work.site, error_at(&work.prior, u))
    height = maximise(work, u, free)
    if height < work.nodes[best].height[track]:
        u = work.nodes[best].u
        set_error(&work.site, error_at(&work.prior, u))
        height = maximise(work, u, free)
    return height


cdef double mean_frequency(const Work* work, int sign) noexcept nogil:
    """The fitted frequency among case (1), control (−1) or all (0) pools that have reads."""
    cdef const Site* site = &work.site
    cdef double copies = 0, chromosomes = 0, frequency
    cdef Py_ssize_t group, p
    for group in range(site.n_groups):
        if sign * site.rows[(group + 1) * site.n_terms - 1] < 0:
            continue
        frequency = expit(group_odds(site, group, work.mode.coefficients))
        for p in range(site.group_start[group], site.group_start[group + 1]):
            if site.pools[p].depth > 0:
                chromosomes += site.pools[p].chromosomes
                copies += site.pools[p].chromosomes * frequency
    return 1 - copies / chromosomes if site.flipped else copies / chromosomes


cdef void estimate(Work* work, Estimate* out) noexcept nogil:
    cdef Py_ssize_t q = work.site.n_terms
    cdef double spread, null = profile_peak(work, NULL_PROFILE, &spread)
    out.null_error = work.site.error
    out.ratio = max(0.0, 2 * (profile_peak(work, FULL_PROFILE, &spread) - null))
    out.beta = work.mode.coefficients[q - 1] * (-1 if work.site.flipped else 1)
    out.standard_error = sqrt(1 / work.mode.factor[q * q - 1] ** 2 + spread)
    out.case_frequency = mean_frequency(work, 1)
    out.control_frequency = mean_frequency(work, -1)
    out.frequency = mean_frequency(work, 0)


cdef double weigh_nodes(Work* work, int track) noexcept nogil:
    """Set each node's share of a marginal likelihood, and return the log of the whole."""
    cdef double top = work.nodes[summit(work, track)].height[track], total = 0
    cdef int k, last = work.n_nodes - 1
    for k in range(last + 1):
        work.nodes[k].weight = exp(work.nodes[k].height[track] - top) * (
            work.nodes[min(k + 1, last)].u - work.nodes[max(k - 1, 0)].u
        )
        total += work.nodes[k].weight
    for k in range(last + 1):
        work.nodes[k].weight /= total
    return top + log(total)


cdef double share_below(const Node* node, double beta) noexcept nogil:
    cdef double t = (beta - node.centre) / node.step + REACH
    if not t > node.first:
        return 0
    if t >= node.last:
        return 1
    cdef int j = <int>t
    t -= j
    return (
        node.below[j] + (node.below[j + 1] - node.below[j]) * t * t * (3 - 2 * t)
        + node.step * t * (1 - t) * (node.density[j] * (1 - t) - node.density[j + 1] * t)
    )


cdef double quantile(const Work* work, double share, double mean, double sd) noexcept nogil:
    cdef double middle = mean, reach = 3.2 * sd, total  # Cantelli: 2.5% points are within 6.3 sd
    cdef int k, _halving
    for _halving in range(24):
        total = 0
        for k in range(work.n_nodes):
            total += work.nodes[k].weight * share_below(work.nodes[k], middle)
        middle += reach if total < share else -reach
        reach *= 0.5
    return middle


cdef void summarise_posterior(Work* work, Estimate* out) noexcept nogil:
    cdef double null = weigh_nodes(work, NULL_MARGINAL), mean = 0, variance = 0, lower, upper
    cdef const Node* node
    cdef int k
    out.log10_bf = (weigh_nodes(work, FULL_MARGINAL) - null) / M_LN10
    out.error_rate = 0
    for k in range(work.n_nodes):
        node = work.nodes[k]
        mean += node.weight * node.mean
        out.error_rate += node.weight * error_at(&work.prior, node.u)
    for k in range(work.n_nodes):
        node = work.nodes[k]
        variance += node.weight * (node.variance + (node.mean - mean) ** 2)
    out.post_sd = sqrt(variance)
    lower = quantile(work, 0.025, mean, out.post_sd)
    upper = quantile(work, 0.975, mean, out.post_sd)
    if work.site.flipped:
        mean, lower, upper = -mean, -upper, -lower
    out.post_mean, out.ci_lower, out.ci_upper = mean, lower, upper


def fit_sites(
    layout,
    const int[:, ::1] ref,
    const int[:, ::1] alt,
    Prior prior,
    double dispersion,
    bint posterior,
):
    """One ESTIMATE record a site. Without `posterior`, the fields from error_rate on are NaN."""
    cdef list owner = []
    cdef Work work
    cdef Py_ssize_t s
    results = np.full(ref.shape[0], NAN, ESTIMATE)
    cdef Estimate[::1] out = results
    open_site(&work.site, layout, dispersion, owner)
    work.prior, work.tracks = prior, 4 if posterior else 2
    work.store = <Node*>allocate(owner, MAX_NODES * sizeof(Node))
    with nogil:
        for s in range(ref.shape[0]):
            load_reads(&work.site, &ref[s, 0], &alt[s, 0])
            span_error(&work)
            refine_error(&work)
            estimate(&work, &out[s])
            if posterior:
                summarise_posterior(&work, &out[s])
    return results
