"""The posterior probability that each slot, gene and set of genes is null.

The chains measure the nulls that they visit. A rarer one of a slot or gene is measured by fading.
A set's is a product of conditional probabilities, which sets with the same strong genes share:

    P(strongest gene null) × P(next gene null | it is) × … × P(the weak ones null | those are)
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.mcmc.chains import LOG10_BF_ERROR_TARGET, Sampling
from bhgen_cli.models.genepath.estimates import Estimate, Estimates
from bhgen_cli.models.genepath.fading import Fader, Precision, Target
from bhgen_cli.models.genepath.weighing import RAREST_WEIGHED, weigh
from bhgen_cli.models.sets import SetEvidence
from bhgen_cli.models.special import LN10
from bhgen_cli.parallel import ordered_map, seeded

Genes = tuple[int, ...]

_TARGET = LOG10_BF_ERROR_TARGET * LN10
_BEST = _TARGET / 2
# Each patience, of some seconds, is shared among all the targets of its kind.
_GENES = Precision(_BEST, _TARGET, relative=0.01, patience=1e10, trips=8)
_SLOTS = Precision(_BEST, 2 * _TARGET, relative=0.02, patience=2e9, trips=8)
# These two hold for each factor of a set's product.
_STUDY = Precision(_BEST, 4 * _TARGET, relative=0.02, patience=2e9, trips=4)
_PATHWAYS = Precision(_BEST, 4 * _TARGET, relative=0.04, patience=2e9, trips=3)
# The worst error of a pathway's factor grows as the root of its genes, from this many.
_LARGE_FACTOR = 8
# Weighing is tried up to this many genes, or three times as many beside an overwhelming one.
_MOST_WEIGHED = 14
# Genes whose null is this much rarer together than apart, in logs, stand in for each other or for
# a given one. Weighing would then fall short without showing it.
_STANDING_IN = 3
# Longer products are seldom shared, and one path for the rest is then cheaper.
_MOST_LEADING = 6


class Factor(NamedTuple):
    """P(`genes` are null | the genes `given` are)."""

    given: Genes
    genes: Genes


@dataclass(frozen=True)
class Measured:
    """Evidence, with the Monte Carlo error of each log₁₀ Bayes factor."""

    evidence: SetEvidence
    log10_bf_mcse: Floats

    @staticmethod
    def of(estimate: Estimate, log_prior_null: Floats) -> Measured:
        return Measured(SetEvidence(log_prior_null, estimate.log_null), estimate.log10_odds_error)

    @staticmethod
    def concat(*parts: Measured) -> Measured:
        evidence = SetEvidence(
            np.concatenate([part.evidence.log_prior_null for part in parts]),
            np.concatenate([part.evidence.log_post_null for part in parts]),
        )
        return Measured(evidence, np.concatenate([part.log10_bf_mcse for part in parts]))

    def take(self, index: Ints | slice) -> Measured:
        return Measured(self.evidence.take(index), self.log10_bf_mcse[index])

    def revise(self, k: int, log_null: float, error: float) -> None:
        """For a null that is known to be rare."""
        self.evidence.log_post_null[k] = log_null = min(log_null, np.log(0.5))
        self.log10_bf_mcse[k] = error / LN10 / -np.expm1(log_null)


class Nulls:
    """Measures on construction. `precise` says whether every fading met its precision."""

    def __init__(self, fader: Fader, estimates: Estimates, sampling: Sampling) -> None:
        self._fader, self._sampling, self.precise = fader, sampling, True
        self._prior = prior = fader.problem.prior
        sets = fader.problem.sets
        self.genes = Measured.of(estimates.genes, prior.log_null_of_genes)
        self.slots = Measured.of(estimates.slots, prior.log_null_of_slots)
        self.sets = Measured.of(estimates.sets, prior.log_null(sets))
        alone = prior.sizes[prior.gene] == 1
        self._measure_genes(estimates.genes.null_is_rare)
        self._measure_slots(estimates.slots.null_is_rare & ~alone)
        strong = self.genes.evidence.log_post_null < RAREST_WEIGHED
        self._measure_sets(estimates.sets.null_is_rare, strong)

        # Noise must not leave a whole likelier to be null than a part. Genes are measured best.
        genes, slots, wholes = (
            m.evidence.log_post_null for m in (self.genes, self.slots, self.sets)
        )
        slots[:] = np.where(alone, genes[prior.gene], np.maximum(slots, genes[prior.gene]))
        wholes[:] = np.minimum(wholes, np.where(sets, genes[:, None], 0).min(axis=0))

    def _run[Key: Hashable](
        self, label: str, jobs: Mapping[Key, Callable[[np.random.Generator], Floats]]
    ) -> dict[Key, Floats]:
        def run(key: Key) -> Floats:
            rng = seeded(self._sampling.seed, label, str(key))
            saved = self._sampling.remember(f"{label} {key}", lambda: {"result": jobs[key](rng)})
            return saved["result"]

        results = {}
        with self._sampling.progress(label, len(jobs)) as advance:
            for key, result in zip(
                jobs, ordered_map(run, jobs, self._sampling.threads, uneven=True), strict=True
            ):
                results[key] = result
                advance(1)
        return results

    def _fade[Key: Hashable](self, label: str, targets: Mapping[Key, Target]) -> dict[Key, Floats]:
        """Each log probability and its error."""
        if not targets:
            return {}
        jobs = {key: partial(self._fader.measure, target) for key, target in targets.items()}
        results = self._run(label, jobs)
        self.precise &= all(error <= tolerance for _, error, tolerance in results.values())
        return {key: result[:2] for key, result in results.items()}

    def _measure_genes(self, rare: Bools) -> None:
        self._measure_each("strong genes", self.genes, rare, _GENES, self._prior.slots_of)

    def _measure_slots(self, rare: Bools) -> None:
        self._measure_each("strong variants", self.slots, rare, _SLOTS, np.array)

    def _measure_each(
        self,
        label: str,
        level: Measured,
        rare: Bools,
        precision: Precision,
        slots_of: Callable[[list[int]], Ints],
    ) -> None:
        precision = precision.among(int(rare.sum()))
        targets = {
            k: Target(slots_of([k]), level.evidence.log_prior_null[k], precision)
            for k in np.flatnonzero(rare).tolist()
        }
        for k, (log_null, error) in self._fade(label, targets).items():
            level.revise(k, log_null, error)

    def _measure_sets(self, rare: Bools, strong: Bools) -> None:
        log_null, sets = self.genes.evidence.log_post_null, self._fader.problem.sets
        order = np.argsort(log_null, kind="stable")
        products = {
            k: _factors(order[sets[order, k]], strong) for k in np.flatnonzero(rare).tolist()
        }
        wanted = sorted({factor for product in products.values() for factor in product})
        of_study = _factors(order, strong)
        known = {
            Factor((), (g,)): np.array([log_null[g], self.genes.log10_bf_mcse[g] * LN10])
            for g in np.flatnonzero(strong).tolist()
        }
        known |= self._weigh([factor for factor in wanted if not strong[factor.genes[0]]])
        left = [factor for factor in wanted if factor not in known]

        def target(factor: Factor) -> Target:
            worst = _PATHWAYS.worst * max(1, len(factor.genes) / _LARGE_FACTOR) ** 0.5
            precision = replace(_PATHWAYS.among(len(left)), worst=worst)
            if factor in of_study:
                precision = _STUDY.among(len(of_study))
            slots = self._prior.slots_of(factor.genes)
            return Target(slots, self._baseline(factor), precision, factor.given)

        known |= self._fade("strong pathways", {factor: target(factor) for factor in left})
        for k, product in products.items():
            values, errors = np.array([known[factor] for factor in product]).T
            self.sets.revise(k, values.sum(), float(np.linalg.norm(errors)))

    def _baseline(self, factor: Factor) -> float:
        """Roughly. It only sets how precisely the factor is measured."""
        evidence = self.genes.evidence
        log_prior = evidence.log_prior_null[[*factor.given, *factor.genes]].sum()
        return float(log_prior - evidence.log_post_null[list(factor.given)].sum())

    def _weigh(self, factors: list[Factor]) -> dict[Factor, Floats]:
        """The factors of weak genes that weighing measures well enough."""
        worst = {f.given: _PATHWAYS.tolerance(self._baseline(Factor(f.given, ()))) for f in factors}
        apart = self.genes.evidence.log_post_null
        groups: dict[Genes, list[Genes]] = defaultdict(list)
        for given, genes in factors:
            if len(genes) <= _MOST_WEIGHED * (3 if worst[given] > 5 else 1):
                groups[given].append(genes)

        def job(given: Genes, rng: np.random.Generator) -> Floats:
            # Few factors can afford the best precision.
            tolerance = max(_TARGET, worst[given] * min(1, len(factors) / 100))
            samplers = self._fader.samplers(given, 4, rng)
            with self._fader.seats:
                return weigh(samplers, groups[given], apart, tolerance)

        results = self._run("pathways", {given: partial(job, given) for given in groups})
        return {
            Factor(given, genes): result
            for given, sets in groups.items()
            for genes, result in zip(sets, results[given], strict=True)
            if result[1] < worst[given] and result[0] > apart[list(genes)].sum() - _STANDING_IN
        }


def _factors(genes: Ints, strong: Bools) -> list[Factor]:
    """Of the set of `genes`, which are in order of strength."""
    leading = strong[genes] & (np.cumsum(strong[genes]) <= _MOST_LEADING)
    lead, rest = tuple(genes[leading].tolist()), tuple(genes[~leading].tolist())
    factors = [Factor(lead[:k], (gene,)) for k, gene in enumerate(lead)]
    return [*factors, Factor(lead, rest)] if rest else factors
