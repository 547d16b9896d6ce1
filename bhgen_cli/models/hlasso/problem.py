"""The data of one fit, arranged so that the algebra is well conditioned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bhgen_cli.arrays import Array, Floats, Singles
from bhgen_cli.kernels.hlasso_linear import codes_times, times_codes
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import ordered_map

Result = TypeVar("Result")

LOGISTIC_VARIANCE = np.pi**2 / 3
# The prior precision of a covariate. It matters only where a covariate separates the classes.
COVARIATE_PRECISION = 0.01
# Genotypes are visited in chunks of a fixed size, so that sums do not depend on the threads.
_CHUNK_ENTRIES = 2**21
_MIN_CHUNK = 1024
# The share of a variant's variance below which the covariates are taken to determine it.
_DETERMINED = 1e-9
# Past this many genotypes, products wait on memory, and run from a copy with a byte for each.
# Dosages and imputed means are then rounded to whole levels, much as 8-bit BGEN stores them.
_CODED_ENTRIES = 2**22
_LEVELS = 127


def chunks_of(p: int, n: int) -> list[slice]:
    size = max(_MIN_CHUNK, _CHUNK_ENTRIES // n // 4 * 4)
    return [slice(start, min(start + size, p)) for start in range(0, p, size)]


def _mean_squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("jn,jn->j", rows, rows) / rows.shape[1])


def _pack(codes: Singles, words: Array) -> None:
    for place in range(4):
        row_bytes = codes[place::4].astype(np.uint32)
        words[: len(row_bytes)] |= row_bytes << 8 * place


def _in_fours(rows: slice) -> slice:
    return slice(rows.start // 4, -(-rows.stop // 4))


@dataclass(frozen=True)
class Problem:
    """The linear predictor is `covariates @ a + beta @ genotypes`, with genotypes [p, n].

    Each variant has been replaced by its residual on the covariates [n, q], which leaves β as
    it was. A quantitative trait has too, and is in units of `unit`, its residual's deviation.
    `loadings` [p, q] and `baseline` [q] are the regressions that were taken out, and
    `prior_centre` is the prior mean of π₀ in those units. `variances` [p] are the residuals'.
    `basis` spans the covariates, and `words` is the compact copy of large genotypes, as given.
    `panels` holds them too if they are hard calls, which multiply whole matrices faster still.
    """

    genotypes: Singles
    covariates: Floats
    trait: Floats
    binary: bool
    unit: float
    loadings: Floats
    baseline: Floats
    variances: Floats
    basis: Floats
    words: Array | None
    panels: Sequence[Panel]
    prior_centre: float
    threads: int

    @staticmethod
    def of(
        genotypes: Singles,
        covariates: Floats,
        trait: Floats,
        binary: bool,
        threads: int = 1,
        panels: Sequence[Panel] = (),
    ) -> "Problem":
        """Takes over `genotypes` and overwrites it, since it may fill most of the memory."""
        projector = np.linalg.pinv(covariates).T
        loadings = np.empty((len(genotypes), covariates.shape[1]))
        variances, words = np.empty(len(genotypes)), None
        if genotypes.size > _CODED_ENTRIES and 0 <= genotypes.min() <= genotypes.max() <= 2:
            words = np.zeros((-(-len(genotypes) // 4), len(trait)), np.uint32)

        def residualise(rows: slice) -> float:
            counts = genotypes[rows].astype(np.float64)
            if words is not None:
                codes = np.rint(_LEVELS * genotypes[rows])
                np.divide(codes, _LEVELS, out=counts, dtype=np.float64)
            loadings[rows] = counts @ projector
            total = _mean_squares(counts) - counts.mean(axis=1) ** 2
            counts -= loadings[rows] @ covariates.T
            variances[rows] = _mean_squares(counts)
            determined = variances[rows] <= _DETERMINED * total + 1e-20
            counts[determined] = variances[rows][determined] = 0
            genotypes[rows] = counts
            if words is not None:
                codes[determined] = 0
                _pack(codes, words[_in_fours(rows)])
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
            np.linalg.qr(covariates)[0].astype(np.float64),
            words,
            () if words is None else panels,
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
        return int(self.covariates.shape[1])

    def unit_rows(self, rows: slice) -> Singles:
        """Products of these are correlations, given the covariates."""
        lengths = np.sqrt(self.n * self.variances[rows] + 1e-30).astype(np.float32)
        return self.genotypes[rows] / lengths[:, None]

    def each_chunk(self, function: Callable[[slice], Result]) -> Iterator[Result]:
        chunks = chunks_of(self.p, self.n)
        return ordered_map(function, chunks, min(self.threads, len(chunks)))

    def _from_codes(self, values: Floats) -> Floats:
        """Does to a vector over people what makes `genotypes` out of the codes."""
        return (values - self.basis @ (values @ self.basis)) / _LEVELS

    def predict(self, coefficients: Floats) -> Floats:
        """The linear predictor of (β, a)."""
        effects, words = np.zeros(self.p + 3, np.float32), self.words
        effects[: self.p] = coefficients[: self.p]

        def part(rows: slice) -> Singles:
            if words is None:
                return effects[rows] @ self.genotypes[rows]
            return times_codes(effects[rows.start :], words[_in_fours(rows)])

        total = np.zeros(self.n)
        for values in self.each_chunk(part):
            total += values
        genetic = total if words is None else self._from_codes(total)
        return genetic + self.covariates @ coefficients[self.p :]

    def score(self, residuals: Floats) -> Floats:
        """The product of each variant, then each covariate, with `residuals`."""
        words = self.words
        singles = (residuals if words is None else self._from_codes(residuals)).astype(np.float32)

        def part(rows: slice) -> Singles:
            if words is None:
                return self.genotypes[rows] @ singles
            return codes_times(words[_in_fours(rows)], singles)[: rows.stop - rows.start]

        return np.concatenate([*self.each_chunk(part), residuals @ self.covariates])
