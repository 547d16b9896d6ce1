"""The likelihood of h², its maximum, and the posterior under a uniform prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.brsvd.kinship import Spectrum
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.special import LN10, expit, log_sum_exp, logit

Curve = Callable[[Floats], Floats]

LARGEST_H2 = 0.9999
# Log-likelihood this far below the maximum adds nothing to an integral.
_NEGLIGIBLE = 25.0
_SMALLEST_LOGIT = -18.0


def prior_scale[Number: (float, Floats)](h2: Number, mean_diagonal: float) -> Number:
    """m."""
    return h2 / ((1 - h2) * mean_diagonal)


def restricted_likelihood(eigenvalues: Spectrum, trait: Spectrum, mean_diagonal: float) -> Curve:
    """log p(y | h²) up to a constant, with a, β and σ² integrated out. It is REML's curve."""
    freedom = eigenvalues.weights.sum()

    def log_likelihood(h2: Floats) -> Floats:
        ridge = prior_scale(h2, mean_diagonal)
        values: Floats = eigenvalues.log_determinant(ridge) + freedom * np.log(
            trait.resolvent(ridge)
        )
        return -values / 2

    return log_likelihood


@dataclass(frozen=True)
class Heritability:
    """The maximum of the likelihood, and the posterior as a `mass` at each point of `grid`."""

    estimate: float
    standard_error: float
    largest: float
    grid: Floats
    mass: Floats
    log10_bf: float

    @staticmethod
    def of(log_likelihood: Curve, largest: float = LARGEST_H2) -> Heritability:
        # Even steps in logit h² resolve a peak at either end as well as one in the middle.
        coarse = np.linspace(_SMALLEST_LOGIT, logit(largest), 128)
        edges = np.r_[0, expit(coarse[1:-1]), largest]
        heights = log_likelihood(edges)
        matter = np.flatnonzero(heights > heights.max() - _NEGLIGIBLE).tolist()
        low, high = edges[max(matter[0] - 1, 0)], edges[min(matter[-1] + 1, len(edges) - 1)]
        edges = np.union1d(edges, np.linspace(low, high, 400))
        grid = (edges[1:] + edges[:-1]) / 2
        heights = log_likelihood(grid)
        log_mass = heights + np.log(np.maximum(np.diff(edges), 1e-300) / largest)
        log_marginal = float(log_sum_exp(log_mass))
        mass = np.exp(log_mass - log_marginal)
        spread = math.sqrt(mass @ (grid - mass @ grid) ** 2)
        peak = int(heights.argmax())
        bracket = edges[max(peak - 1, 0)], edges[min(peak + 2, len(grid))]
        estimate = _maximum(log_likelihood, *bracket)
        error = _standard_error(log_likelihood, estimate, spread, largest)
        log10_bf = (log_marginal - float(log_likelihood(np.zeros(1))[0])) / LN10
        return Heritability(estimate, error, largest, grid, mass, log10_bf)

    def quantile(self, probability: float) -> float:
        return float(np.interp(probability, np.cumsum(self.mass) - self.mass / 2, self.grid))

    @property
    def plug_in(self) -> float:
        """The h² behind the effects: the estimate if it is in the posterior's middle third.

        Near a limit it is not, and an estimate of 0 would claim that every effect is exactly 0.
        """
        typical = self.quantile(1 / 3) <= self.estimate <= self.quantile(2 / 3)
        return self.estimate if typical else self.posterior().mean

    @property
    def at_upper_limit(self) -> bool:
        return self.estimate > self.largest - 1e-6

    def posterior(self) -> Parameter:
        mean = float(self.mass @ self.grid)
        sd = math.sqrt(self.mass @ (self.grid - mean) ** 2)
        return Parameter("h2", mean, sd, self.quantile(0.025), self.quantile(0.975))

    def maximum_likelihood(self) -> Parameter:
        wald = Parameter.normal("h2_reml", self.estimate, self.standard_error)
        return Parameter(wald.name, wald.mean, wald.sd, max(wald.lower, 0), min(wald.upper, 1))


def _maximum(curve: Curve, low: float, high: float) -> float:
    for _ in range(6):
        points = np.linspace(low, high, 9)
        best = int(curve(points).argmax())
        low, high = points[max(best - 1, 0)], points[min(best + 1, 8)]
    return float(points[best])


def _standard_error(curve: Curve, estimate: float, spread: float, largest: float) -> float:
    """From the curvature. At a limit the curve need not bend down, so `spread` serves."""
    step = spread / 20
    centre = min(max(estimate, step), largest - step)
    bend = float(curve(centre + np.array([-step, 0, step])) @ [-1, 2, -1]) / step**2
    return 1 / math.sqrt(bend) if bend > 1 else spread
