"""pool-test: size, power, agreement of the engines and JAGS, and real data."""

import shutil
import subprocess

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.harness import rscript
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import Prior, Reads, draw_depths, draw_reads, draw_shares
from tests import pool_studies as studies
from tests.reference import pool as reference
from validation.harness import SHARED, Check, bhgen, table

FREQUENCIES = (0.005, 0.03, 0.3)
SITES_EACH = 5000
DESIGNS = {
    "4 pools of 250, depth 1,000": ([250] * 4, 1000),
    "4 pools of 100 and 400, depth 500": ([100, 100, 400, 400], 500),
    "20 pools of 20 to 150, depth 100": ([20, 60, 150, 60, 20] * 4, 100),
    "50 pools of 62, depth 25": ([62] * 50, 25),
    "200 pools of 5 to 30, depth 30": ([5, 5, 12, 12, 30] * 40, 30),
}


def checks(work):
    yield from sizes()
    yield from power_and_engines(work)
    yield from against_jags()
    if SHARED.is_dir():
        yield from real_genotypes(work)
        yield from fly_pools(work)
        yield from against_samtools(work)


def sizes():
    rng = np.random.default_rng(1)
    frequencies = np.repeat(FREQUENCIES, SITES_EACH)
    tails, unadjusted = [], []
    for name, (people, depth) in DESIGNS.items():
        pools = studies.alternating(people)
        genotypes = reference.draw_people(rng, frequencies, sum(people))
        for dna, unevenness in (("even", 0), ("uneven", 1)):
            reads = Reads.of(*reference.pool_people(rng, genotypes, people, depth, unevenness))
            hyper = studies.learned(reads, pools)
            z = studies.z_scores(reads, pools, hyper)
            if unevenness:
                plain = fit_sites(
                    reads.take(slice(-2000, None)), pools, hyper.prior, 0, posterior=False
                )
                unadjusted.append(np.mean(plain["ratio"] > stats.chi2.isf(0.05, 1)))
            p = 2 * stats.norm.sf(np.abs(z)).reshape(len(FREQUENCIES), -1)
            by_frequency = (p < 0.05).mean(axis=1)
            tails.append((p < 1e-3).mean())
            label = f"size at 5% over frequencies 0.005 to 0.3, {name}, {dna} DNA"
            yield Check(f"Least {label}", by_frequency.min(), low=0.03)
            yield Check(f"Greatest {label}", by_frequency.max(), high=0.06)
    yield Check("Size at 5% without dispersion, uneven DNA, worst design", max(unadjusted))
    yield Check("Size at 0.001, over all those designs", np.mean(tails), 0.0004, 0.0013)
    yield Check("Size at 0.001, in the worst of them", max(tails), high=0.002)


def associated(rng, pools, n_sites, odds_ratio, depth=25, frequency=0.03):
    odds = special.logit(frequency) + np.log(odds_ratio) * pools.design[:, -1]
    shares = draw_shares(rng, pools.chromosomes, np.tile(special.expit(odds), (n_sites, 1)), 0)
    return draw_reads(rng, draw_depths(rng, depth, shares.shape), shares, 0.01)


def power_and_engines(work):
    rng, pools = np.random.default_rng(2), studies.alternating([62] * 50)
    arguments = studies.write_study(work, associated(rng, pools, 2000, 2), pools)
    bhgen(*arguments, "--out", work / "fast", "--threads", 1)
    fast = table(work / "fast.variants.tsv")
    power = ((fast.p_value < 0.1) & (fast.beta > 0)).mean()
    yield Check("One-sided power at the paper's optimum", power, low=0.42)
    yield Check("Median error rate there (true: 0.01)", fast.error_rate.median(), 0.005, 0.015)
    covered = (fast.ci_lower < np.log(2)) & (fast.ci_upper > np.log(2))
    yield Check("Coverage of the 95% interval there", covered.mean(), low=0.93)

    reuse = "--hyper", work / "fast.hyper.json", "--region", "1:1-40"
    bhgen(*arguments, *reuse, "--engine", "mcmc", "--out", work / "mcmc", "--threads", 1)
    sampled, fast = table(work / "mcmc.variants.tsv"), fast[:40]
    gap = (sampled.post_mean - fast.post_mean).abs() / fast.post_sd
    yield Check("Engines: greatest gap in posterior mean, in sds", gap.max(), high=0.15)
    ratio = (sampled.post_sd / fast.post_sd).mean()
    yield Check("Engines: mean ratio of posterior sds", ratio, 0.98, 1.02)

    bhgen(*arguments, "--preset", "paper", "--region", "1:1-400", "--out", work / "paper")
    paper = table(work / "paper.variants.tsv")
    yield Check("Power of the paper's B statistic there", (paper.b_statistic > 1.645).mean())


def against_jags():
    rng, pools = np.random.default_rng(3), studies.alternating([62] * 20)
    reads, prior = associated(rng, pools, 4, 2, depth=80), Prior(error_mean=-3.9, error_sd=0.3)
    if jags := rscript(studies.jags_script(reads, pools, prior, ess=2000), ["rjags"]):
        mean, sd = np.array(jags.stdout.split(), float).reshape(-1, 2).T
        fits = fit_sites(reads, pools, prior, 0.0)
        gap = np.abs(fits["post_mean"] - mean) / sd
        yield Check("JAGS: greatest gap in posterior mean, in sds", gap.max(), high=0.08)
        yield Check("JAGS: mean ratio of posterior sds", np.mean(fits["post_sd"] / sd), 0.97, 1.03)


def real_genotypes(work):
    """Pools of sequenced people are drawn at random five times, since one draw shares ancestry."""
    import cyvcf2

    vcf = cyvcf2.VCF(str(SHARED / "data/1kg-chr20-seq/reference.vcf.gz"), gts012=True)
    genotypes = np.array([record.gt_types.astype(np.int8) for record in vcf])
    genotypes = genotypes[genotypes.any(axis=1)]
    rng, people, variants, genes = np.random.default_rng(4), [15] * 20, [], []
    for draw in range(5):
        part = genotypes[draw::5][:, rng.permutation(300)]
        reads = Reads.of(*reference.pool_people(rng, part, people, 100, 0.5, error=0.005))
        arguments = studies.write_study(work, reads, studies.alternating(people))
        rare = np.flatnonzero(part.mean(axis=1) < 0.1)
        pairs = {"variant_id": [f"1:{k + 1}:A:G" for k in rare], "gene": np.arange(len(rare)) // 8}
        pd.DataFrame(pairs).to_csv(work / "genes.tsv", sep="\t", index=False)
        bhgen(*arguments, "--genes", work / "genes.tsv", "--out", work / "real", "--threads", 1)
        variants.append(table(work / "real.variants.tsv").assign(copies=part.sum(axis=1)))
        genes.append(table(work / "real.genes.tsv"))
    variants, genes = pd.concat(variants), pd.concat(genes)
    common = variants[variants.copies.between(10, 590)]
    label = "1000 Genomes pools, random status"
    yield Check(
        f"{label}: size at 5%, 10 copies or more", (common.p_value < 0.05).mean(), 0.03, 0.06
    )
    yield Check(f"{label}: their median p-value", common.p_value.median(), 0.45, 0.55)
    yield Check(f"{label}: size at 0.001, all sites", (variants.p_value < 1e-3).mean(), high=0.002)
    yield Check(f"{label}: share with BF > 10", (variants.log10_bf > 1).mean(), high=0.1)
    yield Check(f"{label}: burden size at 5%", (genes.p_value < 0.05).mean(), 0.03, 0.065)
    yield Check(f"{label}: share of genes with BF > 10", (genes.log10_bf > 1).mean(), high=0.1)


def fly_pools(work):
    folder = SHARED / "data/dmel-er-poolseq"
    pools = pd.read_csv(folder / "dmelER.pools.tsv", sep="\t")
    for generation in (0, 15, 37, 59):
        chosen = (pools.generation == generation) & (pools.replicate < 3)
        status = (pools.replicate - 1).where(chosen)
        manifest = pd.DataFrame({"pool": pools.pool, "status": status, "size": 500})
        manifest.to_csv(work / "flies.tsv", sep="\t", index=False, na_rep="NA")
        inputs = "--pools", work / "flies.tsv", "--sync", folder / "dmelER.sync.gz"
        bhgen("pool-test", *inputs, "--out", work / "flies", "--threads", 1)
        median = table(work / "flies.variants.tsv").p_value.median()
        inflation = stats.chi2.isf(median, 1) / stats.chi2.isf(0.5, 1)
        yield Check(
            f"Fly replicates 1 and 2, generation {generation}: inflation", inflation, 0.8, 1.2
        )


def against_samtools(work):
    if not shutil.which("samtools"):
        return
    folder = SHARED / "data/bam-1kg"
    bams = [folder / f"mpileup.{k}.bam" for k in (1, 2, 3)]
    manifest = {"pool": [0, 1, 2], "status": [1, 0, 0], "size": 1, "bam": bams}
    pd.DataFrame(manifest).to_csv(work / "bams.tsv", sep="\t", index=False)
    (work / "sites.txt").write_text("".join(f"17\t{k}\n" for k in range(1, 4201)))
    inputs = "--pools", work / "bams.tsv", "--reference", folder / "mpileup.ref.fa"
    bhgen(
        "pool-test", *inputs, "--sites", work / "sites.txt", "--save-counts", "--out", work / "kg"
    )
    quiet = "--no-output-ends", *["--no-output-ins", "--no-output-del"] * 2
    filters = "-B", "-A", "-d", "0", "-q", "20", "-Q", "13", "--ff", "0xF04"
    command = ["samtools", "mpileup", *filters, *quiet, *bams]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    bases = {int(line.split("\t")[1]): line.upper().split("\t")[4::3] for line in lines}
    wrong = 0
    for row in table(work / "kg.counts.tsv").itertuples():
        seen = bases.get(row.base_pair_location, [""] * 3)[row.pool]
        wrong += (seen.count(row.ref), seen.count(row.alt)) != (row.ref_count, row.alt_count)
    yield Check("Counts that differ from samtools mpileup's, of 12,600", wrong, high=0)
