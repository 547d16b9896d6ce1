"""Samples one variant's effect β, label, component mean μ and precision τ, and weights q.

Each sweep offers a fresh (τ, β) for every component. The current component takes its offer by
Metropolis-Hastings. The label is then drawn among the three with q summed out (Carlin and Chib
1995), so it moves freely however far apart they lie. μ, τ and q follow from their conditionals.
The offers' importance weights average to the marginal likelihoods, even of a component that the
chain never visits.
"""

import numpy as np

from convergence cimport Convergence, split_convergence
from draws cimport accept, bit_generator
from libc.math cimport M_PI, fmax, sqrt
from mixprior_curve cimport COMPONENTS, Curve, Knot, join_knots, value_at
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_gamma,
    random_standard_normal,
    random_standard_uniform,
)
from vector cimport exp, log


cdef enum:
    WARMUP = 10
    BATCH = 16  # sweeps whose averages give the Monte Carlo errors

cdef enum:  # What is averaged over sweeps.
    SHARE = 0
    MARGINAL = 3
    WEIGHT = 6
    NEGATIVE = 9
    POSITIVE = 10
    MEAN = 11
    SQUARE = 12
    AVERAGES = 13


cdef struct Part:
    # β ~ N(μ, 1/τ), μ ~ N(mean, variance), τ ~ Gamma(shape, rate). With shape 0, β = μ.
    double mean
    double variance
    double shape
    double rate
    double weight
    # Offers: β is Student's t with 2 degrees of freedom, whose tails cover any posterior's,
    # and τ ~ Gamma(shape, offer_rate).
    double centre
    double scale
    double offer_rate
    double log_constant
    double log_size  # a guess at the marginal likelihood, which keeps the ratios near 1
    double odds


cdef struct State:
    int label
    double beta
    double tau
    double ratio  # the importance weight of (τ, β), over the component's size


cdef void _tune(Part* part, double log_size, double centre, double sd) noexcept nogil:
    cdef double spread, pull, away = centre - part.mean
    part.centre, part.scale, part.log_size = centre, 0.85 * sd, log_size
    part.log_constant = log(part.scale) - 0.5 * log(2 * M_PI) - log_size
    if part.shape:
        # When the data lie far out in the tail, small precisions carry the posterior.
        spread = part.rate / part.shape
        for _ in range(20):
            pull = spread / (part.variance + spread)
            spread = part.rate + 0.5 * pull * (pull * (away * away + sd * sd) + part.variance)
            spread /= part.shape + 0.5
        part.offer_rate = part.shape * spread
        part.log_constant += part.shape * log(part.rate / part.offer_rate)


cdef inline double _ratio(
    const Part* part, const Curve* likelihood, double beta, double tau
) noexcept nogil:
    """Posterior over offer, with μ integrated out."""
    cdef double variance = part.variance, away = beta - part.mean
    cdef double t = (beta - part.centre) / part.scale, width = 2 + t * t
    cdef double total = part.log_constant + value_at(likelihood, beta)
    if part.shape:
        variance += 1 / tau
        total += (part.offer_rate - part.rate) * tau
    return exp(total - 0.5 * away * away / variance) * width * sqrt(width / variance)


cdef inline State _offer(
    bitgen_t* rng, const Part* parts, int label, const Curve* likelihood
) noexcept nogil:
    cdef const Part* part = parts + label
    cdef State state = State(label, 0, 0, 1)
    cdef double uniform
    if part.variance or part.shape:
        uniform = fmax(random_standard_uniform(rng), 1e-17)
        state.beta = part.centre + part.scale * (2 * uniform - 1) / sqrt(
            2 * uniform * (1 - uniform)
        )
        if part.shape:
            state.tau = random_standard_gamma(rng, part.shape) / part.offer_rate
        state.ratio = _ratio(part, likelihood, state.beta, state.tau)
    return state


cdef inline void _update_precision(
    bitgen_t* rng, const Part* part, const Curve* likelihood, State* state
) noexcept nogil:
    """Gibbs steps for μ and then τ."""
    cdef double pull = part.variance / (part.variance + 1 / state.tau)
    cdef double mu = part.mean + pull * (state.beta - part.mean)
    mu += sqrt(pull / state.tau) * random_standard_normal(rng)
    state.tau = random_standard_gamma(rng, part.shape + 0.5) / (
        part.rate + 0.5 * (state.beta - mu) * (state.beta - mu)
    )
    state.ratio = _ratio(part, likelihood, state.beta, state.tau)


cdef void _sweep(
    bitgen_t* rng, const Part* parts, const Curve* likelihood, double strength, State* state,
    double* sums
) noexcept nogil:
    cdef State offers[COMPONENTS]
    cdef double share[COMPONENTS]
    cdef double total = 0, left
    cdef int k
    for k in range(COMPONENTS):
        offers[k] = _offer(rng, parts, k, likelihood)
        sums[MARGINAL + k] += offers[k].ratio
        if k == state.label and not accept(rng, log(offers[k].ratio / state.ratio)):
            offers[k] = state[0]
        share[k] = parts[k].odds * offers[k].ratio
        total += share[k]
    left = random_standard_uniform(rng)
    for k in range(COMPONENTS):
        share[k] /= total
        if left >= 0:
            state[0] = offers[k]
        left -= share[k]
        sums[SHARE + k] += share[k]
        sums[NEGATIVE] += share[k] * (offers[k].beta < 0)
        sums[POSITIVE] += share[k] * (offers[k].beta > 0)
        sums[MEAN] += share[k] * offers[k].beta
        sums[SQUARE] += share[k] * offers[k].beta * offers[k].beta
    if parts[state.label].shape:
        _update_precision(rng, parts + state.label, likelihood, state)
    total = 0
    for k in range(COMPONENTS):
        share[k] = random_standard_gamma(rng, strength * parts[k].weight + (k == state.label))
        total += share[k]
    for k in range(COMPONENTS):
        sums[WEIGHT + k] += share[k] / total


cdef double _select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """The value of this rank, by Hoare's method. Reorders `values`."""
    cdef Py_ssize_t low = 0, high = n - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]


cdef class Sampler:
    """The chains of one variant after another. `components` rows: mean, variance, shape, rate."""

    cdef Part parts[COMPONENTS]
    cdef Curve likelihood
    cdef double sums[AVERAGES]
    cdef double squares[AVERAGES]
    cdef double[:, ::1] draws, states
    cdef double[::1] scratch
    cdef double strength, r_hat, ess, probability_error, marginal_error
    cdef Py_ssize_t first_length, batches

    def __init__(self, const double[:, ::1] components, double strength, limits):
        cdef int k
        for k in range(COMPONENTS):
            self.parts[k].mean, self.parts[k].variance = components[k, 0], components[k, 1]
            self.parts[k].shape, self.parts[k].rate = components[k, 2], components[k, 3]
        self.strength, self.first_length = strength, limits.first_length
        self.r_hat, self.ess = limits.r_hat, limits.ess
        self.probability_error = limits.probability_error
        self.marginal_error = limits.marginal_error
        self.draws = np.empty((limits.chains, limits.cap))
        self.states = np.empty((limits.chains, sizeof(State) // sizeof(double) + 1))
        self.scratch = np.empty(2 * limits.chains)

    cdef void extend(self, bitgen_t* rng, Py_ssize_t done, Py_ssize_t length) noexcept nogil:
        cdef double batch[AVERAGES]
        cdef Py_ssize_t chain, i
        cdef State* state
        cdef int j
        for j in range(AVERAGES):
            batch[j] = 0
        for chain in range(self.draws.shape[0]):
            state = <State*>&self.states[chain, 0]
            for i in range(done, length):
                _sweep(rng, self.parts, &self.likelihood, self.strength, state, batch)
                self.draws[chain, i] = state.beta
                if (i + 1) % BATCH == 0 or i + 1 == length:
                    self.batches += 1
                    for j in range(AVERAGES):
                        self.sums[j] += batch[j]
                        self.squares[j] += batch[j] * batch[j]
                        batch[j] = 0

    cdef void start(self, bitgen_t* rng) noexcept nogil:
        """Chains begin in different components."""
        cdef Py_ssize_t chain
        cdef State* state
        cdef int j
        for j in range(AVERAGES):
            self.sums[j] = 0
        for chain in range(self.draws.shape[0]):
            state = <State*>&self.states[chain, 0]
            state[0] = _offer(rng, self.parts, chain % COMPONENTS, &self.likelihood)
            for _ in range(WARMUP):
                _sweep(rng, self.parts, &self.likelihood, self.strength, state, self.sums)
        self.batches = 0
        for j in range(AVERAGES):
            self.sums[j] = self.squares[j] = 0

    cdef bint precise(self, double count) noexcept nogil:
        cdef double error
        cdef int j
        for j in range(MEAN):
            error = self.squares[j] - self.sums[j] * self.sums[j] / self.batches
            error = sqrt(fmax(error, 0))
            if MARGINAL <= j < WEIGHT:
                if not error < self.marginal_error * self.sums[j]:
                    return False
            elif not error < self.probability_error * count:
                return False
        return True

    cdef void report(self, Py_ssize_t length, double* out) noexcept nogil:
        cdef Py_ssize_t count = self.draws.shape[0] * length, chain, i
        cdef double* pooled = &self.draws[0, 0]
        cdef int k
        for chain in range(1, self.draws.shape[0]):
            for i in range(length):
                pooled[chain * length + i] = self.draws[chain, i]
        for k in range(COMPONENTS):
            out[k] = self.sums[SHARE + k] / count
            out[7 + k] = _select(pooled, count, <Py_ssize_t>((0.025 + 0.475 * k) * count))
            out[10 + k] = self.parts[k].log_size + log(self.sums[MARGINAL + k] / count)
            out[13 + k] = self.sums[WEIGHT + k] / count
        out[3], out[4] = self.sums[NEGATIVE] / count, self.sums[POSITIVE] / count
        out[5] = self.sums[MEAN] / count
        out[6] = sqrt(fmax(self.sums[SQUARE] / count - out[5] * out[5], 0))

    cdef void run(self, bitgen_t* rng, double* out) noexcept nogil:
        cdef Py_ssize_t chains = self.draws.shape[0], cap = self.draws.shape[1]
        cdef Py_ssize_t done = 0, length = self.first_length
        cdef Convergence state = Convergence(0, 0)
        cdef bint converged = False
        self.start(rng)
        while not converged and done < cap:
            self.extend(rng, done, length)
            state = split_convergence(&self.draws[0, 0], chains, length, cap, &self.scratch[0])
            converged = (
                state.r_hat < self.r_hat and state.ess > self.ess and self.precise(chains * length)
            )
            done, length = length, min(2 * length, cap)
        self.report(done, out)
        out[16], out[17], out[18] = state.ess, state.r_hat, converged

    def sample(
        self, const double[:, ::1] knots, const double[::1] weights, const double[:, :] guesses, rng
    ):
        """`guesses` has for each component roughly the log marginal, mean and sd, for the offers.

        Returns the quadrature's ten summaries, three log marginals, the three means of q, β's
        ESS and R-hat, and whether the targets were met.
        """
        result = np.empty(19)
        cdef double[::1] out = result
        cdef bitgen_t* bits = bit_generator(rng)
        cdef double largest = guesses[0, 0]
        cdef int k
        with nogil:
            join_knots(&self.likelihood, <const Knot*>&knots[0, 0], knots.shape[0])
            for k in range(COMPONENTS):
                if weights[k] > 0:
                    largest = fmax(largest, guesses[k, 0])
            for k in range(COMPONENTS):
                _tune(&self.parts[k], guesses[k, 0], guesses[k, 1], guesses[k, 2])
                self.parts[k].weight = weights[k]
                self.parts[k].odds = weights[k] * exp(min(guesses[k, 0] - largest, 0.0))
            self.run(bits, &out[0])
        return result
