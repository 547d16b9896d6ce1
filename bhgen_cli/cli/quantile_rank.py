"""`bhgen quantile-rank`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bhgen_cli.cli.run import Run
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.annotations import AnnotationOptions, read_annotations
from bhgen_cli.io.genotypes import GenotypeOptions, VariantFilter
from bhgen_cli.io.intervals import read_bed
from bhgen_cli.io.ld_panel import read_ld_panel
from bhgen_cli.io.sumstats import SumStats, read_sumstats
from bhgen_cli.io.vcf_sites import OWN_VCF, is_vcf
from bhgen_cli.mcmc.chains import EngineOptions
from bhgen_cli.models.annotations import Annotations
from bhgen_cli.models.evidence import FDR_LEVEL, BayesFactors, inflation, posterior_fdr
from bhgen_cli.models.quantile_rank import analysis
from bhgen_cli.models.quantile_rank.analysis import ModelOptions
from bhgen_cli.models.quantile_rank.cutoff import cutoff_p
from bhgen_cli.models.quantile_rank.regions import LinkedIf, Regions, by_blocks, by_ld
from bhgen_cli.models.quantile_rank.rows import Ranking
from bhgen_cli.models.special import expit
from bhgen_cli.options import option
from bhgen_cli.text import counted, take

_FOLLOWED_UP = 50


@dataclass(frozen=True)
class InputOptions:
    """Association results"""

    sumstats: Path | None = option(None, "The whole GWAS, in any usual dialect.", metavar="FILE")
    sumstats_columns: tuple[str, ...] = option(
        (), "Names the columns of another dialect.", metavar="p_value=PVAL,..."
    )


@dataclass(frozen=True)
class RegionOptions:
    """Regions"""

    clump_r2: float | None = option(
        None, "Clump variants at this r² or more, with LD from the genotypes.", above=0, at_most=1
    )
    clump_kb: float = option(
        250.0, "Furthest from its lead that a variant is clumped.", above=0, at_most=1e9
    )
    blocks: Path | None = option(None, "Make one region of each block.", metavar="FILE.bed")


def command(
    run: Run,
    inputs: InputOptions,
    annotating: AnnotationOptions,
    options: ModelOptions,
    grouping: RegionOptions,
    genotypes: GenotypeOptions,
    chains: EngineOptions,
) -> None:
    """Re-rank the signals of a GWAS with annotations.

    Learns how far each annotation shifts the upper quantiles of |z|, and ranks variants or regions
    by their posterior. Genotypes serve only as the LD panel of --clump-r2.

    Example: bhgen simulate quantile-rank --out sim && bhgen quantile-rank --config sim.toml
    """
    if inputs.sumstats is None:
        raise UsageError("Give the association results with --sumstats.")
    _check(options, grouping, genotypes, annotating, chains)
    with run.stage("read"):
        stats = read_sumstats(inputs.sumstats, inputs.sumstats_columns, run)
        stats = _filtered(run, inputs.sumstats, stats, genotypes)
        options = _suited_to_cutoff(run, inputs.sumstats, stats, options, annotating)
        vcf_paths = genotypes.vcf or tuple(filter(is_vcf, [inputs.sumstats]))
        annotations = read_annotations(annotating, stats.variants, run, vcf_paths)
        annotations = _usable(run, annotations, annotating)
    run.count("variants", len(stats))
    run.diagnostics["genomic_inflation"] = inflation(stats.neg_log10_p)
    with run.stage("regions"):
        regions = _regions(run, stats, grouping, genotypes)
    members = stats
    if regions:
        run.count("regions", len(regions.leads))
        annotations = analysis.region_annotations(annotations, regions, run)
        stats = stats.take(regions.leads)
    analysis.require_room(annotations, options)
    run.stop_if_dry(f"Would rank {_describe(stats, regions, annotations)}.")

    sampling = run.sampling(chains) if chains.engine == "mcmc" else None
    with run.stage("fit"):
        ranking = analysis.rank(stats.abs_z, annotations, options, regions, sampling, run.threads)
    if regions:
        _write_clumps(run, members, regions)
    _write(run, stats, regions, ranking, _describe(stats, regions, annotations))


def _check(
    options: ModelOptions,
    grouping: RegionOptions,
    genotypes: GenotypeOptions,
    annotating: AnnotationOptions,
    chains: EngineOptions,
) -> None:
    options.check()
    if chains.engine == "mcmc" and options.model != "quantile":
        raise UsageError(f"--engine mcmc samples --model quantile, not {options.model}. Drop one.")
    if grouping.clump_r2 and grouping.blocks:
        raise UsageError("--clump-r2 and --blocks are two ways to form regions. Give one.")
    if grouping.clump_r2 and not genotypes.given:
        raise UsageError("--clump-r2 needs an LD panel. Give it with --vcf, --bfile or --pfile.")
    if genotypes.given and not (grouping.clump_r2 or OWN_VCF in map(str, annotating.annot)):
        raise UsageError("Genotypes serve only as an LD panel. Add --clump-r2, or leave them out.")
    if genotypes.dosage:
        raise UsageError("--clump-r2 takes LD from hard calls. Leave out --dosage.")


def _filtered(run: Run, path: Path, stats: SumStats, options: GenotypeOptions) -> SumStats:
    if (options.min_maf > 0 or options.max_maf < 0.5) and np.isnan(stats.minor_frequency).all():
        raise DataError(
            f"{path} has no allele frequencies for --min-maf or --max-maf to go by. "
            "Choose variants with --extract."
        )
    sieve = VariantFilter(options, run)
    kept = sieve.keep(stats.variants)
    stats = stats if kept.all() else stats.take(kept)
    kept = sieve.keep_frequency(stats.variants, stats.minor_frequency)
    if not kept.any():
        raise sieve.nothing_left(path, run)
    return stats if kept.all() else stats.take(kept)


def _suited_to_cutoff(
    run: Run, path: Path, stats: SumStats, options: ModelOptions, annotating: AnnotationOptions
) -> ModelOptions:
    """Refuses results chosen by p, unless the ranking rests on no fit."""
    cutoff = cutoff_p(stats.abs_z)
    if cutoff is None or options.model == "filter":
        return options
    cause = (
        f"{path} looks cut off at small p-values: 99% of its variants have p <= {cutoff:.2g}, "
        "and a truncated file would bias the fit."
    )
    if annotating.annot or options.model == "two-groups":
        raise DataError(f"{cause} Give the whole GWAS, or rank with --model filter.")
    run.warn(f"{cause} The variants are ranked by p, and the posterior columns are NA.")
    return replace(options, model="filter")


def _usable(run: Run, annotations: Annotations, annotating: AnnotationOptions) -> Annotations:
    annotations = analysis.without_rare(annotations, "variants", run)
    if not annotating.annot:
        run.warn("Without --annot, the ranking is that of the p-values.")
    elif not annotations.names:
        raise DataError(
            f"{annotating.annot[0]} gives no usable annotation: each is constant or matches almost "
            "no variants. Check its genome build, ids and columns."
        )
    return annotations


def _regions(
    run: Run, stats: SumStats, grouping: RegionOptions, genotypes: GenotypeOptions
) -> Regions | None:
    if grouping.blocks:
        blocks = read_bed(grouping.blocks, run)
        blocks.check_overlap(stats.variants, run)
        variant, block = blocks.overlaps(stats.variants)
        _note_alone(run, len(stats) - int(np.count_nonzero(np.bincount(variant))), "in no block")
        return by_blocks(stats.neg_log10_p, variant, block)
    if grouping.clump_r2:
        panel, variant = read_ld_panel(genotypes, stats.variants, run, run.threads)
        _note_alone(run, len(stats) - len(variant), "absent from the LD panel or constant in it")
        linked = LinkedIf(grouping.clump_r2, max(1, round(1000 * grouping.clump_kb)))
        with run.progress("clumping", len(variant)) as advance:
            return by_ld(stats.neg_log10_p, panel, variant, linked, run.threads, advance)
    return None


def _note_alone(run: Run, number: int, why: str) -> None:
    if number:
        run.count(f"variants {why}", number)
        run.warn(f"{number:,} variant(s) are {why}, so each is a region of its own.")


def _describe(stats: SumStats, regions: Regions | None, annotations: Annotations) -> str:
    unit = "regions" if regions else "variants"
    return f"{len(stats):,} {unit} with {counted(len(annotations.names), 'annotation')}"


def _write_clumps(run: Run, members: SumStats, regions: Regions) -> None:
    columns = members.variants.columns(members.frequency, members.n)
    del columns["effect_allele_frequency"], columns["n"]
    columns["neg_log_10_p_value"] = members.neg_log10_p
    columns["lead_variant_id"] = take(members.variants.id, regions.leads[regions.region])
    run.write_table("clumps", columns)


def _write(run: Run, stats: SumStats, regions: Regions | None, ranking: Ranking, what: str) -> None:
    with run.stage("rank"):
        by_p, by_score = analysis.ranks(stats.abs_z, stats.neg_log10_p, ranking.score, run.threads)
    columns = stats.variants.columns(stats.frequency, stats.n) | {
        "statistic": stats.abs_z,
        "neg_log_10_p_value": stats.neg_log10_p,
        "rank_by_p": by_p,
        "rank": by_score,
        "post_mean": ranking.post_mean,
        "post_sd": ranking.post_sd,
        "log10_bf": ranking.log10_bf,
    }
    top = np.flatnonzero(by_score <= _FOLLOWED_UP)
    top = top[np.argsort(by_score[top])]
    promoted = np.count_nonzero(by_p[top] > len(top))
    summary = f"Ranked {what}. Of the top {len(top)}, {promoted} would not be there by p alone."
    if ranking.prior_prob is not None:
        columns["prior_prob"], columns["post_prob"] = ranking.prior_prob, expit(ranking.score)
        columns["fdr"] = posterior_fdr(expit(-ranking.score))
        summary += f" {np.count_nonzero(columns['fdr'] <= FDR_LEVEL):,} pass an FDR of {FDR_LEVEL}."
    if regions:
        columns["n_variants"] = regions.sizes
    run.write_table("variants", columns)
    probabilities = ranking.prior_prob, columns.get("post_prob")
    run.write_bayes_factors(
        [BayesFactors("variant", stats.variants.id, ranking.log10_bf, *probabilities)]
    )
    run.write_parameters(ranking.parameters)
    if ranking.samples:
        run.record_chains(ranking.samples)
    shown = ["rank", "rank_by_p", "neg_log_10_p_value", "post_mean", "log10_bf", "post_prob"]
    table = {name: columns[name][top] for name in shown if name in columns}
    run.conclude(summary, {"variant_id": take(stats.variants.id, top), **table})
