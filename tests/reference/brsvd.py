"""The model of `brsvd` written out in dense algebra, with no decomposition and no kernel."""

import numpy as np
from scipy import integrate, optimize, special, stats


def centred(counts):
    """[n, k] from counts[k, n] with -1 missing."""
    values = np.where(counts < 0, np.nan, counts).T
    return np.nan_to_num(values - np.nanmean(values, axis=0))


def ridge_posterior(x, z, y, scale):
    """Means and standard deviations of β from the k + q normal equations. `scale` may be [k]."""
    (n, k), q = x.shape, z.shape[1]
    both = np.hstack([x, z])
    inverse = np.linalg.inv(both.T @ both + np.diag(np.r_[np.ones(k) / scale, np.zeros(q)]))
    mean = inverse @ both.T @ y
    variance = y @ (y - both @ mean) / (n - q - 2)
    return mean[:k], np.sqrt(variance * np.diag(inverse)[:k])


def projection(x, z, scale):
    inverse = np.linalg.inv(np.eye(len(x)) + (x * scale) @ x.T)
    return inverse - inverse @ z @ np.linalg.solve(z.T @ inverse @ z, z.T @ inverse)


def mixed_model_test(tested, x, z, y, scale):
    """Each tested column's estimate and standard error, with the covariance that x gives."""
    p = projection(x, z, scale)
    information = np.einsum("ij,ij->j", tested, p @ tested)
    variance = y @ p @ y / (len(y) - z.shape[1])
    return tested.T @ p @ y / information, np.sqrt(variance / information)


def scale_of(x, h2):
    return h2 / (1 - h2) / ((x**2).sum() / len(x))


def restricted_log_likelihood(x, z, y, h2):
    covariance = np.eye(len(x)) + scale_of(x, h2) * x @ x.T
    fixed = z.T @ np.linalg.solve(covariance, z)
    squares = y @ projection(x, z, scale_of(x, h2)) @ y
    determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(fixed)[1]
    return -(determinants + (len(y) - z.shape[1]) * np.log(squares)) / 2


def reml(x, z, y):
    return optimize.minimize_scalar(
        lambda h2: -restricted_log_likelihood(x, z, y, h2),
        bounds=(0, 0.9999),
        options={"xatol": 1e-7},
    ).x


def heritability_posterior(x, z, y):
    """The mean, the standard deviation and log10 of the Bayes factor against h² = 0."""
    grid = np.linspace(0, 0.9999, 201)
    ratios = np.array([restricted_log_likelihood(x, z, y, h2) for h2 in grid])
    ratios = np.exp(ratios - ratios[0])
    total, first, second = (integrate.simpson(ratios * grid**power, x=grid) for power in range(3))
    return first / total, np.sqrt(second / total - (first / total) ** 2), np.log10(total)


def averaged_posterior(x, z, y):
    """`ridge_posterior` averaged over the posterior of h²."""
    grid = (np.arange(100) + 0.5) / 100
    weights = special.softmax([restricted_log_likelihood(x, z, y, h2) for h2 in grid])
    means, sds = np.transpose([ridge_posterior(x, z, y, scale_of(x, h2)) for h2 in grid], (1, 0, 2))
    mean = weights @ means
    return mean, np.sqrt(weights @ (sds**2 + means**2) - mean**2)


def extra_effect_log10_bf(estimate, standard_error, prior_sd):
    with_effect = stats.norm.logpdf(estimate, scale=np.hypot(standard_error, prior_sd))
    return (with_effect - stats.norm.logpdf(estimate, scale=standard_error)) / np.log(10)


def probit_posterior(x, y, rng, draws=400_000):
    """Means and standard deviations of h² and β for an intercept and a few variants.

    By importance sampling: h² is uniform on (0, 0.99), and the intercept is flat in units of the
    liability's total standard deviation. Also returns log10 of the Bayes factor against h² = 0.
    """
    patterns, group = np.unique(np.column_stack([x, y]), axis=0, return_inverse=True)
    sizes, signs = np.bincount(group.ravel()), 2 * patterns[:, -1] - 1
    h2 = rng.uniform(0, 0.99, draws)
    beta = rng.standard_normal((draws, x.shape[1])) * np.sqrt(scale_of(x, h2))[:, None]
    proposal = stats.norm(special.ndtri(y.mean()), 0.3)
    threshold = proposal.rvs(draws, random_state=rng)

    def log_weights(predictor):
        return special.log_ndtr(signs * predictor) @ sizes - proposal.logpdf(threshold)

    full = log_weights((threshold / np.sqrt(1 - h2))[:, None] + beta @ patterns[:, :-1].T)
    null = log_weights(threshold[:, None])
    values, weights = np.column_stack([h2, beta]), special.softmax(full)
    mean = weights @ values
    log10_bf = (special.logsumexp(full) - special.logsumexp(null)) / np.log(10)
    return mean, np.sqrt(weights @ (values - mean) ** 2), log10_bf


def permutation_p(x, z, y, scale, rng, count):
    """Refits the ridge estimate to shuffled residuals, scaled to the variance of errors."""
    (n, q), residuals = z.shape, y - z @ np.linalg.lstsq(z, y)[0]
    estimator = x.T @ projection(x, z, scale)
    shuffled = rng.permuted(np.tile(residuals * np.sqrt((n - 1) / (n - q)), (count, 1)), axis=1)
    return (np.abs(estimator @ shuffled.T) >= np.abs(estimator @ y)[:, None] - 1e-12).mean(axis=1)
