"""The three prior distributions of an effect: protective, null and risk."""

import math
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.special import log_sum_exp

# Where a heavy-tailed density is tabulated, in standard deviations: close together near its mean.
_KNOTS = np.sinh(np.linspace(-6.5, 6.5, 161))


@dataclass(frozen=True)
class Component:
    """β ~ N(μ, 1/τ), μ ~ N(mean, variance), τ ~ Gamma(shape, rate).

    With no shape, β ~ N(mean, variance). With no variance either, β is exactly 0.
    """

    mean: float = 0.0
    variance: float = 0.0
    shape: float = 0.0
    rate: float = 0.0

    def mirrored(self) -> Component:
        return replace(self, mean=-self.mean)

    def log_density(self) -> Floats:
        """As the knots of a curve. A point mass has none."""
        if self.shape:
            return self._scale_mixture()
        if not self.variance:
            return np.empty((0, 4))
        peak = -0.5 * math.log(2 * math.pi * self.variance)
        return np.array([[self.mean, peak, 0, 1 / self.variance]])

    def _scale_mixture(self) -> Floats:
        """τ is summed over a grid in logs that reaches the small values that far knots need."""
        away = _KNOTS[:, None] * math.sqrt(self.variance + self.rate / self.shape)
        width = 1 / math.sqrt(self.shape)
        lowest = math.log(self.shape / (self.rate + 0.5 * away.max() ** 2)) - 16 * width
        log_tau = np.arange(lowest, math.log(self.shape / self.rate) + 8 * width, 0.5 * width)
        log_mass = self.shape * log_tau - self.rate * np.exp(log_tau)
        precision = 1 / (self.variance + np.exp(-log_tau))
        terms = 0.5 * (np.log(precision / (2 * math.pi)) - precision * away**2)
        terms += log_mass - log_sum_exp(log_mass)
        value = log_sum_exp(terms, axis=1)
        posterior = np.exp(terms - value[:, None])
        mean = posterior @ precision
        variance = (posterior * (precision - mean[:, None]) ** 2).sum(axis=1)
        x = away[:, 0]
        return np.column_stack([self.mean + x, value, -x * mean, mean - x**2 * variance])


@dataclass(frozen=True)
class Components:
    """With `single`, the two outer components are one and the same, and the null has no weight."""

    protective: Component
    null: Component
    risk: Component
    single: bool = False

    @staticmethod
    def symmetric(risk: Component, null: Component) -> Components:
        return Components(risk.mirrored(), null, risk)

    @cached_property
    def curves(self) -> Curves:
        parts = [part.log_density() for part in (self.protective, self.null, self.risk)]
        return Curves(np.concatenate(parts), np.cumsum([0, *map(len, parts)]))

    @property
    def table(self) -> Floats:
        """[component, 4]: mean, variance, shape, rate."""
        return np.array([astuple(part) for part in (self.protective, self.null, self.risk)], float)


_PAPER_NULL = Component(0, 0.001, 1000, 10)
_FLAT = Component(0, 1000)
NAMED_COMPONENTS = {
    "gwas": Components.symmetric(Component(0.15, 0.15**2), Component()),
    "paper1": Components.symmetric(Component(0.69, 0.1, 20, 4), _PAPER_NULL),
    "paper2": Components.symmetric(Component(0.69, 0.5, 10, 4), Component(0, 0.1, 100, 10)),
    "paper3": Components.symmetric(Component(0.69, 0.5, 4, 4), Component(0, 0.1, 20, 4)),
    "paper4": Components.symmetric(Component(1.0, 0.1, 20, 4), _PAPER_NULL),
    "flat": Components(_FLAT, Component(), _FLAT, single=True),
}
