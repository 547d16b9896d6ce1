"""Association statistics with annotations that tend to mark the causal variants."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Singles
from bhgen_cli.models.special import normal_quantile
from bhgen_cli.options import option


@dataclass(frozen=True)
class Scenario:
    """The simulated study"""

    variants: int = option(20_000, "Number of variants.", at_least=1)
    causal_share: float = option(0.02, "Share of variants that are causal.", at_least=0, at_most=1)
    mean_z: float = option(3.0, "Expected |z| of a causal variant.", at_least=0)
    annotations: int = option(5, "Number of annotations.", at_least=1)
    continuous: int = option(0, "How many of them are scores instead of 0/1.", at_least=0)
    sensitivity: float = option(0.8, "Chance that a causal variant has each.", above=0, below=1)
    specificity: float = option(0.8, "Chance that another variant lacks each.", above=0, below=1)


@dataclass(frozen=True)
class Signals:
    """`effect[n]` is the expected z of a variant alone; `annotations[n, k]`."""

    causal: Bools
    effect: Floats
    annotations: Singles


def draw_signals(rng: np.random.Generator, scenario: Scenario) -> Signals:
    """Each annotation is a normal score, and a 0/1 one is whether that score is positive."""
    n = scenario.variants
    causal = np.zeros(n, np.bool_)
    causal[rng.choice(n, round(scenario.causal_share * n), replace=False)] = True
    effect = np.where(causal, scenario.mean_z * rng.choice([-1.0, 1.0], n), 0.0)
    shift = np.where(causal, *normal_quantile([scenario.sensitivity, 1 - scenario.specificity]))
    scores = rng.standard_normal((scenario.annotations, n), np.float32)
    scores += shift
    scores[scenario.continuous :] = scores[scenario.continuous :] > 0
    return Signals(causal, effect, scores.T)


def draw_z_with_ld(rng: np.random.Generator, genotypes: NDArray[np.int8], effect: Floats) -> Floats:
    """z ~ N(R · effect, R), with R the correlations of `genotypes[k, people]`."""
    centred = genotypes - genotypes.mean(axis=1, keepdims=True)
    length = np.linalg.norm(centred, axis=1, keepdims=True)
    unit = centred / np.where(length > 0, length, 1)
    z: Floats = unit @ (effect @ unit + rng.standard_normal(unit.shape[1]))
    return np.where(length[:, 0] > 0, z, effect + rng.standard_normal(len(z)))
