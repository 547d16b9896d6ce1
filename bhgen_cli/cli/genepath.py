"""bhgen genepath"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from bhgen_cli.arrays import Columns, Floats, Ints, Singles
from bhgen_cli.cli.run import Run
from bhgen_cli.errors import UsageError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.genepath import MatchedStudy, MatchingOptions, load_matched_study
from bhgen_cli.io.genes import GeneOptions, Membership, read_genes
from bhgen_cli.io.genotypes import GenotypeOptions
from bhgen_cli.io.pathways import GeneSets, PathwayOptions, read_pathways
from bhgen_cli.io.traits import TraitOptions
from bhgen_cli.mcmc.chains import ChainOptions
from bhgen_cli.models.evidence import LOG10_POSITIVE
from bhgen_cli.models.genepath.data import SEPARATING_PRIOR_SD, Data, prepare
from bhgen_cli.models.genepath.fit import Fit, fit, memory_needed
from bhgen_cli.models.genepath.linkage import find_proxies
from bhgen_cli.models.genepath.prior import Prior
from bhgen_cli.models.genepath.strata import Strata
from bhgen_cli.models.sets import GeneResults, top_rows
from bhgen_cli.options import option
from bhgen_cli.resources import require_memory
from bhgen_cli.text import counted, take, text
from bhgen_cli.variants import Variants

_MOST_DEFAULT_TERMS = 10


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    model: int = option(1, "A gene's effect is exp(β) in 1, max(0, β) in 2.", at_least=1, at_most=2)
    pathway_terms: tuple[str, ...] = option(
        (),
        "Pathways whose effects on their genes are estimated. Default: all, if at most ten.",
        metavar="A,B",
    )
    inclusion: float = option(
        0.05, "Prior chance of each sign for a SNP in a gene of average size.", above=0, below=0.5
    )
    prune_r2: float = option(
        0.64, "In a gene, SNPs above this r² are pruned to one. 1 keeps all.", at_least=0, at_most=1
    )
    impute: Literal["mean", "zero"] = option(
        "mean", "What a missing genotype counts as.", paper="zero"
    )


def command(
    run: Run,
    genotypes: GenotypeOptions,
    traits: TraitOptions,
    matching: MatchingOptions,
    genes: GeneOptions,
    pathways: PathwayOptions,
    options: ModelOptions,
    chains: ChainOptions,
) -> None:
    """Finds the SNPs, genes and pathways that carry risk in a matched case-control study.

    Example: bhgen simulate genepath --out sim && bhgen genepath --config sim.toml
    """
    with run.stage("read"):
        matched = load_matched_study(genotypes, traits, matching, run)
        gene_map = read_genes(genes, run, genotypes.vcf)
        block = matched.study.genotypes.read_all(run.threads).as_minor()
        members = gene_map.assign(block.variants, run)
        sets = read_pathways(pathways, members.genes, run)
        terms = _choose_terms(options.pathway_terms, sets, run)
        require_memory(
            memory_needed(
                block.n_samples, np.bincount(members.gene), len(sets.names), chains.chains
            ),
            f"A joint fit of {block.n_samples:,} samples and {len(members.gene):,} variants",
            "Choose candidate genes with --genes, --extract or --region.",
        )
        kept = _prune(block, members, options, run)
        used, variant = np.unique(members.variant[kept], return_inverse=True)
        block = block.take(used)
        prior = Prior(
            members.gene[kept], variant, sets.member, terms, options.model, options.inclusion
        )
        data = _prepare(matched, block.variants, block.dense(missing=options.impute), run)
        run.count("variants", len(used))
        run.count("genes", len(members.genes))
        run.stop_if_dry(
            f"Would fit {len(used):,} variants in {len(members.genes):,} genes and "
            f"{len(sets.names):,} pathways, in {block.n_samples:,} samples."
        )
    result = fit(data, prior, [sets.names[k] for k in terms], run.sampling(chains), run.stage)
    _write(run, block, members.genes, sets, prior, result)


def _choose_terms(wanted: tuple[str, ...], sets: GeneSets, run: Run) -> Ints:
    if not wanted:
        if len(sets.names) <= _MOST_DEFAULT_TERMS:
            return np.arange(len(sets.names))
        run.info(
            f"With more than {_MOST_DEFAULT_TERMS} pathways, each gets a Bayes factor but none an "
            "effect. Choose some with --pathway-terms."
        )
    if unknown := [name for name in wanted if name not in sets.names]:
        cure = f"Sets that do: {', '.join(sets.names[:5])}." if sets.names else "Give --pathways."
        raise UsageError(f"--pathway-terms: no set {unknown[0]} holds an analysed gene. {cure}")
    return np.array([sets.names.index(name) for name in dict.fromkeys(wanted)], np.int64)


def _prune(block: GenotypeBlock, members: Membership, options: ModelOptions, run: Run) -> Ints:
    """The pairs of `members` that are kept."""
    proxy, start = [], np.searchsorted(members.gene, np.arange(len(members.genes) + 1))
    for first, end in pairwise(start):
        gene = block.take(members.variant[first:end])
        counts = gene.dense(missing=options.impute)
        proxy.append(first + find_proxies(counts, gene.n_called, options.prune_r2))
    proxies = np.concatenate(proxy)
    pruned = proxies != np.arange(len(proxies))
    ids = take(block.variants.id, members.variant)
    pairs = zip(members.gene[pruned], take(ids, proxies[pruned]).to_pylist(), strict=True)
    run.drop(
        "variant",
        take(ids, pruned),
        f"pruned for r² above {options.prune_r2:g}",
        text([f"its proxy in {members.genes[g]} is {other}" for g, other in pairs]),
    )
    return np.flatnonzero(~pruned)


def _prepare(matched: MatchedStudy, variants: Variants, counts: Singles, run: Run) -> Data:
    is_case, stratum = matched.study.trait > 0, matched.stratum
    strata = Strata.unmatched(is_case) if stratum is None else Strata.matched(is_case, stratum)
    data = prepare(strata, matched.study.design_for(variants), matched.offset, counts)
    if names := data.estimated.constant_in_sets:
        run.warn(
            "Covariates left out as constant within every matched set, where the matching already "
            f"adjusts for them: {', '.join(names)}."
        )
    if names := data.estimated.collinear_in_sets:
        run.warn(
            "Covariates left out as collinear with earlier ones within the matched sets: "
            f"{', '.join(names)}."
        )
    if names := data.estimated.separating:
        run.warn(
            "Covariates that separate cases from controls have no finite estimate, so each gets a "
            f"N(0, {SEPARATING_PRIOR_SD:g}²) prior across its range: {', '.join(names)}."
        )
    return data


def _write(
    run: Run, block: GenotypeBlock, genes: list[str], sets: GeneSets, prior: Prior, result: Fit
) -> None:
    slots, order = result.slots.evidence, np.argsort(prior.variant, kind="stable")
    rows = prior.variant[order]
    variants = block.variants.take(rows)
    run.write_table(
        "variants",
        {
            **variants.columns(block.frequency[rows], block.n_called[rows]),
            "gene": [genes[g] for g in prior.gene[order]],
            "prior_prob": slots.prior_prob[order],
            "post_prob": slots.post_prob[order],
            "pp_risk": result.pp_risk[order],
            "pp_protective": result.pp_protective[order],
            "log10_bf": slots.log10_bf[order],
            "log10_bf_mcse": result.slots.log10_bf_mcse[order],
        },
    )
    gene_table = GeneResults(
        genes,
        prior.sizes,
        result.genes.evidence,
        result.genes.log10_bf_mcse,
        result.effect_mean,
        result.effect_sd,
        result.n_included,
        take(block.variants.id, prior.variant[top_rows(prior.gene, slots.log10_bf)]),
    ).columns()
    run.write_table("genes", gene_table)
    if sets.names:
        run.write_table("pathways", _pathway_table(sets, result))
    run.write_table("model_size", _size_table(result))
    run.write_bayes_factors(
        [
            result.study.evidence.bayes_factors("global", ["all"]),
            result.pathways.evidence.bayes_factors("pathway", sets.names),
            result.genes.evidence.bayes_factors("gene", genes),
            slots.take(order).bayes_factors("variant", variants.id),
        ]
    )
    run.write_parameters(result.samples.parameters())
    run.record_chains(result.samples)
    if not result.precise:
        run.miss_target(
            "Some very large Bayes factors have more Monte Carlo error than their target. "
            "log10_bf_mcse gives the error of each."
        )
    run.diagnostics["global_log10_bf_mcse"] = result.study.log10_bf_mcse[0]
    _conclude(run, gene_table, result)


def _pathway_table(sets: GeneSets, result: Fit) -> Columns:
    evidence = result.pathways.evidence
    return {
        "pathway": sets.names,
        "n_genes": sets.member.sum(axis=0),
        "prior_prob": evidence.prior_prob,
        "post_prob": evidence.post_prob,
        "log10_bf": evidence.log10_bf,
        "log10_bf_mcse": result.pathways.log10_bf_mcse,
    }


def _size_table(result: Fit) -> Columns:
    return {
        "level": [sizes.level for sizes in result.sizes for _ in sizes.prior_prob],
        "n_included": np.concatenate([np.arange(len(sizes.prior_prob)) for sizes in result.sizes]),
        "prior_prob": np.concatenate([sizes.prior_prob for sizes in result.sizes]),
        "post_prob": np.concatenate([sizes.post_prob for sizes in result.sizes]),
        "log10_bf": np.concatenate([sizes.log10_bf for sizes in result.sizes]),
    }


def _conclude(run: Run, genes: Columns, result: Fit) -> None:
    def share(log10_bf: Floats, thing: str) -> str:
        return f"{np.sum(log10_bf >= LOG10_POSITIVE):,} of {counted(len(log10_bf), thing)}"

    run.conclude(
        f"The study's log10 Bayes factor is {result.study.evidence.log10_bf[0]:.2f}. The Bayes "
        f"factor is 3 or more for {share(genes['log10_bf'], 'gene')} and "
        f"{share(result.slots.evidence.log10_bf, 'variant')}.",
        {k: genes[k] for k in ("gene", "log10_bf", "post_prob", "post_mean", "top_variant")},
        by=genes["log10_bf"],
    )
