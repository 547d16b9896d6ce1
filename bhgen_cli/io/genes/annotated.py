"""Genes from a VCF's CSQ, ANN or BCSQ field."""

from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.consequences import CONSEQUENCE, Consequences, Effect
from bhgen_cli.io.vcf_sites import SiteFile
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text
from bhgen_cli.variants import Variants

NEARBY = ("upstream_gene_variant", "downstream_gene_variant")


def read_vcf_genes(paths: tuple[Path, ...], ledger: Ledger) -> tuple[Text, Variants]:
    names: list[str] = []
    parts = []
    for path in paths:
        file = SiteFile(path, ledger)
        consequences = Consequences.find(file)
        if consequences is None:
            raise DataError(
                f"{path} declares no CSQ, ANN or BCSQ field. Annotate it with VEP or SnpEff, "
                "or give --genes a file."
            )
        wanted = consequences.slot("SYMBOL", "Gene_Name"), consequences.slot("Gene", "Gene_ID")
        slots = [slot for slot in wanted if slot is not None]
        kind = consequences.slot(*CONSEQUENCE)
        for sites in file.batches():
            genes = [_genes(effects, slots, kind) for effects in consequences.of_variants(sites)]
            names += [name for own in genes for name in own]
            counts = np.array([len(own) for own in genes], np.int64)
            parts.append(sites.variants.take(np.repeat(np.arange(len(genes)), counts)))
    return text(names), Variants.concat(parts)


def _genes(effects: list[Effect], slots: list[int], kind: int | None) -> list[str]:
    """The genes that a variant lies in or, if there are none, those that it lies near."""
    inside: dict[str, None] = {}
    near: dict[str, None] = {}
    for effect in effects:
        name = next((effect[slot] for slot in slots if effect[slot]), "")
        consequence = "" if kind is None else effect[kind]
        if name and not consequence.startswith("intergenic"):
            (near if consequence in NEARBY else inside)[name] = None
    return list(inside or near)
