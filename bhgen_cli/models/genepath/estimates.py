"""Posterior probabilities as the chains measure them, and when those are precise enough."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.mcmc.chains import (
    LOG10_BF_ERROR_TARGET,
    PROBABILITY_ERROR_TARGET,
    Samples,
    batch_error,
)
from bhgen_cli.models.genepath.chain import Averages, Problem
from bhgen_cli.models.special import LN10

# The chains meet a rarer null too seldom to measure it. `fading` does that.
_RAREST_NULL = 0.02
# One up to ten times rarer is kept if the error of its log₁₀ odds happens to be below this.
_WELL_MEASURED = 0.035
# Below this, model 2 switches a gene on too seldom for the exact updates of its slots to count.
_RARELY_ASSOCIATED = 0.1
_TINY = 1e-300


@dataclass(frozen=True)
class Estimate:
    """Probabilities of association, and their Monte Carlo errors."""

    probability: Floats
    error: Floats

    @staticmethod
    def of(batches: Floats) -> Estimate:
        return Estimate(batches.mean(axis=(0, 1)), batch_error(batches))

    @property
    def null_is_rare(self) -> Bools:
        null = 1 - self.probability
        well_measured = (null > _RAREST_NULL / 10) & (self.log10_odds_error < _WELL_MEASURED)
        return (null < _RAREST_NULL) & ~well_measured

    @property
    def log_null(self) -> Floats:
        return np.log1p(-np.clip(self.probability, _TINY, 1 - 1e-15))

    @property
    def log10_odds_error(self) -> Floats:
        return self.error / np.maximum(self.probability * (1 - self.probability), _TINY) / LN10


@dataclass(frozen=True)
class Estimates:
    risk: Estimate
    protective: Estimate
    slots: Estimate
    genes: Estimate
    sets: Estimate

    @staticmethod
    def of(samples: Samples, problem: Problem) -> Estimates:
        batches = Averages.split(samples.batches, problem)
        genes = Estimate.of(batches.associated)
        by_jumps = (genes.probability < _RARELY_ASSOCIATED)[problem.prior.gene]
        by_jumps &= problem.prior.model == 2
        risk = np.where(by_jumps, batches.jump_risk, batches.risk)
        protective = np.where(by_jumps, batches.jump_protective, batches.protective)
        return Estimates(
            Estimate.of(risk),
            Estimate.of(protective),
            Estimate.of(risk + protective),
            genes,
            _sets(batches, genes, problem, samples.sweeps * len(samples.draws)),
        )

    def precise(self) -> bool:
        everything = (self.risk, self.protective, self.slots, self.genes, self.sets)
        measured = ~self.genes.null_is_rare
        return all(np.all(part.error < PROBABILITY_ERROR_TARGET) for part in everything) and bool(
            np.all(self.genes.log10_odds_error[measured] < LOG10_BF_ERROR_TARGET)
        )


def _sets(batches: Averages, genes: Estimate, problem: Problem, sweeps: int) -> Estimate:
    """By counting. A rarely associated set takes its genes' probabilities, less their overlap."""
    counted = Estimate.of(batches.set_associated)
    overlap = (batches.set_genes.mean(axis=(0, 1)) + 1 / sweeps) / (
        counted.probability + 1 / sweeps
    )
    summed = Estimate.of(batches.associated @ problem.sets / overlap)
    rare = counted.probability < _RARELY_ASSOCIATED
    return Estimate(
        np.where(rare, summed.probability, counted.probability),
        np.where(rare, summed.error, counted.error),
    )
