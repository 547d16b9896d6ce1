"""bhgen ibri against its stated baselines, and its scan against SKAT."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Row, bhgen, fresh_seed, in_each_format, rscript, two_threads
from tests.helpers import SHARED, table

# Only the tests are timed, not R's start or its reading of the genotypes.
SKAT = """
y <- read.delim("{prefix}.pheno.tsv"); n <- nrow(y); bytes <- ceiling(n / 4)
null <- SKAT_Null_Model(trait ~ age, data = y, out_type = "D", Adjustment = FALSE)
bed <- file("{prefix}.bed", "rb"); invisible(readBin(bed, "raw", 3))
genes <- lapply(seq_len({genes}), function(g) {{
  bits <- matrix(as.integer(rawToBits(readBin(bed, "raw", 20 * bytes))), nrow = 2)
  matrix(2 - colSums(bits), ncol = 20)[seq_len(n), ]
}})
used <- system.time(for (g in genes) SKAT(g, null))
cat(used[["user.self"]] + used[["sys.self"]])
"""


def simulate(prefix, samples, genes, size, *more):
    sizes = ["--samples", samples, "--n-genes", genes, "--variants-per-gene", size]
    bhgen("simulate", "ibri", "--out", prefix, "--seed", fresh_seed(), *sizes, *more)
    return ["ibri", "--config", f"{prefix}.toml"]


def within(work, ours, seconds):
    return Row(
        work, ours, "BVS: 15 minutes (stated)", None, f"under {seconds} s", ours.cpu < seconds
    )


def pathway_study(work):
    """473 variants in 114 genes of unequal size, and ten pathways as annotations."""
    command = simulate(work / "pathway", 1356, 43, 11, "--effect", 1.2)
    rng, ids = np.random.default_rng(fresh_seed()), table(work / "pathway.genes.tsv").variant_id
    starts = np.append(0, rng.choice(np.arange(1, 473), 113, replace=False))
    gene = np.cumsum(np.isin(np.arange(473), starts)) - 1
    member = (rng.random((114, 10)) < 0.15).astype(int)[gene]
    pd.DataFrame({"variant_id": ids, "gene": [f"G{g}" for g in gene]}).to_csv(
        work / "pathway.genes.tsv", sep="\t", index=False
    )
    pd.DataFrame(member, ids).add_prefix("path").to_csv(work / "pathway.annot.tsv", sep="\t")
    return bhgen(*command)


def scan_rows(work, quick):
    prefix, plain = work / "scan", ["--causal-genes", 10, "--enrichment", 1, "--format", "bed"]
    command, genes = simulate(prefix, 2000, 2000, 20, *plain), 300 if quick else 2000
    skat = rscript(SKAT.format(prefix=prefix, genes=genes), packages=["SKAT"])
    peer = skat and float(skat.stdout.split()[-1]) * 2000 / genes
    ours, name = bhgen(*command), "`--scan`, 2,000 people, 2,000 genes of 20"
    ratio = peer and peer / ours.cpu
    row = Row(f"{name}, PLINK 1", ours, "SKAT (tests only)", ratio, "2×", ratio and ratio >= 2)
    if quick:
        yield row
        return
    yield from in_each_format(row, prefix, partial(bhgen, *command))
    annotated = simulate(prefix, 2000, 2000, 20, "--causal-genes", 10, "--format", "pgen")
    yield Row(f"{name}, PLINK 2, learning an annotation", bhgen(*annotated))


def rows(work, quick):
    small = simulate(work / "small", 500, 5, 10, "--enrichment", 1)
    yield Row("500 people, 5 genes of 10, joint", bhgen(*small))
    if (data := SHARED / "data" / "bvs-example").is_dir():
        inputs = ["--vcf", data / "RareData.vcf", "--pheno", data / "RareData.pheno.tsv"]
        ours = bhgen("ibri", *inputs, "--out", work / "rare", "--seed", fresh_seed())
        yield within("RareData, 1,912 × 134", ours, 5)
    name = "1,356 people, 473 variants, 114 genes, 10 annotations, joint"
    yield within(name, pathway_study(work), 15)
    yield from scan_rows(work, quick)


def large_rows(work):
    earlier = None
    for genes in (1800, 18_000):
        settings = ["--causal-genes", genes // 900, "--effect", 0.6, "--enrichment", 1]
        command = simulate(work / "exome", 20_000, genes, 28, *settings, "--format", "bed")
        ours = bhgen(*command)
        name = f"`--scan`, 20,000 people, {genes:,} genes, {28 * genes:,} variants"
        if earlier is None:
            yield Row(name, ours)
        else:
            met = ours.peak_mb < 2048 and ours.cpu < 12 * earlier.cpu
            yield Row(name, ours, target="under 2 GB; linear in the genes", met=met)
            yield from two_threads(name, ours, *command)
        earlier = ours
