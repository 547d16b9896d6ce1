"""Read counts from each pool's alignments, at known sites or at sites found in the reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Bools, Ints
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.genotypes.filters import VariantFilter
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools.alignments import UNKNOWN_BASE, AlignmentFile, Reference
from bhgen_cli.io.pools.known_sites import read_known_sites
from bhgen_cli.io.pools.manifest import Manifest
from bhgen_cli.io.pools.sites import BASES, SiteBlock, allele_reads, unnamed_variants
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.pool.candidates import find_candidates
from bhgen_cli.models.pool.study import Reads
from bhgen_cli.parallel import ordered_map
from bhgen_cli.text import index_in, join, take, text, to_numpy
from bhgen_cli.variants import Variants, normal_chromosome

_WINDOW = 1 << 15
_SITES_A_BLOCK = 8192
_LONGEST_GAP = 4000  # between known sites that are counted in one sweep
_MOST_MISMATCHES = 0.2  # of known sites; a wrong reference has neither allele at half of them
_ENOUGH_TO_JUDGE = 30
_LETTERS = text([*BASES, "N"])


@dataclass(frozen=True)
class PileupSettings:
    reference: Path | None
    sites: Path | None
    min_mapping_quality: int
    min_base_quality: int
    threads: int


class Pileup:
    def __init__(
        self, manifest: Manifest, settings: PileupSettings, chosen: VariantFilter, ledger: Ledger
    ) -> None:
        assert manifest.alignments
        self._settings, self._chosen, self._ledger = settings, chosen, ledger
        self._reference = Reference(settings.reference, ledger) if settings.reference else None
        self._files = [AlignmentFile(path, self._reference, ledger) for path in manifest.alignments]
        self._sites = read_known_sites(settings.sites, ledger) if settings.sites else None
        if self._reference is None and not isinstance(self._sites, tuple):
            raise UsageError(
                "Finding sites in the reads needs --reference. Or list them in --sites."
            )

    def blocks(self, shard: Shard | None) -> Iterator[SiteBlock]:
        if isinstance(self._sites, tuple):
            return self._at_known_sites(*self._sites, shard)
        return self._at_found_sites(self._sites, shard)

    def _count(self, contig: str, start: int, stop: int, rows: Ints | slice) -> tuple[Array, Ints]:
        """Counts [row, pool, base] at some rows of a window, and the reference's bases there."""
        reference = np.full(stop - start, UNKNOWN_BASE)
        for file in self._files:
            file.check_sequence(contig)
        if self._reference:
            reference = self._reference.bases(contig, start, stop)
        qualities = self._settings.min_mapping_quality, self._settings.min_base_quality

        def count(file: AlignmentFile) -> Array:
            slots = file.count(contig, start, stop, qualities)
            same = np.flatnonzero(slots[:, UNKNOWN_BASE])  # bases stored as "="
            slots[same, reference[same]] += slots[same, UNKNOWN_BASE]
            _check_agreement(file, slots[:, :4], reference, contig)
            return slots[rows, :4]

        counts = np.empty((len(reference[rows]), len(self._files), 4), np.int32)
        for pool, bases in enumerate(ordered_map(count, self._files, self._settings.threads)):
            counts[:, pool] = bases
        return counts, reference[rows]

    def _at_found_sites(
        self, targets: Intervals | None, shard: Shard | None
    ) -> Iterator[SiteBlock]:
        windows = list(self._covered_windows(targets))
        windows = windows[shard.slice(len(windows))] if shard else windows
        with self._ledger.progress("windows", len(windows)) as advance:
            for contig, start, stop in windows:
                counts, reference = self._count(contig, start, stop, slice(None))
                site, alt = find_candidates(counts, reference)
                variants = unnamed_variants(
                    pa.repeat(pa.scalar(contig, pa.string()), len(site)),
                    start + 1 + site,
                    take(_LETTERS, reference[site]),
                    take(_LETTERS, alt),
                )
                block = SiteBlock(variants, allele_reads(counts, site, reference[site], alt))
                yield block.take(targets.covers(variants)) if targets else block
                advance(1)

    def _covered_windows(self, targets: Intervals | None) -> Iterator[tuple[str, int, int]]:
        """The windows of a fixed grid that hold reads, within --region and any targets."""
        contigs: dict[str, tuple[str, int]] = {}
        for file in self._files:
            for name, length in file.lengths.items():
                contigs.setdefault(normal_chromosome(name), (name, length))
        region, wanted = self._chosen.region, _target_windows(targets) if targets else None
        for key, (contig, length) in contigs.items():
            if region and region.chromosome != key:
                continue
            start = max(region.start - 1, 0) if region else 0
            while (first := self._next_covered(contig, start)) is not None:
                start = first - first % _WINDOW
                if region and start >= region.end:
                    break
                if wanted is None or (key, start) in wanted:
                    yield contig, start, max(min(start + _WINDOW, length), first + 1)
                start += _WINDOW

    def _next_covered(self, contig: str, start: int) -> int | None:
        found = []
        for file in self._files:
            if (position := file.next_covered(contig, start)) is not None:
                if position // _WINDOW == start // _WINDOW:
                    return position
                found.append(position)
        return min(found, default=None)

    def _at_known_sites(
        self, sites: Variants, passed: Bools | None, shard: Shard | None
    ) -> Iterator[SiteBlock]:
        usable = self._usable(sites)
        rows = np.arange(len(sites))[shard.slice(len(sites)) if shard else slice(None)]
        rows = rows[self._chosen.keep(sites.take(rows), None if passed is None else passed[rows])]
        for reason, fine in usable.items():
            self._ledger.drop("variant", take(sites.id, rows[~fine[rows]]), reason)
            rows = rows[fine[rows]]
        with self._ledger.progress("sites counted", len(rows)) as advance:
            for first in range(0, len(rows), _SITES_A_BLOCK):
                block = self._count_sites(sites.take(rows[first : first + _SITES_A_BLOCK]))
                yield block
                advance(len(block))

    def _usable(self, sites: Variants) -> dict[str, Bools]:
        """For each reason to leave a site out, the sites to which it does not apply."""
        path, encoded = self._settings.sites, sites.chromosome.dictionary_encode()
        names = encoded.dictionary.to_pylist()
        known = np.array([any(file.name_of(name) for file in self._files) for name in names])
        if not known.any():
            raise DataError(
                f"No contig of {path} (such as {names[0]}) is in {self._files[0].path} (such as "
                f"{next(iter(self._files[0].lengths), 'none')}). Check the genome build."
            )
        placed = known[to_numpy(encoded.indices)]
        ref, alt = index_in(sites.ref, _LETTERS[:4]), index_in(sites.alt, _LETTERS[:4])
        open_ref, open_alt = to_numpy(sites.ref.is_null()), to_numpy(sites.alt.is_null())
        if open_ref.any() and not self._reference:
            raise UsageError(f"{path} gives no REF allele, so it needs --reference.")
        single = ((ref >= 0) | open_ref) & ((alt >= 0) | open_alt) & ((ref != alt) | open_alt)
        agrees = np.ones(len(sites), np.bool_)
        if self._reference:
            rows = np.flatnonzero(placed & single & ~open_ref)
            for contig, start, stop, members in _sweeps(sites.take(rows)):
                self._files[0].check_sequence(contig)
                at = rows[members]
                base = self._reference.bases(contig, start, stop)[sites.position[at] - 1 - start]
                agrees[at] = (base == ref[at]) | (base == alt[at])
            if (~agrees).sum() > _MOST_MISMATCHES * len(rows):
                raise DataError(
                    f"{self._reference.path} is the wrong reference for {path}: at "
                    f"{(~agrees).sum():,} of {len(rows):,} sites its base is neither allele. "
                    "Check the genome build, and that positions count from 1."
                )
        return {
            "its contig is not in the alignments": placed,
            "not a single-base change, which alone is counted from alignments": single,
            "the reference base is neither allele": agrees,
        }

    def _count_sites(self, sites: Variants) -> SiteBlock:
        """Where a site lacks REF or ALT, they are the reference base and the commonest other."""
        ref, alt = index_in(sites.ref, _LETTERS[:4]), index_in(sites.alt, _LETTERS[:4])
        reads = np.zeros((2, len(sites), len(self._files)), np.int32)
        for contig, start, stop, members in _sweeps(sites):
            counts, base = self._count(contig, start, stop, sites.position[members] - 1 - start)
            ref[members] = np.where(ref[members] < 0, base, ref[members])
            others = np.where(np.arange(4) == ref[members, None], -1, counts.sum(axis=1))
            alt[members] = np.where(alt[members] < 0, others.argmax(axis=1), alt[members])
            counts[ref[members] == UNKNOWN_BASE] = 0
            found = allele_reads(counts, np.arange(len(members)), ref[members] % 4, alt[members])
            reads[:, members] = found.ref, found.alt
        by_place = pc.equal(sites.id, join(":", sites.chromosome, sites.position))
        ids = pc.if_else(pc.and_(by_place, sites.alt.is_null()), ".", sites.id)
        sites = replace(sites, id=ids, ref=take(_LETTERS, ref), alt=take(_LETTERS, alt))
        return SiteBlock(sites.with_default_ids(), Reads.of(*reads))


def _check_agreement(file: AlignmentFile, counts: Array, reference: Ints, contig: str) -> None:
    """Unrelated sequences differ at three bases in four. A few bases of a window show that."""
    covered = np.flatnonzero((counts[:, 0] | counts[:, 1]) + (counts[:, 2] | counts[:, 3]))
    covered = covered[reference[covered] != UNKNOWN_BASE]
    covered = covered[:: 1 + len(covered) // 1000]
    differing = counts[covered].argmax(axis=1) != reference[covered]
    if len(differing) >= _ENOUGH_TO_JUDGE and differing.mean() > 0.5:
        raise file.wrong_reference(
            f"the reads differ from it at {differing.mean():.0%} of the bases in part of {contig}"
        )


def _target_windows(targets: Intervals) -> set[tuple[str, int]]:
    spans = zip(targets.chromosome.to_pylist(), targets.first - 1, targets.last, strict=True)
    return {
        (normal_chromosome(contig), start)
        for contig, first, stop in spans
        for start in range(first - first % _WINDOW, stop, _WINDOW)
    }


def _sweeps(sites: Variants) -> Iterator[tuple[str, int, int, Ints]]:
    """Short windows (contig, start, stop) that cover the sites, each with its sites' rows."""
    encoded = sites.chromosome.dictionary_encode()
    contig = to_numpy(encoded.indices)
    order = np.lexsort((sites.position, contig))
    position = sites.position[order]
    breaks = (np.diff(contig[order]) != 0) | (np.diff(position // _WINDOW) != 0)
    for rows in np.split(order, np.flatnonzero(breaks | (np.diff(position) > _LONGEST_GAP)) + 1):
        if len(rows):
            name = encoded.dictionary[contig[rows[0]]].as_py()
            yield name, int(sites.position[rows[0]]) - 1, int(sites.position[rows[-1]]), rows
