"""What the model asks of a solver. The notation is that of the package's docstring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.models.panels import Panel
from bhgen_cli.models.regression import fit_null

_MIN_DEGREES_OF_FREEDOM = 5


@dataclass(frozen=True)
class Trait:
    """y, an orthonormal `basis[n, q]` of the covariates (intercept first), and My."""

    values: Floats
    binary: bool
    basis: Floats
    residuals: Floats

    @staticmethod
    def of(values: Floats, binary: bool, design: Floats) -> Trait:
        n, q = design.shape
        if n - q < _MIN_DEGREES_OF_FREEDOM:
            raise DataError(
                f"{n} samples are too few for {q - 1} covariates and a heritability. "
                f"At least {q + _MIN_DEGREES_OF_FREEDOM} are needed."
            )
        unexplained = fit_null(design, values, binary).residuals
        if not unexplained.var() > 1e-10 * values.var():
            raise DataError(
                "The covariates determine the trait, which leaves nothing for genotypes to "
                "explain. Leave out the covariate that copies it."
            )
        basis = np.linalg.qr(design).Q.astype(np.float64)
        centred = values - values.mean()
        return Trait(values, binary, basis, centred - basis @ (basis.T @ centred))

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.basis) - int(self.basis.shape[1])

    def adjust(self, vectors: Array) -> Floats:
        """M · vectors."""
        adjusted: Floats = vectors - self.basis @ (self.basis.T @ vectors)
        return adjusted


def column_products(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->j", first, second)
    return products


class Spectrum(NamedTuple):
    """A sum over the eigenvalues of MKM, or a quadrature rule that stands for it."""

    values: Floats
    weights: Floats

    def resolvent(self, ridge: float | Floats) -> Floats:
        """Σ weight / (1 + m · value), for each m."""
        total: Floats = (1 / (1 + np.multiply.outer(ridge, self.values))) @ self.weights
        return total

    def log_determinant(self, ridge: Floats) -> Floats:
        """Σ weight · log(1 + m · value), for each m."""
        total: Floats = np.log1p(np.multiply.outer(ridge, self.values)) @ self.weights
        return total


class Forms(NamedTuple):
    """For each variant of a panel: g′Pg with its relative error, g′P²g, and some rows of GP."""

    information: Floats
    error: Floats
    spread: Floats
    rows: Callable[[Ints], Array]


class Kinship(Protocol):
    """MKM for one trait. `ridge` is the m of P, and `dtype` the precision for products with G.

    `eigenvalues` weighs each of the n − q eigenvalues by 1, and `trait_spectrum` by the square of
    the trait's coordinate.
    """

    trait: Trait
    mean_diagonal: float
    dtype: type[np.floating]
    eigenvalues: Spectrum
    trait_spectrum: Spectrum

    def multiply(self, vectors: Floats) -> Floats:
        """MKM · vectors[n, c]."""

    def solve(self, ridge: float, vectors: Floats) -> Floats:
        """P · vectors[n, c]."""

    def solve_trait(self, ridge: float) -> Floats:
        """P · y."""

    def genetic_values(self, rng: np.random.Generator, count: int) -> Floats:
        """Draws[n, count] from N(0, MKM)."""

    def forms(self, ridge: float, left_out: Sequence[Panel]) -> Callable[[Panel], Forms]:
        """For the panels that were left out of K or, if none were, for those in it."""
