"""All genes in one likelihood: a chain for the probabilities, and paths for the strong sets."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bhgen_cli.arrays import Array, Bools, Floats
from bhgen_cli.mcmc.chains import LOG10_BF_ERROR_TARGET, Samples, Sampling, batch_error
from bhgen_cli.models.ibri.chain import Ensemble, Parameters, Sets, Sums, Target
from bhgen_cli.models.ibri.data import Data
from bhgen_cli.models.ibri.joint_prior import JointPrior, marginals
from bhgen_cli.models.ibri.path import LOOSE, MEDIUM, TIGHT, Paths
from bhgen_cli.models.ibri.prior import IbriOptions
from bhgen_cli.models.ibri.problem import FLOOR, Problem, Within
from bhgen_cli.models.ibri.results import Findings, log_null_from_odds
from bhgen_cli.models.sets import SetEvidence
from bhgen_cli.models.special import LN10, logit

N_MODELS = 25
# A chain's estimate of a null less likely than this rests on states that it may never see.
_RARE_NULL = 0.005
_PROBABLE = 0.7
_TARGET = LOG10_BF_ERROR_TARGET * LN10


@dataclass(frozen=True)
class JointFit:
    """`sets` are the study, the pathways and the 0/1 annotations; `models[m, row]` holds γ."""

    findings: Findings
    sets: SetEvidence
    models: Array
    model_probs: Floats
    samples: Samples


def fit_jointly(data: Data, options: IbriOptions, sampling: Sampling) -> JointFit:
    prior, n_rows = JointPrior.of(data, options), len(data.column)
    membership = np.column_stack(
        [np.ones(n_rows, np.bool_), data.features.pathways[data.gene], data.marks(slice(None))]
    )
    no_marks = np.zeros((n_rows, 0), np.bool_)
    problem = Problem(
        data.trait, data.runs, data.start, data.column, prior.genes, no_marks, options.maximised
    )
    target = Target(problem, prior.upper, Sets.of(membership), prior.genes.pattern, ("joint",))
    ensemble = Ensemble(target, sampling)
    samples = ensemble.run(*Parameters.of(problem, prior.names, prior.scales))
    models, model_probs = _likeliest_models(ensemble, samples)
    posterior = _Posterior(ensemble, samples)
    posterior.measure_genes()
    within = posterior.measure_rows()
    before = marginals(data, prior, membership)
    genes = SetEvidence(np.log1p(-before.genes), log_null_from_odds(posterior.log_odds))
    errors = posterior.errors / LN10
    findings = Findings(data.gene, genes, errors, within, before.rows, *ensemble.score_tests)
    sets = SetEvidence(np.log1p(-before.sets), posterior.measure_sets(membership))
    sets = _reconcile(sets, findings, membership, data)
    model_probs[~models.any(axis=1)] = np.exp(sets.log_post_null[0])
    order = np.argsort(-model_probs, kind="stable")
    converged = samples.converged and bool(np.all(posterior.errors < _TARGET))
    samples = replace(samples, converged=converged)
    return JointFit(findings, sets, models[order], model_probs[order], samples)


def _likeliest_models(ensemble: Ensemble, samples: Samples) -> tuple[Array, Floats]:
    visits: Counter[int] = Counter()
    gamma = {}
    for state in (sampler.state for sampler in ensemble.samplers):
        for slot in np.flatnonzero(state["model_visits"]):
            key = int(state["model_key"][slot])
            visits[key] += int(state["model_visits"][slot])
            gamma[key] = state["model_gamma"][slot]
    # Where no model is visited twice, the smaller ones are the likelier.
    keys = sorted(visits, key=lambda key: (-visits[key], np.count_nonzero(gamma[key])))[:N_MODELS]
    total = samples.sweeps * len(ensemble.samplers)
    return np.array([gamma[key] for key in keys]), np.array([visits[key] for key in keys]) / total


def _reconcile(sets: SetEvidence, findings: Findings, membership: Bools, data: Data) -> SetEvidence:
    """A set is at least as probable as any gene or row in it, and as a gene if it is one."""
    before, after = sets.log_prior_null.copy(), sets.log_post_null.copy()
    rows, genes = findings.rows, findings.genes
    for k, inside in enumerate(membership.T):
        whole = np.flatnonzero(np.logical_and.reduceat(inside, data.start[:-1]))
        if len(whole) == 1 and data.sizes[whole[0]] == inside.sum():
            before[k], after[k] = genes.log_prior_null[whole[0]], genes.log_post_null[whole[0]]
        bounds = np.append(genes.log_post_null[whole], rows.log_post_null[inside])
        after[k] = bounds.min(initial=after[k])
    return SetEvidence(before, after)


def _mean(batches: Floats) -> Floats:
    mean: Floats = np.maximum(batches.mean(axis=(0, 1)), FLOOR)
    return mean


def _odds_error(chances: Floats) -> Floats:
    """Of the log odds of their mean."""
    return batch_error(chances) / (_mean(chances) * _mean(1 - chances))


class _Posterior:
    """Starts from the chains' estimates, and replaces the doubtful ones by those of paths."""

    def __init__(self, ensemble: Ensemble, samples: Samples) -> None:
        self.ensemble, self.samples = ensemble, samples
        self.problem, self.sampling = ensemble.target.problem, ensemble.sampling
        self.batches = ensemble.target.split(samples.batches)
        self.chance, self.square, self.null, _ = _mean(self.batches.chances)
        self.log_odds = np.log(self.chance) - np.log(self.null)
        self.errors = _odds_error(self.batches.chances[:, :, 0])
        self.paths = Paths(ensemble, self.chance)
        self.nulls: dict[str, Sums] = {}
        self.ratios: dict[str, float] = {}
        self.all_null: dict[tuple[int, ...], float | None] = {}

    def _remember(self, key: str, compute: Callable[[], tuple[float, ...]]) -> Floats:
        return self.sampling.remember(key, lambda: {"values": np.array(compute())})["values"]

    def measure_genes(self) -> None:
        doubtful = self.null < _RARE_NULL
        if not self.sampling.iterations:
            # A gene seen mostly through a few heavy proposals may have heavier ones unseen.
            visits = self.chance * self.samples.sweeps * self.sampling.chains
            doubtful |= (self.chance**2 < 0.02 * self.square) & (visits < 100)
            doubtful |= ~(self.errors < _TARGET)
        with self.sampling.progress("Bayes factors", doubtful.sum()) as advance:
            for g in np.flatnonzero(doubtful).tolist():
                self.log_odds[g], self.errors[g] = self._remember(
                    f"gene {g}",
                    lambda g=g: self._gene_odds(g),  # type: ignore[misc]
                )
                advance(1)

    def _gene_odds(self, g: int) -> tuple[float, float]:
        if found := self.paths.log_odds(g, float(self.log_odds[g])):
            return found
        # The likelihood ratio of association, times its odds when the gene has no effect.
        rows = self.problem.gene == g
        ratio = self.paths.log_ratio(self.paths.leg(f"gene {g}", rows, held=g), TIGHT)
        # Only a probable gene has a say in α and δ.
        has_say = self.chance[g] > 0.02 and not self.ensemble.target.upper.is_fixed
        prior = (self._at_null(rows, exact=True) if has_say else self.batches).chances[:, :, 3, g]
        error = math.hypot(ratio.error, float(_odds_error(prior)))
        return ratio.value + float(logit(_mean(prior))), error

    def _at_null(self, rows: Bools, exact: bool = False) -> Sums:
        """The posterior in which these rows have no effect; `exact` for their gene's prior odds."""
        name, g = _name_of(rows) + "!" * exact, self.problem.gene[rows][0]
        if name not in self.nulls:
            leg = replace(self.paths.leg(name, rows), rate=np.ones(len(self.chance)))
            self.nulls[name] = self.paths.at_null(
                leg,
                int(np.clip(2e7 / self.ensemble.sweep_cost(), 20, 100)),
                lambda sums: not exact or bool(_odds_error(sums.chances[:, :, 3, g]) < 0.06),
            )
        return self.nulls[name]

    def measure_rows(self) -> Within:
        within, twins = self.ensemble.within(self.samples), self.ensemble.twins
        for v in within.doubtful_rows(self.problem, twins).tolist():
            (within.log_zero[twins == v],) = self._remember(
                f"row {v}",
                lambda v=v: (self._row_log_zero(v),),  # type: ignore[misc]
            )
        return within

    def _row_log_zero(self, v: int) -> float:
        rows = np.arange(len(self.problem.gene)) == v
        leg = self.paths.leg(f"row {v}", rows, held=int(self.problem.gene[v]))
        sums = _mean(self.paths.at_null(leg, 25, lambda sums: True).rows[..., v])
        return min(math.log(sums[0] / sums.sum()) - self.paths.log_ratio(leg, LOOSE).value, -3)

    def measure_sets(self, membership: Bools) -> Floats:
        """The log probability that each set is null."""
        chance = np.minimum(_mean(self.batches.sets), 1 - 1e-16)
        log_null = np.log1p(-chance)
        doubtful = batch_error(self.batches.sets) > _TARGET * (1 - chance)
        doubtful |= chance > 1 - _RARE_NULL
        for k in np.flatnonzero(doubtful & (chance > 0.5)).tolist():
            (log_null[k],) = self._remember(
                f"set {k}",
                lambda k=k: (self._set_log_null(k, membership[:, k]),),  # type: ignore[misc]
            )
        return log_null

    def _set_log_null(self, k: int, rows: Bools) -> float:
        """Sets with the same probable genes share one path; the chain at its end does the rest."""
        core = rows & (self.chance > _PROBABLE)[self.problem.gene]
        if core.any():
            rest_null = 1 - float(_mean(self._at_null(core).sets)[k])
            if rest_null > 0.05:
                return self._log_share(core) + math.log(rest_null)
        rest_null = 1 - float(_mean(self._at_null(rows).sets)[k])
        return self._log_share(rows) + math.log(max(rest_null, 1e-3))

    def _log_share(self, rows: Bools) -> float:
        """log Z(these rows have no effect) − log Z."""
        name, genes = _name_of(rows), np.unique(self.problem.gene[rows])
        if self.problem.sizes[genes].sum() == rows.sum() and np.all(self.chance[genes] > _PROBABLE):
            log_null = self._log_all_null(tuple(genes.tolist()))
            if log_null is not None:
                return log_null - float(np.log(_mean(self._at_null(rows).chances)[2, genes]).sum())
        if name not in self.ratios:
            self.ratios[name] = self.paths.log_ratio(self.paths.leg(name, rows), MEDIUM).value
        return -self.ratios[name]

    def _log_all_null(self, genes: tuple[int, ...]) -> float | None:
        """By the chain rule, if handicaps can measure each gene with those before it null."""
        *earlier, g = genes
        if not earlier:
            return float(log_null_from_odds(self.log_odds)[g])
        if genes not in self.all_null:
            before = self._log_all_null(tuple(earlier))
            self.all_null[genes] = None
            if before is not None and (found := self.paths.log_odds(g, self.log_odds[g], earlier)):
                self.all_null[genes] = before - float(np.logaddexp(0, found.value))
        return self.all_null[genes]


def _name_of(rows: Bools) -> str:
    return hashlib.blake2b(rows.tobytes(), digest_size=8).hexdigest()
