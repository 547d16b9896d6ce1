"""Variant annotations as the models see them: a complete matrix of full rank."""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Array, Bools, Floats, Singles
from bhgen_cli.models.regression import independent_columns

# Sums over variants go block by block, so that double precision costs no second matrix.
BLOCK_ROWS = 1 << 14


@dataclass(frozen=True)
class Annotations:
    names: list[str]
    values: Singles  # [variants, annotations], with nothing missing
    binary: Bools  # the columns that hold only 0 and 1

    @staticmethod
    def none(n_variants: int) -> "Annotations":
        return Annotations([], np.zeros((n_variants, 0), np.float32), np.zeros(0, np.bool_))

    @staticmethod
    def of(names: list[str], values: Array) -> "Annotations":
        values = np.ascontiguousarray(values, np.float32)
        return Annotations(names, values, ((values == 0) | (values == 1)).all(axis=0))

    def columns(self, keep: Bools) -> "Annotations":
        if keep.all():
            return self
        names = [name for name, kept in zip(self.names, keep, strict=True) if kept]
        return Annotations(names, self.values.compress(keep, axis=1), self.binary[keep])

    def redundant(self) -> tuple[Bools, Bools]:
        """The constant columns, and those that earlier ones and an intercept determine."""
        covariance = self._moments()[1]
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
        mean, covariance = self._moments()
        spread = np.sqrt(covariance.diagonal())
        scales = np.where(self.binary | (spread == 0), 1, spread)
        matrix = self.values - np.where(self.binary, 0, mean).astype(np.float32)
        matrix /= scales.astype(np.float32)
        return matrix, scales

    def _moments(self) -> tuple[Floats, Floats]:
        n, k = self.values.shape
        mean = self.values.sum(axis=0, dtype=np.float64) / max(n, 1)
        scatter = np.zeros((k, k))
        for start in range(0, n, BLOCK_ROWS):
            centred = self.values[start : start + BLOCK_ROWS] - mean
            scatter += centred.T @ centred
        return mean, scatter / max(n, 1)
