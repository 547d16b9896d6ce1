"""Newton's method in a trust region, for the quantile and two-groups posteriors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError

# A log posterior, its gradient, and minus its Hessian.
Derivatives = tuple[float, Floats, Floats]

_MAX_EVALUATIONS = 2000
# The squared distance to the mode, in posterior standard deviations, before the last step.
_CLOSE = 1e-4
_LEAST_CURVATURE = 1e-6


@dataclass(frozen=True)
class Mode:
    """The posterior is approximately `point + root @ N(0, I)`."""

    point: Floats
    root: Floats
    log_evidence: float

    @property
    def covariance(self) -> Floats:
        covariance: Floats = self.root @ self.root.T
        return covariance


def maximise(log_posterior: Callable[[Floats], Derivatives], start: Floats) -> Mode:
    """Where the function is not concave, the curvatures' absolute values keep steps uphill."""
    point, (value, gradient, information) = start, log_posterior(start)
    radius = 1.0
    for _ in range(_MAX_EVALUATIONS):
        curvature, axes = np.linalg.eigh(information)
        curvature = np.maximum(np.abs(curvature), _LEAST_CURVATURE)
        step = axes @ (gradient @ axes / curvature)
        if gradient @ step < _CLOSE:
            log_evidence = value - 0.5 * float(np.log(curvature).sum())
            return Mode(point + step, np.ascontiguousarray(axes / np.sqrt(curvature)), log_evidence)
        step = _within(radius, axes, gradient @ axes, curvature)
        trial = log_posterior(point + step)
        length = float(np.abs(step).max())
        if trial[0] - value >= 0.1 * (gradient @ step):
            point, (value, gradient, information) = point + step, trial
            radius = max(radius, 2 * length)
        else:
            radius = length / 3
    raise DataError(
        "The fit did not converge. Look for absurd values among the statistics and the "
        "annotations, or choose fewer annotations with --annot-name."
    )


def _within(radius: float, axes: Floats, slopes: Floats, curvature: Floats) -> Floats:
    """Levenberg's step: damping holds back the flat directions and leaves the others whole."""
    damping = 0.0
    while True:
        step: Floats = axes @ (slopes / (curvature + damping))
        if not np.abs(step).max() > radius:
            return step
        damping = 2 * damping + curvature.min()
