"""A polygenic trait with a few larger effects, in unrelated people or in sibships."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import UsageError
from bhgen_cli.options import option
from bhgen_cli.simulate.genotypes import draw_frequencies, draw_genotypes

_BLOCK_GENOTYPES = 2**22
# Of each covariate, in standard deviations of the rest of the trait.
_COVARIATE_EFFECT = 0.3


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    samples: int = option(800, "Number of people.", at_least=10)
    variants: int = option(3000, "Number of variants.", at_least=1)
    chromosomes: int = option(5, "Number of chromosomes.", at_least=1, at_most=22)
    heritability: float = option(0.5, "Share of variance from all variants.", at_least=0, below=1)
    large_effects: int = option(3, "Variants with a large effect.", at_least=0)
    large_share: float = option(0.4, "Their share of the heritability.", at_least=0, at_most=1)
    case_fraction: float | None = option(
        None, "Make the trait binary, with this share of cases.", above=0, below=1
    )
    sibship: int = option(1, "Full siblings in each family.", at_least=1)
    covariates: int = option(2, "Number of covariates.", at_least=0)
    lowest_frequency: float = option(0.05, "Of the effect allele.", above=0, below=0.5)
    ld: float = option(0.5, "Latent correlation of neighbouring variants.", at_least=0, below=1)
    missing: float = option(0.0, "Share of calls that are missing.", at_least=0, below=1)


class SimulatedStudy:
    """The trait is known once `genotypes` has been read to its end."""

    def __init__(self, options: StudyOptions, rng: np.random.Generator) -> None:
        k, count = options.variants, options.large_effects
        if count > k:
            raise UsageError(f"--large-effects {count} is more than the {k} variants.")
        self._options, self._rng = options, rng
        self.frequencies = draw_frequencies(rng, k, options.lowest_frequency, 0.5)
        variances = 2 * self.frequencies * (1 - self.frequencies)
        share = options.heritability * options.large_share if count else 0.0
        self.effects = rng.normal(0, np.sqrt((options.heritability - share) / variances.sum()), k)
        chosen = rng.choice(k, count, replace=False)
        self.large = np.isin(np.arange(k), chosen)
        self.effects[chosen] += rng.choice([-1, 1], count) * np.sqrt(
            share / max(count, 1) / variances[chosen]
        )
        self.covariates = rng.standard_normal((options.covariates, options.samples))
        self._genetic = np.zeros(options.samples)

    def _draw(self, frequencies: Floats) -> NDArray[np.int8]:
        options, rng = self._options, self._rng
        if options.sibship == 1:
            return draw_genotypes(rng, options.samples, frequencies, options.ld)
        family = np.arange(options.samples) // options.sibship
        counts = np.zeros((len(frequencies), options.samples), np.int8)
        for _ in ("mother", "father"):
            parent = draw_genotypes(rng, int(family[-1]) + 1, frequencies, options.ld)
            counts += parent[:, family] > rng.integers(2, size=counts.shape, dtype=np.int8)
        return counts

    def genotypes(self) -> Iterator[NDArray[np.int8]]:
        step = max(1, _BLOCK_GENOTYPES // self._options.samples)
        for start in range(0, self._options.variants, step):
            counts = self._draw(self.frequencies[start : start + step])
            self._genetic += self.effects[start : start + step].astype(np.float32) @ counts
            if self._options.missing:
                counts[self._rng.random(counts.shape, np.float32) < self._options.missing] = -1
            yield counts

    def trait(self) -> Floats:
        """Effects are in its units or, if it is binary, in those of its liability."""
        options = self._options
        noise = self._rng.normal(0, np.sqrt(1 - options.heritability), options.samples)
        values: Floats = self._genetic + _COVARIATE_EFFECT * self.covariates.sum(axis=0) + noise
        if options.case_fraction is None:
            return values
        return (values > np.quantile(values, 1 - options.case_fraction)).astype(np.float64)
