"""Pólya-Gamma Gibbs sweeps for the hierarchical lasso. models/hlasso/sampler.py has the scheme."""

import numpy as np

from draws cimport accept, bit_generator, normal_above
from hlasso_laplace cimport Tilted, tilt
from libc.math cimport INFINITY, fabs, sqrt
from logistic cimport expit, log_add, logistic_log_likelihood
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_standard_normal, random_standard_uniform
from polya_gamma cimport polya_gamma
from vector cimport exp, hot, log

# How a move of the hyperparameters treats the effects; `Carry` in moves.py.
cdef enum:
    NONE, FLOW, WHOLE

cdef double MOST_ROUNDING = 200


cdef hot quadratic(
    const float* x, const float* weight, const float* pull, const float* predictor,
    Py_ssize_t n, double* result,
) noexcept nogil:
    """The slope and minus the curvature of the augmented log likelihood along x."""
    cdef Py_ssize_t i
    cdef float slope = 0, curvature = 0
    for i in range(n):
        slope += x[i] * (pull[i] - weight[i] * predictor[i])
        curvature += x[i] * x[i] * weight[i]
    result[0], result[1] = slope, curvature


cdef hot combine(
    float* result, const float* base, float times, const float* x, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        result[i] = base[i] + times * x[i]


cdef hot add(float* total, float times, const float* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        total[i] += times * x[i]


cdef hot fit_of(
    const double* trait, const float* predictor, Py_ssize_t n, bint binary, double* result
) noexcept nogil:
    """The log likelihood, which for a quantitative trait is at σ = 1."""
    cdef Py_ssize_t i
    cdef double total = 0
    if binary:
        for i in range(n):
            total += logistic_log_likelihood(trait[i], predictor[i])
    else:
        for i in range(n):
            total -= 0.5 * (trait[i] - predictor[i]) * (trait[i] - predictor[i])
    result[0] = total


cdef hot stretch(
    double* result, const double* values, double step, const double* powers, Py_ssize_t p
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(p):
        result[j] = values[j] * exp(step * powers[j])


cdef hot block_product(
    float* result, const float* blocks, const float* x, Py_ssize_t p, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t j, k, first
    cdef float total
    for j in range(p):
        first, total = j - j % size, 0
        for k in range(min(size, p - first)):
            total += blocks[j * size + k] * x[first + k]
        result[j] = total


cdef hot prior_sums(
    const double* effects, const double* rates, const double* loads, Py_ssize_t p, double* result
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double size = 0, variance = 0
    for j in range(p):
        size += rates[j] * fabs(effects[j])
        variance += loads[j] / (rates[j] * rates[j])
    result[0], result[1] = size, variance


def polya_gamma_draws(rng, const double[::1] tilts):
    """One PG(1, c) for each c."""
    cdef bitgen_t* state = bit_generator(rng)
    return np.array([polya_gamma(state, c) for c in tilts])


cdef class Gibbs:
    """One chain. It reads `model`, a sampler.Model, and changes the arrays of `state` in place."""

    cdef object generator
    cdef bitgen_t* rng
    cdef Py_ssize_t n, p, q, d
    cdef bint binary, warming
    cdef double fit, covariate_precision
    cdef const float[:, ::1] genotypes, covariate_paths
    cdef const double[::1] trait, prior_mean, prior_precision, loads, wide, log_odds
    cdef const double[::1] centres, widths, log_jacobians
    cdef const double[:, ::1] loadings, covariate_axes, directions, rate_powers, effect_powers
    cdef const float[:, :, ::1] into, back
    cdef const int[::1] carries
    cdef const int[:, ::1] pairs
    cdef double[::1] effects, covariates, theta, rates, steps, new_effects, new_rates
    cdef float[::1] predictor, new_predictor, weight, pull, change, coordinates
    cdef int[:, ::1] histogram
    cdef double[:, ::1] sums
    cdef double rounding  # the predictor's error, in units of what one sweep adds

    def __init__(self, model, state, rng):
        problem, prior, moves = model.prior.problem, model.prior, model.moves
        self.generator, self.rng = rng, bit_generator(rng)
        self.n, self.p, self.q, self.d = problem.n, problem.p, problem.q, len(prior.mean)
        self.genotypes, self.trait, self.binary = problem.genotypes, problem.trait, problem.binary
        self.loadings, self.covariate_precision = problem.loadings, model.covariate_precision
        self.prior_mean, self.prior_precision, self.loads = prior.mean, prior.precision, prior.loads
        self.wide, self.log_odds = model.mixture.wide, model.mixture.log_odds
        self.centres, self.widths, self.pairs = model.centres, model.widths, model.pairs
        self.covariate_axes = model.covariate_axes
        self.covariate_paths = (model.covariate_axes @ problem.covariates.T).astype(np.float32)
        self.directions, self.carries = moves.directions, moves.carries
        self.into, self.back = moves.into, moves.back
        self.rate_powers, self.effect_powers = moves.rate_powers, moves.effect_powers
        self.log_jacobians = (moves.rate_powers + moves.effect_powers).sum(axis=1)
        self.effects, self.covariates = state["effects"], state["covariates"]
        self.theta, self.rates, self.steps = state["theta"], state["rates"], state["steps"]
        self.histogram = state["histogram"]
        self.change, self.coordinates = np.empty((2, self.p), "f")
        self.new_effects, self.new_rates = np.empty((2, self.p))
        self.predictor, self.new_predictor, self.weight, self.pull = np.empty((4, self.n), "f")

    def advance(self, Py_ssize_t sweeps, bint warming):
        """Draws of (θ, the covariates' effects, Σ |β|), and averages of β, β² and 1 / BF."""
        cdef double[:, ::1] draws = np.empty((sweeps, self.d + self.q + 1))
        cdef Py_ssize_t sweep
        self.sums, self.warming = np.zeros((3, self.p)), warming
        with nogil:
            for sweep in range(sweeps):
                if sweep == 0 or self.rounding > MOST_ROUNDING:
                    self.build_predictor()
                self.rounding += 1
                self.augment()
                self.draw_effects()
                self.trade_within_pairs()
                self.move_the_rest()
                self.record(&draws[sweep, 0])
        return np.asarray(draws), np.asarray(self.sums).ravel() / sweeps

    cdef void build_predictor(self) noexcept nogil:
        """Single-precision updates drift, and a move that scales the predictor scales the drift."""
        cdef Py_ssize_t j, axis
        self.predictor[:] = 0
        for axis in range(self.q):
            add(&self.predictor[0], self.position(axis), &self.covariate_paths[axis, 0], self.n)
        for j in range(self.p):
            add(&self.predictor[0], self.effects[j], &self.genotypes[j, 0], self.n)
        self.rounding = 0

    cdef double position(self, Py_ssize_t axis) noexcept nogil:
        """Of the covariates' effects, along one of their axes."""
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(self.q):
            total += self.covariate_axes[axis, k] * self.covariates[k]
        return total

    cdef void augment(self) noexcept nogil:
        """Given these, the log likelihood is Σ pull η − weight η² / 2."""
        cdef Py_ssize_t i
        cdef double precision = exp(-2 * self.theta[self.d - 1])
        for i in range(self.n):
            if self.binary:
                self.weight[i] = polya_gamma(self.rng, self.predictor[i])
                self.pull[i] = self.trait[i] - 0.5
            else:
                self.weight[i], self.pull[i] = precision, precision * self.trait[i]

    cdef void draw_effects(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double[2] terms
        cdef double error, effect
        for j in range(self.p):
            quadratic(
                &self.genotypes[j, 0], &self.weight[0], &self.pull[0], &self.predictor[0],
                self.n, terms,
            )
            # The floor is for a variant that the covariates determine.
            error = 1.0 / sqrt(terms[1] + 1e-14 * self.rates[j] * self.rates[j])
            effect = self.draw_effect(j, (terms[0] + terms[1] * self.effects[j]) * error, error)
            add(&self.predictor[0], effect - self.effects[j], &self.genotypes[j, 0], self.n)
            self.effects[j] = effect

    cdef double draw_effect(self, Py_ssize_t j, double z, double error) noexcept nogil:
        cdef double rate = self.rates[j] * error, log_odds
        cdef Tilted tilted = tilt(z, rate), wide
        cdef double log_bf = tilted.log_bf, share = 0
        self.sums[0, j] += error * tilted.mean
        self.sums[1, j] += error * error * (tilted.variance + tilted.mean * tilted.mean)
        if self.log_odds[j] > -INFINITY:
            wide = tilt(z, self.wide[j] * error)
            log_odds = self.log_odds[j] + wide.log_bf - log_bf
            log_bf += log_add(0, log_odds) - log_add(0, self.log_odds[j])
            share = expit(log_odds)
            self.sums[0, j] += share * error * (wide.mean - tilted.mean)
            self.sums[1, j] += share * error * error * (
                wide.variance + wide.mean * wide.mean - tilted.variance - tilted.mean * tilted.mean
            )
            if random_standard_uniform(self.rng) < share:
                tilted, rate = wide, self.wide[j] * error
        self.sums[2, j] += exp(-log_bf)
        if random_standard_uniform(self.rng) < tilted.positive:
            return error * (normal_above(self.rng, rate - z) - (rate - z))
        return -error * (normal_above(self.rng, rate + z) - (rate + z))

    cdef double log_prior(self, Py_ssize_t j, double effect) noexcept nogil:
        cdef double narrow = -self.rates[j] * fabs(effect)
        if self.log_odds[j] == -INFINITY:
            return narrow
        return log_add(
            narrow,
            self.log_odds[j] + log(self.wide[j] / self.rates[j]) - self.wide[j] * fabs(effect),
        )

    cdef void trade_within_pairs(self) noexcept nogil:
        """Passes a random amount between two variants in LD, or swaps a large effect over."""
        cdef Py_ssize_t attempt, pair, j, k, count = min(self.pairs.shape[0], self.p)
        cdef double sign, rate
        for attempt in range(4 * count):
            pair = <Py_ssize_t>(random_standard_uniform(self.rng) * self.pairs.shape[0])
            j, k, sign = self.pairs[pair, 0], self.pairs[pair, 1], self.pairs[pair, 2]
            rate = min(self.rates[j], self.rates[k])
            if attempt % 8 == 0:
                rate = max(self.rates[j], self.rates[k])
                self.trade(j, k, sign, random_standard_normal(self.rng) / rate)
            elif max(fabs(self.effects[j]), fabs(self.effects[k])) * rate > 4:
                self.trade(j, k, sign, sign * self.effects[k] - self.effects[j])

    cdef void trade(self, Py_ssize_t j, Py_ssize_t k, double sign, double amount) noexcept nogil:
        cdef double[2] terms
        cdef float* path = &self.new_predictor[0]
        cdef double first = self.effects[j] + amount, second = self.effects[k] - sign * amount
        combine(path, &self.genotypes[j, 0], -sign, &self.genotypes[k, 0], self.n)
        quadratic(path, &self.weight[0], &self.pull[0], &self.predictor[0], self.n, terms)
        cdef double gain = amount * (terms[0] - 0.5 * amount * terms[1])
        gain += self.log_prior(j, first) - self.log_prior(j, self.effects[j])
        gain += self.log_prior(k, second) - self.log_prior(k, self.effects[k])
        if accept(self.rng, gain):
            add(&self.predictor[0], amount, path, self.n)
            self.effects[j], self.effects[k] = first, second

    cdef void move_the_rest(self) noexcept nogil:
        """Metropolis moves on the true likelihood; the next sweep draws new weights."""
        cdef Py_ssize_t m, moves = self.directions.shape[0]
        cdef double step
        cdef bint accepted
        fit_of(&self.trait[0], &self.predictor[0], self.n, self.binary, &self.fit)
        for m in range(moves + self.q):
            step = self.steps[m] * random_standard_normal(self.rng)
            accepted = self.move_theta(m, step) if m < moves else self.move_axis(m - moves, step)
            if self.warming:
                self.steps[m] *= exp(0.05 * (accepted - 0.44))

    cdef double likelihood_gain(self, double fit, double noise_step) noexcept nogil:
        if self.binary:
            return fit - self.fit
        cdef double precision = exp(-2 * self.theta[self.d - 1])
        return precision * (fit * exp(-2 * noise_step) - self.fit) - self.n * noise_step

    cdef void take_predictor(self, double fit) noexcept nogil:
        self.predictor[:] = self.new_predictor
        self.fit = fit

    cdef bint move_axis(self, Py_ssize_t axis, double step) noexcept nogil:
        cdef Py_ssize_t k
        cdef double fit
        combine(
            &self.new_predictor[0], &self.predictor[0], step, &self.covariate_paths[axis, 0], self.n
        )
        fit_of(&self.trait[0], &self.new_predictor[0], self.n, self.binary, &fit)
        cdef double cost = self.covariate_precision * step * (self.position(axis) + 0.5 * step)
        if not accept(self.rng, self.likelihood_gain(fit, 0) - cost):
            return False
        self.take_predictor(fit)
        for k in range(self.q):
            self.covariates[k] += step * self.covariate_axes[axis, k]
        return True

    cdef void flow(self, Py_ssize_t m, double step) noexcept nogil:
        cdef Py_ssize_t j, size = self.into.shape[2]
        for j in range(self.p):
            self.change[j] = self.effects[j]
        block_product(&self.coordinates[0], &self.into[m, 0, 0], &self.change[0], self.p, size)
        for j in range(self.p):
            self.coordinates[j] *= exp(step * self.effect_powers[m, j]) - 1
        block_product(&self.change[0], &self.back[m, 0, 0], &self.coordinates[0], self.p, size)
        for j in range(self.p):
            self.new_effects[j] = self.effects[j] + self.change[j]
            add(&self.new_predictor[0], self.change[j], &self.genotypes[j, 0], self.n)

    cdef double carry_effects(self, Py_ssize_t m, double step) noexcept nogil:
        """Fills in the new effects and predictor, and returns the predictor's fit."""
        cdef double fit
        self.new_predictor[:] = self.predictor
        if self.carries[m] == FLOW:
            self.flow(m, step)
        else:
            stretch(&self.new_effects[0], &self.effects[0], step, &self.effect_powers[m, 0], self.p)
            add(&self.new_predictor[0], exp(step) - 1, &self.predictor[0], self.n)
        fit_of(&self.trait[0], &self.new_predictor[0], self.n, self.binary, &fit)
        return fit

    cdef double prior_gain(self, Py_ssize_t m, double step, const double* effects) noexcept nogil:
        """The change in the log priors, with the Jacobian of the move."""
        cdef Py_ssize_t k
        cdef double[2] old, new
        cdef double gain = step * self.log_jacobians[m], change
        prior_sums(&self.effects[0], &self.rates[0], &self.loads[0], self.p, old)
        prior_sums(effects, &self.new_rates[0], &self.loads[0], self.p, new)
        gain += old[0] - new[0] + 0.5 * self.q * log((1 + old[1]) / (1 + new[1]))
        for k in range(self.d):
            change = step * self.directions[m, k]
            gain -= self.prior_precision[k] * change * (
                self.theta[k] - self.prior_mean[k] + 0.5 * change
            )
        if self.carries[m] == WHOLE:
            change = 0.5 * self.covariate_precision * (exp(2 * step) - 1)
            for k in range(self.q):
                gain += step - change * self.covariates[k] * self.covariates[k]
        return gain

    cdef bint move_theta(self, Py_ssize_t m, double step) noexcept nogil:
        cdef Py_ssize_t k
        cdef bint carried = self.carries[m] != NONE
        cdef double fit = self.carry_effects(m, step) if carried else self.fit
        cdef double gain = self.likelihood_gain(fit, step * self.directions[m, self.d - 1])
        stretch(&self.new_rates[0], &self.rates[0], step, &self.rate_powers[m, 0], self.p)
        gain += self.prior_gain(m, step, &self.new_effects[0] if carried else &self.effects[0])
        if not accept(self.rng, gain):
            return False
        self.rates[:] = self.new_rates
        for k in range(self.d):
            self.theta[k] += step * self.directions[m, k]
        if carried:
            self.effects[:] = self.new_effects
            self.take_predictor(fit)
        if self.carries[m] == WHOLE:
            self.rounding *= exp(step)
            for k in range(self.q):
                self.covariates[k] *= exp(step)
        return True

    cdef void record(self, double* draw) noexcept nogil:
        cdef Py_ssize_t j, k, bins = self.histogram.shape[1]
        cdef double x, size = 0
        for k in range(self.d):
            draw[k] = self.theta[k]
        for k in range(self.q):
            draw[self.d + k] = self.covariates[k]
        for j in range(self.p):
            size += fabs(self.effects[j])
            for k in range(self.q):
                draw[self.d + k] -= self.loadings[j, k] * self.effects[j]
            # x / (1 + |x|) folds the whole line into the bins.
            x = (self.effects[j] - self.centres[j]) / self.widths[j]
            k = <Py_ssize_t>(0.5 * bins * (1 + x / (1 + fabs(x))))
            self.histogram[j, min(max(k, 0), bins - 1)] += not self.warming
        draw[self.d + self.q] = size
