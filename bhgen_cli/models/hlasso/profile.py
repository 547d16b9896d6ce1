"""Intervals for annotation effects whose posterior is far from normal.

Where the data fix little but the total genetic variance, as in one region of strong LD, the
posterior of θ is a bent ridge, and the curvature at its top says little about its length. The
ridge is then walked, and the log posterior found by integrating its gradient along the way.
"""

from collections.abc import Iterator

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.hlasso.learning import Hyperparameters, Surface
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.propagation import Accuracy, Propagation

# The ridge bends when an effect's error moves the log penalties by more than this, typically.
_BENDS = 0.2
_WALK = Accuracy(1e-2, np.inf, 0)
_MAX_STEPS = 20
_FAR_DOWN = 4.5


def _walk(surface: Surface, covariance: Floats, k: int, sign: int) -> Iterator[tuple[float, float]]:
    """Values of θ_k on one side of the mode, each with the profile's fall in log posterior."""
    along = covariance[k] / np.sqrt(covariance[k, k])
    across = covariance - np.outer(along, along)
    stride, ridge = 0.6 * sign * along, surface.theta
    height, gradient = 0.0, np.zeros(len(ridge))
    for _ in range(_MAX_STEPS):
        origin, before = surface.theta, gradient
        gradient = surface.gradient(ridge + stride, _WALK)
        height += float((surface.theta - origin) @ (before + gradient)) / 2
        # The ridge may be narrower here than at the mode, so only part of the way is taken.
        correction = 0.5 * across @ gradient
        correction /= max(1, 2 * np.abs(correction).max())
        stride, ridge = stride + correction / 2, surface.theta + correction
        profile = height + float(gradient @ correction) / 2
        yield ridge[k], profile
        if profile < -_FAR_DOWN:
            return


def profile_spreads(
    propagation: Propagation, prior: Prior, theta: Hyperparameters
) -> dict[int, Floats]:
    """For each θ_k in need: its deviation about the mode, and its interval's ends from there."""
    spreads = {}
    sway = np.sqrt(theta.covariance.diagonal() * prior.design.var(axis=0))
    for k in np.flatnonzero(sway > _BENDS).tolist():
        points = [(theta.mode[k], 0.0)]
        for sign in (-1, 1):
            surface = Surface(propagation.copy(), prior, theta.mode)
            points += _walk(surface, theta.covariance, k, sign)
        values, heights = np.transpose(sorted(points))
        grid = np.linspace(values[0], values[-1], 400)
        mass = np.exp(np.interp(grid, values, heights - heights.max()))
        offsets, mass = grid - theta.mode[k], mass / mass.sum()
        ends = np.interp([0.025, 0.975], np.cumsum(mass), offsets)
        spreads[k] = np.array([np.sqrt(mass @ offsets**2), min(ends[0], 0), max(ends[1], 0)])
    return spreads
