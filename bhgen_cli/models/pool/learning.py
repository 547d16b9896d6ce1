"""Everything that is learned across sites, from a sample of them that fits in memory."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.models.pool.calibration import Calibration, calibrate
from bhgen_cli.models.pool.dispersion import Dispersion, has_replicates, learn_dispersion
from bhgen_cli.models.pool.priors import FIRST_NODES, learn_prior
from bhgen_cli.models.pool.study import PAPER_PRIOR, Pools, Prior, Reads
from bhgen_cli.options import option
from bhgen_cli.parallel import seeded

MIN_SITES = 30
_COMMON_RATE = 0.05
_ROUGH_MARGIN = 0.7
_SAMPLE_CELLS = 24_000  # sites × pools
_SAMPLE_SITES = (300, 6000)
# Matching moments is cheap, so the dispersion can learn from this many times the sites.
_MORE_FOR_DISPERSION = 8


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    priors: Literal["learned", "stated", "paper"] = option(
        "learned",
        "Priors of the error rate and the frequency: learned across sites, fixed at realistic "
        "values, or the paper's wide ones.",
        paper="paper",
    )
    dispersion: float | None = option(
        None,
        "Variation between pools beyond sampling (the squared coefficient of variation of the "
        "DNA amounts). By default it is learned across sites.",
        at_least=0,
        paper=0.0,
    )
    effect_sd: float = option(
        1.0, "Prior standard deviation of a log odds ratio.", at_least=0.01, at_most=10, paper=10.0
    )


@dataclass(frozen=True)
class Hyper:
    prior: Prior
    dispersion: Dispersion
    calibration: Calibration
    n_sites: int = 0  # that the priors were learned from

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Hyper:
        bands = {name: tuple(values) for name, values in saved["calibration"].items()}
        return Hyper(
            Prior(**saved["prior"]),
            Dispersion(**saved["dispersion"]),
            Calibration(**bands),
            saved["n_sites"],
        )


class Reservoir:
    """The sites whose scrambled positions are least: a sample that no order or blocking alters."""

    def __init__(self, n_pools: int, size: int) -> None:
        self.size = size
        self.reads = Reads.of(np.empty((0, n_pools)), np.empty((0, n_pools)))
        self.keys = np.empty(0, np.uint64)

    def add(self, keys: Array, reads: Reads) -> None:
        if len(self.keys) == self.size:
            enters = keys < self.keys[-1]
            keys, reads = keys[enters], reads.take(enters)
        keys = np.concatenate([self.keys, keys])
        kept = np.argsort(keys, kind="stable")[: self.size]
        self.keys, self.reads = keys[kept], Reads.concat([self.reads, reads]).take(kept)


class Sample:
    """Typical sites, which teach the priors, and common ones, which teach the dispersion.

    A file of every position in a genome would otherwise yield hardly one real variant.
    """

    def __init__(self, n_pools: int) -> None:
        size = int(np.clip(_SAMPLE_CELLS // n_pools, *_SAMPLE_SITES))
        self.capacity = _MORE_FOR_DISPERSION * size
        self._typical, self._common = Reservoir(n_pools, size), Reservoir(n_pools, self.capacity)

    def add(self, positions: Ints, reads: Reads) -> None:
        keys = (positions.astype(np.uint64) << np.uint64(20)) + reads.depth.sum(axis=1).astype(
            np.uint64
        )
        for _ in range(2):
            keys *= np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(29)
        common = reads.minor_rate >= _COMMON_RATE
        self._typical.add(keys, reads)
        self._common.add(keys[common], reads.take(common))

    @property
    def typical(self) -> Reads:
        return self._typical.reads

    @property
    def further_common(self) -> Reads:
        return self._common.reads.take(~np.isin(self._common.keys, self._typical.keys))


def fixed_hyper(options: ModelOptions) -> Hyper | None:
    """The published model learns nothing."""
    if options.priors != "paper" or options.dispersion is None:
        return None
    prior = replace(PAPER_PRIOR, effect_sd=options.effect_sd)
    return Hyper(prior, Dispersion(options.dispersion), Calibration())


def learn(sample: Sample, pools: Pools, options: ModelOptions, seed: int, threads: int) -> Hyper:
    typical, common = sample.typical, sample.further_common
    both = Reads.concat([typical, common])
    prior = PAPER_PRIOR if options.priors == "paper" else Prior()
    learns_prior = options.priors == "learned" and len(typical) >= MIN_SITES

    def dispersion_given(typical_errors: Floats) -> Dispersion:
        if options.dispersion is not None:
            return Dispersion(options.dispersion)
        errors = np.full(len(both), np.median(typical_errors))
        errors[: len(typical_errors)] = typical_errors
        return learn_dispersion(both, errors, pools)

    dispersion = dispersion_given(Prior().error_at(np.array([Prior().error_mean])))
    if learns_prior:
        scouts = typical.take(slice(max(MIN_SITES, len(typical) // 6)))
        rough = learn_prior(scouts, pools, dispersion.value, FIRST_NODES, threads)
        # More error and more dispersion can explain the same reads. Starting from the low side
        # of the rough estimate keeps its coarseness from settling the matter.
        dispersion = dispersion_given(_ROUGH_MARGIN * rough.errors)
        learned = learn_prior(typical, pools, dispersion.value, rough.next_nodes, threads)
        prior, dispersion = learned.prior, dispersion_given(learned.errors)
    prior = replace(prior, effect_sd=options.effect_sd)

    n_simulated = max(400, len(typical))
    models = Reads.concat(
        [typical.take(slice(n_simulated // 3)), common.take(slice(n_simulated // 20))]
    )
    rng = seeded(seed, "calibration")
    assume_null = options.dispersion is None and not has_replicates(pools)
    calibration = calibrate(
        models, pools, prior, dispersion.value, n_simulated, rng, threads, assume_null
    )
    return Hyper(prior, dispersion, calibration, len(typical) if learns_prior else 0)
