"""What a pooled design can be expected to find.

Power comes from the Fisher information for β₁ at β₁ = 0. There the information is orthogonal to
β₀ and ε, and equals I · P₁ P₀ / P, where I is one pool's information for its own log odds,
averaged over its depth. Half the pools are cases.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.kernels.pool_tables import pool_likelihoods
from bhgen_cli.models.pool.association import signed_root
from bhgen_cli.models.pool.ladders import Layout, ladder
from bhgen_cli.models.pool.learning import ModelOptions, Sample, learn
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import (
    DEPTH_SHAPE,
    Pools,
    Reads,
    draw_depths,
    draw_reads,
    draw_shares,
    rate_variance,
)
from bhgen_cli.models.special import expit, log_sum_exp, logit, normal_cdf, normal_quantile

_LEAST_ERROR = 1e-9
_FALSE_DETECTIONS = 0.1  # expected among all pools
_DETECTION_RATIO = 5.0
_SIMULATED_CELLS = 200_000  # at once


@dataclass(frozen=True)
class Scenario:
    """The variant that the study should find, and the test that it will face."""

    maf: float
    odds_ratio: float
    error_rate: float
    alpha: float
    one_sided: bool = False
    dispersion: float = 0.0
    ploidy: int = 2

    @property
    def critical_z(self) -> float:
        return -float(normal_quantile(np.array([self.alpha / (1 if self.one_sided else 2)]))[0])

    def power(self, pool_information: Floats, n_pools: Array) -> Floats:
        cases = n_pools // 2
        shift = abs(math.log(self.odds_ratio)) * np.sqrt(
            pool_information * cases * (n_pools - cases) / n_pools
        )
        power = normal_cdf(shift - self.critical_z)
        return power if self.one_sided else power + normal_cdf(-shift - self.critical_z)

    def share_rejected(self, z: Floats) -> float:
        towards = z if self.odds_ratio >= 1 else -z
        return float(np.mean((towards if self.one_sided else np.abs(z)) > self.critical_z))


def pool_information(scenario: Scenario, pool_size: int, depths: Floats) -> Floats:
    """I for each mean depth."""
    steps = np.arange(math.ceil(math.log(5 * depths.max() + 20, 1.2)))
    grid = np.unique(np.concatenate([np.arange(8.0), np.round(8 * 1.2**steps)]))
    grid = grid[(grid >= depths.min() / 10 - 5) & (grid <= 5 * depths.max() + 20)]
    log_mass = np.array([math.lgamma(x + DEPTH_SHAPE) - math.lgamma(x + 1) for x in grid.tolist()])
    log_mass = log_mass + grid * np.log(depths / (depths + DEPTH_SHAPE))[:, None]
    mass = np.exp(log_mass - log_mass.max(axis=1, keepdims=True)) * np.gradient(grid)
    information: Floats = mass @ _information_at(scenario, scenario.ploidy * pool_size, grid)
    return np.asarray(information / mass.sum(axis=1))


def _information_at(scenario: Scenario, chromosomes: int, depths: Floats) -> Floats:
    """The mean squared score at exact depths. Variant reads are summed over a ladder too."""
    error, c = max(scenario.error_rate, _LEAST_ERROR), scenario.dispersion
    rate = np.array(error + (1 - 2 * error) * scenario.maf)
    reach = 9 * np.sqrt(rate_variance(rate, error, depths, np.array(chromosomes), c))
    ladders = [ladder(int(depth)) for depth in depths]
    which = np.repeat(np.arange(len(depths)), [len(reads) for reads, _ in ladders])
    reads, log_weights = (np.concatenate(part) for part in zip(*ladders, strict=True))
    slack = 6 + 6 * (1 + c) * depths[which] / chromosomes
    likely = np.abs(reads - rate * depths[which]) < (reach * depths)[which] + slack
    which, reads, log_weights = which[likely], reads[likely], log_weights[likely]
    layout = Layout.one_group(np.array([chromosomes]), depths.max())
    value, score = pool_likelihoods(
        layout, depths[which], reads, float(logit(scenario.maf)), error, c
    )
    squares = np.exp(value + log_weights) * score**2
    return np.bincount(which, squares, len(depths)).astype(np.float64)


def _log_at_least(threshold: Array, mean: Array) -> Floats:
    """log P(V ≥ threshold) for the negative binomial count of variant reads, threshold ≥ 1.

    With a whole shape r, that is the chance of fewer than r successes in threshold + r − 1 tries.
    """
    tries = (threshold + DEPTH_SHAPE - 1.0)[..., None]
    k = np.arange(DEPTH_SHAPE)
    ratios = np.where(k > 0, np.log((tries - k + 1) / np.maximum(k, 1)), 0)
    mean = np.maximum(mean, 1e-12)[..., None]
    terms = np.cumsum(ratios, axis=-1) + k * np.log(DEPTH_SHAPE / mean)
    return log_sum_exp(terms - tries * np.log1p(DEPTH_SHAPE / mean), axis=-1)


def detection_threshold(scenario: Scenario, n_pools: Ints, sizes: Ints, depths: Floats) -> Floats:
    """The fewest variant reads that error rarely gives and one copy gives far more often."""
    error = scenario.error_rate
    none, one = depths * error, depths * (error + (1 - 2 * error) / (scenario.ploidy * sizes))

    def suffices(threshold: Floats) -> Array:
        false = _log_at_least(threshold, none)
        rare: Array = false < np.log(_FALSE_DETECTIONS / n_pools)
        return rare & (_log_at_least(threshold, one) > false + math.log(_DETECTION_RATIO))

    low, high = np.zeros(len(depths)), np.ones(len(depths))
    while not (enough := suffices(high)).all():
        low, high = np.where(enough, low, high), np.where(enough, high, 4 * high)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        enough = suffices(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high


def log_missed(scenario: Scenario, n_pools: Ints, sizes: Ints, depths: Floats) -> Floats:
    """The log chance that no pool of one arm shows the variant."""
    threshold = detection_threshold(scenario, n_pools, sizes, depths)
    seen = np.empty(len(sizes))
    order = np.argsort(sizes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        chromosomes = scenario.ploidy * int(sizes[rows[0]])
        copies, log_mass = ladder(chromosomes)
        log_mass = log_mass + copies * logit(scenario.maf) + chromosomes * math.log1p(-scenario.maf)
        likely = log_mass > -25
        rate = scenario.error_rate + (1 - 2 * scenario.error_rate) * copies[likely] / chromosomes
        tails = _log_at_least(threshold[rows, None], depths[rows, None] * rate)
        mass = np.exp(log_mass[likely])
        seen[rows] = np.exp(tails) @ mass / mass.sum()
    return n_pools / 2 * np.log1p(-np.minimum(seen, 1 - 1e-16))


def _arms(scenario: Scenario, n_pools: int, pool_size: int) -> tuple[Pools, Floats]:
    pools = Pools.of(np.arange(n_pools) % 2 == 1, np.full(n_pools, scenario.ploidy * pool_size))
    return pools, expit(logit(scenario.maf) + math.log(scenario.odds_ratio) * pools.design[:, -1])


def simulated_power(
    scenario: Scenario,
    n_pools: int,
    pool_size: int,
    depth: float,
    studies: int,
    rng: np.random.Generator,
    threads: int = 1,
) -> float:
    """How often pool-test rejects, having learned from null sites with a neutral spectrum."""
    pools, frequency = _arms(scenario, n_pools, pool_size)

    def draw(frequencies: Floats) -> Reads:
        shares = draw_shares(rng, pools.chromosomes, frequencies, scenario.dispersion)
        depths = draw_depths(rng, depth, (len(frequencies), n_pools))
        return draw_reads(rng, depths, shares, scenario.error_rate)

    step = max(1, _SIMULATED_CELLS // n_pools)
    singleton = min(1 / pools.chromosomes.sum(), 0.005)
    sample = Sample(n_pools)
    background = np.geomspace(singleton, 0.5, max(100, min(3 * sample.capacity, 3 * step)))
    sample.add(np.arange(len(background)), draw(background[:, None]))
    hyper = learn(sample, pools, ModelOptions(), int(rng.integers(2**32)), threads)
    z = []
    for done in range(0, studies, step):
        reads = draw(np.tile(frequency, (min(step, studies - done), 1)))
        fits = fit_sites(
            reads, pools, hyper.prior, hyper.dispersion.value, posterior=False, threads=threads
        )
        z.append(signed_root(fits, hyper))
    return scenario.share_rejected(np.concatenate(z))


def simulated_individual_power(
    scenario: Scenario, n_people: int, studies: int, rng: np.random.Generator
) -> float:
    """Of the likelihood-ratio test on error-free allele counts."""
    pools, frequency = _arms(scenario, 2, n_people // 2)
    copies = rng.binomial(pools.chromosomes, frequency, (studies, 2))
    cells = np.stack([copies, pools.chromosomes - copies], axis=2)
    expected = np.maximum(cells.mean(axis=1, keepdims=True), 0.5)
    ratio = 2 * (cells * np.log(np.maximum(cells, 1) / expected)).sum(axis=(1, 2))
    return scenario.share_rejected(np.sign(copies[:, 1] - copies[:, 0]) * np.sqrt(np.abs(ratio)))
