"""bhgen ibri"""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from bhgen_cli.arrays import Columns, Floats
from bhgen_cli.cli.inflation import report_inflation
from bhgen_cli.cli.run import Run
from bhgen_cli.cli.shards import ShardOptions, gather, learn_or_load
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.annotations import AnnotationOptions
from bhgen_cli.io.genes import GeneOptions
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.ibri import plan as plans
from bhgen_cli.io.ibri import tables as rows_of
from bhgen_cli.io.ibri.inputs import Inputs, Sources, read_inputs
from bhgen_cli.io.pathways import PathwayOptions
from bhgen_cli.io.study import Study, load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.mcmc.chains import ChainOptions
from bhgen_cli.models.evidence import FDR_LEVEL, LOG10_POSITIVE, BayesFactors, Level, Parameter
from bhgen_cli.models.ibri.joint import fit_jointly
from bhgen_cli.models.ibri.learn import learn
from bhgen_cli.models.ibri.prior import IbriOptions
from bhgen_cli.models.ibri.scan import Scan, scan_genes
from bhgen_cli.models.ibri.trait import Trait
from bhgen_cli.models.regression import fit_null, has_long_tails, with_normal_residuals
from bhgen_cli.models.sets import GeneResults, SetEvidence
from bhgen_cli.models.special import neg_log10_p_from_z
from bhgen_cli.options import option
from bhgen_cli.resources import require_memory
from bhgen_cli.text import counted, take

MOST_JOINT_ROWS = 50_000
# An excess kurtosis that even a strong gene seldom gives a trait with normal errors.
_LONG_TAILS = 2
_ENOUGH_FOR_INFLATION = 200
_INFLATION_ADVICE = (
    "Unless much of that is real signal, relatives or ancestry also inflate the Bayes factors: "
    "remove relatives, and give principal components with --covar."
)
_SET_LEVELS: tuple[Level, ...] = ("global", "pathway", "annotation")
_SHOWN = (
    "gene",
    "n_variants",
    "log10_bf",
    "post_prob",
    "post_mean",
    "post_n_included",
    "top_variant",
)


@dataclass(frozen=True)
class RareGenotypeOptions(GenotypeOptions):
    """Genotypes"""

    max_maf: float = option(0.05, "Highest minor allele frequency.", above=0, at_most=0.5)


def command(
    run: Run,
    genotypes: RareGenotypeOptions,
    traits: TraitOptions,
    genes: GeneOptions,
    pathways: PathwayOptions,
    annotations: AnnotationOptions,
    options: IbriOptions,
    chains: ChainOptions,
    sharding: ShardOptions,
) -> None:
    """Finds the genes that hold rare risk variants, and which variants they are.

    Each gene has one effect, shared by the variants in its risk index. Bayes factors for the
    study, pathways, annotations, genes and variants average over which variants those are.

    Example: bhgen simulate ibri --out sim && bhgen ibri --config sim.toml
    """
    if not options.scan and sharding != ShardOptions():
        raise UsageError(
            "--shard, --fit-only and --hyper need --scan: a joint fit cannot be split."
        )
    if pathways.pathways and not genes.genes:
        raise UsageError("--pathways groups genes. Give the genes with --genes.")
    with run.stage("read"):
        study = load_study(genotypes, traits, run, shard=sharding.part)
    if not study.binary and options.long_tails == "normalise":
        study = _without_long_tails(run, study)
    sources = Sources(genotypes, genes, pathways, annotations)
    analysis = _Analysis(run, study, sources, options, chains, sharding)
    if sharding.part:
        analysis.scan_shard()
    elif options.scan:
        analysis.scan_all()
    else:
        analysis.fit_jointly()


def _without_long_tails(run: Run, study: Study) -> Study:
    """Otherwise every gene in which an outlier has a private variant would look associated."""
    null = fit_null(study.design.matrix, study.trait, binary=False)
    if not has_long_tails(null.residuals, _LONG_TAILS):
        return study
    run.warn(
        f"{study.trait_name} has outliers or a long tail, so its residuals are replaced by normal "
        "scores of the same spread. --long-tails keep analyses it as it is."
    )
    return replace(study, trait=with_normal_residuals(null))


@dataclass
class _Analysis:
    run: Run
    study: Study
    sources: Sources
    options: IbriOptions
    chains: ChainOptions
    sharding: ShardOptions

    def __post_init__(self) -> None:
        self.trait = self._trait(on_x=False)
        if self.trait.n_separated:
            self.run.warn(
                f"The covariates predict the status of {self.trait.n_separated:,} people exactly. "
                "They tell nothing about genes, and the effects that they leave open are NA."
            )

    def _trait(self, on_x: bool) -> Trait:
        design = self.study.design_on_x if on_x else self.study.design
        return Trait.of(design, self.study.trait, self.study.binary, self.options.maximised)

    def _read(self) -> Inputs:
        with self.run.stage("read"):
            inputs = read_inputs(self.sources, self.study, self.trait, self.run.threads, self.run)
        self.run.info(f"{_size(inputs)}.")
        return inputs

    def fit_jointly(self) -> None:
        run, inputs = self.run, self._read()
        data, rows = inputs.data, len(inputs.data.column)
        if rows > MOST_JOINT_ROWS:
            raise DataError(
                f"{_size(inputs)} are more than the {MOST_JOINT_ROWS:,} that a joint fit takes. "
                "Use --scan with --genes, or a --region."
            )
        size = self.chains.chains * (4000 * rows + 40_000 * len(data.genes) + 2e7)
        require_memory(int(size), f"A joint fit of {_size(inputs)}", "Use --scan.")
        run.stop_if_dry(f"Would fit {_size(inputs)} jointly.")
        if inputs.genes_on_x().any():
            data = replace(data, trait=self._trait(on_x=True))
        with run.stage("fit"):
            fit = fit_jointly(data, self.options, run.sampling(self.chains))
        run.record_chains(fit.samples)
        run.write_table("models", rows_of.models(inputs, fit.models, fit.model_probs))
        tables = {
            "variants": rows_of.variants(inputs, fit.findings),
            "genes": rows_of.genes(inputs, fit.findings),
            "sets": rows_of.sets(np.arange(len(fit.sets.log_prior_null)), fit.sets),
        }
        parameters = {p.name: p for p in [*data.trait.null_parameters(), *fit.samples.parameters()]}
        self._gather(inputs, tables, [astuple(p) for p in parameters.values()])

    def _scan(self, inputs: Inputs) -> Scan:
        on_x = inputs.genes_on_x()
        trait_on_x = self._trait(on_x=True) if on_x.any() else self.trait
        return Scan(inputs.data, self.options, self.run.sampling(self.chains), on_x, trait_on_x)

    def _settings(self) -> dict[str, Any]:
        """What a plan holds for."""
        annotations = self.sources.annotations
        return {
            "model": [self.options.prior, self.options.direction, self.options.likelihood],
            "annotations": [len(annotations.annot), *annotations.annot_name],
        }

    def _plan(self, learn_plan: Callable[[], dict[str, Any]]) -> plans.Plan:
        plan = learn_or_load(self.run, self.sharding, lambda: self._settings() | learn_plan())
        if any(plan.get(name) != value for name, value in self._settings().items()):
            raise DataError(plans.MISMATCH)
        return plan

    def scan_all(self) -> None:
        inputs = self._read()
        self.run.stop_if_dry(f"Would scan {_size(inputs)}.")
        scan = self._scan(inputs)
        plan = self._plan(lambda: plans.make_plan(inputs, learn(scan)))
        self._finish_scan(inputs, scan, plan, *plans.learned_from(plan, inputs.data))

    def scan_shard(self) -> None:
        plan = self._plan(dict)
        with self.run.stage("read"):
            shard = plans.Shard(plan, self.sources, self.run)
            inputs, alpha, activity = shard.read(self.study, self.trait, self.run.threads)
        self.run.stop_if_dry(f"Would scan {_size(inputs)}.")
        self._finish_scan(inputs, self._scan(inputs), plan, alpha, activity)

    def _finish_scan(
        self, inputs: Inputs, scan: Scan, plan: plans.Plan, alpha: Floats, activity: Floats
    ) -> None:
        with self.run.stage("fit"):
            fit = scan_genes(scan, alpha, activity)
        self.run.count("genes fitted by MCMC", int(fit.by_chain.sum()))
        self.run.mark_unconverged(int(np.sum(~fit.converged)), "genes")
        tables = {
            "variants": rows_of.variants(inputs, fit.findings),
            "genes": rows_of.genes(inputs, fit.findings),
            "sets": rows_of.scanned_sets(inputs, fit),
        }
        covariates = [astuple(parameter) for parameter in self.trait.null_parameters()]
        self._gather(inputs, tables, covariates + plan["parameters"])

    def _gather(self, inputs: Inputs, tables: Mapping[str, Columns], parameters: list[Any]) -> None:
        self.run.count("genes", len(inputs.data.genes))
        self.run.count("variants", len(inputs.data.column))
        context = {"sets": rows_of.set_labels(inputs), "parameters": parameters}
        gather(self.run, self.sharding, finish, tables, context)


def _size(inputs: Inputs) -> str:
    data = inputs.data
    return f"{counted(len(data.column), 'variant')} in {counted(len(data.genes), 'gene')}"


def finish(run: Run, tables: Mapping[str, Columns], context: Mapping[str, Any]) -> None:
    variants, rows = dict(tables["variants"]), tables["genes"]
    z = variants.pop("z")
    if np.count_nonzero(~np.isnan(z)) >= _ENOUGH_FOR_INFLATION:
        report_inflation(run, neg_log10_p_from_z(z[~np.isnan(z)]), _INFLATION_ADVICE)
    evidence = SetEvidence(rows["log_prior_null"], rows["log_post_null"])
    rest = ("log10_bf_mcse", "post_mean", "post_sd", "post_n_included", "top_variant")
    genes = GeneResults(
        rows["gene"], rows["n_variants"], evidence, *(rows[k] for k in rest)
    ).columns()
    run.write_table("variants", variants)
    run.write_table("genes", genes)
    sets = _set_bayes_factors(tables["sets"], context["sets"])
    listed = ~(variants["log10_bf_within_gene"] < LOG10_POSITIVE)
    numbers = (variants[name][listed] for name in ("log10_bf", "prior_prob", "post_prob"))
    single = BayesFactors("variant", take(variants["variant_id"], listed), *numbers)
    run.write_bayes_factors([*sets, evidence.bayes_factors("gene", rows["gene"]), single])
    run.write_parameters([Parameter.stored(values) for values in context["parameters"]])
    _conclude(run, genes)


def _set_bayes_factors(parts: Columns, labels: list[list[str]]) -> list[BayesFactors]:
    before, after = (
        np.bincount(parts["set"], parts[name], len(labels)).astype(np.float64)
        for name in ("log_prior_null", "log_post_null")
    )
    levels = []
    for level in _SET_LEVELS:
        chosen = np.flatnonzero([label[0] == level for label in labels] & (before < 0))
        evidence = SetEvidence(before, after).take(chosen)
        levels.append(evidence.bayes_factors(level, [labels[k][1] for k in chosen]))
    return levels


def _conclude(run: Run, genes: Columns) -> None:
    log10_bf, found = genes["log10_bf"], int(np.sum(genes["fdr"] <= FDR_LEVEL))
    tested = counted(len(log10_bf), "gene")
    summary = f"Associated at a false discovery rate of {FDR_LEVEL:.0%}: {found:,} of {tested}."
    if len(log10_bf):
        best = np.argmax(log10_bf)
        name, strength = genes["gene"][best], log10_bf[best]
        summary += f" The strongest is {name}, with a log10 Bayes factor of {strength:.2f}."
    run.conclude(summary, {name: genes[name] for name in _SHOWN}, by=log10_bf)
