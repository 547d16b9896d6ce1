"""`brsvd` against GEMMA, its engines and solvers against each other, and null traits."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd

from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import Sampling
from tests.brsvd_studies import Study, analyse, relative_error, simulate, unpack_mice
from validation.harness import SHARED, Check, bhgen, table

# gemma -bfile mice -gk 1 -o k; gemma -bfile mice -k output/k.cXX.txt -lmm 3 (version 0.98.5)
GEMMA_H2 = 0.609672


def checks(work):
    yield from simulated_nulls()
    yield from engines()
    if SHARED.is_dir():
        mice = unpack_mice(SHARED, work)
        yield from against_gemma(work, mice)
        yield from mouse_nulls(real_study(bfile=(mice,), min_maf=0.01))
        yield from permutations(real_study(vcf=(SHARED / "data/1kg-chr20-seq/reference.vcf.gz",)))


def real_study(**options):
    block = open_genotypes(GenotypeOptions(**options), Ledger()).read_all()
    counts = np.nan_to_num(block.dense(missing="nan"), nan=-1).astype(np.int8)
    return Study(counts, np.ones((block.n_samples, 1)), np.empty(0))


def levels(name, p_values, log10_bf, lowest=(0.04, 0.0005)):
    p, log10_bf = np.concatenate(p_values), np.concatenate(log10_bf)
    yield Check(f"{name}: share of p < 0.05", np.mean(p < 0.05), lowest[0], 0.06)
    yield Check(f"{name}: share of p < 0.001", np.mean(p < 0.001), lowest[1], 0.0015)
    yield Check(f"{name}: share of BF > 20", np.mean(log10_bf > np.log10(20)), high=1 / 20)


def null_levels(name, studies, rows=slice(None), lowest=(0.04, 0.0005), **options):
    results = [analyse(study, **options) for study in studies]
    p_values, log10_bf = [r.p_value[rows] for r in results], [r.log10_bf[rows] for r in results]
    yield from levels(name, p_values, log10_bf, lowest)


def cases_of(liability, share=1 / 11):
    return liability > np.quantile(liability, 1 - share)


def simulated_nulls():
    rng = np.random.default_rng(1)
    study = simulate(1, samples=1100, variants=12_000, lowest_frequency=0.01, ld=0)
    rare = study.counts.mean(axis=1) < 0.04

    def liability():
        return study.z[:, 1] + rng.standard_normal(1100)

    yield from null_levels("Unrelated", (study.with_trait(liability()) for _ in range(4)))
    results = [analyse(study.with_trait(cases_of(liability()))) for _ in range(12)]
    name = "One case to ten controls, strong covariate"
    yield from levels(name, [r.p_value for r in results], [r.log10_bf for r in results])
    yield from levels(
        f"{name}, MAF < 0.02",
        [r.p_value[rare] for r in results],
        [r.log10_bf[rare] for r in results],
        lowest=(0.03, None),
    )


def polygenic(x, rng):
    genetic = x @ rng.standard_normal(x.shape[1])
    return np.sqrt(0.6) * genetic / genetic.std() + rng.normal(0, np.sqrt(0.4), len(x))


def mouse_nulls(mice):
    rng = np.random.default_rng(2)
    # Neighbours nearly repeat each other, so every fourth SNP gives as many tests for less work.
    mice = replace(mice, counts=mice.counts[::4], chromosomes=2)
    x, second_half = mice.x, slice((len(mice.counts) + 1) // 2, None)
    yield from null_levels(
        "Mice, polygenic trait", (mice.with_trait(polygenic(x, rng)) for _ in range(20))
    )
    yield from null_levels(
        "Mice, polygenic, one case to ten controls",
        (mice.with_trait(cases_of(polygenic(x, rng))) for _ in range(20)),
    )
    yield from null_levels(
        "Mice, --loco, chromosomes with no effects",
        (mice.with_trait(polygenic(x[:, : second_half.start], rng)) for _ in range(20)),
        second_half,
        loco=True,
    )


def against_gemma(work, mice):
    runs = {}
    for solver in ("decomposition", "iterative"):
        out = work / solver
        bhgen("brsvd", "--bfile", mice, "--min-maf", 0.01, "--solver", solver, "--out", out)
        variants = table(f"{out}.variants.tsv").set_index("variant_id")
        h2 = table(f"{out}.parameters.tsv").set_index("parameter").post_mean["h2_reml"]
        runs[solver] = h2, variants.beta / variants.standard_error, variants
    (h2, z, exact), (iterated_h2, iterated_z, iterated) = runs.values()
    yield Check("Mice: REML h² less GEMMA's", h2 - GEMMA_H2, -0.005, 0.005)
    if shutil.which("gemma"):
        for step in (["-gk", "1", "-o", "k"], ["-k", "output/k.cXX.txt", "-lmm", "3", "-o", "l"]):
            subprocess.run(
                ["gemma", "-bfile", mice, *step], cwd=work, capture_output=True, check=True
            )
        peer = pd.read_csv(work / "output/l.assoc.txt", sep="\t", index_col="rs")
        yield Check(
            "Mice: 1 − correlation of z with GEMMA's", 1 - z.corr(peer.beta / peer.se), high=0.001
        )
    name = "Mice, iterative against decomposition"
    yield Check(f"{name}: difference in h²", iterated_h2 - h2, -0.005, 0.005)
    yield Check(f"{name}: relative error of z", relative_error(iterated_z, z), high=0.02)
    for column in ("post_mean", "post_sd"):
        error = relative_error(iterated[column], exact[column])
        yield Check(f"{name}: relative error of {column}", error, high=0.02)


def engines():
    sizes = {"samples": 800, "variants": 1000, "sibship": 4, "heritability": 0.6}
    for kind, share in (("Quantitative", None), ("Binary 1:1", 0.5), ("Binary 1:10", 1 / 11)):
        study = simulate(3, case_fraction=share, **sizes)
        fast, sampled = analyse(study), analyse(study, Sampling())
        h2, name = sampled.parameters["h2"], f"{kind}, fast against mcmc"
        shift = (fast.parameters["h2"].mean - h2.mean) / h2.sd
        yield Check(f"{name}: h², in posterior SDs", shift, -0.5, 0.5)
        gaps = np.abs(fast.post_mean - sampled.post_mean) / sampled.post_sd
        yield Check(f"{name}: largest gap in post_mean, in posterior SDs", gaps.max(), high=0.5)
        yield Check(f"{name}: ratio of post_sd", np.mean(fast.post_sd / sampled.post_sd), 0.75, 1.1)


def permutations(people):
    rng, n = np.random.default_rng(4), people.counts.shape[1]
    people = replace(people, counts=people.counts[::2])
    # One outlier carries a whole haplotype's variants into the tail at once, hence the many traits.
    for kind, draw, traits in (
        ("normal", rng.standard_normal, 12),
        ("log-normal", rng.lognormal, 120),
    ):
        name = f"Sequenced people, {kind} trait"
        studies = [people.with_trait(draw(size=n)) for _ in range(traits)]
        results = [analyse(study) for study in studies]
        closed, tested = np.array([(r.p_perm, r.p_value) for r in results]).swapaxes(0, 1)
        real = analyse(studies[0], permutations=10_000).p_perm
        ratios = (closed[0] / real)[(real > 0.002) & (real < 0.05)]
        yield Check(
            f"{name}: median p_perm over that of 10,000 permutations", np.median(ratios), 0.9, 1.3
        )
        yield Check(f"{name}: lowest such ratio", ratios.min(), low=0.5)
        yield Check(f"{name}: share of p_perm < 0.05", np.mean(closed < 0.05), high=0.06)
        yield Check(f"{name}: share of p_perm < 0.001", np.mean(closed < 0.001), high=0.0015)
        yield Check(f"{name}: share of p < 0.001", np.mean(tested < 0.001), high=0.0015)
