"""bhgen mixprior"""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bhgen_cli.arrays import Array, Columns, Floats
from bhgen_cli.cli.inflation import report_inflation
from bhgen_cli.cli.run import Run
from bhgen_cli.cli.shards import Json, ShardOptions, gather, learn_or_load
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.mixprior.components import read_components
from bhgen_cli.io.mixprior.earlier_study import (
    EarlierOptions,
    EarlierStudy,
    Joined,
    is_light,
    read_earlier_study,
)
from bhgen_cli.io.mixprior.estimates import EstimateOptions
from bhgen_cli.io.mixprior.scan import ScanSource, open_scan
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import EngineOptions
from bhgen_cli.models.evidence import FDR_LEVEL, BayesFactors, Parameter, posterior_fdr
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS, Components
from bhgen_cli.models.mixprior.posterior import MixtureSampler
from bhgen_cli.models.mixprior.scan import Scan
from bhgen_cli.models.mixprior.weights import (
    FEWEST_TO_LEARN,
    LearnedWeights,
    PriorEvidence,
    fixed_weights,
    learn_weights,
    should_learn,
)
from bhgen_cli.models.special import LN10, logit
from bhgen_cli.options import option
from bhgen_cli.parallel import both
from bhgen_cli.resources import require_memory
from bhgen_cli.text import counted
from bhgen_cli.variants import Variants

_PRIOR_EVIDENCE = "prior_neg_log_10_p_value"


@dataclass(frozen=True)
class PriorOptions:
    """Mixture prior"""

    components: str = option(
        "gwas",
        "Sizes of protective, null and risk effects: gwas, paper1 to paper4, flat, or a TOML file.",
        metavar="NAME|FILE",
        paper="paper1",
        keywords=tuple(NAMED_COMPONENTS),
    )
    weights: Literal["auto", "learned", "fixed"] = option(
        "auto",
        "Learn what the earlier study is worth, or use the paper's rule. "
        f"auto learns from {FEWEST_TO_LEARN:,} variants or more, or if that rule fits badly.",
        paper="fixed",
    )
    strength: float = option(
        100.0,
        "The weights' Dirichlet prior counts as this many variants.",
        metavar="T",
        at_least=0.01,
        at_most=1e9,
    )


def command(
    run: Run,
    genotypes: GenotypeOptions,
    traits: TraitOptions,
    estimates: EstimateOptions,
    earlier: EarlierOptions,
    options: PriorOptions,
    engine: EngineOptions,
    sharding: ShardOptions,
) -> None:
    """What does each SNP do, given a linkage scan or an earlier GWAS?

    Gives each variant the ordinary association test and a posterior under a mixture of
    protective, null and risk effects, weighted by the earlier study. People must be unrelated.

    Example: bhgen simulate mixprior --out sim && bhgen mixprior --vcf sim.vcf.gz
    --pheno sim.pheno.tsv --prior-gwas sim.prior.tsv --out results/mixprior
    """
    components = read_components(options.components, run)
    if components.single and (earlier.linkage or earlier.prior_gwas):
        raise UsageError("--components flat has no weights for an earlier study to inform.")
    with run.stage("read"):
        account = Ledger(run.threads)
        source, study = both(
            lambda: open_scan(genotypes, traits, estimates, sharding.part, run),
            lambda: read_earlier_study(earlier, account),
            run.threads if is_light(earlier) else 1,
        )
        run.absorb(account)
    analysis = _Analysis(run, source, study, components, options)
    del study  # so that deleting `analysis` frees it
    if run.options.dry_run:
        variants = source.variants()
        analysis.join(variants)
        run.stop_if_dry(
            f"Would fit {len(variants):,} variants with {options.components} components."
        )
    hyper = analysis.hyper(sharding)
    weights, evidence = analysis.weights(hyper)
    with run.stage("posterior"):
        posterior = _posterior(run, analysis, weights, engine)
    rows = _rows(analysis.scan, posterior)
    if analysis.earlier:
        rows[_PRIOR_EVIDENCE] = evidence.neg_log10_p
    context = {
        "single": components.single,
        "learned": hyper.get("learned") if analysis.may_learn else None,
        "covariates": [astuple(parameter) for parameter in source.parameters()],
    }
    del analysis  # frees the likelihoods before the tables are formatted
    gather(run, sharding, finish, {"variants": rows}, context)


@dataclass
class _Analysis:
    run: Run
    source: ScanSource
    earlier: EarlierStudy | None
    components: Components
    options: PriorOptions

    @property
    def may_learn(self) -> bool:
        return self.options.weights != "fixed" and not self.components.single

    @cached_property
    def scan(self) -> Scan:
        with self.run.stage("likelihoods"):
            return self.source.scan(self.components.curves, self.run.threads)

    @cached_property
    def parts(self) -> Floats:
        return self.scan.within_components(self.components, self.run.threads)

    @cached_property
    def joined(self) -> Joined | None:
        with self.run.stage("join"):
            return self.join(self.scan.variants)

    def join(self, variants: Variants) -> Joined | None:
        if self.earlier is None or not len(variants):
            return None
        joined = self.earlier.join(variants)
        try:
            joined.check(self.run)
        except DataError as error:
            # One shard may well lie outside the earlier study. All of them together may not.
            covered = ~np.isnan(joined.evidence(False).neg_log10_p)
            if self.run.resolved["shard"] is None or covered.mean() > 0.5:
                raise
            self.run.warn(f"In shard {self.run.resolved['shard']}: {error}")
        return joined

    def evidence(self, strands_agree: bool) -> PriorEvidence:
        if self.joined is None:
            return PriorEvidence.none(len(self.scan))
        return self.joined.evidence(strands_agree)

    def hyper(self, sharding: ShardOptions) -> Json:
        """What all shards must share: the learned weights, and whether strands can be trusted."""
        settings = {
            "components": self.components.table.tolist(),
            "weights": self.options.weights,
            "strength": self.options.strength,
            "earlier study": self.earlier and self.earlier.kind,
        }
        needed = self.may_learn or (self.earlier and self.earlier.strands_matter)
        if not sharding.part and not sharding.hyper:
            _ = self.scan, self.joined  # so that their time is not counted as learning
        values = learn_or_load(
            self.run, sharding, (lambda: settings | self._learn()) if needed else None
        )
        for name, value in settings.items():
            if values and values.get(name) != value:
                raise DataError(
                    f"{sharding.hyper} was learned with another choice of {name}. "
                    "Run --fit-only with the options of this run."
                )
        return values

    def _learn(self) -> Json:
        strands_agree = self.joined is not None and self.joined.strands_agree()
        learned = None
        if self.may_learn:
            data = self.parts[:, :, 0], self.evidence(strands_agree)
            if self.options.weights == "learned" or should_learn(*data):
                learned = asdict(learn_weights(*data, self.options.strength, self.run.threads))
        return {"strands_agree": strands_agree, "learned": learned}

    def weights(self, hyper: Json) -> tuple[Floats, PriorEvidence]:
        learned = self.may_learn and hyper.get("learned") and _learned(hyper["learned"])
        evidence = self.evidence(bool(hyper.get("strands_agree")))
        if self.components.single:
            return np.tile([0.5, 0, 0.5], (len(self.scan), 1)), evidence
        self.run.diagnostics["weights"] = "learned" if learned else "fixed"
        if learned:
            few = self.options.weights == "auto" and learned.sizes.sum() < FEWEST_TO_LEARN
            why = ", as too few are associated for the paper's fixed rule" if few else ""
            self.run.info(f"Weights: learned from {learned.sizes.sum():,} variants{why}.")
            return learned(evidence), evidence
        why = f", as there are fewer than {FEWEST_TO_LEARN:,} variants" if self.may_learn else ""
        self.run.info(f"Weights: fixed by the paper's rule{why}.")
        if self.earlier and not self.may_learn:
            self.run.warn(
                "Fixed weights call about a third of the variants associated beforehand, so "
                "pp_null and fdr are too small for a genome scan. log10_bf does not rest on that."
            )
        return fixed_weights(evidence), evidence


def _learned(values: Json) -> LearnedWeights:
    try:
        return LearnedWeights.of(values)
    except KeyError, TypeError, ValueError:
        raise DataError(
            "The weights in the --hyper file are damaged. Run --fit-only again."
        ) from None


def _posterior(
    run: Run, analysis: _Analysis, weights: Floats, engine: EngineOptions
) -> dict[str, Array]:
    if engine.engine == "fast":
        return analysis.scan.integrate(analysis.components, analysis.parts, weights, run.threads)
    draws = engine.chains * (engine.iterations or 0) * run.threads
    require_memory(8 * draws, "Keeping the draws", "Lower --iterations.")
    sampler = MixtureSampler(analysis.components, analysis.options.strength, run.sampling(engine))
    return analysis.scan.sample(sampler, weights)


def _rows(scan: Scan, posterior: dict[str, Array]) -> dict[str, Any]:
    others = dict(scan.ordinary)
    rows = scan.variants.columns(others.pop("effect_allele_frequency"), others.pop("n"))
    rows |= {name: others.pop(name) for name in ("beta", "standard_error")}
    neg_log10_p = others.pop("neg_log_10_p_value")
    rows |= {"p_value": 10.0**-neg_log10_p, "neg_log_10_p_value": neg_log10_p}
    return rows | posterior | others


def finish(run: Run, tables: Mapping[str, Columns], context: Mapping[str, Any]) -> None:
    rows = dict(tables["variants"])
    count = len(rows["beta"])
    if _PRIOR_EVIDENCE in rows and "shard" not in run.extra_record:
        _require_overlap(rows[_PRIOR_EVIDENCE])
    if "converged" in rows:
        run.mark_unconverged(int(count - rows.pop("converged").sum()), "variants")
    # A prior with no null component has no probability of association, and so no false discovery.
    p_null = np.full(count, np.nan) if context["single"] else rows["pp_null"]
    prior = None if context["single"] else 1 - rows["prior_null"]
    fdr, names = posterior_fdr(p_null), list(rows)
    names.insert(names.index("log10_bf") + 1, "fdr")
    rows["fdr"] = fdr
    run.write_table("variants", {name: rows[name] for name in names})
    run.write_bayes_factors(
        [BayesFactors("variant", rows["variant_id"], rows["log10_bf"], prior, 1 - p_null)]
    )
    parameters = [Parameter.stored(values) for values in context["covariates"]]
    if context["learned"]:
        learned = _learned(context["learned"])
        parameters = learned.parameters() + parameters
        run.write_table("weights", learned.columns())
    run.write_parameters(parameters)
    _conclude(run, rows, context["single"])


def _require_overlap(evidence: Floats) -> None:
    if np.isnan(evidence).all():
        raise DataError(
            "The earlier study has no variants in common with any shard. "
            "Check its genome build and the style of its ids."
        )


def _conclude(run: Run, rows: Columns, single: bool) -> None:
    report_inflation(
        run,
        rows["neg_log_10_p_value"],
        "Relatives, population structure or polygenicity can cause that. For relatives, run "
        "brsvd --loco and give its table to --sumstats.",
    )
    summary, odds = f"Fitted {counted(len(rows['beta']), 'variant')}.", rows["log10_bf"]
    if not single:
        found = np.count_nonzero(rows["fdr"] <= FDR_LEVEL)
        summary += f" Associated at a false discovery rate of {FDR_LEVEL:.0%}: {found:,}."
        odds = LN10 * odds - logit(rows["prior_null"])
    shown = (
        "variant_id",
        "beta",
        "p_value",
        "prior_null",
        "pp_null",
        "post_mean",
        "log10_bf",
        "fdr",
    )
    run.conclude(summary, {name: rows[name] for name in shown}, by=odds)
