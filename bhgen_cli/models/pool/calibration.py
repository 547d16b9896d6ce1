"""Corrects the likelihood ratio where chi-squared describes it poorly: rare alleles, few pools.

Sites like the study's own are simulated with no effect, and the statistic is divided by its mean
in each band of frequency (Bartlett's correction). The factor is never below 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.evidence import inflation
from bhgen_cli.models.pool.linear import status_given_covariates
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import (
    Pools,
    Prior,
    Reads,
    draw_reads,
    draw_shares,
    rate_variance,
)
from bhgen_cli.models.special import neg_log10_p_from_z

_BAND_EDGES = np.array([0.001, 0.003, 0.007, 0.015, 0.04, 0.12])
_LEAST_IN_BAND = 100
_LARGEST_NULL = 12.0


@dataclass(frozen=True)
class Calibration:
    """The factor at some minor allele frequencies; between them it is interpolated."""

    frequencies: tuple[float, ...] = (0.5,)
    factors: tuple[float, ...] = (1.0,)

    def at(self, frequency: Floats) -> Floats:
        minor = np.minimum(frequency, 1 - frequency)
        return np.interp(np.sqrt(minor), np.sqrt(self.frequencies), self.factors)


def calibrate(
    reads: Reads,
    pools: Pools,
    prior: Prior,
    dispersion: float,
    n_simulated: int,
    rng: np.random.Generator,
    threads: int,
    assume_null: bool,
) -> Calibration:
    """With `assume_null`, the sites' own statistics may raise the factors further.

    That is for studies without replicates, in which drift of any shape is seen only there.
    """
    fits = fit_sites(reads, pools, prior, dispersion, posterior=False, threads=threads)
    frequency = np.minimum(fits["frequency"], 1 - fits["frequency"])
    _, band, sizes = np.unique(
        np.searchsorted(_BAND_EDGES, frequency), return_inverse=True, return_counts=True
    )
    counts = np.maximum(n_simulated * np.sqrt(sizes) / np.sqrt(sizes).sum(), _LEAST_IN_BAND)
    chosen = np.concatenate(
        [np.resize(np.flatnonzero(band == b), int(count)) for b, count in enumerate(counts)]
    )
    truth, error = frequency[chosen, None], fits["null_error"][chosen, None]
    shares = draw_shares(rng, pools.chromosomes, truth, dispersion)
    null = draw_reads(rng, reads.depth[chosen], shares, error)
    ratio = fit_sites(null, pools, prior, dispersion, posterior=False, threads=threads)["ratio"]
    control = _known_variance_statistic(null, pools, truth, error, dispersion)
    bands = [band[chosen] == b for b in range(len(sizes))]
    factors = [max(1.0, _controlled_mean(ratio[members], control[members])) for members in bands]
    if assume_null:
        factors = [
            max(f, _evident_inflation(fits["ratio"][band == b])) for b, f in enumerate(factors)
        ]
    return Calibration(tuple(float(truth[members].mean()) for members in bands), tuple(factors))


def _known_variance_statistic(
    reads: Reads, pools: Pools, frequency: Floats, error: Floats, dispersion: float
) -> Floats:
    """A squared contrast of read rates, whose mean under the null is exactly 1."""
    rate = error + (1 - 2 * error) * frequency
    variance = rate_variance(rate, error, reads.depth, pools.chromosomes, dispersion)
    weights = (reads.depth > 0) / variance
    contrast = status_given_covariates(weights, pools.design)
    score = (weights * contrast * (reads.alt / np.maximum(reads.depth, 1) - rate)).sum(axis=1)
    statistic: Floats = score**2 / (weights * contrast**2).sum(axis=1)
    return statistic


def _controlled_mean(ratio: Floats, control: Floats) -> float:
    """The mean of `ratio`, less the simulation noise that it shares with `control`."""
    centred = control - control.mean()
    slope = (centred @ ratio) / (centred @ centred + 1e-12)
    return float(ratio.mean() - slope * (control.mean() - 1))


def _evident_inflation(ratio: Floats) -> float:
    """Of the mean or the median, less its standard error, and with real signals capped."""
    if len(ratio) < _LEAST_IN_BAND:
        return 1.0
    by_mean = float(np.minimum(ratio, _LARGEST_NULL).mean())
    by_median = inflation(neg_log10_p_from_z(np.sqrt(ratio)))
    noise = 1 / math.sqrt(len(ratio))
    return max(by_mean * (1 - 1.4 * noise), by_median * (1 - 2.3 * noise))
