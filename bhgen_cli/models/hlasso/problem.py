"""The data of one fit, arranged so that the algebra is well conditioned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhgen_cli.arrays import Floats, Ints, Singles
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.models.codes import Products, coded
from bhgen_cli.models.panels import Panel, panels_of
from bhgen_cli.parallel import ordered_map, slices

LOGISTIC_VARIANCE = np.pi**2 / 3
# The prior precision of a covariate. It matters only where a covariate separates the classes.
COVARIATE_PRECISION = 0.01
# Neighbouring variants whose LD is kept between exact passes.
BLOCK = 64
# Genotypes are visited in chunks of a fixed size, so that sums do not depend on the threads.
_CHUNK_ENTRIES = 2**21
_CODED_ENTRIES = 2**24
_MIN_CHUNK = 1024
# The share of a variant's variance below which the covariates are taken to determine it.
_DETERMINED = 1e-9


def chunks_of(p: int, n: int, entries: int | None = None) -> list[slice]:
    """An even number of equal chunks, or one."""
    most = max(_MIN_CHUNK, (entries or _CHUNK_ENTRIES) // n)
    size = p if p <= most else -(-p // (2 * -(-p // (2 * most))))
    return slices(p, size)


@dataclass(frozen=True)
class Problem:
    """The linear predictor is `covariates @ a + beta @ genotypes`, with genotypes [p, n].

    These are the residuals of the variants in `calls` on the covariates [n, q], which leaves β as
    it was. A quantitative trait is a residual too, in units of `unit`, its own deviation.
    `loadings` [p, q] and `baseline` [q] are the regressions that were taken out, and
    `prior_centre` is the prior mean of π₀ in those units. `variances` [p] are the residuals', and
    `grams` [blocks, BLOCK, BLOCK] their products. `basis` spans the covariates, and
    `projector` [q, n] regresses on them.
    """

    calls: GenotypeBlock
    covariates: Floats
    trait: Floats
    binary: bool
    unit: float
    loadings: Floats
    baseline: Floats
    variances: Floats
    grams: Floats
    basis: Floats
    projector: Floats
    prior_centre: float
    threads: int

    @staticmethod
    def of(
        calls: GenotypeBlock, covariates: Floats, trait: Floats, binary: bool, threads: int = 1
    ) -> Problem:
        p, n, projector = len(calls), len(trait), np.linalg.pinv(covariates).astype(np.float64)
        loadings, variances = np.empty((p, covariates.shape[1])), np.empty(p)
        grams = np.zeros((-(-p // BLOCK), BLOCK, BLOCK))

        def residualise(index: int) -> float:
            rows = slice(index * BLOCK, (index + 1) * BLOCK)
            counts = calls.take(rows).dense(np.float64)
            loadings[rows] = counts @ projector.T
            total = np.vecdot(counts, counts) / n - counts.mean(axis=1) ** 2
            counts -= np.dot(loadings[rows], covariates.T)
            gram = counts @ counts.T
            free = gram.diagonal() / n > _DETERMINED * total + 1e-20
            grams[index, : len(gram), : len(gram)] = gram * np.outer(free, free)
            variances[rows] = free * gram.diagonal() / n
            return float(total.sum())

        centre = -0.5 * np.log(2 * sum(ordered_map(residualise, range(len(grams)), threads)))
        baseline, unit = np.zeros(covariates.shape[1]), 1.0
        if not binary:
            baseline = projector @ trait
            residuals = trait - covariates @ baseline
            unit = float(residuals.std())
            centre += np.log(trait.std() / unit)
            trait = residuals / unit
        basis = np.linalg.qr(covariates)[0].astype(np.float64)
        return Problem(
            calls,
            covariates,
            np.ascontiguousarray(trait, np.float64),
            binary,
            unit,
            loadings,
            baseline,
            variances,
            grams,
            basis,
            projector,
            centre,
            threads,
        )

    @property
    def p(self) -> int:
        return len(self.variances)

    @property
    def n(self) -> int:
        return len(self.trait)

    @property
    def q(self) -> int:
        return int(self.covariates.shape[1])

    def rows(self, chosen: Ints | slice) -> Singles:
        """Some rows of `genotypes`, without making the others."""
        counts = self.calls.take(chosen).dense(np.float64)
        counts -= np.dot(self.loadings[chosen], self.covariates.T)
        counts[self.variances[chosen] == 0] = 0
        return np.asarray(counts, np.float32)

    @cached_property
    def genotypes(self) -> Singles:
        """Only the sampler, and a fit of far more people than variants, need them all at once."""
        whole = np.empty((self.p, self.n), np.float32)
        for rows in slices(self.p, BLOCK):
            whole[rows] = self.rows(rows)
        return whole

    @cached_property
    def panels(self) -> list[Panel]:
        """Hard calls, in the form that multiplies whole matrices fastest."""
        return list(panels_of([self.calls]))

    def unit_rows(self, rows: slice) -> Singles:
        """Products of these are correlations, given the covariates."""
        lengths = np.sqrt(self.n * self.variances[rows] + 1e-30).astype(np.float32)
        return self.genotypes[rows] / lengths[:, None]

    @cached_property
    def _codes(self) -> Products:
        chunks = chunks_of(self.p, self.n, _CODED_ENTRIES)
        return coded(self.calls, self.variances > 0, chunks, self.threads)

    def without_covariates(self, values: Floats) -> Floats:
        """Residuals, along the last axis."""
        residuals: Floats = values - values @ self.covariates @ self.projector
        return residuals

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor of (β, a)."""
        p = self.p
        genetic = self._codes.combine(coefficients[:p])
        # With a single covariate, `dot` is several times faster than `@`.
        fixed: Floats = np.dot(self.covariates, coefficients[p:] - np.dot(self.projector, genetic))
        return genetic + fixed

    def score(self, residuals: Floats) -> Floats:
        """The product of each variant, then each covariate, with `residuals`."""
        along = np.dot(residuals, self.covariates)
        return np.concatenate([self._codes.times(residuals - np.dot(along, self.projector)), along])
