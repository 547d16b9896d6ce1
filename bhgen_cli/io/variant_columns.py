"""The columns by which a table names its variants."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Text
from bhgen_cli.io.tables import Table
from bhgen_cli.variants import Variants

ID = (
    *("variant_id", "snp", "rsid", "markername", "markerid", "snpid", "variant", "rs", "id"),
    *("marker", "rsids", "varid", "rs_number", "uploaded_variation", "snp_name", "predictor"),
)
CHROMOSOME = ("chromosome", "chr", "chrom", "contig", "seqname", "seqnames", "chr_name", "hg19chrc")
POSITION = ("base_pair_location", "bp", "pos", "position", "ps", "base_pair", "chr_position")
# In GWAS-SSF, ref_allele is no allele: it says which of the two is the reference.
REF = ("ref", "reference", "other_allele", "ref_allele", "a2", "allele0", "allele2")
ALT = ("alt", "alternate", "alt_allele", "effect_allele", "a1", "allele1")


@dataclass(frozen=True)
class VariantColumns:
    id: str | None = None
    chromosome: str | None = None
    position: str | None = None
    ref: str | None = None
    alt: str | None = None

    @staticmethod
    def find(table: Table) -> VariantColumns:
        def allele(aliases: tuple[str, ...]) -> str | None:
            name = table.find(*aliases)  # A1 and A2 are also natural names for annotations
            return name if name and not table.is_numeric(name) else None

        ref, alt = allele(REF), allele(ALT)
        chromosome = table.find(*CHROMOSOME)
        position = table.find(*POSITION) or (table.find("start") if ref and alt else None)
        if not (chromosome and position):
            chromosome = position = None
        return VariantColumns(table.find(*ID), chromosome, position, ref, alt)

    def read(self, table: Table) -> Variants:
        def labels(name: str | None) -> Text:
            return table.labels(name) if name else pa.nulls(len(table), pa.string())

        position = np.zeros(len(table), np.int64)
        if self.position:
            position = np.maximum(table.integers(self.position, missing=0), 0)
        return Variants(
            labels(self.chromosome),
            position,
            labels(self.id),
            pc.ascii_upper(labels(self.ref)),
            pc.ascii_upper(labels(self.alt)),
        )


def named_variants(ids: Text) -> Variants:
    """Variants known by id alone."""
    absent = pa.nulls(len(ids), pa.string())
    return Variants(absent, np.zeros(len(ids), np.int64), ids, absent, absent)
