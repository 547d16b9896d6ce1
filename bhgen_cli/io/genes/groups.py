"""Gene maps with one gene a line: REGENIE set lists and SAIGE group files, old and new."""

import re
from collections.abc import Iterator
from pathlib import Path

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.matching.keys import PLACE_IN_ID
from bhgen_cli.io.tables import read_lines
from bhgen_cli.io.variant_columns import named_variants
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text
from bhgen_cli.variants import Variants

SAIGE_TAGS = ("var", "anno", "weight")
_CELL = re.compile(r'[^\s,;"]+')
_CHROMOSOME = re.compile(r"(?i:chr)?(\d{1,2}[LR]?|XY?|Y|MT?)", re.IGNORECASE)
Row = tuple[int, list[str]]


def _rows(lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        cells = _CELL.findall(line)
        if cells and not cells[0].startswith("#"):
            yield number, cells


def _is_tagged(cells: list[str]) -> bool:
    return len(cells) > 2 and cells[1].lower() in SAIGE_TAGS


def _is_set(cells: list[str]) -> bool:
    """Name, chromosome, position, variants. A range starts with its chromosome instead."""
    if len(cells) < 4 or not (_CHROMOSOME.fullmatch(cells[1]) and cells[2].isdecimal()):
        return False
    return not _CHROMOSOME.fullmatch(cells[0])


def _is_list(cells: list[str]) -> bool:
    return len(cells) > 1 and all(re.match(PLACE_IN_ID, cell) for cell in cells[1:])


def is_group_file(lines: list[str]) -> bool:
    rows = [cells for _, cells in _rows(lines[:50])]
    return bool(rows) and (
        _is_tagged(rows[0]) or all(map(_is_set, rows)) or all(map(_is_list, rows))
    )


def read_groups(path: Path, ledger: Ledger) -> tuple[Text, Variants]:
    rows = list(_rows(read_lines(path, ledger)))
    if _is_tagged(rows[0][1]):
        if any(cells[1:2] == ["weight"] for _, cells in rows):
            ledger.info(
                f"{path}: its weights are not used; --annot {path} reads them as an annotation."
            )
        lists = [(gene, tags["var"]) for gene, tags in saige_genes(path, rows)]
    else:
        skipped = 3 if _is_set(rows[0][1]) else 1
        for number, cells in rows:
            if len(cells) <= skipped or (skipped == 3 and not cells[2].isdecimal()):
                form = "name, chromosome, position" if skipped == 3 else "a gene's name"
                raise DataError(f"{path}, line {number}: expected {form} and then variants.")
        lists = [(cells[0], cells[skipped:]) for _, cells in rows]
    genes = text(gene for gene, ids in lists for _ in ids)
    return genes, named_variants(text(name for _, ids in lists for name in ids))


def is_saige_file(lines: list[str]) -> bool:
    return any(_is_tagged(cells) and cells[1] == "var" for _, cells in list(_rows(lines[:20]))[:1])


def read_saige_columns(path: Path, ledger: Ledger) -> dict[str, Text]:
    """The `var` lines as variant_id, beside any `anno` and `weight` lines."""
    genes = [tags for _, tags in saige_genes(path, list(_rows(read_lines(path, ledger))))]
    return {
        "variant_id" if tag == "var" else tag: text(
            value for tags in genes for value in tags.get(tag, [""] * len(tags["var"]))
        )
        for tag in SAIGE_TAGS
        if any(tag in tags for tags in genes)
    }


def saige_genes(path: Path, rows: list[Row]) -> list[tuple[str, dict[str, list[str]]]]:
    genes: list[tuple[str, dict[str, list[str]]]] = []
    latest: dict[str, dict[str, list[str]]] = {}
    for number, cells in rows:
        if not _is_tagged(cells):
            raise DataError(
                f"{path}, line {number}: expected a gene, then var, anno or weight, then values."
            )
        gene, tag, values = cells[0], cells[1].lower(), cells[2:]
        if tag == "var":
            latest[gene] = {}
            genes.append((gene, latest[gene]))
        elif gene not in latest or len(values) != len(latest[gene]["var"]):
            raise DataError(
                f"{path}, line {number}: this {tag} line needs one value for each variant on an "
                f"earlier var line of {gene}."
            )
        latest[gene][tag] = values
    return genes
