"""What gene maps and pathway files have in common: a column of gene names."""

from pathlib import Path

from bhgen_cli.arrays import Text
from bhgen_cli.io.tables.cells import matches
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import take

GENE = (
    *("gene", "gene_name", "gene_symbol", "symbol", "hgnc_symbol", "genes", "external_gene_name"),
    *("gene_id", "Gene.refGene", "ensembl_gene_id", "Gene stable ID"),
)
_MONTH = "(?i:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sept?|o[ck]t|nov|de[cz])"
DATE = (
    rf"\d{{1,2}}(-|/|\.? ){_MONTH}([-/ ]\d{{2,4}})?|{_MONTH}[- ]\d\d"
    r"|(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|\d\d\.\d\d\.\d{4})([ T][\d:]+)?|\d\.\d+E\+\d\d"
)


def report_dates(path: Path, names: Text, ledger: Ledger) -> None:
    """Spreadsheets turn SEPT2 into 2-Sep, and both MARCH1 and MARC1 into 1-Mar."""
    dates = take(names, matches(names, DATE)).unique().to_pylist()
    if dates:
        ledger.warn(
            f"{path}: {len(dates)} gene name(s) look like dates made by a spreadsheet "
            f"({', '.join(dates[:5])}). Restore the symbols: they match no other file, and two "
            "genes may have become one."
        )
