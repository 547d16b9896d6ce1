"""One source of genotypes for VCF, BCF, PLINK 1 and PLINK 2."""

from bhgen_cli.io.genotypes.filters import VariantFilter, VariantOptions
from bhgen_cli.io.genotypes.source import GenotypeOptions, GenotypeSource, open_genotypes

__all__ = ["GenotypeOptions", "GenotypeSource", "VariantFilter", "VariantOptions", "open_genotypes"]
