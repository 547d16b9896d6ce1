"""The priors on γ, for R genes and p rows with annotations W.

two-level:  gene g is active with probability 1 − 2^(−ω_g), ω = softmax(W̄ δ). An active gene draws
            one of eight levels θ and a risk share s. A row is included with probability
            Φ(Φ⁻¹(θ) + W α), and is then +1 with probability s.
paper:      a row is included with probability Φ(Φ⁻¹(1 − 2^(−1/p)) + W α), with either sign. With
            no annotations the rate is Beta(1, p) instead.

α and δ are standard normal.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.models.special import LN2, normal_cdf, normal_quantile
from bhgen_cli.options import option

LEVELS = 1 - np.sqrt(1 - (np.arange(8) + 0.5) / 8)
# Gauss quadrature with this many nodes is exact for the beta-binomial of up to 47 rows.
_BETA_NODES = 24


@dataclass(frozen=True)
class IbriOptions:
    """Model"""

    scan: bool = option(False, "Fit each gene alone, as for an exome. Otherwise fit all jointly.")
    prior: Literal["two-level", "paper"] = option(
        "two-level",
        "Whether a gene may hold many causal variants, or the study about one.",
        paper="paper",
    )
    direction: Literal["both", "risk"] = option("both", "Whether minor alleles may also protect.")
    likelihood: Literal["integrated", "aic"] = option(
        "integrated",
        "Integrate each gene's effect over its prior, or maximise it with the AIC's penalty.",
        paper="aic",
    )
    long_tails: Literal["normalise", "keep"] = option(
        "normalise",
        "Whether a quantitative trait with outliers is analysed as normal scores.",
        paper="keep",
    )

    @property
    def two_level(self) -> bool:
        return self.prior == "two-level"

    @property
    def maximised(self) -> bool:
        return self.likelihood == "aic"

    def shares(self) -> tuple[Floats, Floats]:
        """The risk shares and their probabilities."""
        if self.direction == "risk":
            return np.ones(1), np.ones(1)
        if self.two_level:
            return np.array([1, 0.5, 0]), np.array([0.5, 0.35, 0.15])
        return np.array([0.5]), np.ones(1)


@dataclass(frozen=True)
class GenePrior:
    """Of active genes: row v is included with probability `theta[pattern[v], level]`."""

    pattern: Ints
    theta: Floats
    level_weight: Floats  # [gene, level]
    shares: Floats
    share_weight: Floats
    log_median: float


@dataclass(frozen=True)
class UpperPrior:
    """What genes share in a joint fit: `row_features[k, pattern]` and `gene_features[d, gene]`."""

    two_level: bool
    beta_binomial: bool
    offsets: Floats
    row_features: Floats
    gene_features: Floats

    @staticmethod
    def fixed() -> UpperPrior:
        """For one gene alone, which is then active with probability ½."""
        return UpperPrior(True, False, np.zeros(0), np.zeros((0, 1)), np.zeros((0, 1)))

    @property
    def is_fixed(self) -> bool:
        return not (self.beta_binomial or len(self.row_features) or len(self.gene_features))


def inclusion(probit: Floats) -> Floats:
    """Kept off 0 and 1, as in the kernel."""
    theta: Floats = np.clip(normal_cdf(probit), 1e-30, 1 - 1e-9)
    return theta


def levels_of(two_level: bool, annotated: bool, rows: int) -> tuple[Floats, Floats]:
    """The probits of the levels, and their probabilities, for a likelihood with so many rows."""
    if two_level:
        return _two_levels()
    if annotated:
        return normal_quantile(np.array([-np.expm1(-LN2 / rows)])), np.ones(1)
    return _beta_quadrature(rows)


@cache
def _two_levels() -> tuple[Floats, Floats]:
    return normal_quantile(LEVELS), np.full(len(LEVELS), 1 / len(LEVELS))


@cache
def _beta_quadrature(rows: int) -> tuple[Floats, Floats]:
    """The Gauss rule of Beta(1, rows), from the recurrence of its Jacobi polynomials."""
    a, k = rows - 1, np.arange(1, _BETA_NODES)
    middle = np.concatenate([[1 / (a + 2)], (1 - a**2 / (2 * k + a) / (2 * k + a + 2)) / 2])
    side = k * (k + a) / (2 * k + a) / np.sqrt((2 * k + a) ** 2 - 1)
    nodes = np.linalg.eigvalsh(np.diag(middle) + np.diag(side, -1))
    # Weights from the polynomials keep their precision when tiny; the eigenvectors' would not.
    polynomials = [np.ones(_BETA_NODES), (nodes - middle[0]) / side[0]]
    for j in range(1, _BETA_NODES - 1):
        following = (nodes - middle[j]) * polynomials[-1] - side[j - 1] * polynomials[-2]
        polynomials.append(following / side[j])
    return normal_quantile(nodes), 1 / np.square(polynomials).sum(axis=0)


def chance_of_any(theta: Floats, level_weight: Floats, start: Ints) -> Floats:
    """That an active gene includes a row, from `theta[..., row, level]`."""
    log_none = np.add.reduceat(np.log1p(-theta), start[:-1], axis=-2)
    chance: Floats = (-np.expm1(log_none) * level_weight).sum(axis=-1)
    return chance
