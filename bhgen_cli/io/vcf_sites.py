"""Reads the site columns of a VCF or BCF: one row for each ALT, with its INFO."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Ints, Text
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.tables import Table, first_lines
from bhgen_cli.io.tables.cells import as_mask
from bhgen_cli.io.tables.source import first_bytes, is_parquet, text_chunks
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import take, text, to_numpy
from bhgen_cli.variants import Variants

FIELDS = ["CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", "SAMPLE"]
# Given in place of a file, this word means the VCF that the variants came from.
OWN_VCF = "vcf"
BCF_RECORDS = 20_000
_ATTRIBUTE = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|[^,>]*)')


def is_bcf(path: Path) -> bool:
    return first_bytes(path, 4) == b"BCF\x02"


def is_vcf(path: Path) -> bool:
    if is_bcf(path):
        return True
    if is_parquet(path):
        return False
    start = "\t".join(FIELDS[:8])
    return any(line.startswith(f"#{start}") for line in first_lines(path))


def own_vcfs(flag: str, vcf_paths: tuple[Path, ...]) -> tuple[Path, ...]:
    if not vcf_paths:
        raise UsageError(
            f"{flag} vcf needs variants from a VCF. Give an annotated VCF's path instead."
        )
    return vcf_paths


@dataclass(frozen=True)
class Sites:
    """Some records, split into their ALT alleles."""

    records: Table
    variants: Variants
    record: Ints  # each variant's row of `records`
    allele: Ints  # 0 for the first ALT

    def info(self, key: str, number: str) -> Text:
        """Each variant's value as text: null if absent, and 1 or 0 for a flag."""
        info, name = self.records.text("INFO"), re.escape(key)
        if number == "0":
            present = pc.match_substring_regex(info, f"(^|;){name}(;|=|$)")
            return take(pc.if_else(present, "1", "0"), self.record)
        values = pc.extract_regex(info, f"(?:^|;){name}=(?P<value>[^;]*)").flatten()[0]
        return self.for_each_allele(values, number)

    def for_each_allele(self, values: Text, number: str) -> Text:
        """Spreads records' values over their variants, as the header's Number says."""
        values = take(values, self.record)
        if number not in ("A", "R") or not pc.match_substring(values, ",").true_count:
            return values
        return list_items(pc.split_pattern(values, ","), self.allele + (number == "R"))

    def table(self, columns: dict[str, Text]) -> Table:
        """Values of the variants as a table, which knows the line of each."""
        return Table(
            self.records.path, columns, self.records.lines[self.record], unit=self.records.unit
        )


def list_items(lists: pa.ListArray, position: Ints) -> Text:
    """The item at each list's own position, or null if there is none."""
    offsets = to_numpy(lists.offsets)
    slot = offsets[:-1] + position
    return lists.values.take(pa.array(slot, mask=(position < 0) | (slot >= offsets[1:])))


class SiteFile:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path = path
        self._bcf = is_bcf(path)
        ledger.note_input(path)
        lines = self._open_bcf(None).raw_header.split("\n") if self._bcf else first_lines(path)
        self.header = [line for line in lines if line.startswith("#")]
        columns = next((line for line in self.header if line.startswith("#CHROM\t")), None)
        if columns is None:
            raise DataError(f"{path} has no tab-separated #CHROM line, so it is not a VCF.")
        self.samples = columns.rstrip().split("\t")[9:]

    def declared(self, kind: str) -> dict[str, dict[str, str]]:
        """The attributes of each ##INFO, ##FORMAT or other structured line, by its ID."""
        entries = [
            {key: value.strip('"') for key, value in _ATTRIBUTE.findall(line.partition("<")[2])}
            for line in self.header
            if line.startswith(f"##{kind}=<")
        ]
        return {entry["ID"]: entry for entry in entries if "ID" in entry}

    def batches(self, first_sample: bool = False) -> Iterator[Sites]:
        names = FIELDS if first_sample else FIELDS[:8]
        n_before = 0
        for chunk in self._bcf_chunks(first_sample) if self._bcf else text_chunks(self.path):
            lines = pc.split_pattern(text([chunk]), "\n").values[:-1]
            numbers = np.arange(len(lines)) + n_before + 1
            n_before += len(lines)
            blank = as_mask(pc.utf8_is_space(lines)) | (to_numpy(pc.binary_length(lines)) == 0)
            is_record = ~blank & ~as_mask(pc.starts_with(lines, "#"))
            yield _split_alleles(self._records(take(lines, is_record), numbers[is_record], names))

    def _records(self, lines: Text, numbers: Ints, names: list[str]) -> Table:
        fields = pc.split_pattern(lines, "\t", max_splits=len(names))
        short = np.flatnonzero(to_numpy(pc.list_value_length(fields)) < len(names))
        if len(short):
            raise DataError(
                f"{self.path}, line {numbers[short[0]]}: malformed record with fewer than "
                f"{len(names)} tab-separated columns. The file may be truncated."
            )
        columns = {n: list_items(fields, np.full(len(lines), i)) for i, n in enumerate(names)}
        return Table(self.path, columns, numbers, unit="record" if self._bcf else "line")

    def _open_bcf(self, samples: list[str] | None) -> Any:
        import cyvcf2

        try:
            return cyvcf2.VCF(str(self.path), samples=samples)
        except Exception as error:  # cyvcf2 raises bare Exceptions
            raise DataError(f"{self.path} is truncated or corrupt. Copy it again.") from error

    def _bcf_chunks(self, first_sample: bool) -> Iterator[str]:
        records = iter(self._open_bcf(self.samples[:first_sample]))
        try:
            while chunk := "".join(map(str, islice(records, BCF_RECORDS))):
                yield chunk
        except Exception as error:
            raise DataError(f"{self.path} is truncated or corrupt. Copy it again.") from error


def _split_alleles(records: Table) -> Sites:
    alts = pc.split_pattern(records.text("ALT"), ",")
    record = to_numpy(pc.list_parent_indices(alts)).astype(np.int64)
    variants = Variants(
        take(records.text("CHROM"), record),
        records.integers("POS")[record],
        take(records.text("ID"), record),
        take(records.text("REF"), record),
        alts.flatten(),
    )
    allele = np.arange(len(record)) - to_numpy(alts.offsets)[record]
    return Sites(records, variants.with_default_ids(), record, allele)
