"""The compiled sampler as a chain, and the rule that stops it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.mcmc.chains import (
    PROBABILITY_ERROR_TARGET,
    Batch,
    Samples,
    Sampling,
    Schedule,
    batch_error,
    run_chains,
)
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.ibri.data import starts_of
from bhgen_cli.models.ibri.prior import UpperPrior
from bhgen_cli.models.ibri.problem import FLOOR, Problem, Within, average_twins

NOT_HELD = -1
# A chain gives up after about this many carriers have been visited: some minutes.
_MOST_WORK = 3e10
_PATIENCE = 1500
# Until all chains have done this much, a fraction of a second, they aim at half the usual error.
_SPARE_WORK = 3e7


@dataclass(frozen=True)
class Sets:
    """Row v is in the sets `member[start[v]:start[v + 1]]`."""

    start: Ints
    member: Ints
    count: int

    @staticmethod
    def of(membership: Bools) -> Sets:
        start = starts_of(membership.sum(axis=1))
        return Sets(start, np.nonzero(membership)[1].copy(), membership.shape[1])


class Sums(NamedTuple):
    """The kernel's averages, with any leading axes. Its `sums` explains each."""

    rows: Floats
    genes: Floats
    chances: Floats
    marks: Floats
    sets: Floats


@dataclass(frozen=True)
class Target:
    """A posterior to sample.

    The `held` gene is conditioned on being associated, which it is with about `held_chance`.
    """

    problem: Problem
    upper: UpperPrior
    sets: Sets
    prior_key: Ints
    identity: tuple[str | int, ...]
    held: int = NOT_HELD
    held_chance: float = 1.0

    def split(self, means: Floats) -> Sums:
        rows, genes = len(self.problem.column), len(self.problem.sizes)
        shapes = [(3, rows), (3, genes), (4, genes), (genes, self.problem.marks.shape[1])]
        *parts, sets = np.split(means, np.cumsum([a * b for a, b in shapes]), axis=-1)
        lead = means.shape[:-1]
        rows_, genes_, chances, marks = (
            part.reshape(*lead, *shape) for part, shape in zip(parts, shapes, strict=True)
        )
        return Sums(rows_, genes_, chances, marks, sets)


class Ensemble:
    """The chains of one target. Paths start from where they end."""

    def __init__(self, target: Target, sampling: Sampling) -> None:
        self.target, self.sampling = target, sampling
        problem = target.problem
        self.links = problem.links()
        likelihoods = [problem.likelihood(collapsed=False) for _ in range(sampling.chains)]
        self.twins = problem.twins(likelihoods[0], target.prior_key)
        self.score_tests = likelihoods[0].score_tests()
        self.samplers = [
            kernel.Sampler(likelihood, problem, self.links, target.upper, target.sets)
            for likelihood in likelihoods
        ]
        everyone = np.ones(len(problem.sizes))
        for sampler in self.samplers:
            sampler.focus(everyone, False, target.held, False)

    def sweep_cost(self, rate: Floats | float = 1.0) -> float:
        """Roughly, in visits to a carrier."""
        problem = self.target.problem
        rows = np.add.reduceat(100 + problem.runs.sizes[problem.column], problem.start[:-1])
        cost = float((rows * rate).sum()) + problem.trait.basis.size
        return 30 * cost if problem.maximised else cost

    def averages(self, sampler: kernel.Sampler, sweeps: int) -> Floats:
        sums = sampler.sums | {"rows": average_twins(sampler.sums["rows"], self.twins)}
        return np.concatenate([sums[name].ravel() for name in Sums._fields]) / sweeps

    def run(self, names: list[str], parameters: Parameters) -> Samples:
        cost = self.sweep_cost()
        batch = int(np.clip(5e7 / cost, 10, 100))
        schedule = Schedule(3 * max(batch, 50), batch, int(np.clip(_MOST_WORK / cost, 4e3, 1e6)))
        return run_chains(
            lambda index, rng: _Chain(self, self.samplers[index], rng, parameters),
            names,
            self.sampling,
            schedule,
            self._is_precise,
            self.target.identity,
        )

    def within(self, samples: Samples) -> Within:
        sums = self.target.split(samples.means)
        return Within.of(sums.rows, sums.genes, not self.target.problem.maximised)

    def _is_precise(self, samples: Samples) -> bool:
        """Bayes factors that stay imprecise for long are left to paths."""
        batches = self.target.split(samples.batches)
        chance = batches.chances[:, :, 0]
        if self.target.held != NOT_HELD:
            chance = np.full_like(chance, self.target.held_chance)
        errors = [_row_errors(batches.rows, chance[:, :, self.target.problem.gene])]
        errors += [batch_error(chance), batch_error(batches.sets)]
        is_cheap = samples.sweeps * len(self.samplers) * self.sweep_cost() < _SPARE_WORK
        target = PROBABILITY_ERROR_TARGET / (2 if is_cheap and not self.sampling.iterations else 1)
        if not all(np.all(error < target) for error in errors):
            return False
        if self.target.held != NOT_HELD or samples.sweeps >= _PATIENCE:
            return True
        mean = chance.mean(axis=(0, 1))
        return bool(np.all(batch_error(chance) < 0.1 * mean * np.maximum(1 - mean, 0.2)))


def _row_errors(rows: Floats, chance: Floats) -> Floats:
    """Of P(gene) × P(γ | gene), a product and a ratio of batch means, to first order."""
    weight = rows.sum(axis=2, keepdims=True)
    signed = np.concatenate([rows[:, :, 1:], weight - rows[:, :, :1]], axis=2)
    mean_weight = np.maximum(weight.mean(axis=(0, 1)), FLOOR)
    given = signed.mean(axis=(0, 1)) / mean_weight
    chance = chance[:, :, None, :]
    return batch_error(
        given * chance + chance.mean(axis=(0, 1)) * (signed - given * weight) / mean_weight
    )


@dataclass(frozen=True)
class Parameters:
    """Turns the kernel's trace into the parameters that are watched and reported."""

    problem: Problem
    hyper_scales: Floats
    kept: Bools

    def __call__(self, trace: Floats) -> Floats:
        end = 3 + len(self.problem.trait.basis)
        natural = self.problem.trait.natural(trace[:, 3:end], trace[:, 2])
        hyper = trace[:, end:] / self.hyper_scales
        return np.hstack([natural[:, self.kept], hyper, trace[:, :2]])

    @staticmethod
    def of(problem: Problem, names: list[str], scales: Floats) -> tuple[list[str], Parameters]:
        """With their names. Effects that separation leaves open, or the AIC fits, are left out."""
        trait = problem.trait
        null = trait.natural(np.zeros((1, len(trait.basis))), np.zeros(1))[0]
        kept = np.isfinite(null) & (not problem.maximised)
        effects = [name for name, keep in zip(trait.names, kept, strict=True) if keep]
        counts = ["n_genes_associated", "n_variants_included"]
        return [*effects, *names, *counts], Parameters(problem, scales, kept)


@dataclass(frozen=True)
class _Chain:
    ensemble: Ensemble
    sampler: kernel.Sampler
    rng: np.random.Generator
    parameters: Parameters

    @property
    def state(self) -> Arrays:
        return self.sampler.state

    def advance(self, sweeps: int, warming: bool) -> Batch:
        trace = self.sampler.advance(self.rng, sweeps, warming)
        return Batch(self.parameters(trace), self.ensemble.averages(self.sampler, sweeps))
