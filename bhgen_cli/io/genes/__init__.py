"""Which variants belong to which genes."""

from bhgen_cli.io.genes.gene_map import GeneMap, Membership
from bhgen_cli.io.genes.read import GeneOptions, read_genes

__all__ = ["GeneMap", "GeneOptions", "Membership", "read_genes"]
