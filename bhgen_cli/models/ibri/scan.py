"""Each gene as the only one in the likelihood, given the rate λ, α and δ learned over all genes.

Gene g is active with probability 1 − exp(−λ ω_g). Importance sampling settles most genes. Where
shared carriers defeat it, a chain held to the gene gives its variants and a path its Bayes factor.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.mcmc.chains import LOG10_BF_ERROR_TARGET, Sampling
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.evidence import LOG10_POSITIVE
from bhgen_cli.models.ibri.chain import Ensemble, Parameters, Sets, Target
from bhgen_cli.models.ibri.data import Data, ranges, starts_of
from bhgen_cli.models.ibri.path import LOOSE, TIGHT, Paths
from bhgen_cli.models.ibri.prior import (
    GenePrior,
    IbriOptions,
    UpperPrior,
    chance_of_any,
    inclusion,
    levels_of,
)
from bhgen_cli.models.ibri.problem import FLOOR, Problem, Within, average_twins
from bhgen_cli.models.ibri.results import Findings, log_null_from_odds
from bhgen_cli.models.ibri.trait import Trait
from bhgen_cli.models.sets import SetEvidence, log_complement
from bhgen_cli.models.special import LN10, expit, logit
from bhgen_cli.parallel import ordered_map, seeded

_GENES_A_BLOCK = 100
_SHORT_RUN = 1000
# Below this probability of association, a short run leaves errors under 0.01 in all of a gene's.
_UNIMPORTANT = 0.05


@dataclass(frozen=True)
class Scan:
    """The genes `on_x` are fitted to `trait_on_x`, which has sex among its covariates."""

    data: Data
    options: IbriOptions
    sampling: Sampling
    on_x: Bools
    trait_on_x: Trait

    def blocks(self, genes: Ints) -> Iterator[Ints]:
        size = int(np.clip(len(genes) // 16, 1, _GENES_A_BLOCK))
        for part in np.split(genes, np.flatnonzero(np.diff(self.on_x[genes])) + 1):
            yield from (part[first : first + size] for first in range(0, len(part), size))

    def rows(self, genes: Ints) -> Ints:
        return ranges(self.data.start[genes], self.data.sizes[genes])

    def levels(self, genes: Ints) -> tuple[Floats, Floats]:
        """The levels' probits for each row of these genes, and their weights for each gene."""
        annotated, sizes = bool(self.data.features.names), self.data.sizes[genes]
        levels = np.array([levels_of(self.options.two_level, annotated, p) for p in sizes.tolist()])
        return np.repeat(levels[:, 0], sizes, axis=0), levels[:, 1].copy()

    def shift(self, rows: Ints, alpha: Floats) -> Floats:
        # Not a matrix product, whose rounding could depend on the block.
        shift: Floats = (self.data.features.values[self.data.column[rows]] * alpha).sum(axis=1)
        return shift

    def problem(self, genes: Ints, alpha: Floats) -> Problem:
        data, rows = self.data, self.rows(genes)
        offsets, weights = self.levels(genes)
        theta = inclusion(offsets + self.shift(rows, alpha)[:, None])
        prior = GenePrior(
            np.arange(len(rows)), theta, weights, *self.options.shares(), data.trait.log_median_load
        )
        start, column = starts_of(data.sizes[genes]), data.column[rows]
        trait = self.trait_on_x if self.on_x[genes[0]] else data.trait
        return Problem(
            trait, data.runs, start, column, prior, data.marks(rows), self.options.maximised
        )

    def streams(self, genes: Ints, purpose: str) -> list[np.random.Generator]:
        return [seeded(self.sampling.seed, purpose, self.data.genes[g]) for g in genes.tolist()]


@dataclass(frozen=True)
class ScanFit:
    """`annotations` is [gene, 0/1 annotation]: the evidence for that gene's part of each."""

    findings: Findings
    annotations: SetEvidence
    by_chain: Bools
    converged: Bools


def scan_genes(scan: Scan, alpha: Floats, activity: Floats) -> ScanFit:
    """`activity` is each gene's prior probability of being active."""
    genes = np.arange(len(activity))

    def fit(block: Ints) -> Arrays:
        return scan.sampling.remember(
            f"genes {block[0]}", lambda: _Block(scan, block, alpha, activity[block]).fit()
        )

    parts = []
    with scan.sampling.progress("genes", len(genes)) as advance:
        for part in ordered_map(fit, scan.blocks(genes), scan.sampling.threads, uneven=True):
            parts.append(part)
            advance(len(part["log_bf"]))
    got = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    log_null = log_null_from_odds(logit(got["prior"]) + got["log_bf"])
    evidence = SetEvidence(np.log1p(-got["prior"]), log_null)
    findings = Findings(
        np.repeat(np.arange(len(genes)), scan.data.sizes[genes]),
        evidence,
        got["error"] / LN10,
        Within(*(got[field.name] for field in fields(Within))),
        got["row_prior"],
        got["score"],
        got["information"],
    )
    log_any = log_complement(log_null)[:, None]
    marked = np.exp(log_any) * -np.expm1(got["log_unmarked"])
    of_strong = np.logaddexp(log_null[:, None], log_any + got["log_unmarked"])
    after = np.where(marked < 0.5, np.log1p(-np.minimum(marked, 0.5)), of_strong)
    annotations = SetEvidence(np.log1p(-got["mark_prior"]), after)
    return ScanFit(findings, annotations, got["by_chain"], got["converged"])


def _one_gene(problem: Problem, name: str, sampling: Sampling, chance: float = 1) -> Ensemble:
    no_sets = Sets.of(np.zeros((len(problem.column), 0), np.bool_))
    target = Target(problem, UpperPrior.fixed(), no_sets, _prior_key(problem), (name,), 0, chance)
    return Ensemble(target, sampling.for_one_of_many())


def _prior_key(problem: Problem) -> Ints:
    return np.unique(problem.theta[:, 0], return_inverse=True)[1]


def _log_bf_by_chain(ensemble: Ensemble, guess: float, tolerance: float) -> tuple[float, float]:
    paths = Paths(ensemble, np.ones(1))
    prior = float(logit(ensemble.target.problem.chance_of_any()[0] / 2))
    if found := paths.log_odds(0, prior + guess):
        return found.value - prior, found.error
    every_row = np.ones(len(ensemble.twins), np.bool_)
    return paths.log_ratio(paths.leg("gene", every_row, held=0), tolerance)


class _Block:
    """The fit of a few genes. Each has its own random streams, so the blocks do not matter."""

    def __init__(self, scan: Scan, genes: Ints, alpha: Floats, activity: Floats) -> None:
        self.sampling, self.activity = scan.sampling, activity
        self.names = [scan.data.genes[g] for g in genes.tolist()]
        self.problem = problem = scan.problem(genes, alpha)
        self.any_row = problem.chance_of_any()
        self.prior = np.clip(activity * self.any_row, FLOOR, 1 - 1e-12)
        self.likelihood = problem.likelihood(collapsed=True)
        self.twins = problem.twins(self.likelihood, _prior_key(problem))
        sampler = kernel.Importance(self.likelihood, problem)
        draws = self.sampling.chains * (self.sampling.iterations or 0)
        self.log_bf, self.error, self.trusted = sampler.estimate(
            scan.streams(genes, "gene"), np.log(self.any_row), logit(self.prior), draws
        )
        self.sums = sampler.sums | {"rows": average_twins(sampler.sums["rows"], self.twins)}
        self.converged = np.ones(len(genes), np.bool_)

    def fit(self) -> Arrays:
        problem = self.problem
        for g in np.flatnonzero(~self.trusted).tolist():
            self._fit_by_chain(g)
        within = Within.of(self.sums["rows"], self.sums["genes"], not problem.maximised)
        for v in within.doubtful_rows(problem, self.twins).tolist():
            g = problem.gene[v]
            within.log_zero[self.twins == v] = min(self._log_none_of(g, self._rows(g) == v), -3)
        weights, start = problem.prior.level_weight, problem.start
        mark_prior = np.zeros(self.sums["marks"].shape)
        for k, marked in enumerate(problem.marks.T):
            mark_prior[:, k] = chance_of_any(problem.theta * marked[:, None], weights, start)
        row_prior = (problem.theta * weights[problem.gene]).sum(axis=1)
        score, information = self.likelihood.score_tests()
        return asdict(within) | {
            "log_bf": self.log_bf,
            "error": self.error,
            "prior": self.prior,
            "row_prior": row_prior * (self.prior / self.any_row)[problem.gene],
            "mark_prior": mark_prior * (self.prior / self.any_row)[:, None],
            "log_unmarked": self._log_unmarked(within),
            "score": score,
            "information": information,
            "by_chain": ~self.trusted,
            "converged": self.converged,
        }

    def _rows(self, g: int) -> Ints:
        return np.arange(self.problem.start[g], self.problem.start[g + 1])

    def _fit_by_chain(self, g: int) -> None:
        """A gene that looks null gets a short run first, which is kept if it clearly is."""
        if self.log_bf[g] < 0 and not self.sampling.iterations:
            self._run_chains(g, replace(self.sampling, iterations=_SHORT_RUN))
            highest = self.log_bf[g] + 4 * self.error[g]
            chance = expit(logit(self.prior[g]) + highest)
            if highest < LOG10_POSITIVE * LN10 and chance < _UNIMPORTANT:
                self.converged[g] = True
                return
        self._run_chains(g, self.sampling)

    def _run_chains(self, g: int, sampling: Sampling) -> None:
        rows = self._rows(g)
        alone = self.problem.only(rows, self.problem.prior.level_weight[g])
        # Importance sampling that fails tends to fall short, so allow for more.
        chance = float(expit(logit(self.prior[g]) + self.log_bf[g] + 1.5))
        ensemble = _one_gene(alone, self.names[g], sampling, chance)
        samples = ensemble.run(*Parameters.of(alone, [], np.ones(0)))
        sums = ensemble.target.split(samples.means)
        self.sums["rows"][:, rows], self.sums["genes"][:, g] = sums.rows, sums.genes[:, 0]
        self.sums["marks"][g] = sums.marks[0]
        self.log_bf[g], self.error[g] = _log_bf_by_chain(ensemble, self.log_bf[g], TIGHT)
        self.converged[g] = samples.converged and self.error[g] < LOG10_BF_ERROR_TARGET * LN10

    def _log_unmarked(self, within: Within) -> Floats:
        """log P(no row with each annotation is included | the gene is associated)."""
        problem, first = self.problem, self.problem.start[:-1]
        marked = self.sums["marks"] / np.maximum(self.sums["genes"][0], FLOOR)[:, None]
        by_rows = np.minimum.reduceat(problem.marks * within.log_zero[:, None], first)
        unmarked = np.maximum(1 - marked, FLOOR)
        log_none: Floats = np.minimum(np.log(unmarked), by_rows)
        is_all = np.logical_and.reduceat(problem.marks, first)
        matters = logit(self.prior) + self.log_bf > 0
        for g, k in np.argwhere((marked > 0.95) & ~is_all & matters[:, None]).tolist():
            log_none[g, k] = min(
                self._log_none_of(g, problem.marks[self._rows(g), k]), by_rows[g, k]
            )
        return np.where(is_all, -np.inf, log_none)

    def _log_none_of(self, g: int, left_out: Bools) -> float:
        """log P(none of these rows is included | associated), from the gene without them."""
        rows = self._rows(g)
        with np.errstate(divide="ignore"):
            log_weight = np.log(self.problem.prior.level_weight[g])
        log_weight += np.log1p(-self.problem.theta[rows[left_out]]).sum(axis=0)
        log_total = float(np.logaddexp.reduce(log_weight))
        rest = self.problem.only(rows[~left_out], np.exp(np.maximum(log_weight - log_total, -200)))
        name = f"{self.names[g]} without {np.flatnonzero(left_out).tolist()}"
        log_any = np.log(rest.chance_of_any())
        sampler = kernel.Importance(rest.likelihood(collapsed=True), rest)
        (log_bf,), _, (trusted,) = sampler.estimate(
            [seeded(self.sampling.seed, name)], log_any, log_any, 600
        )
        if not trusted:
            log_bf = _log_bf_by_chain(_one_gene(rest, name, self.sampling), log_bf, LOOSE)[0]
        whole = self.log_bf[g] + math.log(self.any_row[g])
        return float(log_total + log_any[0] + log_bf - whole)
