"""mixprior beside plink2 --glm and JAGS."""

import json
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import (
    Row,
    bhgen,
    fresh_seed,
    have,
    measure,
    rscript,
    two_threads,
    with_floor,
)
from tests.helpers import table
from tests.reference.mixprior import jags_code

FORMATS = {"bed": "PLINK 1", "pgen": "PLINK 2", "vcf.gz": "VCF.gz", "bcf": "BCF"}


@dataclass(frozen=True)
class Study:
    """Frequencies have density 1/f above `min_maf`. 0.5% of variants have an effect."""

    samples: int
    variants: int
    format: str = "bed"
    min_maf: float = 0.01
    missing: float = 0.0
    case_share: float = 0.5
    trait_type: str = "binary"
    ld: float = 0.8

    def __str__(self):
        notes = [f"{self.samples:,} × {self.variants:,}", FORMATS[self.format]]
        notes += [self.trait_type] * (self.trait_type != "binary")
        notes += [f"MAF from {self.min_maf:g}"] * (self.min_maf != 0.01)
        notes += [f"{self.missing:.0%} missing"] * bool(self.missing)
        notes += [f"{self.case_share:.0%} cases"] * (self.case_share != 0.5)
        return ", ".join(notes)

    def simulate(self, work, *more):
        prefix = work / "mixprior"
        options = [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items()]
        options += [f"--causal={self.variants // 200}", "--covariates=10", f"--seed={fresh_seed()}"]
        bhgen("simulate", "mixprior", *options, *more, "--out", prefix)
        return prefix

    def genotypes(self, prefix):
        flag = {"bed": "--bfile", "pgen": "--pfile"}.get(self.format)
        return [flag, prefix] if flag else ["--vcf", f"{prefix}.{self.format}"]


def analyse(study, prefix, *more):
    inputs = [*study.genotypes(prefix), "--pheno", f"{prefix}.pheno.tsv"]
    return bhgen("mixprior", *inputs, *more, "--out", f"{prefix}.result")


def plink(study, prefix, covariates):
    """The peer's name and CPU seconds. A VCF or BCF is converted first."""
    program = ["plink2", "--threads", 1, "--memory", 2000, "--out", f"{prefix}.plink"]
    genotypes, name, seconds = study.genotypes(prefix), "plink2 --glm", 0
    if genotypes[0] == "--vcf":
        flag = "--bcf" if study.format == "bcf" else "--vcf"
        seconds = measure([*program, flag, genotypes[1], "--make-pgen"]).cpu
        genotypes, name = ["--pfile", f"{prefix}.plink"], "plink2 --make-pgen, --glm"
    for kind in ("pheno", "covar"):
        people = table(f"{prefix}.{kind}.tsv")
        if study.format == "bed":
            people.insert(0, "FID", [line.split()[0] for line in prefix.with_suffix(".fam").open()])
        people.to_csv(f"{prefix}.plink.{kind}", sep="\t", index=False)
    test = ["--pheno", f"{prefix}.plink.pheno", "--1", "--glm", "allow-no-covars"]
    if covariates:
        fast = ["cc-residualize"] * (study.trait_type == "binary")
        test[-1:] = ["hide-covar", *fast, "--covar", f"{prefix}.plink.covar"]
        name = " ".join([name, *fast])
    return name, seconds + measure([*program, *genotypes, *test]).cpu


def meta_analysis(prefix):
    """CPU seconds to combine plink2's results with the earlier GWAS, given in the same form."""
    earlier = table(f"{prefix}.prior.tsv")
    names = {"variant_id": "ID", "effect_allele": "A1", "standard_error": "LOG(OR)_SE"}
    earlier = earlier.rename(columns=names).assign(OR=np.exp(earlier.beta))
    earlier[[*names.values(), "OR"]].to_csv(f"{prefix}.earlier", sep="\t", index=False)
    studies = [f"{prefix}.plink.trait.glm.logistic.hybrid", f"{prefix}.earlier", "+", "no-map"]
    fields = ["--meta-analysis-snp-field", "ID", "--meta-analysis-se-field", "LOG(OR)_SE"]
    program = ["plink1.9", "--threads", 1, "--memory", 2000, "--out", f"{prefix}.meta"]
    return measure([*program, "--meta-analysis", *studies, *fields]).cpu


def against_plink(work, study, target, covariate_counts=(0, 10), earlier=False):
    prefix = study.simulate(work)
    for covariates in covariate_counts:
        more = ["--covar", f"{prefix}.covar.tsv"] * bool(covariates)
        label = f"{study}, {covariates or 'no'} covariates"
        row = Row(label, analyse(study, prefix, *more))
        if have("plink2"):
            peer, seconds = plink(study, prefix, covariates)
            row = replace(row, peer=peer, ratio=seconds / row.ours.cpu)
            if target:
                row = replace(row, target=f"{target}×", met=row.ratio >= target)
        yield from with_floor(row)
    if earlier:
        ours = analyse(study, prefix, *more, "--prior-gwas", f"{prefix}.prior.tsv")
        label += ", with an earlier GWAS"
        yield Row(label, ours, row.peer, row.ratio and seconds / ours.cpu)
        if row.ratio and have("plink1.9"):
            ratio = (seconds + meta_analysis(prefix)) / ours.cpu
            peer = f"{row.peer}, plink1.9 --meta-analysis"
            yield from with_floor(Row(label, ours, peer, ratio, "2×", ratio >= 2))


def against_jags(work, variants):
    """Effective draws of β a second. JAGS is timed while sampling only, bhgen as a whole."""
    study = Study(2000, variants, min_maf=0.05)
    prefix = study.simulate(work)
    peer = rscript(jags_code([490, 420, 90], [980, 840, 180], [0.01, 0.98, 0.01], 10**5), ["rjags"])
    for components in ("paper1", "gwas"):
        options = ["--engine", "mcmc", "--components", components, "--weights", "fixed"]
        ours = analyse(study, prefix, *options)
        rate = table(f"{prefix}.result.variants.tsv").ess.sum() / ours.cpu
        row = Row(f"--engine mcmc, {components}, {study}: {rate:,.0f} ESS a second", ours)
        if peer:
            jags = json.loads(peer.stdout)
            ratio = rate * jags["seconds"] / jags["ess"]
            row = replace(row, peer="JAGS, paper1", ratio=ratio, target="10×", met=ratio >= 10)
        yield row


def from_sumstats(work, variants):
    prefix = Study(20_000, variants).simulate(work, "--sumstats")
    ours = bhgen("mixprior", "--config", f"{prefix}.toml")
    label = f"{variants:,} summary statistics, with an earlier GWAS"
    return Row(label, ours, target="under 1 GB", met=ours.peak_mb < 1000)


def rows(work, quick):
    prefix = Study(500, 1000).simulate(work)
    ours = bhgen("mixprior", "--config", f"{prefix}.toml")
    yield Row("500 × 1,000, with an earlier GWAS", ours, target="under 1 s", met=ours.cpu < 1)
    yield from against_plink(work, Study(20_000, 10_000 if quick else 40_000), 2)
    yield from against_plink(work, Study(2000, 100_000 if quick else 500_000), 2, earlier=True)
    for format in ("pgen", "vcf.gz", "bcf"):
        study = Study(5000, 4000 if quick else 40_000, format)
        target = None if quick else 2 if format == "pgen" else 1
        yield from against_plink(work, study, target, [10])
    yield from against_jags(work, 1000 if quick else 5000)
    yield from_sumstats(work, 100_000 if quick else 1_000_000)


def large_rows(work):
    hard = Study(20_000, 40_000, min_maf=0.0005, missing=0.02, case_share=0.05)
    yield from against_plink(work, hard, 2, [10])
    yield from against_plink(work, Study(20_000, 100_000, trait_type="quantitative"), 2)
    for format in ("vcf.gz", "bcf"):
        yield from against_plink(work, Study(20_000, 40_000, format), 1, [10])
    for variants, gigabytes in ((1_000_000, 1), (5_000_000, 5)):
        study = Study(2000, variants)
        prefix = study.simulate(work)
        ours = bhgen("mixprior", "--config", f"{prefix}.toml")
        label = f"{study}, 10 covariates, with an earlier GWAS"
        yield Row(label, ours, target=f"under {gigabytes} GB", met=ours.peak_mb < 1000 * gigabytes)
        yield from two_threads(label, ours, "mixprior", "--config", f"{prefix}.toml")
    for study, target in ((Study(20_000, 300_000, "pgen"), 2), (Study(5000, 300_000, "vcf.gz"), 1)):
        row, *floor = against_plink(work, study, target, [10])
        yield from (row, *floor)
        inputs = [*study.genotypes(prefix), "--pheno", f"{prefix}.pheno.tsv"]
        inputs += ["--covar", f"{prefix}.covar.tsv", "--out", work / "two"]
        yield from two_threads(row.work, row.ours, "mixprior", *inputs)
