"""Slow, plain versions of the quantile-rank models: dense grids, and the paper's Gibbs sampler."""

from itertools import pairwise

import numpy as np
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm


def _nodes(breaks):
    """Gauss-Legendre nodes and log weights, on short panels that never straddle a break."""
    x, w = np.polynomial.legendre.leggauss(12)
    ends = np.unique(np.concatenate([breaks, np.arange(min(breaks), max(breaks), 0.5)]))
    middle, half = (ends[1:] + ends[:-1])[:, None] / 2, np.diff(ends)[:, None] / 2
    return (middle + half * x).ravel(), np.log(half * w).ravel()


def log_pseudo_density(v, knots, taus):
    u = v[:, None] - np.asarray(knots)
    return -(u * (np.asarray(taus) - (u < 0))).sum(axis=1)


def posterior(statistic, knots, taus):
    """The mean and variance of V, and the log of the unnormalised marginal of T."""
    v, log_weight = _nodes([*knots, statistic - 30, statistic + 30])
    log_joint = log_weight + norm.logpdf(statistic - v) + log_pseudo_density(v, knots, taus)
    log_marginal = logsumexp(log_joint)
    share = np.exp(log_joint - log_marginal)
    return share @ v, share @ (v - share @ v) ** 2, log_marginal


def log_mass_above_zero(knots, taus):
    v, log_weight = _nodes([*knots, -40, max(*knots, 0) + 40 / sum(taus)])
    return logsumexp(log_weight + log_ndtr(v) + log_pseudo_density(v, knots, taus))


def log10_bf(statistic, knots, taus):
    log_density = posterior(statistic, knots, taus)[2] - log_mass_above_zero(knots, taus)
    return (log_density - np.log(2) - norm.logpdf(statistic)) / np.log(10)


def log_likelihood(statistic, design, beta, taus):
    """`design[n, p]`, `beta[K, p]`."""
    return sum(posterior(t, beta @ x, taus)[2] for t, x in zip(statistic, design, strict=True))


def gibbs(statistic, design, taus, sweeps, rng):
    """Draws `beta[sweep, K, p]` and E[V], from the normal-exponential mixture."""
    taus = np.asarray(taus)[:, None]
    theta, spread = (1 - 2 * taus) / (taus * (1 - taus)), 2 / (taus * (1 - taus))
    beta, v = np.zeros((len(taus), design.shape[1])), statistic.copy()
    draws, total = [], 0
    for _ in range(sweeps):
        gap = np.maximum(np.abs(v - beta @ design.T), 1e-9)
        w = 1 / rng.wald(np.sqrt(theta**2 + 2 * spread) / gap, theta**2 / spread + 2)
        precision = 1 / (spread * w)
        for k in range(len(taus)):
            covariance = np.linalg.inv(
                design.T * precision[k] @ design + 1e-4 * np.eye(len(beta.T))
            )
            mean = covariance @ design.T @ (precision[k] * (v - theta[k] * w[k]))
            beta[k] = mean + np.linalg.cholesky(covariance) @ rng.standard_normal(len(mean))
        weight = 1 + precision.sum(axis=0)
        mean = (statistic + (precision * (beta @ design.T + theta * w)).sum(axis=0)) / weight
        v = rng.normal(mean, weight**-0.5)
        draws.append(beta.copy())
        total += mean
    return np.array(draws), total / sweeps


def slab_moments(statistic, edges):
    """`[power, T, piece]`: the mean over each piece of v^power (φ(T − v) + φ(T + v))."""
    pieces = []
    for low, high in pairwise(edges):
        v, log_weight = _nodes([low, high])
        folded = norm.pdf(statistic[:, None] - v) + norm.pdf(statistic[:, None] + v)
        pieces.append([folded @ (np.exp(log_weight) * v**k) / (high - low) for k in range(3)])
    return np.moveaxis(pieces, 0, -1)


def haplotype_r2(first, second):
    """At the likeliest haplotype frequencies, by search on a grid. Genotypes: -1 is missing."""
    called = (first >= 0) & (second >= 0)
    table = np.zeros((3, 3))
    np.add.at(table, (first[called], second[called]), 1)
    p, q = first[called].mean() / 2, second[called].mean() / 2
    if p * (1 - p) * q * (1 - q) == 0:
        return 0.0
    both = np.linspace(max(0, p + q - 1), min(p, q), 4001)
    haplotypes = {(1, 1): both, (1, 0): p - both, (0, 1): q - both, (0, 0): 1 - p - q + both}
    chance = np.zeros((3, 3, len(both)))
    for (a, b), one in haplotypes.items():
        for (c, d), other in haplotypes.items():
            chance[a + c, b + d] += one * other
    best = both[np.argmax(np.tensordot(table, np.log(np.maximum(chance, 1e-300)), 2))]
    return (best - p * q) ** 2 / (p * (1 - p) * q * (1 - q))


def clump(genotypes, position, statistic, r2, radius):
    """Each variant's lead."""
    lead = np.full(len(statistic), -1)
    for i in np.argsort(-statistic, kind="stable"):
        if lead[i] < 0:
            lead[i] = i
            for j in np.flatnonzero((lead < 0) & (np.abs(position - position[i]) < radius)):
                if haplotype_r2(genotypes[i], genotypes[j]) >= r2:
                    lead[j] = i
    return lead
