"""The permutation test of the ridge estimate, which is proportional to Σ a_i r_i.

a = Pg, and r = My holds the residuals that are shuffled. Both sum to 0, so the shuffled estimate
has mean 0 and variance a′a · r′r / (n − 1). Residuals are smaller than errors, so the shuffled
ones are scaled by √((n − 1) / (n − q)).
"""

import math

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.brsvd.kinship import Forms, Kinship
from bhgen_cli.models.panels import Panel
from bhgen_cli.models.shuffled_sum import ShuffledSum
from bhgen_cli.models.special import normal_cdf
from bhgen_cli.parallel import seeded
from bhgen_cli.resources import require_memory

_BATCH = 1024


class ClosedForm:
    """Normal where that is safe."""

    def __init__(self, kinship: Kinship) -> None:
        residuals = kinship.trait.residuals
        self.variance = float(residuals @ residuals) / kinship.trait.degrees_of_freedom
        self.sum = ShuffledSum(residuals)

    def __call__(self, panel: Panel, estimate: Floats, forms: Forms) -> Floats:
        z = np.abs(estimate) / np.sqrt(self.variance * np.maximum(forms.spread, 1e-300))
        p_value = 2 * normal_cdf(-z)
        for row, log_p in self.sum.heavy_tails(z, forms.rows):
            p_value[row] = math.exp(log_p)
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
