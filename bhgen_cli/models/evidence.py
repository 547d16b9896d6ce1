"""The results that every method reports: Bayes factors, parameters and false discovery rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bhgen_cli.arrays import Floats, Ints, Text
from bhgen_cli.mcmc.diagnostics import r_hat_and_ess
from bhgen_cli.models.special import Z_95, z_from_neg_log10_p

Level = Literal["global", "pathway", "annotation", "gene", "variant"]
EVIDENCE = ("none", "weak", "positive", "strong", "very strong")
LOG10_POSITIVE = math.log10(3)
# The level at which a run's summary counts its discoveries.
FDR_LEVEL = 0.05
_EVIDENCE_STARTS = np.log10([1, 3, 20, 150])
_MEDIAN_CHI_SQUARED = 0.4549364231195724


@dataclass(frozen=True)
class BayesFactors:
    """One level of the Bayes-factor table. A model with no prior of association has no odds."""

    level: Level
    ids: Text | Sequence[str]
    log10_bf: ArrayLike
    prior_prob: ArrayLike | None = None
    post_prob: ArrayLike | None = None


@dataclass(frozen=True)
class Parameter:
    """A posterior summary with its central 95% interval."""

    name: str
    mean: float
    sd: float
    lower: float
    upper: float
    ess: float = math.nan
    r_hat: float = math.nan

    @staticmethod
    def normal(name: str, mean: float, sd: float) -> Parameter:
        return Parameter(name, mean, sd, mean - Z_95 * sd, mean + Z_95 * sd)

    @staticmethod
    def stored(values: Sequence[Any]) -> Parameter:
        """From `dataclasses.astuple` of one, after JSON has turned its NaNs into nulls."""
        return Parameter(values[0], *np.array(values[1:], float))

    @staticmethod
    def sampled(name: str, draws: Floats) -> Parameter:
        """From `draws[chain, draw]`."""
        (r_hat,), (ess,) = r_hat_and_ess(draws[:, :, None])
        lower, upper = np.quantile(draws, [0.025, 0.975])
        return Parameter(name, float(draws.mean()), float(draws.std()), lower, upper, ess, r_hat)


def evidence_grade(log10_bf: Floats) -> Ints:
    """Indices into `EVIDENCE`, the scale of Kass and Raftery (1995)."""
    return np.searchsorted(_EVIDENCE_STARTS, log10_bf, side="right")


def highest(values: Floats, count: int) -> Ints:
    """The rows of the highest values, highest first. Ties keep their order, and NaN comes last."""
    key = np.nan_to_num(-np.asarray(values, float), nan=np.inf)
    last = min(count, len(key)) - 1
    rows = np.flatnonzero(key <= np.partition(key, last)[last]) if len(key) else np.arange(0)
    first: Ints = rows[np.argsort(key[rows], kind="stable")][:count]
    return first


def _ascending(values: Floats) -> tuple[Ints, Floats]:
    """The order of the values that are not NaN, and those values in that order."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    return order, values[order]


def posterior_fdr(p_null: Floats) -> Floats:
    """The running mean of P(no association), strongest first. Ties share the largest value."""
    order, ranked = _ascending(p_null)
    running = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    fdr = np.full(len(p_null), np.nan)
    running[:-1][ranked[1:] == ranked[:-1]] = np.inf
    fdr[order] = np.minimum.accumulate(running[::-1])[::-1]
    return fdr


def benjamini_hochberg(p_value: Floats) -> Floats:
    order, ranked = _ascending(p_value)
    scaled = ranked * len(ranked) / np.arange(1, len(ranked) + 1)
    fdr = np.full(len(p_value), np.nan)
    fdr[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return fdr


def inflation(neg_log10_p: Floats) -> float:
    """The genomic inflation factor: the median chi-squared over its value under the null."""
    tested = neg_log10_p[~np.isnan(neg_log10_p)]
    if not len(tested):
        return math.nan
    return float(z_from_neg_log10_p(np.median(tested)) ** 2 / _MEDIAN_CHI_SQUARED)
