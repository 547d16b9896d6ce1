"""The --sites file: where to count reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from bhgen_cli.arrays import Bools
from bhgen_cli.errors import DataError
from bhgen_cli.io import intervals, variant_columns
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.tables import Table, read_table
from bhgen_cli.io.tables.cells import is_among
from bhgen_cli.io.variant_columns import VariantColumns
from bhgen_cli.io.vcf_sites import SiteFile, is_vcf
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import join
from bhgen_cli.variants import Variants


def read_known_sites(path: Path, ledger: Ledger) -> tuple[Variants, Bools | None] | Intervals:
    """Variants with their FILTER, or the regions of a BED file. An allele not given is null."""
    if is_vcf(path):
        sites, passed = _from_vcf(path, ledger)
    elif intervals.has_bed_name(path):
        return intervals.read_bed(path, ledger)
    else:
        header = (*variant_columns.CHROMOSOME, *variant_columns.POSITION)
        sites, passed = _from_table(read_table(path, ledger, header, header=None)), None
    if not len(sites):
        raise DataError(f"{path} lists no sites. Check the step that wrote it.")
    if (sites.position < 1).any():
        raise DataError(f"{path} has a site with no position. Positions count from 1.")
    return sites, passed


def _from_vcf(path: Path, ledger: Ledger) -> tuple[Variants, Bools]:
    parts, passed = [], [np.empty(0, np.bool_)]
    for batch in SiteFile(path, ledger).batches():
        parts.append(batch.variants)
        passed.append(is_among(batch.records.text("FILTER"), ["PASS", "."])[batch.record])
    sites = Variants.concat(parts)
    sites = replace(sites, ref=pc.ascii_upper(sites.ref), alt=pc.ascii_upper(sites.alt))
    return sites, np.concatenate(passed)


def _from_table(table: Table) -> Variants:
    columns = VariantColumns.find(table)
    if table.names in (["1", "2"], ["1", "2", "3", "4"]) and not (
        table.find("3") and table.is_numeric("3")
    ):
        columns = VariantColumns(None, "1", "2", table.find("3"), table.find("4"))
    if not (columns.chromosome and columns.position):
        raise DataError(
            f"{table.path} is not a list of sites. It needs the columns chromosome and "
            "base_pair_location, and may have ref and alt; name a file of regions *.bed."
        )
    table.refuse(table.missing(columns.chromosome), columns.chromosome, "is missing. Fill it in.")
    sites = columns.read(table)
    named = join(":", sites.chromosome, sites.position, sites.ref, sites.alt)
    return replace(
        sites, id=pc.coalesce(sites.id, named, join(":", sites.chromosome, sites.position))
    )
