"""Gene regions from GTF and GFF3."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.tables.source import lines_of, text_chunks
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text

_FEATURE = re.compile(r"([^\t]+\t){3}(-?\d+\t){2}[^\t]*\t[-+.?]\t[^\t]*\t")
_ATTRIBUTE = re.compile(r'(\w+)(?:=| +)("[^"]*"|[^;]*)')
_GTF_GENE = re.compile(r'gene_id "?([^";]+)')
_HUMAN_ACCESSION = re.compile(r"NC_0000([01]\d|2[0-4])\.\d+")
GENE_NAMES = ("gene_name", "Name", "gene", "locus_tag", "gene_id", "ID")
PART_NAMES = ("gene_name", "gene", "gene_id")
GENE_IDS = ("gene_id", "ID")
# GFF3 allows a Sequence Ontology accession in place of the term.
_GENE_TYPES = ("gene", "SO:0000704")


class _Gene(NamedTuple):
    name: str
    id: str
    chromosome: str
    first: int
    last: int


def is_feature_file(lines: list[str]) -> bool:
    rows = (line for line in lines if line.strip() and not line.startswith(("#", "track ")))
    return _FEATURE.match(next(rows, "")) is not None


def read_features(path: Path, ledger: Ledger) -> tuple[Text, Intervals]:
    """A gene is its `gene` line or, in files without those, the span of its exons."""
    genes: list[_Gene] = []
    spans: dict[tuple[str, str], _Gene] = {}
    for number, line in enumerate((x for chunk in text_chunks(path) for x in lines_of(chunk)), 1):
        if line.startswith(("##FASTA", ">")):
            break
        if not line.strip() or line.startswith(("#", "track ")):
            continue
        fields = line.split("\t", 8)
        if len(fields) < 9:
            raise _malformed(path, number)
        is_gene = fields[2].endswith(_GENE_TYPES) or fields[8].startswith("ID=gene:")
        if genes and not is_gene:
            continue
        if not _FEATURE.match(line) or not -(2**40) < int(fields[3]) <= int(fields[4]) < 2**40:
            raise _malformed(path, number)
        chromosome, first, last = fields[0], int(fields[3]), int(fields[4])
        if is_gene:
            name, identity = _name(fields[8], GENE_NAMES), _name(fields[8], GENE_IDS)
            genes.append(_Gene(name, identity, chromosome, first, last))
        elif found := _GTF_GENE.search(fields[8]):
            key = (found[1], chromosome)
            gene = spans.get(key) or _Gene(_name(fields[8], PART_NAMES), *key, first, last)
            spans[key] = gene._replace(first=min(gene.first, first), last=max(gene.last, last))
    ledger.note_input(path)
    rows = [row for row in genes or spans.values() if row.name]
    if not rows:
        raise DataError(f"{path} has no named gene lines and no gene_id attributes. Add either.")
    *_, chromosomes, firsts, lasts = zip(*rows, strict=True)
    regions = Intervals(
        path, text(map(_chromosome, chromosomes)), np.array(firsts), np.array(lasts)
    )
    return text(_distinct_names(rows)), regions


def _distinct_names(genes: list[_Gene]) -> Iterator[str]:
    """Only ids are unique: hundreds of genes are called Y_RNA. The first keeps the bare name."""
    owners: dict[str, str] = {}
    for gene in genes:
        is_owner = owners.setdefault(gene.name, gene.id) == gene.id
        yield gene.name if is_owner or not gene.id else f"{gene.name}:{gene.id}"


def _name(attributes: str, keys: tuple[str, ...]) -> str:
    values = {key: value.strip('" \t') for key, value in _ATTRIBUTE.findall(attributes)}
    return unquote(next((values[key] for key in keys if values.get(key)), ""))


def _chromosome(name: str) -> str:
    """RefSeq names human chromosome 7 NC_000007.14."""
    found = _HUMAN_ACCESSION.fullmatch(name)
    return found[1] if found else unquote(name)


def _malformed(path: Path, number: int) -> DataError:
    return DataError(
        f"{path}, line {number}: not a GTF or GFF3 feature. It needs nine tab-separated columns, "
        "with a start that is not after its end."
    )
