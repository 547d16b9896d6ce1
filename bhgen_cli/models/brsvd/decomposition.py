"""The exact solver: MKM = U diag(λ) U′, from the smaller of the two Gram matrices of G."""

from collections.abc import Callable, Sequence

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.models.brsvd.kinship import Forms, Spectrum, Trait
from bhgen_cli.models.panels import Panel
from bhgen_cli.parallel import for_each, slices

# From this size single precision saves more time than importing scipy for it takes.
_SINGLE_PRECISION_FROM = 1200
_RANK_TOLERANCE = 1e-9
_BAND = 256


class Decomposition:
    """`vectors[n, r]` is U. If r < n − q, the other eigenvalues are 0."""

    def __init__(
        self, trait: Trait, values: Floats, vectors: Array, mean_diagonal: float, threads: int = 1
    ) -> None:
        self.trait, self.values, self.vectors = trait, values, vectors
        self.mean_diagonal, self._threads = mean_diagonal, threads
        self.nullity = trait.degrees_of_freedom - len(values)
        self.dtype: type[np.floating] = np.float64 if self.nullity else np.float32
        self.coordinates = self._rotate(trait.residuals[:, None])[:, 0]
        outside = trait.residuals - self.expand(self.coordinates[:, None])[:, 0]
        self.outside = float(outside @ outside) if self.nullity else 0.0
        with_zero = np.append(values, 0)
        self.eigenvalues = Spectrum(with_zero, np.append(np.ones(len(values)), self.nullity))
        self.trait_spectrum = Spectrum(with_zero, np.append(self.coordinates**2, self.outside))

    @staticmethod
    def over_samples(trait: Trait, lower: Floats, threads: int) -> Decomposition:
        """From the lower triangle of K."""
        n, q = trait.basis.shape
        mean_diagonal = float(np.trace(lower)) / n
        matrix = np.tril(lower.astype(np.float32 if n >= _SINGLE_PRECISION_FROM else np.float64))
        matrix += np.tril(matrix, -1).T
        # MKM − t QQ′ has the covariates as its q lowest eigenvectors, apart from all others.
        basis = trait.basis.astype(matrix.dtype)
        image = matrix @ basis
        image -= basis @ (basis.T @ image - mean_diagonal * np.eye(q, dtype=matrix.dtype)) / 2
        matrix -= np.hstack([basis, image]) @ np.hstack([image, basis]).T
        if n >= _SINGLE_PRECISION_FROM:
            from bhgen_cli.models.brsvd.eigenvectors import eigenvectors

            values, vectors = eigenvectors(matrix, threads)
        else:
            values, vectors = np.linalg.eigh(matrix)
        kept = np.maximum(values[q:], 0).astype(np.float64)
        return Decomposition(trait, kept, vectors[:, q:], mean_diagonal, threads)

    @staticmethod
    def over_variants(trait: Trait, panels: Sequence[Panel]) -> Decomposition:
        """In double precision throughout: with n ≫ k, Pg is a small difference of large terms."""
        scaled = np.concatenate([p.dense(np.float64) * np.sqrt(p.weights)[:, None] for p in panels])
        trace = float(np.vdot(scaled, scaled))
        scaled -= (scaled @ trait.basis) @ trait.basis.T
        values, right = np.linalg.eigh(scaled @ scaled.T)
        kept = values > _RANK_TOLERANCE * trace / len(scaled)
        vectors = scaled.T @ (right[:, kept] / np.sqrt(values[kept]))
        return Decomposition(trait, values[kept].astype(np.float64), vectors, trace / len(vectors))

    def _rotate(self, vectors: Array) -> Floats:
        rotated: Array = self.vectors.T @ vectors.astype(self.vectors.dtype)
        return rotated.astype(np.float64)

    def expand(self, coordinates: Floats) -> Floats:
        """U · coordinates[r, c]."""
        expanded: Array = self.vectors @ coordinates.astype(self.vectors.dtype)
        return expanded.astype(np.float64)

    def _scale(self, factors: Floats, vectors: Array) -> Floats:
        """U diag(factors) U′ · vectors."""
        return self.expand(factors[:, None] * self._rotate(vectors))

    def multiply(self, vectors: Floats) -> Floats:
        return self._scale(self.values, vectors)

    def solve(self, ridge: float, vectors: Floats) -> Floats:
        factors = 1 / (1 + ridge * self.values)
        if self.nullity:
            return self.trait.adjust(vectors) + self._scale(factors - 1, vectors)
        return self._scale(factors, vectors)

    def solve_trait(self, ridge: float) -> Floats:
        return self.solve(ridge, self.trait.residuals[:, None])[:, 0]

    def genetic_values(self, rng: np.random.Generator, count: int) -> Floats:
        normals = rng.standard_normal((len(self.values), count))
        return self.expand(np.sqrt(self.values)[:, None] * normals)

    def forms(self, ridge: float, left_out: Sequence[Panel]) -> Callable[[Panel], Forms]:
        if self.nullity and left_out:
            return self._forms(lambda panel, centred: self.solve(ridge, centred.T).T)
        return self.forms_with(1 / (1 + ridge * self.values))

    def forms_with(self, factors: Floats) -> Callable[[Panel], Forms]:
        """As `forms` for variants of the model, with these eigenvalues in place of P's."""
        if self.nullity:
            # Mg lies in the span of U. Computing its zero remainder would only add rounding.
            return self._forms(lambda panel, centred: self._scale(factors, centred.T).T)
        root = np.multiply(self.vectors, np.sqrt(factors), dtype=np.float32)
        matrix = np.empty((len(root), len(root)), np.float32)

        def fill(band: slice) -> None:
            matrix[band, : band.stop] = root[band] @ root[: band.stop].T
            matrix[: band.start, band] = matrix[band, : band.start].T

        for_each(fill, slices(len(root), _BAND)[::-1], self._threads)
        return self._forms(lambda panel, centred: panel.times(matrix))

    def _forms(self, product: Callable[[Panel, Array], Array]) -> Callable[[Panel], Forms]:
        def of_panel(panel: Panel) -> Forms:
            centred = panel.dense(self.dtype)
            rows = product(panel, centred)
            information, spread = np.vecdot(rows, centred), np.vecdot(rows, rows)
            return Forms(
                information.astype(np.float64),
                np.zeros(len(panel)),
                spread.astype(np.float64),
                lambda chosen: rows[chosen],
            )

        return of_panel
