"""The pools, their reads, and what the model says about both before it is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Array, Bools, Floats, Ints
from bhgen_cli.models.pool.ladders import Layout
from bhgen_cli.models.special import expit, logit

type Counts = NDArray[np.int32]
MAX_CHROMOSOMES = 2_000_000  # in one pool
DEPTH_SHAPE = 10  # a pool's depth is Poisson around a gamma variable of this shape


@dataclass(frozen=True)
class Pools:
    case: Bools
    chromosomes: Ints
    covariates: Floats  # [pools, k], centred and of unit variance

    @staticmethod
    def of(case: Bools, chromosomes: Ints) -> Pools:
        return Pools(case, chromosomes, np.empty((len(case), 0)))

    def __len__(self) -> int:
        return len(self.case)

    @cached_property
    def design(self) -> Floats:
        """[pools, k + 2]: covariates, intercept, centred status."""
        return np.column_stack([self.covariates, np.ones(len(self)), self.case - self.case.mean()])

    def layout(self, reads: Reads) -> Layout:
        return Layout.of(self.chromosomes, self.design, reads.depth.max(initial=1))


@dataclass(frozen=True)
class Reads:
    ref: Counts
    alt: Counts

    @staticmethod
    def of(ref: Array, alt: Array) -> Reads:
        return Reads(np.ascontiguousarray(ref, np.int32), np.ascontiguousarray(alt, np.int32))

    @staticmethod
    def concat(parts: Sequence[Reads]) -> Reads:
        return Reads(np.concatenate([p.ref for p in parts]), np.concatenate([p.alt for p in parts]))

    def __len__(self) -> int:
        return len(self.ref)

    def take(self, sites: Array | slice) -> Reads:
        return Reads.of(self.ref[sites], self.alt[sites])

    def in_pools(self, pools: Array) -> Reads:
        return Reads.of(self.ref[:, pools], self.alt[:, pools])

    @cached_property
    def depth(self) -> Floats:
        return self.ref.astype(np.float64) + self.alt

    @cached_property
    def minor(self) -> Counts:
        """Reads of whichever allele has fewer over all pools."""
        alt_is_major = self.alt.sum(axis=1) > self.ref.sum(axis=1)
        return np.where(alt_is_major[:, None], self.ref, self.alt)

    @cached_property
    def minor_rate(self) -> Floats:
        rate: Floats = self.minor.sum(axis=1) / np.maximum(self.depth.sum(axis=1), 1)
        return rate


@dataclass(frozen=True)
class Prior:
    """ε = error_limit · expit(u), with u normal or else ε uniform; β₀ is normal around ±odds_mean.

    The two signs make a result the same whichever allele is called ALT. The defaults stand in
    where there are too few sites to learn from: ε is near 0.005, within a factor of 7.
    """

    error_limit: float = 0.5
    error_mean: float = -4.6
    error_sd: float = 1.0
    error_uniform: bool = False
    odds_mean: float = -2.0
    odds_sd: float = 2.0
    effect_sd: float = 1.0
    covariate_sd: float = 1.0

    def error_at(self, u: Floats | float) -> Floats:
        return self.error_limit * expit(u)

    def scale_of(self, error: Floats | float) -> Floats:
        return logit(error / self.error_limit)


# For a uniform ε, error_mean and error_sd only place the first nodes of the quadrature.
PAPER_PRIOR = Prior(0.05, 0.0, 1.0, True, 0.0, 10.0, 10.0, 10.0)


def true_frequency(rate: Floats, error: Floats | float) -> Floats:
    """The allele frequency that gives this rate of reads."""
    return np.clip((rate - error) / (1 - 2 * error), 0, 1)


def rate_variance(
    rate: Floats, error: Floats | float, depth: Floats, chromosomes: Array, dispersion: float
) -> Floats:
    """The variance of V / X in a pool whose mean read rate is `rate`. Arguments broadcast."""
    frequency = true_frequency(rate, error)
    per_pool = (1 + dispersion) / (chromosomes + dispersion)
    between = (1 - 2 * error) ** 2 * frequency * (1 - frequency) * per_pool
    variance: Floats = between + (rate * (1 - rate) - between) / np.maximum(depth, 1)
    return variance


def draw_depths(rng: np.random.Generator, mean: float, shape: tuple[int, int]) -> Ints:
    return rng.negative_binomial(DEPTH_SHAPE, DEPTH_SHAPE / (DEPTH_SHAPE + mean), shape)


def draw_shares(
    rng: np.random.Generator, chromosomes: Ints, frequency: Floats, dispersion: float
) -> Floats:
    """f: each pool's share of DNA that carries the allele, given ρ [sites, pools or 1]."""
    copies = rng.binomial(chromosomes, frequency)
    if dispersion == 0:
        return copies / chromosomes
    inner = rng.beta(
        np.maximum(copies, 1) / dispersion, np.maximum(chromosomes - copies, 1) / dispersion
    )
    return np.where((copies > 0) & (copies < chromosomes), inner, copies / chromosomes)


def draw_reads(
    rng: np.random.Generator, depth: Array, shares: Floats, error: Floats | float
) -> Reads:
    alt = rng.binomial(depth.astype(np.int64), error + (1 - 2 * error) * shares)
    return Reads.of(depth - alt, alt)
