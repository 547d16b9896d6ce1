"""Learns c, the variation between pools beyond the sampling of chromosomes and reads.

Residual sums of squares, with each arm given its own frequency, are matched to their expectation.
Maximum likelihood would halve the variance of a study with two pools an arm.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.pool.linear import fit_rates
from bhgen_cli.models.pool.study import Pools, Reads, rate_variance, true_frequency

STATED_DISPERSION = 0.25  # DNA amounts whose standard deviation is half their mean
MIN_DEGREES = 20
_SMALLEST = 0.005
# Weights treat a site as having at least this many copies. Otherwise they would follow the
# noise of a rare allele's count, and bias c downwards.
_WEIGHING_COPIES = 8
# Rarer sites count for less: there, too low an ε would pass error off as copies, and lower c.
_CLEAR_OF_ERROR = 0.05


@dataclass(frozen=True)
class Dispersion:
    value: float
    degrees: float = 0.0  # of freedom; 0 if the value was not estimated
    standard_error: float = 0.0


def has_replicates(pools: Pools) -> bool:
    """Whether both arms can show how their pools vary."""
    return bool(2 <= pools.case.sum() <= len(pools) - 2 and len(pools) > pools.design.shape[1])


def learn_dispersion(reads: Reads, errors: Floats, pools: Pools) -> Dispersion:
    """`errors` holds each site's ε. Without replicate pools, status is left out of the fit."""
    design = pools.design if has_replicates(pools) else pools.design[:, :-1]
    estimate = Dispersion(0.0)
    for _ in range(3):
        estimate = _match_moments(reads, errors[:, None], pools, design, estimate.value)
    return estimate if estimate.degrees >= MIN_DEGREES else Dispersion(STATED_DISPERSION)


def _match_moments(
    reads: Reads, error: Floats, pools: Pools, design: Floats, current: float
) -> Dispersion:
    depth, chromosomes = reads.depth, pools.chromosomes
    rate = reads.minor_rate[:, None]
    draws = (depth * chromosomes / (depth + chromosomes * (1 + current))).sum(axis=1, keepdims=True)
    steady = np.minimum(np.maximum(rate, error) + _WEIGHING_COPIES / np.maximum(draws, 1), 0.5)
    weights = (depth > 0) / rate_variance(steady, error, depth, chromosomes, current)
    fit = fit_rates(reads.minor / np.maximum(depth, 1), weights, design)
    fitted = np.clip(fit.fitted, 0, 1)
    free = (depth > 0) * (1 - fit.leverage)

    # The share of a pool's variance that c scales decides how much the pool says about c.
    frequency = true_frequency(rate, error)
    scaled = np.maximum(1 - 1 / np.maximum(depth, 1), 0) * (chromosomes - 1)
    importance = weights**2 * scaled / (chromosomes + current) ** 2 * (steady - error)
    importance *= (1 - steady) * (frequency / (frequency + error + _CLEAR_OF_ERROR)) ** 2
    observed = float((importance * fit.residuals**2).sum())

    # An estimated ρ(1 − ρ) falls short of the true one by the estimate's variance.
    spread = rate_variance(fitted, error, depth, chromosomes, current) * fit.leverage
    reading = (fitted * (1 - fitted) + spread) / np.maximum(depth, 1)
    between = np.maximum((fitted - error) * (1 - error - fitted) + spread, 0)
    base = float((importance * free * reading).sum())
    by_pool = (importance * free * between * (1 - 1 / np.maximum(depth, 1))).sum(axis=0)
    value = _solve(observed - base, by_pool, chromosomes.astype(np.float64))

    shares = importance * free * rate_variance(rate, error, depth, chromosomes, value)
    squares = float((shares**2 / np.maximum(free, 1e-9)).sum())
    slope = float(by_pool @ ((chromosomes - 1) / (chromosomes + value) ** 2))
    if not min(squares, slope) > 1e-200:
        return Dispersion(0.0)
    return Dispersion(value, float(shares.sum() ** 2 / squares), math.sqrt(2 * squares) / slope)


def _solve(excess: float, by_pool: Floats, chromosomes: Floats) -> float:
    """The c at which Σ by_pool · (1 + c) / (M + c) equals `excess`."""
    low, high = math.log(_SMALLEST), math.log(chromosomes.max())

    def too_small(log_c: float) -> bool:
        c = math.exp(log_c)
        return bool(by_pool @ ((1 + c) / (chromosomes + c)) < excess)

    if not too_small(low):
        return 0.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if too_small(middle) else (low, middle)
    return math.exp(low)
