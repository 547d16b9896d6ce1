"""Stretches of the genome, from BED files and tables of ranges, and the variants inside them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Bools, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.matching.keys import located
from bhgen_cli.io.matching.overlap import no_shared_chromosome
from bhgen_cli.io.tables import Table, first_lines, read_table
from bhgen_cli.io.tables.cells import is_among
from bhgen_cli.io.tables.source import first_bytes, plain_name
from bhgen_cli.io.variant_columns import CHROMOSOME
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import index_in
from bhgen_cli.variants import (
    Variants,
    bare_chromosome,
    chromosome_key,
    has_more_autosomes,
    reference_chromosome,
)

ZERO_BASED_START = ("chromStart", "txStart")
START = (*ZERO_BASED_START, "start", "start_position", "gene_start", "Gene start (bp)", "begin")
END = ("chromEnd", "txEnd", "end", "stop", "end_position", "gene_end", "Gene end (bp)")
RANGE_CHROMOSOME = (*CHROMOSOME, "chromosome_name", "Chromosome/scaffold name")
RANGE_HEADER = (*RANGE_CHROMOSOME, *START)
CHROMOSOME_SPAN = 1 << 40
PLINK_MAGIC = b"\x6c\x1b\x01"


@dataclass(frozen=True)
class Intervals:
    """Each runs from `first` to `last`, both included, counting from 1. A variant is at its POS."""

    path: Path
    chromosome: Text
    first: Ints
    last: Ints

    def __len__(self) -> int:
        return len(self.first)

    def widened(self, flank: int) -> Intervals:
        return replace(self, first=self.first - flank, last=self.last + flank)

    def overlaps(self, variants: Variants) -> tuple[Ints, Ints]:
        """Every (variant, interval) with the variant inside, ordered by interval."""
        places = self._places(variants)
        order = np.argsort(places, kind="stable")
        first, last = self._ends
        ordered = places[order]
        interval, slot = _expand(
            np.searchsorted(ordered, first), np.searchsorted(ordered, last, side="right")
        )
        return order[slot], interval

    def covers(self, variants: Variants) -> Bools:
        return self._covers(self._places(variants))

    def check_overlap(self, variants: Variants, ledger: Ledger) -> None:
        """Says how many variants are inside, and stops if that shows a mismatch of coordinates."""
        variants = located(variants)
        places = self._places(variants)
        inside = int(self._covers(places).sum())
        summary = f"{self.path} covers {inside:,} of {len(variants):,} variants"
        if 2 * (self.first == self.last).sum() > len(self):
            before, after = (int(self._covers(places + shift).sum()) for shift in (-1, 1))
            if max(before, after) > 3 * (max(inside, min(before, after)) + 1):
                raise DataError(
                    f"{summary}, but {max(before, after):,} one base away: it is off by one. "
                    "In a BED file, position P has start P - 1 and end P."
                )
        if not variants.position.any():
            raise DataError(
                f"{self.path} gives regions, but the variants have no positions. "
                "Add their positions, or use a table keyed by variant_id."
            )
        if not inside:
            cause = no_shared_chromosome(self.chromosome, variants.chromosome)
            raise DataError(f"{summary}. {cause or 'Check that it is on the same genome build.'}")
        ledger.info(f"{summary}.")

    def on_listed_chromosomes(self, variants: Variants) -> Bools:
        return self._places(variants) >= 0

    def _covers(self, places: Ints) -> Bools:
        first, last = self._ends
        order = np.argsort(first, kind="stable")
        reach = np.concatenate([[-CHROMOSOME_SPAN], np.maximum.accumulate(last[order])])
        return np.asarray(reach[np.searchsorted(first[order], places, side="right")] >= places)

    @cached_property
    def _spelling(self) -> Callable[[str], str]:
        numbered = has_more_autosomes(pc.unique(self.chromosome).to_pylist())
        return bare_chromosome if numbered else reference_chromosome

    @cached_property
    def _names(self) -> Text:
        return pc.unique(chromosome_key(self.chromosome, self._spelling))

    def _codes(self, chromosome: Text) -> Ints:
        return index_in(chromosome_key(chromosome, self._spelling), self._names)

    @cached_property
    def _ends(self) -> tuple[Ints, Ints]:
        """The ends on one line that holds all chromosomes."""
        origin = self._codes(self.chromosome) * CHROMOSOME_SPAN
        first, last = (np.clip(end, 0, CHROMOSOME_SPAN - 2) for end in (self.first, self.last))
        return origin + first, origin + last

    def _places(self, variants: Variants) -> Ints:
        if not variants.position.all():
            variants = located(variants)
        code = self._codes(variants.chromosome)
        known = (code >= 0) & (variants.position > 0)
        return np.where(known, code * CHROMOSOME_SPAN + variants.position, -2)


def has_bed_name(path: Path) -> bool:
    return plain_name(path).lower().endswith((".bed", "peak", ".bedgraph"))


def counts_from_zero(table: Table) -> bool:
    """Whether ranges are BED. A PLINK range list has the same columns but counts from 1."""
    if has_bed_name(table.path) or table.find(*ZERO_BASED_START):
        return True
    if table.names[0] != "1":
        return False
    stranded = "6" in table.names and is_among(table.text("6"), ["+", "-", "."]).all()
    return bool(stranded) or any(line.startswith("track ") for line in first_lines(table.path)[:5])


def range_columns(table: Table) -> tuple[str, str, str] | None:
    """The chromosome, start and end columns, if this is a table of ranges."""
    if table.names[:3] == ["1", "2", "3"]:
        return ("1", "2", "3") if table.is_numeric("2") and table.is_numeric("3") else None
    chromosome, start, end = (table.find(*aliases) for aliases in (RANGE_CHROMOSOME, START, END))
    return (chromosome, start, end) if chromosome and start and end else None


def intervals_of(table: Table, columns: tuple[str, str, str], zero_based: bool) -> Intervals:
    chromosome, start, end = columns
    if not len(table):
        raise DataError(f"{table.path} has no rows. Check the step that wrote it.")
    first, last = table.integers(start), table.integers(end)
    table.refuse(last < first, end, "is before the start. Swap the two.")
    if zero_based and 2 * (first == last).sum() > len(table):
        raise DataError(
            f"{table.where(int(np.argmax(first == last)))}: start equals end, which in BED holds "
            "no base. The file is off by one: subtract 1 from each start."
        )
    return Intervals(table.path, table.text(chromosome), first + zero_based, last)


def refuse_plink_bed(path: Path) -> None:
    if first_bytes(path, 3) == PLINK_MAGIC:
        raise DataError(f"{path} holds PLINK genotypes, not BED regions. Give it with --bfile.")


def read_bed(path: Path, ledger: Ledger) -> Intervals:
    """Zero-based, half-open regions, with or without a header."""
    refuse_plink_bed(path)
    table = read_table(path, ledger, expect=RANGE_HEADER, header=None)
    columns = range_columns(table)
    if columns is None:
        raise DataError(f"{path} is not a BED file. It must start with chromosome, start and end.")
    return intervals_of(table, columns, zero_based=True)


def _expand(first: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Every (i, j) with first[i] <= j < end[i]."""
    counts = np.maximum(end - first, 0)
    owner = np.repeat(np.arange(len(first)), counts)
    return owner, np.arange(len(owner)) + (first - np.cumsum(counts) + counts)[owner]
