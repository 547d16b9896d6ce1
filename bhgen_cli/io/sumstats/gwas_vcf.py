"""GWAS-VCF, which keeps a study's results in the FORMAT fields of its one sample."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.tables import Table
from bhgen_cli.io.vcf_sites import SiteFile, Sites, list_items
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import to_numpy

ROLES = {
    "ES": "beta",
    "SE": "standard_error",
    "LP": "neg_log_10_p_value",
    "EZ": "z",
    "AF": "effect_allele_frequency",
    "SS": "n",
    "NC": "n_cases",
}
STUDY_TYPES = {"CaseControl": True, "Continuous": False}


class GwasVcf:
    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._file = SiteFile(path, ledger)
        samples = self._file.samples
        self._fields = [key for key in ROLES if key in self._file.declared("FORMAT")]
        if not samples or not {"ES", "LP", "EZ"} & set(self._fields):
            raise DataError(
                f"{path} is a VCF without the ES, LP or EZ fields of GWAS-VCF. "
                "Genotypes are given with --vcf."
            )
        if len(samples) > 1:
            raise DataError(
                f"{path} holds {len(samples)} studies. Extract one: bcftools view -s {samples[0]}"
            )
        self._study = self._file.declared("SAMPLE").get(samples[0], {})
        self.binary = STUDY_TYPES.get(self._study.get("StudyType", ""))

    def batches(self) -> Iterator[Table]:
        """With the column names of GWAS-SSF."""
        for sites in self._file.batches(first_sample=True):
            variants = sites.variants
            columns = {
                "variant_id": variants.id,
                "chromosome": variants.chromosome,
                "base_pair_location": pa.array(variants.position),
                "effect_allele": variants.alt,
                "other_allele": variants.ref,
            } | self._results(sites)
            for role, total in self._totals().items():
                own = sites.table(columns).labels(role) if role in columns else None
                columns[role] = (
                    pa.repeat(total, len(variants)) if own is None else own.fill_null(total)
                )
            yield sites.table(columns)

    def _totals(self) -> dict[str, str]:
        """The header's sample sizes, for records without their own."""
        roles = {"TotalCases": "n_cases", "TotalControls": "n_controls" if self.binary else "n"}
        stated = {role: self._study.get(key, "") for key, role in roles.items()}
        return {role: total for role, total in stated.items() if total[:1].isdecimal()}

    def _results(self, sites: Sites) -> dict[str, Text]:
        values = pc.split_pattern(sites.records.text("SAMPLE"), ":")
        formats = sites.records.text("FORMAT").dictionary_encode()
        layouts = [layout.split(":") for layout in formats.dictionary.to_pylist()]
        columns = {}
        for key in self._fields:
            slots = np.array([keys.index(key) if key in keys else -1 for keys in layouts], np.int64)
            field = list_items(values, slots[to_numpy(formats.indices)])
            columns[ROLES[key]] = sites.for_each_allele(field, "A")
        return columns
