"""Tells the forms of a gene map apart, and reads those that are plain tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io import intervals, variant_columns
from bhgen_cli.io.gene_names import GENE
from bhgen_cli.io.genes import annotated, features, groups
from bhgen_cli.io.genes.gene_map import GeneMap
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.tables import Table, first_lines, read_table
from bhgen_cli.io.tables.cells import is_among
from bhgen_cli.io.tables.source import is_parquet
from bhgen_cli.io.variant_columns import VariantColumns
from bhgen_cli.io.vcf_sites import OWN_VCF, is_vcf, own_vcfs
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.text import take, to_numpy
from bhgen_cli.variants import Variants

GROUP = (*GENE, "region", "set", "group", "locus")
HEADER = (*GROUP, *variant_columns.ID, *intervals.RANGE_HEADER)


@dataclass(frozen=True)
class GeneOptions:
    """Genes"""

    genes: Path | None = option(
        None,
        "Variants to genes: a table (variant_id, gene), BED, GTF, GFF3, PLINK range list, REGENIE "
        "set list, SAIGE group file or annotated VCF. 'vcf' reads CSQ or ANN from --vcf.",
        metavar="FILE",
        keywords=(OWN_VCF,),
    )
    gene_flank: int = option(
        0,
        "Bases to add on both sides of genes that are given as regions.",
        metavar="BP",
        at_least=0,
    )


def read_genes(options: GeneOptions, ledger: Ledger, vcf_paths: Sequence[Path] = ()) -> GeneMap:
    if options.genes is None:
        raise UsageError("This analysis needs genes. Give them with --genes FILE.")
    path = Path(options.genes)
    genes, rows = _read_any(path, ledger, tuple(vcf_paths))
    if isinstance(rows, Intervals):
        rows = rows.widened(options.gene_flank)
    elif options.gene_flank:
        raise UsageError(f"--gene-flank widens regions, but {path} lists variants. Leave it out.")
    return GeneMap(path, genes, rows, ledger)


def _read_any(
    path: Path, ledger: Ledger, vcf_paths: tuple[Path, ...]
) -> tuple[Text, Variants | Intervals]:
    if str(path) == OWN_VCF:
        return annotated.read_vcf_genes(own_vcfs("--genes", vcf_paths), ledger)
    intervals.refuse_plink_bed(path)
    if is_vcf(path):
        return annotated.read_vcf_genes((path,), ledger)
    if not is_parquet(path):
        lines = first_lines(path)
        if features.is_feature_file(lines):
            return features.read_features(path, ledger)
        if groups.is_group_file(lines):
            return groups.read_groups(path, ledger)
    table = read_table(path, ledger, expect=HEADER, header=None)
    keys, ranges = VariantColumns.find(table), intervals.range_columns(table)
    if ranges and not keys.position:
        return _read_ranges(table, ranges, ledger)
    return _read_pairs(table, keys, ledger)


def _read_ranges(
    table: Table, ranges: tuple[str, str, str], ledger: Ledger
) -> tuple[Text, Intervals]:
    gene = table.find("4") if ranges[0] == "1" else table.find(*GROUP, "name2", "name", "id")
    if gene is None:
        raise DataError(f"{table.path} has regions but no gene names. Add a fourth column, gene.")
    zero_based = intervals.counts_from_zero(table)
    convention = "as BED, from 0" if zero_based else "from 1, with both ends included"
    ledger.info(f"{table.path}: gene regions are counted {convention}.")
    table = _with_gene(table, gene, ledger)
    return table.text(gene), intervals.intervals_of(table, ranges, zero_based)


def _read_pairs(table: Table, keys: VariantColumns, ledger: Ledger) -> tuple[Text, Variants]:
    gene = table.find(*GROUP)
    if not (keys.id or keys.position):
        keys = VariantColumns(id=next((name for name in table.names if name != gene), None))
    if gene is None and keys.id and (len(table.names) == 2 or keys.id == "1"):
        gene = next((name for name in table.names if name != keys.id), None)
    if gene is None or not (keys.id or keys.position):
        raise DataError(
            f"{table.path} is not a gene map: it needs the columns variant_id and gene, "
            f"and has: {table.listing()}."
        )
    table = _with_gene(table, gene, ledger)
    # Annotators put all of a variant's genes in one cell.
    lists = pc.split_pattern_regex(table.text(gene), r"\s*[,;]\s*")
    row, genes = to_numpy(pc.list_parent_indices(lists)).astype(np.int64), lists.flatten()
    named = ~is_among(genes, [""])
    return take(genes, named), keys.read(table).take(row[named])


def _with_gene(table: Table, gene: str, ledger: Ledger) -> Table:
    # Not `missing`: nan is a fly gene.
    unnamed = is_among(table.text(gene), ["", ".", "-", "NA", "N/A", "#N/A", "NaN", "NONE"])
    if unnamed.any():
        ledger.info(f"{table.path}: {unnamed.sum():,} row(s) name no gene.")
    return table.take(~unnamed)
