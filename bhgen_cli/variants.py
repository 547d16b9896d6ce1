"""What identifies a variant, for many variants at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Bools, Ints, Text
from bhgen_cli.text import index_in, join, stacked, take, text

PLINK_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}
_PSEUDOAUTOSOMAL = ("XY", "PAR1", "PAR2")


def bare_chromosome(name: str) -> str:
    """`chr1`, `01` and the `1.0` of a data frame are 1, and `chrM` is MT."""
    bare = name.strip().upper().removeprefix("CHR")
    if bare.removesuffix(".0").isdecimal():
        return bare.removesuffix(".0").lstrip("0") or "0"
    return "MT" if bare == "M" else bare


def normal_chromosome(name: str) -> str:
    """One spelling for each chromosome: `chr1` is 1, `23` is X and `chrM` is MT."""
    bare = bare_chromosome(name)
    return PLINK_CODES.get(bare, bare)


def reference_chromosome(name: str) -> str:
    """The sequence that positions count along. PLINK names the ends of X apart from the rest."""
    normal = normal_chromosome(name)
    return "X" if normal in _PSEUDOAUTOSOMAL else normal


def chromosome_key(chromosome: Text, spelling: Callable[[str], str] = normal_chromosome) -> Text:
    """Every row in one spelling, for joins."""
    encoded = chromosome.dictionary_encode()
    return text(map(spelling, encoded.dictionary.to_pylist())).take(encoded.indices)


def has_more_autosomes(names: Iterable[str], codes: Mapping[str, str] = PLINK_CODES) -> bool:
    """Whether a file's chromosomes show that its 23 is not X, as in cattle or dogs."""
    bare = set(map(bare_chromosome, names))
    highest = max(map(int, codes))
    return {"23", "X"} <= bare or any(name.isdecimal() and int(name) > highest for name in bare)


def with_codes_named(chromosome: Text, codes: Mapping[str, str] = PLINK_CODES) -> Text:
    """The numbers of the human sex chromosomes and mitochondria as their names."""
    if has_more_autosomes(chromosome.unique().drop_null().to_pylist(), codes):
        return chromosome
    return chromosome_key(chromosome, lambda name: codes.get(name, name))


@dataclass(frozen=True)
class Variants:
    """`alt` is the effect allele. Position 0 and null text mean unknown."""

    chromosome: Text
    position: Ints
    id: Text
    ref: Text
    alt: Text

    def __len__(self) -> int:
        return len(self.position)

    def take(self, selection: Array | slice) -> Variants:
        return Variants(
            take(self.chromosome, selection),
            self.position[selection],
            take(self.id, selection),
            take(self.ref, selection),
            take(self.alt, selection),
        )

    @staticmethod
    def concat(parts: Sequence[Variants], threads: int = 1) -> Variants:
        none = text([])
        return stacked([Variants(none, np.empty(0, np.int64), none, none, none), *parts], threads)

    def with_swapped_alleles(self, swap: Bools) -> Variants:
        mask = pa.array(swap)
        return replace(
            self, ref=pc.if_else(mask, self.alt, self.ref), alt=pc.if_else(mask, self.ref, self.alt)
        )

    def with_default_ids(self) -> Variants:
        """Names each variant whose id is `.` as CHR:POS:REF:ALT."""
        unnamed = pc.equal(self.id, ".")
        if not unnamed.true_count:
            return self
        made = join(":", self.chromosome, self.position, self.ref, self.alt)
        return replace(self, id=pc.if_else(unnamed, made, self.id))

    def on(self, *chromosomes: str) -> Bools:
        """Which variants lie on these sex or mitochondrial chromosomes.

        Numbers do not count: a PLINK file's 23 was renamed on reading if it means X, and in
        cattle or dogs it does not.
        """
        names = [
            name
            for name in self.chromosome.unique().drop_null().to_pylist()
            if not name[-1:].isdecimal() and normal_chromosome(name) in chromosomes
        ]
        if not names:
            return np.zeros(len(self), np.bool_)
        return index_in(self.chromosome, text(names)) >= 0

    def on_x(self) -> Bools:
        return self.on("X")

    def columns(self, frequency: Array, n: Array) -> dict[str, Any]:
        """The columns that start every `variants.tsv`."""
        return {
            "chromosome": self.chromosome,
            "base_pair_location": pa.array(self.position, mask=self.position <= 0),
            "variant_id": self.id,
            "effect_allele": self.alt,
            "other_allele": self.ref,
            "effect_allele_frequency": frequency,
            "n": n,
        }
