"""A pooled case-control study with known effects: its counts, or reads on a made-up genome."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.models.pool.study import Pools, Reads, draw_depths, draw_reads, draw_shares
from bhgen_cli.models.special import expit, logit
from bhgen_cli.options import option
from bhgen_cli.simulate.genotypes import draw_frequencies

READ_LENGTH = 100
_SITES_A_BLOCK = 4096


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    n_pools: int = option(20, "Pools; every other one holds cases.", at_least=2, at_most=10_000)
    pool_size: int = option(50, "People in a pool.", at_least=1, at_most=1_000_000)
    depth: float = option(100.0, "Mean reads for each pool at a site.", above=0, at_most=1e6)
    n_sites: int = option(400, "Variant sites.", at_least=1, at_most=20_000_000)
    n_causal: int = option(8, "Sites with an effect.", at_least=0)
    odds_ratio: float = option(2.5, "Odds ratio of those sites.", above=0)
    min_maf: float = option(0.01, "Lowest frequency.", above=0, at_most=0.5)
    max_maf: float = option(0.4, "Highest frequency.", above=0, at_most=0.5)
    error_rate: float = option(
        0.005, "Chance that a read shows the other allele.", at_least=0, at_most=0.1
    )
    dispersion: float = option(0.25, "Squared coefficient of variation of DNA amounts.", at_least=0)


@dataclass(frozen=True)
class Truth:
    pools: Pools
    frequency: Floats
    effect: Floats
    ref: Ints  # indices into ACGT
    alt: Ints


def draw_truth(rng: np.random.Generator, options: StudyOptions) -> Truth:
    n = options.n_sites
    effect = np.zeros(n)
    effect[rng.choice(n, min(options.n_causal, n), replace=False)] = np.log(options.odds_ratio)
    ref = rng.integers(4, size=n)
    return Truth(
        Pools.of(
            np.arange(options.n_pools) % 2 == 0, np.full(options.n_pools, 2 * options.pool_size)
        ),
        draw_frequencies(rng, n, options.min_maf, options.max_maf),
        effect,
        ref,
        (ref + rng.integers(1, 4, n)) % 4,
    )


def draw_pool_shares(
    rng: np.random.Generator, truth: Truth, sites: slice, dispersion: float
) -> Floats:
    status = truth.pools.design[:, -1]
    frequency = expit(logit(truth.frequency[sites, None]) + truth.effect[sites, None] * status)
    return draw_shares(rng, truth.pools.chromosomes, frequency, dispersion)


def draw_counts(
    rng: np.random.Generator, truth: Truth, options: StudyOptions
) -> Iterator[tuple[slice, Reads]]:
    for start in range(0, options.n_sites, _SITES_A_BLOCK):
        sites = slice(start, start + _SITES_A_BLOCK)
        shares = draw_pool_shares(rng, truth, sites, options.dispersion)
        depths = draw_depths(rng, options.depth, (len(shares), options.n_pools))
        yield sites, draw_reads(rng, depths, shares, options.error_rate)


def draw_alignments(
    rng: np.random.Generator,
    genome: Array,
    places: Ints,
    alt: Ints,
    shares: Floats,
    options: StudyOptions,
) -> tuple[Ints, Array]:
    """One pool's sorted reads: where each starts, and its bases [reads, READ_LENGTH]."""
    count = int(options.depth * len(genome) / READ_LENGTH)
    starts = np.sort(rng.integers(len(genome) - READ_LENGTH + 1, size=count))
    bases = np.lib.stride_tricks.sliding_window_view(genome, READ_LENGTH)[starts]
    spans = np.searchsorted(starts, [places - READ_LENGTH + 1, places + 1]).T
    for place, base, share, (first, stop) in zip(places, alt, shares, spans, strict=True):
        carriers = first + np.flatnonzero(rng.random(stop - first) < share)
        bases[carriers, place - starts[carriers]] = base
    # Any of three wrong bases may be read, and one of them is the other allele.
    wrong = rng.integers(bases.size, size=rng.binomial(bases.size, 3 * options.error_rate))
    bases.ravel()[wrong] = (bases.ravel()[wrong] + rng.integers(1, 4, len(wrong))) % 4
    return starts, bases
