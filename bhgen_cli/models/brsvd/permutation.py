"""The permutation test of the ridge estimate, which is proportional to Σ a_i r_i.

a = Pg, and r = My holds the residuals that are shuffled. Both sum to 0, so the shuffled estimate
has mean 0 and variance a′a · r′r / (n − 1). Residuals are smaller than errors, so the shuffled
ones are scaled by √((n − 1) / (n − q)).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.kernels.brsvd_tail import two_sided_tail
from bhgen_cli.models.brsvd.kinship import Forms, Kinship
from bhgen_cli.models.brsvd.panels import Panel, cached_slices
from bhgen_cli.models.brsvd.saddlepoint import log_two_sided_p
from bhgen_cli.models.special import Z_95, normal_cdf
from bhgen_cli.parallel import seeded
from bhgen_cli.resources import require_memory

_BATCH = 1024
# The normal tail is kept unless Edgeworth's series says that it is too small by this share.
_TOLERATED = 0.1
# In standard deviations: the histograms' bins, the least blur, and the slack that counts a tie.
_BIN = 0.25
_BLUR = 0.035
_SLACK = 0.05
_SMALLEST_INVERTED = 1e-6


class _Histogram(NamedTuple):
    """The mean and the size of each occupied bin."""

    values: Floats
    counts: Floats

    @staticmethod
    def of(standard: Array) -> "_Histogram":
        bins = ((standard - standard.min()) / _BIN).astype(np.intp)
        counts = np.bincount(bins).astype(np.float64)
        occupied = counts > 0
        return _Histogram(
            np.bincount(bins, standard)[occupied] / counts[occupied], counts[occupied]
        )


@dataclass(frozen=True)
class _Draws:
    """Σ_b Σ_{counts[b] times} weights[b] · Y + N(0, blur), Y from `values` by `shares`."""

    weights: Floats
    counts: Floats
    values: Floats
    shares: Floats
    blur: float

    @staticmethod
    def of(fixed: _Histogram, drawn: _Histogram) -> "_Draws":
        """The blur returns the variance that binning took."""
        n = fixed.counts.sum()
        weights, shares = fixed.values / math.sqrt(n), drawn.counts / n
        variance = float(fixed.counts @ weights**2 * (shares @ drawn.values**2))
        return _Draws(weights, fixed.counts, drawn.values, shares, max(1 - variance, _BLUR**2))

    def _tilted(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        terms = np.outer(self.weights, self.values)
        peak = (theta * terms).max(axis=1)
        mass = self.shares * np.exp(theta * terms - peak[:, None])
        total = mass.sum(axis=1)
        return terms, mass / total[:, None], peak + np.log(total)

    def value(self, rows: Ints, theta: Floats) -> Floats:
        total: Floats = self.counts @ self._tilted(theta)[2] + self.blur * theta**2 / 2
        return total

    def derivatives(self, rows: Ints, theta: Floats) -> tuple[Floats, Floats]:
        terms, mass, _ = self._tilted(theta)
        means = np.vecdot(mass, terms)
        variance = self.counts @ np.vecdot(mass, (terms - means[:, None]) ** 2)
        return self.counts @ means + self.blur * theta, np.array([variance + self.blur])

    def p_value(self, z: float) -> float:
        p = two_sided_tail(self.weights, self.counts, self.values, self.shares, self.blur, z)
        if p > _SMALLEST_INVERTED:
            return p
        return min(math.exp(log_two_sided_p(self, np.array([z]))[0]), _SMALLEST_INVERTED)


def _standardised(rows: Array) -> tuple[Array, Array, Array]:
    """Centred rows at unit variance, with their skewness and excess kurtosis."""
    standard = rows / np.sqrt(np.vecdot(rows, rows) / rows.shape[-1])[..., None]
    squares = standard * standard
    n = rows.shape[-1]
    return standard, np.vecdot(squares, standard) / n, np.vecdot(squares, squares) / n - 3


class ClosedForm:
    """Normal where that is safe. Elsewhere the distribution of draws with replacement."""

    def __init__(self, kinship: Kinship) -> None:
        residuals = kinship.trait.residuals
        self.n = len(residuals)
        self.variance = float(residuals @ residuals) / kinship.trait.degrees_of_freedom
        standard, self.skewness, self.kurtosis = _standardised(residuals)
        self.histogram = _Histogram.of(standard)

    def __call__(self, panel: Panel, estimate: Floats, forms: Forms) -> Floats:
        z = np.abs(estimate) / np.sqrt(self.variance * np.maximum(forms.spread, 1e-300))
        p_value = 2 * normal_cdf(-z)
        far = np.flatnonzero(z > Z_95)
        for part in cached_slices(len(far), self.n):
            rows = far[part]
            standard, skewness, kurtosis = _standardised(forms.rows(rows))
            excess = (
                kurtosis * self.kurtosis * z[rows] ** 4 / 24
                + (skewness * self.skewness) ** 2 * z[rows] ** 6 / 72
            ) / self.n
            for index in np.flatnonzero(excess > _TOLERATED):
                pair = _Histogram.of(standard[index]), self.histogram
                # Replacement adds kurtosis in proportion to that of the side drawn from.
                fixed, drawn = pair if kurtosis[index] > self.kurtosis else pair[::-1]
                p_value[rows[index]] = _Draws.of(fixed, drawn).p_value(z[rows[index]] - _SLACK)
        return p_value


class Shuffled:
    """Real permutations: their estimates are one matrix product, G · P[r shuffled]."""

    def __init__(self, kinship: Kinship, ridge: float, count: int, seed: int) -> None:
        trait, rng = kinship.trait, seeded(seed, "permutations")
        n = len(trait.values)
        require_memory(
            np.dtype(kinship.dtype).itemsize * n * count,
            f"--permutations {count} on {n:,} samples",
            "Ask for fewer, or leave the option out for the closed form.",
        )
        scaled = trait.residuals * math.sqrt((n - 1) / trait.degrees_of_freedom)
        self.count, self.batches = count, []
        for start in range(0, count, _BATCH):
            shuffled = rng.permuted(np.tile(scaled, (min(_BATCH, count - start), 1)), axis=1)
            self.batches.append(kinship.solve(ridge, shuffled.T).astype(kinship.dtype, order="C"))

    def __call__(self, panel: Panel, estimate: Floats, forms: Forms) -> Floats:
        # A tie counts, whichever way it was rounded.
        threshold = np.abs(estimate)[:, None] * (1 - 1e-4)
        as_large = sum(
            np.count_nonzero(np.abs(panel.times(batch)) >= threshold, axis=1)
            for batch in self.batches
        )
        return np.where(np.isnan(estimate), np.nan, (1 + as_large) / (1 + self.count))
