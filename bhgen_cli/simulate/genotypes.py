"""Genotypes with realistic frequencies and linkage disequilibrium."""

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Floats
from bhgen_cli.genotypes import made_up_variants as made_up_variants
from bhgen_cli.models.special import normal_quantile


def sample_ids(n: int) -> list[str]:
    return [f"S{k + 1}" for k in range(n)]


def draw_frequencies(rng: np.random.Generator, k: int, low: float, high: float) -> Floats:
    """With density 1/f, as under neutral evolution."""
    return np.exp(rng.uniform(np.log(low), np.log(high), k))


def draw_genotypes(
    rng: np.random.Generator, n: int, frequencies: Floats, ld: float = 0.0, missing: float = 0.0
) -> NDArray[np.int8]:
    """Counts [variants, n] in Hardy-Weinberg equilibrium, with -1 for missing.

    Each chromosome carries an allele where a latent normal is low. `ld` is the correlation of
    that normal between neighbouring variants.
    """
    counts = np.empty((len(frequencies), n), np.int8)
    latent = rng.standard_normal((2, n), np.float32) if ld else np.empty(0, np.float32)
    keep, renew = np.float32(ld), np.float32(np.sqrt(1 - ld**2))
    thresholds = normal_quantile(frequencies) if ld else frequencies
    for row, threshold in zip(counts, thresholds.astype(np.float32), strict=True):
        if ld:
            latent = keep * latent + renew * rng.standard_normal((2, n), np.float32)
        else:
            latent = rng.random((2, n), np.float32)
        np.add.reduce(latent < threshold, axis=0, dtype=np.int8, out=row)
    if missing:
        counts.ravel()[rng.integers(counts.size, size=rng.binomial(counts.size, missing))] = -1
    return counts
