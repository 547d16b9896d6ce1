"""Runs several chains until they agree and their estimates are precise.

Chains advance in batches of equal length, and stop only at fixed counts of batches. Neither the
clock nor the threads enter any decision, so a run, resumed or not, always gives the same draws.
"""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.mcmc.checkpoint import Arrays, Checkpoint
from bhgen_cli.mcmc.diagnostics import r_hat_and_ess
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.options import option
from bhgen_cli.parallel import DEFAULT_SEED, for_each, seeded

R_HAT_TARGET = 1.01
ESS_TARGET = 400
PROBABILITY_ERROR_TARGET = 0.01
LOG10_BF_ERROR_TARGET = 0.05
# Fewer batches than this, over all chains, give a Monte Carlo error too noisy to stop on.
_MIN_BATCHES = 24
# Past these sizes a chain's batches are joined in pairs and its draws thinned by two.
_MAX_BATCHES = 32
_MAX_DRAWS = 8192
_CHECK_GROWTH = 1.25

Progress = Callable[[str, float | None], AbstractContextManager[Callable[[float], None]]]


@dataclass(frozen=True)
class ChainOptions:
    """Sampling"""

    chains: int = option(4, "Number of chains.", at_least=1, at_most=256)
    iterations: int | None = option(
        None,
        "Iterations a chain after warm-up. By default chains run until R-hat < 1.01, ESS > 400 "
        "and the Monte Carlo errors are small.",
        at_least=4,
    )
    resume: bool = option(False, "Continue an interrupted run from its checkpoint.")


@dataclass(frozen=True)
class EngineOptions(ChainOptions):
    """Sampling"""

    engine: Literal["fast", "mcmc"] = option(
        "fast", "Compute the posterior directly, or sample it."
    )


def _no_progress(
    label: str, total: float | None
) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda amount: None)


@dataclass(frozen=True)
class Sampling:
    """What a model needs from the run in order to sample."""

    seed: int = DEFAULT_SEED
    chains: int = 4
    iterations: int | None = None
    threads: int = 1
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = _no_progress

    def remember(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """The result of one piece of a long loop, from the checkpoint if it is there."""
        arrays = self.checkpoint.load(key)
        if arrays is None:
            arrays = compute()
            self.checkpoint.save_finished(key, arrays)
        return arrays

    def for_one_of_many(self) -> Sampling:
        """For a gene or site inside a loop that has its own threads, progress and checkpoint."""
        return Sampling(self.seed, self.chains, self.iterations)


@dataclass(frozen=True)
class Schedule:
    """In sweeps of one chain."""

    warmup: int = 200
    batch: int = 50
    cap: int = 200_000


class Batch(NamedTuple):
    """`draws[sweep, parameter]`, and the batch's averages of any Rao-Blackwellised quantities."""

    draws: Floats
    means: Floats


class Chain(Protocol):
    """`state` holds everything that changes; a checkpoint restores those arrays in place."""

    @property
    def rng(self) -> np.random.Generator: ...

    @property
    def state(self) -> Arrays: ...

    def advance(self, sweeps: int, warming: bool) -> Batch: ...


@dataclass(frozen=True)
class Samples:
    """`draws[chain, draw, parameter]` and `batches[chain, batch, quantity]`, with diagnostics."""

    names: tuple[str, ...]
    draws: Floats
    r_hat: Floats
    ess: Floats
    batches: Floats
    sweeps: int
    converged: bool

    @property
    def means(self) -> Floats:
        means: Floats = self.batches.mean(axis=(0, 1))
        return means

    @property
    def errors(self) -> Floats:
        return batch_error(self.batches)

    def parameters(self) -> list[Parameter]:
        return [Parameter.sampled(name, self.draws[:, :, k]) for k, name in enumerate(self.names)]


def batch_error(batches: Floats) -> Floats:
    """The Monte Carlo error of the mean of `batches[chain, batch, ...]`.

    The spread of the chains' own means, halved for its noise, sets a floor: it exposes a
    quantity that moves more slowly than a batch.
    """
    chains, count = batches.shape[:2]
    if chains * count < 2:
        return np.full(batches.shape[2:], np.nan)
    error: Floats = batches.std(axis=(0, 1), ddof=1) / math.sqrt(chains * count)
    if chains > 1:
        between = batches.mean(axis=1).std(axis=0, ddof=1) / math.sqrt(chains)
        error = np.maximum(error, between / 2)
    return error


class _Recorder:
    """One chain and its history, in bounded memory."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.draws: list[Floats] = []
        self.batches: list[Floats] = []

    def record(self, sweeps: int, repeats: int, thinning: int, done: int) -> None:
        """One stored batch: `repeats` calls of `sweeps` each, after `done` sweeps."""
        total = np.zeros(())
        for start in range(done, done + repeats * sweeps, sweeps):
            draws, means = self.chain.advance(sweeps, False)
            self.draws.append(draws[-start % thinning :: thinning].copy())
            total = total + means
        self.batches.append(total / repeats)

    def join_batches(self) -> None:
        pairs = zip(self.batches[::2], self.batches[1::2], strict=True)
        self.batches = [(first + second) / 2 for first, second in pairs]

    def thin_draws(self) -> None:
        self.draws = [np.concatenate(self.draws)[::2]]

    def snapshot(self) -> Arrays:
        arrays = {f"state.{name}": value for name, value in self.chain.state.items()}
        arrays["rng"] = np.array(json.dumps(self.chain.rng.bit_generator.state))
        if self.batches:
            arrays |= {"draws": np.concatenate(self.draws), "batches": np.stack(self.batches)}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        for name, value in self.chain.state.items():
            value[...] = arrays[f"state.{name}"]
        self.chain.rng.bit_generator.state = json.loads(arrays["rng"].item())
        if "batches" in arrays:
            self.draws, self.batches = [arrays["draws"]], list(arrays["batches"])


class _Ensemble:
    """All chains of one posterior, moved in step."""

    def __init__(self, chains: Sequence[Chain], threads: int) -> None:
        self.recorders = [_Recorder(chain) for chain in chains]
        self.threads = min(threads, len(chains))
        self.warmed = self.sweeps = self.next_check = 0
        self.repeats = self.thinning = 1

    def _each(self, action: Callable[[_Recorder], object]) -> None:
        for_each(action, self.recorders, self.threads)

    def warm(self, sweeps: int) -> None:
        self._each(lambda recorder: recorder.chain.advance(sweeps, True))
        self.warmed += sweeps

    def sample(self, sweeps: int) -> None:
        self._each(lambda r: r.record(sweeps, self.repeats, self.thinning, self.sweeps))
        self.sweeps += sweeps * self.repeats
        while self.sweeps > _MAX_DRAWS * self.thinning:
            self.thinning *= 2
            for recorder in self.recorders:
                recorder.thin_draws()

    def lengthen_batches(self) -> None:
        if len(self.recorders[0].batches) == _MAX_BATCHES:
            self.repeats *= 2
            for recorder in self.recorders:
                recorder.join_batches()

    def summary(self, names: Sequence[str], precise: Callable[[Samples], bool]) -> Samples:
        draws = np.stack([np.concatenate(recorder.draws) for recorder in self.recorders])
        batches = np.stack([np.stack(recorder.batches) for recorder in self.recorders])
        r_hat, ess = r_hat_and_ess(draws)
        samples = Samples(tuple(names), draws, r_hat, ess, batches, self.sweeps, True)
        if np.all(r_hat < R_HAT_TARGET) and np.all(ess > ESS_TARGET) and precise(samples):
            return samples
        return Samples(tuple(names), draws, r_hat, ess, batches, self.sweeps, False)

    def snapshot(self) -> Arrays:
        counters = [self.warmed, self.sweeps, self.next_check, self.repeats, self.thinning]
        arrays = {"counters": np.array(counters)}
        for index, recorder in enumerate(self.recorders):
            arrays |= {f"{index}.{name}": value for name, value in recorder.snapshot().items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        counters = arrays["counters"].tolist()
        self.warmed, self.sweeps, self.next_check, self.repeats, self.thinning = counters
        for index, recorder in enumerate(self.recorders):
            prefix = f"{index}."
            recorder.restore(
                {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            )


def _fixed_length(iterations: int, batch: int) -> tuple[int, int]:
    """The number and length of equal batches that cover `iterations`, exactly if they can."""
    most = min(_MAX_BATCHES, max(4, iterations // batch))
    count = min(range(most, most // 2, -1), key=lambda count: -iterations % count)
    return count, -(-iterations // count)


def run_chains(
    make_chain: Callable[[int, np.random.Generator], Chain],
    names: Sequence[str],
    sampling: Sampling,
    schedule: Schedule,
    precise: Callable[[Samples], bool] = lambda samples: True,
    identity: tuple[int | str, ...] = (),
) -> Samples:
    """Samples until R-hat and ESS meet their targets and `precise` holds, or the cap is reached.

    `identity` tells this posterior from the others of the run, for its seeds and checkpoint.
    """
    streams = [seeded(sampling.seed, *identity, "chain", i) for i in range(sampling.chains)]
    chains = _Ensemble([make_chain(i, rng) for i, rng in enumerate(streams)], sampling.threads)
    key = f"chains {identity}"
    if saved := sampling.checkpoint.load(key):
        chains.restore(saved)
    batch, first_check = schedule.batch, max(4, -(-_MIN_BATCHES // sampling.chains))
    if sampling.iterations:
        first_check, batch = _fixed_length(sampling.iterations, batch)
    chains.next_check = chains.next_check or first_check * batch
    total = schedule.warmup + chains.next_check if sampling.iterations else None

    with sampling.progress("iterations", total) as advance:
        advance(chains.warmed + chains.sweeps)
        while chains.warmed < schedule.warmup:
            sweeps = min(schedule.batch, schedule.warmup - chains.warmed)
            chains.warm(sweeps)
            advance(sweeps)
            sampling.checkpoint.save_progress(key, chains.snapshot)
        while True:
            chains.sample(batch)
            advance(batch * chains.repeats)
            if chains.sweeps >= chains.next_check:
                samples = chains.summary(names, precise)
                if samples.converged or sampling.iterations or chains.sweeps >= schedule.cap:
                    return samples
                chains.next_check = min(math.ceil(chains.sweeps * _CHECK_GROWTH), schedule.cap)
            chains.lengthen_batches()
            sampling.checkpoint.save_progress(key, chains.snapshot)
