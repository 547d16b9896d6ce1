"""`bhgen brsvd`: all variants in one regression."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Floats
from bhgen_cli.cli.run import Run
from bhgen_cli.errors import UsageError
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.study import load_study
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.mcmc.chains import EngineOptions
from bhgen_cli.models.brsvd.analysis import Analysis, VariantResults
from bhgen_cli.models.brsvd.duplicates import report_duplicates
from bhgen_cli.models.brsvd.genome import Genome, Shape, choose_method
from bhgen_cli.models.brsvd.iterative import Workers
from bhgen_cli.models.brsvd.kinship import Trait
from bhgen_cli.models.brsvd.options import BrsvdOptions
from bhgen_cli.models.evidence import LOG10_POSITIVE, BayesFactors, inflation
from bhgen_cli.models.special import neg_log10_p_from_z
from bhgen_cli.text import take

_SHOWN = ["variant_id", "beta", "standard_error", "p_value", "post_mean", "post_sd", "log10_bf"]
_TOP_ROWS = 10


def command(
    run: Run,
    genotypes: GenotypeOptions,
    traits: TraitOptions,
    options: BrsvdOptions,
    chains: EngineOptions,
) -> None:
    """What does each SNP do with all SNPs in the model?

    Fits one Bayesian regression on every variant, for a quantitative or a binary trait. Reports
    the heritability, each variant's posterior effect, and a mixed-model test that allows for
    relatives and ancestry.

    Example: bhgen simulate brsvd --out study && bhgen brsvd --config study.toml
    """
    if chains.engine == "mcmc":
        if options.solver == "iterative":
            raise UsageError("--engine mcmc needs the decomposition. Leave out --solver iterative.")
        options = replace(options, solver="decomposition")
    with run.stage("read"):
        study = load_study(genotypes, traits, run)
    if n_variants := study.genotypes.size_hint:  # too large a study is refused before it is read
        choose_method(Shape(len(study.ids), n_variants, genotypes.dosage), options)
    run.stop_if_dry(
        f"Would regress {study.trait_name} on all variants in {len(study.ids):,} people."
    )
    with run.stage("kinship"):
        genome = Genome(
            lambda: study.genotypes.map(lambda block: block, run.threads),
            options,
            Workers(run.threads, run.seed, run),
        )
    run.diagnostics["solver"] = "iterative" if genome.method == "iterative" else "decomposition"
    with run.stage("fit"):
        design = study.design_on_x if genome.on_x else study.design
        trait = Trait.of(study.trait, study.binary, design.matrix)
        analysis = Analysis(genome, trait, options, run.seed)
        report_duplicates(analysis.fit.kinship, analysis.heritability, study.ids, run)
    if chains.engine == "mcmc":
        with run.stage("sample"):
            run.record_chains(analysis.sample(run.sampling(chains)).samples)
    with run.stage("variants"):
        leading = _write_variants(run, analysis.variants(), genome.shape.n_variants)
    _conclude(run, analysis, leading)


def _columns(results: VariantResults) -> dict[str, Any]:
    neg_log10_p = neg_log10_p_from_z(results.z)
    return results.variants.columns(results.frequency, results.n_called) | {
        "beta": results.z * results.standard_error,
        "standard_error": results.standard_error,
        "p_value": 10**-neg_log10_p,
        "neg_log_10_p_value": neg_log10_p,
        "p_perm": results.p_perm,
        "post_mean": results.post_mean,
        "post_sd": results.post_sd,
        "log10_bf": results.log10_bf,
        **({} if results.n_cases is None else {"n_cases": results.n_cases}),
    }


def _write_variants(run: Run, parts: Iterable[VariantResults], total: int) -> dict[str, Any]:
    """Streams the table. Returns the rows that bf.tsv or the terminal may show."""
    table = run.open_table("variants")
    leading: list[dict[str, Any]] = []
    significance: list[Floats] = []
    squared_error, without_sd = 0.0, 0
    with run.progress("variants", total) as advance:
        for results in parts:
            columns = _columns(results)
            table.append(columns)
            keep = results.log10_bf >= LOG10_POSITIVE
            keep[np.argsort(columns["p_value"])[:_TOP_ROWS]] = True
            leading.append({name: take(pa.array(columns[name]), keep) for name in _SHOWN})
            significance.append(columns["neg_log_10_p_value"])
            squared_error += float(results.z_error @ results.z_error)
            without_sd += int(np.isnan(results.post_sd).sum())
            advance(len(results.z))
    neg_log10_p = np.concatenate(significance)
    run.diagnostics["genomic_inflation"] = inflation(neg_log10_p)
    if squared_error:
        error = run.diagnostics["z_relative_error"] = (squared_error / total) ** 0.5
        run.info(f"The iterative solver leaves a relative error of about {error:.1%} in each z.")
    if untested := int(np.isnan(neg_log10_p).sum()):
        run.info(f"The covariates determine {untested:,} of the variants, whose tests are NA.")
    if without_sd:
        run.warn(
            f"post_sd is NA for {without_sd:,} variants, where the iterative solver cannot measure "
            "it. --solver decomposition gives it exactly."
        )
    return {name: pa.concat_arrays([part[name] for part in leading]) for name in _SHOWN}


def _conclude(run: Run, analysis: Analysis, leading: dict[str, Any]) -> None:
    heritability, parameters = analysis.heritability, analysis.parameters()
    run.write_parameters(parameters)
    run.write_bayes_factors(
        [
            BayesFactors("global", ["all"], [heritability.log10_bf]),
            BayesFactors("variant", leading["variant_id"], leading["log10_bf"]),
        ]
    )
    h2 = parameters[0]
    scale = " on the liability scale" if analysis.fit.kinship.trait.binary else ""
    summary = (
        f"Heritability{scale} is {h2.mean:.3f} (95% interval {h2.lower:.3f} to {h2.upper:.3f})."
        if h2.sd
        else f"--prior-scale fixes the heritability{scale} at {h2.mean:.3f}."
    )
    if heritability.log10_bf < LOG10_POSITIVE:
        summary += " The data give little or no evidence that the trait is heritable."
    if h2.sd and not analysis.sampled and heritability.plug_in != heritability.estimate:
        run.info(
            f"The REML estimate of h2, {heritability.estimate:.3f}, is at one side of its "
            "posterior, so post_mean and post_sd use the posterior mean."
        )
    run.conclude(summary, leading, by=-np.asarray(leading["p_value"]))
