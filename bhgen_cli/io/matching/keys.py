"""Reduces ids, places and alleles to integers, so that a join is a search of a hash table."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Bools, Hashes, Ints, Text
from bhgen_cli.io.tables.cells import as_mask, is_among, matches
from bhgen_cli.kernels.hashing import hash_strings
from bhgen_cli.text import take, text, to_numpy
from bhgen_cli.variants import Variants, chromosome_key, reference_chromosome

UNKNOWN = np.uint64(0)
# 1:100, chr1:100:A:G, 1_100_A_G_b38, chr1:100_A/G and 1-100-A-G.
PLACE_IN_ID = (
    r"^(?P<chromosome>(?i:chr)?(?:\d{1,2}[LR]?|XY?|Y|MT?))[:_-](?P<position>\d{1,10})"
    r"(?:[:_-](?P<ref>[ACGTNacgtn]+)[:_/>-](?P<alt>[ACGTNacgtn*]+|<[\w:]+>))?(?:[:_-]\w+)?$"
)
NO_ALLELE = ["", ".", "0", "N", "NA"]
UNSPELLED_INDEL = ["I", "D", "R", "-"]


def hash_text(values: Text) -> Hashes:
    """64 bits for each string; UNKNOWN for null or empty."""
    if not len(values):
        return np.zeros(0, np.uint64)
    values = values.fill_null("")
    _, offset_buffer, data = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, 4 * values.offset)
    return hash_strings(offsets, np.frombuffer(data or b"", np.uint8))


def located(variants: Variants) -> Variants:
    """Fills in unknown places and alleles from ids that spell them out."""
    no_alleles = as_mask(pc.is_null(variants.alt))
    lacking = (variants.position <= 0) | no_alleles
    if lacking.any():
        lacking &= ~as_mask(pc.starts_with(variants.id, "rs"))
    if not lacking.any():
        return variants
    parts = pc.extract_regex(pc.if_else(pa.array(lacking), variants.id, None), PLACE_IN_ID)
    chromosome, position, ref, alt = parts.flatten()
    spelled = as_mask(parts.is_valid())
    placed = spelled & (variants.position <= 0)
    with_alleles = pa.array(spelled & no_alleles & ~is_among(alt, [""]))
    return Variants(
        pc.if_else(pa.array(placed), chromosome, variants.chromosome),
        np.where(placed, to_numpy(position.cast(pa.int64()).fill_null(0)), variants.position),
        variants.id,
        pc.if_else(with_alleles, ref, variants.ref),
        pc.if_else(with_alleles, alt, variants.alt),
    )


def trimmed(ref: str, alt: str) -> tuple[int, str, str]:
    """The shortest spelling of two alleles, and how far it moves the position.

    One ALT of a multi-allelic site carries bases that only its neighbours needed: CAA>CA is CA>C.
    """
    end, start = 0, 0
    spare = min(len(ref), len(alt)) - 1
    while end < spare and ref[-1 - end] == alt[-1 - end]:
        end += 1
    while start < spare - end and ref[start] == alt[start]:
        start += 1
    return start, ref[start : len(ref) - end], alt[start : len(alt) - end]


@dataclass(frozen=True)
class Keys:
    """Hashes of each variant's id, place and alleles, each UNKNOWN where the input has none."""

    id: Hashes  # rs1 for rs1:100:A:G
    whole_id: Hashes
    place: Hashes
    ref: Hashes
    alt: Hashes
    snv: Bools  # each known allele is one of A, C, G and T
    indel: Bools  # also when only I and D say so
    oriented: Bools  # `alt` was given as the effect allele, not guessed from the id

    def take(self, rows: Array) -> Keys:
        return Keys(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def of(variants: Variants) -> Keys:
        oriented = as_mask(pc.is_valid(variants.alt))
        variants = located(variants)
        ref, alt = _Alleles.of(variants.ref), _Alleles.of(variants.alt)
        position = variants.position.copy()
        long = np.flatnonzero((ref.length > 1) & (alt.length > 1))
        if len(long):
            spellings = (
                pc.ascii_upper(take(a, long)).to_pylist() for a in (variants.ref, variants.alt)
            )
            shifts, refs, alts = zip(*map(trimmed, *spellings, strict=True), strict=True)
            position[long] += np.where(position[long] > 0, shifts, 0)
            ref.replace(long, _Alleles.of(text(refs)))
            alt.replace(long, _Alleles.of(text(alts)))
        unspelled = ref.unspelled | alt.unspelled
        ref.hash[unspelled] = alt.hash[unspelled] = UNKNOWN
        snv = np.isin(alt.hash, BASES) & (np.isin(ref.hash, BASES) | (ref.hash == UNKNOWN))
        indel = unspelled | ((ref.length != alt.length) & (ref.length > 0) & (alt.length > 0))
        place = _hash_places(variants.chromosome, position)
        whole_id = hash_ids(variants.id)
        ids = _without_suffixes(variants.id, whole_id)
        return Keys(ids, whole_id, place, ref.hash, alt.hash, snv, indel, oriented)


@dataclass(frozen=True)
class _Alleles:
    hash: Hashes
    length: Array  # 0 if unknown
    unspelled: Bools

    @staticmethod
    def of(alleles: Text) -> _Alleles:
        encoded = alleles.fill_null("").dictionary_encode()
        distinct, codes = pc.ascii_upper(encoded.dictionary), to_numpy(encoded.indices)
        known = ~is_among(distinct, NO_ALLELE)
        return _Alleles(
            (hash_text(distinct) * known)[codes],
            (to_numpy(pc.binary_length(distinct)) * known)[codes],
            is_among(distinct, UNSPELLED_INDEL)[codes],
        )

    def replace(self, rows: Ints, other: _Alleles) -> None:
        self.hash[rows], self.length[rows] = other.hash, other.length


def hash_ids(ids: Text) -> Hashes:
    hashes = hash_text(ids)
    hashes[hashes == hash_text(text(["."]))[0]] = UNKNOWN
    return hashes


def _without_suffixes(ids: Text, whole: Hashes) -> Hashes:
    """`rs1:100:A:G` and `rs1;rs2` count as rs1."""
    hashes = whole.copy()
    longer = np.flatnonzero(to_numpy(pc.binary_length(ids).fill_null(0)) > 11)
    suffixed = longer[matches(take(ids, longer), r"rs\d+[:;,].*")]
    hashes[suffixed] = hash_text(pc.replace_substring_regex(take(ids, suffixed), "[:;,].*", ""))
    return hashes


def _hash_places(chromosome: Text, position: Ints) -> Hashes:
    encoded = chromosome.fill_null("").dictionary_encode()
    names = chromosome_key(encoded.dictionary, reference_chromosome)
    origin = hash_text(names)[to_numpy(encoded.indices)]
    return np.where(
        (position > 0) & (origin != UNKNOWN), origin + position.astype(np.uint64), UNKNOWN
    )


BASES = hash_text(text("ACGT"))


def complement(alleles: Hashes) -> Hashes:
    """The other strand's base; anything else stays as it is."""
    return np.select([alleles == base for base in BASES], list(BASES[::-1]), alleles)
