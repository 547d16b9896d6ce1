"""Genes as lists of variants or as regions, and their members among the analysed variants."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.gene_names import report_dates
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.matching import VariantIndex, check_overlap
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import take, to_numpy
from bhgen_cli.variants import Variants


@dataclass(frozen=True)
class Membership:
    """One (gene, variant) pair a row, sorted by gene and then variant."""

    genes: list[str]  # in the order of their first variants
    gene: Ints
    variant: Ints


class GeneMap:
    def __init__(self, path: Path, genes: Text, rows: Variants | Intervals, ledger: Ledger) -> None:
        """Row i of `rows` belongs to the gene named `genes[i]`."""
        if not len(genes):
            raise DataError(f"{path} names no genes. Check the step that wrote it.")
        encoded = genes.dictionary_encode()
        report_dates(path, encoded.dictionary, ledger)
        self.path = path
        self.names: list[str] = encoded.dictionary.to_pylist()
        self._gene = to_numpy(encoded.indices).astype(np.int64)
        self._rows = rows if isinstance(rows, Intervals) else VariantIndex(rows)

    def members(self, variants: Variants) -> tuple[Ints, Ints]:
        """Each (variant, index into `names`) once, sorted by variant."""
        if isinstance(self._rows, Intervals):
            variant, row = self._rows.overlaps(variants)
        else:
            pairs = self._rows.pairs(variants)
            variant, row = pairs.target, pairs.row
        return np.divmod(np.unique(variant * len(self.names) + self._gene[row]), len(self.names))

    def assign(self, variants: Variants, ledger: Ledger) -> Membership:
        """`members` for all analysed variants, with an account of what found no partner."""
        variant, gene = self.members(variants)
        in_gene = np.zeros(len(variants), np.bool_)
        in_gene[variant] = True
        self.check_overlap(variants, int(in_gene.sum()), ledger)
        ledger.drop("variant", take(variants.id, ~in_gene), "in no gene")

        present, first_pair = np.unique(gene, return_index=True)
        ordered = present[np.argsort(first_pair)]
        rank = np.full(len(self.names), -1)
        rank[ordered] = np.arange(len(ordered))
        empty = take(pa.array(self.names, pa.string()), rank < 0)
        ledger.drop("gene", empty, "has no analysed variant")
        order = np.argsort(rank[gene], kind="stable")
        return Membership([self.names[i] for i in ordered], rank[gene][order], variant[order])

    def check_overlap(self, variants: Variants, n_in_genes: int, ledger: Ledger) -> None:
        if isinstance(self._rows, Intervals):
            self._rows.check_overlap(variants, ledger)
            return
        check_overlap(self.path, self._rows, variants, n_in_genes, ledger)
        n_rows = len(self._gene)
        unused = n_rows - len(np.unique(self._rows.pairs(variants).row))
        if unused:
            ledger.info(
                f"{self.path}: {unused:,} of its {n_rows:,} entries name variants that are "
                "absent or were filtered out."
            )
