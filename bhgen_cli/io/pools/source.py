"""Chooses the source of pooled reads, and passes on the sites that can be analysed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bhgen_cli.errors import UsageError
from bhgen_cli.io.genotypes.filters import VariantFilter
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools.counts import read_count_table
from bhgen_cli.io.pools.manifest import NO_COVARIATES, Manifest, read_manifest
from bhgen_cli.io.pools.sites import SiteBlock
from bhgen_cli.io.pools.sync import read_sync
from bhgen_cli.io.pools.vcf import DepthReader
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option


@dataclass(frozen=True)
class PoolOptions:
    """Pools and their reads"""

    pools: Path | None = option(
        None, "Manifest: pool, status, size (people), and optionally bam and covariates."
    )
    ploidy: int = option(2, "Chromosomes a person.", at_least=1, at_most=100)
    covar_name: tuple[str, ...] = option(
        (),
        f"Covariates among the manifest's columns, or '{NO_COVARIATES}'. Default: all the others.",
        metavar="A,B",
    )
    vcf: tuple[Path, ...] = option((), "VCF or BCF with AD, or RD and AD. Repeatable.")
    sync: Path | None = option(None, "Sync file whose pools are the manifest's rows, in order.")
    counts: Path | None = option(
        None, "Table of chromosome, base_pair_location, ref, alt, pool, ref_count, alt_count."
    )
    reference: Path | None = option(None, "FASTA file that the bam column's reads were aligned to.")
    sites: Path | None = option(
        None, "Where to count reads: a VCF, a table of positions, or BED regions to search."
    )
    min_base_quality: int = option(13, "Lowest base quality counted.", at_least=0, at_most=255)
    min_mapping_quality: int = option(20, "Lowest mapping quality counted.", at_least=0)
    save_counts: bool = option(False, "Write the reads as PREFIX.counts.tsv, for --counts.")


class PoolSource:
    def __init__(
        self, options: PoolOptions, chosen: VariantFilter, threads: int, ledger: Ledger
    ) -> None:
        if options.pools is None:
            raise UsageError("Give the table of pools with --pools FILE.")
        given = [path for path in (*options.vcf[:1], options.sync, options.counts) if path]
        if len(given) > 1:
            raise UsageError("Give only one of --vcf, --sync and --counts.")
        if given and options.sites:
            raise UsageError("--sites is for alignments. Choose sites with --extract or --region.")
        self._options, self._chosen, self._threads, self._ledger = options, chosen, threads, ledger
        self.manifest: Manifest = read_manifest(
            options.pools, options.ploidy, options.covar_name, ledger
        )
        if not given and not self.manifest.alignments:
            raise UsageError(
                f"Give the reads with --vcf, --sync, --counts or a bam column in {options.pools}."
            )
        self.name = given[0] if given else options.sites or f"the alignments in {options.pools}"

    def blocks(self, shard: Shard | None) -> Iterator[SiteBlock]:
        """The sites that pass the filters by place, id and FILTER, and have an ALT allele."""
        for block in self._unfiltered(shard):
            block = block.take(self._chosen.keep(block.variants, block.passed))
            if len(block):
                yield block

    def _unfiltered(self, shard: Shard | None) -> Iterator[SiteBlock]:
        options, manifest, ledger = self._options, self.manifest, self._ledger
        if options.counts:
            yield from read_count_table(options.counts, manifest, shard, ledger)
        elif options.sync:
            yield from read_sync(options.sync, manifest, shard, ledger)
        elif options.vcf:
            readers = [DepthReader(path, manifest, ledger) for path in options.vcf]
            sizes = [path.stat().st_size for path in options.vcf]
            parts = shard.among(sizes) if shard else [None] * len(sizes)
            for reader, part in zip(readers, parts, strict=True):
                yield from reader.blocks(self._chosen.region, part)
        else:
            from bhgen_cli.io.pools.pileup import Pileup, PileupSettings  # pysam is slow to import

            qualities = options.min_mapping_quality, options.min_base_quality
            settings = PileupSettings(options.reference, options.sites, *qualities, self._threads)
            yield from Pileup(manifest, settings, self._chosen, ledger).blocks(shard)
