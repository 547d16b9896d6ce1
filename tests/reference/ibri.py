"""The risk index by brute force: every model γ, with quadrature over all else."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats
from scipy.special import betaln, expit, logsumexp

LEVELS = 1 - np.sqrt(1 - (np.arange(8) + 0.5) / 8)


def normal_rule(nodes, dimensions):
    """Gauss-Hermite points and weights for a standard normal."""
    x, w = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=dimensions)), int)
    return x[index], (w / w.sum())[index].prod(axis=1)


def logistic_evidence(offsets, y, design, counts):
    """log ∫ L da for each row of `offsets`, by adaptive quadrature about the mode."""

    def log_likelihood(a):
        eta = offsets + a @ design.T
        return (y * eta - np.logaddexp(0, eta)) @ counts

    a = -np.linalg.lstsq(design * counts[:, None] ** 0.5, (offsets * counts**0.5).T)[0].T
    products = (design[:, :, None] * design[:, None, :]).reshape(len(y), -1)
    for _ in range(7):
        mean = expit(offsets + a @ design.T)
        information = ((mean * (1 - mean) * counts) @ products).reshape(len(a), a.shape[1], -1)
        information += 1e-6 * np.eye(a.shape[1])
        step = np.linalg.solve(information, (((y - mean) * counts) @ design)[..., None])
        a += np.clip(step[..., 0], -1.5, 1.5)
    root = np.linalg.cholesky(np.linalg.inv(information))
    terms = [
        log_likelihood(a + root @ x) + x @ x / 2 + np.log(w)
        for x, w in zip(*normal_rule(2, a.shape[1]), strict=True)
    ]
    return logsumexp(terms, axis=0) + np.log(np.linalg.det(root))


def linear_evidence(effects, y, design, genotypes):
    """The same for y ~ N(Z a + σ G'effects, σ²), with a and log σ flat."""
    hat = np.linalg.pinv(design)
    y, genotypes = y - design @ (hat @ y), genotypes - (genotypes @ hat.T) @ design.T
    cross = effects @ (genotypes @ y)
    square = np.einsum("mi,ij,mj->m", effects, genotypes @ genotypes.T, effects)
    free = len(y) - design.shape[1]
    centre = (cross + np.sqrt(cross**2 + 4 * free * (y @ y))) / (2 * y @ y)
    precision = centre[:, None] * np.exp(np.linspace(-6, 6, 25) / np.sqrt(free))
    terms = free * np.log(precision) - precision**2 * (y @ y) / 2 + precision * cross[:, None]
    return logsumexp(terms, axis=1) - square / 2


def integrated(models, gene, y, design, genotypes, binary, step):
    """Each model's log evidence, and the posterior mean of the first gene's load in it."""
    z = np.arange(-6.5, 5, step)
    grid = np.array(list(itertools.product(z, repeat=gene.max() + 1)))
    loads = np.exp(0.5 * grid) * (1 if binary else 0.5)
    log_weight = -(grid**2).sum(axis=1) / 2
    groups, counts = np.unique(
        np.column_stack([y, design, genotypes.T]), axis=0, return_counts=True
    )
    q, evidence = design.shape[1], []
    for gamma in models:
        effects = loads[:, gene] * gamma
        if binary:
            offsets = effects @ groups[:, 1 + q :].T
            evidence.append(logistic_evidence(offsets, groups[:, 0], groups[:, 1 : 1 + q], counts))
        else:
            evidence.append(linear_evidence(effects, y, design, genotypes))
    terms = np.array(evidence) + log_weight
    total = logsumexp(terms, axis=1)
    return total, np.exp(terms - total[:, None]) @ loads[:, 0]


def maximised(models, gene, y, design, genotypes, binary, lowest_load):
    """Each model's greatest log likelihood, less one for each gene in it."""
    values = []
    for gamma in models:
        indices = [(gamma * (gene == g)) @ genotypes for g in np.unique(gene[gamma != 0])]
        matrix = np.column_stack([design, *indices])

        def loss(x, matrix=matrix):
            eta = matrix @ x
            if binary:
                return np.sum(np.logaddexp(0, eta) - y * eta), (expit(eta) - y) @ matrix
            squares = np.sum((y - eta) ** 2)
            return len(y) / 2 * np.log(squares), len(y) * (eta - y) @ matrix / squares

        bounds = [(None, None)] * design.shape[1] + [(lowest_load, None)] * len(indices)
        fit = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-12)
        values.append(-fit.fun - len(indices))
    return np.array(values)


def _given_rates(models, theta, share):
    """P(γ) for independent rows."""
    return np.where(models == 0, 1 - theta, theta * np.where(models > 0, share, 1 - share)).prod(1)


def active_prior(models, shift, risk_only):
    shares = [(1, 1)] if risk_only else [(1, 0.5), (0.5, 0.35), (0, 0.15)]
    thetas = stats.norm.cdf(stats.norm.ppf(LEVELS)[:, None] + shift)
    return sum(w * _given_rates(models, theta, s) / 8 for theta in thetas for s, w in shares)


def two_level_prior(models, gene, annotation, risk_only):
    """With at most one annotation."""
    genes = [gene == g for g in range(gene.max() + 1)]
    means = np.array([annotation[rows].mean() for rows in genes])
    means /= np.maximum(1, np.abs(means))
    points, weights = normal_rule(15 if annotation.any() else 1, 1)
    total = 0
    for (alpha,), alpha_weight in zip(points, weights, strict=True):
        active = [active_prior(models[:, r], alpha * annotation[r], risk_only) for r in genes]
        for (delta,), delta_weight in zip(points, weights, strict=True):
            activity = 1 - 2 ** -(np.exp(delta * means) / np.exp(delta * means).sum())
            parts = [
                chance * given + (1 - chance) * ~models[:, rows].any(axis=1)
                for chance, given, rows in zip(activity, active, genes, strict=True)
            ]
            total += alpha_weight * delta_weight * np.prod(parts, axis=0)
    return total


def paper_prior(models, annotation, risk_only):
    p, k, share = models.shape[1], np.count_nonzero(models, axis=1), 1 if risk_only else 0.5
    if not annotation.any():
        return np.exp(betaln(1 + k, 2 * p - k) - betaln(1, p)) * share**k
    offset = stats.norm.ppf(1 - 2 ** (-1 / p))
    return sum(
        weight * _given_rates(models, stats.norm.cdf(offset + alpha * annotation), share)
        for (alpha,), weight in zip(*normal_rule(21, 1), strict=True)
    )


@dataclass
class Enumeration:
    models: np.ndarray
    log_likelihood: np.ndarray
    load: np.ndarray
    prior: np.ndarray

    def log_mass(self, chosen):
        with np.errstate(divide="ignore"):
            return logsumexp((self.log_likelihood + np.log(self.prior))[chosen])

    def probability(self, chosen):
        return np.exp(self.log_mass(chosen) - self.log_mass(slice(None)))

    def any_of(self, rows):
        return self.models[:, rows].reshape(len(self.models), -1).any(axis=1)

    def log10_bf(self, rows, given=True):
        inside, outside = self.any_of(rows) & given, ~self.any_of(rows) & given
        prior_odds = self.prior[inside].sum() / self.prior[outside].sum()
        return (self.log_mass(inside) - self.log_mass(outside) - np.log(prior_odds)) / np.log(10)

    def mean_load(self, rows):
        chosen = self.any_of(rows)
        weight = self.prior[chosen] * np.exp(self.log_likelihood[chosen] - self.log_mass(chosen))
        return weight @ self.load[chosen]


def all_models(p, risk_only=False):
    return np.array(list(itertools.product((0, 1) if risk_only else (-1, 0, 1), repeat=p)))
