"""bhgen pool-test."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.cli.pool_results import GeneSums
from bhgen_cli.cli.pool_results import finish as finish
from bhgen_cli.cli.run import Run
from bhgen_cli.cli.shards import ShardOptions, gather, learn_or_load
from bhgen_cli.errors import DataError
from bhgen_cli.io.genes import GeneOptions, read_genes
from bhgen_cli.io.genotypes.filters import VariantFilter, VariantOptions
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools.counts import count_columns
from bhgen_cli.io.pools.sites import SiteBlock, Spool
from bhgen_cli.io.pools.source import PoolOptions, PoolSource
from bhgen_cli.mcmc.chains import ESS_TARGET, R_HAT_TARGET, EngineOptions, Sampling
from bhgen_cli.models.pool.association import associate, is_testable
from bhgen_cli.models.pool.burden import site_scores
from bhgen_cli.models.pool.dispersion import has_replicates
from bhgen_cli.models.pool.learning import Hyper, ModelOptions, Sample, fixed_hyper, learn
from bhgen_cli.models.pool.sampler import sample_sites
from bhgen_cli.models.pool.study import Pools, Reads
from bhgen_cli.parallel import ordered_map
from bhgen_cli.resources import PROGRAM_BYTES, require_memory
from bhgen_cli.text import take
from bhgen_cli.variants import Variants

_BYTES_TO_READ, _BYTES_A_SITE = 6e7, 500
_CELLS_A_TASK = 10_000  # sites × pools
_SAMPLED_SITES_A_TASK = 8
_SUSPECT_DISPERSION = 0.8


def command(
    run: Run,
    inputs: PoolOptions,
    filters: VariantOptions,
    genes: GeneOptions,
    model: ModelOptions,
    engine: EngineOptions,
    sharding: ShardOptions,
) -> None:
    """Test whether allele frequencies differ between case and control pools.

    Reads come from the manifest's bam column, a VCF, a sync file or a table of counts. The error
    rate and the variation between pools are learned across sites. --genes adds a burden test.

    Example: bhgen simulate pool-test --out study && bhgen pool-test --config study.toml
    """
    chosen = VariantFilter(filters, run)
    source = PoolSource(inputs, chosen, run.threads, run)
    pools = source.manifest.pools
    gene_map = read_genes(genes, run, inputs.vcf) if genes.genes else None
    if run.options.dry_run and not next(source.blocks(None), None):
        raise chosen.nothing_left(source.name, run)
    run.stop_if_dry(f"Would test the sites of {source.name} in {len(pools)} pools.")

    sites = _Sites(run, source, chosen, sharding.part, inputs.save_counts)
    fixed = fixed_hyper(model)
    learned = learn_or_load(run, sharding, None if fixed else lambda: sites.learn(model))
    hyper = fixed or _restore(learned, model, sharding)
    _describe(run, hyper, pools, model)
    variants = sites.variants
    if gene_map and not sharding.part:
        gene_map.check_overlap(variants, len(np.unique(gene_map.members(variants)[0])), run)

    sums = GeneSums(gene_map, len(pools)) if gene_map else None
    sampling = run.sampling(engine) if engine.engine == "mcmc" else None
    with run.stage("fit"):
        kept, rows = _fit(run, sites, hyper, sampling, sums)
    if not kept.any() and not sharding.part:
        raise chosen.nothing_left(source.name, run)
    if sampling:
        converged = (rows["r_hat"] < R_HAT_TARGET) & (rows["ess"] > ESS_TARGET)
        run.mark_unconverged(int((~converged).sum()), "sites")
    if model.priors == "paper":
        rows["b_statistic"] = rows["post_mean"] / rows["post_sd"]
    run.count("variants analysed", int(kept.sum()))
    leading = variants.take(kept).columns(rows.pop("frequency"), rows.pop("n").astype(np.int64))
    context = {"hyper": asdict(hyper), "pools": asdict(pools), "genes": gene_map and gene_map.names}
    tables = {"variants": leading | rows} | ({"burden": sums.columns()} if sums else {})
    gather(run, sharding, finish, tables, context)


def _require_room(sites: int) -> None:
    require_memory(
        PROGRAM_BYTES + _BYTES_TO_READ + _BYTES_A_SITE * sites,
        f"Testing {sites:,} or more sites",
        "Give the job more, or use --region or --shard.",
    )


class _Sites:
    """The sites to test. They are read once, when first needed, and then kept on disk."""

    def __init__(
        self, run: Run, source: PoolSource, chosen: VariantFilter, part: Shard | None, save: bool
    ) -> None:
        self._run, self._source, self._part, self._save = run, source, part, save
        self.chosen, self.manifest = chosen, source.manifest
        self._spool: Spool[Reads] = Spool()
        self._sample = Sample(len(self.manifest.pools))

    @cached_property
    def variants(self) -> Variants:
        run, parts, count = self._run, [], 0
        saved = run.open_table("counts") if self._save else None
        covered = np.zeros(len(self.manifest.pools), np.bool_)
        _require_room(1)
        with run.stage("read"):
            for block in self._source.blocks(self._part):
                if saved:
                    saved.append(count_columns(block, self.manifest.names))
                covered |= block.reads.depth.any(axis=0)
                block = self._testable(block)
                self._sample.add(block.variants.position, block.reads)
                self._spool.append(Reads(block.reads.ref, block.reads.alt))  # without its caches
                parts.append(block.variants)
                _require_room(count := count + len(block))
        variants = Variants.concat(parts)
        if not self._part:
            for name in np.compress(~covered & covered.any(), self.manifest.names):
                run.warn(f"Pool {name} has no reads at any site of {self._source.name}.")
            if not len(variants):
                raise self.chosen.nothing_left(self._source.name, run)
        return variants

    def _testable(self, block: SiteBlock) -> SiteBlock:
        sparse = (block.reads.depth == 0).mean(axis=1) > self.chosen.options.max_missing
        if sparse.any():
            self._run.count("variants removed by --max-missing", int(sparse.sum()))
            block = block.take(~sparse)
        testable = is_testable(block.reads, self.manifest.pools)
        reason = "too few pools have reads to compare cases with controls"
        self._run.drop("variant", take(block.variants.id, ~testable), reason)
        return block.take(testable)

    def learn(self, model: ModelOptions) -> dict[str, Any]:
        run = self._run
        run.info(f"Learning from a sample of the {len(self.variants):,} sites.")
        return asdict(learn(self._sample, self.manifest.pools, model, run.seed, run.threads))

    def pieces(self, size: int) -> Iterator[tuple[int, SiteBlock]]:
        """Each with the row of its first site. There is always one, if only an empty one."""
        first = 0
        for index in range(len(self._spool)):
            reads = self._spool[index]
            for start in range(0, len(reads), size):
                piece = reads.take(slice(start, start + size))
                yield first, SiteBlock(self.variants.take(slice(first, first + len(piece))), piece)
                first += len(piece)
        if not first:
            yield 0, SiteBlock(self.variants, self._sample.typical)


def _fit(
    run: Run, sites: _Sites, hyper: Hyper, sampling: Sampling | None, sums: GeneSums | None
) -> tuple[Bools, dict[str, Floats]]:
    """Which sites pass the filters on fitted frequency, and their columns."""
    pools, people = sites.manifest.pools, sites.manifest.people

    def fit(
        piece: tuple[int, SiteBlock],
    ) -> tuple[int, SiteBlock, dict[str, Floats], Floats | None]:
        first, block = piece
        fits, columns = associate(block.reads, pools, hyper)
        if sampling:
            names, errors = block.variants.id.to_pylist(), fits["null_error"]
            columns |= sampling.remember(
                f"sites {first}",
                lambda: sample_sites(block.reads, names, errors, pools, hyper, sampling),
            )
        columns |= {"frequency": fits["frequency"], "n": (block.reads.depth > 0) @ people}
        scores = site_scores(block.reads, fits, pools, hyper) if sums and len(block) else None
        return first, block, columns, scores

    size = _SAMPLED_SITES_A_TASK if sampling else max(1, _CELLS_A_TASK // len(pools))
    rows: dict[str, Floats] = {}
    kept = np.zeros(len(sites.variants), np.bool_)
    with run.progress("sites", len(kept)) as advance:
        for first, block, columns, scores in ordered_map(fit, sites.pieces(size), run.threads):
            part = slice(first, first + len(block))
            kept[part] = sites.chosen.keep_frequency(block.variants, columns["frequency"])
            rows = rows or {name: np.empty(len(kept)) for name in columns}
            for name, values in columns.items():
                rows[name][part] = values
            if sums and scores is not None:
                sums.add(block.variants.take(kept[part]), scores[kept[part]])
            advance(len(block))
    return kept, {name: rows.pop(name)[kept] for name in list(rows)}


def _restore(learned: dict[str, Any], model: ModelOptions, sharding: ShardOptions) -> Hyper:
    try:
        hyper = Hyper.from_json(learned)
    except KeyError, TypeError, ValueError, AttributeError:
        raise DataError(f"{sharding.hyper} is damaged. Make it again with --fit-only.") from None
    if hyper.prior.error_uniform != (model.priors == "paper") or model.dispersion not in (
        None,
        hyper.dispersion.value,
    ):
        raise DataError(
            f"{sharding.hyper} was made with other --priors or --dispersion. Fit again."
        )
    return replace(hyper, prior=replace(hyper.prior, effect_sd=model.effect_sd))


def _describe(run: Run, hyper: Hyper, pools: Pools, model: ModelOptions) -> None:
    error, dispersion = float(hyper.prior.error_at(hyper.prior.error_mean)), hyper.dispersion
    if hyper.n_sites:
        run.info(f"A typical site's error rate is {error:.2g}, from {hyper.n_sites:,} sites.")
    elif model.priors == "learned":
        run.info(
            f"Too few sites to learn priors from: the error rate is taken to be near {error:.1g}."
        )
    if model.dispersion is not None:
        return
    if not dispersion.degrees:
        run.warn(
            f"Too few sites and pools to learn the dispersion, so it is taken to be "
            f"{dispersion.value}. Analyse more sites together, or give --dispersion."
        )
        return
    run.info(f"The dispersion between pools is {dispersion.value:.3g}.")
    if not has_replicates(pools):
        run.warn(
            "An arm lacks replicate pools, so the dispersion was learned as if no site were "
            "associated. That is conservative if many are."
        )
    if dispersion.value - 2 * dispersion.standard_error > _SUSPECT_DISPERSION:
        run.info(
            f"Pools vary as if they held {1 + dispersion.value:.1f} times fewer people, and the "
            "test allows for it. The cause may be uneven DNA, drift, or a size column that counts "
            "chromosomes instead of people."
        )
