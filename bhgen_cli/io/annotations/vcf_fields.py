"""Annotations from a VCF: INFO fields, and the parts of CSQ, ANN and BCSQ."""

import re
from pathlib import Path

from bhgen_cli.arrays import Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.annotations.sources import Source
from bhgen_cli.io.consequences import CONSEQUENCE, IMPACT, Consequences
from bhgen_cli.io.tables import Table
from bhgen_cli.io.tables.cells import name_key
from bhgen_cli.io.vcf_sites import SiteFile, Sites
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text
from bhgen_cli.variants import Variants

# What callers and imputation servers say about the calls, rather than about the variant's function.
ABOUT_THE_CALLS = re.compile(
    r"(MLE|LD)?A[CFN](_\w+|[12])?|\w+_A[CFN]|MA[FC]|NS|DP|MQ\w*|BQ|SB|FS|SOR|QD|\w+RankSum|VQSLOD|"
    r"InbreedingCoeff|Exc(ess)?Het|HWE|F_MISSING|HaplotypeScore|HRun|Dels|DS|DB|END|SVLEN|CM|PR|"
    r"AS_\w+|RAW_\w+|\w+_TRAIN_SITE|[DEA]?R2|INFO|IMP(UTED)?|TYPED\w*|H[23]|1000G|VALIDATED|"
    r"MULTI_ALLELIC|EX_TARGET|ReverseComplementedAlleles|SwappedAlleles"
)
_SCORE_IN_BRACKETS = re.compile(r"\w+\(([\d.]+)\)")


def open_vcf(path: Path, wanted: tuple[str, ...], ledger: Ledger) -> Source:
    file = SiteFile(path, ledger)
    declared, consequences = file.declared("INFO"), Consequences.find(file)
    info: dict[str, str] = {}
    parts: dict[str, int] = {}
    for name in wanted or _by_default(path, declared, consequences):
        key = next(
            (
                key
                for key in (name, *declared)
                if key in declared and name_key(key) == name_key(name)
            ),
            None,
        )
        if key and not (consequences and key == consequences.key):
            info[key] = declared[key].get("Number", "1")
        elif consequences and (slot := _slot(consequences, name)) is not None:
            parts[name] = slot

    def annotate(sites: Sites) -> tuple[Variants, Table]:
        columns = {key: sites.info(key, number) for key, number in info.items()}
        if consequences and parts:
            columns |= _parts(consequences, sites, parts)
        return sites.variants, sites.table(columns)

    return Source(path, [*parts, *info], map(annotate, file.batches()))


def _by_default(
    path: Path, declared: dict[str, dict[str, str]], consequences: Consequences | None
) -> list[str]:
    names = [
        key
        for key, entry in declared.items()
        if entry.get("Type") in ("Float", "Integer", "Flag")
        and entry.get("Number") in ("0", "1", "A", "R")
        and not ABOUT_THE_CALLS.fullmatch(key)
    ]
    if consequences and (slot := consequences.slot(*IMPACT, *CONSEQUENCE)) is not None:
        names.insert(0, consequences.fields[slot])
    if not names:
        raise DataError(
            f"{path} has no CSQ or ANN field and no functional score. Name INFO fields with "
            f"--annot-name; it declares: {', '.join(list(declared)[:15]) or 'none'}."
        )
    return names


def _slot(consequences: Consequences, name: str) -> int | None:
    """VEP's and SnpEff's names for the same part stand for each other."""
    synonyms = (group for group in (IMPACT, CONSEQUENCE) if name_key(name) in map(name_key, group))
    bare = CONSEQUENCE if name_key(name) == name_key(consequences.key) else ()
    return consequences.slot(name, *next(synonyms, bare))


def _parts(consequences: Consequences, sites: Sites, slots: dict[str, int]) -> dict[str, Text]:
    """Each part from the most severe effect that has it."""
    columns: dict[str, list[str]] = {name: [] for name in slots}
    for effects in consequences.most_severe(sites):
        for name, slot in slots.items():
            value = next((effect[slot] for effect in effects if effect[slot]), "").partition("&")[0]
            score = _SCORE_IN_BRACKETS.fullmatch(value)  # SIFT and PolyPhen: deleterious(0.01)
            columns[name].append(score[1] if score else value)
    return {name: text(values) for name, values in columns.items()}
