"""quantile-rank: the paper's comparison, false discoveries, real data, and PLINK's clumps."""

import shutil
import subprocess
from collections import defaultdict

import numpy as np
import pandas as pd

from bhgen_cli.io.genotypes import GenotypeOptions, open_genotypes
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.chains import Sampling
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import posterior_fdr
from bhgen_cli.models.quantile_rank.analysis import ModelOptions, rank, ranks, region_annotations
from bhgen_cli.models.quantile_rank.regions import LinkedIf, by_ld
from bhgen_cli.models.special import expit, normal_cdf
from bhgen_cli.simulate.quantile_rank import Scenario, draw_signals, draw_z_with_ld
from validation.harness import SHARED, Check, bhgen, table

MODELS = ("quantile", "two-groups", "linear", "filter")
PANEL = SHARED / "data/1kg-chr20-seq/reference.vcf.gz"
# Mean z, annotations, their sensitivity and specificity, and the least gain asked of each model.
COMPARISONS = [
    (3, 1, 0.8, {}),
    (3, 5, 0.8, {"quantile": 3.2}),
    (2, 5, 0.8, {"two-groups": 6.5}),
    (3, 5, 0.5, {"quantile": -0.8, "two-groups": -0.8}),
    (2, 5, 0.5, {"quantile": -0.8, "two-groups": -0.8}),
]


def draw_study(rng, **settings):
    scenario = Scenario(**settings)
    signals = draw_signals(rng, scenario)
    names = [f"a{k}" for k in range(scenario.annotations)]
    statistic = np.abs(signals.effect + rng.standard_normal(scenario.variants))
    return signals.causal, statistic, Annotations.of(names, signals.annotations)


def gains(replicates, mean_z, annotations, accuracy, models=MODELS):
    """Causal variants that each model adds to the top 20 by p, with 20 among 1,000."""
    rng, gained = np.random.default_rng(1), dict.fromkeys(models, 0)
    for _ in range(replicates):
        causal, statistic, known = draw_study(
            rng,
            variants=1000,
            mean_z=mean_z,
            annotations=annotations,
            sensitivity=accuracy,
            specificity=accuracy,
        )
        for model in models:
            score = rank(statistic, known, ModelOptions(model)).score
            by_p, by_score = ranks(statistic, statistic, score)
            gained[model] += (causal[by_score <= 20].sum() - causal[by_p <= 20].sum()) / replicates
    return gained


def false_discovery_rate(replicates, level, **settings):
    """Of two-groups, with its standard error."""
    rng, shares = np.random.default_rng(2), []
    for _ in range(replicates):
        causal, statistic, known = draw_study(rng, **settings)
        found = _discovered(rank(statistic, known, ModelOptions("two-groups")), level)
        shares.append((found & ~causal).sum() / max(found.sum(), 1))
    return np.mean(shares), np.std(shares) / replicates**0.5


def _discovered(ranking, level):
    return posterior_fdr(expit(-ranking.score)) <= level


def _simulated_checks():
    for mean_z, annotations, accuracy, least in COMPARISONS:
        kind = "useless" if accuracy == 0.5 else "informative"
        for model, gain in gains(150, mean_z, annotations, accuracy).items():
            name = f"Gain in the top 20, mean z {mean_z}, {annotations} {kind}: {model}"
            yield Check(name, gain, low=least.get(model))
    for name, replicates, settings in [
        ("1,000 variants, mean z 3", 200, {"variants": 1000}),
        ("1,000 variants, none causal", 200, {"variants": 1000, "causal_share": 0}),
        ("20,000 variants, mean z 3", 40, {}),
        ("20,000 variants, mean z 2", 40, {"mean_z": 2}),
        ("200,000 variants, mean z 4", 8, {"variants": 200_000, "mean_z": 4}),
        ("20,000 variants, useless annotations", 40, {"sensitivity": 0.5, "specificity": 0.5}),
    ]:
        rate, error = false_discovery_rate(replicates, 0.1, **settings)
        yield Check(f"two-groups, FDR at 0.1: {name}", rate, high=0.1 + 2 * error)
    for n in (1000, 44_010):
        _, statistic, known = draw_study(np.random.default_rng(3), variants=n)
        fast, sampled = (
            rank(statistic, known, ModelOptions(), None, s) for s in (None, Sampling())
        )
        pairs = zip(fast.parameters, sampled.parameters, strict=True)
        shift = max(abs(one.mean - other.mean) / other.sd for one, other in pairs)
        gap, large = np.abs(fast.post_mean - sampled.post_mean).max(), n > 1000
        name = f"Engines, {n:,} variants: largest difference in"
        yield Check(f"{name} a coefficient, in sd", shift, high=0.25 if large else None)
        yield Check(f"{name} post_mean", gap, high=0.01 if large else None)


def _null_checks(panel):
    """Null traits on real genotypes, with annotations that come in runs, as tracks do."""
    rng, n, replicates = np.random.default_rng(4), len(panel), 20
    genotypes, seen = panel.dense(np.float32), defaultdict(list)
    for _ in range(replicates):
        statistic = np.abs(draw_z_with_ld(rng, genotypes, np.zeros(n, np.float32)))
        tracks = np.repeat(rng.random((n // 5 + 1, 3)) < 0.1, 5, axis=0)[:n]
        known = Annotations.of(["a", "b", "c"], tracks)
        regions = by_ld(statistic, panel, np.arange(n), LinkedIf(0.2, 250_000))
        clumped = statistic[regions.leads], region_annotations(known, regions, Ledger())
        for name, data, size, grouped in [
            ("variants", (statistic, known), "adjust", None),
            ("clumps", clumped, "adjust", regions),
            ("clumps with --preset paper", clumped, "ignore", regions),
        ]:
            quantile, groups = (
                rank(*data, ModelOptions(model, region_size=size), grouped) for model in MODELS[:2]
            )
            effects = [p for p in quantile.parameters if p.name in ("a[0.9]", "b[0.9]", "c[0.9]")]
            seen[name].append(
                [
                    np.mean([not p.lower < 0 < p.upper for p in effects]),
                    np.mean(quantile.log10_bf > 1),
                    np.mean(groups.log10_bf > 1),
                    _discovered(groups, 0.1).any(),
                ]
            )
    for name, rows in seen.items():
        for what, value, high in zip(
            [
                "95% intervals of an effect that miss 0",
                "P(BF > 10), quantile",
                "P(BF > 10), two-groups",
                "studies with a discovery at FDR 0.1",
            ],
            np.mean(rows, axis=0),
            [0.1, 0.1, 0.1, 0.2],
            strict=True,
        ):
            bound = None if "paper" in name else high
            yield Check(f"Null traits on real genotypes, {name}: {what}", value, high=bound)


def _clump_check(work, panel):
    z = draw_z_with_ld(np.random.default_rng(5), panel.dense(), np.zeros(len(panel), np.float32))
    p = np.minimum(2 * normal_cdf(-np.abs(z)), 0.999)  # PLINK lists no member whose p is 1
    results = pd.DataFrame({"SNP": panel.variants.id.to_pylist(), "P": p})
    results = results[results.SNP.str.startswith("rs")].drop_duplicates("SNP", keep=False)
    results.to_csv(work / "p.tsv", sep="\t", index=False, float_format="%.5g")
    results.SNP.to_csv(work / "ids", index=False, header=False)
    for arguments in (
        f"--vcf {PANEL} --double-id --extract ids --make-bed",
        "--bfile plink --clump p.tsv --clump-p1 1 --clump-p2 1 --clump-r2 0.2",
    ):
        command = ["plink1.9", *arguments.split(), "--memory", "500", "--out", "plink"]
        subprocess.run(command, cwd=work, check=True, capture_output=True)
    clumps = pd.read_csv(work / "plink.clumped", sep=r"\s+")
    expected = {
        member.removesuffix("(1)"): lead
        for lead, members in zip(clumps.SNP, clumps.SP2, strict=True)
        for member in [lead, *members.split(",")]
        if member != "NONE"
    }
    arguments = ["--sumstats", "p.tsv", "--vcf", PANEL, "--clump-r2", 0.2, "--out", "ours"]
    bhgen("quantile-rank", *arguments, cwd=work)
    ours = table(work / "ours.clumps.tsv")
    differing = (ours.variant_id.map(expected) != ours.lead_variant_id).sum()
    return Check(f"Of {len(ours):,} variants, clumped unlike plink1.9 --clump", differing, high=0)


def _enrichment_checks(work):
    folder = SHARED / "data/polyfun-ukb"
    annot = [word for path in sorted(folder.glob("*.annot.parquet")) for word in ("--annot", path)]
    bhgen("quantile-rank", "--sumstats", folder / "sumstats.parquet", *annot, "--out", work / "ukb")
    effects = table(work / "ukb.parameters.tsv").set_index("parameter")
    for name in ("Coding_UCSC_common[0.9]", "Conserved_LindbladToh_common[0.9]"):
        yield Check(f"UK Biobank, {name}: effect", effects.post_mean[name])
        yield Check(f"UK Biobank, {name}: lower 95% limit", effects.ci_lower[name], low=0)


def checks(work):
    yield from _simulated_checks()
    if SHARED.is_dir():
        panel = open_genotypes(GenotypeOptions(vcf=(PANEL,)), Ledger()).read_all()
        yield from _null_checks(panel)
        yield from _enrichment_checks(work)
        if shutil.which("plink1.9"):
            yield _clump_check(work, panel)
