"""Plain refits and dense quadrature for one variant under the mixture prior."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import linprog
from scipy.special import expit, gammaincinv, logsumexp, stdtr


class Ordinary(NamedTuple):
    beta: float
    standard_error: float
    p_value: float


def called(design, trait, genotype):
    keep = ~np.isnan(genotype)
    return design[keep], trait[keep], genotype[keep]


def log_likelihood(trait, predictor):
    return np.sum(trait * predictor - np.logaddexp(0, predictor), axis=-1)


def logistic(design, trait, offset=0.0, start=None, firth=False):
    """Coefficients, log-likelihood and information, by Newton's method with halving."""

    def information(theta):
        mean = expit(offset + design @ theta)
        return (design.T * (mean * (1 - mean))) @ design + 1e-10 * np.eye(len(theta))

    def objective(theta):
        penalty = 0.5 * np.linalg.slogdet(information(theta))[1] if firth else 0
        return log_likelihood(trait, offset + design @ theta) + penalty

    theta = np.zeros(design.shape[1]) if start is None else start
    for _ in range(500):
        mean, inverse = expit(offset + design @ theta), np.linalg.inv(information(theta))
        residual = trait - mean
        if firth:
            residual += mean * (1 - mean) * ((design @ inverse) * design).sum(axis=1) * (0.5 - mean)
        step = inverse @ (design.T @ residual)
        if step @ design.T @ residual < 1e-11:
            break
        before = objective(theta)
        while objective(theta + step) < before - 1e-12:
            step /= 2
        theta = theta + step
    return theta, log_likelihood(trait, offset + design @ theta), information(theta)


def logistic_test(design, trait, genotype):
    """Maximum likelihood and the likelihood ratio. The standard error is huge under separation."""
    design, trait, genotype = called(design, trait, genotype)
    start, null, _ = logistic(design, trait)
    theta, best, information = logistic(
        np.column_stack([design, genotype]), trait, start=np.append(start, 0)
    )
    z = np.sqrt(max(2 * (best - null), 0))
    return Ordinary(theta[-1], np.sqrt(np.linalg.inv(information)[-1, -1]), 2 * stdtr(1e12, -z))


def separates(design, trait, genotype):
    """Whether some direction that moves β fits nobody worse, by linear programming."""
    margins = np.column_stack([design, genotype]) * (2 * trait - 1)[:, None]
    free = [(None, None)] * design.shape[1]
    costs, zeros = np.zeros(margins.shape[1]), np.zeros(len(trait))
    return any(linprog(costs, -margins, zeros, bounds=[*free, (s, s)]).success for s in (1, -1))


def firth_estimate(design, trait, genotype):
    design, trait, genotype = called(design, trait, genotype)
    return logistic(np.column_stack([design, genotype]), trait, firth=True)[0][-1]


def linear_test(design, trait, genotype):
    design, trait, genotype = called(design, trait, genotype)
    full = np.column_stack([design, genotype])
    theta = np.linalg.lstsq(full, trait)[0]
    freedom = len(trait) - np.linalg.matrix_rank(full)
    variance = np.sum((trait - full @ theta) ** 2) / freedom
    error = np.sqrt(variance * np.linalg.pinv(full.T @ full)[-1, -1])
    return Ordinary(theta[-1], error, 2 * stdtr(freedom, -abs(theta[-1]) / error))


def table_likelihood(trait, genotype, reach=12.0):
    """With no covariates: the intercept is integrated on a grid that no shortcut shapes."""
    cases = [np.sum(trait[genotype == g]) for g in range(3)]
    totals = [np.sum(genotype == g) for g in range(3)]
    step = min(0.25, 1 / np.sqrt(sum(totals)))
    intercept = np.arange(-2 * reach - 15, 2 * reach + 15, step)

    def integrated(beta):
        terms = (intercept + g * beta for g in range(3))
        return logsumexp(
            sum(
                y * x - n * np.logaddexp(0, x) for y, n, x in zip(cases, totals, terms, strict=True)
            )
        )

    return _spline(integrated, reach)


def laplace_likelihood(design, trait, genotype, reach=6.0):
    """With covariates: a refit at each β, and Laplace's approximation over their coefficients."""
    design, trait, genotype = called(design, trait, genotype)
    start = logistic(design, trait)[0]
    centred = genotype - genotype.mean()

    def integrated(beta):
        _, value, information = logistic(design, trait, beta * centred, start)
        return value - 0.5 * np.linalg.slogdet(information)[1]

    return _spline(integrated, reach, points=31)


def linear_likelihood(design, trait, genotype):
    """In residual standard deviations of the model without the variant."""
    residual = trait - design @ np.linalg.lstsq(design, trait)[0]
    scale = np.sqrt(residual @ residual / (len(trait) - design.shape[1]))
    design, trait, genotype = called(design, trait / scale, genotype)
    y, g = (v - design @ np.linalg.lstsq(design, v)[0] for v in (trait, genotype))
    freedom = len(y) - np.linalg.matrix_rank(design)
    return lambda b: -0.5 * freedom * np.log((y @ y - 2 * b * (g @ y) + b * b * (g @ g)) / (y @ y))


def _spline(function, reach, points=121):
    grid = np.sinh(np.linspace(-1, 1, points) * np.arcsinh(reach))
    values = np.array([function(beta) for beta in grid])
    return CubicSpline(grid, values - values[points // 2])


def log_prior(component, beta):
    mean, variance, shape, rate = component
    if shape:
        # Equal steps in the normal score of τ, with their normal weights.
        scores = np.linspace(-8, 6, 29)
        variances = variance + rate / gammaincinv(shape, stdtr(1e12, scores))
        log_mass = -0.5 * scores**2 - logsumexp(-0.5 * scores**2)
    else:
        variances, log_mass = np.array([variance]), 0
    terms = -0.5 * (np.log(2 * np.pi * variances) + (beta[:, None] - mean) ** 2 / variances)
    return logsumexp(terms + log_mass, axis=1)


def posterior(likelihood, components, weights, reach=6.0, points=4000):
    """The output columns. `components` rows are (mean, variance of the mean, shape, rate)."""
    edges = np.sinh(np.linspace(-1, 1, points + 1) * np.arcsinh(5 * reach)) / 5
    beta = (edges[1:] + edges[:-1]) / 2
    cell = likelihood(beta) + np.log(np.diff(edges))
    cells = [cell + log_prior(part, beta) if any(part) else None for part in components]
    marginals = np.array([0 if part is None else logsumexp(part) for part in cells])
    total = logsumexp(marginals, b=weights)
    shares = weights * np.exp(marginals - total)
    mass = sum(w * np.exp(c - total) for w, c in zip(weights, cells, strict=True) if c is not None)
    atom = shares[1] if cells[1] is None else 0
    below = np.concatenate([[0], np.cumsum(mass)])
    half = points // 2
    steps = np.concatenate([below[: half + 1], below[half:] + atom])
    lower, median, upper = np.interp([0.025, 0.5, 0.975], steps, np.insert(edges, half, 0))
    mean = mass @ beta
    effect = logsumexp(marginals[::2], b=weights[::2] / weights[::2].sum())
    return {
        "pp_protective": shares[0],
        "pp_null": shares[1],
        "pp_risk": shares[2],
        "pp_direction": max(mass[:half].sum(), mass[half:].sum()),
        "post_mean": mean,
        "post_sd": np.sqrt(mass @ beta**2 - mean**2),
        "post_median": median,
        "ci_lower": lower,
        "ci_upper": upper,
        "log10_bf": (effect - marginals[1]) / np.log(10),
    }


def shares_by_em(likelihoods, counts, steps=5000):
    """`likelihoods[variant, component]`, and the Dirichlet's pseudo-counts."""
    shares = counts / counts.sum()
    for _ in range(steps):
        joint = likelihoods * shares
        shares = counts + (joint / joint.sum(axis=1, keepdims=True)).sum(axis=0)
        shares /= shares.sum()
    return shares


def jags_code(cases, totals, weights, iterations):
    """R code that fits the paper's first model to a 2 × 3 table with rjags, and prints JSON."""
    y, n, w = (", ".join(map(str, values)) for values in (cases, totals, weights))
    return f"""
model <- "model {{
  for (g in 1:3) {{ y[g] ~ dbin(ilogit(a + beta * (g - 1 - centre)), n[g]) }}
  a ~ dnorm(0, 1e-6)
  beta ~ dnorm(mu[label], tau[label])
  label ~ dcat(q)
  q ~ ddirch(100 * w)
  for (k in 1:3) {{ mu[k] ~ dnorm(psi[k], 1 / nu[k]); tau[k] ~ dgamma(shape[k], rate[k]) }}
}}"
data <- list(y = c({y}), n = c({n}), w = c({w}), psi = c(-0.69, 0, 0.69),
             nu = c(0.1, 0.001, 0.1), shape = c(20, 1000, 20), rate = c(4, 10, 4))
data$centre <- sum(data$n * 0:2) / sum(data$n)
fit <- jags.model(textConnection(model), data, quiet = TRUE,
                  inits = list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = 1))
seconds <- system.time(
  draws <- coda.samples(fit, c("beta", "label", "q"), {iterations}, progress.bar = "none"))[[1]]
x <- as.matrix(draws); b <- x[, "beta"]
values <- c(pp_protective = mean(x[, "label"] == 1), pp_null = mean(x[, "label"] == 2),
  pp_direction = max(mean(b > 0), mean(b < 0)), post_mean = mean(b), post_sd = sd(b),
  post_median = median(b), ci_lower = quantile(b, 0.025)[[1]], ci_upper = quantile(b, 0.975)[[1]],
  q_null = mean(x[, "q[2]"]), ess = effectiveSize(b)[[1]], seconds = seconds)
cat("{{", paste0('"', names(values), '": ', signif(values, 5), collapse = ", "), "}}")
"""
