"""The hierarchical lasso by dense quadrature, and textbook expectation propagation."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats


def tilted(z, rate):
    """Laplace(rate) times N(z, 1): the log Bayes factor, mean, variance, mean size and 97.5%."""
    peak = np.sign(z) * max(abs(z) - rate, 0)
    x = peak + np.linspace(-1, 1, 400_001) * min(12, 40 / max(rate - abs(z), 1e-9))
    log_density = np.log(rate / 2) - rate * np.abs(x) + z * x - x**2 / 2
    mass = special.softmax(log_density)
    mean = mass @ x
    return (
        special.logsumexp(log_density) + np.log(x[1] - x[0]),
        mean,
        mass @ (x - mean) ** 2,
        mass @ np.abs(x),
        np.interp(0.975, np.cumsum(mass) - mass / 2, x),
    )


def _moments(mean, variance, log_factor, points=2001):
    """Of each N(mean, variance) times its factor."""
    x = mean[:, None] + np.sqrt(variance)[:, None] * np.linspace(-9, 9, points)
    mass = special.softmax(log_factor(x) - (x - mean[:, None]) ** 2 / variance[:, None] / 2, axis=1)
    first = (mass * x).sum(axis=1)
    return first, (mass * (x - first[:, None]) ** 2).sum(axis=1)


def logistic_tilted(mean, variance):
    return _moments(mean, variance, special.log_expit, 20_001)


def propagate(genotypes, covariates, trait, penalties):
    """Damped parallel EP for a binary trait: the means and deviations of (β, a)."""
    p, n = genotypes.shape
    design = np.hstack([genotypes.T, covariates])
    rows = np.vstack([np.eye(design.shape[1])[:p], design])
    precision, shift = np.append(penalties**2 / 2, np.full(n, 0.25)), np.zeros(p + n)
    sign = 2 * trait[:, None] - 1

    def log_factor(x):
        return np.vstack([-penalties[:, None] * np.abs(x[:p]), special.log_expit(sign * x[p:])])

    for _ in range(25):
        covariance = np.linalg.inv((rows.T * precision) @ rows)
        mean = covariance @ rows.T @ shift
        variances = ((rows @ covariance) * rows).sum(axis=1)
        cavity_precision = 1 / variances - precision
        cavity_shift = rows @ mean / variances - shift
        first, second = _moments(cavity_shift / cavity_precision, 1 / cavity_precision, log_factor)
        precision += 0.6 * (1 / second - cavity_precision - precision)
        shift += 0.6 * (first / second - cavity_shift - shift)
    return mean, np.sqrt(covariance.diagonal())


@dataclass
class Posterior:
    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    log10_bf: np.ndarray


class TwoVariants:
    """The likelihood on a grid of two effects, with the intercept and σ integrated out."""

    def __init__(self, genotypes, trait, reach=2.5, cells=201):
        self.grid = np.linspace(-reach, reach, cells)
        self.edges = np.append(self.grid, 2 * reach - self.grid[-2]) - reach / (cells - 1)
        self.variances, self.binary = genotypes.var(axis=1), set(trait) == {0, 1}
        self.unit = 1 if self.binary else trait.std()
        centred = genotypes - genotypes.mean(axis=1, keepdims=True)
        log_likelihood = (self._binary if self.binary else self._quantitative)(centred, trait)
        self.likelihood = np.exp(log_likelihood - log_likelihood.max())

    def _binary(self, genotypes, trait):
        kinds, counts = np.unique(np.column_stack([*genotypes, trait]), axis=0, return_counts=True)
        intercepts = special.logit(trait.mean()) + np.linspace(-1, 1, 21)[:, None, None]
        total = stats.norm.logpdf(intercepts, 0, 10)
        for (first, second, case), count in zip(kinds, counts, strict=True):
            predictor = intercepts + first * self.grid[:, None] + second * self.grid
            total = total + count * special.log_expit((2 * case - 1) * predictor)
        return special.logsumexp(total, axis=0)

    def _quantitative(self, genotypes, trait):
        effects, centred = (
            np.stack(np.meshgrid(self.grid, self.grid, indexing="ij")),
            trait - trait.mean(),
        )
        squares = centred @ centred - 2 * np.tensordot(genotypes @ centred, effects, 1)
        squares += np.einsum("jab,jk,kab->ab", effects, genotypes @ genotypes.T, effects)
        log_noise = np.log(self.unit) + np.linspace(-1, 0.4, 57)[:, None, None]
        total = -(len(trait) - 1) * log_noise - squares / np.exp(2 * log_noise) / 2
        return special.logsumexp(total + stats.norm.logpdf(log_noise, np.log(self.unit)), axis=0)

    def masses(self, penalties):
        """The Laplace probability of each cell, along a new last axis. The ends are open."""
        below = stats.laplace.cdf(self.edges[1:-1] * np.asarray(penalties)[..., None])
        return np.diff(below, prepend=0, append=1)

    def posterior(self, prior):
        """Under a prior on the grid."""
        joint, zero = prior * self.likelihood, len(self.grid) // 2
        margins = np.array([joint.sum(axis=1), joint.sum(axis=0)]) / joint.sum()
        mean = margins @ self.grid
        ends = [np.interp([0.025, 0.975], np.cumsum(m), self.edges[1:]) for m in margins]
        without = [
            self.likelihood[zero] @ prior.sum(axis=0),
            self.likelihood[:, zero] @ prior.sum(axis=1),
        ]
        sd = np.sqrt(margins @ self.grid**2 - mean**2)
        return Posterior(mean, sd, *np.transpose(ends), np.log10(joint.sum() / np.array(without)))

    def given(self, penalties):
        return self.posterior(np.outer(*self.masses(penalties)))

    def hierarchical(self, annotation):
        """The effects' posterior, and the means and deviations of (π₀, π) for a 0/1 annotation."""
        centre = np.log(self.unit) - 0.5 * np.log(2 * self.variances.sum())
        grids = np.meshgrid(centre + np.linspace(-9, 9, 73), np.linspace(-4, 4, 33))
        theta = np.reshape(grids, (2, -1))
        scales = np.exp(theta[0] + np.outer(annotation, theta[1]))
        weights = stats.norm.pdf(theta[0], centre, 2) * stats.norm.pdf(theta[1])
        if self.binary:
            weights /= np.sqrt(1 + 2 * self.variances @ scales**2 / (np.pi**2 / 3))
        first, second = self.masses(1 / scales)
        evidence = weights * ((first @ self.likelihood) * second).sum(axis=1)
        mean = np.average(theta, axis=1, weights=evidence)
        sd = np.sqrt(np.average(theta**2, axis=1, weights=evidence) - mean**2)
        return self.posterior((first.T * weights) @ second / weights.sum()), mean, sd
