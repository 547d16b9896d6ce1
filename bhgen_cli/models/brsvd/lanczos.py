"""Functions of MKM applied to vectors, from products with it alone (Lanczos's method)."""

from collections.abc import Callable

import numpy as np

from bhgen_cli.arrays import Floats, Singles
from bhgen_cli.errors import DataError
from bhgen_cli.models.brsvd.kinship import Spectrum, column_products

MAX_STEPS = 400


class Lanczos:
    """One Krylov space for each column of `start[n, c]`. It serves every m, and grows on demand."""

    def __init__(self, multiply: Callable[[Floats], Floats], start: Floats) -> None:
        self._multiply, self.columns = multiply, start.shape[1]
        self._norms = np.linalg.norm(start, axis=0)
        self._current = start / self._norms
        self._previous = np.zeros_like(start)
        self._basis: list[Singles] = []
        self._diagonal: list[Floats] = []
        self._beside: list[Floats] = [np.zeros(self.columns)]
        self.step()

    def step(self) -> None:
        if len(self._basis) == MAX_STEPS:
            raise DataError(
                f"The iterative solver did not converge in {MAX_STEPS} steps, as h² is near 1. "
                "Use --solver decomposition, or a smaller --prior-scale."
            )
        self._basis.append(self._current.astype(np.float32))
        image = self._multiply(self._current)
        size = np.linalg.norm(image, axis=0)
        image -= self._beside[-1] * self._previous
        self._diagonal.append(column_products(image, self._current))
        image -= self._diagonal[-1] * self._current
        length = np.linalg.norm(image, axis=0)
        # A space that is complete leaves only rounding error, which must not become a direction.
        grows = length > 1e-6 * size
        self._beside.append(length * grows)
        self._previous, self._current = self._current, image / np.where(grows, length, np.inf)

    def residual(self, ridge: float) -> float:
        """The largest relative residual among the solutions of (I + m MKM) x = start."""
        pivot, residual = np.ones(self.columns), np.ones(self.columns)
        for index, diagonal in enumerate(self._diagonal):
            pivot = 1 + ridge * diagonal - (ridge * self._beside[index]) ** 2 / pivot
            residual *= ridge * self._beside[index + 1] / pivot
        return float(np.abs(residual).max())

    def converge(self, ridge: float, tolerance: float) -> Lanczos:
        while self.residual(ridge) > tolerance:
            self.step()
        return self

    def _ritz(self) -> tuple[Floats, Floats]:
        """Eigenvalues [c, steps] and eigenvectors of each column's tridiagonal matrix."""
        steps = np.arange(len(self._diagonal))
        matrices = np.zeros((self.columns, len(steps), len(steps)))
        matrices[:, steps, steps] = np.transpose(self._diagonal)
        matrices[:, steps[1:], steps[:-1]] = np.transpose(self._beside)[:, 1:-1]
        values, vectors = np.linalg.eigh(matrices)
        return np.maximum(values, 0), vectors

    def spectrum(self, columns: slice) -> Spectrum:
        """Gauss's rule for the sum over these columns of start′ f(MKM) start."""
        values, vectors = self._ritz()
        weights = (self._norms[:, None] * vectors[:, 0]) ** 2
        return Spectrum(values[columns].ravel(), weights[columns].ravel())

    def power(self, ridge: float, exponent: float) -> Floats:
        """(I + m MKM)^exponent · start."""
        values, vectors = self._ritz()
        scaled = (1 + ridge * values) ** exponent * vectors[:, 0] * self._norms[:, None]
        total: Floats = np.zeros_like(self._current)
        for vector, coefficients in zip(
            self._basis, np.einsum("csr,cr->sc", vectors, scaled), strict=True
        ):
            total += vector * coefficients
        return total
