"""Samples one pooled site's posterior, with the allele counts summed out.

A sweep slice-samples the coefficients along their principal directions and then proposes a new
error rate. Every other proposal carries the coefficients along so that the read rates stay put:
the posterior is a narrow ridge in that direction.
"""

import numpy as np

from convergence cimport Convergence, split_convergence
from draws cimport accept, bit_generator
from libc.math cimport fabs
from logistic cimport expit
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
)
from pool_likelihood cimport Site, load_reads, open_site, set_error
from pool_posterior cimport (
    MAX_TERMS,
    Mode,
    Prior,
    back_substitute,
    climb,
    error_at,
    error_log_prior,
    log_posterior,
    start_mode,
)
from vector cimport exp, log

cdef enum:
    WARMUP = 100
    TRACED = 3  # β₁, |β₀| and u


cdef struct State:
    double u
    double coefficients[MAX_TERMS]


cdef struct Sampler:
    Site* current
    Site* spare  # holds a proposed error rate, so that a rejection costs nothing more
    Prior prior
    bitgen_t* rng
    State state
    double value  # log_posterior at the state
    double steps[2]  # of u: alone, and along the ridge
    double directions[MAX_TERMS * MAX_TERMS]


cdef double value_at(
    Sampler* sampler, const double* direction, double distance, double* point
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(sampler.current.n_terms):
        point[i] = sampler.state.coefficients[i] + distance * direction[i]
    return log_posterior(sampler.current, &sampler.prior, point)


cdef void slice_along(Sampler* sampler, const double* direction, double width) noexcept nogil:
    """Neal's (2003) stepping out, at most 16 widths in all, and shrinkage."""
    cdef double point[MAX_TERMS]
    cdef double level = sampler.value - random_standard_exponential(sampler.rng)
    cdef double low = -width * random_standard_uniform(sampler.rng), high = low + width
    cdef int left = <int>(16 * random_standard_uniform(sampler.rng)), right = 15 - left, _try
    cdef double distance, value
    while left and value_at(sampler, direction, low, point) > level:
        low, left = low - width, left - 1
    while right and value_at(sampler, direction, high, point) > level:
        high, right = high + width, right - 1
    for _try in range(100):
        distance = low + (high - low) * random_standard_uniform(sampler.rng)
        value = value_at(sampler, direction, distance, point)
        if value > level:
            sampler.state.coefficients, sampler.value = point, value
            return
        if distance < 0:
            low = distance
        else:
            high = distance


cdef bint move_error(Sampler* sampler, double step, bint along_ridge) noexcept nogil:
    cdef State proposal = sampler.state
    cdef Py_ssize_t q = sampler.current.n_terms, i
    cdef double old = sampler.current.error, error, before, after, stretch, value, log_ratio
    proposal.u += step * random_standard_normal(sampler.rng)
    error = error_at(&sampler.prior, proposal.u)
    if not 1e-12 < error < 0.499:
        return False
    log_ratio = (
        error_log_prior(&sampler.prior, proposal.u)
        - error_log_prior(&sampler.prior, sampler.state.u)
    )
    if along_ridge:
        before = expit(proposal.coefficients[q - 2])
        after = (old + (1 - 2 * old) * before - error) / (1 - 2 * error)
        if not 0 < after < 1:
            return False
        stretch = (1 - 2 * old) * before * (1 - before) / ((1 - 2 * error) * after * (1 - after))
        for i in range(q):
            proposal.coefficients[i] *= stretch
        proposal.coefficients[q - 2] = log(after / (1 - after))
        log_ratio += q * log(stretch)
    set_error(sampler.spare, error)
    value = log_posterior(sampler.spare, &sampler.prior, proposal.coefficients)
    if not accept(sampler.rng, log_ratio + value - sampler.value):
        return False
    sampler.current, sampler.spare = sampler.spare, sampler.current
    sampler.state, sampler.value = proposal, value
    return True


cdef void sweep(Sampler* sampler, double adaptation) noexcept nogil:
    cdef Py_ssize_t i
    cdef int kind
    cdef bint moved
    # A random width serves both a sharp peak and the plateau that may lie beside it.
    cdef double width = 3 if random_standard_uniform(sampler.rng) < 0.8 else 15
    for i in range(sampler.current.n_terms):
        slice_along(sampler, sampler.directions + i * MAX_TERMS, width)
    for kind in range(2):
        if random_standard_uniform(sampler.rng) < 0.15:  # a leap, in case ε has several modes
            move_error(sampler, 1.5 * sampler.prior.error_sd, kind)
            continue
        moved = move_error(sampler, sampler.steps[kind], kind)
        sampler.steps[kind] *= exp(adaptation * (moved - 0.4))


cdef void resume(Sampler* sampler, const State* state) noexcept nogil:
    sampler.state = state[0]
    set_error(sampler.current, error_at(&sampler.prior, state.u))
    sampler.value = log_posterior(sampler.current, &sampler.prior, state.coefficients)


cdef void warm_up(Sampler* sampler, State* states, Py_ssize_t chains, double u) noexcept nogil:
    """Start the chains at twice the posterior's spread, and tune the steps of u."""
    cdef Py_ssize_t q = sampler.current.n_terms, i, j, chain
    cdef Mode mode
    cdef double draw
    cdef int count
    set_error(sampler.current, error_at(&sampler.prior, u))
    start_mode(sampler.current, &mode)
    climb(sampler.current, &sampler.prior, &mode, q, 1e-3)
    for i in range(q):
        for j in range(q):
            sampler.directions[i * MAX_TERMS + j] = i == j
        back_substitute(mode.factor, q, q, sampler.directions + i * MAX_TERMS)
    sampler.steps[0] = sampler.steps[1] = sampler.prior.error_sd
    for chain in range(chains):
        states[chain] = State(u, mode.coefficients)
        for i in range(q):
            draw = 2 * random_standard_normal(sampler.rng)
            for j in range(q):
                states[chain].coefficients[j] += draw * sampler.directions[i * MAX_TERMS + j]
        resume(sampler, states + chain)
        for count in range(WARMUP):
            sweep(sampler, 4.0 / (count + 10))
        states[chain] = sampler.state


cdef void extend(
    Sampler* sampler, State* states, double[:, :, ::1] draws, Py_ssize_t done
) noexcept nogil:
    cdef Py_ssize_t q = sampler.current.n_terms, chain, k
    for chain in range(draws.shape[1]):
        resume(sampler, states + chain)
        for k in range(done, draws.shape[2]):
            sweep(sampler, 0)
            draws[0, chain, k] = sampler.state.coefficients[q - 1]
            draws[1, chain, k] = fabs(sampler.state.coefficients[q - 2])
            draws[2, chain, k] = sampler.state.u
        states[chain] = sampler.state


cdef Convergence worst_convergence(const double[:, :, ::1] draws):
    cdef double[::1] scratch = np.empty(2 * draws.shape[1])
    cdef Convergence worst = Convergence(0, 1e300), one
    cdef Py_ssize_t i
    for i in range(TRACED):
        one = split_convergence(
            &draws[i, 0, 0], draws.shape[1], draws.shape[2], draws.shape[2], &scratch[0]
        )
        worst = Convergence(max(worst.r_hat, one.r_hat), min(worst.ess, one.ess))
    return worst


def sample_site(
    layout,
    const int[::1] ref,
    const int[::1] alt,
    Prior prior,
    double dispersion,
    double first_u,
    rng,
    Py_ssize_t chains,
    Py_ssize_t least,
    Py_ssize_t most,
    double r_hat_target,
    double ess_target,
):
    """Draws [chains, n] of β₁ and of u, and the worst R-hat and ESS of β₀, β₁ and u.

    The chains grow from `least` draws until they meet both targets or have `most`.
    """
    cdef list owner = []
    cdef Site sites[2]
    cdef Sampler sampler
    cdef Convergence worst
    cdef unsigned char[::1] storage = np.empty(chains * sizeof(State), np.uint8)
    cdef State* states = <State*>&storage[0]
    cdef double[:, :, ::1] view
    cdef Py_ssize_t i, done = 0, length = least
    for i in range(2):
        open_site(sites + i, layout, dispersion, owner)
        load_reads(sites + i, &ref[0], &alt[0])
    sampler.current, sampler.spare = sites, sites + 1
    sampler.prior, sampler.rng = prior, bit_generator(rng)
    with nogil:
        warm_up(&sampler, states, chains, first_u)
    draws = np.empty((TRACED, chains, 0))
    while True:
        view = draws = np.concatenate([draws, np.empty((TRACED, chains, length - done))], axis=2)
        with nogil:
            extend(&sampler, states, view, done)
        worst = worst_convergence(view)
        if length >= most or (worst.r_hat < r_hat_target and worst.ess > ess_target):
            return -draws[0] if sites[0].flipped else draws[0], draws[2], worst.r_hat, worst.ess
        done, length = length, min(most, length + length // 2)
