"""The predicted effects that VEP (CSQ), SnpEff (ANN) and bcftools (BCSQ) write into INFO."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bhgen_cli.io.matching.keys import trimmed
from bhgen_cli.io.tables.cells import name_key
from bhgen_cli.io.vcf_sites import SiteFile, Sites
from bhgen_cli.text import take

KEYS = ("CSQ", "ANN", "BCSQ", "vep")
# The standard fixes ANN's order, so a header that does not spell it out can still be read.
STANDARD_ANN = ["Allele", "Annotation", "Annotation_Impact", "Gene_Name", "Gene_ID"]
IMPACT = ("IMPACT", "Annotation_Impact")
CONSEQUENCE = ("Consequence", "Annotation")
IMPACT_ORDER = {"HIGH": 0, "MODERATE": 1, "LOW": 2, "MODIFIER": 3}
# Sequence Ontology terms by their beginnings, in Ensembl's order of severity.
SEVERITY = re.compile(
    "(transcript_ablation)|(splice_acceptor)|(splice_donor(?!_5th|_region))|(stop_gained)|"
    "(frameshift)|(stop_lost)|(start_lost)|(inframe)|(missense)|(protein_altering)|(splice)|"
    "(st\\w+_retained)|(synonymous)|(coding_sequence)|((?i:prime_utr))|(non_coding_\\w*exon)|"
    "(intron)|(non_coding)|(stream_gene)"
)
Effect = list[str]


@dataclass(frozen=True)
class Consequences:
    key: str
    fields: list[str]

    @staticmethod
    def find(file: SiteFile) -> Consequences | None:
        declared = file.declared("INFO")
        for key in filter(declared.__contains__, KEYS):
            description = declared[key].get("Description", "")
            if "|" in description:
                first, *others = description.split("|")
                names = [first.rpartition(":")[2], *others]
                return Consequences(key, [name.strip(" '") for name in names])
            if key == "ANN":
                return Consequences(key, STANDARD_ANN)
        return None

    def slot(self, *aliases: str) -> int | None:
        keys = [name_key(field) for field in self.fields]
        return next((keys.index(name_key(a)) for a in aliases if name_key(a) in keys), None)

    def of_variants(self, sites: Sites) -> Iterator[list[Effect]]:
        """For each variant, the effects of its own ALT, each with every field."""
        values = sites.info(self.key, ".").to_pylist()
        alts = take(sites.records.text("ALT"), sites.record).to_pylist()
        refs, width = sites.variants.ref.to_pylist(), len(self.fields)
        slots = self.slot("ALLELE_NUM"), self.slot("Allele"), self.slot("dna_change")
        for value, ref, alt, allele in zip(values, refs, alts, sites.allele.tolist(), strict=True):
            effects = [entry.split("|") for entry in value.split(",")] if value else []
            effects = [e + [""] * (width - len(e)) for e in effects if len(e) > 1]
            if "," in alt:
                effects = _of_allele(effects, ref, alt.split(","), allele, *slots)
            yield effects

    def most_severe(self, sites: Sites) -> Iterator[list[Effect]]:
        """The same, with the most severe effect first."""
        impact, consequence = self.slot(*IMPACT), self.slot(*CONSEQUENCE)

        def rank(effect: Effect) -> tuple[int, int]:
            terms = SEVERITY.finditer(effect[consequence]) if consequence is not None else ()
            return (
                IMPACT_ORDER.get(effect[impact], len(IMPACT_ORDER)) if impact is not None else 0,
                min((term.lastindex or 0 for term in terms), default=SEVERITY.groups + 1),
            )

        return (sorted(effects, key=rank) for effects in self.of_variants(sites))


def _of_allele(
    effects: list[Effect],
    ref: str,
    alts: list[str],
    allele: int,
    number: int | None,
    spelled: int | None,
    change: int | None,
) -> list[Effect]:
    if number is not None and all(effect[number] for effect in effects):
        return [effect for effect in effects if effect[number] == str(allele + 1)]
    if spelled is not None:
        written = {effect[spelled] for effect in effects}
        best = max(_spellings(ref, alts), key=lambda names: len(written & set(names)))
        return [effect for effect in effects if effect[spelled] == best[allele]]
    if change is not None:
        return [e for e in effects if not e[change] or f">{alts[allele]}+" in f"{e[change]}+"]
    return effects


def _spellings(ref: str, alts: list[str]) -> list[list[str]]:
    """How annotators write a site's ALTs: whole, less a shared first base, or each at its least."""
    anchored = all(alt[:1] == ref[:1] for alt in alts if alt != "*")
    unanchored = [alt if alt == "*" or not anchored else alt[1:] or "-" for alt in alts]
    shortest = [trimmed(ref, alt)[1:] for alt in alts]
    return [alts, unanchored, [a[r[:1] == a[:1] :] or "-" for r, a in shortest]]
