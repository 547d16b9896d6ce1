"""The pooled model by brute force: every allele count, and dense grids over the parameters."""

import numpy as np
from scipy import special, stats


def reads_given_copies(alt, depth, chromosomes, error, dispersion):
    """P(alt | depth, z) for z = 0..chromosomes."""
    share = np.arange(chromosomes + 1) / chromosomes
    mean = share * (1 - error) + (1 - share) * error
    probability = stats.binom.pmf(alt, depth, mean)
    if dispersion > 0:
        variance = (1 - 2 * error) ** 2 * share * (1 - share) / (chromosomes / dispersion + 1)
        total = mean[1:-1] * (1 - mean[1:-1]) / variance[1:-1] - 1
        probability[..., 1:-1] = stats.betabinom.pmf(
            alt, depth, mean[1:-1] * total, (1 - mean[1:-1]) * total
        )
    return probability


def copies_given_odds(chromosomes, odds):
    copies = np.arange(chromosomes + 1)
    return stats.binom.pmf(copies, chromosomes, special.expit(odds)[..., None])


def log_likelihood(ref, alt, chromosomes, odds, errors, dispersion):
    """[errors, odds]: of pools that share one log odds."""
    total = np.zeros((len(errors), len(odds)))
    binomials = {size: copies_given_odds(size, odds) for size in set(chromosomes)}
    for r, a, size in zip(ref, alt, chromosomes, strict=True):
        reads = np.array([reads_given_copies(a, r + a, size, e, dispersion) for e in errors])
        total += np.log(reads @ binomials[size].T + 1e-300)
    return total


def error_grid(prior, count):
    if prior.error_uniform:
        u = np.linspace(-9, 9, count)
        return prior.error_limit * special.expit(u), stats.logistic.logpdf(u)
    u = prior.error_mean + prior.error_sd * np.linspace(-5, 5, count)
    return prior.error_limit * special.expit(u), stats.norm.logpdf(
        u, prior.error_mean, prior.error_sd
    )


def odds_density(prior, odds):
    return sum(stats.norm.pdf(odds, sign * prior.odds_mean, prior.odds_sd) for sign in (-1, 1)) / 2


def summarise(effects, mass):
    mean = mass @ effects
    below = np.cumsum(mass) - mass / 2
    return {
        "post_mean": mean,
        "post_sd": np.sqrt(mass @ (effects - mean) ** 2),
        "ci_lower": np.interp(0.025, below, effects),
        "ci_upper": np.interp(0.975, below, effects),
    }


def fit(ref, alt, case, chromosomes, prior, dispersion, odds, n_errors=61):
    """Two arms with no covariate. `odds` is an even grid that must cover both arms' posteriors."""
    errors, log_prior = error_grid(prior, n_errors)
    cases, controls = (
        log_likelihood(ref[arm], alt[arm], chromosomes[arm], odds, errors, dispersion)
        for arm in (case, ~case)
    )
    full = cases.max(axis=1) + controls.max(axis=1) + log_prior
    null = (cases + controls).max(axis=1) + log_prior
    best = full.argmax()
    left = np.exp(cases - cases.max(axis=1, keepdims=True))
    right = np.exp(controls - controls.max(axis=1, keepdims=True))
    weight = np.exp(full - full.max())
    joint = (left * weight[:, None]).T @ right  # [case odds, control odds]
    step, share = odds[1] - odds[0], case.mean()
    density = odds_density(prior, share * odds[:, None] + (1 - share) * odds)
    null_marginal = np.trace(joint * density) * step
    density *= stats.norm.pdf(odds[:, None] - odds, 0, prior.effect_sd)
    lags = np.subtract.outer(np.arange(len(odds)), np.arange(len(odds)))
    mass = np.bincount((lags + len(odds) - 1).ravel(), (joint * density).ravel())
    by_error = weight * np.einsum("ei,ei->e", left @ density, right)
    return {
        "ratio": 2 * (full.max() - null.max()),
        "beta": odds[cases[best].argmax()] - odds[controls[best].argmax()],
        "log10_bf": np.log10(mass.sum() * step**2 / null_marginal),
        "error_rate": by_error @ errors / by_error.sum(),
        **summarise(step * np.arange(1 - len(odds), len(odds)), mass / mass.sum()),
    }


def fit_with_covariate(ref, alt, case, chromosomes, covariate, prior, grids):
    """No dispersion and one covariate. `grids` are even grids of β₀, β₁ (holding 0) and γ."""
    errors, log_prior = error_grid(prior, 21)
    intercept, effect, slope = np.meshgrid(*grids, indexing="ij")
    odds = np.linspace(-14, 14, 1401)
    total = np.zeros((len(errors), *intercept.shape)) + log_prior[:, None, None, None]
    for p in range(len(case)):
        curves = log_likelihood(ref[[p]], alt[[p]], chromosomes[[p]], odds, errors, 0)
        predictor = intercept + effect * (case[p] - case.mean()) + slope * covariate[p]
        total += [np.interp(predictor, odds, curve) for curve in curves]
    joint = np.exp(total - total.max()).sum(axis=0) * odds_density(prior, intercept)
    by_effect = (joint * stats.norm.pdf(slope, 0, prior.covariate_sd)).sum(axis=(0, 2))
    mass = by_effect * stats.norm.pdf(grids[1], 0, prior.effect_sd) * (grids[1][1] - grids[1][0])
    return {
        "log10_bf": np.log10(mass.sum() / by_effect[np.abs(grids[1]).argmin()]),
        **summarise(grids[1], mass / mass.sum()),
    }


def pool_information(chromosomes, mean_depth, frequency, error, dispersion):
    """The Fisher information for a pool's log odds, by differences of every probability."""
    binomials = copies_given_odds(
        chromosomes, special.logit(frequency) + np.array([-1e-4, 0, 1e-4])
    )
    total = 0.0
    for depth in range(1, int(4 * mean_depth) + 20):
        reads = np.arange(depth + 1)[:, None]
        low, middle, high = (
            binomials @ reads_given_copies(reads, depth, chromosomes, error, dispersion).T
        )
        information = np.sum(((high - low) / 2e-4) ** 2 / (middle + 1e-300))
        total += stats.nbinom.pmf(depth, 10, 10 / (10 + mean_depth)) * information
    return total


def detection(n_pools, chromosomes, mean_depth, frequency, error):
    copies = np.arange(chromosomes + 1)
    means = mean_depth * (error + (1 - 2 * error) * copies / chromosomes)
    for threshold in range(1, 10_000):
        tails = stats.nbinom.sf(threshold - 1, 10, 10 / (10 + means))
        if tails[0] < 0.1 / n_pools and tails[1] > 5 * tails[0]:
            seen = stats.binom.pmf(copies, chromosomes, frequency) @ tails
            return (1 - (1 - seen) ** (n_pools / 2)) ** 2
    raise AssertionError("no threshold")


def pool_people(rng, genotypes, sizes, depth, unevenness, error=0.01):
    """Reads (ref, alt) of pools made of consecutive columns of `genotypes` [sites, people].

    Each person's amount of DNA is drawn once, with coefficient of variation `unevenness`.
    """
    shares = []
    for members in np.split(genotypes, np.cumsum(sizes), axis=1)[:-1]:
        amounts = np.ones(members.shape[1])
        if unevenness:
            amounts = rng.gamma(unevenness**-2, size=members.shape[1])
        shares.append(np.minimum(members @ amounts / (2 * amounts.sum()), 1))
    shares = np.column_stack(shares)
    reads = rng.poisson(depth * rng.gamma(10, 0.1, shares.shape))
    alt = rng.binomial(reads, shares * (1 - error) + (1 - shares) * error)
    return reads - alt, alt


def draw_people(rng, frequencies, n_people):
    limits = frequencies[:, None].astype(np.float32)
    draws = rng.random((len(frequencies), n_people), np.float32)
    return (draws < limits**2).astype(np.int8) + (draws < 1 - (1 - limits) ** 2)


def pileup(reads, length, min_mapping_quality, min_base_quality):
    """[position, ACGT] for unpaired pysam reads."""
    counts = np.zeros((length, 4), int)
    for read in reads:
        if read.flag & 0xF04 or read.mapping_quality < min_mapping_quality:
            continue
        for index, position in read.get_aligned_pairs(matches_only=True):
            base = read.query_sequence[index]
            if base in "ACGT" and read.query_qualities[index] >= min_base_quality:
                counts[position, "ACGT".index(base)] += 1
    return counts
