"""Small studies for the hierarchical lasso's tests and validation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from scipy.stats import mannwhitneyu

from bhgen_cli.genotypes import GenotypeBlock, made_up_variants
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.hlasso.fit import Settings, fit
from bhgen_cli.models.regression import Design
from bhgen_cli.simulate.genotypes import draw_genotypes
from bhgen_cli.simulate.hlasso import SimulatedStudy, StudyOptions


@dataclass(frozen=True)
class Study:
    genotypes: np.ndarray
    trait: np.ndarray
    annotations: np.ndarray
    covariates: np.ndarray

    @staticmethod
    def of(genotypes, trait):
        varying = genotypes[np.ptp(genotypes, axis=1) > 0].astype(float)
        return Study(varying, trait * 1.0, np.empty((len(varying), 0)), np.empty((len(trait), 0)))

    def people(self, rows):
        trait, covariates = self.trait[rows], self.covariates[rows]
        return replace(self, genotypes=self.genotypes[:, rows], trait=trait, covariates=covariates)

    def auc(self, effects):
        scores = effects @ self.genotypes
        cases, controls = scores[self.trait == 1], scores[self.trait == 0]
        return mannwhitneyu(cases, controls).statistic / len(cases) / len(controls)

    def block(self):
        """As hard calls, if they are."""
        dosages = self.genotypes.astype(np.float32, order="C")
        block = GenotypeBlock.of(made_up_variants(len(dosages)), len(self.trait), dosages)
        return block.packed_if_whole()

    def fit(self, **settings):
        design = Design.of(self.covariates, [f"c{k}" for k in range(self.covariates.shape[1])])
        names = [f"a{k}" for k in range(self.annotations.shape[1])]
        return fit(
            self.block(),
            design,
            self.trait,
            set(self.trait) == {0, 1},
            Annotations.of(names, self.annotations),
            Settings(**settings),
        )


def simulated(seed, **options):
    drawn = SimulatedStudy(StudyOptions(**options), np.random.default_rng(seed))
    genotypes, trait = np.concatenate(list(drawn.genotypes())), drawn.trait()
    return Study(genotypes.astype(float), trait, drawn.annotations, np.empty((len(trait), 0)))


def with_trait(rng, genotypes, effects, binary=True):
    predictor = effects @ (genotypes - genotypes.mean(axis=1, keepdims=True))
    trait = rng.random(len(predictor)) < expit(predictor) if binary else rng.normal(predictor)
    return Study.of(genotypes, trait)


def two_variants(seed, binary, effects=(0.6, 0.0), ld=0.95):
    rng = np.random.default_rng(seed)
    genotypes = draw_genotypes(rng, 300, np.array([0.3, 0.3]), ld)
    return with_trait(rng, genotypes, np.array(effects), binary)


def gaps(effects, exact):
    """The largest errors: of the mean, sd and interval in posterior deviations, and of log10 BF."""
    return {
        "mean": np.max(np.abs(effects.mean - exact.mean) / exact.sd),
        "sd": np.max(np.abs(effects.sd / exact.sd - 1)),
        "interval": np.max(
            np.abs([effects.lower - exact.lower, effects.upper - exact.upper]) / exact.sd
        ),
        "log10_bf": np.max(np.abs(effects.log10_bf - exact.log10_bf)),
    }
