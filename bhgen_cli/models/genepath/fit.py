"""Samples the posterior, measures the nulls that the chains miss, and gathers the results."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import Semaphore

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.mcmc.chains import Samples, Sampling, Schedule, run_chains
from bhgen_cli.models.genepath.chain import LONGEST_PERIOD, Averages, GenepathChain, Problem
from bhgen_cli.models.genepath.data import Data
from bhgen_cli.models.genepath.estimates import Estimates
from bhgen_cli.models.genepath.fading import Fader
from bhgen_cli.models.genepath.linkage import find_links
from bhgen_cli.models.genepath.nulls import Measured, Nulls
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.models.genepath.sizes import ModelSizes, model_sizes

LEVEL_NAMES = ("gene_intercept", "sigma", "tau")
_MOST_STEPS, _MOST_ROUNDS = 1 << 15, 32


@dataclass(frozen=True)
class Fit:
    slots: Measured
    pp_risk: Floats
    pp_protective: Floats
    genes: Measured
    # Of each gene's effect, if it is associated.
    effect_mean: Floats
    effect_sd: Floats
    n_included: Floats
    pathways: Measured
    study: Measured
    sizes: tuple[ModelSizes, ModelSizes]
    samples: Samples
    # Whether every path to a rare null met its precision.
    precise: bool


def memory_needed(n_people: int, sizes: Ints, n_pathways: int, chains: int) -> float:
    """In bytes, for genes of these sizes. Genotypes are held twice: as read, and as contrasts."""
    n_slots, n_genes, largest = int(sizes.sum()), len(sizes), int(sizes.max())
    genotypes = n_people * (6.0 * n_slots + 6.0 * min(n_slots, 6000)) + 8.0 * largest**2
    averages = 8.0 * 64 * chains * (10 * n_slots + 10 * n_genes + 2 * n_pathways)
    return genotypes + averages + 8.0 * n_genes * (6 * n_genes + 80_000)


def fit(
    data: Data,
    prior: Prior,
    term_names: Sequence[str],
    sampling: Sampling,
    stage: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Fit:
    n_genes = len(prior.sizes)
    sets, row = _distinct_sets(np.column_stack([np.ones(n_genes, np.bool_), prior.member]))
    problem = Problem(data, prior, find_links(data.genotypes, prior.variant), sets)
    with stage("sample"):
        samples, chains = _sample(problem, term_names, sampling)
    means, estimates = Averages.split(samples.means, problem), Estimates.of(samples, problem)

    fixed = sampling.iterations
    longest = (min(_MOST_STEPS, max(32, 2 * fixed)), 1) if fixed else (_MOST_STEPS, _MOST_ROUNDS)
    typical = np.log(np.maximum(means.effect, 1e-9)) if prior.model == 1 else means.effect
    starts, threads = [chain.state for chain in chains], sampling.threads
    fader = Fader(problem, starts, typical, *longest, threads, Semaphore(threads))
    with stage("nulls"):
        nulls = Nulls(fader, estimates, sampling)
    slots, groups = nulls.slots, Measured.concat(nulls.genes, nulls.sets).take(row)
    # No part of the study is less likely to be null than the whole.
    groups.evidence.log_post_null[0] = groups.evidence.log_post_null.min()
    study = groups.take(slice(1))
    signed = np.maximum(estimates.slots.probability, 1e-300)
    return Fit(
        slots,
        slots.evidence.post_prob * (estimates.risk.probability / signed),
        slots.evidence.post_prob * (estimates.protective.probability / signed),
        nulls.genes,
        *means.if_associated(means.effect, means.effect_squared),
        np.bincount(prior.gene, slots.evidence.post_prob).astype(np.float64),
        groups.take(slice(1, None)),
        study,
        model_sizes(prior, Averages.split(samples.batches, problem), study.evidence),
        samples,
        nulls.precise,
    )


def _distinct_sets(member: Bools) -> tuple[Bools, Ints]:
    """The distinct sets of several genes, and each set's place in the list of genes then those."""
    several = member.sum(axis=0) > 1
    row = member.argmax(axis=0)
    sets, which = np.unique(member[:, several], axis=1, return_inverse=True)
    row[several] = len(member) + which.ravel()
    return sets, row


def _sample(
    problem: Problem, term_names: Sequence[str], sampling: Sampling
) -> tuple[Samples, list[GenepathChain]]:
    chains: list[GenepathChain] = []

    def make_chain(index: int, rng: np.random.Generator) -> GenepathChain:
        chains.append(GenepathChain(problem, rng))
        return chains[-1]

    # A small study can afford longer batches, and so errors well below their targets.
    batch = LONGEST_PERIOD * int(np.clip(1e6 // problem.cost(slice(None)), 4, 32))
    names = (LEVEL_NAMES[0], *term_names, *LEVEL_NAMES[1:], *problem.data.estimated.names)
    samples = run_chains(
        make_chain,
        names,
        sampling,
        Schedule(warmup=5 * batch, batch=batch),
        precise=lambda samples: Estimates.of(samples, problem).precise(),
    )
    return samples, chains
