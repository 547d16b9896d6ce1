"""A GWAS in which some variants have effects, and an earlier study that may know which."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS
from bhgen_cli.models.special import LN10, expit, logit
from bhgen_cli.parallel import seeded
from bhgen_cli.simulate.genotypes import draw_frequencies, draw_genotypes

_CALLS_AT_ONCE = 1 << 22
_COVARIATE_EFFECT = 0.5  # the sd of the predictor, over all covariates
_LINKED_SHARE = 0.1
_MARKER_SPACING = 10


@dataclass(frozen=True)
class Scenario:
    """`linked` gathers the effects in a few stretches, as a linkage scan needs."""

    samples: int
    variants: int
    causal: int
    covariates: int = 0
    case_share: float | None = 0.5  # None for a quantitative trait
    min_maf: float = 0.05
    missing: float = 0.0
    linked: bool = False
    seed: int = 1
    ld: float = 0.0


class SimulatedStudy:
    """Effects come from the default components: log odds, or standard deviations, for a copy.

    The trait is drawn first and each variant given the trait. So a variant's effect when fitted
    alone is the one drawn, however many others have effects, and no block needs another.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = s = scenario
        rng = seeded(s.seed, "study")
        self.frequency = draw_frequencies(rng, s.variants, s.min_maf, 0.5)
        self.in_peak = _stretches(rng, s.variants)
        odds = np.where(self.in_peak, 50.0, 1.0) if s.linked else np.ones(s.variants)
        causal = rng.choice(s.variants, s.causal, replace=False, p=odds / odds.sum())
        risk = NAMED_COMPONENTS["gwas"].risk
        self.beta = np.zeros(s.variants)
        sizes = rng.normal(risk.mean, np.sqrt(risk.variance), s.causal)
        self.beta[causal] = rng.choice([-1, 1], s.causal) * sizes
        self.covariates = rng.standard_normal((s.samples, s.covariates))
        predictor = self.covariates.sum(axis=1) * _COVARIATE_EFFECT / np.sqrt(s.covariates or 1)
        if s.case_share is None:
            self._tilt = rng.standard_normal(s.samples)
            self.trait = predictor + self._tilt
        else:
            liability = predictor + rng.logistic(size=s.samples)
            cases = min(max(round(s.case_share * s.samples), 1), s.samples - 1)
            self.trait = (np.argsort(np.argsort(-liability)) < cases).astype(np.float64)
            self._tilt = self.trait - self.trait.mean()

    def blocks(self) -> Iterator[NDArray[np.int8]]:
        s = self.scenario
        rng, step = seeded(s.seed, "genotypes"), max(_CALLS_AT_ONCE // s.samples, 1)
        for first in range(0, s.variants, step):
            frequency, beta = self.frequency[first : first + step], self.beta[first : first + step]
            counts = draw_genotypes(rng, s.samples, frequency, s.ld, s.missing)
            for v in np.flatnonzero(beta):
                copies = rng.binomial(2, expit(logit(frequency[v]) + beta[v] * self._tilt))
                counts[v] = np.where(counts[v] < 0, -1, copies)
            yield counts

    def estimates(self, samples: int, name: str, informative: bool = True) -> tuple[Floats, Floats]:
        """The betas and standard errors of another study of this many people."""
        share = self.scenario.case_share
        variance = 1 if share is None else share * (1 - share)
        error = 1 / np.sqrt(2 * self.frequency * (1 - self.frequency) * samples * variance)
        noise = seeded(self.scenario.seed, name).standard_normal(len(error))
        return informative * self.beta + error * noise, error

    def linkage(self, informative: bool = True) -> tuple[NDArray[np.int64], Floats]:
        """Marker variants and their LOD scores: smooth noise, raised where effects gather."""
        markers = np.arange(0, self.scenario.variants, _MARKER_SPACING)
        noise = seeded(self.scenario.seed, "linkage").standard_normal(len(markers) + 8)
        z = np.convolve(noise, np.full(9, 1 / 3), "valid") + 3 * informative * self.in_peak[markers]
        return markers, z * np.abs(z) / (2 * LN10)


def _stretches(rng: np.random.Generator, variants: int) -> NDArray[np.bool_]:
    chosen = rng.permutation(40) < 40 * _LINKED_SHARE
    return chosen[np.arange(variants) * 40 // variants]
