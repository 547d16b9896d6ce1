"""Genotypes from PLINK 1 (.bed) and PLINK 2 (.pgen) files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from bhgen_cli.arrays import Array, Bytes, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.genotypes import GenotypeBlock, Tally
from bhgen_cli.io.genotypes.plink_text import read_samples, read_variants
from bhgen_cli.io.genotypes.reader import Request, Sites
from bhgen_cli.io.paths import require_file
from bhgen_cli.kernels import packed
from bhgen_cli.ledger import Ledger
from bhgen_cli.parallel import slices

BLOCK_GENOTYPES = 1 << 24
BLOCK_VARIANTS = 1 << 14
# Each serves one thread at a time, and holds its own index of the file.
_MOST_PGEN_READERS = 4
_CACHED_GENOTYPES = 1 << 19
_BED_MAGIC = b"\x6c\x1b\x01"
# A .bed under another name, and the two modes that keep their header in a .pgi file.
_PGEN_MODES_WITHOUT_COUNTS = (0x01, 0x20, 0x21)


def _members(prefix: Path, *suffixes: str) -> list[Path]:
    """The files of a set, named by its prefix or by any one of them."""
    named_whole = prefix.suffix in suffixes and not Path(f"{prefix}{suffixes[0]}").exists()
    return [Path(f"{prefix.with_suffix('') if named_whole else prefix}{s}") for s in suffixes]


class _PlinkReader(ABC):
    def __init__(self, path: Path, variant_path: Path, sample_path: Path, ledger: Ledger) -> None:
        require_file(path, ledger)
        self.path = path
        self.samples = read_samples(sample_path, ledger)
        self._list = read_variants(variant_path, ledger)
        self._n_records = int(self._list.record.max(initial=-1)) + 1
        self.n_variants: int | None = len(self._list.record)

    @abstractmethod
    def _read(self, rows: Ints, dosages: bool) -> Array:
        """The calls of every sample in the file, packed or as dosages."""

    def pieces(self, request: Request) -> Iterator[Callable[[Ledger], Sites]]:
        rows = np.arange(len(self._list.record))
        if request.region:
            rows = rows[request.region.holds(self._list.variants)]
        share = self.path.stat().st_size / max(len(rows), 1)
        if request.shard:
            rows = rows[request.shard.slice(len(rows))]
        step = max(1, min(BLOCK_VARIANTS, BLOCK_GENOTYPES // len(self.samples)))
        for start in range(0, len(rows), step):
            yield partial(self._sites, rows[start : start + step], request)
            request.advance(share * min(step, len(rows) - start))

    def _sites(self, rows: Ints, request: Request, ledger: Ledger) -> Sites:
        consecutive = rows[-1] - rows[0] < len(rows)
        variants = self._list.variants.take(slice(rows[0], rows[-1] + 1) if consecutive else rows)

        def decode(chosen: Ints) -> tuple[Array, Tally]:
            calls = self._read(rows[chosen], request.dosages)
            if not np.array_equal(request.samples, np.arange(len(self.samples))):
                select = partial(np.take, axis=1) if request.dosages else packed.select_samples
                calls = select(calls, request.samples)
            return calls, Tally(np.zeros(len(chosen)), np.zeros(len(chosen)))

        return Sites(variants, self._list.passed[rows], decode)


class BedReader(_PlinkReader):
    def __init__(self, prefix: Path, ledger: Ledger) -> None:
        bed, bim, fam = _members(prefix, ".bed", ".bim", ".fam")
        super().__init__(bed, bim, fam, ledger)
        self._row_bytes = (len(self.samples) + 3) // 4
        with bed.open("rb") as file:
            if file.read(len(_BED_MAGIC)) != _BED_MAGIC:
                raise DataError(
                    f"{bed} is not a variant-major .bed file. Make one with plink2 --make-bed."
                )
        expected = len(_BED_MAGIC) + self._n_records * self._row_bytes
        if bed.stat().st_size != expected:
            raise DataError(
                f"{bed} has the wrong size: {bed.stat().st_size:,} bytes, where "
                f"{self._n_records:,} variants and {len(self.samples):,} samples take "
                f"{expected:,}. It is truncated, or the .bim or .fam has been edited."
            )
        if used_bits := 2 * (len(self.samples) % 4):
            padding = self._records(0, min(self._n_records, 1000))[:, -1] >> used_bits
            if len(set(padding.tolist())) > 1:
                ledger.warn(
                    f"{bed} seems to hold more samples than its .fam lists. If a line was deleted "
                    "from the .fam, the ids no longer match the genotypes: restore it."
                )

    def _records(self, start: int, stop: int) -> Bytes:
        offset = len(_BED_MAGIC) + start * self._row_bytes
        data = np.fromfile(self.path, np.uint8, (stop - start) * self._row_bytes, offset=offset)
        return data.reshape(stop - start, self._row_bytes)

    def _read(self, rows: Ints, dosages: bool) -> Array:
        n = len(self.samples)
        # Rows of a region are consecutive in a sorted file; an unsorted one must not be read whole.
        runs = np.split(rows, np.flatnonzero(np.diff((rows - rows[0]) // (2 * BLOCK_VARIANTS))) + 1)
        parts = [packed.from_bed(self._records(r[0], r[-1] + 1), r - r[0], n) for r in runs]
        calls = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if dosages:
            return GenotypeBlock.of(self._list.variants.take(rows), n, calls).dense(missing="nan")
        return calls


class PgenReader(_PlinkReader):
    def __init__(self, prefix: Path, ledger: Ledger) -> None:
        import pgenlib

        pgen, pvar, psam = _members(prefix, ".pgen", ".pvar", ".psam")
        if not pvar.exists() and Path(f"{pvar}.zst").exists():
            pvar = Path(f"{pvar}.zst")
        super().__init__(pgen, pvar, psam, ledger)
        self._check_counts(pvar, psam)
        self._n_alts = np.bincount(self._list.record)
        offsets = np.concatenate([[0], np.cumsum(self._n_alts + 1)]).astype(np.uintp)
        self._idle: SimpleQueue[Any] = SimpleQueue()
        with self._naming_faults():
            for _ in range(min(ledger.threads, _MOST_PGEN_READERS)):
                reader = pgenlib.PgenReader(
                    os.fsencode(pgen),
                    raw_sample_ct=len(self.samples),
                    variant_ct=self._n_records,
                    allele_idx_offsets=offsets if self._n_alts.max(initial=1) > 1 else None,
                )
                self._idle.put(reader)
        # A cut file opens without complaint, so try its last variant now.
        self._read(np.array([len(self._list.record) - 1]), dosages=False)

    def _check_counts(self, pvar: Path, psam: Path) -> None:
        with self.path.open("rb") as file:
            header = file.read(11)
        if not header.startswith(_BED_MAGIC[:2]) or len(header) < 4:
            raise DataError(f"{self.path} is not a PLINK 2 .pgen file.")
        if header[2] in _PGEN_MODES_WITHOUT_COUNTS:
            return
        for path, listed, at in ((pvar, self._n_records, 3), (psam, len(self.samples), 7)):
            stored = int.from_bytes(header[at : at + 4], "little")
            if stored != listed or not stored:
                raise DataError(
                    f"{path} has {listed:,} rows where {self.path} holds {stored:,}. "
                    f"Restore the {path.suffix} file that was written with it."
                )

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            detail = str(error).strip().splitlines()[0]
            raise DataError(f"{self.path} is truncated or corrupt ({detail}).") from None

    def _read(self, rows: Ints, dosages: bool) -> Array:
        pieces = slices(len(rows), 1 + _CACHED_GENOTYPES // len(self.samples))
        reader = self._idle.get()
        try:
            with self._naming_faults():
                return np.concatenate([self._decode(reader, rows[p], dosages) for p in pieces])
        finally:
            self._idle.put(reader)

    def _decode(self, reader: Any, rows: Ints, dosages: bool) -> Array:
        records, alleles = self._list.record[rows], self._list.allele[rows]
        counts = np.empty((len(rows), len(self.samples)), np.int8)
        reader.read_list(records.astype(np.uint32), counts)
        for row in np.flatnonzero(self._n_alts[records] > 1):
            reader.read(records[row], counts[row], allele_idx=alleles[row])
        if not dosages:
            return packed.pack(counts)
        calls = counts.astype(np.float32)
        for row in np.flatnonzero(self._n_alts[records] == 1):
            reader.read_dosages(records[row], calls[row])
        calls[calls < 0] = np.nan
        return calls
