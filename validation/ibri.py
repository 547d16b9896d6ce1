"""The risk index against enumeration, on null and causal genes, and on real data."""

import numpy as np
import pandas as pd
from cyvcf2 import VCF
from scipy.special import expit

from bhgen_cli.models.ibri.prior import IbriOptions
from tests.ibri_cases import CASES, errors, modes
from tests.ibri_power import KINDS, causal_statistics, null_statistics
from validation.harness import SHARED, Check, bhgen, table

DATA = SHARED / "data"
SEQUENCE, GENE_SPANS = DATA / "1kg-chr20-seq/reference.vcf.gz", DATA / "gene-models/glist-hg19"


def against_enumeration():
    found = [errors(case, scan, seed=2) for case in CASES.values() for scan in modes(case)]
    yield Check(f"Largest log10 BF among {len(CASES)} enumerated studies", max(f[1] for f in found))
    for kind, name, limit in [
        ("gene", "a gene's log10 BF", 0.2),
        ("set", "the study's or an annotation's log10 BF", 0.2),
        ("inclusion", "an inclusion probability", 0.03),
    ]:
        yield Check(f"Largest error in {name}", max(f[0].get(kind, 0) for f in found), high=limit)


def null_and_power():
    null = np.concatenate([null_statistics(2000, seed) for seed in range(4)])
    yield Check("Share of 8,000 null genes with BF > 10", np.mean(null[:, 0] > 1), high=0.01)
    yield Check("The same with BF > 3", np.mean(null[:, 0] > np.log10(3)), high=1 / 3)
    for likelihood in ("integrated", "aic"):
        paper = null_statistics(400, 0, IbriOptions(prior="paper", likelihood=likelihood))[:, 0]
        yield Check(
            f"400 null genes, BF > 3, paper's prior, {likelihood}", np.mean(paper > np.log10(3))
        )
    threshold = np.quantile(null, 0.999, axis=0)
    power = {kind: np.mean(causal_statistics(kind, 150, 9) > threshold, axis=0) for kind in KINDS}
    for kind, (ours, burden, skat) in power.items():
        yield Check(f"Power at 0.1%, {kind} (burden test {burden:.2f}, SKAT {skat:.2f})", ours)
    ours, *peers = np.mean(list(power.values()), axis=0)
    yield Check(
        f"Power over all three (burden test {peers[0]:.2f}, SKAT {peers[1]:.2f})", ours, max(peers)
    )


def annotation_power(work):
    """At a false-positive rate of 1%, over three scans of 600 genes of which 40 are causal."""
    found = {"none": [], "informative": [], "useless": []}
    for seed in range(3):
        sizes = ["--n-genes", 600, "--variants-per-gene", 20, "--causal-genes", 40, "--effect", 1.1]
        bhgen("simulate", "ibri", "--out", work / "a", *sizes, "--enrichment", 50, "--seed", seed)
        annotation, truth = table(work / "a.annot.tsv"), table(work / "a.truth.tsv")
        annotation["shuffled"] = np.random.default_rng(seed).permutation(annotation.damaging)
        annotation.to_csv(work / "both.tsv", sep="\t", index=False)
        inputs = [
            "--vcf",
            work / "a.vcf.gz",
            "--pheno",
            work / "a.pheno.tsv",
            "--covar-name",
            "age",
        ]
        for name, column in zip(found, (None, "damaging", "shuffled"), strict=True):
            more = ["--annot", work / "both.tsv", "--annot-name", column] if column else []
            genes = fit(work, *inputs, "--genes", work / "a.genes.tsv", "--scan", *more)
            causal = genes.gene.isin(truth.gene[truth.beta != 0])
            found[name].append(
                np.mean(genes.post_prob[causal] > genes.post_prob[~causal].quantile(0.99))
            )
    none, informative, useless = map(np.mean, found.values())
    yield Check("Power at 1% with no annotation", none)
    yield Check("Power gained from an informative annotation", informative - none, low=0.01)
    yield Check("Power lost to a useless annotation", none - useless, high=0.03)


def fit(work, *arguments):
    bhgen("ibri", *arguments, "--threads", 1, "--out", work / "fit")
    return table(work / "fit.genes.tsv")


def rank(rows, column, name):
    return rows.log10_bf.rank(ascending=False)[rows[column] == name].item()


def published_examples(work):
    folder = DATA / "bvs-example"
    fit(work, "--vcf", folder / "RareData.vcf", "--pheno", folder / "RareData.pheno.tsv")
    for name in ("G.124", "G.55"):
        place = rank(table(work / "fit.variants.tsv"), "variant_id", name)
        yield Check(f"RareData: rank of {name}", place, high=3)
    inputs = ["--vcf", folder / "InformData.vcf", "--pheno", folder / "InformData.pheno.tsv"]
    genes = fit(work, *inputs, "--genes", folder / "InformData.regions.tsv", "--max-maf", 0.5)
    yield Check("InformData: rank of CHRNB2", rank(genes, "gene", "CHRNB2"), high=1)


def real_genomes(work):
    rng, reader = np.random.default_rng(0), VCF(str(SEQUENCE), gts012=True)
    n = len(reader.samples)
    spans = pd.read_csv(
        GENE_SPANS, sep=r"\s+", names=["chromosome", "start", "end", "gene"], dtype=str
    )
    span = spans[spans.gene == "PDYN"].iloc[0]
    counts = np.array([site.gt_types.copy() for site in reader(f"20:{span.start}-{span.end}")])
    rare = counts[counts.mean(axis=1) < 0.1]
    burden = 1.5 * (rng.random(len(rare)) < 0.4) @ rare

    def analyse(trait, *more):
        pd.DataFrame({"IID": reader.samples, "y": trait}).to_csv(
            work / "y.tsv", sep="\t", index=False
        )
        return fit(work, "--vcf", SEQUENCE, "--genes", GENE_SPANS, "--pheno", work / "y.tsv", *more)

    trait = 1 * (rng.random(n) < expit(burden - 1))
    for name, more in [("scan", ["--scan"]), ("joint", [])]:
        yield Check(
            f"Chromosome 20, {name}: rank of the causal gene",
            rank(analyse(trait, *more), "gene", "PDYN"),
            high=1,
        )
    nulls = {
        "binary 1:1": 1 * (rng.random((9, n)) < 0.5),
        "binary 1:6": 1 * (rng.random((9, n)) < 0.15),
        "normal": rng.standard_normal((9, n)),
        "log-normal": rng.lognormal(size=(9, n)),
    }
    found = {
        kind: np.concatenate([analyse(trait, "--scan").log10_bf for trait in traits])
        for kind, traits in nulls.items()
    }
    for kind, log10_bf in (found | {"all four": np.concatenate(list(found.values()))}).items():
        name = f"Real genomes, null traits, {kind}: share of {len(log10_bf):,} genes with BF > 10"
        yield Check(name, np.mean(log10_bf > 1), high=0.01 if kind == "all four" else 0.1)


def checks(work):
    yield from against_enumeration()
    yield from null_and_power()
    yield from annotation_power(work)
    if SHARED.is_dir():
        yield from published_examples(work)
        yield from real_genomes(work)
