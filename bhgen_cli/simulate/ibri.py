"""A sequencing study in which a few genes hold rare variants that change the trait."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.errors import UsageError
from bhgen_cli.models.special import expit, logit
from bhgen_cli.options import option
from bhgen_cli.parallel import seeded
from bhgen_cli.simulate.genotypes import draw_frequencies

# The causal genes take these in turn: the share of variants that are causal, and of those the
# share that add risk.
ARCHITECTURES = {"dense": (0.6, 1.0), "mixed": (0.45, 0.5), "sparse": (0.15, 1.0)}
_DAMAGING_SHARE = 0.3
_AGE_MEAN, _AGE_SD, _AGE_EFFECT = 55, 10, 0.03
_GENOTYPES_A_BLOCK = 1 << 23


@dataclass(frozen=True)
class StudyOptions:
    """Simulated study"""

    samples: int = option(1500, "Number of people.", at_least=20)
    n_genes: int = option(12, "Number of genes.", at_least=1)
    variants_per_gene: int = option(12, "Variants in each gene.", at_least=1)
    causal_genes: int = option(
        2, "Genes with an effect: dense, mixed in sign and sparse, in turn.", at_least=0
    )
    effect: float | None = option(
        None,
        "Of one copy: a log odds ratio (default 1.6), or standard deviations (0.75).",
        at_least=0,
    )
    enrichment: float = option(
        6.0, "How much likelier a damaging variant is to be causal.", at_least=1
    )
    max_frequency: float = option(0.015, "Highest allele frequency.", above=0, at_most=0.5)
    ld: float = option(
        0.1, "Share of variants that arose on their neighbour's haplotypes.", at_least=0, at_most=1
    )
    trait: Literal["binary", "quantitative"] = option("binary", "Kind of trait.")
    case_share: float = option(0.5, "Share of cases, about.", above=0, below=1)
    scan: bool = option(False, "Have the TOML file scan the genes, as it does past 200 anyway.")

    def __post_init__(self) -> None:
        if self.causal_genes > self.n_genes:
            raise UsageError(
                f"--causal-genes {self.causal_genes} is above --n-genes {self.n_genes}."
            )


class SimulatedStudy:
    """Arrays are [gene, variant]. Genotypes are drawn for each use, from the gene's stream."""

    def __init__(self, options: StudyOptions, seed: int) -> None:
        self.options, self.seed = options, seed
        rng, shape = seeded(seed, "ibri"), (options.n_genes, options.variants_per_gene)
        lowest = min(2 / options.samples, options.max_frequency)
        self.frequency = draw_frequencies(rng, shape[0] * shape[1], lowest, options.max_frequency)
        self.frequency = self.frequency.reshape(shape)
        self.damaging: Bools = rng.random(shape) < _DAMAGING_SHARE
        self.causal = rng.choice(options.n_genes, options.causal_genes, replace=False)
        self.architecture: list[str | None] = [None] * options.n_genes
        self.effects = np.zeros(shape)
        for k, gene in enumerate(self.causal.tolist()):
            self.architecture[gene] = name = list(ARCHITECTURES)[k % len(ARCHITECTURES)]
            self.effects[gene] = self._draw_effects(rng, gene, *ARCHITECTURES[name])
        self.age = np.round(rng.normal(_AGE_MEAN, _AGE_SD, options.samples))

    def _draw_effects(
        self, rng: np.random.Generator, gene: int, share: float, risk: float
    ) -> Floats:
        options, size = self.options, self.options.variants_per_gene
        weight = np.where(self.damaging[gene], options.enrichment, 1)
        chosen = rng.choice(size, max(round(share * size), 1), False, weight / weight.sum())
        default = 1.6 if options.trait == "binary" else 0.75
        effects = np.zeros(size)
        effects[chosen] = np.where(np.arange(len(chosen)) < risk * len(chosen), 1, -1)
        return effects * (default if options.effect is None else options.effect)

    def counts(self, gene: int) -> NDArray[np.int8]:
        """[variant, person]. Only the carriers are drawn, so an exome takes seconds."""
        rng, n = seeded(self.seed, "ibri", int(gene)), self.options.samples
        counts = np.zeros((self.options.variants_per_gene, n), np.int8)
        copies = np.maximum(rng.binomial(2 * n, self.frequency[gene]), 1)
        haplotypes: Ints = np.zeros(0, np.int64)
        for row, size, linked in zip(
            counts, copies, rng.random(len(copies)) < self.options.ld, strict=True
        ):
            inherited = haplotypes[: size * linked]
            haplotypes = np.append(
                inherited, rng.choice(2 * n, size - len(inherited), replace=False)
            )
            row[haplotypes[haplotypes < n]] = 1
            row[haplotypes[haplotypes >= n] - n] += 1
        return counts

    def genotypes(self) -> Iterator[NDArray[np.int8]]:
        genes = self.options.n_genes
        step = max(_GENOTYPES_A_BLOCK // (self.options.samples * self.options.variants_per_gene), 1)
        for first in range(0, genes, step):
            yield np.concatenate([self.counts(g) for g in range(first, min(first + step, genes))])

    def trait(self) -> Floats | Ints:
        rng, options = seeded(self.seed, "ibri", "trait"), self.options
        predictor = _AGE_EFFECT * (self.age - _AGE_MEAN)
        for gene in self.causal.tolist():
            predictor += self.effects[gene] @ self.counts(gene)
        if options.trait == "quantitative":
            return predictor + rng.standard_normal(options.samples)
        risk = expit(logit(options.case_share) + predictor - predictor.mean())
        return (rng.random(options.samples) < risk).astype(np.int64)
