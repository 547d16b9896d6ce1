"""Brute force for `genepath`: every W of one or two small genes, with β on a grid."""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def conditional_log_likelihood(predictor, is_case, stratum):
    """By listing every choice of cases in each set. People are on the last axis."""
    total = 0
    for label in np.unique(stratum):
        people = np.flatnonzero(stratum == label)
        choices = combinations(people, int(is_case[people].sum()))
        sums = np.stack([predictor[..., list(choice)].sum(axis=-1) for choice in choices])
        total += predictor[..., people[is_case[people]]].sum(axis=-1) - logsumexp(sums, axis=0)
    return total


def log_symmetric_polynomial(predictor, degree):
    """log e_k(exp(predictor)), by the textbook recursion in logs."""
    table = np.full(degree + 1, -np.inf)
    table[0] = 0
    for value in predictor:
        table[1:] = np.logaddexp(table[1:], table[:-1] + value)
    return table[degree]


def _likelihood_of_coefficients(columns, is_case, stratum, offset):
    """The log likelihood as a function of coefficients[..., column]. Like terms are pooled."""
    values = np.vstack([columns, offset]).T.astype(float)
    if stratum is None:
        alternatives = [
            np.array([0 * v, -v if y else v]) for v, y in zip(values, is_case, strict=True)
        ]
    else:
        alternatives = []
        for label in np.unique(stratum):
            here, cases = values[stratum == label], is_case[stratum == label]
            sums = [sum(choice) for choice in combinations(here, int(cases.sum()))]
            alternatives.append(np.array(sums) - here[cases].sum(axis=0))
    counts = Counter(tuple(sorted(map(tuple, block))) for block in alternatives)
    shapes = [
        (
            np.array([b for b in counts if len(b) == n]),
            [c for b, c in counts.items() if len(b) == n],
        )
        for n in {len(block) for block in counts}
    ]

    def log_likelihood(coefficients):
        total = 0
        for blocks, weights in shapes:
            eta = np.tensordot(coefficients, blocks[..., :-1], (-1, -1)) + blocks[..., -1]
            total = total - np.log(np.exp(eta).sum(axis=-1)) @ weights
        return total

    return log_likelihood


def _grid(model, step):
    """Midpoints and widths for β, and the effect at each."""
    if model == 1:
        edges = np.concatenate([np.arange(-9, -3, 0.3), np.arange(-3, 1.8, 2 * step)])
    else:
        edges = np.concatenate(
            [np.arange(-8, -0.1, 0.25), np.arange(0, 2, step), np.arange(2, 7, 0.25)]
        )
    beta = (edges[1:] + edges[:-1]) / 2
    return beta, np.diff(edges), np.exp(beta) if model == 1 else np.maximum(beta, 0)


def _log_prior_of_beta(beta, widths, model, z, correlation):
    """Of each cell of the grid, with π, σ² and τ² integrated out."""
    n_genes = len(z)
    points = np.stack(np.meshgrid(*[beta] * n_genes, indexing="ij"), axis=-1) + 1.5 * (model == 1)
    variances = np.exp(np.linspace(-3.6, 2.4, 16))
    weights = stats.invgamma.pdf(variances, 3, scale=0.5) * variances
    weights /= weights.sum()
    density = 0
    for (sigma2, first), (tau2, second) in product(zip(variances, weights, strict=True), repeat=2):
        covariance = 1 + z @ z.T + tau2 * correlation + sigma2 * np.eye(n_genes)
        squares = ((points @ np.linalg.inv(covariance)) * points).sum(axis=-1)
        density += first * second * np.exp(-squares / 2) / np.sqrt(np.linalg.det(covariance))
    mass = density * reduce(np.multiply.outer, [widths] * n_genes)
    return np.log(mass / mass.sum())


@dataclass
class Exact:
    """Each row of `signs` is a pattern of associated slots, with its log prior and posterior."""

    signs: np.ndarray
    log_prior: np.ndarray
    log_posterior: np.ndarray
    effect_mean: np.ndarray

    def probability(self, slot, sign):
        return np.exp(self.log_posterior[self.signs[:, slot] == sign]).sum()

    def prior_prob(self, slots):
        return np.exp(self.log_prior[self.signs[:, slots].any(axis=1)]).sum()

    def log10_bf(self, slots):
        on = self.signs[:, slots].any(axis=1)
        odds = [logsumexp(p[on]) - logsumexp(p[~on]) for p in (self.log_posterior, self.log_prior)]
        return (odds[0] - odds[1]) / np.log(10)


def enumerate_posterior(
    genotypes, gene, is_case, stratum, model, *, offset=None, covariate=None, z=None,
    correlation=None, phi=0.05, step=0.02,
):  # fmt: skip
    """`genotypes` is [slots, people]. A `covariate`, or the intercept of an unmatched study, is
    integrated out under a flat prior."""
    sizes, n = np.bincount(gene), len(is_case)
    chance = np.minimum(phi * (sizes.mean() + sizes.min()) / (sizes + sizes.min()), 0.45)[gene]
    beta, widths, effect = _grid(model, step)
    z = np.zeros((len(sizes), 0)) if z is None else z
    correlation = np.eye(len(sizes)) if correlation is None else correlation
    log_beta = _log_prior_of_beta(beta, widths, model, z, correlation)
    covariate = np.ones(n) if stratum is None else covariate
    nuisance = np.zeros(1) if covariate is None else np.arange(-2.5, 2.5, 0.05)
    likelihood = _likelihood_of_coefficients(
        np.vstack([genotypes, np.zeros(n) if covariate is None else covariate]),
        is_case, stratum, np.zeros(n) if offset is None else offset,
    )  # fmt: skip

    rows, priors, posteriors, moments = [], [], [], []
    for signs in map(np.array, product((-1, 0, 1), repeat=len(gene))):
        log_signs = np.log(np.where(signs == 0, 1 - 2 * chance, chance)).sum()
        axes = [effect if signs[gene == g].any() else np.zeros(1) for g in range(len(sizes))]
        *effects, a = np.meshgrid(*axes, nuisance, indexing="ij")
        coefficients = np.stack(
            [*(effects[g] * w for g, w in zip(gene, signs, strict=True)), a], axis=-1
        )
        joint = log_beta + logsumexp(likelihood(coefficients), axis=-1)
        full = np.stack(np.meshgrid(*[effect] * len(sizes), indexing="ij"), axis=-1)
        for on in product((False, True), repeat=len(sizes)):
            if (cells := ((full > 0) == on).all(axis=-1)).any():
                rows.append(signs * np.array(on)[gene])
                priors.append(log_signs + logsumexp(log_beta[cells]))
                posteriors.append(log_signs + logsumexp(joint[cells]))
                moments.append(np.exp(joint[cells] - logsumexp(joint[cells])) @ full[cells])
    rows, posteriors = np.array(rows), np.array(posteriors) - logsumexp(posteriors)
    associated = np.column_stack([rows[:, gene == g].any(axis=1) for g in range(len(sizes))])
    weights = np.exp(posteriors)[:, None] * associated
    return Exact(rows, np.array(priors), posteriors, (weights * moments).sum(0) / weights.sum(0))
