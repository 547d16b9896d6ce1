"""Which genes belong to which sets: GMT, GAF with an OBO ontology, or a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.gene_names import GENE, report_dates
from bhgen_cli.io.ontology import read_ontology
from bhgen_cli.io.tables import first_lines, read_lines, read_table
from bhgen_cli.io.tables.encode import categories
from bhgen_cli.io.tables.layout import split_line
from bhgen_cli.io.tables.source import is_parquet, plain_name
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.text import text

PATHWAY = (
    *("pathway", "pathway_id", "go_id", "gene_set", "set", "gs_name", "term_id", "go"),
    *("pathway_name", "term", "go_term"),
)
_GAF_ROW = re.compile(r"([^\t]*\t){4}[A-Z]+:\d+\t([^\t]*\t){3}[PFC]\t")
_ENSEMBL_VERSION = re.compile(r"(?<=^ENS)([A-Z]*G\d+)\.\d+$")


@dataclass(frozen=True)
class PathwayOptions:
    """Pathways"""

    pathways: Path | None = option(
        None, "Genes to sets: GMT, GAF, or a table (gene, pathway).", metavar="FILE"
    )
    ontology: Path | None = option(
        None, "An OBO ontology: genes also join the ancestors of their terms.", metavar="FILE"
    )


@dataclass(frozen=True)
class GeneSets:
    """The sets that hold at least one of the genes, in the file's order."""

    names: list[str]
    member: Bools  # [genes, sets]


@dataclass(frozen=True, slots=True)
class _Entry:
    gene: str
    pathway: str
    other_name: str = ""


def read_pathways(options: PathwayOptions, genes: list[str], ledger: Ledger) -> GeneSets:
    """Without --pathways there are no sets."""
    path = options.pathways
    if path is None:
        if options.ontology:
            raise UsageError("--ontology adds ancestors to --pathways. Give both, or neither.")
        return GeneSets([], np.zeros((len(genes), 0), np.bool_))
    entries = list(_read_entries(path, ledger))
    listed = list(dict.fromkeys(entry.gene for entry in entries))
    report_dates(path, text(listed), ledger)
    members = _members(entries, genes, listed)
    if not members:
        raise DataError(
            f"{path} names none of the {len(genes):,} genes: it may use another id style "
            f"({', '.join(listed[:2]) or 'no genes'} against {', '.join(genes[:2])}). "
            "Use symbols in both files, or the same ids."
        )
    if options.ontology:
        members = read_ontology(options.ontology, ledger).with_ancestors(members, ledger)
    member = np.zeros((len(genes), len(members)), np.bool_)
    for column, rows in enumerate(members.values()):
        member[list(rows), column] = True
    alone = [genes[i] for i in np.flatnonzero(~member.any(axis=1))]
    ledger.drop("gene", alone, "in no pathway (still analysed as a gene)")
    ledger.info(
        f"{path} matches {len(genes) - len(alone):,} of {len(genes):,} genes, "
        f"in {len(members):,} sets."
    )
    return GeneSets(list(members), member)


def _members(entries: list[_Entry], genes: list[str], listed: list[str]) -> dict[str, set[int]]:
    """A gene matches its own spelling or, failing that, one in another case or version."""
    as_written = set(listed)
    exact = {gene: [i] for i, gene in enumerate(genes)}
    loose = defaultdict(list)
    for i, gene in enumerate(genes):
        if gene not in as_written:
            loose[_loose(gene)].append(i)
    names = {name for entry in entries for name in (entry.gene, entry.other_name) if name}
    rows = {name: exact.get(name, []) + loose.get(_loose(name), []) for name in names}
    members: dict[str, set[int]] = {}
    for entry in entries:
        found = rows.get(entry.gene) or rows.get(entry.other_name, [])
        members.setdefault(entry.pathway, set()).update(found)
    return {name: found for name, found in members.items() if found}


def _loose(gene: str) -> str:
    return _ENSEMBL_VERSION.sub(r"\1", gene.upper())


def _read_entries(path: Path, ledger: Ledger) -> Iterable[_Entry]:
    if is_parquet(path):
        return _read_table(path, ledger)
    lines = first_lines(path)
    rows = [line for line in lines if line.strip() and not line.startswith(("!", "#"))]
    if any(line.startswith("!gaf-version") for line in lines) or any(map(_GAF_ROW.match, rows[:1])):
        return _read_gaf(path, ledger)
    if plain_name(path).lower().endswith(".gmt") or _looks_like_gmt(rows):
        return _read_gmt(path, ledger)
    return _read_table(path, ledger)


def _looks_like_gmt(rows: list[str]) -> bool:
    """No header, and each line starts with a name of its own."""
    split = [split_line(row, "\t") for row in rows[:200]]
    if not split or max(map(len, split)) < 4:
        return False
    has_header = any(
        cell.lower() in GENE + PATHWAY for cells in split[:5] for cell in cells[:1] + cells[2:]
    )
    return not has_header and len({cells[0] for cells in split}) == len(split)


def _read_gmt(path: Path, ledger: Ledger) -> Iterator[_Entry]:
    lines = read_lines(path, ledger)
    delimiter = next((d for d in "\t;," if any(d in line for line in lines[:20])), " ")
    for number, line in enumerate(lines, 1):
        cells = split_line(line, delimiter)
        if not any(cells) or line.startswith("#"):
            continue
        if len(cells) < 2 or not cells[0]:
            raise DataError(
                f"{path}, line {number}: a GMT line needs a name, a description and genes, "
                "separated by tabs."
            )
        # Enrichr appends a weight: TP53,1.0.
        yield from (_Entry(cell.partition(",")[0], cells[0]) for cell in cells[2:] if cell)


def _read_gaf(path: Path, ledger: Ledger) -> Iterator[_Entry]:
    n_negated = 0
    for number, line in enumerate(read_lines(path, ledger), 1):
        if line.startswith("!") or not line.strip():
            continue
        cells = line.split("\t", 7)
        if len(cells) < 8 or ":" not in cells[4]:
            raise DataError(
                f"{path}, line {number}: not a GAF row, which has 15 to 17 tab-separated columns "
                "and a term in the fifth."
            )
        if "NOT" in cells[3].strip().upper().split("|"):
            n_negated += 1
        elif cells[6] != "ND":  # ND records that nothing is known of the gene
            yield _Entry(cells[2].strip(), cells[4].strip(), other_name=cells[1].strip())
    if n_negated:
        ledger.info(f"{path}: {n_negated:,} NOT annotation(s) do not count as membership.")


def _read_table(path: Path, ledger: Ledger) -> Iterator[_Entry]:
    table = read_table(path, ledger, expect=GENE + PATHWAY, header=None)
    gene, pathway = table.find(*GENE), table.find(*PATHWAY)
    if len(table.names) == 2:
        gene = gene or next(name for name in table.names if name != pathway)
        pathway = next(name for name in table.names if name != gene)
    if gene is None or pathway is None:
        raise DataError(
            f"{path} is not a pathway file: it must be GMT, GAF, or a table with the columns gene "
            f"and pathway. Its columns are: {table.listing()}."
        )
    names, codes = categories(table.labels(pathway))
    pairs = zip(table.text(gene).to_pylist(), codes.tolist(), strict=True)
    return (_Entry(gene, names[code]) for gene, code in pairs if gene and code >= 0)
