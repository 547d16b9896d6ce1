"""What the round trips of `fading` say about a log probability and its error."""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.special import log_sum_exp

# Far from equilibrium the two directions need not lag alike. This share of the lag counts as error.
_BIASED_SHARE = 0.15


@dataclass(frozen=True)
class Route:
    """`starving` is the path that lowers the prior; the other ties the effect first."""

    steps: int
    tying_share: float = 0.6
    starving: bool = False


@dataclass(frozen=True)
class Trips:
    """`works` is [trip, direction, part]. A leg's variance is taken to be at least `floor`."""

    route: Route
    works: Floats
    floor: float = 0.0

    def variance(self) -> float:
        return float(self.works.sum(axis=2).var(axis=0, ddof=1).mean())

    def estimate(self) -> tuple[float, float]:
        """Bennett's (1976) estimate, and its standard error."""
        down, up = (self.works.sum(axis=2) * [1, -1]).T
        low, high = min(down.min(), up.min()), max(down.max(), up.max())
        for _ in range(40):
            middle = (low + high) / 2
            above = log_sum_exp(-np.logaddexp(0, middle - down))
            below = log_sum_exp(-np.logaddexp(0, up - middle))
            low, high = (middle, high) if above > below else (low, middle)
        lag = max(float(up.mean() - down.mean()) / 2, 0)
        variance = max(self.variance(), lag, self.floor) / (2 * len(down))
        return low, math.sqrt(variance + (_BIASED_SHARE * lag) ** 2)

    def best_share(self) -> float:
        """Of the steps, for the tying. A part's variance falls as its steps rise."""
        share = self.route.tying_share
        tying, rest = np.sqrt(self.works.var(axis=0).mean(axis=0) * [share, 1 - share]) + 1e-9
        return float(np.clip(tying / (tying + rest), 0.2, 0.8))
