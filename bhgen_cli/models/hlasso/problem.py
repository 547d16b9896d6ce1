"""The data of one fit, arranged so that the algebra is well conditioned."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bhgen_cli.arrays import Floats, Singles
from bhgen_cli.parallel import ordered_map

Result = TypeVar("Result")

# The prior precision of a covariate. It matters only where a covariate separates the classes.
COVARIATE_PRECISION = 0.01
# Genotypes are visited in chunks of a fixed size, so that sums do not depend on the threads.
_CHUNK_ENTRIES = 2**21
_MIN_CHUNK = 1024
# The share of a variant's variance below which the covariates are taken to determine it.
_DETERMINED = 1e-9


def chunks_of(p: int, n: int) -> list[slice]:
    size = max(_MIN_CHUNK, _CHUNK_ENTRIES // n)
    return [slice(start, min(start + size, p)) for start in range(0, p, size)]


def _mean_squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("jn,jn->j", rows, rows) / rows.shape[1])


@dataclass(frozen=True)
class Problem:
    """The linear predictor is `covariates @ a + beta @ genotypes`, with genotypes [p, n].

    Each variant has been replaced by its residual on the covariates [n, q], which leaves β as
    it was. A quantitative trait has too, and is in units of `unit`, its residual's deviation.
    `loadings` [p, q] and `baseline` [q] are the regressions that were taken out, and
    `prior_centre` is the prior mean of π₀ in those units. `variances` [p] are the residuals'.
    """

    genotypes: Singles
    covariates: Floats
    trait: Floats
    binary: bool
    unit: float
    loadings: Floats
    baseline: Floats
    variances: Floats
    prior_centre: float
    threads: int

    @staticmethod
    def of(
        genotypes: Singles, covariates: Floats, trait: Floats, binary: bool, threads: int = 1
    ) -> "Problem":
        """Takes over `genotypes` and overwrites it, since it may fill most of the memory."""
        projector = np.linalg.pinv(covariates).T
        loadings = np.empty((len(genotypes), covariates.shape[1]))
        variances = np.empty(len(genotypes))

        def residualise(rows: slice) -> float:
            counts = genotypes[rows].astype(np.float64)
            loadings[rows] = counts @ projector
            total = _mean_squares(counts) - counts.mean(axis=1) ** 2
            counts -= loadings[rows] @ covariates.T
            variances[rows] = _mean_squares(counts)
            counts[variances[rows] <= _DETERMINED * total] = 0
            genotypes[rows] = counts
            return float(total.sum())

        total_variance = sum(ordered_map(residualise, chunks_of(*genotypes.shape), threads))
        centre = -0.5 * np.log(2 * total_variance)
        baseline, unit = np.zeros(covariates.shape[1]), 1.0
        if not binary:
            baseline = trait @ projector
            residuals = trait - covariates @ baseline
            unit = float(residuals.std())
            centre += np.log(trait.std() / unit)
            trait = residuals / unit
        return Problem(
            genotypes,
            covariates,
            trait,
            binary,
            unit,
            loadings,
            baseline,
            variances,
            centre,
            threads,
        )

    @property
    def p(self) -> int:
        return len(self.genotypes)

    @property
    def n(self) -> int:
        return len(self.trait)

    @property
    def q(self) -> int:
        return self.covariates.shape[1]

    def unit_rows(self, rows: slice) -> Singles:
        """Products of these are correlations, given the covariates."""
        lengths = np.sqrt(self.n * self.variances[rows] + 1e-30).astype(np.float32)
        return self.genotypes[rows] / lengths[:, None]

    def each_chunk(self, function: Callable[[slice], Result]) -> Iterator[Result]:
        chunks = chunks_of(self.p, self.n)
        return ordered_map(function, chunks, min(self.threads, len(chunks)))

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor of (β, a)."""
        effects = coefficients[: self.p].astype(np.float32)
        predictor = self.covariates @ coefficients[self.p :]
        for part in self.each_chunk(lambda rows: effects[rows] @ self.genotypes[rows]):
            predictor += part
        return predictor

    def score(self, residuals: Floats) -> Floats:
        """The product of each variant, then each covariate, with `residuals`."""
        singles = residuals.astype(np.float32)
        parts = self.each_chunk(lambda rows: self.genotypes[rows] @ singles)
        return np.concatenate([*parts, residuals @ self.covariates])
