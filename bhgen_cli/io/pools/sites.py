"""What every source of pooled reads yields, and a place on disk to keep it between passes."""

import pickle
import tempfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Array, Bools, Ints, Text
from bhgen_cli.io.tables import Table
from bhgen_cli.models.pool.study import Reads
from bhgen_cli.variants import Variants

NO_ALLELE = "."
MAX_READS = 10**8
BASES = "ACGT"


@dataclass(frozen=True)
class SiteBlock:
    """Columns of `reads` are the manifest's pools. A site with no ALT has `NO_ALLELE`."""

    variants: Variants
    reads: Reads
    passed: Bools | None = None  # FILTER, where there is one

    def __len__(self) -> int:
        return len(self.variants)

    def take(self, selection: Array | slice) -> SiteBlock:
        passed = None if self.passed is None else self.passed[selection]
        return SiteBlock(self.variants.take(selection), self.reads.take(selection), passed)


def unnamed_variants(chromosome: Text, position: Ints, ref: Text, alt: Text) -> Variants:
    ids = pa.repeat(pa.scalar(".", pa.string()), len(position))
    return Variants(chromosome, position, ids, ref, alt).with_default_ids()


def read_counts(table: Table, name: str) -> Ints:
    """A column of read counts, with -1 where it is missing."""
    counts = table.integers(name, missing=-1)
    bad = (counts > MAX_READS) | (counts < 0)
    if bad.any():
        table.refuse(bad & ~np.isnan(table.numbers(name)), name, "is not a number of reads.")
    return counts


def allele_reads(counts: Array, site: Ints, ref: Ints, alt: Ints) -> Reads:
    """From `counts[site, pool, base]`, the reads of two bases at some sites."""
    return Reads.of(counts[site, :, ref], counts[site, :, alt])


class Spool[T]:
    """A list that lives in a nameless temporary file, so that memory stays bounded."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the spool)
        self._offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def append(self, item: T) -> int:
        self._offsets.append(self._file.seek(0, 2))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return len(self) - 1

    def __getitem__(self, index: int) -> T:
        self._file.seek(self._offsets[index])
        item: T = pickle.load(self._file)
        return item

    def __del__(self) -> None:
        self._file.close()
