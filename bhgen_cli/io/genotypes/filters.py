"""Which variants are analysed. The user's filters are counted; the program's own are listed."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.errors import DataError, UsageError
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.io.parts import Region
from bhgen_cli.io.tables import read_lines
from bhgen_cli.ledger import Ledger
from bhgen_cli.options import option
from bhgen_cli.text import index_in, take, text
from bhgen_cli.variants import Variants

# They stand for no allele of their own: none, one deleted upstream, or any that was not seen.
_PLACEHOLDERS = (".", "*", "<*>", "<NON_REF>")
_ROUNDING = 1e-12
_REMOVED = "variants removed by "


@dataclass(frozen=True)
class VariantOptions:
    """Variant filters"""

    extract: Path | None = option(None, "Analyse only the variant ids in this file.")
    exclude: Path | None = option(None, "Leave out the variant ids in this file.")
    region: str | None = option(None, "Analyse only this region.", metavar="CHR[:A-B]")
    min_maf: float = option(0.0, "Lowest minor allele frequency.", at_least=0, at_most=0.5)
    max_maf: float = option(0.5, "Highest minor allele frequency.", above=0, at_most=0.5)
    max_missing: float = option(1.0, "Highest share of missing calls.", at_least=0, at_most=1)
    keep_filtered: bool = option(False, "Keep sites whose FILTER is neither PASS nor '.'.")


class _IdList:
    """The ids of an --extract or --exclude file, looked up block after block."""

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._ids = set(re.findall(r'[^\s,;"]+', "\n".join(read_lines(path, ledger))))

    def holds(self, variants: Variants) -> Bools:
        """A VCF may give a variant several ids, as in rs1;rs2. Any of them counts."""
        names = variants.id.to_pylist()
        return np.array([not self._ids.isdisjoint(name.split(";")) for name in names], np.bool_)


class VariantFilter:
    """Each `keep` method returns a mask, and records what it refuses."""

    def __init__(self, options: VariantOptions, ledger: Ledger) -> None:
        if options.min_maf > options.max_maf:
            raise UsageError(f"--min-maf {options.min_maf} is above --max-maf {options.max_maf}.")
        self.options, self._ledger = options, ledger
        self.region = None if options.region is None else Region.parse(options.region)
        self._extract = options.extract and _IdList(options.extract, ledger)
        self._exclude = options.exclude and _IdList(options.exclude, ledger)

    def keep(
        self, variants: Variants, passed: Bools | None = None, ledger: Ledger | None = None
    ) -> Bools:
        """By place, id and FILTER."""
        sieve = _Sieve(variants, ledger or self._ledger)
        if self.region:
            sieve.count(~self.region.holds(variants), "--region")
        if self._extract:
            sieve.count(~self._extract.holds(variants), "--extract")
        if self._exclude:
            sieve.count(self._exclude.holds(variants), "--exclude")
        if not self.region:
            sieve.drop(variants.on("Y", "MT"), "on Y or MT, which only --region selects")
        if passed is not None and not self.options.keep_filtered:
            sieve.drop(~passed, "FILTER is not PASS; see --keep-filtered")
        placeholder = index_in(variants.alt, text(_PLACEHOLDERS)) >= 0
        sieve.drop(placeholder, "ALT is no allele (., *, <*> or <NON_REF>)")
        return sieve.kept

    def keep_frequency(self, variants: Variants, frequency: Floats) -> Bools:
        """An unknown frequency passes."""
        sieve = _Sieve(variants, self._ledger)
        self._by_frequency(sieve, frequency)
        return sieve.kept

    def keep_genotyped(self, block: GenotypeBlock, ledger: Ledger) -> Bools:
        sieve = _Sieve(block.variants, ledger)
        missing = 1 - block.n_called / block.n_samples
        sieve.count(missing > self.options.max_missing + _ROUNDING, "--max-missing")
        sieve.drop(block.n_called == 0, "every genotype (GT) is missing")
        self._by_frequency(sieve, block.frequency)
        sieve.drop(~block.varies(), "monomorphic in the analysed samples")
        return sieve.kept

    def _by_frequency(self, sieve: _Sieve, frequency: Floats) -> None:
        minor = np.minimum(frequency, 1 - frequency)
        sieve.count(minor < self.options.min_maf - _ROUNDING, "--min-maf")
        sieve.count(minor > self.options.max_maf + _ROUNDING, "--max-maf")

    def nothing_left(self, source: object, ledger: Ledger) -> DataError:
        """The error for an input of which no variant remains, with the reasons."""
        reasons = [
            f"{number:,} {name.removeprefix('variants ')}"
            for name, number in ledger.counts.items()
            if name.startswith(_REMOVED)
        ]
        dropped = ledger.dropped_by_reason().items()
        reasons += [f"{number:,} {why}" for (kind, why), number in dropped if kind == "variant"]
        if reasons:
            return DataError(f"No variants of {source} are left to analyse: {'; '.join(reasons)}.")
        where = f" in --region {self.options.region}" if self.region else ""
        return DataError(f"{source} has no variants{where}.")


class _Sieve:
    """Applies tests in turn, so that a variant is charged to the first that it fails."""

    def __init__(self, variants: Variants, ledger: Ledger) -> None:
        self._variants, self._ledger = variants, ledger
        self.kept = np.ones(len(variants), np.bool_)

    def count(self, fails: Bools, flag: str) -> None:
        if number := np.count_nonzero(fails & self.kept):
            self._ledger.count(_REMOVED + flag, int(number))
            self.kept &= ~fails

    def drop(self, fails: Bools, reason: str) -> None:
        if (fails & self.kept).any():
            self._ledger.drop("variant", take(self._variants.id, fails & self.kept), reason)
            self.kept &= ~fails
