"""Variant annotations as the models see them: a complete matrix of full rank."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bhgen_cli.arrays import Array, Bools, Floats, Singles
from bhgen_cli.models.regression import independent_columns
from bhgen_cli.parallel import ordered_map, slices

# Sums over variants go block by block, so that double precision costs no second matrix.
BLOCK_ROWS = 1 << 14


@dataclass(frozen=True)
class Annotations:
    names: list[str]
    values: Singles  # [variants, annotations], with nothing missing
    binary: Bools  # the columns that hold only 0 and 1

    @staticmethod
    def none(n_variants: int) -> Annotations:
        return Annotations([], np.zeros((n_variants, 0), np.float32), np.zeros(0, np.bool_))

    @staticmethod
    def of(names: list[str], values: Array) -> Annotations:
        values = np.ascontiguousarray(values, np.float32)
        return Annotations(names, values, ((values == 0) | (values == 1)).all(axis=0))

    def columns(self, keep: Bools) -> Annotations:
        if keep.all():
            return self
        names = [name for name, kept in zip(self.names, keep, strict=True) if kept]
        return Annotations(names, self.values.compress(keep, axis=1), self.binary[keep])

    def redundant(self, threads: int = 1) -> tuple[Bools, Bools]:
        """The constant columns, and those that earlier ones and an intercept determine."""
        covariance = self.moments(threads)[1]
        spread = np.sqrt(covariance.diagonal())
        constant = spread == 0
        spread = np.where(constant, 1, spread)
        return constant, ~constant & ~independent_columns(covariance / np.outer(spread, spread))

    def standardised(self) -> tuple[Singles, Floats]:
        """0/1 columns as they are, and others centred with unit variance; then the divisors.

        The effect for one unit of an annotation is its coefficient over its divisor.
        """
        if self.binary.all():
            return self.values, np.ones(len(self.names))
        mean, covariance = self.moments()
        spread = np.sqrt(covariance.diagonal())
        scales = np.where(self.binary | (spread == 0), 1, spread)
        matrix = self.values - np.where(self.binary, 0, mean).astype(np.float32)
        matrix /= scales.astype(np.float32)
        return matrix, scales

    def totals(self, threads: int = 1) -> Floats:
        return self._sum(lambda block: block.sum(axis=0, dtype=np.float64), threads)

    def moments(self, threads: int = 1) -> tuple[Floats, Floats]:
        """The means and the covariance matrix."""
        n = max(len(self.values), 1)
        mean = self.totals(threads) / n

        def scatter(block: Singles) -> Floats:
            centred = block - mean
            product: Floats = centred.T @ centred
            return product

        return mean, self._sum(scatter, threads) / n

    def _sum(self, function: Callable[[Singles], Floats], threads: int) -> Floats:
        blocks = [self.values[rows] for rows in slices(len(self.values), BLOCK_ROWS)]
        return reduce(np.add, ordered_map(function, blocks, threads))
