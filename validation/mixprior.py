"""mixprior against full refits, plink2 and JAGS, and its error rates in simulation."""

import json
import subprocess
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import have, rscript
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.evidence import posterior_fdr
from bhgen_cli.models.mixprior.components import NAMED_COMPONENTS
from bhgen_cli.models.mixprior.curves import Curves
from bhgen_cli.models.mixprior.likelihood import null_model
from bhgen_cli.models.mixprior.posterior import MixtureSampler, by_quadrature, within_components
from bhgen_cli.models.mixprior.weights import (
    PriorEvidence,
    fixed_weights,
    learn_weights,
    should_learn,
)
from bhgen_cli.models.regression import Design
from bhgen_cli.models.special import LN10, log_normal_cdf, neg_log10_p_from_z
from bhgen_cli.simulate.mixprior import Scenario, SimulatedStudy
from tests.reference import mixprior as reference
from validation.harness import SHARED, Check, bhgen, table

GWAS = NAMED_COMPONENTS["gwas"]
UNINFORMED = [0.01, 0.98, 0.01]


class Found(NamedTuple):
    true: int
    false: int

    @property
    def false_share(self):
        return self.false / (self.true + self.false)


def posterior(curves, components=GWAS, weights=UNINFORMED):
    weights = np.broadcast_to(weights, (len(curves), 3)).copy()
    return by_quadrature(curves, components, within_components(curves, components), weights)


def design_of(covariates):
    return Design.of(covariates, list(map(str, range(covariates.shape[1])))).matrix


def genotypes_of(study):
    return GenotypeBlock.concat([GenotypeBlock.from_counts(counts) for counts in study.blocks()])


def fit(study, block, components=GWAS):
    binary = study.scenario.case_share is not None
    return null_model(design_of(study.covariates), study.trait, binary).test(
        block, components.curves
    )


def earlier_evidence(study, kind, informative):
    if kind == "gwas":
        beta, error = study.estimates(study.scenario.samples, "earlier", informative)
        return PriorEvidence(neg_log10_p_from_z(beta / error), beta / error)
    markers, lod = study.linkage(informative)
    lod = np.interp(np.arange(len(study.beta)), markers, lod)
    z = np.sign(lod) * np.sqrt(2 * LN10 * np.abs(lod))
    return PriorEvidence(-log_normal_cdf(-z) / LN10, np.zeros(len(z)))


def discoveries(kind, replicates, learned=True):
    """At an FDR of 0.1: with no earlier study, a helpful one, and a useless one."""
    totals = np.zeros((3, 2), int)
    for seed in range(replicates):
        study = SimulatedStudy(Scenario(2000, 10_000, 200, linked=kind == "linkage", seed=seed))
        curves = fit(study, genotypes_of(study)).curves
        parts = within_components(curves, GWAS)
        priors = [earlier_evidence(study, kind, informative) for informative in (True, False)]
        for total, evidence in zip(totals, [PriorEvidence.none(len(curves)), *priors], strict=True):
            rule = learn_weights(parts[:, :, 0], evidence, 100) if learned else fixed_weights
            pp_null = by_quadrature(curves, GWAS, parts, rule(evidence))["pp_null"]
            total += np.bincount(study.beta[posterior_fdr(pp_null) <= 0.1] == 0, minlength=2)
    return [Found(*total) for total in totals]


def small_study_false_share(variants, kind, informative, replicates):
    """The mean false share at an FDR of 0.1 under `--weights auto`, with 5% of SNPs associated."""
    shares = []
    for seed in range(1000, 1000 + replicates):
        scenario = Scenario(2000, variants, variants // 20, linked=kind == "linkage", seed=seed)
        study = SimulatedStudy(scenario)
        curves = fit(study, genotypes_of(study)).curves
        parts, evidence = (
            within_components(curves, GWAS),
            earlier_evidence(study, kind, informative),
        )
        data = parts[:, :, 0], evidence
        rule = learn_weights(*data, 100) if should_learn(*data) else fixed_weights
        found = posterior_fdr(by_quadrature(curves, GWAS, parts, rule(evidence))["pp_null"]) <= 0.1
        shares.append(np.sum(study.beta[found] == 0) / max(found.sum(), 1))
    return np.mean(shares)


def tail_rates(fits):
    bayes_factor = 10 ** posterior(fits.curves)["log10_bf"]
    rates = {f"p < {level}": np.mean(10**-fits.neg_log10_p < level) for level in (0.05, 0.001)}
    rates |= {f"BF > {size}": np.mean(bayes_factor > size) for size in (10, 100)}
    return rates | {"mean BF": bayes_factor.mean()}


def null_rates(case_share, covariates, variants):
    study = SimulatedStudy(Scenario(400, variants, 0, covariates, case_share, missing=0.02))
    return tail_rates(fit(study, genotypes_of(study)))


def long_tail_rates(traits):
    """Frequencies from 0.001 in 1,000 people, with log-normal traits that they do not affect."""
    block = genotypes_of(SimulatedStudy(Scenario(1000, 10_000, 0, min_maf=0.001, missing=0.02)))
    rng = np.random.default_rng(1)
    nulls = (
        null_model(design_of(rng.normal(size=(1000, 2))), rng.lognormal(size=1000), False)
        for _ in range(traits)
    )
    return pd.DataFrame(tail_rates(null.test(block, GWAS.curves)) for null in nulls).mean()


def posterior_coverage(variants):
    """How often an effect drawn from the prior lies below each reported quantile."""
    study = SimulatedStudy(Scenario(600, variants, variants))
    found = posterior(fit(study, genotypes_of(study)).curves, weights=[0.5, 0, 0.5])
    return [np.mean(study.beta < found[name]) for name in ("ci_lower", "post_median", "ci_upper")]


def error_rates():
    for kind in ("gwas", "linkage"):
        alone, helped, misled = discoveries(kind, replicates=25)
        name = {"gwas": "earlier GWAS", "linkage": "linkage scan"}[kind]
        yield Check(f"True SNPs with a helpful {name}, over none", helped.true / alone.true, 1.15)
        yield Check(f"True SNPs with a useless {name}, over none", misled.true / alone.true, 0.95)
        for label, found in (("no", alone), ("a helpful", helped), ("a useless", misled)):
            yield Check(f"False share at fdr 0.1, {label} {name}", found.false_share, high=0.12)
        for variants in (20, 100, 500):
            worst = max(small_study_false_share(variants, kind, use, 200) for use in (True, False))
            label = (
                f"Mean false share at fdr 0.1, {variants} variants, the worse of a helpful and a"
            )
            yield Check(f"{label} useless {name}", worst, high=0.12)
    misled = discoveries("linkage", replicates=3, learned=False)[2]
    yield Check("False share at fdr 0.1, a useless scan, --weights fixed", misled.false_share)
    rates, name = long_tail_rates(traits=40), "Null log-normal traits, rare variants"
    for tail, most in (("p < 0.05", 0.06), ("p < 0.001", 0.0015), ("BF > 10", 0.1)):
        yield Check(f"{name}: {tail}", rates[tail], high=most)
    lower, _, upper = posterior_coverage(20_000)
    yield Check("Coverage of the 95% interval", upper - lower, 0.94, 0.96)


def accuracy():
    designs = {
        "20 cases and 20 controls": Scenario(40, 150, 50, min_maf=0.02),
        "1:20, rare variants": Scenario(2100, 150, 50, 0, 1 / 21, 0.0005, 0.02),
        "1:20, rare variants, 10 covariates": Scenario(2100, 150, 50, 10, 1 / 21, 0.0005, 0.02),
        "1:1, 10 covariates": Scenario(2000, 150, 50, 10, 0.5, 0.005, 0.02),
    }
    for name, scenario in designs.items():
        study = SimulatedStudy(scenario)
        block, design = genotypes_of(study), design_of(study.covariates)
        block = block.take(block.varies())
        fits = {key: fit(study, block, NAMED_COMPONENTS[key]) for key in ("gwas", "paper1")}
        found = {key: posterior(fits[key].curves, NAMED_COMPONENTS[key]) for key in fits}
        beta_error = bf_error = 0
        for v, genotype in enumerate(block.dense(np.float64, "nan")[fits["gwas"].testable]):
            if not fits["gwas"].firth[v]:
                beta, error, _ = reference.logistic_test(design, study.trait, genotype)
                beta_error = max(beta_error, abs(fits["gwas"].beta[v] - beta) / error)
            if v % 3:
                continue
            if scenario.covariates:
                likelihood = reference.laplace_likelihood(design, study.trait, genotype)
            else:
                likelihood = reference.table_likelihood(study.trait, genotype, 6)
            for key in fits:
                components = NAMED_COMPONENTS[key].table
                exact = reference.posterior(likelihood, components, np.array(UNINFORMED))[
                    "log10_bf"
                ]
                error = abs(found[key]["log10_bf"][v] - exact) / (0.03 + 0.01 * abs(exact))
                bf_error = max(bf_error, error)
        yield Check(f"Largest error of beta in standard errors, {name}", beta_error, high=0.05)
        yield Check(f"Largest error of log10_bf over 0.03 + 1%, {name}", bf_error, high=1)


def engines():
    paper = NAMED_COMPONENTS["paper1"]
    study = SimulatedStudy(Scenario(2000, 500, 100))
    for name in ("gwas", "paper1"):
        components = NAMED_COMPONENTS[name]
        curves = fit(study, genotypes_of(study), components).curves
        weights, names = np.tile(UNINFORMED, (500, 1)), list(map(str, range(500)))
        sampled = MixtureSampler(components, 100, Sampling()).sample(curves, weights, names)
        exact = posterior(curves, components)
        for column in ("pp_null", "log10_bf"):
            gap = np.abs(sampled[column] - exact[column]).max()
            yield Check(f"Largest gap between the engines in {column}, {name}", gap, high=0.03)
    small_effect = Curves.normal(np.log([1.1]), np.log([1.1]) / 9.58)
    for name, components in (("paper1", paper), ("gwas", GWAS)):
        log10_bf = posterior(small_effect, components)["log10_bf"][0]
        yield Check(f"log10_bf of an odds ratio of 1.1 at p = 1e-21, {name}", log10_bf)


def against_jags():
    paper, weights = NAMED_COMPONENTS["paper1"], [0.1, 0.8, 0.1]
    for cases, totals in (([4, 10, 6], [15, 17, 8]), ([450, 440, 110], [980, 840, 180])):
        peer = rscript(reference.jags_code(cases, totals, weights, 10**6), ["rjags"])
        if peer is None:
            return
        trait = np.concatenate([np.arange(n) < y for y, n in zip(cases, totals, strict=True)])
        block = GenotypeBlock.from_counts(np.repeat(np.int8([0, 1, 2]), totals)[None])
        fits = null_model(np.ones((len(trait), 1)), 1.0 * trait, True).test(block, paper.curves)
        ours, jags = posterior(fits.curves, paper, weights), json.loads(peer.stdout)
        gap = max(abs(ours[name][0] - value) for name, value in jags.items() if name in ours)
        yield Check(
            f"Largest gap from JAGS in any summary, paper1, n = {len(trait)}", gap, high=0.02
        )


def against_plink(work):
    for kind, suffix in (("binary", "logistic.hybrid"), ("quantitative", "linear")):
        prefix = work / f"mixprior-{kind}"
        options = ["--trait-type", kind, "--covariates", 10, "--missing", 0.05, "--min-maf", 0.01]
        bhgen("simulate", "mixprior", *options, "--format", "pgen", "--out", prefix)
        bhgen("mixprior", "--config", f"{prefix}.toml")
        inputs = [
            "--pfile",
            prefix,
            "--pheno",
            f"{prefix}.pheno.tsv",
            "--covar",
            f"{prefix}.covar.tsv",
        ]
        test = ["--1", "--glm", "hide-covar", "omit-ref", "--threads", "1", "--memory", "1000"]
        subprocess.run(["plink2", *inputs, *test, "--out", prefix], check=True, capture_output=True)
        ours = table(f"{prefix}.result.variants.tsv")
        peer = pd.read_csv(f"{prefix}.trait.glm.{suffix}", sep="\t")
        beta, error = (
            (np.log(peer.OR), peer["LOG(OR)_SE"]) if "OR" in peer else (peer.BETA, peer.SE)
        )
        gap = ((ours.beta - beta).abs() / error).max()
        yield Check(f"Largest gap from plink2's beta in standard errors, {kind}", gap, high=0.05)
        yield Check(
            f"Variants whose n is not plink2's, {kind}", (ours.n != peer.OBS_CT).sum(), high=0
        )


def real_genotypes():
    """Sequence data, where most variants are rare, with traits that are noise."""
    options = GenotypeOptions(vcf=(SHARED / "data" / "1kg-chr20-seq" / "reference.vcf.gz",))
    block = open_genotypes(options, Ledger()).read_all()
    common = np.minimum(block.frequency, 1 - block.frequency) >= 0.05
    for name, share in (("1:1", 0.5), ("1:9", 0.1), ("quantitative", None)):
        studies = [
            SimulatedStudy(Scenario(block.n_samples, 1, 0, 3, share, seed=s)) for s in range(20)
        ]
        for label, rows in (("MAF ≥ 5%", common), ("MAF < 5%", ~common)):
            part = block.take(rows)
            rates = pd.DataFrame([tail_rates(fit(study, part)) for study in studies]).mean()
            prefix = f"Null traits on real genotypes, {name}, {label}"
            yield Check(f"{prefix}: p < 0.05", rates["p < 0.05"], high=0.065)
            yield Check(f"{prefix}: p < 0.001", rates["p < 0.001"], high=0.002)
            yield Check(f"{prefix}: BF > 10", rates["BF > 10"], high=0.1)


def checks(work):
    yield from accuracy()
    yield from engines()
    yield from against_jags()
    if have("plink2"):
        yield from against_plink(work)
    yield from error_rates()
    if SHARED.is_dir():
        yield from real_genotypes()
