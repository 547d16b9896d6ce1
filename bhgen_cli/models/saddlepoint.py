"""Tail probabilities of sums that are far from normal, from their cumulant generating function."""

from typing import Protocol

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.models.special import log_normal_cdf

_MAX_STEPS = 30
# A saddlepoint beyond this belongs to a tail that the sum cannot reach.
_FARTHEST = 1e3


class Cumulants(Protocol):
    """K(θ) of several sums, each with mean 0 and variance 1; `rows` says which are meant."""

    def value(self, rows: Ints, theta: Floats) -> Floats: ...

    def derivatives(self, rows: Ints, theta: Floats) -> tuple[Floats, Floats]: ...


def log_two_sided_p(cumulants: Cumulants, z: Floats) -> Floats:
    """log P(|S| ≥ |z|), for |z| above 1 or so."""
    tails = [_log_tail(cumulants, np.abs(z), side) for side in (1, -1)]
    return np.minimum(np.logaddexp(*tails), 0)


def _log_tail(cumulants: Cumulants, z: Floats, side: int) -> Floats:
    everything = rows = np.arange(len(z))
    theta, low, high = z.astype(np.float64), np.zeros(len(z)), np.full(len(z), np.inf)
    curvature = np.ones(len(z))
    for _ in range(_MAX_STEPS):
        now = theta[rows]
        slope, curvature[rows] = cumulants.derivatives(rows, side * now)
        short = z[rows] - side * slope
        low[rows] = np.where(short > 0, now, low[rows])
        high[rows] = np.where(short > 0, high[rows], now)
        newton = np.minimum(now + short / np.maximum(curvature[rows], 1e-100), 4 * now)
        inside = (newton >= low[rows]) & (newton <= high[rows])
        theta[rows] = np.where(inside, newton, (low[rows] + high[rows]) / 2)
        rows = rows[(short**2 > 1e-4 * curvature[rows]) & (theta[rows] < _FARTHEST)]
        if not len(rows):
            break
    root = np.sqrt(2 * np.maximum(theta * z - cumulants.value(everything, side * theta), 1e-12))
    # Barndorff-Nielsen's correction assumes a smooth distribution. A few carriers give a lumpy
    # one, so the correction is taken only where it makes the tail larger.
    wald = np.maximum(theta * np.sqrt(curvature), root / 10)
    return log_normal_cdf(-(root + np.minimum(np.log(wald / root), 0) / root))
