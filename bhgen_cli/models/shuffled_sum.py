"""The tail of Σ a_i r_i when r is shuffled. Rare alleles and outliers make it far from normal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.kernels.shuffled_tail import two_sided_tail
from bhgen_cli.models.panels import cached_slices
from bhgen_cli.models.saddlepoint import log_two_sided_p
from bhgen_cli.models.special import LN10, Z_95, z_from_neg_log10_p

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
    def of(standard: Array) -> _Histogram:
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
    def of(fixed: _Histogram, drawn: _Histogram) -> _Draws:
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

    def log_p(self, z: float) -> float:
        p = two_sided_tail(self.weights, self.counts, self.values, self.shares, self.blur, z)
        if p > _SMALLEST_INVERTED:
            return math.log(p)
        return min(float(log_two_sided_p(self, np.array([z]))[0]), math.log(_SMALLEST_INVERTED))


def _standardised(rows: Array) -> tuple[Array, Array, Array]:
    """Centred rows at unit variance, with their skewness and excess kurtosis."""
    standard = rows / np.sqrt(np.vecdot(rows, rows) / rows.shape[-1])[..., None]
    squares = standard * standard
    n = rows.shape[-1]
    return standard, np.vecdot(squares, standard) / n, np.vecdot(squares, squares) / n - 3


class ShuffledSum:
    """For one r, which sums to 0. Draws with replacement stand in for shuffles."""

    def __init__(self, residuals: Floats) -> None:
        self.n = len(residuals)
        standard, self.skewness, self.kurtosis = _standardised(residuals)
        self._histogram = _Histogram.of(standard)

    def heavy_tails(
        self, z: Floats, weights: Callable[[Ints], Array]
    ) -> Iterator[tuple[int, float]]:
        """Each row whose normal tail at |z| is too small, and its log p. `weights` gives its a."""
        far = np.flatnonzero(z > Z_95)
        for part in cached_slices(len(far), self.n):
            rows = far[part]
            standard, skewness, kurtosis = _standardised(weights(rows))
            excess = (
                kurtosis * self.kurtosis * z[rows] ** 4 / 24
                + (skewness * self.skewness) ** 2 * z[rows] ** 6 / 72
            ) / self.n
            for index in np.flatnonzero(excess > _TOLERATED):
                pair = _Histogram.of(standard[index]), self._histogram
                # Replacement adds kurtosis in proportion to that of the side drawn from.
                fixed, drawn = pair if kurtosis[index] > self.kurtosis else pair[::-1]
                yield rows[index], _Draws.of(fixed, drawn).log_p(z[rows[index]] - _SLACK)

    def honest_z(self, z: Floats, weights: Callable[[Ints], Array]) -> Floats:
        """Each |z|, lowered where need be until its normal tail is that of the shuffled sum."""
        honest = z.copy()
        for row, log_p in self.heavy_tails(z, weights):
            honest[row] = np.clip(z_from_neg_log10_p(-log_p / LN10), 0.1, z[row])
        return honest
