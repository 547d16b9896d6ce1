"""What an earlier linkage scan or GWAS says about each variant of this study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.io.matching import VariantIndex, check_overlap
from bhgen_cli.io.matching.overlap import no_shared_chromosome
from bhgen_cli.io.mixprior.linkage import read_linkage
from bhgen_cli.io.sumstats import read_sumstats
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.mixprior.weights import PriorEvidence
from bhgen_cli.options import option
from bhgen_cli.resources import available_memory
from bhgen_cli.text import index_in, join, text
from bhgen_cli.variants import Variants

# Several times what reading a compressed table takes.
_ROOM_A_BYTE = 40


@dataclass(frozen=True)
class EarlierOptions:
    """Earlier study"""

    linkage: tuple[Path, ...] = option(
        (),
        "Linkage scan: chromosome, base_pair_location, and lod or p_value; or MERLIN's table. "
        "Repeatable.",
    )
    genetic_map: tuple[Path, ...] = option(
        (), "Places a scan in centimorgans: a PLINK .map, or chromosome, position, cm. Repeatable."
    )
    linkage_analysis: str | None = option(
        None, "Which analysis to use, where MERLIN's table has several.", metavar="NAME"
    )
    prior_gwas: Path | None = option(
        None, "Summary statistics of a GWAS that shares no samples with this study."
    )
    prior_gwas_columns: tuple[str, ...] = option(
        (), "Its columns, if the dialect is not known.", metavar="ROLE=COLUMN,..."
    )

    def __post_init__(self) -> None:
        if self.linkage and self.prior_gwas:
            raise UsageError("Give --linkage or --prior-gwas, not both.")
        if (self.genetic_map or self.linkage_analysis) and not self.linkage:
            raise UsageError("--genetic-map and --linkage-analysis need a scan: add --linkage.")
        if self.prior_gwas_columns and not self.prior_gwas:
            raise UsageError("--prior-gwas-columns needs --prior-gwas.")


def is_light(options: EarlierOptions) -> bool:
    """Whether it can be read before the study itself is known to fit in memory."""
    path = options.prior_gwas
    return not (path and path.is_file()) or _ROOM_A_BYTE * path.stat().st_size < available_memory()


class Joined(Protocol):
    """An earlier study, joined to this one's variants."""

    def check(self, ledger: Ledger) -> None:
        """Reports how many variants it covers, and stops if that is next to none."""

    def strands_agree(self) -> bool:
        """Whether the other SNPs show that A/T and C/G SNPs can be taken as written."""

    def evidence(self, strands_agree: bool) -> PriorEvidence: ...


class EarlierStudy(Protocol):
    kind: str

    @property
    def strands_matter(self) -> bool: ...

    def join(self, variants: Variants) -> Joined: ...


def read_earlier_study(options: EarlierOptions, ledger: Ledger) -> EarlierStudy | None:
    if options.prior_gwas:
        return _Gwas(options.prior_gwas, options.prior_gwas_columns, ledger)
    return _Linkage(options, ledger) if options.linkage else None


class _Linkage:
    kind, strands_matter = "linkage", False

    def __init__(self, options: EarlierOptions, ledger: Ledger) -> None:
        self.name = ", ".join(map(str, options.linkage))
        self.scan = read_linkage(
            options.linkage, options.genetic_map, options.linkage_analysis, ledger
        )

    def join(self, variants: Variants) -> Joined:
        return _JoinedLinkage(self, variants)


class _JoinedLinkage:
    def __init__(self, linkage: _Linkage, variants: Variants) -> None:
        self.linkage, self.variants = linkage, variants
        self.neg_log10_p = linkage.scan.neg_log10_p(variants)

    def check(self, ledger: Ledger) -> None:
        covered = np.count_nonzero(~np.isnan(self.neg_log10_p))
        summary = f"{self.linkage.name} covers {covered:,} of {len(self.variants):,} variants."
        if covered:
            return ledger.info(summary)
        if not self.variants.position.any():
            raise DataError(f"{summary} They have no positions; add them, on the scan's build.")
        cause = no_shared_chromosome(text(self.linkage.scan.lod.points), self.variants.chromosome)
        raise DataError(
            f"{summary} {cause or 'Check the genome build, and the unit of its positions.'}"
        )

    def strands_agree(self) -> bool:
        return False

    def evidence(self, strands_agree: bool) -> PriorEvidence:
        return PriorEvidence(self.neg_log10_p, np.zeros(len(self.variants)))


class _Gwas:
    kind = "gwas"

    def __init__(self, path: Path, columns: tuple[str, ...], ledger: Ledger) -> None:
        # Its unusable rows are not variants of this study, so they are counted and not listed.
        own = Ledger(ledger.threads)
        stats = read_sumstats(path, columns, own)
        self.path, self.variants, self.threads = path, stats.variants, ledger.threads
        self.z, self.neg_log10_p = stats.z, stats.neg_log10_p
        for (_, reason), number in own.dropped_by_reason().items():
            own.info(f"{path}: {number:,} row(s) not used: {reason}.")
        own.dropped.clear()
        own.counts.clear()
        ledger.absorb(own)
        ledger.info("The earlier GWAS must share no samples with this study.")

    @property
    def strands_matter(self) -> bool:
        """Whether it has any A/T or C/G SNP, or might have."""
        alleles = join("", self.variants.ref, self.variants.alt)
        unsure = alleles.null_count > self.variants.alt.null_count
        return unsure or bool((index_in(alleles, text(["AT", "TA", "CG", "GC"])) >= 0).any())

    def join(self, variants: Variants) -> Joined:
        return _JoinedGwas(self, variants)


class _JoinedGwas:
    def __init__(self, gwas: _Gwas, variants: Variants) -> None:
        self.gwas, self.variants = gwas, variants
        self.index = VariantIndex(gwas.variants, gwas.threads)
        self.match = self.index.match(variants)

    def check(self, ledger: Ledger) -> None:
        found = self.match.row >= 0
        # Strands and reference alleles change between builds, and with them directions of effect.
        cure = "Lift it over, or match by id alone: --prior-gwas-columns base_pair_location=none."
        check_overlap(self.gwas.path, self.index, self.variants, int(found.sum()), ledger, cure)
        self.index = VariantIndex(self.gwas.variants)  # frees its keys
        if (doubtful := np.sum(found & self.match.palindromic)) and not self.strands_agree():
            ledger.info(
                f"The two studies may be on different strands, so {doubtful:,} A/T and C/G SNPs "
                "take the earlier p-value but no direction."
            )

    def strands_agree(self) -> bool:
        return self.match.strands_agree

    def evidence(self, strands_agree: bool) -> PriorEvidence:
        gwas, row = self.gwas, self.match.row
        sign = self.match.sign_as_written if strands_agree else self.match.sign
        z: Floats = np.nan_to_num(gwas.z[row]) * sign
        return PriorEvidence(np.where(row >= 0, gwas.neg_log10_p[row], np.nan), z)
