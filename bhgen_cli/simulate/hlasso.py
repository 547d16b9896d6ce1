"""Studies in which annotations set the size of every variant's effect."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats
from bhgen_cli.models.special import expit
from bhgen_cli.options import option
from bhgen_cli.simulate.genotypes import draw_frequencies, draw_genotypes

_BLOCK = 1000
_GENETIC_VARIANCE = 2.0


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    samples: int = option(1000, "Number of people.", at_least=10)
    variants: int = option(500, "Number of variants.", at_least=1)
    ld: float = option(0.5, "Latent correlation of neighbouring variants.", at_least=0, below=1)
    annotation_effects: tuple[float, ...] = option(
        (1.0, 0.0), "The effect of each standard normal annotation on log effect size."
    )
    log_effect_scale: float | None = option(
        None,
        "Log of the Laplace scale. By default the genetic predictor has variance 2.",
        at_least=-100,
        at_most=10,
    )
    n_large: int = option(0, "Number of variants that also get a large effect.", at_least=0)
    large_size: float = option(0.35, "A large effect, per standard deviation of the genotype.")
    quantitative: bool = option(False, "A trait with unit noise, in place of cases and controls.")


class SimulatedStudy:
    """`annotations` [p, k] and `effects` [p] are drawn at once, genotypes as they are asked for."""

    def __init__(self, options: StudyOptions, rng: np.random.Generator) -> None:
        self._options, self._rng, p = options, rng, options.variants
        self._frequencies = draw_frequencies(rng, p, 0.05, 0.5)
        variances = 2 * self._frequencies * (1 - self._frequencies)
        self.annotations = rng.standard_normal((p, len(options.annotation_effects)))
        self.scales = np.exp(np.clip(self.annotations @ options.annotation_effects, -30, 30))
        if options.log_effect_scale is None:
            self.scales *= np.sqrt(_GENETIC_VARIANCE / (2 * self.scales**2 @ variances))
        else:
            self.scales *= np.exp(options.log_effect_scale)
        self.effects = rng.laplace(0, self.scales)
        large = rng.choice(p, min(options.n_large, p), replace=False)
        signs = rng.choice([-1, 1], len(large))
        self.effects[large] += options.large_size * signs / np.sqrt(variances[large])
        self._predictor = np.zeros(options.samples)

    def genotypes(self) -> Iterator[NDArray[np.int8]]:
        options = self._options
        for start in range(0, options.variants, _BLOCK):
            rows = slice(start, start + _BLOCK)
            block = draw_genotypes(self._rng, options.samples, self._frequencies[rows], options.ld)
            self._predictor += self.effects[rows] @ (block - 2 * self._frequencies[rows, None])
            yield block

    def trait(self) -> Floats:
        """Once all genotypes are drawn."""
        if self._options.quantitative:
            return self._rng.normal(self._predictor)
        return (self._rng.random(len(self._predictor)) < expit(self._predictor)).astype(np.float64)
