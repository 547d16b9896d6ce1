"""Streams the filtered genotypes of the analysed samples, in blocks, from one or more files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Ints
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.genotypes import GenotypeBlock, Tally
from bhgen_cli.io.genotypes.filters import VariantFilter, VariantOptions
from bhgen_cli.io.genotypes.plink import BedReader, PgenReader
from bhgen_cli.io.genotypes.reader import Reader, Request, Sites
from bhgen_cli.io.genotypes.samples import MALE, Samples
from bhgen_cli.io.genotypes.vcf import VcfReader
from bhgen_cli.io.parts import Shard
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.parallel import ordered_map
from bhgen_cli.resources import require_memory


@dataclass(frozen=True)
class GenotypeOptions(VariantOptions):
    """Genotypes"""

    vcf: tuple[Path, ...] = option((), "VCF, VCF.gz or BCF file. Repeat it for more chromosomes.")
    bfile: tuple[Path, ...] = option((), "PLINK 1 files (.bed). Repeatable.", metavar="PREFIX")
    pfile: tuple[Path, ...] = option((), "PLINK 2 files (.pgen). Repeatable.", metavar="PREFIX")
    dosage: bool = option(False, "Use DS or PGEN dosages in place of hard calls.")
    keep: Path | None = option(None, "Analyse only the sample ids in this file.")
    remove: Path | None = option(None, "Leave out the sample ids in this file.")

    @property
    def given(self) -> bool:
        return bool(self.vcf or self.bfile or self.pfile)


@dataclass
class GenotypeSource:
    """`columns[f]` finds each of `samples` in file f, or is -1. Each pass reads the files again."""

    readers: Sequence[Reader]
    samples: Samples
    columns: Sequence[Ints]
    filter: VariantFilter
    dosages: bool
    shard: Shard | None
    ledger: Ledger
    _reported: bool = field(default=False, init=False)

    @property
    def n_samples(self) -> int:
        return len(self.samples)

    @property
    def size_hint(self) -> int | None:
        """About how many variants there are. None if the format or a choice of them hides it."""
        sizes, o = [reader.n_variants for reader in self.readers], self.filter.options
        chosen = o.extract or o.exclude or o.region or o.min_maf or o.max_maf < 0.5 or self.shard
        return None if chosen or None in sizes else sum(size or 0 for size in sizes)

    def take_samples(self, rows: Ints) -> GenotypeSource:
        return replace(
            self, samples=self.samples.take(rows), columns=[c[rows] for c in self.columns]
        )

    def blocks(self) -> Iterator[GenotypeBlock]:
        return self.map(lambda block: block, threads=1)

    def read_all(self, threads: int = 1) -> GenotypeBlock:
        blocks, size = [], 0
        for block in self.map(lambda block: block, threads):
            blocks.append(block)
            size += block.calls.nbytes
            if len(blocks) % 64 == 0:
                require_memory(2 * size, "Holding the genotypes", "Analyse fewer variants.")
        return GenotypeBlock.concat(blocks)

    def map[Result](
        self, function: Callable[[GenotypeBlock], Result], threads: int
    ) -> Iterator[Result]:
        """`function` of each block, in order. A block is never empty, and is all on X or off it."""

        def work(piece: Callable[[Ledger], Sites]) -> tuple[list[Result], Ledger]:
            ledger = Ledger()
            return [function(block) for block in self._decode(piece(ledger), ledger)], ledger

        account = Ledger()
        sizes = [reader.path.stat().st_size for reader in self.readers]
        total = sum(sizes) / (self.shard.count if self.shard else 1)
        with self.ledger.progress("genotypes", total) as advance:
            for results, ledger in ordered_map(work, self._pieces(sizes, advance), threads):
                account.absorb(ledger)
                yield from results
        if not account.counts["variants read and kept"] and not self.shard:
            raise self.filter.nothing_left(", ".join(str(r.path) for r in self.readers), account)
        if not self._reported:
            self.ledger.absorb(account)
            self._reported = True

    def _pieces(
        self, sizes: list[int], advance: Callable[[float], None]
    ) -> Iterator[Callable[[Ledger], Sites]]:
        for reader, columns in zip(self.readers, self.columns, strict=True):
            if (columns < 0).any():
                raise DataError(
                    f"{reader.path} lacks {np.sum(columns < 0):,} of the samples, such as "
                    f"{self.samples.labels[np.argmin(columns)]}. Several files must hold the same "
                    "people; choose those in all of them with --keep."
                )
        shards = self.shard.among(sizes) if self.shard else [None] * len(sizes)
        for reader, columns, shard, size in zip(
            self.readers, self.columns, shards, sizes, strict=True
        ):
            if shard is None or shard.slice(size + 1).start < shard.slice(size + 1).stop:
                request = Request(columns, self.dosages, self.filter.region, shard, advance)
                yield from reader.pieces(request)

    def _decode(self, sites: Sites, ledger: Ledger) -> Iterator[GenotypeBlock]:
        rows = np.flatnonzero(self.filter.keep(sites.variants, sites.passed, ledger))
        if not len(rows):
            return
        on_x = sites.variants.on_x()
        for run in np.split(rows, np.flatnonzero(np.diff(on_x[rows])) + 1):
            calls, haploid = sites.decode(run)
            block = GenotypeBlock.of(sites.variants.take(run), self.n_samples, calls)
            if on_x[run[0]]:
                # Where the file writes males as diploid, their sex says that they are not.
                males = block.tally(self.samples.sex == MALE)
                haploid = Tally(*np.where(haploid.called > 0, haploid, males))
            block = block.with_haploid(haploid)
            kept = self.filter.keep_genotyped(block, ledger)
            if kept.any():
                ledger.count("variants read and kept", kept.sum())
                yield block if kept.all() else block.take(kept)


def open_genotypes(
    options: GenotypeOptions, ledger: Ledger, shard: Shard | None = None
) -> GenotypeSource:
    if not options.given:
        raise UsageError("Give the genotypes with --vcf, --bfile or --pfile.")
    if sum(map(bool, (options.vcf, options.bfile, options.pfile))) > 1:
        raise UsageError("Give only one of --vcf, --bfile and --pfile.")
    variant_filter = VariantFilter(options, ledger)
    readers: list[Reader] = [VcfReader(path, ledger) for path in options.vcf]
    readers += [BedReader(prefix, ledger) for prefix in options.bfile]
    readers += [PgenReader(prefix, ledger) for prefix in options.pfile]
    if len({reader.path.resolve() for reader in readers}) < len(readers):
        raise UsageError("The same genotype file is given twice.")
    samples = max((reader.samples for reader in readers), key=len)
    columns = [samples.rows_in(reader.samples, reader.path) for reader in readers]
    for reader, found in zip(readers, columns, strict=True):
        others = reader.samples.apart_from(found)
        ledger.drop("sample", others.labels, "not in every genotype file")
    source = GenotypeSource(
        readers, samples, columns, variant_filter, options.dosage, shard, ledger
    )
    for flag, path in (("--keep", options.keep), ("--remove", options.remove)):
        if path:
            kept = source.samples.listed_in(path, ledger) == (flag == "--keep")
            ledger.count(f"samples removed by {flag}", np.sum(~kept))
            if not kept.any():
                raise DataError(f"{flag} {path} leaves no samples. Check the style of its ids.")
            source = source.take_samples(np.flatnonzero(kept))
    return source
